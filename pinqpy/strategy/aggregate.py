"""Noisy aggregates by group, in rounds: the keys, max_rows and bounds where they are unknown, then the answers."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pinqpy.estimate.answers import Answer, Columns, Estimate, Exact
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Kind
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.blocks import COUNT, Block, leeway, sort_into_blocks
from pinqpy.strategy.bounding import Bounding, tolerated_people
from pinqpy.strategy.distinct import DistinctCount
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare
from pinqpy.strategy.keys import KeySearch
from pinqpy.strategy.moments import MomentsPlan, release_moments
from pinqpy.strategy.previews import Previews
from pinqpy.strategy.quantiles import release_quantiles
from pinqpy.strategy.ranges import BOUNDS_SHARE, Range, find_ranges


class _Costs(NamedTuple):
    """Shares that are fixed before any row is read, and add up to the whole."""

    keys: Cost
    each: Cost
    """Of a distinct count or a block, before it pays its part of the searches for max_rows and bounds."""
    bounds: dict[Range, Cost]
    blocks: dict[Block, Cost]


class AggregateJob(Job):
    def __init__(self, query: Aggregate, context: Context) -> None:
        self._query = query
        self._bounding = bounding = Bounding.of(query.source, query.max_rows, context)
        self._groups = self._settle_keys()
        aggs = list(dict.fromkeys(agg for _, agg in query.aggregates))
        if isinstance(self._groups, KeySearch) and not bounding.weighted:
            aggs = [agg for agg in aggs if agg != COUNT]  # the search for keys counts the rows
        self._distinct = {
            agg: DistinctCount(query.source, query.max_rows, self._groups.by, agg.value, context)
            for agg in aggs
            if agg.function == "count_distinct" and agg.value is not None
        }
        self._blocks = sort_into_blocks([agg for agg in aggs if agg not in self._distinct], query.source.schema)

    def _settle_keys(self) -> Groups | KeySearch:
        by = tuple(key.value for key in self._query.keys)
        listed = tuple(self._query.schema[key.name].keys for key in self._query.keys)
        if unknown := [key.name for key, keys in zip(self._query.keys, listed, strict=True) if keys is None]:
            self.needs_delta = (
                f"Grouping by {', '.join(unknown)} needs public keys, or a budget with delta to select them privately. "
                f"Declare keys={{{unknown[0]!r}: [...]}}, or open the table with delta=1e-6."
            )
            return KeySearch(self._bounding, by, listed)
        return Groups(by, listed, self._query.crossed)

    def _divide(self, cost: Cost) -> _Costs:
        answers, selects = len(self._blocks) + len(self._distinct), isinstance(self._groups, KeySearch)
        # Finding people's keys is hard, and gets half. Counting rows to find them is one more answer.
        keys_share = Fraction(selects, 2 if answers and self._bounding.weighted else answers + 1)
        each = replace(cost, delta=Fraction(0)) * ((1 - keys_share) / max(answers, 1))
        left = self._bounding.left_of(each)
        unknown = [block.range for block in self._blocks if block.range and not block.range.known]
        bounds = {sought: left * (BOUNDS_SHARE * unknown.count(sought)) for sought in unknown}
        blocks = {block: left * (1 - BOUNDS_SHARE if block.range in bounds else 1) for block in self._blocks}
        return _Costs(replace(cost * keys_share, delta=cost.delta), each, bounds, blocks)

    def run(self, access: Access, cost: Cost) -> Answer:
        findings, costs, groups = Findings(), self._divide(cost), self._groups
        estimates: dict[Agg, Estimate] = {}
        values = (agg.value for _, agg in self._query.aggregates if agg.value is not None)
        access.expect(self._bounding.source, (*groups.by, *values))
        if isinstance(groups, KeySearch):
            groups, counts = groups.run(access, costs.keys, findings)
            if counts is not None:
                estimates[COUNT] = counts
        if len(groups):
            estimates |= {agg: job.run(access, groups, costs.each, findings) for agg, job in self._distinct.items()}
            if self._blocks:
                estimates |= self._release_blocks(access, groups, costs, findings)
        columns: Columns = dict(zip(self._query.schema.names, groups.columns(), strict=False))
        for name, agg in self._query.aggregates:
            nothing = np.zeros(0, np.int64) if agg.function in COUNTS else np.full(len(groups), np.nan)
            columns[name] = estimates.get(agg) or Exact(nothing)
        return findings.answer(columns)

    def _release_blocks(self, access: Access, groups: Groups, costs: _Costs, findings: Findings) -> dict[Agg, Estimate]:
        ways, euclidean = len(self._blocks), self._euclidean(costs.each, groups)
        table = self._bounding.table(
            access, groups, costs.each * ways, findings, ways, leeway(self._blocks), euclidean=euclidean
        )
        searches = {r: (cost, self._tolerated(r, costs.each, table)) for r, cost in costs.bounds.items()}
        found = find_ranges(table, searches, findings)
        estimates: dict[Agg, Estimate] = {}
        moments = []
        for block, cost in costs.blocks.items():
            bounded = block.range and found.get(block.range, block.range)
            if not block.quantiles:
                moments.append((MomentsPlan.of(block, bounded, self._bounding.weighted), cost))
            elif bounded and bounded.known:
                released = release_quantiles(table, bounded.value, (bounded.low, bounded.high), block.fractions, cost)
                estimates |= {agg: released[block.fractions.index(agg.fraction or 0.0)] for agg in block.aggs}
        return estimates | release_moments(table, moments)

    def _euclidean(self, cost: Cost, groups: Groups) -> bool:
        """Whether to weight people by the Euclidean length of their rows by group, which is at most their number.

        Gaussian noise needs no more, and quantiles do.
        """
        spread = self._bounding.weighted and len(groups) > 1
        return spread and bool(cost.rho) and not any(block.quantiles for block in self._blocks)

    def _tolerated(self, unknown: Range, each: Cost, table: BoundedTable) -> int:
        """Rows beyond the bounds. Narrow bounds lessen the noise of moments, and do nothing for quantiles.

        A row beyond a bound is seldom twice as far out, so it costs less than a person beyond max_rows.
        """
        if any(block.quantiles and block.range == unknown for block in self._blocks):
            return 0
        return 2 * tolerated_people(calibrate(self._bounding.left_of(each), table.bound), len(table.groups))

    def explain(self, cost: Cost) -> list[Step]:
        costs, previews, steps = self._divide(cost), Previews(self._query.aggregates), []
        if isinstance(self._groups, KeySearch):
            steps.append(self._groups.explain(costs.keys, [] if self._bounding.weighted else previews.names(COUNT)))
        if self._blocks:
            steps += self._bounding.explain(costs.each * len(self._blocks))
            steps += [sought.explain(cost) for sought, cost in costs.bounds.items()]
            steps += previews.of_blocks(costs.blocks, self._bounding)
        for agg, job in self._distinct.items():
            steps += [*job.bounding.explain(costs.each), previews.of_distinct(agg, job, costs.each)]
        return steps


class PresentKeysJob(Job):
    """Which public keys occur: those whose noisy count is clear of 0. One answer in a hundred has one by chance."""

    def __init__(self, query: Aggregate, context: Context) -> None:
        self._count = spare_name("rows", query.schema)
        max_rows = query.max_rows or (1 if query.source.kind is Kind.PEOPLE else None)
        self._job = AggregateJob(replace(query, max_rows=max_rows, aggregates=((self._count, Agg("count")),)), context)

    def run(self, access: Access, cost: Cost) -> Answer:
        keys = dict(self._job.run(access, cost).columns)
        counts = keys.pop(self._count)
        lows, _ = counts.interval(1 - 0.02 / max(len(counts.values), 1))
        return Answer(keys, ("Selected keys privately: rare ones are missing.",)).take(np.flatnonzero(lows > 0))

    def explain(self, cost: Cost) -> list[Step]:
        return [replace(step, purpose="select keys", margins=()) for step in self._job.explain(cost)]


@prepare.register
def _(query: Aggregate, context: Context) -> Job:
    job = AggregateJob(query, context)
    return job if query.aggregates or job.needs_delta else PresentKeysJob(query, context)
