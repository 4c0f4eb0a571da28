"""The cells of one column, the bins into which a model merges them, and values drawn from those.

A column of keys has a cell for each, one for other values and one for null. An ordered column has one between each two
edges, and one for null; values beyond the edges are in the outer cells.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Floats
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import DATE, FLOAT, TIMESTAMP, logical, matching
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.kinds import DAY, LIMITS
from pinqpy.mechanisms.histograms.axes import ORDERED, rising
from pinqpy.mechanisms.trees.features import Feature
from pinqpy.publish.synthesis.types import restored, stored_type

Mask = NDArray[np.bool_]
MOST_DECIMALS = 4


class ColumnCells(Node):
    name: str
    values: pa.Array
    """Keys, without null; or edges."""
    ordered: bool
    single: bool = False
    """Whether the column holds 32-bit floats."""
    decimals: int | None = None
    """The most that its floats have, if they are few. 0 for timestamps that are all at midnight."""
    stored: str = ""
    """As in `Field`."""

    def check(self) -> None:
        """Cells can come from a file or a request."""
        values = self.values
        if self.ordered and not (values.type in ORDERED and len(values) > 1 and rising(numbers(values))):
            raise ValueError("a column's edges do not rise")
        if self.decimals not in (None, *range(MOST_DECIMALS + 1)):
            raise ValueError("a column has too many decimals")
        if self.stored and logical(stored_type(self.stored)) != values.type:
            raise ValueError("a column's values are not of its type")

    @property
    def feature(self) -> Feature:
        return Feature(Column(self.name), self.values[1:-1] if self.ordered else self.values, self.ordered, self.single)

    @property
    def valued(self) -> int:
        """How many cells have values. The rest come last, and are drawn as null."""
        return len(self.values) - self.ordered

    @cached_property
    def firsts(self) -> matching.KeyList:
        """The first value of each cell. A server's slot allows for hashing long keys a few times, not for each rule."""
        return matching.KeyList(self.values[: self.valued])

    @property
    def width(self) -> int:
        return self.valued + (1 if self.ordered else 2)

    @property
    def may_be_rounded(self) -> bool:
        return self.ordered and self.values.type in (FLOAT, TIMESTAMP)

    @property
    def units(self) -> NDArray[Any]:
        """The edges as they are stored; or with `decimals`, rounded up to a number of last digits or of days."""
        edges = np.asarray(numbers(self.values))
        if self.decimals is None or self.values.type != FLOAT:
            return edges if self.decimals is None else -(-edges // DAY)
        nearest = np.round(edges * 10**self.decimals)
        return np.asarray(nearest + ((nearest / 10**self.decimals).astype(self._floats) < edges))

    @property
    def _floats(self) -> Any:
        return np.float32 if self.single else np.float64

    def draw(self, cells: NDArray[Any], random: np.random.Generator) -> pa.Array:
        """Values that are spread evenly over these cells."""
        known, kind = cells < self.valued, self.values.type
        if not self.ordered:
            values = self.values.take(pa.array(cells, mask=~known))
            return values.cast(pa.float32()) if self.single else values
        edges = self.units
        starts, stops = edges[:-1].take(cells, mode="clip"), edges[1:].take(cells, mode="clip")
        if kind == DATE:  # no edge can follow 9999-12-31, which stands for "no end", so it is in the cell of the 30th
            starts = starts + (starts == LIMITS[DATE][1] - 1)
        if kind != FLOAT:
            unit = 1 if self.decimals is None else DAY
            return wrap(random.integers(starts, np.maximum(stops, starts + 1)) * unit, kind, known)
        drawn, floats = starts + random.random(len(cells)) * (stops - starts), self._floats
        if self.decimals is None:
            drawn = np.minimum(drawn.astype(floats), np.nextafter(stops.astype(floats), floats(-np.inf)))
        else:  # adding 0 turns −0 into 0
            drawn = (np.minimum(np.floor(drawn), stops - 1) / 10**self.decimals + 0).astype(floats)
        return pa.array(drawn, mask=~known)


class Among(Node):
    """Some values of a column: keys, with or without null; or if `ranged` two ends, where null is no end."""

    name: str
    values: pa.Array
    ranged: bool

    def holds(self, cells: ColumnCells) -> Mask:
        """For each cell. An ordered column has an edge at each end, so a cell goes by its first value."""
        firsts, holds = cells.values[: cells.valued], np.ones(cells.width, bool)
        holds[cells.valued :] = not self.ranged and bool(self.values.null_count)
        if not self.ranged:
            holds[: cells.valued] = False
            holds[numbers(cells.firsts.positions(self.values).drop_null())] = True
        for test, end in zip((pc.greater_equal, pc.less), self.values if self.ranged else (), strict=False):
            holds[: cells.valued] &= test(firsts, end).fill_null(True).to_numpy(zero_copy_only=False)
        return holds


@dataclass(frozen=True, eq=False)
class Binning:
    """The model knows bins alone. Within its bin, a row's cell is independent of the other columns."""

    cells: ColumnCells
    bins: NDArray[np.int64]
    """Of each cell."""
    shares: Floats
    """Of each cell, in its bin."""

    @property
    def size(self) -> int:
        return int(self.bins.max()) + 1

    def draw(self, bins: NDArray[Any], random: np.random.Generator) -> pa.Array:
        cells = np.zeros(len(bins), np.int64)
        rows, ends = bins.argsort(kind="stable"), np.bincount(bins, minlength=self.size).cumsum()
        for position, own in enumerate(np.split(rows, ends[:-1])):
            [members] = np.nonzero((self.bins == position) & (self.shares > 0))
            evenly = (random.permutation(len(own)) + random.random()) / max(len(own), 1)
            cells[own] = members[self.shares[members].cumsum()[:-1].searchsorted(evenly, "right")]
        return restored(self.cells.draw(cells, random), self.cells.stored)
