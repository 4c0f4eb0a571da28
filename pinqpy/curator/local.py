"""Takes a query through the gate: it makes the query's job, and has it prepared, charged, executed and recorded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from os import PathLike
from sqlite3 import Connection
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from pinqpy.curator.opening import OpenCatalog
from pinqpy.curator.periods import PeriodView
from pinqpy.curator.pricing import guarantee_of, least_cost, open_ledger, with_share_of_delta
from pinqpy.curator.protocol import Balance, Forecast, PeriodBalance, Record, RequestedBudget
from pinqpy.curator.versions import check_version, marks_of_opening, name_by_content
from pinqpy.errors import BudgetExceeded, DataError, QueryError, after_charge
from pinqpy.estimate import stored
from pinqpy.estimate.answers import Amount, Answer, Guarantee
from pinqpy.io.source import Source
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
from pinqpy.privacy.totals import Access
from pinqpy.reuse.names import name_of
from pinqpy.reuse.orders import Order, Reuse, step_of_reuse
from pinqpy.reuse.questions import Setting
from pinqpy.reuse.shelf import DOCUMENTS, Outcome, Shelf
from pinqpy.reuse.terms import Terms
from pinqpy.storage import answers
from pinqpy.storage.answers import Entry
from pinqpy.storage.ledger import NOT_RECORDED, Also
from pinqpy.strategy import batch, choices, report, scores  # noqa: F401 (for their jobs)
from pinqpy.strategy.jobs import Context, Job, prepare
from pinqpy.strategy.public_keys import PublicKeys
from pinqpy.waiting import elapsed

Lookup = tuple[Callable[[str, bytes, Connection], list[bytes]], str, bytes]
"""Among the kept answers: how to look, among whose, and for which name or topic."""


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
    reuse: Reuse | None = None


class Bill(NamedTuple):
    """For one purse."""

    account: Account
    request: bytes | None = None
    """The name under which a colleague's outcome could serve. It covers the cost and the periods."""

    def repeated(self, purse: Purse) -> bytes | None:
        """That name, if a colleague's outcome is to serve in place of this purse."""
        return self.request if purse.granted == Cost() else None


def pay_bills(
    ledger: Ledger, bills: Sequence[Bill], asked: Cost, text: str, holder: str, also: Also = None
) -> list[Purse]:
    """The purse of a bill that a colleague has paid is empty, unless this holder has placed that request before.

    One draw given twice would show that a colleague had asked. The request is noted with its charge, since an answer
    can be given and not be kept.
    """

    def is_repeated(request: bytes | None) -> bool:
        return request is not None and ledger.store.with_tables(partial(answers.is_unseen, holder, request))

    def note(db: Connection) -> None:
        answers.keep(holder, [Entry(request, None, None, b"") for _, request in bills if request], db)
        if also:
            also(db)

    return charge(ledger, [(own, is_repeated(request)) for own, request in bills], asked, text, holder, note)


