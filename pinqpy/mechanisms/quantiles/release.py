"""Runs the mechanism on a table, a batch of groups at a time. Batches change no probability."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from pinqpy.expressions.tree import Expr
from pinqpy.integers import Ints
from pinqpy.mechanisms.quantiles.line import LINE_GROUPS, Blocks, Survey, ZoomedLine
from pinqpy.mechanisms.quantiles.rejection import HALVING
from pinqpy.mechanisms.quantiles.scale import Scale
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Quantiles
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable

PERSON_STEPS = 2**16
"""The weight of a whole row in a table of people."""

_ROOM = 2**19  # cells fetched at once, unless that would take more than _BATCHES scans
_BATCHES = 16
_CHUNK = 2**14  # quantiles sampled at once
_WINDOW = 64  # halvings, beyond which a point is hardly ever proposed


def noisy_quantiles(
    table: BoundedTable, value: Expr, scale: Scale, fractions: Sequence[Fraction], cost: Cost
) -> Measurement:
    """Lengths along `scale`, by [low end, answer or high end][fraction][group]."""
    if not all(0 <= low < high <= 1 for low, high in pairwise(fractions)) or not 0 <= fractions[0] <= 1:
        raise PermissionError("The fractions of quantiles must rise from 0 to 1.")
    door.pay(table, cost)
    survey = Survey(table, value, scale, PERSON_STEPS if table.weighted else 1)
    points = _points(survey, Quantiles(fractions, survey.steps, table.bound, cost))
    return door.publish(table, Measurement(f"quantiles of {value}", cost, points >> SHARE_BITS))


def _points(survey: Survey, mechanism: Quantiles) -> Ints:
    fractions = np.array(mechanism.fractions, dtype=float)
    # In steps of weight: the distance in which a weight halves, and how far from its quantile each search looks.
    split_grain = HALVING * max(split.tick for split in mechanism.splits) / 2**SHARE_BITS
    interval_grain = HALVING * mechanism.interval_tick / 2**SHARE_BITS
    near = _WINDOW * split_grain + survey.steps
    far = max(near, mechanism.horizon / 2**SHARE_BITS)

    overview, points = survey.overview(), []
    batches, room = _batches(survey, overview, len(fractions), far)
    chunk = -(-_CHUNK // max(len(fractions), 8))
    for batch in batches:
        line = ZoomedLine(survey, overview, batch, room)
        line.focus(fractions, far, interval_grain)
        line.focus(fractions, near, split_grain)
        for start in range(0, len(batch), chunk):
            points.append(mechanism.release(line, np.arange(start, min(start + chunk, len(batch)))))
    return np.concatenate(points, axis=2)


def _batches(survey: Survey, overview: Blocks, windows: int, radius: float) -> tuple[list[range], int]:
    """Ranges of groups, and room for about twice the cells that each range has in its windows."""
    count, groups = len(survey.table.groups), overview.keys >> survey.scale.bits
    if count * windows * 4 * _WINDOW <= _ROOM:  # so few that blocks of one grain fit, however many rows they hold
        return [range(count)], _ROOM
    rows, weight = (np.bincount(groups, weights, count) for weights in (overview.rows, overview.weight))
    needs = np.minimum(rows / np.maximum(weight / (2 * radius * windows), 1), survey.scale.size).cumsum()
    room = max(_ROOM, int(2 * needs[-1] / _BATCHES))
    cuts = {*(np.diff(needs // (room / 2)).nonzero()[0] + 1).tolist(), *range(0, count, LINE_GROUPS), count}
    return [range(*ends) for ends in pairwise(sorted(cuts))], room
