"""Reads that had no answer by the end of their slot. Each is a fault of ours, and can tell of a person.

They are counted for the dataset, in the ledger. After a few, no row is read until the curator has looked into them.
With at most k among n reads there are at most (n + 1)^k ways for them to fall, so all analysts together learn at most
k·log₂(n + 1) bits from them. Slots that are under way at the last one still end, so k is ALLOWED + readers − 1,
with the readers of all the ledger's servers.
"""

from datetime import UTC, datetime

from pinqpy.errors import DataError
from pinqpy.privacy.ledger import Ledger

ALLOWED = 3

TABLE = "CREATE TABLE IF NOT EXISTS overruns (time TEXT, analyst TEXT, seconds REAL, cleared INTEGER)"


class Overruns:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unsaved: list[object] = []  # they count until the server stops
        ledger.store.with_tables(lambda db: db.execute(TABLE), write=True)

    def add(self, analyst: str, seconds: float) -> None:
        row = datetime.now(UTC).isoformat(" ", "seconds"), analyst, seconds
        try:
            self._ledger.store.with_tables(
                lambda db: db.execute("INSERT INTO overruns VALUES (?, ?, ?, 0)", row), write=True
            )
        except DataError:
            self._unsaved.append(row)

    def all(self) -> list[tuple[str, str, float, int]]:
        """The time, the analyst, the slot's seconds, and whether it was cleared."""
        return self._ledger.store.with_tables(lambda db: db.execute("SELECT * FROM overruns ORDER BY rowid").fetchall())

    def stop_reading(self) -> bool:
        return len(self._unsaved) + sum(not cleared for *_, cleared in self.all()) >= ALLOWED

    def clear(self) -> None:
        self._ledger.store.with_tables(lambda db: db.execute("UPDATE overruns SET cleared = 1"), write=True)
