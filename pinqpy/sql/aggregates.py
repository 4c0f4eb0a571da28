"""SQL's many spellings of the aggregates."""

from fractions import Fraction
from typing import Any, Protocol

import pyarrow as pa
from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.tree import Expr, Literal
from pinqpy.expressions.types import BOOL, DATE, FLOAT, INT, TIMESTAMP
from pinqpy.plan.aggregates import EXTREMES, Agg, filtered
from pinqpy.plan.pairs import Paired
from pinqpy.sql.text import only, unsupported

AGGREGATES = {
    **{name: name for name in ("count", "sum", "min", "max", "variance", "stddev", "var_pop", "stddev_pop")},
    **{"avg": "average", "mean": "average", "var_samp": "variance", "stddev_samp": "stddev", "count_star": "count"},
    **{name: name for name in ("count_if", "median", "bool_and", "bool_or")},
    **{"countif": "count_if", "any_value": "min", "approx_count_distinct": "count_distinct"},
    **{name: name for name in Paired.functions},
}
_SYNTAX = (exp.Filter, exp.WithinGroup, exp.Min, exp.Max, exp.PercentileCont, exp.ApproxQuantile)


class Reader(Protocol):
    """Of an aggregate's arguments."""

    def read(self, node: exp.Expr) -> Expr: ...

    def type_of(self, value: Expr) -> pa.DataType: ...

    def constant(self, node: exp.Expr, what: str, /) -> Any: ...


def is_aggregate(node: exp.Expr) -> bool:
    if is_grouping(node):
        return True
    return isinstance(node, _SYNTAX) or (isinstance(node, exp.Anonymous) and node.name.lower() in AGGREGATES)


def is_grouping(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() in ("grouping", "grouping_id")


def has_aggregate(node: exp.Expr) -> bool:
    """Whether there is one outside of subqueries, other than a window's own function."""
    parts = node.walk(prune=lambda part: isinstance(part, exp.Query))
    return any(is_aggregate(part) and not _is_windowed(part) for part in parts)


def _is_windowed(node: exp.Expr) -> bool:
    while isinstance(node.parent, exp.Filter | exp.WithinGroup) and node.arg_key == "this":
        node = node.parent
    return isinstance(node.parent, exp.Window) and node.arg_key == "this"


def drops_repeats(node: exp.Expr, agg: Agg) -> bool:
    """Whether `node`, which was read as `agg`, also has a DISTINCT that `agg` does not say."""
    while isinstance(node, exp.Filter):
        node = node.this
    distinct = any(isinstance(part, exp.Distinct) for part in node.expressions)
    return distinct and agg.function not in ("count_distinct", *EXTREMES)


def one_persons_value(agg: Agg, type: pa.DataType) -> QueryError:
    """The refusal of a noisy MIN or MAX."""
    value, least = agg.value, agg.function == "min"
    if type == BOOL:
        instead = f"count_if({'NOT ' * least}{value})"
    elif type in (INT, FLOAT, DATE, TIMESTAMP):
        quantile = f"quantile_cont({value if type in (INT, FLOAT) else f'epoch({value})'}, {0.01 if least else 0.99})"
        instead = quantile if type in (INT, FLOAT) else f"to_timestamp({quantile})"
    else:
        instead = f"the values that many people share, with SELECT DISTINCT {value}"
    groups = "To find an extreme group, use ORDER BY and LIMIT on the groups."
    return QueryError(f"{agg} is one person's value. Ask for {instead}. {groups}")


def read_aggregate(node: exp.Expr, reader: Reader) -> Agg:
    """See also `drops_repeats`."""
    if not is_aggregate(node):
        raise unsupported(node)
    match node:
        case exp.Filter():
            only(node, "this", "expression")
            only(node.expression, "this")
            agg = read_aggregate(node.this, reader)
            return agg.where(reader.read(node.expression.this))
        case exp.WithinGroup():
            return _within_group(node, reader)
        case exp.PercentileCont() | exp.ApproxQuantile() if fraction := node.expression or node.args.get("quantile"):
            only(node, "this", "expression", "quantile")
            return Agg("quantile", reader.read(node.this), fraction=float(_fraction(fraction, reader)))
        case exp.Min() | exp.Max():
            only(node, "this")
            return _plain(node.key, [node.this], reader)
    only(node, "this", "expressions")
    agg = _plain(AGGREGATES.get(node.name.lower(), node.key), node.expressions, reader)
    if node.meta.get("truncates") and agg.value and reader.type_of(agg.value) == INT:
        raise QueryError("In this dialect, an average of integers is cut to an integer. Write AVG(1.0 * x).")
    return agg


def _plain(function: str, args: list[exp.Expr], reader: Reader) -> Agg:
    if function in Paired.functions:
        if len(args) != 2:
            raise QueryError(f"{function} takes two values, as in {function}(y, x), and no DISTINCT.")
        return Paired(function, reader.read(args[0]), other=reader.read(args[1]))
    if function == "count" and len(args) == 1 and isinstance(args[0], exp.Star):
        only(args[0])
        args = []
    elif len(args) == 1 and isinstance(args[0], exp.Distinct):
        only(args[0], "expressions")
        function, args = "count_distinct" if function == "count" else function, args[0].expressions
    if function == "count" and not args:
        return Agg("count")
    if len(args) != 1:
        raise QueryError(f"This aggregate takes one argument, not {len(args)}.")
    value = reader.read(args[0])
    match function, value:
        case "count", Literal(value=constant) if constant is not None:
            return Agg("count")
        case "count_if", _:
            return Agg("count", filtered(None, value))
        case "bool_and" | "bool_or", _:
            return Agg("min" if function == "bool_and" else "max", cast_to(value, BOOL))
        case "median", _:
            return Agg("quantile", value, fraction=0.5)
    return Agg(function, value)


def _within_group(node: exp.WithinGroup, reader: Reader) -> Agg:
    only(node, "this", "expression")
    only(node.expression, "expressions")
    function = node.this
    if not isinstance(function, exp.Anonymous) or function.name.lower() != "percentile_cont":
        raise unsupported(function)
    return _ordered(function.expressions, node.expression.expressions, reader)


def _ordered(fractions: list[exp.Expr], orders: list[exp.Expr], reader: Reader) -> Agg:
    if len(fractions) != 1 or len(orders) != 1:
        raise QueryError("Write it like percentile_cont(0.9) WITHIN GROUP (ORDER BY x).")
    only(orders[0], "this", "desc", "nulls_first")  # nulls are left out, wherever they sort
    fraction = _fraction(fractions[0], reader)
    fraction = 1 - fraction if orders[0].args.get("desc") else fraction
    return Agg("quantile", reader.read(orders[0].this), fraction=float(fraction))


def _fraction(node: exp.Expr, reader: Reader) -> Fraction:
    value = None if isinstance(node, exp.Array) else reader.constant(node, "A quantile")
    if type(value) not in (int, float) or not 0 <= value <= 1:  # type: ignore[operator]
        raise QueryError("A quantile is one number from 0 to 1, such as 0.9. For several, write a column for each.")
    return Fraction(str(value))
