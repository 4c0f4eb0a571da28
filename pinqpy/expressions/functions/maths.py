"""Arithmetic and mathematics.

Anything beyond + − × ÷ is left to Arrow, which calls the C library a value at a time. numpy's vector code can give
other low bits at the end of an array than in its middle.
"""

from collections.abc import Callable
from math import inf, pi
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.expressions.functions import spans
from pinqpy.expressions.functions.table import Function, Term, constant_term, define, resolves, suits
from pinqpy.expressions.types.arrays import Value, numbers, where_valid, wrap
from pinqpy.expressions.types.kinds import BOOL, FLOAT, INT, INT_MAX, INT_MIN


def checked(name: str) -> Callable[..., Value]:
    """Arrow's integer function of this name, with null where it overflows.

    Arrow's own check builds an error for each row that overflows, which takes a hundred times as long as the rest.
    """
    wrapping, rule = getattr(pc, name), spans.absolute if name == "abs" else getattr(spans, name)
    operation = getattr(np, "negative" if name == "negate" else name)

    def kernel(*args: Value) -> Value:
        result, stored = wrapping(*args), [numbers(arg) for arg in args]
        low, high = rule(*(spans.Span(int(own.min(initial=0)), int(own.max(initial=0))) for own in stored))
        if low >= INT_MIN and high <= INT_MAX:
            return result
        # A result that has wrapped is off by a multiple of 2⁶⁴, far more than floats are.
        gaps = operation(*stored, dtype=np.float64)
        gaps -= numbers(result)
        return wrap(numbers(result), INT, where_valid(np.abs(gaps, out=gaps) < 2.0**62, result))

    return kernel


for _name, _count, _span in [
    ("add", 2, spans.add),
    ("subtract", 2, spans.subtract),
    ("multiply", 2, spans.multiply),
    ("negate", 1, spans.negate),
    ("abs", 1, spans.absolute),
]:
    define(_name, [INT] * _count, INT, checked(_name), _span, "overflow")
    define(_name, [FLOAT] * _count, FLOAT, getattr(pc, _name), _span, "overflow", takes_nan=True)


def _dividing(operation: Callable[[Any, Any], Any], type: pa.DataType) -> Callable[..., Value]:
    def kernel(a: Value, b: Value) -> Value:
        x, y = np.broadcast_arrays(numbers(a), numbers(b))
        defined = None if isinstance(b, pa.Scalar) and numbers(b) not in (0, -1) else y != 0
        if defined is not None and type == INT and operation in (_quotient, np.floor_divide):
            defined &= (y != -1) | (x != INT_MIN)
        with np.errstate(all="ignore"):
            return wrap(operation(x, y), type, where_valid(defined, a, b))

    return kernel


def _with_one_zero(kernel: Callable[..., Value]) -> Callable[..., Value]:
    """For the few functions whose result would show the sign of a zero."""
    return lambda a, b: kernel(pc.add(a, 0.0), pc.add(b, 0.0))


def _power(base: Value, exponent: Value) -> Value:
    """A square is a product, which is ten times as quick."""
    is_square = isinstance(exponent, pa.Scalar) and exponent.as_py() == 2
    return pc.multiply(base, base) if is_square else _with_one_zero(pc.power)(base, exponent)


def _quotient(x: Any, y: Any) -> Any:
    """Rounded toward zero, as in SQL."""
    return (x - np.fmod(x, y)) // y


_divide = _dividing(np.divide, FLOAT)
define("int_divide", [INT, INT], INT, _dividing(_quotient, INT), spans.int_divide, "partial")
define("divide int_divide", [FLOAT, FLOAT], FLOAT, _divide, spans.divide, "partial", True)
define("modulo mod", [INT, INT], INT, _dividing(np.fmod, INT), spans.remainder(1), "partial")
define("modulo mod", [FLOAT, FLOAT], FLOAT, _dividing(np.fmod, FLOAT), spans.remainder(0), "partial", True)
for _type in INT, FLOAT:  # Python's // and %, which round down
    _pair = [_type, _type]
    define("floor_divide", _pair, _type, _dividing(np.floor_divide, _type), spans.floor_divide, "partial", True)
    define("floor_modulo", _pair, _type, _dividing(np.mod, _type), spans.floor_modulo(_type == INT), "partial", True)
