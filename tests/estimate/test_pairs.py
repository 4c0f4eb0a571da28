"""Correlations, covariances and regressions."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from harness.shops import cdnow
from pinqpy import PrivateTable, QueryError, agg
from pinqpy.plan.pairs import FORMULAS
from tests.sql.shop import assert_same, open_duckdb, open_rows, rows_of, tables

pytestmark = pytest.mark.usefixtures("seeded")
ALL = ", ".join(f"{name}(x, a)" for name in FORMULAS)
MAIN = ("corr", "covar_samp", "regr_slope", "regr_intercept", "regr_r2")


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {ALL} FROM t",
        f"SELECT city, {ALL}, regr_slope(a, x), regr_sxx(a, x), regr_intercept(a, x) FROM t GROUP BY city",
        "SELECT corr(id, b) FILTER (WHERE flag), regr_avgy(x, id), SUM(DISTINCT b) FROM t",
        "SELECT flag, covar_pop(x, a) FROM t GROUP BY ROLLUP (flag)",
        "SELECT SUM(least(greatest(s, -9), 9)) FROM (SELECT regr_slope(x, a) AS s FROM t GROUP BY city)",
    ],
)
def test_with_the_noise_off_the_answer_is_duckdbs(noise_off, query):
    with open_duckdb(tables()) as duck:
        assert_same(rows_of(open_rows().sql(query, epsilon=1e6).to_arrow()), duck.sql(query).fetchall())


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT id % 31, {ALL} FROM p GROUP BY 1",  # groups of no pairs, of one, and with no spread
        f"SELECT b, {ALL} FROM (SELECT b, x + 1e9 AS x, a * 1e4 - 1e12 AS a FROM p) GROUP BY 1",
        "SELECT id, corr(x, a) OVER (PARTITION BY city) FROM p",
    ],
)
def test_inside_a_plan_they_are_exact(query):
    db = open_rows()
    db.add_public("p", tables()["t"])
    with open_duckdb({"p": tables()["t"]}) as duck:
        expected = [[None if value != value else value for value in row] for row in duck.sql(query).fetchall()]
    assert_same(rows_of(db.sql(query, epsilon=1).to_arrow()), expected)


def orders():
    data = cdnow().rename(columns={"customer_id": "u", "number_of_cds": "x", "dollar_value": "y"})
    return data.assign(g=data.month // 100 - 1997)


def far_from_zero():
    """Within each group y rises with x, and over all of them it falls."""
    random, size = np.random.default_rng(1), 30_000
    g = random.integers(2, size=size)
    x = random.normal(2 * g)
    y = 0.8 * x - 4 * g + random.normal(size=size)
    return pd.DataFrame({"u": random.integers(8_000, size=size), "x": x + 2000, "y": y, "g": g})


@pytest.mark.parametrize("by", ["", "GROUP BY g ORDER BY g"])
@pytest.mark.parametrize("make", [orders, far_from_zero])
def test_untuned_intervals_hold_the_exact_values(make, by):
    data = make()[["u", "x", "y", "g"]]
    query = f"SELECT {', '.join(f'{name}(y, x) AS {name}' for name in MAIN)} FROM t {by}"
    exact = duckdb.from_df(data).query("t", query).df()
    table = PrivateTable(data, epsilon=1000, unit="u", keys={"g": [0, 1]})
    answers = [table.sql(query, epsilon=2).intervals() for _ in range(20)]
    values, lows, highs = (
        np.array([[own[name + end].to_numpy() for name in MAIN] for own in answers]) for end in ("", "_low", "_high")
    )
    assert np.mean((exact.T.to_numpy() < lows) | (highs < exact.T.to_numpy())) < 0.12
    assert np.isnan(values).mean() < 0.1
    assert np.nanmedian(abs(values[:, 0] - exact["corr"].to_numpy())) < 0.04
    assert np.nanmedian((highs - lows)[:, 0]) / 2 < 0.15


def test_one_set_of_measurements_serves_a_pair_either_way_round():
    table = PrivateTable(far_from_zero(), epsilon=10, unit="u")
    asked = {"r": agg.corr("y", "x"), "b": agg.slope("y", "x"), "back": agg.slope("x", "y"), "c": agg.covar("x", "y")}
    assert len(table.explain(asked, epsilon=1).steps) == 1
    [answer] = table.noisy_aggregate(asked, epsilon=1).to_arrow().to_pylist()
    assert answer["b"] * answer["back"] == pytest.approx(answer["r"] ** 2)


def test_too_few_people_give_null_and_a_reason():
    table = PrivateTable(far_from_zero()[:12], epsilon=1, unit="u")
    answer = table.noisy_aggregate(r=agg.corr("y", "x"), a=agg.intercept("y", "x"), epsilon=0.1)
    assert answer.to_arrow().to_pylist() == [{"r": None, "a": None}]
    assert "Too few people" in answer.reason


def test_stated_bounds_clamp_each_value(noise_off):
    query = "SELECT covar_pop({}, a) FROM t"
    with open_duckdb(tables()) as duck:
        expected = duck.sql(query.format("CASE WHEN x < 0 THEN 0 WHEN x > 2 THEN 2 ELSE x END")).fetchall()
    assert_same(rows_of(open_rows().sql(query.format("x"), bounds={"x": (0, 2)}, epsilon=1e6).to_arrow()), expected)


def test_values_that_are_too_large_are_refused_for_free():
    table = PrivateTable({"x": [1e40], "y": [1.0]}, epsilon=1, bounds={"x": (1e39, 1e41)})
    with pytest.raises(QueryError, match="Scale it down"):
        table.noisy_aggregate(r=agg.corr("y", "x"), epsilon=1)
    assert table.budget.spent.epsilon == 0
