"""Small tables with nulls and repeats, opened in pinqpy and in DuckDB."""

from datetime import date, timedelta
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from pinqpy import Database, Via

CITIES = ["Oslo", "Lima", "Pune", "Kyiv"]


@cache
def tables():
    random = np.random.default_rng(0)

    def column(values, size, nulls=0.1):
        return pa.array([values[i] for i in random.integers(len(values), size=size)], mask=random.random(size) < nulls)

    days = [date(2020, 1, 1) + timedelta(17 * i) for i in range(40)]
    return {
        "t": pa.table({
            "id": range(80),
            "a": column(range(-3, 9), 80),
            "b": column(range(5), 80),
            "x": column([i / 4 for i in range(-8, 30)], 80),
            "city": column(CITIES, 80),
            "flag": column([True, False], 80),
            "day": column(days, 80),
        }),
        "u": pa.table({"id": column(range(100), 50), "c": column(range(6), 50)}),
        "customers": pa.table({"cust": range(30), "city": column(CITIES, 30), "age": column(range(18, 80), 30)}),
        "orders": pa.table({"ord": range(70), "cust": column(range(24), 70, 0), "total": column(range(1, 50), 70)}),
        "lines": pa.table({"ord": column(range(60), 150, 0), "qty": column(range(1, 9), 150)}),
        "cities": pa.table({"city": [*CITIES[:3], "Rome"], "zone": ["N", "S", "S", None], "size": [7, 9, 3, 2]}),
        "zones": pa.table({"zone": ["N", "S", "E"], "tax": [0.25, 0.5, 0.0]}),
    }  # fmt: skip


def open_rows():
    data, db = tables(), _with_public()
    db.add_private("t", data["t"], keys={"city": [*CITIES, None]}, bounds={"a": (-3, 8), "x": (-2, 8)})
    db.add_private("u", data["u"], rows_per_unit=1)
    return db


def open_people():
    data, db = tables(), _with_public()
    db.add_private("customers", data["customers"], unit="cust")
    db.add_private("orders", data["orders"], unit="cust")
    db.add_private("lines", data["lines"], unit=Via("ord", "orders", "ord"))
    return db


def _with_public():
    db = Database(epsilon=1e9, delta=0.5)
    db.add_public("cities", tables()["cities"])
    db.add_public("zones", tables()["zones"])
    return db


def open_duckdb(data):
    connection = duckdb.connect()
    for name, table in data.items():
        connection.from_arrow(table).create(name)
    return connection


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def assert_same(ours, theirs, ordered=False):
    def key(row):
        return [(0, round(v, 3)) if isinstance(v, int | float) else (1, str(v)) for v in row]

    ours, theirs = (rows if ordered else sorted(rows, key=key) for rows in (ours, theirs))
    assert len(ours) == len(theirs), (ours, theirs)
    for mine, other in zip(ours, theirs, strict=True):
        assert list(mine) == [
            pytest.approx(float(v), 1e-5, 1e-4) if hasattr(v, "as_integer_ratio") and not isinstance(v, bool) else v
            for v in other
        ]
