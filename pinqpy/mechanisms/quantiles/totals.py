"""The totals that tell how rows lie along a scale, and their kernels. Their size follows the request, never the table.

A row's *key* is its group's position · 2**scale.bits + its cell. Block b of `bits` bits holds the keys with
key >> bits = b. Rows whose value is null have no key.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, narrowed
from pinqpy.engine.groups import Lookup
from pinqpy.engine.rows import Rows
from pinqpy.engine.shares import fold_parts
from pinqpy.engine.sums import SparseSums, Sums, Totals, merged
from pinqpy.engine.totals import Kernel, keeper, kernel
from pinqpy.engine.weights import Weights
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.arrays import Mask, numbers, taken
from pinqpy.mechanisms.quantiles.scale import Scale
from pinqpy.plan.totals import Measure, Tally

_SIEVE = 2**18


class Zoom(Measure):
    """Looks inside the sorted `blocks`, of `bits` bits each. None stands for the whole of every group."""

    value: Expr
    scale: Scale
    steps: int
    blocks: pa.Array | None
    bits: int


class Parts(Zoom):
    """The weight of each part of `finer` bits of each block, in order. For people, the counts of rows follow."""

    finer: int


class Occupied(Zoom):
    """A row of the keys that occur in the blocks, in order, and a row of their weights. Answers add up key by key."""


@dataclass(frozen=True)
class _Keyed:
    """The rows of one slice that have a key."""

    keys: Codes
    weight: NDArray[Any] | int

    @classmethod
    def of(cls, zoom: Zoom, rows: Rows) -> Self:
        (values, known), groups, weight = rows.values(zoom.value), rows.groups, rows.weight(zoom.steps)
        if known is not None:
            at = known.nonzero()[0]
            values, groups = values.take(at, mode="clip"), None if groups is None else groups.take(at, mode="clip")
            weight = weight if isinstance(weight, int) else weight.take(at, mode="clip")
        keys = zoom.scale.cells(values)
        if groups is not None:
            keys |= groups << zoom.scale.bits
        return cls(keys, weight if isinstance(weight, int) else weight.astype(np.min_scalar_type(zoom.steps)))


class _Look:
    """The totals of one zoom."""

    def __init__(self, zoom: Zoom, tally: Tally) -> None:
        self._zoom, self._counts_rows = zoom, tally.max_rows is not None
        self.kernel = Kernel(0, self._add_rows, SparseSums, merged)
        if isinstance(zoom, Parts):
            self._parts = len(tally.groups if zoom.blocks is None else zoom.blocks) << zoom.bits - zoom.finer
            self.kernel = Kernel(self._parts * (1 + self._counts_rows), self._add_rows)
        if zoom.blocks is not None:
            # Most rows are in no block, and one look at a small table says so.
            self._lookup, self._sieve = Lookup(zoom.blocks), np.zeros(_SIEVE, np.bool_)
            self._sieve[numbers(zoom.blocks) % _SIEVE] = True

    def add(self, sums: Sums, rows: _Keyed, at: Codes | None = None) -> tuple[Codes | None, Codes]:
        """Gives what `place` does."""
        at, cells = self.place(rows.keys, at)
        weight = rows.weight
        if not isinstance(weight, int):
            weight = (weight if at is None else taken(weight, at)).astype(np.int64)
        if isinstance(self._zoom, Parts) and self._counts_rows:
            sums.add(cells + self._parts, 1, 1)
        sums.add(cells, weight, self._zoom.steps)
        return at, cells

    def place(self, keys: Codes, at: Codes | None = None) -> tuple[Codes | None, Codes]:
        """The positions of the keys that are in a block, which are all among `at`; and their cells in the totals."""
        zoom = self._zoom
        if zoom.blocks is not None:
            if at is None:
                holes = keys >> zoom.bits
                holes &= _SIEVE - 1
                at = taken(self._sieve, holes).nonzero()[0]
            keys = taken(keys, at)
            blocks = self._lookup.find(pa.array(keys >> zoom.bits))
            if not (found := blocks < self._lookup.size).all():
                at, keys, blocks = at[found], keys[found], blocks[found]
        if isinstance(zoom, Parts):
            keys, each = keys >> zoom.finer, zoom.bits - zoom.finer
            if zoom.blocks is not None:
                keys &= (1 << each) - 1
                keys |= blocks << each
        return at, keys

    def parts_with(self, inner: Zoom) -> Mask | None:
        """Which parts have a block of `inner`. None unless each of those blocks is within a part."""
        if not isinstance(self._zoom, Parts) or inner.blocks is None or inner.bits > self._zoom.finer:
            return None
        wanted = np.zeros(self._parts, np.bool_)
        wanted[parts := self.place(numbers(inner.blocks) << inner.bits)[1]] = True
        return wanted if len(parts) == len(inner.blocks) else None

    def _add_rows(self, rows: Rows, sums: Sums) -> None:
        self.add(sums, _Keyed.of(self._zoom, rows))


class _Kept:
    """Gives what the kernels give. The rows get their keys once, for all the rounds on one value."""

    def __init__(self) -> None:
        self._subject: object = None
        self._slices: list[_Keyed] = []
        self._last: _Look | None = None
        """The last round that cut blocks into parts. A look into a few of those parts need read little else."""
        self._found: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
        """For each slice, its rows in those blocks, and the part of each."""

    def totals(self, zoom: Zoom, tally: Tally, fold: Callable[..., list[Any]], weights: Weights | None) -> Totals:
        subject, look = (replace(tally, measures=()), zoom.value, zoom.scale, zoom.steps), _Look(zoom, tally)
        start, found = partial(look.kernel.sums, look.kernel.size), {}

        def first(sums: Sums, rows: Rows) -> None:
            self._slices.append(keyed := _Keyed.of(zoom, rows))
            look.add(sums, keyed)

        def again(wanted: Mask | None, sums: Sums, position: int) -> None:
            among = None
            if wanted is not None:
                rows, parts = self._found[position]
                among = taken(rows, taken(wanted, parts).nonzero()[0])
            at, cells = look.add(sums, self._slices[position], among)
            if isinstance(zoom, Parts) and at is not None:
                found[position] = narrowed(at), narrowed(cells)

        if subject != self._subject:
            self._subject, self._slices, self._last, self._found = None, [], None, {}
            states, self._subject = fold(start, first, weights), subject
        else:
            wanted = self._last.parts_with(zoom) if self._last else None
            states = fold_parts(range(len(self._slices)), start, partial(again, wanted))
            if found:
                self._last, self._found = look, found
        return look.kernel.merge([sums.totals() for sums in states])


kernel.register(Zoom, lambda zoom, tally: _Look(zoom, tally).kernel)
keeper.register(Zoom, lambda _: _Kept())
