"""One slice as every measure sees it: the rows that are in a group, their groups and values, and their weights."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, both, counted, valued
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.slices import PERSON, Slice
from pinqpy.engine.weights import Weights
from pinqpy.expressions.bind import Bound
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.tree import Column, Expr
from pinqpy.expressions.types.arrays import Mask, numbers, present, taken, widened

Values = tuple[NDArray[Any], Mask | None]
"""Numbers, and which of them are neither null nor NaN, or None if all. The others hold anything at all."""

_REPEATS = 8


class Rows:
    """Each array that this gives has an entry for each row in a group. It may be shared: don't write to it."""

    def __init__(
        self,
        rows: Slice,
        bound: Mapping[Expr, Bound],
        by: Sequence[Expr],
        coder: GroupCoder,
        weights: Weights | None = None,
    ) -> None:
        self._slice, self._bound, self._weights = rows, bound, weights
        self._most_groups = coder.size + 1
        self._classes: Codes | None = None
        self._values: dict[Expr, Values] = {}
        self._arrays: dict[Expr, pa.Array] = {}
        self._by_steps: dict[int, Codes] = {}
        self._at: Codes | None = None
        self.groups: Codes | None = None
        """The position of each row's group, or None if there is nothing to group by."""
        if by:
            self.groups = coder.codes([self._evaluate(key) for key in by], self._positions())
            if not coder.keeps_rest and self.groups.max(initial=-1) == coder.size:
                inside = (self.groups < coder.size).nonzero()[0]
                self.groups = self.groups.take(inside, mode="clip")
                self._at = inside if self._at is None else self._at.take(inside, mode="clip")

    def __len__(self) -> int:
        return self._slice.count if self._at is None else len(self._at)

    def people(self) -> Codes:
        return self.stored_people().astype(np.int64, copy=False)

    def stored_people(self) -> NDArray[Any]:
        """In any type of integer."""
        return self._pick(numbers(self._slice.columns[PERSON]))

    def unfiltered(self) -> tuple[NDArray[Any], Mask] | None:
        """The people of the whole slice and which rows are these, unless they have been picked out already."""
        if self._at is not None or self._slice.mask is None:
            return None
        return numbers(self._slice.columns[PERSON]), self._slice.mask

    def weight(self, steps: int) -> Codes | int:
        """The weight of each row, or the one that all have."""
        if self._weights is None:
            return steps
        if self._classes is None:
            self._classes = self._weights.classes.take(self.people(), mode="clip").astype(np.int64)
        if steps not in self._by_steps:
            self._by_steps[steps] = self._weights.by_class(steps).take(self._classes, mode="clip")
        return self._by_steps[steps]

    def values(self, value: Expr) -> Values:
        """An expression that is stored as a number: floats as float64, and the rest as int64."""
        if value not in self._values:
            array = self._evaluate(value)
            stored, known = self._pick(numbers(array)), present(array)
            known = None if known is None else self._pick(known)
            if stored.dtype.kind != "f":
                stored = stored.astype(np.int64, copy=False)
            elif np.isnan(stored.max(initial=0)):
                known = both(known, stored == stored)
            self._values[value] = stored, known
        return self._values[value]

    def distinct(self, value: Expr) -> tuple[Self, Codes] | None:
        """One row for each pair of group and integer `value`, and how many it stands for. None unless they are few.

        Those rows have no other value, and no person.
        """
        values, known = self.values(value)
        if self.groups is None or self._weights or values.dtype.kind != "i" or not len(values):
            return None
        low = int(values.min())
        span = int(values.max()) - low + 2  # the first place is for null
        if _REPEATS * (size := span * self._most_groups) > len(values):
            return None
        codes = values.astype(np.min_scalar_type(size))  # the low bits, which is all that the differences have
        codes -= (low - 1) % 256**codes.itemsize
        if known is not None:
            codes *= known
        codes += self.groups.astype(codes.dtype) * span
        pairs, times = counted(codes.astype(np.int64), size)
        rows = copy(self)
        rows.groups, places = np.divmod(pairs, span)
        rows._values, rows._at = {value: (places - 1 + low, places > 0)}, pairs
        return rows, times

    def known(self, value: Expr) -> Mask | None:
        """Where an expression of any type is not null, or None if everywhere."""
        if value in self._values:
            return self._values[value][1]
        known = valued(self._evaluate(value))
        return None if known is None else self._pick(known)

    def mapped(self, value: Expr, code: Callable[[pa.Array], Codes]) -> Codes:
        """What `code` makes of an expression of any type. Text may come to it dictionary-encoded."""
        return self._pick(code(widened(self._evaluate(value))))

    def _evaluate(self, value: Expr) -> pa.Array:
        """A column of integers stays as narrow as it came, until its rows are picked."""
        if isinstance(value, Column):
            return self._slice.columns[value.name]
        if value not in self._arrays:
            self._arrays[value] = evaluate(self._bound[value], self._slice.columns, self._slice.length)
        return self._arrays[value]

    def _positions(self) -> Codes | None:
        if self._at is None and self._slice.mask is not None:
            self._at = self._slice.mask.nonzero()[0]
        return self._at

    def _pick(self, array: NDArray[Any]) -> NDArray[Any]:
        return array if (at := self._positions()) is None else taken(array, at)
