"""Parquet files as pieces. A piece is decoded by the thread that asks, a slice at a time, and nothing reads ahead."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from pinqpy.engine import offsets, slices
from pinqpy.engine.intake import filter_of, flat_schema
from pinqpy.engine.slices import Slice
from pinqpy.engine.streamed.pieces import Piece, columns_of, fragments_of, scanned
from pinqpy.expressions.types import BINARY, STRING, logical
from pinqpy.expressions.types.kinds import MAX_TEXT
from pinqpy.expressions.types.sources import recast

_BUFFER = 2**20
"""Bytes read at a time from a column, however long its row group is."""
_HEADER_BYTES = 2**24
"""The longest header of a page that Arrow reads. Some writers put the page's greatest text there, in full."""
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
"""Each value is stored as it is, or as an index. With differences, one value can take more bits than Arrow reads."""
_DIRECT = {
    "BOOLEAN": (pa.types.is_boolean,),
    "INT32": (pa.types.is_integer, pa.types.is_date32, pa.types.is_time32),
    "INT64": (pa.types.is_integer, pa.types.is_timestamp, pa.types.is_time64, pa.types.is_duration),
    "INT96": (pa.types.is_timestamp,),
    "FLOAT": (pa.types.is_float32,),
    "DOUBLE": (pa.types.is_float64,),
    "BYTE_ARRAY": tuple(kind.equals for kind in (STRING, BINARY, pa.large_string(), pa.large_binary())),
    "FIXED_LEN_BYTE_ARRAY": (pa.types.is_fixed_size_binary, pa.types.is_float16),
}
"""By the type that is stored, those that Arrow makes of it with no check: each value by itself, whatever its bits."""
_CODECS = {"UNCOMPRESSED", *filter(pa.Codec.is_available, ("SNAPPY", "GZIP", "ZSTD", "BROTLI", "LZ4"))}
_HASHING_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "delta-rs", "DuckDB", "Polars")
"""Their dictionaries repeat no text. Arrow would drop a repeat and keep the indices, which changes other rows."""


class Unnamed(ds.FileSystemDataset):  # type: ignore[misc]
    """The content of a Parquet file that has no name, so that there is no file to watch."""

    listing = list

    def __init__(self, content: pa.Buffer) -> None:
        self._content, fragment = content, ds.ParquetFileFormat().make_fragment(content)
        super().__init__([fragment], fragment.physical_schema, fragment.format, LocalFileSystem())

    def __reduce__(self) -> tuple[Any, ...]:
        return Unnamed, (self._content,)


