"""What a bound on the Euclidean length of people's totals takes from their sum. All of it is post-processing.

What is taken from a person sums to between 1 and √groups times its length. So on the ladder of what was taken they
stand higher than on that of lengths, above empty rungs, where no trend leads and noise can hide them. But the ladder
of lengths says how many they are. Each way in which it may be peopled is lifted by each ratio of sum to length, and
weighed by how well it then fits what was measured.
"""

from math import sqrt

import numpy as np

from pinqpy.estimate.answers import Floats
from pinqpy.estimate.ladders import LEVELS, Ladder, Tail
from pinqpy.plan.totals import RUNGS

_EXPONENTS = np.append([0, 0], np.linspace(0, 0.5, 9))[:, None]
"""Equally likely ratios, as powers of the number of groups. In many queries each person is in one group."""
_SCATTER = np.array([0.7, 1, 1.4])
"""How people's own ratios differ from the common one."""
_MISFIT = 0.4
"""The share by which a rung's people may differ from those who were lifted there."""
_STDS = np.linspace(-3.5, 3.5, 15)
"""Where a normal distribution is sampled."""


def lifted_tail(
    lengths: Ladder, taken: Ladder, side: int, floor: int, kept: float, totals: Floats, std: float
) -> Tail | None:
    """What the people above `floor` add, if each has had a length of `kept` counted in the groups' noisy `totals`.

    `taken` has the rungs above `floor` as they were measured with the totals, each of which has noise of `std`.
    """
    if not (top := lengths.tops[side]) or floor == RUNGS - 1:
        return None
    groups, people, highest = len(totals), lengths.sampled(side, 128), taken.tops[side] or 0
    last = max(np.flatnonzero(people.any(axis=0)).max(initial=floor), highest, floor + 1)
    rungs = np.arange(floor + 1, min(last + groups.bit_length() // 2 + 2, RUNGS))
    levels, ratios = LEVELS[rungs] - kept, groups**_EXPONENTS
    expected = np.concatenate(people[:, rungs] @ _lifts(levels, np.clip(ratios * _SCATTER, 1, sqrt(groups))))

    # A rung's people are normal about what is expected, and its noisy count updates that by Bayes' rule.
    counts, noises = taken.people[side, rungs], taken.stds[rungs] ** 2
    scales = np.maximum(expected, counts * (rungs <= highest))
    doubts = (_MISFIT * scales) ** 2 + scales
    gains = doubts / (noises + doubts)
    fitted, spreads = expected + gains * (counts - expected), np.sqrt(gains @ (noises * levels**2))
    penalties = ((counts - expected) ** 2 / (noises + doubts) + np.log(noises + doubts)).sum(axis=1) / 2

    if None in lengths.tops:
        # Totals of one sign add up to at least the lengths that were kept, lifted too, which rules out high ratios.
        least = np.where(np.arange(RUNGS) > floor, kept * ratios, LEVELS)
        least[:, [floor]] *= np.sqrt(ratios)  # people at the bound are somewhat like those beyond it
        lacking = (least @ people.T - (-1) ** side * totals.sum()).clip(0)
        variances = groups * std**2 + ((least * lengths.stds)[:, : top + 1] ** 2).sum(axis=1, keepdims=True)
        penalties += (lacking**2 / variances / 2).ravel()

    sizes = ((fitted @ levels)[:, None] + spreads[:, None] * _STDS).clip(0)
    order = sizes.argsort(axis=None)
    running = np.exp(penalties.min() - penalties[:, None] - _STDS**2 / 2).take(order).cumsum()
    squares = fitted[order[running.searchsorted(0.75 * running[-1])] // len(_STDS)].clip(0) @ levels**2
    return Tail(sizes.take(order), running / running[-1], 0.0, sqrt(squares))


def _lifts(levels: Floats, ratios: Floats) -> Floats:
    """For each row of equally likely `ratios`, the share of each level's people that they lift to each level."""
    places = np.arange(len(levels))
    lifted = np.interp(ratios[..., None] * levels, levels, places)
    return np.asarray(np.maximum(1 - abs(lifted[..., None] - places), 0).mean(axis=1))
