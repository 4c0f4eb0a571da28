"""No histogram loses more between neighbours than it was charged, and on the worst ones it loses nearly all of it."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from harness.replay import Recorder, replay
from pinqpy import BudgetExceeded, PrivateTable, QueryError, col
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.expressions.tree import Literal
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.mechanisms.histograms.axes import Categories, Edges, Even
from pinqpy.mechanisms.histograms.privtree import PrivTree
from pinqpy.privacy.noise import Laplace
from pinqpy.publish import release_histogram
from pinqpy.publish.job import PublishHistogram

pytestmark = pytest.mark.usefixtures("seeded")

METHODS = ["flat", "tree", "filter", "sample", "partition"]
BINS = {"x": range(1025), "k": ["a", "b"]}


def share_lost(ask, table, neighbour):
    """The file, too, must hold nothing but noisy values."""
    _, [loss] = replay(lambda data: ask(data).to_bytes(), table, neighbour)
    return loss.spent(table.budget.history()[-1].cost)


def pair(crowd, extra, **options):
    """Some people with a row each in the first cell, and the same with one more, whose rows are at `extra`."""
    columns = {"u": [*range(crowd), *[-1] * len(extra)], "x": [0] * crowd + extra, "k": ["a"] * (crowd + len(extra))}
    return [PrivateTable({name: values[:end] for name, values in columns.items()}, **options) for end in (crowd, None)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cost", [{"epsilon": 0.5}, {"rho": 0.125}], ids=str)
@pytest.mark.parametrize("person", ["row", "three rows", "doubled", "unit"])
def test_the_worst_neighbour_loses_the_whole_cost_and_no_more(method, cost, person):
    options, extra, more = {
        "row": ({}, [0], {}),
        "three rows": ({"rows_per_unit": 3}, [0] * 3, {}),
        "doubled": ({}, [0], {}),
        "unit": ({"unit": "u"}, [0] * 8, {"max_rows": 2}),
    }[person]

    def ask(table):
        return release_histogram(
            table.concat(table) if person == "doubled" else table, BINS, method=method, **cost, **more
        )

    crowds = (20, 40, 60, 80) if method == "partition" else (5,)
    lost = max(share_lost(ask, *pair(crowd, extra, **options, **cost)) for crowd in crowds)
    assert 0.75 < lost <= 1 + 1e-9  # so with half the noise, in any one step of a partition too, it would be over 1


@pytest.mark.parametrize("method", METHODS)
def test_a_scattered_person_is_bounded_once_by_a_max_rows_that_is_paid_for(method):
    tables = pair(300, [*range(0, 1024, 3), 5000, None], unit="u", epsilon=1)
    assert 0.1 < share_lost(lambda table: release_histogram(table, BINS, method=method, epsilon=1), *tables) <= 1 + 1e-9


def test_the_bytes_beneath_a_null_choose_no_cell_even_if_a_job_lets_it_in(noise_off, monkeypatch):
    monkeypatch.setattr("pinqpy.publish.job.conjoin", lambda _: Literal(True))
    table = PrivateTable({"x": pa.array(np.array([7.0, 3.0]), mask=np.array([True, False]))}, epsilon=1)
    histogram = release_histogram(table, {"x": range(11)}, method="flat", epsilon=1)
    assert [histogram.count(x=(low, low + 1)) for low in (0, 3, 7)] == [1, 1, 0]


VAST = {name: set(range(1000)) for name in "abcdef"}


def in_vast_bins(units):
    units = np.array(units)
    return PrivateTable({"u": units, **dict.fromkeys(VAST, units)}, unit="u", epsilon=1e6)


@pytest.mark.parametrize("people", [9, 10])
def test_no_number_of_people_fails_a_search_for_max_rows_among_vast_keys(people):
    table = in_vast_bins([*range(people), 1000, 1000, 1000, 1000, 1000])  # the last is in no cell
    histogram = release_histogram(table.concat(table), VAST, epsilon=1e5)
    assert any(note.startswith("Chose max_rows = 2,") for note in histogram.notes)
    assert histogram.count() == pytest.approx(2 * people, abs=0.5)


def test_people_are_kept_apart_among_vast_keys(monkeypatch):
    """The replay cannot list so many cells, so this is the loss of the search alone."""
    monkeypatch.setattr(Recorder, "sift_every_cell", lambda *_: (np.zeros(0, np.int64),) * 2)
    units = np.random.default_rng(0).permutation(np.arange(80) // 4)
    tables = in_vast_bins(units), in_vast_bins(units[units > 0])
    assert 0.1 < share_lost(lambda table: release_histogram(table, VAST, epsilon=1), *tables) <= 0.525 + 1e-9


@pytest.mark.parametrize("method", METHODS)
def test_a_person_who_takes_the_weight_past_64_bits_loses_no_more(method, monkeypatch):
    """Each row stands for 2**29, which a join can make of it."""
    monkeypatch.setattr("pinqpy.mechanisms.histograms.release.PERSON_STEPS", 2**53)
    tables = pair(1023, [1 if method == "tree" else 0], unit="u", epsilon=2)

    def ask(table):
        return release_histogram(table, BINS, method=method, epsilon=1, max_rows=1)

    assert share_lost(ask, *tables) <= 1 + 1e-9
    assert ask(tables[1]).count(x=(0, 2), k="a") == pytest.approx(1024, abs=100)


@pytest.mark.parametrize("method", METHODS)
def test_one_of_four_rows_loses_a_quarter(method):
    tables = pair(80, [0], rows_per_unit=4, epsilon=1)
    assert share_lost(lambda table: release_histogram(table, BINS, method=method, epsilon=1), *tables) <= 0.25 + 1e-9


@pytest.mark.parametrize("epsilon", ["0.01", "0.1", "0.5", "1", "3", "20"])
def test_no_path_of_splits_loses_more_than_epsilon(epsilon):
    """The worst of all masses that fall along a path of any length, by the sampler's own tail."""
    tree = PrivTree.of(Fraction(epsilon), 1)
    x = np.arange(-2 * tree.bias, 30 * tree.bias)
    before, after = (tree.noise.tail(1 - np.maximum(at, -tree.bias)) for at in (x, x + 1))
    worst = np.zeros(len(x))  # the most that a path loses from a box with this x down
    for _ in range(33):
        below = np.concatenate([np.zeros(tree.bias), np.maximum.accumulate(worst)[: -tree.bias]])
        worst = np.log(after / before) + below
    assert 0.8 * float(epsilon) < worst.max() <= float(epsilon)
    assert np.log((1 - before[: 4 * tree.bias]) / (1 - after[: 4 * tree.bias])).max(initial=0) <= float(epsilon)
    assert tree.noise == Laplace(Fraction(7, 3) / Fraction(epsilon))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("budget", [{"epsilon": 1}, {"epsilon": 1, "delta": 1e-6}, {"rho": 0.5}], ids=str)