define("power pow", [FLOAT, FLOAT], FLOAT, _power, spans.power, "partial")
define("sqrt", [FLOAT], FLOAT, pc.sqrt, spans.rising(np.sqrt, 0), "partial", True)
define("exp", [FLOAT], FLOAT, pc.exp, spans.rising(np.exp), takes_nan=True)


define("ln", [FLOAT], FLOAT, pc.ln, spans.rising(np.log, 0), "partial", True)
define("log2", [FLOAT], FLOAT, pc.log2, spans.rising(np.log2, 0), "partial", True)
define("log10 log", [FLOAT], FLOAT, pc.log10, spans.rising(np.log10, 0), "partial", True)
define("log", [FLOAT, FLOAT], FLOAT, lambda base, x: _divide(pc.log10(x), pc.log10(base)), nulls="partial")

for _name, _low, _high in [
    ("sin", -1, 1),
    ("cos", -1, 1),
    ("tan", -inf, inf),
    ("asin", -pi / 2, pi / 2),
    ("acos", 0, pi),
    ("atan", -pi / 2, pi / 2),
    ("tanh", -1, 1),
]:
    define(_name, [FLOAT], FLOAT, getattr(pc, _name), spans.fixed(_low, _high), "partial", True)
define("atan2", [FLOAT, FLOAT], FLOAT, _with_one_zero(pc.atan2), spans.fixed(-pi, pi), takes_nan=True)
define("degrees", [FLOAT], FLOAT, lambda x: pc.multiply(x, 180 / pi), spans.rising(np.degrees), takes_nan=True)
define("radians", [FLOAT], FLOAT, lambda x: pc.multiply(x, pi / 180), spans.rising(np.radians), takes_nan=True)
define("isinf", [FLOAT], BOOL, pc.is_inf)
define("isfinite", [FLOAT], BOOL, pc.is_finite)
define("isnan", [FLOAT], BOOL, pc.is_null, nulls="never")  # NaN is null
resolves("pi", 0)(lambda: constant_term(pi, FLOAT))

for _type in INT, FLOAT:
    define("sign", [_type], INT, lambda x: pc.sign(x).cast(INT, safe=False), spans.rising(np.sign))
resolves("floor ceil ceiling trunc round", 1)(lambda x: x if x.type == INT else None)
define("floor", [FLOAT], FLOAT, pc.floor, spans.rising(np.floor), takes_nan=True)
define("ceil ceiling", [FLOAT], FLOAT, pc.ceil, spans.rising(np.ceil), takes_nan=True)
define("trunc", [FLOAT], FLOAT, pc.trunc, spans.rising(np.trunc), takes_nan=True)


@resolves("round", 1, 2)
def _round(value: Term, places: Term | None = None) -> Function | Term | None:
    """Halves go away from zero."""
    digits = 0 if places is None else places.setting(INT, "The number of digits of round")
    if not -18 <= digits <= 300:
        raise QueryError(f"round cannot keep {digits} digits. Give a number from -18 to 300.")
    unit = 10 ** abs(digits)

    def floats(x: Any) -> Any:
        with np.errstate(all="ignore"):
            scaled = x * float(unit) if digits >= 0 else x / float(unit)
            whole = np.trunc(scaled)
            whole = whole + np.trunc(2 * (scaled - whole))
            result = whole / float(unit) if digits >= 0 else whole * float(unit)
        return result if np.all(finite := np.isfinite(result)) else spans.pick(finite, result, x)

    def integers(array: pa.Array) -> pa.Array:
        rest = np.fmod(numbers(array), unit)
        away = wrap(np.sign(rest) * (2 * np.abs(rest) >= unit) * unit - rest, INT)
        return checked("add")(array, away)

    def widened(span: spans.Span) -> spans.Ends:
        return span.low - unit // 2, span.high + unit // 2

    if value.type == INT:
        return value if digits >= 0 else Function([INT, None], INT, integers, widened, "overflow")
    if not suits(value, FLOAT):
        return None
    return Function(
        [FLOAT, None],
        FLOAT,
        lambda x: wrap(floats(numbers(x)), FLOAT, where_valid(None, x)),
        spans.rising(floats),
        takes_nan=True,
    )
