"""From what a curator hands over to an Arrow table on which no query can fail. All complaints are made here."""

import os
import sys
import warnings
from collections.abc import Mapping
from datetime import datetime
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import offsets
from pinqpy.engine.buffers import address
from pinqpy.engine.slices import in_parallel, spans, whole
from pinqpy.errors import DataError, DataWarning
from pinqpy.expressions.types import logical

VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def to_table(data: Any, unit: str | None) -> pa.Table:
    """A copy of `data`, with the columns whose type is supported."""
    try:
        table = _convert(data)
        names = usable(table.schema)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"The data cannot be read: {error}") from None
    columns = [checked(name, table[name], name == unit) for name in names]
    return pa.table(in_parallel(_copied, columns), list(names))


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
        if array.type in VIEWS:
            return array.cast(VIEWS[array.type])
        compact = pa.concat_arrays([array])  # copies all but the dictionaries and views inside other types
        is_flat = not array.type.num_fields and not isinstance(array, pa.ExtensionArray)
        return compact if is_flat else compact.copy_to(pa.default_cpu_memory_manager())

    return pa.chunked_array([copy(chunk) for chunk in column.chunks] or [pa.nulls(0, column.type)])


def usable(schema: pa.Schema) -> dict[str, pa.DataType]:
    """The logical type of each column that has one."""
    _check_names(schema.names)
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
    is_huge = column.get_total_buffer_size() > offsets.MAX_BYTES and not pa.types.is_nested(column.type)
    if is_huge and offsets.longest(column) > offsets.MAX_BYTES:
        raise DataError(
            f"Column {name!r} has a value of over {offsets.MAX_BYTES:,} bytes. Shorten it, or leave it out."
        )
    return _signed(name, column, is_unit)


def located(data: Any) -> Any:
    """What a path leads to. Other data is left as it is."""
    if not isinstance(data, str | os.PathLike):
        return data
    from pinqpy.io.files import read

    return read(data)


def file_sets(data: Any) -> list[Any]:
    """The pyarrow datasets of files that `data` is made of."""
    if _is_a(data, "pyarrow.dataset", "UnionDataset"):
        return [part for child in data.children for part in file_sets(child)]
    return [data] if _is_a(data, "pyarrow.dataset", "FileSystemDataset") and data.filesystem is not None else []


def _convert(data: Any) -> pa.Table:
    data = located(data)
    if isinstance(data, pa.Table):
        return data
    if _is_a(data, "pandas", "DataFrame"):
        _check_names(list(data.columns))
        indices = {name: data.index.get_level_values(name) for name in data.index.names if isinstance(name, str)}
        return _from_columns(indices | dict(data.items()))
    if _is_a(data, "polars", "DataFrame"):
        return _from_columns(data.to_dict())
    if isinstance(data, Mapping):
        return _from_columns(data)
    if _is_a(data, "pyarrow.dataset", "Dataset"):
        return data.to_table()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data).read_all()
    remedy = "Call its collect() first." if _is_a(data, "polars", "LazyFrame") else "Convert it to one of them."
    raise DataError(
        "The data must be an Arrow table, a pandas or Polars data frame, a dict of columns, a path or a pyarrow "
        f"dataset, and this is a {type(data).__name__}. {remedy}"
    )


def _is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a heavy library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _check_names(names: list[Any]) -> None:
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise DataError(f"A column's name must be some text, not {name!r}. Rename the column.")
        if name in seen:
            raise DataError(f"Two columns are named {name!r}. Rename or drop one of them.")
        seen.add(name)


def _from_columns(data: Mapping[Any, Any]) -> pa.Table:
    _check_names(list(data))
    columns = {name: _column(name, values) for name, values in data.items()}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise DataError(f"The columns differ in their number of rows: {found}. Fill the gaps with None.")
    return pa.table(columns)


def _column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__") or hasattr(values, "columns"):
        raise DataError(f"Column {name!r} must be a list or an array of values, not a {type(values).__name__}.")
    try:
        if _is_a(values, "polars", "Series"):
            return pa.chunked_array([values.to_list()] if str(values.dtype) == "Object" else values)
        return pa.array(values) if _is_a(values, "pandas", "Index") else _inferred(values)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"Column {name!r} must hold values of one type, with None for gaps: {error}") from None


def _inferred(values: Any) -> pa.Array | pa.ChunkedArray:
    """NaN is a gap among values of any type, as in pandas. With nothing else beside it, it is a float."""
    column = pa.array(values, from_pandas=True)
    if column.type == pa.null() and any(issubclass(kind, float) for kind in set(map(type, values))):
        return column.cast(pa.float64())
    if column.type == pa.date32() and str(getattr(values, "dtype", "object")) == "object":
        # After a first date, Arrow drops the time of a datetime, and takes a number for days.
        kinds = set(map(type, compress(values, column.is_valid().to_numpy(zero_copy_only=False))))
        if any(issubclass(kind, datetime | int) for kind in kinds):
            raise TypeError("it has dates among times or numbers")
    return column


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
