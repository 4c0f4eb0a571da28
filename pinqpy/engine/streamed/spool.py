"""Rows that arrive once, as from a database, kept for all queries: in memory, or past a limit in an unnamed file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import intake
from pinqpy.engine.streamed.source import LARGE
from pinqpy.engine.unnamed import mapped
from pinqpy.expressions.types import STRING, conform, logical
from pinqpy.expressions.types.arrays import decoded

MEMORY_BYTES = 2**29
"""The most that is held of one table."""
GROUP_BYTES = 2**25
"""What is gathered for one write to the file."""
KEPT = (
    *map(pa.type_for_alias, ("i1", "i2", "i4", "u1", "u2", "u4", "u8", "f4", "large_string", "large_binary")),
    *(pa.time32("ms"), pa.time64("ns"), *map(pa.duration, ("s", "ms", "ns"))),
)
"""Types that Parquet gives back as they were, as it does the logical ones."""
_WATCHED = ("local", "s3", "gcs", "abfs", "hdfs")
"""File systems that give each file's time of change. Others, as those of fsspec, may give none."""


def is_in_files(data: Any) -> bool:
    """Whether files that show each change decide all its rows. Any other data is copied at opening."""
    if getattr(intake.filesystem_of(data), "type_name", None) not in _WATCHED:
        return False
    from pinqpy.engine.streamed.parquet import is_plain_parquet  # pyarrow.dataset is slow to import

    return is_plain_parquet(data)


@dataclass(frozen=True)
class Spool:
    rows: Any
    """A table, or a pyarrow dataset of a file that nobody else can write to."""
    given: pa.Schema | None = None
    """A dataset's own types, which say what was rounded on the way here."""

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

    @classmethod
    def of_dataset(cls, dataset: Any) -> Self:
        """A pyarrow dataset that cannot be watched, read as one that can: Arrow's own filter lets rows skip others."""
        from pinqpy.engine.streamed.parquet import slices_of  # pyarrow.dataset is slow to import

        schema = intake.flat_schema(dataset.schema)
        names = {field.name for field in schema if logical(field.type) is not None}
        return cls(cls.of(schema, (pa.table(rows.columns) for rows in slices_of(dataset, names))).rows, schema)

    @property
    def schema(self) -> pa.Schema:
        return self.given or self.rows.schema

    def to_table(self) -> pa.Table:
        return self.rows if isinstance(self.rows, pa.Table) else self.rows.to_table()


def _storable(kind: pa.DataType) -> pa.DataType:
    """A type that Parquet is known to keep, or else the logical one.

    Were it changed or refused only in a file, that would show how many rows there are.
    """
    if pa.types.is_dictionary(kind) and logical(kind) == STRING:
        return pa.dictionary(pa.int32(), STRING, kind.ordered)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _storable(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz) if kind.unit == "s" else kind
    is_kept = kind in KEPT or (pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision)
    return plain if (plain := intake.without_view(kind)) != kind or is_kept else logical(kind)


def _stored(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.type == kind and not pa.types.is_dictionary(kind):
        return column
    if "string" in str(column.type):
        column.validate(full=True)  # or text that is not UTF-8 would be null, unseen
    return pa.chunked_array([_converted(chunk, kind) for chunk in column.chunks], kind)


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(kind):
        return conform(array, STRING).cast(kind)
    if kind == logical(kind):
        return decoded(conform(array, kind))
    if isinstance(array, pa.DictionaryArray):
        return _converted(array.dictionary, kind).take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        return _converted(pc.run_end_decode(array), kind)
    return array.cast(kind)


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
    """As Parquet, in a file that has no name."""
    import pyarrow.parquet as pq  # slow to import

    from pinqpy.engine.streamed.parquet import Unnamed

    texts = [field.name for field in schema if not pa.types.is_primitive(field.type)]

    def write(file: IO[bytes]) -> None:
        with pq.ParquetWriter(file, schema, compression=None, use_dictionary=texts, write_statistics=False) as out:
            while group := _gather(parts, GROUP_BYTES)[0]:
                out.write_table(pa.concat_tables(group))

    return Unnamed(mapped(write))
