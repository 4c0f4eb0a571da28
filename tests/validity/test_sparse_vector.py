import copy
import itertools
import pickle
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from pinqpy import QueryError
from pinqpy.mechanisms.sparse_vector import SparseVector
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Laplace, Noise


def round_law(vector, values, hit):
    """The exact probability that one round misses all of `values`, or all but the last."""
    z = np.arange(-1500, 1501)
    weights = stats.dlaplace.pmf(z, float(1 / vector.threshold_noise.scale))
    value_noise = stats.dlaplace(float(1 / vector.value_noise.scale))
    for value, times in Counter(values[:-1] if hit else values).items():
        weights = weights * value_noise.cdf(z - value - 1) ** times
    return weights @ value_noise.cdf(values[-1] - z) if hit else weights.sum()


def worst_loss(vector, sensitivity, monotone):
    """Over many misses and then a hit, with the misses and the hit moved apart as far as a neighbour may."""
    moves = [(1, 0), (0, 1), (1, 1)] + ([] if monotone else [(1, -1)])
    losses = []
    for (miss_move, hit_move), last in itertools.product(moves, (-150, 0)):
        here = round_law(vector, [0] * 300 + [last], hit=True)
        there = round_law(vector, [miss_move * sensitivity] * 300 + [last + hit_move * sensitivity], hit=True)
        losses.append(abs(np.log(here / there)))
    return max(losses)


@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize(
    ("cost", "rounds", "sensitivity", "epsilon"),
    [(Cost(1), 1, 1, 1), (Cost(2), 4, 3, 0.5), (Cost(rho=0.5), 1, 2, 1), (Cost(rho=0.5), 4, 1, 0.5)],
)
def test_a_round_loses_its_share_and_would_lose_more_with_half_the_noise(cost, rounds, sensitivity, epsilon, monotone):
    vector = SparseVector(cost, sensitivity, rounds, monotone)
    assert 0.95 * epsilon < worst_loss(vector, sensitivity, monotone) <= epsilon * (1 + 1e-9)
    for name in ("threshold_noise", "value_noise"):
        weak = SparseVector(cost, sensitivity, rounds, monotone)
        setattr(weak, name, Laplace(getattr(weak, name).scale / 2))
        assert worst_loss(weak, sensitivity, monotone) > 1.2 * epsilon


def test_the_monotone_noise_is_too_little_for_values_that_move_both_ways():
    assert worst_loss(SparseVector(Cost(1), 1, monotone=True), 1, monotone=False) > 1.4


def test_hits_follow_the_exact_law_across_calls_and_rounds(seeded):
    values, trials = [-6, 3, -2, 7], 2500
    seen = Counter()
    for _ in range(trials):
        vector = SparseVector(Cost(2), 1, rounds=2)
        first, second = (vector.hits(np.array(half))[0] for half in (values[:2], values[2:]))
        seen[(*first, *(2 + position for position in second))] += 1

    def law(hits):
        starts = [0, *(hit + 1 for hit in hits)]
        ended = np.prod([round_law(vector, values[a : b + 1], True) for a, b in zip(starts, hits, strict=False)])
        return ended * (round_law(vector, values[starts[-1] :], False) if len(hits) < 2 else 1)

    outcomes = [hits for size in range(3) for hits in itertools.combinations(range(4), size)]
    assert stats.chisquare([seen[hits] for hits in outcomes], [trials * law(hits) for hits in outcomes]).pvalue > 1e-3


def test_a_threshold_lasts_until_its_hit_and_no_longer(monkeypatch):
    vector, thresholds = SparseVector(Cost(1), 1, rounds=3), iter([10, 20, 30])
    monkeypatch.setattr(
        Noise, "add_to", lambda noise, x: x + (next(thresholds) if noise is vector.threshold_noise else 0)
    )
    assert vector.hits(np.array([9])) == ([], 3)
    assert vector.hits(np.array([9, 10, 10, 19])) == ([1], 2)
    assert vector.hits(np.array([20])) == ([0], 1)
    assert vector.hits(np.array([29, 30, 99])) == ([1], 0)
    assert vector.hits(np.array([99])) == ([], 0)


def test_threads_share_the_rounds(monkeypatch):
    add_to = Noise.add_to
    monkeypatch.setattr(Noise, "add_to", lambda noise, totals: time.sleep(0.001) or add_to(noise, totals))
    vector = SparseVector(Cost(Fraction(100)), 1, rounds=20)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: vector.hits(np.array([-(10**6), 10**6, -(10**6)]))[0], range(60)))
    assert Counter(map(tuple, found)) == {(1,): 20, (): 40}


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_it_cannot_be_duplicated(duplicate):
    with pytest.raises(QueryError, match="cannot be pickled or copied"):
        duplicate(SparseVector(Cost(1), 1))


@pytest.mark.parametrize("misses", [1, 5, 300])
def test_a_round_that_is_still_open_has_lost_only_its_thresholds_share(misses):
    """Other queries can run in between because the bound holds at every moment."""
    vector = SparseVector(Cost(1), 2)
    for value in -60, 0, 60:
        here, there = (round_law(vector, [value + move] * misses, hit=False) for move in (0, 2))
        assert there == here == 0 or 0 <= np.log(here / there) <= 0.4 + 1e-9
