"""The totals that a histogram needs.

A *cell* is one bin of each axis. Cells are numbered in order, the last axis varying fastest.
"""

from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.histograms.axes import Axis
from pinqpy.plan.totals import Measure


class CellCounts(Measure):
    """The weight of each cell. The tally's groups cross the keys of the `Categories`, and hold only rows in bins.

    If `sparse`, a row of the cells that occur, in order, and a row of their weights. Such answers add up cell by cell.
    """

    axes: tuple[Axis, ...]
    values: tuple[Expr, ...]
    """The column of each axis."""
    steps: int
    sparse: bool
