"""Reads data that needs no protection, for a front end that has its own use for the rows."""

from typing import Any

import pyarrow as pa

from pinqpy.io.inputs import to_table
from pinqpy.io.source import Source


def read_public(data: Any) -> pa.Table:
    """From any of the forms that a table can be opened from."""
    return to_table(data.read_public() if isinstance(data, Source) else data)
