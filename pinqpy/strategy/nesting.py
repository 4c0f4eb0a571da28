"""Finds groupings whose bins lie within those of another, such as months within years, by trying public values."""

from collections.abc import Iterator
from datetime import date
from math import inf, nextafter
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.estimate.derived import compute
from pinqpy.expressions.bind import bind, narrow
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, fold, post_order
from pinqpy.expressions.types import DATE, FLOAT, INT, STRING, matching
from pinqpy.expressions.types.arrays import numbers, wrap

Positions = NDArray[np.intp]

_TESTS = ("eq", "ne", "lt", "le", "gt", "ge", "is_distinct_from", "in", "bin", "is_null")
_SPAN = {INT: (-20_000, 20_000), DATE: (-36_500, 73_000)}
"""The integers and the days that are all tried."""


def positions(values: pa.Array, keys: pa.Array) -> Positions:
    """−1 for a value that is no key."""
    return np.asarray(matching.positions(values, keys).fill_null(-1), np.intp)


class Bins:
    """An expression, and some of its values."""

    def __init__(self, value: Expr, keys: pa.Array, schema: Schema) -> None:
        self.value, self.keys, self._schema, self.reads = value, keys, schema, columns_of(value)

    def within(self, other: "Bins") -> Positions | None:
        """For each key, the position of the one key of `other` that its rows have. None if the plan cannot tell."""
        if not other.reads or not other.reads <= self.reads or len(other.keys) > len(self.keys):
            return None
        own = Column(self.value.digest.hex())

        def rewritten(part: Expr, args: list[Expr]) -> Expr:
            return own if part == self.value else Call(part.function, tuple(args)) if isinstance(part, Call) else part

        if columns_of(formula := fold(other.value, rewritten)) == {own.name}:
            single = isinstance(self.value, Column) and self._schema[self.value.name].single
            schema = Schema((Field(own.name, self.keys.type, single=single),))
            parents = positions(compute(formula, schema, {own.name: self.keys}, len(self.keys)), other.keys)
            return parents if parents.min() >= 0 else None
        [field, *more] = map(self._schema.__getitem__, self.reads)
        if more or (trials := _trials(field, self.value, other.value)) is None:
            return None
        values, complete = trials
        schema = Schema((Field(field.name, field.type, single=field.single),))
        fine, coarse = (
            positions(compute(bins.value, schema, {field.name: values}, len(values)), bins.keys)
            for bins in (self, other)
        )
        if not complete and not self._lie_between(field, values[0].as_py(), values[-1].as_py()):
            return None
        fine, coarse, parents = fine[fine >= 0], coarse[fine >= 0], np.full(len(self.keys), -1)
        parents[fine] = coarse
        return parents if parents.min() >= 0 and np.array_equal(parents[fine], coarse) else None

    def _lie_between(self, field: Field, first: Any, last: Any) -> bool:
        """Whether the plan shows that no value of the column beyond these two has a key. Bins may repeat out there."""
        least, most = field.enforced or (None, None)
        sides = [("le", first)] * (least is None or least <= first) + [("ge", last)] * (most is None or most >= last)
        for test, end in sides:
            beyond = narrow(self._schema, bind(Call(test, (Column(field.name), Literal(end))), self._schema))
            found, keys = bind(self.value, beyond).field, self.keys.drop_null()
            if found.implied and found.keys is not None:
                keys = keys.filter(matching.among(keys, found.keys))
            low, high = found.enforced or (None, None)
            if any((low is None or low <= key) and (high is None or key <= high) for key in keys.to_pylist()):
                return False
        return True


def _trials(field: Field, *values: Expr) -> tuple[pa.Array, bool] | None:
    """Values of a column, and whether every other value falls in the same bins as one of them."""
    if field.implied and field.keys is not None:
        return field.keys, True
    null, constants = pa.nulls(field.nullable, field.type), [own for value in values for own in _compared(value)]
    if field.type == STRING and all(isinstance(own, str) for own in constants):
        return pa.concat_arrays([pa.array(["", *constants, *(f"{own}\0" for own in constants)], STRING), null]), True
    if field.type == DATE and all(type(own) is date for own in constants):
        days = numbers(pa.array(constants, DATE))
        return pa.concat_arrays([wrap(np.concatenate([days - 1, days, days + 1]), DATE), null]), True
    points = [own for own in constants if _is_point(own)]
    if field.type in (INT, FLOAT) and len(points) == len(constants):
        near = [int(x) + step for x in points for step in (-1, 0, 1)]
        if field.type == FLOAT:
            points += [float(np.float32(x)) for x in points if field.single]  # as comparisons round them
            near = [nextafter(x, toward) for x in points for toward in (-inf, x, inf)]  # type: ignore[misc]
        return pa.concat_arrays([pa.array(near, field.type), null]), True
    if field.type in _SPAN:
        span = wrap(np.arange(*_SPAN[field.type]), field.type)
        return pa.concat_arrays([span[:1], null, span[1:]]), False
    return None


def _is_point(constant: object) -> TypeGuard[int | float]:
    return isinstance(constant, int | float) and abs(constant) < 2**53


def _compared(value: Expr) -> Iterator[object]:
    """The constants that its column is compared with, and `...` for each other use of the column."""
    root: Expr = Call("coalesce", (value,))
    for part in post_order(root, lambda part: part.args if isinstance(part, Call) else ()):
        if isinstance(part, Call) and any(isinstance(arg, Column) for arg in part.args):
            others = [arg for arg in part.args if not isinstance(arg, Column)]
            if part.function not in _TESTS or not all(isinstance(arg, Literal) for arg in others):
                yield ...
            for constant in (arg.value for arg in others if isinstance(arg, Literal) and arg.value is not None):
                yield from constant if isinstance(constant, tuple) else [constant]
