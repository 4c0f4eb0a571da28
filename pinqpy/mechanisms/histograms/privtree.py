"""PrivTree (Zhang, Xiao and Xie 2016) with discrete noise: boxes are split while they seem full, to any depth.

A box at depth d with weight m has x = m − d·δ, and is split if max(x, −δ) + noise > 0. Let the noise have scale λ and
q = exp(−1/λ), so P[noise ≥ k] = q**k/(1 + q) for k ≥ 0, and let δ ≥ λ·ln 4. Add one step of weight to one cell. Only
the boxes on the path to that cell change, each from x to x + 1. The chance of a split grows by a factor of

    1                                                     where x < −δ,
    1/q                                                   where −δ ≤ x ≤ 0,
    1 + q**x·(1 − q)/(1 + q − q**x) ≤ exp(q**x/λ)         where x ≥ 1.

Down the path x falls by δ or more a level, so at most one box has −δ ≤ x < 0, and the others that matter have x at
least 0, δ, 2δ, …. So any tree gets likelier by at most exp((1 + 1/(1 − q**δ))/λ) ≤ exp(7/3λ). It gets less likely only
through the one box on the path that is not split, by at most exp(1/λ). Any change of weight is a chain of such steps,
so with λ = 7Δ/3ε a change of j ≤ Δ steps loses at most ε·j/Δ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from pinqpy.integers import Ints, add, widen
from pinqpy.privacy.entropy import Coins
from pinqpy.privacy.noise import Laplace
from pinqpy.privacy.seam import randomised

_LN_4 = Fraction(13863, 10000)  # rounded up
_HALVINGS = 2  # in one split


@dataclass(frozen=True)
class Leaves:
    starts: Ints
    stops: Ints
    """A row for each axis, and a column for each box: its first bin, and the one after its last."""
    weight: Ints


@dataclass(frozen=True)
class PrivTree:
    noise: Laplace
    bias: int

    @classmethod
    def of(cls, epsilon: Fraction, sensitivity: int) -> Self:
        noise = Laplace(Fraction(7, 3) * sensitivity / epsilon)
        return cls(noise, math.ceil(noise.scale * _LN_4))

    @randomised
    def splits(self, weight: Ints, depth: int) -> Coins:
        biased = np.maximum(widen(add(weight, -depth * self.bias), self.bias), -self.bias)
        return self.noise.add_to(biased) > 0

    def grow(self, places: Sequence[Ints], weight: Ints, shape: Sequence[int], halvings: Sequence[int]) -> Leaves:
        """Boxes that tile `shape`, by depth and then by place, with their exact weights.

        `places` has the bins of the cells that are not empty. `halvings` names the axis of each in turn, and is public.
        An empty box has under one child on average, so the tree's size follows the number of those cells.
        """
        bits, ends = np.bincount(halvings, minlength=len(shape)), np.array(shape)[:, None]
        starts, boxes, leaves = np.zeros((len(shape), 1), np.int64), np.zeros(weight.size, np.int64), []
        for depth in range(len(halvings) + 1):
            axes = halvings[depth * _HALVINGS :][:_HALVINGS]
            totals = np.zeros(starts.shape[1], weight.dtype)
            np.add.at(totals, boxes, weight)
            real = (starts < ends).all(axis=0)  # a side that is no power of two leaves some boxes outside
            split = np.zeros_like(real)
            if axes:
                split[real] = self.splits(totals[real], depth)
            done = real & ~split
            leaves.append((starts[:, done], np.minimum(starts[:, done] + (1 << bits[:, None]), ends), totals[done]))
            if not split.any():
                break
            if not (going := split[boxes]).all():
                places, weight, boxes = [place[going] for place in places], weight[going], boxes[going]
            starts, boxes = starts[:, split], (split.cumsum() - 1)[boxes]
            for axis in axes:
                bits[axis] -= 1
                starts = starts.repeat(2, axis=1)
                starts[axis, 1::2] += 1 << bits[axis]
                boxes = 2 * boxes + (places[axis] >> bits[axis] & 1)
        return Leaves(*(np.concatenate(parts, axis=-1) for parts in zip(*leaves, strict=True)))
