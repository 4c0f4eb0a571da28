"""The columns of a table in files that queries have read, held in memory in the order of its people."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from pinqpy.engine import layout
from pinqpy.engine.intake import narrowed
from pinqpy.engine.slices import PERSON, in_parallel
from pinqpy.engine.sources import MemorySource
from pinqpy.expressions.types import BOOL
from pinqpy.expressions.types.arrays import numbers, present, wrap


class Held:
    """Every column is moved by the same `order`, so each value stays with its row and its person."""

    def __init__(self, order: layout.Order | None, person: pa.ChunkedArray) -> None:
        """`person` is in that order already."""
        self._order, self.source = order, MemorySource(pa.table({PERSON: person}), person)
        self.names, self.bytes = frozenset({PERSON}), 0

    @classmethod
    def of_people(cls, person: pa.ChunkedArray) -> Self:
        order = layout.order_of_codes(person)
        return cls(order, person if order is None else layout.moved(person, order))

    def add(self, name: str, values: pa.ChunkedArray, dictionary: pa.Array | None = None) -> None:
        """`values` are in the order of the files."""
        column = narrowed(values) if pa.types.is_integer(values.type) else values
        self.source.add(name, column if self._order is None else layout.moved(column, self._order), dictionary)
        self.names |= {name}
        self.bytes += column.nbytes


def can_join(kind: pa.DataType) -> bool:
    return kind == BOOL or layout.has_numbers(kind)


def joined(parts: Sequence[tuple[int, Callable[[], Iterator[pa.Array]]]], kind: pa.DataType) -> pa.Array:
    """One array, of parts that each have a length and yield their slices. No slice outlives its turn."""
    starts = np.cumsum([0, *(length for length, _ in parts)]).tolist()
    values, missing = np.empty(starts[-1], numbers(pa.nulls(1, kind)).dtype), np.zeros(starts[-1], np.bool_)

    def fill(position: int) -> None:
        start = starts[position]
        for part in parts[position][1]():
            span = slice(start, start + len(part))
            values[span], start = numbers(part), span.stop
            if (known := present(part)) is not None:
                missing[span] = ~known

    in_parallel(fill, range(len(parts)))
    known = ~missing if missing.any() else None
    return wrap(values, kind, known) if kind == BOOL else layout.array_of(values, kind, known)
