"""The distinct rows of a table."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import starts_of
from pinqpy.engine.operators.blocks import in_blocks
from pinqpy.engine.operators.digits import Digit, addresses, digits_of
from pinqpy.engine.operators.index import Index, as_integers


def unique(table: pa.Table) -> pa.Table:
    """In any order."""
    keys = as_integers(table)
    return pa.concat_tables(runs) if (runs := sorted_runs(keys, table)) else Index(keys).pick(table)


def sorted_runs(keys: pa.Table, table: pa.Table, distinct: bool = True) -> list[pa.Table]:
    """The `distinct` rows of `table`, in parts that share no value of its first column. `keys` is it `as_integers`.

    There are no parts unless a row fits in one integer. Sorting those is several times as quick as a large hash table.
    """
    digits = digits_of(keys) if len(keys) and all(map(pa.types.is_primitive, keys.schema.types)) else []
    size = prod(digit.base for digit in digits)
    if not digits or len(digits) < keys.num_columns or size >= 2**63:
        return []
    if distinct and 4 * size <= len(keys):  # marking what occurs is quicker still
        seen = np.zeros(size, np.bool_)

        def mark(block: list[pa.Array], rows: slice) -> None:
            seen[addresses(digits, block, rows.stop - rows.start)] = True

        in_blocks(keys, mark)
        return [_rows(np.flatnonzero(seen), digits, table)]
    packed: NDArray[Any] = np.empty(len(keys), np.uint32 if size < 2**32 else np.int64)

    def pack(block: list[pa.Array], rows: slice) -> None:
        packed[rows] = addresses(digits, block, rows.stop - rows.start)

    def unpack(ends: tuple[int, int]) -> pa.Table:
        own = packed[slice(*ends)]
        return _rows(own.take(starts_of(own), mode="clip") if distinct else own, digits, table)

    in_blocks(keys, pack)
    sort(packed, slices.THREADS)
    stride = size // digits[0].base
    starts = np.unique(packed.searchsorted(packed[:: 2 * slices.SLICE_ROWS] // stride * stride))
    return slices.in_parallel(unpack, list(pairwise([*starts, len(packed)])))


def sort(values: NDArray[Any], threads: int) -> None:
    if threads < 2 or len(values) < 8 * slices.SLICE_ROWS:
        values.sort()
    else:
        values.partition(half := len(values) // 2)
        slices.in_parallel(lambda part: sort(part, threads // 2), [values[:half], values[half:]])


def _rows(packed: NDArray[Any], digits: list[Digit], like: pa.Table) -> pa.Table:
    columns = []
    for digit in reversed(digits):
        column, higher = like.column(digit.column), packed // digit.base
        values = digit.values(packed - higher * digit.base, getattr(column.type, "index_type", column.type))
        if pa.types.is_dictionary(column.type):
            values = pa.DictionaryArray.from_arrays(values, column.chunk(0).dictionary, safe=False)
        columns.append(values)
        packed = higher
    return pa.table(columns[::-1], like.column_names)
