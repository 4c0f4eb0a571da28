"""Which module reads a source: a database, a lakehouse table or files."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from pinqpy.errors import DataError
from pinqpy.io import files, lakehouse
from pinqpy.io.databases.opening import Connections, is_database, refuse_password
from pinqpy.io.options import PROGRESS, ReadOptions, Settings


def is_location(data: object) -> bool:
    """Whether `data` leads to rows, as a path or a connection does, or else holds them."""
    return isinstance(data, str | os.PathLike) or is_database(data) or lakehouse.is_table(data)


def listing(location: Any) -> list[str]:
    """Nothing for a database or a lakehouse table, whose files do not show whether it has changed."""
    if is_database(location) or lakehouse.is_table(location):
        return []
    return files.listing(Path(location).expanduser().absolute())


def judge(
    location: Any, options: ReadOptions, connections: Connections | None = None, unit: object = None
) -> tuple[Any, Settings]:
    """The data, and the settings that were judged from it because `options` leave them open."""
    refuse_password(location)
    if not is_database(location) and not lakehouse.is_table(location):
        return files.judge(location, options)
    name = os.fspath(location) if isinstance(location, str | os.PathLike) else f"the {type(location).__name__}"
    name = name if options.table is None else f"{options.table!r} in {name}"
    PROGRESS.info("reading %s", options.table or os.path.basename(name))
    try:
        if not is_database(location):
            return lakehouse.read(location, options)
        with closing(Connections()) as own, (connections or own).to(location) as database:
            return database.read(options, unit)
    except DataError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None
