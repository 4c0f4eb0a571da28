"""Count, sum, average and variance of a value, for the price of one count.

Put a row of weight W at t in [0, 1], and share W out between cells as the terms of ((1 − t) + t)**degree. The engine's
clamps keep each share at or above zero, and they add up to W. So all cells together move by no more than a count does,
and each gets the whole cost. Every answer is then a linear function of the cells, or a ratio of two.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.integers import Ints, add, multiply
from pinqpy.plan.totals import Grid, Measure, PowerSum, WeightedCount
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable


@dataclass(frozen=True)
class Moments:
    """A cell for each term of the degree, lowest t first. Degree 0 is a count, and needs no grid."""

    value: Expr | None
    steps: int
    grid: Grid | None = None
    degree: int = 0
    nulls: str = "left out"
    """Or "zero", at t = 0; or "apart", in one more cell."""

    def measures(self) -> list[Measure]:
        counted = WeightedCount(None if self.nulls == "zero" else self.value, self.steps)
        everyone = [WeightedCount(None, self.steps)] * (self.nulls == "apart")
        if not self.degree:
            return [counted, *everyone]
        if self.value is None or self.grid is None or self.grid.signed or self.degree not in (1, 2):
            raise PermissionError("Moments need a value from 0 to 1, and a degree of 2 at most.")
        return [counted, *(PowerSum(self.value, self.grid, power + 1) for power in range(self.degree)), *everyone]

    def cells(self, *totals: Ints) -> Ints:
        weight, *sums = totals[: self.degree + 1]
        match sums:
            case [first, second]:
                shares = [add(add(weight, -first), add(second, -first)), multiply(add(first, -second), 2), second]
            case [first]:
                shares = [add(weight, -first), first]
            case _:
                shares = [weight]
        return np.stack([*shares, *(add(everyone, -weight) for everyone in totals[self.degree + 1 :])])

    def __str__(self) -> str:
        return f"moments of {self.value} up to degree {self.degree}" if self.degree else str(self.measures()[0])


@dataclass(frozen=True)
class Sum:
    """One cell, to which a row adds W·t for t in [−1, 1]. With a `condition`, it adds that to one of two cells: the
    first if it passes."""

    value: Expr
    grid: Grid
    condition: Expr | None = None

    def measures(self) -> list[Measure]:
        if self.condition is None:
            return [PowerSum(self.value, self.grid, 1)]
        sides = (self.value, Literal(None)), (Literal(None), self.value)
        return [PowerSum(Call("case", (self.condition, *side)), self.grid, 1) for side in sides]

    def cells(self, *totals: Ints) -> Ints:
        return np.stack(totals)

    def __str__(self) -> str:
        return f"sum of {self.value}" + ("" if self.condition is None else f", by whether {self.condition}")


def noisy_moments(table: BoundedTable, asked: Sequence[tuple[Moments | Sum, Cost]]) -> list[Measurement]:
    """For each, a line of noisy totals by group for each of its cells. One pass serves them all."""
    if any(type(own) not in (Moments, Sum) for own, _ in asked):  # `cells` sees exact totals
        raise PermissionError("These cells have no proof.")
    needs = [own.measures() for own, _ in asked]
    measures = list(dict.fromkeys(measure for own in needs for measure in own))
    totals = dict(zip(measures, table.totals(*measures), strict=True))
    return [
        door.add_noise(door.arranged([totals[measure] for measure in needed], own.cells), cost, str(own))
        for (own, cost), needed in zip(asked, needs, strict=True)
    ]