def test_parts_share_one_charge_and_no_delta_is_spent(method, budget):
    table = PrivateTable({"x": [1, 2, 3], "k": ["a", "b", "a"]}, keys={"k": ["a", "b"]}, **budget)
    for part in table.partition("k").values():
        released = release_histogram(part.where(col("x") > 1), {"x": range(300)}, method=method, epsilon=1)
    released.count(x=(1, 3)), released.marginal("x"), released.quantile("x", 0.5)
    assert (table.budget.spent.epsilon, table.budget.spent.delta) == (1, 0)
    assert [record.query.split(" | ")[-1] for record in table.budget.history()] == ["histogram of x in 299 bins"] * 2
    with pytest.raises(BudgetExceeded):
        release_histogram(table, {"x": range(300)}, method=method, epsilon=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_a_numpy_max_rows_gets_the_same_noise(method):
    table = PrivateTable({"u": [1], "x": [1]}, unit="u", rho=2)
    plain, other = (
        release_histogram(table, {"x": range(9)}, method=method, rho=1, max_rows=n) for n in (999, np.int64(999))
    )
    assert plain._answer.design.noise == other._answer.design.noise


def test_a_query_written_by_hand_is_checked_too():
    table = PrivateTable({"x": [1, 2], "y": [0.5, 1.5], "l": [[1], [2]]}, epsilon=1)
    for axes, more in [
        (lambda: (Even("x", FLOAT, 0.0, 1.0, 4),), {}),
        (lambda: (Even("x", INT, 0.0, 8.0, 4),), {}),
        (lambda: (Even("x", INT, -(2**63), 2**63 - 1, 4),), {}),
        (lambda: (Even("y", FLOAT, 0.0, float("nan"), 4),), {}),
        (lambda: (Edges("x", pa.array([0, 5, 3])),), {}),
        (lambda: (Categories("x", pa.array([], INT)),), {}),
        (lambda: (Even("x", INT, 0, 8, 4),) * 2, {}),
        (lambda: (Categories("l", pa.array([[1]])),), {}),
        (lambda: (), {}),
        (lambda: (Even("x", INT, 0, 10**12, 10**12),), {"method": "sample", "spurious": 10**11}),
    ]:
        with pytest.raises(QueryError):
            table._curator.answer(PublishHistogram(table._plan, None, axes(), **more), RequestedBudget(1))
    assert table.budget.spent.epsilon == 0
