"""From a cost and a sensitivity to a mechanism. Each loses at most j/Δ of its cost when the totals move by j ≤ Δ."""

from collections.abc import Sequence

import numpy as np

from pinqpy.mechanisms import selection
from pinqpy.privacy.conversion import loss_range
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints
from pinqpy.privacy.noise import Gaussian, Laplace, Noise

_PRIOR_STEPS = 1024


def calibrate(cost: Cost, sensitivity: int) -> Noise:
    """Noise for totals that one person moves by at most `sensitivity`, summed over all of them.

    That bounds the Euclidean length too. A table's paths are added before they get here, and so before the square.
    """
    if cost.rho:
        return Gaussian(sensitivity**2 / (2 * cost.rho))
    return Laplace(sensitivity / cost.epsilon)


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
    mechanism = selection.exponential if cost.rho else selection.permute_and_flip
    return mechanism(penalties, rate.denominator * _PRIOR_STEPS)


def describe(noise: Noise) -> str:
    return f"discrete {type(noise).__name__} noise"


def describe_choice(cost: Cost) -> str:
    return "the exponential mechanism" if cost.rho else "permute-and-flip"
