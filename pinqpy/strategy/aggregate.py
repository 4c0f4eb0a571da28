"""Noisy aggregates by group, in rounds: the keys where they are unknown, then each block of answers."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np

from pinqpy.estimate.answers import Answer, Columns, Estimate, Exact
from pinqpy.expressions.tree import columns_of
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.pairs import Paired
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Kind
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.blocks import COUNT, sort_into_blocks, sort_unbounded
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.distinct import DistinctCount
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare
from pinqpy.strategy.keys import KeySearch
from pinqpy.strategy.moments import MomentsPlan, release_moments
from pinqpy.strategy.pairs import sort_pairs
from pinqpy.strategy.previews import Previews
from pinqpy.strategy.quantiles import release_quantiles
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.unbounded import note_clipping, release_unbounded


class _Costs(NamedTuple):
    """Shares that are fixed before any row is read, and add up to the whole."""

    keys: Cost
    each: Cost
    """Of a distinct count or a block."""


class AggregateJob(Job):
    def __init__(self, query: Aggregate, context: Context) -> None:
        self._query = query = context.list_keys(query)
        self._bounding = bounding = Bounding.of(query.source, query.max_rows, context)
        self._groups, self._searches = self._settle_keys(), context.searches
        aggs = list(dict.fromkeys(agg for _, agg in query.aggregates))
        if isinstance(self._groups, KeySearch) and not bounding.weighted:
            aggs = [agg for agg in aggs if agg != COUNT]  # the search for keys counts the rows
        self._distinct = {
            agg: DistinctCount(query.source, query.max_rows, self._groups.by, agg.value, context)
            for agg in aggs
            if agg.function == "count_distinct" and agg.value is not None
        }
        aggs, schema = [agg for agg in aggs if agg not in self._distinct], query.source.schema
        self._pairs = sort_pairs((agg for agg in aggs if isinstance(agg, Paired)), schema, bounding)
        aggs = [agg for agg in aggs if not isinstance(agg, Paired)]
        unbounded = [agg for agg in aggs if self._is_unbounded(agg)]
        self._unbounded = sort_unbounded(unbounded, schema, query.max_total)
        blocks = sort_into_blocks([agg for agg in aggs if agg not in unbounded], schema)
        self._quantiles = [block for block in blocks if block.quantiles]
        self._moments = [block for block in blocks if not block.quantiles]

    @property
    def is_additive(self) -> bool:
        """Whether it only adds noise to totals that follow from the query, and searches for nothing."""
        clipped = (
            all(agg.function == "sum" for block in self._unbounded for agg in block.aggs) and self._query.max_total
        )
        distinct = any(job.bounding.searches for job in self._distinct.values())
        searches = self.needs_delta or distinct or (self._unbounded and not clipped)
        return not (searches or self._quantiles or self._pairs)

    def measure_the_rest(self) -> None:
        """Let each noisy column end in one more cell, for the rows that are in no group."""
        if isinstance(self._groups, Groups):
            self._groups = replace(self._groups, rest=True)

    def parts(self, cost: Cost) -> Mapping[Aggregate, Cost]:
        return {self._query: cost}

    def _is_unbounded(self, agg: Agg) -> bool:
        """Whether it needs a bound on each person's total, in place of max_rows and bounds on each row."""
        if agg.function == "quantile":
            return False
        if self._bounding.searches or (agg.function == "sum" and self._query.max_total):
            return True
        if agg.value is None or agg.function == "count":
            return False
        return not Range.of(agg.value, self._query.source.schema, agg.bounds).known

    def _settle_keys(self) -> Groups | KeySearch:
        by, listed = tuple(key.value for key in self._query.keys), self._query.key_lists
        if unknown := [key for key, keys in zip(self._query.keys, listed, strict=True) if keys is None]:
            rows = self._query.source.schema
            column = min(columns_of(unknown[0].value), key=lambda name: (rows[name].keys is not None, name), default="")
            self.needs_delta = (
                f"Grouping by {', '.join(key.name for key in unknown)} needs public keys, or a budget with delta to "
                f"select them privately. Declare keys={{{column!r}: [...]}}, or open the table with delta=1e-6."
            )
            return KeySearch(self._bounding, by, listed)
        return Groups(by, listed, self._query.crossed)

    def _divide(self, cost: Cost) -> _Costs:
        answers = sum(map(len, (self._moments, self._unbounded, self._quantiles, self._distinct, self._pairs)))
        selects = isinstance(self._groups, KeySearch)
        # Finding people's keys is hard, and gets half. Counting rows to find them is one more answer.
        keys_share = Fraction(selects, 2 if answers and self._bounding.weighted else answers + 1)
        each = replace(cost, delta=Fraction(0)) * ((1 - keys_share) / max(answers, 1))
        return _Costs(replace(cost * keys_share, delta=cost.delta), each)

    def run(self, access: Access, cost: Cost) -> Answer:
        findings, costs, groups = Findings(searches=self._searches), self._divide(cost), self._groups
        estimates: dict[Agg, Estimate] = {}
        values = (value for _, agg in self._query.aggregates for value in agg.reads)
        access.expect(self._bounding.source, (*groups.by, *values))
        if isinstance(groups, KeySearch):
            groups, counts = groups.run(access, costs.keys, findings)
            if len(groups):
                self._searches.keep_keys(findings.answer({str(i): own for i, own in enumerate(groups.columns())}))
            if counts is not None:
                estimates[COUNT] = counts
        if len(groups):
            estimates |= {agg: job.run(access, groups, costs.each, findings) for agg, job in self._distinct.items()}
            estimates |= self._release_moments(access, groups, costs.each, findings)
            if self._quantiles:
                estimates |= release_quantiles(access, self._bounding, groups, self._quantiles, costs.each, findings)
            note_clipping(estimates, len(groups), findings)
        columns: Columns = dict(zip(self._query.schema.names, groups.columns(), strict=False))
        for name, agg in self._query.aggregates:
            nothing = np.zeros(0, np.int64) if agg.function in COUNTS else np.full(len(groups), np.nan)
            columns[name] = estimates.get(agg) or Exact(nothing)
        return findings.answer(columns)

    def _release_moments(self, access: Access, groups: Groups, cost: Cost, findings: Findings) -> dict[Agg, Estimate]:
        bounding = self._bounding
        # Gaussian noise needs a bound only on the Euclidean length of a person's totals, which is at most their sum.
        # Quantiles need more, and a stated max_rows weights a person alike in all of a query's answers.
        spread = bounding.weighted and len(groups) > 1 and not (self._quantiles and bounding.max_rows)
        table = access.table(bounding.source).grouped(groups, bounding.max_rows, spread and bool(cost.rho))
        moments = [(MomentsPlan.of(block, bounding.weighted), cost) for block in self._moments]
        unbounded = release_unbounded(table, self._unbounded, cost, self._query.max_total, findings)
        for pair in self._pairs:
            unbounded |= pair.run(table, cost, findings)
        return unbounded | (release_moments(table, moments) if moments else {})

    def explain(self, cost: Cost) -> list[Step]:
        costs, bounding, steps = self._divide(cost), self._bounding, []
        previews = Previews(self._query.aggregates, bounding)
        if isinstance(self._groups, KeySearch):
            steps.append(self._groups.explain(costs.keys, [] if bounding.weighted else previews.names(COUNT)))
        steps += previews.of_moments(self._moments, costs.each)
        steps += [previews.of_unbounded(block, costs.each, self._query.max_total) for block in self._unbounded]
        steps += [pair.explain(costs.each, chain(*map(previews.names, pair.aggs))) for pair in self._pairs]
        if self._quantiles:
            steps += bounding.explain(costs.each * len(self._quantiles))
            steps += [previews.of_quantiles(block, bounding.left_of(costs.each)) for block in self._quantiles]
        return steps + [previews.of_distinct(agg, job, costs.each) for agg, job in self._distinct.items()]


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
    job = AggregateJob(query := context.list_keys(query), context)
    return job if query.aggregates or job.needs_delta else PresentKeysJob(query, context)
