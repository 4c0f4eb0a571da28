"""What `explain` says of aggregates: their margins, from the noise alone. No answer's privacy depends on this file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pinqpy.estimate.answers import Amount, Estimate
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.strategy.blocks import COUNT, Block
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.distinct import DistinctCount
from pinqpy.strategy.jobs import Margin, Step
from pinqpy.strategy.moments import MomentsPlan, preview_moments
from pinqpy.strategy.quantiles import describe_quantiles

_SIZES = [100, 10_000]  # of the example groups


@dataclass(frozen=True)
class Previews:
    aggregates: tuple[tuple[str, Agg], ...]

    def names(self, agg: Agg) -> list[str]:
        return [name for name, other in self.aggregates if other == agg]

    def of_blocks(self, blocks: Mapping[Block, Cost], bounding: Bounding) -> Iterator[Step]:
        moments = [(_example(block, bounding), cost) for block, cost in blocks.items() if not block.quantiles]
        estimates = preview_moments(moments, bounding.bound, _SIZES)
        for block, cost in blocks.items():
            bounds = f"({block.range.low:,}, {block.range.high:,})" if block.range and block.range.known else None
            if block.quantiles:
                mechanism, ranks = describe_quantiles(block.fractions, bounding.bound, cost)
                given = ", ".join(["in ranks", *bounding.given])
                margins = tuple(Margin(name, ranks, given) for agg in block.aggs for name in self.names(agg))
            else:
                mechanism, margins = str(calibrate(cost, 1)), ()
                for agg in filter(estimates.__contains__, block.aggs):  # a pooled count shows in its first block
                    unbounded = not bounds and agg.function != "count"
                    margins += self._margins(agg, estimates.pop(agg), bounding.given + ["bounds (0, 1)"] * unbounded)
            purpose = ", ".join(map(str, block.aggs)) + (f", clamped to {bounds}" if bounds else "")
            yield Step(purpose, Amount.of(cost), mechanism, margins)

    def of_distinct(self, agg: Agg, job: DistinctCount, cost: Cost) -> Step:
        left = job.bounding.left_of(cost)
        count = preview_moments([(job.counter, left)], job.bounding.bound, [0])[COUNT]
        return Step(str(agg), Amount.of(left), str(calibrate(left, 1)), self._margins(agg, count, job.bounding.given))

    def _margins(self, agg: Agg, preview: Estimate, given: list[str]) -> tuple[Margin, ...]:
        lows, highs = preview.interval(0.95)
        sizes = [[]] if agg.function in (*COUNTS, "sum") else [[f"{size:,} rows"] for size in _SIZES]
        return tuple(
            Margin(name, float(highs[i] - lows[i]) / 2, "with " + ", ".join(size + given) if size + given else "")
            for name in self.names(agg)
            for i, size in enumerate(sizes)
        )


def _example(block: Block, bounding: Bounding) -> MomentsPlan:
    bounded = replace(block.range, low=0.0, high=1.0) if block.range and not block.range.known else block.range
    return MomentsPlan.of(block, bounded, bounding.weighted)
