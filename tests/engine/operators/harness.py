"""Small hostile tables, and an engine to run plans on them."""

from collections import Counter
from datetime import date
from math import inf, nan
from unittest.mock import patch

import pyarrow as pa
from hypothesis import strategies as st

from harness.rows import totals_by_key
from pinqpy.engine import slices
from pinqpy.engine.catalog import LocalEngine
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal
from pinqpy.io.inputs import to_arrow
from pinqpy.plan.tables import Kind, Scan
from pinqpy.plan.totals import KeyCounts

COLUMNS = {
    "who": (pa.string(), ["ann", "bo", "cy"]),
    "small": (pa.int64(), [0, 1, 2, None]),
    "wide": (pa.int64(), [-(2**63), 2**63 - 1, 2**40, -1, None]),
    "real": (pa.float64(), [0.0, -0.0, 1.5, -2.25, inf, -inf, nan, None]),
    "text": (pa.string(), ["", "a", "a\0", "é" * 4, "x" * 70, "x" * 200 + "y", None]),
    "bytes": (pa.binary(), [b"", b"\xff", b"\xff\0", None]),
    "flag": (pa.bool_(), [True, False, None]),
    "day": (pa.date32(), [date(1960, 1, 1), date(2024, 2, 29), None]),
    "nothing": (pa.null(), [None]),
    "items": (pa.list_(pa.float64()), [[], [None], [0.0], [-0.0], [1.0, 2.0], [2.0, 1.0], None]),
}
SCALARS = [name for name in COLUMNS if name != "items"]

slice_sizes = st.sampled_from([1, 2, 3, 1000])
key_names = st.lists(st.sampled_from(SCALARS), max_size=3, unique=True)


@st.composite
def tables(draw, names=tuple(COLUMNS), prefix="", most=14):
    """Rows with many duplicates, in chunks, whose text may be dictionary-encoded."""
    pool = draw(st.lists(st.tuples(*(st.sampled_from(COLUMNS[name][1]) for name in names)), min_size=1, max_size=most))
    rows = pool[1:] + draw(st.lists(st.sampled_from(pool), max_size=most // 2))
    columns = {name: pa.array([row[i] for row in rows], COLUMNS[name][0]) for i, name in enumerate(names)}
    if "text" in columns and draw(st.booleans()):
        columns["text"] = columns["text"].dictionary_encode()
    table, cut = pa.table({prefix + name: column for name, column in columns.items()}), draw(st.integers(0, len(rows)))
    return pa.concat_tables([table.slice(0, cut), table.slice(cut)])


def call(function, *args):
    return Call(function, tuple(arg if isinstance(arg, Expr) else Literal(arg) for arg in args))


def columns(*names):
    return tuple(map(Column, names))


def plain(value):
    """A value as the engine compares it."""
    if isinstance(value, list):
        return tuple(map(plain, value))
    return None if value != value else value


def rows_of(table, names=None):
    names = table.column_names if names is None else names
    return [tuple(plain(row[name]) for name in names) for row in table.to_pylist()]


class Engine:
    def __init__(self, slice_rows=slices.SLICE_ROWS, salt=7):
        self.catalog, self.slice_rows = LocalEngine(), slice_rows
        self.catalog.salt = salt

    def open(self, table, unit=None, public=False):
        name = f"t{len(self.catalog.sources)}"
        schema = self.catalog.open(name, to_arrow(table))
        if unit:
            self.catalog.set_unit(name, unit)
        kind = Kind.PEOPLE if unit else Kind.PUBLIC if public else Kind.ROWS
        return Scan(name, Schema(tuple(Field.of(field) for field in schema)), kind)

    def table(self, plan, names=None):
        names = plan.schema.names if names is None else names
        with patch.object(slices, "SLICE_ROWS", self.slice_rows), self.catalog.execution() as execution:
            return execution.table(plan, set(names)).select(names)

    def rows(self, plan, names=None):
        return Counter(rows_of(self.table(plan, names)))

    def repeats(self, plan, keys):
        return max((n for key, n in self.key_counts(KeyCounts(plan, keys)).items() if None not in key), default=0)

    def key_counts(self, request):
        with patch.object(slices, "SLICE_ROWS", self.slice_rows), self.catalog.execution() as execution:
            return totals_by_key(execution.key_counts(request))
