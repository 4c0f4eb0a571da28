"""What each part of a query is compiled with: the caller's options, the names of tables, and where the noise goes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Column, Expr, columns_of
from pinqpy.expressions.types import as_bounds
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.plan.build import columns, select
from pinqpy.plan.pairs import Paired, clamped
from pinqpy.plan.queries import Aggregate, Key
from pinqpy.plan.report import all_steps, answer_of
from pinqpy.plan.tables import Join, Kind, Plan, walk
from pinqpy.sql.scope import Scope
from pinqpy.sql.subtotals import from_the_rows, is_partial
from pinqpy.sql.text import Refusal, at

MAX_QUERIES = 64
"""Queries inside one another, counting a WITH query where it is used."""
MIXED = "These inner groups mix people."


@dataclass
class Options:
    """The caller's settings. They note their use, since one that has no effect is a mistake."""

    max_rows: int | None
    max_total: float | None
    max_matches: tuple[int, int] | None
    bounds: Mapping[str, Any]
    _used: set[str] = field(default_factory=set)
    _bounded: set[str] = field(default_factory=set)

    def caps(self) -> tuple[int, int] | None:
        self._used.add("max_matches")
        return self.max_matches

    def rows_of(self, source: Plan) -> int | None:
        if source.kind is not Kind.PEOPLE:
            return None
        self._used.add("max_rows")
        return self.max_rows

    def limited(self, aggregate: Aggregate) -> Aggregate:
        """With max_total, if it sums people's rows."""
        if aggregate.source.kind is not Kind.PEOPLE or all(agg.function != "sum" for _, agg in aggregate.aggregates):
            return aggregate
        self._used.add("max_total")
        return aggregate if self.max_total is None else replace(aggregate, max_total=self.max_total)

    def bound(self, agg: Agg, scope: Scope, schema: Schema) -> Agg:
        """`agg`, with the bounds that its value has when its columns keep to theirs."""
        if not self.bounds or agg.value is None or agg.function in COUNTS:
            return agg
        if isinstance(agg, Paired):
            y, x = (clamped(value, self.bound(Agg("average", value), scope, schema).bounds) for value in agg.reads)
            return replace(agg, value=y, other=x)
        fields = {name: schema[name] for name in columns_of(agg.value)}
        stated = {}
        for name, pair in self.bounds.items():
            table, _, column = str(name).rpartition(".")
            entry = scope.find(str(name)) or scope.find(column, table)
            if entry and isinstance(entry.value, Column) and (known := fields.get(entry.value.name)):
                self._bounded.add(name)
                stated[known.name] = replace(known, bounds=as_bounds(pair, known.type, f"The bounds of {name!r}"))
        if not stated:
            return agg
        low, high = bind(agg.value, Schema(tuple((fields | stated).values()))).field.bounds or (None, None)
        if low is None or high is None:
            raise QueryError(f"bounds= leaves {agg} without bounds. Bound each column, or use LEAST and GREATEST.")
        plain = stated[agg.value.name].bounds if isinstance(agg.value, Column) else None
        return replace(agg, bounds=plain or (low, high))

    def check_used(self) -> None:
        if self.max_rows is not None and "max_rows" not in self._used:
            raise QueryError("max_rows is for a table with a unit, and this query aggregates none. Leave it out.")
        if self.max_total is not None and "max_total" not in self._used:
            raise QueryError("max_total is for a SUM over a table with a unit, and this query has none. Leave it out.")
        if self.max_matches is not None and "max_matches" not in self._used:
            raise QueryError("max_matches is for a join of private tables without a unit. Leave it out.")
        for name in self.bounds:
            if name not in self._bounded:
                raise QueryError(f"bounds= names {name!r}, a column that no noisy aggregate needs bounds of. Check it.")


