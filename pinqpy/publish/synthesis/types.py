"""From a column's logical type back to the one that its source has, which `Field.stored` names."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.expressions.types.arrays import numbers, where_valid, wrap
from pinqpy.expressions.types.kinds import INT_MAX, INT_MIN


def stored_type(name: str) -> pa.DataType:
    plain, zoned, zone = name.partition(", tz=")
    return pa.timestamp(plain.removeprefix("timestamp["), zone[:-1]) if zoned else pa.type_for_alias(name)


def limits(name: str) -> tuple[Any, Any] | None:
    """The least and greatest logical values of a type that cannot hold them all."""
    if name and pa.types.is_integer(stored_type(name)):
        return int(np.iinfo(name).min), min(int(np.iinfo(name).max), INT_MAX)
    day = 86_400_000_000  # to spare, for a time zone
    return (INT_MIN // 1000 + day, INT_MAX // 1000 - day) if "[ns" in name else None


def restored(values: pa.Array, name: str) -> pa.Array:
    """A value that the type cannot hold becomes one close by."""
    if not name:
        return values
    kind = stored_type(name)
    if ends := limits(name):
        values = wrap(numbers(values).clip(*ends), values.type, where_valid(None, values))
    if zone := getattr(kind, "tz", None):
        values = pc.assume_timezone(values, zone, ambiguous="earliest", nonexistent="latest")
    return values.cast(kind, safe=False)
