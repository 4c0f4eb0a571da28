"""Counts of people who were weighted down, scaled up by what that took. All of it is post-processing."""

from dataclasses import dataclass

import numpy as np

from pinqpy.estimate.answers import Estimate, Floats, Interval
from pinqpy.estimate.ladders import Tail
from pinqpy.estimate.unbounded import SharedTail, widened
from pinqpy.privacy.noise import Noise


@dataclass(frozen=True, eq=False)
class Regained(Estimate):
    """Its intervals also allow for doubt about how many rows were taken, and from which cells."""

    scaled: Estimate
    noise: Noise
    tail: Tail
    lost: float
    """The share of all rows that was taken."""
    shares: Floats
    """Each count's, of all rows."""

    @property
    def clipped(self) -> float:
        return self.lost

    def interval(self, confidence: float) -> Interval:
        swings = SharedTail(self.tail, self.shares).doubts(confidence, self.noise)
        down, up = widened(abs(np.array(self.scaled.interval(confidence)) - self.values), swings)
        return self.values - down, self.values + up
