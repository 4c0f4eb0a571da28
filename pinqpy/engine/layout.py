"""Puts the rows of a table in memory in the order of their people, so that a slice can hold all of a person's rows.

The order bears on speed alone, since `shares` checks it wherever it is used.
"""

import re
from collections.abc import Callable
from secrets import randbits
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine import offsets, slices
from pinqpy.engine.buffers import Codes, lengths_of, starts_of
from pinqpy.engine.codebook import is_text
from pinqpy.engine.dictionaries import encode, variety
from pinqpy.engine.operators.unique import sort
from pinqpy.engine.slices import in_parallel, spans, whole
from pinqpy.expressions.types import DATE, FLOAT, TIMESTAMP, logical
from pinqpy.expressions.types.arrays import Mask, numbers, present, taken

Order = NDArray[np.uint32]
Words = NDArray[np.uint64]

_FEW = 2**10


def can_move(table: pa.Table) -> bool:
    """Whether it has several slices, and each column fits in one array that Arrow can take rows from."""

    def fits(column: pa.ChunkedArray) -> bool:
        if pa.types.is_primitive(kind := column.type):
            return True
        odd = re.search("dictionary|view|run_end|<.*extension", str(getattr(kind, "storage_type", kind)))
        return (_is_coded(column) or not odd) and column.get_total_buffer_size() < offsets.MAX_BYTES

    return slices.SLICE_ROWS < len(table) < 2**31 and all(map(fits, table.columns))


def order_of_codes(person: pa.ChunkedArray) -> Order | None:
    """The rows by their person's code, with nulls last. None if they are in that order."""
    codes = _nulls_last(whole(person))
    return None if (codes[1:] >= codes[:-1]).all() else _sorted(codes, lambda words: words << np.uint64(32))[1]


def order_of_ids(ids: NDArray[Any]) -> tuple[Order, NDArray[Any], Codes]:
    """An order of rows that has equal integers together, the integers in it, and where each one's rows start.

    Sorting a hash of each beside its position is several times as quick as a hash table of millions.
    """
    factor, high = np.uint64(randbits(64) | 1), np.uint64(2**64 - 2 ** len(ids).bit_length())
    words, order = _sorted(ids, lambda words: words * factor & high)
    order &= np.uint32(~high)
    ordered = _moved(ids, order, words.view(ids.dtype) if ids.itemsize == words.itemsize else None)
    starts = starts_of(ordered)
    hashes = ordered.take(starts).astype(np.uint64) * factor & high
    shared = hashes[1:][hashes[1:] == hashes[:-1]]  # by several ids, whose rows are then mixed
    shared, ends = shared[starts_of(shared)], np.append(starts, len(ids))
    for span in map(slice, ends[hashes.searchsorted(shared)], ends[hashes.searchsorted(shared, "right")]):
        within = ordered[span].argsort(kind="stable")
        order[span], ordered[span] = order[span][within], ordered[span][within]
    return order, ordered, starts_of(ordered) if len(shared) else starts


def codes_of_runs(starts: Codes, rows: int) -> pa.ChunkedArray:
    codes = np.arange(len(starts), dtype=np.min_scalar_type(len(starts)))
    return pa.chunked_array([codes.repeat(lengths_of(starts, rows))])


def moved(column: pa.ChunkedArray, order: Order) -> pa.ChunkedArray:
    """Text with few values gets a dictionary, since its codes are far quicker to move."""
    if _is_coded(column) or (is_text(kind := logical(column.type)) and variety(column, kind) < _FEW):
        codes, values = encode(column, logical(column.type))
        if _is_coded(column) or len(values) < slices.SLICE_ROWS:
            return pa.chunked_array([pa.DictionaryArray.from_arrays(whole(moved(codes, order)), values, safe=False)])
    values = whole(column)
    if has_numbers(values.type):
        known = None if (known := present(values)) is None else _moved(known, order)
        return pa.chunked_array([array_of(_moved(numbers(values), order), values.type, known)])
    parts = _by_span(len(order), lambda span: pc.take(values, order[span], boundscheck=False))
    return pa.chunked_array([pa.concat_arrays(parts)])


def has_numbers(kind: pa.DataType) -> bool:
    """Whether `numbers` gives the very bytes that are stored."""
    return bool(pa.types.is_integer(kind) or kind in (FLOAT, DATE, TIMESTAMP))


def array_of(values: NDArray[Any], kind: pa.DataType, known: Mask | None) -> pa.Array:
    """The inverse of `numbers` and `present`, with no copy."""
    valid = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(values)])


def spans_of_people(person: pa.ChunkedArray, rows: int) -> list[tuple[int, int]] | None:
    """Slices of at most so many rows that end where a person does, if the rows are in order and nobody has more."""
    codes, found, start = _nulls_last(whole(person)), [], 0
    if len(codes) <= rows or (codes[1:] < codes[:-1]).any():
        return None
    owned = len(codes) - person.null_count
    while start < owned:
        stop = owned if start + rows >= owned else int(codes.searchsorted(codes[start + rows]))
        if stop == start:
            return None
        found.append((start, stop - start))
        start = stop
    return found


def _moved(values: NDArray[Any], order: Order, into: NDArray[Any] | None = None) -> NDArray[Any]:
    """Fresh memory costs as much as the work, so there is one array for the result and no more."""
    result = np.empty_like(values) if into is None else into
    _by_span(len(order), lambda span: np.copyto(result[span], taken(values, order[span])))
    return result


def _is_coded(column: pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(column.type) and is_text(logical(column.type))


def _nulls_last(codes: pa.Array) -> NDArray[Any]:
    return numbers(codes) if (known := present(codes)) is None else np.where(known, numbers(codes), np.int64(2**32 - 1))


def _by_span(length: int, work: Callable[[slice], Any]) -> list[Any]:
    return in_parallel(work, [slice(start, start + size) for start, size in spans(length)])


def _sorted(values: NDArray[Any], lead: Callable[[Words], Words]) -> tuple[Words, Order]:
    """Words that `lead` makes of the values, each with its position in the low bits, in order; and their low halves."""
    words = np.empty(len(values), np.uint64)

    def pack(span: slice) -> None:
        positions = np.arange(span.start, span.stop, dtype=np.uint64)
        np.bitwise_or(lead(values[span].astype(np.uint64)), positions, out=words[span])

    _by_span(len(values), pack)
    sort(words, slices.THREADS)
    return words, words.astype(np.uint32)
