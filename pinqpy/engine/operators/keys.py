"""Key counts for partition selection: which keys occur, and the total weight of each."""

from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, lengths_of, starts_of
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.operators.blocks import Rows, gather, in_shares, pick, stream_of
from pinqpy.engine.operators.index import as_integers, count_codes, number
from pinqpy.engine.operators.limits import is_listed
from pinqpy.engine.operators.ordering import Shuffle, first_rows
from pinqpy.engine.operators.partials import SharedPartials, ThreadPartials, joined, pre_aggregate
from pinqpy.engine.operators.reading import Inputs, hidden, person, read
from pinqpy.engine.operators.store import Store, contiguous
from pinqpy.engine.operators.unique import sorted_runs
from pinqpy.engine.shares import by_person
from pinqpy.engine.slices import PERSON, Slice, Stream, fold, in_parallel, whole
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import Mask, numbers
from pinqpy.plan.totals import FIXED_POINT, KeyCounts

Totals = NDArray[np.int64]
Weighed = tuple[pa.Table, Totals]
"""Keys, and a total for each."""

_SMALL = 2**22
_ROWS = "\0rows"
"""How many rows a row stands for."""


@dataclass(frozen=True)
class HeldKeys:
    """`CountedKeys` in memory."""

    keys: pa.Table
    totals: Totals

    def take(self, positions: Rows) -> list[pa.Array]:
        # Much text is held with wider offsets, which would tell of the keys that were not taken.
        types = (getattr(kind, "value_type", kind) for kind in self.keys.schema.types)
        return [contiguous(key).take(positions).cast(kind) for key, kind in zip(self.keys, types, strict=True)]


def key_counts(request: KeyCounts, inputs: Inputs, known_pairs: dict[object, list["Pairs"]]) -> HeldKeys:
    """A first round leaves its distinct pairs of person and key in `known_pairs`, for the second."""
    by, people, max_keys = hidden("key", request.by), person(request.source), request.max_keys
    stream = partial(read, inputs, request.source, by, people, by)
    large = inputs.is_large(request.source)
    if not people:
        parts = _count_rows(stream(), SharedPartials(_merged, list(by)) if large else None)
    elif max_keys is None:
        raise ValueError("Counting the keys of people needs max_keys.")
    else:
        found = GroupCoder(request.found) if request.found is not None and len(request.found) else None
        bounding, name = (max_keys, found, inputs.shuffle), (request.source, request.by)
        if large:
            kept = pre_aggregate(stream(), lambda table: Pairs.of(table).first(*bounding).table(), people)
            shares = _in_shares(kept, inputs)
        elif not (shares := known_pairs.pop(name, [])):
            shares = by_person(rows := stream(), _pairs_of_slice) or _in_shares(gather(rows), inputs)
            known_pairs[name] = shares
        parts = in_parallel(lambda pairs: pairs.first(*bounding).votes(), shares)
    keys, totals = parts[0]
    if len(parts) > 1:
        keys = gather([task for part in parts for task in stream_of(part[0])])
        keys, totals = add_up(keys, np.concatenate([part[1] for part in parts]))
    return HeldKeys(keys, totals)


