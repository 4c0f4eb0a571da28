"""Numbers the distinct values of text or bytes as they come, from any number of threads."""

from secrets import randbits
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine import offsets, slices
from pinqpy.engine.buffers import Codes
from pinqpy.expressions.types import BINARY, STRING
from pinqpy.expressions.types.arrays import (
    Mask,
    decoded,
    entries_are_less,
    numbers,
    present,
    sizes,
    text_bytes,
    truth,
    values_at,
)
from pinqpy.expressions.types.hashing import hash_rows

TAG_BITS = 31
"""Of a value's hash. They only say where to look: values are compared in full, so codes are exact."""
_EMPTY = -1


def is_text(kind: pa.DataType) -> bool:
    return kind in (STRING, BINARY)


class Codebook:
    """An open hash table, in which a slot holds a tag and a code. Arrow's own cannot be kept from one call to the next.

    Readers take no lock. A value is stored before a slot names it, a slot is written once, and a table or buffer that
    is outgrown stays as it was. So a reader at worst misses a new value, and an interrupted writer leaves unused codes.
    """

    def __init__(self, kind: pa.DataType, room: int = 2**31 - 1) -> None:
        """Values of more than `room` bytes in all raise an `ArrowCapacityError`."""
        self.values: pa.Array = pa.array([], kind)
        """The value of each code so far."""
        self.longest = 0
        """The most bytes in one of them."""
        self._room, self._salt, self._lock = room, randbits(64), Lock()
        self._slots: Codes = np.full(8, _EMPTY)
        self._ends, self._bytes = np.zeros(1, np.int32), np.zeros(0, np.uint8)

    def add(self, values: pa.Array) -> Codes:
        """The code of each value, or −1 for null. New values get the next codes."""
        known = present(values)
        if isinstance(values, pa.DictionaryArray) and entries_are_less(values):
            codes = np.append(self.add(values.dictionary), [-1]).take(numbers(values), mode="clip")
            return codes if known is None else np.where(known, codes, -1)
        values = decoded(values)
        if (half := len(values) // 2) and (half > slices.SLICE_ROWS or values.nbytes > slices.SLICE_BYTES):
            # The work takes several times the values' memory, and is quickest in the cache.
            return np.concatenate(slices.in_parallel(self.add, [values[:half], values[half:]]))
        tags = (hash_rows([values], len(values), self._salt) >> np.uint64(64 - TAG_BITS)).view(np.int64)
        codes = self._search(values, tags)
        if len(new := np.flatnonzero(codes < 0 if known is None else (codes < 0) & known)):
            fresh = values.take(new).dictionary_encode()
            own_tags = np.empty(len(fresh.dictionary), np.int64)
            own_tags[numbers(fresh)] = tags.take(new)
            codes[new] = self._insert(fresh.dictionary, own_tags).take(numbers(fresh))
        return codes

    def _search(self, values: pa.Array, tags: Codes) -> Codes:
        slots = self._slots
        places = _homes(tags, slots)
        codes = _probe(slots, tags, places)
        rows = np.flatnonzero(self._differ(values, codes))
        while len(rows):
            further = (places.take(rows) + 1) & (len(slots) - 1)
            codes[rows] = found = _probe(slots, tags.take(rows), further)
            places[rows] = further
            rows = rows.compress(self._differ(values.take(rows), found))
        return codes

    def _differ(self, values: pa.Array, codes: Codes) -> Mask:
        """Where a code is another value's."""
        found: Mask = codes >= 0
        if not found.any():
            return found
        at = pa.array(codes, mask=None if found.all() else ~found)
        if len(values) * self.longest > offsets.MAX_BYTES:  # many rows could share their tag with one long value
            lengths = np.diff(self._ends.take([codes, codes + 1], mode="clip"), axis=0)[0]
            at = pa.array(codes, mask=~found | (lengths != sizes(values)))
        stored = values_at(self.values, at, boundscheck=False)
        return np.asarray(found & ~truth(pc.equal(stored, values)))

    def _insert(self, distinct: pa.Array, tags: Codes) -> Codes:
        with self._lock:
            codes = self._search(distinct, tags)  # another thread may have come first
            new, first = np.flatnonzero(codes < 0), len(self.values)
            codes[new] = np.arange(first, first + len(new))
            self._store(distinct if len(new) == len(distinct) else distinct.take(new))
            if 3 * len(self.values) > len(self._slots):
                slots = np.full(1 << (4 * len(self.values)).bit_length(), _EMPTY)
                _place(slots, self._slots.compress(self._slots != _EMPTY))
                self._slots = slots
            _place(self._slots, tags.take(new) << 32 | codes.take(new))
            return codes

    def _store(self, values: pa.Array) -> None:
        (ends, text), count = text_bytes(values), len(self.values)
        used = int(self._ends[count])
        if used + len(text) > self._room:
            raise pa.ArrowCapacityError("a codebook is full.")
        self._bytes = written(self._bytes, used, text)
        self._ends = written(self._ends, count + 1, ends[1:] - ends[0] + used)
        self.longest = int(np.diff(ends).max(initial=self.longest))
        buffers = [None, pa.py_buffer(self._ends), pa.py_buffer(self._bytes)]
        self.values = pa.Array.from_buffers(values.type, count + len(values), buffers)


def _homes(tags: Codes, slots: Codes) -> Codes:
    return tags * len(slots) >> TAG_BITS


def _probe(slots: Codes, tags: Codes, places: Codes) -> Codes:
    """Moves each of `places` on to a slot that has its tag or is empty, and gives the code there or −1."""
    entries = slots.take(places, mode="clip")
    rows = np.flatnonzero((entries >> 32 != tags) & (entries != _EMPTY))
    while len(rows):
        places[rows] = further = (places.take(rows) + 1) & (len(slots) - 1)
        entries[rows] = found = slots.take(further, mode="clip")
        rows = rows.compress((found >> 32 != tags.take(rows)) & (found != _EMPTY))
    return entries.astype(np.int32).astype(np.int64)


def _place(slots: Codes, entries: Codes) -> None:
    """Puts each entry in the first empty slot from its home."""
    places = _homes(entries >> 32, slots)
    while len(entries):
        free = slots.take(places) == _EMPTY
        slots[places.compress(free)] = entries.compress(free)
        lost = slots.take(places) != entries
        entries, places = entries.compress(lost), (places.compress(lost) + 1) & (len(slots) - 1)


def written(buffer: NDArray[Any], start: int, items: NDArray[Any]) -> NDArray[Any]:
    """`buffer` with `items` from `start`, or a longer copy if they do not fit."""
    if (stop := start + len(items)) > len(buffer):
        buffer, old = np.empty(2 * stop, buffer.dtype), buffer
        buffer[:start] = old[:start]
    buffer[start:stop] = items
    return buffer
