import pickle

import numpy as np
import pytest

from pinqpy import Database, PrivateTable, QueryError, col, public
from pinqpy.validity import ReusableHoldout, population_average, sample_size
from pinqpy.validity.population import Transfer


def coins(rows, seed=0):
    return {"x": np.random.default_rng(seed).random(rows) < 0.3}


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 2])
def test_the_pure_widening_covers_the_worst_that_two_steps_can_do(epsilon):
    p = np.linspace(0, 1, 10_001)
    worst = np.max(p * np.exp(2 * epsilon) / (p * np.exp(2 * epsilon) + 1 - p) - p)
    widening, miss = Transfer.of({"epsilon": epsilon}, 0.95)
    assert widening - miss / 0.05 == pytest.approx(worst, rel=1e-6)
    assert widening < np.expm1(2 * epsilon)


def test_with_delta_the_widening_is_the_published_one():
    widening, beta = Transfer.of({"epsilon": 0.02, "delta": 1e-6}, 0.95)
    epsilon, delta, c = 0.04, (1 + np.exp(0.02)) * 1e-6, beta / 0.025
    assert widening == pytest.approx(np.expm1(epsilon) + c + 2 * delta / 0.025)


@pytest.mark.parametrize("budget", [{"rho": 1e-4}, {"rho": 1e-4, "delta": 1e-7}])
def test_under_rho_the_widening_is_that_of_one_of_its_guarantees(budget):
    zcdp = Database(**budget).budget
    pairs = [zcdp.guarantee(delta) for delta in np.geomspace(2e-7, 1e-3, 25)]
    least = min(Transfer.of({"epsilon": e, "delta": delta}, 0.95).widening for e, delta in pairs)
    assert Transfer.of(budget, 0.95).widening == pytest.approx(least, rel=0.03)


def test_it_holds_for_a_question_built_to_overfit_where_the_plain_interval_fails(seeded):
    """Nearly the whole budget goes into guessing each person's coin."""
    people, random = 20_000, np.random.default_rng(0)
    data = {"id": np.arange(people), "heads": random.random(people) < 0.5}
    table = PrivateTable(data, epsilon=0.4)
    noisy = table.where(col("heads")).group_by("id", keys=range(people)).noisy_count(epsilon=0.35).to_arrow()
    guessed = np.flatnonzero(noisy["count"].to_numpy() > 0).tolist()
    average = population_average(table, col("id").is_in(guessed) == col("heads"), epsilon=0.05)
    assert average.interval()[0] > 0.55
    assert 0.3 < average.population_interval()[0] <= 0.5


@pytest.mark.parametrize("budget", [{"epsilon": 0.05}, {"epsilon": 0.02, "delta": 1e-6}, {"rho": 5e-5}])
def test_a_small_budget_gives_a_useful_interval(seeded, budget):
    table = PrivateTable(coins(50_000), **budget)
    average = population_average(table, "x", **{name: budget[name] / 2 for name in budget if name != "delta"})
    (low, high), (sample_low, sample_high) = (interval := average.population_interval()), average.interval()
    assert 0.2 < low < sample_low < sample_high < high < 0.4
    assert low < 0.3 < high and not interval.vacuous


@pytest.mark.parametrize("budget", [{"epsilon": 5}, {"epsilon": 1, "delta": 1e-6}, {"rho": 1e9}])
def test_a_large_budget_is_vacuous_even_under_a_small_cap(budget):
    table = PrivateTable(coins(10_000), **budget).allocate(epsilon=0.05)
    interval = population_average(table, "x", epsilon=0.05).population_interval()
    assert interval == (0, 1) and interval.vacuous and "vacuous" in str(interval)


def test_an_average_is_public_and_travels_without_its_table():
    table = PrivateTable(coins(10_000), epsilon=0.1)
    holdout = ReusableHoldout(table, public(coins(100)), epsilon=0.05)
    for average in population_average(table, "x", epsilon=0.05), holdout.average("x"):
        assert pickle.loads(pickle.dumps(average)).population_interval() == average.population_interval()


def test_people_count_once_and_null_scores_zero(noise_off):
    table = PrivateTable({"id": [1, 1, 1, 1, 2], "x": [8, 8, 8, None, 2]}, epsilon=1, unit="id", bounds={"x": (0, 8)})
    assert population_average(table, "x", epsilon=1) == pytest.approx(4)


def test_a_holdout_gives_population_intervals_that_widen_slowly(seeded):
    table = PrivateTable(coins(200_000), epsilon=0.05)
    averages = ReusableHoldout(table, public(coins(10_000, seed=1)), overfits=2, epsilon=0.05).averages(["x"] * 300)
    first, last = averages[0].population_interval(), averages[-1].population_interval()
    assert 0.1 < last[0] < first[0] < 0.3 < first[1] < last[1] < 0.5


@pytest.mark.parametrize(
    ("opening", "change", "message"),
    [
        ({"rows_per_unit": 2}, lambda table: table, "each person once"),
        ({}, lambda table: table.concat(table), "only by where and select"),
        ({}, lambda table: table.partition("x", [True])[True], "only by where and select"),
        ({"delta": 1e-6}, lambda table: table.where(col("x")), "ε alone"),
        ({}, lambda table: table.select(x=col("x").cast("double") / col("x").cast("double")), "needs bounds"),
        ({}, lambda table: coins(5), "Expected a PrivateTable"),
    ],
)
def test_what_the_theorem_does_not_cover_is_refused_for_free(opening, change, message):
    table = PrivateTable(coins(10), epsilon=1, **opening)
    with pytest.raises(QueryError, match=message):
        population_average(change(table), "x", epsilon=1)
    assert table.budget.spent.epsilon == 0


def test_text_is_no_score():
    table = PrivateTable({"x": ["yes", "no"]}, epsilon=1)
    with pytest.raises(QueryError, match="must be a number"):
        population_average(table, "x", (0, 1), epsilon=1)
    assert table.budget.spent.epsilon == 0


@pytest.mark.parametrize(("queries", "margin"), [(1, 0.1), (8, 0.3), (1_000, 0.1), (100, 0.05)])
def test_the_sample_size_gives_the_margin_with_little_to_spare(seeded, queries, margin):
    size = sample_size(queries, margin)
    table = PrivateTable({"x": np.ones(size.rows, bool)}, **size.budget)  # an average at a bound has the widest margin
    average = population_average(table, "x", **{name: total / queries for name, total in size.budget.items()})
    assert 0.75 * margin < average - average.population_interval()[0] <= margin


def test_the_sample_size_says_when_splitting_is_as_good():
    few, many = sample_size(10, 0.1), sample_size(100_000, 0.1)
    assert few.vacuous and "Vacuous" in str(few) and few.split_rows == 3_000
    assert not many.vacuous and many.rows < many.split_rows / 10


@pytest.mark.parametrize("arguments", [(0, 0.1), (2.5, 0.1), (5, 0), (5, 5), (5, 0.1, 95)])
def test_bad_sample_size_requests(arguments):
    with pytest.raises(QueryError):
        sample_size(*arguments)
