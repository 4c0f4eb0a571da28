"""Quantiles of weights along a line of integer points.

The line is cut into public cells, and a row's weight is spread evenly over its cell's points. The *rank* of point x
is F(x) = Σ weight·s(x), where s(x), the share of the row's cell before x, rises from 0 to 1. So a split inside a tie
divides it in proportion.

**One quantile**, at fraction q between points a ≤ b, has penalty |F(x) − (1 − q)·F(a) − q·F(b)|. A row with weight w
between a and b, of which v is before x, adds v − q·w inside the bars. As 0 ≤ v ≤ w, the sensitivity is max(q, 1 − q)·w.

**Among few cells**, the candidates are the cells, and one from x to y has penalty max(F(x) − t, t − F(y)), where t is
the target rank above. Each of the two has that same sensitivity. Permute-and-flip then gains on the exponential
mechanism, and so does the cell that holds the quantile, whose penalty is negative.

**Many quantiles** are found by splitting at a middle one and going on in both halves (Kaplan, Schnapp and Stemmer 2022,
"Differentially Private Approximate Quantiles"). A split that costs c, and sees a share f of the most weight that a
person can change, loses at most f·c (of ρ, f²·c). Any weight lies on one path of splits, whose costs add up to no more
than the whole. So whatever the outcomes, the losses add up to at most the cost times the share of weight changed in all
groups. A sum that holds on every path is enough: see `cost.py`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from pinqpy.integers import Ints, add, multiply, narrow, widen
from pinqpy.mechanisms import selection
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.mechanisms.quantiles.rejection import SLOPE, Choices, tick_for
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.entropy import Coins

SHARE_BITS = 20
"""Shares of a cell are counted in steps of 2**−SHARE_BITS, and so ranks in such steps of weight."""

_BITS = np.arange(0, 63, 2)  # each piece of an envelope is four times as long as the one before,
_OFFSETS = (1 << _BITS) // 3  # and starts this far from the centre


class Places(NamedTuple):
    """Where some points fall, each in a cell or a block of cells, or else in a gap of no weight."""

    before: Ints
    """The rank at which it starts."""
    weight: Ints
    share: Ints
    settled: Coins
    """Whether it is known how the weight lies. If not, `share` means nothing."""

    @property
    def ranks(self) -> Ints:
        return np.asarray(self.before + self.weight * self.share)

    @property
    def after(self) -> Ints:
        return np.asarray(self.before + (self.weight << SHARE_BITS))


class Line(Protocol):
    """Each group's weights along the points from 0 to `end` ≤ 2**61."""

    end: int

    def total(self, groups: Ints) -> Ints:
        """F(end)."""

    def locate(self, groups: Ints, points: Ints, settle: bool) -> Places:
        """The places of points. With `settle`, all are settled."""

    def guess(self, groups: Ints, ranks: Ints) -> Ints:
        """About the first point of at least each rank. This bears on speed alone."""


@dataclass(frozen=True)
class Split:
    """The search for quantile `index`, between the answers `below` and `above`: −1 and the count stand for the ends."""

    index: int
    below: int
    above: int
    fraction: Fraction
    """Of the weight between the two."""
    tick: int


