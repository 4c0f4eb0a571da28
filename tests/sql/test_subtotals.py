"""A sum over a few inner groups needs no bounds on them, and so is never null for want of some."""

import duckdb
import pyarrow as pa
import pytest

from pinqpy import PrivateTable
from tests.sql.shop import assert_same, rows_of

GROUPS = "WITH g AS (SELECT city, b, COUNT(*) AS n, COUNT(a) AS m, SUM(a) AS s, SUM(flag) AS f FROM t GROUP BY ALL) "
LINEAR = [
    *("GREATEST(n, 0)", "GREATEST(0, m)", "GREATEST(n, 0.0)", "COALESCE(s, 0)", "NULLIF(m, 0)", "ABS(n)", "ROUND(n)"),
    *("n::DOUBLE", "n * 2", "0.5 * s", "n / 4", "-m", "-f", "n - m", "n + COALESCE(s, 0)", "n * LEAST(b, 3)"),
    *("CASE WHEN city = 'Oslo' THEN n ELSE 0 END", "CASE WHEN b > 2 THEN s WHEN b > 1 THEN m END"),
]
OTHERS = ["GREATEST(n, 3)", "GREATEST(s, 0)", "ABS(s)", "n + 1", "n + s", "n * m", "n // 2", "COALESCE(s, 1)"]
OTHERS += ["CASE WHEN n > 3 THEN n END", "CASE WHEN b > 2 THEN n ELSE 1 END", "(n / 3)::BIGINT", "NULLIF(n, 1)"]


def groups_rows(db, query):
    return "group by" in repr(db.explain_sql(query, epsilon=1))


@pytest.mark.parametrize("value", LINEAR + OTHERS)
def test_only_linear_sums_are_answered_from_the_rows(db, duck, noise_off, value):
    query = f"{GROUPS}SELECT SUM({value}) FROM g"
    assert groups_rows(db, query) == (value in OTHERS)
    if value in LINEAR:
        assert_same(rows_of(db.sql(query, epsilon=1e5).to_arrow()), duck.sql(query).fetchall())


@pytest.mark.parametrize(
    "rest",
    [
        "SELECT city, SUM(n) FILTER (WHERE b < 3), SUM(s) FROM g WHERE b <> 1 GROUP BY 1",
        "SELECT COUNT(*), SUM(n), SUM(2 * m) FROM g",
        "SELECT SUM(n) FROM g WHERE n > 2",
    ],
)
def test_filters_keys_and_other_aggregates(db, duck, noise_off, rest):
    assert_same(rows_of(db.sql(GROUPS + rest, epsilon=1e5).to_arrow()), duck.sql(GROUPS + rest).fetchall())


@pytest.mark.parametrize("beside", ["", ", COUNT(*)"])
def test_the_sum_of_tidied_counts_is_not_null(seeded, beside):
    table = PrivateTable({"k": ["a", "b"] * 500}, epsilon=1)
    query = f"WITH c AS (SELECT k, GREATEST(COUNT(*), 0) AS n FROM t GROUP BY k) SELECT SUM(n){beside} FROM c"
    assert table.sql(query, epsilon=1).to_arrow()[0][0].as_py() == pytest.approx(1000, abs=30)


NARROW = "SELECT h, COUNT(*) AS n FROM t GROUP BY h"


@pytest.mark.parametrize("unit", [None, "u"])
@pytest.mark.parametrize(
    "query",
    [
        f"SELECT SUM(n) FROM (SELECT *, 0.1::DOUBLE AS c FROM ({NARROW})) WHERE h > c",
        f"SELECT SUM(n) FROM (SELECT *, 0.1::DOUBLE AS c, 0.2::DOUBLE AS d FROM ({NARROW})) WHERE c + d > 0.3",
        f"SELECT SUM(CASE WHEN h > c THEN n END) FROM (SELECT *, 0.1::DOUBLE AS c FROM ({NARROW}))",
        f"SELECT SUM(n) FROM ({NARROW} UNION ALL SELECT g, COUNT(*) FROM t GROUP BY g) WHERE h = 0.1",
        f"SELECT SUM(n) FROM ({NARROW} UNION ALL SELECT NULL, COUNT(*) FROM t) WHERE h = 0.1",
        "SELECT SUM(n + m) FROM (SELECT COUNT(*) AS n, 0 AS m FROM t UNION ALL SELECT 0, COUNT(h) FROM t)",
        f"SELECT COUNT(*) FROM t WHERE h = (SELECT h FROM ({NARROW}) ORDER BY n DESC LIMIT 1)",
        f"SELECT COUNT(*) FROM t WHERE g = 0.5 OR 0.1 = (SELECT h FROM ({NARROW}) ORDER BY n DESC LIMIT 1)",
    ],
)
def test_constants_and_narrow_floats_keep_their_meaning(noise_off, query, unit):
    values = [0.1, 0.1, 0.2, 0.5] * 10
    t = pa.table({"u": range(40), "h": pa.array(values, pa.float32()), "g": values})
    table = PrivateTable(t, epsilon=1e6, delta=0.1, unit=unit)
    assert not groups_rows(table, query)
    assert_same(rows_of(table.sql(query, epsilon=1e5).to_arrow()), duckdb.sql(query).fetchall())
