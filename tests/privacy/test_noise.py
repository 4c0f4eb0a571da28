import math
import os
import subprocess
import sys
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from pinqpy.errors import QueryError
from pinqpy.estimate.noise import margin_factor
from pinqpy.privacy import noise as noise_module
from pinqpy.privacy.entropy import TICKS
from pinqpy.privacy.noise import Gaussian, Laplace

SMALL = [Fraction(2, 5), Fraction(1), Fraction(10), Fraction(7, 3), 1 / Fraction("0.12345678901234567"), Fraction(300)]
LARGE = [Fraction(5000), Fraction(2**32), 2**32 * 20 / Fraction("0.85"), Fraction(2**60), Fraction(10**40)]
kinds = pytest.mark.parametrize("kind", [Laplace, Gaussian])


def of_width(kind, width):
    return kind(width if kind is Laplace else width**2)


def masses(kind, width):
    """The support and its probabilities, straight from the definition."""
    k = np.arange(-int(50 * width) - 2, int(50 * width) + 3)
    weights = np.exp(-abs(k) / float(width) if kind is Laplace else -((k / float(width)) ** 2) / 2)
    return k, weights / weights.sum()


def fit(draws, kind, width):
    """The p-value of `draws` under the distribution of that kind and width."""
    edges = np.linspace(-3, 3, 25)
    if width < 1000:
        k, mass = masses(kind, width)
        edges = np.unique(np.floor(edges * float(width))) + 0.5
        below = np.array([mass[k < edge].sum() for edge in edges])
    else:
        below = (stats.laplace if kind is Laplace else stats.norm).cdf(edges)
        edges = edges * float(width)
    seen = np.bincount(edges.searchsorted(draws.astype(float)), minlength=edges.size + 1)
    return stats.chisquare(seen, draws.size * np.diff(below, prepend=0, append=1)).pvalue


@kinds
@pytest.mark.parametrize("width", SMALL + LARGE, ids=lambda width: f"{float(width):.3g}")
def test_draws_fit_their_law_and_not_one_5_percent_off(seeded, kind, width):
    draws = of_width(kind, width).sample(400_000 if width < 2**50 else 60_000)
    assert fit(draws, kind, width) > 1e-5
    assert fit(draws, kind, width * Fraction(105, 100)) < 1e-9
    assert fit(draws, kind, width * Fraction(95, 100)) < 1e-9


@kinds
@pytest.mark.parametrize("width", LARGE, ids=lambda width: f"{float(width):.3g}")
def test_wide_noise_fills_the_low_bits(seeded, kind, width):
    low_bits = of_width(kind, width).sample(10_000) % 64
    assert stats.chisquare(np.bincount(low_bits.astype(np.int64), minlength=64)).pvalue > 1e-5


@kinds
def test_single_draws_fit_too(seeded, kind):
    noise = of_width(kind, Fraction(3, 2))
    assert fit(np.concatenate([noise.sample(1) for _ in range(4000)]), kind, Fraction(3, 2)) > 1e-5


