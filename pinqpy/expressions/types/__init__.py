"""The few types that plans know, and how data, constants and declarations get into them."""

from pinqpy.expressions.types.arrays import canonical
from pinqpy.expressions.types.constants import as_bounds, as_keys
from pinqpy.expressions.types.kinds import (
    BINARY,
    BOOL,
    DATE,
    DURATION,
    FLOAT,
    INT,
    INTERVAL,
    NULL,
    STRING,
    TIME,
    TIMESTAMP,
    common_type,
    logical,
    type_name,
    type_named,
)
from pinqpy.expressions.types.sources import conform

__all__ = [
    "BINARY",
    "BOOL",
    "DATE",
    "DURATION",
    "FLOAT",
    "INT",
    "INTERVAL",
    "NULL",
    "STRING",
    "TIME",
    "TIMESTAMP",
    "as_bounds",
    "as_keys",
    "canonical",
    "common_type",
    "conform",
    "logical",
    "type_name",
    "type_named",
]
