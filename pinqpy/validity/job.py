"""A reusable holdout: the bars and grids that `Thresholdout` gets, and what its answers mean.

A score's *gap* is its sum of (value − training average) over the holdout, in units of the furthest that a value can lie
from that average. A gap that seems small leaves the training average as the answer.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, sqrt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.errors import BudgetExceeded, QueryError
from pinqpy.estimate.answers import Amount, Answer, Estimate, Floats, Interval
from pinqpy.estimate.noise import NoiseModel
from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.selection import as_score
from pinqpy.mechanisms.thresholds import Thresholdout
from pinqpy.plan.limits import real, whole
from pinqpy.plan.queries import Scores, TableQuery
from pinqpy.plan.tables import Kind, Plan
from pinqpy.plan.text import question
from pinqpy.plan.totals import FIXED_POINT, Groups, PowerSum, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access
from pinqpy.strategy.bounding import NO_MAX_ROWS, Bounding
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.scores import around, ranges_of
from pinqpy.strategy.sessions import Session

TEST_PARTS = 4
"""A round's tests get this many parts of the cost, its answer one, and the count one. Their errors are then alike."""

USED_UP = "This holdout has found all the overfits that were paid for. Open another, with a larger overfits=."


class OpenHoldout(TableQuery):
    """Pays for a noisy number of rows, and for a session that answers `CheckHoldout` until `overfits` are found."""

    training: Plan
    overfits: int
    threshold: float | None
    """As a share of the width of a score's bounds. None leaves it to the curator."""

    def __post_init__(self) -> None:
        if self.training.kind is not Kind.PUBLIC:
            raise QueryError("Training averages are shown exactly, so training must be public: pass public(data).")
        whole(self.overfits, "overfits")
        if self.threshold is not None:
            real(self.threshold, "threshold, a share of the width of a score's bounds,", 0, 1)
        super().__post_init__()

    @property
    def sources(self) -> tuple[Plan, ...]:
        return self.source, self.training


@question.register
def _(query: OpenHoldout) -> str:
    return f"reusable holdout, for {query.overfits:,} overfits"


@dataclass(frozen=True)
class HoldoutTerms:
    """A holdout's noisy size, and the noise around its answers, in rows. All of it is public."""

    rows: float
    threshold: float
    overfits: int
    total_noise: NoiseModel
    threshold_noise: NoiseModel
    value_noise: NoiseModel

    def of_total(self, miss: float) -> float:
        return self.total_noise.cutoff(miss / 2)

    def of_test(self, miss: float) -> float:
        """Which threshold a score meets depends on the draws, so all of them must be within the margin."""
        return self.threshold_noise.cutoff(miss / 4 / self.overfits) + self.value_noise.cutoff(miss / 4)


@dataclass(frozen=True, eq=False)
class Checked(Estimate):
    """Averages from a holdout. Their intervals are for the holdout's exact averages."""

    terms: HoldoutTerms
    training: Floats
    overfit: NDArray[np.bool_]
    gaps: Floats
    """Noisy where there is an overfit, else 0."""
    lows: Floats
    highs: Floats

    def take(self, rows: NDArray[np.intp]) -> Estimate:
        """Each score was a question of its own, so taking some selects nothing."""
        return replace(self, **{name: field[rows] for name, field in vars(self).items() if name != "terms"})

    def interval(self, confidence: float) -> Interval:
        terms, miss = self.terms, (1 - confidence) / 3
        sizes = terms.rows + np.array([-1, 1]) * terms.of_total(miss)
        if sizes[0] <= 0:
            return self.lows, self.highs
        unit, width = np.maximum(self.highs - self.training, self.training - self.lows), self.highs - self.lows
        passed = terms.threshold * terms.rows * width + unit * terms.of_test(miss)
        radius = np.where(self.overfit, unit * terms.of_total(miss), passed)
        ends = np.array([self.training + (self.gaps + side * radius) / size for side in (-1, 1) for size in sizes])
        lows = np.minimum(ends.min(axis=0) - unit / FIXED_POINT, self.values)  # rows were rounded to the grid
        highs = np.maximum(ends.max(axis=0) + unit / FIXED_POINT, self.values)
        return np.fmax(lows, self.lows), np.fmin(highs, self.highs)  # an untested score is NaN, and gets its bounds


def plan_step(scores: Scores, source: Plan, training: Plan) -> tuple[list[Range], list[Expr]]:
    """The scores' bounds, and the values to add up. A server times this before a step, so all its planning is here."""
    ranges = ranges_of(scores, source.schema)
    try:
        ranges_of(Scores(scores.values, (0, 1)), training.schema)
    except QueryError as error:
        raise QueryError(f"In the training table: {error}") from None
    values = [as_score(bounded.value) for bounded in ranges]  # so every average is over the rows that were counted
    return ranges, values


