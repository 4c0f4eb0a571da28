"""How mixed the classes of a node are, as exact integers that a row can move only a little, and only up.

Each criterion proves one claim: *one more unit of weight, in any class, raises the impurity by 0 to `slope`.*

A split's impurity is the sum over its two sides, and the unit lands on one, so the claim holds for every split of a
node at once. Let neighbours differ in a node by a units added and r removed, of any rows' weights, and go from one to
the other a unit at a time. Every split then changes by between −r·slope and a·slope. That is one interval of length
(a + r)·slope, which is all that `mechanisms.choose` asks: no factor of 2, even though the scores move both ways.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import ceil, e, log2

import numpy as np

from pinqpy.integers import Ints, magnitude, narrow, widen
from pinqpy.plan.limits import MAX_ROWS

_GINI_PARTS = 2**8
_BIT_PARTS = 2**16
_STEEPEST = ceil(_BIT_PARTS * (log2(MAX_ROWS + 1) + log2(e)))


@dataclass(frozen=True)
class Criterion:
    impurity: Callable[[Ints, int], Ints]
    """From weights, none negative, with the classes along the first axis; and the weight of a whole row."""
    slope: int
    parts: int
    """The impurity is counted in this many parts of a row, or of a bit."""

    def scores(self, sides: Ints, steps: int) -> Ints:
        """From weights by class, side and split. Higher is better."""
        return np.asarray(-self.impurity(sides, steps).sum(axis=0))


def _errors(weights: Ints, steps: int) -> Ints:
    """The max operator: the weight outside the largest class. The sum gains 1, and the largest gains 0 or 1."""
    return np.asarray(weights.sum(axis=0) - weights.max(axis=0))


def _gini(weights: Ints, steps: int) -> Ints:
    """n·(1 − Σp²), for a weight n with shares p, rounded up to a part.

    Its derivative in the weight of class c is 1 − 2p_c + Σp², the squared distance from p to the corner c of the
    simplex, which lies in [0, 2]. Rounding costs nothing: it keeps order, and commutes with adding whole parts.
    """
    total = weights.sum(axis=0)
    largest = (magnitude(total) + 1) ** 2 * _GINI_PARTS
    weights, total = widen(weights, largest), widen(total, largest)
    return np.asarray(total * _GINI_PARTS - (weights * weights).sum(axis=0) * _GINI_PARTS // np.maximum(total, 1))


def _entropy(weights: Ints, steps: int) -> Ints:
    """n times the entropy, which is f(n) − Σf(n_c) for f(x) = x·log₂x. The least has the most information gain.

    In place of f stands a broken line close to it, whose slopes are integers that rise from 0 to _STEEPEST. A unit
    adds the slope at n less the slope at n_c ≤ n. So the claim is exact, with no rounding left over, and holds beyond
    MAX_ROWS too, where the line goes straight on.
    """
    knots, heights, slopes = _broken_line()
    total = weights.sum(axis=0)
    largest = 2 * (magnitude(total) + steps) * _STEEPEST

    def f(weight: Ints) -> Ints:
        piece = knots.searchsorted(narrow(np.minimum(weight // steps, MAX_ROWS)), side="right") - 1
        beyond = widen(weight, largest) - widen(knots[piece], largest) * steps
        return np.asarray(widen(heights[piece], largest) * steps + slopes[piece] * beyond)

    return np.asarray(f(total) - f(weights).sum(axis=0))


@cache
def _broken_line() -> tuple[Ints, Ints, Ints]:
    """Chords of f between whole numbers of rows, 256 to a doubling. However the floats round, the slopes rise."""
    knots = np.unique(np.geomspace(1, MAX_ROWS, 256 * MAX_ROWS.bit_length()).round().astype(np.int64))
    chords = np.diff(knots * np.log2(knots)) / np.diff(knots) * _BIT_PARTS
    slopes = np.maximum.accumulate(np.rint([0, *chords, _STEEPEST]).astype(np.int64)).clip(max=_STEEPEST)
    knots = np.append([0], knots)
    return knots, np.append([0], np.cumsum(np.diff(knots) * slopes[:-1])), slopes


CRITERIA = {
    "max": Criterion(_errors, 1, 1),
    "gini": Criterion(_gini, 2 * _GINI_PARTS, _GINI_PARTS),
    "entropy": Criterion(_entropy, _STEEPEST, _BIT_PARTS),
}
"""The criteria of Friedman and Schuster (2010). A row moves them by 1, 2, and log₂(MAX_ROWS + 1) + 1/ln 2."""
