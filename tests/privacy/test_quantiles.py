"""The mechanism on lines so short that the probability of every outcome can be worked out."""

from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chisquare

from pinqpy.mechanisms import selection
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.mechanisms.quantiles.intervals import Intervals
from pinqpy.mechanisms.quantiles.rejection import HALVING, WEIGHTS
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Places, Splitting
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Noise

STEPS = 8
HALF, QUARTILES = [Fraction(1, 2)], [Fraction(i, 4) for i in (1, 2, 3)]


class EvenLine:
    """Cells of one width, with the same weights in every group."""

    def __init__(self, weights, width=4):
        self.weights, self.width, self.end = np.append(weights, 0), width, len(weights) * width

    def total(self, groups):
        return np.full_like(groups, self.weights.sum() << SHARE_BITS)

    def locate(self, groups, points, settle):
        cells, offsets = np.divmod(points + 0 * groups, self.width)
        before = (self.weights.cumsum() - self.weights)[cells] << SHARE_BITS
        return Places(before, self.weights[cells], (offsets / self.width * 2**SHARE_BITS).astype(int), cells >= 0)

    def guess(self, groups, ranks):
        return np.full_like(groups, self.end // 2)  # a poor guess must change no probability


def log_laws(choices, count):
    """ln P[candidate], by choice and candidate from 0 to count − 1, from the definition of g."""
    at, candidates = np.divmod(np.arange(len(choices.first) * count), count)
    ticks = choices.penalties(at, candidates).astype(float) / choices.denominator / choices.tick
    halvings, within = np.divmod(ticks, HALVING)
    logs = np.log(np.interp(within, np.arange(HALVING + 1), WEIGHTS)) - halvings * np.log(2)
    logs[(candidates < choices.first[at]) | (candidates > choices.last[at])] = -np.inf
    logs = logs.reshape(-1, count)
    return logs - logsumexp(logs, axis=1, keepdims=True)


def law_of_answers(mechanism, line, monkeypatch):
    """ln P of each sorted tuple of answers. Each group is led to one of them."""
    outcomes = np.array(list(combinations_with_replacement(range(line.end + 1), len(mechanism.fractions))))
    groups, logs, splits = np.arange(len(outcomes)), np.zeros(len(outcomes)), iter(mechanism.splits)

    def lead(choices):
        split = next(splits)
        logs[:] += log_laws(choices, line.end + 1)[groups, outcomes[:, split.index]]
        return outcomes[:, split.index]

    with monkeypatch.context() as patch:
        patch.setattr(rejection, "choose", lead)
        mechanism.points(line, groups)
    assert logsumexp(logs) == pytest.approx(0, abs=1e-9)
    return logs


def neighbours(cells, changed, scale=1):
    """Tables with ties, gaps and fractional weights, each beside itself with `changed` steps added or moved."""
    rng = np.random.default_rng(0)
    for size in (0, 3, 40, 40, 400, 400, 400):
        weights = rng.integers(0, size * scale + 1, cells) * rng.integers(0, 2, cells)
        for cell in rng.permutation(cells)[:4]:
            yield weights, weights + changed * (np.arange(cells) == cell)
        added, removed = rng.multinomial(changed // 2, np.ones(cells) / cells, 2)
        yield weights + removed, weights + added


@pytest.mark.parametrize("fractions", [HALF, [Fraction(1, 10)], [Fraction(0)], [Fraction(1)], QUARTILES])
@pytest.mark.parametrize("changed", [2, 2 * STEPS], ids=["an eighth of a person", "a person"])
def test_the_loss_of_answers_is_within_the_share_of_epsilon_and_over_half(fractions, changed, monkeypatch):
    mechanism = Splitting(fractions, STEPS, 2, Cost(epsilon=1))
    laws = ([law_of_answers(mechanism, EvenLine(m), monkeypatch) for m in pair] for pair in neighbours(4, changed))
    loss = max(np.abs(one - other).max() for one, other in laws)
    allowed = changed / (2 * STEPS)
    assert allowed / (3 if fractions[0] in (0, 1) else 2) < loss <= allowed  # at an end, penalties move one way


@pytest.mark.parametrize("fractions", [HALF, QUARTILES])
def test_renyi_divergences_are_within_rho(fractions, monkeypatch):
    mechanism, worst = Splitting(fractions, STEPS, 1, Cost(rho=0.02)), 0
    for pair in neighbours(4, STEPS):
        laws = [law_of_answers(mechanism, EvenLine(weights), monkeypatch) for weights in pair]
        for one, other in laws, laws[::-1]:
            worst = max(worst, *(logsumexp(a * one + (1 - a) * other) / (a - 1) / a for a in (1.01, 2, 8)))
    assert 0.02 / 4 < worst <= 0.02


@pytest.mark.parametrize("cost", [Cost(epsilon=1), Cost(rho=0.3)])
@pytest.mark.parametrize("count", [1, 2, 9, 20])
def test_each_path_of_splits_and_all_radii_together_cost_no_more_than_they_are_given(cost, count):
    fractions = [Fraction(i + 1, count + 2) for i in range(count)]
    mechanism = Splitting(fractions, 1, 3, cost)

    def price(fraction, tick):
        epsilon = 2 * max(fraction, 1 - fraction) * 3 * 2**SHARE_BITS * rejection.SLOPE / tick
        return epsilon**2 / 8 if cost.rho else epsilon

    intervals = sum(price(fraction, Intervals(fractions, 1, 3, cost).tick) for fraction in fractions)
    paths = [[split for split in mechanism.splits if split.below < gap <= split.above] for gap in range(count + 1)]
    dearest = max(sum(price(split.fraction, split.tick) for split in path) for path in paths)
    assert all(0.999 < spent / (cost.rho or cost.epsilon) <= 1 for spent in (dearest, intervals))


CENTRES = np.arange(0, 2**60, 2**55) + 2**53


def test_the_loss_of_a_radius_is_within_its_cost_and_over_half(monkeypatch):
    intervals, laws = Intervals([Fraction(1, 3)], STEPS, 1, Cost(epsilon=0.3)), []
    monkeypatch.setattr(rejection, "choose", lambda choices: laws.append(log_laws(choices, 125)) or choices.first)
    for pair in neighbours(32, STEPS, scale=2):
        for weights in pair:
            intervals.radii(EvenLine(weights, 2**55), np.arange(len(CENTRES)), CENTRES[None])
    assert 0.15 < np.abs(np.array(laws[::2]) - laws[1::2]).max() <= 0.3


def test_the_fills_of_overlapping_radii_together_lose_their_cost_and_no_more(monkeypatch):
    intervals, seen = Intervals(QUARTILES, STEPS, 1, Cost(epsilon=1)), []
    monkeypatch.setattr(Noise, "add_to", lambda noise, totals: seen.append(totals / float(noise.scale)) or totals)
    answers = np.tile(CENTRES, (3, 1))
    for pair in neighbours(32, STEPS):
        for weights in pair:
            line = EvenLine(weights, 2**55)
            intervals.fills(line, np.arange(len(CENTRES)), answers, np.full_like(answers, 2**58), 2, Cost(epsilon=0.3))
    assert np.abs(np.array(seen[::2]) - seen[1::2]).sum(axis=(1, 2)).max() == pytest.approx(0.3)


@pytest.mark.parametrize("fraction", [Fraction(1, 2), Fraction(1, 10), Fraction(0), Fraction(1)])
def test_the_penalties_of_listed_cells_move_within_epsilon(fraction, monkeypatch):
    mechanism, seen = Splitting([fraction], STEPS, 2, Cost(epsilon=1)), []
    monkeypatch.setattr(
        selection, "permute_and_flip", lambda penalties, unit: seen.append(penalties / unit) or np.zeros(1, int)
    )
    for pair in neighbours(6, 2 * STEPS):
        for weights in pair:
            mechanism.among_cells(EvenLine(weights), np.arange(1), np.arange(7) * 4)
    assert 0.45 < np.ptp(np.array(seen[::2]) - seen[1::2], axis=-1).max() <= 1 + 1e-9


@pytest.mark.usefixtures("seeded")
def test_a_median_has_the_textbook_law_and_five_percent_off_is_rejected():
    line, size = EvenLine([2, 0, 7, 3]), 40_000
    answers = Splitting(HALF, 1, 1, Cost(epsilon=1)).points(line, np.arange(size))[0]
    ranks = np.interp(np.arange(17), [0, 4, 8, 12, 16], [0, 2, 2, 9, 12])

    def fit(epsilon):
        weights = np.exp(-epsilon * np.abs(ranks - 6))
        return chisquare(np.bincount(answers, minlength=17), weights / weights.sum() * size).pvalue

    assert fit(1) > 0.001
    assert max(fit(0.95), fit(1.05)) < 1e-6


@pytest.mark.usefixtures("seeded")
def test_splits_are_drawn_from_the_law_whose_loss_is_checked(monkeypatch):
    mechanism, line, size = Splitting(QUARTILES, 1, 1, Cost(epsilon=1)), EvenLine([3, 0, 5], 2), 10_000
    answers = mechanism.points(line, np.arange(size))
    counts = [np.all(o == answers.T, axis=1).sum() for o in combinations_with_replacement(range(7), 3)]
    assert chisquare(counts, np.exp(law_of_answers(mechanism, line, monkeypatch)) * size).pvalue > 0.001
