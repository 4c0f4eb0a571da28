"""The curator's requests for a new opening. They pass through the ledger's file, as tokens do.

Only their state is kept there. What an opening has to say of the data is not.
"""

from enum import IntEnum
from sqlite3 import Connection
from time import monotonic, sleep

from pinqpy.privacy.ledger import Ledger

TABLE = "CREATE TABLE IF NOT EXISTS reopenings (number INTEGER PRIMARY KEY, state INTEGER, beats INTEGER)"


class State(IntEnum):
    ASKED, OPENING, FAILED, OPEN = range(4)


class Reopenings:
    def __init__(self, ledger: Ledger) -> None:
        self._store = ledger.store
        self._store.with_tables(lambda db: db.execute(TABLE), write=True)

    def ask(self) -> int:
        def add(db: Connection) -> int:
            return db.execute("INSERT INTO reopenings (state, beats) VALUES (?, 0)", [State.ASKED]).lastrowid or 0

        return self._store.with_tables(add, write=True)

    def latest(self) -> int:
        return self._select("coalesce(max(number), 0) FROM reopenings")

    def state(self, number: int) -> State:
        return State(self._select("state FROM reopenings WHERE number = ?", number))

    def report(self, after: int, last: int, state: State) -> None:
        """One opening serves all the requests that were made before it began."""
        update = "UPDATE reopenings SET state = ? WHERE number > ? AND number <= ?"
        self._store.with_tables(lambda db: db.execute(update, [state, after, last]), write=True)

    def beat(self, after: int) -> None:
        """Tell those who wait, for this opening or for the next, that the server is still at work."""
        update = "UPDATE reopenings SET beats = beats + 1 WHERE number > ?"
        self._store.with_tables(lambda db: db.execute(update, [after]), write=True)

    def wait(self, number: int, patience: float) -> State:
        """Until the request is settled, or no server has shown life for `patience` seconds."""
        seen, deadline = None, 0.0
        while (state := self.state(number)) < State.FAILED:
            if (sign := (state, self._select("beats FROM reopenings WHERE number = ?", number))) != seen:
                seen, deadline = sign, monotonic() + patience
            elif monotonic() > deadline:
                break
            sleep(0.05)
        return state

    def _select(self, selection: str, *parameters: int) -> int:
        [(found,)] = self._store.with_tables(lambda db: db.execute(f"SELECT {selection}", parameters).fetchall())
        return int(found)
