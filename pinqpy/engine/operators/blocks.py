"""Whole tables, worked on in cache-sized blocks by all threads."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import offsets, slices
from pinqpy.engine.buffers import address
from pinqpy.engine.slices import Slice, Stream, Task, collect, in_parallel, spans, whole
from pinqpy.expressions.types.arrays import Mask, decoded, numbers, values_at, widened

T = TypeVar("T")

Rows = NDArray[np.signedinteger[Any]]
"""Positions or codes."""

_SHARE_BITS = 4


def in_blocks(table: pa.Table, work: Callable[[list[pa.Array], slice], T], rows: Rows | None = None) -> list[T]:
    """Call `work(columns, their place among the rows)`, on all rows or on `rows`, which ascend."""
    columns = table.columns

    def run(span: tuple[int, int]) -> T:
        start, length = span
        if rows is None:
            return work([whole(column.slice(start, length)) for column in columns], slice(start, start + length))
        place = slice(*rows.searchsorted(np.array([start, start + length], rows.dtype)).tolist())
        at = pa.array(rows[place] - start)
        blocks = [whole(column.slice(start, length if len(at) else 0)) for column in columns]
        return work(blocks if len(at) == length else [values_at(own, at, boundscheck=False) for own in blocks], place)

    return in_parallel(run, _spans(table))


def in_shares(codes: pa.ChunkedArray, size: int, work: Callable[[Rows, slice], T]) -> list[T]:
    """Call `work(rows, the range of their codes)` on ranges of the `size` codes, which bounds the memory in use."""
    shift = max((size - 1).bit_length() - _SHARE_BITS, 0)
    if size < 2 or len(codes) < slices.SLICE_ROWS * 2**_SHARE_BITS // 2:
        return [work(np.arange(len(codes)), slice(0, size))]
    table = pa.table([codes], ["code"])
    shares = np.concatenate(in_blocks(table, lambda block, _: (numbers(block[0]) >> shift).astype(np.uint8)))
    return in_parallel(
        lambda share: work(np.flatnonzero(shares == share), slice(share << shift, (share + 1) << shift)),
        range(((size - 1) >> shift) + 1),
    )


def pick(table: pa.Table, rows: Rows) -> pa.Table:
    """The given rows, which ascend."""
    if len(rows) == len(table):
        return table
    if not table.num_columns:
        return table_of({}, len(rows))
    blocks = in_blocks(table, lambda block, _: block, rows)
    return pa.table([pa.chunked_array(chunks) for chunks in zip(*blocks, strict=True)], table.column_names)


def _spans(table: pa.Table) -> list[tuple[int, int]]:
    is_one = len(table) <= 2 * slices.SLICE_ROWS  # so that what is made of a slice is a slice
    return offsets.fitting([(0, len(table))] if is_one else spans(len(table), table.columns), table.columns)


def each_slice(stream: Stream, change: Callable[[Slice], Iterable[Slice]]) -> Stream:
    def run(task: Task) -> Iterator[Slice]:
        for rows in task():
            yield from change(rows)

    return [partial(run, task) for task in stream]


def gather(stream: Stream) -> pa.Table:
    """The rows of a stream, where a dictionary-encoded column has one dictionary for all its chunks."""
    table = collect(stream)
    for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_dictionary(column.type) and not shares_dictionary(column):
            table = table.set_column(position, name, pa.chunked_array(in_parallel(decoded, column.chunks)))
    return table


def shares_dictionary(column: pa.ChunkedArray) -> bool:
    """Whether there is one dictionary, with no null in it."""
    return (
        len({address(chunk.dictionary) for chunk in column.chunks}) == 1 and not column.chunk(0).dictionary.null_count
    )


def table_of(columns: Mapping[str, Any], length: int) -> pa.Table:
    """Keeps its length even if there are no columns."""
    return pa.table(dict(columns)) if columns else pa.table({"": pa.nulls(length)}).select([])


def wide(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array(list(map(widened, column.chunks or [whole(column)])))


def stream_of(table: pa.Table, mask: Mask | None = None) -> Stream:
    """The rows, or the marked ones, without a copy."""

    def read(start: int, length: int) -> Iterator[Slice]:
        columns = {name: whole(table[name].slice(start, length)) for name in table.column_names}
        yield Slice(columns, length, None if mask is None else mask[start : start + length])

    return [partial(read, *span) for span in _spans(table)]
