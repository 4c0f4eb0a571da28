import copy
import math
import os
import random
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from pinqpy import BudgetExceeded, DataError, PinqError, QueryError
from pinqpy.mechanisms.panprivate import Marks
from pinqpy.privacy.cost import Cost
from pinqpy.stream import PanPrivateCount, PanPrivateDensity, PanPrivateDistinct, RunningCount

pytestmark = pytest.mark.usefixtures("seeded")
MAKERS = {
    "count": PanPrivateCount,
    "density": lambda **options: PanPrivateDensity(1000, **options),
    "distinct": lambda **options: PanPrivateDistinct(1000, **options),
}
EACH = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.fixture(autouse=True)
def seeded_salts(monkeypatch):
    monkeypatch.setattr("pinqpy.stream.sightings.randbits", random.Random(0).getrandbits)


def loss(chance, other):
    """The ε that one event, or its opposite, shows."""
    return max(abs(math.log(chance / other)), abs(math.log((1 - chance) / (1 - other))))


def laplace_loss(draws):
    """The ε a unit of discrete Laplace noise, whose mean magnitude is 1/sinh ε."""
    return math.asinh(1 / np.abs(draws).mean())


@pytest.mark.parametrize("events", [1, 3])
def test_a_look_at_the_counter_and_its_estimates_lose_epsilon(events):
    def states(added):
        counters = [PanPrivateCount(epsilon=2, estimates=2, rows_per_unit=events) for _ in range(1500)]
        for counter in counters:
            counter.add(added)
        return counters, np.array([counter._state[0] for counter in counters])

    (_, without), (counters, seen) = states(10), states(10 + events)
    look = loss((seen >= 10 + events).mean(), (without >= 10 + events).mean())
    fresh = np.array([counter.noisy_estimate() for counter in counters]) - seen
    assert 1.8 < look + 2 * events * laplace_loss(fresh) < 2.2


@pytest.mark.parametrize("kind", [PanPrivateDensity, PanPrivateDistinct])
@pytest.mark.parametrize("sightings", [1, 6])
def test_a_look_at_the_bits_loses_less_than_epsilon(kind, sightings):
    estimator, people = kind(100_000, epsilon=1), np.arange(50_000)
    before = estimator._state.copy()
    for _ in range(sightings):
        estimator.add(np.repeat(people, 2))
    theirs = np.isin(np.arange(len(before)), estimator._positions(pa.array(people)))
    assert (estimator._state == before)[~theirs].all()
    assert 0.93 < loss(estimator._state[theirs].mean(), before[theirs].mean()) < 1
    assert abs(np.corrcoef(estimator._state[theirs], before[theirs])[0, 1]) < 0.02


def test_the_bits_and_their_estimates_together_lose_epsilon():
    estimator = PanPrivateDensity(200_000, epsilon=2, estimates=1000)
    p, ones = 1 - estimator._state.mean(), estimator._state.mean()
    lean = float(2 * estimator._marks.p - 1)
    shares = np.array([estimator.noisy_estimate() for _ in range(1000)])
    fresh = (shares * lean + (1 - lean) / 2 - ones) * 200_000
    assert 1.88 < loss(p, 1 - p) + 1000 * laplace_loss(fresh) < 2.12


@pytest.mark.parametrize("epsilon", [1e-8, 0.3, 1, 20, 1e30])
def test_the_coins_odds_are_rounded_toward_privacy(epsilon):
    p = Marks(Cost(epsilon), Cost(1)).p
    assert math.log1p(p / (1 - p) - 1) == pytest.approx(min(epsilon, 40), rel=1e-2)
    x = Fraction(str(min(epsilon, 40)))
    assert p / (1 - p) <= sum(x**n / math.factorial(n) for n in range(200))


