"""Which of the keys that occur may be shown: those whose noisy total reaches a threshold.

Keys that occur on both neighbours are protected by the noise, as any totals are. Those that occur on one alone are all
hidden by the threshold, except with probability δ. Their draws are independent of the others'. So given that none of
them is shown, the two outputs are within ε or ρ of each other, and the step loses its cost as `cost.py` defines that.
"""

from dataclasses import dataclass
from fractions import Fraction
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from pinqpy.plan.totals import FIXED_POINT
from pinqpy.privacy.conversion import rho_for
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints
from pinqpy.privacy.mechanisms import calibrate
from pinqpy.privacy.noise import Gaussian, Noise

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

    def apply(self, totals: Ints) -> tuple[NDArray[np.intp], Ints]:
        """The positions that pass, and their noisy totals."""
        noisy = self.noise.add_to(totals)
        passed = np.flatnonzero(noisy >= self.threshold)
        return passed, noisy[passed]


def sieve_for_rows(cost: Cost, stability: int) -> KeyThreshold:
    """For counts of rows. A change of j ≤ c rows makes at most j new keys, none above c, and each passes at δ/c."""
    noise = calibrate(cost, stability)
    return KeyThreshold(noise, stability + noise.cutoff(cost.delta / stability), stability)


def sieves_for_people(cost: Cost, max_keys: int) -> list[KeyThreshold]:
    """For rounds of votes, in which a person with k ≤ max_keys keys not yet found gives each ⌊FIXED_POINT/√k⌋.

    The votes have Euclidean length FIXED_POINT at most, and sum to FIXED_POINT·√max_keys at most. A cheap first
    round finds the common keys, so that the second one's votes go to the rarer (DP-SIPS: Swanberg, Desfontaines and
    Haney 2023).
    """
    if cost.epsilon and max_keys <= _FEW_KEYS:
        return [_sieve(calibrate(cost, isqrt(max_keys * FIXED_POINT**2)), cost.delta, max_keys)]
    if cost.epsilon:
        # Half of δ is for the thresholds. Given that they hold, the rounds are ρ-zCDP, and so (ε, δ/2)-DP.
        cost = Cost(delta=cost.delta / 2, rho=rho_for(cost.epsilon, cost.delta / 2))
    shares = _ROUNDS if max_keys > 1 else (Fraction(1),)
    return [_sieve(Gaussian(FIXED_POINT**2 / (2 * cost.rho * share)), cost.delta * share, max_keys) for share in shares]


def _sieve(noise: Noise, delta: Fraction, max_keys: int) -> KeyThreshold:
    """A person with k keys makes at most k new ones, each with their own vote alone, and each passes at δ/k."""
    return KeyThreshold(
        noise, max(isqrt(FIXED_POINT**2 // k) + noise.cutoff(delta / k) for k in range(1, max_keys + 1)), FIXED_POINT
    )
