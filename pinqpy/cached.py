"""Cached properties and copies of objects that threads share.

Python 3.11 makes an object's `__dict__` when it is first asked for, and may collect garbage halfway through. If another
thread asks for it then, there are two dictionaries over the same memory, and some later collection ends the process.
`functools.cached_property` asks with no lock. From 3.12 on, no collection starts there.
"""

import functools
import os
import sys
from copy import copy
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

_lock = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def attributes(shared: object) -> dict[str, Any]:
    """`vars`, for an object that another thread may be using."""
    with _lock:
        return vars(shared)


def copied(shared: T) -> T:
    """`copy.copy`, which asks for the `__dict__` too."""
    attributes(shared)
    return copy(shared)


if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_property = functools.cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is not None:
                attributes(instance)
            return super().__get__(instance, owner)
