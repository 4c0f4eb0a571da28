"""Files to Arrow. Whatever is wrong or doubtful about a file is said here, at opening."""

import os
import re
import zlib
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa

from pinqpy.engine.intake import flattened
from pinqpy.errors import DataError
from pinqpy.io.folders import refuse_stale
from pinqpy.io.listing import find, names_in
from pinqpy.io.options import PROGRESS, ReadOptions, Settings, overlaid, type_name
from pinqpy.io.parts import COMPRESSIONS, DELIMITED, Parts, decompressed

__all__ = ["ReadOptions", "judge", "read"]

FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([*DELIMITED, ".zip"], "text"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonlines"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "workbooks"),
    **dict.fromkeys([".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"], "surveys"),
}
"""By how a file's name ends, the module of this room that reads it.

In .xlsb, .ods and .por files, which the same libraries open, one cell can change or drop others.
"""
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
NO_CODEBOOK = "only Stata, SPSS and SAS files have a codebook. Leave out public_codebook, and list keys."


def read(path: str | os.PathLike[str], options: ReadOptions = ReadOptions()) -> Any:  # noqa: B008 (frozen)
    """A file, folder or glob: Parquet as a `pyarrow.dataset.Dataset`, the rest as a `pyarrow.Table`."""
    return judge(path, options)[0]


def judge(path: str | os.PathLike[str], options: ReadOptions) -> tuple[Any, Settings]:
    """The data, and the settings that were judged from its rows because `options` leave them open."""
    try:
        root, files = find(pattern := Path(os.path.expanduser(path)).absolute())
        _check(pattern, files)
        PROGRESS.info("reading %s", Path(path).name)
        formats = {_format(file) for file in files}
        if len(formats) > 1:
            raise DataError("it holds files of several formats. Choose some with a glob, such as *.csv.")
        if options.public_codebook and (unit := options.unit):  # a person is a code, whatever its labels
            own = options.columns.get(unit, {}) | {"labels": False}
            options = replace(options, columns={**options.columns, unit: own})
        data, judged = _read(formats.pop(), Parts(root, files, options), pattern)
        if options.conversions:
            options.conversions.check_times()
        names = {field.name: type_name(field.type) for field in data.schema if field.name not in options.types}
        return data, overlaid({"columns": {name: {"type": type} for name, type in names.items() if type}}, judged)
    except (BadZipFile, zlib.error) as error:
        raise DataError(f"Cannot read {os.fspath(path)}: it is damaged ({error}). Copy or pack it again.") from None
    except (DataError, OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {os.fspath(path)}: {error}") from None


def _read(format: str | None, parts: Parts, pattern: Path) -> tuple[Any, Settings]:
    options = parts.options
    if format is None:
        raise DataError(f"its format is unknown. Save it as one of {', '.join(FORMATS)}.")
    if options.table is not None and format != "workbooks" and parts.files[0].suffix.lower() != ".zip":
        raise DataError("it holds just one table. Leave out `table`.")
    if options.public_codebook and format != "surveys":
        raise DataError(NO_CODEBOOK)
    if format == "parquet":
        if options.nulls and not options.is_version_1:
            raise DataError("Parquet has nulls of its own. Leave out `nulls`, and use nullif in queries.")
        from pinqpy.io.parquet import read_parquet

        return read_parquet(parts, partial(names_in, pattern)), {}
    table, judged = parts.read(_read_arrow) if format == "arrow" else import_module(f"pinqpy.io.{format}").read(parts)
    if options.order or options.types:
        table = table.select(options.chosen(table.column_names))
    table = options.cast(_nulled(table, options) if format == "jsonlines" else table)
    untyped = [name for name in table.column_names if name not in options.types]
    if untyped and not len(table) and format in ("text", "workbooks") and not options.is_version_1:
        remedy = options.say(*untyped[:5], type="integer")
        raise DataError(f"it has a header and no rows to show its types. Add rows, or {remedy} or the like.")
    return table, judged


def _format(file: Path) -> str | None:
    name = Path(file.name.lower())
    if name.suffix not in COMPRESSIONS:
        return FORMATS.get(name.suffix)
    format = FORMATS.get(name.with_suffix("").suffix)
    return None if format in ("workbooks", "surveys") else format


def _check(path: Path, files: list[Path]) -> None:
    if odd := next((name for name in map(str, files) if re.search("[\ud800-\udfff]", name)), None):  # Arrow opens none
        raise DataError(f"the path {os.fsencode(odd)!r} is not in UTF-8. Rename its folder or file.")
    refuse_stale(files)
    if path.is_dir() and (unknown := [file for file in files if not _format(file)]):
        raise DataError(f"{unknown[0].name} in it is not a data file. Choose the files with a glob, such as *.parquet.")
    if not files:
        raise DataError("there is no such file." if not path.is_dir() else "the folder has no data files.")
    seen: dict[Path, Path] = {}
    for file in files:
        if (twin := seen.setdefault(file.resolve(), file)) is not file:
            raise DataError(f"{twin} and {file} are one file, whose rows would count twice. Leave the link out.")


def _read_arrow(file: Path, options: ReadOptions) -> tuple[pa.Table, Settings]:
    with decompressed(file) as stream:
        content = stream.read_buffer()  # not mapped, since a source is a snapshot
    is_file = content[:6].to_pybytes() == b"ARROW1"
    table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(content).read_all()
    if not is_file and content[-len(END_OF_STREAM) :].to_pybytes() != END_OF_STREAM:
        raise DataError("it is cut short, or its writer was never closed. Copy or write it again.")
    table.validate(full=True)
    return options.cast(_nulled(flattened(table), options)), {}


def _nulled(table: pa.Table, options: ReadOptions) -> pa.Table:
    return pa.table(list(map(options.nulled, table.columns)), table.column_names)
