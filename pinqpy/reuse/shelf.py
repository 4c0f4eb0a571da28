"""What is kept for reuse, and how it is found. All of it is noisy, and was paid for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.estimate.ladders import Ladder
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.wire.documents import Documents

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """Of counts and sums over public keys."""

    keys: tuple[bytes, ...]
    complete: tuple[bool, ...]
    """For each key, whether every row has one of its values."""
    rest: bool
    """Whether each noisy column ends in one more cell, for the rows that are in no group."""
    adds_up: bool
    """Whether people would have the same weights in coarser groups."""


@dataclass(frozen=True, eq=False)
class Kept:
    """A holder's answer to one question. An aggregate's columns are named for what they are, not as they were spelt."""

    answer: Answer
    cost: Cost
    """What it is as good as."""
    given: datetime
    lineage: bytes
    """Names all that was asked to get it."""
    basis: bytes = b""
    """Names its rows, weights and groups, if it is only noise added to totals. Answers with one basis can be pooled."""
    layout: Layout | None = None


@dataclass(frozen=True, eq=False)
class Search:
    """Keys or a bound that a query found on its way."""

    name: bytes
    about: tuple[bytes, ...]
    """What a later query must have for this to bear on it."""
    cost: Cost
    """Of that whole query."""
    found: Answer | Ladder | float


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one purse bought: for each question, a new answer and its searches."""

    answers: tuple[tuple[Answer, tuple[Search, ...]], ...]
    measurements: tuple[Measurement, ...] = ()


DOCUMENTS = Documents(Kept, Search, Outcome)


@dataclass(frozen=True)
class Shelf:
    """One holder's own entries, and nobody else's."""

    named: Callable[[bytes], list[bytes]]
    latest: Callable[[bytes], list[bytes]]
    """A few, under a topic."""

    def find(self, kind: type[T], name: bytes) -> T | None:
        return next(iter(_read(kind, self.named(name))), None)

    def under(self, kind: type[T], topic: bytes) -> list[T]:
        return _read(kind, self.latest(topic))


def _read(kind: type[T], entries: list[bytes]) -> list[T]:
    found: list[Any] = []
    for entry in entries:
        with suppress(QueryError):  # another version of pinqpy wrote it, and it is as if nobody had asked
            found.append(DOCUMENTS.loads(entry))
    return [own for own in found if isinstance(own, kind)]


def covers(paid: Cost, asked: Cost) -> bool:
    """Amounts that a float cannot tell apart count as one."""
    pairs = (paid.epsilon, asked.epsilon), (paid.delta, asked.delta), (paid.rho, asked.rho)
    return all(own * (10**9 + 1) >= other * 10**9 for own, other in pairs)
