"""A report's job: its aggregates split the cost, and the rest of its plan sees only their answers and public tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain
from math import prod
from statistics import mean

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer, Columns
from pinqpy.estimate.postprocessing import Postprocessing
from pinqpy.estimate.sheets import Sheet
from pinqpy.expressions.tree import post_order
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report, replaced
from pinqpy.plan.tables import Concat, Kind, Plan, Project, walk
from pinqpy.plan.values import Values
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.division import Answers, Division, agreement, rows_of, with_findings
from pinqpy.strategy.jobs import Context, Job, Margin, Step, prepare
from pinqpy.strategy.joint import misfit, unbounded_sum, weighs_rows

EXPECTED_KEYS = 12
"""Of a column whose keys are still to be selected."""
_APART = "Groupings were measured apart. A subtotal counts all of its rows, and need not be the sum of those shown."


class Reading:
    """What a report asks of the rows, and what it makes of the answers."""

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

    def answer(self, access: Access, measured: Callable[[Aggregate, Context | None], Answer]) -> Answer:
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

        public = {plan: access.public_rows(settled) for plan, settled in self._public.items()}
        columns, more = self.rest.run(release, public)
        return with_findings(columns, [*answers.values(), Answer({}, (*notes, *more))])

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
        return self._answer(public, lambda query, _: answers[self.division.apart[query]])

    def run(self, access: Access, cost: Cost) -> Answer:
        return self._answer(access, Answers(self.division, access, cost).of)

    def _answer(self, access: Access, measured: Callable[[Aggregate, Context | None], Answer]) -> Answer:
        answer = self._reading.answer(access, measured)
        apart = filter(None, map(self.division.apart.get, self._subtotals))
        adding = any(agg.function in ("count", "sum") for part in apart for _, agg in part.aggregates)
        return replace(answer, notes=answer.notes + (_APART,) * adding)


def remembering(context: Context) -> Context:
    return replace(context, settle=cache(context.settle), list_keys=cache(context.list_keys))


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


prepare.register(Report, ReportJob)
