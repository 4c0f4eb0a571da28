"""A report's job: its aggregates split the cost, and the rest of its plan sees only their answers and public tables."""

from dataclasses import replace
from fractions import Fraction

from pinqpy.estimate.answers import Answer, Columns
from pinqpy.estimate.postprocessing import Postprocessing
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.jobs import Context, Job, Margin, Step, prepare


class ReportJob(Job):
    def __init__(self, report: Report, context: Context) -> None:
        self._public = {plan: context.settle(plan)[0] for plan in report.public}
        alike: dict[object, list[Aggregate]] = {}
        self._listed = {aggregate: context.list_keys(aggregate) for aggregate in report.aggregates}
        for aggregate in self._listed.values():
            keys = tuple(replace(key, name="") for key in aggregate.keys)
            alike.setdefault((aggregate.source, aggregate.max_rows, keys, aggregate.crossed), []).append(aggregate)
        self._merged = {_merge(aggregates): aggregates for aggregates in alike.values()}
        self._jobs = {merged: prepare(merged, context) for merged in self._merged}
        self.needs_delta = next((job.needs_delta for job in self._jobs.values() if job.needs_delta), None)
        self._rest = Postprocessing(report, self._listed)  # made now, so that it refuses before the charge

    def _share(self, job: Job, cost: Cost) -> Cost:
        """Equal shares, of δ among those that need it. They add up to at most `cost`."""
        takers = sum(bool(other.needs_delta) for other in self._jobs.values())
        delta = cost.delta / takers if job.needs_delta else Fraction()
        return replace(cost * Fraction(1, len(self._jobs)), delta=delta)

    def explain(self, cost: Cost) -> list[Step]:
        steps = [step for job in self._jobs.values() for step in job.explain(self._share(job, cost))]
        if self._rest.keeps_margins:
            return steps
        return [replace(step, margins=tuple(map(_before_the_rest, step.margins))) for step in steps]

    def run(self, access: Access, cost: Cost) -> Answer:
        answers = {merged: job.run(access, self._share(job, cost)) for merged, job in self._jobs.items()}
        released = {
            aggregate: _part_of(answers[merged], merged, aggregate)
            for merged, aggregates in self._merged.items()
            for aggregate in aggregates
        }
        released = {aggregate: released[listed] for aggregate, listed in self._listed.items()}
        public = {plan: access.public_rows(settled) for plan, settled in self._public.items()}
        return _with_findings(self._rest.run(released, public), list(answers.values()))


def _merge(aggregates: list[Aggregate]) -> Aggregate:
    """One query for several with the same groups, so that they share totals and nothing is paid for twice."""
    names: dict[Agg, str] = {}
    taken = {key.name for key in aggregates[0].keys}
    for name, agg in (pair for aggregate in aggregates for pair in aggregate.aggregates):
        if agg not in names:
            names[agg] = spare_name(name, taken)
            taken.add(names[agg])
    max_total = next((aggregate.max_total for aggregate in aggregates if aggregate.max_total), None)
    return replace(aggregates[0], aggregates=tuple((name, agg) for agg, name in names.items()), max_total=max_total)


def _part_of(answer: Answer, merged: Aggregate, aggregate: Aggregate) -> Columns:
    names = {agg: name for name, agg in merged.aggregates}
    keys = {own.name: answer.columns[key.name] for own, key in zip(aggregate.keys, merged.keys, strict=True)}
    return keys | {name: answer.columns[names[agg]] for name, agg in aggregate.aggregates}


def _with_findings(columns: Columns, answers: list[Answer]) -> Answer:
    notes = tuple(dict.fromkeys(note for answer in answers for note in answer.notes))
    reason = " ".join(dict.fromkeys(answer.reason for answer in answers if answer.reason)) or None
    chosen = {answer.max_rows for answer in answers} - {None}
    bounds = {name: pair for answer in answers for name, pair in answer.bounds.items()}
    return Answer(columns, notes, reason, chosen.pop() if len(chosen) == 1 else None, bounds)


def _before_the_rest(margin: Margin) -> Margin:
    return replace(margin, given=", ".join(filter(None, [margin.given, "before arithmetic and the choice of rows"])))


prepare.register(Report, ReportJob)
