"""The sparse vector: any number of tests against a secret threshold, at a price for each one that passes.

A *round* draws a threshold z ~ Laplace(Δ/ε₁). Each value v gets its own y ~ Laplace(kΔ/ε₂) and is a hit if v + y ≥ z,
which ends the round. Values are integers that a neighbour moves by at most Δ, and may be chosen after seeing misses.

A round is ε-DP for ε = ε₁ + ε₂, as in Lyu, Su and Li (2017, Algorithm 1). Take draws that give some misses and then a
hit, and shift them by whole numbers to give the same on the neighbour. The misses' y stay.
  - In general (k = 2), raise z by Δ, so misses still miss, and the hit's y by 2Δ, so it still hits.
  - If all values rise (k = 1), raise both by Δ. If all fall, leave z, and raise the hit's y by Δ.
The shift is one to one, and makes the draws at most exp(ε) times less likely. With no hit, only z moves.

Other queries may run in between, under any budget. Let P and P′ be the chances of the round's answers so far on two
neighbours, and w = exp(ε). Neither A = (wP − P′)/(w − 1) nor B = (wP′ − P)/(w − 1) is ever negative, so each is the law
of some way to answer, and P = (wA + B)/(w + 1) while P′ = (A + wB)/(w + 1). So the round is as if one ε-DP coin, tossed
at the charge, chose A or B, and nothing later read the data. Rounds share no noise, so each is one more such coin. The
ledger adds their ε, or under zCDP their ε²/2 (Bun and Steinke 2016), as it does for any query.

Where a person changes c rows, each worth Δ/c, go one row at a time: each step loses 1/c of the ε. So the values need
only move one way when *one row* is added, even if the person adds some rows and removes others.
"""

import os
from fractions import Fraction
from functools import partial
from threading import RLock
from typing import NoReturn

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.integers import Ints
from pinqpy.privacy.conversion import pure_epsilon
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Laplace
from pinqpy.privacy.seam import randomised
from pinqpy.storage.locks import holding


def noises(cost: Cost, sensitivity: int, monotone: bool) -> tuple[Laplace, Laplace]:
    """For the threshold and for each value, in a round that costs `cost`."""
    epsilon = pure_epsilon(cost)
    k, share = (1, Fraction(1, 2)) if monotone else (2, Fraction(2, 5))  # about 1 : k^⅔, for the least variance
    return Laplace(sensitivity / (share * epsilon)), Laplace(k * sensitivity / ((1 - share) * epsilon))


class SparseVector:
    """Up to `rounds` rounds, which cost `cost` together. Two copies would each have those rounds, so there are none."""

    def __init__(self, cost: Cost, sensitivity: int, rounds: int = 1, monotone: bool = False) -> None:
        self.threshold_noise, self.value_noise = noises(cost * Fraction(1, rounds), sensitivity, monotone)
        self._unopened = rounds
        self._threshold: int | None = None
        self._lock, self._pid = RLock(), os.getpid()

    def __reduce__(self) -> NoReturn:
        raise QueryError("A secret threshold cannot be pickled or copied. Pay for another.")

    @randomised
    def hits(self, values: Ints) -> tuple[list[int], int]:
        """Where values seem at least 0, and how many hits remain. After the last hit, no value is tested."""
        if self._pid != os.getpid():
            raise QueryError("A secret threshold serves only the process that paid for it. Pay for another here.")
        return holding(self._lock, partial(self._test, self.value_noise.add_to(values)))

    def _test(self, noisy: Ints) -> tuple[list[int], int]:
        found: list[int] = []
        start = 0
        while start < len(noisy) and self._remaining:
            threshold = self._take_threshold()  # an interruption from here on loses the round, never repeats it
            above = noisy[start:] >= threshold
            if not above.any():
                self._threshold = threshold
                break
            found.append(start + int(above.argmax()))
            start = found[-1] + 1
        return found, self._remaining

    @property
    def _remaining(self) -> int:
        return self._unopened + (self._threshold is not None)

    def _take_threshold(self) -> int:
        threshold, self._threshold = self._threshold, None
        if threshold is None:
            self._unopened -= 1
            threshold = int(self.threshold_noise.add_to(np.zeros(1, np.int64))[0])
        return threshold
