"""Sums over inner groups, as sums over those groups' rows. A few large groups would have no bounds to be found."""

from contextlib import suppress
from dataclasses import replace

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind, cast_to
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, conjoin, fold, substitute
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Filter, Group, Kind, Project

_ZERO, _ONE, _NULL = Literal(0), Literal(1), Literal(None)


def from_the_rows(total: Aggregate) -> list[Aggregate]:
    """Queries that have `total`'s columns between them. There are two only if it has no keys."""
    above, group = [], total.source
    while isinstance(group, Project | Filter):
        above.append(group)
        group = group.source
    if isinstance(group, Group) and group.kind is Kind.ROWS:
        with suppress(QueryError):  # written out, an expression can pass its limits
            return _split(total, above, group)
    return [total]


def _split(total: Aggregate, above: list[Project | Filter], group: Group) -> list[Aggregate]:
    def of_group(value: Expr, start: int = 0) -> Expr:
        for step in above[start:]:
            value = substitute(value, dict(step.outputs)) if isinstance(step, Project) else value
        return value

    sums = {
        name: found
        for name, agg in total.aggregates
        if agg.value and agg == Agg("sum", agg.value) and (found := _sum_of_rows(of_group(agg.value), group))
    }
    rest = tuple((name, agg) for name, agg in total.aggregates if name not in sums)
    if not sums or (rest and total.keys):
        return [total]
    keys = tuple(replace(key, value=of_group(key.value)) for key in total.keys)
    tests = [of_group(step.condition, i) for i, step in enumerate(above) if isinstance(step, Filter)]
    if not all(_on_keys(value, group) for value in (*tests, *(key.value for key in keys))):
        return [total]
    rows = Aggregate(Filter(group.source, conjoin(tests)) if tests else group.source, None, keys, tuple(sums.items()))
    return [rows, replace(total, aggregates=rest)] if rest else [rows]


def _on_keys(value: Expr, group: Group) -> bool:
    return columns_of(value) <= set(group.keys)


def _sum_of_rows(value: Expr, group: Group) -> Agg | None:
    """The aggregate of the rows that equals the sum of `value` over the groups, if it is linear in their totals."""
    totals = {Column(name): agg for name, agg in group.aggregates if agg.function in ("count", "sum")}

    def visit(part: Expr, shares: list[Expr | None]) -> Expr | None:
        if not isinstance(part, Column):
            return _share(part, shares, group)
        agg = totals.get(part)
        if agg is None or agg.bounds:
            return None
        if agg.function == "sum":
            return agg.value
        return _ONE if agg.value is None else Call("case", (Call("is_null", (agg.value,)), _ZERO, _ONE))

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
