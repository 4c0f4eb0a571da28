"""Fits a network to noisy marginals, by least squares, with mirror descent and momentum."""

from collections.abc import Mapping, Sequence
from math import ceil, inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.estimate.answers import Floats
from pinqpy.mechanisms.marginals import Subset
from pinqpy.publish.synthesis.network import Inference, Structure

_NEVER = -1e9
"""The potential of what cannot occur."""
_MOMENTUM = 0.9
_LIKENESS = 0.6
"""How much of a step in one bin of an ordered column its neighbours share."""


class Fit:
    """`forbidden` marks the cells of some marginals that get no rows."""

    def __init__(
        self, sizes: Sequence[int], ordered: Sequence[bool], rows: float, forbidden: Mapping[Subset, NDArray[np.bool_]]
    ) -> None:
        self.rows, self.structure = rows, Structure.of(sizes, forbidden)
        self.observed: dict[Subset, tuple[Floats, Floats]] = {}
        """Noisy shares of the rows, and the inverse of each one's variance."""
        self._potentials: dict[Subset, Any] = {subset: _NEVER * cells for subset, cells in forbidden.items()}
        self._rate, self._forbidden = 1.0, forbidden
        self._blurs = {column: _blur(size) for column, size in enumerate(sizes) if ordered[column] and size > 2}

    def observe(self, subset: Subset, counts: Floats, variance: Floats | float) -> None:
        shape = self.structure.shape(subset)
        shares, precision = counts.reshape(shape) / self.rows, np.ones(shape) * self.rows**2 / variance
        if subset in self.observed:
            earlier, weight = self.observed[subset]
            shares, precision = (shares * precision + earlier * weight) / (precision + weight), precision + weight
        elif len(subset) == 1:  # a good start, since small cells move slowly
            start = np.log(np.maximum(shares, 0.25 / np.sqrt(precision)))
            self._potentials[subset] = self._potentials.get(subset, 0.0) + start
        self.observed[subset] = shares, precision
        self._potentials.setdefault(subset, np.zeros(shape))
        if len(subset) > 1:
            orders = None, self.structure.order
            found = (Structure.of(self.structure.sizes, self._potentials, order) for order in orders)
            self.structure = min(found, key=lambda structure: structure.cells)

    def is_impossible(self) -> bool:
        """Whether every row is forbidden."""
        marginals = Inference(self.structure, self._potentials).run(self._potentials)[1]
        return any(marginals[subset][cells].sum() > 0 for subset, cells in self._forbidden.items())

    def improve(self, steps: int, work: float = inf) -> None:
        """Go on from the last fit. It sets `network` and `marginals`. If a step takes over `work`, there are fewer."""
        inference, subsets = Inference(self.structure, self._potentials), list(self.observed)
        steps = ceil(steps * min(work / inference.work, 1))
        shares, precision = (np.concatenate([own[i].ravel() for own in self.observed.values()]) for i in (0, 1))
        precision, ends = precision / precision.max(), np.cumsum([own.size for own, _ in self.observed.values()])[:-1]
        shapes = [self.structure.shape(subset) for subset in subsets]
        point = best = np.concatenate([self._potentials[subset].ravel() for subset in subsets])
        self._rate = max(self._rate, 1.0)  # it dwindles once a fit is done
        velocity, least, steepest = np.zeros_like(point), np.inf, np.zeros_like(point)
        for _ in range(steps + 1):
            parts = map(np.reshape, np.split(point, ends), shapes)
            potentials = self._potentials | dict(zip(subsets, parts, strict=True))
            network, marginals = inference.run(potentials)
            gaps = shares - np.concatenate([marginals[subset].ravel() for subset in subsets])
            if (loss := (precision * gaps * gaps).sum()) <= least:
                best, least, steepest = point, loss, precision * gaps
                downhill = np.concatenate(list(map(self._smoothed, subsets, np.split(steepest, ends))))
                self._potentials, self.network, self.marginals = potentials, network, marginals
                velocity = _MOMENTUM * velocity + downhill
                self._rate = min(self._rate * 1.05, 1e4)
                point = best + self._rate * (downhill + _MOMENTUM * velocity)
            else:  # go back, and start from rest, in a direction that is sure to lead down
                velocity, self._rate = np.zeros_like(point), max(self._rate / 2, 1e-6)
                point = best + self._rate * steepest

    def _smoothed(self, subset: Subset, step: Floats) -> Floats:
        """Neighbouring bins tend to relate alike to other columns. So smooth relations are fitted before the noise."""
        step = step.reshape(self.structure.shape(subset))
        for axis, column in enumerate(subset if len(subset) > 1 else ()):
            if column in self._blurs:
                step = (step.swapaxes(axis, -1) @ self._blurs[column]).swapaxes(axis, -1)
        return step.ravel()


def _blur(size: int) -> Floats:
    blur = _LIKENESS ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    return np.asarray(blur / np.sqrt(blur.sum(axis=1).max()))
