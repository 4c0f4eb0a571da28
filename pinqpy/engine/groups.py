"""From values to their positions among keys, with tables that are built once and then used for every slice."""

import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes, address, valued
from pinqpy.engine.codebook import Codebook, is_text
from pinqpy.expressions.types.arrays import decoded, numbers
from pinqpy.plan.totals import Groups

_FEW = 2**13


class GroupCoder:
    """Gives each row the position of its group, or `size` if it is in none."""

    def __init__(self, groups: Groups) -> None:
        self.size = len(groups)
        self._lookups = [Lookup(keys) for keys in groups.keys]
        # Listed combinations: a pair of codes is looked up among the keys' own pairs, a column at a time.
        self._pairs: list[Lookup] = []
        if not groups.crossed and len(groups.keys) > 1:
            codes = self._lookups[0].find(groups.keys[0])
            for lookup, keys in zip(self._lookups[1:], groups.keys[1:], strict=True):
                pairs = pa.array(codes * (self.size + 1) + lookup.find(keys))
                self._pairs.append(Lookup(pairs))
                codes = self._pairs[-1].find(pairs)

    def codes(self, columns: Sequence[pa.Array], at: Codes | None = None) -> Codes:
        """`columns` has an array for each of the groups' expressions, at least one. `at` picks rows of them."""
        codes, *others = (lookup.find(column, at) for lookup, column in zip(self._lookups, columns, strict=True))
        if self._pairs:
            for pairs, other in zip(self._pairs, others, strict=True):
                codes = pairs.find(pa.array(codes * (self.size + 1) + other))
        elif others:
            outside = codes == self._lookups[0].size
            for lookup, other in zip(self._lookups[1:], others, strict=True):
                codes = codes * lookup.size
                codes += other
                outside |= other == lookup.size
            codes[outside] = self.size
        return codes


class Lookup:
    """Finds the first position of each value among `keys`, or `size` if it is not there. Null equals null."""

    def __init__(self, keys: pa.Array, often: bool = False) -> None:
        """With `often`, many slices are sure to come."""
        keys = decoded(keys)
        self.size = len(keys)
        self._keys = keys
        known = valued(keys)
        self._null = self.size if known is None else int(known.argmin())
        self._dictionaries: dict[tuple[int, ...], tuple[pa.Array, Codes]] = {}
        self._text_uses = often * (slices.THREADS + 1)
        self._table: _Range | _HashTable | None = None
        if pa.types.is_primitive(keys.type):
            positions = np.arange(self.size) if known is None else known.nonzero()[0]
            bits = _bits(keys, None if known is None else positions)
            dense = not len(bits) or int(bits.max()) - int(bits.min()) < max(8 * len(bits), 2**14)
            self._table = (_Range if dense else _HashTable)(bits, positions, self.size)

    def find(self, values: pa.Array, at: Codes | None = None) -> Codes:
        """The position of each value, or of those at the rows `at`. The result may be a view: don't write to it."""
        if isinstance(values, pa.DictionaryArray):
            indices = numbers(values) if at is None else numbers(values).take(at, mode="clip")
            codes: Codes = self._of_dictionary(values.dictionary).take(indices, mode="clip")
        elif self._table is not None:
            codes = self._table.find(_bits(values, at))
        else:
            codes = self._of_text(values if at is None else values.take(at))
        if (known := valued(values)) is not None:
            codes = codes.copy()
            codes[(~known if at is None else ~known.take(at)).nonzero()[0]] = self._null
        return codes

    def _of_text(self, values: pa.Array) -> Codes:
        """Arrow hashes all the keys in every call. That is quickest for one dictionary, but not for each slice."""
        self._text_uses += 1
        if self.size <= _FEW or self._text_uses <= slices.THREADS + 1 or not is_text(self._keys.type):
            return np.array(numbers(pc.index_in(values, self._keys).fill_null(self.size)), np.int64)
        book, positions = self._book
        return positions[book.find(values)]

    @cached_property
    def _book(self) -> tuple[Codebook, Codes]:
        """The keys, and the first position of each one's code. The last is for the code −1."""
        book, positions = Codebook(self._keys.type), np.full(self.size + 1, self.size)
        np.minimum.at(positions, book.add(self._keys), np.arange(self.size))
        positions[-1] = self.size
        return book, positions

    def _of_dictionary(self, dictionary: pa.Array) -> Codes:
        key = address(dictionary)
        if (entry := self._dictionaries.get(key)) is None:
            if len(self._dictionaries) >= 16:
                self._dictionaries.clear()
            # The entry keeps the dictionary alive, so no other can take its address.
            entry = self._dictionaries[key] = dictionary, np.append(self.find(dictionary), [self.size])
        return entry[1]


def _bits(values: pa.Array, at: Codes | None) -> Codes:
    """Integers that are equal exactly when the values are. Adding zero turns −0.0 into 0.0."""
    stored: NDArray[Any] = numbers(values) if at is None else numbers(values).take(at, mode="clip")
    return (stored + 0.0).view(np.int64) if stored.dtype.kind == "f" else stored.astype(np.int64, copy=False)


class _Range:
    """Keys that are close together index a table, or are their own positions."""

    def __init__(self, keys: Codes, positions: Codes, missing: int) -> None:
        self._low = keys.min() if len(keys) else np.int64(0)
        self._span = int(keys.max() - self._low) + 1 if len(keys) else 0
        self._positions: Codes | None = None
        if self._span != missing or not np.array_equal(keys - self._low, positions) or len(keys) != missing:
            self._positions = np.full(self._span + 1, missing)
            np.minimum.at(self._positions, keys - self._low, positions)

    def find(self, values: Codes) -> Codes:
        # Unsigned, a value below the lowest key wraps round to above the highest.
        offsets = (values - self._low if self._low else values).view(np.uint64)
        if offsets.max(initial=0) > self._span:
            offsets = np.minimum(offsets, np.uint64(self._span))
        codes = offsets.view(np.int64)
        return codes if self._positions is None else self._positions.take(codes, mode="clip")


class _HashTable:
    """A slot holds one key. The few keys that lose their slot go to a smaller table, and so on."""

    def __init__(self, keys: Codes, positions: Codes, missing: int) -> None:
        bits = len(keys).bit_length() + (3 if len(keys) < 2**17 else 1)
        self._shift = np.uint64(64 - bits)
        # With a random odd factor, two keys share a slot with probability at most 2 / slots (multiply-shift hashing).
        self._factor = np.uint64(secrets.randbits(64) | 1)
        self._keys, self._positions = np.append(keys, [0]), np.append(positions, [missing])
        self._owners = np.full(2**bits, len(keys), np.min_scalar_type(len(keys)))
        slots = self._slots(keys)
        np.minimum.at(self._owners, slots, np.arange(len(keys), dtype=self._owners.dtype))
        self._in_order = len(keys) == missing
        lost = keys[self._owners[slots]] != keys
        self._next = _HashTable(keys[lost], positions[lost], missing) if lost.any() else None

    def _slots(self, values: Codes) -> Codes:
        slots = values.view(np.uint64) * self._factor
        slots >>= self._shift
        return slots.view(np.int64)

    def find(self, values: Codes) -> Codes:
        nobody = len(self._keys) - 1
        owners = self._owners.take(self._slots(values), mode="clip").astype(np.int64)
        others = ((self._keys.take(owners, mode="clip") != values) & (owners != nobody)).nonzero()[0]
        codes = owners if self._in_order else self._positions.take(owners, mode="clip")
        if len(others):
            codes[others] = self._positions[nobody] if self._next is None else self._next.find(values[others])
        return codes
