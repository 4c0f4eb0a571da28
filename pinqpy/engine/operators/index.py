"""Numbers the distinct keys of a table, and finds other rows' keys among them. Null equals null."""

from dataclasses import replace
from functools import partial
from secrets import randbits
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.engine.operators.blocks import Rows, in_blocks, pick, shares_dictionary, table_of
from pinqpy.engine.operators.digits import Digit, addresses, digits_of
from pinqpy.engine.operators.store import Store, batches
from pinqpy.engine.owners import Owners
from pinqpy.engine.slices import PERSON
from pinqpy.expressions.types import matching
from pinqpy.expressions.types.arrays import (
    Mask,
    decoded,
    entries_are_less,
    in_pieces,
    numbers,
    sizes,
    taken,
    truth,
    values_at,
)
from pinqpy.expressions.types.hashing import slots_of

_CACHED_SLOTS = 2**22
"""A table of this many slots stays in the processor's last cache."""


class Index:
    """A cascade of tables. A slot belongs to one key, and the keys that lose their slot go on to the next table.

    Keys are compared by value, so codes are exact. Which key gets which code is arbitrary, and must not reach a result.
    """

    codes: Rows
    """The code of each row, from 0 to the number of keys."""
    rows: Rows
    """A row with each code."""

    def __init__(self, keys: pa.Table) -> None:
        self._levels = [level := _Level(keys, _digits(keys))]
        self.codes, self.rows = level.fill(keys, 0)
        self._winners = [self.rows]
        lost = pending = np.flatnonzero(self.codes < 0) if level.checked else np.empty(0, np.intp)
        while len(pending):
            keys = pick(keys, lost)
            self._levels.append(level := _Level(keys, None))
            codes, rows = level.fill(keys, len(self.rows))
            self._winners.append(pending[rows])
            self.codes[pending], self.rows = codes, np.concatenate(self._winners)
            lost = np.flatnonzero(codes < 0)
            pending = pending[lost]

    def __len__(self) -> int:
        return len(self.rows)

    def pick(self, table: pa.Table) -> pa.Table:
        """A row for each code, from a table whose rows line up with the keys."""
        if not table.num_columns:
            return table_of({}, len(self))
        return pa.concat_tables(pick(table, rows) for rows in self._winners)

    def find_all(self, keys: pa.Table) -> Rows:
        return np.concatenate(in_blocks(keys, lambda block, rows: self.find(block, rows.stop - rows.start)))

    def find(self, keys: list[pa.Array], length: int, depth: int = 0) -> Rows:
        """The code of each key, or −1."""
        if depth == len(self._levels):
            return np.full(length, -1)
        level = self._levels[depth]
        codes = taken(level.table, slots := level.slots(keys, length))
        if level.is_sparse:
            codes[~level.has(slots)] = -1
        if len(lost := level.strangers(keys, codes)):
            codes[lost] = self.find([key.take(lost) for key in keys], len(lost), depth + 1)
        return codes

    def search(self, keys: list[pa.Array], length: int, mask: Mask | None) -> tuple[Rows, Rows]:
        """The rows of `mask` whose keys are there, in order, and their codes."""
        level = self._levels[0]
        slots = level.slots(keys, length)
        if len(level.table) < _CACHED_SLOTS // 4:
            rows, codes = _found(taken(level.table, slots), mask)
        else:
            used = level.has(slots)
            rows = np.flatnonzero(used if mask is None else used & mask)
            codes = taken(level.table, taken(slots, rows))
        if level.checked and len(lost := np.flatnonzero(level.differs(keys, rows, codes))):
            codes[lost] = self.find([key.take(rows.take(lost)) for key in keys], len(lost), 1)
            found, codes = _found(codes)
            rows = rows.take(found)
        return rows, codes

    def rows_of(self, codes: Rows) -> Rows:
        """Within a table, codes follow the order of the rows."""
        return codes if len(self._winners[0]) == len(self.codes) else taken(self.rows, codes)


def _found(codes: Rows, mask: Mask | None = None) -> tuple[Rows, Rows]:
    """The places in `mask` that have a code, and their codes."""
    found = codes >= 0 if mask is None else (codes >= 0) & mask
    return (np.arange(len(codes)), codes) if found.all() else (rows := found.nonzero()[0], taken(codes, rows))


