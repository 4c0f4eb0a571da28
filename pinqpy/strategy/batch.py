"""A batch's job: keys are selected once, and then the tables' aggregates divide what is left of the cost."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from math import prod, sqrt

import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer, Columns
from pinqpy.expressions.tree import Expr
from pinqpy.plan.batch import Batch
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report, answer_of
from pinqpy.plan.text import dropped_rows
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.division import Answers, Division, agreement, rows_of, with_findings
from pinqpy.strategy.jobs import Context, Job, Margin, Step, prepare
from pinqpy.strategy.joint import misfit, shared_rows, some_keys
from pinqpy.strategy.reading import Reading, remembering
from pinqpy.strategy.report import EXPECTED_KEYS

SELECTED_CELLS = 500_000
"""Of all tables whose keys are selected together. One that passes its part of these selects its own combinations."""
_ONLY = "only counts are, and sums that are in several tables, and sums and averages whose bounds are all stated"
_SHOWN_KEYS = 12

_Axis = tuple[object, Expr]
"""Some rows, and a key of theirs."""


class BatchJob(Job):
    def __init__(self, batch: Batch, context: Context) -> None:
        self._context, self._whole = remembering(context), batch.whole
        self._readings: dict[str, Reading] = {}
        self._weights: dict[Aggregate, float] = {}
        for name, query, weight in batch.tables:
            report = query if isinstance(query, Report) else Report(answer_of(query), (query,))
            self._readings[name] = reading = Reading(report, self._context)
            for own in reading.aggregates:
                self._weights[own] = self._weights.get(own, 0) + weight / len(reading.aggregates)
        readings = self._readings.values()
        self.reports = [own.report for own in readings]
        self._joint = dict.fromkeys(q for own in readings if not own.report.parameters for q in own.aggregates)
        unknown = self._unknown() if context.plans_again else {}
        self.searches = {axis: self._search(axis[1], queries) for axis, queries in unknown.items()}
        """For each key that is not public, the query that selects its values."""
        self._searching = {axis: prepare(query, self._context) for axis, query in self.searches.items()}
        # Unless the selected keys will do, the tables are answered as they were asked.
        self._as_asked = Division(self._weights, self._joint, batch.whole, self._context)
        types = {axis: query.schema.fields[0].type for axis, query in self.searches.items()}
        self._listed, self.division = self._with_keys({a: some_keys(EXPECTED_KEYS, t) for a, t in types.items()})
        """As `explain` expects it to be."""
        self.needs_delta = self._as_asked.needs_delta
        self.is_free = not self._weights

    def _unknown(self) -> dict[_Axis, list[Aggregate]]:
        """The keys to select, each with the queries that need it. One that shares its rows with none needs none."""
        queries = [query for query in self._joint if not misfit(query)]
        alike, unknown = Counter(map(rows_of, queries)), dict[_Axis, list[Aggregate]]()
        for query in queries:
            for key in query.keys:
                if query.schema[key.name].keys is None and alike[rows_of(query)] > 1:
                    unknown.setdefault((rows_of(query), key.value), []).append(query)
        return unknown

    @staticmethod
    def _search(value: Expr, queries: list[Aggregate]) -> Aggregate:
        key = next(key for key in queries[0].keys if key.value == value and key.listed is None)
        return Aggregate(shared_rows(queries)[0], queries[0].max_rows, (key,), ())

    def _with_keys(self, found: Mapping[_Axis, pa.Array]) -> tuple[dict[Aggregate, Aggregate], Division]:
        """Each query with these keys, if they make a table of a fit size; and the division of the cost among them."""
        listed = {query: query for query in self._weights}
        waiting = [query for query in self._joint if not query.has_public_keys and not misfit(query)]
        with suppress(QueryError):  # a table or a cube may pass a limit, and the charge has been made
            for query in waiting:
                lists = [query.schema[k.name].keys or found.get((rows_of(query), k.value), ()) for k in query.keys]
                if 0 < prod(map(len, lists)) <= SELECTED_CELLS // len(waiting):
                    keys = (replace(key, listed=own) for key, own in zip(query.keys, lists, strict=True))
                    listed[query] = replace(query, keys=tuple(keys))
            weights = dict.fromkeys(listed.values(), 0.0)
            for query, own in listed.items():
                weights[own] += self._weights[query]
            if found:
                return listed, Division(weights, {listed[query] for query in self._joint}, self._whole, self._context)
        return {query: query for query in listed}, self._as_asked

    def _divide(self, cost: Cost) -> tuple[Cost, Cost]:
        """For each selection of keys, and for the tables. Those keep half of δ, for any that select their own."""
        if not (searches := len(self.searches)):
            return Cost(), cost
        percent = min(max(round(100 / (1 + sqrt(len(self._weights) / searches))), 1), 50)
        each = replace(cost * Fraction(percent, 100 * searches), delta=cost.delta / (2 * searches))
        return each, replace(cost * Fraction(100 - percent, 100), delta=cost.delta / 2)

    def _selecting(self, each: Cost) -> list[Step]:
        return [
            replace(step, purpose=f"select the keys of {self.searches[axis].keys[0].name}")
            for axis, job in self._searching.items()
            for step in job.explain(each)
        ]

    def _tables(self, listed: Mapping[Aggregate, Aggregate]) -> Iterator[tuple[str, Reading, Aggregate]]:
        return ((name, own, listed[query]) for name, own in self._readings.items() for query in own.aggregates)

    def _alone(self, listed: Mapping[Aggregate, Aggregate], steps: dict[Aggregate, list[Step]]) -> list[Step]:
        return [
            replace(step, purpose=f"{name}: {step.purpose}", margins=_of(name, reading.margins(step.margins)))
            for name, reading, query in self._tables(listed)
            for step in steps.pop(query, ())
        ]

    def explain(self, cost: Cost) -> list[Step]:
        each, rest = self._divide(cost)
        steps, known, alone = self.division.explain(rest)
        caveat = f"if {EXPECTED_KEYS} values are selected for each key that is not public" * bool(self.searches)
        margins = [
            replace(margin, given=", ".join(filter(None, [margin.given, caveat])))
            for name, reading, query in self._tables(self._listed)
            for margin in _of(name, reading.margins(known[query]))
        ]
        return self._selecting(each) + steps + agreement(margins) + self._alone(self._listed, alone)

    def run(self, access: Access, cost: Cost) -> Answer:
        each, rest = self._divide(cost)
        selected = {axis: job.run(access, each) for axis, job in self._searching.items()}
        listed, division = self._with_keys({axis: own.to_arrow()[0].combine_chunks() for axis, own in selected.items()})
        answers = Answers(division, access, rest)

        def measured(query: Aggregate, context: Context | None) -> Answer:
            answer = answers.of(own := listed[query], context)
            axes = [(rows_of(query), key.value) for key in query.keys if query.schema[key.name].keys is None]
            found = [selected[axis] for axis in axes if own != query]
            return with_findings(
                answer.columns, [*found, answer, Answer({}, self._apart(query, division.apart.get(own)))]
            )

        tables = {name: reading.measure(access, measured) for name, reading in self._readings.items()}
        steps = self._selecting(each) + answers.steps + self._alone(listed, division.alone(answers.shares))
        return Answer(_methods(steps, cost), self._stated(listed, bool(division.cubes)), tables=tables)

    def finish(self, public: Access, measured: Answer) -> Answer:
        tables = {}
        for name, reading in self._readings.items():
            table = reading.finish(public, measured.tables[name])
            tables[name] = replace(table, notes=dropped_rows(reading.report.sources) + table.notes)
        return replace(measured, tables=tables)

    def _apart(self, query: Aggregate, part: Aggregate | None) -> tuple[str, ...]:
        """A note on the part of a query that was answered by itself."""
        if part is None or len(self._weights) == 1:
            return ()
        why = "a subquery comes first" if query not in self._joint else misfit(part)
        why = why or ("it selects keys of its own" if not part.has_public_keys else _ONLY)
        names = ", ".join(name for name, _ in part.aggregates) or "this table"
        return (f"Answered {names} apart, so it is not made to agree with other tables: {why}.",)

    def _stated(self, listed: Mapping[Aggregate, Aggregate], agreed: bool) -> tuple[str, ...]:
        """The facts that the tables rest on."""
        fit = "Tables of the same rows were then made to agree by least squares, which costs nothing."
        notes: dict[str, None] = dict.fromkeys([fit] * agreed)
        for asked, query in listed.items():
            if query.max_rows:
                notes[f"max_rows = {query.max_rows:,}, as stated: each person's rows are weighted down to that."] = None
            if query.max_total:
                notes[f"max_total = {query.max_total:,.10g}, as stated: no person adds more to a table's sums."] = None
            for key in query.keys:
                if (keys := query.schema[key.name].keys) is not None:
                    first = ", ".join("null" if own is None else str(own) for own in keys[:_SHOWN_KEYS].to_pylist())
                    more = f" and {len(keys) - _SHOWN_KEYS:,} more" * (len(keys) > _SHOWN_KEYS)
                    kind = "Privately selected" if asked.schema[key.name].keys is None else "Public"
                    notes[f"{kind} keys of {key.value}: {first}{more}."] = None
        return tuple(notes)


def _of(table: str, margins: tuple[Margin, ...]) -> tuple[Margin, ...]:
    return tuple(replace(margin, name=f"{table}.{margin.name}") for margin in margins)


def _methods(steps: list[Step], cost: Cost) -> Columns:
    whole = Amount.of(cost)
    return {
        "part": pa.array([step.purpose for step in steps], pa.string()),
        "share": pa.array(
            [s.cost.rho / whole.rho if whole.rho else s.cost.epsilon / whole.epsilon for s in steps], "f8"
        ),
        "cost": pa.array([step.cost.describe(in_rho=bool(cost.rho)) for step in steps], pa.string()),
        "mechanism": pa.array([step.mechanism for step in steps], pa.string()),
    }


prepare.register(Batch, BatchJob)
