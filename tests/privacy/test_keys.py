"""The thresholds that select keys, by the samplers' own tails."""

from fractions import Fraction
from math import isqrt
from types import SimpleNamespace

import numpy as np
import pytest

from pinqpy.mechanisms.partition_selection import MAX_KEYS, threshold_for_rows, thresholds_for_people
from pinqpy.plan.totals import FIXED_POINT
from pinqpy.privacy.conversion import epsilon_of
from pinqpy.privacy.cost import Cost

DELTA = Fraction(1, 10**6)


def leak(sieves, keys):
    """The chance that a round shows one of the `keys` that one person alone has."""
    return sum(keys * float(sieve.noise.tail(sieve.threshold - isqrt(FIXED_POINT**2 // keys))) for sieve in sieves)


@pytest.mark.parametrize("cost", [Cost(1, DELTA), Cost(0, DELTA, Fraction(1, 8))], ids=str)
@pytest.mark.parametrize("max_keys", [5, MAX_KEYS])
def test_the_rounds_and_the_conversion_share_one_cost(cost, max_keys):
    sieves = thresholds_for_people(cost, max_keys)
    rho = sum(FIXED_POINT**2 / (2 * sieve.noise.variance) for sieve in sieves)
    left = DELTA - Fraction(max(leak(sieves, keys) for keys in range(1, max_keys + 1)))
    assert left >= 0
    assert 0.99 < (rho / cost.rho if cost.rho else epsilon_of(rho, left) / cost.epsilon) <= 1


@pytest.mark.parametrize("rows", [1, 2, 7, 100])
@pytest.mark.parametrize("cost", [Cost(1, DELTA), Cost(50, DELTA), Cost(0, DELTA, 50)], ids=str)
def test_j_of_c_rows_show_their_keys_at_j_over_c_of_delta(cost, rows):
    """Each of j new keys can have up to c rows, where a person's other rows are changed first."""
    sieve = threshold_for_rows(cost, rows)
    chances = sieve.noise.tail([sieve.threshold - rows, sieve.threshold - rows - 1])
    assert chances[0] <= DELTA / rows < chances[1]


def test_a_key_passes_by_the_noisy_total_that_is_shown(seeded):
    sieve = threshold_for_rows(Cost(1, DELTA), 1)
    for total in sieve.threshold - 1, sieve.threshold:
        passed, noisy = sieve.apply(SimpleNamespace(totals=np.full(10_000, total)))
        assert len(passed) / 10_000 == pytest.approx(float(sieve.noise.tail(sieve.threshold - total)), abs=0.03)
        assert noisy.min() == sieve.threshold
