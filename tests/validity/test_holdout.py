import copy
import math
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from examples import holdout as example
from pinqpy import BudgetExceeded, Database, PrivateTable, QueryError, col, create_ledger, public
from pinqpy.expressions.tree import Column
from pinqpy.plan.queries import CheckHoldout, Scores
from pinqpy.privacy.noise import Gaussian
from pinqpy.validity import ReusableHoldout

HOLDOUT = {"near": [0.52] * 100, "high": [0.9] * 100, "low": [0.1] * 100, "holes": [1.0, None] * 50}
TRAINING = {"near": [0.4, 0.6], "high": [0.0, 0.0], "low": [1.0, 7.0], "holes": [None, 0.2]}
BOUNDS = dict.fromkeys(HOLDOUT, (0, 1))


def opened(**options):
    table = PrivateTable(HOLDOUT, epsilon=2, bounds=BOUNDS)
    return table, ReusableHoldout(table, public(TRAINING), **{"epsilon": 1, "threshold": 0.05} | options)


def test_near_averages_come_from_training_and_far_ones_from_the_holdout(noise_off):
    _, holdout = opened()
    averages = holdout.averages(["near", "high", "low", "holes", col("near") > 2])
    assert averages == pytest.approx([0.5, 0.9, 0.1, 0.5, 0])
    assert [average.overfit for average in averages] == [False, True, True, True, False]
    assert (holdout.rows, holdout.overfits_left) == (100, 7)


def test_the_threshold_is_a_share_of_the_bounds(noise_off):
    _, holdout = opened()
    assert holdout.average(col("near") * 100, (0, 100)) == pytest.approx(50)
    assert holdout.average(col("near") * 100, (35, 65)) == pytest.approx(52)
    constant = holdout.average("near", (3, 3))
    assert (constant, constant.interval(), constant.overfit) == (3, (3, 3), False)


def test_one_charge_pays_until_the_overfits_are_used_up(noise_off):
    table, holdout = opened(overfits=np.int64(2))
    first, near, last, beyond = holdout.averages(["high", "near", "low", "near"])
    assert [first, near, last] == pytest.approx([0.9, 0.5, 0.1])
    assert "all the overfits" not in str(last)
    assert math.isnan(beyond) and beyond.interval() == (0, 1) and "all the overfits" in beyond.reason
    with pytest.raises(BudgetExceeded, match="all the overfits"):
        holdout.average("near")
    [record] = table.budget.history()
    assert (record.cost.epsilon, table.budget.spent.epsilon, holdout.overfits_left) == (1, 1, 0)
    assert "reusable holdout, for 2 overfits" in record.query


@pytest.mark.parametrize("cost", [{"epsilon": 1}, {"rho": 0.5}])
@pytest.mark.parametrize("person", ["row", "rows", "twice", "unit"])
def test_all_the_noise_together_hides_a_hostile_person_and_no_more(replay, cost, person):
    def ask(added):
        data = {"x": [1.0] * 16 + [1e9] * added, "id": [*range(16)] + [99] * added}
        declared = {"rows": {"rows_per_unit": 3}, "unit": {"unit": "id"}}.get(person, {})
        table = PrivateTable(data, **cost, **declared)
        table, cap = table.concat(table) if person == "twice" else table, {"max_rows": 2} if person == "unit" else {}

        def session():  # the bar comes from the noisy count, so it is the same on both sides: here, next to 0
            holdout = ReusableHoldout(table, public({"x": [0.25]}), overfits=3, threshold=1e-12, **cost, **cap)
            assert all(holdout.average(score, (0, 1)).overfit for score in ("x", 1 - col("x"), "x"))

        return replay(session)

    def loss(noise, move):
        return move**2 / (2 * noise.variance) if isinstance(noise, Gaussian) else move / noise.scale

    without, with_person = ask(0), ask({"rows": 3, "unit": 8}.get(person, 1))
    assert [noise for noise, _ in without] == [noise for noise, _ in with_person]
    moves = [(noise, abs(int(b[0]) - int(a[0]))) for (noise, a), (_, b) in zip(without, with_person, strict=True)]
    count, *rounds = moves
    total = loss(*count)
    for (value_noise, move), (threshold_noise, _), answer in zip(rounds[::3], rounds[1::3], rounds[2::3], strict=True):
        epsilon = loss(threshold_noise, move) + loss(value_noise, 2 * move)
        total += (epsilon**2 / 2 if "rho" in cost else epsilon) + loss(*answer)
    assert 0.999 < total / next(iter(cost.values())) <= 1


@pytest.mark.parametrize("budget", [{"epsilon": 1}, {"epsilon": 1, "delta": 1e-6}, {"rho": 0.1}])
def test_intervals_hold_the_exact_averages(seeded, budget):
    x = np.random.default_rng(0).random(2_000)
    shifts, covered, overfits = np.linspace(-0.06, 0.06, 8), [], []
    data = {f"s{i}": x < 0.5 + shift for i, shift in enumerate(shifts)}
    for _ in range(12):
        holdout = ReusableHoldout(
            PrivateTable(data, **budget), public(dict.fromkeys(data, x < 0.5)), threshold=0.03, **budget
        )
        for average, column in zip(holdout.averages(data), data.values(), strict=True):
            low, high = average.interval(0.9)
            covered.append(low <= column.mean() <= high and high - low < 0.7)
            overfits.append(average.overfit)
    assert np.mean(covered) >= 0.9
    assert 0.2 < np.mean(overfits) < 0.8


