"""Running totals under continual release: a noisy total after every step, for one cost.

Each mechanism encodes the steps' exact integer totals, adds noise to the encoding, and decodes. Its `stretch` bounds
how far the encoding moves when one cell of one step changes by 1. A person changes the steps by at most `sensitivity`
in all, so moves the encoding by at most sensitivity·stretch, by the triangle inequality. Under zCDP too that is
linear, not a root: the person's events may all fall in one step.

Both hold when later events depend on earlier answers, and when other queries run in between. For pure ε, fixing the
answers fixes both streams, and `sparse_vector` shows why that bound on every transcript is enough. For zCDP, the
encoder looks only backward, so each step is a Gaussian mechanism whose shift, and so its cost ρₜ, is known by then.
Given the past, the step's likelihood ratio L has E[Lᵅ] ≤ exp(α(α − 1)ρₜ). So the product of these Lᵅ/exp(α(α − 1)ρₜ)
has a mean of at most 1, and Σρₜ ≤ ρ on every path. That is the Rényi filter of Feldman and Zrnic (2021).

A state is an array of integers with a column for each cell. It holds exact totals, so it is secret.
"""

import math
import os
from abc import ABC, abstractmethod
from fractions import Fraction
from itertools import count

import numpy as np

from pinqpy.integers import Ints, magnitude, narrow, widen
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.seam import randomised

_POOL = 1024  # draws made at once, since one costs nearly as much


class Continual(ABC):
    stretch: int
    rows: int
    """Of a state, which starts as zeros."""
    scale = 1
    """Noisy totals come multiplied by this."""

    def __init__(self, cost: Cost, sensitivity: int) -> None:
        self.noise = calibrate(cost, sensitivity * self.stretch)
        self._pool: Ints = np.zeros(0, np.int64)
        self._pid = os.getpid()

    @abstractmethod
    def advance(self, state: Ints, step: int, amounts: Ints) -> tuple[Ints, Ints]:
        """A new state, and the noisy totals of steps 1 to `step`. Privacy needs each step to be published once."""

    @abstractmethod
    def spread(self, before: int, step: int) -> float:
        """The Euclidean length of the draws' weights in the total at `step` less that at `before`, which may be 0."""

    def _draw(self, size: int) -> Ints:
        """Draws that nothing else has used, not even a forked process."""
        if self._pool.size < size or self._pid != os.getpid():
            self._pool, self._pid = self.noise.add_to(np.zeros(max(size, _POOL), np.int64)), os.getpid()
        draws, self._pool = self._pool[:size], self._pool[size:]
        return draws


def continual(cost: Cost, sensitivity: int, steps: int) -> Continual:
    """One person changes the amounts by at most `sensitivity`, summed over all steps and cells."""
    return (Toeplitz if cost.rho else Tree)(cost, sensitivity, steps)


