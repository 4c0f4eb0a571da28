"""A sifter's output has the law of noising every cell. Each test can tell a scale that is 5% off."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from pinqpy import PrivateTable
from pinqpy.mechanisms.histograms import sparse_cells
from pinqpy.mechanisms.histograms.sparse_cells import HighPass, ThresholdSample
from pinqpy.privacy.noise import Laplace
from pinqpy.publish import release_histogram

pytestmark = pytest.mark.usefixtures("seeded")

NONE = np.zeros(0, np.int64)
VALUES = np.arange(-400, 401)


def kept_law(sifter, total, scale):
    """The chance that a cell is shown with each of VALUES, if it is noised and then sifted."""
    noised = stats.dlaplace.pmf(VALUES - total, 1 / float(scale))
    if isinstance(sifter, HighPass):
        return noised * (sifter.threshold <= VALUES)
    return noised * np.minimum(abs(VALUES) / sifter.threshold, 1)


def fit(values, law, cells):
    """The p-value of the values shown, and of their number, among so many cells."""
    seen, expected = np.bincount(values - VALUES[0], minlength=len(VALUES)), law * cells
    assert not seen[law == 0].any()
    common = expected > 10
    seen, expected = (np.append(n[common], cells - n[common].sum()) for n in (seen, expected))
    return stats.chi2.sf(((seen - expected) ** 2 / expected).sum(), len(seen) - 1)


@pytest.mark.parametrize("kind", [HighPass, ThresholdSample])
@pytest.mark.parametrize(
    "scale, threshold", [(Fraction(3, 2), 3), (Fraction(1, 2), 1), (Fraction(9), 1), (Fraction(4), 9)]
)
def test_every_cell_of_a_small_domain_has_the_law_of_its_noise(kind, scale, threshold):
    # Many copies of one domain of five cells, end to end.
    sifter, totals, copies = kind(Laplace(scale), threshold), np.array([0, 1, 0, 0, 6]), 60_000
    everywhere = np.tile(totals, copies)
    cells, values = sifter.release(everywhere.nonzero()[0], everywhere[everywhere > 0], len(everywhere))
    assert (np.diff(cells) > 0).all()
    for cell, total in enumerate(totals):
        assert fit(values[cells % 5 == cell], kept_law(sifter, total, scale), copies) > 1e-4
    assert fit(values[totals[cells % 5] == 0], kept_law(sifter, 0, scale * 1.05), 3 * copies) < 1e-6
    shown = np.isin(np.arange(len(everywhere)), cells).reshape(copies, 5)
    assert stats.chi2_contingency(np.bincount(2 * shown[:, 2] + shown[:, 3]).reshape(2, 2)).pvalue > 1e-4


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_number_of_survivors_is_binomial_to_the_last_cell(size):
    sifter = HighPass(Laplace(Fraction(2)), 1)
    chance, runs = kept_law(sifter, 0, 2).sum(), [sifter.release(NONE, NONE, size)[0] for _ in range(700)]
    counts = np.bincount(np.minimum(list(map(len, runs)), 4), minlength=min(size, 4) + 1)
    law = stats.binom.pmf(np.arange(len(counts) - 1), size, chance)
    assert stats.chisquare(counts, 700 * np.append(law, 1 - law.sum())).pvalue > 1e-4
    assert stats.binomtest(sum(size - 1 in run for run in runs), 700, chance).pvalue > 1e-4


@pytest.mark.parametrize("kind", [HighPass, ThresholdSample])
@pytest.mark.parametrize("size", [10**12, 10**18])
def test_a_vast_domain_has_the_same_law(kind, size):
    sifter = kind.showing(Fraction(100_000, size), Laplace(Fraction(2)))
    cells, values = sifter.release(NONE, NONE, size)
    assert 50_000 < len(cells) < 101_500
    assert fit(values, kept_law(sifter, 0, 2), size) > 1e-4 > 1e-6 > fit(values, kept_law(sifter, 0, 2.1), size)
    assert stats.kstest(cells / size, "uniform").pvalue > 1e-4
    assert stats.chisquare(np.bincount(cells % 64)).pvalue > 1e-4  # which places rounded through floats would fail


def test_a_coin_too_close_to_call_draws_more_bits(monkeypatch):
    monkeypatch.setattr(sparse_cells, "_BITS", 1)
    coins = sparse_cells._below(lambda: Decimal(-1).exp(), np.zeros(200_000, np.int64), 0)
    assert stats.binomtest(int(coins.sum()), len(coins), np.exp(-1)).pvalue > 1e-4


@pytest.mark.parametrize("kind", [HighPass, ThresholdSample])
@pytest.mark.parametrize("scale", [Fraction(1, 10**30), Fraction(1), Fraction(10**47)])
def test_chances_are_as_precise_as_claimed_at_the_limits(kind, scale):
    sifter, chances = kind.showing(Fraction(1, 10**18), Laplace(scale)), []
    for bits in (62, 3000):
        with localcontext(sparse_cells._precision(bits)):
            chances.append(Fraction(sifter._chance() / (1 - sparse_cells._exp(Fraction(-1, 10**18)))))
    assert abs(chances[0] - chances[1]) < Fraction(1, 2**100) and chances[1] < 1.01


def test_a_trillion_cells_show_the_heavy_ones():
    random = np.random.default_rng(0)
    x, y = np.hstack([random.integers(0, 10**6, (2, 20_000)), np.tile([[999_999], [17]], 500)])
    table, bins = PrivateTable({"x": x, "y": y}, epsilon=1), {"x": range(10**6 + 1), "y": range(10**6 + 1)}
    released = release_histogram(table, bins, method="filter", epsilon=1)
    assert released.to_arrow().num_rows < 8 and "of about 20," in released.notes[0]
    low, high = released.count(x=999_999, y=17).interval()
    assert 490 < low <= 500 <= high < 510
    low, high = released.count().interval()
    assert low <= 20_500 <= high < 20_700
