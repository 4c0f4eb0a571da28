"""One question: what its holder has of it already, what is left to pay, and what to keep of a new answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from fractions import Fraction

import numpy as np

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Answer, Columns, Estimate
from pinqpy.estimate.estimates import Count, Total
from pinqpy.estimate.rows import Rearranged
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import columns_in
from pinqpy.expressions.types import matching
from pinqpy.mechanisms.partition_selection import in_order
from pinqpy.plan.aggregates import COUNTS
from pinqpy.plan.queries import Aggregate, Query, TableQuery
from pinqpy.plan.tables import Kind, Plan
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.stability import stabilities
from pinqpy.privacy.totals import Access
from pinqpy.reuse import pooling
from pinqpy.reuse.names import Rows, is_salted, name_of, name_of_set, rows_of
from pinqpy.reuse.searches import DISTINCT, EarlierSearches
from pinqpy.reuse.shelf import DOCUMENTS, Kept, Layout, Search, Shelf, covers
from pinqpy.reuse.terms import Terms
from pinqpy.storage.answers import Entry
from pinqpy.strategy.aggregate import AggregateJob
from pinqpy.strategy.jobs import Context, Job, prepare


@dataclass(frozen=True)
class Setting:
    """Of one query."""

    terms: Terms
    opening: str
    today: date
    shelf: Shelf
    context: Context
    periods_of: Callable[[Plan], frozenset[int] | None]
    """Those that would pay for a settled plan."""
    _rows: dict[Plan, Rows] = field(default_factory=dict)

    def rows_of(self, settled: Plan) -> Rows:
        if settled not in self._rows:
            self._rows[settled] = rows_of(settled, self.terms.public)
        return self._rows[settled]


class Question:
    """Any query, as a whole. It is answered again only at a larger cost."""

    def __init__(self, query: Query, job: Job, plans: Sequence[Plan], cost: Cost, setting: Setting) -> None:
        self.query, self.job = query, job
        self._begin(plans, cost, setting)
        spelling: object = "unfinished", query  # what is kept is what its job's `run` gave
        if isinstance(query, TableQuery):
            settings = (getattr(query, own) for own in query.__match_args__ if own != "source")
            # A job may take bounds and keys from the schema, and a curator can declare others under one version.
            spelling = type(query).__name__, name_of_set(own.digest for own in query.source.schema), *settings
        tables = ((rows.name, *sorted(rows.columns.items())) for rows in map(setting.rows_of, plans))
        self._look_up(name_of(spelling, *tables))

    def _begin(self, plans: Sequence[Plan], cost: Cost, setting: Setting) -> None:
        self.plans, self.cost, self._setting = list(plans), cost, setting
        self.version = setting.terms.version_of(plans, setting.today)
        self._data = name_of(setting.opening) if self.version is None else name_of("version", self.version)

    def _look_up(self, asked: bytes) -> None:
        self._name = name_of(self._data, asked, bool(self.cost.rho))
        self.earlier = self._setting.shelf.find(Kept, self._name)
        self.kept = self.earlier if self.earlier and covers(self.earlier.cost, self.cost) else None
        """What answers it. None until it has been paid for, unless it is free."""
        self.due = self.cost

    def request(self, spent: Cost) -> bytes:
        """Names all that the law of a new answer depends on, and every earlier answer that it will be pooled with."""
        return name_of(self._name, spent, self._salt, self._read)

    @property
    def _read(self) -> tuple[tuple[bytes, int], ...]:
        """Each plan that its job settled, and its stability. One spelling can show a bound that another hides."""
        return tuple((self._setting.rows_of(plan).name, stabilities(plan)[plan]) for plan in self.plans)

    @property
    def _salt(self) -> str | bool:
        """Names the opening, unless the job is known to cut no rows. Each opening cuts others, and answers show it."""
        return self._setting.opening

    def run(self, access: Access, spent: Cost) -> tuple[Answer, tuple[Search, ...]]:
        return self.job.run(access, spent), ()

    def take(self, answer: Answer, searches: Sequence[Search], spent: Cost, now: datetime) -> None:
        """A new answer, from `run` or from an equal request."""
        self.kept = Kept(answer, spent, now, self.request(spent))

    def entries(self) -> Iterator[Entry]:
        """What to keep, after `take`."""
        yield Entry(self._name, None, self.version, DOCUMENTS.dumps(self.kept))

    def shown(self, kept: Kept) -> Answer:
        return kept.answer

    @property
    def spelt(self) -> Query | None:
        """The query as it was asked, unless what runs has other keys."""
        return self.query

    @property
    def selected(self) -> Kept | None:
        """An earlier answer that gives it keys, which a larger cost may have selected."""
        return None


class AggregateQuestion(Question):
    """It can also be pooled with its earlier answers, start from earlier searches, and be added up from cells."""

    query: Aggregate

    def __init__(self, query: Aggregate, cost: Cost, within: float | None, setting: Setting) -> None:
        self._spelt = query
        self._source = setting.context.settle(query.source)[0]
        self._rows = rows = setting.rows_of(self._source)
        keys = tuple(sorted(query.keys, key=lambda key: rows.value(key.value)))  # their order is no new question
        self.query = self._asked = query = query if keys == query.keys else replace(query, keys=keys)
        self._keys = tuple(rows.value(key.value) for key in keys)
        self._aggs = {name: rows.aggregate(agg).hex() for name, agg in query.aggregates}
        selects = not query.has_public_keys
        self._begin([self._source], cost if selects else replace(cost, delta=Fraction(0)), setting)
        self._look_up(self._named(query))
        if not self.kept and within is not None:
            self.kept = self._from_cells(within)
        if not self.kept and selects:
            self._recall_keys()
        if not self.kept:
            self._prepare()

    def _named(self, query: Aggregate) -> bytes:
        aggs = name_of_set(map(bytes.fromhex, self._aggs.values()))
        return name_of(self._rows.name, query.max_rows, query.max_total, self._grouping(query), aggs)

    def _grouping(self, query: Aggregate) -> bytes:
        return name_of(self._keys, *query.key_lists, query.crossed or len(self._keys) == 1)

    @cached_property
    def _topic_of_cells(self) -> bytes:
        return name_of("cells", self._data, self._rows.name, self.query.max_rows, self.query.max_total)

    @cached_property
    def _topic_of_bounds(self) -> bytes:
        return name_of("bounds", self._data, self._rows.name, bool(self.cost.rho))

    @cached_property
    def _name_of_keys(self) -> bytes:
        return name_of("keys", self._data, self._rows.name, self._grouping(self._asked), bool(self.cost.rho))

    def _from_cells(self, within: float) -> Kept | None:
        query = self.query
        groups = Groups((), query.key_lists, query.crossed).columns()
        for kept in self._setting.shelf.under(Kept, self._topic_of_cells):
            columns, layout = kept.answer.columns, kept.layout
            if layout is None or not columns.keys() >= set(self._aggs.values()):
                continue
            cells = [columns[str(i)] for i in range(len(layout.keys))]
            if (at := pooling.places(layout, cells, self._keys, groups, query.source.kind is Kind.PEOPLE)) is None:
                continue
            sums = {
                self._aggs[name]: pooling.added_up(columns[self._aggs[name]], at, agg.function in COUNTS)
                for name, agg in query.aggregates
            }
            if all(np.diff(own.interval(0.95), axis=0).max(initial=0) <= 2 * within for own in sums.values()):
                keys = {str(i): own for i, own in enumerate(groups)}
                return replace(kept, answer=Answer(keys | sums, ("Added it up from cells.",)), layout=None)
        return None

    _found_keys: Kept | None = None

    def _recall_keys(self) -> None:
        found = self._setting.shelf.find(Kept, self._name_of_keys)
        if not found or not covers(found.cost, self.cost):
            return
        if not self.query.aggregates:
            self.kept = found
            return
        keys = (replace(key, listed=found.answer.columns[str(i)]) for i, key in enumerate(self.query.keys))
        self.query, self._found_keys = replace(self.query, keys=tuple(keys), crossed=False), found
        self.due = replace(self.cost, delta=Fraction(0))

    def _prepare(self) -> None:
        query, setting = self.query, self._setting
        declared = query.has_public_keys and all(key.listed is None for key in query.keys)
        self._searches = EarlierSearches(self._source, setting.rows_of, self.cost, declared)

        def settle(plan: Plan) -> tuple[Plan, int]:
            self.plans.append((settled := setting.context.settle(plan))[0])
            return settled

        context = replace(setting.context, settle=settle, list_keys=lambda listed: listed, searches=self._searches)
        self.job = job = AggregateJob(query, context) if query.aggregates else prepare(query, context)
        self._basis, self._layout = b"", None
        if not isinstance(job, AggregateJob):
            return
        if not job.is_additive:
            self._searches.known = {own.name: own for own in self._relevant_searches()}
            return
        self._basis = name_of(self._named(query), self._salt)
        if {agg.function for _, agg in query.aggregates} <= {"count", "sum"}:
            self._layout = self._lay_out(job, declared)
        if not (self.earlier and self.pools):
            return
        if covers(self.earlier.cost, self.due):  # it had less δ, and a search with more has found the same keys
            self.kept = self.earlier
        elif self.cost.rho:
            self.due = Cost(rho=self.cost.rho - self.earlier.cost.rho)

    @property
    def _salt(self) -> str | bool:
        distinct = any(agg.function == "count_distinct" for _, agg in self.query.aggregates)
        votes = self._source.kind is Kind.PEOPLE and not self.query.has_public_keys  # each for some of their keys
        return (is_salted(self._source) or distinct or votes) and self._setting.opening

    def _relevant_searches(self) -> Iterator[Search]:
        aggs = [agg for _, agg in self.query.aggregates]
        has = {b"", *self._keys, *(self._rows.value(value) for agg in aggs for value in agg.reads)}
        has.update([DISTINCT] * any(agg.function == "count_distinct" for agg in aggs))
        for search in self._setting.shelf.under(Search, self._topic_of_bounds):
            if has.issuperset(search.about) and covers(replace(search.cost, delta=self.cost.delta), self.cost):
                yield search

    def _lay_out(self, job: AggregateJob, declared: bool) -> Layout:
        """Rows outside the keys get a hidden cell where that costs nothing, so that the cells give the total."""
        query, weighted = self.query, self.query.source.kind is Kind.PEOPLE
        fields = ((key, bind(key.value, query.source.schema).field) for key in query.keys)
        complete = tuple(query.crossed and key.listed is None and own.implied for key, own in fields)
        adds_up = not (weighted and (self.cost.rho or query.max_total))
        if rest := adds_up and not all(complete) and (declared or not weighted):
            job.measure_the_rest()
        return Layout(self._keys, complete, rest, adds_up)

    @property
    def pools(self) -> bool:
        earlier = self.earlier
        return bool(earlier and self._basis and (earlier.basis, earlier.layout) == (self._basis, self._layout))

    def request(self, spent: Cost) -> bytes:
        known = (name_of(name, DOCUMENTS.dumps(own.found)) for name, own in self._searches.known.items())
        query, lineage = self.query, self.pools and self.earlier and self.earlier.lineage
        # Notes, measurements and searches follow the query as it was spelt. So all of it is named but its source and
        # the answer's labels. What is known of a column can sway a mechanism too.
        values = [*(key.value for key in query.keys), *(own for _, agg in query.aggregates for own in agg.reads)]
        fields = (query.source.schema[name] for name in sorted(columns_in(values)))
        keys = (replace(key, name="") for key in query.keys)
        spelling = name_of(*(agg for _, agg in query.aggregates), *keys, query.crossed, self.cost, *fields)
        plan = self._name, self._salt, self._read, self._named(query), self._basis, self._layout, spelling
        return name_of(plan, spent, name_of_set(known), lineage)

    def run(self, access: Access, spent: Cost) -> tuple[Answer, tuple[Search, ...]]:
        answer = self.job.run(access, spent)
        notes = ("Used the bounds that you paid to find earlier.",) * self._searches.used
        columns = {stored: answer.columns[name] for name, stored in self._stored_names().items()}
        return replace(answer, columns=columns, notes=answer.notes + notes), tuple(self._searches.new)

    def _stored_names(self) -> dict[str, str]:
        return {key.name: str(i) for i, key in enumerate(self.query.keys)} | self._aggs

    def take(self, answer: Answer, searches: Sequence[Search], spent: Cost, now: datetime) -> None:
        cost, self._found = replace(spent, delta=self.cost.delta), searches
        if found := self._found_keys:
            reason = " ".join(filter(None, [found.answer.reason, answer.reason])) or None
            notes = (*found.answer.notes, "Used the keys that you paid to find earlier.", *answer.notes)
            answer = replace(answer, notes=notes, reason=reason)
        if self.pools and self.earlier:
            answer = pooling.pooled(self.earlier.answer, answer)
            cost = cost + Cost(rho=self.earlier.cost.rho)
        self.kept = Kept(answer, cost, now, self.request(spent), self._basis, self._layout)

    def entries(self) -> Iterator[Entry]:
        yield Entry(
            self._name, self._topic_of_cells if self._layout else None, self.version, DOCUMENTS.dumps(self.kept)
        )
        for search in self._found:
            if isinstance(search.found, Answer) and self.kept:
                found = Kept(search.found, self.cost, self.kept.given, self.kept.lineage)
                yield Entry(self._name_of_keys, None, self.version, DOCUMENTS.dumps(found))
            else:
                name = name_of(self._topic_of_bounds, search.name)
                yield Entry(name, self._topic_of_bounds, self.version, DOCUMENTS.dumps(search))

    def shown(self, kept: Kept) -> Answer:
        stored, functions = kept.answer.columns, {name: agg.function for name, agg in self.query.aggregates}
        columns: Columns = {name: stored[own] for name, own in self._stored_names().items()}
        for name, column in columns.items():
            if isinstance(column, Estimate) and kept.layout and kept.layout.rest:
                column = replace(column, values=column.values[:-1])
            if isinstance(column, Total) and functions[name] in COUNTS:
                column = Count.pool([column], self.query.source.kind is Kind.PEOPLE)
            columns[name] = column
        return replace(kept.answer, columns=self._in_order(columns))

    def _in_order(self, columns: Columns) -> Columns:
        """Of the keys as they were spelt: crossed ones as they are listed, and selected ones sorted."""
        query, names = self._spelt, [key.name for key in self._spelt.keys]
        if query.crossed and query is not self._asked:
            keys, listed = [columns[name] for name in names], [query.schema[name] for name in names]
            if all(own.keys is not None for own in listed):
                keys = [matching.positions(key, own.keys) for key, own in zip(keys, listed, strict=True)]
            rows = in_order(keys)
            columns = {
                name: Rearranged(own.values[rows], own, rows) if isinstance(own, Estimate) else own.take(rows)
                for name, own in columns.items()
            }
        return {name: columns[name] for name in query.schema.names}

    @property
    def spelt(self) -> Query | None:
        return None if self._found_keys else self._spelt

    @property
    def selected(self) -> Kept | None:
        return None if self._spelt.has_public_keys else self.kept or self._found_keys
