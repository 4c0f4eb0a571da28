"""Two processes for each analyst: a checker, which parses their requests, and a reader, which reads rows for them.

Only a process can be stopped in the middle of a regular expression, or crash without harm to the others. Rows leave
traces in the one that reads them, such as warm caches and memory in use. So the reader does nothing off the schedule,
and the checker, whose replies leave at once, never reads a private row. Neither opens the ledger.
"""

import os
import resource
import signal
import socket
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, cast

import sqlglot.dialects.duckdb  # noqa: F401

import pinqpy.sql  # noqa: F401 (both are imported once, and not by each worker)
from pinqpy.api.codec import Codec, RequestCodec
from pinqpy.curator.curator import Curator
from pinqpy.errors import BudgetExceeded, QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.privacy.ledger import Charge, Ledger
from pinqpy.server import messages
from pinqpy.server.messages import Problem, Refused, Reply, Request
from pinqpy.server.operations import Limited, Operations
from pinqpy.server.tokens import Analyst

MAX_MEMORY = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize() // 3
"""Bytes that a worker may take, beyond the data that it starts with."""


@dataclass(frozen=True)
class Call:
    """Of a method of the ledger, by a checker."""

    method: str
    args: tuple[Any, ...]


@dataclass(frozen=True)
class Receipt:
    terms: tuple[Any, ...]
    """The account and the cost that the checker worked out."""
    charge: Charge
    remaining: Amount


@dataclass(frozen=True)
class Done:
    reply: Reply
    answer: bytes | None
    """For the history."""
    has_session: bool


class Nursery:
    """Forks workers from a copy of this process as it is now: with the data, and with no busy thread and no client."""

    def __init__(self, curator: Curator, time_limit: float) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = _fork(partial(self._breed, theirs, curator, time_limit))

    def spawn(self, reader: bool) -> Connection:
        """A new worker's line. The worker ends when that is closed, or at its time limit."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._socket, [bytes([reader])], [theirs.fileno()])
            return Connection(ours.detach())

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        os.waitpid(self._pid, 0)

    def _breed(self, orders: socket.socket, curator: Curator, time_limit: float) -> None:
        self._socket.close()
        # No warning, trace or core dump can tell of a row.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for ignored in signal.SIGCHLD, signal.SIGINT, signal.SIGTERM:  # the server finishes what was paid for
            signal.signal(ignored, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends a process, whatever it is doing

        def work(reader: int, line: int) -> None:
            orders.close()
            _limit_memory()
            seconds = time_limit if reader else messages.CHECK_SECONDS
            (_Reader if reader else _Checker)(Connection(line), curator).serve(seconds)

        while (order := socket.recv_fds(orders, 1, 1))[1]:
            [reader], [line], *_ = order
            with suppress(OSError):  # out of processes or memory: the server finds the line closed
                _fork(partial(work, reader, line))
            os.close(line)


def _limit_memory() -> None:
    with suppress(OSError):  # if memory runs out even so, Linux ends a worker and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(OSError, ValueError):  # this is not Linux, or there is a lower limit already
        limit = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + MAX_MEMORY
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _fork(work: Callable[[], object]) -> int:
    with warnings.catch_warnings(action="ignore"):  # of idle thread pools, which the engine and Arrow make anew
        pid = os.fork()
    if not pid:
        try:
            work()
        finally:
            os._exit(0)
    return pid


class _Worker(ABC):
    """Stands in for the ledger of an analyst's curator. An error that it does not explain ends the process."""

    def __init__(self, line: Connection, curator: Curator) -> None:
        self._line, self._holdings = line, curator.holdings
        self._codecs = RequestCodec(curator.tables()), Codec()
        self.total, self.price, self.limit = curator.ledger.total, curator.ledger.price, curator.ledger.limit

    def serve(self, seconds: float) -> NoReturn:
        while True:
            analyst, request, self._receipt = self._line.recv()
            self._answer: bytes | None = None
            _alarm(seconds)
            reply = self._reply(analyst, request)
            _alarm(0)
            if reply:
                self._line.send(Done(reply, self._answer, self._holdings.sessions.held_by(analyst.name)))

    def _reply(self, analyst: Analyst, request: Request) -> Reply | None:
        gate = Limited(cast(Ledger, self), self._holdings, analyst.name, analyst.root)
        try:
            reply = Operations(gate, *self._codecs, self._receipt and self._receipt.remaining).run(request)
            self._check_size(reply.body)
        except Refused as refusal:
            return refusal.reply
        except Exception as error:
            return self._failed(error)
        return reply

    def _check_size(self, content: bytes) -> None:
        """What leaves this process must fit in the server's."""
        if len(content) > messages.MAX_REPLY:
            remedy = "The query stays charged. " * bool(self._receipt) + "Ask for fewer groups or shorter keys."
            raise Refused(413, "TooLarge", f"A reply has at most {messages.MAX_REPLY:,} bytes. {remedy}")

    @abstractmethod
    def _failed(self, error: Exception) -> Reply | None: ...


class _Paid(Exception):
    """The reader takes the request from here."""


class _Checker(_Worker):
    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._ask, method)

    def charge(self, *args: Any) -> NoReturn:
        self._ask("charge", *args)
        raise _Paid

    def _ask(self, method: str, *args: Any) -> Any:
        left = _alarm(0)  # waiting for the ledger is not the request's doing
        self._line.send(Call(method, args))
        result = self._line.recv()
        _alarm(left)
        if isinstance(result, Exception):
            raise result
        return result

    def _failed(self, error: Exception) -> Reply | None:
        if isinstance(error, MemoryError):
            raise error
        return None if isinstance(error, _Paid) else _explained(error)


class _Reader(_Worker):
    """Gets a request with the receipt for it, or else a step of a session that was paid for earlier."""

    def charge(self, *args: Any) -> Charge:
        receipt: Receipt = self._receipt
        if args[:2] != receipt.terms:
            raise ValueError("the receipt is for another query")
        return receipt.charge

    def record(self, _: int, answer: bytes) -> tuple[str, ...]:
        self._check_size(answer)
        self._answer = answer
        return ()

    def _failed(self, error: Exception) -> Reply:
        # A session's own errors depend on the request and on noisy answers alone. Any other looks like an overrun.
        if self._receipt or not isinstance(error, QueryError | BudgetExceeded):
            raise error
        self._holdings.check(self._holdings.scans.values())  # a file that could not be read, if only for lack of memory
        return _explained(error)


def _alarm(seconds: float) -> float:
    """End this process in so many seconds, or with 0 never. Returns what was left of the last alarm."""
    return signal.setitimer(signal.ITIMER_REAL, seconds)[0]


def _explained(error: Exception) -> Reply:
    if isinstance(error, BudgetExceeded):
        amounts = (amount if isinstance(amount, Amount) else None for amount in (error.asked, error.remaining))
        status = 400 if isinstance(error, QueryError) else 402
        return Reply.of(status, Problem(type(error).__name__, str(error), *amounts))
    # Other errors' texts could name the server's files.
    unforeseen = f"The server cannot make sense of this request ({type(error).__name__}). Nothing was charged."
    return Reply.of(400, Problem("QueryError", str(error) if isinstance(error, QueryError) else unforeseen))
