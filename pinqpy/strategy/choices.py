"""Queries that answer with a choice: the best candidate, the largest groups, or bounds."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pinqpy.curator.reader import Reader
from pinqpy.engine.execution import Execution
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer, Estimate
from pinqpy.expressions.tree import Literal
from pinqpy.plan.queries import FindBounds, Select, Top
from pinqpy.plan.totals import FIXED_POINT, Grid, Groups, PowerSum
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.mechanisms import choose, describe_choice
from pinqpy.strategy.aggregate import AggregateJob
from pinqpy.strategy.jobs import Context, Job, Step, prepare
from pinqpy.strategy.ranges import Range, find_ranges
from pinqpy.strategy.subject import Findings, Subject


class SelectJob(Job):
    def __init__(self, query: Select, context: Context) -> None:
        if not query.scores:
            raise QueryError("There is nothing to select from. Give at least one candidate.")
        self._subject = Subject.of(query.source, query.max_rows, context)
        if query.bounds is None:
            raise QueryError("Scores need bounds, such as bounds=(0, 1).")
        bounded = Range.of(Literal(0.0), query.source.schema, query.bounds)
        low, high = bounded.low, bounded.high
        # From `low` up, a row adds between 0 and its mass to every score. That shifts all sums alike, if null is 0.
        grid = Grid(low, high, low, high - low or 1.0, FIXED_POINT)
        scores = (Range.of(score, query.source.schema, query.bounds).filled for score in query.scores)
        self._measures = tuple(PowerSum(score, grid, 1) for score in scores)

    def run(self, execution: Execution, cost: Cost) -> Answer:
        findings = Findings()
        reader = self._subject.read(execution, Groups(), cost, findings)
        scores = np.concatenate(reader.totals(*self._measures))
        position = choose(self._subject.left_of(cost), scores, reader.reach * FIXED_POINT)
        return findings.answer({"position": pa.array([position])})

    def explain(self, cost: Cost) -> list[Step]:
        left = self._subject.left_of(cost)
        return [*self._subject.explain(cost), Step("select a candidate", Amount.of(left), describe_choice(left))]


class TopJob(Job):
    """Sorting noisy answers is free, so k groups cost no more than one."""

    def __init__(self, query: Top, context: Context) -> None:
        if not query.aggregate.keys or not query.aggregate.aggregates:
            raise QueryError("noisy_top needs groups, and an aggregate to rank them by.")
        self._query, self._job = query, AggregateJob(query.aggregate, context)
        self.needs_delta = self._job.needs_delta

    def run(self, execution: Execution, cost: Cost) -> Answer:
        answer = self._job.run(execution, cost)
        ranked = next(column for column in answer.columns.values() if isinstance(column, Estimate))
        return answer.take(np.argsort(-ranked.values, kind="stable")[: self._query.count])

    def explain(self, cost: Cost) -> list[Step]:
        return self._job.explain(cost)


class BoundsJob(Job):
    def __init__(self, query: FindBounds, context: Context) -> None:
        self._subject = Subject.of(query.source, query.max_rows, context)
        self._range = replace(Range.of(query.value, query.source.schema), low=None, high=None)

    def run(self, execution: Execution, cost: Cost) -> Answer:
        findings, subject = Findings(), self._subject
        reader = Reader(execution, subject.source, Groups(), subject.stability, 1 if subject.weighted else None)
        found = find_ranges(reader, {self._range: (cost, 0)}, findings)[self._range]
        ends = {"low": found.low, "high": found.high}
        return findings.answer({name: pa.array([end and float(end)], pa.float64()) for name, end in ends.items()})

    def explain(self, cost: Cost) -> list[Step]:
        return [self._range.explain(cost)]


prepare.register(Select, SelectJob)
prepare.register(Top, TopJob)
prepare.register(FindBounds, BoundsJob)
