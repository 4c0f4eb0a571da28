"""Rows of integers as single numbers, which index a table or are sorted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes, is_integral
from pinqpy.engine.operators.blocks import in_blocks
from pinqpy.expressions.types.arrays import chosen, numbers, present, wrap


@dataclass(frozen=True)
class Digit:
    """An integer column as one digit of an address. The last two digits are for other values and for null."""

    column: int
    low: int
    base: int

    def of(self, key: pa.Array) -> Codes:
        """It may be a view of `key`."""
        digits: Codes = numbers(key).astype(np.int64, copy=False)
        digits = digits - self.low if self.low else digits
        if digits.view(np.uint64).max(initial=0) > self.base - 2:
            digits = np.minimum(digits.view(np.uint64), self.base - 2).view(np.int64)
        return digits if (known := present(key)) is None else chosen(known, digits, np.int64(self.base - 1))

    def places(self, key: pa.Array) -> NDArray[Any]:
        """As `of`, but as narrow as `key` if it can be."""
        stored = numbers(key)
        if self.low or key.null_count or self.base > 2 ** (8 * stored.itemsize - 1) or stored.itemsize == 8:
            return self.of(key)
        places: NDArray[Any] = stored.view(f"u{stored.itemsize}")  # so that negative values are beyond the last digit
        return places if places.max(initial=0) <= self.base - 2 else np.minimum(places, self.base - 2)

    def values(self, digits: Codes, kind: pa.DataType) -> pa.Array:
        known = digits != self.base - 1
        if known.all():
            return wrap(np.add(digits, self.low, dtype=np.int64), kind)
        return wrap(np.add(digits * known, self.low, dtype=np.int64), kind, known)


def digits_of(keys: pa.Table) -> list[Digit]:
    """One for each column that is stored as integers."""

    def ends(block: list[pa.Array], _: slice) -> list[int]:
        values = numbers(block[0].drop_null() if block[0].null_count else block[0])
        return [int(values.min()), int(values.max())] if len(values) else []

    def digit(column: int) -> Digit:
        found = [end for block in in_blocks(keys.select([column]), ends) for end in block] or [0]
        low, high = min(found), max(found)
        low = 0 if 0 < low <= high // 16 else low  # a few spare slots save a subtraction
        return Digit(column, low, high - low + 3)

    return [digit(column) for column, kind in enumerate(keys.schema.types) if is_integral(kind)]


def addresses(digits: Sequence[Digit], keys: list[pa.Array], length: int) -> Codes:
    """The first digit weighs most. The result may be a view of a key."""
    if not digits:
        return np.zeros(length, np.int64)
    found = digits[0].of(keys[digits[0].column])
    for digit in digits[1:]:
        found = found * digit.base
        found += digit.of(keys[digit.column])
    return found
