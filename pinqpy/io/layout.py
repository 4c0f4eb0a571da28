"""Which rows of a CSV file or a sheet are a table's header and data. A person must not be taken for the header."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import count, zip_longest
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.spellings import NO_BREAK
from pinqpy.errors import DataError
from pinqpy.io.cells import among_values, plain_spaces
from pinqpy.io.options import ReadOptions, Settings, warn

HEAD_LINES = 200
"""Lines in which the header is looked for."""
MANY = 20
"""Cells that show what a column's values are like."""
NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/: ]*")
YEAR = re.compile(r"(19|20)\d\d")
TOTAL = re.compile(r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?", re.IGNORECASE)
_PADDING = '"\ufeff' + "".join(filter(str.isspace, map(chr, range(0x3001))))
"""What a cell may lose on becoming a name."""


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


def only_data(
    cells: pa.Table, layout: Layout, options: ReadOptions, skipped: Iterable[Sequence[str]]
) -> tuple[pa.Table, Settings]:
    """`cells` with its names, and what was judged. `skipped` has the cells of each line that `skip` passes over.

    Blank rows and the footer are left out. So is a column with neither name nor values, unless the settings list it.
    """
    columns = {
        name: column if options.is_version_1 else plain_spaces(column)
        for given, name, column in zip(layout.names, distinct(layout.names), cells.columns, strict=True)
        if given or column.null_count < len(column) or name in (*options.order, *options.types)
    }
    table = pa.table(columns)
    is_blank = pc.is_null if options.is_version_1 else _is_blank
    if all(pc.any(is_blank(column)).as_py() for column in table.columns):
        table = table.filter(pc.invert(reduce(pc.and_, map(is_blank, table.columns))))
    ruled = options.rule is not False and len(table) > 0 and (bool(options.rule) or len(columns) > 1)
    ruled = ruled and _dashes(table[:1]) == 0
    if options.rule and not ruled and (row := _dashes(table)) > 0:  # without the people above it, it would be the rule
        raise DataError(
            f"data row {row + 1} is all dashes, and none are under the header. Remove that row, or move it up there."
        )
    if ruled and _dashes(table[1:2]) == 0:  # if both are people, the second is read only while the first is there
        raise DataError(
            f"two rows of dashes are under the header. Remove one, or if both are rows, {options.say(rule=False)}."
        )
    end = max(len(table) - (options.footer or 0), int(ruled))
    table, footer = table[int(ruled) : end], table[end:]
    judged: Settings = {"skip": layout.skip, "header": layout.header, "rule": ruled}
    if options.is_kept and layout.header is not False and not options.is_version_1:
        judged["pinned"] = _pinned(table, layout, options)
    # A header shows by its names that `skip` has passed over no row.
    if options.is_kept and (options.footer or (options.skip and layout.header is False)):
        titles = skipped if layout.header is False else ()
        judged["margins"] = _margins(_in_place(table, layout), _in_place(footer, layout), titles, options)

    if options.footer is None and len(table) > 1:
        labels = next(column for column in table.columns if column[-1].is_valid)
        if TOTAL.fullmatch((label := labels[-1].as_py()).strip()) and pc.index(labels, label).as_py() == len(table) - 1:
            raise DataError(
                f"the last row starts with {label!r}, as a row of totals does. "
                f"To leave it out, {options.say(footer=1)}. To keep it, {options.say(footer=0)}."
            )
    if options.header is None and layout.header is not False:
        # Two files joined end to end repeat the header, and a row taken for the header has values that others share.
        again = [name for name in columns if pc.index(table[name], name).as_py() >= 0]
        if 2 * len(again) > table.num_columns:
            raise DataError(
                f"the name {again[0]!r} and others are values too. Remove any repeat of the header. Or is the first "
                f"line no header? {options.ask_for_header()}"
            )
    return table, judged


def _pinned(data: pa.Table, layout: Layout, options: ReadOptions) -> list[str]:
    """In a file that lacked its header, the first row that spells the table's names would pass for one.

    That is harmless if all such rows have them in the same places, no lines are skipped above, and no folder gives a
    column that one could name too: the columns are then the same whichever comes first, and the row that is lost has
    the same values. So smoker may be a value of smoker.
    Other such rows are refused, unless the first opening had one, as under the names 0, 1 and 2. Then it returns the
    header, which must stay as it is.
    """

    def spells(name: str, places: Iterable[str]) -> pa.ChunkedArray:
        names = pa.array([own.strip(_PADDING) for own in (name, re.sub(r"_\d+$", "", name))])  # a repeat is numbered
        masks = (pc.is_in(pc.utf8_trim(data[place], _PADDING), names) for place in places)
        return reduce(pc.or_, masks, pa.repeat(False, len(data)))

    if options.pinned and not layout.skip:
        if layout.names != [*options.pinned]:
            raise DataError(f"its header must stay {str(options.pinned)[1:-1]}, since its rows can spell those names.")
        return layout.names
    names = zip(layout.names, distinct(layout.names), strict=True)
    listed = [name for given, name in names if given and options.wants(name) and name not in options.in_folders]
    for name in listed:
        data = data.filter(spells(name, data.column_names))
    moved = (spells(name, [own for own in data.column_names if own != name or layout.skip]) for name in listed)
    if not (options.in_folders and len(data)) and not any(pc.any(mask).as_py() for mask in moved):
        return []
    if options.pinned is None and not layout.skip:
        return layout.names
    raise DataError(
        f"a data row has all the names {listed}, so it could pass for the header. Remove that row, rename a column, or "
        "list one more."
    )


def _in_place(table: pa.Table, layout: Layout) -> pa.Table:
    """With the empty columns that were left out, so that no row's start depends on whether another has filled one."""
    empty = pa.nulls(len(table), pa.string())
    return pa.table({name: table[name] if name in table.column_names else empty for name in distinct(layout.names)})


def _margins(data: pa.Table, footer: pa.Table, titles: Iterable[Sequence[str]], options: ReadOptions) -> list[str]:
    """How the rows that are left out by their place start.

    In a file that lacked them, a person's row would be left out, but only while no other person's had that place. So
    all that are left out must start as when the table was first opened, and none that is read may. A row is then read
    if and only if its own start is not among these.
    """
    lines = ["|".join(cell.strip() for cell in cells) for cells in titles if any(map(str.strip, cells))]
    lines = lines if options.is_version_1 else [re.sub(NO_BREAK, " ", line) for line in lines]  # as in a row
    found = _starts(pa.chunked_array([lines, *_joined(footer).chunks], pa.large_string())).to_pylist()
    margins = sorted({*found} if options.margins is None else options.margins)
    if odd := {*found} - {*margins}:
        raise DataError(
            f"`skip` or `footer` leaves out a row that starts like {min(odd)!r}, and such rows used to start like "
            f"{str(margins)[1:-1] or 'a blank line'}. It could be a person's. Put back any lines that are gone."
        )
    if options.is_version_1:  # it must open as it did, also with a footer of bare numbers
        return margins
    # Only for speed: a row that starts like one has its word, or like it has no letter.
    rows, words = _joined(data), "|".join(re.sub("[|0 ]", "", start) or r"^\PL*$" for start in margins)
    rows = pc.if_else(pc.match_substring_regex(rows, words), rows, None)
    if (row := pc.index(pc.is_in(_starts(rows), pa.array(margins, pa.large_string())), True).as_py()) >= 0:
        raise DataError(
            f"data row {row + 1} starts like one that `skip` or `footer` leaves out, so that one could be a person's. "
            "Start each line that is not data with a word of its own, such as Total, or remove it and the setting."
        )
    return margins


def _joined(table: pa.Table) -> pa.ChunkedArray:
    cells = (pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null("")) for column in table.columns)
    return pc.binary_join_element_wise(*cells, pa.scalar("|", pa.large_string()))


def _starts(lines: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each up to its first word, with a space if its cell goes on, and 0 for any number: totals and dates change."""
    for old, new in ((r"(?s)^(\PL*\pL*[\d ]?).*", r"\1"), (r"[^\pL|]*\d[^\pL|]*", "0"), (r"[^\pL|0 ]|\|+$", "")):
        lines = pc.replace_substring_regex(lines, old, new)
    return lines


def _dashes(table: pa.Table) -> int:
    """The first row with nothing but dashes and spaces, or -1. An empty text is a single column's missing value."""
    pattern = "^[- ]*$" if table.num_columns > 1 else "^[- ]+$"
    masks = (pc.match_substring_regex(column, pattern).fill_null(True) for column in table.columns)
    return int(pc.index(reduce(pc.and_, masks), True).as_py()) if len(table) else -1


def _is_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """An empty text is not: it is how a single column holds a missing value."""
    return pc.utf8_is_space(cells).fill_null(True)
