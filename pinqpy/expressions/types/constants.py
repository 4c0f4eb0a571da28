"""What users write, in logical types: constants, lists of keys, and bounds."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.expressions.types import matching
from pinqpy.expressions.types.arrays import canonical, decoded, numbers, only, without_nan
from pinqpy.expressions.types.casts import can_convert, convert
from pinqpy.expressions.types.kinds import (
    BINARY,
    BOOL,
    DATE,
    DURATION,
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    INTERVAL,
    LIMITS,
    MAX_TEXT,
    NULL,
    STRING,
    TIME,
    TIMESTAMP,
    common_type,
    logical,
    type_name,
)
from pinqpy.expressions.types.sources import conform

MAX_KEYS = 10_000_000
_PYTHON_TYPES: dict[type, pa.DataType] = {
    **{bool: BOOL, int: INT, float: FLOAT, str: STRING, bytes: BINARY, type(None): NULL},
    **{datetime: TIMESTAMP, date: DATE, time: TIME, timedelta: DURATION, pa.MonthDayNano: INTERVAL},
}
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1_200}
MICROSECONDS_IN = {
    unit: timedelta(**{f"{unit}s": 1}) // timedelta.resolution
    for unit in ("microsecond", "millisecond", "second", "minute", "hour", "day", "week")
}
_ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_BASES: dict[type, Callable[[Any], Any]] = {
    **{int: int.__int__, float: float.__float__, str: str.__str__, bytes: bytes.__bytes__},
    **{Decimal: Decimal, Fraction: Fraction, np.longdouble: float},
    datetime: lambda own: datetime.combine(datetime.date(own), datetime.timetz(own)).replace(year=own.year),
    date: lambda own: date(own.year, own.month, own.day),
    time: lambda own: time(own.hour, own.minute, own.second, own.microsecond, own.tzinfo),
    timedelta: lambda own: timedelta(own.days, own.seconds, own.microseconds),
}


def plain(value: Any) -> Any:
    """A scalar of numpy, of Arrow or of a subclass, as the built-in type that it stands for. All else as it is."""
    if type(value) in _PYTHON_TYPES:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64) and value.dtype != "M8[D]":
        value = value.astype(f"{value.dtype.char}8[us]")
    if isinstance(value, np.generic | pa.Scalar):
        value = value.item() if isinstance(value, np.generic) else value.as_py()
    for base, copy in _BASES.items():
        if base in type(value).__mro__ and type(value) is not bool:
            with suppress(TypeError, ValueError):  # NaT, which stands for no time
                return copy(value)
    return value


def constant(value: Any) -> tuple[Any, pa.DataType]:
    """A constant as a plain Python value, and its type."""
    if isinstance(value := plain(value), UUID):
        value = value.bytes
    if isinstance(value, Decimal | Fraction) or (isinstance(value, int) and not INT_MIN <= value <= INT_MAX):
        try:
            value = float(value)
        except (OverflowError, ValueError):
            raise QueryError("A number is too large. The largest is about 1.8e308.") from None
    kind = next((type for kind, type in _PYTHON_TYPES.items() if isinstance(value, kind)), None)
    if kind is None:
        raise QueryError(
            f"A {type(value).__name__} cannot be a constant. Use a number, text, a boolean, a date or None."
        )
    if value != value:
        return None, kind
    if kind is STRING or kind is BINARY:
        try:
            size = len(value.encode() if kind is STRING else value)
        except UnicodeError:
            raise QueryError(f"The text {value[:40]!a} is not valid Unicode. Remove its lone surrogates.") from None
        if size > MAX_TEXT:
            raise QueryError(f"A text constant has {size:,} bytes, and the limit is {MAX_TEXT:,}. Shorten it.")
    elif kind is INTERVAL:
        return interval(value.months, value.days * MICROSECONDS_IN["day"] + value.nanoseconds // 1000)
    elif kind is DURATION:
        return interval(0, value // timedelta.resolution)
    elif getattr(value, "tzinfo", None):
        raise QueryError(f"{value} has a time zone. Give the local time in the column's own zone, with tzinfo=None.")
    return value, kind


def interval(months: int, microseconds: int) -> tuple[Any, pa.DataType]:
    """A constant length of time, and its type, which is DURATION if it has no months."""
    if abs(months) > 120_000 or abs(microseconds) > LIMITS[DURATION][1]:
        raise QueryError("An interval is longer than 10,000 years. Shorten it.")
    if not months:
        return timedelta(microseconds=microseconds), DURATION
    days, rest = divmod(microseconds, MICROSECONDS_IN["day"])
    return pa.MonthDayNano([months, days, rest * 1000]), INTERVAL


def parse_interval(text: str) -> tuple[Any, pa.DataType]:
    """As `interval`, from text such as "1 year 2 days"."""
    term = r"\s*([+-]?\d{1,20}(?:\.\d{1,20})?)\s*([a-z]+?)s?\b\s*"
    terms = re.findall(term, text.lower()) if re.fullmatch(f"(?:{term})+", text.lower()) else []
    months = sum(Fraction(count) * MONTHS_IN.get(unit, 0) for count, unit in terms)
    if not terms or months % 1 or any(unit not in MONTHS_IN | MICROSECONDS_IN for _, unit in terms):
        raise QueryError(f"{text!r} is not an interval. Write it like '90 days' or '1 year 6 months'.")
    return interval(int(months), int(sum(Fraction(count) * MICROSECONDS_IN.get(unit, 0) for count, unit in terms)))


def plain_day(text: str, type: pa.DataType) -> date | None:
    """Text such as 2024-02-29 as a date or a timestamp, far sooner than by `convert`. None for all else."""
    if type in (DATE, TIMESTAMP) and re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII):
        with suppress(ValueError):
            return (date if type == DATE else datetime).fromisoformat(text)
    return None


def exactly(array: pa.Array, type: pa.DataType) -> pa.Array | None:
    """Constants as `type`, and null where that would change one. None if they are of another kind altogether."""
    source = array.type
    if source in (type, NULL):
        return convert(array, type)
    if source == STRING and type == BINARY:
        return pa.array([_binary(text) for text in array.to_pylist()], BINARY)
    if source == STRING and type in (INT, DATE):  # neither '1.5' nor a time of day is rounded away
        wide = convert(array, FLOAT if type == INT else TIMESTAMP)
        return only(pc.equal(convert(convert(array, type), wide.type), wide), convert(array, type))
    if source == STRING and can_convert(source, type):
        return convert(array, type)
    if type == NULL or (common_type(source, type) is None and {source, type} != {INT, BOOL}):
        return None
    result = convert(array, type)
    return only(pc.equal(convert(result, source), array), result)


def _binary(text: str | None) -> bytes | None:
    if text is not None and re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", text):
        return UUID(text).bytes
    return None if text is None else text.encode()


def as_array(values: Any, what: str) -> pa.Array:
    """A collection of constants, in whatever logical type they have. NaN becomes null."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable | pa.Table):
        raise QueryError(f"{what} must be a list of values, not {values!r}. Write [{values!r}] for one value.")
    try:
        if hasattr(values, "columns"):  # a table or a release
            if (table := pa.table(values)).num_columns != 1:
                raise QueryError(f"{what} must be one column, not {table.column_names}. Choose it with ['name'].")
            values = table[0]
        elif isinstance(values, range):
            if values[MAX_KEYS:]:
                raise QueryError(f"{what} has more than {MAX_KEYS:,} values. Use fewer, with bin for numbers.")
            values = np.arange(len(values)) * values.step + values.start
        elif isinstance(values, Set) and not isinstance(values, type({}.keys())):
            values = sorted(values, key=lambda value: (value is None, value))
        elif isinstance(values, Mapping) or not hasattr(values, "__len__"):
            values = list(values)
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else _infer(values)
        if pa.types.is_dictionary(array.type):
            array.validate(full=True)  # its indices, as opening does for a column
    except _ARROW_ERRORS as error:
        raise QueryError(f"{what} must be a list of values of one type: {error}.") from None
    kind = logical(array.type)
    if kind is None or pa.types.is_list(kind):
        raise QueryError(f"{what} must be a list of single values, not of {array.type}.")
    result = decoded(conform(array, kind))
    if result.null_count > array.null_count:
        raise QueryError(f"{what} has a value beyond the range of {type_name(kind)}. Remove it.")
    return without_nan(pa.concat_arrays([result]))  # a copy, which the caller cannot change


