"""How far f(S) strays from its expectation, for n independent draws S and a function that one draw can move a lot.

After Nissim and Stemmer 2017, "Concentration bounds for high sensitivity functions through differential privacy". Let
D be the change in f when one draw is redrawn. Their assumptions, for each of the n, are

    `cutoff` λ      any size of change
    `tail`   Δ      at least E[|D|, where |D| > λ]
    `head`   τ ≤ λ  at least E[|D|, where |D| ≤ λ], whatever the other draws are

Take T samples, and let Algorithm B (`select_subsample`) pick one that deviates much. By their Lemma A.1 and Claim A.3,
the largest deviation upward, or 0, has an expectation of at most

    G = (exp(ε) − exp(−ε))·τn + 6ΔnT + 2λ·ln(T + 1)/ε.

If one sample deviates by t with probability p, Markov's inequality gives 1 − (1 − p)^T ≤ G/t; likewise downward.
Theorem A.2 fixes T = ⌊(exp(ε) − exp(−ε))·τ/7Δ⌋. Any T and ε are valid, so the best are searched for here.

Nothing in this module reads a private table or charges a budget.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import erfc, exp, lgamma, log, log1p, pi, sqrt
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pinqpy.api.numbers import check_confidence
from pinqpy.api.table import PrivateTable
from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Floats
from pinqpy.plan.limits import real, whole

if TYPE_CHECKING:
    from pinqpy.api.plots import Chart

_MOST = 10**18  # draws
_SIZES = 1e-50, 1e50  # of a change; products of a few stay finite
_SAMPLES = np.unique(np.exp(np.concatenate([np.arange(0, 40, 0.1), np.arange(40, 400)])).round())  # the T to try


class Probability(float):
    """An upper bound on a probability."""

    @property
    def vacuous(self) -> bool:
        return self >= 1

    def __repr__(self) -> str:
        return "at most 1: vacuous" if self.vacuous else f"at most {self:.3g}"

    __str__ = __repr__


class Bound(ABC):
    def probability(self, deviation: float) -> Probability:
        """Of a deviation this large or larger."""
        return Probability(min(self._probability(real(deviation, "deviation", 0, 1e150)), 1))

    def margin(self, confidence: float = 0.95) -> float:
        """A deviation that is reached with probability at most 1 − confidence."""
        return self._margin(1 - check_confidence(confidence))

    @abstractmethod
    def _probability(self, deviation: float) -> float: ...

    @abstractmethod
    def _margin(self, miss: float) -> float: ...


@dataclass(frozen=True)
class _Decay(Bound):
    """factor · exp(−(deviation/scale)**power)."""

    factor: float
    scale: float
    power: int

    def _probability(self, deviation: float) -> float:
        return self.factor * exp(-(min(deviation / self.scale, 1e3) ** self.power))

    def _margin(self, miss: float) -> float:
        return float(self.scale * log(self.factor / miss) ** (1 / self.power))


class _HighSensitivity(Bound):
    """The best bound from several (λ, Δ, τ), all of which hold."""

    def __init__(self, n: int, cutoffs: ArrayLike, tails: ArrayLike, heads: ArrayLike) -> None:
        self._n = whole(n, "n", most=_MOST)
        self._terms = [np.array(term, float).reshape(-1, 1) for term in (cutoffs, tails, heads)]

    @cached_property
    def _gaps(self) -> Floats:
        """The least G for each T."""
        (cutoff, tail, head), n = self._terms, float(self._n)
        price = cutoff * np.log1p(_SAMPLES)
        # G is least where ε²·cosh ε = price/τn. Newton's method in ln ε is convex, and falls to that from above.
        target = np.log(price / (head * n))
        epsilon = np.minimum(np.exp(target / 2), np.maximum(target, 0) + 1)
        for _ in range(6):
            epsilon /= np.exp((np.log(epsilon**2 * np.cosh(epsilon)) - target) / (2 + epsilon * np.tanh(epsilon)))
        gaps = 2 * np.sinh(epsilon) * head * n + 6 * tail * n * _SAMPLES + 2 * price / epsilon
        return np.asarray(gaps.min(axis=0))

    def _probability(self, deviation: float) -> float:
        useful = self._gaps < deviation
        return float(np.min(-2 * np.expm1(np.log1p(-self._gaps[useful] / deviation) / _SAMPLES[useful]), initial=1))

    def _margin(self, miss: float) -> float:
        return float(np.min(self._gaps / -np.expm1(_SAMPLES * log1p(-miss / 2))))


def high_sensitivity(n: int, cutoff: float, tail: float = 0, head: float | None = None) -> Bound:
    """Theorems 1.2 and A.2, from λ, Δ and τ as above. Without `head`, τ = λ, which always holds."""
    cutoff = real(cutoff, "cutoff", *_SIZES)
    head = cutoff if head is None else min(real(head, "head", *_SIZES), cutoff)
    return _HighSensitivity(n, cutoff, tail if tail == 0 else real(tail, "tail, unless it is 0,", 0, _SIZES[1]), head)


def mcdiarmid(n: int, sensitivity: float) -> Bound:
    """McDiarmid's inequality, for a function that no one draw ever moves by more than `sensitivity`."""
    return _Decay(2, real(sensitivity, "sensitivity", *_SIZES) * sqrt(whole(n, "n", most=_MOST) / 2), 2)


