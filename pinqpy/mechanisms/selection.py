"""Exact private choice among candidates. A lower penalty is better.

Both mechanisms are ε-DP when, between neighbours, the changes of penalty/denominator all lie in one interval of length
ε. So scores of sensitivity Δ need penalty/denominator = −score·ε/2Δ, and only −score·ε/Δ if they all move one way.
"""

from collections.abc import Sequence

import numpy as np

from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.integers import Ints, add, multiply
from pinqpy.plan.totals import FIXED_POINT, Grid, Groups, PowerSum
from pinqpy.privacy import door
from pinqpy.privacy.conversion import loss_range
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.entropy import bernoulli_exp, uniform
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.seam import randomised
from pinqpy.privacy.totals import BoundedTable

_PRIOR_STEPS = 1024


def best_score(table: BoundedTable, scores: Sequence[Expr], low: float, high: float, cost: Cost) -> Measurement:
    """The position of a score with a high sum. Each row's is clamped to the bounds, and null scores 0.

    Measured from `low` up, a row adds between 0 and its weight to every sum. So the changes lie in one interval whose
    length is the sensitivity, and measuring from there shifts all sums alike.
    """
    grid, table = Grid(low, high, low, high - low or 1.0, FIXED_POINT), table.grouped(Groups(), table.max_rows)
    sums = table.totals(*(PowerSum(as_score(score), grid, 1) for score in scores))
    door.pay(table, cost)
    position = choose(cost, np.concatenate(list(map(door.exact, sums))), sums[0].sensitivity)
    return door.publish(table, Measurement(f"best of {len(scores):,} scores", cost, np.array([position])))


def as_score(value: Expr) -> Expr:
    """A float, with 0 for null."""
    return Call("coalesce", (Call("cast", (value, Literal("double"))), Literal(0.0)))


def choose(cost: Cost, scores: Ints, sensitivity: int, handicaps: Sequence[float] | None = None) -> int:
    """The position of a high score. `handicaps` are public, and make a candidate e**handicap times less likely.

    What one person changes in the scores must lie in one interval of length `sensitivity`, as when each of their rows
    adds between 0 and 1 to every score. Then neither mechanism needs the usual factor of 2.
    """
    # Permute-and-flip is the more accurate at one ε, but its loss can range over 2ε, and would cost ρ = ε²/2.
    rate = loss_range(cost) / sensitivity
    penalties = scores.astype(object) * (-rate.numerator * _PRIOR_STEPS)
    if handicaps is not None:
        penalties += np.array([round(handicap * _PRIOR_STEPS) * rate.denominator for handicap in handicaps], object)
    mechanism = exponential if cost.rho else permute_and_flip
    return int(mechanism(penalties, rate.denominator * _PRIOR_STEPS))


def describe_choice(cost: Cost) -> str:
    return "the exponential mechanism" if cost.rho else "permute-and-flip"


def _above_best(penalties: Ints) -> Ints:
    return add(penalties, multiply(penalties.min(axis=-1, keepdims=True), -1))


@randomised
def permute_and_flip(penalties: Ints, denominator: int) -> Ints:
    """The first candidate, in a random order, whose coin of probability exp(−(penalty − least)/denominator) is true.

    McKenna and Sheldon 2020. It is the arg max of exponential noise minus penalty/denominator (Ding and others 2021).
    Fix the others' noise: a candidate wins when its own noise passes a bar. Between neighbours that bar moves by a
    difference of two changes, at most ε, and so the chance of passing it by a factor of at most exp(ε).

    Each row of a table of penalties is a choice of its own.
    """
    # The order is independent of the coins, so the first true coin is a uniform one among them.
    coins = bernoulli_exp(_above_best(penalties).ravel(), denominator).reshape(-1, penalties.shape[-1])
    skipped = uniform(coins.sum(axis=1), len(coins))
    return np.reshape((coins.cumsum(axis=1) > skipped[:, None]).argmax(axis=1), penalties.shape[:-1])


@randomised
def exponential(penalties: Ints, denominator: int) -> int:
    """Candidate i with probability ∝ exp(−penalties[i]/denominator): the exponential mechanism.

    McSherry and Talwar 2007. If the changes lie in [a, a + ε], each weight changes by a factor in
    [exp(−a − ε), exp(−a)]. So does their sum, and the ratio of the two by at most exp(ε) either way.
    """
    excess = _above_best(penalties)
    while True:  # the best is always accepted, so a round succeeds with probability above 1 − 1/e
        proposed = uniform(excess.size, excess.size)
        if (accepted := proposed[bernoulli_exp(excess[proposed], denominator)]).size:
            return int(accepted[0])
