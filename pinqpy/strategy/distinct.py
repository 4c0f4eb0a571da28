"""Counts of distinct values: a plain count, of a table that has one row for each group and value."""

from dataclasses import replace

from pinqpy.curator.reader import Reader
from pinqpy.engine.execution import Execution
from pinqpy.estimate.answers import Estimate
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Call, Column, Expr
from pinqpy.plan.tables import Distinct, Filter, Partition, Project, Truncation
from pinqpy.plan.totals import Groups, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.strategy.blocks import COUNT
from pinqpy.strategy.jobs import Context
from pinqpy.strategy.moments import Moments, release_moments
from pinqpy.strategy.subject import Findings, Subject


class DistinctCount:
    def __init__(self, rows: Subject, by: tuple[Expr, ...], value: Expr, context: Context) -> None:
        self._by = tuple(Column(str(i)) for i in range(len(by)))
        present = Filter(rows.source, Call("not", (Call("is_null", (value,)),)))
        pairs = Project(present, (*((str(i), key) for i, key in enumerate(by)), ("value", value)))
        self.subject = Subject.of(Distinct(pairs), rows.max_rows, context)
        # A person's own values, such as their orders, can be weighted like any rows. Shared values cannot: each person
        # is cut to max_rows of them, and then it takes a second, common Distinct to count a value once.
        self._shared = rows.weighted and not bind(value, rows.source.schema).field.identifies
        self.counter = Moments(None, False, (COUNT,), None, self.subject.weighted and not self._shared)

    def run(self, execution: Execution, groups: Groups, cost: Cost, findings: Findings) -> Estimate:
        groups, subject = replace(groups, by=self._by), self.subject
        if self._shared:
            enough = (
                int(self._cut(execution, groups, 1).totals(WeightedCount(None, 1))[0].sum())
                if subject.searches
                else None
            )
            reader = self._cut(execution, groups, subject.read(execution, groups, cost, findings, enough=enough).reach)
        else:
            reader = subject.read(execution, groups, cost, findings)
        return release_moments(reader, [(self.counter, subject.left_of(cost))])[COUNT]

    def _cut(self, execution: Execution, groups: Groups, count: int) -> Reader:
        rows = self.subject.source
        for key, keys in zip(groups.by, groups.keys, strict=True):  # so that no place goes to a row outside the groups
            rows = Partition(rows, key, keys.unique(), None, "")
        # Truncation has stability `count`, and Distinct keeps it.
        return Reader(execution, Distinct(Truncation(rows, count)), groups, count, None)
