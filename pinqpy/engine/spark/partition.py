"""One partition's rows, as tables of the local engine."""

import mmap
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.engine import offsets, slices
from pinqpy.engine.codebook import is_text
from pinqpy.engine.execution import Execution
from pinqpy.engine.operators.blocks import gather, pick, stream_of
from pinqpy.engine.operators.index import Index
from pinqpy.engine.operators.limits import limit
from pinqpy.engine.operators.reading import own, read
from pinqpy.engine.operators.store import Store
from pinqpy.engine.people import People
from pinqpy.engine.slices import PERSON, Slice, Stream
from pinqpy.engine.sources import MemorySource, Source
from pinqpy.engine.spark.dealing import PIECE_BYTES, deal, rejoined, rows_of
from pinqpy.engine.spark.wire import Piece, unpack
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import taken
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.plan.tables import Kind, Scan, Take, Truncation


class SnapshotChangedError(Exception):
    """Spark kept two copies of a partition, as it may with speculation on, and they differ."""


@dataclass(frozen=True)
class Input:
    name: str
    schema: pa.Schema
    """With the units' own values under `PERSON`, in a table of people."""
    columns: Sequence[str]
    """What the parts of a piece hold."""


def scan_of(name: str, schema: pa.Schema) -> Scan:
    fields = tuple(Field.of(field) for field in schema if field.name != PERSON)
    return Scan(name, Schema(fields), Kind.PEOPLE if PERSON in schema.names else Kind.ROWS)


@dataclass(frozen=True)
class Setting:
    """What a worker must know to read its pieces."""

    salt: int
    inputs: Sequence[Input]
    seals: Set[int]
    room: int
    """The bytes of input that are held in memory. The rest goes to disk."""


def execution_on(setting: Setting, pieces: Iterable[Piece], public: Mapping[str, pa.Table]) -> Execution:
    """The local engine, on the pieces that one task was given."""
    received = defaultdict(list)
    for piece in _stored(pieces, setting.room):
        if piece.seal is not None and piece.seal not in setting.seals:
            raise SnapshotChangedError
        received[piece.input].append(piece)
    inputs = {given.name: Pieces(given, received[i]) for i, given in enumerate(setting.inputs)}
    size = sum(source.size for source in inputs.values())
    units = [part for source in inputs.values() if PERSON in source.schema.names for part in source.units()]
    people = _Residents(units)
    for source in inputs.values():
        source.people, source.is_large = people, size > setting.room
    sources: dict[str, Source] = {**{name: MemorySource(table) for name, table in public.items()}, **inputs}
    execution = Execution(sources, people, setting.salt)
    if size > setting.room:
        shares = range(2 + 4 * size // (setting.room + PIECE_BYTES))
        execution.before_truncation = partial(_contenders, execution, sources, shares)
    return execution


def _contenders(execution: Execution, sources: dict[str, Source], shares: range, plan: Truncation) -> Scan:
    """Fewer rows, of which the truncation keeps the same. They are found a share at a time, with the rest on disk.

    Equal rows fall in one share and stay or go together, so each keeps its place in the order. And a row that is not
    among its person's first in its own share is not among their first in all.
    """
    scan, salt = Scan(f"\0{plan.digest.hex()}", plan.source.schema, Kind.PEOPLE), execution.shuffle.salt
    if scan.name not in sources:
        schema = pa.schema({field.name: field.type for field in scan.schema} | {PERSON: INT})
        given, names, kept = Input(scan.name, schema, schema.names), schema.names, list[Piece]()
        rows = rows_of(read(execution, plan.source, own(scan.schema.names), [PERSON]))
        pieces = sorted(_stored(deal(rows, names, names, shares, salt), 0), key=attrgetter("bucket"))
        for _, share in groupby(pieces, attrgetter("bucket")):
            sources[scan.name] = Pieces(given, share)
            table = gather(execution.stream(scan, names)).select(names)
            first = Index(gather(limit(Take(scan, plan.count), set(names), execution)).select(names))
            kept += deal(rows_of(stream_of(table, first.find_all(table) >= 0)), [], names, [0], salt)
        sources[scan.name] = Pieces(given, kept)
    return scan


class _Residents(People):
    """The people of one partition. Rows find their codes a slice at a time, so no memory follows their number.

    Their units are never in one plain array. Nothing bounds those together, so one person could make it overflow: a
    Via gives long units to the rows of a small table, and a stage brings several tables' people together.
    """

    def __init__(self, parts: Sequence[pa.Array]) -> None:
        super().__init__()
        units = pa.table({PERSON: pa.chunked_array([part.unique() for part in parts] or [pa.array([], INT)])})
        self._index = Index(units)
        rows = np.sort(self._index.rows)  # people who come in runs get rising codes, which saves sorting them
        self._codes, self._units = rows.searchsorted(self._index.rows), pick(units, rows)
        if is_text(units[PERSON].type):  # then a long unit is never copied for each row that a join gives its person
            self._hashes = np.concatenate([hash_rows([part], len(part), 1) for part in self._units[PERSON].chunks])
            self._hashed = len(rows)

    @property
    def count(self) -> int:
        return len(self._units)

    @property
    def most_rows(self) -> int:
        return self._store.most_rows

    def codes(self, units: pa.Array) -> pa.Array:
        return pa.array(taken(self._codes, self._index.find([units], len(units))), INT)

    def values(self, codes: pa.Array) -> pa.Array:
        """For at most `most_rows` rows, or those of a slice whose units arrived with it, and so fit in an array."""
        return self._store.take(codes)

    @cached_property
    def _store(self) -> Store:
        return Store(self._units[PERSON])


def _stored(pieces: Iterable[Piece], room: int) -> list[Piece]:
    """The pieces, with those that find no room mapped from a file that has no name, among Spark's own."""
    held, spilled = [], []
    with TemporaryFile(dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None) as file:
        for piece in pieces:
            if (room := room - sum(map(len, piece.parts))) >= 0:
                held.append(piece)
            else:
                spilled.append(piece._replace(parts=[(file.tell(), file.write(part)) for part in piece.parts]))
        file.flush()
        disk = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"")
    return held + [piece._replace(parts=[disk.slice(*place) for place in piece.parts]) for piece in spilled]


