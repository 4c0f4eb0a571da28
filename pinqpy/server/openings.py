"""Each opening of the data lives in a process of its own, from which its readers are forked.

So the server's own process never holds a row, and an opening's memory goes with its last worker. Openings are in turn
forked from a copy of the server as it was at the start: with no data, no busy thread and no client.

A fork inherits its parent's heap, whose size and gaps follow from every row that the parent has read. They show in the
time that it takes to start, and in how much it can allocate. A checker's replies are free, so checkers are forked from
a second process, which is given only what is public. Nothing in a checker then depends on a row, but noisy answers.
"""

import gc
import os
import resource
import signal
import socket
import warnings
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from weakref import finalize

from pinqpy.curator.opening import use_one_thread
from pinqpy.errors import DataError
from pinqpy.server.workers import Setup, work

Work = Callable[[bool, Connection], object]

_BLAS_SETTERS = ("scipy_openblas_set_num_threads64_", "scipy_openblas_set_num_threads", "openblas_set_num_threads",
                 "MKL_Set_Num_Threads")  # fmt: skip


class ForkServer:
    """Our line to a process that forks on order. That process ends when nothing here refers to it."""

    def __init__(self, orders: socket.socket) -> None:
        self._orders, self.close = orders, finalize(self, _hang_up, orders)

    def spawn(self, flag: bool) -> Connection:
        """A new process's line. A worker ends when that is closed, or at its time limit."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._orders, [bytes([flag])], [theirs.fileno()])
            return Connection(ours.detach())


@dataclass(frozen=True)
class Opening:
    checkers: ForkServer
    readers: ForkServer

    def spawn(self, reader: bool) -> Connection:
        return (self.readers if reader else self.checkers).spawn(reader)

    def close(self) -> None:
        self.checkers.close()
        self.readers.close()


class Openings:
    """Make it before this process starts threads that are ever busy, or listens on a port: it forks."""

    def __init__(self, open_data: Callable[[], Setup], open_public: Callable[[bytes], Setup]) -> None:
        ours, theirs = socket.socketpair()

        def serve() -> None:
            ours.close()
            _serve(theirs, partial(_open, open_data, open_public))

        with theirs:
            self._pid = _fork(serve)
        self._forks = ForkServer(ours)

    def open(self, beside_readers: bool) -> Opening:
        """Raises the opening's error, which is for the curator alone."""
        readers, public = self._start(beside_readers, b"")
        try:
            return Opening(self._start(beside_readers, public)[0], readers)
        except BaseException:
            readers.close()  # or the error's traceback would keep the data open
            raise

    def _start(self, beside_readers: bool, public: bytes) -> tuple[ForkServer, bytes]:
        """A process that opens `public`. With none, it opens the data, and gives what is public of that."""
        with self._forks.spawn(beside_readers) as line:
            try:
                line.send_bytes(public)
                result = line.recv()
            except (EOFError, OSError):
                result = DataError("The process that was opening the data ended. The machine may be short of memory.")
            if isinstance(result, Exception):
                raise result
            return ForkServer(_socket(line)), result

    def close(self) -> None:
        self._forks.close()
        os.waitpid(self._pid, 0)


def _open(
    open_data: Callable[[], Setup], open_public: Callable[[bytes], Setup], beside_readers: bool, line: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _multiply_on_one_thread()
    if beside_readers:
        use_one_thread()  # their slots allow for no busier machine
    try:
        given = line.recv_bytes()
        setup = open_public(given) if given else open_data()
        public = b"" if given else setup.public()
    except Exception as error:
        return line.send(error)
    # From here on, no warning, trace or core dump can tell of a row.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends a process, whatever it is doing
    gc.freeze()  # or a worker's first full collection would copy all that it inherited, in the middle of a slot
    with line:
        line.send(public)
        orders = _socket(line)
    del given, public
    _serve(orders, partial(work, setup))


def _multiply_on_one_thread() -> None:
    """NumPy's BLAS would take every core, at a moment that the rows decide, and spin while any of them is busy.

    NumPy has no setting for it, and the environment is read at import. Workers inherit this one.
    """
    spec = find_spec("numpy.linalg._umath_linalg")
    linked = CDLL(spec.origin if spec else None)
    for name in _BLAS_SETTERS:
        if setter := getattr(linked, name, None):
            setter(1)


def _serve(orders: socket.socket, work: Work) -> None:
    for ignored in signal.SIGCHLD, signal.SIGINT, signal.SIGTERM:  # the server finishes what was paid for
        signal.signal(ignored, signal.SIG_IGN)

    def start(flag: int, line: int) -> None:
        orders.close()
        work(bool(flag), Connection(line))

    while (order := socket.recv_fds(orders, 1, 1))[1]:
        [flag], [line], *_ = order
        with suppress(OSError):  # out of processes or memory: the server finds the line closed
            _fork(partial(start, flag, line))
        os.close(line)


def _fork(work: Callable[[], object]) -> int:
    with warnings.catch_warnings(action="ignore"):  # of idle thread pools, which the engine and Arrow make anew
        pid = os.fork()
    if not pid:
        try:
            work()
        finally:
            os._exit(0)
    return pid


def _socket(line: Connection) -> socket.socket:
    return socket.socket(fileno=os.dup(line.fileno()))


def _hang_up(orders: socket.socket) -> None:
    with orders, suppress(OSError):
        orders.shutdown(socket.SHUT_RDWR)
