"""Two processes for each analyst: a checker, which parses their requests, and a reader, which reads rows for them.

Only a process can be stopped in the middle of a regular expression, or crash without harm to the others. Rows leave
traces in the one that reads them, such as warm caches and memory in use. So the reader does nothing outside a slot,
and the checker, whose replies leave at once, never reads a private row, and inherits no trace of one (`openings`).

Each has a curator that takes its part of a query's steps. The checker prepares it, the server's process charges it, and
the reader prepares it again and executes it with the purse. When the slot is over, the checker makes a reply of the
noisy outcomes, and the server's process records the answer as it leaves.

Work that a slot's price misses lets an analyst fill the slot so nearly that one person's rows decide whether it
overruns. So formulas, intervals and the reply's text are not in the slot. The checker gets outcomes by value, as an
analyst could, at a public time. Its time on them, and whether it fails, are then post-processing.

The reader never uses the ledger. Others can keep it locked for seconds, which would fill a slot in the same way, and
they would sense when the reader locked it. So the checker hands the reader all that it needs of the ledger (`Brief`).
"""

import gc
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import _lru_cache_wrapper
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from sqlite3 import Blob
from time import monotonic, process_time
from typing import Any, NoReturn, Self, cast

import pyarrow as pa
import sqlglot.dialects.duckdb  # noqa: F401

import pinqpy.sql  # noqa: F401 (both are imported once, and not by each worker)
from pinqpy.api.codec import Codec, RequestCodec
from pinqpy.curator.local import Bill, LocalCurator, Lookup, PreparedQuery
from pinqpy.curator.opening import OpenCatalog, use_one_thread
from pinqpy.curator.protocol import Forecast, Record, RequestedBudget
from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.io.dataset import Ceilings
from pinqpy.plan.queries import CheckHoldout, Query, check_cells
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Ledger
from pinqpy.privacy.purse import Purse
from pinqpy.reuse.shelf import DOCUMENTS, Outcome
from pinqpy.server import messages
from pinqpy.server.ceilings import TableSize, table_sizes
from pinqpy.server.messages import Problem, Refused, Reply, Request
from pinqpy.server.operations import Operations
from pinqpy.server.schedule import Schedule
from pinqpy.server.tokens import Analyst
from pinqpy.server.work import Model, Work
from pinqpy.storage.answers import COMMON, Entry, is_sound, named, opened
from pinqpy.strategy.batch import BatchJob
from pinqpy.strategy.jobs import Job
from pinqpy.validity.job import OpenHoldoutJob, plan_step

MACHINE_MEMORY = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
NOTHING = Amount(0, 0, 0)
RECEIVING = 5
"""Nanoseconds for a byte of a request, or of a kept answer, to reach the reader."""
PIECE = 2**15
"""Bytes of a colleague's outcome that a checker holds at a time."""


@dataclass(frozen=True)
class Setup:
    """What a worker starts with."""

    curator: LocalCurator
    tables: Mapping[str, TableSize]
    schedule: Schedule

    @classmethod
    def of(cls, curator: LocalCurator, ceilings: Mapping[str, Ceilings], schedule: Schedule) -> Self:
        tables = table_sizes(curator.catalog, ceilings)
        curator.catalog.copy_plainly()
        _Memory.check_opening()
        return cls(curator, tables, schedule)

    def public(self) -> bytes:
        """All that checkers get of the opening. It passes only between the server's own processes."""
        return pickle.dumps((self.curator.catalog.public_part(), self.curator.terms, self.tables))

    @classmethod
    def of_public(cls, ledger: Ledger, schedule: Schedule, public: bytes) -> Self:
        part, terms, tables = pickle.loads(public)
        pa.array([0])  # Arrow's first array imports pandas. Readers inherit that, so no checker may time it as planning
        return cls(LocalCurator(ledger, OpenCatalog.of_public(*part), terms=terms), tables, schedule)


