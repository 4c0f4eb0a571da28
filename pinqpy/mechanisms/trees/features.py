"""A tree's features, its totals, and the way of a row down a tree, which fitting and predicting share.

A tree is complete and binary. Node 0 is the root, and node i sends a row to 2i + 1 if it passes its test, else to
2i + 2. So a tree of depth d is a list of 2**d − 1 positions among the `Candidates`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import FLOAT, matching
from pinqpy.expressions.types.arrays import (
    canonical,
    chosen,
    decoded,
    entries_are_less,
    numbers,
    present,
    taken,
    without_nan,
)
from pinqpy.mechanisms.histograms.axes import ORDERED, Positions, rising
from pinqpy.plan.totals import Measure

MAX_VALUES = 10_000
"""Cuts or categories of one feature."""


class Feature(Node):
    """Puts each value of a column in one cell. The last cell is null's.

    If `ordered`, `values` are rising cuts, and cell i holds what has reached exactly i of them. If not, they are
    categories with a cell each, and the cell after theirs holds all that are not listed.
    """

    column: Column
    values: pa.Array
    ordered: bool
    single: bool = False
    """Whether floats are compared in 32 bits, as they are where a column holds no more."""

    def __post_init__(self) -> None:
        what = f"The {'cuts' if self.ordered else 'keys'} of {self.column.name!r}"
        if len(self.values) > MAX_VALUES:
            raise QueryError(f"{what} number over {MAX_VALUES:,}. Leave it out of features=, or give it fewer keys.")
        if canonical(self.values).null_count:
            raise QueryError(f"{what} include null, which always has a cell of its own. Leave it out.")
        if self.ordered and (self.values.type not in ORDERED or not rising(numbers(self.values))):
            raise QueryError(f"{what} must be numbers, dates or times, in rising order.")
        super().__post_init__()

    @property
    def width(self) -> int:
        return len(self.values) + 2

    def cells(self, array: pa.Array) -> Positions:
        """For values of the column's logical type. The cuts of integers take floats too."""
        cells: NDArray[Any]
        if array.null_count == len(array):
            return np.full(len(array), self.width - 1)
        if isinstance(array, pa.DictionaryArray):
            if not entries_are_less(array):
                return self.cells(decoded(array))
            cells = np.append(self.cells(array.dictionary), [0]).take(numbers(array.indices), mode="clip")
        elif self.ordered:
            array = without_nan(self._rounded(array))
            cells = self._reached(numbers(array))
        else:
            array = canonical(self._rounded(array))
            cells = numbers(self._keys.positions(array).fill_null(len(self.values)))
        if (known := present(array)) is not None:
            cells = chosen(known, cells.astype(np.int16, copy=False), np.int16(self.width - 1))
        return cells.astype(np.int64, copy=False)

    def _rounded(self, array: pa.Array) -> pa.Array:
        return array.cast(pa.float32()).cast(FLOAT) if self.single and array.type == FLOAT else array

    @cached_property
    def _keys(self) -> matching.KeyList:
        """Hashed once. A server's slot allows for no more, and one person can decide how many slices there are."""
        return matching.KeyList(canonical(self._rounded(self.values)))

    @cached_property
    def _cuts(self) -> NDArray[Any]:
        return np.asarray(numbers(self._rounded(self.values)))

    @cached_property
    def _buckets(self) -> "_Buckets":
        return _Buckets(self._cuts)

    def _reached(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind == "i" and (span := int(values.max()) - (low := int(values.min()))) < len(values) // 4:
            return taken(self._buckets.reached(np.arange(span + 1) + low), values - low)
        return self._buckets.reached(values)


class _Buckets:
    """Counts the cuts that a value has reached, several times as quickly as a search, and as exactly.

    `_of` is monotone, so a value has reached the cuts of all earlier buckets and none of a later one. One comparison
    settles the rest, unless its bucket has several cuts.
    """

    def __init__(self, cuts: NDArray[Any]) -> None:
        self._cuts, self._last = cuts, min(64 * len(cuts), 2**16)
        with np.errstate(all="ignore"):
            self._first = cuts[:1].astype(np.float64).sum()
            self._scale = self._last / (cuts[-1:].astype(np.float64).sum() - self._first)
        if 0 < self._scale < np.inf:
            counts = np.bincount(self._of(cuts), minlength=self._last + 1)
            self._before = np.minimum(counts.cumsum() - counts, len(cuts) - 1).astype(np.int16)
            self._crowded = counts > 1

    def reached(self, values: NDArray[Any]) -> NDArray[Any]:
        if not 0 < self._scale < np.inf:
            return self._cuts.searchsorted(values, side="right")
        reached = taken(self._before, buckets := self._of(values))
        reached = reached + (values >= taken(self._cuts, reached)).view(np.int8)
        if self._crowded.any():
            doubtful = taken(self._crowded, buckets).nonzero()[0]
            reached[doubtful] = self._cuts.searchsorted(values.take(doubtful), side="right")
        return np.asarray(reached)

    def _of(self, values: NDArray[Any]) -> Positions:
        """Whatever the value, NaN included, it is a bucket."""
        with np.errstate(all="ignore"):
            places = values - self._first
            places *= self._scale
            buckets: Positions = places.clip(0, self._last, out=places).astype(np.int64)
        return buckets.clip(np.int64(0), np.int64(self._last), out=buckets)


class Candidates:
    """Every test that a node can make: whether a row's cell of `feature` is in range(`start`, `stop`), or with `nulls`
    is null's. They are "below a cut", with or without null; "equal to a category"; and "null"."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.offsets = np.cumsum([0, *(feature.width for feature in features)])
        """Where the cells of each feature begin when all are laid end to end, and last their number."""
        tests = []
        for position, feature in enumerate(features):
            stops = np.arange(1, len(feature.values) + 1)
            kinds = [(0, stops, 0), (0, stops, 1)] if feature.ordered else [(stops - 1, stops, 0)]
            tests += [np.array(np.broadcast_arrays(position, *kind)) for kind in (*kinds, (0, [0], 1))]
        self.feature, self.start, self.stop, self.nulls = np.hstack(tests)

    def __len__(self) -> int:
        return len(self.feature)

    def sides(self, totals: NDArray[Any]) -> NDArray[Any]:
        """From one node's totals by class and cell, those that pass and fail: by class, side and candidate."""
        before = np.hstack([np.zeros_like(totals[:, :1]), totals.cumsum(axis=1)])
        first, end = self.offsets[self.feature], self.offsets[self.feature + 1]
        ends = first, first + self.start, first + self.stop, end - self.nulls, end
        first, start, stop, null, end = (before.take(at, axis=1) for at in ends)
        passed = stop - start + end - null
        return np.stack([passed, end - first - passed], axis=1)


class Router:
    """Takes rows down a tree."""

    def __init__(self, candidates: Candidates, splits: Positions) -> None:
        self.depth = len(splits).bit_length()
        self._tested, widths = candidates.feature[splits], np.diff(candidates.offsets)
        start, stop, nulls = (part[splits, None] for part in (candidates.start, candidates.stop, candidates.nulls))
        cell = np.arange(widths.max())
        passes = (start <= cell) & (cell < stop) | (nulls == 1) & (cell == widths[self._tested, None] - 1)
        self._children = (2 * np.arange(len(splits))[:, None] + 2 - passes).astype(np.int16)

    def descend(self, cells: NDArray[Any], nodes: NDArray[Any]) -> NDArray[Any]:
        """The node that each row goes to next. `cells` are by feature and row."""
        nodes = nodes.astype(np.int64)
        places = (self._tested * len(nodes)).take(nodes, mode="clip")
        places += np.arange(len(nodes))
        nodes *= self._children.shape[1]
        nodes += cells.take(places, mode="clip")
        return np.asarray(self._children.take(nodes, mode="clip"))


class LeafCells(Measure):
    """The weight of rows in some `leaves` of the tree `splits`: by leaf, group and cell, features end to end."""

    features: tuple[Feature, ...]
    splits: pa.Array
    leaves: pa.Array
    """Distinct nodes."""
    steps: int
