"""Aggregates by name. The same call is exact inside a plan and noisy at its top."""

from dataclasses import replace
from math import inf
from typing import Any, ClassVar, Self

import pyarrow as pa

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.bind import bind
from pinqpy.expressions.node import Node
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.expressions.types import BOOL, FLOAT, INT, as_bounds
from pinqpy.expressions.types.constants import constant

COUNTS = ("count", "count_distinct")
SPREADS = ("variance", "stddev", "var_pop", "stddev_pop")
EXTREMES = ("min", "max")
FUNCTIONS = (*COUNTS, "sum", "average", *SPREADS, "quantile", *EXTREMES)


class Agg(Node):
    function: str
    value: Expr | None = None
    """None counts rows. `FILTER (WHERE c)` is a value that is null unless c."""
    bounds: tuple[Any, Any] | None = None
    fraction: float | None = None
    """Which quantile."""
    functions: ClassVar[tuple[str, ...]] = FUNCTIONS

    def __post_init__(self) -> None:
        if self.function not in self.functions:
            raise QueryError(f"There is no aggregate {self.function!r}. {did_you_mean(self.function, FUNCTIONS)}")
        if self.value is None and self.function != "count":
            raise QueryError(f"{self.function} needs a column or an expression.")
        if self.function == "quantile" and not (isinstance(self.fraction, float) and 0 <= self.fraction <= 1):
            raise QueryError(f"A quantile is a number from 0 to 1, such as 0.9, not {self.fraction!r}.")
        if (self.function != "quantile" and self.fraction is not None) or (
            self.value is None and self.bounds is not None
        ):
            raise QueryError("Only a quantile takes a fraction, and only a value has bounds. Leave them out.")
        super().__post_init__()

    def __str__(self) -> str:
        fraction = "" if self.fraction is None else f", {self.fraction}"
        return f"{self.function}({'*' if self.value is None else self.value}{fraction})"

    @property
    def reads(self) -> tuple[Expr, ...]:
        return () if self.value is None else (self.value,)

    def where(self, condition: Expr) -> Self:
        return replace(self, value=filtered(self.value, condition))

    def field(self, name: str, schema: Schema) -> Field:
        """The column that this aggregate makes, when exact, of rows with `schema`."""
        value = Field(name, INT) if self.value is None else bind(self.value, schema).field
        if self.function in COUNTS:
            return Field(name, INT, nullable=False, bounds=(0, None), enforced=(0, None))
        if self.bounds is not None and (value.type in (BOOL, INT, FLOAT) or self.function in EXTREMES):
            as_bounds(_closed(self.bounds), value.type, f"The bounds of {self.value}")
        if self.function in EXTREMES:
            if pa.types.is_nested(value.type):
                raise QueryError(f"{self} needs single values, and {self.value} is a list. Use select_many first.")
            value.check_order()
            return replace(value, name=name, nullable=True, keys=None, implied=False, origin=None, identifies=False)
        if value.type not in (BOOL, INT, FLOAT):
            remedy = "Use its epoch(), in seconds, or a date_diff" if pa.types.is_temporal(value.type) else "Cast it"
            raise QueryError(f"{self} needs numbers, and {self.value} is {value.type}. {remedy}, or count it instead.")
        if self.function == "sum":
            return Field(name, FLOAT if value.type == FLOAT else INT)
        if self.function in SPREADS:
            return Field(name, FLOAT, bounds=(0, None))
        return Field(name, FLOAT, bounds=(0, 1) if value.type == BOOL else self.bounds or value.bounds)


def _closed(bounds: Any) -> Any:
    """The ends that are left to check, since an exact aggregate may leave one open."""
    if not isinstance(bounds, tuple) or len(bounds) != 2:
        return bounds
    ends = [end for end in bounds if end is not None and constant(end)[0] not in (inf, -inf)] or [0]
    return ends[0], ends[-1]


def filtered(value: Expr | None, condition: Expr) -> Expr:
    """What to aggregate in place of `value`, or to count in place of rows, where only some rows should take part."""
    return Call("case", (condition, Literal(1) if value is None else value, Literal(None)))
