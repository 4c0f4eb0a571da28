"""Casts between logical types. A value that cannot be cast becomes null."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.expressions.types.arrays import map_items, numbers, only, where_valid, within_limits, without_nan, wrap
from pinqpy.expressions.types.kinds import (
    BINARY,
    BOOL,
    DATE,
    DAY,
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    NULL,
    STRING,
    TIME,
    TIMESTAMP,
)

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d{1,9})?|inf|infinity)$"
_DAY = r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d{0,6})\d*)?)?"


def can_convert(source: pa.DataType, target: pa.DataType) -> bool:
    if pa.types.is_list(source) and pa.types.is_list(target):
        return can_convert(source.value_type, target.value_type)
    return source in (target, NULL) or (source, target) in _CASTS


def convert(array: pa.Array, target: pa.DataType) -> pa.Array:
    if array.type == target:
        return array
    if array.type == NULL:
        return pa.nulls(len(array), target)
    if pa.types.is_list(target):
        return map_items(array, lambda items: convert(items, target.value_type))
    return _CASTS[array.type, target](without_nan(array))


def make_date(year: pa.Array, month: pa.Array, day: pa.Array) -> pa.Array:
    """Null where there is no such day."""
    y, m, d = np.broadcast_arrays(numbers(year), numbers(month), numbers(day))
    months = (np.clip(y, 0, 10_000) - 1970) * 12 + np.clip(m, 1, 12) - 1
    start = first_day(months)
    exists = (m >= 1) & (m <= 12) & (d >= 1) & (d <= first_day(months + 1) - start)
    return within_limits(start + d - 1, DATE, where_valid(exists, year, month, day))


def first_day(months: Any) -> Any:
    """The day on which each month starts, both counted from January 1970."""
    return months.astype("M8[M]").astype("M8[D]").view(np.int64)


def _float_to_int(array: pa.Array, round_mode: str = "half_to_even") -> pa.Array:
    fits = pc.and_(pc.greater_equal(array, -(2.0**63)), pc.less(array, 2.0**63))
    return pc.round(only(fits, array), round_mode=round_mode).cast(INT, safe=False)


def _matching(text: pa.Array, pattern: str) -> pa.Array:
    text = pc.ascii_trim_whitespace(text)
    return pc.ascii_ltrim(only(pc.match_substring_regex(text, pattern), text), "+")


def _text_to_float(text: pa.Array) -> pa.Array:
    return _matching(text, _NUMBER).cast(FLOAT)


def _text_to_int(text: pa.Array) -> pa.Array:
    whole = _matching(text, r"^[+-]?\d{1,30}$").cast(pa.decimal128(38))
    low, high = (pa.scalar(end, INT).cast(whole.type) for end in (INT_MIN, INT_MAX))
    exact = only(pc.and_(pc.greater_equal(whole, low), pc.less_equal(whole, high)), whole).cast(INT, safe=False)
    other = _text_to_float(only(whole.is_null(), text))
    return pc.coalesce(exact, _float_to_int(other, "half_towards_infinity"))


def _text_to_bool(text: pa.Array) -> pa.Array:
    words = pa.array(["true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"])
    return pc.less(pc.index_in(pc.ascii_lower(text), words), 5)


def _parse(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """The groups of `pattern` as integers: 0 for one that is left out, null where the text does not match."""
    groups = pc.extract_regex(text, rf"^\s*{pattern}\s*$")
    return {
        field.name: (pc.ascii_rpad if field.name == "fraction" else pc.ascii_lpad)(digits, 6, "0").cast(INT)
        for field, digits in zip(groups.type, groups.flatten(), strict=True)
    }


def _clock(parts: dict[str, pa.Array]) -> pa.Array:
    hour, minute, second, fraction = (numbers(parts[name]) for name in ("hour", "minute", "second", "fraction"))
    valid = where_valid((hour < 24) & (minute < 60) & (second < 60), parts["hour"])
    return wrap(((hour * 60 + minute) * 60 + second) * 10**6 + fraction, TIME, valid)


def _text_to_timestamp(text: pa.Array) -> pa.Array:
    parts = _parse(text, rf"{_DAY}(?:[ T]{_CLOCK}(?:Z|\+00(?::?00)?)?)?")
    day, clock = make_date(parts["year"], parts["month"], parts["day"]), _clock(parts)
    return wrap(numbers(day).astype(np.int64) * DAY + numbers(clock), TIMESTAMP, where_valid(None, day, clock))


def _timestamp_to_date(array: pa.Array) -> pa.Array:
    return wrap(numbers(array) // DAY, DATE, where_valid(None, array))


def _float_to_text(array: pa.Array) -> pa.Array:
    """Whole numbers end in ".0", as they do in DuckDB."""
    whole = only(pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 1e16)), array)
    digits = pc.binary_join_element_wise(whole.cast(INT, safe=False).cast(STRING), ".0", "")
    return pc.coalesce(digits, array.cast(STRING))


def _clock_to_text(array: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(array.cast(STRING), "0"), ".")


def _by_arrow(target: pa.DataType) -> Callable[[pa.Array], pa.Array]:
    return lambda array: array.cast(target, safe=False)


_TOTAL = {
    **{(source, STRING): _by_arrow(STRING) for source in (BOOL, INT, DATE)},
    **{(a, b): _by_arrow(b) for a, b in [(BOOL, INT), (BOOL, FLOAT), (INT, BOOL), (INT, FLOAT), (FLOAT, BOOL)]},
    (FLOAT, STRING): _float_to_text,
    (TIMESTAMP, STRING): _clock_to_text,
    (TIME, STRING): _clock_to_text,
    (STRING, BINARY): _by_arrow(BINARY),
    (DATE, TIMESTAMP): lambda array: wrap(numbers(array).astype(np.int64) * DAY, TIMESTAMP, where_valid(None, array)),
    (TIMESTAMP, DATE): _timestamp_to_date,
    (TIMESTAMP, TIME): lambda array: wrap(numbers(array) % DAY, TIME, where_valid(None, array)),
}
ALWAYS_CAST = frozenset(_TOTAL)
"""The pairs of types between which every value has a result."""
_CASTS: dict[tuple[pa.DataType, pa.DataType], Callable[[pa.Array], pa.Array]] = {
    **_TOTAL,
    (FLOAT, INT): _float_to_int,
    (STRING, BOOL): _text_to_bool,
    (STRING, INT): _text_to_int,
    (STRING, FLOAT): _text_to_float,
    (STRING, DATE): lambda text: _timestamp_to_date(_text_to_timestamp(text)),
    (STRING, TIMESTAMP): _text_to_timestamp,
    (STRING, TIME): lambda text: _clock(_parse(text, _CLOCK)),
}
