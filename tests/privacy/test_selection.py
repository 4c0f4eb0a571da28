from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pinqpy.mechanisms.selection import exponential, permute_and_flip

mechanisms = pytest.mark.parametrize("mechanism", [exponential, permute_and_flip])


def law(mechanism, penalties):
    """Each candidate's probability, straight from the definition."""
    coins = np.exp(penalties.min() - penalties)
    if mechanism is exponential:
        return coins / coins.sum()
    orders = [list(order) for order in permutations(range(coins.size))]
    chances = np.zeros(coins.size)
    for order in orders:
        chances[order] += coins[order] * np.cumprod([1, *(1 - coins[order][:-1])])
    return chances / len(orders)


@mechanisms
def test_choices_fit_their_law_and_not_one_5_percent_off(seeded, mechanism):
    penalties = np.array([20, 7, 27, 20, 33, 30])
    seen = np.bincount([mechanism(penalties, 10) for _ in range(40_000)])
    near, above, below = (stats.chisquare(seen, 40_000 * law(mechanism, penalties / d)).pvalue for d in (10, 10.5, 9.5))
    assert near > 1e-4 > max(above, below)


@mechanisms
@pytest.mark.parametrize(("offset", "unit"), [(-(2**63), 2**62), (10**50, 3), (0, 10**30)])
def test_huge_penalties_keep_their_law(seeded, mechanism, offset, unit):
    steps = [1, 0, 3, 0]
    penalties = np.array([offset + unit * step for step in steps])
    seen = np.bincount([mechanism(penalties, unit) for _ in range(2000)])
    assert stats.chisquare(seen, 2000 * law(mechanism, np.array(steps))).pvalue > 1e-4


@mechanisms
@given(st.lists(st.tuples(st.floats(0, 8), st.floats(0, 1)), min_size=2, max_size=4), st.floats(-3, 3))
def test_changes_within_one_interval_cost_its_length(mechanism, candidates, start):
    penalties, changes = np.array(candidates).T
    loss = np.log(law(mechanism, penalties + start + changes) / law(mechanism, penalties))
    assert abs(loss).max() <= np.ptp(changes) + 1e-9


@mechanisms
def test_one_candidate_and_a_million(seeded, mechanism):
    assert mechanism(np.array([10**30]), 1) == 0
    assert mechanism(100 * abs(np.arange(10**6) - 777_777), 1) == 777_777
