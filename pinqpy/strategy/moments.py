"""Counts, sums, averages and variances of one value, from one set of cells (see `privacy.moments`)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pinqpy.curator.reader import Reader
from pinqpy.estimate.answers import Estimate
from pinqpy.estimate.estimates import Average, Cells, Count, Error, Spread, Total
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.mechanisms.moments import cells
from pinqpy.plan.aggregates import SPREADS, Agg
from pinqpy.plan.totals import FIXED_POINT, Grid, Measure, PowerSum, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints
from pinqpy.privacy.mechanisms import calibrate
from pinqpy.privacy.noise import Noise
from pinqpy.strategy.blocks import COUNT, Block
from pinqpy.strategy.ranges import Range


@dataclass(frozen=True)
class Moments:
    value: Expr | None
    nullable: bool
    aggs: tuple[Agg, ...]
    """Aggregates of `value`, and perhaps COUNT."""
    range: Range | None
    """None where all of them are counts."""
    weighted: bool

    @staticmethod
    def of(block: Block, bounded: Range | None, weighted: bool) -> "Moments":
        if bounded is None or not bounded.known:
            counts = tuple(agg for agg in block.aggs if agg.function == "count")  # which need no bounds
            return Moments(block.value, block.nullable, counts, None, weighted)
        if block.condition is not None:
            return Shares(bounded.value, block.nullable, block.aggs, bounded, weighted, block.condition)
        return Moments(block.value, block.nullable, block.aggs, bounded, weighted)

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
    def _sums(self) -> tuple[Measure, ...]:
        if self.value is None or self._grid is None:
            return (WeightedCount(self.value, self._steps),)
        first = PowerSum(self.value, self._grid, 1)
        if self._from_zero:
            return (WeightedCount(None, self._steps), first) if COUNT in self.aggs else (first,)
        second = () if self._functions.isdisjoint(SPREADS) else (PowerSum(self.value, self._grid, 2),)
        return WeightedCount(self.value, self._steps), first, *second

    @cached_property
    def measures(self) -> tuple[Measure, ...]:
        counts_nulls = COUNT in self.aggs and self.nullable and not self._from_zero
        return (*self._sums, WeightedCount(None, self._steps)) if counts_nulls else self._sums

    def release(self, totals: list[Ints], cost: Cost, reach: int) -> dict[Agg, Estimate]:
        """From the totals of `measures`. A row's mass is shared out between the cells, so each gets the whole cost."""
        noise = calibrate(cost, reach * self._steps)
        noisy = noise.add_to(self._cells(totals))
        return {agg: self._estimate(agg, noisy, noise) for agg in self.aggs}

    def preview(self, sizes: list[int], cost: Cost, reach: int) -> dict[Agg, Estimate]:
        """The answers for groups of these sizes, with values spread evenly and all noise zero."""
        masses = np.zeros((len(self.measures), len(sizes)))
        masses[: len(self._sums)] = np.array(sizes, float) * self._steps / len(self._sums)
        return {agg: self._estimate(agg, masses, calibrate(cost, reach * self._steps)) for agg in self.aggs}

    def _cells(self, totals: list[Ints]) -> Ints:
        return cells(totals[: len(self._sums)], *totals[len(self._sums) :])

    def _estimate(self, agg: Agg, noisy: Ints, noise: Noise) -> Estimate:
        steps, terms = self._steps, len(self._sums)
        if agg != COUNT:
            noisy = noisy[:terms]
        if agg.function == "count" or self._grid is None:
            if len(noisy) == steps == 1:
                return Total(noisy[0], Error.of(noise, [1]))
            return _total(noisy, [1 / steps] * len(noisy), noise)
        grid = self._grid
        if agg.function == "sum":
            levels = [1] if terms == 1 else np.linspace(0, 1, terms).tolist()
            return _total(noisy, [(grid.origin + grid.span * level) / steps for level in levels], noise)
        masses = Cells(noisy.astype(float) / steps, Error(noise, noise.std / steps, 1 / steps))
        if agg.function == "average":
            return Average.of(masses, float(grid.low), float(grid.high))
        sample, root = not agg.function.endswith("_pop"), agg.function.startswith("stddev")
        return Spread.of(masses, float(grid.high - grid.low), sample, root)


@dataclass(frozen=True)
class Shares(Moments):
    """A sum, then its part that passes `condition`. A row adds to that part or to the rest, so both cost as one."""

    value: Expr
    condition: Expr

    @cached_property
    def _sums(self) -> tuple[Measure, ...]:
        sides = (self.value, Literal(None)), (Literal(None), self.value)
        return tuple(PowerSum(Call("case", (self.condition, *side)), self._grid, 1) for side in sides if self._grid)

    def _cells(self, totals: list[Ints]) -> Ints:
        return np.stack(totals)

    def _estimate(self, agg: Agg, noisy: Ints, noise: Noise) -> Estimate:
        step = (self._grid.span if self._grid else 0) / self._steps
        return _total(noisy, [step, step if agg == self.aggs[0] else 0], noise)


def release_moments(reader: Reader, blocks: list[tuple[Moments, Cost]], euclidean: bool = False) -> dict[Agg, Estimate]:
    """One pass serves them all."""
    measures = tuple(dict.fromkeys(measure for block, _ in blocks for measure in block.measures))
    totals = dict(zip(measures, reader.totals(*measures, euclidean=euclidean) if measures else [], strict=True))
    released = [block.release([totals[m] for m in block.measures], cost, reader.reach) for block, cost in blocks]
    return _pool_counts(blocks, released)


def preview_moments(blocks: list[tuple[Moments, Cost]], reach: int, sizes: list[int]) -> dict[Agg, Estimate]:
    return _pool_counts(blocks, [block.preview(sizes, cost, reach) for block, cost in blocks])


def _pool_counts(blocks: list[tuple[Moments, Cost]], released: list[dict[Agg, Estimate]]) -> dict[Agg, Estimate]:
    estimates = {agg: estimate for own in released for agg, estimate in own.items()}
    for agg in estimates:
        if agg.function == "count":
            counts = [count for own in released if isinstance(count := own.get(agg), Total)]
            estimates[agg] = Count.pool(counts, any(block.weighted for block, _ in blocks))
    return estimates


def _total(noisy: Ints, weights: list[float], noise: Noise) -> Total:
    return Total((np.array(weights)[:, None] * noisy.astype(float)).sum(axis=0), Error.of(noise, weights))
