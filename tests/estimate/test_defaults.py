"""With no bounds and no max_rows, answers are near the exact values and their intervals hold them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from harness.shops import cdnow, complete_journey
from pinqpy import Database, PrivateTable, agg, col, public
from pinqpy.errors import QueryError
from pinqpy.publish import release_histogram
from pinqpy.validity import ReusableHoldout

pytestmark = pytest.mark.usefixtures("seeded")


def check(ask, exact, error, width, runs=20, held=0.8):
    """The median error and half-width, as shares of the exact answers, and how often intervals hold them."""
    tables = [ask().intervals() for _ in range(runs)]
    values, lows, highs = (np.array([table[name].to_numpy() for table in tables]) for name in ("v", "v_low", "v_high"))
    exact = np.atleast_1d(np.asarray(exact, float))
    assert np.mean((lows <= exact) & (exact <= highs)) >= held
    assert np.median(abs(values - exact).sum(axis=1)) <= error * abs(exact).sum()
    assert np.median((highs - lows).sum(axis=1)) / 2 <= width * abs(exact).sum()


def sql(table, text, **cost):
    return lambda: table.sql(text, **cost)


@pytest.fixture(scope="module")
def census(adult):
    return PrivateTable(adult, epsilon=1000, rows_per_unit=1, keys={"sex": ["Female", "Male"]})


@pytest.fixture(scope="module")
def orders():
    return PrivateTable(cdnow(), rho=1000, unit="customer_id", keys={"month": sorted(cdnow().month.unique())})


@pytest.fixture(scope="module")
def grocer():
    homes = complete_journey("demographics")[["household_id", "income"]].astype({"income": str})
    shop = Database(epsilon=1000)
    lines = complete_journey()[["household_id", "basket_id", "product_id", "week", "sales_value"]]
    shop.add_private("lines", lines, unit="household_id")
    shop.add_private("homes", homes, unit="household_id", keys={"income": sorted(homes.income.unique())})
    return shop


def test_an_average_counts_the_few_people_at_a_cap(census):
    check(sql(census, "SELECT AVG(capital_gain) AS v FROM t", epsilon=0.1), 1077.65, 0.2, 0.6, runs=40)


@pytest.mark.parametrize("other, epsilon", [(", AVG(capital_loss)", 0.1), ("", 0.05)])
def test_mostly_zero_values_never_give_a_sure_zero(census, other, epsilon):
    # At these costs the 159 people at the cap, who have 45% of all gains, are often too few to see.
    text = f"SELECT AVG(capital_gain) AS v{other} FROM t GROUP BY sex ORDER BY sex"
    check(sql(census, text, epsilon=epsilon), [568.41, 1329.37], 0.55, 1.5, runs=40, held=0.65)


@pytest.mark.parametrize("epsilon, error, width", [(1, 0.015, 0.06), (0.1, 0.08, 0.6)])
def test_distinct_values_that_have_one_owner_are_all_counted(grocer, epsilon, error, width):
    ask = sql(grocer, "SELECT COUNT(DISTINCT basket_id) AS v FROM lines", epsilon=epsilon)
    check(ask, 155_848, error, width, runs=6)


@pytest.mark.parametrize("column, exact, error, width", [("product_id", 68_509, 0.15, 0.4), ("week", 53, 0.5, 3)])
def test_distinct_values_that_people_share_are_not_counted_again(grocer, column, exact, error, width):
    check(sql(grocer, f"SELECT COUNT(DISTINCT {column}) AS v FROM lines", epsilon=1), exact, error, width, runs=5)


def test_a_ratio_of_two_aggregates_is_near_the_exact_ratio(grocer):
    text = "SELECT SUM(sales_value) / COUNT(DISTINCT basket_id) AS v FROM lines"
    check(sql(grocer, text, epsilon=1), 29.49, 0.04, 0.3, runs=5)


def test_a_sum_over_a_few_hundred_households_in_many_groups_is_of_the_right_size(grocer):
    joined = complete_journey().merge(complete_journey("demographics").astype({"income": str}), on="household_id")
    text = "SELECT SUM(sales_value) AS v FROM lines JOIN homes USING (household_id) GROUP BY income ORDER BY income"
    check(sql(grocer, text, epsilon=1), joined.groupby("income").sales_value.sum(), 0.1, 0.3, runs=5)


def test_a_few_thousand_households_get_an_answer_at_a_small_cost(grocer):
    check(sql(grocer, "SELECT SUM(sales_value) AS v FROM lines", epsilon=0.1), 4_596_040, 0.06, 0.25, runs=6)


def test_an_average_is_over_rows_and_not_people(orders):
    check(sql(orders, "SELECT AVG(dollar_value) AS v FROM t WHERE month = 199701", epsilon=1), 33.497, 0.01, 0.04)


@pytest.mark.parametrize("cost, error", [({"epsilon": 1}, 0.045), ({"epsilon": 0.1}, 0.15), ({"rho": 0.045}, 0.045)])
def test_revenue_by_month_gets_back_what_was_clipped(cost, error):
    months = cdnow().groupby("month").dollar_value.sum()
    currency = dict.fromkeys(cost, 100)
    table = PrivateTable(cdnow(), **currency, unit="customer_id", keys={"month": months.index.tolist()})
    ask = sql(table, "SELECT SUM(dollar_value) AS v FROM t GROUP BY month ORDER BY month", **cost)
    check(ask, months, error, 4 * error, held=0.9)
    releases = [ask() for _ in range(9)]
    assert np.median([sum(one["v"].to_pylist()) for one in releases]) == pytest.approx(months.sum(), rel=error)
    assert 0.001 < np.median([one.clipped["v"] for one in releases]) < 4 * error
    assert all("similar groups" in one.notes[0] for one in releases)


@pytest.fixture(scope="module")
def orders_by_day():
    rows = cdnow().assign(weekday=pd.to_datetime(cdnow().date.astype(str)).dt.day_of_week)
    keys = {"month": sorted(rows.month.unique()), "weekday": range(7)}
    return PrivateTable(rows, rho=1000, unit="customer_id", keys=keys)


@pytest.mark.parametrize("total, exact", [("COUNT(*)", 69_659), ("SUM(dollar_value)", 2_500_315.63)])
def test_a_total_over_many_groups_gets_back_what_a_bound_on_lengths_took(orders_by_day, total, exact):
    text = f"SELECT SUM({total}) OVER () AS v FROM t GROUP BY month, weekday LIMIT 1"
    check(sql(orders_by_day, text, rho=0.125), exact, 0.018, 0.09, runs=40, held=0.85)


@pytest.mark.parametrize("groups_each", [1, 8, 64])
def test_heavy_people_are_allowed_for_however_many_groups_they_are_in(groups_each):
    rows_each = np.random.default_rng(0).lognormal(0, 1, 3000).astype(int) + 1
    people = np.arange(3000).repeat(rows_each * groups_each)
    rows = {"u": people, "k": (people + np.arange(len(people)) % groups_each) % 64}
    table = PrivateTable(rows, rho=100, unit="u", keys={"k": range(64)})
    ask = sql(table, "SELECT SUM(COUNT(*)) OVER () AS v FROM t GROUP BY k LIMIT 1", rho=0.05)
    check(ask, len(people), 0.04, 0.2, runs=30, held=0.85)


def test_a_variance_holds_the_exact_one(orders):
    check(sql(orders, "SELECT STDDEV(dollar_value) AS v FROM t", rho=0.5), cdnow().dollar_value.std(), 0.05, 0.4)


def test_a_few_hundred_skewed_values_have_an_average():
    values = np.random.default_rng(0).lognormal(3, 1, 300)
    table = PrivateTable({"x": values}, epsilon=100, rows_per_unit=1)
    check(sql(table, "SELECT AVG(x) AS v FROM t", epsilon=1), values.mean(), 0.1, 0.5, runs=40)


@pytest.mark.parametrize("shift, scale", [(1990, 10), (0, 1e-12), (-5e15, 1e15)])
def test_values_of_any_size_have_an_average_and_a_deviation(shift, scale):
    values = np.random.default_rng(0).normal(shift, scale, 20_000)
    table = PrivateTable({"x": values}, epsilon=100, rows_per_unit=1)
    check(
        sql(table, f"SELECT AVG(x) - {shift} + {scale} AS v FROM t", epsilon=1),
        values.mean() - shift + scale,
        0.01,
        0.03,
    )
    check(sql(table, "SELECT STDDEV(x) AS v FROM t", epsilon=1), values.std(ddof=1), 0.02, 0.08)


def test_with_bounds_alone_the_answer_is_for_every_clamped_row(orders):
    exact = cdnow().dollar_value.clip(0, 50).sum()
    check(
        sql(orders, "SELECT SUM(dollar_value) AS v FROM t", bounds={"dollar_value": (0, 50)}, rho=0.5),
        exact,
        0.01,
        0.03,
    )


def test_with_max_rows_alone_the_answer_is_for_every_weighted_value(orders):
    exact = (cdnow().dollar_value * np.minimum(2 / cdnow().groupby("customer_id").date.transform("size"), 1)).sum()
    check(sql(orders, "SELECT SUM(dollar_value) AS v FROM t", max_rows=2, rho=0.5), exact, 0.005, 0.02)


def test_a_share_that_nobody_has_is_known_to_be_small():
    table = PrivateTable({"u": np.arange(30_000) % 9000, "ill": np.zeros(30_000, bool)}, epsilon=9, unit="u")
    share = table.noisy_average("ill", epsilon=1)
    assert share.interval()[0] == 0 and 0 < share.interval()[1] < 0.01 and not share.reason


def test_a_count_a_sum_and_an_average_of_one_value_agree(orders):
    price = "dollar_value"
    [row] = orders.noisy_aggregate(n=agg.count(price), s=agg.sum(price), a=agg.average(price), rho=0.1)
    assert row["s"] / row["n"] == pytest.approx(row["a"], rel=1e-4)


def test_the_history_keeps_the_share_that_was_clipped(orders):
    release = orders.group_by("month").noisy_count(rho=0.01)
    assert orders.budget.history()[-1].release.clipped == release.clipped and release.clipped["count"] > 0


@pytest.mark.parametrize("values", [[3.0, 4.0], [0.0] * 5000, [1e200] * 5000], ids=["few", "zero", "too large"])
@pytest.mark.parametrize("groups", [1, 3])
def test_a_failed_search_gives_null_and_a_remedy_that_works(values, groups):
    rows = {"u": range(len(values)), "k": [0] * len(values), "x": values}
    table = PrivateTable(rows, epsilon=9, unit="u", keys={"k": range(groups)})
    release = table.sql("SELECT SUM(x) AS v FROM t GROUP BY k", epsilon=1)
    assert release["v"].null_count == groups and "LEAST(GREATEST(x, 0), 100)" in release.reason
    for value, option in ("x", "max_total"), ("LEAST(GREATEST(x, 0), 100)", "max_rows"):
        assert f"give {option}" in release.reason
        assert not table.sql(f"SELECT SUM({value}) FROM t GROUP BY k", epsilon=1, **{option: 5}).reason


def test_too_few_people_to_count_rows_still_give_a_rough_average():
    random = np.random.default_rng(0)
    people = np.arange(400).repeat(2 ** random.integers(2, 10, 400))
    table = PrivateTable({"u": people, "x": random.uniform(3, 4, len(people))}, epsilon=9, unit="u")
    rough = [answer for _ in range(20) if (answer := table.noisy_average("x", epsilon=0.1)).reason]
    assert len(rough) > 10 and all(one.interval()[0] <= 3 and one.interval()[1] >= 4 for one in rough)
    assert np.median(rough) == pytest.approx(3.5, abs=0.3)


def test_nothing_else_is_sure_after_a_failed_search_for_max_rows(monkeypatch):
    monkeypatch.setattr("pinqpy.mechanisms.bounding.choose_max_rows", lambda *_: 0)
    table = PrivateTable({"u": [1, 2, 3] * 100, "x": [1] * 300}, epsilon=99, unit="u", bounds={"x": (0, 1)})
    median = table.noisy_median("x", epsilon=1)
    assert np.isnan(median) and "give max_rows" in median.reason
    assert release_histogram(table, {"x": [0, 1, 2]}, epsilon=1).count().interval() == (-np.inf, np.inf)
    holdout = ReusableHoldout(table, public(pa.table({"x": [1]})), epsilon=50)
    assert holdout.average("x").interval() == (0, 1)
    with pytest.raises(QueryError, match="give max_rows"):
        table.noisy_select([0, 1], lambda x: col("x") == x, epsilon=1)
    with pytest.raises(QueryError, match="give max_rows"):
        table.noisy_above_threshold([0, 1], lambda x: col("x") == x, 100, epsilon=1)


def test_explain_gives_no_margin_for_bounds_that_nobody_knows(census, orders):
    plan = census.explain(n=agg.count(), gain=agg.sum("capital_gain"), epsilon=1)
    known, unknown = plan.margins
    assert known.size == 6 and np.isnan(unknown.size) and "5.99 times" in unknown.given
    assert "unknown" in str(plan) and "bounds (0, 1)" not in str(plan)
    assert all(np.isnan(one.size) for one in orders.explain(n=agg.count(), d=agg.count_distinct("date"), rho=1).margins)
    with pytest.raises(QueryError, match="within="):
        census.noisy_aggregate(n=agg.count(), gain=agg.sum("capital_gain"), within=10)
