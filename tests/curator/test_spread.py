"""Under ρ, a person is bounded by the Euclidean length of their rows by group."""

import numpy as np
import pytest

from harness.noiseless import switch_noise_off
from harness.replay import replay
from pinqpy import PrivateTable, agg

pytestmark = pytest.mark.usefixtures("seeded")

QUESTIONS = {
    "count": {"n": agg.count()},
    "moments": {"n": agg.count(), "v": agg.variance("x", (0, 9))},
    "two columns": {"a": agg.sum("x", (0, 9)), "b": agg.average("u", (0, 9))},
    "bounds to find": {"s": agg.sum("x")},
    "a median too": {"n": agg.count(), "m": agg.median("x", (0, 9))},
}


def groups(people, keys, values=9):
    table = PrivateTable({"u": people, "k": keys, "x": np.broadcast_to(values, len(keys))}, rho=1e6, unit="u")
    return table.group_by("k", keys=range(40))


def loss_of_adding(rows_by_group, question, **options):
    people, keys = np.arange(4000) // 2, np.arange(4000) % 40
    own = np.repeat(np.arange(len(rows_by_group)), rows_by_group)
    tables = groups(people, keys), groups(np.append(people, np.full(len(own), 9999)), np.append(keys, own))
    answer, [loss] = replay(lambda table: table.noisy_aggregate(QUESTIONS[question], **options), *tables)
    return loss.spent(answer.cost)


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("cost", [{"rho": 0.5}, {"epsilon": 1}], ids=str)
@pytest.mark.parametrize("max_rows", [None, 9])
def test_a_person_in_many_groups_takes_no_more_than_the_cost(question, cost, max_rows):
    for rows_by_group in [1] * 40, [5] * 40, [9, 1], [300, 1, 1, 70]:
        assert loss_of_adding(rows_by_group, question, **cost, max_rows=max_rows) <= 1 + 1e-9


@pytest.mark.parametrize("rows_by_group", [[1] * 25, [3, 4], [30, 40]])
def test_and_can_take_all_of_it(rows_by_group):
    assert loss_of_adding(rows_by_group, "count", rho=0.5, max_rows=5) == pytest.approx(1, abs=1e-6)


def test_weights_follow_the_length_across_slices_and_parts(monkeypatch):
    switch_noise_off(monkeypatch)
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 100)
    monkeypatch.setattr("pinqpy.engine.lengths._PART", 7)
    random = np.random.default_rng(0)
    people, keys = random.zipf(1.5, 3000) % 300, random.integers(0, 45, 3000)
    rows = np.zeros((300, 45))
    np.add.at(rows, (people, keys), 1)
    weights = 4 / np.maximum(np.ceil(np.linalg.norm(rows[:, :40], axis=1)), 4)
    release = groups(people, keys, 1.0).noisy_sum("x", (0, 1), rho=1, max_rows=4)
    assert release["sum"].to_numpy() == pytest.approx(weights @ rows[:, :40])
