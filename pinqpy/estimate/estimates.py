"""From noisy totals to answers and their intervals. All of it is post-processing."""

from dataclasses import dataclass, replace
from math import ceil, floor
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.estimate.answers import Estimate, Floats, Interval
from pinqpy.estimate.noise import NoiseModel
from pinqpy.plan.totals import FIXED_POINT
from pinqpy.privacy.noise import Noise

_MOST = 2**61  # a count and its margin fit in int64
_LEGIBLE = 4  # standard deviations of a cell's noise


@dataclass(frozen=True, eq=False)
class Total(Estimate):
    """A sum, or a count before it is rounded."""

    error: NoiseModel

    def interval(self, confidence: float) -> Interval:
        margin = self.error.margin(confidence)
        return self.values - margin, self.values + margin


@dataclass(frozen=True, eq=False)
class Count(Estimate):
    error: NoiseModel
    weighted: bool
    """Whether the true value may be a fraction."""

    @classmethod
    def pool(cls, counts: list[Total], weighted: bool) -> Self:
        """Independent counts of the same rows, averaged by inverse variance."""
        values, error = counts[0].values, counts[0].error
        if len(counts) > 1:
            shares, error = NoiseModel.pooled([count.error for count in counts])
            values = shares @ np.stack([count.values for count in counts])
        if values.dtype.kind == "f" and (error.grain < 1 or len(counts) > 1):
            error = replace(error, parts=(*error.sources, (NoiseModel(error.noise, 12**-0.5, 0), 1.0)))  # rounding
        return cls(whole_numbers(values), error, weighted)

    def interval(self, confidence: float) -> Interval:
        half = min(self.error.margin(confidence), _MOST) + 0.5  # for the rounding
        margin = ceil(half) if self.weighted else floor(half)
        return self.values - margin, self.values + margin


