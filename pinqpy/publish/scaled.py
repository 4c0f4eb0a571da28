"""Reads a histogram whose people were weighted down to a max_rows that it found, and makes up for what that took."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pinqpy.estimate.answers import Floats, Interval
from pinqpy.estimate.unbounded import SharedTail, widened
from pinqpy.privacy.noise import Noise
from pinqpy.publish.boxes import Boxes
from pinqpy.publish.grids import Grid
from pinqpy.publish.job import Shortfall
from pinqpy.publish.slices import Slices


@dataclass(frozen=True)
class Scaled:
    bounded: Grid | Boxes
    taken: Shortfall
    noise: Noise

    def boxes(self, at: Any = slice(None)) -> tuple[Any, Any]:
        return self.bounded.boxes(at)

    @property
    def counts(self) -> Floats:
        return self.bounded.counts * self.taken.scale

    def estimate(self, slices: Sequence[Slices]) -> Floats:
        return self.bounded.estimate(slices) * self.taken.scale

    def interval(self, slices: Sequence[Slices], confidence: float) -> Interval:
        scale, counts = self.taken.scale, self.bounded.estimate(slices)
        lows, highs = self.bounded.interval(slices, confidence)
        # A range that seems empty may still have a share of about its noise.
        shares = ((np.maximum(counts, 0) + 0.15 * np.maximum(highs - counts, 0)) / self.taken.kept).clip(1e-12, 1)
        tail = SharedTail(self.taken.tail, shares, among=np.maximum(1 / shares, 2))
        margins = scale * np.maximum([counts - lows, highs - counts], 0)
        down, up = widened(margins, tail.doubts(confidence, self.noise))
        return counts * scale - down, counts * scale + up


Model = Grid | Boxes | Scaled
