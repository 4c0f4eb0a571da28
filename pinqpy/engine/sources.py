"""Opened tables."""

from collections import Counter
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import cache, partial
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import layout, offsets, slices
from pinqpy.engine.buffers import Codes
from pinqpy.engine.codebook import is_text
from pinqpy.engine.dictionaries import encode, variety
from pinqpy.engine.slices import PERSON, Slice, Stream, whole
from pinqpy.expressions.schema import opened
from pinqpy.expressions.types import INT, conform, logical
from pinqpy.expressions.types.arrays import present, widened

_Make = Callable[[pa.ChunkedArray], pa.Array]

_LONG = 8
"""The most usual slices that make a long one."""
_LONG_BYTES = 2**27


class Source(Protocol):
    """All that a query needs of a table."""

    schema: pa.Schema
    """The columns, in their logical types."""
    is_large: bool
    """Whether the rows may not fit in memory."""

    def stream(self, columns: Set[str], coded: Set[str]) -> Stream:
        """Slices of `columns`, of which `PERSON` can be one. Those in `coded` are worth a shared dictionary."""

    def check(self) -> None:
        """Raise a `QueryError` if the rows may no longer be those that were opened."""


class MemorySource:
    """An Arrow table. Its columns take their logical types a slice at a time."""

    is_large = False

    def __init__(self, table: pa.Table, person: pa.ChunkedArray | None = None, packed: bool = False) -> None:
        """`packed` says that the table is from `intake.snapshot`, which has converted what it could."""
        self.table, self.rows, self._packed = table, len(table), packed
        self.person = None if person is None else pa.chunked_array([whole(person)])
        """The code of each row's person, in any type of integer. A row with null here is left out."""
        self._types = {field.name: logical(field.type) for field in table.schema}
        self.schema = opened(self._types, table.schema)
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        self._spans = cache(partial(_spans, table, person))
        self._encoded: dict[str, tuple[pa.ChunkedArray, pa.Array] | None] = {}
        self._reads: Counter[str] = Counter()

    def stream(self, columns: Set[str], coded: Set[str], narrow: bool = False) -> list[Callable[..., Iterator[Slice]]]:
        """Whatever the columns, the tasks are the same and yield the same rows, in one slice each.

        Given positions among its rows, a task converts and yields just those. `narrow` leaves integers as stored.
        """
        return self._tasks(columns, coded, narrow, self._spans(slices.SLICE_ROWS))

    def _tasks(
        self, columns: Set[str], coded: Set[str], narrow: bool, spans: list[tuple[int, int]]
    ) -> list[Callable[..., Iterator[Slice]]]:
        readers = {name: self._reader(name, name in coded, narrow) for name in columns}
        owners = self.person if self.person is not None and self.person.null_count else None

        def read(start: int, length: int, at: Codes | None = None) -> Iterator[Slice]:
            if owners is not None and (owned := present(whole(owners.slice(start, length)))) is not None:
                at = owned.nonzero()[0] if at is None else owned.nonzero()[0].take(at)
            rows = None if at is None else pa.array(at)
            arrays = {name: _made(column.slice(start, length), make, rows) for name, (column, make) in readers.items()}
            yield Slice(arrays, length if at is None else len(at))

        return [partial(read, *span) for span in spans]

    def long_slices(self, columns: Set[str]) -> Stream | None:
        """The rows as `stream` gives them `narrow`, in far fewer slices. None unless all `columns` are small enough."""
        rows = min(_LONG * slices.SLICE_ROWS, self.rows // (4 * slices.THREADS))

        def is_small(name: str) -> bool:
            if (encoded := self._encoded.get(name)) and is_text(self._types[name]):
                return len(entries := encoded[1]) < slices.SLICE_ROWS and rows * offsets.longest(entries) < _LONG_BYTES
            return bool(self._columns[name].num_chunks == 1 and pa.types.is_primitive(self._columns[name].type))

        if self.has_people or rows <= 2 * slices.SLICE_ROWS or not all(map(is_small, columns)):
            return None
        return self._tasks(columns, set(), True, slices.spans(self.rows, rows=rows))

    def check(self) -> None:
        """The table is a copy that nobody else holds."""

    @property
    def has_people(self) -> bool:
        return self.person is not None

    def share_codes(self, unit: str, names: pa.Array) -> None:
        """Say that the column `unit` is each person's code among `names`, so that it need not be encoded again."""
        self._encoded[unit] = self.person, names

    def add(self, name: str, column: pa.ChunkedArray, dictionary: pa.Array | None = None) -> None:
        """One more column, of numbers or of indices into a `dictionary` of short texts."""
        if dictionary is not None:
            self._encoded[name] = column, dictionary
            column = pa.chunked_array([pa.DictionaryArray.from_arrays(whole(column), dictionary, safe=False)])
        self._types[name], self._columns[name] = logical(column.type), column

    def _reader(self, name: str, is_key: bool, narrow: bool) -> tuple[pa.ChunkedArray, _Make]:
        """What is stored for a column, and how a slice of that becomes a slice of the column."""
        column: pa.ChunkedArray
        column, kind = (self.person, INT) if name == PERSON else (self._columns[name], self._types[name])
        if is_text(kind) and (encoded := self._codes(name, is_key)):
            indices, dictionary = encoded
            return indices, lambda part: pa.DictionaryArray.from_arrays(whole(part), dictionary, safe=False)
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            return column, whole if narrow else lambda part: widened(whole(part))
        if self._packed and column.type == kind and not pa.types.is_nested(kind):
            return column, whole
        return column, lambda part: conform(part if _has_dictionary(part) else whole(part), kind)

    def _codes(self, name: str, is_key: bool) -> tuple[pa.ChunkedArray, pa.Array] | None:
        """Text gets a dictionary when it is a key or has one already, or has few values and is read a second time."""
        column, kind = self._columns[name], self._types[name]
        self._reads[name] += 1
        wanted = is_key or pa.types.is_dictionary(column.type)
        if name not in self._encoded and (wanted or (self._reads[name] == 2 and variety(column, kind) < 1024)):
            try:
                codes, dictionary = encode(column, kind)
                encoded = pa.chunked_array([whole(codes)]), dictionary
            except (pa.ArrowCapacityError, pa.ArrowInvalid):  # over 2 GiB of distinct values
                encoded = None
            self._encoded.setdefault(name, encoded)  # of two threads' dictionaries, the first stands
        encoded = self._encoded.get(name)
        # Whatever else reads text with many values would have to decode it first.
        return encoded if wanted or (encoded and len(encoded[1]) < slices.SLICE_ROWS) else None


def _spans(table: pa.Table, person: pa.ChunkedArray | None, rows: int) -> list[tuple[int, int]]:
    """With no chunks to end at, a long table's slices have the greatest length, so threads wait less for each other."""
    stretched = len(table) > 4 * slices.THREADS * rows and all(map(_is_whole, table.columns))
    spans = offsets.stored_spans(table.columns, rows := 2 * rows if stretched else rows, snap=not stretched)
    own = None if person is None else layout.spans_of_people(person, min(rows, max(size for _, size in spans) or 1))
    return offsets.fitting(own, table.columns) if own else spans


def _is_whole(column: pa.ChunkedArray) -> bool:
    """Text with a dictionary is read from its codes, which are joined."""
    return bool(column.num_chunks == 1 or (pa.types.is_dictionary(column.type) and is_text(logical(column.type))))


def _has_dictionary(part: pa.ChunkedArray) -> bool:
    """At any depth. Arrow cannot always join such chunks, and `conform` can."""
    return "dictionary" in str(part.type)


def _made(part: pa.ChunkedArray, make: _Make, at: pa.Array | None) -> pa.Array:
    if at is None:
        return make(part)
    if not _has_dictionary(part):
        with suppress(pa.ArrowNotImplementedError):  # a matter of the type alone
            return make(pc.take(whole(part), at, boundscheck=False))
    return make(part).take(at)