class RowGroups:
    """Neighbouring row groups of a Parquet file."""

    def __init__(self, file: "_File", groups: list[int]) -> None:
        self.rows = sum(file.metadata.row_group(group).num_rows for group in groups)
        self._file, self._groups = file, groups
        self.folder, self.doubtful = file.folder, {*file.conversions, *file.casts, *file.rebuilt}
        unsettled = file.stored - file.folder.keys() - self.doubtful
        self.doubtful |= {name for name in unsettled if not all(map(_is_simple, self._chunks([name])))}

    def read(self, names: Set[str]) -> Iterator[Slice]:
        file, left = self._file, self.rows
        stored = sorted((names & file.stored) - file.folder.keys())
        for rows in self._decode(stored) if stored else (Slice({}, length) for _, length in slices.spans(self.rows)):
            for name in names - rows.columns.keys():
                rows.columns[name] = _repeat(file.folder.get(name, pa.nulls(1)), rows.length)
            left -= rows.length
            yield rows
        if left:
            raise OSError("a row group has not the number of rows that its footer states.")

    def _decode(self, names: list[str]) -> Iterator[Slice]:
        for columns, length in self._batches(names):
            for rows in offsets.fitted(Slice(columns, length)):
                yield from self._converted(rows)

    def _converted(self, rows: Slice) -> Iterator[Slice]:
        """It fails only on a row that fails alone, which opening has met, though in other batches than a query's."""
        columns = dict(rows.columns)
        try:
            for casts in (self._file.conversions, self._file.casts):
                columns |= {name: _cast(name, columns[name], casts[name]) for name in casts.keys() & columns}
        except pa.ArrowException:
            if rows.length < 2:
                raise
            for half in np.array_split(np.arange(rows.length), 2):
                yield from self._converted(rows.take(half))
        else:
            changed = [name for name, column in columns.items() if column is not rows.columns[name]]
            yield from offsets.fitted(Slice(columns, rows.length), columns if changed else ())

    def _batches(self, names: list[str]) -> Iterator[tuple[dict[str, pa.Array], int]]:
        file = self._file
        groups = [file.metadata.row_group(group) for group in self._groups]
        texts = {name: [group.column(file.texts[name]) for group in groups] for name in names if name in file.texts}
        coded = [file.texts[name] for name, chunks in texts.items() if all(map(_has_few_values, chunks))]
        coded += (leaf for name in file.coded.intersection(names) for leaf in file.leaves[name])
        size = sum(chunk.total_uncompressed_size for chunk in self._chunks(names))
        fitting = self.rows * slices.SLICE_BYTES // (size + 1)
        for batch in _retried(partial(self._read, names, coded), max(min(slices.SLICE_ROWS, fitting), 1)):
            yield columns_of(batch, names), batch.num_rows

    def _read(self, names: list[str], coded: list[int], length: int) -> Iterator[pa.RecordBatch]:
        file = self._file
        with file.fragment.open() as stream:
            options = {"buffer_size": _BUFFER, "pre_buffer": False, "page_checksum_verification": True}
            reader = file.reader(stream, metadata=file.metadata, read_dictionary=coded, **options)
            yield from reader.iter_batches(length, self._groups, names, use_threads=False)

    def _chunks(self, names: Iterable[str]) -> Iterator[Any]:
        leaves = [position for name in names for position in self._file.leaves.get(name, ())]
        groups = map(self._file.metadata.row_group, self._groups)
        return (group.column(position) for group in groups for position in leaves)


class _File:
    def __init__(self, dataset: Any, fragment: Any, types: dict[str, pa.DataType]) -> None:
        self.fragment = fragment
        self.reader = partial(pq.ParquetFile, **_times(dataset.format))
        with fragment.open() as stream:
            reader = self.reader(stream)
            footer_bytes = int.from_bytes(stream.read_at(4, stream.size() - 8), "little")
        if not reader.metadata.equals(fragment.metadata):  # a fragment keeps the first footer that it saw
            raise OSError(f"{fragment.path} has changed since its dataset first read it. Make the dataset again.")
        self.metadata = reader.metadata
        own = {field.name: field.type for field in flat_schema(reader.schema_arrow) if field.name in types}
        self.stored = own.keys()
        self.casts = {name: types[name] for name, kind in own.items() if kind != types[name]}
        self.conversions = getattr(dataset, "conversions", {}).get(fragment.path, {})
        """The stated types come before the `casts` to the table's, which other files have widened."""
        self.coded = {name for name, kind in own.items() if _has_dictionary(kind)}
        """These get indices of 32 bits. A row group can have more values than the file's own type can number."""
        is_hashed = _is_hashed(self.metadata)
        if self.coded and not is_hashed:
            self.metadata, self.coded = _without_categories(self.metadata), set()
        texts = {name for name, kind in own.items() if kind in (STRING, pa.large_string())}
        self.texts = {
            path[0]: position
            for position, path in enumerate(reader.reader.column_paths)
            if is_hashed and path[0] in texts and path[0] not in self.casts
        }
        """Where each column of text is among the file's, if it may be read with its dictionary."""
        self.leaves: dict[str, list[int]] = {}
        """Where the parts of each column are."""
        for position, path in enumerate(reader.reader.column_paths):
            for name in accumulate(path, "{}.{}".format):
                self.leaves.setdefault(name, []).append(position)
        leaves = {name: [*map(reader.schema.column, self.leaves.get(name, ()))] for name in own}
        self.rebuilt = {name for name, kind in own.items() if not _is_direct(kind, leaves[name])}
        """Lists, categories and the like. Arrow builds them from what is stored, and one value can make that fail."""
        keys = ds.get_partition_keys(fragment.partition_expression)
        self.folder = {name: _cast(name, pa.array([keys[name]]), types[name]) for name in keys.keys() & types}
        for name, value in self.folder.items():
            if offsets.joined_bytes(value) > MAX_TEXT:  # any slice has room for so many in each row
                raise OSError(f"a partition's {name!r} takes over {MAX_TEXT:,} bytes. Store that column in the files.")
        if footer_bytes != reader.metadata.serialized_size:  # the rest signs a file with encrypted columns
            self._try_columns()

    def _try_columns(self) -> None:
        """Read one row of each. To ask the footer about a column that needs a key would end the process."""
        with self.fragment.open() as stream:
            coded = [leaf for name in self.coded for leaf in self.leaves[name]]
            options = {"buffer_size": _BUFFER, "pre_buffer": False, "read_dictionary": coded}
            reader = self.reader(stream, metadata=self.metadata, **options)
            groups = [group.id for group in self.fragment.row_groups]
            for name in self.stored - self.folder.keys():
                try:
                    next(reader.iter_batches(1, groups, [name], use_threads=False), None)
                except (pa.ArrowException, OSError) as error:
                    cause = str(error).rstrip(". ")
                    raise OSError(f"column {name!r}: {cause}. Write it again, or leave it out.") from None

    def pieces(self) -> Iterator[RowGroups]:
        """Short row groups go together, to make up a slice."""
        groups: list[int] = []
        rows = 0
        for group in self.fragment.row_groups:
            if count := self.metadata.row_group(group.id).num_rows:
                groups.append(group.id)
                rows += count
            if rows >= slices.SLICE_ROWS:
                yield RowGroups(self, groups)
                groups, rows = [], 0
        if groups:
            yield RowGroups(self, groups)


