"""Rows that the caller may see: a public table, those that a fitted model predicts for, or a producer's own events."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pinqpy.api.queryable import Queryable
from pinqpy.curator.public import read_public
from pinqpy.errors import DataError, did_you_mean
from pinqpy.io.dataset import source_of


@dataclass(frozen=True, eq=False, repr=False)
class Public:
    """What `public` returns."""

    data: Any


def public(data: Any, *, read: dict[str, Any] | None = None, table: str | None = None) -> Public:
    """Declare that `data` needs no protection, to combine it with a private table. Answers can show its rows."""
    return data if isinstance(data, Public) else Public(source_of(_readable(data), read, table))


def public_table(data: Any) -> pa.Table:
    return read_public(public(data).data)


def _readable(data: Any) -> Any:
    if isinstance(data, Queryable):
        raise DataError("The rows of a PrivateTable cannot be read. Pass data that you may see, such as a data frame.")
    return data


def public_columns(data: Any, names: list[str]) -> pa.Table:
    """Of a table in memory, the other columns are not converted, and need not be sound."""
    labels = list(data) if isinstance(data, Mapping) else []
    if hasattr(data, "shape"):  # which a lazy frame lacks
        labels = list(getattr(data, "column_names", getattr(data, "columns", ())))
    table = public_table({name: data[name] for name in names} if all(labels.count(n) == 1 for n in names) else data)
    for name in names:
        if name not in table.column_names:
            raise DataError(f"The data has no column {name!r}. {did_you_mean(name, table.column_names)}")
    return table.select(list(dict.fromkeys(names)))
