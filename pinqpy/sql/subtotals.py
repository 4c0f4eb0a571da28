"""Sums over inner groups, as sums over those groups' rows. A few large groups would have no bounds to be found."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind, cast_to
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, conjoin, fold, substitute
from pinqpy.expressions.types import FLOAT, INT, STRING
from pinqpy.plan import build
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Concat, Filter, Group, Kind, Plan, Project

_ZERO, _ONE, _NULL = Literal(0), Literal(1), Literal(None)
_COUNT = Agg("count")


class _Totals(NamedTuple):
    source: Plan
    keys: list[Expr]
    aggs: list[Agg]


def is_partial(step: Plan) -> bool:
    """Whether it is a grouping that has each person's part of a group in a row of its own."""
    return (
        isinstance(step, Group)
        and step.kind is Kind.PEOPLE
        and not any(step.schema[key].identifies for key in step.keys)
    )


def from_the_rows(total: Aggregate) -> list[Aggregate]:
    """Queries that have `total`'s columns between them. There are two only if it has no keys."""

    def rewritten(named: dict[str, Agg]) -> Aggregate | None:
        asked = _Totals(total.source, [key.value for key in total.keys], list(named.values()))
        with suppress(QueryError):  # written out, an expression can pass its limits
            if named and (found := _of_rows(asked)):
                keys = tuple(replace(key, value=value) for key, value in zip(total.keys, found.keys, strict=True))
                most = total.max_total if any(agg.function == "sum" for agg in found.aggs) else None
                aggs = tuple(zip(named, found.aggs, strict=True))
                return replace(total, source=found.source, keys=keys, aggregates=aggs, max_total=most)
        return None

    if whole := rewritten(dict(total.aggregates)):
        return [whole]
    sums = {name: agg for name, agg in total.aggregates if not total.keys and rewritten({name: agg})}
    if not (part := rewritten(sums)):
        return [total]
    rest = tuple((name, agg) for name, agg in total.aggregates if name not in sums)
    return [part, replace(total, aggregates=rest)]


def _of_rows(asked: _Totals) -> _Totals | None:
    """The same totals from the rows of the groups that they are about, as far down as that goes."""
    above, below = [], asked.source
    while isinstance(below, Project | Filter):
        above.append(below)
        below = below.source
    if not (isinstance(below, Concat) or (isinstance(below, Group) and (below.kind is Kind.ROWS or is_partial(below)))):
        return None

    constants: dict[str, Expr] = {}

    def operand(value: Expr) -> Expr:
        """A constant stays a column. Written out, it would add as a decimal, and be rounded beside 32-bit floats."""
        if columns_of(value):
            return value
        constants[value.digest.hex()] = value
        return Column(value.digest.hex())

    def lowered(value: Expr, start: int = 0) -> Expr:
        for step in (step for step in above[start:] if isinstance(step, Project)):
            if isinstance(value, Column):
                value = step.value(value.name)
            else:
                value = substitute(value, {name: operand(step.value(name)) for name in sorted(columns_of(value))})
        return value

    def passing(rows: Plan) -> Plan:
        return Filter(rows, conjoin(tests)) if tests else rows

    keys = list(map(lowered, asked.keys))
    tests = [lowered(step.condition, i) for i, step in enumerate(above) if isinstance(step, Filter)]
    aggs = [replace(agg, value=agg.value and lowered(agg.value)) for agg in asked.aggs]
    if isinstance(below, Concat):
        parts = (build.with_columns(part, _widened(part, below) | constants) for part in below.sources)
        return _of_parts([_Totals(passing(part), keys, aggs) for part in parts])
    group = Group(build.with_columns(below.source, constants), (*below.keys, *constants), below.aggregates)
    found = [own for agg in aggs if (own := _agg_of_rows(agg, group if agg.value else below))]
    if len(found) < len(aggs) or not all(_on_keys(value, group) for value in (*tests, *keys)):
        return None
    rows = _Totals(passing(group.source), keys, found)
    return _of_rows(rows) or rows


def _widened(part: Plan, union: Concat) -> dict[str, Expr]:
    """Its columns of 32-bit floats that have 64 bits in the union, as any computed column has."""
    names = (field.name for field in part.schema if field.single and not union.schema[field.name].single)
    return {name: Call("coalesce", (Column(name),)) for name in names}


def _of_parts(parts: list[_Totals]) -> _Totals | None:
    """Of a UNION ALL. Each row gets a column with what it adds to each sum."""
    if not all(agg == Agg("sum", agg.value or _NULL) for agg in parts[0].aggs):
        return None
    found = [_of_rows(part) or part for part in parts]
    if found == parts or any(agg.function == "count_distinct" for part in found for agg in part.aggs):
        return None
    keys, values = [f"key {i}" for i in range(len(parts[0].keys))], [f"value {i}" for i in range(len(parts[0].aggs))]
    tables = (
        build.select(part.source, zip([*keys, *values], [*part.keys, *map(_each_row, part.aggs)], strict=True))
        for part in found
    )
    columns = zip(values, *(part.aggs for part in found), strict=True)
    aggs = [_COUNT if set(own) == {_COUNT} else Agg("sum", Column(name)) for name, *own in columns]
    return _Totals(build.concat(*tables), list(map(Column, keys)), aggs)


