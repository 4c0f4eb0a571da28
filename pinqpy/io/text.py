"""CSV and JSON Lines to columns, through DuckDB's reader."""

import codecs
import io
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from pinqpy.errors import DataError
from pinqpy.io.cells import typed
from pinqpy.io.layout import HEAD_LINES, find_layout, only_data
from pinqpy.io.options import PROGRESS, ReadOptions, remedy

# With no extensions there is no network, and with no temporary folder no rows are left on disk.
SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
JSON: dict[str, Any] = {
    "records": "true",
    "sample_size": -1,
    "map_inference_threshold": -1,
    "field_appearance_threshold": 0.0,
    "date_format": "%Y\1",  # no text matches it, so dates are judged as those of a CSV file are
    "timestamp_format": "%Y\1",
}
BATCH_ROWS = 1 << 18
SPACES_ONLY = re.compile(r"\n[ \t]+$", re.MULTILINE)


def read_csv(files: list[Path], options: ReadOptions) -> pa.Table:
    parts: list[pa.Table] = []
    with _connect() as db:
        for file in files:
            with _explained(file, len(files) > 1), _decoded(file, options.encoding) as stream:
                head = list(islice(stream, (options.skip or 0) + HEAD_LINES))
                layout = find_layout(head, options)
                # Blank lines stand for those above the rows, so that DuckDB's line numbers are the file's.
                with _copy("\n" * layout.above + "".join(head[layout.above :]), stream) as path:
                    cells = db.read_csv(
                        path,
                        auto_detect=False,
                        header=False,
                        columns={f"c{i}": "VARCHAR" for i in range(len(layout.names))},
                        sep=layout.delimiter,
                        quotechar='"',
                        escapechar='"',
                        allow_quoted_nulls=len(layout.names) > 1,  # in a single column, "" is a row and a blank is not
                    ).to_arrow_table(BATCH_ROWS)
                parts.append(only_data(cells, layout, options))
                if set(parts[-1].column_names) != set(parts[0].column_names):
                    raise DataError(f"the columns differ from those of {files[0].name}. Open them as two tables.")
        table = pa.concat_tables(parts, promote_options="default")
        return typed(db, table, options, point_is_usual=layout.delimiter == ",")


def read_json(files: list[Path], options: ReadOptions) -> pa.Table:
    parts, unquoted = [], set()
    with _connect() as db:
        for file in files:
            with (
                _explained(file, len(files) > 1),
                _decoded(file, options.encoding) as stream,
                _copy("", stream) as path,
            ):
                found = db.read_json(path, **JSON)
                types = dict(zip(found.columns, map(str, found.types), strict=True))
                for name, type in types.items():
                    # JSON is DuckDB's type for a mixture, as of numbers and "n/a". The others would lose digits.
                    if type in ("JSON", "HUGEINT") or (
                        type == "DOUBLE" and options.types.get(name, "float") != "float"
                    ):
                        types[name] = "VARCHAR"
                        unquoted.add(name)
                    elif type in ("UUID", "DATE", "TIMESTAMP"):  # it lowers the first, and reads "epoch" as the others
                        types[name] = "VARCHAR"
                parts.append(db.read_json(path, records="true", columns=types).to_arrow_table(BATCH_ROWS))
        table = pa.concat_tables(parts, promote_options="permissive")
        return typed(db, table, options, point_is_usual=True, quoted=set(table.column_names) - unquoted)


def _connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=SETTINGS).execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")


def _decoded(file: Path, encoding: str) -> io.TextIOWrapper:
    codec = codecs.lookup(encoding).name
    return io.TextIOWrapper(pa.input_stream(str(file)), "utf-8-sig" if codec == "utf-8" else codec)


@contextmanager
def _copy(text: str, rest: io.TextIOWrapper) -> Iterator[str]:
    """A path to the text as DuckDB needs it: UTF-8, with one kind of line end and no lines of spaces.

    The file has no name, so no copy of private rows outlives the process, however it ends.
    """
    with tempfile.TemporaryFile() as copy:
        while text := text + rest.read(1 << 18) + rest.readline():
            copy.write(unicodedata.normalize("NFC", SPACES_ONLY.sub("\n", "\n" + text)[1:]).encode())
            text = ""
            PROGRESS.info("%s MB read", f"{copy.tell() // 10**6:,}")
        PROGRESS.info("parsing %s MB", f"{copy.tell() // 10**6:,}")
        copy.seek(0)
        yield f"/dev/fd/{copy.name}" if isinstance(copy.name, int) else copy.name


@contextmanager
def _explained(file: Path, one_of_many: bool) -> Iterator[None]:
    try:
        yield
    except (DataError, duckdb.Error, UnicodeError) as error:
        raise DataError((f"in {file.name}, " if one_of_many else "") + _explain(error)) from None


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        where = ""
        if isinstance(error, UnicodeDecodeError):
            where = f" ({error.encoding} fails at {error.object[max(error.start - 20, 0) : error.end + 10]!r})"
        setting = remedy('encoding = "cp1252" (Excel on Windows), "utf-16" or another')
        return f"it has another encoding{where}. Save it as UTF-8, or {setting}."
    message = str(error)
    if isinstance(error, DataError):
        return message
    line = found[1] if (found := re.search(r"Error on Line: (\d+)", message)) else "?"
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return (
            f"line {line} has {'fewer' if int(found[2]) < int(found[1]) else 'more'} cells than the first row's "
            f"{found[1]}. Mend or remove it, or {remedy('delimiter, or skip (the lines above the header),')}."
        )
    if "Maximum line size" in message:
        return f"line {line} is longer than 2 MB. Is a quote left open? If not, save the table as Parquet."
    if "non-record JSON" in message:
        return 'it is empty, or its lines are not objects such as {"age": 39}.'
    if "unterminated quote" in message:
        return f'a quote on line {line} is not closed. Inside a quoted cell, write a quote twice: "".'
    return re.sub(r'^[\w ]+ Error: | in file "[^"]*"', "", message.partition("\n")[0])
