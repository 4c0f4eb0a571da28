"""The public scale on which quantiles are sought."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.expressions.node import Node

Cells = NDArray[np.int64]
Floats = NDArray[np.float64]

LENGTH_BITS = 41
"""A scale is shorter than 2**LENGTH_BITS."""

_KEPT, _DROPPED = 32, 20  # of a float's 52 bits of mantissa
_EVEN = 350 << _KEPT  # the length that is spread evenly between the bounds: as much as 350 octaves have


def _leading_bits(magnitudes: Floats, least: float) -> Cells:
    """Rises from 0 with floats from `least` up, by 2**_KEPT in each octave. Overwrites its argument."""
    bits = magnitudes.view(np.int64)
    bits -= np.float64(least).view(np.int64)
    bits >>= _DROPPED
    return bits


class Scale(Node):
    """Cuts low < high into fewer than 2**39 cells, in order, and gives each a length.

    Cells widen in step with their distance from the *anchor*, the point of the bounds nearest zero, so they tell apart
    about nine digits of it. Within the *knee* they are all as wide: on a `whole` scale, one integer.
    """

    low: Any
    high: Any
    whole: bool

    @cached_property
    def _anchor(self) -> Any:
        return min(max(0, self.low), self.high)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return float(self.low - self._anchor), float(self.high - self._anchor)

    @cached_property
    def _extent(self) -> float:
        return max(map(abs, self._ends))

    @cached_property
    def _knee(self) -> float:
        """Far inside the bounds and below everyday numbers, as far as 128 octaves in all allow."""
        if self.whole:
            return 2.0**_KEPT
        top = math.frexp(self._extent)[1]
        return 2.0 ** max(min(top - 12, -8), top - (64 if all(self._ends) else 128), -1022)

    @cached_property
    def _anchor_cell(self) -> int:
        return int(self._count(np.array([abs(self._ends[0])]))[0])

    @cached_property
    def size(self) -> int:
        """The number of cells."""
        return self._anchor_cell + int(self._count(np.array([self._ends[1]]))[0]) + 1

    @cached_property
    def bits(self) -> int:
        return (self.size - 1).bit_length()

    def _count(self, distances: Floats) -> Cells:
        """How many cells from the anchor's these distances are. Overwrites its argument."""
        distances += self._knee
        return _leading_bits(distances, self._knee)

    def _distance(self, counts: Cells) -> Floats:
        """The least distance that is so many cells from the anchor's."""
        return ((counts << _DROPPED) + np.float64(self._knee).view(np.int64)).view(np.float64) - self._knee

    def cells(self, values: NDArray[Any]) -> Cells:
        """The cell of each number, after clamping. None is NaN, and they are int64 on a whole scale."""
        offsets = values.clip(self.low, self.high)  # a copy, so the rest works in place
        if self.whole and self._extent < 2**_KEPT:
            offsets -= self.low
            return offsets
        if self._anchor:
            offsets -= self._anchor
        offsets = offsets.astype(np.float64, copy=False)
        if not self._anchor_cell:
            return self._count(np.abs(offsets, out=offsets))
        signs = offsets.view(np.int64) >> 63  # −1 or 0
        cells = self._count(np.abs(offsets, out=offsets))
        cells ^= signs
        cells -= signs
        cells += self._anchor_cell
        return cells

    def starts(self, cells: Cells) -> Cells:
        """The total length of the cells before each of these, from 0 to `size`. No cell is shorter than 1.

        Length is a quantile's prior. Most of it is uniform between the bounds. The rest is uniform in the logarithm of
        the distance from the anchor, so that bounds a million times too wide cost a few ranks and no more.
        """
        return self._marks(cells) - self._first_mark

    @cached_property
    def _first_mark(self) -> int:
        return int(self._marks(np.zeros(1, np.int64))[0])

    @cached_property
    def length(self) -> int:
        return int(self.starts(np.array([self.size]))[0])

    def _marks(self, cells: Cells) -> Cells:
        # Each step keeps order, rounding included, and `cells` itself makes the sum rise strictly.
        counts = cells - self._anchor_cell
        distances, signs = self._distance(np.abs(counts)), np.sign(counts)
        span = self._ends[1] / self._extent - self._ends[0] / self._extent + self.whole / self._extent
        even = (np.minimum(distances, self._extent + self.whole) / self._extent * (_EVEN / span)).astype(np.int64)
        if self.whole:  # elsewhere the cells themselves are logarithmic
            even += _leading_bits(distances + 1, 1.0) >> 1
        return np.asarray(cells + signs * even)

    def cells_at(self, lengths: Cells) -> Cells:
        """The cells that lie so far along, by bisection."""
        cells, marks = np.zeros_like(lengths), lengths + self._first_mark
        for bit in reversed(range(self.bits)):
            further = np.minimum(cells + (1 << bit), self.size - 1)
            cells = np.where(self._marks(further) <= marks, further, cells)
        return cells

    def edges(self, cells: Cells) -> tuple[Floats, Floats]:
        """Ends between which all the numbers of each cell lie."""
        counts = cells - self._anchor_cell
        near, far = self._distance(np.abs(counts)), self._distance(np.abs(counts) + 1) - self.whole
        lows, highs = np.where(counts > 0, near, -far), np.where(counts < 0, -near, far)
        anchor, low, high = float(self._anchor), float(self.low), float(self.high)
        return (lows.clip(*self._ends) + anchor).clip(low, high), (highs.clip(*self._ends) + anchor).clip(low, high)

    def values(self, cells: Cells) -> Floats:
        """A number in each cell: the roundest, since that is what tied rows tend to hold."""
        lows, highs = self.edges(cells)
        values = lows
        with np.errstate(all="ignore"):  # what overflows, or has no width, fails the comparison
            digits = np.floor(-np.log10(highs - lows))
            for places in (digits + 1, digits):
                up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
                rounded = np.rint((lows / 2 + highs / 2) * up / down) * down / up
                values = np.where((lows <= rounded) & (rounded <= highs), rounded, values)
        return values + 0.0  # never −0.0
