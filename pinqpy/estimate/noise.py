"""The noise in an estimate: a weighted sum of independent draws from one law."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from pinqpy.estimate.answers import Floats
from pinqpy.plan.totals import FIXED_POINT
from pinqpy.privacy.noise import Gaussian, Noise


@dataclass(frozen=True)
class NoiseModel:
    noise: Noise
    std: float
    grain: float
    """The Euclidean length of the weights."""
    single: bool = False
    """Whether there is just one draw."""
    parts: tuple[tuple["NoiseModel", float], ...] = field(default=(), compare=False)
    """The draws and their weights, where other estimates share them. Each draw is known by its identity."""

    @classmethod
    def of(cls, noise: Noise, weights: list[float]) -> Self:
        grain = math.hypot(*weights)
        return cls(noise, noise.std * grain, grain, sum(map(bool, weights)) == 1)

    @classmethod
    def of_draws(cls, draws: Sequence["NoiseModel"], weights: list[float]) -> Self:
        return replace(cls.of(draws[0].noise, weights), parts=tuple(zip(draws, weights, strict=False)))

    @classmethod
    def pooled(cls, errors: Sequence["NoiseModel"]) -> tuple[Floats, Self]:
        """For independent estimates of one thing: each one's share by inverse variance, and the noise of that mean."""
        precision = np.array([(error.std + error.grain / FIXED_POINT) ** -2 for error in errors])
        shares = precision / precision.sum()
        std, grain = np.linalg.norm(shares * np.array([(error.std, error.grain) for error in errors]).T, axis=1)
        pairs = zip(errors, shares.tolist(), strict=True)
        parts = tuple((draws, weight * share) for error, share in pairs for draws, weight in error.sources)
        return shares, cls(errors[0].noise, float(std), float(grain), parts=parts)

    @property
    def sources(self) -> tuple[tuple["NoiseModel", float], ...]:
        return self.parts or ((self, 1.0),)

    def margin(self, confidence: float) -> float:
        if self.single:
            return self.noise.margin(confidence) * self.grain
        return margin_factor(self.noise, confidence) * self.std + self.grain / 2  # draws come in whole steps

    def margins(self, copies: Any, confidence: float) -> Floats:
        """For sums with the variance of so many `copies` of one draw. Small noise is lumpy, so its own is a floor."""
        smooth = margin_factor(self.noise, confidence) * self.std * np.sqrt(copies)
        return np.asarray(np.maximum(smooth, float(self.margin(confidence)) * np.sqrt(np.minimum(copies, 1))))

    def cutoff(self, probability: float) -> float:
        """What one draw reaches with at most this probability."""
        return self.noise.cutoff(Fraction(probability)) * self.grain


def margin_factor(noise: Noise, confidence: float) -> float:
    """A z such that any weighted sum of fine draws of this kind is within z standard deviations, at this confidence.

    For Laplace draws the widest sum is one draw alone above 90.7%, and the normal limit of many below; where the two
    cross, mixtures are up to 0.1% wider. That is checked numerically, not proved; privacy does not rest on it.
    """
    normal = -NormalDist().inv_cdf((1 - confidence) / 2)
    if isinstance(noise, Gaussian):
        return normal
    return 1.001 * max(normal, -math.log1p(-confidence) / math.sqrt(2))