@pytest.mark.parametrize(("kind", "truth"), [("count", 1200), ("density", 0.6), ("distinct", 600)])
def test_estimates_are_centred_and_covered(kind, truth):
    estimates = []
    for _ in range(300):
        estimator = MAKERS[kind](epsilon=1)
        estimator.add(np.arange(1200) // 2)
        estimates.append(estimator.noisy_estimate())
    assert abs(np.mean(estimates) - truth) < 3 * np.std(estimates) / 300**0.5
    assert 0.85 < np.mean([low <= truth <= high for low, high in (e.interval(0.9) for e in estimates)]) < 0.97


def test_far_too_many_people_give_an_open_interval():
    estimator = PanPrivateDistinct(100, epsilon=5)
    estimator.add(np.arange(10_000))
    estimate = estimator.noisy_estimate()
    assert 400 < estimate.interval()[0] < estimate.interval()[1] == math.inf
    assert "inf" in repr(estimate)


def test_ids_in_any_form_are_the_same_people():
    ids = np.arange(70_000)  # more than a slice
    distinct, density = PanPrivateDistinct(70_000, epsilon=40, unit="id"), PanPrivateDensity(140_000, epsilon=40)
    for form in (ids, ids.astype(float), ids.astype(str), {"id": ids}, []):
        distinct.add(form), density.add(form)
    density.add([-1, 140_000])
    assert distinct.noisy_estimate() == pytest.approx(70_000, rel=0.01)
    assert density.noisy_estimate() == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("kind", ["density", "distinct"])
def test_a_bad_batch_changes_nothing(kind):
    estimator = MAKERS[kind](epsilon=1)
    before = estimator._state.copy()
    for batch in ([*range(40_000), None], 7, "ann", {"a": [1], "b": [2]}):
        with pytest.raises(DataError):
            estimator.add(batch)
    assert (estimator._state == before).all()


@EACH
@pytest.mark.parametrize("options", [{"epsilon": 0}, {"epsilon": 1e-9}, {"epsilon": None}, {"estimates": 0}])
def test_bad_options(make, options):
    with pytest.raises(PinqError):
        make(**{"epsilon": 1} | options)


@EACH
def test_saving_moves_the_state_and_what_is_left_of_its_budget(make, tmp_path):
    path, first = tmp_path / "saved", make(epsilon=40, estimates=2)
    first.add(range(500))
    estimate, state = first.noisy_estimate(), first._state.copy()
    with pytest.raises(DataError):
        first.save(tmp_path / "no" / "folder")
    first.save(path)
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(QueryError, match="after it was saved"):
        first.noisy_estimate()
    with pytest.raises(DataError, match="holds a stream already"):
        make(epsilon=1).save(path)
    second = type(first).resume(path)
    assert (second._state == state).all()
    with pytest.raises(DataError, match="missing"):
        type(first).resume(path)
    second.add(range(500 * (make is not PanPrivateCount)))  # the same people
    assert second.noisy_estimate() == pytest.approx(estimate, rel=0.01)
    with pytest.raises(BudgetExceeded, match="all 2 estimates"):
        second.noisy_estimate()


def test_a_file_that_cannot_be_resumed_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "saved"
    PanPrivateDistinct(10, epsilon=1).save(path)
    with pytest.raises(DataError, match="not PanPrivateCount"):
        PanPrivateCount.resume(path)
    with pytest.raises(DataError, match="kind: PanPrivateDistinct"):
        RunningCount(steps=1, rho=1, state=path)
    with monkeypatch.context() as patch, pytest.raises(DataError, match="another hash"):
        patch.setattr("pinqpy.stream.sightings.hash_rows", lambda *arguments: np.zeros(2, np.uint64))
        PanPrivateDistinct.resume(path)
    assert PanPrivateDistinct.resume(path).estimates_left == 1


@EACH
def test_an_estimator_cannot_be_copied(make, monkeypatch):
    estimator = make(epsilon=1)
    with pytest.raises(QueryError, match="save"):
        copy.deepcopy(estimator)
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(QueryError, match="another process"):
        estimator.noisy_estimate()


def test_no_estimate_is_drawn_beyond_what_was_paid_for_even_if_the_count_of_them_is_wrong(tmp_path):
    counter = PanPrivateCount(epsilon=1, estimates=2)
    counter.noisy_estimate()
    counter.save(tmp_path / "count.stream")
    counter = PanPrivateCount.resume(tmp_path / "count.stream")
    counter._terms["left"] = 2
    counter.noisy_estimate()
    with pytest.raises(PermissionError):
        counter.noisy_estimate()