class Toeplitz(Continual):
    """A buffered linear Toeplitz factorisation (Dvijotham and others 2024), in integers, for Gaussian noise.

    With u = scale·amount, a step emits u + Σᵢ ⌊bᵢ/mᵢ⌋, and then each buffer bᵢ becomes bᵢ − ⌊bᵢ/τᵢ⌋ + u. Without the
    floors that is a convolution with c₀ = 1, cⱼ = Σᵢ θᵢʲ⁻¹/mᵢ, where θᵢ = 1 − 1/τᵢ. Summing the geometric series,
    ‖c‖² ≤ 1 + Σᵢₖ 1/(mᵢ·mₖ·(1 − θᵢ·θₖ)).

    The floors put an error eᵢ in buffer i, which a step turns into θᵢ·eᵢ plus something in [0, 1), so 0 ≤ eᵢ < τᵢ. With
    n buffers, what is emitted therefore errs by between −n and Σᵢ τᵢ/mᵢ, whatever the amounts, and the errors of two
    streams differ by less than R = n + Σᵢ τᵢ/mᵢ a step. So the Euclidean stretch is at most scale·‖c‖ + R·√steps.

    The choice of τ and m bears on accuracy alone. It makes cⱼ follow 1/√(πj), as the square-root factorisation does.
    """

    def __init__(self, cost: Cost, sensitivity: int, steps: int) -> None:
        lives = [3 * 4**i for i in range(16) if 3 * 4**i <= 4 * steps]  # τ
        divisors = [round(2.2 * math.sqrt(life)) for life in lives]  # m
        buffers = [(1 - Fraction(1, life), divisor) for life, divisor in zip(lives, divisors, strict=True)]
        squares = Fraction(1) + sum(1 / (m * n * (1 - a * b)) for a, m in buffers for b, n in buffers)
        slip = len(lives) + sum(map(Fraction, lives, divisors))  # R
        rounding = _root_above(slip**2 * steps)
        self.scale = 1024 * rounding  # so that rounding adds under 0.1% to the noise
        self.stretch = _root_above(self.scale**2 * squares) + rounding
        self.rows = 2 * len(lives) + 1  # the encoder's buffers, the decoder's, and the noisy total
        self._lives, self._divisors = np.array(lives)[:, None], np.array(divisors)[:, None]
        super().__init__(cost, sensitivity)

        # One draw adds Σₖ weightₖ·rateₖʲ to the total j steps later. The rates are 1 and the eigenvalues of the
        # decoder's recursion, which is symmetric once buffer i is divided by √mᵢ.
        roots = np.array(divisors) ** -0.5
        decays, axes = np.linalg.eigh(np.diag(1 / np.array(lives)) + np.outer(roots, roots))
        self._weights = np.append((roots @ axes) ** 2 / decays, 1 / float(1 + slip - len(lives)))
        self._rates = np.append(1 - decays, [1])
        self._products = np.outer(self._rates, self._rates)

    @randomised
    def advance(self, state: Ints, step: int, amounts: Ints) -> tuple[Ints, Ints]:
        draws, n = self._draw(amounts.size), len(self._lives)
        largest = 4 * (magnitude(state) + self.scale * (magnitude(amounts) + 1) + magnitude(draws))  # as Σ 1/m < 1
        state, exact = widen(state, 2 * largest), widen(amounts, 2 * largest) * self.scale
        buffers = state[:-1].reshape(2, n, -1)
        carried = (buffers // self._divisors).sum(axis=1)
        encoded = exact + carried[0] + draws
        # From here on the decoder sees `encoded` alone. It undoes the encoder exactly, floors and all.
        decoded = encoded - carried[1]
        buffers = buffers - buffers // self._lives + np.array([exact, decoded])[:, None]
        total = state[-1] + decoded
        return narrow(np.concatenate([*buffers, total[None]])), narrow(total)

    def spread(self, before: int, step: int) -> float:
        width = step - before
        earlier = self._squares(self._weights * (self._rates**width - 1), before) if before else 0
        return math.sqrt(self._squares(self._weights, width) + earlier)

    def _squares(self, weights: np.ndarray, terms: int) -> float:
        """The sum over j < terms of (Σₖ weightₖ·rateₖʲ)²."""
        above, below = 1 - self._products**terms, 1 - self._products
        above[-1, -1], below[-1, -1] = terms, 1
        return float(weights @ (above / below) @ weights)


class Tree(Continual):
    """A tree with subtraction (Andersson, Pagh, Steiner and Torkamani 2024), for Laplace noise.

    A node of level l is the total of widthˡ consecutive steps, plus a draw. A step lies in one node of each level, so
    the stretch, summed over the nodes, is the number of levels. Write a step's number with digits from −width/2 to
    width/2. The total up to it is then a sum of nodes: from each level as many as its digit, subtracted if that is
    negative. Steps that are yet to come cancel in this sum, so it equals the exact total plus those nodes' draws.
    """

    def __init__(self, cost: Cost, sensitivity: int, steps: int) -> None:
        # A total takes about levels·width/4 nodes, and the variance of each grows as levels².
        shapes = [(levels, _least_width(levels, steps)) for levels in range(1, 12)]
        self.stretch, self._width = min(shapes, key=lambda shape: shape[0] ** 3 * shape[1])
        self.rows = self.stretch * self._width + 1  # for each level the noise of each digit, and the exact total
        super().__init__(cost, sensitivity)

    @randomised
    def advance(self, state: Ints, step: int, amounts: Ints) -> tuple[Ints, Ints]:
        width, places = self._width, self._places(step)
        # A level needs new nodes when the digits above it change. It never returns to the old ones.
        stale = sum(step == 1 or now[0] != then[0] for now, then in zip(places, self._places(step - 1), strict=True))
        draws = self._draw(stale * width * amounts.size)
        largest = self.rows * (magnitude(state) + magnitude(amounts) + magnitude(draws))
        state = widen(state, largest).copy()
        if stale:  # they are the lowest levels
            sums = widen(draws, largest).reshape(stale, width, -1).cumsum(axis=1)
            state[: stale * width] = (sums - sums[:, width // 2, None]).reshape(stale * width, -1)
        state[-1] += amounts.astype(state.dtype)
        used = [level * width + width // 2 + digit for level, (_, digit) in enumerate(places)]
        return narrow(state), narrow(state[[*used, -1]].sum(axis=0))

    def spread(self, before: int, step: int) -> float:
        levels = zip(self._places(before), self._places(step), strict=True)
        return math.sqrt(sum(abs(a - b) if over == above else abs(a) + abs(b) for (over, a), (above, b) in levels))

    def _places(self, step: int) -> list[tuple[int, int]]:
        """For each level from the lowest, the number that the digits above it spell, and its own digit."""
        places, half = [], self._width // 2
        for _ in range(self.stretch):
            step, digit = divmod(step + half, self._width)
            places.append((step, digit - half))
        return places


def _least_width(levels: int, steps: int) -> int:
    """The least odd width at which so many digits reach `steps`."""
    return next(width for width in count(int((2 * steps) ** (1 / levels)) - 1 | 1, 2) if width**levels > 2 * steps)


def _root_above(square: Fraction | int) -> int:
    return math.isqrt(math.ceil(square)) + 1