@dataclass(frozen=True)
class Booking:
    """A checker's word that a request needs a slot, and what must be paid for it first."""

    seconds: float
    bill: tuple[Sequence[Bill], Cost, str] | None = None
    """Who pays, the cost and the query's text. A session's step has none."""


class OpenSessions:
    """A checker's question: by name, the request that opened each of its analyst's sessions."""


@dataclass(frozen=True)
class Slot:
    end: float
    purses: Sequence[Purse] = ()
    remaining: Amount = NOTHING
    """As it was right after the charge."""


@dataclass
class Brief:
    """What the checker found in the ledger. With it, the reader's plan is the checker's, whatever has changed since."""

    asked: Cost = field(default_factory=Cost)
    kept: dict[Lookup, list[bytes]] = field(default_factory=dict)
    bill: tuple[Sequence[Bill], Cost] | None = None
    """That of the booking, which filled the purses."""

    @staticmethod
    def received(checker: Connection) -> "Brief":
        """With the colleagues' outcomes that follow it."""
        brief, seals = cast(tuple[Brief, dict[bytes, int]], checker.recv())
        for name, seal in seals.items():
            content = b"".join(iter(checker.recv_bytes, b""))
            brief.kept[named, COMMON, name] = [content] if is_sound(COMMON, name, content, seal) else []
        return brief


@dataclass(frozen=True)
class Read:
    """What a reader has at the end of its slot."""

    result: Reply | bytes
    """The reply to a session's step, or a refusal. Else the outcomes, for the checker."""
    sessions: Set[str]
    """The names of those that it opened."""


@dataclass(frozen=True)
class Done:
    """What a checker makes of a query that was charged."""

    reply: Reply
    answer: bytes | None = None
    """For the history."""
    entries: Sequence[Entry] = ()
    """For reuse."""


def work(setup: Setup, reader: bool, line: Connection) -> NoReturn:
    """Be a checker or a reader, until the line is closed."""
    use_one_thread()  # with more, the number of busy cores would depend on the rows
    # Arrow's own allocator reserves gigabytes that it does not use, and they count against the limit.
    pa.set_memory_pool(pa.system_memory_pool())
    with suppress(OSError):  # if memory runs out even so, Linux ends a worker and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    worker = _Worker(line, setup, reader)
    worker.serve(worker.read if reader else worker.check)


class _Memory:
    """What a worker may take for one request, on top of what it has.

    Refusals show `most`, for free. So it follows from the machine's settings, and not from what the data takes.

    A reader holds its plan beside the work that is priced, so it has `_for_plan` on top of `most`. The checker makes
    the same plan within `most`, and books no slot if it then holds more than `_for_plan`.
    """

    def __init__(self, room: int, reader: bool) -> None:
        soft, self._hard = resource.getrlimit(resource.RLIMIT_DATA)
        room = room if soft == resource.RLIM_INFINITY else min(room, soft)
        room = room if self._hard == resource.RLIM_INFINITY else min(room, self._hard // 2)
        self._for_plan, self._at_first = room // 8, self._used()
        self.most = room - self._for_plan
        self._room = room if reader else self.most
        self.renew()

    def has_grown(self, plans: float) -> bool:
        """By more than the room of so many, since the worker began: a plan could lie in what earlier ones freed."""
        return self._used() - self._at_first > plans * self._for_plan

    @classmethod
    def check_opening(cls) -> None:
        """No worker can raise a hard limit. Half of it is for the opening, and half for a request."""
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if hard != resource.RLIM_INFINITY and cls._used() > hard // 2:
            raise DataError(
                f"With the data open, the server takes {cls._used() / 2**30:.3g} GiB, which is over half of its hard "
                "limit on memory. Raise ulimit -d, or set only a soft limit, with ulimit -S -d."
            )

    def renew(self) -> None:
        """The allocator can keep addresses that it once used. If they counted, earlier rows would narrow the room."""
        if used := self._used():
            limit = used + self._room if self._hard == resource.RLIM_INFINITY else min(used + self._room, self._hard)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, self._hard))

    @staticmethod
    def _used() -> int:
        with suppress(OSError):  # this is not Linux
            return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        return 0


