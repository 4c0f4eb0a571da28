"""Finds the cells of an ordered column from noisy counts: its range, round edges, and the values that many share.

It reads no row. Each step takes the counts of the cells that the step before proposed.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from typing import Any, Self

import numpy as np

from pinqpy.estimate.answers import Floats
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.expressions.types.arrays import numbers
from pinqpy.privacy.measurement import Measurement
from pinqpy.publish.synthesis import edges
from pinqpy.publish.synthesis.cells import ColumnCells, Mask

Heavy = dict[tuple[Any, Any], float]
"""Noisy counts, by the ends of their cells."""

NARROWINGS = 4
"""The most counts that find edges, after the one that finds a range."""
ZOOMS = 3
ZOOM_CELLS = 4_000
MOST_POPULAR = 1_000
_PEAKS = 200
"""The most cells that one zoom divides."""
_PIECES = 48
"""About how many cells the rows are spread over, where noise allows."""
_CROWDED = 0.3
_FALSE_ALARM, _FALSE_PEAK = Fraction(1, 2_000), Fraction(1, 20)
_SURE, _SUSPECT = 2.5, 0.5
"""The standard deviations that cells beyond the known range must average, to join it and to be counted again. They grow
so fast that one false step would give absurd values."""


@dataclass(frozen=True)
class Counts:
    """A noisy marginal, in rows."""

    values: Floats
    std: float
    clear: float
    """What noise alone seldom reaches in any cell."""
    likely: float
    """A lower bar, for what a later count will check."""

    @classmethod
    def of(cls, noisy: Measurement) -> Self:
        bars = (noisy.law.cutoff(chance / noisy.values.size) - 0.5 for chance in (_FALSE_ALARM, _FALSE_PEAK))
        std = max(noisy.law.std / noisy.steps, 1e-3)
        return cls(noisy.values.astype(float) / noisy.steps, std, *(bar / noisy.steps for bar in bars))


class Search:
    def __init__(self, cells: ColumnCells, bounded: bool) -> None:
        self.cells = cells
        """Those to count next."""
        self.zoom: ColumnCells | None = None
        """Finer cells to count, while some may hide a popular value."""
        self.is_discrete = False
        """Whether the popular values are all that there are."""
        self._known = _edges(cells)[[0, -1]].tolist() if bounded else []
        """Ends of ranges that were declared or found."""
        self._declared = len(self._known)
        self._last: tuple[Any, Floats, Floats] | None = None
        self._popular: Heavy = {}
        self._peaks: Heavy = {}
        self._rows, self._noise = 0.0, 0.0

    def narrow(self, counts: Counts) -> None:
        """Leave out the outer cells that seem empty, and divide the heavy ones."""
        if self.is_crowded(counts) and (counts.values[:-1] > counts.clear).sum() <= 3:
            del self._known[self._declared :]  # the ranges that were found before are mostly empty
        values, stds = self._pooled(counts)
        first, last = self._occupied(values, stds, counts, _SUSPECT)
        start, stop = self._occupied(values, stds, counts, _SURE)
        self._known += _edges(self.cells)[[start, stop]].tolist()
        self._rows, self._noise = values[start:stop].sum(), counts.std * (stop - start) ** 0.5
        pieces = np.where(values > counts.clear, values / max(self._rows / _PIECES, 2 * counts.std), 0)
        for end in start, stop - 1:  # the rows of an outer cell may all lie near one of its edges
            pieces[end] = max(pieces[end], min(values[end] / (2 * counts.std), 6))
        kept = replace(self.cells, values=self.cells.values[first : last + 1])
        self.cells = edges.divided(kept, np.minimum(pieces, _PIECES)[first:last])

    def is_crowded(self, counts: Counts) -> bool:
        """Whether one wide cell has so many of the rows that they may fill only a sliver of it."""
        values = counts.values[:-1]
        wide = values[~edges.hold_one_value(self.cells)]
        return bool(wide.max(initial=0) > max(_CROWDED * wide.sum(), values.sum() / 8, 4 * counts.clear))

    def look_closer(self, cells: ColumnCells, counts: Counts) -> None:
        """Note the heavy cells of one value, and divide the other peaks."""
        values, ends, single = counts.values[:-1], _edges(cells).tolist(), edges.hold_one_value(cells)
        heavy = values > counts.likely
        if self._peaks:  # among many rows, cells are heavy with no value to stand out
            inside = _within(self._peaks, cells)
            heavy &= inside & (single | (values > counts.likely + 4 * np.median(values[inside])))
        peaks = [i for i in np.argsort(-values).tolist() if heavy[i] and not single[i]][:_PEAKS]
        self._popular |= {(ends[i], ends[i + 1]): values[i] for i in np.flatnonzero(heavy & single).tolist()}
        self._peaks = {(ends[i], ends[i + 1]): values[i] for i in peaks}
        self.zoom = None
        if peaks:
            coarse = edges.with_edges(cells, cells.values.type, chain([ends[0], ends[-1]], *self._peaks))
            self.zoom = edges.divided(coarse, _within(self._peaks, coarse) * (ZOOM_CELLS // len(peaks)))
            if cells.values.type == FLOAT and cells.decimals is None:
                self.zoom = edges.with_points(self.zoom, [ends[i] for i in peaks])

    def keep_popular(self) -> bool:
        """Give each popular value a cell, as narrow as was found. Returns whether they may have all the rows."""
        self._popular |= self._peaks
        commonest = sorted(self._popular, key=self._popular.__getitem__, reverse=True)[:MOST_POPULAR]
        self._popular = {own: self._popular[own] for own in commonest}
        self.cells = edges.with_cuts(self.cells, chain(*commonest))
        return bool(commonest) and sum(self._popular.values()) > 0.95 * self._rows - 3 * self._noise

    def popular(self) -> Mask:
        """For each cell with values."""
        return _within(self._popular, self.cells)

    def finish(self, counts: Counts) -> tuple[Counts, Mask]:
        """The last counts, with what the earlier ones add, and which of the cells with values may get rows."""
        if self.is_discrete:
            return counts, self.popular()
        values, stds = self._pooled(counts)
        live = np.zeros(len(values), bool)
        live[slice(*self._occupied(values, stds, counts, _SURE))] = True
        return replace(counts, values=np.append(values, counts.values[-1])), live

    def _pooled(self, counts: Counts) -> tuple[Floats, Floats]:
        """By least squares, with the last counts, each of whose cells is a run of these. And their deviations."""
        ends, values = _edges(self.cells), counts.values[:-1]
        variances = np.full(len(values), counts.std**2)
        if self._last:
            earlier_ends, earlier, doubts = self._last
            owners = earlier_ends[1:-1].searchsorted(ends[:-1], "right")
            sums, spreads = (np.bincount(owners, own, len(earlier)) for own in (values, variances))
            gains = variances / (spreads + doubts)[owners]
            values, variances = values + gains * (earlier - sums)[owners], variances * (1 - gains)
        self._last = ends, values, variances
        return values, np.sqrt(variances)

    def _occupied(self, values: Floats, stds: Floats, counts: Counts, toll: float) -> tuple[int, int]:
        """From the first clear cell to the last, and as far beyond as cells average more than their tolls."""
        lows, low, high = _edges(self.cells)[:-1], min(self._known, default=0), max(self._known, default=0)
        gains = values - stds * np.where((low <= lows) & (lows < high), 1 / 3, toll)
        [sure] = np.nonzero(values >= min(counts.clear, values.max()))
        first, last = int(sure[0]), int(sure[-1])
        if lows[first] >= 0 and self.cells.values.type in (INT, FLOAT):  # a negative age or price would be absurd
            gains[lows < min(low, 0)] = -np.inf
        before, beyond = (np.append([0], side).cumsum().argmax() for side in (gains[:first][::-1], gains[last + 1 :]))
        return first - int(before), last + 1 + int(beyond)


def _within(heavy: Heavy, cells: ColumnCells) -> Mask:
    (starts, stops), lows = np.array(sorted(heavy)).T, _edges(cells)[:-1]
    return np.asarray(starts.searchsorted(lows, "right") > stops.searchsorted(lows, "right"))


def _edges(cells: ColumnCells) -> Any:
    return np.asarray(numbers(cells.values))
