"""Which aggregates can be measured together in one cube, and from which rows."""

from collections.abc import Sequence
from math import prod

import pyarrow as pa

from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, conjoin, conjuncts
from pinqpy.expressions.types import DATE, FLOAT, INT, STRING
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Filter, Kind, Plan
from pinqpy.strategy.bounding import one_row_each
from pinqpy.strategy.ranges import Range

_MAX_KEYS, MAX_CELLS = 6, MAX_GROUPS // 8
_MAX_EITHER = 200
"""Filters that are joined by OR, which has to stay within the size of an expression."""


SELECTABLE = (STRING, INT, FLOAT, DATE)


def unfiltered(plan: Plan) -> tuple[Plan, list[Expr]]:
    tests: list[Expr] = []
    while isinstance(plan, Filter):
        tests, plan = conjuncts(plan.condition) + tests, plan.source
    return plan, list(dict.fromkeys(tests))


def shared_rows(queries: Sequence[Aggregate]) -> tuple[Plan, list[Expr]]:
    """The rows that any of these reads, and the tests that all of them have. With periods, only those rows pay."""
    tests = [unfiltered(query.source)[1] for query in queries]
    common = [test for test in tests[0] if all(test in own for own in tests)]
    others = dict.fromkeys(tuple(test for test in own if test not in common) for own in tests)
    either = [Call("or", tuple(map(conjoin, others)))] if all(others) and len(others) <= _MAX_EITHER else []
    base = unfiltered(queries[0].source)[0]
    return Filter(base, conjoin(common + either)) if common or either else base, common


def misfit(query: Aggregate) -> str | None:
    """Why its groups cannot be part of a cube, if so. Keys that are not public are still to be selected."""
    fields = query.schema.fields[: len(query.keys)]
    if not query.aggregates:
        return "it asks for keys alone"
    if not query.crossed or len({key.value for key in query.keys}) < len(fields):
        return "its groups are not all the combinations of its keys"
    if len(fields) > _MAX_KEYS or prod(len(own.keys) + 1 for own in fields if own.keys is not None) > MAX_CELLS:
        return "it has too many keys"
    for field in fields:
        if field.keys is None and field.type not in SELECTABLE:
            return f"the keys of {field.name} are not public"
        if field.keys is not None and not len(field.keys):
            return f"{field.name} has no keys"
    return None


def unbounded_sum(query: Aggregate, agg: Agg) -> Range | None:
    """Its value, if it is a sum that is bounded by the person's total, and not by the row."""
    own = range_of(agg, query.source.schema) if agg.function == "sum" else None
    return own if own and (query.max_total or not own.known or _lacks_max_rows(query)) else None


def weighs_rows(query: Aggregate, agg: Agg) -> bool:
    """Whether it follows from the weights of rows in cells: a count, or a sum or an average of a bounded value."""
    if agg.function not in ("count", "sum", "average") or unbounded_sum(query, agg):
        return False
    return (own := range_of(agg, query.source.schema)) is None or (own.known and not _lacks_max_rows(query))


def _lacks_max_rows(query: Aggregate) -> bool:
    """Then a bound on a person's total is found too, and is far below their rows times the bounds of a value."""
    return query.source.kind is Kind.PEOPLE and query.max_rows is None and not one_row_each(query.source)


def range_of(agg: Agg, schema: Schema) -> Range | None:
    return None if agg.value is None or agg.function == "count" else Range.of(agg.value, schema, agg.bounds)


def some_keys(count: int, type: pa.DataType) -> pa.Array:
    """Distinct values of a `SELECTABLE` type."""
    return pa.array(range(count), pa.int32()).cast(type)
