"""Several aggregates under one cost. Those of the same rows can be measured together, and the rest by themselves.

Each mechanism pays its own share from the purse, so all of them are private by sequential composition.
"""

from collections.abc import Container, Mapping
from dataclasses import replace
from fractions import Fraction

from pinqpy.estimate.answers import Amount, Answer, Columns
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.jobs import Context, Findings, Margin, Step, prepare
from pinqpy.strategy.joint import misfit, unbounded_sum, unfiltered, weighs_rows
from pinqpy.strategy.marginals import Marginals, Rows, Sums
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.shares import as_fractions


class Division:
    def __init__(
        self, weights: Mapping[Aggregate, float], joint: Container[Aggregate], whole: bool, context: Context
    ) -> None:
        """`weights` say how much each one's error counts. Only the `joint` ones may be measured together."""
        self.parts: dict[Aggregate, list[Aggregate]] = {query: [] for query in weights}
        """Queries that have its columns between them."""
        alike: dict[tuple[object, Range | None], dict[Aggregate, list[Agg]]] = {}
        for query in weights:
            for _, agg in query.aggregates if query in joint and query.has_public_keys and not misfit(query) else ():
                if (summed := unbounded_sum(query, agg)) or weighs_rows(query, agg):
                    alike.setdefault((rows_of(query), summed), {}).setdefault(query, []).append(agg)
        self.cubes: list[Marginals] = []
        for (rows, summed), queries in alike.items():
            if not summed or len(queries) > 1:  # a sum with nothing to agree with is more accurate by itself
                parts, only = self._split(queries, weights), sum(own == rows for own, _ in alike) == 1
                self.cubes.append(Sums(parts, summed, context) if summed else Rows(parts, whole, context, only))
        done = {query: {agg for part in parts for _, agg in part.aggregates} for query, parts in self.parts.items()}
        left = {query: [agg for _, agg in query.aggregates if agg not in done[query]] for query in weights}
        self._weights = self._split({query: aggs for query, aggs in left.items() if aggs or not done[query]}, weights)
        self.apart = {query: own[-1] for query, own in self.parts.items() if own[-1] in self._weights}
        """For each query that has one, the part that is answered by itself."""
        self.jobs = {part: prepare(part, context) for part in self._weights}
        self.needs_delta = next((job.needs_delta for job in self.jobs.values() if job.needs_delta), None)

    def _split(self, aggs: Mapping[Aggregate, list[Agg]], weights: Mapping[Aggregate, float]) -> dict[Aggregate, float]:
        """Add to each query a part with some of its aggregates. Gives the weights of those parts."""
        parts: dict[Aggregate, float] = {}
        for query, own in aggs.items():
            named = tuple((name, agg) for name, agg in query.aggregates if agg in own)
            most = query.max_total if any(agg.function == "sum" for agg in own) else None
            self.parts[query].append(part := replace(query, aggregates=named, max_total=most))
            share = len(named) / len(query.aggregates) if named else 1
            parts[part] = parts.get(part, 0) + weights[query] * share
        return parts

    def shares(self, cost: Cost) -> dict[Marginals | Aggregate, Cost]:
        """For the least sum of errors, each in units of its own noise at the whole cost. δ is divided equally."""
        errors: dict[Marginals | Aggregate, float] = {cube: cube.design(not cost.rho)[1] for cube in self.cubes}
        errors.update(self._weights.items())
        shares = as_fractions([error ** (2 / 3 if cost.rho else 1 / 2) for error in errors.values()])
        takers: list[object] = [part for part, job in self.jobs.items() if job.needs_delta]
        return {
            own: replace(cost * share, delta=cost.delta / len(takers) if own in takers else Fraction())
            for own, share in zip(errors, shares, strict=True)
        }

    def explain(self, cost: Cost) -> tuple[list[Step], dict[Aggregate, list[Margin]], dict[Aggregate, list[Step]]]:
        """The steps of the cubes. Then for each query, its margins from those, and the steps of its part alone."""
        shares = self.shares(cost)
        known = {part: own for cube in self.cubes for part, own in cube.margins(shares[cube]).items()}
        margins = {query: [m for part in parts for m in known.get(part, ())] for query, parts in self.parts.items()}
        return [step for cube in self.cubes for step in cube.steps(shares[cube])], margins, self.alone(shares)

    def alone(self, shares: Mapping[Marginals | Aggregate, Cost]) -> dict[Aggregate, list[Step]]:
        first = {part: query for query, part in reversed(self.apart.items())}
        return {first[part]: job.explain(shares[part]) for part, job in self.jobs.items()}


class Answers:
    """A division's cubes are measured at once, and each other part when it is first needed."""

    def __init__(self, division: Division, access: Access, cost: Cost) -> None:
        self._division, self._access, self.shares = division, access, division.shares(cost)
        self._known: dict[Aggregate, Answer] = {}
        self.steps: list[Step] = []
        """Of the cubes."""
        for cube in division.cubes:
            tables, steps = cube.run(access, self.shares[cube], findings := Findings())
            self._known |= {part: findings.answer(columns) for part, columns in tables.items()}
            self.steps += steps

    def of(self, query: Aggregate, context: Context | None = None) -> Answer:
        """With a `context`, its job is made anew in that."""
        for part in (parts := self._division.parts[query]):
            if part not in self._known:
                job = prepare(part, context) if context else self._division.jobs[part]
                self._known[part] = job.run(self._access, self.shares[part])
        answers = [self._known[part] for part in parts]
        return with_findings({name: own for answer in answers for name, own in answer.columns.items()}, answers)


def rows_of(query: Aggregate) -> object:
    """The same for queries that differ only in their filters, keys and aggregates."""
    return unfiltered(query.source)[0], query.max_rows


def agreement(margins: list[Margin]) -> list[Step]:
    return [Step("make the tables agree", Amount(), "least squares on those answers", tuple(margins))] * bool(margins)


def with_findings(columns: Columns, answers: list[Answer]) -> Answer:
    notes = tuple(dict.fromkeys(note for answer in answers for note in answer.notes))
    reason = " ".join(dict.fromkeys(answer.reason for answer in answers if answer.reason)) or None
    chosen = {answer.max_rows for answer in answers} - {None}
    bounds = {name: pair for answer in answers for name, pair in answer.bounds.items()}
    return Answer(columns, notes, reason, chosen.pop() if len(chosen) == 1 else None, bounds)
