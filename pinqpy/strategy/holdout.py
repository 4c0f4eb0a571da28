"""Thresholdout (Dwork, Feldman, Hardt, Pitassi, Reingold and Roth 2015), with a private number of rows.

One charge pays for a noisy count, and for `overfits` rounds of the sparse vector with one noisy total each. A score's
*gap* is its sum of (value − training average) over the holdout. A gap that seems small leaves the training average as
the answer; one that seems large ends the round, and is released with fresh noise.

Each gap is measured in units of the furthest that a value can lie from its training average, which is public. So a row
moves the gap, and its absolute value, by at most FIXED_POINT, up or down. The bar comes from the noisy count alone.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, sqrt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.curator.reader import Reader
from pinqpy.curator.sessions import Session
from pinqpy.engine.execution import Execution
from pinqpy.errors import BudgetExceeded, QueryError
from pinqpy.estimate.answers import Amount, Answer, Estimate, Floats, Interval
from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.sparse_vector import SparseVector
from pinqpy.plan.tables import Plan
from pinqpy.plan.thresholds import OpenHoldout, Scores
from pinqpy.plan.totals import FIXED_POINT, Groups, PowerSum, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.mechanisms import calibrate, describe
from pinqpy.privacy.noise import Noise
from pinqpy.strategy.jobs import Context, Job, Step, prepare
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.subject import Findings, Subject
from pinqpy.strategy.thresholds import around, ranges_of

TEST_PARTS = 4
"""A round's tests get this many parts of the cost, its answer one, and the count one. Their errors are then alike."""

USED_UP = "This holdout has found all the overfits that were paid for. Open another, with a larger overfits=."


@dataclass(frozen=True)
class Doubt:
    """A holdout's noisy size, in rows, and the kinds of noise around its answers. All of it is public."""

    rows: float
    threshold: float
    overfits: int
    total_noise: Noise
    threshold_noise: Noise
    value_noise: Noise

    def of_total(self, miss: float) -> float:
        return _margin(self.total_noise, miss)

    def of_test(self, miss: float) -> float:
        """Which threshold a score meets depends on the draws, so all of them must be within the margin."""
        return _margin(self.threshold_noise, miss / 2 / self.overfits) + _margin(self.value_noise, miss / 2)


def _margin(noise: Noise, miss: float) -> float:
    return noise.cutoff(Fraction(miss / 2)) / FIXED_POINT


@dataclass(frozen=True, eq=False)
class Checked(Estimate):
    """Averages from a holdout. Their intervals are for the holdout's exact averages."""

    doubt: Doubt
    training: Floats
    overfit: NDArray[np.bool_]
    gaps: Floats
    """Noisy where there is an overfit, else 0."""
    lows: Floats
    highs: Floats

    def take(self, rows: NDArray[np.intp]) -> Estimate:
        """Each score was a question of its own, so taking some selects nothing."""
        return replace(self, **{name: field[rows] for name, field in vars(self).items() if name != "doubt"})

    def interval(self, confidence: float) -> Interval:
        doubt, miss = self.doubt, (1 - confidence) / 3
        sizes = doubt.rows + np.array([-1, 1]) * doubt.of_total(miss)
        if sizes[0] <= 0:
            return self.lows, self.highs
        unit, width = np.maximum(self.highs - self.training, self.training - self.lows), self.highs - self.lows
        passed = doubt.threshold * doubt.rows * width + unit * doubt.of_test(miss)
        radius = np.where(self.overfit, unit * doubt.of_total(miss), passed)
        ends = np.array([self.training + (self.gaps + side * radius) / size for side in (-1, 1) for size in sizes])
        lows = np.minimum(ends.min(axis=0) - unit / FIXED_POINT, self.values)  # rows were rounded to the grid
        highs = np.maximum(ends.max(axis=0) + unit / FIXED_POINT, self.values)
        return np.fmax(lows, self.lows), np.fmin(highs, self.highs)  # an untested score is NaN, and gets its bounds


