"""Each person's rows by key. One pass makes them, and they answer partition selection and every count after it."""

from dataclasses import dataclass, replace
from math import isqrt, prod
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.engine.buffers import DENSE, Codes, address, counted, lengths_of, rows_of_runs, run_sums, spread, starts_of
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.operators.blocks import Rows, in_blocks, pick, shares_dictionary
from pinqpy.engine.operators.index import has_distinct_entries, number
from pinqpy.engine.operators.ordering import Shuffle, first_of_runs
from pinqpy.engine.operators.store import Store
from pinqpy.engine.slices import PERSON, whole
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import Mask, numbers, taken
from pinqpy.plan.totals import FIXED_POINT

Listed = tuple[pa.Array, NDArray[np.integer]]
Known = dict[object, Any]
"""The lists and `Keys` of other slices of the same columns. It keeps them alive, so no other takes an id or address."""

_REPEATS = 16
"""Keys are crossed while there are so many rows for each combination."""


class Keys:
    """Distinct keys, not all of which need occur. Slices share them where they can, and so look them up once."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self._groups = table, dict[GroupCoder, Codes]()

    def groups(self, coder: GroupCoder) -> Codes:
        if coder not in self._groups:
            self._groups[coder] = np.concatenate(in_blocks(self.table, lambda block, _: coder.codes(block)))
        return self._groups[coder]


@dataclass(frozen=True)
class Pairs:
    """The distinct pairs of person and key among all the rows of some people, by person."""

    keys: Keys
    codes: Rows
    """The position of each pair's key."""
    rows: Rows
    """The number of each pair's rows."""
    people: Codes
    sizes: Codes
    """The number of pairs of each of `people`, which is at least 1."""

    @classmethod
    def of(cls, table: pa.Table, known: Known | None = None) -> Self:
        keys, codes = _coded(table.drop_columns(PERSON), {} if known is None else known)
        people, bits = numbers(whole(table[PERSON])), max(len(keys.table) - 1, 1).bit_length()
        first = people.min(initial=2**62)
        size = int(people.max(initial=first) - first + 1) << bits
        is_dense = size <= DENSE * len(people)
        is_short = size <= 2**32 and bits < 32 and not is_dense
        packed = np.subtract(people, first, out=np.empty(len(people), "u4" if is_short else "i8"), casting="unsafe")
        packed <<= bits
        packed |= codes.astype(packed.dtype, copy=False)
        if is_dense:
            packed, rows = counted(packed, size)
        else:
            packed.sort()
            firsts = starts_of(packed)
            rows, packed = lengths_of(firsts, len(packed)), taken(packed, firsts)
        starts = starts_of(owners := packed >> bits)
        packed &= (1 << bits) - 1
        rows = rows.astype(np.min_scalar_type(-1 - rows.max(initial=0)))
        codes = packed.view(np.int32) if is_short else packed
        return cls(keys, codes, rows, owners.take(starts) + first, lengths_of(starts, len(packed)))

    def table(self) -> pa.Table:
        keys = self.keys.table
        columns = {name: Store(keys[name], coded=True).take_all(self.codes) for name in keys.column_names}
        return pa.table(columns | {PERSON: spread(self.people, self.sizes)})

    def first(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> pa.Table:
        """Each person's first `count` keys in the shuffle's order, of those that are not `found`."""
        pairs, late = self._unfound(count, found, shuffle)
        return pick(pairs.table(), np.delete(np.arange(len(pairs.codes)), late))

    def votes(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> Codes:
        """By key. A person's k `first` get ⌊FIXED_POINT / √k⌋ each, at most FIXED_POINT in Euclidean length."""
        pairs, late = self._unfound(count, found, shuffle)
        weights = np.bincount(sizes := np.minimum(pairs.sizes, count))
        weights[weights > 0] = [isqrt(FIXED_POINT**2 // size) for size in np.flatnonzero(weights).tolist()]
        terms, totals = spread(weights.take(sizes), pairs.sizes), np.zeros(len(self.keys.table), np.int64)
        terms[late] = 0
        np.add.at(totals, pairs.codes, terms)
        return totals

    def in_groups(self, coder: GroupCoder) -> tuple[Self, Codes]:
        """The pairs that are in a group, and the group of each of `keys`."""
        groups = self.keys.groups(coder)
        return self if coder.keeps_rest else self._of_keys(groups < coder.size), groups

    def rows_of_people(self) -> Codes:
        return run_sums(self.rows, self.sizes)

    def _unfound(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> tuple[Self, Codes]:
        """The pairs whose keys are not `found`, and the positions of those that come after their person's `count`."""
        pairs = self if found is None else self._of_keys(self.keys.groups(found) >= found.size)
        if not len(crowded := np.flatnonzero(pairs.sizes > count)):
            return pairs, crowded
        sizes = pairs.sizes[crowded]
        at = rows_of_runs(pairs.sizes.cumsum()[crowded] - sizes, sizes)
        contested = replace(pairs, codes=taken(pairs.codes, at), people=pairs.people[crowded], sizes=sizes).table()
        return pairs, at.compress(~first_of_runs(sizes, count, shuffle.criteria(contested, distinct=True)))

    def _of_keys(self, wanted: Mask) -> Self:
        if wanted.all():
            return self
        if not wanted.any():
            return type(self)(self.keys, self.codes[:0], self.rows[:0], self.people[:0], self.sizes[:0])
        at = np.flatnonzero(marks := taken(wanted, self.codes))
        left = np.flatnonzero((sizes := run_sums(marks, self.sizes)) > 0)
        codes, rows = taken(self.codes, at), taken(self.rows, at)
        return type(self)(self.keys, codes, rows, self.people.take(left), sizes.take(left))


def distinct_pairs(table: pa.Table, known: Known) -> tuple[Pairs, pa.Array] | None:
    """For a slice of people and one short dictionary or range: its pairs, and their keys in the column's own type."""
    if table.num_columns != 2 or not _listed(column := table.drop_columns(PERSON).column(0), known):
        return None
    values = whole((pairs := Pairs.of(table, known)).keys.table.column(0))
    if column.type == INT:
        return pairs, pc.take(values, pairs.codes, boundscheck=False)
    codes = pa.array(pairs.codes).cast(column.type.index_type, safe=False)
    return pairs, pa.DictionaryArray.from_arrays(codes, values, safe=False)


def _coded(keys: pa.Table, known: Known) -> tuple[Keys, NDArray[np.integer]]:
    """Distinct keys, and each row's position among them. Short dictionaries and ranges are simply crossed."""
    lists = [found for column in keys.columns if (found := _listed(column, known))]
    size = prod(len(values) for values, _ in lists)
    if not lists or len(lists) < keys.num_columns or (len(lists) > 1 and size > len(keys) // _REPEATS):
        index = number(keys)
        return Keys(index.pick(keys)), index.codes
    if len(lists) == 1:
        return known.setdefault(id(lists[0][0]), Keys(pa.table([lists[0][0]], keys.column_names))), lists[0][1]
    return _crossed(keys, lists, known)


def _crossed(keys: pa.Table, lists: list[Listed], known: Known) -> tuple[Keys, NDArray[np.integer]]:
    shape = [len(values) for values, _ in lists]
    codes = np.zeros(len(keys), np.min_scalar_type(-1 - prod(shape)))
    for values, own in lists:
        codes *= len(values)
        codes += own
    places = np.unravel_index(np.arange(prod(shape)), shape)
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
    elif column.type == INT:
        low, high = int((values := numbers(whole(column))).min()), int(values.max())
        if high - low < len(column):
            spare = (1 << ((high - low) >> 5).bit_length()) - 1  # so that most slices have the same range
            low, high = low & ~spare, high | spare
            if (name := ("range", low, high)) not in known:
                known.setdefault(name, pa.array(np.arange(high - low + 1) + low))
            return known[name], values - low if low else values
    return None