@dataclass(frozen=True)
class LocalCurator:
    """The `Curator` in this process, for one holder of the budget, whose charges all go to `root` or below it."""

    ledger: Ledger
    catalog: OpenCatalog
    holder: str = ""
    root: Path = ()
    terms: Terms | None = None
    """Of reuse, if that is on."""
    plans_again: ClassVar[bool] = True
    """See `Context`."""

    @classmethod
    def open(
        cls,
        total: RequestedBudget,
        zcdp: bool,
        ledger: str | PathLike[str] | None,
        periods: Periods | None = None,
        terms: Terms | None = None,
    ) -> Self:
        opened = open_ledger(total, zcdp, ledger)
        if terms:
            opened.store.with_tables(answers.create, write=True)
        return cls(opened, OpenCatalog.under(opened, periods), terms=terms)

    def add_private(self, name: str, data: Any, declared: Declaration) -> Scan:
        def check(scan: Scan) -> None:
            if self.terms:
                catalog = self.catalog
                closed = self.terms.closed(catalog.periods, catalog.today) if catalog.periods else 0
                files = data.files() if isinstance(data, Source) and catalog.engine.in_files(name) else []
                check_version(catalog.engine, self.ledger, self.terms, scan, closed, files)

        with self.catalog.adding(), elapsed("Opening"):
            return self.catalog.add_private(name, data, declared, self.ledger, check)

    def add_public(self, name: str, data: Any) -> Scan:
        def note_content(scan: Scan) -> None:
            if self.terms:
                self.terms.public[name] = name_by_content(self.catalog.engine, scan)

        with self.catalog.adding():
            return self.catalog.add_public(name, data, note_content)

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
        if ready.reuse:
            return self._answer_with_reuse(ready, ready.reuse)
        purse = self.charge(ready.prepared, ready.asked, ready.text)
        with after_charge(purse.price), elapsed("Answering"):
            [outcome] = self.outcomes_of(lambda: [self.execute(ready, purse)])
            [(measured, _)] = outcome.answers
            with self._public_access() as access:
                answer = ready.job.finish(access, measured)
            answer = replace(answer, notes=ready.notes + answer.notes, cost=Amount.of(purse.price))
            try:
                notes = self.record(purse, stored.encode(answer, outcome.measurements))
            except MemoryError:
                notes = (NOT_RECORDED,)
            return replace(answer, notes=answer.notes + notes) if notes else answer

    def outcomes_of(self, read: Callable[[], Sequence[Outcome]]) -> Sequence[Outcome]:
        """All of an answer's reading of private rows. A server does this, and nothing after it, in a slot."""
        return read()

    def _answer_with_reuse(self, ready: PreparedQuery, reuse: Reuse) -> Answer:
        """Each order goes through the gate as a query of its own would. The rest reads no private row."""
        if not reuse.orders:
            return self._assemble(ready, reuse, Cost())
        prepared = [self.gate.prepare(order.plans) for order in reuse.orders]
        bills = [self._bill(order, own.account, reuse.due) for order, own in zip(reuse.orders, prepared, strict=True)]
        purses = self.charge_each(bills, reuse.due, ready.text)
        with after_charge(purses[0].price), elapsed("Answering"):
            outcomes = self.outcomes_of(lambda: self._fill(reuse.orders, prepared, bills, purses))
            for order, outcome in zip(reuse.orders, outcomes, strict=True):
                order.take(outcome, reuse.due)
            answer = self._assemble(ready, reuse, purses[0].price)
            try:
                entries = reuse.entries() + [
                    Entry(bill.request, None, order.version, DOCUMENTS.dumps(outcome), common=True)
                    for order, bill, purse, outcome in zip(reuse.orders, bills, purses, outcomes, strict=True)
                    if bill.request and purse.granted in (reuse.due, Cost())  # a trace less has another law
                ]
                if self.terms and any(entry.version is not None for entry in entries):
                    entries += marks_of_opening(self.terms)
                measurements = [
                    replace(own, period=order.period)
                    for order, outcome in zip(reuse.orders, outcomes, strict=True)
                    for own in outcome.measurements
                ]
                notes = self.record(purses[0], stored.encode(answer, measurements), entries)
            except MemoryError:
                notes = (NOT_RECORDED,)
            return replace(answer, notes=answer.notes + notes)

    def _bill(self, order: Order, account: Account, due: Cost) -> Bill:
        if not (self.holder and account.is_plain):
            return Bill(account)
        return Bill(account, name_of(order.request(due), due, *sorted(account.periods or ())))

    def _fill(
        self, orders: Sequence[Order], prepared: Sequence[Prepared], bills: Sequence[Bill], purses: Sequence[Purse]
    ) -> list[Outcome]:
        each = zip(orders, prepared, bills, purses, strict=True)
        return [self._shared(bill, purse) or self._measure(order, own, purse) for order, own, bill, purse in each]

    def _shared(self, bill: Bill, purse: Purse) -> Outcome | None:
        if not (request := bill.repeated(purse)):
            return None
        if (outcome := self._shelf(answers.COMMON).find(Outcome, request)) is None:
            raise DataError("A kept answer is damaged. Restore the ledger, or state a new data_version.")
        return outcome

    def _measure(self, order: Order, prepared: Prepared, purse: Purse) -> Outcome:
        with self.gate.execute(prepared, purse) as access:
            return replace(order.run(access, purse.granted), measurements=tuple(purse.measurements))

    @contextmanager
    def _public_access(self) -> Iterator[Access]:
        public = {name: scan for name, scan in self.tables().items() if scan.kind is Kind.PUBLIC}
        gate = Gate(replace(self.catalog, scans=public), self.root)
        with gate.execute(gate.prepare([])) as access:
            yield access

    def _assemble(self, ready: PreparedQuery, reuse: Reuse, price: Cost) -> Answer:
        with self._public_access() as access:
            answer = reuse.answer(access)
        worth = Amount.of(self.ledger.price(reuse.worth))
        return replace(answer, notes=ready.notes + answer.notes, cost=Amount.of(price), worth=worth)

    def _shelf(self, holder: str) -> Shelf:
        return Shelf(lambda name: self._kept((answers.named, holder, name)),
                     lambda topic: self._kept((answers.latest, holder, topic)))  # fmt: skip

    def _kept(self, lookup: Lookup) -> list[bytes]:
        find, holder, key = lookup
        return self.ledger.store.with_tables(partial(find, holder, key))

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
        context = Context(settle, keep, list_keys, self._count_rows, bool(self.terms), self.plans_again)
        job = prepare(query, context)
        prepared = self.gate.prepare(settled)
        asked, reuse = self._cost_of(job, ask, prepared.account), None
        if self.terms and job.is_reusable and not job.is_free:
            context, shelf = replace(context, settle=cache(self._settle)), self._shelf(self.holder)
            setting = Setting(self.terms, self.catalog.opening, self.catalog.today, shelf, context, self._periods_of)
            reuse = Reuse(query, job, settled, asked, ask.within and float(ask.within), setting)
        for own in [question.job for question in reuse.unanswered] if reuse else [job]:
            if own.needs_delta and not asked.delta:
                raise QueryError(own.needs_delta)
        notes = dropped_rows(query.sources)
        return PreparedQuery(job, prepared, asked, text or describe(query), notes, cells, with_keys, reuse)

    def _cost_of(self, job: Job, ask: RequestedBudget, account: Account) -> Cost:
        if job.is_free:
            asked = Cost()
        elif ask.within is None:
            asked = Cost.of(ask.epsilon, ask.delta, ask.rho)
        else:
            asked = least_cost(job, ask, in_rho=bool(self.ledger.total.rho))
        price = self.ledger.price(asked)
        if job.needs_delta and ask.delta is None:
            return with_share_of_delta(asked, price, self.ledger.limit(account))
        return asked

    def _periods_of(self, settled: Plan) -> frozenset[int] | None:
        return self.gate.prepare([settled]).account.periods

    def charge(self, prepared: Prepared, asked: Cost, text: str) -> Purse:
        return self.charge_each([Bill(prepared.account)], asked, text)[0]

    def charge_each(self, bills: Sequence[Bill], asked: Cost, text: str) -> list[Purse]:
        try:
            return pay_bills(self.ledger, bills, asked, text, self.holder)
        except BudgetExceeded as refusal:
            raise BudgetExceeded(str(refusal), Amount.of(refusal.asked), Amount.of(refusal.remaining)) from None

    def execute(self, ready: PreparedQuery, purse: Purse) -> Outcome:
        with self.gate.execute(ready.prepared, purse) as access:
            return Outcome(((ready.job.run(access, purse.granted), ()),), tuple(purse.measurements))

    def record(self, purse: Purse, answer: bytes, entries: Sequence[Entry] = ()) -> tuple[str, ...]:
        """Keep an answer for the history, and `entries` for reuse. Returns a note if that failed."""
        return self.ledger.record(purse.charge_id, answer, partial(answers.keep, self.holder, entries))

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
        return self._forecast(query, self.prepare(query, ask, text))

    def _forecast(self, query: Query, ready: PreparedQuery) -> Forecast:
        unit = privacy_unit(self.tables().values())
        trail = {
            step: (describe_step(step), None if step.kind is Kind.PEOPLE else stability)
            for source in query.sources
            for step, stability in stabilities(self._settle(source)[0]).items()
            if step.kind is not Kind.PUBLIC
        }
        reuse, account = ready.reuse, ready.prepared.account
        if reuse and reuse.orders:
            account = self.gate.prepare(plan for order in reuse.orders for plan in order.plans).account
        due, steps = (reuse.due, reuse.steps(ready.asked)) if reuse else (ready.asked, ready.job.explain(ready.asked))
        cost, asked = (Amount.of(self.ledger.price(own)) for own in (due, ready.asked))
        remaining, notes = Amount.of(self.ledger.remaining(account)), reuse.notes if reuse else ()
        forecast = Forecast(ready.text, cost, remaining, tuple(trail.values()), tuple(steps), unit, None, asked, notes)
        if reuse and not reuse.orders:
            return replace(forecast, steps=(step_of_reuse(self._assemble(ready, reuse, Cost())),), anew=forecast.steps)
        return forecast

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
        promise = PeriodView(ledger, self.catalog, account).promise()
        return Balance(total, spent, remaining, privacy_unit(self.tables().values()), promise)

    def by_period(self, plan: Plan | None) -> list[PeriodBalance]:
        return PeriodView(self.ledger, self.catalog, self._account(plan)).balances()

    def guarantee(self, plan: Plan | None, delta: Any, periods: Any = None) -> Guarantee:
        view = PeriodView(self.ledger, self.catalog, self._account(plan))
        return guarantee_of(self.ledger.limit(view.account) * view.budgets(periods), delta)

    def history(self, plan: Plan | None) -> list[Record]:
        account = self._account(plan)
        caps = [account.path[: i + 1] for i, step in enumerate(account.path) if isinstance(step, Cap)]
        # The curator, who has no name, sees everybody's.
        entries = self.ledger.history(self.holder or None, max([*caps, *account.caps], key=len, default=()))
        return [Record.of(e.time, e.query, Amount.of(e.cost), e.answer, e.holder) for e in entries]

    def _account(self, plan: Plan | None) -> Account:
        return self.gate.prepare([] if plan is None else [self._settle(plan)[0]]).account
