"""Finding, privately, how many rows a person may have and what values a row may have."""

from fractions import Fraction
from math import log, sqrt

import numpy as np

from pinqpy.plan.totals import OCTAVES
from pinqpy.privacy.conversion import loss_range
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints
from pinqpy.privacy.mechanisms import choose
from pinqpy.privacy.noise import Noise

SIZES = (0, *sorted({round(2 ** (quarter / 4)) for quarter in range(81)}))
"""The candidates for max_rows. 0 stands for too few people to tell."""

_FALSE_ALARM = Fraction(1, 10**6 * 4 * OCTAVES)  # for each cell: one false alarm would ruin the answer


def choose_max_rows(cost: Cost, above: Ints, tolerated: int, leeway: int) -> int:
    """A small one of SIZES that not many more than `tolerated` people exceed; `above` counts them for each.

    `leeway` times as many may, up to half of all people, past which the noise would gain little. A new person adds 0 or
    1 to each count, to half of the first, and so to any maximum or minimum of these and constants: the scores move one
    way, by 1 at most.
    """
    # Sizes that few enough people exceed all score alike, and a public prior alone holds the choice down. It falls at
    # least as C⁻³, so that the noise, whose variance grows as C², has a finite one. Where many people may exceed the
    # size, their scores can bear a steeper prior; a still steeper one would outweigh a table of a few hundred people.
    slope = 3 + min(tolerated * float(loss_range(cost)), 4)
    tolerated = max(tolerated, min(leeway * tolerated, int(above[0]) // 2))
    return SIZES[choose(cost, -np.maximum(above, tolerated), 1, [slope * log(size) if size else -3 for size in SIZES])]


def tolerated_people(noise: Noise, groups: int) -> int:
    """How many people may exceed a bound, where `noise` is each answer's at a bound of 1.

    A bound that is 1 higher adds that much noise to every group, and takes a bias of 1 for each such person out of all
    groups together. Among very many groups, most of the bias falls on a few.
    """
    return min(round(1.5 * noise.std * min(groups, 4 * sqrt(groups))), 2**62)


def find_bounds(octaves: Ints, noise: Noise, tolerated: int) -> tuple[float, float] | None:
    """Bounds around zero that hold nearly all the mass of an `Octaves` histogram, or None if no cell stands out.

    A row's mass is in one cell, so `noise` for a count hides the histogram. All the rest reads noisy cells alone.
    A `tolerated` mass, if it is under 2% of all, may stay beyond each bound.
    """
    noisy = noise.add_to(octaves)
    sure, near = _thresholds(noise)
    if noisy.max() < sure:
        return None
    sides = noisy[2 * OCTAVES :: -1], noisy[2 * OCTAVES :]
    ends = [int(np.flatnonzero(side >= sure).max(initial=0)) for side in sides]
    ends = [_follow_tail(side, end, near) if end else 0 for side, end in zip(sides, ends, strict=True)]
    for i, side in enumerate(sides):
        # Within the other side's magnitude, a false alarm at most doubles the noise.
        ends[i] = max(ends[i], int(np.flatnonzero(side[: ends[1 - i] + 1] >= near[2]).max(initial=0)))
    tolerated = min(tolerated, int(noisy[noisy >= sure].sum(dtype=object)) // 50)
    ends = [_trim(side, end, tolerated) for side, end in zip(sides, ends, strict=True)]
    low, high = (2.0 ** (end - OCTAVES) if end else 0.0 for end in ends)
    return -low + 0.0, high


def _follow_tail(side: Ints, end: int, near: list[int]) -> int:
    """Go on from cell `end` while a cell a little further out has some mass."""
    while (beyond := np.flatnonzero([a >= b for a, b in zip(side[end + 1 :], near, strict=False)])).size:
        end += 1 + int(beyond[-1])
    return end


def _trim(side: Ints, end: int, tolerated: int) -> int:
    """Come back from cell `end` while little mass is left beyond, unless that is all there is."""
    beyond = np.cumsum(side[end:0:-1].astype(object))
    return end - int(np.argmax(beyond > tolerated)) if (beyond > tolerated).any() else end


def _thresholds(noise: Noise) -> tuple[int, list[int]]:
    """For a cell anywhere, and for those 1, 2, … beyond a known one: a false alarm gets rarer faster than it hurts."""
    return noise.cutoff(_FALSE_ALARM), [noise.cutoff(Fraction(1, 2 * 16**distance)) for distance in range(1, 9)]
