"""CSV and JSON Lines to columns, through DuckDB's reader."""

import codecs
import io
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.expressions.types.arrays import text_bytes
from pinqpy.io.cells import could_be_cell, typed
from pinqpy.io.layout import HEAD_LINES, Layout, find_layout, only_data
from pinqpy.io.options import JSON_TYPES, PROGRESS, ReadOptions, Settings, overlaid, remedy, type_name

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


def read_csv(files: list[Path], root: Path, options: ReadOptions) -> tuple[pa.Table, Settings]:
    """The rows, and what was judged. `header` is judged None if nothing shows that the first line is one."""
    parts: list[pa.Table] = []
    layouts: dict[str, Settings] = {}
    ruled = multiline = False
    with _connect() as db:
        for file in files:
            place = file.relative_to(root).as_posix()
            own = options.layouts.get(place) or next(iter(options.layouts.values()), {})
            own = {key: value for key, value in own.items() if getattr(options, key) is None}
            with _explained(file, len(files) > 1):
                cells, layout = _cells(db, file, replace(options, **own))
                layouts[place] = {"delimiter": layout.delimiter, "skip": layout.skip}
                multiline |= not options.multiline and _has_line_breaks(cells, options)
                part, rule = only_data(cells, layout, options)
                ruled |= rule
                parts.append(part if options.others else part.select(options.chosen(part.column_names)))
                if set(parts[-1].column_names) != set(parts[0].column_names):
                    raise DataError(f"the columns differ from those of {files[0].name}. Open them as two tables.")
        table = pa.concat_tables(parts, promote_options="default")
        table, columns = typed(db, table, options, point_is_usual=layout.delimiter == ",")
    is_header = len(files) > 1 or any(name in layout.names and not could_be_cell(name) for name in columns)
    judged: Settings = {"header": is_header or None, "rule": ruled, "multiline": multiline}
    if not options.layouts:
        judged |= layouts[place] if all(own == layouts[place] for own in layouts.values()) else {"layouts": layouts}
    judged = {key: value for key, value in judged.items() if getattr(options, key) in (None, {})}
    return table, judged | {"columns": columns}


def _cells(db: duckdb.DuckDBPyConnection, file: Path, options: ReadOptions) -> tuple[pa.Table, Layout]:
    with _decoded(file, options.encoding) as stream:
        head = list(islice(stream, (options.skip or 0) + HEAD_LINES))
        layout = find_layout(head, options)
        # Blank lines stand for those above the rows, so that DuckDB's line numbers are the file's.
        with _copy("\n" * layout.above + "".join(head[layout.above :]), stream) as path:
            return db.read_csv(
                path,
                auto_detect=False,
                header=False,
                columns={f"c{i}": "VARCHAR" for i in range(len(layout.names))},
                sep=layout.delimiter,
                quotechar='"',
                escapechar='"',
                allow_quoted_nulls=len(layout.names) > 1,  # in a single column, "" is a row and a blank is not
            ).to_arrow_table(BATCH_ROWS), layout


def _has_line_breaks(cells: pa.Table, options: ReadOptions) -> bool:
    """Two rows with a stray quote each would swallow the rows between them."""
    for column in cells.columns:
        if any(text_bytes(chunk)[1].min(initial=255) <= ord("\n") for chunk in column.chunks):
            row = pc.index(pc.match_substring(column, "\n"), True).as_py()
            if row >= 0 and options.multiline is False:
                setting = remedy("multiline = true")
                raise DataError(f"a cell of data row {row + 1} spans lines. Close its quote, or {setting}.")
            if row >= 0:
                return True
    return False


def read_json(files: list[Path], options: ReadOptions) -> tuple[pa.Table, Settings]:
    """The rows, and what was judged."""
    stated = {name: own["json"] for name, own in options.columns.items() if "json" in own}
    parts, mixed = [], set()
    with _connect() as db:
        for file in files:
            with (
                _explained(file, len(files) > 1),
                _decoded(file, options.encoding) as stream,
                _copy("", stream) as path,
            ):
                found = db.read_json(path, **JSON)
                types = dict(zip(found.columns, map(str, found.types), strict=True))
                for name, holds in stated.items():
                    types[name] = _stated_type(db, path, name, holds, types.get(name))
                for name, type in types.items():
                    # JSON is DuckDB's type for a mixture, as of numbers and "n/a". The others would lose digits.
                    inexact = type == "DOUBLE" and name not in stated and options.types.get(name, "float") != "float"
                    if type in ("JSON", "HUGEINT") or inexact:
                        types[name] = "VARCHAR"
                    else:  # it lowers the first, and reads "epoch" as the others
                        types[name] = re.sub(r"^(UUID|DATE|TIMESTAMP)(?=$|\[)", "VARCHAR", type)
                    if type.startswith("JSON") or type == "HUGEINT" or inexact:
                        mixed.add(name)
                types = {name: type for name, type in types.items() if options.wants(name)} or types
                parts.append(db.read_json(path, records="true", columns=types).to_arrow_table(BATCH_ROWS))
        table = pa.concat_tables(parts, promote_options="permissive")
        fields = {field.name: _holds(field.type, field.name in mixed) for field in table.schema}
        table, columns = typed(db, table, options, point_is_usual=True, quoted=set(table.column_names) - mixed)
    judged = {name: {"json": holds} for name, holds in fields.items() if holds and name not in stated}
    return table, overlaid({"columns": judged}, {"columns": columns})


def _stated_type(db: duckdb.DuckDBPyConnection, path: str, name: str, holds: str, found: str | None) -> str:
    """DuckDB's type for a field that is said to hold `holds`. It would round 1.5 to fit, so that is refused here."""
    item, lists = JSON_TYPES[holds.replace("list of ", "")], "[]" * holds.count("list of ")
    if item not in ("VARCHAR", "JSON") and found not in (None, item + lists, item.replace("DOUBLE", "BIGINT") + lists):
        values = db.read_json(path, records="true", columns={name: "JSON"}).to_arrow_table(BATCH_ROWS)[0]
        if pc.any(pc.match_substring_regex(values, r"[^][, nul]")).as_py():  # more than nulls and empty lists
            setting = remedy('its json = "mixed", or another kind,')
            raise DataError(f"column {name!r} has values that are not {holds!r}. Mend them, or {setting}.")
    return item + lists


def _holds(type: pa.DataType, mixed: bool) -> str | None:
    """The setting `json` that gives this type, if there is one."""
    if pa.types.is_list(type):
        return (item := _holds(type.value_type, mixed)) and f"list of {item}"
    name = "mixed" if mixed else {pa.time64("us"): "time", pa.null(): "null"}.get(type, type_name(type))
    return name if name in JSON_TYPES else None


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