@dataclass(frozen=True)
class Context:
    compile: Callable[[exp.Expr, "Context"], Plan]
    read_subquery: Callable[..., Expr]
    """For a value that may be correlated. Like `compile`, it comes from above, since SQL nests both ways."""
    tables: Mapping[str, Callable[["Context"], Plan]]
    """By name in lower case. A WITH query is compiled where it is used."""
    options: Options
    opened: Mapping[str, Callable[["Context"], Plan]]
    """The database's own tables."""
    releasing: bool = True
    """Whether no aggregate lies around this part, so that one in it is the outermost and gets the noise."""
    lenient: bool = False
    """Whether groups may mix people, for a sum to take apart again, and subqueries may be answered first."""
    depth: int = 0
    cells: frozenset[Plan] = frozenset()
    """The answers that the query is known to pay for."""
    answers: dict[Plan, Aggregate] = field(default_factory=dict)
    resummed: set[Plan] = field(default_factory=set)
    """The answers that are sums of inner groups' totals, and are measured on those groups' rows."""
    singles: set[Plan] = field(default_factory=set)
    """Public subqueries that are used as values. The curator counts their rows."""
    compiled: dict[tuple[int, bool, bool], tuple[exp.Expr, Plan | Refusal]] = field(default_factory=dict)
    """Each query's outcome in each mode, so that trying several places for the noise takes linear time."""

    def query(self, node: exp.Expr) -> Plan:
        if (key := (id(node), self.releasing, self.lenient)) not in self.compiled:
            try:
                with at(node):
                    if self.depth >= MAX_QUERIES:
                        raise QueryError(
                            f"Queries build on one another at most {MAX_QUERIES} deep. Merge some of them."
                        )
                    self.compiled[key] = node, self.compile(node, replace(self, depth=self.depth + 1))
            except Refusal as refusal:
                self.compiled[key] = node, refusal
        if isinstance(outcome := self.compiled[key][1], Refusal):
            raise outcome
        return outcome

    def table(self, name: str) -> Plan:
        if name.lower() not in self.tables:
            raise QueryError(f"There is no table {name!r}. {did_you_mean(name, self.tables)}")
        return self.tables[name.lower()](self)

    def exact(self) -> "Context":
        return replace(self, releasing=False)

    def first(self) -> "Context":
        """For a subquery that gets noise of its own."""
        return replace(self, releasing=True, lenient=False)

    def releases(self, plan: Plan) -> bool:
        return self.releasing and plan.kind is not Kind.PUBLIC

    def answers_in(self, plan: Plan) -> set[Plan]:
        return {step for step in all_steps(plan, self.answers) if step in self.answers}

    def names_people(self, plan: Plan) -> bool:
        """Whether it has noisy groups of one person each, of which none would be shown."""
        aggregates = map(self.answers.__getitem__, self.answers_in(plan))
        return any(bind(key.value, own.source.schema).field.identifies for own in aggregates for key in own.keys)

    def release(
        self,
        source: Plan,
        keys: Iterable[tuple[str, Expr]],
        aggs: Iterable[tuple[str, Agg]] = (),
        listed: Mapping[str, Any] | None = None,
    ) -> Plan:
        """The public table of the noisy answers. `listed` has values for some of the keys."""
        by = tuple(Key(name, value, (listed or {}).get(name)) for name, value in keys)
        aggregate = Aggregate(source, self.options.rows_of(source), by, tuple(aggs))
        aggregate = self.options.limited(aggregate)
        parts: dict[Plan, Aggregate] = {answer_of(part): part for part in from_the_rows(aggregate)}
        if any(is_partial(step) for part in parts.values() for step in walk(part.source)):
            raise QueryError(MIXED)
        self.answers.update(parts)
        first, *second = parts
        if (
            not second
            and parts[first].source != source
            and all(agg.function == "sum" for _, agg in aggregate.aggregates)
        ):
            self.resummed.add(first)
        return select(Join(first, second[0], (), ()), columns(aggregate.schema.names)) if second else first
