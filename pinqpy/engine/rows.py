"""One slice as every measure sees it: the rows that are in a group, their groups and values, and their weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, both, valued
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.slices import PERSON, Slice
from pinqpy.engine.weights import Weights
from pinqpy.expressions.bind import Bound
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.tree import Column, Expr
from pinqpy.expressions.types.arrays import Mask, numbers, present, taken, widened

Values = tuple[NDArray[Any], Mask | None]
"""Numbers, and which of them are neither null nor NaN, or None if all. The others hold anything at all."""


class Rows:
    """An array that this gives has an entry for each row in a group, unless it says otherwise. Don't write to it."""

    def __init__(
        self,
        rows: Slice,
        bound: Mapping[Expr, Bound],
        by: Sequence[Expr],
        coder: GroupCoder,
        weights: Weights | None = None,
    ) -> None:
        self._slice, self._bound, self._weights = rows, bound, weights
        self._by, self._coder = by, coder
        self._classes: NDArray[Any] | None = None
        self._values: dict[Expr, Values] = {}
        self._arrays: dict[Expr, pa.Array] = {}
        self._by_steps: dict[int, Codes] = {}
        self._all_groups: NDArray[Any] | None = None
        self._picked: tuple[Codes | None, Codes | None] | None = None
        self.extent = rows.length
        """The rows of the slice, whether or not they count."""

    @property
    def groups(self) -> Codes | None:
        """The position of each row's group, or None if there is nothing to group by."""
        return self._pick_rows()[0]

    def __len__(self) -> int:
        return self._slice.count if not self._by or (at := self._pick_rows()[1]) is None else len(at)

    def unpicked(self) -> tuple[NDArray[Any] | None, Mask | None]:
        """For every row of the slice: its group, in few bytes and with one more for none, and whether it counts."""
        if self._by and self._all_groups is None:
            self._all_groups = self._groups_at(None)
        return self._all_groups, self._slice.mask

    def people(self) -> Codes:
        return self.stored_people().astype(np.int64, copy=False)

    def stored_people(self) -> NDArray[Any]:
        """In any type of integer."""
        return self._pick(numbers(self._slice.columns[PERSON]))

    def unfiltered(self) -> tuple[NDArray[Any], Mask] | None:
        """The people of the whole slice and which rows are these, unless they have been picked out already."""
        if self._by or self._picked or self._slice.mask is None:
            return None
        return numbers(self._slice.columns[PERSON]), self._slice.mask

    def weight(self, steps: int) -> Codes | int:
        """The weight of each row, or the one that all have."""
        if self._weights is None:
            return steps
        if self._classes is None:
            self._classes = taken(self._weights.classes, self.stored_people())
        if steps not in self._by_steps:
            self._by_steps[steps] = taken(self._weights.by_class(steps), self._classes)
        return self._by_steps[steps]

    def values(self, value: Expr) -> Values:
        """An expression that is stored as a number: floats as float64, and the rest as int64."""
        if value not in self._values:
            array = self.array(value)
            stored, known = self._pick(numbers(array)), present(array)
            known = None if known is None else self._pick(known)
            if stored.dtype.kind != "f":
                stored = stored.astype(np.int64, copy=False)
            elif np.isnan(stored.max(initial=0)):
                known = both(known, stored == stored)
            self._values[value] = stored, known
        return self._values[value]

    def known(self, value: Expr) -> Mask | None:
        """Where an expression of any type is not null, or None if everywhere."""
        if value in self._values:
            return self._values[value][1]
        known = valued(self.array(value))
        return None if known is None else self._pick(known)

    def mapped(self, value: Expr, code: Callable[[pa.Array], Codes]) -> Codes:
        """What `code` makes of an expression of any type. Text may come to it dictionary-encoded."""
        return self._pick(code(widened(self.array(value))))

    def array(self, value: Expr) -> pa.Array:
        """For every row of the slice. A column of integers stays as narrow as it came."""
        if isinstance(value, Column):
            return self._slice.columns[value.name]
        if value not in self._arrays:
            self._arrays[value] = evaluate(self._bound[value], self._slice.columns, self._slice.length)
        return self._arrays[value]

    def _groups_at(self, at: Codes | None) -> NDArray[Any]:
        return self._coder.narrow_codes([self.array(key) for key in self._by], at)

    def _pick_rows(self) -> tuple[Codes | None, Codes | None]:
        """The groups of the rows that are in one, and the positions of those rows, or None if that is all."""
        if self._picked is None:
            groups, at = None, None if self._slice.mask is None else self._slice.mask.nonzero()[0]
            if self._by:
                groups = self._groups_at(at)
                if not self._coder.keeps_rest and groups.max(initial=-1) == self._coder.size:
                    inside = (groups < self._coder.size).nonzero()[0]
                    groups, at = taken(groups, inside), inside if at is None else taken(at, inside)
            self._picked = None if groups is None else groups.astype(np.int64, copy=False), at
        return self._picked

    def _pick(self, array: NDArray[Any]) -> NDArray[Any]:
        return array if (at := self._pick_rows()[1]) is None else taken(array, at)
