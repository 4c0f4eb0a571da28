"""The ledger's rows: its terms, what each node has spent, and the history. It knows nothing of composition.

Every row ends in a seal, the CRC-32 of its other columns, which is checked when the row is read. Seals catch accidents
and careless edits. They are no defence against someone who may write to the file, who could as well delete it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from sqlite3 import Connection
from typing import Generic, NamedTuple, TypeVar
from zlib import crc32

from pinqpy.errors import DataError
from pinqpy.storage.files import File
from pinqpy.storage.formats import LEDGER
from pinqpy.storage.sqlite import Damage, Row, Store
from pinqpy.storage.units import PrivacyUnit, check_agreement, decode_units, encode_units

MAX_ANSWER = 999 * 10**6  # bytes; a row of SQLite holds 10⁹
SMALL_PAGES = 256  # 1 MiB
ROOT, END = b"", b"\xff" * 17  # every other node's key is 16 bytes long, and sorts between these

SCHEMA = """
CREATE TABLE terms (total TEXT, units TEXT, seal INTEGER);
CREATE TABLE nodes (key BLOB PRIMARY KEY, next BLOB, family BLOB, loss BLOB, delta BLOB, seal INTEGER) WITHOUT ROWID;
CREATE INDEX by_loss ON nodes (family, loss) WHERE family IS NOT NULL;
CREATE INDEX by_delta ON nodes (family, delta) WHERE family IS NOT NULL;
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, time TEXT, holder TEXT, loss TEXT, delta TEXT, nodes BLOB, query TEXT, seal INTEGER
);
CREATE TABLE {public}.answers (id INTEGER PRIMARY KEY, answer BLOB, seal INTEGER);
CREATE TABLE checksum (seals INTEGER);
INSERT INTO checksum VALUES (0);
"""

NOT_RECORDED = "This answer was not recorded, so keep it: the history will show only its charge, which stands."

T = TypeVar("T")
Also = Callable[[Connection], object] | None
"""Work on other tables of the ledger's database, which is committed with a charge or an answer, or not at all."""


class Node(NamedTuple):
    key: bytes
    family: bytes | None  # the partition of which it is a part, if that composes in parallel
    spent: tuple[int, ...]  # the loss (ε or ρ), then δ


@dataclass(frozen=True)
class Entry(Generic[T]):
    """A charge in the history."""

    id: int
    time: datetime
    query: str
    cost: T
    answer: bytes | None
    holder: str


