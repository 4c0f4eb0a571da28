"""The base of everything in a plan: a frozen value that is known by a digest of its content."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any, ClassVar, dataclass_transform

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.types.constants import plain

_CONSTANTS = {None: b"r4:None", True: b"r4:True", False: b"r5:False"}
"""Most fields hold one of these."""


@dataclass_transform(frozen_default=True, eq_default=False)
class Node:
    """Subclasses are frozen dataclasses.

    The digest is made at construction from those of the children, so comparing and hashing take constant time and no
    recursion, however long a chain is and however often it shares a branch.

    Stability rests on nodes that are equal meaning the same. So a node holds each constant in `plain` form, whose
    `repr` is all of it. A subclass may print less, as a noisy answer does. One of numpy's integers would also wrap in a
    sensitivity, or make a kernel fail only on meeting some rows.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def __post_init__(self) -> None:
        for name in self.__match_args__:
            vars(self)[name] = _held(getattr(self, name))
        vars(self)["digest"] = self._digest()

    @cached_property
    def digest(self) -> bytes:
        """Only a node that holds no chain may put this off, by overriding `__post_init__`."""
        return self._digest()

    def _digest(self) -> bytes:
        content = [_encode(getattr(self, name)) for name in self.__match_args__]
        return sha256(b"(%b%b)" % (_encode(type(self).__name__), b"".join(content))).digest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Node) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)


def _held(value: object) -> object:
    if isinstance(value, Node):
        return value
    return tuple(map(_held, value)) if type(value) is tuple else plain(value)


def _encode(value: object) -> bytes:
    """Bytes that no other value shares: a tag, then content that states its own length."""
    if value is None or value is True or value is False:
        return _CONSTANTS[value]
    if isinstance(value, Node):
        return b"n" + value.digest
    if isinstance(value, tuple) and not isinstance(value, pa.MonthDayNano):  # which is no list of three numbers
        return b"(%b)" % b"".join([_encode(part) for part in value])
    if isinstance(value, pa.Array):
        return b"a" + _encode(value.type) + sha256(pa.record_batch([value], ["_"]).serialize()).digest()
    try:
        text = repr(value).encode()
    except ValueError:  # Python spells no longer integers
        raise QueryError("A number has thousands of digits. The largest is about 1.8e308.") from None
    return b"r%d:%b" % (len(text), text)
