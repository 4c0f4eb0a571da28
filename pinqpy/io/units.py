"""What can name a person, or lead to one as the key of a `Via`. Whatever is not listed here is refused.

Rows are one person's if their units are equal as read. So what a source holds as one value must be read as one,
whichever file or table it is in, and however that stores it. That is so for:

1. **Whole numbers**, in any width and also as floats or decimals. Each becomes the one integer or float that it is.
2. **Text and bytes**, compared bytewise. Parsing them is a function of the bytes, so equal ones stay equal.
3. **Other typed values that keep their type**, which the engine holds in one form. A conversion would show how each
   was stored, as in 7 and 7.00, or a time's count of milliseconds and of microseconds.

A workbook has only the first two, since its dates, times and durations are numbers that a cell's format disguises.

Three checks rest on this. Opening refuses numbers and times that it would round. Text may have been made of other
values before it came here, so `engine/spellings.py` looks for one value in two texts. And a source with an equality of
its own, as a collation is, must have one spelling of each value: `databases/connection.py` counts them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from pinqpy.errors import DataError
from pinqpy.expressions.types import BINARY, FLOAT, INT, NULL, STRING, logical


@dataclass(frozen=True)
class Conversions:
    """A dataset file of version 1 may give a unit any type. These are the conversions outside the list that its tables
    have made, each from a stored type to a stated one."""

    made: set[tuple[pa.DataType, pa.DataType]] = field(default_factory=set)

    @property
    def printed(self) -> set[pa.DataType]:
        """The types of the numbers that became text."""
        return {stored for stored, stated in self.made if _prints(stored, stated)}

    def admit(self, stored: pa.DataType, stated: pa.DataType) -> bool:
        """Numbers as text are left to the check of spellings. Other values are alike if they are all stored alike."""
        self.made.add((getattr(stored, "value_type", stored), stated))
        others = [own for own, kind in self.made if kind == stated and not _prints(own, kind)]
        return len(others) <= 1


def may_become(stored: pa.DataType, stated: pa.DataType) -> bool:
    own = logical(stored)
    return own in (STRING, BINARY, INT, NULL, stated) or (own == FLOAT and stated == INT)


def check_cells(unit: str, cells: Iterable[object]) -> None:
    """Those of a workbook."""
    for cell in cells:
        is_whole = type(cell) is int or (type(cell) is float and cell.is_integer() and abs(cell) < 2**53)
        if not (is_whole or cell is None or isinstance(cell, str)):
            raise DataError(
                f"the unit {unit!r} has the cell {cell}, and a workbook can name people only by whole numbers or text. "
                "Otherwise one person could be read in two ways. Format its cells as plain numbers, or as text."
            )


def _prints(stored: pa.DataType, stated: pa.DataType) -> bool:
    return (logical(stored), stated) == (FLOAT, STRING)
