"""Cuts a slice into pieces on which no kernel outgrows Arrow's 32-bit offsets, and no expression the memory.

An error that only some rows cause would tell of them. None can, because of three bounds:

- No function makes a value of over 1.5 times `MAX_TEXT` or its row's longest input: see `functions/text.py`.
- A piece has at most 2**17 rows if it makes text (2**16 if lists), and inputs of at most `PIECE_BYTES`, or one row.
- No kernel needs room for more than two of its arguments, or for 7 times a list that it casts.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pinqpy.expressions.bind import Bound
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.types.arrays import decoded, entries_are_less, sizes, text_bytes
from pinqpy.expressions.types.kinds import BINARY, MAX_TEXT, STRING

PIECE_BYTES = 2**26
"""Of text and lists that a piece reads. A single value of more is read as null, whatever the other rows hold."""
WORKING_BYTES = 2**30
"""About what the values that are alive at once may hold."""

Columns = Mapping[str, pa.Array]


def pieces(bound: Bound, columns: Columns, length: int) -> Iterator[tuple[Columns, int]]:
    """The rows in order, as the columns and the length of each piece. Nearly always there is one."""
    width = _peak_width(bound)
    rows = max(WORKING_BYTES // width, 1)
    room = min(PIECE_BYTES, rows * MAX_TEXT)  # a value that is alive can be a copy of a long input
    inputs = {name: _without_spare_entries(columns[name]) for name in bound.inputs}
    varying = {name: inputs[name] for name, field in bound.inputs.items() if _varies(field.type)}
    if length <= rows and sum(map(_most_bytes, varying.values())) <= room:
        yield inputs, length
        return
    total = np.zeros(length, np.int64)
    for name, column in varying.items():
        own = sizes(column)
        if (oversized := own > PIECE_BYTES).any():
            inputs[name] = column.take(pa.array(np.arange(length), mask=oversized))
        total += np.where(oversized, 0, own)
    # A cut on both sides of each row that passes a multiple of `room`.
    passing = np.flatnonzero(np.diff(total.cumsum() // room, prepend=0))
    cuts = {*range(0, length, rows), *passing.tolist(), *(passing + 1).tolist(), length}
    for start, stop in pairwise(sorted(cuts) if length else (0, 0)):
        yield {name: column[start:stop] for name, column in inputs.items()}, stop - start


@lru_cache(32)  # for the slices of one pass
def _peak_width(bound: Bound) -> int:
    """The most bytes that are alive for one row, long inputs aside."""
    alive: dict[Term, int] = {}
    now, peak = 0, 1
    for term in bound.steps:
        if term.function:
            alive[term] = 4 * MAX_TEXT if pa.types.is_list(term.type) else MAX_TEXT if _varies(term.type) else 8
            now += alive[term]
            peak = max(peak, now, 2 * MAX_TEXT * _varies(term.type))
            now -= sum(alive.pop(arg, 0) for arg in term.args if bound.last_use[arg] is term)
    return peak


def _without_spare_entries(column: pa.Array) -> pa.Array:
    """A kernel runs on all of a dictionary's entries, those that no row here has among them."""
    if not isinstance(column, pa.DictionaryArray):
        return column
    small = entries_are_less(column) and column.dictionary.get_total_buffer_size() <= PIECE_BYTES
    return column if small else decoded(column)


def _varies(type: pa.DataType) -> bool:
    return type in (STRING, BINARY) or pa.types.is_list(type)


def _most_bytes(column: pa.Array) -> int:
    """At least the sum of `sizes`, found without a pass over the rows of text."""
    if isinstance(column, pa.DictionaryArray):
        ends, _ = text_bytes(column.dictionary)
        return int((ends[1:] - ends[:-1]).max(initial=0)) * len(column)
    return len(text_bytes(column)[1]) if column.type in (STRING, BINARY) else int(sizes(column).sum())
