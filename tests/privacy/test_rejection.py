import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import chisquare

from pinqpy.mechanisms.quantiles.rejection import HALVING, SLOPE, WEIGHTS, Choices, _all_heads, choose, tick_for
from pinqpy.privacy.cost import Cost

pytestmark = pytest.mark.usefixtures("seeded")


def draw(penalties, tick, size, floors, first=0, denominator=1):
    """Choices among `penalties` from `first` on, under an envelope of pieces of four candidates."""
    starts = np.arange(0, len(penalties), 4)

    def envelope(at):
        return np.tile(starts, (len(at), 1)), np.tile(floors, (len(at), 1))

    ends = np.full(size, first), np.full(size, len(penalties) - 1)
    return choose(Choices(*ends, lambda at, x: penalties[x], denominator, tick, np.full(len(starts), 2), envelope))


@pytest.mark.parametrize("floors", [[0, 0, 0], [700, 0, 1300]], ids=["loose", "tight"])
def test_the_law_is_exponential_and_five_percent_off_is_rejected(floors):
    penalties = np.array([9999, 1500, 1100, 700, 300, 0, 40, 900, 1300, 2000, 2500])
    counts = np.bincount(draw(penalties * 3, 2, 100_000, floors, first=1, denominator=3), minlength=11)

    def fit(factor):
        weights = 2.0 ** (-factor * penalties[1:] / (2 * HALVING))
        return chisquare(counts[1:], weights / weights.sum() * counts.sum()).pvalue

    assert counts[0] == 0
    assert fit(1) > 0.001
    assert max(fit(0.95), fit(1.05)) < 1e-9


def test_weights_are_interpolated_between_ticks(monkeypatch):
    monkeypatch.setattr("pinqpy.mechanisms.quantiles.rejection.WEIGHTS", np.array([2**30, 2**28, *WEIGHTS[2:]]))
    counts = np.bincount(draw(np.arange(4), 3, 20_000, [0]))
    assert chisquare(counts, np.array([4, 3, 2, 1]) * 2000).pvalue > 0.001


def test_a_vast_piece_competes_with_a_single_candidate():
    def envelope(at):
        return np.tile([0, 1], (len(at), 1)), np.tile([0, 60 * HALVING], (len(at), 1))

    ends = np.zeros(20_000, np.int64), np.full(20_000, 2**61)
    chosen = choose(Choices(*ends, lambda at, x: (x > 0) * 60 * HALVING, 1, 1, np.array([0, 61]), envelope))
    assert np.mean(chosen == 0) == pytest.approx(1 / 3, abs=0.01)


def test_many_halvings_above_the_envelope_are_all_paid(monkeypatch):
    paid = []
    monkeypatch.setattr(
        "pinqpy.mechanisms.quantiles.rejection.bernoulli", lambda num, den, size: paid.append(num[0] / den) or num > 0
    )
    assert _all_heads(np.array([37])).all()
    assert math.prod(paid) == 2**-37


def test_the_tick_pays_for_the_steepest_step():
    assert WEIGHTS[0] == 2 * WEIGHTS[-1]
    assert math.log(2) / HALVING < SLOPE < 1.002 * math.log(2) / HALVING
    assert tick_for(Fraction(10**6), Cost(epsilon=2)) == math.ceil(10**6 * SLOPE)
    assert tick_for(Fraction(10**6), Cost(rho=0.5)) == math.ceil(10**6 * SLOPE)  # ρ = ε²/8
