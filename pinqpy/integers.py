"""Arrays of exact integers: int64 while the values fit, Python's own integers beyond. Nothing here wraps."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[Any]  # of dtype int64 or object

_LIMIT = 2**63


def magnitude(values: Ints | int) -> int:
    """The largest absolute value, or 0 when there is none."""
    if isinstance(values, int):
        return abs(values)
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def widen(values: Ints, largest: int) -> Ints:
    """`values` in a dtype that is exact for operands and results of magnitude up to `largest`."""
    return values if largest < _LIMIT else values.astype(object)


def summable(weights: Ints) -> Ints:
    """`weights`, none of them negative, in a dtype that is exact for any sum of them."""
    return widen(weights, 2 * int(weights.sum(dtype=np.float64)))


def narrow(values: Ints) -> Ints:
    """`values` as int64 when they all fit."""
    return values.astype(np.int64) if values.dtype == object and magnitude(values) < _LIMIT else values


def add(a: Ints, b: Ints | int) -> Ints:
    """The exact sum. Its dtype follows from the sum alone, so a noisy total's dtype says nothing of the true one."""
    wide = widen(a, magnitude(a) + magnitude(b))
    return narrow(np.asarray(wide + b, dtype=np.result_type(wide, b)))


def multiply(a: Ints, b: Ints | int) -> Ints:
    """The exact product."""
    return widen(a, (magnitude(a) + 1) * (magnitude(b) + 1)) * b


def every_position(shape: Sequence[int]) -> list[NDArray[np.intp]]:
    """For each axis, the position of each cell, with the last axis varying fastest.

    NumPy's own functions fail beyond 64 axes, and rows can decide whether the engine comes here.
    """
    return [
        np.tile(np.arange(size).repeat(prod(shape[axis + 1 :])), prod(shape[:axis])) for axis, size in enumerate(shape)
    ]
