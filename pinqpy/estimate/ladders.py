"""What a noisy ladder of people's totals shows: where they stand, and what those too few to see may add.

All of it is post-processing. The constants were chosen on some data sets and checked on others (docs/accuracy.md).
"""

from dataclasses import dataclass, replace
from functools import cache
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from pinqpy.estimate.answers import Floats
from pinqpy.integers import Ints
from pinqpy.plan.totals import FIXED_POINT, OCTAVES, RUNGS
from pinqpy.privacy.noise import Gaussian, Noise

LEVELS = np.append([0], 2.0 ** np.arange(-OCTAVES, OCTAVES + 1))
"""The total that each rung stands for."""
ONE = OCTAVES + 1
"""The rung of a total of 1."""

_OCTAVE = np.arange(RUNGS) - ONE
# A *surprise* of s is a noisy count that empty rungs reach with a chance of about e**-(s + 2.5).
_SURE = 16.0
"""The surprise that is believed anywhere on the ladder."""
_FIRST = np.clip(2 + abs(_OCTAVE - 8) / 2, 8, _SURE)
_FIRST_OF_COUNTS = np.clip(4 + _OCTAVE / 2, 4, _SURE)
"""The surprise that shows people where none have been seen yet. It is less where totals commonly lie."""
_NEXT = np.minimum(3.5 + 1.4 * np.arange(1, RUNGS), _SURE)
"""The same, 1, 2, … rungs above some people. The chance of a false alarm falls faster than the noise that it adds."""
_PATHS, _PILES, _DEPTH = 640, 128, 10


@dataclass(frozen=True)
class Tail:
    """What the people of one side add above some rung."""

    sizes: Floats
    """Its possible values, rising."""
    chances: Floats
    """Of each or a smaller one."""
    std: float
    """Of the noise on the part that was seen, unless `sizes` allow for it."""
    lumps: float
    """The Euclidean length of those people's totals, which says how unevenly they can fall among groups."""

    def at(self, chance: float) -> float:
        return float(self.sizes[min(int(self.chances.searchsorted(chance)), len(self.sizes) - 1)])

    def grown(self, pairs: float, values: float, steepest: float) -> "Tail":
        """As distinct values, if `pairs` have so many `values`, which grow with an exponent of at most `steepest`."""
        exponents = steepest ** np.geomspace(1, 15, 16)
        sizes = self.sizes[self.chances.searchsorted(np.linspace(0.002, 0.998, 64)).clip(max=len(self.sizes) - 1)]
        sizes = np.sort(values * (np.maximum(1 + sizes / pairs, 0.5)[:, None] ** exponents - 1), axis=None)
        rate = values * steepest / pairs
        return Tail(sizes, np.arange(1, len(sizes) + 1) / len(sizes), self.std * rate, self.lumps * rate)


