"""Counts and sums of one value over a long slice whose rows all weigh the same: what their kernels give, sooner.

No row is picked out and no term is masked. Instead each group has *lanes*: the first for rows that a filter dropped,
the second for null, and the rest for values. A row's lane and group take a byte or two, and one scatter adds up all.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, both, valued
from pinqpy.engine.grids import Placer
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import counts_and_sums, histogram
from pinqpy.expressions.types.arrays import Mask, chosen, numbers, present, taken
from pinqpy.plan.totals import PowerSum, WeightedCount

_CELLS = 2**15
"""A table with a lane for each value stays in the cache."""
_REPEATS = 8
"""A slice is long if it has so many rows for each cell."""
_SPARSE = 2
"""Floats take enough work that it pays to pick out the rows that count, if at most one in so many does."""


class Lanes:
    """`measures` read one value, or none. `size` counts the groups, and one more for the rows that are in none."""

    def __init__(self, measures: Sequence[WeightedCount | PowerSum], size: int) -> None:
        self.measures, self._size = measures, size
        self._value = next((own.value for own in measures if own.value is not None), None)
        sums = sorted((own for own in measures if isinstance(own, PowerSum)), key=lambda own: own.power)
        self._placers = {own: Placer(own.grid) for own in sums}

    def suit(self, rows: Rows) -> bool:
        """Whether `totals` is worth its tables, and fits in int64."""
        return _REPEATS * self._size <= rows.extent < 2**61 // max(own.steps for own in self.measures)

    def totals(self, rows: Rows) -> list[Codes]:
        """For each measure, by group."""
        groups, mask = rows.unpicked()
        array = None if self._value is None else rows.array(self._value)
        if not self._placers:
            known = None if array is None else valued(array)
            return self._with_counts(self._count(groups, mask, known, rows.extent), {})
        values, known = numbers(array), present(array)
        if all(own.value is not None for own in self.measures):  # no count tells null from a row that was dropped
            mask, known = both(mask, known), None
        if values.dtype.kind == "f":
            if mask is not None and np.count_nonzero(mask) * _SPARSE < len(mask):
                at, mask = mask.nonzero()[0], None
                values, groups, known = taken(values, at), _picked(groups, at), _picked(known, at)
            if np.isnan(values.max(initial=0)):
                values, known = chosen(real := values == values, values), both(known, real)
        elif groups is not None and (found := self._by_value(groups, mask, known, values)):
            return found
        terms: dict[PowerSum, tuple[NDArray[Any], int]] = {}
        for own, placer in self._placers.items():
            first = next((part for other, (part, _) in terms.items() if other.grid == own.grid), None)
            terms[own] = placer.in_units(values, own.power, first)
        if groups is None:
            sums = {own: _sum(part, both(mask, known)) * unit for own, (part, unit) in terms.items()}
            return self._with_counts(self._count(None, mask, known, len(values)), sums)
        cells, sums = self._cells(groups, mask, known, 3), {}
        for own, (part, unit) in terms.items():
            counts, lanes = counts_and_sums(cells, 3 * self._size, part, own.steps // unit)
            sums[own] = lanes[2 * self._size :] * unit
        return self._with_counts(counts.reshape(3, -1), sums)

    def _by_value(
        self, groups: NDArray[Any], mask: Mask | None, known: Mask | None, values: NDArray[Any]
    ) -> list[Codes] | None:
        """With a lane for each integer within the bounds, so that a term is worked out once for all its rows."""
        placer, *others = self._placers.values()
        if not placer.ends or any(other.ends != placer.ends for other in others):
            return None
        first, last = placer.ends
        if (size := (last - first + 3) * self._size) > min(_CELLS, len(values) // _REPEATS):
            return None
        places = placer.clamped(values).astype(np.min_scalar_type(size))  # the low bits are all that differ
        places -= (first - 1) % 256**places.itemsize
        cells = self._cells(groups, mask, known, last - first + 3, places)
        counts, listed = histogram(cells, size).reshape(-1, self._size), np.arange(last - first + 1) + first
        sums = {own: placer.terms(listed, own.steps, own.power) @ counts[2:] for own, placer in self._placers.items()}
        return self._with_counts(counts, sums)

    def _count(self, groups: NDArray[Any] | None, mask: Mask | None, known: Mask | None, length: int) -> Codes:
        """The rows, by lane and group."""
        if groups is None:
            kept, valid = (length if own is None else np.count_nonzero(own) for own in (mask, both(mask, known)))
            return np.array([[0], [kept - valid], [valid]])
        if mask is None and known is None:
            counts = np.zeros((3, self._size), np.int64)
            counts[2] = histogram(groups.astype(np.uint8) if self._size <= 256 else groups, self._size)
            return counts
        return histogram(self._cells(groups, mask, known, 3), 3 * self._size).reshape(3, -1)

    def _cells(
        self, groups: NDArray[Any], mask: Mask | None, known: Mask | None, lanes: int, places: Any = 1
    ) -> NDArray[Any]:
        """`places` counts the lanes of values from 1."""
        kind = np.min_scalar_type(lanes * self._size)
        lane = (places if known is None else places * known.view(np.uint8)) + 1
        lane = lane if mask is None else lane * mask.view(np.uint8)
        cells: NDArray[Any] = groups.astype(kind, copy=False) + lane * kind.type(self._size)
        return cells

    def _with_counts(self, counts: Codes, sums: dict[PowerSum, Codes]) -> list[Codes]:
        valid = counts[2:].sum(axis=0)
        return [
            sums[own] if isinstance(own, PowerSum) else (valid + counts[1] * (own.value is None)) * own.steps
            for own in self.measures
        ]


def _picked(array: NDArray[Any] | None, at: Codes) -> NDArray[Any] | None:
    return None if array is None else taken(array, at)


def _sum(terms: NDArray[Any], kept: Mask | None) -> Codes:
    if kept is not None and terms.itemsize == 8:
        return np.array([np.einsum("i,i", terms, kept)])
    return np.array([(terms if kept is None else terms * kept.view(np.int8)).sum(dtype=np.int64)])
