"""Reads the dense methods: a count for every cell, made consistent with the counts of a tree's wider nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pinqpy.estimate.answers import Floats, Interval
from pinqpy.publish.job import Design
from pinqpy.publish.slices import Slices, crossed


class Levels:
    """Least squares along one axis (Hay, Rastogi, Miklau and Suciu 2010), for any number of bins.

    With A the matrix that sums bins into nodes, AᵀA is the identity plus 11ᵀ for each wider node. Nodes of one level
    are disjoint, so by Sherman and Morrison its inverse is the identity minus vvᵀ for each, with v zero outside it.
    """

    def __init__(self, size: int, widths: Sequence[int]) -> None:
        self._size, self._widths, self._vectors = size, widths, []
        solved = np.ones(size)  # the inverse so far, times 1
        for width in widths[1:]:
            shrink = 1 + self._spread(self._sums(solved, width), width)
            self._vectors.append(solved / np.sqrt(shrink))
            solved = solved / shrink
        self._running = [running(vector) for vector in self._vectors]

    @property
    def nodes(self) -> list[int]:
        return [-(-self._size // width) for width in self._widths]

    def _sums(self, values: Floats, width: int) -> Floats:
        return np.add.reduceat(values, np.arange(0, self._size, width), axis=-1)

    def _spread(self, nodes: Floats, width: int) -> Floats:
        return nodes.repeat(width, axis=-1)[..., : self._size]

    def solve(self, noisy: Floats) -> Floats:
        """The bins that best fit the nodes along the last axis."""
        levels = np.split(noisy, np.cumsum(self.nodes[:-1], dtype=int), axis=-1)
        evidence = np.add.reduce([self._spread(*level) for level in zip(levels, self._widths, strict=True)])
        fitted: Floats = evidence.copy()
        for vector, width in zip(self._vectors, self._widths[1:], strict=True):
            fitted -= vector * self._spread(self._sums(vector * evidence, width), width)
        return fitted

    def variance(self, slices: Slices) -> Floats:
        """Of the fitted sum of each slice of whole bins, where a node's is 1."""
        variance = slices.bins()
        starts, stops = slices.starts.astype(np.int64), slices.stops.astype(np.int64)
        for sums, width in zip(self._running, self._widths[1:], strict=True):
            ends = np.minimum(np.arange(0, self._size + width, width), self._size)
            whole = running(np.diff(sums[ends]) ** 2)
            first = ends.searchsorted(starts)
            last = np.maximum(ends.searchsorted(stops, side="right") - 1, first)
            head, tail = np.minimum(ends[first], stops), np.minimum(ends[last], stops)
            variance -= (sums[head] - sums[starts]) ** 2 + whole[last] - whole[first] + (sums[stops] - sums[tail]) ** 2
        return np.maximum(variance, 0)


class Grid:
    def __init__(self, shape: Sequence[int], design: Design, noisy: Floats) -> None:
        self._noise = design.noise
        self._levels = [Levels(*axis) for axis in zip(shape, design.levels, strict=True)]
        # The nodes of several axes are a Kronecker product, and so is their inverse.
        cells = noisy.reshape([sum(levels.nodes) for levels in self._levels])
        for levels in self._levels:
            cells = levels.solve(np.moveaxis(cells, 0, -1))
        self._cells = cells
        self._running = running(cells)

    def boxes(self, at: Any = slice(None)) -> tuple[Any, Any]:
        starts = np.array(np.unravel_index(np.arange(self._cells.size)[at], self._cells.shape))
        return starts, starts + 1

    @property
    def counts(self) -> Floats:
        return self._cells.ravel()

    def estimate(self, slices: Sequence[Slices]) -> Floats:
        counts = self._cells
        for part in slices:
            if part.chosen is None:
                sums = self._running if counts is self._cells else running(counts)
                counts = _interpolate(sums, part.stops) - _interpolate(sums, part.starts)
            else:
                counts = counts[part.chosen].sum(axis=0, keepdims=True)
            counts = np.moveaxis(counts, 0, -1)
        return counts.ravel()

    def interval(self, slices: Sequence[Slices], confidence: float) -> Interval:
        inner, outer = [part.inner() for part in slices], [part.outer() for part in slices]
        return (
            self.estimate(inner) - self._margin(inner, confidence),
            self.estimate(outer) + self._margin(outer, confidence),
        )

    def _margin(self, slices: Sequence[Slices], confidence: float) -> Floats:
        variances = [levels.variance(part) for levels, part in zip(self._levels, slices, strict=True)]
        return self._noise.margins(crossed(variances), confidence)


def running(values: Floats) -> Floats:
    """Sums along the first axis, from the empty one on."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _interpolate(sums: Floats, places: Floats) -> Floats:
    bins = np.minimum(places.astype(np.int64), len(sums) - 2)
    share = (places - bins).reshape(-1, *[1] * (sums.ndim - 1))
    return np.asarray(sums[bins] * (1 - share) + sums[bins + 1] * share)
