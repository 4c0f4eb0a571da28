"""The weight of each cell of a histogram."""

from math import prod

import numpy as np

from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import SparseSums, Sums, merged
from pinqpy.engine.totals import Kernel, kernel
from pinqpy.expressions.types.arrays import chosen
from pinqpy.mechanisms.histograms.axes import Ordered
from pinqpy.mechanisms.histograms.cells import CellCounts
from pinqpy.plan.totals import Tally


@kernel.register
def _(measure: CellCounts, tally: Tally) -> Kernel:
    def add(rows: Rows, sums: Sums) -> None:
        cells, later_keys = np.zeros(len(rows), np.int64), len(tally.groups)
        for axis, value in zip(measure.axes, measure.values, strict=True):
            cells *= len(axis)
            if isinstance(axis, Ordered):
                locate = axis.locate_single if tally.source.schema[axis.name].single else axis.locate
                values, known = rows.values(value)
                values = values if known is None else chosen(known, values)  # other rows may decide what a null holds
                cells += locate(values).clip(0, len(axis) - 1)  # so a row is always in one cell
            elif rows.groups is not None:
                later_keys //= len(axis)
                cells += rows.groups // later_keys % len(axis)
        sums.add(cells, rows.weight(measure.steps), measure.steps)

    return Kernel(0, add, SparseSums, merged) if measure.sparse else Kernel(prod(map(len, measure.axes)), add)
