"""A table in files. Unless it is large, it keeps the codes of people and keys, and holds people's columns."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import intake, offsets, slices
from pinqpy.engine.codebook import Codebook, is_text
from pinqpy.engine.dictionaries import indices
from pinqpy.engine.people import Owner
from pinqpy.engine.pipeline import Test
from pinqpy.engine.slices import PERSON, Slice, Stream, in_parallel, whole
from pinqpy.engine.streamed.held import Held, can_join, joined
from pinqpy.engine.streamed.pieces import Piece
from pinqpy.engine.streamed.snapshot import Snapshot
from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.schema import opened
from pinqpy.expressions.types import DATE, INT, conform
from pinqpy.expressions.types.arrays import decoded, present
from pinqpy.expressions.types.kinds import MAX_TEXT

LARGE = 2**24
"""More rows than this are too many to keep a few bytes for each, so operators aggregate partially."""
KEY_BYTES = 2**27
"""The most text that is kept for a column of keys."""
HELD_BYTES = 2**29
"""The most that is held of a table's columns. A query that needs others reads all of its own from the files."""
SMALL_BYTES = 2**23
"""Files of this size in all are read through at opening, where damage costs no budget."""

_FAULTS = (pa.ArrowException, OSError, UnicodeError, MemoryError, OverflowError)

Kept = dict[Piece, pa.ChunkedArray]
"""A code for each row of each piece, in the order that the piece is read in."""


