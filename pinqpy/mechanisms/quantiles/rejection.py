"""The exponential mechanism over more candidates than can be listed, exactly, for many choices at once.

A candidate of penalty p is chosen with probability ∝ g(p / tick). At whole t, g(t) is 2**(−t/256) to 30 bits, and in
between it is linear. So g is rational, and halves exactly every 256 ticks. ln g has a slope of at most SLOPE, so when
every penalty moves by at most Δ between neighbours, the logarithms of all weights move within a range of
ε = 2·Δ·SLOPE/tick. That is an exponential mechanism with score ln g: see `selection.exponential` and `loss_range`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from pinqpy.integers import Ints, widen
from pinqpy.privacy.conversion import loss_range
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.entropy import Coins, bernoulli, uniform
from pinqpy.privacy.seam import randomised

HALVING = 256
"""The ticks in which a weight halves."""

_BITS = 30
WEIGHTS = np.array([round(2 ** (_BITS - t / HALVING)) for t in range(HALVING + 1)])
SLOPE = max(Fraction(int(a - b), int(b)) for a, b in pairwise(WEIGHTS))

_RANGE = 50  # pieces are proposed with odds of at most 2**_RANGE to 1
_FAR = 2**61  # more halvings than any choice's best candidate has


def tick_for(sensitivity: Fraction, cost: Cost) -> int:
    """The least tick at which penalties of this sensitivity cost no more than `cost`."""
    return math.ceil(2 * sensitivity * SLOPE / loss_range(cost))


@dataclass(frozen=True)
class Choices:
    """Choice i is among the integers from first[i] to last[i]. Both functions take the positions of some choices."""

    first: Ints
    last: Ints
    penalties: Callable[[Ints, Ints], Ints]
    """The penalty of one candidate of each choice, times `denominator`."""
    denominator: int
    tick: int
    bits: Ints
    envelope: Callable[[Ints], tuple[Ints, Ints]]
    """For each choice, disjoint pieces of 2**bits integers that cover its candidates: where each starts, and a number
    that no penalty in it is below. Any such envelope gives the same law, and a close one gives it sooner."""


@randomised
def choose(choices: Choices) -> Ints:
    """A candidate for each choice. All the randomness of quantiles is drawn here.

    A candidate in a piece of level L is proposed with probability ∝ 2**−L and accepted with probability g·2**L ≤ 1. So
    whatever came before, an accepted one has probability ∝ g.
    """
    chosen, pending = np.zeros_like(choices.first), np.arange(len(choices.first))
    while pending.size:
        tries = min(max(2048 // pending.size, 3), 16)
        candidates, levels = _propose(choices, pending, tries)
        owners = pending.repeat(tries)
        inside = ((choices.first[owners] <= candidates) & (candidates <= choices.last[owners])).nonzero()[0]
        accepted = np.zeros((pending.size, tries), dtype=bool)
        accepted.flat[inside] = _accept(choices, owners[inside], candidates[inside], levels[inside])
        chosen[pending] = candidates[np.arange(pending.size) * tries + accepted.argmax(axis=1)]
        pending = pending[~accepted.any(axis=1)]
    return chosen


def _propose(choices: Choices, pending: Ints, tries: int) -> tuple[Ints, Ints]:
    """`tries` candidates for each pending choice, and their levels."""
    starts, floors = choices.envelope(pending)
    bits, halving = choices.bits, HALVING * choices.tick
    levels = np.clip(widen(floors, halving) // halving, 0, _FAR).astype(np.int64, copy=False)
    live = (starts <= choices.last[pending, None]) & (starts + (1 << bits) > choices.first[pending, None])
    powers = np.where(live, bits - levels, -2 * _FAR)
    least = powers.max(axis=1, keepdims=True) - _RANGE
    powers = np.maximum(powers, least)  # lowers a level, which keeps it valid
    ends = (live.astype(np.int64) << powers - least).cumsum(axis=1)
    draws = uniform(ends[:, -1].repeat(tries), pending.size * tries).reshape(-1, tries, 1)
    at = np.arange(pending.size).repeat(tries), (draws < ends[:, None]).argmax(axis=2).ravel()
    offsets = uniform(2**62, pending.size * tries) >> 62 - bits[at[1]]
    return starts[at] + offsets, bits[at[1]] - powers[at]


def _accept(choices: Choices, owners: Ints, candidates: Ints, levels: Ints) -> Coins:
    """Coins of probability g·2**level. To round at random to a whole tick is to interpolate."""
    unit = choices.tick * choices.denominator
    penalties = widen(choices.penalties(owners, candidates), max(unit, HALVING))
    ticks = penalties // unit + bernoulli(penalties % unit, unit, owners.size)
    weights = WEIGHTS[(ticks % HALVING).astype(np.int64)]
    return bernoulli(weights, 2**_BITS, owners.size) & _all_heads(ticks // HALVING - levels)


def _all_heads(counts: Ints) -> Coins:
    """Coins of probability 2**−counts."""
    now = np.minimum(counts, 16).astype(np.int64)
    coins = bernoulli(2**16 >> now, 2**16, counts.size)
    if (more := (coins & (counts > 16)).nonzero()[0]).size:
        coins[more] = _all_heads(counts[more] - 16)
    return coins
