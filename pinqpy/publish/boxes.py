"""Reads the methods that list boxes of cells: a partition's leaves, and the cells that a filter or a sample kept."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import log, prod
from statistics import NormalDist
from typing import Any

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Floats, Interval
from pinqpy.mechanisms.histograms.axes import Positions
from pinqpy.publish.grids import running
from pinqpy.publish.job import Design
from pinqpy.publish.slices import Slices, crossed

MAX_OVERLAPS = 30_000_000


@dataclass(frozen=True)
class Overlaps:
    """Each pair of a box and an answer that meet, and the share of the box that lies in the answer's cells."""

    boxes: Positions
    answers: Positions
    shares: Floats
    size: int

    def prorated(self, values: Floats) -> Floats:
        return self._sum(values, self.shares)

    def inside(self, values: Floats) -> Floats:
        return self._sum(values, self.shares == 1)

    def touching(self, values: Floats) -> Floats:
        return self._sum(values, 1)

    def _sum(self, values: Floats, weights: Any) -> Floats:
        return np.bincount(self.answers, values[self.boxes] * weights, self.size).astype(np.float64)


class Boxes(ABC):
    def __init__(self, shape: Sequence[int], design: Design, noisy: Floats, first: Positions, last: Positions) -> None:
        self._starts = np.array(np.unravel_index(first, shape))
        self._stops = np.array(np.unravel_index(last, shape)) + 1
        if (self._starts >= self._stops).any():
            raise ValueError("a box ends before it starts")
        self._cells, self._design, self._noisy, self._ones = prod(shape), design, noisy, np.ones(len(noisy))

    def boxes(self, at: Any = slice(None)) -> tuple[Any, Any]:
        return self._starts[:, at], self._stops[:, at]

    @property
    def counts(self) -> Floats:
        return self._noisy

    def estimate(self, slices: Sequence[Slices]) -> Floats:
        return self._overlaps(slices).prorated(self.counts)

    @abstractmethod
    def interval(self, slices: Sequence[Slices], confidence: float) -> Interval: ...

    def _overlaps(self, slices: Sequence[Slices]) -> Overlaps:
        boxes, answers, shares = np.arange(len(self._noisy)), np.zeros(len(self._noisy), np.int64), self._ones
        for part, starts, stops in zip(slices, self._starts, self._stops, strict=True):
            if len(part.starts) == 1:
                at: Any = 0
            else:
                first = part.stops.searchsorted(starts[boxes], side="right")
                many = np.maximum(part.starts.searchsorted(stops[boxes]) - first, 0)
                if many.sum() > MAX_OVERLAPS:
                    raise QueryError("These bins cut the histogram's boxes into too many pieces. Ask for wider bins.")
                at = np.arange(many.sum()) + (first + many - many.cumsum()).repeat(many)
                boxes, answers, shares = boxes.repeat(many), answers.repeat(many), shares.repeat(many)
                answers = answers * len(part.starts) + at
            low, high = starts[boxes], stops[boxes]
            if part.chosen is None:
                met = np.minimum(high, part.stops[at]) - np.maximum(low, part.starts[at])
            else:
                chosen = running(part.chosen.astype(np.float64))
                met = chosen[high] - chosen[low]
            shares = shares * (met / (high - low))
            boxes, answers, shares = boxes[met > 0], answers[met > 0], shares[met > 0]
        return Overlaps(boxes, answers, shares, prod(len(part.starts) for part in slices))


class Partition(Boxes):
    def interval(self, slices: Sequence[Slices], confidence: float) -> Interval:
        """Nothing says where in a box its rows are, so one that is cut may have none of them inside, or all."""
        overlaps, margin = self._overlaps(slices), self._design.noise.margins
        return (
            overlaps.inside(self._noisy) - margin(overlaps.inside(self._ones), confidence),
            overlaps.touching(self._noisy) + margin(overlaps.touching(self._ones), confidence),
        )


class Filtered(Boxes):
    def interval(self, slices: Sequence[Slices], confidence: float) -> Interval:
        """From the cells that are surely not empty, up to all that the filter can have hidden."""
        design, overlaps, miss = self._design, self._overlaps(slices), 1 - confidence
        sure = (self._noisy >= design.noise.cutoff(miss / 4 / self._cells)).astype(np.float64)

        def least(total: Floats, count: Floats) -> Floats:
            return np.maximum(total - design.noise.margins(count, 1 - miss / 4), 0)

        # The rest of the histogram holds some of the total. And with v its noisy count, a cell has max(v, threshold)
        # less its noise, at most.
        elsewhere = least(*(values.sum() - overlaps.touching(values) for values in (self._noisy * sure, sure)))
        by_total = design.total + (design.total_noise or design.noise).margins(1, 1 - miss / 2) - elsewhere
        cells = crossed([part.outer().bins() for part in slices])
        by_cell = cells * design.threshold + overlaps.touching(self._noisy - design.threshold)
        by_cell += design.noise.margins(cells, 1 - miss / 4)
        return least(overlaps.inside(self._noisy * sure), overlaps.inside(sure)), np.minimum(by_total, by_cell)


class Sampled(Boxes):
    @property
    def counts(self) -> Floats:
        """A value below the threshold stands for those like it that were dropped, which leaves sums unbiased."""
        return np.sign(self._noisy) * np.maximum(abs(self._noisy), self._design.threshold)

    def interval(self, slices: Sequence[Slices], confidence: float) -> Interval:
        overlaps, noise, counts = self._overlaps(slices), self._design.noise, self.counts
        threshold, miss = self._design.threshold, 1 - confidence
        # Horvitz and Thompson's estimate of the variance of sampling. It is 0 where nothing small was drawn, and so
        # the last term allows for as many drawn cells as a Poisson count of 0 does.
        variances = threshold * np.maximum(threshold - abs(self._noisy), 0)
        unseen = (threshold - noise.grain) * log(2 / miss)

        def margin(variance: Floats, cells: Floats) -> Floats:
            sampling = NormalDist().inv_cdf(1 - miss / 2) * np.sqrt(variance)
            return np.asarray(np.hypot(noise.margins(cells, confidence), sampling) + unseen * (cells > 0))

        inner, outer = (crossed([side(part).bins() for part in slices]) for side in (Slices.inner, Slices.outer))
        return (
            overlaps.inside(counts) - margin(overlaps.inside(variances), inner),
            overlaps.touching(counts) + margin(overlaps.touching(variances), outer),
        )
