"""Which lines of a CSV file are a table's header and rows. A line that could be taken for a person must not be."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.io.options import ReadOptions, remedy, warn

HEAD_LINES = 200
"""Lines in which the header is looked for."""
NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/: ]*")
TOTAL = re.compile(r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?", re.IGNORECASE)
HEADER_REMEDY = remedy("header = true (it is), header = false (there is none) or skip (the lines above it)")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int
    """The setting that leads to the same header."""
    above: int
    """Lines above the first row of data."""
    names: list[str]
    """Empty where a column has none."""


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_layout(head: list[str], options: ReadOptions) -> Layout:
    """DuckDB's sniffer will not do: given one ragged row, it drops the first rows or reads one wide column."""
    if head and "\0" in head[0]:
        raise UnicodeError  # UTF-16 with no byte-order mark is valid UTF-8
    skip = options.skip or 0
    if not skip and head and re.fullmatch(r"sep=.\n", head[0]):  # Excel's hint
        skip = 1
    splits = {mark: _split(head, skip, mark) for mark in options.delimiter or "\t;|,"}
    delimiter = max(splits, key=lambda mark: _fit(splits[mark]))  # of equals, the rarest in text
    if _fit(splits[delimiter]) == (0, 1):
        delimiter = options.delimiter or ","
    rows = splits[delimiter]
    if not rows:
        raise DataError("it is empty." if options.skip is None else f"it has nothing below skip = {skip} lines.")
    if options.header is False:
        return Layout(
            delimiter, options.skip or 0, rows[0].start, [f"column{i + 1}" for i in range(len(rows[0].cells))]
        )

    header = rows[0]
    if options.skip is None and _fit(rows) > (0, 1):
        header = next((row for row in rows if any(row.cells[1:])), header)
    line = f"line {header.start + 1}"
    if options.header is None:
        if value := next(filter(NUMBER_OR_DATE.fullmatch, header.cells), None):
            raise DataError(f"{line} holds {value!r}, so is it the header? To say, {HEADER_REMEDY}.")
        # The first name alone may be missing, as above a data frame's index.
        if options.skip is None and 2 * (1 + sum(map(bool, header.cells[1:]))) <= max(row.filled for row in rows):
            raise DataError(f"{line} names few of the columns, so is it the header? To say, {HEADER_REMEDY}.")
    if twice := [name for name, count in Counter(header.cells).items() if name and count > 1]:
        raise DataError(f"two columns are named {twice[0]!r} on {line}. Rename one, or {HEADER_REMEDY}.")
    if header is not rows[0]:
        confirm = remedy(f"skip = {header.start}")
        warn(f"Took {line} for the header, and {rows[0].cells[0]!r} for a title. To confirm it, {confirm}.")
    return Layout(delimiter, (options.skip or 0) if header is rows[0] else header.start, header.end, header.cells)


def _split(head: list[str], skip: int, delimiter: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(head[skip:], delimiter=delimiter, skipinitialspace=True)
    rows, start = [], skip
    with suppress(csv.Error):  # a cell too long for the csv module; the rows above it will do
        for cells in reader:
            rows.append(_Row(start, skip + reader.line_num, [normalize("NFC", cell.strip()) for cell in cells]))
            start = rows[-1].end
    return [row for row in rows if row.filled]


def _fit(rows: list[_Row]) -> tuple[int, int]:
    """How many rows share the commonest width, if that is several cells, and the width."""
    widths = Counter(len(row.cells) for row in rows)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return (count, width) if width > 1 else (0, 1)


def only_data(cells: pa.Table, layout: Layout, options: ReadOptions) -> tuple[pa.Table, bool]:
    """`cells` with its names, and whether it had a rule of dashes.

    Blank rows and the footer are left out. So is a column with neither name nor values, unless the settings list it.
    """
    columns = {}
    for i, (name, column) in enumerate(zip(layout.names, cells.columns, strict=True)):
        name = name or f"column{i + 1}"
        while not layout.names[i] and name in layout.names:
            name += "_"
        if layout.names[i] or column.null_count < len(column) or name in (*options.order, *options.types):
            columns[name] = column
    table = pa.table(columns)
    if all(column.null_count for column in table.columns):
        table = table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
    ruled = options.rule is not False and len(table) > 0 and (bool(options.rule) or len(columns) > 1)
    if ruled := ruled and not any((column[0].as_py() or "").strip("- ") for column in table.columns):
        table = table.slice(1)
    table = table.slice(0, max(len(table) - (options.footer or 0), 0))

    if options.footer is None and len(table) > 1:
        name, label = next(
            (name, column[-1].as_py())
            for name, column in zip(columns, table.columns, strict=True)
            if column[-1].is_valid
        )
        if TOTAL.fullmatch(label.strip()) and pc.index(table[name], label).as_py() == len(table) - 1:
            setting = remedy("footer = 1 to leave it out, or footer = 0 to keep it,")
            raise DataError(f"the last row starts with {label!r}, as a row of totals does. To say, {setting}.")
    if options.header is None:
        # Two files joined end to end repeat the header, and a row taken for the header has values that others share.
        again = [name for name in columns if pc.index(table[name], name).as_py() >= 0]
        if 2 * len(again) > table.num_columns:
            raise DataError(
                f"the name {again[0]!r} and others are values too. Remove any repeat of the header. Or is the first "
                f"line a row? To say whether it is the header, {HEADER_REMEDY}."
            )
    return table, ruled
