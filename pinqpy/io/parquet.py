"""Parquet files as one pyarrow dataset, of which only the footers are read here."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from pinqpy.engine.intake import VIEWS
from pinqpy.io.options import ReadOptions

_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__")
# Spark's timestamps, in nanoseconds, would wrap around outside the years 1677 to 2262.
_FORMAT = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")


class Found(ds.FileSystemDataset):  # type: ignore[misc]
    listing: Callable[[], Iterable[str]]
    """The files that the same path or glob leads to now."""

    def __reduce__(self) -> tuple[object, ...]:
        return _found, (self.listing, *super().__reduce__()[1])


def _found(listing: Callable[[], Iterable[str]], *arguments: object) -> Found:
    found = Found(*arguments)
    found.listing = listing
    return found


def read_parquet(files: list[Path], root: Path, options: ReadOptions, listing: Callable[[], Iterable[str]]) -> Found:
    folders: dict[str, list[str]] = {}
    for file in files:
        for key, value in re.findall(r"([^/=]+)=([^/]*)/", file.relative_to(root).as_posix()):
            if options.wants(key):
                folders.setdefault(key, []).append(value)
    names = [str(file) for file in files]
    # Arrow would take the first file's columns for those of all, and the folder zip=01234 for the number 1234.
    schemas = [fragment.physical_schema for fragment in ds.dataset(names, format=_FORMAT).get_fragments()]
    schemas = [pa.schema([field for field in own if options.wants(field.name)], own.metadata) for own in schemas]
    schema = pa.unify_schemas(_alike(schemas), promote_options="permissive")
    for key, values in folders.items():
        if key not in schema.names:
            schema = schema.append(pa.field(key, pa.int64() if all(map(_WHOLE.fullmatch, values)) else pa.string()))
    schema = pa.schema(map(schema.field, options.chosen(schema.names)), schema.metadata)
    for name, kind in options.casts(schema).items():
        schema = schema.set(schema.get_field_index(name), pa.field(name, kind))
    hive = ds.partitioning(pa.schema([schema.field(key) for key in folders]), flavor="hive") if folders else None
    dataset = ds.dataset(names, schema, format=_FORMAT, partitioning=hive, partition_base_dir=str(root))
    return _found(listing, list(dataset.get_fragments()), schema, dataset.format, dataset.filesystem)


def _alike(schemas: list[pa.Schema]) -> list[pa.Schema]:
    """With plain types where files differ. Arrow would not unite text with its dictionaries or its views."""
    types = Counter(name for name, _ in {(field.name, field.type) for schema in schemas for field in schema})

    def plain(field: pa.Field) -> pa.Field:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        return field.with_type(VIEWS.get(kind, kind)) if types[field.name] > 1 else field

    return [pa.schema(map(plain, schema), schema.metadata) for schema in schemas]
