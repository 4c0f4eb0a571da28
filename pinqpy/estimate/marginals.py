"""Least squares over noisy marginal tables of the same rows. All of it is post-processing.

A table splits into orthogonal *residuals*, one for each subset of its axes: the total, each axis's departure from the
total, each pair's departure from those, and so on. Tables that share axes share those residuals, and independent noise
of one variance stays so in an orthonormal basis. So least squares is a weighted mean for each residual, and the errors
of different residuals are uncorrelated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.estimate.answers import Estimate, Floats, Interval

Axes = tuple[int, ...]
"""A marginal table, by the rising numbers of its axes."""


def subsets(axes: Axes) -> list[Axes]:
    return [subset for width in range(len(axes) + 1) for subset in combinations(axes, width)]


def cells_of(axes: Axes, sizes: Sequence[int]) -> int:
    return prod(sizes[axis] for axis in axes)


def exposure(axes: Axes, sizes: Sequence[int], weights: Sequence[float] = ()) -> dict[Axes, float]:
    """The variance of a cell is the sum of these, each over its residual's precision.

    With `weights`, it is that of a weighted sum of the cells along the last axis.
    """
    found: dict[Axes, float] = {(): 1.0}
    for axis in axes:
        size, own = sizes[axis], weights if weights and axis == axes[-1] else (1.0,)
        level = (sum(own) / size) ** 2
        contrast = max(sum(weight**2 for weight in own) / size - level, 0)
        found = {s: part * level for s, part in found.items()} | {(*s, axis): p * contrast for s, p in found.items()}
    return found


@dataclass
class Fit:
    """The consistent tables that are nearest to those added."""

    sizes: Sequence[int]
    precisions: dict[Axes, float] = field(default_factory=dict)
    sums: dict[Axes, Any] = field(default_factory=dict)
    """Of each residual's measurements, times their precisions."""

    def add(self, axes: Axes, precision: float, values: Floats | None = None) -> None:
        """`precision` is one over the variance of each cell. Variances need no `values`."""
        cells = cells_of(axes, self.sizes)
        reflected = None if values is None else _reflected(values * (precision / sqrt(cells)))
        for subset, block in _blocks(axes):
            self.precisions[subset] = self.precisions.get(subset, 0) + precision / cells
            if reflected is not None:
                self.sums[subset] = self.sums.get(subset, 0) + reflected[block]

    def table(self, axes: Axes) -> Floats:
        """Of any axes that were added together."""
        reflected = np.empty([self.sizes[axis] for axis in axes])
        for subset, block in _blocks(axes):
            reflected[block] = self.sums[subset] / (self.precisions[subset] * sqrt(reflected.size))
        return _reflected(reflected)

    def std(self, axes: Axes, weights: Sequence[float] = ()) -> float:
        """The same for each cell."""
        return sqrt(sum(part / self.precisions[s] for s, part in exposure(axes, self.sizes, weights).items()))


@dataclass(frozen=True, eq=False)
class Reconciled(Estimate):
    """Values that were made to agree with other tables. Their errors are correlated, so sums go by their intervals."""

    unbiased: Estimate
    """By least squares, assuming nothing of the data. Its intervals hold whatever was then done to the values."""

    @property
    def clipped(self) -> float | None:
        return self.unbiased.clipped

    def interval(self, confidence: float) -> Interval:
        lows, highs = self.unbiased.interval(confidence)
        lows, highs = np.minimum(lows, self.values), np.maximum(highs, self.values)
        if self.values.dtype.kind != "i":
            return lows, highs
        return np.floor(lows).clip(0).astype(np.int64), np.ceil(highs).clip(max=2**62).astype(np.int64)


def without_padding(table: NDArray[Any], masks: Sequence[tuple[int, NDArray[np.bool_]]]) -> NDArray[Any]:
    """Along each dimension, move what is outside its mask into it: evenly, or for whole counts to the first cell."""
    for dimension, mask in masks:
        whole, room = table.dtype.kind == "i", mask.sum(axis=dimension, keepdims=True)
        stray = np.where(mask, 0, table).sum(axis=dimension, keepdims=True)
        moved = stray * (mask.cumsum(axis=dimension) == 1) if whole else stray / np.maximum(room, 1)
        table = np.where(mask, table + moved, table * (room == 0))
    return table


def _blocks(axes: Axes) -> Iterator[tuple[Axes, tuple[slice | int, ...]]]:
    """Where each residual lies in a reflected table."""
    for subset in subsets(axes):
        yield subset, tuple(slice(1, None) if axis in subset else 0 for axis in axes)


def _reflected(values: Floats) -> Floats:
    """Along each axis, the Householder reflection that swaps the first unit vector with the constant one.

    It is orthogonal and its own inverse, and takes time in proportion to the cells.
    """
    values = np.array(values, float, order="C")
    for axis, size in enumerate(values.shape):
        if size > 1:
            lines = values.reshape(prod(values.shape[:axis]), size, -1)
            level = lines.sum(axis=1) / sqrt(size)
            lines -= ((level - lines[:, 0]) / (sqrt(size) - 1))[:, None]
            lines[:, 0] = level
    return values
