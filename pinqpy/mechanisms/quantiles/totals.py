"""The totals that tell how rows lie along a scale, and their kernels. Their size follows the request, never the table.

A row's *key* is its group's position · 2**scale.bits + its cell. Block b of `bits` bits holds the keys with
key >> bits = b. Rows whose value is null have no key.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes
from pinqpy.engine.groups import Lookup
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import SparseSums, Sums, Totals, merged
from pinqpy.engine.totals import Kernel, keeper, kernel
from pinqpy.engine.weights import Weights
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.arrays import numbers, taken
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

    def add(self, sums: Sums, rows: Any) -> None:
        """`rows` are `_Keyed`."""
        zoom, keys, weight = self._zoom, rows.keys, rows.weight
        if zoom.blocks is not None:
            holes = keys >> zoom.bits
            holes &= _SIEVE - 1
            at = taken(self._sieve, holes).nonzero()[0]
            keys = keys.take(at, mode="clip")
            blocks = self._lookup.find(pa.array(keys >> zoom.bits))
            if not (found := blocks < self._lookup.size).all():
                at, keys, blocks = at[found], keys[found], blocks[found]
            weight = weight if isinstance(weight, int) else weight.take(at, mode="clip")
        weight = weight if isinstance(weight, int) else weight.astype(np.int64)
        if isinstance(zoom, Parts):
            keys, each = keys >> zoom.finer, zoom.bits - zoom.finer
            if zoom.blocks is not None:
                keys = blocks << each | keys & (1 << each) - 1
            if self._counts_rows:
                sums.add(keys + self._parts, 1, 1)
        sums.add(keys, weight, zoom.steps)

    def _add_rows(self, rows: Rows, sums: Sums) -> None:
        self.add(sums, _Keyed.of(self._zoom, rows))


class _Kept:
    """Gives what the kernels give. The rows get their keys once, for all the rounds on one value."""

    def __init__(self) -> None:
        self._subject: object = None
        self._slices: list[_Keyed] = []

    def totals(self, zoom: Zoom, tally: Tally, fold: Callable[..., list[Any]], weights: Weights | None) -> Totals:
        subject = replace(tally, measures=()), zoom.value, zoom.scale, zoom.steps
        if subject != self._subject:
            self._slices = list(chain(*fold(list, lambda kept, rows: kept.append(_Keyed.of(zoom, rows)), weights)))
        self._subject, look = subject, _Look(zoom, tally)
        tasks: list[Any] = [partial(iter, [rows]) for rows in self._slices]
        states = slices.fold(tasks, partial(look.kernel.sums, look.kernel.size), look.add)
        return look.kernel.merge([sums.totals() for sums in states])


kernel.register(Zoom, lambda zoom, tally: _Look(zoom, tally).kernel)
keeper.register(Zoom, lambda _: _Kept())