@dataclass(frozen=True)
class Holdout(Session):
    subject: Subject
    """With its max_rows settled."""
    training: Plan
    vector: SparseVector
    doubt: Doubt

    @property
    def sources(self) -> tuple[Plan, ...]:
        return self.subject.source, self.training

    def advance(self, execution: Execution, scores: Scores) -> Answer:
        subject, doubt = self.subject, self.doubt
        ranges = ranges_of(scores, subject.source.schema)
        try:
            ranges_of(Scores(scores.values, (0, 1)), self.training.schema)
        except QueryError as error:
            raise QueryError(f"In the training table: {error}") from None
        values = [bounded.filled for bounded in ranges]  # so that every average is over the rows that were counted
        lows, highs = np.array([(bounded.low, bounded.high) for bounded in ranges], float).T
        training = self._training_averages(execution, values, ranges).clip(lows, highs)
        grids = list(map(around, training.tolist(), lows.tolist(), highs.tolist()))
        spans = np.array([grid.span for grid in grids])
        widths = np.maximum((highs - lows) / abs(spans), 1)  # in those units; a constant gets a bar too
        bars = [ceil(bar) for bar in doubt.threshold * doubt.rows * widths * FIXED_POINT]

        reader = Reader(execution, subject.source, Groups(), subject.stability, subject.max_rows)
        exact = np.concatenate(reader.totals(*(PowerSum(*pair, 1) for pair in zip(values, grids, strict=True))))
        found, left = self.vector.hits(abs(exact.astype(object)) - np.array(bars, object))
        if not found and not left:
            raise BudgetExceeded(USED_UP)
        gaps, overfit = np.zeros(len(values)), np.zeros(len(values), bool)
        gaps[found], overfit[found] = (
            doubt.total_noise.add_to(exact[found]).astype(float) * spans[found] / FIXED_POINT,
            True,
        )

        averages = (training + gaps / doubt.rows).clip(lows, highs)
        untested = slice(len(values) if left else found[-1] + 1, None)
        averages[untested] = np.nan
        columns = {"overfit": overfit, "low": lows, "high": highs, "overfits_left": np.full(len(values), left)}
        checked = Checked(averages, doubt, training, overfit, gaps, lows, highs)
        return Answer(
            {"average": checked} | {name: pa.array(column) for name, column in columns.items()},
            reason=USED_UP if np.isnan(averages[-1]) else None,
        )

    def _training_averages(self, execution: Execution, values: list[Expr], ranges: list[Range]) -> Floats:
        """Exact, since the table is public. With no rows, the lower bounds: a bad guess only makes an overfit."""
        grids = [around(float(bounded.low), float(bounded.low), float(bounded.high)) for bounded in ranges]
        measures = (PowerSum(*pair, 1) for pair in zip(values, grids, strict=True))
        [mass], *sums = Reader(execution, self.training, Groups(), 1, None).totals(
            WeightedCount(None, FIXED_POINT), *measures
        )
        shares = np.concatenate(sums).astype(float) / max(mass, 1)
        return np.array([grid.low + share * grid.span for grid, share in zip(grids, shares, strict=True)])


class OpenHoldoutJob(Job):
    def __init__(self, query: OpenHoldout, context: Context) -> None:
        self._query, self._keep, self._overfits = query, context.keep, int(query.overfits)
        self._subject = Subject.of(query.source, query.max_rows, context)

    def run(self, execution: Execution, cost: Cost) -> Answer:
        query, findings, part = self._query, Findings(), self._part(cost)
        reader = self._subject.read(execution, Groups(), cost, findings, self._parts)
        noise = calibrate(part, reader.reach * FIXED_POINT)
        vector = SparseVector(part * (TEST_PARTS * self._overfits), reader.reach * FIXED_POINT, self._overfits)
        rows = max(int(noise.add_to(*reader.totals(WeightedCount(None, FIXED_POINT)))[0]) / FIXED_POINT, 1.0)
        # Five standard deviations of a fair coin's average, and over four of the noise in a test of such a score.
        blur = 2 * (vector.threshold_noise.std + vector.value_noise.std) / FIXED_POINT
        threshold = float(query.threshold or min((2.5 * sqrt(reader.reach * rows) + blur) / rows, 1))
        if blur > rows * min(2 * threshold, 0.2):
            findings.reasons.append(
                "Too few rows at this cost to tell overfits from noise. Spend more, or pay for fewer overfits."
            )
        doubt = Doubt(rows, threshold, self._overfits, noise, vector.threshold_noise, vector.value_noise)
        settled = Subject(reader.source, reader.stability, reader.max_rows)
        session = self._keep(Holdout(settled, query.training, vector, doubt))
        return findings.answer(
            {"session": pa.array([session]), "rows": pa.array([rows]), "threshold": pa.array([threshold])}
        )

    def explain(self, cost: Cost) -> list[Step]:
        part, overfits = self._part(cost), self._overfits
        noise = describe(calibrate(part, 1))
        return [
            *self._subject.explain(cost),
            Step("count the rows", Amount.of(part), noise),
            Step("find overfits", Amount.of(part * (TEST_PARTS * overfits)), "the sparse vector"),
            Step("answer them", Amount.of(part * overfits), noise),
        ]

    @property
    def _parts(self) -> int:
        return 1 + (TEST_PARTS + 1) * self._overfits

    def _part(self, cost: Cost) -> Cost:
        return self._subject.left_of(cost) * Fraction(1, self._parts)


prepare.register(OpenHoldout, OpenHoldoutJob)
