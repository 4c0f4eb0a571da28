"""Analysts and their tokens. They are kept in the ledger's file, so a running server sees each change at once."""

import re
from dataclasses import dataclass
from fractions import Fraction
from hashlib import sha256
from secrets import token_urlsafe
from sqlite3 import Connection
from typing import Any

from pinqpy.curator.pricing import with_share_of_delta
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Path

TABLE = "CREATE TABLE IF NOT EXISTS analysts (name TEXT PRIMARY KEY, token BLOB UNIQUE, cap TEXT, misses INTEGER)"
"""`misses` is unused. Ledgers of 0.1.0 have the column."""
BY_PERIOD = " by period"


@dataclass(frozen=True)
class Analyst:
    name: str
    revoked: bool
    cap: Cost
    by_period: bool = False

    @property
    def root(self) -> Path:
        """All of the analyst's nodes lie below this one, and are named by their path from it."""
        return (Cap(f"analyst {self.name}", self.cap, self.by_period),)


class Tokens:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self.total = ledger, ledger.total
        ledger.store.with_tables(lambda db: db.execute(TABLE), write=True)

    def add(self, name: str, ask: RequestedBudget, by_period: bool = False) -> str:
        """A new token. A name whose token was revoked keeps its spending and its history."""
        if not re.fullmatch(r"\w[\w.@+' -]{0,99}", name):
            raise QueryError(f"{name!r} cannot name an analyst. Use up to 100 letters, digits, spaces and . @ + - _ '")
        total, asked = self._ledger.total, Cost.of(ask.epsilon, ask.delta, ask.rho)
        cap = self._ledger.price(asked)
        if ask.delta is None:
            cap = with_share_of_delta(cap, cap, self._ledger.total)
        if cap.epsilon > total.epsilon or cap.rho > total.rho or cap.delta > total.delta:
            raise QueryError(f"A cap of {cap} is more than the dataset's whole budget, {total}. Give a smaller one.")
        if not by_period and any(known.name == name and known.by_period for known in self.all()):
            raise QueryError(f"What {name!r} has spent is kept by period, so their cap must be too. Add --by-period.")
        token = "pinq_" + token_urlsafe(32)

        def work(db: Connection) -> None:
            if db.execute("SELECT 1 FROM analysts WHERE name = ? AND token NOT NULL", [name]).fetchall():
                raise QueryError(f"{name!r} has a token already. Revoke it first; the new one keeps their spending.")
            row = name, _hashed(token), f"{cap.epsilon} {cap.delta} {cap.rho}{BY_PERIOD * by_period}"
            db.execute("REPLACE INTO analysts VALUES (?, ?, ?, 0)", row)

        self._ledger.store.with_tables(work, write=True)
        return token

    def revoke(self, name: str) -> None:
        if name not in (names := [analyst.name for analyst in self.all()]):
            raise QueryError(f"There is no analyst {name!r}. {did_you_mean(name, names)}")
        self._ledger.store.with_tables(
            lambda db: db.execute("UPDATE analysts SET token = NULL WHERE name = ?", [name]), True
        )

    def all(self) -> list[Analyst]:
        return self._select("ORDER BY name")

    def find(self, token: str) -> Analyst | None:
        return next(iter(self._select("WHERE token = ?", _hashed(token))), None)

    def spent(self, analyst: Analyst) -> Cost:
        return self._ledger.spent(Account(analyst.root))

    def remaining(self, analyst: Analyst | None = None) -> Cost:
        """To one analyst, or else of the whole budget."""
        return self._ledger.remaining(Account(analyst.root if analyst else ()))

    def _select(self, clause: str, *parameters: Any) -> list[Analyst]:
        rows = self._ledger.store.with_tables(
            lambda db: db.execute(f"SELECT * FROM analysts {clause}", parameters).fetchall()
        )
        return [
            Analyst(name, not token, Cost(*map(Fraction, cap.split()[:3])), cap.endswith(BY_PERIOD))
            for name, token, cap, _ in rows
        ]


def _hashed(token: str) -> bytes:
    """A token has 256 random bits, so a quick hash with no salt cannot be undone."""
    return sha256(token.encode(errors="replace")).digest()
