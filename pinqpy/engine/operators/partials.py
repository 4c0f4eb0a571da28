"""Partial aggregation: rows are combined as they come, so that memory follows the result and not the input."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from secrets import randbits
from threading import Lock

import numpy as np
import pyarrow as pa

from pinqpy.engine.operators.blocks import gather, in_blocks, pick, stream_of
from pinqpy.engine.slices import Slice, Stream, fold, in_parallel
from pinqpy.expressions.types.hashing import hash_rows

Combine = Callable[[pa.Table], pa.Table]
"""Gives fewer rows of the same columns. Combining a part of a table first must not change the whole's result."""

BACKLOG = 2**20
"""The rows that a thread keeps to itself."""
SHARE_BITS = 5


class SharedPartials:
    """The rows of all threads, in shares by a hash of the columns `by`. Rows that differ there are never combined.

    A share is combined when it has doubled, so time stays linear, and few rows are worked on at once.
    """

    def __init__(self, combine: Combine, by: Sequence[str] | None = None) -> None:
        self.combine, self._by = combine, by
        self._salt, self._lock = randbits(64), Lock()
        self._shares: list[list[Slice]] = [[] for _ in range(2**SHARE_BITS)]
        self._rooms = [BACKLOG // 8] * 2**SHARE_BITS

    def add(self, table: pa.Table) -> None:
        keys = table if self._by is None else table.select(self._by)
        shares = np.concatenate(in_blocks(keys, self._share_of))
        order, ends = np.argsort(shares, kind="stable"), np.bincount(shares).cumsum()
        for share, rows in enumerate(np.split(order, ends[:-1])):
            fresh, due = _slices(pick(table, rows)) if len(rows) else [], []
            with self._lock:
                self._shares[share] += fresh
                self._rooms[share] -= len(rows)
                if self._rooms[share] < 0:
                    due, self._shares[share], self._rooms[share] = self._shares[share], [], BACKLOG // 8
            if due:
                due = _slices(self.combine(joined(due)))
                with self._lock:
                    self._shares[share] += due
                    self._rooms[share] += _length(due)

    def finish(self, threads: Iterable["ThreadPartials"]) -> pa.Table:
        """All the rows, combined."""
        rest = joined(rows for own in threads for rows in own.slices)
        if not any(self._shares):
            return self.combine(rest)
        self.add(rest)
        shares = [share for share in self._shares if share]

        def settle(share: list[Slice]) -> None:
            share[:] = _slices(self.combine(joined(share)))

        in_parallel(settle, shares)
        return joined(rows for share in shares for rows in share)

    def _share_of(self, keys: list[pa.Array], rows: slice) -> np.ndarray:
        return (hash_rows(keys, rows.stop - rows.start, self._salt) >> 64 - SHARE_BITS).astype(np.uint8)


class ThreadPartials:
    """One thread's rows. It combines them by itself while that saves much, and else hands them to the shared ones."""

    def __init__(self, shared: SharedPartials) -> None:
        self.slices: list[Slice] = []
        self._shared, self._bulk = shared, 0
        self._each_pays = self._all_pay = True

    def add(self, rows: Slice) -> None:
        if self._bulk > BACKLOG:
            table = joined(self.slices)
            table = self._shared.combine(table) if self._all_pay else table
            self._all_pay = 2 * len(table) <= BACKLOG
            self.slices = _slices(table) if self._all_pay else []
            self._bulk = _length(self.slices)
            if not self._all_pay:
                self._shared.add(table)
        fresh = [rows := rows.compact()]
        if self._each_pays:  # a slice is in the cache, and has one dictionary
            fresh = _slices(self._shared.combine(joined(fresh)))
            self._each_pays = 4 * _length(fresh) <= rows.length
        self.slices += fresh
        self._bulk += sum(map(_bulk, fresh))


def pre_aggregate(stream: Stream, combine: Combine, by: Sequence[str] | None = None) -> pa.Table:
    """All the rows of `stream`, combined. Rows that differ in the columns `by`, by default in any, must stay apart."""
    shared = SharedPartials(combine, by)
    return shared.finish(fold(stream, partial(ThreadPartials, shared), ThreadPartials.add))


def joined(slices: Iterable[Slice]) -> pa.Table:
    """Rows that are in memory already, as one table."""
    return gather([partial(iter, slices)])


def _slices(table: pa.Table) -> list[Slice]:
    return [rows for task in stream_of(table) for rows in task()]


def _bulk(rows: Slice) -> int:
    """However few its rows, a slice takes some memory, and keeps its dictionaries."""
    return max(rows.length, BACKLOG >> 10, *(len(getattr(part, "dictionary", ())) for part in rows.columns.values()))


def _length(slices: list[Slice]) -> int:
    return sum(rows.length for rows in slices)
