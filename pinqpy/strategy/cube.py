"""Aggregates of the same rows, laid out as parts of the marginal tables of one cube.

Every row is in exactly one cell of each axis, so all marginal tables are of the same rows, with the same weights.
Privacy rests on nothing here: the engine bounds each person across whatever cells it is given.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.estimate.derived import compute
from pinqpy.estimate.marginals import Axes
from pinqpy.expressions.bind import bind, cast_to
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, conjoin, conjuncts
from pinqpy.expressions.types import BOOL, DATE, FLOAT, INT, STRING
from pinqpy.expressions.types.arrays import truth
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report
from pinqpy.plan.tables import Filter, Plan, Scan, field_of, walk
from pinqpy.strategy.ranges import Range

MAX_AXES = 10
"""Of one marginal table, which has a residual for each subset of them."""
_MAX_KEYS = 6


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    value: Expr
    keys: pa.Array
    hidden: bool = False
    """Whether it is a column whose last cell, which no table shows, has the rows outside its keys."""
    range: Range | None = None
    """For a value that is summed. A row is shared between its two ends, or is in a last cell for null."""


@dataclass(frozen=True, eq=False)
class View:
    """Where one column of an aggregate lies."""

    axes: Axes
    at: tuple[Any, ...]
    """Its cells, as an index into that table. It leaves a last axis that has a `range`."""
    passes: NDArray[np.bool_]
    """False for the cells that its filter empties. It broadcasts with `at`."""
    function: str
    range: Range | None


def unfiltered(plan: Plan) -> tuple[Plan, list[Expr]]:
    tests: list[Expr] = []
    while isinstance(plan, Filter):
        tests, plan = conjuncts(plan.condition) + tests, plan.source
    return plan, list(dict.fromkeys(tests))


def misfit(query: Aggregate) -> str | None:
    """Why it cannot be part of a cube, if so."""
    rows, fields = query.source.schema, query.schema.fields[: len(query.keys)]
    if any(field.keys is None for field in fields):
        return "its keys are not public"
    if not query.aggregates or any(agg.function not in ("count", "sum", "average") for _, agg in query.aggregates):
        return "it asks for more than counts, sums and averages"
    if query.max_total or not all(own.known for _, agg in query.aggregates if (own := _range(agg, rows))):
        return "it has a sum or an average that is not bounded by the row"
    keys = [field.keys for field in fields if field.keys is not None]
    if not query.crossed or len({key.value for key in query.keys}) < len(keys):
        return "its groups are not all the combinations of its keys"
    if len(keys) > _MAX_KEYS or prod(len(own) + 1 for own in keys) > MAX_GROUPS // 8:
        return "it has too many keys"
    base = unfiltered(query.source)[0].schema
    for key, own in zip(query.keys, keys, strict=True):
        spare = own.type in (STRING, INT) or (own.type in (BOOL, FLOAT, DATE) and not own.null_count)
        if len(own) == own.null_count or not (spare or _covers(own, field_of(key.name, key.value, base))):
            return f"the keys of {key.name} leave no cell for other values"
    return None


def reconciles(report: Report) -> bool:
    return not report.parameters and not any(map(misfit, report.aggregates))


class Cube:
    def __init__(self, queries: Sequence[Aggregate]) -> None:
        """They differ in their filters, keys and aggregates alone, and none is a `misfit`."""
        base, first = unfiltered(queries[0].source)
        tests = {query: unfiltered(query.source)[1] for query in queries}
        common = [test for test in first if all(test in own for own in tests.values())]
        self.source = Filter(base, conjoin(common)) if common else base
        apart = dict.fromkeys(tuple(test for test in own if test not in common) for own in tests.values())
        if all(apart) and any(isinstance(step, Scan) and step.time for step in walk(base)):
            self.source = Filter(self.source, Call("or", tuple(map(conjoin, apart))))  # so other periods pay nothing
        self.axes: list[Axis] = []
        self._numbers: dict[Expr, int] = {}
        self._add_keys(queries)
        places = {
            (query, agg): self._place(query, [test for test in tests[query] if test not in common] + _counted(agg))
            for query in queries
            for _, agg in query.aggregates
        }
        conditions = self._add_filters(dict.fromkeys(rest for *_, rest in places.values() if rest))
        ranges: dict[Range, int] = {}
        self.views: dict[Aggregate, dict[Agg, View]] = {query: {} for query in queries}
        for (query, agg), (at, passes, rest) in places.items():
            at = dict(sorted((at | (conditions[rest] if rest else {})).items()))
            if (bounded := _range(agg, query.source.schema)) and bounded not in ranges:
                ranges[bounded] = len(self.axes)
                cells = pa.nulls(2 + bind(bounded.value, self.source.schema).field.nullable)
                name = f"{bounded.value} clamped to ({bounded.low:,}, {bounded.high:,})"
                self.axes.append(Axis(name, bounded.value, cells, range=bounded))
            axes = (*at, ranges[bounded]) if bounded else tuple(at)
            self.views[query][agg] = View(axes, tuple(at.values()), passes, agg.function, bounded)

    def _add_keys(self, queries: Sequence[Aggregate]) -> None:
        lists: dict[Expr, list[pa.Array]] = {}
        names: dict[Expr, str] = {}
        for query in queries:
            for key in query.keys:
                lists.setdefault(key.value, []).append(query.schema[key.name].keys)
                names.setdefault(key.value, key.value.name if isinstance(key.value, Column) else key.name)
        for value, own in lists.items():
            self._numbers[value], keys = len(self.axes), pc.unique(pa.concat_arrays(own))
            if _covers(keys, field_of(names[value], value, self.source.schema)):
                self.axes.append(Axis(names[value], value, keys))
            else:
                self.axes.append(Axis(names[value], *_with_others(value, keys), hidden=True))

    def _place(self, query: Aggregate, tests: list[Expr]) -> tuple[dict[int, Any], Any, Expr | None]:
        """Its cells on the axes of keys, which of them pass its filter, and the part of the filter that is left."""
        numbers = [self._numbers[key.value] for key in query.keys]
        lists = [query.schema[key.name].keys for key in query.keys]
        cells = (self._positions(number, keys) for number, keys in zip(numbers, lists, strict=True))
        at: dict[int, Any] = dict(zip(numbers, np.ix_(*cells), strict=True))
        shown = {key.value: keys for key, keys in zip(query.keys, lists, strict=True)}
        passes, rest = np.array(True), []
        for test in tests:
            match [Column(name) for name in columns_of(test)]:
                case [column] if (keys := shown.get(column)) is not None:
                    found = compute(test, Schema((self.source.schema[column.name],)), {column.name: keys}, len(keys))
                    passes = passes & truth(found.cast(BOOL)).reshape(at[self._numbers[column]].shape)
                case _ if not self._pick(test, at):
                    rest.append(test)
        return at, passes, conjoin(rest) if rest else None

    def _positions(self, number: int, keys: pa.Array) -> NDArray[np.intp]:
        """−1 for a key that the axis lacks."""
        axis = self.axes[number]
        found = pc.index_in(keys, axis.keys[: len(axis.keys) - axis.hidden])
        return np.asarray(found.fill_null(-1), np.intp)

    def _pick(self, test: Expr, at: dict[int, Any]) -> bool:
        """Place a test for one key of an axis at that key, so that it agrees with the tables that show the axis."""
        match test:
            case Call("eq", (value, Literal(key))) if (
                number := self._numbers.get(value, -1)
            ) >= 0 and number not in at:
                kind = self.axes[number].keys.type
                if len(at) < MAX_AXES - 2 and (type(key), kind) in ((str, STRING), (int, INT)):
                    [position] = self._positions(number, pa.array([key], kind))
                    if position >= 0:
                        at[number] = position
                        return True
        return False

    def _add_filters(self, conditions: Iterable[Expr]) -> dict[Expr, dict[int, Any]]:
        """Conditions that no row can pass together share an axis. Its last cell has the rows that pass none."""
        passing = {condition: _facts(self.source, condition) for condition in conditions}
        groups: list[list[Expr]] = []
        for condition, facts in passing.items():
            apart = (own for own in groups if all(_disjoint(facts, passing[other]) for other in own))
            if (group := next(apart, None)) is None:
                groups.append(group := [])
            group.append(condition)
        places: dict[Expr, dict[int, Any]] = {}
        for group in groups:
            places |= {condition: {len(self.axes): i} for i, condition in enumerate(group)}
            branches = (part for i, condition in enumerate(group) for part in (condition, Literal(i)))
            value, name = Call("case", (*branches, Literal(len(group)))), " or ".join(f"({own})" for own in group)
            self.axes.append(Axis(f"whether {name}", value, pa.array(range(len(group) + 1), INT)))
        return places


def _range(agg: Agg, schema: Schema) -> Range | None:
    return None if agg.value is None or agg.function == "count" else Range.of(agg.value, schema, agg.bounds)


def _counted(agg: Agg) -> list[Expr]:
    """The tests that a row passes to be in a count."""
    match agg:
        case Agg("count", Call("case", (condition, Literal(1), Literal(None)))):
            return conjuncts(condition)
        case Agg("count", Expr() as value):
            return [Call("not", (Call("is_null", (value,)),))]
    return []


def _covers(keys: pa.Array, field: Field) -> bool:
    """Whether the plan shows that every row has one of `keys`."""
    return field.implied and field.keys is not None and bool(truth(pc.is_in(field.keys, keys)).all())


def _with_others(value: Expr, keys: pa.Array) -> tuple[Expr, pa.Array]:
    """`value`, but one spare value for all that are outside `keys`; and the keys with that one last."""
    known = keys.drop_null().to_pylist()
    inside = Call("in", (value, Literal(tuple(known))))
    other: Any = None
    if keys.type == STRING and keys.null_count:
        other = min(set(map(str, range(len(keys)))).difference(known))
    elif keys.type == INT:  # the engine is quickest with a range of keys and no null
        low, high = min(known), max(known)
        other = high + 1 if high < 2**62 else min(set(range(len(known) + 1)).difference(known))
        if high - low < len(known):
            inside = Call("and", (Call("ge", (value, Literal(low))), Call("le", (value, Literal(high)))))
    if keys.null_count:
        inside = Call("or", (inside, Call("is_null", (value,))))
    case = Call("case", (inside, value, cast_to(Literal(other), keys.type)))
    return case, pa.concat_arrays([keys, pa.array([other], keys.type)])


_Facts = dict[str, tuple[set[Any] | None, tuple[Any, Any]]]


def _facts(source: Plan, condition: Expr) -> _Facts:
    """The keys and the ends of the values that can pass, in each column of `condition` where null cannot."""
    schema = Filter(source, condition).schema
    fields = (schema[name] for name in columns_of(condition) if not schema[name].nullable)
    return {
        f.name: (set(f.keys.to_pylist()) if f.implied and f.keys is not None else None, f.enforced or (None, None))
        for f in fields
    }


def _disjoint(first: _Facts, second: _Facts) -> bool:
    for name in first.keys() & second.keys():
        (keys, (low, high)), (others, (least, most)) = first[name], second[name]
        if keys is not None and others is not None and keys.isdisjoint(others):
            return True
        if any(end is not None and start is not None and end < start for end, start in ((high, least), (most, low))):
            return True
    return False