@dataclass(frozen=True, eq=False)
class Survivors(Estimate):
    """Counts that are shown because they reached a threshold."""

    noise: Noise
    threshold: int

    def interval(self, confidence: float) -> Interval:
        # A true count n is too low if, *given* that it passed, it would seldom get this high. Passing only pushes the
        # noise up, so the usual upper end holds.
        # Far above the threshold, passing was all but certain, and the lower end keeps one distance.
        far = self.threshold + 2 * min(self.noise.margin(1 - (1 - confidence) / 1000), _MOST // 2) + 1
        capped = self.values.clip(max=min(far, _MOST))
        distinct = np.unique(capped)
        shown = distinct.astype(float)
        too_low, plausible = np.zeros_like(shown), shown
        for _ in range(int(shown.max(initial=0)).bit_length()):
            n = np.ceil((too_low + plausible) / 2)
            fits = self.noise.tail(shown - n) > (1 - confidence) / 2 * self.noise.tail(self.threshold - n)
            too_low, plausible = np.where(fits, too_low, n), np.where(fits, n, plausible)
        lows = whole_numbers(plausible)[distinct.searchsorted(capped)] + (self.values - capped)
        return lows, self.values + min(self.noise.margin(confidence), _MOST)


@dataclass(frozen=True)
class Cells:
    """Noisy weights, in rows, of the terms of ((1 − t) + t)**degree: one line of `weights` for each term."""

    weights: Floats
    error: NoiseModel
    """Of each weight."""

    @property
    def levels(self) -> Floats:
        return np.linspace(0, 1, len(self.weights))[:, None]

    def ratio(self, levels: Floats) -> Floats:
        """The weighted mean of the cells. One with a negative weight is taken for empty.

        Noise alone would put a tiny group at a bound, so it is topped up with weight shared out as that of all groups.
        """
        weights, std = np.maximum(self.weights, 0), self.error.std
        pooled = (
            np.maximum(self.weights.sum(axis=1, keepdims=True), 0) + std * weights.shape[1] ** 0.5 + 1 / FIXED_POINT
        )
        weights = weights + np.maximum(_LEGIBLE * std - self.weights.sum(axis=0), 0) * pooled / pooled.sum()
        weights = np.where(weights.any(axis=0), weights, 1)
        return np.asarray((levels * weights).sum(axis=0) / weights.sum(axis=0))

    def ratio_interval(self, levels: Floats, confidence: float) -> Interval:
        """Fieller's interval: each r at which Σ (level − r)·weight, pure noise at the true r, is within its margin."""
        margin, terms = self.error.margin(confidence), len(self.weights)
        size = np.maximum(self.weights.sum(axis=0), 0)
        known = size > margin * terms**0.5
        size = np.where(known, size, np.inf)
        mean, slack = (levels * self.weights).sum(axis=0) / size, (margin / size) ** 2
        middle = levels.mean(axis=0)
        lead = 1 - terms * slack
        centre = (mean - terms * slack * middle) / lead
        spread = terms * (mean - middle) ** 2 + lead * ((levels - middle) ** 2).sum(axis=0)
        half = np.sqrt(slack * spread) / lead + 1 / FIXED_POINT  # rows were rounded to the grid
        return np.where(known, centre - half, -np.inf), np.where(known, centre + half, np.inf)

    def mean_interval(self, confidence: float) -> Interval:
        lows, highs = self.ratio_interval(self.levels, confidence)
        return lows.clip(0, 1), highs.clip(0, 1)


@dataclass(frozen=True, eq=False)
class Average(Estimate):
    cells: Cells
    low: float
    high: float

    @classmethod
    def of(cls, cells: Cells, low: float, high: float) -> Self:
        return cls(_between(low, high, cells.ratio(cells.levels)), cells, low, high)

    def interval(self, confidence: float) -> Interval:
        lows, highs = (_between(self.low, self.high, t) for t in self.cells.mean_interval(confidence))
        return _around(self.values, lows, highs)


@dataclass(frozen=True, eq=False)
class Spread(Estimate):
    """A variance, or its root."""

    cells: Cells
    span: float
    sample: bool
    root: bool

    @classmethod
    def of(cls, cells: Cells, span: float, sample: bool, root: bool) -> Self:
        variance = cells.ratio(_squares_about(cells.ratio(cells.levels)))
        if sample:
            variance = variance * _bessel(cells.weights.sum(axis=0))
        spread = cls(variance, cells, span, sample, root)
        return replace(spread, values=spread._in_units(variance.clip(0, 1 / 4)))

    def interval(self, confidence: float) -> Interval:
        # At the true mean m, the variance is the mean of (t − m)², a ratio of the cells. So take that ratio's intervals
        # for all plausible m. Near the true m the ratio hardly moves, so m and the count can have very sure intervals.
        miss = 1 - confidence
        means = np.linspace(*self.cells.mean_interval(1 - miss / 20), 17)
        ends = np.array([self.cells.ratio_interval(_squares_about(mean), 1 - miss * 0.9) for mean in means])
        between = ((means[1] - means[0]) / 2) ** 2  # by how much the mean square can dip between two of the means
        lows, highs = (ends[:, 0].min(axis=0) - between).clip(0, 1 / 4), ends[:, 1].max(axis=0).clip(0, 1 / 4)
        if self.sample:
            size, margin = self.cells.weights.sum(axis=0), self.cells.error.margin(1 - miss / 20) * 3**0.5
            lows, highs = lows * _bessel(size + margin), highs * _bessel(size - margin)
        return _around(self.values, self._in_units(lows), self._in_units(highs))

    def _in_units(self, variance: Floats) -> Floats:
        return np.sqrt(variance) * self.span if self.root else variance * self.span**2


def whole_numbers(values: NDArray[Any]) -> NDArray[np.int64]:
    rounded = np.rint(values) if values.dtype.kind == "f" else values
    return np.asarray(rounded.clip(-_MOST, _MOST), dtype=np.int64)


def _squares_about(mean: Floats) -> Floats:
    """The levels of the three cells that add up to (t − mean)²."""
    return np.stack([mean**2, mean**2 - mean, (1 - mean) ** 2])


def _bessel(size: Floats) -> Floats:
    return 1 + 1 / np.maximum(size - 1, 1)


def _between(low: float, high: float, t: Floats) -> Floats:
    return (low + (high - low) * t).clip(low, high)


def _around(values: Floats, lows: Floats, highs: Floats) -> Interval:
    return np.minimum(lows, values), np.maximum(highs, values)
