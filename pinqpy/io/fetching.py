"""A library's stream of Arrow batches to a table's rows. The types are fixed before the first row is seen."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.intake import check_names, flat_schema, flattened
from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError, PinqError
from pinqpy.expressions.types import INT, logical
from pinqpy.expressions.types.sources import recast
from pinqpy.io.options import PROGRESS, TYPES, ReadOptions, Settings, type_name

ORDERED = pa.dictionary(pa.int32(), pa.string(), ordered=True)


class Unreadable(DataError):
    """The library could not deliver the rows, whatever their format."""


@contextmanager
def delivering() -> Iterator[None]:
    """The libraries' errors have no base class in common."""
    try:
        yield
    except (PinqError, Warning, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(" ".join(str(error).split()) or type(error).__name__) from None


def fetch(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], options: ReadOptions, enums: Collection[str] = ()
) -> tuple[Spool, Settings]:
    """The rows in their stated types, and the types of the other columns. `enums` have their own order."""
    schema = flat_schema(schema)
    check_names(schema.names)
    schema = pa.schema(map(schema.field, options.chosen(schema.names)))
    casts = options.casts(schema)

    def parts() -> Iterator[pa.Table]:
        rows = 0
        with delivering():
            for batch in batches:
                part = flattened(pa.Table.from_batches([batch])).select(schema.names)
                yield _cast(pa.table(list(map(options.nulled, part.columns)), schema.names), casts, options)
                PROGRESS.info("%s rows", f"{(rows := rows + batch.num_rows):,}")

    kinds = dict.fromkeys(enums, ORDERED) | casts
    typed = pa.schema(field.with_type(kinds.get(field.name, field.type)) for field in schema)
    types = {field.name: type_name(field.type) for field in typed if field.name not in options.types}
    return Spool.of(typed, parts()), {"columns": {name: {"type": type} for name, type in types.items() if type}}


def _cast(part: pa.Table, casts: dict[str, pa.DataType], options: ReadOptions) -> pa.Table:
    for own in part.schema:
        options.check_unit(own, part[own.name].slice)
    for name, kind in casts.items():
        try:
            column = _parsed(name, part[name], options) if type_name(part[name].type) == "text" else part[name]
            options.note_cast(pa.field(name, column.type), kind, column.slice)
            part = part.set_column(part.schema.get_field_index(name), name, recast(column, kind))
        except pa.ArrowException as error:
            raise DataError(f"column {name!r} cannot have the type {options.types[name]}: {error}") from None
    for name in part.column_names:
        _check_fits(name, part[name], options)
    return part


def _check_fits(name: str, column: pa.ChunkedArray, options: ReadOptions) -> None:
    """The engine would read a wider number as null. It has its own rule for a column of uint64."""
    items = column
    while (kind := logical(items.type)) is not None and kind.num_fields and items.type.num_fields:
        items = pc.list_flatten(items)
    is_wide = getattr(items.type, "precision", 0) > 18 or (items is not column and items.type == pa.uint64())
    if kind == INT and is_wide:
        try:
            items.cast(INT)
        except pa.ArrowInvalid:
            remedy = f'{options.say(name, type="text")} or "float"' if items is column else "cast it in a view"
            raise DataError(
                f"column {name!r} has a whole number beyond 64 signed bits. To read it, {remedy}."
            ) from None


def _parsed(name: str, text: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    """Like the cells of a CSV file, with nothing left to be judged from them."""
    from pinqpy.io.cells import typed

    stated = replace(options.with_marks(), date_formats=options.date_formats or [])
    kinds = [text := text.cast(pa.string())]
    if options.types[name] == "timestamp":  # a time with no offset is in UTC, whatever its neighbours have
        has_offset = pc.match_substring_regex(text, r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$")
        kinds = [pc.if_else(has_offset, text, None), pc.if_else(has_offset, None, text)]
    try:
        read = [typed(pa.table({name: cells}), stated)[0][0] for cells in kinds]
    except DataError as error:  # these rows have no order
        raise DataError(re.sub(r" in data row \d+", "", str(error))) from None
    return pc.coalesce(*(column.cast(TYPES[options.types[name]]) for column in read))
