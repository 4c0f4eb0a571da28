"""Estimates of exact values, from totals that were clipped where the query chose. All of it is post-processing.

Parts are measured with independent noise, so the distances to the ends of their intervals add up as squares.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pinqpy.estimate.answers import Estimate, Floats, Interval, most_clipped
from pinqpy.estimate.estimates import whole_numbers
from pinqpy.estimate.ladders import Tail
from pinqpy.estimate.noise import NoiseModel
from pinqpy.privacy.noise import Noise


@dataclass(frozen=True)
class SharedTail:
    """A tail that was measured for all groups together, and each group's share of it."""

    tail: Tail
    shares: Floats
    negative: bool = False
    among: Floats | None = None
    """How many groups like it each one is among, if these are not all the groups."""

    @property
    def size(self) -> float:
        return self.tail.at(0.5)

    def swings(self, confidence: float, stds: float) -> tuple[Floats, Floats]:
        """How far each group's part may lie below and above its estimate, where the margin is so many `stds`.

        Besides the doubt about the whole tail, its people may favour some groups, and are few enough to fall unevenly.
        """
        shares, size = self.shares, self.size
        least, most = self.tail.at((1 - confidence) / 2), self.tail.at((1 + confidence) / 2)
        likely, utmost, uneven = max(size, 0), max(most, 0), stds * np.sqrt(shares * (1 - shares))
        among = len(shares) if self.among is None else self.among
        lumps, favoured = 0.9 * uneven * self.tail.lumps, 0.45 * uneven * (likely + utmost) / among**0.5
        less = np.minimum(shares * likely, np.hypot(lumps, 0.33 * stds * shares * (1 - shares) * likely))
        more = np.minimum((1 - shares) * utmost, np.hypot(lumps, favoured))
        down, up = np.hypot(shares * (size - least), less), np.hypot(shares * (most - size), more)
        return (up, down) if self.negative else (down, up)

    def doubts(self, confidence: float, noise: Noise) -> Floats:
        """`swings`, with the noise on the part of the tail that was seen."""
        stds = NoiseModel(noise, 1, 0).margin(confidence)
        return np.asarray(np.hypot(self.swings(confidence, stds), stds * self.shares * self.tail.std))


def widened(margins: Floats, doubts: Floats) -> Floats:
    """Doubt about a tail is far from normal, so it adds to the noise by more than as a square."""
    return np.asarray((margins**1.4 + doubts**1.4) ** (1 / 1.4))


@dataclass(frozen=True, eq=False)
class Restored(Estimate):
    """Clipped totals by group, with what was clipped added back."""

    noise: Noise
    std: float
    """Of each group's clipped total."""
    tails: tuple[SharedTail, ...]
    kept: float
    """The size of all that was not clipped."""
    endless: tuple[bool, bool] = (False, False)
    """Whether nothing is known of how much was clipped, above zero and below it."""

    @classmethod
    def of(cls, clipped: Floats, noise: Noise, std: float, tails: list[SharedTail], kept: float) -> Self:
        values = clipped + sum(own.shares * own.size * (-1 if own.negative else 1) for own in tails)
        return cls(values, noise, std, tuple(tails), kept)

    @property
    def lost(self) -> float:
        return sum((max(own.size, 0.0) for own in self.tails), 0.0)

    @property
    def clipped(self) -> float | None:
        return None if any(self.endless) else self.lost and self.lost / (self.lost + max(self.kept, 0))

    def interval(self, confidence: float) -> Interval:
        stds = NoiseModel(self.noise, 1, 0).margin(confidence)
        noise = stds**2 * (self.std**2 + sum((own.shares * own.tail.std) ** 2 for own in self.tails))
        swings = [own.swings(confidence, stds) for own in self.tails]
        down, up = widened(np.sqrt(noise), np.sqrt(sum(map(np.square, swings), np.zeros((2, 1)))))
        return self.values - (np.inf if self.endless[1] else down), self.values + (np.inf if self.endless[0] else up)


@dataclass(frozen=True, eq=False)
class Within(Estimate):
    """A rough number, of which no more is known than that it lies from `low` to `high`."""

    low: float
    high: float

    def interval(self, confidence: float) -> Interval:
        return np.full(len(self.values), self.low), np.full(len(self.values), self.high)


@dataclass(frozen=True, eq=False)
class Composite(Estimate):
    parts: tuple[Estimate, ...]

    @property
    def clipped(self) -> float | None:
        return most_clipped(self.parts)


@dataclass(frozen=True, eq=False)
class Whole(Composite):
    """A count, as integers."""

    @classmethod
    def of(cls, count: Estimate) -> Self:
        return cls(whole_numbers(count.values), (count,))

    def interval(self, confidence: float) -> Interval:
        lows, highs = self.parts[0].interval(confidence)
        highs = np.ceil(highs)
        return whole_numbers(np.floor(lows)), whole_numbers(highs) if np.isfinite(highs).all() else highs