def slices_of(dataset: Any, names: Set[str]) -> Iterator[Slice]:
    """Any dataset, read once."""
    if is_plain_parquet(dataset):
        return (rows for piece in pieces_of(dataset) for rows in piece.read(names))
    _refuse_unknown_categories(dataset)
    return scanned(dataset, names)


def pieces_of(dataset: Any) -> list[Piece]:
    if not is_plain_parquet(dataset):
        raise TypeError("Only plain Parquet gives the same rows at each reading. Spool any other dataset.")
    types = {field.name: field.type for field in flat_schema(dataset.schema) if logical(field.type) is not None}
    return [piece for fragment in dataset.get_fragments() for piece in _File(dataset, fragment, types).pieces()]


def _refuse_unknown_categories(dataset: Any) -> None:
    """Arrow's scanner cannot be given a footer `_without_categories`."""
    for file in fragments_of(dataset):
        is_unknown = isinstance(file, ds.ParquetFileFragment) and not _is_hashed(file.metadata)
        if is_unknown and any(map(_has_dictionary, flat_schema(file.physical_schema).types)):
            raise OSError(f"{file.path} has categories from a writer that may repeat one. Open it by its path instead.")


def _is_hashed(footer: Any) -> bool:
    return bool(footer.created_by.startswith(_HASHING_WRITERS))


def is_plain_parquet(dataset: Any) -> bool:
    """Whether it is Parquet files and no more, so that their bytes alone decide its rows."""
    if hasattr(dataset, "listing"):  # we made it of files, and none of those may choose how the others are read
        return True
    format = getattr(dataset, "format", None)
    if not isinstance(format, ds.ParquetFileFormat) or not format.equals(ds.ParquetFileFormat(**_times(format))):
        return False
    if filter_of(dataset) is not None:
        return False
    # Footers from a _metadata file name other files, and number the row groups of all together.
    footers = (fragment.metadata for fragment in islice(dataset.get_fragments(), 1))
    return not any(one.num_row_groups and one.row_group(0).column(0).file_path for one in footers)


