"""Discrete Laplace and discrete Gaussian noise. Draws use integers alone; floats only describe the distributions.

On integer totals, Laplace(Δ₁/ε) is ε-DP, since a shift of 1 changes a draw's chance by a factor of exp(1/scale).
Gaussian(Δ₂²/2ρ) is ρ-zCDP: Canonne, Kamath and Steinke 2020, "The Discrete Gaussian for Differential Privacy",
Theorem 14.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from fractions import Fraction
from statistics import NormalDist
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.integers import Ints, add, multiply, narrow, widen
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.entropy import TICKS, Coins, bernoulli, bernoulli_exp, bernoulli_exp_between, refine, ticks
from pinqpy.privacy.seam import randomised

Floats = NDArray[np.float64]

_LEAST_PROBABILITY = 1e-305  # floats lose digits soon after
_SLACK = 1e-10  # relative; a hundred times the error of any float tail here
_SUMMED_VARIANCE = 256**2  # up to here a Gaussian's tail is summed, and beyond it integrated


class Noise(ABC):
    """A distribution on the integers, symmetric about 0."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def parameter(self) -> Fraction:
        """With the name, it is all that there is to know of the law."""

    @abstractmethod
    def sample(self, size: int) -> Ints:
        """Independent exact draws."""

    @property
    @abstractmethod
    def std(self) -> float:
        """The standard deviation."""

    @abstractmethod
    def _tail(self, k: Floats) -> Floats:
        """P[noise ≥ k] for whole k ≥ 1."""

    @abstractmethod
    def _invert_tail(self, probability: float) -> int:
        """The least k ≥ 1 whose `_tail` is at most `probability`."""

    def __str__(self) -> str:
        return f"discrete {self.name.title()} noise"

    @randomised
    def add_to(self, totals: Ints) -> Ints:
        """`totals`, of any shape, each with its own draw. All additive noise goes through here."""
        if totals.dtype.kind not in "iO":  # the low bits of a float would show through the noise
            raise TypeError(f"Noise is added to exact integers, not to {totals.dtype}.")
        return add(totals, self.sample(totals.size).reshape(totals.shape))

    def tail(self, k: ArrayLike) -> Floats:
        """P[noise ≥ k]."""
        whole = np.ceil(np.asarray(k, dtype=float))
        far = self._tail(np.maximum(whole, 1 - whole))
        return np.where(whole >= 1, far, 1 - far)

    def margin(self, confidence: float) -> int:
        """The least m with P[|noise| ≤ m] ≥ confidence."""
        return self._invert_tail((1 - confidence) / 2) - 1

    def cutoff(self, probability: Fraction) -> int:
        """The least k ≥ 1 with P[noise ≥ k] ≤ probability. Rounding can raise it, and never lowers it."""
        if probability < _LEAST_PROBABILITY:
            raise QueryError(f"A threshold needs a probability of at least {_LEAST_PROBABILITY}. Use a larger delta.")
        return self._invert_tail(min(float(probability), 1) * (1 - _SLACK))