def _each_row(agg: Agg) -> Expr:
    """What a row adds to a count or a sum."""
    if agg.value is None:
        return _ONE
    return agg.value if agg.function == "sum" else Call("case", (Call("is_null", (agg.value,)), _ZERO, _ONE))


def _agg_of_rows(agg: Agg, group: Group) -> Agg | None:
    if agg == _COUNT and group.keys and is_partial(group):
        return Agg("count_distinct", _as_one(group))
    return _sum_of_rows(agg.value, group) if agg.value and agg == Agg("sum", agg.value) else None


def _as_one(group: Group) -> Expr:
    """A value that differs wherever the keys do, and is never null."""
    if len(group.keys) == 1 and not group.schema[group.keys[0]].nullable:
        return Column(group.keys[0])
    texts = [cast_to(Column(key), STRING) for key in group.keys]
    lengths = [cast_to(Call("length", (text,)), STRING) for text in texts]
    return Call(
        "concat", tuple(part for pair in zip(lengths, texts, strict=True) for part in (pair[0], Literal(":"), pair[1]))
    )


def _on_keys(value: Expr, group: Group) -> bool:
    return columns_of(value) <= set(group.keys)


def _sum_of_rows(value: Expr, group: Group) -> Agg | None:
    """The aggregate of the rows that equals the sum of `value` over the groups, if it is linear in their totals."""
    totals = {Column(name): agg for name, agg in group.aggregates if agg.function in ("count", "sum")}

    def visit(part: Expr, shares: list[Expr | None]) -> Expr | None:
        if not isinstance(part, Column):
            return _share(part, shares, group)
        if part.name in group.keys and ((key := group.schema[part.name]).padding or key.enforced == (0, 0)):
            return part  # null or 0, in every row
        agg = totals.get(part)
        return None if agg is None or agg.bounds else _each_row(agg)

    if isinstance(value, Column):
        return totals.get(value)
    if _on_keys(value, group) or (share := fold(value, visit)) is None:
        return None
    if (kind := bind(value, group.schema).type) != bind(share, group.source.schema).type:
        share = cast_to(share, kind)
    return Agg("count") if share == _ONE else Agg("sum", share)


def _share(part: Expr, shares: list[Expr | None], group: Group) -> Expr | None:
    """A value for each row that adds up to `part` in each group, given those of its arguments. Null adds as 0."""
    if not isinstance(part, Call):
        return part if part in (_ZERO, _NULL, Literal(0.0)) else None
    args = part.args
    match part.function, shares:
        case "multiply" | "divide", [Expr() as share, _] if _on_keys(args[1], group):
            return Call(part.function, (share, args[1]))
        case "multiply", [_, Expr() as share] if _on_keys(args[0], group):
            return Call("multiply", (args[0], share))
        case "negate", [Expr() as share]:
            return Call("negate", (cast_to(share, bind(part, group.schema).type),))
        case "add" | "subtract", [Expr() as a, Expr() as b] if not any(_nullable(arg, group) for arg in args):
            kind = bind(part, group.schema).type
            return Call(part.function, tuple(Call("coalesce", (cast_to(side, kind), _ZERO)) for side in (a, b)))
        case "case", _:
            own = list(shares)
            own[:-1:2] = (test if _on_keys(test, group) else None for test in args[:-1:2])
            return None if None in own else Call("case", tuple(filter(None, own)))
        case "greatest", [_, Expr() as share] if _changes_no_sum(Call("greatest", args[::-1]), group):
            return share
        case _, [Expr() as share, *_] if _changes_no_sum(part, group):
            return share
    return None


def _nullable(value: Expr, group: Group) -> bool:
    return bind(value, group.schema).field.nullable


def _changes_no_sum(call: Call, group: Group) -> bool:
    """Whether `call` equals its first argument, as far as a sum can tell. Analysts write these to tidy noisy counts."""
    first = bind(call.args[0], group.schema).field
    low = first.enforced[0] if first.enforced else None
    match call.function, call.args[1:]:
        case "coalesce" | "ifnull" | "nullif", [Literal(value=0)]:
            return True
        case "greatest", [Literal(value=int() | float() as least)]:
            return low is not None and least <= min(low, 0) and (least == 0 or not first.nullable)
        case "abs", []:
            return low is not None and low >= 0
        case "round" | "floor" | "ceil", []:
            return bool(first.type == INT)
        case "cast" | "try_cast", _:
            return bind(call, group.schema).type in (first.type, FLOAT)
    return False
