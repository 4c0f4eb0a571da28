"""Counts of distinct values: a plain count, of a table that has one row for each group and value."""

from dataclasses import replace

from pinqpy.estimate.answers import Estimate
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Call, Column, Expr
from pinqpy.plan.tables import Distinct, Filter, Partition, Plan, Project, Truncation
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.blocks import COUNT
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Context, Findings
from pinqpy.strategy.moments import MomentsPlan, release_moments


class DistinctCount:
    def __init__(self, source: Plan, max_rows: int | None, by: tuple[Expr, ...], value: Expr, context: Context) -> None:
        self._by = tuple(Column(str(i)) for i in range(len(by)))
        present = Filter(source, Call("not", (Call("is_null", (value,)),)))
        pairs = Project(present, (*((str(i), key) for i, key in enumerate(by)), ("value", value)))
        self.bounding = Bounding.of(Distinct(pairs), max_rows, context)
        # A person's own values, such as their orders, can be weighted like any rows. Shared values cannot: each person
        # is cut to max_rows of them, and then it takes a second, common Distinct to count a value once.
        self._shared = self.bounding.weighted and not bind(value, source.schema).field.identifies
        self.counter = MomentsPlan(None, False, (COUNT,), None, self.bounding.weighted and not self._shared)

    def run(self, access: Access, groups: Groups, cost: Cost, findings: Findings) -> Estimate:
        groups, bounding = replace(groups, by=self._by), self.bounding
        if self._shared:
            rows = bounding.source
            for key, keys in zip(groups.by, groups.keys, strict=True):  # so that no place goes to a row outside them
                rows = Partition(rows, key, keys.unique(), None, "")
            people = replace(bounding, source=rows).table(access, groups, cost, findings, shared=True)
            table = access.table(Distinct(Truncation(rows, people.bound))).grouped(groups)
        else:
            table = bounding.table(access, groups, cost, findings)
        return release_moments(table, [(self.counter, bounding.left_of(cost))])[COUNT]
