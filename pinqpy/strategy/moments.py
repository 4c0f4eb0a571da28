"""Counts, sums, averages and variances of one value, from one set of cells."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Estimate
from pinqpy.estimate.estimates import Average, Cells, Count, Spread, Total
from pinqpy.estimate.noise import NoiseModel
from pinqpy.expressions.tree import Expr
from pinqpy.integers import Ints
from pinqpy.mechanisms.moments import Moments, Sum, noisy_moments
from pinqpy.plan.aggregates import SPREADS, Agg
from pinqpy.plan.totals import FIXED_POINT, Grid
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Noise, calibrate
from pinqpy.privacy.totals import BoundedTable
from pinqpy.strategy.blocks import COUNT, Block
from pinqpy.strategy.ranges import Range


@dataclass(frozen=True)
class MomentsPlan:
    value: Expr | None
    nullable: bool
    aggs: tuple[Agg, ...]
    """Aggregates of `value`, and perhaps COUNT."""
    range: Range | None
    """None where all of them are counts."""
    weighted: bool

    @staticmethod
    def of(block: Block, weighted: bool) -> "MomentsPlan":
        if (bounded := block.range) is None:
            return MomentsPlan(block.value, block.nullable, block.aggs, None, weighted)
        if block.condition is not None:
            return SharesPlan(bounded.value, block.nullable, block.aggs, bounded, weighted, block.condition)
        return MomentsPlan(block.value, block.nullable, block.aggs, bounded, weighted)

    @cached_property
    def _functions(self) -> set[str]:
        return {agg.function for agg in self.aggs if agg != COUNT}

    @cached_property
    def _from_zero(self) -> bool:
        """Whether t is x/max|x|. For a sum that has the least noise, and null can count as 0; but cells need t ≥ 0."""
        if self.range is None or self._functions != {"sum"}:
            return False
        return COUNT not in self.aggs or not self.range.low < 0 < self.range.high

    @cached_property
    def _grid(self) -> Grid | None:
        if self.range is None:
            return None
        low, high = self.range.low, self.range.high
        origin, span = (0, max(high, low, key=abs)) if self._from_zero else (low, high - low)
        span, steps = span or 1, FIXED_POINT
        if isinstance(low, int):  # a multiple of the span, so that whole numbers are not rounded
            fractions = self.weighted or not self._functions.isdisjoint(SPREADS)
            steps = min(abs(span) * (max(FIXED_POINT // abs(span), 1) if fractions else 1), 2**53)
        return Grid(low, high, origin, span, steps)

    @property
    def _steps(self) -> int:
        return self._grid.steps if self._grid else FIXED_POINT if self.weighted else 1

    @cached_property
    def cells(self) -> Moments | Sum:
        """What to measure."""
        value, grid, counts_rows = self.value, self._grid, COUNT in self.aggs
        if value is not None and grid is not None and self._from_zero:
            return Moments(value, grid.steps, grid, 1, "zero") if counts_rows else Sum(value, grid)
        degree = 0 if grid is None else 1 if self._functions.isdisjoint(SPREADS) else 2
        return Moments(value, self._steps, grid, degree, "apart" if counts_rows and self.nullable else "left out")

    @property
    def _terms(self) -> int:
        """The cells of rows that have a value."""
        return self.cells.degree + 1 if isinstance(self.cells, Moments) else len(self.cells.measures())

    def estimates(self, noisy: Ints, noise: Noise) -> dict[Agg, Estimate]:
        draws = [NoiseModel.of(noise, [1]) for _ in noisy]
        return {agg: self._estimate(agg, noisy, draws) for agg in self.aggs}

    def preview(self, sizes: list[int], cost: Cost, bound: int) -> dict[Agg, Estimate]:
        """The answers for groups of these sizes, with values spread evenly and all noise zero."""
        weights = np.zeros((len(self.cells.measures()), len(sizes)))
        weights[: self._terms] = np.array(sizes, float) * self._steps / self._terms
        return self.estimates(weights, calibrate(cost, bound * self._steps))

    def _estimate(self, agg: Agg, noisy: Ints, draws: list[NoiseModel]) -> Estimate:
        steps, terms, noise = self._steps, self._terms, draws[0].noise
        if agg != COUNT:
            noisy = noisy[:terms]
        if agg.function == "count" or self._grid is None:
            if len(noisy) == steps == 1:
                return Total(noisy[0], draws[0])
            return _total(noisy, [1 / steps] * len(noisy), draws)
        grid = self._grid
        if agg.function == "sum":
            levels = [1] if terms == 1 else np.linspace(0, 1, terms).tolist()
            return _total(noisy, [(grid.origin + grid.span * level) / steps for level in levels], draws)
        weights = Cells(noisy.astype(float) / steps, NoiseModel(noise, noise.std / steps, 1 / steps))
        if agg.function == "average":
            return Average.of(weights, float(grid.low), float(grid.high))
        sample, root = not agg.function.endswith("_pop"), agg.function.startswith("stddev")
        return Spread.of(weights, float(grid.high - grid.low), sample, root)


@dataclass(frozen=True)
class SharesPlan(MomentsPlan):
    """A sum, then its part that passes `condition`. A row adds to that part or to the rest, so both cost as one."""

    value: Expr
    condition: Expr

    @cached_property
    def cells(self) -> Sum:
        return Sum(self.value, cast(Grid, self._grid), self.condition)

    def _estimate(self, agg: Agg, noisy: Ints, draws: list[NoiseModel]) -> Estimate:
        step = (self._grid.span if self._grid else 0) / self._steps
        return _total(noisy, [step, step if agg == self.aggs[0] else 0], draws)


def release_moments(table: BoundedTable, blocks: list[tuple[MomentsPlan, Cost]]) -> dict[Agg, Estimate]:
    measured = noisy_moments(table, [(block.cells, cost) for block, cost in blocks])
    pairs = zip(blocks, measured, strict=True)
    return _pool_counts(blocks, [block.estimates(own.values, own.law) for (block, _), own in pairs])


def preview_moments(blocks: list[tuple[MomentsPlan, Cost]], bound: int, sizes: list[int]) -> dict[Agg, Estimate]:
    return _pool_counts(blocks, [block.preview(sizes, cost, bound) for block, cost in blocks])


def _pool_counts(blocks: list[tuple[MomentsPlan, Cost]], released: list[dict[Agg, Estimate]]) -> dict[Agg, Estimate]:
    estimates = {agg: estimate for own in released for agg, estimate in own.items()}
    for agg in estimates:
        if agg.function == "count":
            counts = [count for own in released if isinstance(count := own.get(agg), Total)]
            estimates[agg] = Count.pool(counts, any(block.weighted for block, _ in blocks))
    return estimates


def _total(noisy: Ints, weights: list[float], draws: list[NoiseModel]) -> Total:
    return Total((np.array(weights)[:, None] * noisy.astype(float)).sum(axis=0), NoiseModel.of_draws(draws, weights))
