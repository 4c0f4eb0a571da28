import numpy as np
import pytest

from pinqpy import PrivateTable, QueryError, col

AGES = {"age": list(range(100)) * 10}


def older(age):
    return col("age") >= age


@pytest.mark.parametrize(("threshold", "first"), [(1, 90), (100, 90), (100.5, 70), (500, 50), (901, None), (-5, 90)])
def test_it_finds_the_first_sum_to_reach_the_threshold(noise_off, threshold, first):
    table = PrivateTable(AGES, epsilon=1)
    assert table.noisy_above_threshold([90, 70, 50, 10], older, threshold, epsilon=0.25) == first
    assert table.budget.spent.epsilon == 0.25


@pytest.mark.parametrize(
    ("bounds", "total"), [((0, 2), 3), ((-4, 2), 0), ((-2, -1), -4), ((-8, 0), -3), ((1, 2), 4), ((0, 0), 0)]
)
def test_scores_are_clamped_and_null_adds_nothing(noise_off, bounds, total):
    table = PrivateTable({"x": [-3.0, 1.0, np.inf, None, np.nan]}, epsilon=2)
    assert table.noisy_above_threshold(["x"], col, total, bounds, epsilon=1) == "x"
    assert table.noisy_above_threshold(["x"], col, total + 0.01, bounds, epsilon=1) is None


def test_each_score_is_clamped_to_its_own_bounds(noise_off):
    data = {"a": [1000, None, np.nan], "b": [-9, -9, 0], "c": [True] * 3, "wide": [-50] * 3}
    table = PrivateTable(data, epsilon=9, bounds={"a": (0, 1), "b": (-2, -1), "wide": (-1000, 1000)})
    for name, total in ("a", 1), ("b", -5), ("c", 3):
        assert table.noisy_above_threshold([name, "wide"], col, total - 0.01, epsilon=1) == name
        assert table.noisy_above_threshold([name, "wide"], col, total + 0.01, epsilon=1) is None


@pytest.mark.parametrize("budget", [{"epsilon": 1}, {"epsilon": 1, "delta": 1e-6}, {"rho": 0.5}])
@pytest.mark.parametrize("unit", [None, "person"])
def test_with_noise_under_each_budget(seeded, budget, unit):
    table = PrivateTable(
        {"age": list(range(100)) * 100, "person": np.arange(10_000) // 2}, unit=unit, rows_per_unit=1, **budget
    )
    assert table.noisy_above_threshold(range(90, 0, -10), older, 3_500, **budget) == 60
    assert table.budget.remaining.epsilon == 0


@pytest.mark.parametrize("cost", [{"epsilon": 1}, {"rho": 0.5}])
@pytest.mark.parametrize(("bounds", "k"), [((0, 5), 1), ((-5, 0), 1), ((-5, 5), 2)])
@pytest.mark.parametrize("person", ["row", "rows", "twice", "unit"])
def test_the_noise_hides_a_hostile_person_and_no_more(replay, cost, bounds, k, person):
    def ask(added):
        data = {"x": [1.0] * 5 + [1e9] * added, "id": [1, 2, 3, 4, 5] + [6] * added}
        declared = {"rows": {"rows_per_unit": 3}, "unit": {"unit": "id"}}.get(person, {})
        table = PrivateTable(data, **cost, **declared)
        table, cap = table.concat(table) if person == "twice" else table, {"max_rows": 2} if person == "unit" else {}
        return replay(lambda: table.noisy_above_threshold([1, -1], lambda s: s * col("x"), 99, bounds, **cost, **cap))

    (value_noise, without), (threshold_noise, _) = ask(0)
    (same_noise, with_person), _ = ask({"rows": 3, "unit": 8}.get(person, 1))
    moves = (with_person - without).astype(object)
    assert same_noise == value_noise
    assert (min(moves) * max(moves) >= 0) == (k == 1)
    loss = max(abs(moves)) * (1 / threshold_noise.scale + k / value_noise.scale)
    assert 0.999 < loss <= 1


@pytest.mark.parametrize(
    ("candidates", "score", "threshold", "options", "message"),
    [
        ([], older, 1, {}, "number of scores"),
        ([1], older, float("nan"), {}, "threshold must be a finite number"),
        ([1], older, "10", {}, "threshold must be a finite number"),
        (["age"], col, 1, {}, "needs bounds"),
        (["age"], col, 1, {"bounds": (2, 1)}, "reversed"),
        (["aeg"], col, 1, {"bounds": (0, 1)}, "Did you mean 'age'"),
        ([1], older, 1, {"max_rows": 2}, "table with a unit"),
    ],
)
def test_bad_requests_cost_nothing(candidates, score, threshold, options, message):
    table = PrivateTable(AGES, epsilon=1)
    with pytest.raises(QueryError, match=message):
        table.noisy_above_threshold(candidates, score, threshold, epsilon=1, **options)
    assert table.budget.spent.epsilon == 0


def test_numpy_integers_bound_a_person_as_plain_ones_do(replay):
    def noises(two):
        table = PrivateTable({"x": [0.5], "id": [1]}, rho=3, unit="id", bounds={"x": (0, 1)})
        calls = replay(lambda: table.noisy_above_threshold(["x"], col, 1, rho=1, max_rows=two))
        calls += replay(lambda: table.noisy_sum("x", rho=1, max_rows=two))
        calls += replay(lambda: table.limit_rows(two).noisy_sum("x", rho=1))
        return [noise for noise, _ in calls]

    assert noises(np.int64(2)) == noises(2)
