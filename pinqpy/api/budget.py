"""A live view of a budget."""

from typing import Any, NoReturn

from pinqpy.api.display import a_person_is, html_table
from pinqpy.api.release import Release
from pinqpy.api.tables import Tables
from pinqpy.curator.protocol import Curator, Record
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Guarantee
from pinqpy.plan.tables import Plan
from pinqpy.spelling import legible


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

    def guarantee(self, delta: Any = None) -> Guarantee:
        """The (ε, δ) of the whole budget. A budget in ρ has one for each `delta`, by default twice its own δ."""
        return self._curator.guarantee(self._plan, delta)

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

    def __reduce__(self) -> NoReturn:
        raise QueryError("A pickled budget would hold the private rows. Keep its total, spent or history() instead.")

    def __repr__(self) -> str:
        amounts = "Budget of {}: spent {}; remaining {}".format(*self._amounts())
        return legible("\n".join([amounts, *a_person_is(self.privacy_unit)]))

    def _repr_html_(self) -> str:
        total, spent = self.total, self.spent
        share = spent.rho / total.rho if total.rho else spent.epsilon / total.epsilon
        meter = f'<progress value="{share:.4f}" style="width:20em"></progress> {share:.0%} spent'
        notes = a_person_is(self.privacy_unit)
        return html_table(["budget", "spent", "remaining"], [self._amounts()], [False] * 3, notes) + meter
