"""The totals that tell how rows lie along a scale, and their kernels. Their size follows the request, never the table.

A row's *key* is its group's position · 2**scale.bits + its cell. Block b of `bits` bits holds the keys with
key >> bits = b. Rows whose value is null have no key.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from pinqpy.engine.buffers import Codes
from pinqpy.engine.groups import Lookup
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import SparseSums, Sums, merged
from pinqpy.engine.totals import Kernel, kernel
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.arrays import chosen, numbers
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
            zoom.scale.cells(values if known is None else chosen(known, values)),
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
