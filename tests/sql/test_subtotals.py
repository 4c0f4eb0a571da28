"""A sum over a few inner groups needs no bounds on them, and so is never null for want of some."""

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
