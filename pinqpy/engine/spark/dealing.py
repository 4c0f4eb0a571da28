"""Splits slices into pieces, by the bucket that a shuffle takes each row to."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.dictionaries import variety
from pinqpy.engine.intake import narrowed
from pinqpy.engine.offsets import joined_bytes
from pinqpy.engine.operators.index import count_codes, number, rows_by_code
from pinqpy.engine.operators.partials import joined
from pinqpy.engine.slices import PERSON, Slice, Stream, spans, whole
from pinqpy.engine.spark.wire import Piece, pack
from pinqpy.expressions.types import INT, STRING
from pinqpy.expressions.types.arrays import decoded, widened
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.expressions.types.kinds import MAX_TEXT

PIECE_BYTES = 2**24
_FEW = 2**12


def rows_of(stream: Stream) -> Iterator[Slice]:
    return (rows.compact() for task in stream for rows in task())


def deal(
    rows: Iterable[Slice],
    keys: Sequence[str],
    names: Sequence[str],
    buckets: Sequence[int],
    salt: int,
    distinct: bool = False,
) -> Iterator[Piece]:
    """The named columns, in a bucket that the canonical `keys` alone decide."""
    for table in _chunks(rows):
        if distinct:
            table = number(table.select(keys)).pick(table)
        columns = {name: whole(table[name]) for name in {*keys, *names}}
        chunk = Slice({name: columns[name] for name in names}, len(table))
        hashes = hash_rows(map(columns.get, keys), chunk.length, salt ^ 1)  # unrelated to the hashes that break ties
        places = (hashes % np.uint64(len(buckets))).view(np.int64)
        order, ends = rows_by_code(places), count_codes(places, len(buckets)).cumsum()
        most = min(slices.SLICE_ROWS, 1 + len(table) * PIECE_BYTES // (table.nbytes + 1))
        for bucket, own in zip(buckets, np.split(order, ends[:-1]), strict=True):
            for start, length in spans(len(own), rows=most) if len(own) else ():
                taken = chunk.take(own[start : start + length]).columns
                parts = [taken[name] if name == PERSON else _shrunk(taken[name]) for name in names]
                yield Piece([pack(part) for part in parts], length, bucket)
    yield Piece(bucket=buckets[0])  # so that the next stage runs even if there are no rows


def _chunks(rows: Iterable[Slice]) -> Iterator[pa.Table]:
    """Several slices at a time, so that each of many buckets gets a fair number of rows."""
    waiting, size = [], 0
    for part in rows:
        plain = {name: decoded(column) for name, column in part.columns.items()}  # a dictionary would hide their size
        waiting.append(Slice(plain, part.length))
        size += part.length + sum(map(joined_bytes, plain.values()))
        if size > 4 * PIECE_BYTES:
            yield joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield joined(waiting)


def _shrunk(column: pa.Array) -> pa.Array:
    """In fewer bytes, since moving them between Spark and Python is most of what a query costs."""
    # Pieces are joined into slices by their size as they are sent, so long texts stay plain.
    if column.type == STRING and column.nbytes < MAX_TEXT * len(column) and variety(column, STRING) < _FEW:
        coded = column.dictionary_encode()
        return coded.cast(pa.dictionary(pa.from_numpy_dtype(np.min_scalar_type(~len(coded.dictionary))), STRING))
    return narrowed(column) if column.type == INT else column


def rejoined(parts: Sequence[pa.Array], kind: pa.DataType) -> pa.Array:
    """One column of a slice, from that of some pieces."""
    if all(isinstance(part, pa.DictionaryArray) for part in parts):
        return (
            parts[0] if len(parts) == 1 else pa.concat_arrays(part.cast(pa.dictionary("int32", kind)) for part in parts)
        )
    # With no cast: Arrow's gives lists of the null type a wrong number of items, even from that very type.
    return whole(pa.chunked_array([widened(decoded(part)) for part in parts]))