def _shorten(scale: Fraction) -> Fraction:
    """`scale`, raised by less than a relative 1e-7 where a long numerator would push draws out of int64."""
    if scale <= 0:
        raise ValueError("Noise needs a positive parameter.")
    num, den = scale.as_integer_ratio()
    if num < 2**32:
        return Fraction(num, den)
    shift = max(0, 26 - num.bit_length() + den.bit_length())
    return Fraction(-(-(num << shift) // den), 1 << shift)


@dataclass(frozen=True)
class Laplace(Noise):
    """P[k] ∝ exp(−|k|/scale)."""

    scale: Fraction
    name = "laplace"

    @property
    def parameter(self) -> Fraction:
        return self.scale

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _shorten(self.scale))

    def sample(self, size: int) -> Ints:
        # Two geometric draws of ratio q differ by k with probability ∝ Σⱼ qʲ·q^(j + |k|) ∝ q^|k|.
        draws = refine(ticks(2 * size), self.scale)
        return narrow(draws[:size] - draws[size:])

    @property
    def std(self) -> float:
        rate = 1 / float(self.scale)
        return math.sqrt(2) * math.exp(-rate / 2) / -math.expm1(-rate)

    def _tail(self, k: Floats) -> Floats:
        scale = float(self.scale)
        return np.exp(-k / scale) / (1 + math.exp(-1 / scale))

    def _invert_tail(self, probability: float) -> int:
        scale = float(self.scale)
        return max(1, math.ceil(-scale * math.log(probability * (1 + math.exp(-1 / scale)))))


@dataclass(frozen=True)
class Gaussian(Noise):
    """P[k] ∝ exp(−k²/(2·variance)).

    Drawn by rejection. For any whole c ≥ 0, k² = (2c + 1)·k + (k − c)(k − c − 1) − c(c + 1). So a geometric k of scale
    2·variance/(2c + 1), kept with probability exp(−(k − c)(k − c − 1)/(2·variance)), has the law of the right half.
    The product of two consecutive integers is never negative, and c near the standard deviation keeps the most.
    """

    variance: Fraction
    _centre: int = field(init=False, repr=False, compare=False)
    _scale: Fraction = field(init=False, repr=False, compare=False)
    name = "gaussian"

    @property
    def parameter(self) -> Fraction:
        return self.variance

    def __post_init__(self) -> None:
        centre = math.isqrt(max(0, int(self.variance)))
        half = Fraction(2 * centre + 1, 2)
        scale = _shorten(self.variance / half)
        object.__setattr__(self, "variance", scale * half)
        object.__setattr__(self, "_centre", centre)
        object.__setattr__(self, "_scale", scale)

    def sample(self, size: int) -> Ints:
        draws = np.zeros(0, dtype=np.int64)
        while (missing := size - draws.size) > 0:
            tries = missing * 7 // 5 + 8
            k, negative = refine(ticks(tries), self._scale), bernoulli(1, 2, tries)
            kept = self._keeps(k) & ((k > 0) | negative)  # or 0 would come up under both signs
            draws = np.concatenate([draws, np.where(negative, -k, k)[kept][:missing]])
        return narrow(draws)

    def _keeps(self, k: Ints) -> Coins:
        """Coins of probability exp(−(k − c)(k − c − 1)/(2·variance))."""
        num, den = self.variance.as_integer_ratio()
        gaps = widen(k, self._centre + 1) - self._centre
        j = np.maximum(gaps - 1, -gaps)  # j ≥ 0, and j(j + 1) is that product

        def exponent(j: Ints) -> Ints:
            return multiply(multiply(j, j + 1), den)

        step = self._centre >> 10
        if step < 4:
            return bernoulli_exp(exponent(j), 2 * num)
        # Wide noise would square its way out of int64. With n = j // step, (n·step)² ≤ j(j + 1) ≤ ((n + 1)·step)².
        n, per_tick = narrow(j // step), 2 * num // (den * TICKS * step**2)
        low, high = multiply(n, n) // (per_tick + 1), multiply(n + 1, n + 1) // per_tick
        return bernoulli_exp_between(low, high, lambda at: exponent(j[at]), 2 * num)

    @cached_property
    def _masses(self) -> Floats:
        """P[k] for k = 0, 1, …, until it is 0 as a float."""
        k = np.arange(39 * math.sqrt(self.variance) + 2)
        weights = np.exp(-(k**2) / (2 * float(self.variance)))
        return weights / (2 * float(weights.sum()) - 1)

    @cached_property
    def _tails(self) -> Floats:
        return self._masses[::-1].cumsum()[::-1]

    @property
    def std(self) -> float:
        if self.variance >= 4:  # the two differ by a relative 1e-31 at most
            return math.sqrt(self.variance)
        return math.sqrt(2 * self._masses @ np.arange(self._masses.size) ** 2)

    def _tail(self, k: Floats) -> Floats:
        if self.variance <= _SUMMED_VARIANCE:
            return np.asarray(self._tails[np.fmin(k, self._tails.size - 1).astype(np.int64)])
        # The normal's tail from k − ½ is never too small. Where the density is convex, each term is below its integral
        # over k ± ½; where it is concave, the terms left out of both tails are above theirs. The normalising sum is
        # within exp(−variance) of the normal's.
        return np.asarray(np.frompyfunc(math.erfc, 1, 1)((k - 0.5) / math.sqrt(2 * self.variance)) / 2, dtype=float)

    def _invert_tail(self, probability: float) -> int:
        if self.variance <= _SUMMED_VARIANCE:
            return max(1, int((self._tails > probability).sum()))
        return max(1, math.ceil(0.5 - self.std * NormalDist().inv_cdf(probability)))


def calibrate(cost: Cost, sensitivity: int) -> Noise:
    """Noise for totals of sensitivity Δ. A change of j ≤ Δ loses at most j/Δ of the cost.

    A bound on the sum of the changes bounds their Euclidean length too.
    """
    if cost.rho:
        return Gaussian(sensitivity**2 / (2 * cost.rho))
    return Laplace(sensitivity / cost.epsilon)
