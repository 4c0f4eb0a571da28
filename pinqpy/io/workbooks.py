"""A workbook's sheet to columns, through calamine. Each cell is spelt out by itself, and then read as in a CSV file."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.io.body import only_data
from pinqpy.io.cells import composed, typed
from pinqpy.io.extras import library
from pinqpy.io.layout import HEAD_LINES, Row, distinct, find_layout
from pinqpy.io.markup import plain
from pinqpy.io.options import ReadOptions, Settings, type_name
from pinqpy.io.parts import Parts, pick
from pinqpy.io.records import XLS, check_records
from pinqpy.io.units import odd_cell

LOST = "\ufffd\ufffd"
"""What the halves of a character become."""


def read(parts: Parts) -> tuple[pa.Table, Settings]:
    """The rows, and what was judged."""
    numeric: set[str] = set()
    table, judged = parts.read(partial(_sheet, numeric), alike=True)
    # Marks are judged only in columns of text. Else 3,5 in some cells could make 3125 of the number 3.125 in another.
    names, stated = table.column_names, parts.options.with_marks()
    numbers, fixed = typed(table.select([name for name in names if name in numeric]), stated)
    texts, found = typed(table.drop_columns(numbers.column_names), parts.options)
    for name in fixed:
        if type_name(numbers[name].type) in ("integer", "float"):
            fixed[name] = {key: stated.of_column(name, key) for key in ("decimal", "thousands")}
    table = pa.table({name: (numbers if name in numeric else texts)[name] for name in names})
    return table, judged | {"columns": fixed | found}


def _sheet(numeric: set[str], file: Path, options: ReadOptions) -> tuple[pa.Table, Settings]:
    """It adds the columns that have a number to `numeric`."""
    calamine = library("python_calamine", "excel")
    try:
        with calamine.CalamineWorkbook.from_object(plain(file)) as book:
            if _format(calamine, book, file) != file.suffix.lower().replace("xlsm", "xlsx"):
                raise calamine.CalamineError("its content is in another format")
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
            shown = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
            name = pick([sheet.name for sheet in sheets], "sheet", options, shown)
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    except calamine.PasswordError:
        raise DataError("it has a password. Save a copy without one.") from None
    except OverflowError:
        raise DataError("a number is too large for its format of a duration. Format it as a plain number.") from None
    except calamine.CalamineError as error:
        raise DataError(f"it is damaged, or is no {file.suffix} workbook ({error}). Save it again.") from None
    if file.suffix.lower() == ".xls":
        check_records(file)
    skip = options.skip or 0
    columns = [_spelt(cells[skip:]) for cells in zip(*rows, strict=True)]
    # An .xls file cuts its texts into records, wherever those before them end. calamine loses a character that is cut.
    if file.suffix.lower() == ".xls" and any(pc.match_substring(text, LOST).true_count for text, _ in columns):
        raise DataError("a character of its text, such as an emoji, cannot be read in this format. Save it as .xlsx.")
    head = zip(*(text[:HEAD_LINES].fill_null("").to_pylist() for text, _ in columns), strict=True)
    lines = [Row(i, i + 1, [normalize("NFC", cell.strip()) for cell in cells]) for i, cells in enumerate(head, skip)]
    lines = [line for line in lines if any(line.cells)]
    # A table need not start in column A, and its title is then in its own first column.
    left = min((next(i for i, cell in enumerate(line.cells) if cell) for line in lines), default=0)
    layout = find_layout([line._replace(cells=line.cells[left:]) for line in lines], options, len(columns) > left + 1)
    names = [f"column{i + 1}" for i in range(len(columns))] if layout.header is False else [""] * left + layout.names
    cells, start = [], layout.above - skip
    for own, (text, numbers) in zip(distinct(names), columns, strict=True):
        cells.append(composed(pa.chunked_array([_with_mark(text, numbers, options.of_column(own, "decimal"))[start:]])))
        if numbers[start:].true_count:
            numeric.add(own)
    filled = [row for row in rows[layout.above :] if row.count(None) < len(row)] if options.unit else []
    del filled[max(len(filled) - (options.footer or 0), 0) :]
    for own, column in zip(distinct(names), zip(*filled, strict=True), strict=False):
        if (cell := odd_cell(column)) is not None:
            fault = f"has the cell {cell}, and a workbook can name people only by whole numbers or text"
            options.doubt(own, fault, "Format its cells as text, or as plain numbers if they have up to 15 digits.")
    skipped = (_spelt(row)[0].fill_null("").to_pylist() for row in rows[:skip])
    table, judged = only_data(pa.table(cells, names), layout._replace(names=names), options, skipped)
    return table, {"table": name, **judged}


def _format(calamine: Any, book: Any, file: Path) -> str | None:
    """That in which calamine has opened it. Our checks go by the file's name, and calamine does so only if it is given
    one that ends in small letters. Otherwise it tries every format that it knows."""
    with suppress(calamine.TablesNotSupported):
        with suppress(calamine.TablesNotLoaded):
            _ = book.table_names
        return ".xlsx"  # no other has tables
    with file.open("rb") as stream:
        return ".xls" if stream.read(len(XLS)) == XLS else None


def _spelt(cells: Sequence[Any]) -> tuple[pa.Array, pa.Array]:
    """A column as text, and which of its cells are numbers. A formula gives its saved value, and an error null."""
    kinds = set(map(type, cells))
    if datetime in kinds:  # to a spreadsheet a day is its midnight, which a file can store in both ways
        cells = [cell.date() if type(cell) is datetime and cell.time() == time.min else cell for cell in cells]
        kinds = set(map(type, cells))
    texts, numbers = [pa.nulls(len(cells), pa.string())], pa.repeat(False, len(cells))
    for kind in kinds - {type(None)}:
        own = [cell if type(cell) is kind and cell != "" else None for cell in cells]  # as from a formula: it is blank
        if kind is float:
            values = pa.array(own, pa.float64())
            whole = pc.and_(pc.equal(values, pc.floor(values)), pc.less(pc.abs(values), 2.0**53))
            integers = pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string())
            texts += [integers, pc.if_else(whole, None, values).cast(pa.string())]
            numbers = values.is_valid()
        elif kind in (str, int, bool, date, datetime):
            texts.append(pa.array(own).cast(pa.string()))
        else:  # a time of day stays text, and a duration is in seconds
            spell = (lambda cell: f"{cell.total_seconds():.0f}") if kind is timedelta else str
            texts.append(pa.array([None if cell is None else spell(cell) for cell in own]))
    return pc.coalesce(*texts[::-1]), numbers


def _with_mark(text: pa.Array, numbers: pa.Array, mark: str | None) -> pa.Array:
    """A stated decimal comma is about cells of text, so numbers are spelt with one too."""
    return pc.if_else(numbers, pc.replace_substring(text, ".", ","), text) if mark == "," else text
