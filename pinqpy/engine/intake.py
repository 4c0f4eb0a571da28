"""What an engine makes sure of as it opens Arrow data: that the rows stand still, and that none can fail a query."""

import sys
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import offsets
from pinqpy.engine.buffers import address, signed_type
from pinqpy.engine.slices import SLICE_ROWS, in_parallel, spans, whole
from pinqpy.errors import DataError, DataWarning
from pinqpy.expressions.types import INT, STRING, conform, logical
from pinqpy.expressions.types.arrays import bare, decoded

VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_TEXTS = (pa.string(), pa.binary(), *VIEWS.values())


def snapshot(table: pa.Table, unit: str | None, packed: bool = False) -> pa.Table:
    """A copy of `table`, with the columns whose type is supported. If `packed`, only their logical types are kept."""
    table = flattened(table)
    names = usable(table.schema)
    columns = [checked(name, table[name], name == unit) for name in names]
    return pa.table(in_parallel(_packed if packed else _copied, columns), list(names))


def flattened(table: pa.Table) -> pa.Table:
    """With each struct's fields as columns, named as in `address.city`."""
    while any(map(_has_fields, table.schema)):
        parts = [table.select([i]) for i in range(table.num_columns)]
        parts = [part.flatten() if _has_fields(part.field(0)) else part for part in parts]
        schema = pa.schema([field for part in parts for field in part.schema], table.schema.metadata)
        table = pa.Table.from_arrays([column for part in parts for column in part.columns], schema=schema)
    return table


def flat_schema(schema: pa.Schema) -> pa.Schema:
    fields = [part for field in schema for part in (field.flatten() if _has_fields(field) else [field])]
    return flat_schema(pa.schema(fields)) if any(map(_has_fields, schema)) else schema


def _has_fields(field: pa.Field) -> bool:
    return bool(pa.types.is_struct(field.type) and field.type.num_fields) and not _is_variant(field.type)


def _is_variant(struct: pa.StructType) -> bool:
    """Its fields are an encoding. One value has many, and a writer chooses among them by the other rows.

    It is known by its shape, since Arrow's reader of Parquet leaves no mark on it.
    """
    coded = {own.name for own in struct if logical(own.type) == pa.binary()} - {"typed_value"}
    rest = {*struct.names} - {"typed_value"}
    return len(struct) > 1 and coded == rest and rest in ({"metadata"}, {"metadata", "value"})


def without_view(kind: pa.DataType) -> pa.DataType:
    """An extension type that is written in Python may have no hash to be looked up by."""
    return next((plain for view, plain in VIEWS.items() if kind == view), kind)


def usable(schema: pa.Schema) -> dict[str, pa.DataType]:
    """The logical type of each column that has one."""
    check_names(schema.names)
    types = {}
    for field in schema:
        if (kind := logical(field.type)) is not None:
            types[field.name] = kind
            continue
        message = f"Column {field.name!r} is left out, as its type {field.type} is not supported. Cast it to use it."
        warnings.warn(message, DataWarning, stacklevel=2)
    if not types:
        raise DataError("The data has no columns that can be used. Give it at least one, even if it has no rows.")
    return types


def checked(name: str, column: pa.ChunkedArray, is_unit: bool) -> pa.ChunkedArray:
    _validate(name, column)
    if offsets.has_large_dictionary(column):
        raise DataError(f"Column {name!r} has a dictionary of over 2 GiB. Decode the column, or leave it out.")
    if offsets.has_long_value(column):
        raise DataError(
            f"Column {name!r} has a value of over {offsets.MAX_BYTES:,} bytes. Shorten it, or leave it out."
        )
    return _signed(name, column, is_unit)


def parts_of(data: Any) -> list[Any]:
    """What a union of pyarrow datasets is made of. Other data is its own one part."""
    if is_a(data, "pyarrow.dataset", "UnionDataset"):
        return [part for child in data.children for part in parts_of(child)]
    return [data]


def filesystem_of(part: Any) -> Any:
    """The one that has all of a dataset, or None. To ask a dataset that was given none would end the process."""
    if not is_a(part, "pyarrow.dataset", "FileSystemDataset"):
        return None
    if hasattr(part, "listing"):  # we made it
        return part.filesystem
    from pyarrow.fs import LocalFileSystem  # slow to import

    first, *others = [file.filesystem for file in unfiltered(part).get_fragments()] or [LocalFileSystem()]
    return first if all(other == first for other in others) else None


def filter_of(dataset: Any) -> Any:
    return dataset._scan_options.get("filter")  # nothing public gives it


def unfiltered(dataset: Any) -> Any:
    if (test := filter_of(dataset)) is not None:
        dataset = dataset.filter(test)  # a copy
        dataset._scan_options = {}
    return dataset


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a heavy library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def check_names(names: list[Any]) -> None:
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise DataError(f"A column's name must be some text, not {name!r}. Rename the column.")
        if name in seen:
            raise DataError(f"Two columns are named {name!r}. Rename or drop one of them.")
        seen.add(name)


