"""What a tree may test and predict, from what is public about a table."""

from collections.abc import Iterable
from fractions import Fraction
from math import floor, inf, log10
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import BOOL, DATE, FLOAT, INT
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.constants import MICROSECONDS_IN
from pinqpy.mechanisms.histograms.axes import ORDERED
from pinqpy.mechanisms.trees.features import Feature

_CLOCK = [MICROSECONDS_IN[unit] for unit in ("day", "hour", "minute", "second")]


def target_of(field: Field) -> Feature:
    """Its values are the classes."""
    if (keys := _keys(field)) is None:
        raise QueryError(
            f"The target {field.name!r} needs public classes. Open the table with keys={{{field.name!r}: [...]}}, "
            "or make classes of numbers with bin."
        )
    return Feature(Column(field.name), keys, False, field.single)


def features_of(schema: Schema, target: str, names: Iterable[str] | None, cuts: int) -> tuple[Feature, ...]:
    """With no `names`, every column that has bounds or keys, except the target and those that name a person."""
    if names is None:
        found = (_feature(field, cuts) for field in schema if field.name != target and not field.identifies)
        if features := tuple(filter(None, found)):
            return features
        raise QueryError("No column but the target has bounds or keys to split on. Open the table with some.")
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in names):
        raise QueryError("features= is a list of column names. Make any other feature with with_columns first.")
    if target in names:
        raise QueryError(f"The target {target!r} cannot be a feature too. Leave it out of features=.")
    return tuple(_feature(schema[name], cuts) or _refuse(name) for name in dict.fromkeys(names))


def _refuse(name: str) -> Feature:
    raise QueryError(f"The feature {name!r} needs single values with public bounds or keys. Declare one or the other.")


def _keys(field: Field) -> pa.Array | None:
    if field.keys is None:
        return pa.array([False, True]) if field.type == BOOL else None
    return None if pa.types.is_nested(field.type) else field.keys.drop_null()


def _feature(field: Field, most: int) -> Feature | None:
    """Bounds make a column ordered, with at most `most` cuts: at its keys if it has those too, as after `bin`."""
    keys, column = _keys(field), Column(field.name)
    if field.type not in ORDERED or not all(end not in (None, inf, -inf) for end in field.bounds or [None]):
        return None if keys is None else Feature(column, keys, False, field.single)
    cuts = _round_cuts(field, most) if keys is None else keys.sort()[1:][:: max(-(-(len(keys) - 1) // most), 1)]
    return Feature(column, cuts, True, field.single)


def _round_cuts(field: Field, most: int) -> pa.Array:
    """The multiples of a round step that lie above the lower bound, and not above the upper."""
    ends: Any = field.bounds if field.type in (INT, FLOAT) else numbers(pa.array(field.bounds, field.type)).tolist()
    low, high = (Fraction(str(end)) for end in ends)
    if field.type != FLOAT:
        low, high = (min(max(end, Fraction(-(2**63))), Fraction(2**63 - 1)) for end in (low, high))
    if low >= high:
        return pa.array([], field.type)
    least = (high - low) / most
    unit = 1 if field.type in (INT, FLOAT, DATE) else next((unit for unit in _CLOCK if unit <= 4 * least), 1)
    least = least if field.type == FLOAT else max(least / unit, Fraction(1))
    decade = Fraction(10) ** floor(log10(least.numerator) - log10(least.denominator))
    step = unit * next(decade * digit for digit in (1, 2, 5, 10, 20) if decade * digit >= least)
    cuts = [(float if field.type == FLOAT else int)(i * step) for i in range(low // step + 1, high // step + 1)]
    return wrap(np.unique(cuts), field.type)
