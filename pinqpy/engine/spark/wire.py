"""What travels through Spark. It sees bytes and bucket numbers, so none of its types or settings touch a value."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from secrets import randbits
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.cloudpickle import CloudPickler

from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import post_order

ROW_BYTES = 2**25
"""About the most in one row. Spark's rows and Arrow's batches of them end at 2 GiB, and one person can fill a piece."""
_INTERVAL = b"interval"
"""Stands for a class that pickle cannot find by its name."""


class Piece(NamedTuple):
    """A slice of a table with a part for each column, or a pickled answer in one part. Spark has it as `cut`."""

    parts: Sequence[Any] = ()
    rows: int = 0
    bucket: int = 0
    """A shuffle takes the pieces of one bucket to one partition."""
    input: int = 0
    """Which of a stage's inputs the rows belong to."""
    seal: int | None = None
    """Ends a partition of a frozen DataFrame, and is a hash of its rows."""
    whole: int = 0
    place: int = 0
    places: int = 1
    """Of a cut: a random name for its piece, its own number, and how many there are."""


SCHEMA = ", ".join(["parts array<binary>", *(f"{name} bigint" for name in Piece._fields[1:])])


def cut(piece: Piece) -> Iterator[Piece]:
    """As rows that Spark can hold. Each has a share of every part and the same bucket, so they stay together."""
    places, whole = 1 + sum(map(len, piece.parts)) // ROW_BYTES, randbits(63)
    for place in range(places):
        parts = [part[len(part) * place // places : len(part) * (place + 1) // places] for part in piece.parts]
        yield piece._replace(parts=parts, whole=whole, place=place, places=places) if places > 1 else piece


def uncut(rows: Iterable[Piece]) -> Iterator[Piece]:
    """The pieces, from their cuts in any order."""
    waiting: dict[tuple[int, int], dict[int, Sequence[Any]]] = {}
    for row in rows:
        if row.places == 1:
            yield row
            continue
        (cuts := waiting.setdefault(name := (row.input, row.whole), {}))[row.place] = row.parts
        if len(cuts) == row.places:
            parts = [b"".join(shares) for shares in zip(*map(cuts.pop, range(row.places)), strict=True)]
            del waiting[name]
            yield row._replace(parts=parts, whole=0, place=0, places=1)
    if waiting:
        raise EOFError("A piece lacks some of its cuts.")


def to_batch(piece: Piece) -> pa.RecordBatch:
    ends = np.cumsum([0, *map(len, piece.parts)]).astype(np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(piece.parts))]
    parts = pa.ListArray.from_arrays([0, len(ends) - 1], pa.Array.from_buffers(pa.binary(), len(ends) - 1, buffers))
    return pa.record_batch([parts, *(pa.array([value], pa.int64()) for value in piece[1:])], Piece._fields)


def pieces_of(batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
    return uncut(
        Piece([part.as_buffer() for part in parts.values], *numbers)
        for batch in batches
        for parts, *numbers in zip(batch[0], *(column.to_pylist() for column in batch.columns[1:]), strict=True)
    )


def pack(column: pa.Array) -> pa.Buffer:
    sink, batch = pa.BufferOutputStream(), pa.record_batch([column], [""])
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def unpack(part: pa.Buffer) -> pa.Array:
    return pa.ipc.open_stream(part).read_next_batch()[0]


def dumps(value: object) -> bytes:
    """Pickle each node apart, after those that it holds, since plans and expressions can be too deep for recursion."""
    pickled: dict[Node | None, bytes] = {}

    def held_by(node: Node | None) -> list[Node | None]:
        pickler: Any = _Pickler(file := BytesIO())
        pickler.dump(value if node is None else (type(node), [getattr(node, name) for name in node.__match_args__]))
        pickled[node] = file.getvalue()
        return list(pickler.held)

    return pickle.dumps(
        [(node.digest if node is not None else b"", pickled[node]) for node in post_order(None, held_by)]
    )


def loads(data: bytes) -> Any:
    nodes: dict[bytes, Any] = {_INTERVAL: pa.MonthDayNano}
    *parts, (_, root) = pickle.loads(data)
    for digest, part in parts:
        kind, fields = _Unpickler(part, nodes).load()
        nodes[digest] = kind(*fields)
    return _Unpickler(root, nodes).load()


class _Pickler(CloudPickler):
    def __init__(self, file: BytesIO) -> None:
        super().__init__(file)  # type: ignore[no-untyped-call]
        self.held: list[Node | None] = []

    def persistent_id(self, value: object) -> bytes | None:
        if not isinstance(value, Node):
            return _INTERVAL if value is pa.MonthDayNano else None
        self.held.append(value)
        return value.digest


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, nodes: dict[bytes, Node]) -> None:
        super().__init__(BytesIO(data))
        self._nodes = nodes

    def persistent_load(self, digest: bytes) -> Node:
        return self._nodes[digest]
