"""A SQLite database that threads and processes share: transactions, locks, forks, and noticing another file."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pinqpy.errors import DataError, QueryError
from pinqpy.storage.files import File, drafted
from pinqpy.storage.formats import Format
from pinqpy.storage.locks import holding

WAIT_SECONDS = 30  # for another process's transaction

T = TypeVar("T")
Row = tuple[Any, ...]


class Damage(Exception):
    """The database contradicts itself."""


_FAILURES = (sqlite3.Error, OSError, Damage, UnicodeDecodeError)  # the last when SQLite quotes a garbled schema


class _Opening(sqlite3.Connection):
    """Cannot be closed if it fails to open."""


class _Open(_Opening):
    """Closes with its last user, even at exit. A finaliser written in Python could swallow a Ctrl-C."""

    __del__ = sqlite3.Connection.close


class Store:
    """In the file at `path`, or else in this process. Use `db` only inside `transact`."""

    format: ClassVar[Format]

    def __init__(self, path: File | None, fill: Callable[[str], None] | None) -> None:
        """If there is no database yet, `fill` makes its tables. Without `fill`, that is an error.

        `fill` is given the schema for tables that are public and may grow large. With no `path`, that is a temporary
        file, which SQLite opens once they outgrow its cache. The other tables stay in memory.
        """
        if not isinstance(path, str | os.PathLike | None):
            raise QueryError(f"A {self.format.name} is kept in a file, so give a path, not {path!r}.")
        self.path = None if path is None else Path(os.path.realpath(os.path.expanduser(path)))
        self.created, self._pid = False, os.getpid()
        self._locked(lambda: self._open(fill))

    def transact(self, work: Callable[[], T], write: bool = False) -> T:
        """Run `work` whole or not at all. What it wrote is on the disk when this returns."""

        def run() -> T:
            if self._pid != os.getpid():
                self._reconnect()
            if self.db.in_transaction:
                raise QueryError(f"The {self} is in a transaction, and cannot be used from a signal handler.")
            self._check_file()
            if self.path:  # each time, since another program can change the kind of journal for everybody
                self._adopt()
            with self.db:  # commits or rolls back in C, where no KeyboardInterrupt can get between
                self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                result = work()
            self._check_file()
            return result

        return self._locked(run)

    def unlocked(self) -> sqlite3.Connection:
        """A reader of the file that takes no lock. Close it outside `transact`, since that ends this process's locks.

        Make it and look rows up with it inside one `transact`: it notes the file's size at once, and takes a file that
        has grown for a damaged one. Afterwards it can still read the blobs that it has opened, if their rows never
        change: SQLite keeps a blob's first page in memory, and moves its other pages only in a VACUUM.
        """
        self.select("1 FROM sqlite_schema LIMIT 1")  # a transaction's first read takes the lock
        return _connect(self.path, "mode=ro&immutable=1")

    def select(self, selection: str, *parameters: object) -> list[Row]:
        return self.db.execute(f"SELECT {selection}", parameters).fetchall()

    def unshareable(self, how: str) -> QueryError:
        return QueryError(self.format.if_copied.format(how=how))

    def __str__(self) -> str:
        return f"{self.format.name} {self.path or 'of this process'}"

    def _locked(self, work: Callable[[], T]) -> T:
        try:
            return holding(self.format.lock, work)
        except _FAILURES as error:
            raise self._explain(error) from error

    def _open(self, fill: Callable[[str], None] | None) -> None:
        if self.path and fill and not self.path.exists():
            # The file appears whole, and never replaces a rival's. The first transaction syncs its folder.
            with suppress(FileExistsError):
                with drafted(self.path, self.format.mode) as draft, closing(_connect(draft)) as self.db:
                    fill("main")
                self.created = True
        self._inode = self._find_file()
        self.db = _connect(self.path)
        if fill and not self.path:
            self.db.executescript("ATTACH '' AS overflow; PRAGMA journal_mode = MEMORY")
            fill("overflow")
            self.created = True

    def _reconnect(self) -> None:
        """After a fork. SQLite warns against closing an inherited connection, but an idle one has nothing to undo."""
        if not self.path:
            raise self.unshareable("used from another process")
        self.db.close()
        self._check_file()
        self.db, self._pid = _connect(self.path), os.getpid()

    def _adopt(self) -> None:
        """Check that the file has this format, and make each commit to it last."""
        [(kind, version)] = self.select("* FROM pragma_application_id, pragma_user_version")
        if kind != self.format.application_id:
            raise Damage("it is empty, or another program's database")
        if not 1 <= version <= self.format.version:
            raise DataError(
                f"The {self} has format version {version}, and this pinqpy reads up to {self.format.version}. "
                "Use the pinqpy that wrote it."
            )
        # With a rollback journal every commit is in the one file. A write-ahead log would keep the latest ones beside
        # it, and a copy of the file alone would be a refilled budget.
        self.db.executescript("PRAGMA journal_mode = DELETE; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")

    def _find_file(self) -> tuple[int, int] | None:
        if not self.path:
            return None
        status = self.path.stat()
        return status.st_dev, status.st_ino

    def _check_file(self) -> None:
        if self._find_file() != self._inode:
            raise Damage("another file has taken its place while it was open")

    def _explain(self, error: Exception) -> DataError:
        code = getattr(error, "sqlite_errorname", "")
        if isinstance(error, FileNotFoundError) and error.filename == str(self.path):
            return DataError(f"The {self} is missing. {self.format.if_missing}")
        if code.startswith("SQLITE_BUSY"):
            return DataError(f"Another program has kept the {self} locked for {WAIT_SECONDS} s. Close it.")
        if code == "SQLITE_FULL":
            return DataError(f"There is no room on the disk for the {self}. Free some space.")
        if code == "SQLITE_TOOBIG":
            return DataError(f"A record of the {self} holds at most 1 GB. Ask for less at a time.")
        if isinstance(error, OSError) or any(word in code for word in ("CANTOPEN", "READONLY", "IOERR")):
            return DataError(
                f"The {self} cannot be used ({error}). "
                "It must be a writable file, in a writable folder that exists, on a local disk with free space."
            )
        return DataError(f"The {self} is damaged or is no {self.format.name}: {error}. {self.format.if_damaged}")


def _connect(path: Path | None, options: str = "mode=rw") -> sqlite3.Connection:
    address = f"{path.as_uri()}?{options}" if path else ":memory:"  # rw never creates a file
    db = _Opening(address, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    db.__class__ = _Open
    return db