def _digits(keys: pa.Table) -> list[Digit] | None:
    """The columns that address a table directly, if they are all there is or tell most rows apart."""
    if not len(keys) or not all(pa.types.is_primitive(kind) for kind in keys.schema.types):
        return None
    room = max(4 * len(keys), min(256 * len(keys), 2 * _CACHED_SLOTS))
    digits, size = [], 1
    for digit in sorted(digits_of(keys), key=lambda digit: -digit.base):
        if size * digit.base <= room:
            digits.append(digit)
            size *= digit.base
    if len(digits) == 1:  # other rows' keys often run a little higher, and would all have to be clamped
        digits = [replace(digits[0], base=size + size // 16)]
    return digits if len(digits) == keys.num_columns or 4 * size > len(keys) else None


class _Level:
    """One table of codes, addressed by digits or else by a hash."""

    def __init__(self, keys: pa.Table, digits: list[Digit] | None) -> None:
        self._digits, self._salt = digits, randbits(64)
        self.checked = sorted(set(range(keys.num_columns)) - {digit.column for digit in digits or ()})
        """The columns whose value the slot does not settle."""
        if digits is None:
            size = 1 << min(8 * len(keys), max(_CACHED_SLOTS - 1, len(keys) // 4)).bit_length()
        else:
            size = int(np.prod([digit.base for digit in digits]))
        self.is_sparse = size >= max(_CACHED_SLOTS // 4, 16 * len(keys))
        """Then clearing the table would be most of the work. Its free slots hold anything, and only `has` tells."""
        kind = np.int32 if max(size, 2 * len(keys)) < 2**31 else np.int64
        self.table: Rows = np.empty(size, kind) if self.is_sparse else np.full(size, -1, kind)

    @cached_property
    def used(self) -> NDArray[np.uint8]:
        """A bit for each slot that has a key. A miss reads only this, which stays in the cache."""
        return np.packbits(self.table >= 0, bitorder="little")

    def has(self, slots: Rows) -> Mask:
        bits: NDArray[np.uint8] = taken(self.used, slots >> 3) >> (slots.astype(np.uint8) & 7) & 1
        return bits.view(np.bool_)

    def slots(self, keys: list[pa.Array], length: int) -> NDArray[Any]:
        if self._digits is None:
            return slots_of(keys, length, self._salt, len(self.table).bit_length() - 1)
        if len(self._digits) == 1:
            return self._digits[0].places(keys[self._digits[0].column])
        return addresses(self._digits, keys, length)

    def fill(self, keys: pa.Table, first: int) -> tuple[Rows, Rows]:
        """Number the keys that win a slot, from `first`. Gives each row's code or −1, and a row with each code."""
        codes = np.empty(len(keys), self.table.dtype)

        def claim(block: list[pa.Array], rows: slice) -> None:
            # Threads race for a slot, and any winner will do.
            codes[rows] = slots = self.slots(block, rows.stop - rows.start)
            self.table[slots] = np.arange(rows.start, rows.stop, dtype=codes.dtype)

        def look_up(block: list[pa.Array], rows: slice) -> None:
            codes[rows] = own = taken(self.table, codes[rows])
            codes[rows][self.strangers(block, own)] = -1

        in_blocks(keys, claim)
        if self.is_sparse:
            used = np.zeros(len(self.table), np.bool_)
            used[codes] = True
            self.used = np.packbits(used, bitorder="little")
        if self.is_sparse and np.count_nonzero(used) == len(keys):
            winners = np.arange(len(keys))
        elif len(self.table) < 2 * len(keys):
            winners = np.sort(self.table.compress(self.table >= 0))
        else:
            winners = np.flatnonzero(taken(self.table, codes) == np.arange(len(keys), dtype=codes.dtype))
        if first + len(winners) > np.iinfo(codes.dtype).max:
            self.table, codes = self.table.astype(np.int64), codes.astype(np.int64)
        self._first = first
        self._owners = [Store(key) for key in pick(keys.select(self.checked), winners).columns]
        if not first and len(winners) == len(keys):  # each row is its own code, as the table says already
            return winners.astype(codes.dtype), winners
        self.table[taken(codes, winners)] = np.arange(first, first + len(winners), dtype=codes.dtype)
        in_blocks(keys, look_up)
        return codes, winners

    def strangers(self, keys: list[pa.Array], codes: Rows) -> Rows:
        """The rows whose slot, which gave them these codes, belongs to another key."""
        if not self.checked:
            return np.empty(0, np.intp)
        rows, codes = _found(codes)
        return rows.take(np.flatnonzero(self.differs(keys, rows, codes)))

    def differs(self, keys: list[pa.Array], rows: Rows, codes: Rows) -> Mask:
        """Whether each of `rows`, which ascend, has another key than its code stands for."""
        owners, differs = pa.array(codes - self._first if self._first else codes), np.zeros(len(rows), np.bool_)
        for key, values in zip((keys[column] for column in self.checked), self._owners, strict=True):
            own = decoded(key if len(rows) == len(key) else values_at(key, rows, boundscheck=False))
            if len(rows) and values.is_long:
                differs |= in_pieces(partial(_differ_from_long, values), own, numbers(owners))
            elif len(rows):
                for part in batches(len(rows), values.most_rows):
                    differs[part] |= _differ(own[part], values.take(owners[part]))
        return differs


def _differ_from_long(keys: Store, own: pa.Array, owners: Rows) -> NDArray[np.bool_]:
    """It copies no more of `keys` than `own` holds. A server's slot prices the values that are sought, and one
    person's rows can be many short ones that land on a long key."""
    differs: NDArray[np.bool_] = keys.sizes.take(owners) != sizes(own)
    alike = np.flatnonzero(~differs)
    used, places = np.unique(owners.take(alike), return_inverse=True)
    differs[alike] = _differ(own.take(alike), values_at(keys.take(used), places))
    return differs


def _differ(left: pa.Array, right: pa.Array) -> NDArray[np.bool_]:
    if pa.types.is_list(left.type):
        return _lists_differ(left, right)
    differs = pc.not_equal(left, right) if left.type != pa.null() else pa.nulls(len(left), pa.bool_())
    if differs.null_count:
        differs = pc.coalesce(differs, pc.xor(left.is_null(), right.is_null()))
    return np.asarray(truth(differs))


def _lists_differ(left: pa.Array, right: pa.Array) -> NDArray[np.bool_]:
    differs = _differ(pc.list_value_length(left), pc.list_value_length(right))
    alike = np.flatnonzero(~differs)
    left, right = left.take(alike), right.take(alike)
    lengths = numbers(pc.list_value_length(left).fill_null(0))
    differs[np.repeat(alike, lengths)[_differ(left.flatten(), right.flatten())]] = True
    return differs


class Runs(Index):
    """For integers in ascending order, which need no table."""

    def __init__(self, keys: NDArray[np.integer]) -> None:
        self.owners = Owners.of(keys - keys[:1])
        self.rows, self._winners, self._codes = self.owners.starts, [self.owners.starts], list[Rows]()

    @property
    def codes(self) -> Rows:  # type: ignore[override]
        if not self._codes:  # before Python 3.12, a cached property has one lock for all objects
            self._codes.append(self.owners.by_row(np.arange(len(self.rows))))
        return self._codes[0]


def number(keys: pa.Table) -> Index:
    """An index for its codes alone: it cannot find other rows."""
    if keys.column_names == [PERSON] and keys.column(0).num_chunks == 1:
        people = numbers(keys.column(0).chunk(0))
        if (people[1:] >= people[:-1]).all():
            return Runs(people)
    return Index(as_integers(keys))


def as_integers(keys: pa.Table) -> pa.Table:
    """With its indices in place of each column that has one dictionary, where they tell these rows' values apart."""
    for position, key in enumerate(keys.columns):
        if pa.types.is_dictionary(key.type) and shares_dictionary(key) and _uses_distinct_entries(key):
            keys = keys.set_column(position, "index", pa.chunked_array([chunk.indices for chunk in key.chunks]))
    return keys


def has_distinct_entries(key: pa.ChunkedArray) -> bool:
    """Of a column with one dictionary. It is False too where that is more to read than the rows."""
    values = key.chunk(0).dictionary
    is_less = entries_are_less(key.chunk(0)) if key.num_chunks == 1 else len(values) <= len(key)
    return is_less and _count_distinct(values) == len(values)


def _uses_distinct_entries(key: pa.ChunkedArray) -> bool:
    if key.num_chunks > 1 or entries_are_less(rows := key.chunk(0)):
        return has_distinct_entries(key)
    used = rows.dictionary.take(rows.indices.unique().drop_null())
    return not used.null_count and _count_distinct(used) == len(used)


def _count_distinct(values: pa.Array) -> int:
    """Arrow is quicker to start, and slower to finish."""
    return len(matching.distinct(values) if len(values) < 2**13 else Index(pa.table([values], ["value"])))


def count_codes(codes: Rows, size: int) -> NDArray[np.int64]:
    counts = np.zeros(size, np.int64)
    np.add.at(counts, codes, 1)  # unlike bincount, it does not copy 32-bit codes
    return counts


def rows_by_code(codes: Rows) -> Rows:
    """The positions of `codes` in ascending order. Sorting packed words is far quicker than argsort."""
    if len(codes) > 2**32 or codes.max(initial=0) >= 2**31:
        return np.argsort(codes)
    packed = codes.astype(np.int64) << 32 | np.arange(len(codes))
    packed.sort()
    packed &= 2**32 - 1
    return packed
