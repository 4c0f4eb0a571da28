"""Public ceilings on the size of each table, and the check, at opening, that the data keeps below them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.curator.opening import OpenCatalog
from pinqpy.errors import DataError
from pinqpy.expressions.schema import Field
from pinqpy.expressions.types import BINARY, BOOL, STRING
from pinqpy.expressions.types.arrays import decoded, sizes
from pinqpy.io.dataset import Ceilings
from pinqpy.plan.tables import Kind, Scan
from pinqpy.plan.totals import Activity, Groups

ROWS = 10_000_000
CELL_BYTES = 65_536
MEAN_BYTES = 40
"""Where none are stated. A column's text then has at most MEAN_BYTES for each row of the table's ceiling."""
STRAY_BYTES, STRAYS = 64, 100_000
"""By default, how much longer than its declared keys a column's text can be, and how many other values it can have."""


@dataclass(frozen=True)
class Size:
    """Ceilings on a column. Bytes are those of text, and 4 for each item of a list."""

    longest: float = 0
    total: float = 0
    values: float = inf
    """Distinct ones, null among them."""

    def within(self, rows: float, copies: float = 1) -> "Size":
        """Among so many rows, after each cell was copied at most so many times."""
        return Size(self.longest, min(self.total * copies, self.longest * rows), min(self.values, rows))


@dataclass(frozen=True)
class TableSize:
    """It follows from what the curator stated and from public tables, and never from a private row."""

    rows: int
    person_rows: int
    """0 for a table with no unit."""
    columns: Mapping[str, Size] = field(default_factory=dict)


def has_length(type: pa.DataType) -> bool:
    return type in (STRING, BINARY) or pa.types.is_nested(type)


def table_sizes(catalog: OpenCatalog, stated: Mapping[str, Ceilings]) -> dict[str, TableSize]:
    """Refuses data that is above its ceilings. Like all of opening, that is for the curator's eyes."""
    tables = {}
    for name, scan in catalog.scans.items():
        if scan.kind is Kind.PUBLIC:
            rows = catalog.engine.rows(name)
            columns = {column.name: _measure(catalog, scan, column, values=False) for column in scan.schema}
            tables[name] = TableSize(rows, 0, columns)
        else:
            tables[name] = _checked(catalog, scan, stated.get(name, Ceilings()))
    return tables


def _checked(catalog: OpenCatalog, scan: Scan, stated: Ceilings) -> TableSize:
    def refuse(fault: str, setting: str, column: str = "") -> DataError:
        where = f"column {column!r} of " * bool(column) + f"[tables.{scan.name}]"
        return DataError(
            f"The server times its replies by public ceilings, and {scan.name!r} is above one: {fault}. For {where} in "
            f"the dataset file, state ceilings = {{ {setting} = N }}, with a round N that analysts may know."
        )

    rows, columns = stated.rows or ROWS, {}
    if catalog.engine.rows(scan.name) > rows:
        raise refuse(f"it has over {rows:,} rows", "rows")
    if stated.person_rows:
        with catalog.engine.execution() as execution:
            if execution.activity(Activity(scan, Groups(), (stated.person_rows,)))[0]:
                raise refuse(f"a person has over {stated.person_rows:,} rows", "person_rows")
    for column in scan.schema:
        own = stated.columns.get(column.name, Ceilings())
        most = _ceiling(column, rows, own.cell_bytes or stated.cell_bytes, own.values)
        found = _measure(catalog, scan, column, values=most.values < rows and column.type != BOOL)
        if found.longest > most.longest:
            raise refuse(f"a cell of {column.name!r} has over {most.longest:,} bytes", "cell_bytes", column.name)
        if found.total > most.total:
            raise refuse(f"{column.name!r} has over {most.total:,} bytes in all", "cell_bytes", column.name)
        if most.values < found.values < inf:
            raise refuse(f"{column.name!r} has over {most.values - 1:,} distinct values", "values", column.name)
        columns[column.name] = most
    person_rows = min(stated.person_rows or rows, rows) if scan.kind is Kind.PEOPLE else 0
    return TableSize(rows, person_rows, columns)


def _ceiling(column: Field, rows: int, cell_bytes: int | None, values: int | None) -> Size:
    longest, mean = (CELL_BYTES, MEAN_BYTES) if has_length(column.type) else (0, 0)
    if column.type in (STRING, BINARY) and column.keys is not None:
        key = int(sizes(column.keys).max(initial=0))
        longest, mean, values = key + STRAY_BYTES, max(key, mean), values or len(column.keys) + STRAYS
    if longest and cell_bytes:
        longest = mean = cell_bytes
    return Size(longest, mean * rows, 3 if column.type == BOOL else values + 1 if values else inf)


def _measure(catalog: OpenCatalog, scan: Scan, column: Field, values: bool) -> Size:
    def lengths(cells: pa.Array) -> tuple[int, int]:
        own = sizes(cells)
        return int(own.max(initial=0)), int(own.sum())

    distinct = len(column.keys) if column.implied and column.keys is not None else inf
    if values and pa.types.is_nested(column.type):
        raise DataError(f"{scan.name}.{column.name} holds lists, so it takes no ceiling on values. Remove that.")
    if values:
        parts = catalog.engine.survey(scan.name, column.name, lambda cells: decoded(cells.unique()))
        distinct = 1 + pc.count_distinct(pa.chunked_array(parts, column.type)).as_py()
    found = catalog.engine.survey(scan.name, column.name, lengths) if has_length(column.type) else []
    longest, totals = np.array([(0, 0), *found]).T
    return Size(int(longest.max()), int(totals.sum()), distinct)
