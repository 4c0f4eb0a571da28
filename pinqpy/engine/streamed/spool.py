"""Rows that arrive once, as from a database, kept for all queries: in memory, or past a limit in an unnamed file."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import pyarrow as pa

from pinqpy.engine import intake
from pinqpy.engine.streamed.source import LARGE
from pinqpy.errors import DataError
from pinqpy.expressions.types import STRING, conform, logical

MEMORY_BYTES = 2**29
"""The most that is held of one table."""
GROUP_BYTES = 2**25
"""What is gathered for one write to the file."""
COARSE = (pa.timestamp("s"), pa.time32("s"), pa.date64())
"""Parquet has no such units."""


@dataclass(frozen=True)
class Spool:
    rows: Any
    """A table, or a pyarrow dataset of a file that nobody else can write to."""

    @classmethod
    def of(cls, schema: pa.Schema, parts: Iterable[pa.Table]) -> Self:
        """All of `parts`, with the columns whose type is supported. If they raise, nothing is kept."""
        names = list(intake.usable(schema))
        plain = pa.schema((name, _storable(schema.field(name).type)) for name in names)
        rest = (pa.table([_stored(part[f.name], f.type) for f in plain], schema=plain) for part in parts)
        held, is_all = _gather(rest, MEMORY_BYTES)
        if is_all:
            return cls(pa.concat_tables(held or [plain.empty_table()]))
        return cls(_written(plain, chain((held.pop(0) for _ in range(len(held))), rest)))

    @property
    def schema(self) -> pa.Schema:
        return self.rows.schema

    def to_table(self) -> pa.Table:
        return self.rows if isinstance(self.rows, pa.Table) else self.rows.to_table()


def _storable(kind: pa.DataType) -> pa.DataType:
    """A type that Parquet keeps. Were it changed only in a file, the schema would show how many rows there are."""
    if pa.types.is_dictionary(kind) and logical(kind) != STRING:
        return _storable(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.unit == "s" and kind.tz:
        return pa.timestamp("us", kind.tz)
    return logical(kind) if kind in COARSE else intake.VIEWS.get(kind, kind)


def _stored(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(kind):
        column = column.cast(column.type.value_type)
    return pa.chunked_array([conform(column, kind)]) if column.type in COARSE else column.cast(kind)


def _gather(parts: Iterator[pa.Table], most_bytes: int) -> tuple[list[pa.Table], bool]:
    """The next parts, until they pass a limit, and whether they were the last."""
    held, size, rows = [], 0, 0
    for part in parts:
        held.append(part)
        size, rows = size + part.get_total_buffer_size(), rows + len(part)
        if size > most_bytes or rows > LARGE:
            return held, False
    return held, True


def _written(schema: pa.Schema, parts: Iterator[pa.Table]) -> Any:
    """As Parquet, in a file that has no name: no other program finds it, and it ends with the process."""
    import pyarrow.parquet as pq  # slow to import

    from pinqpy.engine.streamed.parquet import Unnamed

    texts = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    try:
        with tempfile.TemporaryFile() as file:
            with pq.ParquetWriter(file, schema, compression=None, use_dictionary=texts, write_statistics=False) as out:
                while group := _gather(parts, GROUP_BYTES)[0]:
                    out.write_table(pa.concat_tables(group))
            file.flush()
            content = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise DataError(
            f"its rows cannot be kept in {tempfile.gettempdir()} ({error}). Set TMPDIR elsewhere."
        ) from None
    return Unnamed(content)
