"""Which rows come first in each group.

A group's rows have one total order: the stated one, then a salted hash of the row's values and of its number among its
duplicates, then the values themselves. A new row takes one place in that order and moves no two others past each other,
which is what the stability of every limit rests on. That holds whatever the hashes are, and it must: the hash is not
cryptographic, so answers may tell the salt, and whoever knows it can make rows collide. The order is the same in every
query, and is a fair shuffle that favours no value.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import rows_of_runs, spread
from pinqpy.engine.operators.blocks import Rows, in_blocks, in_shares, pick
from pinqpy.engine.operators.index import Index, count_codes, number, rows_by_code
from pinqpy.engine.operators.ranks import Ordinals, nth_smallest, ordinals
from pinqpy.engine.operators.unique import sort
from pinqpy.engine.owners import Owners
from pinqpy.engine.slices import PERSON
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types.arrays import Mask
from pinqpy.expressions.types.hashing import hash_rows, rehash
from pinqpy.plan.tables import Order

Criterion = Callable[[Rows], Ordinals]
"""Ranks the given rows, which are in ascending order."""


@dataclass(frozen=True)
class Shuffle:
    """The salted order of rows."""

    salt: int
    people: Callable[[pa.Array], pa.Array]
    """A number for each person's unit, by their code, since a code depends on who else is in the data."""

    def criteria(self, table: pa.Table, distinct: bool = False) -> list[Criterion]:
        """They leave no two rows tied. If rows are known to be `distinct`, duplicates need not be looked for."""
        table = table.select(names := sorted(table.column_names))
        hashes = self._hashes if distinct else self._hashes_of_copies
        return [partial(hashes, table), *stated(table, [Order(Column(name)) for name in names])]

    def _hashes(self, table: pa.Table, rows: Rows) -> Ordinals:
        names, hashes = table.column_names, np.empty(len(rows), np.uint64)

        def fill(block: list[pa.Array], span: slice) -> None:
            values = (self.people(part) if name == PERSON else part for name, part in zip(names, block, strict=True))
            hashes[span] = hash_rows(values, span.stop - span.start, self.salt)

        in_blocks(table, fill, rows if len(rows) < len(table) else None)
        return hashes

    def _hashes_of_copies(self, table: pa.Table, rows: Rows) -> Ordinals:
        """Hashes that differ between duplicates too, so that each copy has the same chance as any other row.

        The first copy keeps its hash, so distinct rows have the same order whether or not they are known to be so.
        """
        hashes = self._hashes(table, rows)
        sort(ordered := hashes.view(np.int64).copy(), slices.THREADS)
        if len(shared := ordered[1:].compress(ordered[1:] == ordered[:-1])):
            repeats = Index(pa.table([shared], ["hash"])).find_all(pa.table([hashes.view(np.int64)], ["hash"])) >= 0
            # By value, or a new row would renumber the others that share its hash.
            numbers, own = _occurrences(number(pick(table, rows.compress(repeats)))), hashes[repeats]
            hashes[repeats] = np.where(numbers, rehash(own, numbers), own)
        return hashes


def _occurrences(index: Index) -> NDArray[np.int64]:
    """Numbers the copies of each key from 0."""
    counts, numbers = count_codes(index.codes, len(index)), np.empty(len(index.codes), np.int64)
    numbers[rows_by_code(index.codes)] = np.arange(len(numbers)) - np.repeat(np.cumsum(counts) - counts, counts)
    return numbers


def stated(values: pa.Table, orders: Sequence[Order]) -> Iterator[Criterion]:
    """The criteria for a column of `values` in each order."""
    for position, order in enumerate(orders):
        if values.column(position).null_count:
            yield partial(_by_nulls, values.select([position]), order)
        yield partial(_by_value, values.select([position]), order)


def _by_nulls(column: pa.Table, order: Order, rows: Rows) -> Ordinals:
    return np.asarray(pick(column, rows).column(0).is_null().to_numpy() != order.nulls_first, np.uint64)


def _by_value(column: pa.Table, order: Order, rows: Rows) -> Ordinals:
    column = pick(column, rows)
    ranks = ordinals(column)
    if column.column(0).null_count:
        ranks[column.column(0).is_null().to_numpy()] = 0
    return np.invert(ranks, out=ranks) if order.descending else ranks


def first_rows(groups: Rows, quotas: NDArray[np.int64], criteria: Sequence[Criterion]) -> Mask:
    """Marks the first `quotas[group]` rows of each group."""
    kept = np.zeros(len(groups), np.bool_)

    def decide(rows: Rows, share: slice) -> None:
        _mark_first(kept, rows, groups.take(rows) - share.start, quotas[share].copy(), criteria)

    in_shares(pa.chunked_array([groups]), len(quotas), decide)
    return kept


def first_of_runs(runs: Owners, count: int, criteria: Sequence[Criterion]) -> Mask:
    """As `first_rows`, for groups whose rows are together, and a first criterion that seldom leaves a tie."""
    kept, crowded = np.full(len(runs.places), count > 0), np.flatnonzero((lengths := runs.sizes) > count)
    if not count or not len(crowded):
        return kept
    if count == 1:  # most rows are contested, so none is left out
        ranks, sizes = criteria[0](np.arange(len(kept))), lengths
        kept = early = ranks <= runs.by_row(np.minimum.reduceat(ranks, runs.starts))
    else:
        sizes = lengths.take(crowded)
        ranks = criteria[0](rows := rows_of_runs(runs.starts.take(crowded), sizes))
        last = nth_smallest(ranks, spread(np.arange(len(sizes)), sizes), np.full(len(sizes), count - 1))
        kept[rows] = early = ranks <= spread(last, sizes)
    if np.count_nonzero(early) == count * len(sizes):  # each run has at least `count` early rows, so none has more
        return kept
    return first_rows(spread(np.arange(len(lengths)), lengths), np.full(len(lengths), count), criteria)


def _mark_first(kept: Mask, rows: Rows, groups: Rows, quotas: NDArray[np.int64], criteria: Sequence[Criterion]) -> None:
    """A criterion sees only the rows that are still tied for a group's last places."""
    for criterion in (*criteria, None):
        counts = count_codes(groups, len(quotas))
        fits = counts <= quotas
        if fits.any():
            kept[rows] = fits.take(groups)
        contested = ~fits & (quotas > 0)
        if criterion is None or not contested.any():
            break
        if not contested.all():
            still = np.flatnonzero(contested.take(groups))
            rows, groups = rows.take(still), groups.take(still)
        ranks = criterion(rows)
        last = nth_smallest(ranks, groups, np.where(contested, quotas - 1, 0)).take(groups)
        before, tied = np.flatnonzero(ranks < last), np.flatnonzero(ranks == last)
        kept[rows.take(before)] = True
        quotas -= count_codes(groups.take(before), len(quotas))
        rows, groups = rows.take(tied), groups.take(tied)


def first_keys(pairs: pa.Table, people: Index, count: int, shuffle: Shuffle) -> Mask:
    """Marks `count` of each person's rows, in a table of distinct pairs of person and key."""
    return first_rows(people.codes, np.full(len(people), count), shuffle.criteria(pairs, distinct=True))
