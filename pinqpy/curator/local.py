"""Takes a query through the gate: it makes the query's job, and has it prepared, charged, executed and recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from os import PathLike
from typing import Any, Self

import pyarrow as pa

from pinqpy.curator.opening import OpenCatalog
from pinqpy.curator.pricing import guarantee_of, least_cost, open_ledger, with_share_of_delta
from pinqpy.curator.protocol import Balance, Forecast, Record, RequestedBudget
from pinqpy.errors import BudgetExceeded, QueryError, after_charge
from pinqpy.estimate import stored
from pinqpy.estimate.answers import Amount, Answer, Guarantee
from pinqpy.optimize import optimize
from pinqpy.plan.declaration import Declaration
from pinqpy.plan.periods import Periods
from pinqpy.plan.queries import Aggregate, CheckHoldout, Query, check_cells
from pinqpy.plan.tables import Kind, Plan, Scan
from pinqpy.plan.text import describe, describe_step, dropped_rows, privacy_unit
from pinqpy.plan.totals import WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.gate import Gate, Prepared, charge
from pinqpy.privacy.ledger import Account, Cap, Ledger, Path
from pinqpy.privacy.purse import Purse
from pinqpy.privacy.stability import stabilities
from pinqpy.storage.ledger import NOT_RECORDED
from pinqpy.strategy import batch, choices, report, scores  # noqa: F401 (for their jobs)
from pinqpy.strategy.jobs import Context, Job, prepare
from pinqpy.strategy.public_keys import PublicKeys
from pinqpy.waiting import elapsed


@dataclass(frozen=True)
class PreparedQuery:
    job: Job
    prepared: Prepared
    asked: Cost
    text: str
    notes: tuple[str, ...]
    cells: int
    """Of the answer, as far as the plan and the public tables show."""
    listed: Mapping[Aggregate, Aggregate]
    """Its aggregates, each with the keys that it takes from public tables."""


@dataclass(frozen=True)
class LocalCurator:
    """The `Curator` in this process, for one holder of the budget, whose charges all go to `root` or below it."""

    ledger: Ledger
    catalog: OpenCatalog
    holder: str = ""
    root: Path = ()

    @classmethod
    def open(
        cls, total: RequestedBudget, zcdp: bool, ledger: str | PathLike[str] | None, periods: Periods | None = None
    ) -> Self:
        opened = open_ledger(total, zcdp, ledger)
        return cls(opened, OpenCatalog.under(opened, periods))

    def add_private(self, name: str, data: Any, declared: Declaration) -> Scan:
        with elapsed("Opening"):
            return self.catalog.add_private(name, data, declared, self.ledger)

    def add_public(self, name: str, data: Any) -> Scan:
        return self.catalog.add_public(name, data)

    def tables(self) -> Mapping[str, Scan]:
        return self.catalog.scans

    @property
    def gate(self) -> Gate:
        return Gate(self.catalog, self.root)

    def stability(self, plan: Plan) -> int:
        self.catalog.verify([plan])  # it holds whether or not their files have changed
        return self._settle(plan)[1]

    def answer(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Answer:
        ready = self.prepare(query, ask, text)
        purse = self.charge(ready.prepared, ready.asked, ready.text)
        with after_charge(purse.price):
            answer = self.execute(ready, purse)
            try:
                notes = self.record(purse, stored.encode(answer, purse.measurements))
            except MemoryError:
                notes = (NOT_RECORDED,)
            return replace(answer, notes=answer.notes + notes) if notes else answer

    def prepare(self, query: Query, ask: RequestedBudget, text: str | None = None) -> PreparedQuery:
        """Check and price a query. It reads no private row."""
        self.catalog.check(query.sources)
        settled: list[Plan] = []
        with_keys: dict[Aggregate, Aggregate] = {}
        cells = query.cells

        def settle(plan: Plan) -> tuple[Plan, int]:
            plan, stability = self._settle(plan)
            settled.append(plan)
            return plan, stability

        def list_keys(aggregate: Aggregate) -> Aggregate:
            nonlocal cells
            listed = with_keys[aggregate] = PublicKeys(self._public_rows, self.catalog.repeats).listed(aggregate)
            check_cells(cells := cells + listed.cells - aggregate.cells)
            return listed

        keep = partial(self.catalog.sessions.keep, self.holder)
        job = prepare(query, Context(settle, keep, list_keys, self._count_rows))
        prepared = self.gate.prepare(settled)
        if job.is_free:
            asked = Cost()
        elif ask.within is None:
            asked = Cost.of(ask.epsilon, ask.delta, ask.rho)
        else:
            asked = least_cost(job, ask, in_rho=bool(self.ledger.total.rho))
        if job.needs_delta:
            if ask.delta is None:
                asked = with_share_of_delta(asked, self.ledger.price(asked), self.ledger.limit(prepared.account))
            if not asked.delta:
                raise QueryError(job.needs_delta)
        notes = dropped_rows(query.sources)
        return PreparedQuery(job, prepared, asked, text or describe(query), notes, cells, with_keys)

    def charge(self, prepared: Prepared, asked: Cost, text: str) -> Purse:
        try:
            return charge(self.ledger, prepared.account, asked, text, self.holder)
        except BudgetExceeded as refusal:
            raise BudgetExceeded(str(refusal), Amount.of(refusal.asked), Amount.of(refusal.remaining)) from None

    def execute(self, ready: PreparedQuery, purse: Purse) -> Answer:
        with elapsed("Answering"), self.gate.execute(ready.prepared, purse) as access:
            answer = ready.job.run(access, purse.granted)
        return replace(answer, notes=ready.notes + answer.notes, cost=Amount.of(purse.price))

    def record(self, purse: Purse, answer: bytes) -> tuple[str, ...]:
        """Keep an answer for the history. Returns a note if that failed."""
        return self.ledger.record(purse.charge_id, answer)

    def pay(self, payer: Plan | None, ask: RequestedBudget, purpose: str) -> Cost:
        prepared = self.gate.prepare_stream(payer and self._settle(payer)[0])
        purse = self.charge(prepared, Cost.of(ask.epsilon, rho=ask.rho), purpose)
        self.record(purse, stored.encode(Answer({}), ()))
        return purse.granted

    def resume(self, request: CheckHoldout) -> Answer:
        session = self.catalog.sessions.find(self.holder, request.session)
        self.catalog.check(session.sources)
        with elapsed("Answering"), self.gate.execute(self.gate.prepare(session.sources)) as access:
            return session.advance(access, request.scores)

    def explain(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Forecast:
        ready, unit = self.prepare(query, ask, text), privacy_unit(self.tables().values())
        trail = {
            step: (describe_step(step), None if step.kind is Kind.PEOPLE else stability)
            for source in query.sources
            for step, stability in stabilities(self._settle(source)[0]).items()
            if step.kind is not Kind.PUBLIC
        }
        cost, remaining = self.ledger.price(ready.asked), self.ledger.remaining(ready.prepared.account)
        steps = tuple(ready.job.explain(ready.asked))
        return Forecast(ready.text, Amount.of(cost), Amount.of(remaining), tuple(trail.values()), steps, unit)

    def _settle(self, plan: Plan) -> tuple[Plan, int]:
        """The plan that runs in place of `plan`, and its stability."""
        plan = self.catalog.restrict(optimize(plan, self.catalog.repeats))
        return plan, stabilities(plan)[plan]

    def _count_rows(self, public: Plan) -> int:
        plan = self._settle(public)[0]
        with self.gate.execute(self.gate.prepare([plan])) as access:
            return int(access.public_totals(plan, WeightedCount(None, 1))[0].sum())

    def _public_rows(self, plan: Plan) -> pa.Table:
        plan = self._settle(plan)[0]
        with self.gate.execute(self.gate.prepare([plan])) as access:
            return access.public_rows(plan)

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
        return [Record.of(e.time, e.query, Amount.of(e.cost), e.answer, e.holder) for e in entries]

    def _account(self, plan: Plan | None) -> Account:
        return self.gate.prepare([] if plan is None else [self._settle(plan)[0]]).account