class Splitting:
    """The mechanism for sorted, distinct `fractions`, where a row weighs `steps` and a person `bound` rows."""

    def __init__(self, fractions: Sequence[Fraction], steps: int, bound: int, cost: Cost) -> None:
        self.fractions, self._cost = fractions, cost
        self._row = steps << SHARE_BITS
        self._person = bound * self._row
        self.splits = list(self._plan(-1, len(fractions), cost))

    def _plan(self, below: int, above: int, cost: Cost) -> Iterator[Split]:
        """The splits between two answers, parents first. No path through them costs more than `cost`."""
        if not (count := above - below - 1):
            return
        low = self.fractions[below] if below >= 0 else 0
        high = self.fractions[above] if above < len(self.fractions) else 1
        middles = (below + above) // 2, (below + above + 1) // 2
        index = min(middles, key=lambda index: abs(2 * self.fractions[index] - low - high))
        fraction, own = (self.fractions[index] - low) / (high - low), Fraction(1, count.bit_length())
        yield Split(index, below, above, fraction, tick_for(max(fraction, 1 - fraction) * self._person, cost * own))
        yield from self._plan(below, index, cost * (1 - own))
        yield from self._plan(index, above, cost * (1 - own))

    def error_scales(self) -> list[float]:
        """About the scale, in rows, of each quantile's Laplace-shaped error in rank where values are evenly spread."""
        scales = {-1: 0.0, len(self.fractions): 0.0}
        for split in self.splits:
            inherited = (1 - split.fraction) * scales[split.below] + split.fraction * scales[split.above]
            scales[split.index] = math.hypot(split.tick / SLOPE / self._row, inherited)
        return [scales[index] for index in range(len(self.fractions))]

    def points(self, line: Line, groups: Ints) -> Ints:
        """The answers, by [fraction][group]."""
        points = {-1: np.zeros_like(groups), len(self.fractions): np.full_like(groups, line.end)}
        for split in self.splits:
            points[split.index] = self._split(line, groups, points[split.below], points[split.above], split)
        return np.array([points[index] for index in range(len(self.fractions))])

    def among_cells(self, line: Line, groups: Ints, edges: Ints) -> Ints:
        """As `points`, for one fraction and a cost in ε: the middle of one of the cells between `edges`."""
        [fraction] = self.fractions
        ranks = line.locate(groups[:, None], edges, settle=True).ranks
        excess = add(multiply(ranks, fraction.denominator), -self._targets(ranks[:, :1], ranks[:, -1:], fraction))
        unit = math.ceil(2 * max(fraction, 1 - fraction) * self._person * fraction.denominator / self._cost.epsilon)
        chosen = selection.permute_and_flip(np.maximum(excess[:, :-1], -excess[:, 1:]), unit)
        return np.array([(edges[chosen] + edges[chosen + 1]) // 2])

    def _targets(self, low: Ints, high: Ints, fraction: Fraction) -> Ints:
        """The ranks at a fraction of the way from `low` to `high`, times its denominator."""
        num, den = fraction.as_integer_ratio()
        # The least and the greatest value lie half a row inside the ends. At q = 0 a row raises the rank by at most
        # its weight, and the shift too, so their difference moves by no more. The same goes for q = 1, from above.
        shift = ((num == 0) - (num == den)) * np.minimum(high - low, self._row // 2)
        return add(add(multiply(low, den - num), multiply(high, num)), shift)

    def _split(self, line: Line, groups: Ints, first: Ints, last: Ints, split: Split) -> Ints:
        low, high = line.locate(groups, np.array([first, last]), settle=True).ranks
        targets, den = self._targets(low, high, split.fraction), split.fraction.denominator
        wide = widen(targets, den)
        under, over = narrow(wide // den), narrow(-(-wide // den))

        def penalties(at: Ints, points: Ints) -> Ints:
            ranks = line.locate(groups[at], points, settle=True).ranks
            return np.abs(add(multiply(ranks, den), -targets[at]))

        def envelope(at: Ints) -> tuple[Ints, Ints]:
            # F rises, so the inner end of a piece bounds its penalties. And a piece is no longer than three times those
            # inside it and one point, so a steady share of proposals is accepted, however the weight lies.
            centres = line.guess(groups[at], over[at]).clip(first[at], last[at])[:, None]
            rights, lefts = centres + _OFFSETS, centres - 1 - _OFFSETS
            right, left = (line.locate(groups[at, None], ends.clip(0, line.end), False) for ends in (rights, lefts))
            excess = np.where(right.settled, right.ranks, right.before) - over[at, None]
            shortfall = under[at, None] - np.where(left.settled, left.ranks, left.after)
            return np.hstack([rights, lefts + 1 - (1 << _BITS)]), np.hstack([excess, shortfall])

        return rejection.choose(Choices(first, last, penalties, den, split.tick, np.tile(_BITS, 2), envelope))
