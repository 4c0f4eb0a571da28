"""A report's job: its aggregates split the cost, and the rest of its plan sees only their answers and public tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from math import prod
from statistics import mean

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report
from pinqpy.plan.tables import Kind
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.division import Answers, Division, agreement, rows_of
from pinqpy.strategy.jobs import Context, Job, Step, prepare
from pinqpy.strategy.joint import misfit, unbounded_sum, weighs_rows
from pinqpy.strategy.reading import Reading, remembering

EXPECTED_KEYS = 12
"""Of a column whose keys are still to be selected."""
_APART = "Groupings were measured apart. A subtotal counts all of its rows, and need not be the sum of those shown."


class ReportJob(Job):
    def __init__(self, report: Report, context: Context) -> None:
        self._reading = reading = Reading(report, context := remembering(context))
        self._subtotals = _alike(reading.stacked, lambda own: own.source)
        # Other parts of a union are measured together only where that takes no search and no weighting. And
        # arithmetic needs to know which noise its answers share, while reuse keeps them one by one.
        plain = filter(_is_plain, reading.stacked) if reading.rest.keeps_margins and not context.reuses else ()
        fitting = (own for own in {*self._subtotals, *plain} if own.has_public_keys and _fits(own))
        joint = _alike(fitting, rows_of) * (not report.parameters)
        # Each row of a ROLLUP counts alike, and all of them as much as its groupings would.
        groups = {own: _groups(own) for own in self._subtotals}
        weights = dict.fromkeys(reading.aggregates, 1.0) | {own: n / mean(groups.values()) for own, n in groups.items()}
        try:
            self.division = Division(weights, joint, True, context)
        except QueryError:  # their cube passes a limit
            self.division = Division(weights, (), False, context)
        self.needs_delta, self.is_free = self.division.needs_delta, not reading.aggregates

    def explain(self, cost: Cost) -> list[Step]:
        steps, margins, alone = self.division.explain(cost)
        steps += chain(agreement([*chain(*margins.values())]), *alone.values())
        return [replace(step, margins=self._reading.margins(step.margins)) for step in steps]

    def parts(self, cost: Cost) -> Mapping[Aggregate, Cost]:
        if self._reading.report.parameters or self.division.cubes:
            return {}
        shares = self.division.shares(cost)
        return {part: shares[part] for part in self.division.jobs}

    def selections(self, cost: Cost) -> Mapping[Aggregate, Cost]:
        """For forecasts of time: the share of each of the report's aggregates that selects its keys."""
        shares, merged = (
            self.division.shares(cost),
            {own: self._reading.merged(own) for own in self._reading.report.asked},
        )
        return {own: shares[self.division.apart[query]] for own, query in merged.items() if not query.has_public_keys}

    def assemble(self, public: Access, answers: Mapping[Aggregate, Answer]) -> Answer:
        return self.finish(public, self._reading.measure(public, lambda query, _: answers[self.division.apart[query]]))

    def run(self, access: Access, cost: Cost) -> Answer:
        return self._reading.measure(access, Answers(self.division, access, cost).of)

    def finish(self, public: Access, measured: Answer) -> Answer:
        answer = self._reading.finish(public, measured)
        apart = filter(None, map(self.division.apart.get, self._subtotals))
        adding = any(agg.function in ("count", "sum") for part in apart for _, agg in part.aggregates)
        return replace(answer, notes=answer.notes + (_APART,) * adding)


def _alike(queries: Iterable[Aggregate], trait: Callable[[Aggregate], object]) -> list[Aggregate]:
    """Those that share it with another."""
    counts = Counter(map(trait, queries := list(queries)))
    return [own for own in queries if counts[trait(own)] > 1]


def _fits(query: Aggregate) -> bool:
    return not misfit(query) and any(
        weighs_rows(query, agg) or unbounded_sum(query, agg) for _, agg in query.aggregates
    )


def _groups(query: Aggregate) -> int:
    sizes = [len(keys or ()) or EXPECTED_KEYS for keys in query.key_lists]
    return prod(sizes if query.crossed else sizes[:1])


def _is_plain(query: Aggregate) -> bool:
    return query.source.kind is Kind.ROWS and all(weighs_rows(query, agg) for _, agg in query.aggregates)


prepare.register(Report, ReportJob)
