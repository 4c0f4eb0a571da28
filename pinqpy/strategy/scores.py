"""Scores on a grid, and the first whose sum passes a threshold."""

from fractions import Fraction
from math import ceil

import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.mechanisms.thresholds import first_above
from pinqpy.plan.queries import AboveThreshold, Scores
from pinqpy.plan.totals import FIXED_POINT, Grid, Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare
from pinqpy.strategy.ranges import Range


def ranges_of(scores: Scores, schema: Schema) -> list[Range]:
    ranges = [Range.of(score, schema, scores.bounds) for score in scores.values]
    for unknown in (bounded for bounded in ranges if not bounded.known):
        raise QueryError(f"The score {unknown.value} needs bounds, such as bounds=(0, 1).")
    return ranges


def around(origin: float, low: float, high: float) -> Grid:
    """Measures from `origin`, in units of the way to the further bound, which may be down."""
    return Grid(low, high, origin, max(high - origin, low - origin, key=abs) or 1.0, FIXED_POINT)


def _clamped(score: Range, grid: Grid) -> Expr:
    """A grid for all scores clamps only to the widest bounds."""
    low, high = float(score.low), float(score.high)
    if (low, high) == (grid.low, grid.high):
        return score.value
    return Call("clip", (score.as_float, Literal(low), Literal(high)))


class AboveThresholdJob(Job):
    def __init__(self, query: AboveThreshold, context: Context) -> None:
        self._bounding = Bounding.of(query.source, query.max_rows, context)
        ranges = ranges_of(query.scores, query.source.schema)
        self._grid = grid = around(0.0, float(min(r.low for r in ranges)), float(max(r.high for r in ranges)))
        self._scores = [_clamped(bounded, grid) for bounded in ranges]
        self._bar = ceil(Fraction(float(query.threshold)) / Fraction(abs(grid.span)) * FIXED_POINT)

    def run(self, access: Access, cost: Cost) -> Answer:
        findings = Findings()
        table = self._bounding.table(access, Groups(), cost, findings)
        found = first_above(table, self._scores, self._grid, self._bar, self._bounding.left_of(cost))
        return findings.answer({"position": pa.array(found.values.tolist() or [None], pa.int64())})

    def explain(self, cost: Cost) -> list[Step]:
        step = Step("find the first score to pass", Amount.of(self._bounding.left_of(cost)), "the sparse vector")
        return [*self._bounding.explain(cost), step]


prepare.register(AboveThreshold, AboveThresholdJob)
