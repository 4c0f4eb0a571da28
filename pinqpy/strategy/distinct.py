"""Counts of distinct values: a plain count, of a table that has one row for each group and value."""

from dataclasses import replace
from fractions import Fraction
from math import log

import numpy as np

from pinqpy.estimate.answers import Estimate
from pinqpy.estimate.estimates import Count
from pinqpy.estimate.ladders import LEVELS, ONE, Ladder, std_in_people
from pinqpy.estimate.unbounded import Restored, SharedTail, Whole
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Call, Column, Expr
from pinqpy.expressions.types import matching
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import Distinct, Filter, Partition, Plan, Project, Truncation
from pinqpy.plan.totals import FIXED_POINT, Contribution, Groups, Summand
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.blocks import COUNT, Block
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Context, Findings
from pinqpy.strategy.moments import MomentsPlan, release_moments
from pinqpy.strategy.totals import Measuring
from pinqpy.strategy.unbounded import release_unbounded, too_few

_GLANCE, _TRIAL = Fraction(15, 100), Fraction(5, 100)
"""The shares of a cost that find roughly how many values people have, and how widely they share them."""


class DistinctCount:
    def __init__(self, source: Plan, max_rows: int | None, by: tuple[Expr, ...], value: Expr, context: Context) -> None:
        self._by, self._agg = tuple(Column(str(i)) for i in range(len(by))), Agg("count_distinct", value)
        present = Filter(source, Call("not", (Call("is_null", (value,)),)))
        pairs = Project(present, (*((str(i), key) for i, key in enumerate(by)), ("value", value)))
        self.bounding = Bounding.of(Distinct(pairs), max_rows, context)
        # A person's own values, such as their orders, can be weighted like any rows. Shared values cannot: each person
        # is cut to max_rows of them, and then it takes a second, common Distinct to count a value once.
        self._shared = self.bounding.weighted and not bind(value, source.schema).field.identifies
        self.counter = MomentsPlan(None, False, (COUNT,), None, self.bounding.weighted and not self._shared)

    def run(self, access: Access, groups: Groups, cost: Cost, findings: Findings) -> Estimate:
        groups, rows, max_rows = replace(groups, by=self._by), self.bounding.source, self.bounding.max_rows
        if self._shared:
            for key, keys in zip(groups.by, groups.keys, strict=True):  # so that no place goes to a row outside them
                rows = Partition(rows, key, matching.distinct(keys), None, "")
        table = access.table(rows).grouped(groups, max_rows)
        if not self.bounding.searches:
            return self._count(_cut(table, max_rows) if self._shared and max_rows else table, cost)
        if self._shared:
            return self._of_shared_values(table, cost, findings)
        table = table.grouped(groups, None, bool(cost.rho) and len(groups) > 1)
        return release_unbounded(table, [Block((self._agg,))], cost, None, findings)[self._agg]

    def _count(self, table: BoundedTable, cost: Cost) -> Count:
        count = release_moments(table, [(self.counter, cost)])[COUNT]
        if not isinstance(count, Count):
            raise TypeError("A count's estimate is a Count.")
        return count

    def _of_shared_values(self, table: BoundedTable, cost: Cost, findings: Findings) -> Estimate:
        """Cut each person to some number of values, and estimate how many of those cut off were nobody else's.

        Among n pairs of a person and a value, the distinct values are taken to grow as nᵝ. One pair has one value and
        growth only slows, so β is at most log(values) / log(n). That is 1 if nobody shares, and small if all do.
        """
        pairs = Measuring(table, Contribution((Summand(),), (1.0,)), (True, False))
        glance, firsts = pairs.ladder(cost * _GLANCE), self._count(_cut(table, 1), cost * _TRIAL)
        # Where values are seldom shared, the number of pairs is most of the answer.
        rough = glance.located(counts=True)
        share = Fraction(60 if not rough or _novelty(rough, firsts) > 0.93 else 15, 100)
        ladder = pairs.ladder(cost * share).pooled(glance).located(counts=True)
        left = cost * (1 - _GLANCE - _TRIAL - share)
        most = _size_of_cut(ladder, firsts, std_in_people(calibrate(left, FIXED_POINT))) if ladder else 1
        count, groups = self._count(_cut(table, most), left), len(table.groups)
        values, noise = count.values.astype(float), count.error
        sizes = np.maximum(values, 0) + noise.std / 2 + 1e-9
        estimate = Restored.of(values, noise.noise, noise.std, [], float(sizes.sum()))
        if not ladder or not (cut_off := ladder.tail(0, ONE + most.bit_length() - 1, most)):
            findings.reasons.append(too_few([self._agg], table, True))
            return Whole.of(replace(estimate, endless=(True, False)))
        findings.max_rows = max(findings.max_rows or 1, most)
        kept = max(float(ladder.seen()[0] @ np.minimum(LEVELS, most)), estimate.kept)
        growth = cut_off.grown(kept, estimate.kept, _steepest(estimate.kept, kept, groups))
        return Whole.of(
            Restored.of(values, noise.noise, noise.std, [SharedTail(growth, sizes / sizes.sum())], estimate.kept)
        )


def _cut(table: BoundedTable, count: int) -> BoundedTable:
    return table.access.table(Distinct(Truncation(table.source, count))).grouped(table.groups)


def _steepest(values: float, pairs: float, groups: int) -> float:
    return min(log(max(values / groups, 1)) / log(max(pairs / groups, 2)), 1)


def _novelty(ladder: Ladder, firsts: Count) -> float:
    """The share of people whose first value is new. `firsts` counts the distinct ones among those."""
    values = max(float(firsts.values.sum()), firsts.error.std * len(firsts.values) ** 0.5, 1)
    return min(values / max(float(ladder.expected()[ONE:].sum()), 1), 1)


def _size_of_cut(ladder: Ladder, firsts: Count, std: float) -> int:
    """The power of two that best weighs noise against the doubt about the values that are cut off."""
    levels, novelty = LEVELS[ONE:][:30], _novelty(ladder, firsts)  # the last level is within the limit on max_rows
    pairs = np.maximum(np.minimum(levels[:, None], LEVELS[ONE:]) @ ladder.expected()[ONE:], 1)
    exponent = max(novelty**2, 0.4 * _steepest(novelty * pairs[0], pairs[0], len(firsts.values)))
    values = novelty * pairs[0] * (pairs / pairs[0]) ** exponent
    doubt = min(1.1 - novelty, 0.3) * (values[-1] - values)
    return int(levels[np.argmin(levels * std * len(firsts.values) + doubt)])
