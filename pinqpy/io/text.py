"""CSV to columns, through DuckDB's reader."""

import csv
import io
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO
from unicodedata import normalize

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.expressions.types.arrays import text_bytes
from pinqpy.io.body import only_data
from pinqpy.io.cells import composed, connect, typed
from pinqpy.io.layout import HEAD_LINES, Row, find_layout
from pinqpy.io.options import PROGRESS, ReadOptions, Settings
from pinqpy.io.parts import Parts, unpacked

BATCH_ROWS = 1 << 18
LINE_BYTES = 2_000_000
SPACES_ONLY = re.compile(r"\n[ \t]+$", re.MULTILINE)
AS_FIRST_LINE = re.compile(r"\n(\ufeff*[ \t]+$|\ufeff+)", re.MULTILINE)
"""Those, and what only a file's start loses: byte-order marks."""
_HINT = re.compile(r'\n(sep=[^"\n])\n')
"""Excel's, which only a file's start loses too. To drop it elsewhere could change a quoted cell."""
_BLANK = re.compile(r"\n(?=\n)")


def read(parts: Parts) -> tuple[pa.Table, Settings]:
    """The rows, and what was judged. `header` is judged None if nothing shows that the first line is one."""
    with connect() as db:
        table, judged = parts.read(partial(_cells, db), alike=True)
    last = [*(parts.options.layouts or judged.get("layouts") or {"": judged}).values()][-1]
    table, columns = typed(table, parts.options, (parts.options.delimiter or last.get("delimiter")) == ",")
    return table, judged | {"columns": columns}


def _cells(db: duckdb.DuckDBPyConnection, file: Path, options: ReadOptions) -> tuple[pa.Table, Settings]:
    """DuckDB's sniffer will not do: given one ragged row, it drops the first rows or reads one wide column."""
    content, member = unpacked(file, options)
    with decoded(content, options) as stream:
        head = list(islice(stream, (options.skip or 0) + HEAD_LINES)) or [""]
        head[0] = head[0].removeprefix("\ufeff")
        skip = options.skip or int(bool(re.fullmatch(r'sep=[^"]\n', head[0])))  # Excel's hint
        splits = {mark: _split(head, skip, mark) for mark in options.delimiter or "\t;|,"}
        delimiter = max(splits, key=lambda mark: _fit(splits[mark]))  # of equals, the rarest in text
        is_wide = any(_fit(splits[delimiter]))
        delimiter = delimiter if is_wide else options.delimiter or ","
        layout = find_layout(splits[delimiter], options, is_wide)
        # Blank lines stand for those above the rows, so that DuckDB's line numbers are the file's.
        above = max(layout.above, skip)
        # Where any row could be the first line, all are read like it. Or one person's absence would change the next.
        lines = _Lines(like_first=layout.header is False and not options.skip, keeps_blanks=len(layout.names) == 1)
        # Nor may the first row's width decide what is blank, since a row below it may end in more delimiters.
        known = options.order if layout.header is False and [*options.order] == ["column1"] else ()
        with copied("\n" * above + "".join(head[above:]), stream, lines.tidied) as path:
            _widen_footer(path, options.footer or 0, delimiter.encode(), len(layout.names))
            split = partial(
                db.read_csv,
                path,
                auto_detect=False,
                header=False,
                columns={f"c{i}": "VARCHAR" for i in range(len(layout.names))},
                sep=delimiter,
                quotechar='"',
                escapechar='"',
                allow_quoted_nulls=len(known or layout.names) > 1,  # in a single column, "" is a row and a blank is not
            )
            cells = _rows(split, os.path.getsize(path), lines)
    multiline = options.multiline or _has_line_breaks(cells, options)
    # Only now, since the Greek question mark becomes a semicolon, which may be the delimiter.
    cells = pa.table(list(map(composed, cells.columns)), cells.column_names)
    is_watched = options.is_kept and layout.header is False and not options.is_version_1
    # DuckDB takes such a quote for text and `_split` for a quote, so the line could start otherwise as a row.
    if is_watched and any('  "' in line for line in head[:skip]):
        raise DataError("a line that `skip` leaves out has spaces before a quote. Remove the spaces.")
    skipped = (row.cells for line in head[:skip] for row in _split([line[: csv.field_size_limit()]], 0, delimiter))
    table, judged = only_data(cells, layout, options, skipped)
    return table, {**member, "delimiter": delimiter, **judged, "multiline": multiline}


@dataclass
class _Lines:
    """Those given to DuckDB, which drops all from a quote that is never closed, in silence. So the rows must account
    for every line."""

    like_first: bool
    keeps_blanks: bool
    """Whether a blank line gives a row, as it does in a single column."""
    count: int = 0

    def tidied(self, lines: str) -> str:
        lines = (AS_FIRST_LINE if self.like_first else SPACES_ONLY).sub("\n", "\n" + lines)
        if self.like_first and (hint := _HINT.search(lines)):
            raise DataError(f"it has the line {hint[1]!r} below its first, where that is Excel's hint. Remove it.")
        self.count += lines.count("\n", 1) - (0 if self.keeps_blanks else len(_BLANK.findall(lines)))
        return lines[1:]

    def are_all_in(self, cells: pa.Table) -> bool:
        """Each line starts a row, or follows a line break in a cell."""
        breaks = (pc.count_substring_regex(own, r"\n" if self.keeps_blanks else r"\n+") for own in _suspects(cells))
        return bool(len(cells) + sum(pc.sum(own).as_py() or 0 for own in breaks) == self.count)


