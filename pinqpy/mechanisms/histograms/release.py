"""Noisy histograms: of every cell, of the large cells, or of boxes that adapt to the data.

A row's weight is in one cell, so the cells together have the sensitivity of a count.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import prod

import numpy as np

from pinqpy.expressions.tree import Column
from pinqpy.integers import Ints, summable
from pinqpy.mechanisms.histograms import kernel  # noqa: F401 (it registers the kernel of CellCounts)
from pinqpy.mechanisms.histograms.axes import Axis
from pinqpy.mechanisms.histograms.cells import CellCounts
from pinqpy.mechanisms.histograms.privtree import PrivTree
from pinqpy.mechanisms.histograms.sparse_cells import HighPass, ThresholdSample
from pinqpy.privacy import door
from pinqpy.privacy.conversion import pure_epsilon
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import Laplace
from pinqpy.privacy.totals import BoundedTable, Totals

PERSON_STEPS = 2**24
"""The weight of a whole row in a table of people."""


def _cells(table: BoundedTable, axes: tuple[Axis, ...], sparse: bool) -> Totals[Ints]:
    measure = CellCounts(axes, tuple(Column(axis.name) for axis in axes), PERSON_STEPS if table.weighted else 1, sparse)
    return table.grouped(table.groups, table.max_rows).totals(measure)[0]


def _name(axes: tuple[Axis, ...]) -> str:
    return f"rows by {', '.join(axis.name for axis in axes)}"


def dense(table: BoundedTable, axes: tuple[Axis, ...], levels: Sequence[Sequence[int]], cost: Cost) -> Measurement:
    """`levels` has, for each axis, the bins in a node of each level. Each combination of levels is a histogram."""

    def nodes(cells: Ints) -> Ints:
        cells = summable(cells).reshape([len(axis) for axis in axes])
        for position, (axis, widths) in enumerate(zip(axes, levels, strict=True)):
            sums = [np.add.reduceat(cells, np.arange(0, len(axis), width), position) for width in widths]
            cells = np.concatenate(sums, position)
        return cells.ravel()

    return door.add_noise(door.arranged([_cells(table, axes, False)], nodes), cost, _name(axes), prod(map(len, levels)))


def sparse(
    table: BoundedTable, axes: tuple[Axis, ...], spurious: int, cost: Cost, total_cost: Cost | None
) -> tuple[Ints, int, list[Measurement]]:
    """The cells that are shown, the threshold, and their counts. About `spurious` empty cells are among them.

    With `total_cost` they are those that reach the threshold, and the total of all follows. Else they are a sample.
    """
    totals, size = _cells(table, axes, True), prod(map(len, axes))
    door.pay(table, cost)
    noise = Laplace(totals.sensitivity / pure_epsilon(cost))
    sifter = (HighPass if total_cost else ThresholdSample).showing(Fraction(spurious, size), noise)
    cells, weights = door.exact(totals)
    shown, noisy = sifter.release(cells.astype(np.int64, copy=False), weights, size)
    measured = [door.publish(table, Measurement(_name(axes), cost, noisy, noise, totals.steps))]
    if total_cost:
        total = door.arranged([totals], lambda cells: cells[1].sum(keepdims=True))
        measured.append(door.add_noise(total, total_cost, "count of rows"))
    return shown, sifter.threshold, measured


def boxes(
    table: BoundedTable, axes: tuple[Axis, ...], halvings: Sequence[int], shape_cost: Cost, cost: Cost
) -> tuple[Ints, Measurement]:
    """The first and last cell of each box, and the boxes' counts. Once they are chosen, a row is in one of them."""
    totals, shape = _cells(table, axes, True), [len(axis) for axis in axes]
    door.pay(table, shape_cost)
    cells, weights = door.exact(totals)
    tree = PrivTree.of(pure_epsilon(shape_cost), totals.sensitivity)
    leaves = tree.grow(np.unravel_index(cells.astype(np.int64, copy=False), shape), weights, shape, halvings)
    ends = np.array([np.ravel_multi_index(tuple(corner), shape) for corner in (leaves.starts, leaves.stops - 1)])
    door.publish(table, Measurement(f"boxes for {_name(axes)}", shape_cost, ends))
    return ends, door.add_noise(door.arranged([totals], lambda _: leaves.weight), cost, "rows by box")
