"""Rows of integers as single numbers, which index a table or are sorted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pinqpy.engine.buffers import Codes, is_integral
from pinqpy.engine.operators.blocks import in_blocks
from pinqpy.expressions.types.arrays import numbers, present, wrap


@dataclass(frozen=True)
class Digit:
    """An integer column as one digit of an address. The last two digits are for other values and for null."""

    column: int
    low: int
    base: int

    def of(self, key: pa.Array) -> Codes:
        digits: Codes = np.subtract(numbers(key), self.low, dtype=np.int64)
        np.minimum(digits.view(np.uint64), self.base - 2, out=digits.view(np.uint64))
        if (known := present(key)) is not None:
            digits[~known] = self.base - 1
        return digits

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
        return Digit(column, min(found), max(found) - min(found) + 3)

    return [digit(column) for column, kind in enumerate(keys.schema.types) if is_integral(kind)]


def addresses(digits: Sequence[Digit], keys: list[pa.Array], length: int) -> Codes:
    """The first digit weighs most."""
    if not digits:
        return np.zeros(length, np.int64)
    found = digits[0].of(keys[digits[0].column])
    for digit in digits[1:]:
        found *= digit.base
        found += digit.of(keys[digit.column])
    return found