class FileSource:
    def __init__(self, name: str, dataset: Any, unit: str | None) -> None:
        from pinqpy.engine.streamed.parquet import pieces_of  # pyarrow.dataset is slow to import

        self._name = name
        stored = intake.flat_schema(dataset.schema)
        self._types = intake.usable(stored)
        self.schema = opened(self._types, stored)
        self._owner: Owner | None = None
        self._unit = self._problem = ""
        self._people: Kept = {}
        self._days: dict[Piece, pa.Array] = {}
        self._encoded: dict[str, tuple[Kept, pa.Array] | None] = {}
        self._held: Held | None = None
        with _opening():
            listing = getattr(dataset, "listing", partial(getattr, dataset, "files"))
            self._snapshot = Snapshot(intake.filesystem_of(dataset), listing)
            self._pieces = pieces_of(dataset)
            self.rows = sum(piece.rows for piece in self._pieces)
            self.is_large = self.rows > LARGE
            small = self._snapshot.bytes <= SMALL_BYTES
            unsigned = {name for name in self._types if stored.field(name).type == pa.uint64()}
            in_parallel(partial(self._inspect, set(self._types) if small else unsigned, unit), self._pieces)
            self._folders = {
                piece: {name: decoded(self._conformed(name, value)) for name, value in piece.folder.items()}
                for piece in self._pieces
            }
            """Plain and in logical types, so that any values join. Dictionaries and stored types may not."""

    def stream(self, columns: Set[str], coded: Set[str] = frozenset(), where: Sequence[Test] = ()) -> Stream:
        """A task yields several slices. Rows that fail any of `where` may be left out."""
        names = {*columns, self._unit} - {PERSON, ""}
        pieces = self._pieces
        for test in where:
            pieces = self._on_days(pieces, test) if test.by_day and self._days else self._passing(pieces, test)
        if PERSON in columns and len(pieces) == len(self._pieces) and (held := self._holding(columns, coded)):
            return held.source.stream(columns, coded)
        keys = coded & names if not self.is_large and len(pieces) == len(self._pieces) else ()
        encoded = {name: codes for name in keys if is_text(self._types[name]) and (codes := self._codes(name))}
        long = [name for name, (_, dictionary) in encoded.items() if offsets.longest(dictionary) > MAX_TEXT]

        def read(piece: Piece) -> Iterator[Slice]:
            known, start, found = self._people.get(piece), 0, []
            stored = (names if known is None else columns - {PERSON}) - encoded.keys()
            for rows in self._slices(piece, stored):
                for name, (kept, dictionary) in encoded.items():
                    codes = whole(kept[piece].slice(start, rows.length))
                    rows.columns[name] = pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)
                if known is not None:
                    rows.columns[PERSON] = whole(known.slice(start, rows.length)).cast(INT)
                elif self._owner:
                    rows.columns[PERSON] = self._owner(rows.columns[self._unit])
                    found += [] if self.is_large else [rows.columns[PERSON].cast(pa.uint32())]
                start += rows.length
                for at, length in offsets.fitting([(0, rows.length)], map(rows.columns.get, long)):
                    part = {name: rows.columns[name].slice(at, length) for name in columns}
                    mask = present(rows.columns[PERSON].slice(at, length)) if self._owner else None
                    yield Slice(part, length, mask).compact()
            if found:
                self._people[piece] = pa.chunked_array(found)

        def nothing() -> Iterator[Slice]:
            yield self._no_rows(columns)

        return [partial(read, piece) for piece in pieces] or [nothing]

    def check(self) -> None:
        if problem := self.problem():
            raise QueryError(f"{problem} Nothing was charged.")

    def problem(self) -> str:
        """Why the rows may no longer be those that were opened, or nothing. It shows no data."""
        if not self._snapshot.holds():
            self._problem = "have changed since it was opened. Open it again."
        return self._problem and f"The files of {self._name!r} {self._problem}"

    def set_owner(self, column: str, owner: Owner, held: Held | None = None) -> None:
        """Leaves out the rows for whose `column` the `owner` knows no person."""
        self._unit, self._owner, self._people = column, owner, {}
        self._held = held

    def whole(self, name: str) -> pa.Array:
        """A column of numbers, in the order of the files. The table is one that `can_hold` it."""
        parts = [(piece.rows, partial(self._values, piece, name)) for piece in self._pieces]
        return joined(parts, self._types[name])

    def note_days(self, time: str) -> None:
        """From each row's own time, as a query reads it. A footer's statistics could be wrong about some rows."""

        def days(piece: Piece) -> pa.Array:
            found = (pc.unique(rows.columns[time].cast(DATE, safe=False)) for rows in self._slices(piece, {time}))
            return pc.unique(pa.chunked_array(found)).cast(self._types[time])

        if not all(time in piece.folder for piece in self._pieces) and len(self._pieces) > 1:
            self._days = dict(zip(self._pieces, in_parallel(days, self._pieces), strict=True))

    def inspect_unit(self) -> None:
        with _opening():
            in_parallel(partial(self._inspect, {self._unit}, self._unit), self._pieces)

    def share_codes(self, unit: str, names: pa.Array) -> None:
        """As for a table in memory. Every piece has been read with its people."""
        self._encoded[unit] = self._people, names

    @property
    def has_people(self) -> bool:
        return self._owner is not None

    @property
    def can_hold(self) -> bool:
        return not self.is_large and self.rows > slices.SLICE_ROWS

    def _holding(self, columns: Set[str], coded: Set[str]) -> Held | None:
        """With `columns` in the order of their people, if all are of a kind to hold and there is room for them."""
        held = self._held  # read once, since another thread's query may replace it
        missing = columns - (held.names if held else {PERSON})
        if not self.can_hold or self.rows * 8 * len(missing) + (held.bytes if held else 0) > HELD_BYTES:
            return None
        texts = {name: self._short_codes(name, name in coded) for name in missing if is_text(self._types[name])}
        if not all(texts.get(name) or can_join(self._types[name]) for name in missing):
            return None
        if not held:
            if len(self._people) < len(self._pieces):
                slices.fold(self.stream(set()), list, lambda state, rows: None)
            held = self._held = Held.of_people(self._end_to_end(self._people))
        for name in missing:
            if codes := texts.get(name):
                held.add(name, self._end_to_end(codes[0]), codes[1])
            else:
                held.add(name, pa.chunked_array([self.whole(name)]))
        return held

    def _short_codes(self, name: str, is_key: bool) -> tuple[Kept, pa.Array] | None:
        """For short text that is a key, or that the files store with a dictionary."""
        known = is_key or name in self._encoded
        if not known and not pa.types.is_dictionary(next(self._values(self._pieces[0], name)).type):
            return None
        return codes if (codes := self._codes(name)) and offsets.longest(codes[1]) <= MAX_TEXT else None

    def _end_to_end(self, codes: Kept) -> pa.ChunkedArray:
        return pa.chunked_array([chunk for piece in self._pieces for chunk in codes[piece].chunks])

    def _values(self, piece: Piece, name: str) -> Iterator[pa.Array]:
        return (rows.columns[name] for rows in self._slices(piece, {name}))

    def _passing(self, pieces: list[Piece], test: Test) -> list[Piece]:
        """Without the pieces whose folder fails the test.

        Each of their rows has the folder's values, and would fail the same function. So none decides about another.
        """
        judged = [piece for piece in pieces if piece.folder.keys() >= set(test.columns.values())]
        failed: set[Piece] = set()
        for start, length in slices.spans(len(judged)) if judged else ():  # only a slice is sure to have room
            some = judged[start : start + length]
            values = {
                own: pa.concat_arrays([self._folders[piece][name] for piece in some])
                for own, name in test.columns.items()
            }
            failed.update(compress(some, ~test.passes(Slice(values, length))))
        return [piece for piece in pieces if piece not in failed]

    def _on_days(self, pieces: list[Piece], test: Test) -> list[Piece]:
        """Without the pieces in which every row would fail the test by itself."""
        days = pa.chunked_array([self._days[piece] for piece in self._pieces]).combine_chunks()
        owners = np.repeat(np.arange(len(self._pieces)), [len(self._days[piece]) for piece in self._pieces])
        passing = np.unique(owners[test.passes(Slice(dict.fromkeys(test.columns, days), len(days)))])
        return list(filter({self._pieces[position] for position in passing}.__contains__, pieces))

    def _conformed(self, name: str, column: pa.Array) -> pa.Array:
        return conform(column.view(INT) if column.type == pa.uint64() else column, self._types[name])

    def _codes(self, name: str) -> tuple[Kept, pa.Array] | None:
        """A column of text as indices into one dictionary, unless its values are too many."""

        def encode(piece: Piece) -> pa.ChunkedArray:
            return pa.chunked_array([indices(book.add(part)) for part in self._values(piece, name)])

        if name not in self._encoded:
            book, encoded = Codebook(self._types[name], KEY_BYTES), None
            with suppress(pa.ArrowCapacityError):
                encoded = dict(zip(self._pieces, in_parallel(encode, self._pieces), strict=True)), book.values
            self._encoded.setdefault(name, encoded)  # of two threads' dictionaries, the first stands
        return self._encoded[name]

    def _no_rows(self, names: Set[str]) -> Slice:
        return Slice({name: pa.array([], self._types.get(name, INT)) for name in names}, 0)

    def _inspect(self, names: Set[str], unit: str | None, piece: Piece) -> None:
        """Complain now of whatever a table in memory would be refused for, and of whatever a query would fail on."""
        self._read_through((names | piece.doubtful) & self._types.keys(), unit, piece)

    def _read_through(self, names: Set[str], unit: str | None, piece: Piece) -> None:
        try:
            for rows in piece.read(names) if names else ():
                for name, column in rows.columns.items():
                    intake.checked(name, pa.chunked_array([column]), name == unit)
                    self._conformed(name, column)
        except (pa.ArrowException, OSError) as error:
            if len(names) == 1:
                cause = " ".join(str(error).split()).rstrip(".")
                raise DataError(
                    f"The data cannot be read: column {min(names)!r}: {cause}. Write it again, or leave it out."
                ) from None
            for name in sorted(names):  # Arrow does not say which it was
                self._read_through({name}, unit, piece)
            raise

    def _slices(self, piece: Piece, names: Set[str]) -> Iterator[Slice]:
        """At least one, in logical types."""
        empty = True
        for rows in self._quietly(partial(piece.read, names)):
            empty = False
            yield Slice({name: self._conformed(name, column) for name, column in rows.columns.items()}, rows.length)
        if empty:
            yield self._no_rows(names)

    def _quietly(self, read: Callable[[], Iterator[Slice]]) -> Iterator[Slice]:
        """Arrow's messages can show values, and a path can too. So every failure is told in the same words."""
        with suppress(*_FAULTS):
            yield from read()
            return
        self._problem = "are damaged or cannot be read. Find the faulty one by reading each with pyarrow, and mend it."
        raise DataError(self.problem())


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise DataError(f"The data cannot be read: {error}") from None