@dataclass(frozen=True)
class Holdout(Session):
    source: Plan
    training: Plan
    mechanism: Thresholdout
    terms: HoldoutTerms

    @property
    def sources(self) -> tuple[Plan, ...]:
        return self.source, self.training

    def advance(self, access: Access, scores: Scores) -> Answer:
        terms = self.terms
        ranges, values = plan_step(scores, self.source, self.training)
        lows, highs = np.array([(bounded.low, bounded.high) for bounded in ranges], float).T
        training = self._training_averages(access, values, ranges).clip(lows, highs)
        grids = list(map(around, training.tolist(), lows.tolist(), highs.tolist()))
        spans = np.array([grid.span for grid in grids])
        widths = np.maximum((highs - lows) / abs(spans), 1)  # in those units; a constant gets a bar too
        bars = [ceil(bar) for bar in terms.threshold * terms.rows * widths * FIXED_POINT]

        found, noisy, left = self.mechanism.check(access, list(zip(values, grids, strict=True)), bars)
        if not found and not left:
            raise BudgetExceeded(USED_UP)
        gaps, overfit = np.zeros(len(values)), np.zeros(len(values), bool)
        gaps[found], overfit[found] = (
            noisy.astype(float) * spans[found] / FIXED_POINT,
            True,
        )

        averages = (training + gaps / terms.rows).clip(lows, highs)
        untested = slice(len(values) if left else found[-1] + 1, None)
        averages[untested] = np.nan
        columns = {"overfit": overfit, "low": lows, "high": highs, "overfits_left": np.full(len(values), left)}
        checked = Checked(averages, terms, training, overfit, gaps, lows, highs)
        return Answer(
            {"average": checked} | {name: pa.array(column) for name, column in columns.items()},
            reason=USED_UP if np.isnan(averages[-1]) else None,
        )

    def _training_averages(self, access: Access, values: list[Expr], ranges: list[Range]) -> Floats:
        """Exact, since the table is public. With no rows, the lower bounds: a bad guess only makes an overfit."""
        grids = [around(float(bounded.low), float(bounded.low), float(bounded.high)) for bounded in ranges]
        measures = (PowerSum(*pair, 1) for pair in zip(values, grids, strict=True))
        [rows], *sums = access.public_totals(self.training, WeightedCount(None, FIXED_POINT), *measures)
        shares = np.concatenate(sums).astype(float) / max(rows, 1)
        return np.array([grid.low + share * grid.span for grid, share in zip(grids, shares, strict=True)])


class OpenHoldoutJob(Job):
    is_reusable = False  # it opens a session

    def __init__(self, query: OpenHoldout, context: Context) -> None:
        self._query, self._keep, self._overfits = query, context.keep, int(query.overfits)
        self._bounding = Bounding.of(query.source, query.max_rows, context)
        self._training, _ = context.settle(query.training)

    @property
    def sources(self) -> tuple[Plan, Plan]:
        """Those of its session."""
        return self._bounding.source, self._training

    def run(self, access: Access, cost: Cost) -> Answer:
        query, findings, part = self._query, Findings(), self._part(cost)
        table = self._bounding.table(access, Groups(), cost, findings, self._parts)
        overfits = self._overfits
        mechanism = Thresholdout(table, overfits, part, part * (TEST_PARTS * overfits), part * overfits)
        laws = mechanism.noise, mechanism.vector.threshold_noise, mechanism.vector.value_noise
        total_noise, *test_noises = (NoiseModel.of(law, [1 / FIXED_POINT]) for law in laws)
        rows = max(int(mechanism.rows.values[0]) / FIXED_POINT, 1.0)
        # Five standard deviations of a fair coin's average, and over four of the noise in a test of such a score.
        spread = 2 * sum(noise.std for noise in test_noises)
        threshold = float(query.threshold or min((2.5 * sqrt(table.bound * rows) + spread) / rows, 1))
        if spread > rows * min(2 * threshold, 0.2):
            findings.reasons.append(
                "Too few rows at this cost to tell overfits from noise. Spend more, or pay for fewer overfits."
            )
        terms = HoldoutTerms(rows, threshold, overfits, total_noise, *test_noises)
        session = self._keep(Holdout(*self.sources, mechanism, terms))
        opened = {
            "session": session,
            "rows": rows,
            "threshold": threshold,
            "unbounded": NO_MAX_ROWS in findings.reasons,
        }
        return findings.answer({name: pa.array([value]) for name, value in opened.items()})

    def explain(self, cost: Cost) -> list[Step]:
        part, overfits = self._part(cost), self._overfits
        noise = str(calibrate(part, 1))
        return [
            *self._bounding.explain(cost),
            Step("count the rows", Amount.of(part), noise),
            Step("find overfits", Amount.of(part * (TEST_PARTS * overfits)), "the sparse vector"),
            Step("answer them", Amount.of(part * overfits), noise),
        ]

    @property
    def _parts(self) -> int:
        return 1 + (TEST_PARTS + 1) * self._overfits

    def _part(self, cost: Cost) -> Cost:
        return self._bounding.left_of(cost) * Fraction(1, self._parts)


prepare.register(OpenHoldout, OpenHoldoutJob)
