"""Windows and groups of noisy answers: DuckDB's values, and intervals that are as wide as the noise."""

import numpy as np
import pytest

from pinqpy import PrivateTable
from tests.sql.shop import assert_same, rows_of

CELLS = "SELECT city, b, {} FROM t GROUP BY city, b"
FRAME = "(PARTITION BY city ORDER BY b ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING)"
CALLS = [
    "SUM(COUNT(*)) OVER (PARTITION BY city ORDER BY b)",
    "SUM(SUM(x)) OVER (ORDER BY b DESC NULLS FIRST)",
    "COUNT(*) / SUM(COUNT(*)) OVER ()",
    "COUNT(*) - lag(COUNT(*)) OVER (PARTITION BY city ORDER BY b)",
    "lead(COUNT(*), 2, -1) OVER (ORDER BY city, b), lag(city, -1) OVER (ORDER BY city, b)",
    "lag(nullif(b, 2) IGNORE NULLS) OVER (ORDER BY city, b), lag(b, 1, 9) OVER (ORDER BY city, b)",
    "rank() OVER (ORDER BY COUNT(*) DESC), dense_rank() OVER (ORDER BY city), row_number() OVER (ORDER BY b, city)",
    "percent_rank() OVER (ORDER BY b), cume_dist() OVER (ORDER BY b), ntile(4) OVER (ORDER BY city, b)",
    *(f"{f}(COUNT(a)) OVER {FRAME}" for f in ("avg", "min", "max", "count")),
    *(f"{f}(COUNT(a)) OVER (PARTITION BY city)" for f in ("median", "stddev", "var_pop")),
    *(f"{f}(b) OVER {FRAME}" for f in ("sum", "avg", "min", "first_value", "last_value", "count")),
    f"nth_value(COUNT(*), 3) OVER {FRAME}, last_value(b IGNORE NULLS) OVER {FRAME}, max(city) OVER (ORDER BY b)",
    "SUM(COUNT(*)) FILTER (WHERE b > 1) OVER (PARTITION BY city), COUNT(DISTINCT city) OVER (PARTITION BY b)",
    "SUM(COUNT(*)) OVER (ORDER BY b DESC RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING)",
    "SUM(COUNT(*)) OVER (ORDER BY b GROUPS 1 PRECEDING), COUNT(*) OVER (ORDER BY b ROWS 0 PRECEDING)",
]
GROUPS = 400


@pytest.fixture(scope="module")
def even():
    """Groups of 200 rows, in each of which x adds up to 100."""
    rows = np.arange(GROUPS * 200)
    return PrivateTable({"k": rows // 200, "x": rows % 2}, epsilon=1e6, keys={"k": range(GROUPS)}, bounds={"x": (0, 1)})


def margins(release, name="v"):
    table = release.intervals()
    return np.subtract(table[f"{name}_high"], table[f"{name}_low"]) / 2


@pytest.mark.parametrize(
    "query",
    [
        *map(CELLS.format, CALLS),
        CELLS.format("COUNT(*) AS n") + " QUALIFY rank() OVER (PARTITION BY city ORDER BY n DESC) = 1",
        CELLS.format("SUM(COUNT(*)) OVER w, rank() OVER (w ORDER BY b)") + " WINDOW w AS (PARTITION BY city)",
        "SELECT day, SUM(COUNT(*)) OVER (ORDER BY day RANGE INTERVAL 40 DAY PRECEDING) FROM t GROUP BY day",
        "SELECT day, SUM(COUNT(*)) OVER (ORDER BY day RANGE INTERVAL 2 MONTH PRECEDING) FROM t GROUP BY day",
        "SELECT b, COUNT(*) FROM t GROUP BY b EXCEPT SELECT b, COUNT(a) FROM t GROUP BY b",
        "SELECT b, COUNT(*) FROM t GROUP BY b INTERSECT SELECT b, COUNT(a) FROM t GROUP BY b",
        "SELECT b, lag(COUNT(*)) OVER (ORDER BY b), SUM(COUNT(*)) OVER () FROM t WHERE a > 99 GROUP BY b",
    ],
)
def test_without_noise_the_values_are_duckdbs(db, duck, noise_off, query):
    query = query.replace("SUM(x)", "coalesce(SUM(x), 0)")
    release = db.sql(query, epsilon=1e5)
    assert_same(rows_of(release.to_arrow()), duck.sql(query).fetchall())
    assert len(release.intervals()) == len(release)


@pytest.mark.parametrize("limit", [10**6, 10])
def test_the_margin_of_a_running_total_grows_as_a_root(even, seeded, monkeypatch, limit):
    monkeypatch.setattr("pinqpy.estimate.linear.MAX_ENTRIES", limit)
    release = even.sql("SELECT SUM(COUNT(*)) OVER (ORDER BY k) AS v FROM t GROUP BY k", epsilon=0.1)
    assert margins(release) == pytest.approx(30 * np.sqrt(np.arange(1, GROUPS + 1)), rel=0.03)


@pytest.mark.parametrize(
    ("formula", "truth", "copies"),
    [
        ("COUNT(*) - lag(COUNT(*), 1, 200) OVER (ORDER BY k)", 0, 2),
        ("avg(COUNT(*)) OVER (PARTITION BY k // 4)", 200, 1 / 4),
        ("SUM(COUNT(*)) OVER (PARTITION BY k // 2) - COUNT(*)", 200, 1),
        ("COUNT(*) - SUM(x)", 100, 1),  # the rows with 0 are one measured cell
        ("COUNT(*) + SUM(x)", 300, 5),
        ("round(2000 * COUNT(*) / nullif(SUM(COUNT(*)) OVER (PARTITION BY k // 50), 0), 3)", 40, 0.0408),
    ],
)
def test_linear_intervals_are_those_of_the_noise_that_is_left(even, seeded, formula, truth, copies):
    release = even.sql(f"SELECT {formula} AS v FROM t GROUP BY k", epsilon=0.1)
    assert np.median(margins(release)) == pytest.approx(30 * copies**0.5, rel=0.03)
    assert 0.92 <= np.mean(abs(np.array(release["v"]) - truth) <= margins(release)) < 0.99


@pytest.mark.parametrize(
    "query",
    [
        "SELECT SUM(n) OVER () - 200 * COUNT(*) OVER () AS v FROM c WHERE n > 200",
        "SELECT SUM(n) OVER (ORDER BY n DESC ROWS 99 PRECEDING) - 200 * least(row_number() OVER (ORDER BY n DESC), 100)"
        " AS v FROM c",
        "SELECT SUM(n - 200) OVER (ORDER BY n) AS v FROM c",
        "SELECT SUM(n - 200) OVER () AS v FROM c WHERE k IN (SELECT k FROM c ORDER BY n LIMIT 50)",
        "SELECT max(n) OVER () - 200 AS v FROM c",
        "SELECT stddev(n) OVER () AS v FROM c",
    ],
)
def test_intervals_hold_where_luck_chose_the_rows(even, seeded, query):
    table = even.sql(f"WITH c AS (SELECT k, COUNT(*) AS n FROM t GROUP BY k) {query}", epsilon=0.1).intervals()
    assert np.all(np.array(table["v_low"]) <= 0) and np.all(np.array(table["v_high"]) >= 0)
