"""A quantile's interval: the radius that is sure to hold it, narrowed where rows fill that radius evenly.

The error in rank is known, and the radius spans a known number of ranks. So where the density is even, the error in
value follows. Ties and gaps leave bins empty: a lower fill widens the interval, and a low one keeps the whole radius.
"""

from dataclasses import dataclass
from math import inf, log1p

import numpy as np

from pinqpy.estimate.answers import Estimate, Floats, Interval
from pinqpy.mechanisms.quantiles.intervals import CONFIDENCE, FULL
from pinqpy.mechanisms.quantiles.scale import Cells, Scale
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS


@dataclass(frozen=True, eq=False)
class Quantile(Estimate):
    scale: Scale
    bounds: tuple[float, float]
    """What the ends of the scale stand for: infinite where nobody knows a bound."""
    crowds: Floats
    """About how many people a full bin holds."""
    points: Cells
    radii: Cells
    fills: Cells
    """Just before each answer, just after it, and in its whole radius."""
    errors: Floats
    """The scale of each error in rank, as a share of the ranks on one side of a full radius."""
    shifts: Floats
    """As such a share too: how far weighting people down may have moved each quantile."""

    def interval(self, confidence: float) -> Interval:
        """Beyond the confidence of a radius, only the bounds are sure."""
        if confidence > CONFIDENCE:
            return np.full_like(self.values, self.bounds[0]), np.full_like(self.values, self.bounds[1])
        # By chance alone, smooth data with n people a bin fills about 1 − 0.4/√n.
        before, after, whole = self.fills / FULL
        even = (np.minimum(before, after) >= 0.4) & (whole >= 0.8 - 0.4 / np.sqrt(self.crowds.clip(min=4)))
        shares = np.where(even, (-log1p(-confidence) * self.errors / whole.clip(0.1, 1)).clip(max=1), 1)
        radii = np.ceil(self.radii * (shares + self.shifts)).clip(max=2**62).astype(np.int64)
        ends = np.array([self.points - radii, self.points + radii]) >> SHARE_BITS
        first, last = self.scale.cells_at(ends.clip(0, self.scale.length))
        lows, highs = self.scale.edges(first)[0], self.scale.edges(last)[1]
        if self.bounds[0] == -inf:
            lows[first == 0] = -inf
        if self.bounds[1] == inf:
            highs[last == self.scale.size - 1] = inf
        return np.where(np.isnan(self.values), np.nan, lows), np.where(np.isnan(self.values), np.nan, highs)