@pytest.mark.parametrize("width", LARGE)
def test_the_shortcut_of_a_wide_gaussian_encloses_the_exact_exponent(monkeypatch, width):
    monkeypatch.setattr(noise_module, "bernoulli_exp_between", lambda *arguments: arguments)
    noise = Gaussian(width**2)
    c = noise._centre
    k = [c * i // 997 for i in range(8000)] + [c + 1, c + 2, 10**9 * c]
    low, high, num_at, den = noise._keeps(np.array(k, dtype=object))
    exact = [(n - c) * (n - c - 1) / (2 * noise.variance) for n in k]
    assert [Fraction(num, den) for num in num_at(np.arange(len(k)))] == exact
    assert all(a <= int(TICKS * x) <= b for a, x, b in zip(low.tolist(), exact, high.tolist(), strict=True))


@kinds
@given(st.integers(10**16, 10**17), st.integers(10**16, 10**17), st.integers(-30, 40))
def test_any_parameter_works_and_is_only_ever_raised(kind, num, den, power):
    asked = Fraction(num, den) * Fraction(10) ** power
    noise = kind(asked)
    assert asked <= (noise.scale if kind is Laplace else noise.variance) <= asked * (1 + Fraction(1, 10**7))
    assert abs(noise.sample(5)).max() <= noise.cutoff(Fraction(1, 10**15)) - 1  # a false alarm in 1e12 runs
    assert math.isfinite(noise.std)
    assert noise.tail([-np.inf, np.inf]).tolist() == [1, 0]


@kinds
def test_short_parameters_stay_as_they_are(kind):
    assert repr(Fraction(10, 3)) in repr(kind(Fraction(10, 3)))


@kinds
def test_bad_parameters_are_refused(kind):
    for parameter in (0, -1):
        with pytest.raises(ValueError, match="positive"):
            kind(Fraction(parameter))
    with pytest.raises(QueryError, match="larger delta"):
        kind(Fraction(1)).cutoff(Fraction(1, 10**400))
    with pytest.raises(TypeError, match="exact integers"):
        kind(Fraction(1)).add_to(np.array([0.5]))


@kinds
@pytest.mark.parametrize("shape", [(), (0,), (40, 50)])
@pytest.mark.parametrize("total", [0, 2**63 - 1, -(10**30)])
def test_add_to_adds_one_draw_to_each_total(monkeypatch, kind, shape, total):
    monkeypatch.setattr(kind, "sample", lambda _, size: np.arange(1, size + 1))
    totals = np.full(shape, total)
    noisy = kind(Fraction(1)).add_to(totals)
    assert noisy.shape == shape
    assert noisy.ravel().tolist() == [total + 1 + i for i in range(totals.size)]
    assert (totals == total).all()


@kinds
@pytest.mark.parametrize("width", [Fraction(1, 5), *SMALL])
def test_std_tail_and_margin_match_the_definition(kind, width):
    noise, (k, mass) = of_width(kind, width), masses(kind, width)
    assert noise.std == pytest.approx(math.sqrt(mass @ k**2))
    points = np.linspace(-5, 5, 41) * float(width)
    assert noise.tail(points) == pytest.approx([mass[k >= point].sum() for point in points], rel=2e-5, abs=0)
    for confidence in (0.1, 0.5, 0.95, 0.999999):
        m = noise.margin(confidence)
        assert mass[abs(k) < m].sum() < confidence <= mass[abs(k) <= m].sum()


def decimal(fraction):
    return Decimal(fraction.numerator) / fraction.denominator


def check_cutoffs(noise, tail, samples):
    """`tail` is good to 60 digits. Each sample k gives a probability a hair too small for k."""
    probabilities = [Fraction(1, 10**power) for power in (1, 6, 12, 100, 300)] + [Fraction(49, 100), Fraction(9, 10)]
    for probability in probabilities + [Fraction(tail(k)) * (1 - Fraction(1, 10**40)) for k in samples]:
        k, limit = noise.cutoff(probability), decimal(probability)
        assert tail(k) <= limit
        assert k == 1 or tail(k - 1) > limit * Decimal("0.999")


@pytest.mark.parametrize("scale", [Fraction(1, 100), *SMALL, *LARGE])
def test_laplace_cutoff_is_never_too_small(scale):
    noise = Laplace(scale)
    with localcontext(prec=60):
        rate = 1 / decimal(noise.scale)
        samples = [int(scale * i) + 1 for i in range(0, 590, 10)]
        check_cutoffs(noise, lambda k: (-k * rate).exp() / (1 + (-rate).exp()), samples)


@pytest.mark.parametrize("width", [Fraction(1, 10), *SMALL, Fraction(256), Fraction(257)])
def test_gaussian_cutoff_is_never_too_small(width):
    noise = Gaussian(width**2)
    with localcontext(prec=60):
        weights = [(-k * k / decimal(2 * noise.variance)).exp() for k in range(int(41 * width) + 3)]
        tails = list(accumulate(weights[::-1]))[::-1]
        samples = [int(width * i / 4) + 1 for i in range(100)]
        check_cutoffs(noise, lambda k: tails[k] / (2 * tails[0] - 1), samples)


@pytest.mark.parametrize("width", LARGE[1:])
@pytest.mark.parametrize("power", [1, 6, 300])
def test_cutoff_of_a_wide_gaussian(width, power):
    noise = Gaussian(width**2)
    log_tail = stats.norm.logsf((noise.cutoff(Fraction(1, 10**power)) - 0.5) / math.sqrt(noise.variance))
    assert -1e-7 < log_tail + power * math.log(10) < -1e-11


CROSSOVER = optimize.brentq(lambda c: stats.norm.isf((1 - c) / 2) + math.log1p(-c) / math.sqrt(2), 0.8, 0.95)


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.9, CROSSOVER, 0.9075, 0.908, 0.92, 0.95, 0.99, 0.9999, 0.999999])
def test_margin_factor_covers_every_mixture_and_is_tight(confidence):
    z, t = margin_factor(Laplace(Fraction(1)), confidence), (np.arange(40_000) + 0.5) / 20

    def missed(share, n, m):
        """P[|sum| > z] when n equal draws have this share of a variance of 1, and m others the rest."""
        characteristic = (1 + share * t**2 / (2 * n)) ** -n * (1 + (1 - share) * t**2 / (2 * m)) ** -m
        return 1 - (characteristic * np.sin(t * z) / t).sum() / (10 * math.pi)

    worst = max(missed(share, n, m) for share in np.linspace(0, 1, 11) for n in (1, 2, 5) for m in (1, 3, 10**6))
    assert 0.98 < worst / (1 - confidence) < 1
    assert margin_factor(Gaussian(Fraction(1)), confidence) == pytest.approx(stats.norm.isf((1 - confidence) / 2))


FORK = """
import os
from fractions import Fraction
from pinqpy.privacy.noise import Gaussian, Laplace

def draw():
    return [noise.sample(4).tolist() for noise in (Laplace(Fraction(2**40)), Gaussian(Fraction(2**80)))]

draw()
if os.fork():
    os.wait()
print(*draw(), sep="\\n")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_draws_other_noise():
    lines = subprocess.check_output([sys.executable, "-c", FORK], text=True).splitlines()
    assert len(set(lines)) == len(lines) == 4
