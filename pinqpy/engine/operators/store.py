"""Columns that rows are taken from in any order, and any number of times.

Arrow's strings and lists have 32-bit offsets, which a whole column, or many copies of one long value, would overflow.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.engine.offsets import fitting, joined_bytes, longest
from pinqpy.engine.operators.blocks import Rows
from pinqpy.engine.slices import spans, whole
from pinqpy.expressions.types import BINARY, STRING, matching
from pinqpy.expressions.types.arrays import MAX_BYTES, decoded, sizes, values_at
from pinqpy.expressions.types.sources import recast

_FEW = 2**12
_SHORT_VALUE = 2**8
"""In bytes."""


class Store:
    def __init__(self, column: pa.ChunkedArray, coded: bool = False) -> None:
        """With `coded`, a few short strings come out dictionary-encoded, which saves later steps much work."""
        encoded = pa.types.is_dictionary(column.type)
        self._type = column.type.value_type if encoded else column.type
        if coded and self._type == STRING and len(column):
            entries = column.chunk(0).dictionary if encoded else column
            if len(entries) <= _FEW and longest(entries) <= _FEW:
                self._values = whole(column) if encoded else matching.encoded(column)
                self._type, self.most_rows = self._values.type, most_rows(entries)
                return
        self._values = contiguous(column)
        self.most_rows = most_rows(self._values)

    @property
    def is_long(self) -> bool:
        return self.most_rows < MAX_BYTES // _SHORT_VALUE

    @cached_property
    def sizes(self) -> Rows:
        """Of each value. Equal values have equal sizes."""
        return np.concatenate([sizes(chunk) for chunk in self.take_all(np.arange(len(self._values))).chunks])

    def take(self, rows: Rows | pa.Array) -> pa.Array:
        """At most `most_rows` values, in their logical type."""
        values = values_at(self._values, rows, boundscheck=False)
        return values if values.type == self._type else recast(values, self._type)

    def take_all(self, rows: Rows | pa.Array) -> pa.ChunkedArray:
        return pa.chunked_array([self.take(rows[part]) for part in batches(len(rows), self.most_rows)])


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    """One plain array, with 64-bit offsets if it needs them."""
    if pa.types.is_dictionary(column.type):  # a chunk of indices can stand for any amount of text
        parts = (column.slice(*span) for span in fitting(spans(len(column), [column]), [column]))
        column = pa.chunked_array([decoded(chunk) for part in parts for chunk in part.chunks], column.type.value_type)
    is_long = column.num_chunks > 1 and joined_bytes(column) > MAX_BYTES
    return whole(recast(column, _wide(column.type)) if is_long else column)


def most_rows(values: pa.Array) -> int:
    """How many copies of its longest value fit in an array."""
    return max(MAX_BYTES // longest(values), 1)


def batches(length: int, most: int) -> Iterator[slice]:
    """At least one."""
    return (slice(start, start + most) for start in range(0, max(length, 1), most))


def _wide(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.large_list(_wide(kind.value_type))
    return {STRING: pa.large_string(), BINARY: pa.large_binary()}.get(kind, kind)
