"""The copy of a table that a server reads. It has one layout, so the time of a pass follows from rows and bytes alone.

Nothing of the source is left in it: no file, row group, chunk, dictionary or narrow type, no column that was left out,
and no byte beneath a null. Reading it changes nothing, so no query leaves work or memory to the next.
"""

from collections.abc import Iterable, Iterator, Set
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.slices import PERSON, Slice, Stream, whole
from pinqpy.engine.sources import Source
from pinqpy.engine.unnamed import mapped
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import decoded, sizes

BYTES = 2**27
"""The most in one slice, in all its columns together, unless it is a single row."""


class PlainSource:
    """Uncompressed slices in their logical types, in a file that is mapped into memory."""

    is_large = False  # a server admits only the queries whose steps fit in memory

    def __init__(self, source: Source, has_people: bool) -> None:
        self.schema, self.has_people = source.schema, has_people
        stored = pa.schema([*((f.name, f.type) for f in source.schema), *[(PERSON, INT)] * has_people])

        def write(file: IO[bytes]) -> None:
            parts = (
                _plain(rows.compact(), stored) for task in source.stream({*stored.names}, set()) for rows in task()
            )
            with pa.ipc.new_stream(file, stored) as out:
                for run in _runs(parts):
                    out.write_batch(pa.record_batch(list(map(whole, pa.Table.from_batches(run).columns)), stored))

        self._slices = list(pa.ipc.open_stream(mapped(write)))
        self.rows = sum(map(len, self._slices))
        source.check()

    def stream(self, columns: Set[str], coded: Set[str]) -> Stream:
        def read(rows: pa.RecordBatch) -> Iterator[Slice]:
            yield Slice({name: rows.column(name) for name in columns}, len(rows))

        return [partial(read, rows) for rows in self._slices]

    def check(self) -> None:
        """Nobody else can write to the file."""


def _plain(rows: Slice, schema: pa.Schema) -> pa.RecordBatch:
    """Taking every row leaves behind what is stored beneath nulls."""
    every = pa.array(np.arange(rows.length))
    columns = (decoded(rows.columns[name]) for name in schema.names)
    return pa.record_batch([own if pa.types.is_primitive(own.type) else own.take(every) for own in columns], schema)


def _runs(parts: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """The rows of each slice. One ends only when it is full, or when the next row would take it past BYTES.

    So r rows of b bytes make at most 1 + r / SLICE_ROWS + 2b / BYTES slices, however they arrive.
    """
    run: list[pa.RecordBatch] = []
    rows = size = 0
    for part in parts:
        ends, start = np.append([0], np.sum(list(map(sizes, part.columns)), axis=0).cumsum()), 0
        run = run or [part[:0]]  # even an empty table has a slice
        while start < len(part):
            fitting = int(ends.searchsorted(ends[start] + BYTES - size, "right")) - 1
            stop = max(min(fitting, start + slices.SLICE_ROWS - rows), start + (not rows))
            if stop == start:
                yield run
                run, rows, size = [], 0, 0
            else:
                run.append(part[start:stop])
                rows, size, start = rows + stop - start, size + ends[stop] - ends[start], stop
    yield run
