"""Holding a lock so that Ctrl-C cannot leave it held."""

from collections.abc import Callable
from threading import RLock
from typing import TypeVar

T = TypeVar("T")


def holding(lock: "RLock", work: Callable[[], T]) -> T:
    """From Python 3.14, `with lock:` can be interrupted after it acquires and before it is bound to release."""
    try:
        lock.acquire()
        return work()
    finally:
        try:  # noqa: SIM105 (a call to Python code could be interrupted too)
            lock.release()
        except RuntimeError:  # interrupted while it waited, and an RLock knows that it is another thread's
            pass
