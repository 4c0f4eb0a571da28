"""Dates, times and intervals, in integer arithmetic on days and microseconds since 1970."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.functions import spans
from pinqpy.expressions.functions.maths import checked
from pinqpy.expressions.functions.table import Function, Term, constant_term, define, resolves, suits
from pinqpy.expressions.types.arrays import Value, numbers, taken, where_valid, within_limits, wrap
from pinqpy.expressions.types.casts import convert, first_day, make_date
from pinqpy.expressions.types.constants import MICROSECONDS_IN, MONTHS_IN, interval
from pinqpy.expressions.types.kinds import DATE, DAY, DURATION, FLOAT, INT, INTERVAL, LIMITS, STRING, TIME, TIMESTAMP


def _month(days: Any) -> Any:
    """Counted from January 1970."""
    return days.astype("M8[D]").astype("M8[M]").view(np.int64)


def _year(days: Any) -> Any:
    return _month(days) // 12 + 1970


def _day_of_year(days: Any) -> Any:
    return days - first_day(_month(days) // 12 * 12) + 1


def _monday(days: Any) -> Any:
    return days - (days + 3) % 7


def _period(unit: str, days: Any) -> Any:
    """The number of the month, quarter, year or longer period, counted from the year 0."""
    return (_month(days) + 1970 * 12) // MONTHS_IN[unit]


def _start(unit: str, days: Any) -> Any:
    if unit in MONTHS_IN:
        return first_day(_period(unit, days) * MONTHS_IN[unit] - 1970 * 12)
    return _monday(days) if unit == "week" else days


def _by_day(function: Callable[[Any], Any], stored: Any) -> Any:
    """Calendar arithmetic is slow, and a slice has few distinct days: work each out once, and look it up."""
    days = np.asarray(stored, np.int64)
    if days.size < 100 or (last := int(stored.max())) - (first := int(stored.min())) > days.size:
        return function(days)
    return taken(function(np.arange(last - first + 1) + first), days - first)


def _rising(function: Callable[[Any], Any], type: pa.DataType) -> Callable[[spans.Span], spans.Ends]:
    def end(value: Any) -> Any:
        stored = np.clip(np.nan_to_num(value), *LIMITS[type]).astype(np.int64)
        return spans.pick(abs(value) < np.inf, function(stored), value)

    return lambda span: (end(span.low), end(span.high))


_CALENDAR: dict[str, tuple[Callable[[Any], Any], tuple[int, int] | None]] = {
    # Each part, and its range if it goes round.
    "century": (lambda days: (_year(days) + 99) // 100, None),
    "decade": (lambda days: _year(days) // 10, None),
    "year": (_year, None),
    "isoyear": (lambda days: _year(_monday(days) + 3), None),
    "quarter": (lambda days: _month(days) % 12 // 3 + 1, (1, 4)),
    "month": (lambda days: _month(days) % 12 + 1, (1, 12)),
    "week weekofyear": (lambda days: (_day_of_year(_monday(days) + 3) + 6) // 7, (1, 53)),
    "day dayofmonth": (lambda days: days - first_day(_month(days)) + 1, (1, 31)),
    "dayofyear doy": (_day_of_year, (1, 366)),
    "dayofweek dow weekday": (lambda days: (days + 4) % 7, (0, 6)),
    "isodow": (lambda days: (days + 3) % 7 + 1, (1, 7)),
}
_CLOCK = {"hour": 24, "minute": 60, "second": 60, "millisecond": 60_000, "microsecond": 60_000_000}


def _of_day(function: Callable[[Any], Any], result: pa.DataType, span: Any = None) -> Function:
    def kernel(days: pa.Array) -> pa.Array:
        values, valid = _by_day(function, numbers(days)), where_valid(None, days)
        return wrap(values, INT, valid) if result == INT else within_limits(values, result, valid)

    return Function([DATE], result, kernel, span or _rising(function, DATE))


def _calendar_part(function: Function, value: Term) -> Function | None:
    return function if suits(value, TIMESTAMP) else None


def _clock_part(unit: str, value: Term) -> Function | None:
    def kernel(times: pa.Array) -> pa.Array:
        units = numbers(times) // MICROSECONDS_IN[unit]
        units = units.astype(np.int32) if unit == "hour" else units  # which holds every hour up to the year 9999
        units -= units // _CLOCK[unit] * _CLOCK[unit]  # numpy's % takes five times as long
        return wrap(units, INT, where_valid(None, times))

    type = TIME if value.type == TIME else TIMESTAMP
    return Function([type], INT, kernel, spans.fixed(0, _CLOCK[unit] - 1)) if suits(value, type) else None


def _epoch(value: Term) -> Function | None:
    def kernel(times: pa.Array) -> pa.Array:
        return wrap(numbers(times) / 1e6, FLOAT, where_valid(None, times))

    type = value.type if value.type in (TIME, DURATION) else TIMESTAMP
    return Function([type], FLOAT, kernel, spans.rising(lambda x: x / 1e6)) if suits(value, type) else None


_PARTS: dict[str, Callable[[Term], Function | None]] = {
    **{
        name: partial(_calendar_part, _of_day(function, INT, cycle and spans.fixed(*cycle)))
        for names, (function, cycle) in _CALENDAR.items()
        for name in names.split()
    },
    **{unit: partial(_clock_part, unit) for unit in _CLOCK},
    "epoch": _epoch,
}
for _name, _part in _PARTS.items():
    resolves(_name, 1)(_part)


def _unit(term: Term, known: Any) -> str:
    given = term.setting(STRING, "The part of a date")
    unit: str = given.lower().removesuffix("s")
    if unit not in known:
        raise QueryError(f"There is no date part {given!r} here. {did_you_mean(given, known)}")
    return unit


@resolves("date_part datepart extract", 2)
def _date_part(part: Term, value: Term) -> Function | None:
    function = _PARTS[_unit(part, _PARTS)](value)
    return function and replace(function, params=[None, *function.params])


@resolves("date_trunc datetrunc", 2)
def _date_trunc(part: Term, value: Term) -> Function | None:
    unit = _unit(part, MONTHS_IN | MICROSECONDS_IN)
    if not suits(value, TIMESTAMP):
        return None
    if unit not in _CLOCK:
        whole_days = _of_day(lambda days: _start(unit, days) * DAY, TIMESTAMP)
        nulls: Any = "partial" if unit in ("decade", "century") else "strict"  # the first starts in the year 0
        return replace(whole_days, params=[None, DATE], nulls=nulls)

    def floor(stored: Any) -> Any:
        return stored - stored % MICROSECONDS_IN[unit]

    def kernel(times: pa.Array) -> pa.Array:
        return wrap(floor(numbers(times)), TIMESTAMP, where_valid(None, times))

    return Function([None, TIMESTAMP], TIMESTAMP, kernel, _rising(floor, TIMESTAMP))


@resolves("date_diff datediff", 3)
def _date_diff(part: Term, start: Term, end: Term) -> Function | None:
    """The boundaries crossed; for weeks, as in DuckDB, the whole weeks between the two days."""
    unit = _unit(part, MONTHS_IN | MICROSECONDS_IN)
    type = TIMESTAMP if unit in _CLOCK else DATE

    def count(stored: Any) -> Any:
        if unit in MONTHS_IN:
            return _by_day(partial(_period, unit), stored)
        return np.asarray(stored, np.int64) // (MICROSECONDS_IN[unit] if unit in _CLOCK else 1)

    def kernel(a: Value, b: Value) -> Value:
        steps = count(numbers(b)) - count(numbers(a))
        return wrap(np.sign(steps) * (np.abs(steps) // 7) if unit == "week" else steps, INT, where_valid(None, a, b))

    def span(a: spans.Span, b: spans.Span) -> spans.Ends:
        steps = spans.subtract(spans.Span(*_rising(count, type)(b)), spans.Span(*_rising(count, type)(a)))
        return spans.int_divide(spans.Span(*steps), spans.Span(7, 7)) if unit == "week" else steps

    return (
        Function([None, type, type], INT, kernel, span) if suits(start, TIMESTAMP) and suits(end, TIMESTAMP) else None
    )


@resolves("date_sub datesub", 3)
def _date_sub(part: Term, start: Term, end: Term) -> Function | None:
    """The whole units that have passed, as in an age. The 30th completes a month from the 31st."""
    unit = _unit(part, MONTHS_IN | MICROSECONDS_IN)

    def months(first: Any, last: Any) -> Any:
        (day, clock), month = np.divmod(first, DAY), _month(last // DAY)
        due = np.minimum(first_day(month) + day - first_day(_month(day)), first_day(month + 1) - 1)
        return month - _month(day) - (last < due * DAY + clock)

    def kernel(a: Value, b: Value) -> Value:
        x, y = (np.clip(side, *LIMITS[TIMESTAMP]) for side in np.broadcast_arrays(numbers(a), numbers(b)))
        first, last = np.minimum(x, y), np.maximum(x, y)
        count = months(first, last) // MONTHS_IN[unit] if unit in MONTHS_IN else (last - first) // MICROSECONDS_IN[unit]
        return wrap(np.sign(y - x) * count, INT, where_valid(None, a, b))

    suited = suits(start, TIMESTAMP) and suits(end, TIMESTAMP)
    return Function([None, TIMESTAMP, TIMESTAMP], INT, kernel) if suited else None


def _since_1970(unit: str, counts: pa.Array) -> pa.Array:
    micros = convert(pc.multiply(counts, float(MICROSECONDS_IN[unit])), INT)
    return within_limits(numbers(micros), TIMESTAMP, where_valid(None, micros))


define("to_timestamp", [FLOAT], TIMESTAMP, partial(_since_1970, "second"), nulls="partial")
define("epoch_ms", [FLOAT], TIMESTAMP, partial(_since_1970, "millisecond"), nulls="partial")
define("make_date", [INT, INT, INT], DATE, make_date, nulls="partial")
resolves("last_day", 1)(partial(_calendar_part, _of_day(lambda days: first_day(_month(days) + 1) - 1, DATE)))


def _named(names: str, part: str, value: Term) -> Function | None:
    words, index = pa.array(names.split()), _PARTS[part](value)
    if index is None:
        return None
    return Function([DATE], STRING, lambda days: words.take(pc.subtract(index.kernel(days), 1)), keys=words)


_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_MONTHS = "January February March April May June July August September October November December"
resolves("dayname", 1)(partial(_named, _DAYS, "isodow"))
resolves("monthname", 1)(partial(_named, _MONTHS, "month"))


def _stored(name: str, result: pa.DataType) -> Callable[..., Value]:
    """Integer arithmetic on stored values."""
    operation = checked(name)

    def kernel(*args: Value) -> Value:
        plain = [
            pa.scalar(int(numbers(arg)))
            if isinstance(arg, pa.Scalar)
            else wrap(numbers(arg), INT, where_valid(None, arg))
            for arg in args
        ]
        exact = operation(*plain)
        return within_limits(numbers(exact), result, where_valid(None, exact))

    return kernel


for _name, _params, _result in [
    ("add", [DATE, INT], DATE),
    ("add", [INT, DATE], DATE),
    ("add", [TIMESTAMP, DURATION], TIMESTAMP),
    ("add", [DURATION, TIMESTAMP], TIMESTAMP),
    ("add", [DURATION, DURATION], DURATION),
    ("subtract", [DATE, INT], DATE),
    ("subtract", [DATE, DATE], INT),
    ("subtract", [TIMESTAMP, TIMESTAMP], DURATION),
    ("subtract", [TIMESTAMP, DURATION], TIMESTAMP),
    ("subtract", [DURATION, DURATION], DURATION),
    ("multiply", [DURATION, INT], DURATION),
    ("multiply", [INT, DURATION], DURATION),
    ("negate", [DURATION], DURATION),
]:
    define(_name, _params, _result, _stored(_name, _result), getattr(spans, _name), "overflow")


def _duration_of(length: int, count: Term) -> Function | None:
    def kernel(counts: pa.Array) -> pa.Array:
        return _stored("multiply", DURATION)(counts, pa.scalar(length))

    def span(counts: spans.Span) -> spans.Ends:
        return counts.low * length, counts.high * length

    return Function([INT], DURATION, kernel, span, "overflow") if suits(count, INT) else None


def _months_of(months: int, count: Term) -> Term:
    return constant_term(*interval(months * count.setting(INT, "A number of months or years"), 0))


for _name, _length in MICROSECONDS_IN.items():
    resolves(f"to_{_name}s", 1)(partial(_duration_of, _length))
for _name in "month", "quarter", "year", "decade":
    resolves(f"to_{_name}s", 1)(partial(_months_of, MONTHS_IN[_name]))


def _length_of(term: Term) -> tuple[int, int]:
    """A constant interval's months and microseconds."""
    if term.type == DURATION:
        return 0, term.scalar.value
    return term.value.months, term.value.days * DAY + term.value.nanoseconds // 1000


