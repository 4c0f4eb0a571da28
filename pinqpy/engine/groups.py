"""From values to their positions among keys, with tables that are built once and then used for every slice."""

from collections.abc import Sequence
from dataclasses import replace
from secrets import randbits
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.engine.buffers import Codes, address, is_integral, signed_type, valued
from pinqpy.engine.operators.index import Index
from pinqpy.expressions.types import matching
from pinqpy.expressions.types.arrays import canonical, chosen, decoded, entries_of, numbers, taken, widened
from pinqpy.expressions.types.hashing import slots_of
from pinqpy.plan.totals import Groups

_FEW = 2**13


class GroupCoder:
    """Gives each row the position of its group, or `size` if it is in none."""

    def __init__(self, groups: Groups) -> None:
        self.size, self.keeps_rest = len(groups) - groups.rest, groups.rest
        self._lookups = [Lookup(keys) for keys in groups.keys]
        self._shape = groups.shape
        # Listed combinations: a pair of codes is looked up among the keys' own pairs, a column at a time.
        self._pairs: list[Lookup] = []
        self._base = signed_type((self.size + 1) ** 2).type(self.size + 1) if not groups.crossed else 0
        if not groups.crossed and len(groups.keys) > 1:
            codes = self._lookups[0].find(groups.keys[0])
            for lookup, keys in zip(self._lookups[1:], groups.keys[1:], strict=True):
                pairs = pa.array(codes * (self.size + 1) + lookup.find(keys))
                self._pairs.append(Lookup(pairs))
                codes = self._pairs[-1].find(pairs)

    def codes(self, columns: Sequence[pa.Array], at: Codes | None = None) -> Codes:
        """`columns` has an array for each of the groups' expressions, at least one. `at` picks rows of them."""
        return self.narrow_codes(columns, at).astype(np.int64, copy=False)

    def narrow_codes(self, columns: Sequence[pa.Array], at: Codes | None = None) -> NDArray[Any]:
        """The same, in any type of integer."""
        codes, *others = (lookup.narrow(column, at) for lookup, column in zip(self._lookups, columns, strict=True))
        if self._pairs:
            for pairs, other in zip(self._pairs, others, strict=True):
                codes = pairs.narrow(pa.array(codes * self._base + other))
        elif others:
            parts = list(zip(self._shape, [codes, *others], strict=True))
            kind = signed_type(self.size, *self._shape)
            for size, other in parts[1:]:  # only the code of a row in no group can wrap around
                codes = codes.astype(kind, copy=False) * kind.type(size)
                codes += other.astype(kind, copy=False)
            for size, own in parts:
                if own.max(initial=0) == size:
                    codes = chosen(own < size, codes, kind.type(self.size))
        return codes


class PooledCoder(GroupCoder):
    """For `pooled` groups."""

    def __init__(self, groups: Groups) -> None:
        self.size, self.keeps_rest = 1, groups.rest
        self._apart = GroupCoder(replace(groups, pooled=False))

    def narrow_codes(self, columns: Sequence[pa.Array], at: Codes | None = None) -> NDArray[Any]:
        return np.asarray(self._apart.narrow_codes(columns, at) == self._apart.size).view(np.int8)


