"""One request from its token to its reply: the analyst's turn, the charge, the wait, and the stored answer."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from multiprocessing.connection import Connection
from sqlite3 import Connection as Sql
from threading import Event, Thread
from time import monotonic
from typing import Any, cast

from pydantic_core import from_json, to_json

from pinqpy.curator.curator import Curator
from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.privacy.ledger import Account, Ledger
from pinqpy.server import messages
from pinqpy.server.desks import Desk, Desks
from pinqpy.server.messages import Problem, Refused, Reply, Request
from pinqpy.server.schedule import Schedule
from pinqpy.server.tokens import Analyst, Tokens
from pinqpy.server.workers import Call, Done, Nursery, Receipt
from pinqpy.storage.ledger import NOT_RECORDED

TABLE = """CREATE TABLE IF NOT EXISTS replies (
    analyst TEXT, key TEXT, request BLOB, body BLOB, media_type TEXT, status INTEGER, PRIMARY KEY (analyst, key)
)"""

READ_NO_ROW = ("tables", "stability", "explain", "limit", "balance", "guarantee", "history", "answer", "pay")
"""The methods of a gate that read no private row, or none before a charge. Any other goes straight to the reader."""

UNANSWERED = Reply.of(
    422,
    Problem("Unanswered", "This query did not finish within the server's limits. It stays charged. Ask a simpler one."),
)
"""The one reply to an overrun, an error or a crash after the charge."""

SWEEP_SECONDS = 1.0
"""Between looks for revoked tokens. Another process revokes them, and their analysts may never ask again."""


class Service:
    """Make it before this process starts threads that are ever busy, or listens on a port: it forks."""

    def __init__(self, curator: Curator, schedule: Schedule) -> None:
        self._ledger, self._schedule, self.tokens = curator.ledger, schedule, Tokens(curator.ledger)
        self._ledger.store.with_tables(lambda db: db.execute(TABLE), write=True)
        self._nursery = Nursery(curator, schedule.times[-1])
        self._desks, self._closed = Desks(self._nursery.spawn), Event()
        Thread(target=self._sweep, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._desks.free()
        self._nursery.close()

    def _sweep(self) -> None:
        while not self._closed.wait(SWEEP_SECONDS):
            with suppress(DataError):  # the next request meets it too, and logs it
                self._desks.free({analyst.name for analyst in self.tokens.all() if analyst.revoked})

    def analyst(self, token: str) -> Analyst:
        if not (analyst := self.tokens.find(token)):
            detail = "The token is missing, wrong or revoked. Send the curator's as `Authorization: Bearer TOKEN`."
            raise Refused(401, "Unauthorized", detail)
        return analyst

    def handle(self, name: str, token: str, request: Request, key: str | None) -> Reply:
        """An analyst's requests take turns, and a turn lasts until its answer leaves. So none can see one early."""
        with self._desks.turn(name) as desk:
            analyst = self.analyst(token)  # it may have been revoked in the meantime
            try:
                return _Turn(self._ledger, self.tokens, self._schedule, desk, analyst, request, key).reply()
            except BaseException:
                desk.dismiss(reader=False)  # it may be in the middle of the request
                raise


