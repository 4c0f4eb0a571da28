"""Between Arrow and numpy without copies: what every kernel is made of."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.expressions.types.kinds import BINARY, BOOL, FLOAT, INT, LIMITS, STRING

Value: TypeAlias = Any
"""An Arrow array, or an Arrow scalar that stands for every row."""
Mask: TypeAlias = NDArray[np.bool_]

MAX_BYTES = 2**30
"""The most text that one array is given. It is half the room of 32-bit offsets, since `upper` can add half."""

_FEW = 2**14
_RESERVED = 2**23
"""Bytes that Arrow may reserve in vain. A server's slot has that to spare."""
_AT_ONCE = 2**22
"""Bytes of values that are copied, hashed or compared together."""
_COPIED = 2**25
"""Bytes of text that Arrow copies unaided, which is quicker. A server's slot has twice that to spare."""
_OFFSETS = {STRING: np.int32, BINARY: np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
_LISTS = pa.ListArray, pa.LargeListArray


def numbers(value: Value) -> Any:
    """A numpy view of fixed-width values as stored, or of a dictionary's indices. A null holds any value at all."""
    type = value.type.index_type if isinstance(value, pa.DictionaryArray) else value.type
    if isinstance(value, pa.Scalar):
        return _dtype(type).type((value.value if pa.types.is_temporal(type) else value.as_py()) or 0)
    if not len(value) or pa.types.is_null(type):
        return np.zeros(len(value), _dtype(type))
    if pa.types.is_boolean(type):
        return _bits(value, 1).view(np.int8)
    return np.frombuffer(value.buffers()[1], dtype := _dtype(type), len(value), value.offset * dtype.itemsize)


@cache
def _dtype(type: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_null(type) or pa.types.is_boolean(type):
        return np.dtype(np.int64)
    letter = "f" if pa.types.is_floating(type) else "u" if pa.types.is_unsigned_integer(type) else "i"
    return np.dtype(f"{letter}{type.byte_width}")


def text_bytes(text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets of some text, and the bytes from the first offset to the last."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset) if len(text) else np.zeros(1, np.int32)
    return ends, np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]


def sizes(array: pa.Array) -> NDArray[np.int64]:
    """For each value, the bytes of its text, and 4 for each item of a list."""
    if isinstance(array, pa.DictionaryArray):
        return _counts(pc.binary_length(array.dictionary).take(array.indices))
    if array.type in (STRING, BINARY):
        return _counts(pc.binary_length(array))
    if not pa.types.is_list(array.type):
        return np.zeros(len(array), np.int64)
    ends = np.append([0], _counts(pc.list_value_length(array)).cumsum())
    return np.asarray(np.diff(np.append([0], (sizes(array.flatten()) + 4).cumsum())[ends]), np.int64)


def _counts(lengths: pa.Array) -> NDArray[np.int64]:
    return np.asarray(numbers(lengths.fill_null(0)), np.int64)


def _bits(array: pa.Array, buffer: int) -> Mask:
    start, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=start)
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(np.bool_)


def _pack(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def present(array: pa.Array) -> Mask | None:
    """Which values are not null, or None if all."""
    if not array.null_count:
        return None
    return np.zeros(len(array), np.bool_) if pa.types.is_null(array.type) else _bits(array, 0)


def where_valid(mask: Any, *values: Value) -> Any:
    """`mask`, but false where one of `values` is null. None stands for a mask that is true everywhere."""
    for value in values:
        if isinstance(value, pa.Array) and (valid := present(value)) is not None:
            mask = valid if mask is None else mask & valid
    return mask


def truth(value: Value | Mask) -> Any:
    """Where a boolean is true, and so neither false nor null."""
    if isinstance(value, pa.Scalar):
        return np.bool_(value.as_py())
    if isinstance(value, pa.Array):
        return where_valid(_bits(value, 1), value) if len(value) else np.zeros(0, bool)
    return value


def wrap(values: NDArray[Any], type: pa.DataType, valid: Mask | None = None) -> pa.Array:
    """Stored values as an Arrow array, null where not `valid`."""
    if type == BOOL:
        data = _pack(values)
    else:
        data = pa.py_buffer(np.ascontiguousarray(values, "f8" if type == FLOAT else f"i{type.byte_width}"))
    return pa.Array.from_buffers(type, len(values), [None if valid is None else _pack(valid), data])


def taken(values: NDArray[Any], at: NDArray[Any]) -> NDArray[Any]:
    """`values[at]`, for positions that are known to be in range. Arrow is twice as quick as numpy, once it starts."""
    if len(at) < _FEW:
        return values.take(at)
    stored = pa.array(values.view(f"i{values.itemsize}"))
    found: NDArray[Any] = numbers(pc.take(stored, pa.array(at), boundscheck=False)).view(values.dtype)
    return found


def values_at(values: pa.Array, at: pa.Array | NDArray[Any], boundscheck: bool = True) -> pa.Array:
    """`pc.take`, in memory that follows from its input and result.

    Arrow first reserves the mean length of all texts for each one that it takes, null or not, in lists too. One long
    text would make that gigabytes, and so fail under a server's limit only if one person's rows are there.
    """
    if values.type in _OFFSETS:
        return _texts_at(values, at, boundscheck)
    if isinstance(values, _LISTS):
        rows = np.asarray(numbers(at.drop_null()) if isinstance(at, pa.Array) else at, np.int64)
        values = _diluted_within(values, rows, rows + 1)
    return pc.take(values, at, boundscheck=boundscheck)


def bytes_at(values: pa.Array, rows: NDArray[Any]) -> int:
    """Of the text and the items that `values_at` would copy, at 8 for an item. It reads only these rows' offsets."""
    starts, stops, total = rows, rows + 1, 0
    while isinstance(values, _LISTS) and len(values):
        starts, stops = map(numbers(values.offsets).take, (starts, stops))
        values, total = values.values, total + 8 * int((stops - starts).sum())
    if values.type in _OFFSETS and len(values):
        total += int((_ends(values).take(stops) - _ends(values).take(starts)).sum())
    return total


def _texts_at(texts: pa.Array, at: pa.Array | NDArray[Any], boundscheck: bool) -> pa.Array:
    """Arrow doubles its buffer as it fills, and then copies it to fit: up to three times the result, all in new pages.

    So beyond `_COPIED` it takes a few megabytes at a time, and these go into one buffer of the right size.
    """

    def take(rows: slice) -> pa.Array:
        return pc.take(_diluted(texts, len(own := at[rows])), own, boundscheck=boundscheck)

    if len(at) < 2 or not len(texts):
        return take(slice(None))
    ends = _ends(texts)
    if len(texts) <= 4 * len(at) and int(np.diff(ends).max()) * len(at) <= _COPIED:
        return take(slice(None))
    rows, known = (numbers(at), present(at)) if isinstance(at, pa.Array) else (at, None)
    rows = np.asarray(rows, np.int64)
    lengths = ends[1:].take(rows, mode="clip") - ends[:-1].take(rows, mode="clip")
    if known is not None:
        lengths *= known
    if not _COPIED < (total := int(lengths.sum(dtype=np.int64))) <= np.iinfo(ends.dtype).max:
        return take(slice(None))
    cuts = lengths.cumsum().searchsorted(np.arange(_AT_ONCE, total, _AT_ONCE))
    data, offsets, valid = np.empty(total, np.uint8), np.zeros(len(at) + 1, ends.dtype), np.ones(len(at), np.bool_)
    for start, stop in pairwise(np.unique([0, *cuts, len(at)]).tolist()):
        own, first = _ends(piece := take(slice(start, stop))), offsets[start]
        offsets[start : stop + 1] = own + first
        data[first : offsets[stop]] = np.frombuffer(piece.buffers()[2] or b"", np.uint8, own[-1])
        if piece.null_count:
            valid[start:stop] = present(piece)
    buffers = [None if valid.all() else _pack(valid), pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
    return pa.Array.from_buffers(texts.type, len(at), buffers)


def _ends(texts: pa.Array) -> NDArray[Any]:
    return np.frombuffer(texts.buffers()[1], _OFFSETS[texts.type], texts.offset + len(texts) + 1)[texts.offset :]


def _diluted_within(lists: pa.Array, starts: NDArray[Any], stops: NDArray[Any]) -> pa.Array:
    """The same lists, with their texts at any depth diluted for a copy of each of these spans of rows."""
    items = lists.values
    if not len(lists) or not (items.type in _OFFSETS or isinstance(items, _LISTS)):
        return lists
    starts, stops = map(numbers(lists.offsets).take, (starts, stops))
    count = int((stops - starts).sum())
    own = _diluted(items, count) if items.type in _OFFSETS else _diluted_within(items, starts, stops)
    if own is items:
        return lists
    return pa.Array.from_buffers(lists.type, len(lists), lists.buffers()[:2], offset=lists.offset, children=[own])


def _diluted(texts: pa.Array, count: int) -> pa.Array:
    """The same texts, and then enough empty ones that `count` times the mean is at most their bytes, or `_RESERVED`."""
    if not 0 < len(texts) < count:
        return texts
    ends, data = _ends(texts), texts.buffers()[2]
    if int(ends[-1] - ends[0]) * count <= _RESERVED * len(texts):
        return texts
    more = 0, count - len(texts)
    valid = None if (known := present(texts)) is None else _pack(np.pad(known, more))
    return pa.Array.from_buffers(texts.type, count, [valid, pa.py_buffer(np.pad(ends, more, "edge")), data])


def in_pieces(work: Callable[..., NDArray[Any]], values: pa.Array, *beside: Any) -> NDArray[Any]:
    """`work(values, *beside)`, which gives an item for each row, on a few megabytes of `values` at a time.

    Hashing or comparing text takes several times its memory, and new pages are slow. A slot allows for neither.
    """
    if not (half := len(values) // 2) or values.get_total_buffer_size() <= _AT_ONCE or values.nbytes <= _AT_ONCE:
        return work(values, *beside)
    halves = slice(half), slice(half, None)
    return np.concatenate([in_pieces(work, *(own[rows] for own in (values, *beside))) for rows in halves])


def chosen(mask: Mask, values: Any, others: Any = 0) -> NDArray[Any]:
    """As `np.where`, whose branch for each row takes several times as long. Both have one dtype, or `others` is 0."""
    bits = np.dtype(f"i{values.dtype.itemsize}")
    if isinstance(others, int):
        result = values.view(bits) * mask
    else:
        result = (values.view(bits) ^ others.view(bits)) * mask
        result ^= others.view(bits)
    picked: NDArray[Any] = result.view(values.dtype)
    return picked


def only(keep: Value, value: Value) -> Value:
    """`value` where `keep` is true, and null elsewhere."""
    return pc.if_else(keep, value, pa.scalar(None, value.type))


def bare(array: pa.Array) -> pa.Array:
    """The same values, with no text or items stored beneath a null. Arrow's `if_else` leaves them there.

    No measure of a value counts those, and they overflow an array as any others do. So every column of text or lists
    passes through here: as it is opened, conformed or computed. Taking rows, as all other steps do, leaves none.
    """
    return array.take(np.arange(len(array))) if _hides(array) else array


def _hides(array: pa.Array) -> bool:
    if isinstance(array, pa.FixedSizeListArray):
        return bool(array.null_count) or _hides(array.flatten())
    if not isinstance(array, _LISTS) and array.type not in _OFFSETS:
        return False
    if (known := present(array)) is not None:
        width = _OFFSETS.get(array.type) or (np.int32 if isinstance(array, pa.ListArray) else np.int64)
        ends = np.frombuffer(array.buffers()[1], width, array.offset + len(array) + 1)[array.offset :]
        if ((ends[1:] != ends[:-1]) & ~known).any():
            return True
    return isinstance(array, _LISTS) and _hides(array.flatten())


def within_limits(values: NDArray[Any], type: pa.DataType, valid: Mask | None = None) -> pa.Array:
    """As `wrap`, and null too where a date or time lies beyond the limits of its type."""
    low, high = LIMITS[type]
    if len(values) and (values.min() < low or values.max() > high):
        inside = (values >= low) & (values <= high)
        valid = inside if valid is None else valid & inside
    return wrap(values, type, valid)


def without_nan(value: Value) -> Value:
    """NaN as null. An array without any is returned as it is, after one pass."""
    if value.type != FLOAT or isinstance(value, pa.Scalar):
        return value
    values = numbers(value)
    real = values == values
    return value if real.all() else wrap(values, FLOAT, where_valid(real, value))


def canonical(array: pa.Array) -> pa.Array:
    """One representation for each value, for whatever groups, joins, hashes or sorts: NaN is null and −0.0 is 0.0."""
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([canonical(chunk) for chunk in array.chunks], array.type)
    if pa.types.is_list(array.type):
        return map_items(array, canonical)
    return without_nan(pc.add(array, 0.0)) if array.type == FLOAT else array


def map_items(lists: pa.Array, change: Any, large: bool = False) -> pa.Array:
    """Lists of any kind as plain or `large` lists, with `change` applied to their items."""
    offsets = np.zeros(len(lists) + 1, np.int64 if large else np.int32)
    offsets[1:] = np.cumsum(numbers(pc.list_value_length(lists).fill_null(0)))
    make = pa.LargeListArray if large else pa.ListArray
    return make.from_arrays(pa.array(offsets), change(lists.flatten()), mask=lists.is_null())


def widened(array: pa.Array) -> pa.Array:
    """Integers of fewer than 64 bits as INT, and anything else as it is."""
    if array.type == INT or not pa.types.is_integer(array.type):
        return array
    if array.null_count and array.offset % 8:
        return array.cast(INT)
    valid = array.buffers()[0].slice(array.offset // 8) if array.null_count else None
    values = pa.py_buffer(numbers(array).astype(np.int64))  # twice as quick as Arrow's cast
    return pa.Array.from_buffers(INT, len(array), [valid, values], array.null_count)


def entries_of(array: pa.DictionaryArray) -> NDArray[Any]:
    """For each row, 0 if it is null and else its index in the dictionary plus 1."""
    places = np.add(numbers(array), 1, dtype=np.min_scalar_type(len(array.dictionary)), casting="unsafe")
    return np.asarray(places if (known := present(array)) is None else places * known)


def entries_are_less(array: pa.DictionaryArray) -> bool:
    """Whether a kernel has less to read in the dictionary than in the rows.

    Slices share a dictionary. Without this test each would read all of its long texts anew.
    """
    entries, rows = array.dictionary, len(array)
    size = len(text_bytes(entries)[1]) if entries.type in (STRING, BINARY) else 0
    return len(entries) < rows and (size <= rows or size <= int(sizes(array).sum()))


def decoded(array: pa.Array) -> pa.Array:
    return values_at(array.dictionary, array.indices) if isinstance(array, pa.DictionaryArray) else array
