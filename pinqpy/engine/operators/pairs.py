"""Each person's rows by key. One pass makes them, and they answer partition selection and every count after it."""

from dataclasses import dataclass, replace
from math import isqrt, prod
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import DENSE, Codes, counted, lengths_of, starts_of
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.operators.blocks import Rows, in_blocks, pick
from pinqpy.engine.operators.index import as_integers, number
from pinqpy.engine.operators.limits import is_listed
from pinqpy.engine.operators.ordering import Shuffle, first_rows
from pinqpy.engine.operators.store import Store
from pinqpy.engine.slices import PERSON, whole
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import Mask, numbers
from pinqpy.plan.totals import FIXED_POINT


@dataclass(frozen=True)
class Pairs:
    """The distinct pairs of person and key among all the rows of some people, by person."""

    keys: pa.Table
    """Distinct. Not all need occur."""
    codes: Rows
    """The position of each pair's key."""
    rows: Rows
    """The number of each pair's rows."""
    people: Codes
    sizes: Codes
    """The number of pairs of each of `people`."""

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        (keys, codes), people = _coded(table.drop_columns(PERSON)), numbers(whole(table[PERSON]))
        first, bits = people.min(initial=2**62), len(keys).bit_length()
        size = int(people.max(initial=first) - first + 1) << bits
        is_dense = size <= DENSE * len(people)
        kind = np.int32 if size <= 2**31 and not is_dense else np.int64
        packed = np.subtract(people, first, out=np.empty(len(people), kind), casting="unsafe")
        packed <<= bits
        packed |= codes
        if is_dense:
            packed, rows = counted(packed, size)
        else:
            packed.sort()
            firsts = starts_of(packed)
            rows, packed = lengths_of(firsts, len(packed)), packed.take(firsts, mode="clip")
        starts = starts_of(owners := packed >> bits)
        packed &= (1 << bits) - 1
        rows = rows.astype(np.min_scalar_type(-1 - rows.max(initial=0)))
        return cls(keys, packed, rows, owners.take(starts) + first, lengths_of(starts, len(packed)))

    def table(self) -> pa.Table:
        keys = {name: Store(self.keys[name], coded=True).take_all(self.codes) for name in self.keys.column_names}
        return pa.table(keys | {PERSON: self.people.repeat(self.sizes)})

    def first(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> Self:
        """Each person's first `count` keys in the shuffle's order, of those that are not `found`. Only for `votes`."""
        pairs = self if found is None else self._of_keys(~is_listed(self.keys, found))
        if not len(crowded := np.flatnonzero(pairs.sizes > count)):
            return pairs
        sizes = pairs.sizes[crowded]
        at = (pairs.sizes.cumsum()[crowded] - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
        contested = replace(pairs, codes=pairs.codes.take(at), people=pairs.people[crowded], sizes=sizes).table()
        groups, kept = np.arange(len(sizes)).repeat(sizes), np.ones(len(pairs.codes), np.bool_)
        kept[at] = first_rows(groups, np.full(len(sizes), count), shuffle.criteria(contested, distinct=True))
        return replace(pairs, codes=pairs.codes[kept], sizes=np.minimum(pairs.sizes, count))

    def votes(self) -> tuple[pa.Table, Codes]:
        """A person's k keys get ⌊FIXED_POINT / √k⌋ each, so a person adds at most FIXED_POINT in Euclidean length."""
        weights, totals = np.bincount(self.sizes), np.zeros(len(self.keys), np.int64)
        weights[weights > 0] = [isqrt(FIXED_POINT**2 // size) for size in np.flatnonzero(weights).tolist()]
        np.add.at(totals, self.codes, weights.take(self.sizes).repeat(self.sizes))
        return pick(self.keys, voted := np.flatnonzero(totals > 0)), totals.take(voted)

    def in_groups(self, coder: GroupCoder) -> tuple[Self, Codes]:
        """The pairs that are in a group, and the group of each of `keys`."""
        groups = np.concatenate(in_blocks(self.keys, lambda block, _: coder.codes(block)))
        return self if coder.keeps_rest else self._of_keys(groups < coder.size), groups

    def rows_of_people(self) -> Codes:
        running: Codes = self.rows.cumsum(dtype=np.int64).take(self.sizes.cumsum() - 1)
        return np.diff(running, prepend=0)

    def _of_keys(self, wanted: Mask) -> Self:
        if wanted.all():
            return self
        at = np.flatnonzero(wanted.take(self.codes, mode="clip")) if wanted.any() else np.zeros(0, np.int64)
        sizes = np.diff(at.searchsorted(self.sizes.cumsum()), prepend=0)
        left = np.flatnonzero(sizes > 0)
        return type(self)(self.keys, self.codes.take(at), self.rows.take(at), self.people.take(left), sizes.take(left))


def _coded(keys: pa.Table) -> tuple[pa.Table, NDArray[np.integer]]:
    """Distinct keys, and each row's position among them. Short dictionaries and ranges are simply crossed."""
    plain = as_integers(keys)
    lists = [found for pair in zip(keys.columns, plain.columns, strict=True) if (found := _listed(*pair))]
    shape = [len(values) for values, _ in lists]
    if not lists or len(lists) < keys.num_columns or prod(shape) > len(keys) // (1 if len(lists) == 1 else 16):
        index = number(plain)
        return index.pick(keys), index.codes
    if len(lists) == 1:
        return pa.table([lists[0][0]], keys.column_names), lists[0][1]
    codes = np.zeros(len(keys), np.min_scalar_type(-1 - prod(shape)))
    for values, own in lists:
        codes *= len(values)
        codes += own
    places = np.unravel_index(np.arange(prod(shape)), shape)
    columns = [Store(pa.chunked_array([values])).take_all(at) for (values, _), at in zip(lists, places, strict=True)]
    return pa.table(columns, keys.column_names), codes


def _listed(column: pa.ChunkedArray, plain: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.integer]] | None:
    """The column's dictionary or short range, and each row's position there."""
    if not len(column) or column.null_count:
        return None
    if plain.type != column.type:
        return column.chunk(0).dictionary, numbers(whole(plain))
    if column.type == INT:
        values = numbers(whole(plain))
        if (span := int(values.max()) - (low := int(values.min()))) < len(column):
            return pa.array(np.arange(span + 1) + low), values - low
    return None