@dataclass(frozen=True)
class Pairs:
    """The distinct pairs of person and key among some people's rows, by person."""

    keys: pa.Table
    """Distinct."""
    codes: Rows
    """The position of each pair's key."""
    people: Codes
    sizes: Codes
    """The number of pairs of each of `people`."""

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        index, people = number(keys := table.drop_columns(PERSON)), numbers(whole(table[PERSON]))
        first, bits = people.min(initial=2**32), len(index).bit_length()
        packed = (people - first).astype(np.int32 if people.max(initial=0) - first < 2**31 >> bits else np.int64)
        packed <<= bits
        packed |= index.codes
        packed.sort()
        packed = packed.take(starts_of(packed), mode="clip")
        starts = starts_of(owners := packed >> bits)
        return cls(index.pick(keys), packed & (1 << bits) - 1, owners[starts] + first, lengths_of(starts, len(packed)))

    def table(self) -> pa.Table:
        columns = {name: Store(self.keys[name]).take_all(self.codes) for name in self.keys.column_names}
        return pa.table(columns | {PERSON: self.people.repeat(self.sizes)})

    def first(self, count: int, found: GroupCoder | None, shuffle: Shuffle) -> Self:
        """Each person's first `count` keys in the shuffle's order, of those that are not `found`."""
        pairs = self if found is None else self._where(~is_listed(self.keys, found))
        if not len(crowded := np.flatnonzero(pairs.sizes > count)):
            return pairs
        sizes = pairs.sizes[crowded]
        at = (pairs.sizes.cumsum()[crowded] - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
        contested = Pairs(pairs.keys, pairs.codes.take(at), pairs.people[crowded], sizes).table()
        groups, kept = np.arange(len(sizes)).repeat(sizes), np.ones(len(pairs.codes), np.bool_)
        kept[at] = first_rows(groups, np.full(len(sizes), count), shuffle.criteria(contested, distinct=True))
        return replace(pairs, codes=pairs.codes[kept], sizes=np.minimum(pairs.sizes, count))

    def votes(self) -> Weighed:
        """A person's k keys get ⌊FIXED_POINT / √k⌋ each, so a person adds at most FIXED_POINT in Euclidean length."""
        weights, totals = np.bincount(self.sizes, minlength=1), np.zeros(len(self.keys), np.int64)
        weights[0] = 0
        weights[weights > 0] = [isqrt(FIXED_POINT**2 // size) for size in np.flatnonzero(weights).tolist()]
        np.add.at(totals, self.codes, weights.take(self.sizes).repeat(self.sizes))
        return pick(self.keys, voted := np.flatnonzero(totals)), totals.take(voted)

    def _where(self, wanted: Mask) -> Self:
        """Those of the `wanted` keys."""
        if not wanted.any():
            return replace(self, codes=self.codes[:0], people=self.people[:0], sizes=self.sizes[:0])
        at = np.flatnonzero(wanted.take(self.codes))
        return replace(self, codes=self.codes.take(at), sizes=np.diff(at.searchsorted(self.sizes.cumsum()), prepend=0))


def _pairs_of_slice(rows: Slice) -> Pairs:
    return Pairs.of(pa.table(rows.compact().columns))


def _in_shares(table: pa.Table, inputs: Inputs) -> list[Pairs]:
    """Each has all of a person's pairs."""
    table = table.select([PERSON, *table.drop_columns(PERSON).column_names])
    if runs := sorted_runs(as_integers(table), table):
        return in_parallel(Pairs.of, runs)
    return in_shares(table[PERSON], inputs.people.count, lambda rows, _: Pairs.of(pick(table, rows)))


def add_up(keys: pa.Table, weights: Totals | int) -> Weighed:
    index = number(keys)
    totals = np.zeros(len(index), np.int64)
    np.add.at(totals, index.codes, weights)
    return index.pick(keys), totals


def _count_rows(stream: Stream, shared: SharedPartials | None) -> list[Weighed]:
    counters = fold(stream, partial(_Counter, shared), _Counter.add)
    parts = [counter.small_keys() for counter in counters if counter.name]
    if others := [rows for counter in counters for rows in counter.others]:
        parts.append(add_up(joined(others), 1))
    if shared and (threads := [counter.own for counter in counters if counter.own and counter.own.slices]):
        table = shared.finish(threads)
        parts.append((table.drop_columns(_ROWS), table[_ROWS].to_numpy()))
    return parts


def _counted(rows: Slice) -> Slice:
    """With a column of `_ROWS`. The rows of one key that has a short dictionary are counted by its entries."""
    match list(rows.columns.items()):
        case [(name, pa.DictionaryArray() as key)] if not key.null_count and len(key.dictionary) <= rows.length:
            counts = count_codes(numbers(key), len(key.dictionary))
            used = np.flatnonzero(counts)
            return Slice({name: key.dictionary.take(used), _ROWS: pa.array(counts.take(used))}, len(used))
    return Slice(rows.columns | {_ROWS: pa.array(np.ones(rows.length, np.int64))}, rows.length)


def _merged(table: pa.Table) -> pa.Table:
    keys, totals = add_up(table.drop_columns(_ROWS), table[_ROWS].to_numpy())
    return keys.append_column(_ROWS, [totals])


class _Counter:
    """Counts slices of one small integer key as they pass. Other slices are kept, or partially aggregated."""

    def __init__(self, shared: SharedPartials | None) -> None:
        self.others: list[Slice] = []
        self.own = shared and ThreadPartials(shared)
        self.name, self._counts = "", np.zeros(0, np.int64)

    def add(self, rows: Slice) -> None:
        rows = rows.compact()
        if [(key.type, key.null_count) for key in rows.columns.values()] == [(INT, 0)]:
            ((name, key),) = rows.columns.items()
            if (top := int(numbers(key).view(np.uint64).max(initial=0))) < _SMALL:
                if top >= len(self._counts):
                    self._counts = np.pad(self._counts, (0, top + top // 8 + 1 - len(self._counts)))
                self.name = name
                np.add.at(self._counts, numbers(key), 1)
                return
        if self.own:
            self.own.add(_counted(rows))
        else:
            self.others.append(rows)

    def small_keys(self) -> Weighed:
        keys = np.flatnonzero(self._counts > 0)
        return pa.table({self.name: keys}), self._counts.take(keys)
