"""A query's aggregates, sorted into blocks. Those of one block share a mechanism, and so cost as one."""

from dataclasses import dataclass, replace

from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.plan.aggregates import Agg
from pinqpy.strategy.ranges import Range

COUNT = Agg("count")


@dataclass(frozen=True)
class Block:
    aggs: tuple[Agg, ...]
    value: Expr | None = None
    nullable: bool = False
    range: Range | None = None
    condition: Expr | None = None
    """Where the block is a sum, and the part of that sum that passes a condition."""

    @property
    def quantiles(self) -> bool:
        return self.aggs[0].function == "quantile"

    @property
    def fractions(self) -> list[float]:
        return sorted({agg.fraction or 0.0 for agg in self.aggs})

    @property
    def counts_for_free(self) -> bool:
        """Whether its cells can give the number of rows at no loss to its other answers."""
        if self.quantiles or self.range is None:
            return not self.quantiles
        signed = self.range.low < 0 < self.range.high
        return not (signed and all(agg.function == "sum" for agg in self.aggs))


def sort_into_blocks(aggs: list[Agg], schema: Schema) -> list[Block]:
    """A block for the moments of each bounded value, and one for its quantiles. Counts join them where they can."""
    blocks: dict[object, Block] = {}
    for agg in sorted(aggs, key=lambda agg: agg.function == "count"):
        if agg.value is None:
            continue
        if agg.function == "count":
            bounded, name = None, next((n for n, b in blocks.items() if b.value == agg.value and not b.quantiles), agg)
        else:
            bounded = Range.of(agg.value, schema, agg.bounds)
            name = bounded, agg.function == "quantile"
        block = blocks.get(name) or Block((), agg.value, bind(agg.value, schema).field.nullable, bounded)
        blocks[name] = replace(block, aggs=(*block.aggs, agg))
    found = list(blocks.values())
    if COUNT not in aggs:
        return _pair_shares(found)
    # A signed sum loses up to √2 by counting too, which is still less than sharing the cost with a count.
    counters = [b for b in found if b.counts_for_free] or [b for b in found if not b.quantiles][:1]
    found = [replace(block, aggs=(*block.aggs, COUNT)) if block in counters else block for block in found]
    return found if counters else [Block((COUNT,)), *found]


def _pair_shares(blocks: list[Block]) -> list[Block]:
    """Put a sum over some rows with the same sum over all, as in a share of the revenue."""
    sums = {b.aggs[0]: b for b in blocks if len(b.aggs) == 1 and b.aggs[0].function == "sum"}
    for part in list(sums):
        match part.value:
            case Call("case", (condition, value, Literal(None | 0 as rest))) if rest is None or part.bounds is None:
                if part in sums and (whole := sums.pop(Agg("sum", value, part.bounds), None)):
                    paired, merged = sums.pop(part), replace(whole, aggs=(*whole.aggs, part), condition=condition)
                    blocks = [merged if block is whole else block for block in blocks if block is not paired]
    return blocks


def sort_unbounded(aggs: list[Agg], schema: Schema, max_total: float | None) -> list[Block]:
    """Blocks for `release_unbounded`: one for each value with an average or a variance, and one for each other total.

    The first kind has to count and to sum the value, so those answers join it.
    """

    def block_of(agg: Agg) -> Block:
        bounded = None if agg.value is None or agg.function == "count" else Range.of(agg.value, schema, agg.bounds)
        _ = bounded and bounded.ends  # which may refuse, and must do so before the charge
        return Block((), agg.value, agg.value is not None and bind(agg.value, schema).field.nullable, bounded)

    blocks: dict[Block, list[Agg]] = {}
    alone: dict[Block, list[Agg]] = {}
    for agg in sorted(aggs, key=lambda agg: agg.function in ("count", "sum")):
        own = block_of(agg)
        if agg.function == "count":
            own = own if own.nullable else Block(())
            own = next((b for b in blocks if (b.value if b.nullable else None) == own.value), own)
        joins = agg.function not in ("count", "sum") or (own in blocks and not (max_total and agg.function == "sum"))
        (blocks if joins else alone).setdefault(own, []).append(agg)
    return [replace(block, aggs=tuple(own)) for block, own in (*blocks.items(), *alone.items())]
