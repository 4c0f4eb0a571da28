"""Which rows come first in each group.

A group's rows have one total order: the stated one, then a salted hash of the row's values and of its number among its
duplicates. A new row takes one place in that order and moves no two others past each other, which is what the
stability of every limit rests on. The order is the same in every query, and is a fair shuffle that favours no value.
Only if two different rows of a group share all 64 bits of a hash does their position decide between them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.hashing import hash_rows, rehash
from pinqpy.engine.operators.blocks import Rows, in_blocks, in_shares, pick
from pinqpy.engine.operators.index import Index, count_codes, rows_by_code
from pinqpy.engine.operators.ranks import Ordinals, nth_smallest, ordinals
from pinqpy.engine.slices import PERSON
from pinqpy.expressions.types.arrays import Mask
from pinqpy.plan.tables import Order

Criterion = Callable[[Rows], Ordinals]
"""Ranks the given rows, which are in ascending order."""


@dataclass(frozen=True)
class Shuffle:
    """The salted order of rows."""

    salt: int
    people: Callable[[pa.Array], pa.Array]
    """People's real values by their codes, since a code depends on who else is in the data."""

    def hashes(self, table: pa.Table, rows: Rows) -> Ordinals:
        table = table.select(sorted(table.column_names))
        names, hashes = table.column_names, np.empty(len(rows), np.uint64)

        def fill(block: list[pa.Array], span: slice) -> None:
            values = (self.people(part) if name == PERSON else part for name, part in zip(names, block, strict=True))
            hashes[span] = hash_rows(values, span.stop - span.start, self.salt)

        in_blocks(table, fill, rows)
        return hashes

    def of_rows(self, table: pa.Table, rows: Rows) -> Ordinals:
        """Hashes that differ between duplicates too, so that each copy has the same chance as any other row."""
        hashes = self.hashes(table, rows)

        def tell_apart(share: Rows, _: slice) -> None:
            own = hashes.take(share)
            hashes[share] = rehash(own, _occurrences(own))

        in_shares(pa.chunked_array([hashes]), 2**64, tell_apart)
        return hashes


def _occurrences(hashes: Ordinals) -> NDArray[np.int64]:
    """Numbers the copies of each hash from 0."""
    index, numbers = Index(pa.table([hashes.view(np.int64)], ["hash"])), np.zeros(len(hashes), np.int64)
    counts = count_codes(index.codes, len(index))
    copies = np.flatnonzero((counts > 1).take(index.codes))
    counts = counts.compress(counts > 1)
    firsts = np.repeat(np.cumsum(counts) - counts, counts)
    numbers[copies[rows_by_code(index.codes[copies])]] = np.arange(len(copies)) - firsts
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


def _mark_first(kept: Mask, rows: Rows, groups: Rows, quotas: NDArray[np.int64], criteria: Sequence[Criterion]) -> None:
    """A criterion sees only the rows that are still tied for a group's last places."""
    # Position comes last, so that no group exceeds its quota even if hashes collide.
    for criterion in (*criteria, lambda rows: rows.astype(np.uint64), None):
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
    return first_rows(people.codes, np.full(len(people), count), [partial(shuffle.hashes, pairs)])