@dataclass(frozen=True)
class _Turn:
    ledger: Ledger
    tokens: Tokens
    schedule: Schedule
    desk: Desk
    analyst: Analyst
    request: Request
    key: str | None

    def reply(self) -> Reply:
        if self.key is not None and (stored := self._stored()):
            return stored
        _, is_method, method = self.request.operation.partition("gate/")
        return self._release(self._reader(), None) if is_method and method not in READ_NO_ROW else self._check()

    def _reader(self) -> Connection:
        if not self.schedule.left(self.analyst.misses):
            detail = "Too many of this token's queries overran. Nothing was charged. Ask the curator for a new one."
            raise Refused(403, "Suspended", detail)
        return self.desk.worker(reader=True)

    def _check(self) -> Reply:
        """Be the checker's ledger, until it has a reply that needed no private row, or has paid for some."""
        checker, message = self.desk.worker(reader=False), cast(object, (self.analyst, self.request, None))
        while isinstance(call := _exchange(checker, message), Call):
            if call.method == "history":
                self._check_history()
            if call.method != "charge":
                message = getattr(self.ledger, call.method)(*call.args)
                continue
            reader = self._reader()
            try:
                # Until its answer leaves, a key stands for none. After a crash, a retry is told so and pays nothing.
                charge = self.ledger.charge(*call.args[:4], also=partial(self._store, UNANSWERED))  # type: ignore[misc]
            except (BudgetExceeded, QueryError) as refusal:
                message = refusal
                continue
            with suppress(OSError):
                checker.send(None)
            remaining = Amount(0, 0, 0)  # nothing can be spent while the ledger cannot be read
            with suppress(DataError):
                remaining = Amount.of(self.ledger.remaining(Account(self.analyst.root)))
            return self._release(reader, Receipt(call.args[:2], charge, remaining))
        return call.reply

    def _check_history(self) -> None:
        """It passes through this process whole."""
        [(size,)] = self._select(
            "total(length(query)) + total(length(answer)) FROM charges LEFT JOIN answers USING (id) WHERE holder = ?"
        )
        if size > messages.MAX_REPLY:
            detail = f"This history has over {messages.MAX_REPLY:,} bytes. The curator can read it with pinqpy history."
            raise Refused(413, "TooLarge", detail)

    def _release(self, reader: Connection, receipt: Receipt | None) -> Reply:
        """Let the reader read, and take its answer on the schedule. No trace of it is kept any earlier."""
        done: Done | None = None

        def ready(timeout: float) -> bool:
            nonlocal done
            with suppress(EOFError, OSError):
                done = reader.recv() if reader.poll(timeout) else None
            return done is not None

        start = monotonic()
        with suppress(OSError):
            reader.send((self.analyst, self.request, receipt))
        missed = self.schedule.wait(start, self.analyst.misses, ready)
        if done is None:
            self.desk.dismiss(reader=True)
        else:
            self.desk.has_session = done.has_session
        reply = done.reply if done else UNANSWERED

        if missed:
            self.tokens.count_miss(self.analyst)
        if not receipt:
            return reply
        if done and done.answer is not None:
            for cause in self.ledger.record(receipt.charge.id, done.answer, also=partial(self._store, reply)):
                logging.getLogger("pinqpy.server").error("%s", cause)  # it may name the server's files
                return _with_note(reply, NOT_RECORDED)
        else:
            with suppress(DataError):  # a retry then gets UNANSWERED
                self.ledger.store.with_tables(partial(self._store, reply), write=True)
        return reply

    def _stored(self) -> Reply | None:
        rows = self._select("request, body, media_type, status FROM replies WHERE analyst = ? AND key = ?", self.key)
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

    def _select(self, selection: str, *more: object) -> list[Any]:
        """The first parameter is the analyst's name."""
        return self.ledger.store.with_tables(
            lambda db: db.execute(f"SELECT {selection}", (self.analyst.name, *more)).fetchall()
        )


def _with_note(reply: Reply, note: str) -> Reply:
    if reply.media_type == messages.JSON and reply.status == 200:
        answer = from_json(reply.body)
        reply = replace(reply, body=to_json(answer | {"notes": [*answer["notes"], note]}))
    return replace(reply, note=note)


def _exchange(checker: Connection, message: object) -> Call | Done:
    try:
        checker.send(message)
        return cast(Call | Done, checker.recv())
    except (EOFError, OSError):
        limits = f"more than {messages.CHECK_SECONDS:g} s or too much memory"
        raise Refused(413, "TooLarge", f"Checking this took {limits}. Nothing was charged. Simplify it.") from None
