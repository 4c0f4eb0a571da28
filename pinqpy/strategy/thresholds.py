"""The first score whose sum passes a threshold."""

from fractions import Fraction
from math import ceil

import numpy as np
import pyarrow as pa

from pinqpy.engine.execution import Execution
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.mechanisms.sparse_vector import SparseVector
from pinqpy.plan.thresholds import AboveThreshold, Scores
from pinqpy.plan.totals import FIXED_POINT, Grid, Groups, PowerSum
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import add
from pinqpy.strategy.jobs import Context, Job, Step, prepare
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.subject import Findings, Subject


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
        self._subject = Subject.of(query.source, query.max_rows, context)
        ranges = ranges_of(query.scores, query.source.schema)
        grid = around(0.0, float(min(r.low for r in ranges)), float(max(r.high for r in ranges)))
        self._measures = tuple(PowerSum(_clamped(bounded, grid), grid, 1) for bounded in ranges)
        self._sign, self._monotone = (1 if grid.span > 0 else -1), not grid.signed
        self._bar = ceil(Fraction(float(query.threshold)) / Fraction(abs(grid.span)) * FIXED_POINT)

    def run(self, execution: Execution, cost: Cost) -> Answer:
        findings = Findings()
        reader = self._subject.read(execution, Groups(), cost, findings)
        sums = self._sign * np.concatenate(reader.totals(*self._measures)).astype(object)
        vector = SparseVector(self._subject.left_of(cost), reader.reach * FIXED_POINT, monotone=self._monotone)
        found, _ = vector.hits(add(sums, -self._bar))
        return findings.answer({"position": pa.array([next(iter(found), None)], pa.int64())})

    def explain(self, cost: Cost) -> list[Step]:
        step = Step("find the first score to pass", Amount.of(self._subject.left_of(cost)), "the sparse vector")
        return [*self._subject.explain(cost), step]


prepare.register(AboveThreshold, AboveThresholdJob)
