"""The parts of an axis that a question is about, measured in bins: 2.5 is half way through the third."""

from dataclasses import dataclass
from functools import reduce
from math import inf
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Floats
from pinqpy.expressions.types import DATE, FLOAT, INT, STRING, as_keys
from pinqpy.mechanisms.histograms.axes import Axis, Categories, Ordered
from pinqpy.publish.bins import stored


@dataclass(frozen=True)
class Slices:
    """Stretches of one axis, in order and with no overlap unless they were widened. Each gets an answer."""

    starts: Floats
    stops: Floats
    chosen: NDArray[np.bool_] | None = None
    """The keys that count, where the one slice is a whole axis of them."""

    @classmethod
    def between(cls, cuts: Any) -> Self:
        cuts = np.asarray(cuts, np.float64)
        return cls(cuts[:-1], cuts[1:])

    def inner(self) -> "Slices":
        """The bins that lie wholly inside."""
        starts = np.ceil(self.starts)
        return Slices(starts, np.maximum(np.floor(self.stops), starts), self.chosen)

    def outer(self) -> "Slices":
        """The bins that lie at least partly inside."""
        starts = np.floor(self.starts)
        return Slices(starts, np.where(self.starts < self.stops, np.ceil(self.stops), starts), self.chosen)

    def bins(self) -> Floats:
        return self.stops - self.starts if self.chosen is None else np.array([float(self.chosen.sum())])


def crossed(factors: list[Floats]) -> Floats:
    """The product of one number from each axis, for every combination."""
    return reduce(np.multiply.outer, factors).ravel()


def select(axis: Axis, asked: Any) -> Slices:
    """One slice, for a range (low, high), a whole value, a key or a list of keys."""
    if isinstance(axis, Categories):
        return Slices(np.zeros(1), np.full(1, float(len(axis))), _chosen(axis, asked))
    if not isinstance(axis, Ordered) or not isinstance(asked, tuple | list):
        return _one_value(axis, asked)
    if len(asked) != 2:
        raise QueryError(f"A range of {axis.name!r} is a pair (low, high), not {asked!r}.")
    low, high = (_end(axis, end, side) for end, side in zip(asked, (-inf, inf), strict=True))
    if low > high:
        raise QueryError(f"The range of {axis.name!r} is reversed: {asked!r}. Give it as (low, high).")
    return Slices.between(place(axis, np.array([low, high], object)))


def _end(axis: Ordered, end: Any, side: float) -> Any:
    if end is None or (isinstance(end, Real) and end in (-inf, inf)):
        return side if end is None else end
    return stored([end], axis.kind, f"The ends of a range of {axis.name!r}").item()


def _one_value(axis: Any, asked: Any) -> Slices:
    if axis.kind not in (INT, DATE) or asked is None or isinstance(asked, set | range):
        raise QueryError(f"Give {axis.name!r} a range (low, high), not {asked!r}. None leaves an end open.")
    (value,) = stored(as_keys([asked], axis.kind, f"The value of {axis.name!r}"), axis.kind, "").tolist()
    return Slices.between(place(axis, np.array([value, value + 1], object)))


def _chosen(axis: Categories, asked: Any) -> NDArray[np.bool_]:
    if isinstance(asked, tuple) and axis.kind != STRING:
        raise QueryError(f"{axis.name!r} has keys, and no ranges. Give a key or a list of keys.")
    asked = asked if isinstance(asked, list | tuple | set | range) else [asked]
    keys = as_keys(asked, axis.kind, f"{axis.name}=", axis.single)
    for key in keys.filter(pc.invert(pc.is_in(keys, axis.keys)))[:1].to_pylist():
        known = map(str, axis.keys[:10_000].to_pylist())
        raise QueryError(f"{key!r} is not among the keys of {axis.name!r}. {did_you_mean(key, known)}")
    return np.asarray(pc.is_in(axis.keys, keys).to_numpy(zero_copy_only=False))


def place(axis: Ordered, values: NDArray[Any]) -> Floats:
    """How many bins lie below each stored value."""
    low, high = axis.ends
    values = values.clip(low.item(), high.item()).astype(low.dtype)
    bins = axis.locate(values).clip(0, len(axis) - 1)
    start, stop = axis.edge(bins), axis.edge(bins + 1)
    # A value inside a bin stays inside it, however the sum is rounded.
    inside = (bins + (values - start) / (stop - start)).clip(np.nextafter(bins, inf), np.nextafter(bins + 1, -inf))
    return np.where(values == start, bins, np.where(values == stop, bins + 1, inside))


def value_at(axis: Ordered, bins: NDArray[np.int64], within: Floats) -> NDArray[Any]:
    """The stored values that lie a share `within` < 1 of the way through these bins."""
    start, stop = axis.edge(bins), axis.edge(bins + 1)
    offsets = within * (stop - start)
    if axis.kind == FLOAT:
        return np.asarray(np.minimum(start + offsets, np.nextafter(stop, -inf)))
    return np.asarray(np.minimum(start + offsets.astype(np.int64), stop - 1))