@dataclass(frozen=True, eq=False)
class Recentred(Estimate):
    """A sum, from a count and the sum of the deviations from a centre."""

    count: Estimate
    deviations: Restored
    centre: float

    @classmethod
    def of(cls, count: Estimate, deviations: Restored, centre: float) -> Self:
        return cls(centre * count.values + deviations.values, count, deviations, centre)

    @property
    def clipped(self) -> float:
        centres, lost = abs(self.centre * float(self.count.values.sum())), self.deviations.lost
        whole = centres + max(self.deviations.kept, 0) + lost
        return whole and (centres * (self.count.clipped or 0) + lost) / whole

    def interval(self, confidence: float) -> Interval:
        count, deviations = self.count, self.deviations
        by_count = [self.centre * (end - count.values) for end in count.interval(confidence)] if self.centre else []
        return _spread(self.values, by_count, [end - deviations.values for end in deviations.interval(confidence)])


@dataclass(frozen=True, eq=False)
class Mean(Estimate):
    """An average that lies from `low` to `high`."""

    total: Recentred
    low: float
    high: float

    @classmethod
    def of(cls, total: Recentred, low: float, high: float) -> Self:
        return cls((total.centre + total.deviations.values / _legible(total.count)).clip(low, high), total, low, high)

    @property
    def clipped(self) -> float:
        return self.total.clipped

    def interval(self, confidence: float) -> Interval:
        # Fieller's: each shift r at which deviations − r·count, pure error at the true r, is within its margin.
        count, deviations, centre = self.total.count, self.total.deviations, self.total.centre
        (fewest, most), (least, utmost) = count.interval(confidence), deviations.interval(confidence)
        size, total = count.values, deviations.values
        fewer, more = size - fewest, most - size
        up = _fieller(total, size, utmost - total, fewer, more)
        down = _fieller(-total, size, total - least, fewer, more)
        lows, highs = np.maximum(centre - down, self.low), np.minimum(centre + up, self.high)
        return np.minimum(lows, self.values), np.maximum(highs, self.values)


@dataclass(frozen=True, eq=False)
class Variance(Composite):
    """A variance or its root, from a count, an average, and the average of ((x − centre) / unit)²."""

    centre: float
    unit: float
    span: float
    """Of the values' bounds."""
    sample: bool
    root: bool

    @classmethod
    def of(cls, parts: tuple[Estimate, ...], centre: float, unit: float, span: float, sample: bool, root: bool) -> Self:
        count, mean, squares = parts
        rough = cls(squares.values * unit**2 - (mean.values - centre) ** 2, parts, centre, unit, span, sample, root)
        return replace(rough, values=rough._in_units(rough.values, count.values))

    def interval(self, confidence: float) -> Interval:
        count, mean, squares = self.parts
        shift = (mean.values - self.centre) ** 2
        below, above = (end - self.centre for end in mean.interval(confidence))
        by_mean = [shift - np.maximum(below**2, above**2), shift - np.clip(0, below, above) ** 2]
        by_squares = [(end - squares.values) * self.unit**2 for end in squares.interval(confidence)]
        lows, highs = _spread(squares.values * self.unit**2 - shift, by_mean, by_squares)
        fewest, most = count.interval(confidence)
        return self._in_units(lows, most), self._in_units(highs, fewest)

    def _in_units(self, variance: Floats, size: Floats) -> Floats:
        variance = variance.clip(0, self.span**2 / 4) * (1 + self.sample / np.maximum(size - 1, 1))
        return np.asarray(np.sqrt(variance) if self.root else variance)


def _legible(count: Estimate) -> Floats:
    """The count, or where noise swamps it enough to keep an average near its centre."""
    return np.asarray(np.maximum(count.values, (count.values - count.interval(0.95)[0]) / 2 + 1e-9))


def _fieller(total: Floats, size: Floats, more_total: Floats, fewer: Floats, more: Floats) -> Floats:
    """The largest r with r·size − total ≤ √(more_total² + (r·swing)²), where size may be `fewer` or `more`."""
    with np.errstate(all="ignore"):
        swing = np.where(total + more_total > 0, fewer, more)
        reach = np.sqrt((more_total * size) ** 2 + swing**2 * (total**2 - more_total**2))
        ends = np.where(
            total > 0,
            (total * size + reach) / (size**2 - swing**2),
            (total**2 - more_total**2) / (total * size - reach),
        )
    return np.where((size > fewer) & np.isfinite(ends), ends, np.inf)


def _spread(values: Floats, *effects: Any) -> Interval:
    """Each effect is what the two ends of one part's interval would add."""
    downs, ups = (sum(pick(*ends) ** 2 for ends in effects if ends) for pick in (np.minimum, np.maximum))
    return values - np.sqrt(downs), values + np.sqrt(ups)
