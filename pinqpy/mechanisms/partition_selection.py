"""Partition selection: the keys that may be shown are those whose noisy total reaches a threshold.

Keys that occur on both neighbours are protected by the noise, as any totals are. Those that occur on one alone are all
hidden by the threshold, except with probability δ. Their draws are independent of the others'. So given that none of
them is shown, the two outputs are within ε or ρ of each other, and the step loses its cost as `cost.py` defines that.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import isqrt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine.contract import CountedKeys
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.copies import made_anew
from pinqpy.integers import Ints
from pinqpy.plan.totals import FIXED_POINT, Coverage, Groups
from pinqpy.privacy import door
from pinqpy.privacy.conversion import rho_for
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import Gaussian, Noise, calibrate
from pinqpy.privacy.seam import randomised
from pinqpy.privacy.totals import BoundedTable

MAX_KEYS = 32
"""Keys that a person votes for in one round. More would raise the threshold and thin each vote."""

_FEW_KEYS = 4  # up to here Laplace noise has the lower threshold
_ROUNDS = (Fraction(1, 4), Fraction(3, 4))


@dataclass(frozen=True)
class KeyThreshold:
    noise: Noise
    threshold: int
    vote: int
    """The most that one person adds to a key."""

    @randomised
    def apply(self, counted: CountedKeys) -> tuple[NDArray[np.intp], Ints]:
        """The positions that pass, and their noisy totals."""
        noisy = self.noise.add_to(counted.totals)
        passed = np.flatnonzero(noisy >= self.threshold)
        return passed, noisy[passed]


def select_keys(table: BoundedTable, by: tuple[Expr, ...], cost: Cost) -> tuple[list[pa.Array], list[Measurement]]:
    """The keys, and a measurement for each round: the noisy totals of the keys that it found. Each round's are sorted.

    With a privacy unit, a person votes for `table.max_rows` keys at most.
    """
    door.pay(table, cost)
    keys = [pa.array([], bind(key, table.source.schema).type) for key in by]
    rounds: list[Measurement] = []
    for share, threshold in thresholds(cost, table.bound, table.weighted):
        counted = door.exact(table.key_counts(by, Groups(by, tuple(keys), crossed=False) if rounds else None))
        passed, noisy = threshold.apply(counted)
        found = counted.take(passed)
        # The engine's order depends on the data, and its buffers may hold keys that did not pass.
        order = in_order(found)
        keys = [pa.concat_arrays([old, made_anew(new.take(order))]) for old, new in zip(keys, found, strict=True)]
        asked, steps = f"keys of {', '.join(map(str, by))}", FIXED_POINT if table.weighted else 1
        rounds.append(door.publish(table, Measurement(asked, cost * share, noisy[order], threshold.noise, steps)))
    return keys, rounds


def coverage(table: BoundedTable, groups: Groups, cost: Cost) -> Measurement:
    """The weight of the rows inside `groups`, and outside them. A row adds to one of the two."""
    [sides] = table.grouped(replace(groups, rest=True), table.max_rows).totals(measure := Coverage(FIXED_POINT))
    return door.add_noise(sides, cost, str(measure))


def in_order(keys: list[pa.Array]) -> NDArray[np.intp]:
    table = pa.table(keys, names=[str(i) for i in range(len(keys))])
    return np.asarray(pc.sort_indices(table, [(name, "ascending") for name in table.column_names]), np.intp)


def thresholds(cost: Cost, bound: int, weighted: bool) -> list[tuple[Fraction, KeyThreshold]]:
    """The rounds, each with its share of the cost."""
    rounds = thresholds_for_people(cost, bound) if weighted else [threshold_for_rows(cost, bound)]
    return list(zip(_ROUNDS if len(rounds) > 1 else [Fraction(1)], rounds, strict=True))


def threshold_for_rows(cost: Cost, stability: int) -> KeyThreshold:
    """For counts of rows. A change of j ≤ c rows makes at most j new keys, none above c, and each passes at δ/c."""
    noise = calibrate(cost, stability)
    return KeyThreshold(noise, stability + noise.cutoff(cost.delta / stability), stability)


def thresholds_for_people(cost: Cost, max_keys: int) -> list[KeyThreshold]:
    """For rounds of votes, in which a person with k ≤ max_keys keys not yet found gives each ⌊FIXED_POINT/√k⌋.

    The votes have Euclidean length FIXED_POINT at most, and sum to FIXED_POINT·√max_keys at most. A cheap first
    round finds the common keys, so that the second one's votes go to the rarer (DP-SIPS: Swanberg, Desfontaines and
    Haney 2023).
    """
    if cost.epsilon and max_keys <= _FEW_KEYS:
        return [_threshold(calibrate(cost, isqrt(max_keys * FIXED_POINT**2)), cost.delta, max_keys)]
    if cost.epsilon:
        # Half of δ is for the thresholds. Given that they hold, the rounds are ρ-zCDP, and so (ε, δ/2)-DP.
        cost = Cost(delta=cost.delta / 2, rho=rho_for(cost.epsilon, cost.delta / 2))
    shares = _ROUNDS if max_keys > 1 else (Fraction(1),)
    return [
        _threshold(Gaussian(FIXED_POINT**2 / (2 * cost.rho * share)), cost.delta * share, max_keys) for share in shares
    ]


def _threshold(noise: Noise, delta: Fraction, max_keys: int) -> KeyThreshold:
    """A person with k keys makes at most k new ones, each with their own vote alone, and each passes at δ/k."""
    return KeyThreshold(
        noise, max(isqrt(FIXED_POINT**2 // k) + noise.cutoff(delta / k) for k in range(1, max_keys + 1)), FIXED_POINT
    )
