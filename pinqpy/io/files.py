"""Files to Arrow. Whatever is wrong or doubtful about a file is said here, at opening."""

import glob
import os
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from pinqpy.errors import DataError
from pinqpy.expressions.types.sources import recast
from pinqpy.io.folders import UNFINISHED, refuse_stale
from pinqpy.io.options import PROGRESS, ReadOptions, Settings, overlaid, type_name

__all__ = ["ReadOptions", "judge", "read"]

FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
}
COMPRESSIONS = (".gz", ".zst", ".bz2", ".lz4")


def read(path: str | os.PathLike[str], options: ReadOptions = ReadOptions()) -> Any:  # noqa: B008 (frozen)
    """A file, folder or glob: Parquet as a `pyarrow.dataset.Dataset`, the rest as a `pyarrow.Table`."""
    return judge(path, options)[0]


def judge(path: str | os.PathLike[str], options: ReadOptions) -> tuple[Any, Settings]:
    """The data, and the settings that were judged from its rows because `options` leave them open."""
    judged: Settings = {}
    try:
        root, files = _find(pattern := Path(path).expanduser().absolute())
        _check(pattern, files)
        PROGRESS.info("reading %s", Path(path).name)
        formats = {_format(file) for file in files}
        if len(formats) > 1:
            raise DataError("it holds files of several formats. Choose some with a glob, such as *.csv.")
        match formats.pop():
            case "parquet":
                from pinqpy.io.parquet import read_parquet

                data = read_parquet(files, root, options, partial(_listing, pattern))
            case "arrow":
                data = pa.concat_tables(map(_read_arrow, files), promote_options="default")
            case "csv" | "json" as format:
                from pinqpy.io.text import read_csv, read_json

                data, judged = read_csv(files, root, options) if format == "csv" else read_json(files, options)
            case _:
                raise DataError(f"its format is unknown. Save it as one of {', '.join(FORMATS)}.")
        if isinstance(data, pa.Table):
            data = _with_types(data, options)
        names = {field.name: type_name(field.type) for field in data.schema if field.name not in options.types}
        return data, overlaid({"columns": {name: {"type": type} for name, type in names.items() if type}}, judged)
    except (DataError, OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {os.fspath(path)}: {error}") from None


def _format(file: Path) -> str | None:
    name = Path(file.name.lower())
    return FORMATS.get((name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix)


def _listing(pattern: Path) -> list[str]:
    return list(map(str, _find(pattern)[1]))


def _find(path: Path) -> tuple[Path, list[Path]]:
    """The deepest folder that `path` names outright, and the files."""
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    if path.is_file():
        return root, [path]
    if path.is_dir():
        # Names that start with . or _ are the markers and unfinished work of Spark and its like.
        found = [file for file in path.rglob("*") if not any(p[0] in "._" for p in file.relative_to(path).parts)]
    else:
        found = [root / name for name in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)]
        found = [file for file in found if not any(map(UNFINISHED.fullmatch, file.relative_to(root).parts))]
    return root, sorted(file for file in found if file.is_file())


def _check(path: Path, files: list[Path]) -> None:
    refuse_stale(files)
    if path.is_dir() and (unknown := [file for file in files if not _format(file)]):
        raise DataError(f"{unknown[0].name} in it is not a data file. Choose the files with a glob, such as *.parquet.")
    if not files:
        raise DataError("there is no such file." if not path.is_dir() else "the folder has no data files.")
    seen: dict[Path, Path] = {}
    for file in files:
        if (twin := seen.setdefault(file.resolve(), file)) is not file:
            raise DataError(f"{twin} and {file} are one file, whose rows would count twice. Leave the link out.")


def _read_arrow(file: Path) -> pa.Table:
    with pa.input_stream(str(file)) as stream:
        content = stream.read_buffer()  # not mapped, since a source is a snapshot
    is_file = content[:6].to_pybytes() == b"ARROW1"
    table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(content).read_all()
    table.validate(full=True)
    return table


def _with_types(table: pa.Table, options: ReadOptions) -> pa.Table:
    """Casts now, so that no cast can fail in a query."""
    if options.order or options.types:
        table = table.select(options.chosen(table.column_names))
    for column, kind in options.casts(table.schema).items():
        try:
            table = table.set_column(table.schema.get_field_index(column), column, recast(table[column], kind))
        except pa.ArrowException as error:
            raise DataError(f"column {column!r} cannot have the type {options.types[column]}: {error}") from None
    return table
