"""How rows move through the engine: in cache-sized slices, on a pool of threads."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise, takewhile
from threading import Event
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.expressions.types.arrays import decoded, values_at, widened

T = TypeVar("T")

SLICE_ROWS = 2**17
"""Long enough that threads seldom wait for the interpreter, short enough to stay in the cache. None but
`long_slices` has over twice as many, so that text of `MAX_TEXT` bytes in every row still fits in an array."""
SLICE_BYTES = 2**25
"""Long texts and lists make slices shorter, to stay far from the 2 GiB that an array of them can hold."""
THREADS: int = pa.cpu_count()

# glibc hands freed memory back to the system, to be faulted in again for the next slice, until it has seen a larger
# block freed. This one is never touched, and makes queries up to three times as quick.
np.empty(30 * 2**20, np.uint8)

PERSON = "\0person"
"""The hidden column of a table of people: int64 codes from 0 to the catalog's number of people, never null."""


@dataclass(slots=True)
class Slice:
    """Some rows, with columns in their logical types. A column of text or bytes may be dictionary-encoded."""

    columns: dict[str, pa.Array]
    length: int
    mask: NDArray[np.bool_] | None = None
    """The rows that count, where a filter has dropped some."""

    @property
    def count(self) -> int:
        return self.length if self.mask is None else int(np.count_nonzero(self.mask))

    def take(self, rows: NDArray[np.intp]) -> "Slice":
        at = pa.array(rows)
        columns = {name: values_at(column, at, boundscheck=False) for name, column in self.columns.items()}
        return Slice(columns, len(rows))

    def compact(self) -> "Slice":
        """The rows that count, with no mask."""
        if self.mask is None:
            return self
        if not self.columns or self.mask.all():
            return Slice(self.columns, self.count)
        return self.take(self.mask.nonzero()[0])


Task = Callable[[], Iterator[Slice]]
"""Work for one thread. It can be run again, and then yields the same rows."""

Stream = Sequence[Task]
"""A table. Its tasks can run in any order, and at once. Even an empty table has a slice, which shows its types."""


def fold(stream: Stream, start: Callable[[], T], step: Callable[[T, Slice], object]) -> list[T]:
    """Give every slice to `step`, with a state of its thread's own. Returns the states, of which there is at least one.

    The caller works too, and never waits for a helper that has not started. So folds can nest, and Ctrl-C is heard.
    """
    tasks, stopped = iter(list(stream)), Event()

    def work() -> T:
        try:
            state = start()
            with np.errstate(all="ignore"):  # a warning would tell of a row
                for task in takewhile(lambda _: not stopped.is_set(), tasks):
                    for rows in task():
                        if stopped.is_set():
                            return state
                        step(state, rows)
            return state
        except BaseException:
            stopped.set()
            raise

    helpers: list[Future[T]] = []
    try:
        for _ in range(min(THREADS, len(stream)) - 1):  # Ctrl-C can come while a helper starts
            helpers.append(_pool(os.getpid(), THREADS).submit(work))
        own = work()
        return [own, *(helper.result() for helper in helpers if not helper.cancel())]
    except BaseException:
        stopped.set()
        wait([helper for helper in helpers if not helper.cancel()])
        raise


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads - 1, "pinqpy")


def in_parallel(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, in order."""
    results: dict[int, T] = {}

    def run(position: int) -> Iterator[Slice]:
        yield Slice({}, 0)  # the fold's chance to stop
        results[position] = function(items[position])

    fold([partial(run, position) for position in range(len(items))], list, lambda state, rows: None)
    return [results[position] for position in range(len(items))]


def spans(length: int, columns: Iterable[pa.ChunkedArray] = (), rows: int | None = None) -> list[tuple[int, int]]:
    """The start and length of each slice. A slice ends with a chunk where one ends nearby, which saves a copy."""
    rows = rows or SLICE_ROWS
    if length <= rows:
        return [(0, length)]
    cuts = np.arange(rows, length, rows)
    finest = max(columns, key=lambda column: column.num_chunks, default=None)
    if finest is not None and length // rows * 4 >= finest.num_chunks > 1:
        ends = np.cumsum([len(chunk) for chunk in finest.chunks])
        nearest = ends[ends.searchsorted(cuts - rows // 2)]
        cuts = np.where(nearest <= cuts + rows // 2, nearest, cuts)
    return [(start, stop - start) for start, stop in pairwise(sorted({0, *cuts.tolist(), length}))]


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, copied only if it is in several chunks."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks > 8:  # a table does it without a Python object for each chunk
        column = pa.Table.from_arrays([column], [""]).combine_chunks().column(0)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def collect(stream: Stream) -> pa.Table:
    """The rows that count, in the order of the tasks. A column stays dictionary-encoded if it is so in every slice."""

    def run(task: Task, kept: list[Slice]) -> Iterator[Slice]:
        for rows in task():
            kept.append(rows.compact())
            yield rows  # the fold's chance to stop

    by_task: list[list[Slice]] = [[] for _ in stream]
    fold([partial(run, *pair) for pair in zip(stream, by_task, strict=True)], list, lambda state, rows: None)
    slices = [rows for kept in by_task for rows in kept]
    slices = [rows for rows in slices if rows.length] or slices[:1]
    if not slices or not slices[0].columns:
        return pa.table({"": pa.nulls(sum(rows.length for rows in slices))}).select([])
    columns = {}
    for name in slices[0].columns:
        chunks = [rows.columns[name] for rows in slices]
        alike = all(chunk.type == chunks[0].type for chunk in chunks)
        columns[name] = pa.chunked_array(chunks if alike else map(widened, map(decoded, chunks)))
    return pa.table(columns)
