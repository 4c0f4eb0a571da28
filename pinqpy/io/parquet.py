"""Parquet files as one pyarrow dataset, of which only the footers are read here."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import and_

import pyarrow as pa
import pyarrow.dataset as ds

from pinqpy.engine.intake import flat_schema, flattened, without_view
from pinqpy.engine.streamed.parquet import pieces_of
from pinqpy.engine.streamed.pieces import fragments_of
from pinqpy.expressions.types import BINARY, DATE, INT, STRING, logical
from pinqpy.io.options import ReadOptions
from pinqpy.io.parts import Parts
from pinqpy.io.units import check_floats, may_become

# Spark's timestamps, in nanoseconds, would wrap around outside the years 1677 to 2262.
_FORMAT = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")


class Found(ds.FileSystemDataset):  # type: ignore[misc]
    listing: Callable[[], Iterable[str]]
    """The files that the same path or glob leads to now."""
    conversions: dict[str, dict[str, pa.DataType]]
    """By file, the stated types that its columns lack. In a sibling's width, a number would be another time or text."""

    def to_table(self) -> pa.Table:
        """As the engine reads it. Arrow would not find a struct's fields by their dotted names."""
        slices = (rows for piece in pieces_of(self) for rows in piece.read({*self.schema.names}))
        tables = [
            pa.table([rows.columns[f.name].cast(f.type) for f in self.schema], self.schema.names) for rows in slices
        ]
        return pa.concat_tables(tables) if tables else self.schema.empty_table()

    def __reduce__(self) -> tuple[object, ...]:
        return _found, (self.listing, self.conversions, *super().__reduce__()[1])


def _found(
    listing: Callable[[], Iterable[str]], conversions: dict[str, dict[str, pa.DataType]], *arguments: object
) -> Found:
    found = Found(*arguments)
    found.listing, found.conversions = listing, conversions
    return found


def read_parquet(parts: Parts, listing: Callable[[], Iterable[str]]) -> Found:
    options, dataset = parts.options, ds.dataset(list(map(str, parts.files)), format=_FORMAT)
    # Arrow would take the first file's columns for those of all.
    files = list(dataset.get_fragments())
    schemas = [_as_stated(file, options) for file in files]
    folders = parts.folders(schemas)
    schema = pa.unify_schemas(_alike(schemas), promote_options="permissive")
    for key, kind in {key: value.type for named in folders for key, value in named.items()}.items():
        if key not in schema.names:
            schema = schema.append(pa.field(key, kind))
    schema = pa.schema(map(schema.field, options.chosen(schema.names)), schema.metadata)
    for name, kind in options.casts(schema).items():
        schema = schema.set(schema.get_field_index(name), pa.field(name, kind))
    fragments = []
    for file, named in zip(dataset.files, folders, strict=True):
        facts = [ds.field(key) == value if value.is_valid else ds.field(key).is_null() for key, value in named.items()]
        fragments.append(_FORMAT.make_fragment(file, dataset.filesystem, reduce(and_, facts) if facts else None))
    conversions = {}
    for own, stated in zip(files, schemas, strict=True):
        stored = flat_schema(own.physical_schema)
        conversions[own.path] = {f.name: f.type for f in stated if f.type != stored.field(f.name).type}
    return _found(listing, conversions, fragments, schema, dataset.format, dataset.filesystem)


def check_dataset(dataset: ds.Dataset, options: ReadOptions) -> None:
    """A curator's own dataset casts each file to its schema. That is held to the rules for a stated `type`."""
    kinds = {own.name: own.type for own in flat_schema(dataset.schema) if logical(own.type) is not None}
    for file in fragments_of(dataset):
        keys = ds.get_partition_keys(file.partition_expression)
        for name, value in keys.items():
            if name in kinds:
                options.check_partition(name, [value], kinds[name], 16)
        if isinstance(format := getattr(file, "format", None), ds.CsvFileFormat):
            # Its options choose the decimal mark, the formats of times and the words for true. Another's can differ.
            nulls, table = options.marks.nulls, options.role.column[0]
            nulls[table] = [*{*nulls.get(table, ()), *format.default_fragment_scan_options.convert_options.null_values}]
            for name in kinds.keys() - keys.keys():
                if logical(kinds[name]) not in (INT, STRING, BINARY, DATE):
                    fault = f"is parsed as {kinds[name]} by a dataset's own options for CSV"
                    options.doubt(name, fault, "Give the path, or make it integers or text in the dataset's schema.")
        if isinstance(format, ds.CsvFileFormat | ds.JsonFileFormat):  # they store no types
            continue
        for own in flat_schema(file.physical_schema):
            if (kind := kinds.get(own.name, own.type)) == own.type:
                continue
            if not may_become(own.type, logical(kind)):
                fault = f"is {kind} in the dataset and {own.type} in one of its files"
                options.doubt(own.name, fault, "Store it in one type in every file.")
            options.note_cast(own, kind, stored := partial(_stored, file, own.name))
            if own.name == options.unit:
                check_floats(own.name, own.type, INT, stored)


def _as_stated(file: ds.Fragment, options: ReadOptions) -> pa.Schema:
    """One file's columns. One with nothing but nulls has no say in the table's type."""
    schema = flat_schema(file.physical_schema)
    fields = [field for field in schema if options.wants(field.name)]
    for field in fields:
        options.check_unit(field, stored := partial(_stored, file, field.name))
        options.note_cast(field, options.stated(field), stored)
    return pa.schema([f if f.type == pa.null() else f.with_type(options.stated(f)) for f in fields], schema.metadata)


def _stored(file: ds.Fragment, name: str) -> pa.ChunkedArray:
    holders = [own for own in file.physical_schema.names if f"{name}.".startswith(f"{own}.")]
    return flattened(file.to_table(columns=holders))[name]


def _alike(schemas: list[pa.Schema]) -> list[pa.Schema]:
    """With plain types where files differ. Arrow would not unite text with its dictionaries or its views."""
    last = {field.name: field.type for schema in schemas for field in schema}
    differing = {field.name for schema in schemas for field in schema if field.type != last[field.name]}

    def plain(field: pa.Field) -> pa.Field:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        return field.with_type(without_view(kind)) if field.name in differing else field

    return [pa.schema(map(plain, schema), schema.metadata) for schema in schemas]
