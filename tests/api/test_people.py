"""Tables with a unit."""

import uuid

import numpy as np
import pyarrow as pa
import pytest

from pinqpy import Database, DataError, PrivateTable, QueryError, Via, agg, col

ONE = {"epsilon": 1}


@pytest.fixture
def shop():
    shop = Database(epsilon=1000, delta=0.1)
    shop.add_private("customers", {"c": ["ann", "bob", "cy"], "town": [1, 1, 2]}, unit="c")
    shop.add_private(
        "orders", {"o": [1, 2, 3], "c": ["ann", "ann", "bob"], "day": [5, 6, 5]}, unit=Via("c", "customers", "c")
    )
    shop.add_private("lines", {"o": [1, 1, 2, 2, 3], "price": [8, 8, 8, 8, 4]}, unit=Via("o", "orders", "o"))
    shop.add_public("towns", {"town": [1, 2], "name": ["Ayr", "Ely"]})
    return shop


def test_a_person_above_max_rows_is_weighted(shop, noise_off):
    lines = shop["lines"]
    assert lines.noisy_sum("price", (0, 8), max_rows=4, **ONE) == 36
    assert lines.noisy_sum("price", (0, 8), max_rows=2, **ONE) == 32 / 2 + 4
    assert lines.where(col("o") != 1).noisy_count(max_rows=2, **ONE) == 3  # only the rows that the query reads weigh
    assert lines.group_by("o", keys=[1, 3]).noisy_count(max_rows=2, **ONE)["count"].to_pylist() == [2, 1]
    assert lines.group_by("o", keys=[1, 2, 3]).noisy_count(max_rows=2, **ONE)["count"].to_pylist() == [1, 1, 1]


def test_joins_and_groups_that_keep_the_person_need_no_caps(shop, noise_off):
    sales = shop["lines"].join(shop["orders"], "o").join(shop["customers"], "c").join(shop["towns"], "town")
    assert sales.group_by("name").noisy_sum("price", **ONE)["sum"].to_pylist() == [36, 0]
    assert shop["customers"].join(shop["orders"], "c", how="anti").noisy_count(**ONE) == 1
    assert shop["lines"].group_by("o").aggregate(total=agg.sum("price")).noisy_average("total", **ONE) == pytest.approx(
        12
    )
    each = shop["customers"].join(shop["orders"], "c", how="left").group_by("c").aggregate(n=agg.count("o"))
    answer = each.noisy_average("n", (0, 4), **ONE)
    assert answer == 1 and answer.max_rows is None  # a row a person needs no search


@pytest.mark.parametrize(
    "mix",
    [
        lambda shop: shop["orders"].distinct("day"),
        lambda shop: shop["orders"].group_by("day").aggregate(n=agg.count()),
        lambda shop: shop["orders"].with_columns(c=col("day")).distinct("c"),
        lambda shop: shop["orders"].take(1, "day"),
        lambda shop: shop["orders"].join(shop["orders"], "day"),
        lambda shop: shop["orders"].join(shop["lines"], {"day": "o"}),
        lambda shop: shop["orders"].select("day").intersect(shop["orders"].select("day")),
        lambda shop: shop["orders"].concat(shop["orders"].limit_rows(1)),
        lambda shop: shop["towns"].join(shop["customers"], "town", how="left"),
    ],
)
def test_what_mixes_people_is_refused(shop, mix):
    with pytest.raises(QueryError, match="limit_rows"):
        mix(shop)


def test_limit_rows_lets_people_mix(shop, noise_off):
    cut = shop["lines"].limit_rows(3)
    assert (cut.stability, cut.noisy_count(**ONE), cut.distinct("price").noisy_count(**ONE)) == (3, 4, 2)


def test_distinct_people_and_values(shop, noise_off):
    orders = shop["orders"]
    people = orders.noisy_count_distinct("c", **ONE)
    assert (people, people.max_rows, people.interval()) == (2, None, (-1, 5))
    assert orders.noisy_count_distinct("day", **ONE) == 2
    assert orders.group_by("day", keys=[5, 6]).noisy_count_distinct("c", **ONE)["count_distinct"].to_pylist() == [2, 1]
    assert orders.group_by("o", keys=[2]).noisy_count_distinct("day", max_rows=1, **ONE)[
        "count_distinct"
    ].to_pylist() == [1]


@pytest.mark.parametrize("name", [int, str, lambda i: uuid.UUID(int=i).bytes, lambda i: i * 10**15])
def test_units_of_each_type(name, noise_off):
    t = PrivateTable({"u": [name(1), name(1), name(2), None]}, epsilon=1, unit="u", missing_unit="drop")
    assert t.noisy_count(max_rows=1, **ONE) == 2


def test_a_failed_opening_leaves_the_database_as_it_was(shop):
    for error, data, options in [
        (DataError, {"day": [5]}, {"unit": Via("day", "orders", "day")}),  # not unique
        (DataError, {"o": [9]}, {"unit": Via("o", "orders", "o")}),  # no such order
        (DataError, {"c": [1]}, {"unit": "c"}),  # another type of person
        (DataError, {"c": ["ann"]}, {}),  # another kind of person
        (QueryError, {"town": [1]}, {"unit": Via("town", "towns", "town")}),
        (QueryError, {"c": ["ann"]}, {"unit": "c", "rows_per_unit": 2}),
    ]:
        with pytest.raises(error):
            shop.add_private("more", data, **options)
    assert "more" not in shop
    assert shop.add_private("more", {"c": ["ann"]}, unit="c").schema.names == ["c"]