def subgaussian(n: int, diameter: float) -> Bound:
    """Section 4.1: a draw's change from y to z moves f by at most ρ(y, z); ±ρ is subgaussian with σ = `diameter`."""
    sigma, cutoffs = real(diameter, "diameter", *_SIZES), np.arange(1, 30, 0.25)
    # P[ρ ≥ t] ≤ 2·exp(−t²/2σ²), and E[ρ]² ≤ E[ρ²] ≤ σ².
    tails = [2 * cutoff * exp(-(cutoff**2) / 2) + sqrt(2 * pi) * erfc(cutoff / sqrt(2)) for cutoff in cutoffs]
    return _HighSensitivity(n, sigma * cutoffs, sigma * np.array(tails), sigma)


def pareto(n: int, scale: float = 1) -> Bound:
    """Section 4.2: likewise, with P[ρ ≥ t] ≤ (scale/t)², so that the variance may be infinite."""
    scale, cutoffs = real(scale, "scale", *_SIZES), np.geomspace(1, 1e30, 400)
    return _HighSensitivity(n, scale * cutoffs, 2 * scale / cutoffs, scale * np.minimum(cutoffs, 2))


def triangles(vertices: int, p: float) -> Bound:
    """Section 4.3: the number of triangles in a graph that has each edge with probability p."""
    others, p = whole(vertices, "vertices", 3, 10**9) - 2, real(p, "p", _SIZES[0], 1)
    # An edge flips with probability 2p(1 − p), and then moves the count by B ~ Binomial(others, p²).
    flips, wedge = 2 * p * (1 - p), p * p
    cutoffs = np.unique(
        np.ceil(others * wedge + np.geomspace(0.01, 200, 200) * sqrt(1 + others * wedge)).clip(1, others)
    )
    tails = [_binomial_tail(others, wedge, int(cutoff)) for cutoff in cutoffs]
    return _HighSensitivity(vertices * (vertices - 1) // 2, cutoffs, flips * np.array(tails), flips * cutoffs)


def _binomial_tail(n: int, p: float, cutoff: int) -> float:
    """At least E[B, where B > cutoff], for a cutoff past the mean: its terms fall faster than a geometric series."""
    if (k := cutoff + 1) > n:
        return 0
    first = lgamma(n + 1) - lgamma(k) - lgamma(n - k + 1) + k * log(p) + (n - k) * log1p(-p)  # ln(k·P[B = k])
    return exp(max(first, -700) + 1e-4) / (1 - (n - k) * p / (k * (1 - p)))  # lgamma errs by less at a billion


def exponential_mechanism(candidates: int, epsilon: float, sensitivity: float) -> Bound:
    """Theorem 2.5: how far the score of a choice made with weights exp(ε·score/2λ) falls short of the best."""
    scale = 2 * real(sensitivity, "sensitivity", *_SIZES) / real(epsilon, "epsilon", *_SIZES)
    return _Decay(whole(candidates, "candidates", most=_MOST), scale, 1)


def select_subsample(deviations: Iterable[float], cutoff: float, epsilon: float) -> int | None:
    """Algorithm B: the position of a sample whose f(S) − E[f] is large, or None, which scores 0.

    THIS IS NOT THE LEDGER'S GUARANTEE, AND PROTECTS NO PERSON. It is (ε, (f, λ))-private: it hides only changes that
    move each deviation by at most λ = `cutoff`, and one person can move a function of high sensitivity by more.
    """
    rate = real(epsilon, "epsilon", *_SIZES) / (2 * real(cutoff, "cutoff", *_SIZES))
    scores = [0.0, *(real(deviation, "A deviation") for deviation in deviations)]
    best, depth = max(scores), 1024  # weights below exp(−depth) of the best are raised to that, which keeps the privacy
    # A table of one made-up row lends the exact sampler: at this ρ, noisy_select's weights are exp(score).
    sampler = PrivateTable({"row": [0]}, rho=depth**2 / 8)
    chosen = sampler.noisy_select(
        range(len(scores)), lambda at: max(rate * (scores[at] - best), -depth), (-depth, 0), rho=depth**2 / 8
    )
    return chosen - 1 if chosen else None


def plot(bounds: Mapping[str, Bound]) -> "Chart":
    """The bounds on one chart, each from where it stops being vacuous. Needs the `plot` extra."""
    from pinqpy.api.plots import Chart, label

    if not isinstance(bounds, Mapping) or not bounds or not all(isinstance(bound, Bound) for bound in bounds.values()):
        raise QueryError('Give bounds by name, as in plot({"McDiarmid": mcdiarmid(1000, 1)}).')
    least = 1e-9
    start = min(bound.margin(0.5) for bound in bounds.values()) / 3
    deviations = np.geomspace(start, max(bound.margin(1 - least) for bound in bounds.values()) * 1.2, 400)
    chart = Chart(6.4, 4)
    [panel] = chart.panels(1)
    lines = [panel.plot(deviations, list(map(bound.probability, deviations)))[0] for bound in bounds.values()]
    panel.set(
        xscale="log", yscale="log", ylim=(least, 2), xlabel="deviation", ylabel="probability, at most (1 is vacuous)"
    )
    panel.grid(alpha=0.25)
    panel.legend(lines, list(map(label, bounds)), frameon=False, loc="lower left")
    return chart
