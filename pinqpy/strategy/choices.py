"""Queries that answer with a choice: the best candidate, the largest groups, or bounds."""

from collections.abc import Mapping
from math import ceil, floor

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer, Estimate
from pinqpy.estimate.bounds import find_bounds
from pinqpy.expressions.tree import Literal
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.mechanisms.selection import best_score, describe_choice
from pinqpy.plan.queries import Aggregate, FindBounds, Select, Top
from pinqpy.plan.totals import FIXED_POINT, Groups, Octaves
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access
from pinqpy.strategy.aggregate import AggregateJob
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare
from pinqpy.strategy.ranges import Range


class SelectJob(Job):
    def __init__(self, query: Select, context: Context) -> None:
        if not query.scores:
            raise QueryError("There is nothing to select from. Give at least one candidate.")
        self._bounding = Bounding.of(query.source, query.max_rows, context)
        if query.bounds is None:
            raise QueryError("Scores need bounds, such as bounds=(0, 1).")
        bounded = Range.of(Literal(0.0), query.source.schema, query.bounds)
        self._low, self._high = bounded.low, bounded.high
        self._scores = [Range.of(score, query.source.schema, query.bounds).value for score in query.scores]

    def run(self, access: Access, cost: Cost) -> Answer:
        findings = Findings()
        table = self._bounding.table(access, Groups(), cost, findings)
        best = best_score(table, self._scores, self._low, self._high, self._bounding.left_of(cost))
        return findings.answer({"position": pa.array(best.values)})

    def explain(self, cost: Cost) -> list[Step]:
        left = self._bounding.left_of(cost)
        return [*self._bounding.explain(cost), Step("select a candidate", Amount.of(left), describe_choice(left))]


class TopJob(Job):
    """Sorting noisy answers is free, so k groups cost no more than one."""

    def __init__(self, query: Top, context: Context) -> None:
        if not query.aggregate.keys or not query.aggregate.aggregates:
            raise QueryError("noisy_top needs groups, and an aggregate to rank them by.")
        self._query, self._job = query, AggregateJob(query.aggregate, context)
        self.needs_delta = self._job.needs_delta

    def run(self, access: Access, cost: Cost) -> Answer:
        return self.assemble(access, {self._query.aggregate: self._job.run(access, cost)})

    def parts(self, cost: Cost) -> Mapping[Aggregate, Cost]:
        return self._job.parts(cost)

    def assemble(self, public: Access, answers: Mapping[Aggregate, Answer]) -> Answer:
        [answer] = answers.values()
        ranked = next(column for column in answer.columns.values() if isinstance(column, Estimate))
        return answer.take(np.argsort(-ranked.values, kind="stable")[: self._query.count])

    def explain(self, cost: Cost) -> list[Step]:
        return self._job.explain(cost)


class BoundsJob(Job):
    def __init__(self, query: FindBounds, context: Context) -> None:
        self._bounding = Bounding.of(query.source, query.max_rows, context)
        self._range = Range.of(query.value, query.source.schema)

    def run(self, access: Access, cost: Cost) -> Answer:
        findings, weighted, value = Findings(), self._bounding.weighted, self._range.value
        table = access.table(self._bounding.source).grouped(Groups(), 1 if weighted else None)
        [octaves] = noisy_totals(table, [(Octaves(value, FIXED_POINT if weighted else 1), cost)])
        found = find_bounds(octaves.values, octaves.law)
        if found is None or found == (0, 0):
            findings.reasons.append(
                f"Too few people{'' if found is None else ' with a value other than 0'} to find bounds for "
                f"{value} at this cost. Give bounds=, or spend more."
            )
        if found is None:
            return findings.answer(dict.fromkeys(("low", "high"), pa.nulls(1, pa.float64())))
        low, high = findings.bounds[str(value)] = (floor(found[0]), ceil(found[1])) if self._range.integral else found
        findings.notes.append(
            f"Found bounds ({low:,}, {high:,}) for {value}: answers and intervals are for values clamped to them."
        )
        return findings.answer({"low": pa.array([float(low)]), "high": pa.array([float(high)])})

    def explain(self, cost: Cost) -> list[Step]:
        mechanism = f"{calibrate(cost, 1)} on a histogram of powers of two"
        return [Step(f"find bounds for {self._range.value}", Amount.of(cost), mechanism)]


prepare.register(Select, SelectJob)
prepare.register(Top, TopJob)
prepare.register(FindBounds, BoundsJob)
