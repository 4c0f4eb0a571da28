"""What leaves the curator: frozen, public data, from which an interval at any confidence follows for free."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import floor, log2
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.privacy.conversion import pure_epsilon
from pinqpy.privacy.cost import Cost, show
from pinqpy.spelling import legible

Floats = NDArray[np.float64]
Interval = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class Amount:
    """An amount of budget. Where it is a ρ, `epsilon` is the ε that costs as much."""

    epsilon: float = 0.0
    delta: float = 0.0
    rho: float = 0.0

    @classmethod
    def of(cls, cost: Cost) -> Self:
        return cls(float(pure_epsilon(cost)), float(cost.delta), float(cost.rho))

    def describe(self, in_rho: bool) -> str:
        loss = f"ρ = {show(self.rho, 6)}" if in_rho else f"ε = {show(self.epsilon, 6)}"
        return f"{loss}, δ = {show(self.delta, 6)}" if self.delta else loss

    def __str__(self) -> str:
        return legible(self.describe(in_rho=bool(self.rho)))


class Guarantee(NamedTuple):
    epsilon: float
    delta: float


@dataclass(frozen=True, eq=False)
class Estimate(ABC):
    """A column of noisy answers: integers for counts, else floats, with NaN for no answer."""

    values: NDArray[Any]

    @abstractmethod
    def interval(self, confidence: float) -> Interval:
        """Ends that hold each true value, within any bounds that were stated, with this probability."""

    def shared_interval(self, confidence: float) -> Interval:
        """For formulas, which share their parts and would ask exponentially often. Don't write to it."""
        if 0 < (miss := 1 - confidence) < 2**-12:  # deep in a formula, it is rounded down so that few differ
            confidence = 1 - 2 ** (floor(2 * log2(miss) + 1e-6) / 2)
        known: dict[float, Interval] = vars(self).setdefault("_intervals", {})
        if confidence not in known:
            known[confidence] = self.interval(confidence)
        return known[confidence]

    @property
    def clipped(self) -> float | None:
        """The estimated share that the query's own bounds took away, and that was added back. None if it chose none."""
        return None

    def take(self, rows: NDArray[np.intp]) -> "Estimate":
        return Taken(self.values[rows], self, rows)


@dataclass(frozen=True, eq=False)
class Taken(Estimate):
    """Some of an estimate's rows, which may have been chosen for their noisy values."""

    source: Estimate
    rows: NDArray[np.intp]

    @property
    def clipped(self) -> float | None:
        return self.source.clipped

    @property
    def kept(self) -> float:
        """The share of the source's rows."""
        return max(len(np.unique(self.rows)), 1) / max(len(self.source.values), 1)

    def interval(self, confidence: float) -> Interval:
        # Winners tend to have been lucky. With k of n kept, intervals that miss with probability α·k/n miss at most a
        # share α of the kept rows, in expectation (Benjamini and Yekutieli 2005). For a top k that is a union bound.
        # For a threshold on independent answers, the other rows fix what k is whenever this one is kept.
        lows, highs = self.source.interval(1 - (1 - confidence) * self.kept)
        return lows[self.rows], highs[self.rows]


@dataclass(frozen=True, eq=False)
class Exact(Estimate):
    """Numbers with no error: public ones among noisy ones, or NaN where the `Answer` has a reason."""

    def interval(self, confidence: float) -> Interval:
        return self.values, self.values


def most_clipped(parts: Iterable[object]) -> float | None:
    shares = (part.clipped for part in parts if isinstance(part, Estimate))
    return max((share for share in shares if share is not None), default=None)


Columns: TypeAlias = dict[str, pa.Array | Estimate]


@dataclass(frozen=True, eq=False)
class Answer:
    columns: Columns
    notes: tuple[str, ...] = ()
    """What the query chose for itself, in words."""
    reason: str | None = None
    """Why an answer is missing, or far from the truth."""
    max_rows: int | None = None
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The bounds that the query found, by expression."""
    cost: Amount = Amount()
    tables: dict[str, "Answer"] = field(default_factory=dict)
    """Those of a batch, whose own columns describe its mechanisms."""
    given: datetime | None = None
    """When it was first given, if all of it is reused."""
    worth: Amount | None = None
    """With reuse, what has been paid for it, now and earlier."""

    @property
    def whole_cost(self) -> Amount:
        """The loss of privacy that publishing it stands for."""
        return self.worth or self.cost

    def to_arrow(self) -> pa.Table:
        return pa.table({
            name: as_arrow(column.values) if isinstance(column, Estimate) else column
            for name, column in self.columns.items()
        })  # fmt: skip

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(self, columns={name: column.take(rows) for name, column in self.columns.items()})


def as_arrow(values: NDArray[Any]) -> pa.Array:
    return pa.array(values, from_pandas=True)  # NaN becomes null
