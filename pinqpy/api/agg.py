"""Aggregates, for `noisy_aggregate`, `explain` and `group_by(...).aggregate`."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from pinqpy.api.expr import to_expr
from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Schema
from pinqpy.plan.aggregates import Agg, filtered

Bounds = tuple[Any, Any] | None


@dataclass(frozen=True, eq=False)
class Aggregation:
    function: str
    value: object = None
    bounds: Bounds = None
    fraction: Any = None
    condition: object = None

    def where(self, condition: object) -> "Aggregation":
        """Over the rows that pass `condition` alone, as SQL's FILTER."""
        if self.condition is not None:
            raise QueryError("This aggregate has a condition already. Join the two with &.")
        return replace(self, condition=condition)

    def resolve(self, schema: Schema) -> Agg:
        value = None if self.value is None else to_expr(self.value, schema)
        if self.condition is not None:
            value = filtered(value, to_expr(self.condition, schema, "sql"))
        number = isinstance(self.fraction, Real) and not isinstance(self.fraction, bool)
        bounds = tuple(self.bounds) if isinstance(self.bounds, list | tuple | np.ndarray) else self.bounds
        return Agg(self.function, value, bounds, float(self.fraction) if number else self.fraction)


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


def min(value: object) -> Aggregation:
    """For `aggregate` alone: no noise could hide it."""
    return Aggregation("min", value)


def max(value: object) -> Aggregation:
    """For `aggregate` alone: no noise could hide it."""
    return Aggregation("max", value)
