"""Arrow's text and lists have 32-bit offsets. A kernel whose result outgrows them raises, and so a row could fail."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import address
from pinqpy.expressions.types import BINARY, STRING, logical
from pinqpy.expressions.types.arrays import MAX_BYTES as MAX_BYTES
from pinqpy.expressions.types.kinds import MAX_TEXT
from pinqpy.expressions.types.sources import runs_of

_TEXTS = (STRING, BINARY, pa.large_string(), pa.large_binary())


def longest(values: pa.Array | pa.ChunkedArray) -> int:
    """At least 1, and at least the bytes or items of any one value. It takes a column as it is stored, too."""
    if isinstance(values, pa.ChunkedArray):
        return max(map(longest, values.chunks), default=1)
    if isinstance(values, pa.ExtensionArray):
        return longest(values.storage)
    if isinstance(values, pa.RunEndEncodedArray):
        return longest(runs_of(values)[0])
    if isinstance(values, pa.DictionaryArray):
        entries = values.dictionary
        if len(entries) < len(values) and (most := longest(entries)) <= MAX_TEXT:
            return most
        with suppress(pa.ArrowNotImplementedError):  # of views, the unused entries count too
            entries = entries.take(values.indices.unique())
        return longest(entries)
    if values.type in _TEXTS:
        return int(pc.max(pc.binary_length(values)).as_py() or 1)
    return 1 if pa.types.is_primitive(values.type) else int(_lengths(values).max(initial=1))


def _lengths(values: pa.Array) -> NDArray[np.int64]:
    """Each value's bytes or items, however they are stored. A list has the sum of its own items'.

    With its count times the longest item instead, modest lists could cut slices to a few rows.
    """
    if isinstance(values, pa.ExtensionArray):
        return _lengths(values.storage)
    if isinstance(values, pa.RunEndEncodedArray):
        own, counts = runs_of(values)
        return _lengths(own).repeat(counts)
    if isinstance(values, pa.DictionaryArray):
        entries, codes = values.dictionary, values.indices
        if len(entries) > len(values):
            with suppress(pa.ArrowNotImplementedError):  # views
                entries, codes = entries.take((used := codes.dictionary_encode()).dictionary), used.indices
        return _counts(pa.array(_lengths(entries)).take(codes))
    if pa.types.is_nested(values.type):
        counts = _counts(pc.list_value_length(values))
        if not len(rows := counts.nonzero()[0]):
            return counts
        # The items are measured where they lie. Views of lists can share them, so a flat copy might not fit.
        is_fixed = pa.types.is_fixed_size_list(values.type)
        starts = (rows + values.offset) * counts[rows] if is_fixed else values.offsets.to_numpy()[rows]
        stops, first = starts + counts[rows], starts.min()
        ends = np.append([0], _lengths(values.values[first : stops.max()]).cumsum())
        counts[rows] = np.maximum(ends[stops - first] - ends[starts - first], counts[rows])
        return counts
    if values.type in _TEXTS:
        return _counts(pc.binary_length(values))
    if values.type in (pa.string_view(), pa.binary_view()) and len(values):  # a view starts with its length
        return np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)[::4].astype(np.int64)
    return np.full(len(values), values.type.byte_width if pa.types.is_fixed_size_binary(values.type) else 1)


def _counts(lengths: pa.Array) -> NDArray[np.int64]:
    return np.array(lengths.fill_null(0).to_numpy(), np.int64)


def joined_bytes(column: pa.Array | pa.ChunkedArray) -> int:
    """At least those of a plain column as one array. Chunks can share memory, as in a union of a table with itself.

    Arrow's total counts such memory once, and its `nbytes` measures the wrong items of a list whose items are a slice.
    """
    if _is_encoded(column):
        return int(column.get_total_buffer_size())
    if not pa.types.is_nested(column.type):
        return int(column.nbytes)
    chunks = getattr(column, "chunks", [column])  # an item of the null type has no bytes, and still takes an offset
    return sum(max(chunk.get_total_buffer_size(), *map(len, _layers(chunk))) for chunk in chunks)


def _layers(values: pa.Array) -> Iterator[pa.Array]:
    """The array, its items or entries, theirs, and so on."""
    yield values
    for name in "storage", "dictionary", "values":
        if (inner := getattr(values, name, None)) is not None:
            yield from _layers(inner)


def has_long_value(column: pa.ChunkedArray) -> bool:
    """Whether one row is too much for a slice. A list can repeat an item that is stored once."""
    if joined_bytes(column) <= MAX_BYTES and not (_is_encoded(column) and "list" in str(logical(column.type))):
        return False
    return any(longest(column.slice(*span)) > MAX_BYTES for span in slices.spans(len(column)))


def has_large_dictionary(column: pa.ChunkedArray) -> bool:
    """Whether one, at any depth, does not fit in a plain array. It is converted whole, however short the slice."""
    if not _is_encoded(column):
        return False
    found = (one.dictionary for chunk in column.chunks for one in _layers(chunk) if isinstance(one, pa.DictionaryArray))
    shared = {address(entries): entries for entries in found if entries.type not in (STRING, BINARY)}
    return any(_lengths(entries).sum() >= 2 * MAX_BYTES for entries in shared.values())


def _is_encoded(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether it may store a value once for any number of rows. An extension's name does not say."""
    return bool(re.search("dict|view|run_end|extension", str(column.type)))


