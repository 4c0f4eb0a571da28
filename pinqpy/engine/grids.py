"""Puts numbers on a grid of integers. Privacy rests on the clamps here, which hold whatever the numbers are."""

import sys
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, signed_type
from pinqpy.expressions.types.arrays import taken
from pinqpy.plan.totals import Grid

_WHOLE = np.float64(3 * 2**51)
"""Floats within 2**51 of this are the integers, in the order of their bits. So adding it rounds as `rint` does."""


class Placer:
    """The terms of `PowerSum`, for numbers that are not NaN.

    A row of weight W ≤ 2**53, which a float holds exactly, gets T = round(W·t) for a float t that was last clamped to
    [−1, 1], or to [0, 1] if the grid is not signed. Multiplying and rounding are monotone and leave 0 and ±W as they
    are, so T lies between them too.
    """

    def __init__(self, grid: Grid) -> None:
        low, high, origin, span = ends = [Fraction(end) for end in (grid.low, grid.high, grid.origin, grid.span)]
        self._steps, self._span = grid.steps, int(span)
        least = Fraction(-1 if grid.signed else 0)
        limits = sorted(min(max((end - origin) / span, least), Fraction(1)) for end in (low, high))
        self._least, self._most = map(float, limits)
        # Halving keeps x − origin and the span finite when the bounds are near the largest float.
        self._halve = max(abs(span), abs(low - origin), abs(high - origin)) > sys.float_info.max
        self._origin, self._width = (float(end / (2 if self._halve else 1)) for end in (origin, span))
        # Integers are clamped and moved to the origin as they are, since a float would lose the low bits of large ones.
        self._whole: tuple[np.int64, ...] | None = None
        if all(end.denominator == 1 for end in ends):
            first, last = sorted(int(origin + limit * span) for limit in limits)
            first, last = max(first, -(2**63)), min(last, 2**63 - 1)
            if first <= last and max(abs(first - origin), abs(last - origin)) < 2**63:
                self._whole = np.int64(first), np.int64(last), np.int64((int(origin) + 2**63) % 2**64 - 2**63)
        self.ends = None if self._whole is None else (int(self._whole[0]), int(self._whole[1]))
        """An integer beyond these has the terms of the nearer one."""

    def clamped(self, integers: NDArray[Any]) -> NDArray[Any]:
        """To `ends`, as a new array in as few bytes as will do."""
        kind = np.result_type(integers, signed_type(*(ends := self.ends or ())))
        clamped: NDArray[Any] = integers.astype(kind, copy=False).clip(*map(kind.type, ends))
        return clamped

    def in_units(self, values: NDArray[Any], power: int, first: Codes | None = None) -> tuple[NDArray[Any], int]:
        """The `terms` of rows of full weight, as new integers of any width and a positive unit that multiplies them."""
        if values.dtype.kind == "f":
            return self.terms(values, self._steps, power, first), 1
        if self._whole is None or power == 2 or self._span < 0 or self._steps % self._span:
            return self.terms(values.astype(np.int64, copy=False), self._steps, power), 1
        offsets, origin = self.clamped(values), int(self._whole[2])
        if origin:
            offsets = offsets.astype(np.result_type(offsets, signed_type(origin, self._span, -self._span)), copy=False)
            offsets -= origin
        return offsets, self._steps // self._span

    def terms(self, values: NDArray[Any], weight: Codes | int, power: int, first: Codes | None = None) -> Codes:
        """A new array. `first` has the terms of the first power, if they are at hand."""
        if self.ends and values.dtype.kind == "i" and isinstance(weight, int):
            low, high = self.ends
            if 16 * (high - low + 1) < len(values):  # the same terms, worked out once for each value
                table, places = self.terms(np.arange(high - low + 1) + low, weight, power), values.clip(low, high)
                return taken(table, places - low if low else places)
        terms = self._nearest(values, weight, power)
        if power == 2:
            first = self._nearest(values, weight, 1) if first is None else first
            least = first * 2
            least -= weight
            np.minimum(terms, first, out=terms)
            np.maximum(terms, least, out=terms)  # 2T − W ≤ T, and neither the square nor T is negative
        return terms

    def _nearest(self, values: NDArray[Any], weight: Codes | int, power: int) -> Codes:
        if self._whole is None or values.dtype.kind == "f":
            moved = values * 0.5 if self._halve else values
            moved = moved - self._origin if self._origin else moved
            return self._rounded(moved, weight, power, None if moved is values else moved)
        first, last, origin = self._whole
        offsets: Codes = values.clip(first, last)
        if origin:
            offsets -= origin
        unit, rest = divmod(self._steps, self._span**power)
        # W·t errs by less than W / 2**50, so on all but the finest grids a row of full weight rounds to its exact term.
        if rest or (not isinstance(weight, int) and self._steps < 2**49):
            return self._rounded(offsets, weight, power)
        exact = offsets * offsets if power == 2 else offsets  # of t = offset / span, which is within the limits
        exact = exact * unit if unit != 1 else exact
        return (
            exact
            if isinstance(weight, int)
            else np.where(weight == self._steps, exact, self._rounded(offsets, weight, power))
        )

    def _rounded(self, offsets: NDArray[Any], weight: Codes | int, power: int, room: Any = None) -> Codes:
        t: NDArray[np.float64] = np.divide(offsets, self._width, out=room)
        t.clip(self._least, self._most, out=t)
        if power == 2:
            t *= t
        t *= weight
        if self._steps >= 2**51:
            return np.rint(t, out=t).astype(np.int64)
        t += _WHOLE
        terms = t.view(np.int64)
        terms -= _WHOLE.view(np.int64)
        return terms
