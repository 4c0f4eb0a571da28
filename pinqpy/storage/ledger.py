"""The ledger's SQLite database: transactions, and noticing damage. It knows nothing of composition.

Every row ends in a seal, the CRC-32 of its other columns, which is checked when the row is read. Seals catch accidents
and careless edits. They are no defence against someone who may write to the file, who could as well delete it.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

from pinqpy.errors import DataError, QueryError
from pinqpy.storage.sqlite import FAILURES, Damage, Format, connect, resolved

_PINQ = 0x50494E51
FORMAT = Format("ledger", _PINQ, 1, 0o644, "Restore it: a new ledger would forget what has been spent.")
SMALL_PAGES = 256  # 1 MiB
ROOT, END = b"", b"\xff" * 17  # every other node's key is 16 bytes long, and sorts between these

SCHEMA = f"""
{FORMAT.stamp}
CREATE TABLE terms (total TEXT, units TEXT, seal INTEGER);
CREATE TABLE nodes (key BLOB PRIMARY KEY, next BLOB, family BLOB, loss BLOB, delta BLOB, seal INTEGER) WITHOUT ROWID;
CREATE INDEX by_loss ON nodes (family, loss) WHERE family IS NOT NULL;
CREATE INDEX by_delta ON nodes (family, delta) WHERE family IS NOT NULL;
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, time TEXT, holder TEXT, loss TEXT, delta TEXT, nodes BLOB, query TEXT, seal INTEGER
);
CREATE TABLE answers (id INTEGER PRIMARY KEY, answer BLOB, seal INTEGER);
CREATE TABLE checksum (seals INTEGER);
INSERT INTO checksum VALUES (0);
"""

# A fork waits for this lock, so a child never inherits a transaction or a file lock: only idle connections. SQLite
# warns against closing an inherited one, but an idle one has no journal to undo.
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)

T = TypeVar("T")
Row = tuple[Any, ...]


class Node(NamedTuple):
    key: bytes
    family: bytes | None  # the partition in which this part competes to be among the dearest
    spent: tuple[int, ...]  # the loss (ε or ρ), then δ


class Store:
    """One ledger's rows, in memory or in a file. Call its other methods inside `transact`."""

    def __init__(self, total: str, path: os.PathLike[str] | str | None, create: bool) -> None:
        self.path = resolved(path)
        self._pid = os.getpid()
        self._witness: Row | None = None  # the id and seal of a charge that the file is known to hold
        try:
            with _LOCK:
                if self.path and create and not self.path.exists():
                    FORMAT.create(self.path, lambda db: self._create_tables(db, total))
                self._inode = self._find_file()
                self._connect()
                if not self.path:
                    self._create_tables(self._db, total)
        except FAILURES as error:
            raise self._explain(error) from error
        if self.path:
            self.transact(self._audit)

    def transact(self, work: Callable[[], T], write: bool = False) -> T:
        """Run `work` whole or not at all. What it wrote is on the disk when this returns."""
        try:
            with _LOCK:
                if self._pid != os.getpid():
                    self._reconnect()
                self._check_file()
                if self.path:  # each time, since another program can change the kind of journal for everybody
                    FORMAT.adopt(self._db, self.path)
                with self._db:  # commits or rolls back in C, where no KeyboardInterrupt can get between
                    self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    if self._witness and not self._all("1 FROM charges WHERE id = ? AND seal = ?", *self._witness):
                        raise Damage("it has lost charges while it was open")
                    result = work()
                    witness = self._last_charge() if self.path else None
                self._witness = witness
                self._check_file()
                return result
        except FAILURES as error:
            raise self._explain(error) from error

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return work(self._db)

    def terms(self) -> tuple[str, dict[str, str]]:
        """The total, and what a person is in each table."""
        total, units = _unseal(self._one("* FROM terms"))
        return total, json.loads(units)

    def set_terms(self, total: str, units: dict[str, str]) -> None:
        self._db.execute("DELETE FROM terms")
        self._db.execute("INSERT INTO terms VALUES (?, ?, ?)", _seal(total, json.dumps(units)))

    def node(self, key: bytes, family: bytes | None = None) -> Node:
        row = self._row_at(key)
        return Node(key, family, (_decode(row[3]), _decode(row[4])) if row[0] == key else (0, 0))

    def dearest(self, family: bytes, rank: int, dimension: int) -> int:
        """What the part in place `rank` (from 1) of a partition has spent, or 0 if there are not that many."""
        order = ("loss", "delta")[dimension]
        rows = self._all(f"* FROM nodes WHERE family = ? ORDER BY {order} DESC LIMIT 1 OFFSET ?", family, rank - 1)
        return _decode(_unseal(rows[0])[3 + dimension]) if rows else 0

    def save(self, node: Node) -> None:
        old = self._row_at(node.key)
        if old[0] != node.key:  # link the new row in after `old`
            self._put("nodes", _seal(old[0], node.key, *old[2:-1]))
        self._put("nodes", _seal(node.key, old[1], node.family, *map(_encode, node.spent)), replacing=old[-1])

    def add_charge(self, *columns: str | bytes) -> int:
        number: int = (self._last_charge() or (0,))[0] + 1
        self._put("charges", _seal(number, *columns))
        return number

    def add_answer(self, number: int, answer: bytes) -> None:
        self._db.execute("REPLACE INTO answers VALUES (?, ?, ?)", (number, answer, crc32(answer, number)))

    def charges(self, holder: str | None, node: bytes) -> list[Row]:
        """The charges of one holder, or of all, that touched a node: each one's columns, then its answer."""
        rows = self._all(
            "charges.*, answer, answers.seal FROM charges LEFT JOIN answers USING (id) "
            "WHERE holder = coalesce(?, holder) AND coalesce(instr(nodes, ?), 1) ORDER BY id",
            holder,
            node or None,
        )
        for number, *_, answer, seal in rows:
            if seal != (crc32(answer, number) if isinstance(answer, bytes) else answer):
                raise Damage("an answer does not match its checksum")
        return [(*_unseal(row[:-2]), row[-2]) for row in rows]

    def _row_at(self, key: bytes) -> Row:
        """The row of a node, or else the row before its place.

        Each row names the next key, which proves that those between were never charged. So a row that is lost cannot
        pass for a node that has spent nothing.
        """
        row = self._one("* FROM nodes WHERE key <= ? ORDER BY key DESC LIMIT 1", key)
        if not _unseal(row)[0] <= key < row[1]:
            raise Damage("a row is missing")
        return row

    def _put(self, table: str, row: Row, replacing: int = 0) -> None:
        self._db.execute(f"REPLACE INTO {table} VALUES (?{', ?' * (len(row) - 1)})", row)
        self._db.execute("UPDATE checksum SET seals = seals + ?", (row[-1] - replacing,))

    def _all(self, selection: str, *parameters: object) -> list[Row]:
        return self._db.execute(f"SELECT {selection}", parameters).fetchall()

    def _one(self, selection: str, *parameters: object) -> Row:
        if len(rows := self._all(selection, *parameters)) != 1:
            raise Damage("a row is missing")
        return rows[0]

    def _last_charge(self) -> Row | None:
        return next(iter(self._all("id, seal FROM charges ORDER BY id DESC LIMIT 1")), None)

    def _audit(self) -> None:
        """The sum of the seals shows deleted rows, and the half of a transaction in a copy that left its journal."""
        seals = "(SELECT sum(seal) FROM nodes) + (SELECT coalesce(sum(seal), 0) FROM charges)"
        if not self._one(f"seals = {seals} FROM checksum")[0]:
            raise Damage("its rows do not add up to its checksum")
        if self._one("* FROM pragma_page_count")[0] <= SMALL_PAGES:  # a large ledger's rows wait until they are read
            if self._all("* FROM pragma_integrity_check") != [("ok",)]:
                raise Damage("it fails SQLite's integrity check")
            for row in self._all("* FROM nodes") + self._all("* FROM charges"):
                _unseal(row)

    def _connect(self) -> None:
        self._db = connect(self.path)

    def _reconnect(self) -> None:
        if not self.path:
            raise unshareable("used from another process")
        self._db.close()
        self._check_file()
        self._connect()
        self._pid = os.getpid()

    def _create_tables(self, db: sqlite3.Connection, total: str) -> None:
        self._db = db
        self._db.executescript(f"BEGIN; {SCHEMA}")
        self.set_terms(total, {})
        self._put("nodes", _seal(ROOT, END, None, _encode(0), _encode(0)))
        self._db.commit()

    def _find_file(self) -> tuple[int, int] | None:
        if not self.path:
            return None
        status = self.path.stat()
        return status.st_dev, status.st_ino

    def _check_file(self) -> None:
        if self._find_file() != self._inode:
            raise Damage("another file has taken its place while it was open")

    def _explain(self, error: Exception) -> DataError:
        if isinstance(error, FileNotFoundError) and error.filename == str(self.path):
            return DataError(f"The ledger {self.path} is missing. {FORMAT.remedy}")
        return FORMAT.explain(error, self.path)


def unshareable(how: str) -> QueryError:
    return QueryError(
        f"A budget kept in memory cannot be {how}, since each copy could spend all of it. "
        'Open the data with ledger="name.ledger" to share one budget through a file.'
    )


def _seal(*columns: object) -> Row:
    return *columns, crc32(ascii(columns).encode())


def _unseal(row: Row) -> Row:
    if _seal(*row[:-1]) != row:
        raise Damage("a row does not match its checksum")
    return row[:-1]


def _encode(amount: int) -> bytes:
    """The length, then the digits: such blobs sort as their numbers do."""
    length = (amount.bit_length() + 7) // 8
    return bytes([length]) + amount.to_bytes(length)


def _decode(blob: bytes) -> int:
    return int.from_bytes(blob[1:])
