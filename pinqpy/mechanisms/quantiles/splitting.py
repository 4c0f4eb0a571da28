"""Quantiles of weights along a line of integer points, and intervals around them.

The line is cut into public cells, and a row's weight is spread evenly over its cell's points. The *rank* of point x
is F(x) = Σ weight·s(x), where s(x), the share of the row's cell before x, rises from 0 to 1. So a split inside a tie
divides it in proportion.

**One quantile**, at fraction q between points a ≤ b, has penalty |F(x) − (1 − q)·F(a) − q·F(b)|. A row with weight w
between a and b, of which v is before x, adds v − q·w inside the bars. As 0 ≤ v ≤ w, the sensitivity is max(q, 1 − q)·w.

**Many** are found by splitting at a middle one and going on in both halves (Kaplan, Schnapp and Stemmer 2022,
"Differentially Private Approximate Quantiles"). A split that costs c, and sees a share f of the most weight that one
person can change, loses at most f·c (of ρ, f²·c). Any weight lies on one path of splits, whose costs add up to no more
than the whole. So whatever the outcomes, the losses add up to at most the cost times the share of weight changed in all
groups. A sum that holds on every path is enough: see `cost.py`.

**An interval** is a radius around the answer, chosen from a ladder: see `_surround`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from pinqpy.integers import Ints, add, multiply, narrow, widen
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.mechanisms.quantiles.rejection import HALVING, SLOPE, Choices, tick_for
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.entropy import Coins

SHARE_BITS = 20
"""Shares of a cell are counted in steps of 2**−SHARE_BITS, and so ranks in such steps of weight."""

_BITS = np.arange(0, 63, 2)  # each piece of an envelope is four times as long as the one before,
_OFFSETS = (1 << _BITS) // 3  # and starts this far from the centre

_RADII = np.array([0, *(2**bits for bits in range(30, 62))])
_CLEARANCE = 12  # halvings
CONFIDENCE = 0.99
"""At most 1 − 32·2**−12, the least chance that an interval holds its quantile."""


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


class Quantiles:
    """The mechanism for sorted, distinct `fractions`, where a row weighs `steps` and a person `bound` rows."""

    def __init__(self, fractions: Sequence[Fraction], steps: int, bound: int, cost: Cost) -> None:
        self.fractions = fractions
        self.row = steps << SHARE_BITS
        self._person = bound * self.row
        # One quantile gives up little to its interval, and many have error to spare.
        self.interval_share = Fraction(min(max(len(fractions), 3), 10), 100)
        self.splits = list(self._plan(-1, len(fractions), cost * (1 - self.interval_share)))
        # Intervals round their fractions outward to whole shares, and divide their cost so that one tick serves all.
        self._shares = [(math.floor(q * 2**SHARE_BITS), math.ceil(q * 2**SHARE_BITS)) for q in fractions]
        swings = [Fraction(max(2**SHARE_BITS - under, over), 2**SHARE_BITS) for under, over in self._shares]
        claims = [swing**2 if cost.rho else swing for swing in swings]
        self.interval_tick = tick_for(swings[0] * self._person, cost * (self.interval_share * claims[0] / sum(claims)))
        self._clearance = self.row + _CLEARANCE * HALVING * self.interval_tick  # a row, for any way to interpolate
        self.horizon = 5 * self._clearance // 2
        """How far in rank from its quantile the search for an interval looks."""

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

    def margin(self, confidence: float) -> float:
        """About the error in rows of the worst quantile, where values are evenly spread."""
        scales = {-1: 0.0, len(self.fractions): 0.0}
        for split in self.splits:
            inherited = (1 - split.fraction) * scales[split.below] + split.fraction * scales[split.above]
            scales[split.index] = math.hypot(split.tick / SLOPE / self.row, inherited)
        return -math.log1p(-confidence) * max(scales.values())

    def release(self, line: Line, groups: Ints) -> Ints:
        """Points, by [low end, answer or high end][fraction][group]."""
        points = {-1: np.zeros_like(groups), len(self.fractions): np.full_like(groups, line.end)}
        for split in self.splits:
            points[split.index] = self._split(line, groups, points[split.below], points[split.above], split)
        answers = np.array([points[index] for index in range(len(self.fractions))])
        radii = self._surround(line, groups, answers)
        return np.array([answers - radii, answers, answers + radii]).clip(0, line.end)

    def _split(self, line: Line, groups: Ints, first: Ints, last: Ints, split: Split) -> Ints:
        num, den = split.fraction.as_integer_ratio()
        low, high = line.locate(groups, np.array([first, last]), settle=True).ranks
        # The least and the greatest value lie half a row inside the ends. At q = 0 a row raises the rank by at most
        # its weight, and the shift too, so their difference moves by no more. The same goes for q = 1, from above.
        shift = ((num == 0) - (num == den)) * np.minimum(high - low, self.row // 2)
        targets = add(add(multiply(low, den - num), multiply(high, num)), shift)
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

    def _surround(self, line: Line, groups: Ints, answers: Ints) -> Ints:
        """A radius for each answer, such that the cells within it hold the quantile.

        A radius has a *depth* d: by how much the weight up to its last cell exceeds q·F(end), or the weight before its
        first falls short of that, whichever is less. A side that reaches the end of the line sets no limit. Both
        differences have the sensitivity of a split, and so has the k-th radius's penalty, max(T − d(k), d(k − 1) − T).

        Depth rises with k, so the first radius whose depth reaches the clearance T has no penalty. One that misses the
        quantile has less than a row of depth, and so at most 2**−_CLEARANCE of that weight. There are at most 32.
        """
        centres, owners = answers.ravel(), np.tile(groups, len(answers))
        weight = line.total(groups) >> SHARE_BITS
        under, over = (np.outer(shares, weight).ravel() for shares in zip(*self._shares, strict=True))

        def excesses(at: Ints, rungs: Ints, settle: bool) -> Ints:
            """The least and the most that d − T can be, by what is settled. Depths are capped at `horizon`."""
            starts, stops = centres[at] - _RADII[rungs], centres[at] + _RADII[rungs]
            low, high = (line.locate(owners[at], ends.clip(0, line.end), settle) for ends in (starts, stops))
            down = under[at] - np.array([np.where(low.settled, low.before, low.after), low.before])
            up = np.array([np.where(high.settled, high.after, high.before), high.after]) - over[at]
            down, up = widen(down, 2 * self.horizon), widen(up, 2 * self.horizon)
            down[:, starts <= 0] = up[:, stops >= line.end] = self.horizon
            return np.asarray(np.minimum(down, up).clip(max=self.horizon) - self._clearance)

        def penalty(own: Ints, previous: Ints, rungs: Ints) -> Ints:
            return np.asarray(np.maximum(-own, previous * (rungs > 0)).clip(min=0))

        def penalties(at: Ints, rungs: Ints) -> Ints:
            pairs = np.array([rungs, np.maximum(rungs - 1, 0)])
            least, most = excesses(at, pairs, settle=False)
            if (unsure := penalty(most[0], least[1], rungs) != penalty(least[0], most[1], rungs)).any():
                least[:, unsure], most[:, unsure] = excesses(at[unsure], pairs[:, unsure], settle=True)
            return penalty(most[0], least[1], rungs)

        def envelope(at: Ints) -> tuple[Ints, Ints]:
            rungs = np.arange(len(_RADII))
            least, most = excesses(at[:, None], rungs, settle=False)
            return np.broadcast_to(rungs, most.shape), penalty(most, np.roll(least, 1, axis=1), rungs)

        first, last = np.zeros_like(centres), np.full_like(centres, len(_RADII) - 1)
        choices = Choices(first, last, penalties, 1, self.interval_tick, np.zeros_like(_RADII), envelope)
        return _RADII[rejection.choose(choices)].reshape(answers.shape)
