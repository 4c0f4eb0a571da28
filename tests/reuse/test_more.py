"""New answers that build on earlier ones."""

import numpy as np
import pytest

from harness.replay import replay
from pinqpy import PrivateTable, agg, col
from pinqpy.estimate.answers import Amount

GROUPS = 4_000


def cells(**budget):
    """Each group has 100 rows of 3 and 7."""
    keys = np.arange(GROUPS).repeat(100)
    rows = {"k": keys, "x": np.tile([3.0, 7.0], len(keys) // 2)}
    return PrivateTable(rows, **budget, reuse=True, keys={"k": range(GROUPS)}, bounds={"x": (0, 10)}).group_by("k")


def error_and_coverage(release, exact):
    _, values, lows, highs = map(np.array, release.intervals().columns)
    return np.sqrt(np.mean((values - exact) ** 2)), np.mean((lows <= exact) & (exact <= highs)), np.mean(highs - lows)


@pytest.mark.parametrize(
    ("asked", "exact"), [(agg.count(), 100), (agg.sum("x"), 500), (agg.average("x"), 5), (agg.variance("x"), 4.0404)]
)
def test_under_rho_more_costs_the_difference_and_is_as_accurate_as_asking_once(seeded, asked, exact):
    groups = cells(rho=1)
    answers = [groups.noisy_aggregate(y=asked, rho=rho) for rho in (0.04, 0.06, 0.07, 0.1)]
    assert [answer.cost.rho for answer in answers] == pytest.approx([0.04, 0.02, 0.01, 0.03])
    assert groups.explain(y=asked, rho=0.25).cost.rho == pytest.approx(0.15)
    error, coverage, width = error_and_coverage(answers[-1], exact)
    once = error_and_coverage(cells(rho=1).noisy_aggregate(y=asked, rho=0.1), exact)
    assert error == pytest.approx(once[0], rel=0.06)
    assert width <= once[2] * 1.06 + 2 * (exact == 100)  # a count's margin is rounded up
    assert coverage > 0.94


def test_a_count_of_people_needs_no_bound_to_be_topped_up(opened):
    t = opened(unit="who", rho=9)["t"]
    assert [t.noisy_count_distinct("who", rho=rho).cost.rho for rho in (1, 3)] == [1, 2]


def test_under_epsilon_earlier_answers_sharpen_the_new_one(seeded):
    groups = cells(epsilon=1)
    answers = [groups.noisy_count(epsilon=epsilon) for epsilon in (0.18, 0.19, 0.2)]
    assert [answer.cost.epsilon for answer in answers] == [0.18, 0.19, 0.2]
    error, coverage, _ = error_and_coverage(answers[-1], 100)
    assert error == pytest.approx((2 / (0.18**2 + 0.19**2 + 0.2**2)) ** 0.5, rel=0.06)
    assert coverage > 0.94


def test_rows_that_each_opening_chooses_anew_are_not_pooled(opened):
    def cost(rho):
        return opened(unit="who", rho=9)["t"].limit_rows(2).noisy_sum("age", rho=rho).cost.rho

    assert [cost(1), cost(1), cost(2)] == [1, 0, 2]


@pytest.mark.parametrize("unit", [None, "who"])
def test_a_total_within_a_margin_comes_from_its_cells_with_the_rows_outside_them(opened, sales, unit, seeded):
    strays = sales.set_column(1, "shop", [np.where(sales["age"].to_numpy() < 10, "other", sales["shop"].to_numpy())])
    with pytest.warns(match="outside its declared keys"):
        t, bound = opened(strays, unit)["t"], {"max_rows": 20} if unit else {}
    assert len(t.group_by("shop").noisy_count(epsilon=10 if unit else 1, **bound)) == 6
    total = t.noisy_count(within=20, **bound)
    low, high = total.interval()
    assert (total.cost, total.given is None) == (Amount(), False)
    assert low <= len(sales) <= high <= low + 40
    assert t.noisy_count(within=(high - low) / 2 - 0.5, **bound).cost.epsilon


def test_cells_give_a_coarser_table_only_over_keys_that_every_row_has(opened, sales, seeded):
    t = opened()["t"].with_columns(old=col("age") > 50)
    t.group_by("shop", "old").noisy_sum("age", epsilon=5)
    shops = t.group_by("shop", keys=["c", "a"]).noisy_sum("age", within=200)
    exact = sales.to_pandas().groupby("shop")["age"].sum()[["c", "a"]]
    assert shops.cost == Amount()
    assert shops["sum"].to_pylist() == pytest.approx(list(exact), abs=200)
    assert t.group_by("old").noisy_sum("age", within=5_000).cost.epsilon  # a row may be in no listed shop


def test_cells_whose_people_have_other_weights_give_no_total(opened):
    t = opened(unit="who", rho=9)["t"]
    t.group_by("shop").noisy_count(rho=1, max_rows=2)
    assert t.noisy_count(within=500, max_rows=2).cost.rho


def measured(table):
    return [own.asked for own in table.budget.history()[-1].measurements]


def test_keys_that_were_paid_for_serve_later_queries_up_to_their_cost(opened):
    towns = opened(unit="who")["t"].group_by("town")
    assert towns.noisy_count(epsilon=1, max_rows=9).cost.delta
    assert towns.noisy_keys(epsilon=1).cost == Amount()
    later = towns.noisy_sum("age", epsilon=1, max_rows=9)
    assert (later.cost, later["town"].to_pylist()) == (Amount(1), ["x", "y", "z"])
    assert measured(towns._table) == ["sum of age"]
    assert "Selected keys privately" in later.notes[0]
    assert [step.cost.epsilon for step in towns.explain(a=agg.average("age"), epsilon=1, max_rows=9).steps] == [1]
    assert towns.noisy_average("age", epsilon=2, max_rows=9).cost.delta
    assert towns._table.where("age > 3").group_by("town").noisy_count(epsilon=1).cost.delta


@pytest.mark.parametrize(
    ("first", "later", "searches"),
    [
        (lambda t: t.noisy_sum("price", epsilon=1), agg.sum("price"), "people by"),
        (
            lambda t: t.group_by("shop").noisy_aggregate(a=agg.average("price"), n=agg.count(), epsilon=1),
            agg.average("price"),
            "people by",
        ),
        (lambda t: t.group_by("shop").noisy_quantiles("price", [0.9], epsilon=1), agg.median("price"), "max_rows"),
    ],
)
def test_bounds_that_were_paid_for_serve_later_queries_up_to_their_cost(opened, first, later, searches, seeded):
    t = opened(unit="who")["t"]
    first(t)
    for epsilon in 1, 2:
        answer = t.group_by("shop").noisy_aggregate(y=later, epsilon=epsilon)
        assert any(searches in asked for asked in measured(t)) == (epsilon == 2)
        assert answer.cost.epsilon == epsilon


def test_a_run_of_queries_that_build_on_each_other_loses_no_more_than_it_paid(sales):
    giant = sales.slice(0, 300).set_column(0, "who", [[-1] * 300])
    tables = [
        PrivateTable(rows, rho=9, delta=1e-3, unit="who", reuse=True, keys={"shop": list("abcdef")})
        for rows in (sales, type(sales).from_batches(sales.to_batches() + giant.to_batches()))
    ]

    def ask(t):
        shops, towns = t.group_by("shop"), t.group_by("town")
        answers = [shops.noisy_count(rho=rho, max_rows=2) for rho in (0.5, 0.5, 1, 2)]
        answers += [
            shops.noisy_sum("price", rho=0.1),
            shops.noisy_aggregate(s=agg.sum("price"), n=agg.count(), rho=0.1),
        ]
        return [answer.to_arrow() for answer in (*answers, towns.noisy_count(rho=0.1), towns.noisy_sum("age", rho=0.1))]

    _, [loss] = replay(ask, *tables)
    spent = tables[0].budget.spent
    assert spent.rho == pytest.approx(2.4)
    assert 0.75 < loss.spent(spent) <= 1


@pytest.mark.parametrize("rho", [0.5, 1])
def test_more_delta_for_the_same_keys_leaves_no_difference_to_pay(opened, rho):
    towns = opened(rho=10, delta=1e-4)["t"].group_by("town")
    towns.noisy_aggregate(n=agg.count(), rho=1, delta=1e-9)
    first = towns.noisy_aggregate(s=agg.sum("age"), rho=1, delta=1e-9)
    towns.noisy_aggregate(n=agg.count(), rho=1, delta=1e-7)
    again = towns.noisy_aggregate(s=agg.sum("age"), rho=rho, delta=1e-8)
    assert (again.cost, again.to_arrow()) == (Amount(), first.to_arrow())