def _infer(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return pa.array(values)
    with suppress(*_ARROW_ERRORS):
        array = pa.array(values)
        if not pa.types.is_temporal(array.type):  # among dates, Arrow would drop a datetime's time
            return array
    constants = [constant(value) for value in values]
    kinds = {kind for _, kind in constants}
    if kinds >= {DATE, TIMESTAMP}:
        return pa.array([datetime.combine(v, time()) if kind == DATE else v for v, kind in constants], TIMESTAMP)
    return pa.array([value for value, _ in constants])


def cast_all(given: pa.Array, type: pa.DataType, what: str) -> pa.Array:
    """As `exactly`, but an error if any value would change."""
    result = exactly(given, type)
    if result is None or result.null_count > given.null_count:
        bad = given.drop_null() if result is None else given.filter(pc.and_(given.is_valid(), result.is_null()))
        raise QueryError(f"{what}: {bad[0].as_py()!r} is not a {type_name(type)}. Give values of the column's type.")
    return result


def as_keys(values: Any, type: pa.DataType, what: str, single: bool = False) -> pa.Array:
    """Distinct keys of `type`, in the order given. `what` names them in errors, as in "keys for 'sex'".

    For a column of 32-bit floats, `single` rounds them as the column was.
    """
    if pa.types.is_list(type):
        raise QueryError(f"{what}: lists cannot be keys. Use select_many to give each item a row.")
    given = as_array(values, what)
    if not len(given):
        raise QueryError(f"{what} is empty. List at least one value.")
    keys = cast_all(given, type, what)
    keys = canonical(keys.cast(pa.float32()).cast(type) if single else keys)
    if type == INT and not keys.null_count and (numbers(keys)[1:] > numbers(keys)[:-1]).all():
        return keys
    if len(matching.distinct(keys)) < len(keys):
        counts = pc.value_counts(keys)
        twice = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0].as_py()
        raise QueryError(f"{what}: {twice} is there twice, once cast to {type_name(type)}. List each key once.")
    return keys


