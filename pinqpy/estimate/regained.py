"""Tables of people who were weighted down, scaled up by what that took. All of it is post-processing."""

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
    """Of all rows, by line of cells and then by answer."""
    slopes: Floats
    """What one more row in each of those cells adds to its answer."""
    ends: tuple[float, float] = (-np.inf, np.inf)

    @property
    def clipped(self) -> float:
        return self.lost

    def interval(self, confidence: float) -> Interval:
        swings = SharedTail(self.tail, self.shares.ravel()).doubts(confidence, self.noise)
        swings = swings.reshape(2, *self.shares.shape)
        moves = (abs(self.slopes) * np.where(self.slopes > 0, swings, swings[::-1])).sum(axis=1)
        down, up = widened(abs(np.array(self.scaled.interval(confidence)) - self.values), moves)
        return np.maximum(self.values - down, self.ends[0]), np.minimum(self.values + up, self.ends[1])
