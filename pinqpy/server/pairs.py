"""Which analysts have workers: a limited number at once, and none whose token is revoked."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from multiprocessing.connection import Connection
from threading import Lock

from pinqpy.server import messages
from pinqpy.server.messages import Refused
from pinqpy.server.openings import Opening


class WorkerPair:
    """One analyst's checker and reader. Each starts when it is first needed, and again if it has ended."""

    def __init__(self, opening: Opening) -> None:
        self.opening = opening
        self._workers: dict[bool, Connection] = {}
        self.turn = Lock()
        self.requests = 0
        """Under way, or waiting for their turn."""
        self.sessions: dict[str, bytes] = {}
        """What the reader holds that was paid for, such as holdouts: by name, the request that opened each."""

    def worker(self, reader: bool) -> Connection:
        if reader in self._workers and self._workers[reader].poll():  # an idle one says nothing, unless it has ended
            self.dismiss(reader)
        if reader not in self._workers:
            self._workers[reader] = self.opening.spawn(reader)
        return self._workers[reader]

    def dismiss(self, reader: bool) -> None:
        if reader:
            self.sessions = {}
        if worker := self._workers.pop(reader, None):
            worker.close()

    def end(self) -> None:
        for reader in False, True:
            self.dismiss(reader)


class WorkerPairs:
    """A pair is taken and freed by requests and their replies alone, so who has one tells nothing of a row."""

    def __init__(self, opening: Opening) -> None:
        self.opening, self._lock = opening, Lock()
        self._pairs: dict[str, WorkerPair] = {}
        """By analyst, the one who asked last at the end."""

    @contextmanager
    def turn(self, name: str) -> Iterator[WorkerPair]:
        """The analyst's pair, when their earlier requests are done with it."""
        with self._lock:
            pair = self._pairs[name] = self._pairs.pop(name) if name in self._pairs else self._new()
            pair.requests += 1
        try:
            with pair.turn:
                if pair.opening is not self.opening:  # only between turns: a query is checked and read in one opening
                    pair.end()
                    pair.opening = self.opening
                yield pair
        finally:
            with self._lock:
                pair.requests -= 1

    def free(self, names: Set[str] | None = None) -> None:
        """End the workers of these analysts, or of all, and those of old openings, unless a request is under way."""
        with self._lock:
            for name, pair in list(self._pairs.items()):
                if not pair.requests and (names is None or name in names or pair.opening is not self.opening):
                    self._pairs.pop(name).end()

    def _new(self) -> WorkerPair:
        if len(self._pairs) >= messages.MAX_ANALYSTS:
            idle = [name for name, pair in self._pairs.items() if not (pair.requests or pair.sessions)]
            if not idle:
                raise Refused(
                    429,
                    "TooMany",
                    f"The server has workers for {messages.MAX_ANALYSTS} analysts, and each has a query or a holdout "
                    "open. Nothing was charged. Try again shortly, or ask the curator to revoke an unused token.",
                )
            self._pairs.pop(idle[0]).end()
        return WorkerPair(self.opening)
