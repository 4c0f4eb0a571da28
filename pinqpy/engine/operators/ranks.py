"""Order within groups, without sorting whole rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine.operators.blocks import Rows, in_blocks
from pinqpy.engine.operators.index import count_codes, number
from pinqpy.engine.operators.store import contiguous
from pinqpy.expressions.types.arrays import numbers

Ordinals = NDArray[np.uint64]

_SIGN = np.uint64(2**63)


def ordinals(column: pa.Table) -> Ordinals:
    """Integers in the order of a table's one column, which is canonical. Those of nulls mean nothing."""
    kind = column.schema.types[0]
    if not pa.types.is_primitive(kind) and kind != pa.null():
        index = number(column)
        values = index.pick(column).column(0)
        ranks = pc.rank(_spelled(values) if pa.types.is_nested(kind) else contiguous(values))
        return np.asarray(ranks.to_numpy().take(index.codes))
    result = np.empty(len(column), np.uint64)

    def place(block: list[pa.Array], rows: slice) -> None:
        result[rows] = number_ordinals(block[0])

    in_blocks(column, place)
    return result


def _spelled(lists: pa.ChunkedArray) -> pa.Array:
    """Bytes that sort as the lists do, item by item, with null items first."""
    items = pc.list_flatten(lists)
    ranks = np.unique(ordinals(pa.table([items], ["item"])), return_inverse=True)[1] + 1
    words = np.where(items.is_valid().to_numpy(zero_copy_only=False), ranks, 0).astype(">u8")
    offsets = np.append([0], pc.list_value_length(lists).fill_null(0).to_numpy()).cumsum() * 8
    return pa.Array.from_buffers(pa.large_binary(), len(lists), [None, pa.py_buffer(offsets), pa.py_buffer(words)])


def number_ordinals(values: pa.Array) -> Ordinals:
    stored: NDArray[Any] = numbers(values)
    if not pa.types.is_floating(values.type):
        return stored.astype(np.int64, copy=False).view(np.uint64) ^ _SIGN
    bits = stored.view(np.int64)
    return (bits ^ (bits >> 63 | -(2**63))).view(np.uint64)


def sorted_rows(keys: Sequence[Ordinals]) -> Rows:
    """The positions in the order of `keys`, the first of which weighs most. Ties keep their order.

    Each pass sorts words that hold a position and as many of the keys' bits as fit, from the least significant up.
    """
    length = len(keys[0])
    order = np.arange(length)
    room = 64 - (position_bits := length.bit_length())
    words, used = [np.zeros(length, np.uint64)], 0
    for key in reversed(keys) if length else ():
        key = key - key.min()
        bits = int(key.max()).bit_length()
        while bits:
            if used == room:
                words, used = [*words, np.zeros(length, np.uint64)], 0
            taken = min(bits, room - used)
            words[-1] |= (key & (2**taken - 1)) << (used + position_bits)
            key, bits, used = key >> taken, bits - taken, used + taken
    for turn, word in enumerate(words):
        word = word.take(order) if turn else word
        word |= np.arange(length, dtype=np.uint64)
        word.sort()
        word &= 2**position_bits - 1
        order = order.take(word.view(np.int64)) if turn else word.view(np.int64)
    return order


def nth_smallest(values: Ordinals, groups: Rows, ranks: NDArray[np.int64]) -> Ordinals:
    """For each group, its value with `ranks[group]` others before it. It means nothing where there is no such value."""
    if not ranks.any() or not len(values):
        least = np.full(len(ranks), 2**64 - 1, np.uint64)
        np.minimum.at(least, groups, values)
        return least
    if len(ranks) == 1:
        return np.partition(values, ranks[0])[ranks]
    # One sort of words that hold the group and as many of the value's leading bits as fit. The other bits break ties.
    low, room = values.min(), 64 - len(ranks).bit_length()
    spare = max(int(values.max() - low).bit_length() - room, 0)
    packed = (values - low) >> spare
    packed |= groups.astype(np.uint64) << room
    ordered, counts = np.sort(packed), count_codes(groups, len(ranks))
    places = np.cumsum(counts) - counts + ranks
    leading = ordered.take(places, mode="clip")
    found: Ordinals = low + ((leading & (2**room - 1)) << spare)
    if spare:
        tied = np.flatnonzero(packed == leading.take(groups))
        among_tied = places - np.searchsorted(ordered, leading)
        found += nth_smallest((values[tied] - low) & (2**spare - 1), groups[tied], among_tied)
    return found
