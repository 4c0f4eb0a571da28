"""What a report asks of the rows, and what it makes of the answers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache

from pinqpy.estimate.answers import Answer, Columns
from pinqpy.estimate.postprocessing import Postprocessing
from pinqpy.estimate.sheets import Sheet
from pinqpy.expressions.tree import post_order
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report, replaced
from pinqpy.plan.tables import Concat, Plan, Project, walk
from pinqpy.plan.values import Values
from pinqpy.privacy.totals import Access
from pinqpy.strategy.division import with_findings
from pinqpy.strategy.jobs import Context, Margin


class Reading:
    def __init__(self, report: Report, context: Context) -> None:
        """`context` has to remember what it settles."""
        self.report, self._context = report, context
        self._public = {plan: context.settle(plan)[0] for plan in report.public}
        self._listed = {aggregate: context.list_keys(asked) for aggregate, asked in report.asked.items()}
        alike: dict[object, list[Aggregate]] = {}
        for aggregate in self._listed.values():
            keys = tuple(replace(key, name="") for key in aggregate.keys)
            alike.setdefault((aggregate.source, aggregate.max_rows, keys, aggregate.crossed), []).append(aggregate)
        self._merged = {own: merged for group in alike.values() for merged in [_merge(group)] for own in group}
        self.aggregates = list(dict.fromkeys(self._merged.values()))
        self.rest = Postprocessing(report, self._listed, context.count_rows)  # now, to refuse before the charge

    @property
    def stacked(self) -> list[Aggregate]:
        """Those whose answers are parts of a UNION ALL or a ROLLUP."""
        parts = (own for step in self.report.noisy if isinstance(step, Concat) for own in step.inputs)
        scans = (own for part in parts for own in post_order(part, lambda s: s.inputs * isinstance(s, Project)))
        return list(dict.fromkeys(map(self.merged, filter(None, map(self.report.answers.get, scans)))))

    def merged(self, aggregate: Aggregate) -> Aggregate:
        """The one of `aggregates` that answers it."""
        return self._merged[self._listed[aggregate]]

    def margins(self, margins: Iterable[Margin]) -> tuple[Margin, ...]:
        """Those of its aggregates, with a caveat unless the answer has them as they are."""
        caveat = "" if self.rest.keeps_margins else "before arithmetic and the choice of rows"
        return tuple(replace(own, given=", ".join(filter(None, [own.given, caveat]))) for own in margins)

    def measure(self, access: Access, measured: Callable[[Aggregate, Context | None], Answer]) -> Answer:
        """For `finish`: the answer to each of `aggregates`, as a table that is named by its place among them."""
        answers: dict[Aggregate, Answer] = {}
        notes: list[str] = []

        def release(aggregate: Aggregate, known: Mapping[Plan, Sheet]) -> Columns:
            merged = self.merged(aggregate)
            if merged not in answers:
                parameters, read = self.report.parameters, set(walk(merged.source))
                given = {stand_in: known[plan] for plan, stand_in in parameters.items() if stand_in in read}
                notes.extend(map(_answered_first, given.values()))
                answers[merged] = measured(merged, self._with_values(given) if given else None)
            return _part_of(answers[merged], merged, self._listed[aggregate])

        self.rest.measure(release, lambda plan: access.public_rows(self._public[plan]))
        places = {own: str(place) for place, own in enumerate(self.aggregates)}
        return Answer({}, tuple(notes), tables={places[own]: answer for own, answer in answers.items()})

    def finish(self, public: Access, measured: Answer) -> Answer:
        answers = {self.aggregates[int(place)]: answer for place, answer in measured.tables.items()}

        def released(aggregate: Aggregate) -> Columns:
            return _part_of(answers[merged := self.merged(aggregate)], merged, self._listed[aggregate])

        columns, notes = self.rest.run(released, lambda plan: public.public_rows(self._public[plan]))
        return with_findings(columns, [*answers.values(), Answer({}, (*measured.notes, *notes))])

    def _with_values(self, given: Mapping[Values, Sheet]) -> Context:
        """For the job that was priced, on the very plans that were settled, but for the rows of their parameters.

        Those rows are public by now, so this is adaptive composition. The gate analyses the new plans as any others.
        """
        values = {
            stand_in: replace(stand_in, columns=tuple(table.arrays(table.schema.names).items()))
            for stand_in, table in given.items()
        }

        def settle(plan: Plan) -> tuple[Plan, int]:
            settled, stability = self._context.settle(plan)
            return replaced(settled, values).described(settled.schema), stability

        return replace(self._context, settle=settle)


def remembering(context: Context) -> Context:
    return replace(context, settle=cache(context.settle), list_keys=cache(context.list_keys))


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