@dataclass(frozen=True)
class Ladder:
    people: Floats
    """Noisy, by side and rung. A side on which nobody can be is 0."""
    stds: Floats
    """Of the noise, by rung."""
    gaussian: bool
    squares: bool = False
    """Whether totals are of squares, whose tails stretch over twice as many rungs."""
    tops: tuple[int | None, ...] = (None, None)
    """For each side, the highest rung that is seen to hold people."""

    @classmethod
    def of(cls, values: Ints, noise: Noise, sides: tuple[bool, bool], squares: bool, weight: float = 1.0) -> Self:
        """A person on the ladder has put this share of their `weight` there."""
        people = values.astype(float).reshape(2, RUNGS) * np.array(sides)[:, None] / (FIXED_POINT * weight)
        return cls(people, np.full(RUNGS, std_in_people(noise) / weight), isinstance(noise, Gaussian), squares)

    def pooled(self, other: "Ladder") -> Self:
        """With another measurement of the same people."""
        share = other.stds**2 / (self.stds**2 + other.stds**2)
        return replace(self, people=share * self.people + (1 - share) * other.people, stds=self.stds * np.sqrt(share))

    def located(self, counts: bool = False, caution: float = 0) -> Self | None:
        """With its `tops`, or None if nobody stands out, or totals are too large for it."""
        ratios = self.people / self.stds
        ratios[:, : ONE if counts else 1] = 0
        running = np.pad(ratios, ((0, 0), (3, 2))).cumsum(axis=1)
        windows = [(k, running[:, 3 + k // 2 :][:, :RUNGS] - running[:, 2 - k // 2 :][:, :RUNGS]) for k in (1, 3, 5)]
        excess = np.max([k * self._surprise(sums / k) for k, sums in windows], axis=0)
        excess -= _FIRST_OF_COUNTS if counts else _FIRST
        side, middle = divmod(int(excess.argmax()), RUNGS)
        if excess[side, middle] < caution:
            return None
        near = max(middle - 2, 1)
        top = self._climb(side, near + int(ratios[side, near : middle + 3].argmax()))
        needed = np.clip(4 + 1.9 * (np.arange(RUNGS) - top), 4, _SURE)
        others = np.flatnonzero(self._surprise(ratios[1 - side]) >= needed)
        other = self._climb(1 - side, int(others[-1])) if len(others) else None
        if RUNGS - 1 in (top, other):
            return None
        return replace(self, tops=(other, top) if side else (top, other))

    def above(self, floor: int, other: "Ladder") -> Self:
        """With the rungs above `floor` as a later measurement has them."""
        later = np.arange(RUNGS) > floor
        people, stds = np.where(later, other.people, self.people), np.where(later, other.stds, self.stds)
        return replace(self, people=people, stds=stds).climbed(floor)

    def climbed(self, floor: int) -> Self:
        """With the tops found anew, from `floor` at the highest."""
        tops = (top and self._climb(side, min(top, floor)) for side, top in enumerate(self.tops))
        return replace(self, tops=tuple(top and min(top, RUNGS - 2) for top in tops))

    def seen(self) -> Floats:
        """`people`, up to the tops."""
        return self.people * (np.arange(RUNGS) <= np.array([top or -1 for top in self.tops])[:, None])

    def mean(self) -> float:
        """Of the people on the rungs that stand out, and at zero."""
        people = self.seen()
        people[0, 0] = self.people[0, 0]
        clear = self._surprise(people / self.stds) > 0.5
        for side, top in enumerate(self.tops):  # down to the first two rungs that do not
            empty = np.flatnonzero(~clear[side, 1 : top or 1] & ~clear[side, : (top or 1) - 1])
            clear[side, 1 : int(empty.max(initial=0)) + 1] = False
        people *= clear
        return float((people[0] - people[1]) @ LEVELS / (people.sum() or 1))

    def expected(self) -> Floats:
        """The people of both sides by rung, with those who are likely to be above the tops."""
        people = np.zeros(RUNGS + _DEPTH)
        for side, top in enumerate(self.tops):
            if top:
                paths, chances = self._paths(side, top)
                people[: top + 1] += self.people[side, : top + 1]
                people[top + 1 :][: paths.shape[1]] += chances @ paths
        return people[:RUNGS]

    def sampled(self, side: int, ways: int) -> Floats:
        """So many equally likely ways in which a side is peopled, by rung."""
        people = np.zeros((ways, RUNGS))
        if top := self.tops[side]:
            paths, chances = self._paths(side, top)
            people[:, : top + 1] = self.people[side, : top + 1].clip(0)
            people[:, top + 1 :][:, :_DEPTH] = paths[chances.cumsum().searchsorted((np.arange(ways) + 0.5) / ways)]
        return people

    def rung_exceeded_by(self, tolerated: float) -> int:
        """The lowest rung with at most about so many people above it, and at most half of all."""
        highest, from_here = max(top or 0 for top in self.tops), self.expected()[::-1].cumsum()[::-1]
        tolerated = min(tolerated, from_here[max(highest - 8, 1) :].max() / 2)
        return int(np.flatnonzero(from_here > tolerated).max(initial=1).clip(1))

    def tail(self, side: int, floor: int = 0, kept: float = 0) -> Tail | None:
        """What the people above `floor` add, if each has had `kept` counted already."""
        if not (top := self.tops[side]):
            return None
        levels = (LEVELS - kept) * (np.arange(RUNGS) > floor)
        seen, beyond, people = levels[: top + 1], levels[top + 1 :][:_DEPTH], self.people[side, : top + 1]
        paths, chances = self._paths(side, top)
        order = (unseen := paths @ beyond).argsort()
        running = chances[order].cumsum()
        squares = max(seen**2 @ people, 0) + paths[order[running.searchsorted(0.75)]] @ beyond**2
        # Few paths fit rungs that are nearly seen, so their spread would understate the noise there.
        noises = (levels * self.stds)[: top + 1 + len(beyond)] ** 2
        std = sqrt(noises @ np.append(np.ones(top + 1), (chances @ (paths > 2 * self.stds[top + 1])) ** 2))
        return Tail(seen @ people + unseen[order], running, std, sqrt(squares))

    def _surprise(self, ratios: Floats) -> Floats:
        """Cramér's rate for a mean of draws that is so many standard deviations of one."""
        squares = np.maximum(ratios, 0) ** 2
        if self.gaussian:
            return np.asarray(squares / 2)
        roots = np.sqrt(1 + 2 * squares)
        return np.asarray(roots - 1 - np.log((1 + roots) / 2))

    def _climb(self, side: int, top: int) -> int:
        ratios = self.people[side] / self.stds
        # Neighbours add to the evidence, as where a cap puts people on two rungs, but not for a rung that seems empty.
        own, surprises, sums = ratios[1:], self._surprise(ratios[1:]), ratios[1:]
        for run, lower in (2, ratios[:-1]), (3, np.append([0], ratios[:-2])):
            sums = sums + np.minimum(lower, own + 1)
            surprises = np.maximum(surprises, (run * self._surprise(sums / run) - run / 4) * (own > 2))
        while len(higher := np.flatnonzero(surprises[top:] >= _NEXT[: RUNGS - 1 - top])):
            top += 1 + int(higher[-1])
        return top

    def _paths(self, side: int, top: int) -> tuple[Floats, Floats]:
        """Ways in which the rungs above `top` may be peopled, each with its chance given their noisy counts."""
        prior = _prior(0.55, 0.12) if self.squares and not side else _prior(0.05, 0.25)
        people, stds = self.people[side], self.stds
        last, before = max(people[top], stds[top] * 0.7, 0.5), max(people[top - 1], stds[top - 1] * 0.35, 0.5)
        start = min(last, max(30 * stds[top], 0.5))  # after a cliff, only paths near the noise matter
        slope = 0.8 + 0.9 * min(max(np.log(before / last), 0) + np.log(last / start), 3)
        paths = start * np.exp(-np.maximum(slope * prior.slopes, 0.22).cumsum(axis=1))
        paths = paths.take(prior.steps) * prior.filled + prior.piles * stds[min(top + 1, RUNGS - 1)]
        paths = np.floor(paths + prior.rounding)[:, : RUNGS - 1 - top]
        misses = (paths - people[top + 1 :][:_DEPTH]) / stds[top + 1 :][:_DEPTH]
        penalties = (misses**2 / 2 if self.gaussian else abs(misses) * sqrt(2)).sum(axis=1) + prior.penalties
        chances = np.exp(penalties.min() - penalties)
        return paths, chances / chances.sum()


def std_in_people(noise: Noise) -> float:
    return _std(noise) / FIXED_POINT


def _std(noise: Noise) -> float:
    return max(noise.std, 1)  # people's weights were rounded to whole steps


class _Prior(NamedTuple):
    slopes: Floats
    steps: Ints
    filled: Floats
    rounding: Floats
    piles: Floats
    penalties: Floats


@cache
def _prior(gaps: float, endings: float) -> _Prior:
    """A fixed sample of tails. Their numbers fall from rung to rung at a rate that wanders, and tends to grow.

    A share `endings` of them end at each rung, and a share `gaps` pause for a rung first. Some have a pile of people
    with one total, in numbers that noise could hide: these are sampled more often than they occur, and pay a penalty.
    """
    random = np.random.default_rng(0)
    ending, filling, rounding = random.random((3, _PATHS, _DEPTH))
    wander = random.normal(0.12, 0.3, (_PATHS, _DEPTH)).cumsum(axis=1) + random.normal(-0.12, 0.7, (_PATHS, 1))
    ends = (ending < endings).cumsum(axis=1)
    filled = np.where(ends == 0, 1, filling**2 * (ending < endings) * (ends == 1))
    delayed = np.arange(_DEPTH) - (random.geometric(1 - gaps, (_PATHS, 1)) - 1)
    steps = np.maximum(delayed, 0) + _DEPTH * np.arange(_PATHS)[:, None]
    piled, places = np.arange(_PATHS) < _PILES, random.uniform(0, 4, (_PATHS, 1))
    piles = np.maximum(1 - abs(np.arange(_DEPTH) - places), 0) * random.uniform(1, 9, (_PATHS, 1)) * piled[:, None]
    filled = filled.take(steps) * np.where(delayed < 0, filling, 1)
    return _Prior(np.exp(wander), steps, filled, rounding, piles, piled * (1.5 + 0.9 * places[:, 0]))
