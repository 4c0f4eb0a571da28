"""Each person's rows by key. One pass makes them, and they answer partition selection and every count after it."""

from dataclasses import dataclass
from functools import lru_cache
from math import isqrt, prod
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine.buffers import (
    DENSE,
    Codes,
    address,
    counted,
    lengths_of,
    narrowed,
    rows_of_runs,
    starts_of,
    sums_from,
)
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.operators.blocks import in_blocks, shares_dictionary, wide
from pinqpy.engine.operators.index import has_distinct_entries, number
from pinqpy.engine.operators.ordering import Shuffle, first_of_runs
from pinqpy.engine.operators.store import Store
from pinqpy.engine.owners import Owners, sort
from pinqpy.engine.slices import PERSON, whole
from pinqpy.expressions.types.arrays import numbers, taken
from pinqpy.integers import every_position
from pinqpy.plan.totals import FIXED_POINT

Listed = tuple[pa.Array, NDArray[np.integer]]
Known = dict[object, Any]
"""The lists and `Keys` of other slices of the same columns. It keeps them alive, so no other takes an id or address."""

_REPEATS = 16
"""Keys are crossed while there are so many rows for each combination."""


class Keys:
    """Distinct keys, not all of which need occur. Slices share them where they can, and so look them up once."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self._groups = table, dict[GroupCoder, NDArray[Any]]()
        self._stores: dict[str, Store] = {}

    def take(self, codes: NDArray[Any]) -> dict[str, pa.ChunkedArray]:
        self._stores = self._stores or {name: Store(self.table[name], coded=True) for name in self.table.column_names}
        return {name: store.take_all(codes) for name, store in self._stores.items()}

    def groups(self, coder: GroupCoder) -> NDArray[Any]:
        if coder not in self._groups:
            groups = np.concatenate(in_blocks(self.table, lambda block, _: coder.codes(block)))
            self._groups[coder] = groups.astype(np.min_scalar_type(coder.size))
        return self._groups[coder]


@dataclass(frozen=True)
class Pairs:
    """The distinct pairs of person and key among all the rows of some people, by person."""

    keys: Keys
    codes: NDArray[Any]
    """The position of each pair's key."""
    rows: NDArray[Any]
    """The number of each pair's rows."""
    owners: Owners
    least: int
    """The code of the person whose place is 0."""
    rows_of_people: Codes

    @classmethod
    def of(cls, table: pa.Table, known: Known | None = None) -> Self:
        keys, codes = _coded(table.drop_columns(PERSON), {} if known is None else known)
        people, bits = numbers(whole(table[PERSON])), max(len(keys.table) - 1, 1).bit_length()
        least, most = (int(people.min()), int(people.max())) if len(people) else (0, 0)
        size = most - least + 1 << bits
        is_dense = size <= DENSE * len(people)
        is_short = size <= 2**32 and bits < 32 and not is_dense
        packed = np.subtract(people, least, out=np.empty(len(people), "u4" if is_short else "i8"), casting="unsafe")
        packed <<= bits
        packed |= codes.astype(packed.dtype, copy=False)
        if is_dense:
            (packed, rows), firsts = counted(packed, size), None
        else:
            sort(packed, people)
            firsts = starts_of(packed)
            rows, packed = lengths_of(firsts, len(packed)), taken(packed, firsts)
        owners = Owners.of(narrowed(packed >> bits))
        packed &= (1 << bits) - 1
        totals = sums_from(rows, owners.starts) if firsts is None else lengths_of(firsts[owners.starts], len(people))
        return cls(keys, packed.astype(np.min_scalar_type(-(1 << bits))), narrowed(rows), owners, least, totals)

    @property
    def people(self) -> Codes:
        return self.owners.people + self.least

    def person(self, kind: np.dtype[Any]) -> NDArray[Any]:
        """Of each pair."""
        return np.asarray(self.owners.places.astype(kind) + self.least)

    def first(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> pa.Table:
        """Each person's first `count` keys in the shuffle's order, of those that are not `found`."""
        codes, owners, late = self._unfound(count, found, shuffle)
        return self._table(np.delete(codes, late), np.delete(owners.places, late))

    def vote(self, totals: Codes, count: int, found: GroupCoder | None, shuffle: Shuffle) -> None:
        """Add to `totals`, which are by key, the votes of each person for their `first` keys."""
        codes, owners, late = self._unfound(count, found, shuffle)
        sizes = np.minimum(owners.sizes, count)
        terms = owners.by_row(_votes(int(sizes.max(initial=0))).take(sizes))
        terms[late] = 0
        np.add.at(totals, codes.astype(np.int64), terms)

    def in_groups(self, coder: GroupCoder) -> "Grouped":
        groups = taken(self.keys.groups(coder), self.codes)
        if coder.keeps_rest or groups.max(initial=0) < coder.size:
            return Grouped(self, groups, self.rows, self.rows_of_people)
        rows = self.rows * (inside := groups < coder.size)
        groups = groups * inside
        return Grouped(self, groups, rows, sums_from(rows, self.owners.starts))

    def _unfound(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> tuple[NDArray[Any], Owners, Codes]:
        """The pairs whose keys are not `found`, and the positions of those that come after their person's `count`."""
        codes, owners = self.codes, self.owners
        if found is not None:
            wanted = self.keys.groups(found) >= found.size
            at = np.flatnonzero(taken(wanted, codes) if wanted.any() else ())
            codes, owners = taken(codes, at), Owners.of(taken(owners.places, at))
        if not len(crowded := np.flatnonzero(owners.sizes > count)):
            return codes, owners, crowded
        at = rows_of_runs(owners.starts[crowded], owners.sizes[crowded])
        rivals = Owners.of(taken(owners.places, at))
        order = shuffle.criteria(self._table(taken(codes, at), rivals.places), distinct=True)
        return codes, owners, at.compress(~first_of_runs(rivals, count, order))

    def _table(self, codes: NDArray[Any], places: NDArray[Any]) -> pa.Table:
        return pa.table(self.keys.take(codes) | {PERSON: np.add(places, self.least, dtype=np.int64)})


@dataclass(frozen=True)
class Grouped:
    """Some `Pairs` by group. One that is in no group has no rows here, and the first group."""

    pairs: Pairs
    groups: NDArray[Any]
    rows: NDArray[Any]
    rows_of_people: Codes


@lru_cache(maxsize=16)
def _votes(most: int) -> Codes:
    """By their number k. Each is ⌊FIXED_POINT / √k⌋, so together they are at most FIXED_POINT in Euclidean length."""
    return np.array([0, *(isqrt(FIXED_POINT**2 // size) for size in range(1, most + 1))])


def distinct_pairs(table: pa.Table, known: Known) -> tuple[Pairs, pa.Array] | None:
    """For a slice of people and one short dictionary or range: its pairs, and their keys in the column's own type."""
    if table.num_columns != 2 or not _listed(column := table.drop_columns(PERSON).column(0), known):
        return None
    values = whole((pairs := Pairs.of(table, known)).keys.table.column(0))
    if pa.types.is_integer(column.type):  # a spare value that wraps around is not taken
        return pairs, pc.take(values.cast(column.type, safe=False), pairs.codes, boundscheck=False)
    codes = pa.array(pairs.codes).cast(column.type.index_type, safe=False)
    return pairs, pa.DictionaryArray.from_arrays(codes, values, safe=False)


def _coded(keys: pa.Table, known: Known) -> tuple[Keys, NDArray[np.integer]]:
    """Distinct keys, and each row's position among them. Short dictionaries and ranges are simply crossed."""
    lists = [found for column in keys.columns if (found := _listed(column, known))]
    size = prod(len(values) for values, _ in lists)
    if not lists or len(lists) < keys.num_columns or (len(lists) > 1 and size > len(keys) // _REPEATS):
        index = number(keys)
        return Keys(pa.table(list(map(wide, index.pick(keys).columns)), keys.column_names)), index.codes
    if len(lists) == 1:
        return known.setdefault(id(lists[0][0]), Keys(pa.table([lists[0][0]], keys.column_names))), lists[0][1]
    return _crossed(keys, lists, known)


def _crossed(keys: pa.Table, lists: list[Listed], known: Known) -> tuple[Keys, NDArray[np.integer]]:
    shape = [len(values) for values, _ in lists]
    codes = np.zeros(len(keys), np.min_scalar_type(-1 - prod(shape)))
    for values, own in lists:
        codes *= len(values)
        codes += own.astype(codes.dtype, copy=False)
    places = every_position(shape)
    columns = [Store(pa.chunked_array([values])).take_all(at) for (values, _), at in zip(lists, places, strict=True)]
    crossed = Keys(pa.table(columns, keys.column_names))
    return known.setdefault(("crossed", *(id(values) for values, _ in lists)), crossed), codes


def _listed(column: pa.ChunkedArray, known: Known) -> Listed | None:
    """The column's dictionary or short range, as `known` has it, and each row's position there."""
    if not len(column) or column.null_count:
        return None
    if pa.types.is_dictionary(column.type) and shares_dictionary(column):
        name = "dictionary", *address(entries := column.chunk(0).dictionary)
        if name in known or has_distinct_entries(column):
            codes = numbers(whole(pa.chunked_array([chunk.indices for chunk in column.chunks])))
            return known.setdefault(name, entries), codes
    elif pa.types.is_integer(column.type):
        low, high = int((values := numbers(whole(column))).min()), int(values.max())
        if high - low < len(column):
            spare = (1 << ((high - low) >> 5).bit_length()) - 1  # so that most slices have the same range
            low, high = low & ~spare, high | spare
            if (name := ("range", low, high)) not in known:
                known.setdefault(name, pa.array(np.arange(high - low + 1) + low))
            return known[name], np.subtract(values, low, dtype=np.int64) if low else values
    return None