def _widen_footer(path: str, footer: int, delimiter: bytes, width: int) -> None:
    """Give a line such as (61 rows) the cells that it lacks. Only rows that are left out can have the last lines."""
    if footer:
        with open(path, "r+b") as copy:
            start = copy.seek(max(os.path.getsize(path) - LINE_BYTES, 0))
            lines = copy.read().split(b"\n")
            for i in [i for i, line in enumerate(lines) if line and (i or not start)][-footer:]:
                lines[i] += delimiter * (width - 1 - re.sub(b'"[^"]*"', b"", lines[i]).count(delimiter))
            copy.seek(start)
            copy.write(b"\n".join(lines))


def _rows(split: Callable[..., duckdb.DuckDBPyRelation], size: int, lines: _Lines) -> pa.Table:
    """By one thread, from one buffer that holds all `size` bytes.

    Where a thread or a buffer starts, DuckDB reads by other rules, which can drop a row, add one or change a cell.
    The lengths of the rows above would decide whose row is there.
    """
    cells = split(parallel=False, buffer_size=size + LINE_BYTES, max_line_size=LINE_BYTES).to_arrow_table(BATCH_ROWS)
    if not lines.are_all_in(cells):
        split().to_arrow_table(BATCH_ROWS)  # whose error has the line
        raise DataError(
            f'a quote in data row {len(cells) + 1} is not closed. Inside a quoted cell, write it twice: "".'
        )
    return cells


def _split(head: list[str], skip: int, delimiter: str) -> list[Row]:
    reader = csv.reader(head[skip:], delimiter=delimiter, skipinitialspace=True)
    rows, start = [], skip
    with suppress(csv.Error):  # a cell too long for the csv module; the rows above it will do
        for cells in reader:
            rows.append(Row(start, skip + reader.line_num, [normalize("NFC", cell.strip()) for cell in cells]))
            start = rows[-1].end
    return [row for row in rows if any(row.cells)]


def _fit(rows: list[Row]) -> tuple[int, int]:
    """How many rows share the commonest width, and the width, if that is several cells."""
    widths = Counter(len(row.cells) for row in rows)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return (count, width) if width > 1 else (0, 0)


def _suspects(cells: pa.Table) -> list[pa.ChunkedArray]:
    """The columns that may have a line break."""
    return [c for c in cells.columns if any(text_bytes(chunk)[1].min(initial=255) <= 10 for chunk in c.chunks)]


def _has_line_breaks(cells: pa.Table, options: ReadOptions) -> bool:
    """Two rows with a stray quote each would swallow the rows between them."""
    row = max((pc.index(pc.match_substring(column, "\n"), True).as_py() for column in _suspects(cells)), default=-1)
    if row >= 0 and options.multiline is False:
        raise DataError(f"a cell of data row {row + 1} spans lines. Close its quote, or {options.say(multiline=True)}.")
    return bool(row >= 0)


@contextmanager
def decoded(content: IO[bytes], options: ReadOptions) -> Iterator[io.TextIOWrapper]:
    """The text. Whatever goes wrong in reading it is explained."""
    encoding = options.encoding or "utf-8"
    try:
        with io.TextIOWrapper(content, encoding) as stream:
            yield stream
    except UnicodeError:
        raise DataError(
            f"its encoding is not {encoding}. Save it as UTF-8, or {options.say(encoding='cp1252')} "
            '(as from Excel on Windows, whose "Unicode text" is "utf-16").'
        ) from None
    except duckdb.Error as error:
        raise DataError(_explain(str(error), options)) from None


@contextmanager
def copied(text: str, rest: io.TextIOWrapper, tidied: Callable[[str], str]) -> Iterator[str]:
    """A path to the text as DuckDB needs it: UTF-8, with one kind of line end, and whole lines `tidied`.

    The file has no name, so no copy of private rows outlives the process, however it ends.
    """
    with tempfile.TemporaryFile() as copy:
        while text := text + rest.read(1 << 18) + rest.readline():
            copy.write(tidied(text if text.endswith("\n") else text + "\n").encode())
            text = ""
            PROGRESS.info("%s MB read", f"{copy.tell() // 10**6:,}")
        PROGRESS.info("parsing %s MB", f"{copy.tell() // 10**6:,}")
        copy.seek(0)
        yield f"/dev/fd/{copy.name}" if isinstance(copy.name, int) else copy.name


def _explain(message: str, options: ReadOptions) -> str:
    line = found[1] if (found := re.search(r"Error on Line: (\d+)", message)) else "?"
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return (
            f"line {line} has {'fewer' if int(found[2]) < int(found[1]) else 'more'} cells than the first row's "
            f"{found[1]}. Mend or remove it. For other lines above the header or another delimiter, "
            f"{options.say(skip=2, delimiter=';')} or the like."
        )
    if "Maximum line size" in message:
        return f"line {line} is longer than 2 MB. Is a quote left open? If not, save the table as Parquet."
    if "unterminated quote" in message:
        return f'a quote on line {line} is not closed. Inside a quoted cell, write a quote twice: "".'
    return re.sub(r'^[\w ]+ Error: | in file "[^"]*"', "", message.partition("\n")[0])
