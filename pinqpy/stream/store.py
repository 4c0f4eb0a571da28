"""A stream's records in SQLite: numbered blobs, each with a checksum, changed in transactions."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Literal, TypeVar
from zlib import crc32

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.privacy.integers import Ints
from pinqpy.storage.files import File
from pinqpy.storage.sqlite import FAILURES, Connection, Damage, Format, connect, resolved

FORMAT = Format(
    "state",
    0x50494E53,  # "PINS"
    version=1,  # raise it when a mechanism's parameters change, too: they give a state its meaning
    mode=0o600,
    remedy="Start a new stream, with a new budget. "
    "Do not restore an older copy, which would publish again with other noise.",
)

Table = Literal["terms", "state", "people", "totals"]
T = TypeVar("T")


class Store:
    """In the file at `path`, or else in this process. Call its other methods inside `transact`."""

    def __init__(self, path: File | None, create: bool = True) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise QueryError(f"A state is kept in a file, so give a path, not {path!r}.")
        self.path = resolved(path)
        self._lock, self._pid = threading.Lock(), os.getpid()
        try:
            if not self.path:
                # The published totals go to a temporary file once they outgrow the cache. Secrets stay in memory.
                self._db = Connection("", isolation_level=None, check_same_thread=False)
                self._db.executescript(f"ATTACH ':memory:' AS secret; PRAGMA journal_mode = MEMORY;{_schema('secret')}")
            elif create and not self.path.exists():
                FORMAT.create(self.path, lambda db: db.executescript(_schema("main")))
        except FAILURES as error:
            raise FORMAT.explain(error, self.path) from error

    def transact(self, work: Callable[[], T]) -> T:
        """Run `work` whole or not at all, while no other process can. What it wrote is on disk when this returns."""
        if not self.path and self._pid != os.getpid():
            raise unshareable("used from another process", _USE_A_FILE)
        try:
            with self._lock:
                if not self.path:
                    return self._run(work)
                # A connection for each transaction: none is inherited by a fork, or left on a file that was replaced.
                with closing(connect(self.path)) as self._db:
                    FORMAT.adopt(self._db, self.path)
                    return self._run(work)
        except FAILURES as error:
            raise FORMAT.explain(error, self.path) from error

    def get(self, table: Table, number: int = 0) -> bytes:
        row = self._db.execute(f"SELECT data, seal FROM {table} WHERE number = ?", (number,)).fetchone()
        if row is None or not isinstance(row[0], bytes) or crc32(row[0], number) != row[1]:
            raise Damage(f"a record of its {table} is missing, or does not match its checksum")
        return row[0]

    def put(self, table: Table, data: bytes, number: int = 0) -> None:
        """Record 0 can be replaced. The others are written once."""
        verb = "INSERT" if number else "REPLACE"
        self._db.execute(f"{verb} INTO {table} VALUES (?, ?, ?)", (number, data, crc32(data, number)))

    def terms(self) -> dict[str, Any]:
        """Empty in a new store."""
        return dict(json.loads(self.get("terms")))

    def set_terms(self, terms: Mapping[str, Any]) -> None:
        self.put("terms", json.dumps(terms).encode())

    def _run(self, work: Callable[[], T]) -> T:
        with self._db:  # commits or rolls back in C, where no KeyboardInterrupt can get between
            self._db.execute("BEGIN IMMEDIATE")
            return work()


_USE_A_FILE = 'Make it with state="name.stream" in each process, to share it through a file.'


def unshareable(how: str, remedy: str = _USE_A_FILE) -> QueryError:
    return QueryError(f"This stream cannot be {how}, since each copy could spend its whole budget. {remedy}")


def _schema(secret: str) -> str:
    tables = (f"{secret}.terms", f"{secret}.state", f"{secret}.people", "totals")
    return f"""
    BEGIN; {FORMAT.stamp}
    {"".join(f"CREATE TABLE {table} (number INTEGER PRIMARY KEY, data BLOB, seal INTEGER);" for table in tables)}
    INSERT INTO terms VALUES (0, CAST('{{}}' AS BLOB), {crc32(b"{}")}); COMMIT;
    """


def pack(values: Ints) -> bytes:
    if values.dtype == object:
        return json.dumps(values.ravel().tolist()).encode()
    return b"8" + values.astype("<i8", copy=False).tobytes()


def unpack(data: bytes) -> Ints:
    return np.frombuffer(data[1:], "<i8") if data.startswith(b"8") else np.array(json.loads(data), object)
