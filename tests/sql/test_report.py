"""After the noise: what it costs, what it may read, and its intervals."""

from dataclasses import replace

import numpy as np
import pytest

from pinqpy import PrivateTable, QueryError
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.estimate.linear import Linear
from pinqpy.plan.report import Report
from pinqpy.plan.tables import Join, Kind
from pinqpy.sql import compile_sql
from pinqpy.strategy.aggregate import AggregateJob

GROUPS = 400


@pytest.fixture
def costs(monkeypatch):
    """What each aggregate's mechanisms were allowed to spend."""
    given, run = [], AggregateJob.run
    monkeypatch.setattr(AggregateJob, "run", lambda job, engine, cost: given.append(cost) or run(job, engine, cost))
    return given


@pytest.fixture(scope="module")
def even():
    """Groups of 200 rows, in each of which x adds up to 100."""
    rows = np.arange(GROUPS * 200)
    return PrivateTable({"k": rows // 200, "x": rows % 2}, epsilon=1e6, keys={"k": range(GROUPS)}, bounds={"x": (0, 1)})


def test_aggregates_split_one_charge(db, costs):
    before = db.budget.spent
    db.sql("SELECT b, COUNT(*) FROM t GROUP BY b UNION ALL SELECT 0, COUNT(*) FROM u", epsilon=1, delta=1e-6)
    assert db.budget.spent.epsilon - before.epsilon == pytest.approx(1)
    assert sorted((float(cost.epsilon), float(cost.delta)) for cost in costs) == [(0.5, 0), (0.5, 1e-6)]


def test_delta_is_split_too(db, costs):
    db.sql("SELECT b FROM t GROUP BY b UNION ALL SELECT c FROM u GROUP BY c", epsilon=1, delta=1e-6)
    assert [float(cost.delta) for cost in costs] == [5e-7, 5e-7]


def test_an_aggregate_named_twice_is_paid_for_once(db, costs):
    query = "SELECT COUNT(*) AS n, COUNT(*) + 1 AS more, (SELECT COUNT(*) AS all_rows FROM t) AS again FROM t"
    [row] = db.sql(query, epsilon=0.01).to_arrow().to_pylist()
    assert row["n"] == row["more"] - 1 == row["again"]
    assert [float(cost.epsilon) for cost in costs] == [0.01]


def test_what_follows_the_noise_costs_nothing_more(even):
    plain = even.sql("SELECT k, COUNT(*) AS n FROM t GROUP BY k", epsilon=1).intervals()
    ordered = even.sql("SELECT k, COUNT(*) AS n FROM t GROUP BY k ORDER BY n DESC", epsilon=1).intervals()
    assert np.all(np.diff(ordered["n"]) <= 0)
    assert set(np.subtract(ordered["n_high"], ordered["n"])) == set(np.subtract(plain["n_high"], plain["n"]))


def test_within_is_refused_where_the_margin_is_not_the_answers(even):
    table = even.sql("SELECT COUNT(*) AS n, k FROM t GROUP BY k ORDER BY n", within=5).intervals()
    assert np.max(np.subtract(table["n_high"], table["n"])) == 5
    with pytest.raises(QueryError, match="within="):
        even.sql("SELECT 100 * COUNT(*) FROM t", within=5)


def test_noisy_values_keep_none_of_the_exact_ones_bounds(even, seeded):
    answer = even.sql("SELECT COUNT(*) AS n FROM t WHERE x > 1 GROUP BY k HAVING n < 0", epsilon=1)
    assert len(answer) > GROUPS / 10


def test_a_private_table_cannot_pose_as_public(db):
    tables = db._curator.tables()
    report = compile_sql("SELECT COUNT(*) + 1 AS n FROM t", tables)
    forged = Report(Join(report.plan, replace(tables["u"], protects=Kind.PUBLIC), (), ()), report.aggregates)
    with pytest.raises(QueryError, match="another table"):
        db._curator.answer(forged, RequestedBudget(epsilon=1))


@pytest.mark.parametrize(
    ("formula", "truth", "widest"),
    [
        ("SUM(x) / COUNT(*)", 0.5, 0.2),
        ("100 - 2 * COUNT(*)", -300, 15),
        ("sqrt(COUNT(*) * 2) + k - k", 20, 0.5),
        ("round(100.0 * COUNT(*) / (SELECT COUNT(*) FROM t), 4)", 0.25, 0.03),
        ("coalesce(SUM(x) / nullif(COUNT(*), 0), 0)", 0.5, 0.2),
        ("CASE WHEN COUNT(*) > 0 THEN SUM(x) / COUNT(*) ELSE 9 END", 0.5, 0.2),
        ("CASE WHEN COUNT(*) > 200 THEN 1 ELSE 0 END", 0, 1),
        ("CASE WHEN k >= 0 THEN COUNT(*) ELSE -1 END", 200, 8),
        ("coalesce(nullif(COUNT(*), 200), -1)", -1, np.inf),
    ],
)
def test_intervals_cover_and_are_narrow(even, seeded, formula, truth, widest):
    table = even.sql(f"SELECT {formula} AS v FROM t GROUP BY k", epsilon=1).intervals()
    low, high = np.array(table["v_low"]), np.array(table["v_high"])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.95
    assert 0 < np.median(high - low) <= widest


def test_the_winners_intervals_allow_for_their_luck(even, seeded):
    query = "SELECT COUNT(*) + 0 AS n FROM t GROUP BY k ORDER BY n DESC LIMIT 5"
    lows = np.concatenate([even.sql(query, epsilon=0.1).intervals()["n_low"] for _ in range(20)])
    assert np.mean(lows <= 200) >= 0.9


def test_intervals_follow_rows_through_joins_and_unions(db):
    counts = "WITH c AS (SELECT city, COUNT(*) AS n FROM t GROUP BY 1) "
    joined = (
        "SELECT city, coalesce(n, 0) AS n FROM cities LEFT JOIN c USING (city) UNION ALL SELECT 'all', 7 FROM zones"
    )
    margins = {
        row["city"]: row["n_high"] - row["n"] for row in db.sql(counts + joined, epsilon=1).intervals().to_pylist()
    }
    assert margins["Rome"] == margins["all"] == 0
    assert 2 < margins["Oslo"] == margins["Lima"] < 6


def test_formulas_built_on_one_another_take_linear_time(db):
    steps = "".join(f", q{i + 1} AS (SELECT (a + b) / 2 AS a, (a - b) / 2 AS b FROM q{i})" for i in range(60))
    answer = db.sql(f"WITH q0 AS (SELECT COUNT(*) AS a, SUM(a) AS b FROM t){steps} FROM q60", epsilon=1)
    [row] = answer.intervals().to_pylist()
    assert row["a_low"] < row["a"] < row["a_high"]


def test_a_join_of_answers_has_a_limit(even):
    counts, spent = "WITH c AS (SELECT k, 0 AS same, COUNT(*) FROM t GROUP BY k) ", even.budget.spent
    with pytest.raises(QueryError, match="64,000,000 rows"):
        even.sql(counts + "SELECT 1 FROM c, c AS d, c AS e", epsilon=1)
    assert even.budget.spent == spent
    with pytest.raises(QueryError, match="64,000,000 rows"):
        even.sql(counts + "SELECT 1 FROM c JOIN c AS d USING (same) JOIN c AS e USING (same)", epsilon=1)


@pytest.mark.parametrize("step", ["b / a AS a, b", "b / a AS a, a / b AS b", "a * b AS a, a + b AS b"])
def test_formulas_that_share_their_parts_do_not_double_the_work_at_each_level(monkeypatch, step):
    calls, interval = [], Linear.interval
    monkeypatch.setattr(Linear, "interval", lambda *arguments: calls.append(1) or interval(*arguments))
    levels = "".join(f", s{i + 1} AS (SELECT {step} FROM s{i})" for i in range(12))
    query = f"WITH s0 AS (SELECT COUNT(*) AS a, COUNT(x) AS b FROM t){levels} SELECT a FROM s12"
    PrivateTable({"x": range(1000)}, epsilon=1).sql(query, epsilon=1).intervals()
    assert 0 < len(calls) < 500
