"""What `explain` says of aggregates: their margins, from the noise alone. No answer's privacy depends on this file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import nan

from pinqpy.estimate.answers import Amount, Estimate
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.plan.totals import FIXED_POINT
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.strategy.blocks import COUNT, Block
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.distinct import DistinctCount
from pinqpy.strategy.jobs import Margin, Step
from pinqpy.strategy.moments import MomentsPlan, preview_moments
from pinqpy.strategy.quantiles import QuantilePlan

_SIZES = [100, 10_000]  # of the example groups


@dataclass(frozen=True)
class Previews:
    aggregates: tuple[tuple[str, Agg], ...]
    bounding: Bounding

    def names(self, agg: Agg) -> list[str]:
        return [name for name, other in self.aggregates if other == agg]

    def of_moments(self, blocks: Sequence[Block], cost: Cost) -> Iterator[Step]:
        moments = [(MomentsPlan.of(block, self.bounding.weighted), cost) for block in blocks]
        estimates = preview_moments(moments, self.bounding.bound, _SIZES)
        for block in blocks:
            shown = [agg for agg in block.aggs if agg in estimates]  # a pooled count shows in its first block
            margins = tuple(margin for agg in shown for margin in self._margins(agg, estimates.pop(agg)))
            yield Step(_purpose(block), Amount.of(cost), str(calibrate(cost, 1)), margins)

    def of_unbounded(self, block: Block, cost: Cost, max_total: float | None) -> Step:
        noise = calibrate(cost, self.bounding.stability * FIXED_POINT)
        people = noise.margin(0.95) / FIXED_POINT
        names = [name for agg in block.aggs for name in self.names(agg)]
        if max_total and all(agg.function == "sum" for agg in block.aggs):
            margins = tuple(Margin(name, people * max_total) for name in names)
            return Step(f"{_purpose(block)}, at most {max_total:,g} a person", Amount.of(cost), str(noise), margins)
        given = f"depends on the data: a total's is at least {people:,.3g} times what one of the largest people adds"
        mechanism = f"{noise} on people's clipped totals, and on a histogram of what is clipped"
        return Step(_purpose(block), Amount.of(cost), mechanism, tuple(Margin(name, nan, given) for name in names))

    def of_quantiles(self, block: Block, cost: Cost) -> Step:
        mechanism, ranks = QuantilePlan.of(block, self.bounding.bound, cost).describe()
        given = "in ranks" + ", times the max_rows that is found" * self.bounding.searches
        margins = tuple(Margin(name, ranks, given) for agg in block.aggs for name in self.names(agg))
        return Step(_purpose(block), Amount.of(cost), mechanism, margins)

    def of_distinct(self, agg: Agg, job: DistinctCount, cost: Cost) -> Step:
        if job.bounding.searches:
            return self.of_unbounded(Block((agg,)), cost, None)
        count = preview_moments([(job.counter, cost)], job.bounding.bound, [0])[COUNT]
        return Step(str(agg), Amount.of(cost), str(calibrate(cost, 1)), self._margins(agg, count))

    def _margins(self, agg: Agg, preview: Estimate) -> tuple[Margin, ...]:
        lows, highs = preview.interval(0.95)
        sizes = [""] if agg.function in (*COUNTS, "sum") else [f"with {size:,} rows" for size in _SIZES]
        return tuple(
            Margin(name, float(highs[i] - lows[i]) / 2, size)
            for name in self.names(agg)
            for i, size in enumerate(sizes)
        )


def _purpose(block: Block) -> str:
    bounded = block.range
    clamp = f", clamped to ({bounded.low:,}, {bounded.high:,})" if bounded and bounded.known else ""
    return ", ".join(map(str, block.aggs)) + clamp