def _copied(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In memory of its own, and in at least one chunk, without which Arrow cannot handle some types.

    Rows that changed after a partition could answer in several parts for the price of one. An Arrow buffer may be a
    numpy array or a mapped file that its owner still writes to, and nothing shows whether it is, so all are copied.
    """
    dictionaries: dict[Any, pa.Array] = {}

    def copy(array: pa.Array) -> pa.Array:
        if isinstance(array, pa.DictionaryArray):
            if (shared := address(array.dictionary)) not in dictionaries:
                dictionaries[shared] = copy(array.dictionary)
            indices, ordered = copy(array.indices), array.type.ordered
            return pa.DictionaryArray.from_arrays(indices, dictionaries[shared], ordered=ordered, safe=False)
        if (plain := without_view(array.type)) != array.type:
            return array.cast(plain)
        compact = pa.concat_arrays([array])  # copies all but the dictionaries and views inside other types
        compact = bare(compact) if _is_usual(array.type) else compact  # `_packed` has made any other type usual
        is_flat = not array.type.num_fields and not isinstance(array, pa.ExtensionArray)
        return compact if is_flat else compact.copy_to(pa.default_cpu_memory_manager())

    return pa.chunked_array([copy(chunk) for chunk in column.chunks] or [pa.nulls(0, column.type)])


def _packed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A copy that is quick to read: one chunk, with decimals and times converted, and integers in few bytes.

    The width depends on all the rows. It changes no value, and no schema shows it. Unless it is of lists, a column
    that comes out in its logical type needs no more converting.
    """
    stored, kind = column.type, logical(column.type)
    if len(column) and (pa.types.is_decimal(stored) or pa.types.is_temporal(stored)):
        column = pa.chunked_array([conform(column.slice(*span), kind) for span in spans(len(column), [column])])
    if pa.types.is_integer(column.type) and kind == INT:
        column = narrowed(column)
    if len(column) and pa.types.is_primitive(column.type):
        return pa.chunked_array([pa.concat_arrays(column.chunks)])
    column = column if (plain := without_view(stored)) == stored else column.cast(plain)
    if len(column) and column.type in _TEXTS and offsets.joined_bytes(column) <= offsets.MAX_BYTES:
        return pa.chunked_array([conform(pa.concat_arrays(column.chunks), kind)])
    is_scattered = len(column) and column.num_chunks > 8 + len(column) // 1_000  # each pass would join them anew
    if is_scattered or not _is_usual(column.type):
        column = _joined(column, kind)
    column = _copied(column)
    return pa.chunked_array([conform(chunk, kind) for chunk in column.chunks]) if stored in _TEXTS[:2] else column


def _is_usual(kind: pa.DataType) -> bool:
    """Whether queries may meet it. Slices of any other are joined by rules of its own, which one row can make fail."""
    if pa.types.is_dictionary(kind):
        return kind.value_type in _TEXTS
    while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        kind = kind.value_type
    return _is_plain(kind)


def _is_plain(kind: pa.DataType) -> bool:
    """Whether each value is stored by itself, and in full."""
    is_fixed = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind)
    return bool(is_fixed or kind in _TEXTS)


def _joined(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """With a chunk for each slice, in its logical type. Text that has a dictionary or runs gets a dictionary."""
    rows = column if len(column) else pa.chunked_array([pa.array([], kind)])  # Arrow can make no empty array of some
    parts = (decoded(conform(rows.slice(*span), kind)) for span in offsets.stored_spans([rows], SLICE_ROWS))
    if kind == STRING and isinstance(column.type, pa.DictionaryType | pa.RunEndEncodedType):
        coded = pa.dictionary(pa.int32(), STRING, getattr(column.type, "ordered", False))  # the schema shows an order
        parts = (part.dictionary_encode().cast(coded) for part in parts)
    return pa.chunked_array(list(parts))


def narrowed(integers: Any) -> Any:
    """An array or a column, in the smallest signed type that holds it."""
    low, high = (end.as_py() or 0 for end in pc.min_max(integers).values())
    return integers.cast(pa.from_numpy_dtype(signed_type(low, high)), safe=False)


def _validate(name: str, column: pa.ChunkedArray) -> None:
    try:
        column.validate()
        if column.type in (pa.string(), pa.large_string()):
            in_parallel(lambda span: _validate_text(column.slice(*span)), spans(len(column), [column]))
        elif not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            column.validate(full=True)
    except pa.ArrowException as error:
        raise DataError(f"Column {name!r} is not valid Arrow data: {error}. Repair it, or leave it out.") from None


def _validate_text(part: pa.ChunkedArray) -> None:
    """ASCII is cleared many times faster than by Arrow's check of one string after another."""
    for chunk in part.chunks if part.num_chunks <= 8 else [whole(part)]:
        if len(chunk):
            _, stored, text = chunk.buffers()
            width: str = "i4" if chunk.type == pa.string() else "i8"
            ends = np.frombuffer(stored, width, chunk.offset + len(chunk) + 1)[chunk.offset :]
            if (ends[:-1] > ends[1:]).any() or np.frombuffer(text or b"", np.int8)[ends[0] : ends[-1]].min(initial=0):
                chunk.validate(full=True)


def _signed(name: str, column: pa.ChunkedArray, is_unit: bool) -> pa.ChunkedArray:
    """Integers are signed inside. A unit only tells people apart, so its bits can be read that way."""
    if column.type != pa.uint64():
        return column
    if not is_unit and (pc.max(column).as_py() or 0) >= 2**63:
        raise DataError(f"Column {name!r} has integers of 2**63 or more. Cast it to float or text, or leave it out.")
    return pa.chunked_array([chunk.view(pa.int64()) for chunk in column.chunks], pa.int64())
