"""Aggregates, for `noisy_aggregate`, `explain` and `group_by(...).aggregate`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pinqpy.api.expr import to_expr
from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Schema
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import real
from pinqpy.plan.pairs import Paired

Bounds = tuple[Any, Any] | None


@dataclass(frozen=True, eq=False)
class Aggregation:
    function: str
    value: object = None
    bounds: Bounds = None
    fraction: Any = None
    condition: object = None
    other: object = None

    def where(self, condition: object) -> "Aggregation":
        """Over the rows that pass `condition` alone, as SQL's FILTER."""
        if self.condition is not None:
            raise QueryError("This aggregate has a condition already. Join the two with &.")
        return replace(self, condition=condition)

    def resolve(self, schema: Schema) -> Agg:
        value = None if self.value is None else to_expr(self.value, schema)
        fraction = None if self.fraction is None else real(self.fraction, "A quantile's fraction")
        bounds = tuple(self.bounds) if isinstance(self.bounds, list | tuple | np.ndarray) else self.bounds
        if self.function in Paired.functions:
            agg: Agg = Paired(self.function, to_expr(self.value, schema), other=to_expr(self.other, schema))
        else:
            agg = Agg(self.function, value, bounds, fraction)
        return agg if self.condition is None else agg.where(to_expr(self.condition, schema, "sql"))


def count(value: object = None) -> Aggregation:
    """Of rows, or of those where `value` is not null."""
    return Aggregation("count", value)


def count_distinct(value: object) -> Aggregation:
    return Aggregation("count_distinct", value)


def sum(value: object, bounds: Bounds = None) -> Aggregation:
    return Aggregation("sum", value, bounds)


def average(value: object, bounds: Bounds = None) -> Aggregation:
    return Aggregation("average", value, bounds)


def variance(value: object, bounds: Bounds = None) -> Aggregation:
    """Of a sample, as in SQL: squared deviations over n − 1."""
    return Aggregation("variance", value, bounds)


def stddev(value: object, bounds: Bounds = None) -> Aggregation:
    return Aggregation("stddev", value, bounds)


def median(value: object, bounds: Bounds = None) -> Aggregation:
    return quantile(value, 0.5, bounds)


def quantile(value: object, fraction: float, bounds: Bounds = None) -> Aggregation:
    return Aggregation("quantile", value, bounds, fraction)


def corr(y: object, x: object) -> Aggregation:
    """Pearson's. Like the next three, it leaves out rows where either value is null."""
    return Aggregation("corr", y, other=x)


def covar(y: object, x: object) -> Aggregation:
    """Of a sample, as `variance` is."""
    return Aggregation("covar_samp", y, other=x)


def slope(y: object, x: object) -> Aggregation:
    """Of the least-squares line that predicts `y` from `x`."""
    return Aggregation("regr_slope", y, other=x)


def intercept(y: object, x: object) -> Aggregation:
    return Aggregation("regr_intercept", y, other=x)


def min(value: object) -> Aggregation:
    """For `aggregate` alone: no noise could hide it."""
    return Aggregation("min", value)


def max(value: object) -> Aggregation:
    """For `aggregate` alone: no noise could hide it."""
    return Aggregation("max", value)