def test_a_tables_sql_sees_no_other_private_table(shop):
    with pytest.raises(QueryError, match="lines"):
        shop["orders"].allocate(epsilon=0.1).sql("SELECT COUNT(*) FROM lines", epsilon=5)


@pytest.fixture(scope="module")
def skewed():
    generator = np.random.default_rng(0)
    activity = generator.lognormal(0, 1.3, 20_000)
    size = 200_000
    return pa.table({
        "u": generator.choice(len(activity), size, p=activity / activity.sum()),
        "k": generator.integers(0, 5, size),
        "x": generator.lognormal(3, 1, size) * generator.choice([1, 1, 1, -0.1], size),
    })  # fmt: skip


@pytest.mark.parametrize("cost", [{"epsilon": 1}, {"rho": 0.5}], ids=str)
def test_defaults_land_near_the_truth_on_skewed_data(skewed, seeded, cost):
    t, x = PrivateTable(skewed, rho=1000, unit="u"), skewed["x"].to_numpy()
    answers = [(t.noisy_count(**cost), t.noisy_sum("x", **cost), t.noisy_average("x", **cost)) for _ in range(10)]
    errors = np.abs(np.array(answers) / [len(x), x.sum(), x.mean()] - 1)
    assert (np.median(errors, axis=0) < [0.01, 0.02, 0.02]).all()
    assert all(count.max_rows > 50 and count.clipped < 0.05 for count, _, _ in answers)
    assert all("too few to see" in str(total) and not total.reason for _, total, _ in answers)


def test_with_too_few_people_a_count_has_no_upper_end_and_says_why(seeded):
    t = PrivateTable({"u": [1, 2, 3] * 100}, epsilon=100, unit="u")
    answers = [t.noisy_count(epsilon=0.5) for _ in range(40)]
    fallen = [answer for answer in answers if answer.reason]
    assert len(fallen) > 30 and all("give max_rows" in answer.reason for answer in fallen)
    assert all(one.interval()[1] == np.inf and one.max_rows is None and one.clipped is None for one in fallen)


def test_max_total_bounds_each_persons_sum_over_all_groups(noise_off):
    rows = {"u": [1, 1, 1, 2, 3], "k": [0, 0, 1, 0, 1], "x": [50, -20, -10, 4, 100]}
    t = PrivateTable(rows, epsilon=100, unit="u", keys={"k": [0, 1]})
    assert t.noisy_sum("x", max_total=20, epsilon=1) == pytest.approx(20 + 4 + 20)
    assert t.noisy_sum("x", (0, 10), max_total=7.5, epsilon=1) == pytest.approx(7.5 + 4 + 7.5)
    release = t.sql("SELECT k, SUM(x) AS s, COUNT(*) AS n FROM t GROUP BY k", max_total=20, epsilon=1)
    assert release["s"].to_pylist() == pytest.approx([15 + 4, -5 + 20]) and release["n"].to_pylist() == [3, 2]
    assert list(release.clipped) == ["n"]


def test_max_total_gives_a_margin_that_is_known_in_advance(seeded):
    t = PrivateTable({"u": [1], "x": [1]}, epsilon=100, unit="u")
    [margin] = t.explain(s=agg.sum("x"), max_total=500, epsilon=1).margins
    total = t.noisy_sum("x", max_total=500, within=margin.size * 1.0001)
    assert margin.size == pytest.approx(500 * np.log(20)) and total.cost.epsilon == pytest.approx(1, rel=1e-3)
    assert total.interval()[1] - total == pytest.approx(margin.size, rel=1e-3) and total.clipped is None


def test_a_max_total_that_cannot_apply_is_refused_for_free():
    people, rows = (PrivateTable({"u": [1], "x": [1]}, epsilon=1, unit=unit) for unit in ("u", None))
    for bad in 0, -1, np.nan, np.inf, 1e30, True, "5":
        with pytest.raises(QueryError, match="max_total"):
            people.noisy_sum("x", max_total=bad, epsilon=1)
    for ask in (
        lambda: rows.noisy_sum("x", max_total=5, epsilon=1),
        lambda: rows.sql("SELECT SUM(x) FROM t", max_total=5, epsilon=1),
        lambda: people.noisy_average("x", max_total=5, epsilon=1),
        lambda: people.sql("SELECT COUNT(*) FROM t", max_total=5, epsilon=1),
        lambda: people.noisy_bounds("x", max_total=5, epsilon=1),
    ):
        with pytest.raises(QueryError, match="max_total"):
            ask()
    assert people.budget.spent.epsilon == rows.budget.spent.epsilon == 0


@pytest.mark.parametrize("units", [[1.1, 1.10], [2.0**53, None], np.float32([2**24, 2**24 + 1])])
def test_a_unit_that_may_have_merged_people_is_refused(units):
    with pytest.raises(DataError, match="two people"):
        PrivateTable({"u": units}, epsilon=1, unit="u", missing_unit="drop")
