"""What the SQLite files of a ledger and of a stream share: how they appear, are recognised, and fail."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pinqpy.errors import DataError
from pinqpy.storage.files import drafted

WAIT_SECONDS = 30  # for another process's transaction


class Damage(Exception):
    """The database contradicts itself."""


FAILURES = (sqlite3.Error, OSError, Damage, UnicodeDecodeError)  # the last when SQLite quotes a garbled schema


def resolved(path: os.PathLike[str] | str | None) -> Path | None:
    return None if path is None else Path(os.path.realpath(os.path.expanduser(path)))


class Connection(sqlite3.Connection):
    """Closes with its last user, even at exit. Python warns of one that is left open."""

    def __del__(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # it never opened
            self.close()


def connect(path: Path | None) -> Connection:
    address = f"{path.as_uri()}?mode=rw" if path else ":memory:"  # rw never creates a file
    return Connection(address, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)


@dataclass(frozen=True)
class Format:
    name: str
    application_id: int
    version: int
    mode: int
    """The permissions of a new file, which SQLite gives its journal too."""
    remedy: str
    """For a damaged file."""

    @property
    def stamp(self) -> str:
        return f"PRAGMA application_id = {self.application_id}; PRAGMA user_version = {self.version};"

    def create(self, path: Path, fill: Callable[[sqlite3.Connection], object]) -> None:
        """The file appears whole, and never replaces a rival's. The first transaction syncs its folder."""
        with suppress(FileExistsError), drafted(path, self.mode) as draft, closing(connect(draft)) as db:
            fill(db)

    def adopt(self, db: sqlite3.Connection, path: Path) -> None:
        """Check that a file has this format, and make each commit to it last."""
        kind, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if kind != self.application_id:
            raise Damage("it is empty, or another program's database")
        if version != self.version:
            raise DataError(
                f"The {self.name} {path} has format version {version}, and this pinqpy reads version {self.version}. "
                "Use the pinqpy that wrote it."
            )
        # With a rollback journal every commit is in the one file. A write-ahead log would keep the latest ones beside
        # it, and a copy of the file alone would be a refilled budget.
        db.executescript("PRAGMA journal_mode = DELETE; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")

    def explain(self, error: Exception, path: Path | None) -> DataError:
        code, file = getattr(error, "sqlite_errorname", ""), f"{self.name} {path or 'of this process'}"
        if code.startswith("SQLITE_BUSY"):
            return DataError(f"Another program has kept the {file} locked for {WAIT_SECONDS} s. Close it.")
        if isinstance(error, OSError) or any(word in code for word in ("CANTOPEN", "READONLY", "FULL", "IOERR")):
            return DataError(
                f"The {file} is missing or cannot be used ({error}). "
                "It must be a writable file, in a writable folder that exists, on a local disk with free space."
            )
        return DataError(f"The {file} is damaged or is no {self.name}: {error}. {self.remedy}")
