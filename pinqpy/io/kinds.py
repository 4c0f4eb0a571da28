"""Which module reads a source: a database, a lakehouse table or files."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinqpy.errors import DataError
from pinqpy.io import files, lakehouse
from pinqpy.io.databases.opening import Connections, check_address, is_database
from pinqpy.io.listing import names_in
from pinqpy.io.options import PROGRESS, ReadOptions, Settings


def is_location(data: object) -> bool:
    """Whether `data` leads to rows, as a path or a connection does, or else holds them."""
    return isinstance(data, str | os.PathLike) or is_live(data)


def is_live(location: object) -> bool:
    """Whether it is a database or a lakehouse table, which changes in place."""
    return is_database(location) or lakehouse.is_table(location)


def listing(location: Any) -> list[str]:
    """Nothing for one that is live, whose files do not show whether it has changed."""
    return [] if is_live(location) else names_in(Path(os.path.expanduser(location)).absolute())


def judge(location: Any, options: ReadOptions, connections: Connections | None = None) -> tuple[Any, Settings]:
    """The data, and the settings that were judged from it because `options` leave them open."""
    check_address(location)
    if not is_live(location):
        return files.judge(location, options)
    name = os.fspath(location) if isinstance(location, str | os.PathLike) else f"the {type(location).__name__}"
    name = name if options.table is None else f"{options.table!r} in {name}"
    PROGRESS.info("reading %s", options.table or os.path.basename(name))
    try:
        if options.conversions:
            options.conversions.meet(None)
        options = replace(options, conversions=None, is_version_1=False)  # version 1 had only files
        if options.public_codebook:
            raise DataError(files.NO_CODEBOOK)
        if not is_database(location):
            return lakehouse.read(location, options)
        with closing(Connections()) as own, (connections or own).to(location) as database:
            return database.read(options)
    except DataError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None