class _Caches:
    """What outlives a request. A later and shorter slot would have to free it, so each request frees its own.

    The checker's time of planning stands for the reader's, so neither may find it done already. A cache with no limit
    on its size frees nothing, and is only for a few constants.
    """

    def __init__(self, catalog: OpenCatalog) -> None:
        ours = [vars(module) for name, module in sys.modules.items() if name.startswith("pinqpy.")]
        found = (own for names in ours for own in names.values() if isinstance(own, _lru_cache_wrapper))
        self._limited: set[_lru_cache_wrapper[Any]] = {own for own in found if own.cache_info().maxsize}
        self._catalog = catalog

    def clear(self) -> None:
        self._catalog.forget_repeats()
        for own in self._limited:
            own.cache_clear()


class _Worker:
    """An error that it does not explain ends the process."""

    def __init__(self, line: Connection, setup: Setup, reader: bool) -> None:
        self._line, self._setup, self._is_used = line, setup, False
        self._memory = _Memory(MACHINE_MEMORY // (setup.schedule.readers + 2), reader)
        self._codecs = RequestCodec(setup.curator.tables()), Codec()
        self._caches = _Caches(setup.curator.catalog)

    def serve(self, handle: Callable[..., None]) -> NoReturn:
        while True:
            handle(*self._line.recv())

    def check(self, analyst: Analyst, request: Request) -> None:
        """Send a reply that needed no private row, or a booking, or the ledger's error.

        After a booking with a bill, it briefs the reader, waits for the slot's outcomes, and then sends what is `Done`.
        It sends None if earlier requests have left it too large to measure this one, which is then for a new checker.
        So only a new one refuses a request for its memory.
        """
        self._caches.clear()
        was_used, self._is_used = self._is_used, True
        if was_used and self._memory.has_grown(plans=0.5):
            return self._line.send(None)
        _alarm(messages.CHECK_SECONDS)
        curator, outcome = self._setup.curator, object()
        checker = _Checker(
            curator.ledger, curator.catalog, analyst.name, analyst.root, curator.terms, setup=self._setup,
            memory=self._memory, line=self._line, size=len(request.body), requests=self._codecs[0],
        )  # fmt: skip
        try:
            outcome = self._run(checker, request)
        except _NeedsSlot as need:
            outcome = need.booking
        except DataError as error:
            outcome = error
        except MemoryError as error:
            if checker.booked or not (was_used or isinstance(error, _NoRoomForHoldouts)):
                raise
            outcome = None if was_used else explained(error)
        except Exception as error:
            outcome = _unfinished(error) if checker.paid else explained(error)
        if checker.paid and isinstance(outcome, Reply):
            outcome = Done(outcome, *next(iter(checker.recorded), ()))
        _alarm(0)
        self._line.send(outcome)

    def read(self, analyst: Analyst, request: Request, slot: Slot) -> None:
        """Say as soon as there is an answer, which blocks nothing, and send it when the slot is over."""
        _alarm(max(slot.end - monotonic(), 1e-6))
        try:
            self._memory.renew()
            # Rows have shaped this process's heap, so after the slot it allocates nothing large.
            read = pickle.dumps(self._answer(analyst, request, slot))
            self._caches.clear()
            # Or a later, shorter slot would have to collect this one's garbage, and go through every open holdout.
            gc.collect()
            gc.freeze()
            pa.default_memory_pool().release_unused()  # or idle readers could fill the machine
            _alarm(0)
            self._line.send(None)
        finally:
            self._setup.schedule.fill(slot.end)
        self._line.send_bytes(read)

    def _answer(self, analyst: Analyst, request: Request, slot: Slot) -> Read:
        curator = self._setup.curator
        catalog, earlier = curator.catalog, curator.catalog.sessions.held_by(analyst.name)
        brief = Brief()
        if slot.purses:
            with Connection(recv_handle(self._line)) as checker:
                brief = Brief.received(checker)
        no_ledger = cast(Ledger, None)
        reader = _Reader(no_ledger, catalog, analyst.name, analyst.root, curator.terms, slot.purses, brief)
        try:
            result: Reply | bytes = self._run(reader, request)
        except _Measured as measured:
            result = measured.outcomes
        except (QueryError, BudgetExceeded) as error:
            # A session's own errors depend on the request and on noisy answers alone. Any other is an overrun.
            if slot.purses:
                raise
            result = explained(error)
        return Read(result, catalog.sessions.held_by(analyst.name).keys() - earlier.keys())

    def _run(self, curator: "_Checker | _Reader", request: Request) -> Reply:
        paid = curator.paid if isinstance(curator, _Checker) else []
        try:
            reply = Operations(curator, *self._codecs, lambda: paid[0][0].remaining if paid else None).run(request)
            _check_size(reply.body, charged=bool(paid))
        except Refused as refusal:
            return refusal.reply
        return reply


class _NeedsSlot(Exception):
    def __init__(self, booking: Booking) -> None:
        self.booking = booking


class _NoRoomForHoldouts(QueryError, MemoryError):
    pass


class _Measured(Exception):
    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes = DOCUMENTS.dumps(tuple(outcomes))
        _check_size(self.outcomes, charged=True, times=4)  # the reply may have only some of their rows


@dataclass(frozen=True, kw_only=True)
class _Planner(LocalCurator):
    """For one request. The checker's time of planning stands for the reader's, so both remember the same.

    And the reader makes no plan that the checker has not made and timed. One that came of noisy answers, such as a
    batch's cubes of selected keys, could take a time that nothing before the charge bounds.
    """

    plans_again = False
    _settled: dict[Plan, tuple[Plan, int]] = field(default_factory=dict)

    def _settle(self, plan: Plan) -> tuple[Plan, int]:
        if plan not in self._settled:
            self._settled[plan] = super()._settle(plan)
        return self._settled[plan]


@dataclass(frozen=True, kw_only=True)
class _Checker(_Planner):
    """Where a private row would be read, it books the time that reading may take, and leaves that to the reader."""

    setup: Setup
    memory: _Memory
    line: Connection
    size: int
    """Of the request."""
    requests: RequestCodec
    booked: list[Booking] = field(default_factory=list)
    paid: list[tuple[Slot, bytes]] = field(default_factory=list)
    """Once the query's slot is over: that, and its outcomes."""
    recorded: list[tuple[bytes, Sequence[Entry]]] = field(default_factory=list)
    _started: float = field(default_factory=process_time)
    _brief: Brief = field(default_factory=Brief)
    _jobs: list[Job] = field(default_factory=list)
    _work: list[Work] = field(default_factory=list)
    """Of what has been prepared, unless the analyst's own answers make it free."""

    def prepare(self, query: Query, ask: RequestedBudget, text: str | None = None) -> PreparedQuery:
        ready = super().prepare(query, ask, text)
        self._brief.asked = ready.asked
        kept = ready.reuse.cells if ready.reuse else 0
        check_cells(max(ready.cells, kept), messages.MAX_CELLS, "the server's limit")
        if not ready.reuse or ready.reuse.orders:
            self._work.append(self._model.query(query, ready))
            self._jobs.append(ready.job)
            if isinstance(job := ready.job, BatchJob):  # its reader explains these for the methods: time it as planning
                job.division.alone(job.division.shares(ready.asked))
        return ready

    def charge_each(self, bills: Sequence[Bill], asked: Cost, text: str) -> list[Purse]:
        # Making the bills is planning too. A stream's charge reads no row.
        seconds = max(map(self._time, self._work or [Work()]))
        if any(isinstance(job, OpenHoldoutJob) for job in self._jobs):
            self._check_room_for_holdouts()
        _alarm(0)
        self._brief.bill = bills, asked
        self.booked.append(Booking(seconds, (bills, asked, text)))
        self.line.send(self.booked[0])
        self._brief_reader(bills, self.line.recv())  # if the charge is refused, the line is closed
        self.paid.append(self.line.recv())  # and so it is if there are no outcomes
        _alarm(messages.CHECK_SECONDS + seconds)
        return list(self.paid[0][0].purses)

    def _brief_reader(self, bills: Sequence[Bill], purses: Sequence[Purse]) -> None:
        """The slot starts once the ledger's lock is held, and before colleagues' outcomes are read.

        So no wait is in the slot, and the time that those outcomes take is. Nothing else may show that a colleague had
        asked. They go straight to the reader: in the server's process they would hold up other requests. They are read
        after the lock is given up, or another token's reply would wait for them. And they pass in small pieces, since a
        large block would leave this process's allocator quicker at the reply.

        Where no colleague's outcome serves, the empty note that `pay_bills` has left takes the same steps.
        """
        each = zip(bills, purses, strict=True)
        owners = {bill.request: COMMON if bill.repeated(purse) else self.holder for bill, purse in each if bill.request}

        def shared() -> list[tuple[int, Blob]]:
            unlocked = afterwards.enter_context(closing(self.ledger.store.unlocked()))
            self.line.send(None)
            return [opened(owner, name, unlocked) for name, owner in owners.items()]

        with Connection(recv_handle(self.line)) as reader, ExitStack() as afterwards:
            entries = self.ledger.store.transact(shared)
            reader.send((self._brief, {name: seal for name, (seal, _) in zip(owners, entries, strict=True)}))
            for _, content in entries:
                while piece := content.read(PIECE):
                    reader.send_bytes(piece)
                reader.send_bytes(b"")

    def _kept(self, lookup: Lookup) -> list[bytes]:
        if lookup not in self._brief.kept:
            self._brief.kept[lookup] = super()._kept(lookup)
        return self._brief.kept[lookup]

    def outcomes_of(self, read: Callable[[], Sequence[Outcome]]) -> Sequence[Outcome]:
        outcomes: Sequence[Outcome] = DOCUMENTS.loads(self.paid[0][1])
        return outcomes

    def record(self, purse: Purse, answer: bytes, entries: Sequence[Entry] = ()) -> tuple[str, ...]:
        _check_size(answer, charged=True)
        fits = sum(len(entry.content) for entry in entries) <= 4 * messages.MAX_REPLY
        self.recorded.append((answer, entries if fits else ()))
        return ()

    def resume(self, request: CheckHoldout) -> NoReturn:
        """It plans the step as the reader will, on tables that it settles from the same request.

        A settled plan that was sent back would have lost the keys that are known of it, and the time that they take.
        """
        if not (opening := self._sessions().get(request.session, b"")):
            self.catalog.sessions.find(self.holder, request.session)  # a checker has none, so this says why
        sources = self._job_of(opening).sources
        plan_step(request.scores, *sources)
        raise _NeedsSlot(Booking(self._time(sum((self._model.check(own, request.scores) for own in sources), Work()))))

    def _check_room_for_holdouts(self) -> None:
        """A reader keeps their plans outside its limit. Were they to fill the machine, one person could tip it over."""
        held = []
        for opening in self._sessions().values():
            held.append(self._job_of(opening))
            if self.memory.has_grown(plans=1):
                raise _NoRoomForHoldouts(
                    "The plans of your open holdouts and of this one take more memory than the server allows. Nothing "
                    "was charged. Simplify this one, or ask the curator to run pinqpy reopen, which ends them all."
                )

    def _sessions(self) -> dict[str, bytes]:
        self.line.send(OpenSessions())
        return cast(dict[str, bytes], self.line.recv())

    def _job_of(self, opening: bytes) -> OpenHoldoutJob:
        return cast(OpenHoldoutJob, super().prepare(**self.requests.loads(opening)).job)

    def explain(self, query: Query, ask: RequestedBudget, text: str | None = None) -> Forecast:
        ready = self.prepare(query, ask, text)
        seconds = max(map(self._time, self._work), default=None)  # now, since a reader makes no forecast
        return replace(self._forecast(query, ready), seconds=seconds)

    def history(self, plan: Plan | None) -> list[Record]:
        size = "SELECT total(length(query)) + total(length(answer)) FROM charges LEFT JOIN answers USING (id)"
        [(found,)] = self.ledger.store.with_tables(
            lambda db: db.execute(f"{size} WHERE holder = ?", [self.holder]).fetchall()
        )
        if found > messages.MAX_REPLY:
            detail = f"This history has over {messages.MAX_REPLY:,} bytes. The curator can read it with pinqpy history."
            raise Refused(413, "TooLarge", detail)
        return super().history(plan)

    @property
    def _model(self) -> Model:
        return Model(self.setup.tables, lambda plan: self._settle(plan)[0], self.catalog.repeats)

    def _time(self, work: Work) -> float:
        """A slot has all that the reader does: it receives the request, plans it, and works."""
        if self.memory.has_grown(plans=1):
            raise MemoryError
        work += Work(RECEIVING * (self.size + sum(len(own) for found in self._brief.kept.values() for own in found)))
        return self.setup.schedule.seconds(work, process_time() - self._started, self.memory.most)


@dataclass(frozen=True)
class _Reader(_Planner):
    """For one request, whose charge has been made, or else for a step of a session that was paid for earlier."""

    purses: Sequence[Purse] = ()
    brief: Brief = field(default_factory=Brief)

    def _cost_of(self, job: Job, ask: RequestedBudget, account: Account) -> Cost:
        return self.brief.asked

    def _kept(self, lookup: Lookup) -> list[bytes]:
        return self.brief.kept[lookup]

    def charge_each(self, bills: Sequence[Bill], asked: Cost, text: str) -> list[Purse]:
        """The reader plans anew, in another process. Only the bills that were paid may use the purses.

        Otherwise it could read periods or parts that nothing was charged to. No row bears on this refusal.
        """
        if self.brief.bill != (bills, asked):
            raise Refused(422, "Unanswered", "The server planned this query in two ways. It stays charged. Report it.")
        return list(self.purses)

    def outcomes_of(self, read: Callable[[], Sequence[Outcome]]) -> NoReturn:
        raise _Measured(read())

    def record(self, purse: Purse, answer: bytes, entries: Sequence[Entry] = ()) -> NoReturn:
        raise _Measured(())  # a stream's charge


def _check_size(content: bytes, charged: bool, times: int = 1) -> None:
    """What leaves a worker must fit in the server's process."""
    if len(content) > times * messages.MAX_REPLY:
        remedy = "The query stays charged. " * charged + "Ask for fewer groups or shorter keys."
        raise Refused(413, "TooLarge", f"A reply has at most {messages.MAX_REPLY:,} bytes. {remedy}")


def _alarm(seconds: float) -> None:
    """End this process in so many seconds, or with 0 never."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _unfinished(error: Exception) -> Reply:
    unforeseen = f"The server could not work out this answer ({type(error).__name__}). It stays charged."
    return Reply.of(422, Problem("Unanswered", str(error) if isinstance(error, QueryError) else unforeseen))


def explained(error: Exception) -> Reply:
    if isinstance(error, BudgetExceeded):
        amounts = (Amount.of(own) if isinstance(own, Cost) else own for own in (error.asked, error.remaining))
        status = 400 if isinstance(error, QueryError) else 402
        return Reply.of(status, Problem(type(error).__name__, str(error), *amounts))
    # Other errors' texts could name the server's files.
    unforeseen = f"The server cannot make sense of this request ({type(error).__name__}). Nothing was charged."
    return Reply.of(400, Problem("QueryError", str(error) if isinstance(error, QueryError) else unforeseen))
