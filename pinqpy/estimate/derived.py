"""Numbers that are worked out from noisy ones, and their intervals. All of this is post-processing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Estimate, Floats, Interval, as_arrow, most_clipped
from pinqpy.expressions.bind import bind, value_range
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, columns_of, fold
from pinqpy.expressions.types import BOOL, FLOAT, INT
from pinqpy.expressions.types.arrays import truth, without_nan
from pinqpy.expressions.types.casts import convert

_LEAST_MISS = 1e-9
"""A chance of missing is not split below this, lest a long chain of formulas round a confidence up to 1."""
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "is_distinct_from")


@dataclass(frozen=True, eq=False)
class Computed(Estimate):
    """A formula of columns. Those of `noisy` that are no estimates, such as labels, can be anything."""

    formula: Expr
    schema: Schema
    columns: dict[str, pa.Array | Estimate]
    noisy: tuple[str, ...]

    @cached_property
    def clipped(self) -> float | None:  # formulas share their parts
        return most_clipped(self.columns.values())

    def interval(self, confidence: float) -> Interval:
        # If all the intervals hold, so does the formula's range.
        estimates = {name: column for name, column in self.columns.items() if isinstance(column, Estimate)}
        each = each_of(confidence, len(estimates))
        ranges = _Ranges(len(self.values))
        for name, column in self.columns.items():
            values = as_type(column, self.schema[name].type)
            low, high = estimates[name].shared_interval(each) if name in estimates else (-np.inf, np.inf)
            ranges.add(name, values, low, high, truth(values.is_null()) | (name not in self.noisy))
        result = ranges.of(fold(self.formula, ranges.step))
        return np.minimum(result.low, self.values), np.maximum(result.high, self.values)


def each_of(confidence: float, count: int) -> float:
    """The confidence that `count` intervals need to hold together: if each misses with α/k, all hold with 1 − α."""
    return 1 - max((1 - confidence) / max(count, 1), min(1 - confidence, _LEAST_MISS))


def as_type(column: pa.Array | Estimate, type: pa.DataType) -> pa.Array:
    """A column as expressions read it. A sum of integers is then an integer, as it is in SQL."""
    if not isinstance(column, Estimate):
        return column
    values = as_arrow(column.values)
    return values if values.type == type else convert(values, type)


def as_numbers(values: pa.Array) -> NDArray[Any]:
    """As an estimate holds them: with NaN for null, which takes floats."""
    numbers: NDArray[Any] = values.to_numpy(zero_copy_only=False)
    return numbers


def compute(formula: Expr, schema: Schema, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
    return without_nan(evaluate(bind(formula, schema), columns, rows))


class _Range(NamedTuple):
    values: pa.Array
    low: Floats
    high: Floats
    sure: NDArray[np.bool_]
    """Where the value is the same for all true values within their intervals."""


class _Ranges:
    """Interval arithmetic, a call at a time. It follows a CASE or a COALESCE wherever the noise cannot sway it."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._known: dict[str, _Range] = {}

    def add(self, name: str, values: pa.Array, low: Any, high: Any, sure: Any) -> Column:
        if values.type in (BOOL, INT, FLOAT):
            point = as_numbers(values.cast(FLOAT, safe=False))
            low, high = np.where(sure, point, low), np.where(sure, point, high)
        self._known[name] = _Range(values, *(np.broadcast_to(part, self._rows) for part in (low, high, sure)))
        return Column(name)

    def of(self, value: Expr) -> _Range:
        """Of a column or a constant."""
        if not isinstance(value, Column):
            value = self.add(value.digest.hex(), compute(value, Schema(()), {}, self._rows), -np.inf, np.inf, True)
        return self._known[value.name]

    def step(self, part: Expr, args: list[Expr]) -> Expr:
        if not isinstance(part, Call) or not any(isinstance(arg, Column) for arg in args):
            return part
        call = Call(part.function, tuple(args))
        known = {name: self._known[name] for name in columns_of(call)}
        schema = Schema(tuple(Field(name, column.values.type) for name, column in known.items()))
        values = compute(call, schema, {name: column.values for name, column in known.items()}, self._rows)
        low, high = value_range(bind(call, schema), {name: (column.low, column.high) for name, column in known.items()})
        sure = np.all([column.sure for column in known.values()], axis=0)
        if call.function in _COMPARISONS:
            sure |= self._apart(*args)
        elif call.function == "is_null":
            sure |= self._settled(args[0])
        elif call.function == "nullif":  # where it may be null, what is made of it may be anything
            apart = self._apart(*args)
            low, high = np.where(apart, low, -np.inf), np.where(apart, high, np.inf)
        elif call.function in ("case", "coalesce", "ifnull"):
            low, high, sure = self._choose(call, low, high)
        return self.add(part.digest.hex(), values, low, high, sure)

    def _apart(self, left: Expr, right: Expr) -> Any:
        a, b = self.of(left), self.of(right)
        return (a.high < b.low) | (b.high < a.low)

    def _settled(self, value: Expr) -> Any:
        """Where noise cannot decide whether `value` is null."""
        known = self.of(value)
        return known.sure | (np.isfinite(known.low) & np.isfinite(known.high))

    def _choose(self, call: Call, low: Any, high: Any) -> tuple[Any, Any, Any]:
        """The range of the branch that is surely taken, or else `low` and `high`."""
        if call.function == "case":
            tests = [(truth(test.values), test.sure) for test in map(self.of, call.args[:-1:2])]
            branches = [*call.args[1::2], call.args[-1]]
        else:
            tests = [(truth(self.of(arg).values.is_valid()), self._settled(arg)) for arg in call.args[:-1]]
            branches = list(call.args)
        reached, sure = np.ones(self._rows, bool), np.zeros(self._rows, bool)
        for (passes, certain), branch in zip([*tests, (np.True_, np.True_)], map(self.of, branches), strict=True):
            taken, reached = reached & certain & passes, reached & certain & ~passes
            low, high = np.where(taken, branch.low, low), np.where(taken, branch.high, high)
            sure |= taken & branch.sure
        return low, high, sure
