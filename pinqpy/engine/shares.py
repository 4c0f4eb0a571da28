"""Work on whole people, a slice at a time, which keeps it in the cache and needs no merging."""

from bisect import bisect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from threading import Lock
from typing import Any, TypeVar

import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.operators.blocks import gather, stream_of, table_of
from pinqpy.engine.slices import PERSON, Slice, Stream, Task, fold, in_parallel
from pinqpy.expressions.types.arrays import numbers

T = TypeVar("T")


def fold_parts(parts: Sequence[Any], start: Callable[[], T], step: Callable[[T, Any], object]) -> list[T]:
    """As `fold`, over what has been kept of each slice."""
    return fold([partial(iter, [part]) for part in parts], start, step)


def by_person(stream: Stream, work: Callable[[Slice], T]) -> list[T] | None:
    """`work` of each slice, or None unless each person's rows are all in one of them.

    Each slice claims the range of its people's codes, and two claims that meet end the attempt. So nothing is assumed
    of the rows' order, and rows in no order cost a slice or two.
    """
    claims: list[tuple[int, int]] = []
    lock, failed = Lock(), False

    def claim(rows: Slice) -> bool:
        people = numbers(rows.columns[PERSON])
        own = int(people.min()), int(people.max())
        with lock:
            claims.insert(at := bisect(claims, own), own)
            near = claims[max(at - 1, 0) : at + 2]
        return all(before[1] < after[0] for before, after in pairwise(near))

    def attempt(task: Task) -> list[T]:
        nonlocal failed
        results = []
        for rows in () if failed else task():
            if failed or (rows.length and not claim(rows)):
                failed = True
                break
            results.append(work(rows))
        return results

    results = list(chain.from_iterable(in_parallel(attempt, stream)))
    return None if failed else results


def on_tables(stream: Stream, people: Sequence[str], work: Callable[[pa.Table], Stream]) -> Stream:
    """For an operator that compares only rows that agree in `people`, which has the hidden person or nothing."""

    def run(rows: Slice) -> tuple[Stream, int]:
        part = work(table_of((rows := rows.compact()).columns, rows.length))
        return part, sum(rows.count for task in part for rows in task())

    if not people or len(stream) < 2 or (found := by_person(stream, run)) is None:
        return work(gather(stream))
    parts, counts = [part for part, _ in found], [count for _, count in found]
    if 2 * max(counts, default=0) <= slices.SLICE_ROWS:  # then no run is too long for one slice
        parts = in_fewer(parts, counts, lambda run: stream_of(gather(list(chain(*run)))))
    return list(chain(*parts))


def in_fewer(parts: list[T], sizes: Sequence[int], join: Callable[[list[T]], T]) -> list[T]:
    """With runs of short parts joined, since every later round pays for each part's calls."""
    size = min(slices.SLICE_ROWS, sum(sizes) // slices.THREADS) + 1
    places = groupby(zip(parts, accumulate(sizes), strict=True), lambda own: own[1] // size)
    runs = [[part for part, _ in run] for _, run in places]
    return in_parallel(lambda run: join(run) if run[1:] else run[0], runs) if len(runs) < len(parts) else parts