class Lookup:
    """Finds the first position of each value among `keys`, or `size` if it is not there. Null equals null."""

    def __init__(self, keys: pa.Array) -> None:
        keys = decoded(keys)
        self.size = len(keys)
        self._keys = keys
        known = valued(keys)
        self._null = self.size if known is None else int(known.argmin())
        self._dictionaries: dict[tuple[int, ...], tuple[pa.Array, Codes]] = {}
        self._range = None
        if is_integral(keys.type):
            positions = np.arange(self.size) if known is None else known.nonzero()[0]
            values = numbers(keys).astype(np.int64)[positions]
            if not len(values) or int(values.max()) - int(values.min()) < max(8 * len(values), 2**18):
                self._range = _Range(values, positions, self.size)

    def find(self, values: pa.Array, at: Codes | None = None, once: bool = False) -> Codes:
        """The position of each value, or of those at the rows `at`. The result may be a view: don't write to it."""
        return self.narrow(values, at, once).astype(np.int64, copy=False)

    def narrow(self, values: pa.Array, at: Codes | None = None, once: bool = False) -> NDArray[Any]:
        """The same, in any signed type that holds `size`."""
        if isinstance(values, pa.DictionaryArray):
            positions = self._of_dictionary(values.dictionary)
            positions, places = (
                (positions, entries_of(values)) if values.null_count else (positions[1:], numbers(values))
            )
            return taken(positions, places if at is None else taken(places, at))
        if self._range is not None:
            codes = self._range.find(numbers(values) if at is None else taken(numbers(values), at))
        elif (once or self.size <= _FEW) and not pa.types.is_primitive(values.type):  # Arrow hashes the keys each time
            found = self._listed.positions(values if at is None else values.take(at))
            codes = numbers(found.fill_null(self.size))
        else:
            picked = canonical(widened(values if at is None else values.take(at)))
            codes = self._guessed(picked) if is_integral(values.type) else self._searched(picked)
        if (known := valued(values)) is None:
            return codes
        return chosen(known if at is None else taken(known, at), codes, codes.dtype.type(self._null))

    def _searched(self, values: pa.Array) -> Codes:
        index, positions = self._index
        return taken(positions, index.find([values], len(values)) + 1)

    def _guessed(self, values: pa.Array) -> Codes:
        """One look and one comparison settle most integers. A value whose slot has another key is searched for."""
        salt, table, keys = self._guesses
        codes = taken(table, slots_of([values], len(values), salt, len(table).bit_length() - 1)).astype(np.int64)
        others = np.flatnonzero((taken(keys, codes) != numbers(values)) & (codes < self.size))
        codes[others] = self._searched(values.take(others))
        return codes

    @cached_property
    def _listed(self) -> matching.KeyList:
        return matching.KeyList(self._keys)

    @cached_property
    def _guesses(self) -> tuple[int, NDArray[np.int32], Codes]:
        """A salt, the position of the first key in each slot, and the key at each position."""
        salt, bits, known = randbits(64), min(8 * self.size, 2 * self.size + 2**20).bit_length(), valued(self._keys)
        table, at = np.full(2**bits, self.size, np.int32), np.arange(self.size, dtype=np.int32)
        slots, kept = slots_of([self._keys], self.size, salt, bits), slice(None) if known is None else known
        np.minimum.at(table, slots[kept], at[kept])
        return salt, table, np.append(numbers(self._keys), [0])

    @cached_property
    def _index(self) -> tuple[Index, Codes]:
        """The keys, and the first position of each one's code. The code −1 comes first."""
        index = Index(pa.table([canonical(self._keys)], ["key"]))
        positions = np.full(len(index) + 1, self.size)
        np.minimum.at(positions[1:], index.codes, np.arange(self.size))
        return index, positions

    def _of_dictionary(self, dictionary: pa.Array) -> Codes:
        key = address(dictionary)
        if (entry := self._dictionaries.get(key)) is None:
            if len(self._dictionaries) >= 16:
                self._dictionaries.clear()
            # The entry keeps the dictionary alive, so no other can take its address.
            positions = self.find(dictionary, once=not self._dictionaries)
            entry = self._dictionaries[key] = (
                dictionary,
                np.append([self._null], positions).astype(signed_type(self.size)),
            )
        return entry[1]


class _Range:
    """Keys that are close together index a table, or are their own positions."""

    def __init__(self, keys: Codes, positions: Codes, missing: int) -> None:
        self._low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, -1)
        self._span, self._missing = high - self._low + 1, missing
        self._kind = signed_type(self._low, high, self._span, missing)
        self._positions: NDArray[Any] | None = None
        if self._span != len(keys) or not np.array_equal(keys - self._low, positions):
            table = np.full(self._span + 1, missing)
            np.minimum.at(table, keys - self._low, positions)
            self._positions = table.astype(signed_type(missing))

    def find(self, values: NDArray[Any]) -> NDArray[Any]:
        values = values.astype(kind := np.result_type(values, self._kind), copy=False)
        # Unsigned, a value below the lowest key wraps round to above the highest.
        offsets = (values - kind.type(self._low) if self._low else values).view(f"u{kind.itemsize}")
        if (most := offsets.max(initial=0)) > self._span:
            offsets = offsets.clip(offsets.dtype.type(0), offsets.dtype.type(self._span))
        codes = offsets.view(kind)
        if self._positions is not None:
            return taken(self._positions, codes)
        is_plain = most < self._span or self._span == self._missing
        return codes if is_plain else chosen(codes < self._span, codes, kind.type(self._missing))
