"""Medians and quantiles: the rounds of totals, and the way from points on a line back to values."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Estimate, Floats, Interval
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.quantiles.release import noisy_quantiles
from pinqpy.mechanisms.quantiles.scale import Scale
from pinqpy.mechanisms.quantiles.splitting import CONFIDENCE, Quantiles
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import BoundedTable


@dataclass(frozen=True, eq=False)
class Quantile(Estimate):
    lows: Floats
    highs: Floats
    bounds: tuple[float, float]

    def interval(self, confidence: float) -> Interval:
        """One interval was paid for. It serves up to its own confidence, and beyond that only the bounds are sure."""
        if confidence <= CONFIDENCE:
            return self.lows, self.highs
        return np.full_like(self.lows, self.bounds[0]), np.full_like(self.highs, self.bounds[1])


def release_quantiles(
    table: BoundedTable, value: Expr, bounds: tuple[Any, Any], fractions: Sequence[float], cost: Cost
) -> list[Estimate]:
    """For each of the sorted, distinct `fractions`, that quantile of each group."""
    scale = _scale(bind(value, table.source.schema).field.type, *bounds)
    if scale.low == scale.high or not len(table.groups):
        values = lows = highs = np.full((len(fractions), len(table.groups)), float(scale.low))
    else:
        first, middle, last = scale.cells_at(noisy_quantiles(table, value, scale, _exactly(fractions), cost).values)
        values, lows, highs = scale.values(middle), scale.edges(first)[0], scale.edges(last)[1]
    ends = float(bounds[0]), float(bounds[1])
    return [Quantile(own, low, high, ends) for own, low, high in zip(values, lows, highs, strict=True)]


def describe_quantiles(fractions: Sequence[float], bound: int, cost: Cost) -> tuple[str, float]:
    """The mechanism in words, and the 95% margin of the worst quantile, in ranks."""
    mechanism = Quantiles(_exactly(fractions), 1, bound, cost)
    levels = len(fractions).bit_length()
    words = "exponential mechanism on ranks" + (f", splitting the rows in {levels} levels" if levels > 1 else "")
    intervals = (
        f"{float(mechanism.interval_share):.0%} of the cost finds intervals, which are far wider than the margin"
    )
    return f"{words}; {intervals}", mechanism.margin(0.95)


def _exactly(fractions: Sequence[float]) -> list[Fraction]:
    return [Fraction(str(fraction)) for fraction in fractions]


def _scale(kind: pa.DataType, low: Any, high: Any) -> Scale:
    if not pa.types.is_floating(kind) and low == int(low) < 2**63 and high == int(high) >= -(2**63):
        return Scale(max(int(low), -(2**63)), min(int(high), 2**63 - 1), whole=True)
    return Scale(float(low), float(high), whole=False)
