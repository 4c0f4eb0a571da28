"""All that a front end may ask of a curator, whether in this process or behind a server."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from fractions import Fraction
from typing import Any, Protocol, Self

import pyarrow as pa

from pinqpy.estimate import stored
from pinqpy.estimate.answers import Amount, Answer, Guarantee
from pinqpy.plan.declaration import Declaration
from pinqpy.plan.queries import CheckHoldout, Query
from pinqpy.plan.tables import Plan, Scan
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import RAISED
from pinqpy.privacy.measurement import Measurement
from pinqpy.strategy.jobs import Step


@dataclass(frozen=True)
class RequestedBudget:
    """What a query may spend, as the user typed it."""

    epsilon: Any = None
    delta: Any = None
    rho: Any = None
    within: Any = None


@dataclass(frozen=True)
class Forecast:
    """What a query would do. It follows from the plan and the ledger alone."""

    query: str
    cost: Amount
    remaining: Amount
    trail: tuple[tuple[str, int | None], ...]
    """Each private step of the plan with its stability, or None where it is a table of people."""
    steps: tuple[Step, ...]
    privacy_unit: str
    seconds: float | None = None
    """On a server, the time from its charge to its reply, whatever the rows."""
    asked: Amount = field(default_factory=Amount)
    """What its margins are for. With reuse, that can be more than its cost."""
    notes: tuple[str, ...] = ()
    anew: tuple[Step, ...] = ()
    """If it would get a kept answer, the steps of a new one."""


@dataclass(frozen=True)
class Balance:
    total: Amount
    spent: Amount
    remaining: Amount
    privacy_unit: str
    periods: str = ""
    """With periods, the guarantee in words. `spent` and `remaining` are then those of the fullest period."""


@dataclass(frozen=True)
class PeriodBalance:
    period: date | None
    """Its first day, or None for the tables with no time column."""
    spent: Amount
    remaining: Amount


@dataclass(frozen=True)
class Record:
    """A query that was charged."""

    time: datetime
    query: str
    cost: Amount
    result: Answer | None
    """With the margins and notes that it first had. None if the query never finished."""
    measurements: tuple[Measurement, ...] = ()
    analyst: str = ""
    """Who asked through a server. Empty for the curator's own."""

    @classmethod
    def of(cls, time: datetime, query: str, cost: Amount, answer: bytes | None, analyst: str) -> Self:
        result, measurements = stored.decode(answer, cost) if answer else (None, ())
        return cls(time, query, cost, result, measurements, analyst)

    @property
    def is_raise(self) -> bool:
        """Whether it is no query, but the curator's raising of the total."""
        return not self.analyst and self.cost == Amount() and self.query.startswith(RAISED)

    @property
    def table(self) -> pa.Table | None:
        return self.result and self.result.to_arrow()

    @property
    def answer(self) -> Any:
        """The one value of a query that has one, else its table."""
        single = self.table is not None and self.table.shape == (1, 1)
        return self.table[0][0].as_py() if self.table is not None and single else self.table


class Curator(Protocol):
    """Where a method takes `plan`, None stands for the whole database."""

    def add_private(self, name: str, data: Any, declared: Declaration) -> Scan: ...

    def add_public(self, name: str, data: Any) -> Scan: ...

    def tables(self) -> Mapping[str, Scan]: ...

    def stability(self, plan: Plan) -> int: ...

    def answer(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Answer: ...

    def pay(self, payer: Plan | None, ask: RequestedBudget, purpose: str) -> Cost:
        """Charge for a stream, whose events are in no table. Returns the cost to calibrate to."""

    def resume(self, request: CheckHoldout) -> Answer:
        """Go on with a session that this holder paid for."""

    def explain(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Forecast: ...

    def limit(self, plan: Plan, ask: RequestedBudget) -> tuple[Fraction, Fraction, Fraction]:
        """The ε, δ and ρ of a cap on `plan`, in the budget's currency."""

    def balance(self, plan: Plan | None) -> Balance: ...

    def by_period(self, plan: Plan | None) -> list[PeriodBalance]: ...

    def guarantee(self, plan: Plan | None, delta: Any, periods: Any = None) -> Guarantee: ...

    def history(self, plan: Plan | None) -> list[Record]: ...
