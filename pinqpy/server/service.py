"""One request from its token to its reply: the analyst's turn, the charge, the wait, and the stored answer."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from sqlite3 import Connection as Sql
from threading import Event, Semaphore, Thread
from typing import cast

from pydantic_core import from_json, to_json

from pinqpy.cached import cached_property
from pinqpy.curator.local import pay_bills
from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.privacy.ledger import Account, Ledger
from pinqpy.privacy.purse import Purse
from pinqpy.server import messages
from pinqpy.server.messages import Problem, Refused, Reply, Request
from pinqpy.server.openings import Openings
from pinqpy.server.overruns import ALLOWED, Overruns
from pinqpy.server.pairs import WorkerPair, WorkerPairs
from pinqpy.server.reopening import Reopenings, State
from pinqpy.server.schedule import Schedule
from pinqpy.server.tokens import Analyst, Tokens
from pinqpy.server.turns import turn
from pinqpy.server.workers import NOTHING, Booking, Done, OpenSessions, Read, Setup, Slot, explained
from pinqpy.storage import answers
from pinqpy.storage.ledger import NOT_RECORDED

TABLE = """CREATE TABLE IF NOT EXISTS replies (
    analyst TEXT, key TEXT, request BLOB, body BLOB, media_type TEXT, status INTEGER, PRIMARY KEY (analyst, key)
)"""

UNANSWERED = Reply.of(
    422, Problem("Unanswered", "This query did not finish in its time. It stays charged. Tell the server's curator.")
)
"""The one reply to an overrun, an error or a crash after the charge."""

UNFINISHED = Reply.of(
    422,
    Problem(
        "Unanswered",
        "Working out this answer from its noisy totals took too long, or too much memory. It stays charged. Use fewer "
        "formulas on top of one another, or fewer groups.",
    ),
)
"""It follows from the query and its noisy outcomes alone, so it is no overrun."""

SWEEP_SECONDS = 1.0
"""Between looks at what the curator has done from another process: revoked a token, or asked for a new opening."""

_LOG = logging.getLogger("pinqpy.server")


class Service:
    """Make it before this process starts threads that are ever busy, or listens on a port: it forks."""

    def __init__(self, ledger: Ledger, schedule: Schedule, open_data: Callable[[], Setup]) -> None:
        """`open_data` is called for each opening, in a process of that opening's own."""
        self.ledger, self.schedule, self.slots = ledger, schedule, Semaphore(schedule.readers)
        self.tokens, self.overruns, self._reopenings = Tokens(ledger), Overruns(ledger), Reopenings(ledger)
        ledger.store.with_tables(lambda db: db.execute(TABLE), write=True)
        self._reopened, self._is_reopening, self._closed = self._reopenings.latest(), False, Event()
        self._openings = Openings(open_data, partial(Setup.of_public, ledger, schedule))
        try:
            self._pairs = WorkerPairs(self._openings.open(beside_readers=False))
        except BaseException:
            self._openings.close()
            raise
        for chore in self._sweep, self._reopen:
            Thread(target=self._repeat, args=[chore], daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._pairs.free()
        self._pairs.opening.close()
        self._openings.close()

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._closed.wait(SWEEP_SECONDS):
            with suppress(DataError):  # the next request meets it too, and logs it
                chore()

    def _sweep(self) -> None:
        self._pairs.free({analyst.name for analyst in self.tokens.all() if analyst.revoked})
        if self._is_reopening:
            self._reopenings.beat(self._reopened)

    def _reopen(self) -> None:
        """If the curator has asked. Until the new opening is ready, and if it fails, the old one answers."""
        if (latest := self._reopenings.latest()) == self._reopened:
            return
        report = partial(self._reopenings.report, self._reopened, latest)
        report(State.OPENING)
        self._is_reopening = True
        try:
            self._pairs.opening = self._openings.open(beside_readers=True)
        except Exception as error:
            _LOG.error("The data was not reopened: %s", error)
            report(State.FAILED)
        else:
            report(State.OPEN)
        finally:
            self._reopened, self._is_reopening = latest, False

    def analyst(self, token: str) -> Analyst:
        if not (analyst := self.tokens.find(token)):
            detail = "The token is missing, wrong or revoked. Send the curator's as `Authorization: Bearer TOKEN`."
            raise Refused(401, "Unauthorized", detail)
        return analyst

    def handle(self, name: str, token: str, request: Request, key: str | None) -> Reply:
        """An analyst's requests take turns, and a turn lasts until its answer leaves. So none can see one early."""
        with self._pairs.turn(name) as pair, turn(self.ledger, name):
            analyst = self.analyst(token)  # it may have been revoked in the meantime
            try:
                return _Turn(self, pair, analyst, token, request, key).reply()
            except BaseException:
                pair.dismiss(reader=False)  # it may be in the middle of the request
                raise


@dataclass(frozen=True)
class _Turn:
    service: Service
    pair: WorkerPair
    analyst: Analyst
    token: str
    request: Request
    key: str | None

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger

    def reply(self) -> Reply:
        if self.key is not None and (stored := self._stored()):
            return stored
        while (booking := self._check(checker := self.pair.worker(reader=False))) is None:
            self.pair.dismiss(reader=False)
        if isinstance(booking, Reply):
            return booking
        slot, result = self._book(booking, checker)
        if isinstance(result, bytes):
            return self._record(slot.purses[0], self._finish(checker, slot, result))
        if booking.bill:
            self.pair.dismiss(reader=False)  # it waits for outcomes
        return self._record(slot.purses[0], Done(result)) if slot.purses else result

    def _book(self, booking: Booking, checker: Connection) -> tuple[Slot, Reply | bytes]:
        """Wait for a slot, pay for it, and have the reader fill it."""
        with self.service.slots:
            self.service.analyst(self.token)  # the wait for a slot can be long, and a revoked token buys nothing
            if self.service.overruns.stop_reading():
                detail = (
                    f"After {ALLOWED} queries that did not finish, the server reads no rows until its curator acts."
                )
                raise Refused(403, "Suspended", f"{detail} Nothing was charged. Ask them to run pinqpy overruns.")
            reader = self.pair.worker(reader=True)
            try:
                purses, remaining = self._charge(booking)
            except (BudgetExceeded, QueryError) as refusal:
                return Slot(0), explained(refusal)
            briefs, briefed = Pipe()
            with briefs, briefed:
                if purses and not _is_ready(checker, purses, briefs):
                    return Slot(0, purses), UNANSWERED  # no row was read, so it is no overrun
                slot = Slot(self.service.schedule.end(booking.seconds), purses, remaining)
                with suppress(OSError):
                    reader.send((self.analyst, self.request, slot))
                    if purses:
                        send_handle(reader, briefed.fileno(), 0)
            if (result := self._read(reader, slot)) is None:
                self.service.overruns.add(self.analyst.name, booking.seconds)
                _LOG.error("A query of %s overran its %g s. See pinqpy overruns.", self.analyst.name, booking.seconds)
        return slot, UNANSWERED if result is None else result

    def _finish(self, checker: Connection, slot: Slot, outcomes: bytes) -> Done:
        with suppress(EOFError, OSError):
            checker.send((slot, outcomes))
            if isinstance(done := checker.recv(), Done):
                return done
            _LOG.error("%s", done)  # the ledger's error, which may name the server's files
            return Done(UNANSWERED)
        self.pair.dismiss(reader=False)
        return Done(UNFINISHED)

    def _check(self, checker: Connection) -> Reply | Booking | None:
        try:
            checker.send((self.analyst, self.request))
            while isinstance(outcome := checker.recv(), OpenSessions):
                checker.send(self.pair.sessions)
        except (EOFError, OSError):
            limits = f"more than {messages.CHECK_SECONDS:g} s or too much memory"
            raise Refused(413, "TooLarge", f"Checking this took {limits}. Nothing was charged. Simplify it.") from None
        if isinstance(outcome, DataError):
            raise outcome
        return cast(Reply | Booking | None, outcome)

    def _charge(self, booking: Booking) -> tuple[list[Purse], Amount]:
        """And what the analyst then has left."""
        if booking.bill is None:
            return [], NOTHING
        # Until its answer leaves, a key stands for none. After a crash, a retry is told so and pays nothing.
        purses = pay_bills(self.ledger, *booking.bill, self.analyst.name, also=partial(self._store, UNANSWERED))
        try:
            paying = [purse.account.periods for purse in purses]
            periods = None if None in paying else frozenset(number for own in paying for number in own or ())
            return purses, Amount.of(self.ledger.remaining(Account(self.analyst.root, periods=periods)))
        except DataError:
            return purses, NOTHING  # nothing can be spent while the ledger cannot be read

    def _read(self, reader: Connection, slot: Slot) -> Reply | bytes | None:
        """Take the reader's answer at the end of the slot. No trace of it is kept any earlier."""
        with suppress(EOFError, OSError):
            if self.service.schedule.wait(slot.end, reader):
                reader.recv()
                read: Read = reader.recv()
                self.pair.sessions |= dict.fromkeys(read.sessions, self.request.body)
                return read.result
        self.pair.dismiss(reader=True)
        return None

    def _record(self, purse: Purse, done: Done) -> Reply:
        if done.answer is None:
            with suppress(DataError):  # a retry then gets UNANSWERED
                self.ledger.store.with_tables(partial(self._store, done.reply), write=True)
            return done.reply

        def keep(db: Sql) -> None:
            self._store(done.reply, db)
            answers.keep(self.analyst.name, done.entries, db)

        for cause in self.ledger.record(purse.charge_id, done.answer, also=keep):
            _LOG.error("%s", cause)  # it may name the server's files
            return _with_note(done.reply, NOT_RECORDED)
        return done.reply

    def _stored(self) -> Reply | None:
        selection = "SELECT request, body, media_type, status FROM replies WHERE analyst = ? AND key = ?"
        rows = self.ledger.store.with_tables(lambda db: db.execute(selection, (self.analyst.name, self.key)).fetchall())
        if not rows:
            return None
        [(fingerprint, *reply)] = rows
        if fingerprint != self._fingerprint:
            raise Refused(409, "KeyReused", "This Idempotency-Key belongs to another request. Give each a new one.")
        return Reply(*reply)

    def _store(self, reply: Reply, db: Sql) -> None:
        if self.key is not None:
            row = self.analyst.name, self.key, self._fingerprint, reply.body, reply.media_type, reply.status
            db.execute("REPLACE INTO replies VALUES (?, ?, ?, ?, ?, ?)", row)

    @cached_property
    def _fingerprint(self) -> bytes:
        return sha256(f"{self.request.operation} {self.request.accepts} ".encode() + self.request.body).digest()


def _is_ready(checker: Connection, purses: list[Purse], briefs: Connection) -> bool:
    """Have the checker brief the reader. This returns when nobody else can hold that up."""
    with suppress(EOFError, OSError):
        checker.send(purses)
        send_handle(checker, briefs.fileno(), 0)
        if (failure := checker.recv()) is None:
            return True
        _LOG.error("%s", failure)  # the ledger's error, which may name the server's files
    return False


def _with_note(reply: Reply, note: str) -> Reply:
    if reply.media_type == messages.JSON and reply.status == 200:
        answer = from_json(reply.body)
        reply = replace(reply, body=to_json(answer | {"notes": [*answer["notes"], note]}))
    return replace(reply, note=note)
