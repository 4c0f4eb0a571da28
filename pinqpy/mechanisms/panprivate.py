"""States that are private when read once (Dwork, Naor, Pitassi, Rothblum and Yekhanin 2010).

A state costs one ε, and each estimate another. What is private, for the sum of these, is one look at the state at any
moment together with all the estimates, before and after it.
"""

from fractions import Fraction
from math import factorial

import numpy as np
from numpy.typing import NDArray

from pinqpy.integers import Ints, add
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.entropy import bernoulli
from pinqpy.privacy.noise import calibrate

_GRID = 2**62


class Tally:
    """A count that starts at a draw of noise, where one person adds at most `sensitivity`.

    Take away the person's events. Raising the first draw by those before the look gives the same look, at the state's
    cost. Each estimate is then off by at most `sensitivity`, which its own draw covers.
    """

    def __init__(self, state: Cost, estimate: Cost, sensitivity: int) -> None:
        self.inner, self.outer = calibrate(state, sensitivity), calibrate(estimate, sensitivity)

    def start(self) -> Ints:
        return self.inner.add_to(np.zeros(1, np.int64))

    def add(self, state: Ints, events: int) -> Ints:
        return add(state, events)

    def release(self, state: Ints) -> int:
        return int(self.outer.add_to(state)[0])


class Marks:
    """Bits that are 1 with probability 1 − p at first, and p when drawn again, at each sighting of their person.

    A person touches one bit, however often they come. At the look it is a coin of p or 1 − p, and p/(1 − p) ≤ e^ε. No
    other bit depends on them. Whatever that bit is at other moments, it moves the number of ones by at most 1, which
    each estimate's own draw covers.
    """

    def __init__(self, state: Cost, estimate: Cost) -> None:
        epsilon = min(state.epsilon, Fraction(40))  # beyond which the grid has no finer p
        odds = sum((epsilon**n / factorial(n) for n in range(100)), Fraction(0))  # below e^ε: the terms left out add
        self._likely = _GRID * odds // (1 + odds)
        self.p = Fraction(self._likely, _GRID)
        self.outer = calibrate(estimate, 1)

    def start(self, size: int) -> NDArray[np.bool_]:
        return ~bernoulli(self._likely, _GRID, size)

    def mark(self, state: NDArray[np.bool_], positions: NDArray[np.integer]) -> None:
        state[positions] = bernoulli(self._likely, _GRID, len(positions))

    def release(self, state: NDArray[np.bool_]) -> int:
        return int(self.outer.add_to(np.array([np.count_nonzero(state)], np.int64))[0])
