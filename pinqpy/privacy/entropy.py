"""Exact random integers and coins, on whole arrays, from the operating system's generator.

Everything that involves exp rests on one real variable E with P[E ≥ x] = exp(−x). It is never rounded: `ticks` draws
its leading digits, and `refine` as many further ones as a question about it needs.
"""

import operator
import os
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pinqpy.integers import Ints, magnitude, narrow, widen

Coins = NDArray[np.bool_]

TICKS = 64  # the steps in one unit of E; it divides 256
_FIRST_BITS = 16  # enough to settle 99% of ticks


def random_bytes(n: int) -> bytes:
    """The only source of randomness. Nothing is buffered, so a forked process shares none of it."""
    return os.urandom(n)


def _words(width: int, size: int) -> Ints:
    """Uniform integers of `width` bits, which is 8, 16, 32 or a multiple of 62."""
    if width <= 32:
        return np.frombuffer(random_bytes(size * width // 8), dtype=f"<u{width // 8}")
    words = np.frombuffer(random_bytes(8 * size), dtype="<i8") & (2**62 - 1)
    return words if width == 62 else np.asarray(_words(width - 62, size).astype(object) << 62 | words)


def uniform(bound: int | Ints, size: int) -> Ints:
    """Uniform integers on [0, bound). An array gives each draw its own bound."""
    if isinstance(bound, np.ndarray):
        least, most = bound.min(initial=1), magnitude(bound)
    else:
        least = most = bound = operator.index(bound)
    if least < 1:
        raise ValueError("A uniform draw needs a bound of at least 1.")
    if most <= 1:
        return np.zeros(size, dtype=np.int64)
    # Four spare bits keep redraws rare, but are not worth leaving int64 for.
    bits = (most - 1).bit_length()
    width = 8 if bits <= 4 else 16 if bits <= 12 else 32 if bits <= 28 else -(-bits // 62) * 62
    if isinstance(bound, np.ndarray):
        bound = widen(bound, 2**width)
    # Each value below the bound comes from equally many words. The words left over are drawn again.
    draws = _words(width, size) // (2**width // bound)
    draws = draws.astype(np.int64 if width <= 62 else object, copy=False)
    if (again := (draws >= bound).nonzero()[0]).size:
        draws[again] = uniform(bound[again] if isinstance(bound, np.ndarray) else bound, again.size)
    return narrow(draws)


def bernoulli(num: int | Ints, den: int | Ints, size: int) -> Coins:
    """Coins that are true with probability num/den."""
    return uniform(den, size) < num


@cache
def _thresholds(bits: int) -> tuple[Ints, Ints]:
    """Ascending integer bounds, below and above, on 2**bits·exp(−t/TICKS) for t = …, 2, 1, from where it is under 1."""
    guard = 32
    one = 1 << (bits + guard)
    # The series of exp alternates with shrinking terms, so a partial sum is off by less than the next term.
    ratio, term, n = Fraction(0), Fraction(one), 0
    while abs(term) >= 1:
        n += 1
        ratio, term = ratio + term, -term / (TICKS * n)
    ratio_low, ratio_high = int(ratio) - 1, int(ratio) + 2
    low, high, rows = one, one, []
    while high > 1 << guard:
        low, high = low * ratio_low // one, high * ratio_high // one + 1
        rows.append((low >> guard, -(-high >> guard)))
    lows, highs = np.array(rows[::-1], dtype=object).T
    return narrow(lows), narrow(highs)


def _settle(prefixes: Ints, bits: int) -> Ints:
    """How many t ≥ 1 have U < exp(−t/TICKS), given the first bits of U; −1 where these bits leave it open."""
    lows, highs = _thresholds(bits)
    surely = lows.size - lows.searchsorted(prefixes, side="right")
    possibly = highs.size - highs.searchsorted(prefixes, side="right")
    return np.where(surely == possibly, surely, -1)  # a prefix of 0, the endless tail, is always open


@cache
def _first_table() -> Ints:
    return _settle(np.arange(2**_FIRST_BITS), _FIRST_BITS).astype(np.int16)


def ticks(size: int) -> Ints:
    """Draws of ⌊TICKS·E⌋, by inversion: E = −ln U, and the bits of a uniform U are drawn until they settle it."""
    bits, prefixes = _FIRST_BITS, _words(_FIRST_BITS, size)
    draws = _first_table().take(prefixes).astype(np.int64)
    unsettled = (draws < 0).nonzero()[0]
    prefixes = prefixes[unsettled].astype(np.int64)
    while unsettled.size:
        bits += 16
        prefixes = widen(prefixes, 2**bits) << 16 | _words(16, unsettled.size)
        draws[unsettled] = settled = _settle(prefixes, bits)
        unsettled, prefixes = unsettled[settled < 0], prefixes[settled < 0]
    return draws


def _survives(num: Ints, den: int, n: int = 1) -> Coins:
    """Coins of probability f(n) = 1 − f(n + 1)·x/n, where x = num/(TICKS·den) and num ≤ den. So f(1) = exp(−x)."""
    coins = _words(8, num.size) >= 256 // TICKS
    if (rare := (~coins).nonzero()[0]).size:
        coins[rare] = ~(bernoulli(num[rare], den * n, rare.size) & _survives(num[rare], den, n + 1))
    return coins


def _offsets(parts: int, size: int) -> Ints:
    """Draws on [0, parts) with P[k] ∝ exp(−k/(TICKS·parts)), by rejection from the uniform."""
    draws = widen(uniform(parts, size), parts)
    if parts > 1 and (again := (~_survives(draws, parts)).nonzero()[0]).size:
        draws[again] = _offsets(parts, again.size)
    return draws


def refine(drawn: Ints, scale: Fraction) -> Ints:
    """⌊scale·E⌋ for the E whose `ticks` are `drawn`. On fresh ticks it is geometric: P[k] ∝ exp(−k/scale)."""
    parts, divisor = (scale / TICKS).as_integer_ratio()
    # E has no memory, so where it lies within its tick is independent of which tick that is.
    fine = widen(drawn, max((int(drawn.max(initial=0)) + 1) * parts, divisor)) * parts
    fine += _offsets(parts, drawn.size)  # now ⌊TICKS·parts·E⌋
    fine //= divisor
    return narrow(fine)


def bernoulli_exp_between(low: Ints, high: Ints, num_at: Callable[[Ints], Ints], den: int) -> Coins:
    """`bernoulli_exp`, given low ≤ ⌊TICKS·num/den⌋ ≤ high. It asks for num itself only at the few close calls."""
    drawn = ticks(low.size)
    coins = drawn > high  # a coin is the event E ≥ num/den
    if (close := ((drawn >= low) & ~coins).nonzero()[0]).size:
        coins[close] = refine(drawn[close], Fraction(den)) >= num_at(close)
    return coins


def bernoulli_exp(num: Ints, den: int) -> Coins:
    """One coin for each num ≥ 0 of a flat array, true with probability exp(−num/den)."""
    whole = widen(num, max(TICKS * magnitude(num), den)) * TICKS // den
    return bernoulli_exp_between(whole, whole, num.take, den)
