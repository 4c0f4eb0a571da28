"""How far a stream's draws must move for other events to give the same totals.

It treats the mechanism as a function of amounts and draws, and knows neither its encoding nor its stretch.
"""

from copy import copy
from functools import lru_cache

import numpy as np
from scipy.optimize import linprog


def _advance(mechanism, state, step, amounts, draw=lambda size: np.zeros(size, np.int64)):
    probe = copy(mechanism)
    probe._draw = draw
    return probe.advance(np.zeros((mechanism.rows, len(amounts)), np.int64) if step == 1 else state, step, amounts)


def _totals(mechanism, steps, *draw):
    state, totals = None, []
    for step, amounts in enumerate(steps, 1):
        state, total = _advance(mechanism, state, step, amounts, *draw)
        totals.append(total.astype(object))
    return np.array(totals)


def step_by_step(mechanism, ours, theirs):
    """The change in each draw, where a step has one for each cell. Given the earlier ones, only one change will do."""
    state, shifts = None, []
    for step, (wanted, amounts) in enumerate(zip(_totals(mechanism, ours), theirs, strict=True), 1):
        shift = wanted - _advance(mechanism, state, step, amounts)[1]
        state, total = _advance(mechanism, state, step, amounts, lambda size, shift=shift: shift)
        assert total.tolist() == wanted.tolist(), "a step's draw does not hide its total"
        shifts.extend(shift)
    return shifts


def least_in_all(mechanism, ours, theirs):
    """The least sum of the changes' sizes, where totals are linear in the draws and cells share none."""
    gaps = (_totals(mechanism, ours) - _totals(mechanism, theirs)).T
    if not gaps.any():
        return 0
    weights = _weights(mechanism, len(ours))
    return sum(_shortest(weights, tuple(gap)) for gap in gaps if gap.any())


@lru_cache(maxsize=4)
def _weights(mechanism, steps):
    """Of each draw in each step's total. They are read off a run with a cell for each draw, where it alone is 1."""
    sizes = []
    _totals(mechanism, np.zeros((steps, 1), np.int64), lambda size: sizes.append(size) or np.zeros(size, np.int64))
    ones = iter(np.split(np.eye(sum(sizes), dtype=np.int64), np.cumsum(sizes)))
    return tuple(map(tuple, _totals(mechanism, np.zeros((steps, sum(sizes)), np.int64), lambda _: next(ones).ravel())))


@lru_cache(maxsize=1000)
def _shortest(weights, gap):
    both, unit = np.hstack([weights, np.negative(weights)]), max(map(abs, gap))
    found = linprog(np.ones(both.shape[1]), A_eq=both, b_eq=np.array(gap, float) / unit)
    assert found.success, "no draws hide the change in the totals"
    return found.fun * unit
