"""Interval arithmetic for the range rules, on Python numbers (exact for integers) and numpy arrays alike.

An end that is not known is infinite. Dates count days, times count microseconds, and booleans are 0 and 1.
"""

from collections.abc import Callable
from functools import reduce
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Ends: TypeAlias = tuple[Any, Any]


class Span(NamedTuple):
    low: Any = -inf
    high: Any = inf
    nullable: bool = False


def pick(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(condition, yes, no) if isinstance(condition, np.ndarray) else yes if condition else no


def lowest(*values: Any) -> Any:
    return reduce(lambda a, b: pick((b < a) | (b != b), b, a), values)


def highest(*values: Any) -> Any:
    return reduce(lambda a, b: pick((b > a) | (b != b), b, a), values)


def hull(*spans: Span) -> Ends:
    return lowest(*(span.low for span in spans)), highest(*(span.high for span in spans))


def same(span: Span) -> Ends:
    return span.low, span.high


def fixed(low: float, high: float) -> Callable[..., Ends]:
    return lambda *_: (low, high)


def rising(function: Callable[[Any], Any], start: float = -inf) -> Callable[[Span], Ends]:
    """The rule of a function that never falls, and is defined from `start` on."""
    return lambda span: (function(1.0 * highest(span.low, start)), function(1.0 * highest(span.high, start)))


def add(a: Span, b: Span) -> Ends:
    return a.low + b.low, a.high + b.high


def subtract(a: Span, b: Span) -> Ends:
    return a.low - b.high, a.high - b.low


def negate(a: Span) -> Ends:
    return -a.high, -a.low


def absolute(a: Span) -> Ends:
    return highest(a.low, -a.high, 0), highest(-a.low, a.high)


def _corners(function: Callable[[Any, Any], Any], a: Span, b: Span) -> Ends:
    values = [function(x, y) for x in same(a) for y in same(b)]
    return lowest(*values), highest(*values)


def multiply(a: Span, b: Span) -> Ends:
    return _corners(lambda x, y: pick((x == 0) | (y == 0), 0, x * y), a, b)


def divide(a: Span, b: Span) -> Ends:
    low, high = _corners(lambda x, y: np.divide(1.0 * x, 1.0 * y), a, b)
    has_zero = (b.low <= 0) & (b.high >= 0)
    return pick(has_zero, -inf, low), pick(has_zero, inf, high)


def int_divide(a: Span, b: Span) -> Ends:
    def toward_zero(x: Any, y: Any) -> Any:
        size = pick(abs(x) == inf, inf, abs(x) // highest(abs(y), 1))
        return pick((x < 0) != (y < 0), -size, size)

    low, high = _corners(toward_zero, a, b)
    has_zero, largest = (b.low <= 0) & (b.high >= 0), absolute(a)[1]
    return pick(has_zero, -largest, low), pick(has_zero, largest, high)


def remainder(gap: int) -> Callable[[Span, Span], Ends]:
    """A remainder has the sign of the dividend, and is at least `gap` smaller than the divisor."""

    def rule(a: Span, b: Span) -> Ends:
        largest = highest(absolute(b)[1] - gap, 0)
        return highest(lowest(a.low, 0), -largest), lowest(highest(a.high, 0), largest)

    return rule


def floor_divide(a: Span, b: Span) -> Ends:
    def rounded_down(x: Any, y: Any) -> Any:
        return pick(abs(x) == inf, x * y, x // pick(y == 0, 1, y))

    low, high = _corners(rounded_down, a, b)
    has_zero = (b.low <= 0) & (b.high >= 0)
    return pick(has_zero, -inf, low), pick(has_zero, inf, high)


def floor_modulo(gap: int) -> Callable[[Span, Span], Ends]:
    """This remainder has the sign of the divisor."""
    return lambda _, b: (lowest(b.low + gap, 0), highest(b.high - gap, 0))


def power(a: Span, b: Span) -> Ends:
    """Known for a base that is not negative, and for a fixed whole exponent that is not."""
    whole = (b.low == b.high) & (b.low >= 0) & (b.low % 1 == 0)
    even = whole & (b.low % 2 == 0)
    base = Span(*(pick(even, size, end) for size, end in zip(absolute(a), same(a), strict=True)))
    low, high = _corners(lambda x, y: np.power(1.0 * x, 1.0 * y), base, b)
    known = whole | (a.low >= 0)
    return pick(known, low, -inf), pick(known, high, inf)


def least(*spans: Span) -> Ends:
    """Nulls are skipped, so only an argument that is never null caps the result."""
    low, high = hull(*spans)
    return low, lowest(high, *(span.high for span in spans if not span.nullable))


def greatest(*spans: Span) -> Ends:
    return negate(Span(*least(*(Span(*negate(span), span.nullable) for span in spans))))


def clip(value: Span, low: Span, high: Span) -> Ends:
    return lowest(highest(value.low, low.low), high.low), lowest(highest(value.high, low.high), high.high)
