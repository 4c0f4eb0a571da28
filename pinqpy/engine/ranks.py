"""Totals by key, for quantiles. Their size follows the request, never the table."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pinqpy.engine.buffers import Codes
from pinqpy.engine.groups import Lookup
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import Sums, Totals
from pinqpy.engine.totals import Kernel, kernel
from pinqpy.expressions.types.arrays import numbers
from pinqpy.plan.ranks import Occupied, Parts, Zoom
from pinqpy.plan.totals import Tally

_SIEVE = 2**18
_BACKLOG = 2**19


@kernel.register
def _(measure: Parts, tally: Tally) -> Kernel:
    find, each = _finder(measure), measure.bits - measure.finer
    size = len(tally.groups if measure.blocks is None else measure.blocks) << each

    def add(rows: Rows, sums: Sums) -> None:
        parts, weight, blocks = find(rows)
        parts >>= measure.finer
        if blocks is not None:
            parts = blocks << each | parts & (1 << each) - 1
        sums.add(parts, weight, measure.steps)
        if tally.max_rows is not None:
            sums.add(parts + size, 1, 1)

    return Kernel(size if tally.max_rows is None else 2 * size, add)


@kernel.register
def _(measure: Occupied, tally: Tally) -> Kernel:
    find = _finder(measure)
    return Kernel(0, lambda rows, sums: sums.add(*find(rows)[:2], measure.steps), SparseSums, merged)


def _finder(zoom: Zoom) -> Callable[[Rows], tuple[Codes, Codes | int, Codes | None]]:
    """Gives the key, the weight and the block's position of each row that is in one of the blocks."""
    if zoom.blocks is not None:
        # Most rows are in none, and one look at a small table says so.
        lookup, sieve = Lookup(zoom.blocks), np.zeros(_SIEVE, np.bool_)
        sieve[numbers(zoom.blocks) % _SIEVE] = True

    def find(rows: Rows) -> tuple[Codes, Codes | int, Codes | None]:
        values, known = rows.values(zoom.value)
        keys, weight = (
            zoom.scale.cells(values if known is None else np.where(known, values, 0)),
            rows.weight(zoom.steps),
        )
        if rows.groups is not None:
            keys |= rows.groups << zoom.scale.bits
        if zoom.blocks is None:
            at, blocks = slice(None) if known is None else known.nonzero()[0], None
        else:
            holes = keys >> zoom.bits
            holes &= _SIEVE - 1
            passed = sieve.take(holes, mode="clip")
            at = (passed if known is None else passed & known).nonzero()[0]
            blocks = lookup.find(pa.array(keys[at] >> zoom.bits))
            found = blocks < lookup.size
            at, blocks = at[found], blocks[found]
        return keys[at], weight if isinstance(weight, int) else weight[at], blocks

    return find


class SparseSums(Sums):
    """Totals for the cells that occur. Rows wait in a backlog, which is never much longer than the result."""

    def __init__(self, size: int) -> None:
        self._tables, self._waiting = [np.zeros((2, size), np.int64)], 0

    def add(self, cells: Codes | None, terms: Codes | int, largest: int) -> None:
        self._tables.append(np.array(np.broadcast_arrays(np.asarray(cells), terms)))
        self._waiting += self._tables[-1].shape[1]
        if self._waiting > _BACKLOG + self._tables[0].shape[1]:
            self._tables, self._waiting = [merged(self._tables)], 0

    def totals(self) -> Totals:
        return np.hstack(self._tables)


def merged(tables: Sequence[Totals]) -> Totals:
    """The sum of answers to `Occupied`. A row weighs so few steps that int64 holds the weight of any table."""
    keys, weight = np.hstack(tables)
    if weight.min(initial=1) == weight.max(initial=1):  # sorting is several times faster with nothing to carry along
        keys.sort()
    else:
        order = keys.argsort()
        keys, weight = keys[order], weight[order]
    firsts = np.diff(keys, prepend=-1).nonzero()[0]
    return np.array([keys[firsts], np.add.reduceat(weight, firsts)])
