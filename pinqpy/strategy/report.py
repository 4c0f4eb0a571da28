"""A report's job: its aggregates split the cost, and the rest of its plan sees only their answers and public tables."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache

from pinqpy.estimate.answers import Answer, Columns
from pinqpy.estimate.postprocessing import Postprocessing
from pinqpy.estimate.sheets import Sheet
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report, replaced
from pinqpy.plan.tables import Plan, walk
from pinqpy.plan.values import Values
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.jobs import Context, Job, Margin, Step, prepare


class ReportJob(Job):
    def __init__(self, report: Report, context: Context) -> None:
        self._report, self._settled = report, cache(context.settle)
        self._context = replace(context, settle=self._settled, list_keys=cache(context.list_keys))
        self._public = {plan: self._settled(plan)[0] for plan in report.public}
        self._listed = {aggregate: self._context.list_keys(asked) for aggregate, asked in report.asked.items()}
        alike: dict[object, list[Aggregate]] = {}
        for aggregate in self._listed.values():
            keys = tuple(replace(key, name="") for key in aggregate.keys)
            alike.setdefault((aggregate.source, aggregate.max_rows, keys, aggregate.crossed), []).append(aggregate)
        self._merged = {own: merged for group in alike.values() for merged in [_merge(group)] for own in group}
        self._jobs = {merged: prepare(merged, self._context) for merged in dict.fromkeys(self._merged.values())}
        self.needs_delta = next((job.needs_delta for job in self._jobs.values() if job.needs_delta), None)
        self.is_free = not self._jobs
        self._rest = Postprocessing(report, self._listed, context.count_rows)  # now, to refuse before the charge

    def _share(self, job: Job, cost: Cost) -> Cost:
        """Equal shares, of δ among those that need it. They add up to at most `cost`."""
        takers = sum(bool(other.needs_delta) for other in self._jobs.values())
        delta = cost.delta / takers if job.needs_delta else Fraction()
        return replace(cost * Fraction(1, len(self._jobs)), delta=delta)

    def explain(self, cost: Cost) -> list[Step]:
        steps = [step for job in self._jobs.values() for step in job.explain(self._share(job, cost))]
        if self._rest.keeps_margins:
            return steps
        return [replace(step, margins=tuple(map(before_the_rest, step.margins))) for step in steps]

    def parts(self, cost: Cost) -> Mapping[Aggregate, Cost]:
        return {} if self._report.parameters else {own: self._share(job, cost) for own, job in self._jobs.items()}

    def assemble(self, public: Access, answers: Mapping[Aggregate, Answer]) -> Answer:
        return self._finish(public, Cost(), dict(answers))

    def run(self, access: Access, cost: Cost) -> Answer:
        return self._finish(access, cost, {})

    def _finish(self, access: Access, cost: Cost, answers: dict[Aggregate, Answer]) -> Answer:
        notes: list[str] = []

        def release(aggregate: Aggregate, known: Mapping[Plan, Sheet]) -> Columns:
            merged = self._merged[self._listed[aggregate]]
            if merged not in answers:
                job, parameters = self._jobs[merged], self._report.parameters
                share, read = self._share(job, cost), set(walk(merged.source))
                if given := {stand_in: known[plan] for plan, stand_in in parameters.items() if stand_in in read}:
                    job = self._with_values(merged, given)
                    notes.extend(map(_answered_first, given.values()))
                answers[merged] = job.run(access, share)
            return _part_of(answers[merged], merged, self._listed[aggregate])

        public = {plan: access.public_rows(settled) for plan, settled in self._public.items()}
        columns, more = self._rest.run(release, public)
        return with_findings(columns, [*answers.values(), Answer({}, (*notes, *more))])

    def _with_values(self, aggregate: Aggregate, given: Mapping[Values, Sheet]) -> Job:
        """The job that was priced, on the very plans that were settled, but for the rows of their parameters.

        Those rows are public by now, so this is adaptive composition. The gate analyses the new plans as any others.
        """
        values = {
            stand_in: replace(stand_in, columns=tuple(table.arrays(table.schema.names).items()))
            for stand_in, table in given.items()
        }

        def settle(plan: Plan) -> tuple[Plan, int]:
            settled, stability = self._settled(plan)
            return replaced(settled, values).described(settled.schema), stability

        return prepare(aggregate, replace(self._context, settle=settle))


def _answered_first(table: Sheet) -> str:
    values = [column[0].as_py() for column in table.arrays(table.schema.names).values()] if len(table) == 1 else []
    shown = ", ".join(f"{value:,.6g}" if isinstance(value, float) else str(value) for value in values)
    return (
        f"Answered a subquery first, out of this cost: it gave {shown or f'{len(table):,} rows'}. "
        "The rest of the query, and its intervals, take that as given."
    )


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


def with_findings(columns: Columns, answers: list[Answer]) -> Answer:
    notes = tuple(dict.fromkeys(note for answer in answers for note in answer.notes))
    reason = " ".join(dict.fromkeys(answer.reason for answer in answers if answer.reason)) or None
    chosen = {answer.max_rows for answer in answers} - {None}
    bounds = {name: pair for answer in answers for name, pair in answer.bounds.items()}
    return Answer(columns, notes, reason, chosen.pop() if len(chosen) == 1 else None, bounds)


def before_the_rest(margin: Margin) -> Margin:
    return replace(margin, given=", ".join(filter(None, [margin.given, "before arithmetic and the choice of rows"])))


prepare.register(Report, ReportJob)
