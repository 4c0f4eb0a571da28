"""A public table whose noisy columns keep their intervals as rows are chosen and columns worked out."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.estimate.answers import Columns, Estimate, Exact
from pinqpy.estimate.derived import Computed, Stacked, as_numbers, as_type, compute
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr, columns_of
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.plan import tables as t

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Sheet:
    schema: Schema
    columns: Columns
    noisy: Set[str] = frozenset()

    @staticmethod
    def of(schema: Schema, table: pa.Table) -> "Sheet":
        return Sheet(schema, {field.name: table[field.name].cast(field.type).combine_chunks() for field in schema})

    def __len__(self) -> int:
        column = next(iter(self.columns.values()))
        return len(column.values if isinstance(column, Estimate) else column)

    def arrays(self, names: Set[str] | Sequence[str]) -> dict[str, pa.Array]:
        return {name: as_type(self.columns[name], self.schema[name].type) for name in names}

    def values(self, value: Expr) -> pa.Array:
        return compute(value, self.schema, self.arrays(columns_of(value)), len(self))

    def column(self, value: Expr) -> pa.Array | Estimate:
        if isinstance(value, Column):
            return self.columns[value.name]
        values, names = self.values(value), sorted(columns_of(value))
        noisy = tuple(name for name in names if name in self.noisy)
        if not noisy or values.type not in (INT, FLOAT):
            return values
        schema = Schema(tuple(Field(name, self.schema[name].type) for name in names))
        return Computed(as_numbers(values), value, schema, {name: self.columns[name] for name in names}, noisy)

    def order(self, orders: Sequence[t.Order]) -> Rows:
        """The rows' numbers, sorted. Ties stay as they are."""
        keys = [(pa.array(np.zeros(len(self), bool)), False)]
        for order in orders:
            values = self.values(order.value)
            keys += [(values.is_null(), order.nulls_first), (values, order.descending)]
        table = pa.table({str(i): values for i, (values, _) in enumerate(keys)})
        directions = [(str(i), "descending" if descending else "ascending") for i, (_, descending) in enumerate(keys)]
        return as_numbers(pc.sort_indices(table, directions)).astype(np.intp)

    def take(self, rows: Rows) -> "Sheet":
        """Row −1 is all null."""
        missing = rows < 0
        columns = {}
        for name, column in self.columns.items():
            if not isinstance(column, Estimate):
                columns[name] = column.take(pa.array(rows, mask=missing))
            else:
                padded = Stacked.of([column, Exact(np.full(1, np.nan))]) if missing.any() else column
                columns[name] = padded.take(rows)
        return replace(self, columns=columns)


def stack(parts: list[pa.Array | Estimate]) -> pa.Array | Estimate:
    if not any(isinstance(part, Estimate) for part in parts):
        return pa.concat_arrays(parts)
    return Stacked.of([part if isinstance(part, Estimate) else Exact(as_numbers(part)) for part in parts])
