"""From bins as users write them to axes."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.types import BOOL, DATE, FLOAT, INT, as_keys, type_name
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.constants import as_array, cast_all
from pinqpy.mechanisms.histograms.axes import MAX_BINS, ORDERED, Axis, Categories, Edges, Even
from pinqpy.plan.limits import whole

DEFAULT_BINS = 1024


@dataclass(frozen=True)
class even:
    """`bins` bins of one width, from `low` up to but not including `high`."""

    low: Any
    high: Any
    bins: int


def axes_of(bins: Any, schema: Schema) -> tuple[Axis, ...]:
    if isinstance(bins, str):
        bins = [bins]
    if isinstance(bins, list | tuple) and all(isinstance(name, str) for name in bins):
        bins = dict.fromkeys(bins)
    if not isinstance(bins, Mapping):
        raise QueryError('bins= is a dict from columns to their bins, such as {"age": range(0, 101)}.')
    return tuple(axis_of(schema[name], given) for name, given in bins.items())


def axis_of(field: Field, bins: Any) -> Axis:
    name, kind, what = field.name, field.type, f"The bins of {field.name!r}"
    ordered = kind in ORDERED
    if bins is None and field.keys is not None:
        keys = field.keys if len(field.keys) else pa.nulls(1, kind)  # filters have ruled out every row
        return Categories(name, keys, field.single)
    if bins is None and kind == BOOL:
        bins = [False, True]
    if not ordered and (bins is None or isinstance(bins, even | Integral)):
        raise QueryError(f"{name!r} is {type_name(kind)}, and needs public keys. List them, or declare them in keys=.")
    if bins is None or isinstance(bins, Integral):
        return _within_bounds(field, bins)
    if isinstance(bins, Set) or not ordered:
        return Categories(name, as_keys(bins, kind, what, field.single), field.single)
    if isinstance(bins, range) and kind in (INT, FLOAT) and bins.step > 0 and bins[1:]:
        bins = even(bins[0], bins[-1], (bins[-1] - bins[0]) // bins.step)
    if isinstance(bins, even):
        low, high = stored([bins.low, bins.high], kind, what).tolist()
        return Even(name, kind, low, high, _number(bins.bins, name))
    return Edges(name, wrap(stored(bins, kind, what), kind))


def _within_bounds(field: Field, count: Any) -> Even:
    """Declared bounds include both ends."""
    if field.bounds is None or None in field.bounds:
        raise QueryError(
            f"{field.name!r} has no public bounds. Give its edges, such as range(0, 101), or declare them in bounds=."
        )
    low, high = stored(field.bounds, field.type, f"The bounds of {field.name!r}").tolist()
    count = None if count is None else _number(count, field.name)
    if field.type == FLOAT:
        return Even(field.name, FLOAT, low, high, count or DEFAULT_BINS, closed=True)
    values = high + 1 - low
    return Even(field.name, field.type, low, high + 1, count or (values if field.type in (INT, DATE) else DEFAULT_BINS))


def _number(bins: Any, name: str) -> int:
    return whole(bins, f"The number of bins of {name!r}", most=MAX_BINS)


def stored(values: Iterable[Any], kind: pa.DataType, what: str) -> Any:
    """Edges as a column of this type stores them. Among integers, 2.5 parts the same values as 3 does."""
    given = as_array(values, what)
    if given.null_count or (given.type == FLOAT and not np.isfinite(numbers(given)).all()):
        raise QueryError(
            f"{what} must be finite, and none of them null. To keep far values or nulls, use clip or fill_null."
        )
    if kind == INT and given.type == FLOAT:
        given = pa.array(np.ceil(numbers(given)))
    return numbers(cast_all(given, kind, what)).astype(np.float64 if kind == FLOAT else np.int64)