def _is_interval(term: Term) -> bool:
    return term.type in (INTERVAL, DURATION) and term.value is not None


def _with_months(sign: int, value: Term, length: Term) -> Function | Term | None:
    """Months first, to the same day or else the month's last, then the rest."""
    if not _is_interval(length):
        return None
    months, rest = (sign * part for part in _length_of(length))
    if _is_interval(value):
        return constant_term(*interval(_length_of(value)[0] + months, _length_of(value)[1] + rest))

    def moved(days: Any) -> Any:
        month = _month(days)
        return np.minimum(first_day(month + months) + days - first_day(month), first_day(month + months + 1) - 1)

    def kernel(times: pa.Array) -> pa.Array:
        days, clock = np.divmod(numbers(times), DAY)
        return within_limits(_by_day(moved, days) * DAY + clock + rest, TIMESTAMP, where_valid(None, times))

    def span(times: spans.Span) -> spans.Ends:
        first, last = _rising(lambda stored: moved(stored // DAY) * DAY + rest, TIMESTAMP)(times)
        return first, last + DAY - 1

    return Function([TIMESTAMP, None], TIMESTAMP, kernel, span, "overflow") if suits(value, TIMESTAMP) else None


resolves("add", 2)(partial(_with_months, 1))
resolves("subtract", 2)(partial(_with_months, -1))


@resolves("add", 2)
def _months_first(length: Term, value: Term) -> Function | None:
    found = _with_months(1, value, length)
    return replace(found, params=[None, TIMESTAMP]) if isinstance(found, Function) else None


@resolves("multiply", 2)
def _months_times(a: Term, b: Term) -> Term | None:
    length, factor = (a, b) if a.type == INTERVAL else (b, a)
    if not _is_interval(length):
        return None
    times = factor.setting(INT, "What multiplies months or years")
    return constant_term(*interval(*(times * part for part in _length_of(length))))


resolves("negate", 1)(lambda length: _months_times(length, constant_term(-1, INT)))
