"""Noise on every cell of a vast domain, of which only the large results are shown. No empty cell is visited.

Both sifters are post-processing of discrete Laplace noise on all cells (Cormode, Procopiuc, Srivastava and Tran 2011,
"Differentially Private Publication of Sparse Data"), so they cost what that noise costs, and no δ. That needs the
output to have exactly that law. An empty cell survives with a chance p, independently of all others, and then has the
law of noise that survived. `_successes` draws the former for every cell, and `_survivors` the latter.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Self

import numpy as np

from pinqpy.integers import Ints, add, magnitude, narrow, widen
from pinqpy.privacy.entropy import Coins, bernoulli, refine, ticks, uniform
from pinqpy.privacy.noise import Laplace
from pinqpy.privacy.seam import randomised

_BITS = 62  # of a uniform number, drawn at a time
_GUARD = 200
"""Spare digits. A chance takes a dozen correctly rounded steps, whose errors grow by no more than the product of the
noise's scale (under 1e50), a threshold (under 1e70) and the number of cells (under 1e19)."""


@dataclass(frozen=True)
class Sifter(ABC):
    noise: Laplace
    threshold: int
    """At least 1."""

    @randomised
    def release(self, cells: Ints, totals: Ints, size: int) -> tuple[Ints, Ints]:
        """The survivors among `size` cells, in order, and their noisy totals. `cells` has all that are not empty."""
        noisy = self.noise.add_to(totals)
        kept = self._keeps(noisy)
        lucky = _successes(self._chance, size)
        lucky = lucky[~np.isin(lucky, cells, assume_unique=True)]
        shown = np.concatenate([cells[kept], lucky])
        order = shown.argsort()  # or the order would tell which were empty
        return shown[order], narrow(np.concatenate([noisy[kept], self._survivors(lucky.size)])[order])

    def _power(self, exponent: int) -> Decimal:
        """q**exponent, where the noise has P[k] = q**|k|·(1 − q)/(1 + q), and so P[noise ≥ k] = q**k/(1 + q)."""
        return _exp(-exponent / self.noise.scale)

    def _geometric(self, size: int) -> Ints:
        """P[k] ∝ q**k. Noise that reaches a threshold exceeds it by this."""
        return refine(ticks(size), self.noise.scale)

    @abstractmethod
    def _keeps(self, noisy: Ints) -> Coins: ...

    @abstractmethod
    def _chance(self) -> Decimal:
        """That an empty cell is kept, to the current precision."""

    @abstractmethod
    def _survivors(self, size: int) -> Ints:
        """Draws of the noise, given that it was kept."""


class HighPass(Sifter):
    """Keeps the values that reach the threshold."""

    @classmethod
    def showing(cls, share: Fraction, noise: Laplace) -> Self:
        """The one that keeps at most about this share of empty cells."""
        return cls(noise, noise.cutoff(share))

    def _keeps(self, noisy: Ints) -> Coins:
        return noisy >= self.threshold

    def _chance(self) -> Decimal:
        return self._power(self.threshold) / (1 + self._power(1))

    def _survivors(self, size: int) -> Ints:
        return add(self._geometric(size), self.threshold)


class ThresholdSample(Sifter):
    """Keeps a value v if |v| reaches a bar that is uniform from 1 to the threshold τ: with chance min(|v|/τ, 1)."""

    @classmethod
    def showing(cls, share: Fraction, noise: Laplace) -> Self:
        mean = 2 * float(noise.tail(1)) / -math.expm1(-1 / noise.scale)  # of |noise|
        return cls(noise, max(1, math.ceil(mean / share)))

    def _keeps(self, noisy: Ints) -> Coins:
        return uniform(self.threshold, noisy.size) < abs(noisy)

    def _chance(self) -> Decimal:
        q = self._power(1)  # the mean over all bars t of 2·q**t/(1 + q)
        return 2 * q * (1 - self._power(self.threshold)) / ((1 + q) * (1 - q) * self.threshold)

    def _survivors(self, size: int) -> Ints:
        # Given that it was reached, the bar is t with probability ∝ q**t, as is 1 + (a geometric draw modulo τ).
        bars = widen(self._geometric(size), self.threshold) % self.threshold + 1
        sizes = add(bars, self._geometric(size))
        return np.where(bernoulli(1, 2, size), sizes, -sizes)


def _successes(chance: Callable[[], Decimal], size: int) -> Ints:
    """Which of `size` independent coins of this chance p < 1 come up, in order, in time that follows their number.

    Geometric gaps of scale s propose each coin independently with chance r = 1 − exp(−1/s). With s rational they are
    drawn exactly, and with r ≥ p a proposal can be accepted with chance p/r. Any such s gives the same law.
    """
    with localcontext(_precision(0)):
        rate = max(-Fraction((1 - chance()).ln()) * Fraction(101, 100), Fraction(1, size))
    scale = Fraction(math.floor(1 / rate)) if rate < 1 / 16 else Fraction(1, math.ceil(16 * rate)) * 16
    batches, last = [], -1
    while last < size:
        gaps = add(refine(ticks(int((size - last) * min(1 / scale, Fraction(1))) + 4), scale), 1)
        places = widen(gaps, size + gaps.size * magnitude(gaps)).cumsum() + last
        batches.append(places[places < size].astype(np.int64))
        last = int(places[-1])
    proposed = np.concatenate(batches)
    return proposed[_below(lambda: chance() / (1 - _exp(-1 / scale)), np.zeros(proposed.size, np.int64), 0)]


def _below(number: Callable[[], Decimal], prefixes: Ints, bits: int) -> Coins:
    """Whether uniform numbers that begin with these bits are below `number`. Bits are drawn until that is sure."""
    bits += _BITS
    prefixes = widen(prefixes, 2**bits) << _BITS | uniform(2**_BITS, prefixes.size)
    with localcontext(_precision(bits)):
        near = int(number() * 2**bits)  # the truth is above near − 1 and below near + 2
    coins: Coins = prefixes < near - 1
    if (close := (~coins & (prefixes < near + 2)).nonzero()[0]).size:
        coins[close] = _below(number, prefixes[close], bits)
    return coins


def _precision(bits: int) -> Context:
    return Context(prec=bits // 3 + _GUARD, Emin=-10 * (bits + _GUARD), traps=[])


def _exp(exponent: Fraction) -> Decimal:
    return (Decimal(exponent.numerator) / exponent.denominator).exp()
