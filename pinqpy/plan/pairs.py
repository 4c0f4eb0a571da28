"""Aggregates of two values: correlation, covariance and regression. Each is a formula of the same six moments."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, Self

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, substitute
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.plan.aggregates import Agg, filtered


def _of(function: str, *args: Expr | int) -> Expr:
    return Call(function, tuple(Literal(arg) if isinstance(arg, int) else arg for arg in args))


_N, _Y, _X, _YY, _XX, _XY = map(Column, ("n", "y", "x", "yy", "xx", "xy"))
_CORRELATION = _of("divide", _XY, _of("multiply", _of("sqrt", _XX), _of("sqrt", _YY)))
_SLOPE = _of("divide", _XY, _XX)
FORMULAS = {
    "corr": _of("clip", _CORRELATION, -1, 1),
    "covar_pop": _XY,
    "covar_samp": _of("divide", _of("multiply", _XY, _N), _of("subtract", _N, 1)),
    "regr_slope": _SLOPE,
    "regr_intercept": _of("subtract", _Y, _of("multiply", _SLOPE, _X)),
    "regr_r2": _of(
        "case",
        _of("and", _of("eq", _YY, 0), _of("gt", _XX, 0)),
        1,
        _of("clip", _of("power", _CORRELATION, 2), 0, 1),
    ),
    **{"regr_count": _N, "regr_avgy": _Y, "regr_avgx": _X},
    **{f"regr_s{moment.name}": _of("multiply", _N, moment) for moment in (_YY, _XX, _XY)},
}
"""Of the count n, the averages y and x, and the population's variances yy and xx and covariance xy."""


class Paired(Agg):
    """Of `value`, which is y, and `other`, which is x, over the rows that have both."""

    value: Expr = Literal(None)
    other: Expr = Literal(None)
    functions: ClassVar[tuple[str, ...]] = tuple(FORMULAS)

    def __post_init__(self) -> None:
        if self.bounds is not None or not all(isinstance(value, Expr) for value in self.reads):
            raise QueryError(f"{self.function} takes two values, and no bounds. Clip the values instead.")
        super().__post_init__()

    def __str__(self) -> str:
        return f"{self.function}({self.value}, {self.other})"

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.value, self.other

    def where(self, condition: Expr) -> Self:
        return replace(self, value=filtered(self.value, condition), other=filtered(self.other, condition))

    def field(self, name: str, schema: Schema) -> Field:
        for value in self.reads:
            Agg("average", value).field(name, schema)
        return Field(name, INT if self.function == "regr_count" else FLOAT)

    def exactly(self, column_of: Callable[[Agg], Expr]) -> Expr:
        """In terms of plain aggregates, each of which `column_of` finds a place for."""
        y, x = complete(self.value, self.other)

        def moment(name: str) -> Expr:
            if name != "xy":
                function = "count" if name == "n" else "average" if len(name) == 1 else "var_pop"
                return column_of(Agg(function, x if "x" in name else y))
            # Engines take variances about the mean, so this keeps its digits where an average of products would not.
            wide, narrow = (column_of(Agg("var_pop", _of(sign, x, y))) for sign in ("add", "subtract"))
            flat = _of("eq", _of("least", moment("xx"), moment("yy")), 0)
            return _of("case", flat, 0, _of("divide", _of("subtract", wide, narrow), 4))

        formula = FORMULAS[self.function]
        return substitute(formula, {name: moment(name) for name in sorted(columns_of(formula))})


def clamped(value: Expr, ends: tuple[Any, Any] | None) -> Expr:
    return value if ends is None else _of("clip", cast_to(value, FLOAT), *(Literal(float(end)) for end in ends))


def are_present(*values: Expr) -> Expr:
    return reduce(lambda a, b: _of("and", a, b), (_of("not", _of("is_null", value)) for value in values))


def complete(*values: Expr) -> list[Expr]:
    """As floats, each null where any is."""
    return [filtered(cast_to(value, FLOAT), are_present(*values)) for value in values]