def as_bounds(bounds: Any, type: pa.DataType, what: str) -> tuple[Any, Any]:
    """(low, high) as Python values. Whole numbers are ints, unless they are given as floats for a float column."""
    if isinstance(bounds, str | bytes) or not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != 2:
        raise QueryError(f"{what} must be a pair (low, high), not {bounds!r}.")
    ends, kinds = zip(*map(constant, bounds), strict=True)
    if any(end is None or end in (math.inf, -math.inf) for end in ends):
        raise QueryError(f"{what} must both be finite, not {bounds!r}. Give the lowest and highest plausible values.")
    if type in (INT, FLOAT, BOOL, NULL):
        if any(kind not in (INT, FLOAT) for kind in kinds):
            raise QueryError(f"{what} must be numbers, not {bounds!r}.")
        low, high = (int(end) if type != FLOAT and end % 1 == 0 and abs(end) <= INT_MAX else end for end in ends)
    elif type in LIMITS:
        low, high = (cast_all(pa.array([end]), type, what)[0].as_py() for end in ends)
    else:
        raise QueryError(
            f"{what}: only numbers, dates and times have bounds, not {type_name(type)}. List keys instead."
        )
    if low > high:
        raise QueryError(f"{what} are reversed: {bounds!r}. Give them as (low, high).")
    return low, high
