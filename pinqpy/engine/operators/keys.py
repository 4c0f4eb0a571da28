"""Key counts for partition selection: which keys occur, and the total weight of each."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.operators.blocks import Rows, gather, in_shares, pick, stream_of
from pinqpy.engine.operators.index import as_integers, count_codes, number
from pinqpy.engine.operators.pairs import Keys, Known, Pairs
from pinqpy.engine.operators.partials import SharedPartials, ThreadPartials, joined, pre_aggregate
from pinqpy.engine.operators.reading import Inputs, hidden, person, read
from pinqpy.engine.operators.store import contiguous
from pinqpy.engine.operators.unique import sorted_runs
from pinqpy.engine.shares import by_person, fold_parts
from pinqpy.engine.slices import PERSON, Slice, Stream, fold, in_parallel
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import numbers
from pinqpy.integers import summable
from pinqpy.plan.totals import KeyCounts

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


def key_counts(request: KeyCounts, inputs: Inputs, known_pairs: dict[object, list[Pairs]]) -> HeldKeys:
    """A first round leaves its pairs of person and key in `known_pairs`, for later requests."""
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
            kept = pre_aggregate(stream(), lambda table: Pairs.of(table).first(*bounding), people)
            shares = _in_shares(kept, inputs)
        elif not (shares := known_pairs.get(name, [])):
            shares = by_person(stream(narrow=True), partial(_pairs_of_slice, {})) or []
            known_pairs[name] = shares = shares or _in_shares(gather(stream()), inputs)

        def vote(votes: dict[Keys, Totals], pairs: Pairs) -> None:
            if pairs.keys not in votes:
                votes[pairs.keys] = np.zeros(len(pairs.keys.table), np.int64)
            pairs.vote(votes[pairs.keys], *bounding)

        votes, *others = fold_parts(shares, dict, vote)
        for keys, own in (item for other in others for item in other.items()):
            votes[keys] = own + votes.get(keys, 0)
        parts = [(pick(keys.table, np.flatnonzero(own)), own[own > 0]) for keys, own in votes.items()]
    if len(parts) == 1:
        return HeldKeys(*parts[0])
    table = gather([task for keys, totals in parts for task in stream_of(keys.append_column(_ROWS, [totals]))])
    return HeldKeys(*add_up(table.drop_columns(_ROWS), table[_ROWS].to_numpy()))


def _pairs_of_slice(known: Known, rows: Slice) -> Pairs:
    return Pairs.of(pa.table(rows.compact().columns), known)


def _in_shares(table: pa.Table, inputs: Inputs) -> list[Pairs]:
    """Each has all of a person's pairs."""
    table = table.select([PERSON, *table.drop_columns(PERSON).column_names])
    if runs := sorted_runs(as_integers(table), table, distinct=False):
        return in_parallel(Pairs.of, runs)
    return in_shares(table[PERSON], inputs.people.count, lambda rows, _: Pairs.of(pick(table, rows)))


def add_up(keys: pa.Table, weights: Totals | int) -> Weighed:
    """On a cluster, the votes of 2**31 people pass int64. A total stops there, which moves no two further apart."""
    index, terms = number(keys), summable(np.asarray(weights, np.int64))
    totals = np.zeros(len(index), terms.dtype)
    np.add.at(totals, index.codes, terms)
    return index.pick(keys), np.minimum(totals, 2**63 - 1).astype(np.int64, copy=False)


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