def _retried(read: Callable[[int], Iterator[pa.RecordBatch]], length: int) -> Iterator[pa.RecordBatch]:
    """Each row once, in batches of `length` rows, or of fewer from where those outgrow Arrow's offsets.

    Arrow cuts a batch of plain text itself, but not one of lists or structs. No footer says how much one will hold.
    """
    done = 0
    while True:
        seen = 0
        try:
            for batch in read(length):
                if (seen := seen + batch.num_rows) > done:
                    yield batch.slice(batch.num_rows - (seen - done))
                    done = seen
            return
        except (pa.ArrowException, OSError) as error:
            is_full = isinstance(error, pa.ArrowNotImplementedError | pa.ArrowCapacityError) or "overflow" in str(error)
            if length == 1 or not is_full:
                raise
        length = max(length // 8, 1)


def _times(format: Any) -> dict[str, str]:
    """The one option of a format that is followed here."""
    return {"coerce_int96_timestamp_unit": format.read_options.coerce_int96_timestamp_unit}


def _has_dictionary(kind: pa.DataType) -> bool:
    """At any depth. An extension's name does not say."""
    inner = getattr(kind, "storage_type", getattr(kind, "value_type", None))
    return bool(pa.types.is_dictionary(kind) or (inner is not None and _has_dictionary(inner)))


def _without_categories(footer: Any) -> Any:
    """A footer under which Arrow reads them as plain values. It has no option for that, and obeys the stored schema."""
    stored = footer.metadata[b"ARROW:schema"]
    plain = pa.schema(map(_plain, pa.ipc.read_schema(pa.py_buffer(b64decode(stored)))))
    footer.write_metadata_file(sink := pa.BufferOutputStream())
    body = sink.getvalue().to_pybytes()[4:-8].replace(_thrift(stored), _thrift(b64encode(plain.serialize())))
    return pq.read_metadata(pa.BufferReader(b"PAR1" + body + len(body).to_bytes(4, "little") + b"PAR1"))


def _thrift(text: bytes) -> bytes:
    """As a footer holds it: after its length, seven bits to a byte."""
    *first, last = (len(text) >> shift & 127 for shift in range(0, len(text).bit_length(), 7))
    return bytes([*(byte | 128 for byte in first), last]) + text


def _plain(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(kind := field.type):
        return field.with_type(pa.struct(map(_plain, kind)))
    if not _has_dictionary(kind):
        return field
    if hasattr(kind, "value_field"):
        return field.with_type(pa.list_(_plain(kind.value_field)))
    return _plain(field.with_type(getattr(kind, "storage_type", None) or kind.value_type).remove_metadata())


def _is_direct(kind: pa.DataType, leaves: list[Any]) -> bool:
    """Whether every value that its leaf can store has a place in `kind`."""
    if len(leaves) != 1 or leaves[0].max_repetition_level:
        return False
    stored = leaves[0].physical_type
    if pa.types.is_decimal(kind):
        width = {"INT32": 4, "INT64": 8, "FIXED_LEN_BYTE_ARRAY": leaves[0].length}.get(stored)
        return bool(width and width <= kind.byte_width)
    return any(test(kind) for test in _DIRECT.get(stored, ()))


def _is_simple(chunk: Any) -> bool:
    """Whether a query may be the first to decode it, since no value can make that fail. Opening reads any other.

    No page's header is longer than the chunk as it is stored, and no text than the chunk decompressed.
    """
    if chunk.compression not in _CODECS or not _ENCODINGS.issuperset(chunk.encodings):
        return False
    if chunk.physical_type == "BOOLEAN":  # Arrow reads no dictionary of these
        return {"PLAIN", "RLE", "BIT_PACKED"}.issuperset(chunk.encodings)
    is_short = chunk.total_compressed_size <= _HEADER_BYTES and chunk.total_uncompressed_size <= offsets.MAX_BYTES
    return bool(is_short or "BYTE_ARRAY" not in chunk.physical_type)


def _has_few_values(chunk: Any) -> bool:
    """Whether text is stored as indices, nearly all. Plain text takes over four bytes a value."""
    deltas = any(encoding.startswith("DELTA") for encoding in chunk.encodings)  # Arrow makes no dictionary of these
    return bool(chunk.has_dictionary_page and not deltas and chunk.total_uncompressed_size < 4 * chunk.num_values)


def _cast(name: str, values: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return recast(values, kind)
    except pa.ArrowException as error:
        raise pa.ArrowInvalid(f"column {name!r} cannot have the type {kind}: {error}") from None


def _repeat(value: pa.Array, length: int) -> pa.Array:
    if value.type == STRING and not value.null_count:
        return pa.DictionaryArray.from_arrays(np.zeros(length, np.int8), value, safe=False)
    return pa.repeat(value[0], length)
