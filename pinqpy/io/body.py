"""Which rows of a CSV file or a sheet are data. No person's row may take the place of a title, header or footer."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.spellings import NO_BREAK
from pinqpy.errors import DataError
from pinqpy.io.cells import plain_spaces
from pinqpy.io.layout import Layout, distinct
from pinqpy.io.options import ReadOptions, Settings

TOTAL = re.compile(r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?", re.IGNORECASE)
_CALENDAR = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
    r"|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?)"
)
_PADDING = '"\ufeff' + "".join(filter(str.isspace, map(chr, range(0x3001))))
"""What a cell may lose on becoming a name."""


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
    # Only for speed: a row that starts like one has its word, or like it has none but a date's.
    words = "|".join(re.sub("[|0 ]", "", start) or rf"^(\PL|{_CALENDAR})*$" for start in margins)
    rows = _joined(data)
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
    for old, new in (
        (rf"\b{_CALENDAR}\b", "0"),
        (r"^(\PL*)Grand (\pL)", r"\1\2"),  # a pivot table's Grand Total is unlike Grand Rapids
        (r"(?s)^(\PL*\pL*[\d ]?).*", r"\1"),
        (r"[^\pL|]*\d[^\pL|]*", "0"),
        (r"[^\pL|0 ]|\|+$", ""),
    ):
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
