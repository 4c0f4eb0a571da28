"""Runs the mechanisms on a table, a batch of groups at a time. Batches change no probability.

A noisy count of each group settles its `Tier`: how the rest of the cost is divided between its answers and intervals.
Every tier costs the same in all, and each mechanism's loss in a group is at most in proportion to the weight changed
there. So the groups together lose no more than the cost, whatever their tiers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from pinqpy.expressions.tree import Expr
from pinqpy.integers import Ints
from pinqpy.mechanisms.quantiles.intervals import Intervals
from pinqpy.mechanisms.quantiles.line import LINE_GROUPS, Blocks, Survey, ZoomedLine
from pinqpy.mechanisms.quantiles.rejection import HALVING
from pinqpy.mechanisms.quantiles.scale import Floats, Scale
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Line, Splitting
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import BoundedTable

PERSON_STEPS = 2**16
"""The weight of a whole row in a table of people."""

_ROOM = 2**19  # cells fetched at once, unless that would take more than _BATCHES scans
_BATCHES = 16
_CHUNK = 2**14  # quantiles sampled at once
_WINDOW = 64  # halvings, beyond which a point is hardly ever proposed
_FEW_CELLS = 256  # up to here, listing them all is as quick as sampling


@dataclass(frozen=True)
class Tier:
    """For groups whose noisy count reaches `rows`, the shares of the cost that go to radii and fills, if any."""

    rows: float
    radius: Fraction = Fraction(0)
    fill: Fraction = Fraction(0)
    bins: int = 1


def tiers_of(counts: Measurement, tiers: Sequence[Tier]) -> Ints:
    """The position of each group's tier. The first takes all that reach no other."""
    rows = counts.values.astype(float) / counts.steps
    return np.asarray(np.searchsorted([tier.rows for tier in tiers[1:]], rows, "right"))


def noisy_quantiles(
    table: BoundedTable,
    value: Expr,
    scale: Scale,
    fractions: Sequence[Fraction],
    tiers: Sequence[Tier],
    count_cost: Cost,
    cost: Cost,
) -> tuple[Measurement, Measurement]:
    """The count of each group, and values by [answer, radius, or one of three fills][fraction][group]."""
    if not all(low < high for low, high in pairwise(fractions)):
        raise PermissionError("The fractions of quantiles must rise.")
    shares = [share for tier in tiers for share in (tier.radius, tier.fill, 1 - tier.radius - tier.fill)]
    if not all(type(share) is Fraction and 0 <= share <= 1 for share in (*shares, *fractions)):
        raise PermissionError("Quantiles and the shares of their cost must be exact fractions from 0 to 1.")
    if type(scale) is not Scale or not -math.inf < scale.low < scale.high < math.inf:
        raise PermissionError("Quantiles need a scale whose bounds are finite and in order.")
    door.pay(table, count_cost + cost)
    survey = Survey(table, value, scale, PERSON_STEPS if table.weighted else 1)
    overview = survey.overview()
    totals, noise = (
        np.zeros(len(table.groups), overview.weight.dtype),
        calibrate(count_cost, table.bound * survey.steps),
    )
    np.add.at(totals, overview.keys >> scale.bits, overview.weight)
    counts = door.publish(
        table, Measurement(f"count of {value}", count_cost, noise.add_to(totals), noise, survey.steps)
    )
    used, positions = np.unique(tiers_of(counts, tiers), return_inverse=True)
    values = _release(survey, overview, [_Mechanism(survey, fractions, tiers[i], cost) for i in used], positions)
    return counts, door.publish(table, Measurement(f"quantiles of {value}", cost, values))


class _Mechanism:
    """Of one tier."""

    def __init__(self, survey: Survey, fractions: Sequence[Fraction], tier: Tier, cost: Cost) -> None:
        self._tier, self._cost, scale = tier, cost, survey.scale
        terms = fractions, survey.steps, survey.table.bound
        self.splitting = Splitting(*terms, cost * (1 - tier.radius - tier.fill))
        self._intervals = Intervals(*terms, cost * tier.radius) if tier.radius else None
        # A fill needs to know where in its cell the answer lies. Under ρ, permute-and-flip costs more than it gains.
        listed = scale.size <= _FEW_CELLS and len(fractions) == 1 and not tier.fill and not cost.rho
        self._edges = scale.starts(np.arange(scale.size + 1)) << SHARE_BITS if listed else None
        # In steps of weight: how far from its quantile it looks, and the heaviest block that it seldom looks into.
        self.grain = HALVING * max(split.tick for split in self.splitting.splits) / 2**SHARE_BITS
        horizon = self._intervals.horizon / 2**SHARE_BITS if self._intervals else 0
        self.window = math.inf if listed else max(_WINDOW * self.grain + survey.steps, horizon)
        self.chunk = -(-_CHUNK // (len(fractions) * max(tier.bins // 4, 1) + 7))

    def release(self, line: Line, groups: Ints) -> Ints:
        splitting, intervals, edges = self.splitting, self._intervals, self._edges
        answers = splitting.points(line, groups) if edges is None else splitting.among_cells(line, groups, edges)
        radii = intervals.radii(line, groups, answers) if intervals else np.full_like(answers, line.end)
        fills = np.zeros((3, *answers.shape), np.int64)
        if intervals and self._tier.fill:
            fills = intervals.fills(line, groups, answers, radii, self._tier.bins, self._cost * self._tier.fill)
        return np.array([answers, radii, *fills])


def _release(survey: Survey, overview: Blocks, mechanisms: Sequence[_Mechanism], positions: Ints) -> Ints:
    fractions = np.array(mechanisms[0].splitting.fractions, dtype=float)
    windows = np.array([mechanism.window for mechanism in mechanisms], float)[positions]
    values = np.zeros((5, len(fractions), len(positions)), np.int64)
    grain = min(mechanism.grain for mechanism in mechanisms)
    batches, room = _batches(survey, overview, len(fractions), windows, grain)
    for batch in batches:
        line = ZoomedLine(survey, overview, batch, room)
        line.focus(fractions, windows[batch.start : batch.stop], grain)
        for position, mechanism in enumerate(mechanisms):
            groups = (positions[batch.start : batch.stop] == position).nonzero()[0]
            for start in range(0, len(groups), mechanism.chunk):
                chunk = groups[start : start + mechanism.chunk]
                values[..., batch.start + chunk] = mechanism.release(line, chunk)
    return values


def _batches(survey: Survey, overview: Blocks, windows: int, radii: Floats, grain: float) -> tuple[list[range], int]:
    """Ranges of groups, and room for about twice the cells that each range has in its windows."""
    count, groups = len(survey.table.groups), overview.keys >> survey.scale.bits
    rows, weight = (np.bincount(groups, weights, count) for weights in (overview.rows, overview.weight))
    needs = np.minimum(rows / np.maximum(weight / (2 * radii * windows), 1), survey.scale.size).cumsum()
    if needs[-1] > 2 * _ROOM and 2 * radii.sum() * windows <= _ROOM * grain:  # many cells, in few blocks of one grain
        return [range(count)], _ROOM
    room = max(_ROOM, int(2 * needs[-1] / _BATCHES))
    cuts = {*(np.diff(needs // (room / 2)).nonzero()[0] + 1).tolist(), *range(0, count, LINE_GROUPS), count}
    return [range(*ends) for ends in pairwise(sorted(cuts))], room
