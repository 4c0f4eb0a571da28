"""Medians and quantiles: the rounds of totals, and the way from points on a line back to values."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.curator.reader import Reader
from pinqpy.estimate.answers import Estimate, Floats, Interval
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.line import LINE_GROUPS, Blocks, Survey, ZoomedLine
from pinqpy.mechanisms.quantiles import CONFIDENCE, SHARE_BITS, Quantiles
from pinqpy.mechanisms.rejection import HALVING
from pinqpy.plan.ranks import Scale
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints

PERSON_STEPS = 2**16
"""The mass of a whole row in a table of people."""

_ROOM = 2**19  # cells fetched at once, unless that would take more than _BATCHES scans
_BATCHES = 16
_CHUNK = 2**14  # quantiles sampled at once
_WINDOW = 64  # halvings, beyond which a point is hardly ever proposed


@dataclass(frozen=True, eq=False)
class Quantile(Estimate):
    lows: Floats
    highs: Floats
    bounds: tuple[float, float]

    def interval(self, confidence: float) -> Interval:
        """One interval was paid for. It serves up to its own confidence, and beyond that only the bounds are sure."""
        if confidence <= CONFIDENCE:
            return self.lows, self.highs
        return np.full_like(self.lows, self.bounds[0]), np.full_like(self.highs, self.bounds[1])


def release_quantiles(
    reader: Reader, value: Expr, bounds: tuple[Any, Any], fractions: Sequence[float], cost: Cost
) -> list[Estimate]:
    """For each of the sorted, distinct `fractions`, that quantile of each group."""
    scale = _scale(bind(value, reader.source.schema).field.type, *bounds)
    if scale.low == scale.high or not len(reader.groups):
        values = lows = highs = np.full((len(fractions), len(reader.groups)), float(scale.low))
    else:
        survey = Survey(reader, value, scale, 1 if reader.max_rows is None else PERSON_STEPS)
        points = _points(survey, _mechanism(fractions, survey.steps, reader.reach, cost))
        first, middle, last = scale.cells_at(points >> SHARE_BITS)
        values, lows, highs = scale.values(middle), scale.edges(first)[0], scale.edges(last)[1]
    ends = float(bounds[0]), float(bounds[1])
    return [Quantile(own, low, high, ends) for own, low, high in zip(values, lows, highs, strict=True)]


def describe_quantiles(fractions: Sequence[float], reach: int, cost: Cost) -> tuple[str, float]:
    """The mechanism in words, and the 95% margin of the worst quantile, in ranks."""
    mechanism = _mechanism(fractions, 1, reach, cost)
    levels = len(fractions).bit_length()
    words = "exponential mechanism on ranks" + (f", splitting the rows in {levels} levels" if levels > 1 else "")
    intervals = (
        f"{float(mechanism.interval_share):.0%} of the cost finds intervals, which are far wider than the margin"
    )
    return f"{words}; {intervals}", mechanism.margin(0.95)


def _mechanism(fractions: Sequence[float], steps: int, reach: int, cost: Cost) -> Quantiles:
    return Quantiles([Fraction(str(fraction)) for fraction in fractions], steps, reach, cost)


def _scale(kind: pa.DataType, low: Any, high: Any) -> Scale:
    if not pa.types.is_floating(kind) and low == int(low) < 2**63 and high == int(high) >= -(2**63):
        return Scale(max(int(low), -(2**63)), min(int(high), 2**63 - 1), whole=True)
    return Scale(float(low), float(high), whole=False)


def _points(survey: Survey, mechanism: Quantiles) -> Ints:
    fractions = np.array(mechanism.fractions, dtype=float)
    # In steps of mass: the distance in which a weight halves, and how far from its quantile each search looks.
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
    count, groups = len(survey.reader.groups), overview.keys >> survey.scale.bits
    if count * windows * 4 * _WINDOW <= _ROOM:  # so few that blocks of one grain fit, however many rows they hold
        return [range(count)], _ROOM
    rows, mass = (np.bincount(groups, weights, count) for weights in (overview.rows, overview.mass))
    needs = np.minimum(rows / np.maximum(mass / (2 * radius * windows), 1), survey.scale.size).cumsum()
    room = max(_ROOM, int(2 * needs[-1] / _BATCHES))
    cuts = {*(np.diff(needs // (room / 2)).nonzero()[0] + 1).tolist(), *range(0, count, LINE_GROUPS), count}
    return [range(*ends) for ends in pairwise(sorted(cuts))], room
