"""The public bins of one column. Numbers, dates and times are handled as they are stored: as int64 or float64."""

from fractions import Fraction
from math import lcm, ulp
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Call, Column, Expr, Literal, conjoin
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.kinds import FLOAT, INT, INT_MAX, LIMITS, type_name
from pinqpy.plan.limits import MAX_GROUPS, whole

MAX_BINS = 10**13
"""Of one column. A float still tells places within the last of them apart."""
ORDERED = (FLOAT, *LIMITS)
"""The types that can be cut."""

Positions = NDArray[np.int64]


def rising(values: NDArray[Any]) -> bool:
    return bool((values[1:] > values[:-1]).all())


class Axis(Node):
    name: str

    @property
    def kind(self) -> pa.DataType:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def labels(self, positions: Positions) -> pa.Array:
        """The key or the lower edge of each of these bins."""
        raise NotImplementedError

    def _refuse(self, cause: str) -> QueryError:
        return QueryError(f"The bins of {self.name!r} {cause}")


class Categories(Axis):
    keys: pa.Array
    single: bool = False
    """Whether they were rounded for a column of 32-bit floats."""

    def __post_init__(self) -> None:
        whole(len(self.keys), f"The number of keys of {self.name!r}", most=MAX_GROUPS)
        super().__post_init__()

    @property
    def kind(self) -> pa.DataType:
        return self.keys.type

    def __len__(self) -> int:
        return len(self.keys)

    def labels(self, positions: Positions) -> pa.Array:
        return self.keys.take(positions)


class Ordered(Axis):
    """Bin i holds edge(i) ≤ x < edge(i + 1)."""

    closed = False
    """Whether the last bin holds its upper edge too."""

    def __post_init__(self) -> None:
        if self.kind not in ORDERED:
            raise self._refuse(f"cannot have edges, as it is {type_name(self.kind)}. List its keys.")
        self._check()
        super().__post_init__()

    def _check(self) -> None:
        raise NotImplementedError

    def edge(self, positions: Positions) -> NDArray[Any]:
        raise NotImplementedError

    def locate(self, values: NDArray[Any]) -> Positions:
        """The bin of each value that `holds`."""
        raise NotImplementedError

    def locate_single(self, values: NDArray[np.float64]) -> Positions:
        """For 32-bit floats, which reach each edge that rounds to them: so does the last float that rounds to them."""
        single = values.astype(np.float32)
        midway = (values + np.nextafter(single, np.finfo(np.float32).max)) / 2
        last = np.where(midway.astype(np.float32) == single, midway, np.nextafter(midway, -np.inf))
        return self.locate(last.clip(*self.ends))

    def labels(self, positions: Positions) -> pa.Array:
        return wrap(self.edge(positions), self.kind)

    @property
    def ends(self) -> NDArray[Any]:
        return self.edge(np.array([0, len(self)]))

    def holds(self) -> Expr:
        """True for the rows that are in a bin."""
        column, below = Column(self.name), "le" if self.closed else "lt"
        low, high = map(Literal, wrap(self.ends, self.kind).to_pylist())
        return conjoin([Call("ge", (column, low)), Call(below, (column, high))])

    def _check_ends(self, low: Any, high: Any) -> None:
        least, most = LIMITS.get(self.kind, (-1e300, 1e300))
        if not least <= low < high <= most or (self.kind != FLOAT and high - low > INT_MAX):
            raise self._refuse("need finite edges that rise. To keep far values in the outer bins, clip the column.")


class Edges(Ordered):
    edges: pa.Array

    def _check(self) -> None:
        whole(len(self.edges), f"The number of edges of {self.name!r}", 2, MAX_GROUPS)
        if self.edges.null_count or not rising(numbers(self.edges)):
            gaps = ", and an integer in each bin" * (self.kind == INT)
            raise self._refuse(f"need edges in rising order, without nulls{gaps}. For separate values, give a set.")
        self._check_ends(*self.ends.tolist())

    @property
    def kind(self) -> pa.DataType:
        return self.edges.type

    def __len__(self) -> int:
        return len(self.edges) - 1

    def edge(self, positions: Positions) -> NDArray[Any]:
        return np.asarray(numbers(self.edges)[positions])

    def locate(self, values: NDArray[Any]) -> Positions:
        return np.asarray(numbers(self.edges)[1:-1].searchsorted(values, side="right"))


class Even(Ordered):
    """`size` bins of one width. Among whole numbers, each edge is rounded up."""

    type: pa.DataType
    low: Any
    high: Any
    size: int
    closed: bool = False

    def _check(self) -> None:
        whole(self.size, f"The number of bins of {self.name!r}", most=MAX_BINS)
        if any(type(end) is not (float if self.type == FLOAT else int) for end in (self.low, self.high)):
            raise self._refuse(f"need ends of the column's type, {type_name(self.type)}.")
        self._check_ends(self.low, self.high)
        span = self.high - self.low
        if span / self.size < (16 * ulp(max(-self.low, self.high, 1e-290)) if self.type == FLOAT else 1):
            raise self._refuse(f"are narrower than the steps between {type_name(self.type)} values. Use fewer.")
        if self.type != FLOAT and self.size > 2**31 and span % self.size:
            raise self._refuse("are so many that they need a whole width. Give a range.")

    @property
    def kind(self) -> pa.DataType:
        return self.type

    def __len__(self) -> int:
        return self.size

    @cached_property
    def _line(self) -> tuple[float, float, float]:
        """a, b and d with edge(i) = (a + b·i)/d. Whole ones make the fourth of the edges 0, 0.1, … exactly 0.3."""
        low, high = Fraction(repr(self.low)), Fraction(repr(self.high))
        step = (high - low) / self.size
        scale = lcm(low.denominator, step.denominator)
        scale = scale if scale * max(-low, high, Fraction(1)) < 2**52 else 1
        return float(low * scale), float(step * scale), float(scale)

    def edge(self, positions: Positions) -> NDArray[Any]:
        if self.type == FLOAT:
            start, step, scale = self._line
            return np.where(positions == self.size, self.high, (start + step * positions) / scale)
        step, rest = divmod(self.high - self.low, self.size)
        return np.asarray(self.low + step * positions - (-rest * positions) // self.size)

    def locate(self, values: NDArray[Any]) -> Positions:
        span = self.high - self.low
        if self.type != FLOAT and not span % self.size:
            return np.asarray((values - self.low) // (span // self.size))
        near = ((values - self.low) * (self.size / span) + 0.5).astype(np.int64).clip(0, self.size)
        return np.asarray(np.minimum(near - (values < self.edge(near)), self.size - 1))