class Pieces:
    """A `Source`."""

    is_large = False

    def __init__(self, given: Input, pieces: Iterable[Piece]) -> None:
        pieces = [piece for piece in pieces if piece.rows]
        self.schema, self._given, self._pieces = given.schema, given, pieces
        self.size = sum(len(part) for piece in pieces for part in piece.parts)
        self.asked: set[str] = set()
        self.people: _Residents | None = None
        # A shuffle leaves many short pieces, which join up into slices.
        self._runs: list[list[Piece]] = [[]]
        rows = size = 0
        for piece in pieces:
            rows, size = rows + piece.rows, size + (length := sum(map(len, piece.parts)))
            if self._runs[-1] and (rows > slices.SLICE_ROWS or size > PIECE_BYTES):
                self._runs.append([])
                rows, size = piece.rows, length
            self._runs[-1].append(piece)

    def units(self) -> list[pa.Array]:
        return self._arrays(PERSON, self._pieces)

    def stream(self, columns: Set[str], coded: Set[str]) -> Stream:
        self.asked |= columns
        return [partial(self._read, columns, run) for run in self._runs]

    def check(self) -> None:
        """The seals were checked on arrival."""

    def _arrays(self, name: str, pieces: list[Piece]) -> list[pa.Array]:
        arrays = [unpack(piece.parts[self._given.columns.index(name)]) for piece in pieces]
        return arrays or [pa.array([], self.schema.field(name).type)]

    def _read(self, names: Set[str], run: list[Piece]) -> Iterator[Slice]:
        columns = {name: rejoined(self._arrays(name, run), self.schema.field(name).type) for name in names}
        if PERSON in columns and self.people is not None:
            columns[PERSON] = self.people.codes(columns[PERSON])
        # Pieces were joined by their size as sent, in which a dictionary counts each value once.
        yield from offsets.fitted(Slice(columns, sum(piece.rows for piece in run)))
