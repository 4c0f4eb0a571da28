"""What a curator can say about a file that does not speak for itself."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from pinqpy.errors import DataError, DataWarning, did_you_mean
from pinqpy.expressions.types import logical

PROGRESS = logging.getLogger("pinqpy.opening")
"""Says how far a long read has come, at level INFO."""
TYPES = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}


@dataclass(frozen=True)
class ReadOptions:
    """Each is a table's setting in a dataset file. All but `types` are for text files; None is judged from the file."""

    types: Mapping[str, str] = field(default_factory=dict)
    """Column names to keys of `TYPES`."""
    delimiter: str | None = None
    decimal: str | None = None
    skip: int | None = None
    """Lines above the header."""
    header: bool | None = None
    footer: int | None = None
    """Rows at the end that are not data, such as totals."""
    encoding: str = "utf-8"
    date_formats: Sequence[str] = ()
    """`strptime` formats, for dates and timestamps that are not in ISO 8601."""
    nulls: Sequence[str] | None = None
    """Spellings of a missing value in every column, besides an empty cell."""

    def __post_init__(self) -> None:
        for column, name in self.types.items():
            if name not in TYPES:
                raise DataError(f"Column {column!r} has the unknown type {name!r}. {did_you_mean(name, TYPES)}")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise DataError(f'delimiter must be one character, such as ";" or "\\t", not {self.delimiter!r}.')
        if self.decimal not in (None, ".", ","):
            raise DataError(f'decimal must be "." or ",", not {self.decimal!r}.')
        for name, count in (("skip", self.skip), ("footer", self.footer)):
            if not 0 <= (count or 0) <= 1_000_000:
                raise DataError(f"{name} must be from 0 to 1,000,000, not {count}.")
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise DataError(f'encoding {self.encoding!r} is unknown. Try "utf-8", "utf-16" or "cp1252".') from None


def type_name(type: pa.DataType) -> str | None:
    """The key of `TYPES` whose family holds `type`. A decimal has none, since it may not fit."""
    own = None if pa.types.is_decimal(type) else logical(type)
    return next((name for name, kind in TYPES.items() if kind == own), None)


def remedy(setting: str) -> str:
    """Where a setting goes, for a message."""
    return f"set {setting} in the dataset file"


def declare(column: str, type: str) -> str:
    return remedy(f'type = "{type}" for {column!r}')


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)