class LedgerStore(Store):
    """With a `total` of ε, δ and ρ, it is created unless it exists."""

    format = LEDGER

    def __init__(self, path: File | None, total: Iterable[Fraction] | None = None) -> None:
        self._witness: Row | None = None  # the id and seal of a charge that the file is known to hold
        super().__init__(path, None if total is None else lambda public: self._create_tables(public, total))
        if self.path:
            self.transact(self._audit)

    def transact(self, work: Callable[[], T], write: bool = False) -> T:
        def witnessed() -> tuple[T, Row | None]:
            if self._witness and not self.select("1 FROM charges WHERE id = ? AND seal = ?", *self._witness):
                raise Damage("it has lost charges while it was open")
            return work(), self._last_charge() if self.path else None

        result, self._witness = super().transact(witnessed, write)
        return result

    def units(self) -> dict[str, PrivacyUnit]:
        """Those of the tables that have been opened."""
        return self.transact(self.read_units)

    def with_tables(self, work: Callable[[Connection], T], write: bool = False) -> T:
        """A transaction on tables that share this database and have no bearing on its total, such as tokens."""
        return self.transact(lambda: work(self.db), write)

    def declare(self, table: str, unit: PrivacyUnit) -> None:
        """Keep the privacy unit and periods of `table`, and refuse one that disagrees with those that are kept."""

        def work() -> None:
            total, stored = self._terms()
            check_agreement(units := decode_units(stored), table, unit)
            if units.get(table) != unit:
                self._set_terms(total, units | {table: unit})

        self.transact(work, write=True)

    def record(self, number: int, answer: bytes, also: Also = None) -> tuple[str, ...]:
        """Keep the answer to a charge. It was paid for, so a failure is no error: it gives a note for the answer."""

        def work() -> None:
            self.db.execute("REPLACE INTO answers VALUES (?, ?, ?)", (number, answer, crc32(answer, number)))
            if also:
                also(self.db)

        try:
            if len(answer) > MAX_ANSWER:
                raise DataError(f"The ledger keeps answers of up to {MAX_ANSWER:,} bytes.")
            self.transact(work, write=True)
        except (DataError, MemoryError) as error:
            return (f"{NOT_RECORDED} {str(error) or 'Memory ran out.'}",)
        return ()

    def history(self, holder: str | None, node: bytes, cost: Callable[[Fraction, Fraction], T]) -> list[Entry[T]]:
        """The charges of one holder, or of all, that reached a node, oldest first. `cost` takes the loss and δ."""
        selection = (
            "charges.*, answer, answers.seal FROM charges LEFT JOIN answers USING (id) "
            "WHERE holder = coalesce(?, holder) AND coalesce(instr(nodes, ?), 1) ORDER BY id"
        )
        return self.transact(lambda: [_entry(row, cost) for row in self.select(selection, holder, node or None)])

    # The methods below are called inside `transact`.

    def read_total(self) -> tuple[Fraction, ...]:
        return tuple(map(Fraction, self._terms()[0].split()))

    def set_total(self, total: Iterable[Fraction]) -> None:
        self._set_terms(" ".join(map(str, total)), self.read_units())

    def read_units(self) -> dict[str, PrivacyUnit]:
        return decode_units(self._terms()[1])

    def node(self, key: bytes, family: bytes | None = None) -> Node:
        row = self._row_at(key)
        return Node(key, family, (_decode(row[3]), _decode(row[4])) if row[0] == key else (0, 0))

    def ranked(self, family: bytes, rank: int, dimension: int) -> int:
        """The `rank`-th largest spending among the parts of a partition, or 0 if there are not that many."""
        order = ("loss", "delta")[dimension]
        rows = self.select(f"* FROM nodes WHERE family = ? ORDER BY {order} DESC LIMIT 1 OFFSET ?", family, rank - 1)
        return _decode(_unseal(rows[0])[3 + dimension]) if rows else 0

    def save(self, node: Node) -> None:
        self._save(node.key, node.family, *map(_encode, node.spent))

    def series(self, key: bytes) -> list[list[int]]:
        """A row of a timeline: its losses, and its δs."""
        row = self._row_at(key)
        return [_decode_all(blob) if row[0] == key else [] for blob in row[3:5]]

    def save_series(self, key: bytes, series: Iterable[list[int]]) -> None:
        self._save(key, None, *(b"".join(map(_encode, amounts)) for amounts in series))

    def add_charge(self, holder: str, query: str, amounts: Iterable[Fraction], nodes: Iterable[bytes]) -> int:
        number: int = (self._last_charge() or (0,))[0] + 1
        query = query.encode(errors="backslashreplace").decode()  # SQLite takes no lone surrogates
        time = datetime.now(UTC).isoformat()
        self._put("charges", _seal(number, time, holder, *map(str, amounts), b"".join(nodes), query))
        return number

    def _save(self, key: bytes, *columns: bytes | None) -> None:
        old = self._row_at(key)
        if old[0] != key:  # link the new row in after `old`
            self._put("nodes", _seal(old[0], key, *old[2:-1]))
        self._put("nodes", _seal(key, old[1], *columns), replacing=old[-1])

    def _terms(self) -> Row:
        return _unseal(self._one("* FROM terms"))

    def _set_terms(self, total: str, units: dict[str, PrivacyUnit]) -> None:
        self.db.execute("DELETE FROM terms")
        self.db.execute("INSERT INTO terms VALUES (?, ?, ?)", _seal(total, encode_units(units)))
        self.db.execute(f"PRAGMA user_version = {LEDGER.version}")  # so that no earlier program misreads them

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
        self.db.execute(f"REPLACE INTO {table} VALUES (?{', ?' * (len(row) - 1)})", row)
        self.db.execute("UPDATE checksum SET seals = seals + ?", (row[-1] - replacing,))

    def _one(self, selection: str, *parameters: object) -> Row:
        if len(rows := self.select(selection, *parameters)) != 1:
            raise Damage("a row is missing")
        return rows[0]

    def _last_charge(self) -> Row | None:
        return next(iter(self.select("id, seal FROM charges ORDER BY id DESC LIMIT 1")), None)

    def _audit(self) -> None:
        """The sum of the seals shows deleted rows, and the half of a transaction in a copy that left its journal."""
        seals = "(SELECT sum(seal) FROM nodes) + (SELECT coalesce(sum(seal), 0) FROM charges)"
        if not self._one(f"seals = {seals} FROM checksum")[0]:
            raise Damage("its rows do not add up to its checksum")
        if self._one("* FROM pragma_page_count")[0] <= SMALL_PAGES:  # a large ledger's rows wait until they are read
            if self.select("* FROM pragma_integrity_check") != [("ok",)]:
                raise Damage("it fails SQLite's integrity check")
            for row in self.select("* FROM nodes") + self.select("* FROM charges"):
                _unseal(row)

    def _create_tables(self, public: str, total: Iterable[Fraction]) -> None:
        self.db.executescript(f"BEGIN; {LEDGER.stamp} {SCHEMA.format(public=public)}")
        self._set_terms(" ".join(map(str, total)), {})
        self._put("nodes", _seal(ROOT, END, None, _encode(0), _encode(0)))
        self.db.commit()


def _entry(row: Row, cost: Callable[[Fraction, Fraction], T]) -> Entry[T]:
    (number, time, holder, *amounts, _, query), answer, seal = _unseal(row[:-2]), *row[-2:]
    if seal != (crc32(answer, number) if isinstance(answer, bytes) else answer):
        raise Damage("an answer does not match its checksum")
    return Entry(number, datetime.fromisoformat(time), query, cost(*map(Fraction, amounts)), answer, holder)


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


def _decode_all(blob: bytes) -> list[int]:
    amounts, end = [], 0
    while end < len(blob):
        start, end = end + 1, end + 1 + blob[end]
        amounts.append(int.from_bytes(blob[start:end]))
    return amounts