def test_with_a_unit_it_finds_max_rows_once(seeded):
    data = {"id": np.arange(30_000) // 3, "x": np.arange(30_000) % 4 == 0}
    table = PrivateTable(data, epsilon=2, unit="id")
    holdout = ReusableHoldout(table, public({"x": [True]}), epsilon=2)
    assert "Chose max_rows" in repr(holdout)
    average = holdout.average("x")
    assert average == pytest.approx(0.25, abs=0.02)
    assert average.max_rows >= 2 and average.reason is None


def test_an_empty_holdout_answers_within_bounds(seeded):
    table = PrivateTable(HOLDOUT, epsilon=1, bounds=BOUNDS).where(col("near") > 0.99)
    average = ReusableHoldout(table, public(TRAINING), epsilon=1).average("holes", (0, 1))
    assert 0 <= average <= 1
    assert average.interval() == (0, 1)
    assert "Too few rows" in average.reason


def test_a_plain_holdout_is_fooled_and_ours_is_not(seeded):
    random = np.random.default_rng(0)
    tables = [example.draw(random, rows=2_000, features=1_000) for _ in range(3)]
    plain, reusable = (reported for *_, reported, _ in example.compare(*tables, sizes=[100]))
    assert plain > 0.56
    assert abs(reusable - 0.5) < 0.04


@pytest.mark.parametrize(
    ("training", "options", "message"),
    [
        (TRAINING, {"overfits": 0}, "overfits must be a whole number"),
        (TRAINING, {"threshold": 4}, "above 0 and below 1"),
        (TRAINING, {"treshold": 0.1}, "no option treshold"),
        (TRAINING, {"epsilon": None}, "how much privacy"),
        ({"near": np.zeros(0)}, {}, "no rows"),
        ({"other": [1]}, {}, "none of the holdout's columns"),
        (None, {}, "training must be public"),
    ],
)
def test_a_bad_opening_costs_nothing(training, options, message):
    table = PrivateTable(HOLDOUT, epsilon=1)
    with pytest.raises(QueryError, match=message):
        ReusableHoldout(table, table if training is None else public(training), **{"epsilon": 1} | options)
    assert table.budget.spent.epsilon == 0


def test_a_bad_score_uses_no_overfit(noise_off):
    table = PrivateTable(HOLDOUT, epsilon=1)
    holdout = ReusableHoldout(table, public({"high": [0.0], "low": ["text"]}), epsilon=1, overfits=1)
    for scores, bounds, message in [
        (["high"], None, "needs bounds"),
        (["high", "near"], (0, 1), "In the training table"),
        (["high", "low"], (0, 1), "In the training table"),
        ([], None, "number of scores"),
        ("high", (0, 1), "list of scores"),
    ]:
        with pytest.raises(QueryError, match=message):
            holdout.averages(scores, bounds)
    assert holdout.average("high", (0, 1)).overfit


def test_caps_count_and_a_refusal_leaves_no_session():
    table = PrivateTable(HOLDOUT, epsilon=2)
    with pytest.raises(BudgetExceeded):
        ReusableHoldout(table.allocate(epsilon=0.5), public(TRAINING), epsilon=1)
    assert not table._curator.catalog.sessions._kept


def test_training_may_be_a_public_table_of_the_database(noise_off):
    database = Database(epsilon=1)
    database.add_public("training", TRAINING)
    holdout = ReusableHoldout(database.add_private("t", HOLDOUT, bounds=BOUNDS), database["training"], epsilon=1)
    assert holdout.average("near") == pytest.approx(0.5)


def test_a_session_serves_its_holder_alone():
    table, holdout = opened()
    gate, request = table._curator, CheckHoldout(holdout._session, Scores((Column("near"),), None))
    assert gate.resume(request).cost.epsilon == 0
    copied = replace(gate.catalog, sessions=pickle.loads(pickle.dumps(gate.catalog.sessions)))
    for other in replace(gate, holder="other"), replace(gate, catalog=copied), opened()[0]._curator:
        with pytest.raises(QueryError, match="not open here"):
            other.resume(request)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_it_cannot_be_duplicated(duplicate):
    with pytest.raises(QueryError, match="cannot be pickled or copied"):
        duplicate(opened()[1])


FORK = """
import os, sys
from pinqpy import PrivateTable, QueryError, public
from pinqpy.validity import ReusableHoldout
holdout = ReusableHoldout(PrivateTable({"x": [True]}, epsilon=1, ledger=sys.argv[1]), public({"x": [True]}), epsilon=1)
if child := os.fork():
    os.waitpid(child, 0)
try:
    print(0 <= holdout.average("x") <= 1, flush=True)
except QueryError as error:
    print(error, flush=True)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_a_forked_child_is_refused_even_with_a_ledger_file(tmp_path):
    create_ledger(tmp_path / "t.ledger", epsilon=1)
    run = subprocess.run(
        [sys.executable, "-c", FORK, tmp_path / "t.ledger"], capture_output=True, text=True, timeout=60
    )
    child, parent = run.stdout.splitlines()
    assert "only the process that paid" in child
    assert parent == "True"
