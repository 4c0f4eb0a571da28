"""A live view of a budget."""

from typing import Any, NoReturn

import pyarrow as pa

from pinqpy.api.display import a_person_is, html_table
from pinqpy.api.release import Release
from pinqpy.api.tables import Tables
from pinqpy.curator.protocol import Curator, Record
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Guarantee
from pinqpy.plan.tables import Plan
from pinqpy.spelling import legible

FULLEST = "What is spent and what remains are those of the fullest period."


class PastQuery(Record):
    @property
    def release(self) -> Release | None:
        """The answer as it was first shown, with its 95% intervals and notes. None if the query never finished."""
        return None if self.result is None else Release(self.result)


class Budget:
    """That of the innermost cap above a table, or else the database's."""

    def __init__(self, curator: Curator, plan: Plan | None) -> None:
        self._curator, self._plan = curator, plan

    @property
    def total(self) -> Amount:
        return self._curator.balance(self._plan).total

    @property
    def spent(self) -> Amount:
        return self._curator.balance(self._plan).spent

    @property
    def remaining(self) -> Amount:
        """What one more query here can spend. For a part, that includes its gap to the part that has spent most."""
        return self._curator.balance(self._plan).remaining

    @property
    def privacy_unit(self) -> str:
        """What a person is, in words: one row, up to so many rows, or all rows with one value of a column."""
        return self._curator.balance(self._plan).privacy_unit

    @property
    def periods(self) -> str:
        """The guarantee by period, in words. Empty for a budget with no periods."""
        return self._curator.balance(self._plan).periods

    def by_period(self) -> pa.Table:
        """Each `period` that the table reads, by its first day, with the ε or ρ `spent` and `remaining`.

        Null is the period of the tables with no time column. A budget with a δ has two more columns for that.
        """
        rows, total = self._curator.by_period(self._plan), self.total
        columns = {"period": pa.array([row.period for row in rows], pa.date32())}
        for suffix, currency in [("", "rho" if total.rho else "epsilon"), *[("_delta", "delta")] * bool(total.delta)]:
            for name in "spent", "remaining":
                columns[name + suffix] = pa.array([getattr(getattr(row, name), currency) for row in rows], pa.float64())
        return pa.table(columns)

    def guarantee(self, delta: Any = None, *, periods: int | None = None) -> Guarantee:
        """The (ε, δ) of the whole budget. A budget in ρ has one for each `delta`, by default twice its own δ.

        With periods, it is for a person with rows in so many `periods`: by default, as many as one can be in so far.
        """
        return self._curator.guarantee(self._plan, delta, periods)

    def history(self) -> list[PastQuery]:
        """Oldest first, with `time`, `query`, `cost`, `answer`, `release` and `analyst`. An analyst sees their own."""
        return [PastQuery(**vars(record)) for record in self._curator.history(self._plan)]

    def tables(self, past: Record) -> Tables:
        """Those of a batch in the `history()`, for free."""
        return Tables.of(past, self._curator.balance(self._plan))

    def _amounts(self) -> list[str]:
        balance = self._curator.balance(self._plan)
        amounts = balance.total, balance.spent, balance.remaining
        return [amount.describe(in_rho=bool(balance.total.rho)) for amount in amounts]

    def _notes(self) -> list[str]:
        fullest = [FULLEST, periods] if (periods := self.periods) else []
        return [*a_person_is(self.privacy_unit), *fullest]

    def __reduce__(self) -> NoReturn:
        raise QueryError("A pickled budget would hold the private rows. Keep its total, spent or history() instead.")

    def __repr__(self) -> str:
        amounts = "Budget of {}: spent {}; remaining {}".format(*self._amounts())
        return legible("\n".join([amounts, *self._notes()]))

    def _repr_html_(self) -> str:
        total, spent = self.total, self.spent
        share = spent.rho / total.rho if total.rho else spent.epsilon / total.epsilon
        meter = f'<progress value="{share:.4f}" style="width:20em"></progress> {share:.0%} spent'
        return html_table(["budget", "spent", "remaining"], [self._amounts()], [False] * 3, self._notes()) + meter
