"""The connections of one opening. All its tables from one database are read in one transaction."""

import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pinqpy.engine.intake import is_a
from pinqpy.errors import DataError
from pinqpy.io.databases.connection import Connection
from pinqpy.io.fetching import Unreadable, delivering

URL = re.compile(r"postgres(ql)?://")
SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3", ".duckdb", ".ddb")
# Also as pathlib leaves an address, after a stray quote, and with a password that should have been percent-encoded.
_PASSWORD = re.compile(r"\w\w:/+[^/]*:.*@|(^|[\s?&;])(ssl)?(password|pwd)\s*=", re.IGNORECASE | re.DOTALL)


def check_address(location: object) -> None:
    """Addresses are shown in messages and written to dataset files, so one with a password gets no further."""
    if isinstance(location, str | os.PathLike) and _PASSWORD.search(unquote(os.fspath(location))):
        raise DataError(
            "The address has a password in it. Leave it out, as in postgresql://user@host/database, and put it in the "
            "environment variable PGPASSWORD or in the file ~/.pgpass."
        )
    if isinstance(location, str) and (scheme := re.match(r"[a-z][\w+]+://", location)) and not URL.match(location):
        raise DataError(
            f"An address that starts with {scheme[0]} cannot be opened. Give postgresql://user@host/database, or the "
            "plain path of a local file, also for SQLite. For another database, pass its ADBC connection in Python."
        )


def is_database(location: object) -> bool:
    if not isinstance(location, str | os.PathLike):
        return is_a(location, "adbc_driver_manager.dbapi", "Connection")
    text = os.path.expanduser(location)
    return bool(URL.match(text)) or (text.lower().endswith(SUFFIXES) and os.path.isfile(text))


Key = tuple[int, str | Path]
"""A process and a database. A forked child must neither use its parent's transaction nor end it."""


class Connections:
    def __init__(self) -> None:
        self._open: dict[Key, Connection] = {}
        self._units: dict[Any, Any] = {}  # for all connections, since nothing shows which lead to one database
        weakref.finalize(self, _close, self._open)

    @contextmanager
    def to(self, location: Any) -> Iterator[Connection]:
        if not isinstance(location, str | os.PathLike):
            with delivering():
                yield self._reminded(_borrowed(location))
            return
        is_url = isinstance(location, str) and URL.match(location)
        key = os.getpid(), str(location) if is_url else Path(os.path.expanduser(location)).resolve()
        try:
            with delivering():
                if key not in self._open:
                    self._open[key] = self._reminded(_connect(key[1]))
                yield self._open[key]
        except BaseException as error:
            if key in self._open and (isinstance(error, Unreadable) or not isinstance(error, DataError)):
                _close({key: self._open.pop(key)})  # its transaction may be over
            raise

    def _reminded(self, connection: Connection) -> Connection:
        connection.units = self._units
        return connection

    def close(self) -> None:
        _close(self._open)


def _close(connections: dict[Key, Connection]) -> None:
    for key in [key for key in connections if key[0] == os.getpid()]:
        with suppress(Exception):  # nothing was written, so nothing can be lost
            connections.pop(key).close()


def _connect(location: str | Path) -> Connection:
    from pinqpy.io.databases import postgresql, sqlite

    if isinstance(location, str):
        return postgresql.PostgreSQL.open(location)
    with location.open("rb") as file:
        head = file.read(16)
    if head[8:12] == b"DUCK":
        from pinqpy.io.databases.duck import DuckDB

        return DuckDB.open(location)
    if head != b"SQLite format 3\0":
        raise DataError("it is neither a SQLite nor a DuckDB database, or it is encrypted. Export it as one.")
    return sqlite.SQLite.open(location)


def _borrowed(driver: Any) -> Connection:
    from pinqpy.io.databases import postgresql, sqlite

    vendor = str(driver.adbc_get_info().get("vendor_name", "")).lower()
    if vendor == "duckdb":
        from pinqpy.io.databases.duck import AnyDuckDB

        return AnyDuckDB(driver, vendor)
    own = {"postgresql": postgresql.PostgreSQL, "sqlite": sqlite.SQLite}.get(vendor)
    from sqlglot.dialects import DIALECT_MODULE_NAMES

    return (
        own(driver) if own else Connection(driver, next((w for w in vendor.split() if w in DIALECT_MODULE_NAMES), ""))
    )
