"""The only code that turns a plan into numbers: check, price, charge, and then read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from os import PathLike
from typing import Any, Self

import pyarrow as pa

from pinqpy.curator import grants  # noqa: F401 (for their jobs)
from pinqpy.curator.gate import Balance, Forecast, Record, RequestedBudget
from pinqpy.curator.opening import Holdings
from pinqpy.curator.pricing import guarantee_of, least_cost, open_ledger, with_share_of_delta
from pinqpy.errors import BudgetExceeded, QueryError, after_charge
from pinqpy.estimate.answers import Amount, Answer, Guarantee
from pinqpy.optimize import optimize
from pinqpy.plan.declaration import Declaration
from pinqpy.plan.queries import Query
from pinqpy.plan.tables import Kind, Plan, Scan
from pinqpy.plan.text import describe, describe_step, privacy_unit
from pinqpy.plan.thresholds import CheckHoldout
from pinqpy.privacy.accounts import account_of
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Path
from pinqpy.privacy.stability import stabilities
from pinqpy.strategy import (
    choices,  # noqa: F401 (for their jobs)
    histograms,  # noqa: F401 (for their jobs)
    holdout,  # noqa: F401 (for their jobs)
    report,  # noqa: F401 (for their jobs)
    thresholds,  # noqa: F401 (for their jobs)
    trees,  # noqa: F401 (for their jobs)
)
from pinqpy.strategy.jobs import Context, Job, prepare
from pinqpy.waiting import elapsed


@dataclass(frozen=True)
class Curator:
    """A `Gate` for one holder of the budget, whose charges all go to `root` or below it."""

    ledger: Ledger
    holdings: Holdings
    holder: str = ""
    root: Path = ()

    @classmethod
    def open(cls, total: RequestedBudget, zcdp: bool, ledger: str | PathLike[str] | None) -> Self:
        return cls(open_ledger(total, zcdp, ledger), Holdings())

    def add_private(self, name: str, data: Any, declared: Declaration) -> Scan:
        with elapsed("Opening"):
            return self.holdings.add_private(name, data, declared, self.ledger)

    def add_public(self, name: str, data: Any) -> Scan:
        return self.holdings.add_public(name, data)

    def tables(self) -> Mapping[str, Scan]:
        return self.holdings.scans

    def stability(self, plan: Plan) -> int:
        self.holdings.tables_of([plan])  # it holds whether or not their files have changed
        return self._stability(plan)

    def answer(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Answer:
        job, account, asked = self._check(query, ask)
        try:
            charge = self.ledger.charge(account, asked, text or describe(query), self.holder)
        except BudgetExceeded as refusal:
            raise BudgetExceeded(str(refusal), Amount.of(refusal.asked), Amount.of(refusal.remaining)) from None
        # The charge is on disk. No private row was read before this line.
        with after_charge(charge.cost):
            with elapsed("Answering"), self.holdings.catalog.execution() as execution:
                execution = _Optimized(execution, cache(self._optimized))
                answer = replace(job.run(execution, charge.granted), cost=Amount.of(charge.cost))
            return replace(answer, notes=answer.notes + self.ledger.record(charge.id, to_bytes(answer.to_arrow())))

    def resume(self, request: CheckHoldout) -> Answer:
        session = self.holdings.sessions.find(self.holder, request.session)
        self.holdings.check(session.sources)
        with elapsed("Answering"), self.holdings.catalog.execution() as execution:
            return session.advance(_Optimized(execution, cache(self._optimized)), request.scores)

    def explain(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Forecast:
        job, account, asked = self._check(query, ask)
        trail = {
            step: (describe_step(step), None if step.kind is Kind.PEOPLE else stability)
            for source in query.sources
            for step, stability in stabilities(self._optimized(source)).items()
            if step.kind is not Kind.PUBLIC
        }
        cost, remaining = Amount.of(self.ledger.price(asked)), Amount.of(self.ledger.remaining(account))
        steps, unit = tuple(job.explain(asked)), privacy_unit(self.tables().values())
        return Forecast(text or describe(query), cost, remaining, tuple(trail.values()), steps, unit)

    def _check(self, query: Query, ask: RequestedBudget) -> tuple[Job, Account, Cost]:
        self.holdings.check(query.sources)
        job = prepare(query, Context(self._stability, partial(self.holdings.sessions.keep, self.holder)))
        account = account_of(map(self._optimized, query.sources), self.root, self.holdings.snapshot)
        if ask.within is None:
            asked = Cost.of(ask.epsilon, ask.delta, ask.rho)
        else:
            asked = least_cost(job, ask, in_rho=bool(self.ledger.total.rho))
        if job.needs_delta:
            if ask.delta is None:
                asked = with_share_of_delta(asked, self.ledger.price(asked), self.ledger.limit(account))
            if not asked.delta:
                raise QueryError(job.needs_delta)
        return job, account, asked

    def _stability(self, plan: Plan) -> int:
        return stabilities(plan := self._optimized(plan))[plan]

    def _optimized(self, plan: Plan) -> Plan:
        return optimize(plan, self.holdings.repeats)

    def limit(self, plan: Plan, ask: RequestedBudget) -> tuple[Fraction, Fraction, Fraction]:
        cap = self.ledger.price(Cost.of(ask.epsilon, ask.delta, ask.rho))
        if ask.delta is None:
            cap = with_share_of_delta(cap, cap, self.ledger.limit(self._account(plan)))
        return cap.epsilon, cap.delta, cap.rho

    def balance(self, plan: Plan | None) -> Balance:
        account, ledger = self._account(plan), self.ledger
        total, spent, remaining = (Amount.of(read(account)) for read in (ledger.limit, ledger.spent, ledger.remaining))
        return Balance(total, spent, remaining, privacy_unit(self.tables().values()))

    def guarantee(self, plan: Plan | None, delta: Any) -> Guarantee:
        return guarantee_of(self.ledger.limit(self._account(plan)), delta)

    def history(self, plan: Plan | None) -> list[Record]:
        account = self._account(plan)
        caps = [account.path[: i + 1] for i, step in enumerate(account.path) if isinstance(step, Cap)]
        # The curator, who has no name, sees everybody's.
        entries = self.ledger.history(self.holder or None, max([*caps, *account.caps], key=len, default=()))
        return [
            Record(e.time, e.query, Amount.of(e.cost), e.answer and from_bytes(e.answer), e.holder) for e in entries
        ]

    def _account(self, plan: Plan | None) -> Account:
        return account_of([] if plan is None else [self._optimized(plan)], self.root, self.holdings.snapshot)


@dataclass(frozen=True)
class _Optimized:
    """An execution that runs, in place of each plan, the one whose stability and account were worked out."""

    execution: Any
    optimized: Callable[[Plan], Plan]

    def __getattr__(self, method: str) -> Any:
        def ask(request: Any, *rest: Any) -> Any:
            if isinstance(request, Plan):
                return getattr(self.execution, method)(self.optimized(request), *rest)
            return getattr(self.execution, method)(replace(request, source=self.optimized(request.source)))

        return ask


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def from_bytes(stored: bytes) -> pa.Table:
    return pa.ipc.open_stream(stored).read_all()
