"""Copies that hold nothing but their values. A slice, a dictionary or a null can hide other rows in its buffers."""

import numpy as np
import pyarrow as pa

from pinqpy.expressions.types import BINARY, BOOL, FLOAT, STRING, logical
from pinqpy.expressions.types.arrays import decoded, numbers, text_bytes, truth, wrap
from pinqpy.expressions.types.kinds import LIMITS


def by_value(table: pa.Table) -> pa.Table:
    """The same table in new buffers, every byte of which follows from its values."""
    return pa.table([made_anew(decoded(column.combine_chunks())) for column in table.columns], table.column_names)


def made_anew(array: pa.Array) -> pa.Array:
    kind, valid = array.type, truth(array.is_valid())
    if kind == BOOL:
        return wrap(truth(array), kind, valid)
    if kind == FLOAT or kind in LIMITS:
        return wrap(np.where(valid, numbers(array), 0), kind, valid)
    if kind in (STRING, BINARY):
        ends, content = text_bytes(array.fill_null(""))
        buffers = np.packbits(valid, bitorder="little"), ends - ends[0], content.copy()
        return pa.Array.from_buffers(kind, len(array), list(map(pa.py_buffer, buffers)))
    return pa.array(array.to_pylist(), logical(kind))
