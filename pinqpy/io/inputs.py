"""From what a curator hands over to Arrow data."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from functools import partial
from importlib import import_module
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.intake import (
    check_names,
    filesystem_of,
    flat_schema,
    flattened,
    is_a,
    parts_of,
    snapshot,
)
from pinqpy.engine.streamed.spool import Spool, is_in_files
from pinqpy.errors import DataError
from pinqpy.io.folders import refuse_stale
from pinqpy.io.kinds import is_location, judge
from pinqpy.io.options import ReadOptions
from pinqpy.io.parts import without_rare
from pinqpy.io.units import EXACT

_TIMES = (date, time, timedelta, np.datetime64, np.timedelta64, pa.Scalar)


def to_arrow(data: Any) -> Any:
    """What an engine opens: a pyarrow dataset of files, a spool, or else a table."""
    data = _located(data)
    for part in parts_of(data):  # those that a path led to were checked as they were found
        if (filesystem := filesystem_of(part)) is not None and not hasattr(part, "listing"):
            refuse_stale(part.files, filesystem)
    if is_in_files(data) or isinstance(data, Spool):
        return data
    is_partly_files = any(is_a(data, "pyarrow.dataset", kind) for kind in ("UnionDataset", "FileSystemDataset"))
    return _read(data, Spool.of_dataset if is_partly_files else _convert)


def check_files(data: Any, options: ReadOptions) -> None:
    """If it is a pyarrow dataset, whose files may each store a unit in another type."""
    if options.unit and is_a(data, "pyarrow.dataset", "Dataset"):
        from pinqpy.io.parquet import check_dataset  # pyarrow.dataset is slow to import

        _read(data, partial(check_dataset, options=options))


def to_table(data: Any) -> pa.Table:
    """A copy of `data`, with the columns whose type is supported."""
    return snapshot(_read(_located(data), _convert), None)


def _read(data: Any, convert: Callable[[Any], Any]) -> Any:
    try:
        return convert(data)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"The data cannot be read: {error}") from None


def _located(data: Any) -> Any:
    """What a path leads to. Other data is left as it is."""
    return judge(data, ReadOptions())[0] if is_location(data) else data


def _convert(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if is_a(data, "pandas", "DataFrame"):
        check_names(list(data.columns))
        indices = {name: data.index.get_level_values(name) for name in data.index.names if isinstance(name, str)}
        return _from_columns(indices | dict(data.items()))
    if is_a(data, "polars", "LazyFrame"):
        try:
            data = data.collect()  # once, so that every query sees the same rows
        except import_module("polars.exceptions").PolarsError as error:
            raise DataError(f"The LazyFrame cannot be collected: {error}") from None
    if is_a(data, "polars", "DataFrame"):
        return _from_columns(data.to_dict())
    if isinstance(data, Mapping):
        series = [(name, values.index) for name, values in data.items() if is_a(values, "pandas", "Series")]
        if odd := [name for name, index in series[1:] if not index.equals(series[0][1])]:
            raise DataError(
                f"The Series {series[0][0]!r} and {odd[0]!r} have different indexes. To pair their values by index, "
                "pass pandas.DataFrame(data). To pair them by position, call to_numpy() on each."
            )
        return _from_columns(data)
    if isinstance(data, Spool) or is_a(data, "pyarrow.dataset", "Dataset"):
        return data.to_table()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data).read_all()
    raise DataError(
        "The data must be an Arrow table, a pandas or Polars data frame, a dict of columns, a path, a pyarrow dataset, "
        f"or a database's address or ADBC connection, and this is a {type(data).__name__}. Give one of those."
    )


def _from_columns(data: Mapping[Any, Any]) -> pa.Table:
    check_names(list(data))
    columns = {name: _column(name, values) for name, values in data.items()}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise DataError(f"The columns differ in their number of rows: {found}. Fill the gaps with None.")
    # A struct that was inferred from dicts has their keys for its fields.
    inferred = [
        name
        for name, own in data.items()
        if str(getattr(own, "dtype", "object")).lower() == "object" and own is not columns[name]
    ]
    nested = flat_schema(pa.schema((name, columns[name].type) for name in inferred)).names
    return without_rare(flattened(pa.table(columns)), {*nested} - {*data}, ReadOptions())


def _column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__") or hasattr(values, "columns"):
        raise DataError(f"Column {name!r} must be a list or an array of values, not a {type(values).__name__}.")
    try:
        if is_a(values, "polars", "Series"):
            values = values.to_list() if str(values.dtype) == "Object" else pa.chunked_array(values)
            column = pa.array(values) if isinstance(values, list) else values
        else:
            column = pa.array(values) if is_a(values, "pandas", "Index") else _inferred(values)
        if column is not values and str(getattr(values, "dtype", "object")) == "object":
            _check_alike(values, column)
        elif str(getattr(values, "dtype", None)) == "category" and values.dtype.categories.dtype == object:
            _column(name, values.dtype.categories)  # Arrow converts them as it does a list
        return column
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"Column {name!r} must hold values of one type, with None for gaps: {error}") from None


def _inferred(values: Any) -> pa.Array | pa.ChunkedArray:
    """NaN is a gap among values of any type, as in pandas. With nothing else beside it, it is a float."""
    if (code := getattr(getattr(values, "dtype", None), "char", None)) in ("S", "U"):
        # Arrow would cut each at its first zero byte.
        return pa.array(values.tolist(), pa.binary() if code == "S" else pa.string())
    if code in ("M", "m") and isinstance(values, np.ndarray):  # Arrow would take steps of 10 s for seconds
        values = values.astype(f"{code}8[{np.datetime_data(values.dtype)[0]}]", copy=False)
    column = pa.array(values, from_pandas=True)
    if column.type == pa.null() and any(issubclass(kind, float) for kind in set(map(type, values))):
        return column.cast(pa.float64())
    return column


def _check_alike(values: Iterable[Any], column: pa.Array | pa.ChunkedArray) -> None:
    """Arrow takes all to be like the first: a number for a count from 1970, a time for its date, or no zone for UTC.

    It also gives numbers one type, after which nothing shows that one was rounded, cut or wrapped around.
    """
    if not re.search(r"date|time|duration|float|double|int\d", str(kind := column.type)):
        return
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return _check_numbers([*values], column)
    values, column = list(compress(values, column.is_valid().to_numpy(zero_copy_only=False))), column.drop_null()
    if pa.types.is_struct(kind):
        for i, field in enumerate(kind):
            _check_alike((own.get(field.name) for own in values), pc.struct_field(column, [i]))
    elif pa.types.is_list(kind):
        _check_alike(chain.from_iterable(values), pc.list_flatten(column))
    elif pa.types.is_temporal(kind) and not all(issubclass(own, _TIMES) for own in set(map(type, values))):
        raise TypeError("it has numbers among dates, times or durations")
    elif any(np.datetime_data(own.dtype)[1] > 1 for own in values if isinstance(own, np.datetime64 | np.timedelta64)):
        raise TypeError("it has NumPy's times in steps such as 10s. Convert them to a plain unit, as with astype")
    elif kind == pa.date32() and any(isinstance(own, datetime) for own in values):
        raise TypeError("it has timestamps among dates")
    elif any(own.utcoffset() for own in values if isinstance(own, time)):  # Arrow drops it
        raise TypeError("it has times of day with an offset. Convert them to UTC, or to text")
    elif len(zones := {id(getattr(own, "tzinfo", None)) for own in values}) > 1:
        if id(None) in zones:
            raise TypeError("some of its times have a zone, and some have none")
        if pa.types.is_timestamp(kind) and any(_is_on_another_clock(own, values[0]) for own in values):
            raise TypeError("its times are in several zones. Convert them to one, as with astimezone")


def _check_numbers(values: list[Any], column: pa.Array | pa.ChunkedArray) -> None:
    """Each of NumPy's numbers that got another type must be the number that it was, and one that was not rounded."""
    for own in {own for own in set(map(type, values)) if issubclass(own, np.integer | np.floating)}:
        if own == column.type.to_pandas_dtype():
            continue
        is_own = pc.and_(pa.array([type(value) is own for value in values]), column.is_valid())
        was = np.array([*compress(values, is_own.to_pylist())], own)
        if not np.array_equal(was, column.filter(is_own).to_numpy(zero_copy_only=False), equal_nan=True):
            raise TypeError(f"it has a {own.__name__} that would become another number as {column.type}")
        exact = EXACT[pa.from_numpy_dtype(own)] if own in (np.float16, np.float32) else None
        if exact and np.any(np.isfinite(was) & (np.abs(was) >= exact)):
            raise TypeError(f"it has a {own.__name__} of {exact:,} or more, which may be rounded, among wider numbers")


def _is_on_another_clock(own: datetime, first: datetime) -> bool:
    return own.utcoffset() != own.astimezone(first.tzinfo).utcoffset()
