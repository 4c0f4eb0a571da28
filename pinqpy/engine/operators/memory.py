"""Keeps a stream's rows for a query's later rounds, as far as they fit."""

from functools import partial
from itertools import accumulate, pairwise

from pinqpy.engine import slices
from pinqpy.engine.operators.blocks import stream_of
from pinqpy.engine.operators.partials import joined
from pinqpy.engine.slices import Slice, Stream, Task, in_parallel

ROOM = 2**26
"""Bytes."""


def bytes_of(rows: Slice) -> int:
    return rows.length + sum(int(getattr(part, "indices", part).nbytes) for part in rows.columns.values())


def remembered(stream: Stream) -> Stream:
    """The same rows. Tasks run now, into full slices, until the room is used up. The others run when read."""
    room = ROOM  # a race between threads can only change how much is kept

    def attempt(task: Task) -> list[Slice] | None:
        nonlocal room
        kept: list[Slice] = []
        if room < 0:
            return None
        for rows in task():
            kept.append(rows := rows.compact())
            room -= bytes_of(rows)
            if room < 0:
                return None
        return kept

    results = in_parallel(attempt, stream)
    rest = [task for task, kept in zip(stream, results, strict=True) if kept is None]
    if not (done := [rows for kept in results for rows in kept or ()]):
        return rest
    table, ends = joined(done), [0]
    for start, end in pairwise(accumulate((rows.length for rows in done), initial=0)):
        if end - ends[-1] > slices.SLICE_ROWS and start > ends[-1]:  # between two slices, so that people stay whole
            ends.append(start)
    parts = [table.slice(start, end - start) for start, end in pairwise([*ends, len(table)])]
    merged = [rows for part in parts for task in stream_of(part) for rows in task()]
    return [*(partial(iter, [rows]) for rows in merged), *rest]
