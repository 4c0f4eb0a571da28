"""Correlations, covariances and regressions, from a noisy count and noisy averages. All of it is post-processing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pinqpy.estimate.answers import Floats, Interval, as_arrow
from pinqpy.estimate.derived import as_numbers, compute
from pinqpy.estimate.unbounded import Composite
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.types import FLOAT
from pinqpy.plan.pairs import FORMULAS

_RATIOS = ("corr", "regr_r2", "regr_slope", "regr_intercept")
MIRRORED = {"n": "n", "y": "x", "x": "y", "yy": "xx", "xx": "yy", "xy": "xy"}
_RANGES = {"corr": (-1, 1), "regr_sxx": (0, np.inf), "regr_syy": (0, np.inf)}


@dataclass(frozen=True)
class Axis:
    """Where a value is measured from: `origin` for its average, and `centre` beyond that for products."""

    origin: float
    centre: float = 0.0
    unit: float = 1.0
    """Of the distances in products."""


@dataclass(frozen=True, eq=False)
class OfPair(Composite):
    """Its parts are the count "n", the averages "y" and "x", and the averages "xx", "xy" and "yy" of products."""

    names: tuple[str, ...]
    axes: dict[str, Axis]
    tilt: float
    """The square that "yy" averages is that of y − tilt · x."""
    function: str
    mirrored: bool
    """Whether the function takes x first."""

    def solved(self) -> Self:
        return replace(self, values=self._at(np.array([part.values for part in self.parts], float)))

    def interval(self, confidence: float) -> Interval:
        if self.function == "regr_r2":
            low, high = replace(self, function="corr").interval(confidence)
            return np.clip(0, low, high) ** 2, np.maximum(low**2, high**2)
        points = np.array([part.values for part in self.parts], float)
        ends = np.array([part.interval(confidence) for part in self.parts], float)
        if "xy" in self.names:
            # Moving one part at a time misses the product of the averages' errors, which is seldom above this.
            y, x = (np.ptp(ends[self.names.index(name)], axis=0) / 2 / self.axes[name].unit for name in "yx")
            ends[self.names.index("xy")] += np.outer([-0.6, 0.6], y * x)
        middle, lone = self._at(points), np.eye(len(points), dtype=bool)[:, :, None]
        moved = np.array([[self._at(np.where(own, ends[:, end], points)) for end in (0, 1)] for own in lone])
        with np.errstate(all="ignore"):
            low, high = (
                middle + sign * self._reach(points, ends, middle, sign * (moved - middle), sign) for sign in (-1, 1)
            )
        least, most = _RANGES.get(self.function, (-np.inf, np.inf))
        return np.fmax(low, least), np.fmin(high, most)

    def _reach(self, points: Floats, ends: Floats, middle: Floats, moved: Floats, sign: int) -> Floats:
        """How far the answer goes one way, while the parts' errors, as shares of their margins, have a length of 1.

        The parts' noise is independent. So for a linear formula this is the usual margin, and for a ratio about
        Fieller's. `moved` is how far each end of each part takes the answer by itself, NaN where it has no value.
        """
        gains = np.maximum(moved.max(axis=1), 0)
        together = np.sqrt((gains**2).sum(axis=0))
        best = np.where(moved[:, 0] > moved[:, 1], ends[:, 0], ends[:, 1])
        steepest = points + np.where(gains > 0, (best - points) * gains / together, 0)
        return np.asarray(np.maximum(together, sign * (self._at(steepest) - middle)))

    def _at(self, points: Floats) -> Floats:
        """The answer, were these the true values of the parts."""
        known = dict(zip(self.names, points, strict=True))
        moments = {name: known[name] + axis.origin for name, axis in self.axes.items()}
        moments["n"] = np.maximum(known["n"], 2)
        with np.errstate(all="ignore"):
            if self.tilt:
                known["yy"] = known["yy"] + 2 * self.tilt * known["xy"] - self.tilt**2 * known["xx"]
            for name in {"yy", "xx", "xy"}.intersection(known):
                a, b = (self.axes[letter] for letter in name)
                own = known[name] * a.unit * b.unit - (known[name[0]] - a.centre) * (known[name[1]] - b.centre)
                no_spread = np.nan if self.function in _RATIOS else 0
                moments[name] = own if name == "xy" else np.where(own > 0, own, no_spread)
        moments = {MIRRORED[name] if self.mirrored else name: values for name, values in moments.items()}
        schema = Schema(tuple(Field(name, FLOAT) for name in moments))
        columns = {name: as_arrow(values) for name, values in moments.items()}
        return as_numbers(compute(FORMULAS[self.function], schema, columns, points.shape[1]))