def copies(columns: Iterable[pa.Array]) -> int:
    """The length of a slice that may repeat any row of these columns."""
    return max(min(slices.SLICE_ROWS, MAX_BYTES // max(map(longest, columns), default=1)), 1)


def fitting(spans: Iterable[tuple[int, int]], columns: Iterable[pa.Array | pa.ChunkedArray]) -> list[tuple[int, int]]:
    """The same rows, in spans that are halved until whatever is made of each row's values fits in a plain array.

    A CASE can take each row from any column, or make MAX_TEXT bytes for it, which is MAX_BYTES in the longest slice.
    So a column is measured as if all its values were its longest, unless all columns together add at most a quarter
    to that. With the half that `upper` adds, a result has at most 1.875 · MAX_BYTES.
    """
    varying = [column for column in columns if not pa.types.is_primitive(column.type)]
    large = sum(map(joined_bytes, varying)) > MAX_BYTES // 4
    doubtful = [column for column in varying if _may_overflow(column, large)]
    return [half for span in spans for half in _halves(doubtful, *span)]


def fitted(rows: slices.Slice, measured: Iterable[str] | None = None) -> Iterator[slices.Slice]:
    """A slice with no mask, cut as `fitting` says for the `measured` columns, by default all."""
    columns = rows.columns
    for span in fitting([(0, rows.length)], map(columns.get, columns if measured is None else measured)):
        yield slices.Slice({name: column.slice(*span) for name, column in columns.items()}, span[1])


def stored_spans(columns: Sequence[pa.ChunkedArray], rows: int, snap: bool = True) -> list[tuple[int, int]]:
    """Slices of a source's columns: of about so many `rows`, or fewer if the values are long.

    They end where chunks do if they may `snap`, which can make one up to twice as long.
    """
    sizes = (column.get_total_buffer_size() for column in columns if not pa.types.is_primitive(column.type))
    usual = len(columns[0]) * slices.SLICE_BYTES // (max(sizes, default=0) + 1)
    return fitting(slices.spans(len(columns[0]), columns if snap else (), max(min(rows, usual), 1)), columns)


def _halves(columns: list[pa.Array | pa.ChunkedArray], start: int, length: int) -> Iterator[tuple[int, int]]:
    if length < 2 or all(length * longest(column.slice(start, length)) <= MAX_BYTES for column in columns):
        yield start, length
    else:
        yield from _halves(columns, start, length // 2)
        yield from _halves(columns, start + length // 2, length - length // 2)


def _may_overflow(column: pa.Array | pa.ChunkedArray, large: bool) -> bool:
    """In a slice, which has up to twice the usual number of rows."""
    if pa.types.is_dictionary(column.type):
        shared = {address(chunk.dictionary): chunk.dictionary for chunk in getattr(column, "chunks", [column])}.values()
        if sum(map(len, shared)) <= 16 * len(column):  # then the entries are quicker to measure than the rows
            return any(2 * slices.SLICE_ROWS * longest(entries) > MAX_BYTES for entries in shared)
    return large or _is_encoded(column)
