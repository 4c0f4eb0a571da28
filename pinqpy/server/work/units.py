"""Work, and the sizes that all of its rules share."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from pinqpy.server.ceilings import Size

CALL = 100_000
"""Python's own time around one kernel, step or measure, for one slice."""
SLICE_ROWS, SLICE_BYTES = 2**16, 2**26
"""Half the engine's, since a slice may end early: with a person, or before a long row."""
MOST_ROWS = 4 * SLICE_ROWS
"""In any slice."""
ARRAY_BYTES = 2**30
"""A slice of copied rows is short enough that each could have the longest cell."""


@dataclass(frozen=True)
class Work:
    nanoseconds: float = 0
    scratch: float = 0
    """Bytes that are given back before the next piece of work."""
    held: float = 0
    """Bytes that may stay until the query ends."""

    def __add__(self, other: "Work") -> "Work":
        return Work(self.nanoseconds + other.nanoseconds, max(self.scratch, other.scratch), self.held + other.held)

    def __mul__(self, times: float) -> "Work":
        """Done again, it uses the same memory."""
        return replace(self, nanoseconds=self.nanoseconds * times)

    @property
    def bytes(self) -> float:
        return self.scratch + self.held

    def kept(self) -> "Work":
        return Work(self.nanoseconds, held=self.bytes)


def call_time(rows: float, extra_slices: float, rows_each: float = SLICE_ROWS) -> float:
    return CALL * (extra_slices + rows / rows_each)


def short_slices(rows: float, columns: Iterable[Size]) -> float:
    """How many more slices a step can make of so many rows, if only one cell is as long as it may be."""
    return rows * max(max((size.longest for size in columns), default=0) / ARRAY_BYTES - 1 / SLICE_ROWS, 0)


def combinations(keys: Iterable[Size]) -> float:
    return prod(float(max(key.values, 1)) for key in keys)
