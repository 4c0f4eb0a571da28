"""Estimates whose rows are those of others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pinqpy.estimate.answers import Estimate, Interval, Taken, most_clipped


@dataclass(frozen=True, eq=False)
class Stacked(Estimate):
    """The rows of several estimates, one after another."""

    parts: tuple[Estimate, ...]

    @staticmethod
    def of(parts: Sequence[Estimate]) -> "Stacked":
        return Stacked(np.concatenate([part.values for part in parts]), tuple(parts))

    @property
    def clipped(self) -> float | None:
        return most_clipped(self.parts)

    def interval(self, confidence: float) -> Interval:
        lows, highs = zip(*(part.interval(confidence) for part in self.parts), strict=True)
        return np.concatenate(lows), np.concatenate(highs)


@dataclass(frozen=True, eq=False)
class Rearranged(Taken):
    """Rows that noise had no part in choosing."""

    def interval(self, confidence: float) -> Interval:
        lows, highs = self.source.interval(confidence)
        return lows[self.rows], highs[self.rows]
