"""Where the header of a CSV file or a sheet is. A person must not be taken for it."""

import re
from contextlib import suppress
from itertools import count, zip_longest
from typing import NamedTuple

from pinqpy.engine.spellings import NO_BREAK
from pinqpy.errors import DataError
from pinqpy.io.cells import among_values
from pinqpy.io.options import ReadOptions, warn

HEAD_LINES = 200
"""Lines in which the header is looked for."""
MANY = 20
"""Cells that show what a column's values are like."""
NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/: ]*")
YEAR = re.compile(r"(19|20)\d\d")


class Row(NamedTuple):
    """One that is not blank, between these lines."""

    start: int
    end: int
    cells: list[str]


class Layout(NamedTuple):
    above: int
    """Lines above the first row of data."""
    names: list[str]
    """Empty where a column has none."""
    skip: int
    header: bool | None
    """None if nothing shows that the first line is one."""


def find_layout(rows: list[Row], options: ReadOptions, is_wide: bool) -> Layout:
    """From the first rows below `options.skip`. Only a table that `is_wide`, with several columns, can have a title."""
    if not rows:
        raise DataError("it is empty." if options.skip is None else f"it has nothing below skip = {options.skip}.")
    if not options.is_version_1:
        rows = [row._replace(cells=[re.sub(NO_BREAK, " ", cell) for cell in row.cells]) for row in rows]
    may_have_title = is_wide and options.skip is None and options.header is not False
    at = next((i for i, row in enumerate(rows) if any(row.cells[1:])), 0) if may_have_title else 0
    first, header, skip = rows[at], options.header, rows[at].start if at else options.skip or 0
    line = f"line {first.start + 1}"
    if header is None:
        header = _is_header(first.cells, [row.cells for row in rows[at + 1 :]])
        if header is False and at:  # what looks like a title may be a row too
            header = None
        if header is None and (value := next(filter(NUMBER_OR_DATE.fullmatch, first.cells), None)):
            raise DataError(f"{line} holds {value!r}, so is it the header? {options.ask_for_header()}")
        # The first name alone may be missing, as above a data frame's index.
        named = 1 + sum(map(bool, first.cells[1:]))
        if options.skip is None and 2 * named <= max(sum(map(bool, row.cells)) for row in rows):
            raise DataError(f"{line} names few of the columns, so is it the header? {options.ask_for_header()}")
        if header is False:
            warn(f"Took {line} for a row, and named the columns by number. To confirm it, {options.say(header=False)}.")
    if at:
        warn(f"Took {rows[0].cells[0]!r} for a title, above {line}. To confirm it, {options.say(skip=skip)}.")
    if header is False:  # from the top, or the first person would decide whether the rows of empty cells below count
        return Layout(skip, [f"column{i + 1}" for i in range(len(first.cells))], skip, header)
    return Layout(first.end, first.cells, skip, header)


def _is_header(first: list[str], below: list[list[str]]) -> bool | None:
    """True if it has words or years above numbers, dates or booleans; False if it is like the other rows."""
    columns = list(zip_longest(*below, fillvalue=""))
    values = among_values({*first, *(cell for column in columns for cell in column)})
    words, years, alike = 0, set(), []
    for name, column in zip(first, columns, strict=False):
        cells = list(filter(None, column))
        is_typed = all(cell in values for cell in cells) and any(map(values.get, cells))
        words += is_typed and name not in values
        if YEAR.fullmatch(name) and 2 * sum(bool(YEAR.fullmatch(cell)) for cell in cells) <= len(cells):
            years.add(int(name))
            # Were it a value, it would be the only one of its kind, such as a whole number among fractions.
            words += is_typed and len(cells) >= MANY and not any(re.fullmatch(r"\d{3,5}", cell) for cell in cells)
        elif is_typed and NUMBER_OR_DATE.fullmatch(name):
            alike.append(name)
    if words + sum(year + 1 in years or year - 1 in years for year in years) > len(alike):
        return True
    with suppress(ValueError):  # numbers in order, such as 0.25, 0.5 and 0.75, could be names
        numbers = [float(name) for name in first if name]
        in_order = numbers in (sorted({*numbers}), sorted({*numbers}, reverse=True))
        if columns and (not in_order or any(re.search(r"\.\d{4}", name) for name in first)):
            return False
    return None


def distinct(header: list[str]) -> list[str]:
    """The columns' names. One that is missing or repeated is numbered, as in DuckDB."""
    names: dict[str, None] = {}
    taken = set(header)
    for i, given in enumerate(header):
        name, endings = given or f"column{i + 1}", count(1)
        while name in names or (name != given and name in taken):
            name = f"{given}_{next(endings)}" if given else f"{name}_"
        names[name] = None
    return list(names)
