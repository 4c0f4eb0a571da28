"""Two uses of the sparse vector on sums of scores: the first to reach a bar, and Thresholdout.

A row adds at most its weight to each sum, up or down, so each sum has the sensitivity of a count.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from pinqpy.expressions.tree import Expr
from pinqpy.integers import Ints, add
from pinqpy.mechanisms.sparse_vector import SparseVector
from pinqpy.plan.totals import FIXED_POINT, Grid, Groups, PowerSum, WeightedCount
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access, BoundedTable


def first_above(table: BoundedTable, scores: Sequence[Expr], grid: Grid, bar: int, cost: Cost) -> Measurement:
    """The position of the first score whose sum seems to reach `bar`, if any does. Unless the grid is signed, a new
    row moves all sums one way."""
    sums = table.grouped(Groups(), table.max_rows).totals(*(PowerSum(score, grid, 1) for score in scores))
    door.pay(table, cost)
    vector = SparseVector(cost, sums[0].sensitivity, monotone=not grid.signed)
    exact = np.concatenate(list(map(door.exact, sums))).astype(object) * (1 if grid.span > 0 else -1)
    found, _ = vector.hits(add(exact, -bar))
    return door.publish(table, Measurement(f"first of {len(sums):,} scores to pass", cost, np.array(found, np.int64)))


class Thresholdout:
    """Dwork, Feldman, Hardt, Pitassi, Reingold and Roth 2015, with a private number of rows.

    It pays once: for a noisy count, and for `overfits` rounds of the sparse vector with one noisy sum each. A score's
    *gap* is its sum on a grid that starts at its training average. A gap whose size seems to reach its bar ends a
    round, and is released with fresh noise. The size of a gap moves by no more than the gap does.
    """

    def __init__(self, table: BoundedTable, overfits: int, count: Cost, tests: Cost, answers: Cost) -> None:
        [rows] = table.grouped(Groups(), table.max_rows).totals(WeightedCount(None, FIXED_POINT))
        self.rows = door.add_noise(rows, count, "count of rows")
        door.pay(table, tests + answers)
        self._source, self._max_rows = table.source, table.max_rows
        self.vector = SparseVector(tests, rows.sensitivity, overfits)
        self.noise = calibrate(answers * Fraction(1, overfits), rows.sensitivity)

    def check(
        self, access: Access, scores: Sequence[tuple[Expr, Grid]], bars: Sequence[int]
    ) -> tuple[list[int], Ints, int]:
        """Which scores are overfits, their noisy gaps, and how many overfits remain. It reads what it paid for."""
        if any(grid.steps != FIXED_POINT for _, grid in scores):
            raise PermissionError("These scores are on another scale than the noise.")
        table = access.table(self._source).grouped(Groups(), self._max_rows)
        gaps = np.concatenate(list(map(door.exact, table.totals(*(PowerSum(*score, 1) for score in scores)))))
        found, left = self.vector.hits(abs(gaps.astype(object)) - np.array(bars, object))
        return found, self.noise.add_to(gaps[found]), left
