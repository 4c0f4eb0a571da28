"""What a quantile's interval is made from: a radius that holds the quantile, and how evenly rows fill that radius.

**The radius** is chosen from a ladder. It has a *depth* d: by how much the weight up to its last cell exceeds q·F(end),
or the weight before its first falls short of that, whichever is less. A side that reaches the end of the line sets no
limit. Both differences have the sensitivity of a split, and so has the k-th radius's penalty,
max(T − d(k), d(k − 1) − T). Depth rises with k, so the first radius whose depth reaches the *clearance* T has no
penalty. One that misses the quantile has less than a row of depth, and so is at most 2**−_CLEARANCE times as likely.

**Fills** cut each side of the radius into equal bins, and cap each bin's weight at an equal part of T. The bins are
added up in three disjoint totals: the nearest third on each side, and the rest. So a row adds at most its weight to
those of one radius, and they get Laplace or Gaussian noise.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from pinqpy.integers import Ints, widen
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.mechanisms.quantiles.rejection import HALVING, Choices, tick_for
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Line
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate

_RADII = np.array([0, *(quarters << bits for bits in range(28, 59) for quarters in (5, 6, 7, 8))])
_ENDS = np.arange(0, len(_RADII), 4)  # the last radius of each piece of an envelope
_CLEARANCE = 14  # halvings
CONFIDENCE = 0.99
"""At most 1 − 124·2**−14, the least chance that a radius holds its quantile."""

FULL = 1000
"""The fill of a radius whose bins all reach their cap."""


class Intervals:
    """For `fractions`, where a row weighs `steps` and a person `bound` rows. The radii together cost `cost`."""

    def __init__(self, fractions: Sequence[Fraction], steps: int, bound: int, cost: Cost) -> None:
        row = steps << SHARE_BITS
        self._person = bound * row
        # Fractions are rounded outward to whole shares, and divide the cost so that one tick serves all.
        self._shares = [(math.floor(q * 2**SHARE_BITS), math.ceil(q * 2**SHARE_BITS)) for q in fractions]
        swings = [Fraction(max(2**SHARE_BITS - under, over), 2**SHARE_BITS) for under, over in self._shares]
        claims = [swing**2 if cost.rho else swing for swing in swings]
        self.tick = tick_for(swings[0] * self._person, cost * (claims[0] / sum(claims)))
        self.clearance = row + _CLEARANCE * HALVING * self.tick  # a row, for any way to interpolate
        self.horizon = 5 * self.clearance // 2
        """Depths are capped here, so that the search looks no further from its quantile."""

    def radii(self, line: Line, groups: Ints, answers: Ints) -> Ints:
        """For each answer, by [fraction][group], a radius such that the cells within it hold the quantile."""
        centres, owners = answers.ravel(), np.tile(groups, len(answers))
        weight = line.total(groups) >> SHARE_BITS
        under, over = (np.outer(shares, weight).ravel() for shares in zip(*self._shares, strict=True))

        def excesses(at: Ints, rungs: Ints, settle: bool) -> Ints:
            """The least and the most that d − T can be, by what is settled."""
            starts, stops = centres[at] - _RADII[rungs], centres[at] + _RADII[rungs]
            low, high = (line.locate(owners[at], ends.clip(0, line.end), settle) for ends in (starts, stops))
            down = under[at] - np.array([np.where(low.settled, low.before, low.after), low.before])
            up = np.array([np.where(high.settled, high.after, high.before), high.after]) - over[at]
            down, up = widen(down, 2 * self.horizon), widen(up, 2 * self.horizon)
            down[:, starts <= 0] = up[:, stops >= line.end] = self.horizon
            return np.asarray(np.minimum(down, up).clip(max=self.horizon) - self.clearance)

        def penalty(own: Ints, previous: Ints, rungs: Ints) -> Ints:
            return np.asarray(np.maximum(-own, previous * (rungs > 0)).clip(min=0))

        def penalties(at: Ints, rungs: Ints) -> Ints:
            pairs = np.array([rungs, np.maximum(rungs - 1, 0)])
            least, most = excesses(at, pairs, settle=False)
            if (unsure := penalty(most[0], least[1], rungs) != penalty(least[0], most[1], rungs)).any():
                least[:, unsure], most[:, unsure] = excesses(at[unsure], pairs[:, unsure], settle=True)
            return penalty(most[0], least[1], rungs)

        def envelope(at: Ints) -> tuple[Ints, Ints]:
            least, most = excesses(at[:, None], _ENDS, settle=False)
            return np.broadcast_to(_ENDS - 3, most.shape), penalty(most, np.roll(least, 1, axis=1), _ENDS)

        first, last = np.zeros_like(centres), np.full_like(centres, len(_RADII) - 1)
        choices = Choices(first, last, penalties, 1, self.tick, np.full_like(_ENDS, 2), envelope)
        return _RADII[rejection.choose(choices)].reshape(answers.shape)

    def fills(self, line: Line, groups: Ints, answers: Ints, radii: Ints, bins: int, cost: Cost) -> Ints:
        """Noisy fills of FULL, by [third before the answer, third after, or whole][fraction][group], for `cost` in all.

        A third of one side has so many `bins`.
        """
        edges = answers[..., None] + (radii // (3 * bins))[..., None] * np.arange(-3 * bins, 3 * bins + 1)
        weights = np.diff(line.locate(groups[:, None], edges.clip(0, line.end), settle=True).ranks)
        cap = -(-self.clearance // (3 * bins))
        thirds = np.minimum(widen(weights, cap), cap).reshape(*answers.shape, 6, bins).sum(axis=-1)
        exact = np.array([thirds[..., 2], thirds[..., 3], thirds[..., [0, 1, 4, 5]].sum(axis=-1)])
        noisy = calibrate(cost * Fraction(1, len(answers)), self._person).add_to(exact)
        before, after, rest = (noisy.astype(float) * (FULL / (bins * cap))).clip(-6 * FULL, 6 * FULL)
        return np.array([before, after, (before + after + rest) / 6]).astype(np.int64)
