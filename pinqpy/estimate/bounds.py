"""Bounds on a value, from noisy counts of rows by its power of two."""

from fractions import Fraction

import numpy as np

from pinqpy.integers import Ints
from pinqpy.plan.totals import OCTAVES
from pinqpy.privacy.noise import Noise

_FALSE_ALARM = Fraction(1, 10**6 * 4 * OCTAVES)  # for each cell: one false alarm would ruin the answer


def find_bounds(noisy: Ints, noise: Noise) -> tuple[float, float] | None:
    """Bounds around zero that hold nearly all the weight of noisy `Octaves`, or None if no cell stands out."""
    sure, near = _thresholds(noise)
    if noisy.max() < sure:
        return None
    sides = noisy[2 * OCTAVES :: -1], noisy[2 * OCTAVES :]
    ends = [int(np.flatnonzero(side >= sure).max(initial=0)) for side in sides]
    ends = [_follow_tail(side, end, near) if end else 0 for side, end in zip(sides, ends, strict=True)]
    for i, side in enumerate(sides):
        # Within the other side's magnitude, a false alarm at most doubles the noise.
        ends[i] = max(ends[i], int(np.flatnonzero(side[: ends[1 - i] + 1] >= near[2]).max(initial=0)))
    low, high = (2.0 ** (end - OCTAVES) if end else 0.0 for end in ends)
    return -low + 0.0, high


def _follow_tail(side: Ints, end: int, near: list[int]) -> int:
    """Go on from cell `end` while a cell a little further out has some weight."""
    while (beyond := np.flatnonzero([a >= b for a, b in zip(side[end + 1 :], near, strict=False)])).size:
        end += 1 + int(beyond[-1])
    return end


def _thresholds(noise: Noise) -> tuple[int, list[int]]:
    """For a cell anywhere, and for those 1, 2, … beyond a known one.

    The chance of a false alarm falls 16-fold with each octave, while the noise that it would add only doubles.
    """
    return noise.cutoff(_FALSE_ALARM), [noise.cutoff(Fraction(1, 2 * 16**distance)) for distance in range(1, 9)]
