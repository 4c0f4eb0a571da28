"""Salted 64-bit hashes of values. They depend on no encoding: not on chunks, offsets or dictionary codes."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.expressions.types.arrays import chosen, decoded, entries_are_less, in_pieces, numbers, present

Hashes = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SHORT = 64
"""Strings of up to this many bytes are all padded to one width."""


def hash_rows(columns: Iterable[pa.Array], length: int, salt: int) -> Hashes:
    hashes = np.full(length, salt, np.uint64)
    for column in columns:
        hashes += _word(column, salt)
        _mix(hashes)
    return hashes


def slots_of(columns: Sequence[pa.Array], length: int, salt: int, bits: int) -> NDArray[np.int64]:
    """A place for each row in a table of 2**bits slots. One column needs no mixing: multiply-shift is universal."""
    slots = _word(columns[0], salt) * np.uint64(salt | 1) if len(columns) == 1 else hash_rows(columns, length, salt)
    slots >>= np.uint64(64 - bits)
    return slots.view(np.int64)


def rehash(hashes: Hashes, counters: NDArray[np.integer]) -> Hashes:
    """An unrelated hash for each pair of a hash and a small number, as in the SplitMix64 generator."""
    return _mix(hashes + (counters.astype(np.uint64) + 1) * _GOLDEN)


def _mix(words: Hashes) -> Hashes:
    """SplitMix64's finaliser, in place. It is one-to-one, and leaves zero as it is."""
    words ^= (shifted := words >> 30)
    words *= 0xBF58476D1CE4E5B9
    words ^= np.right_shift(words, 27, out=shifted)
    words *= 0x94D049BB133111EB
    words ^= np.right_shift(words, 31, out=shifted)
    return words


def _constants(count: int, salt: int) -> Hashes:
    return rehash(np.full(count, salt, np.uint64), np.arange(count)) | np.uint64(1)


def _word(column: pa.Array, salt: int) -> Hashes:
    """One word for each value, which another value shares only by chance."""
    if column.null_count == len(column):
        words = np.zeros(len(column), np.uint64)
    elif pa.types.is_dictionary(column.type) and entries_are_less(column):
        words = _word(column.dictionary, salt).take(numbers(column.indices), mode="clip")
    elif pa.types.is_dictionary(column.type):
        return _word(decoded(column), salt)
    elif pa.types.is_floating(column.type):
        words = numbers(column).view(np.uint64)
    elif pa.types.is_primitive(column.type):
        words = numbers(column).astype(np.int64, copy=False).view(np.uint64)
    elif pa.types.is_nested(column.type):
        words = _hash_lists(column, salt)
    else:
        words = in_pieces(lambda own: _hash_bytes(own, salt), column)
    known = present(column)
    return words if known is None else chosen(known, words, _constants(1, salt))


def _hash_lists(lists: pa.Array, salt: int) -> Hashes:
    lengths = numbers(pc.list_value_length(lists).fill_null(0))
    items, ends = lists.flatten(), np.cumsum(lengths)
    positions = np.arange(len(items)) - np.repeat(ends - lengths, lengths)
    running = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(rehash(hash_rows([items], len(items), salt), positions), out=running[1:])
    return np.diff(running.take(ends), prepend=np.uint64(0))


def _hash_bytes(column: pa.Array, salt: int) -> Hashes:
    """Pads the strings with zeros into a matrix of words, to which padding adds nothing."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int32)
    bounds = bounds[column.offset : column.offset + len(column) + 1].astype(np.int64)
    starts, lengths = bounds[:-1] - bounds[0], np.diff(bounds)
    longest = int(lengths.max())
    text = np.concatenate([np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], np.zeros(longest + 8, "u1")])
    hashes = lengths.view(np.uint64) * _GOLDEN
    while longest:
        # Long strings go with those of at least half their length, so that padding at most doubles the work.
        shortest = longest // 2 if longest > _SHORT else 0
        chosen = (lengths > shortest) & (lengths <= longest)
        rows = slice(None) if chosen.all() else np.flatnonzero(chosen)
        width = -(-longest // 8) * 8
        if (lengths == width).all():  # as UUIDs are, the text is that matrix already
            words = text[: width * len(column)].view(np.uint64).reshape(len(column), -1)
        else:
            words = _windows(text, starts[rows], width)
            words &= _windows(np.repeat(np.array([255, 0], np.uint8), width), width - lengths[rows], width)
        words *= salt | 1
        hashes[rows] += _mix(words) @ _constants(width // 8, salt)
        longest = int(lengths.max(where=lengths <= shortest, initial=0)) if shortest else 0
    return hashes


def _windows(text: NDArray[np.uint8], starts: NDArray[np.int64], width: int) -> Hashes:
    """The `width` bytes from each start, as a row of words."""
    if width >= 2**31:  # numpy has no item so large, and an array has room for only one such string
        return text[None, starts[0] : starts[0] + width].copy().view(np.uint64)
    windows = np.ndarray(len(text) - width + 1, f"V{width}", text, strides=(1,))
    return windows[starts].view(np.uint64).reshape(len(starts), -1)
