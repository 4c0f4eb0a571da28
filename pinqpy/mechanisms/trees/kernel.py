"""The totals for one level of a decision tree."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from pinqpy.engine import slices
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import Sums, Totals, added
from pinqpy.engine.totals import Kernel, keeper, kernel
from pinqpy.engine.weights import Weights
from pinqpy.expressions.types.arrays import numbers
from pinqpy.mechanisms.trees.features import Candidates, LeafCells, Router
from pinqpy.plan.totals import Tally


class _Binned:
    """All that a tree needs of a slice, in a byte or two a value, and how far down its rows have come."""

    def __init__(self, measure: LeafCells, rows: Rows) -> None:
        widest = max(feature.width for feature in measure.features)
        self.cells = np.empty((len(measure.features), len(rows)), np.min_scalar_type(widest))
        for own, feature in zip(self.cells, measure.features, strict=True):
            own[:] = rows.mapped(feature.column, feature.cells)
        self.nodes, self.depth = np.zeros(len(rows), np.int16), 0
        self.groups = self.nodes if rows.groups is None else rows.groups.astype(np.int32)
        self.weight = rows.weight(measure.steps)


class _Level:
    def __init__(self, measure: LeafCells, tally: Tally) -> None:
        candidates, leaves = Candidates(measure.features), numbers(measure.leaves)
        self._router, self._steps = Router(candidates, numbers(measure.splits)), measure.steps
        *self._offsets, self._width = candidates.offsets.tolist()
        self.size = len(leaves) * len(tally.groups) * self._width
        self._starts = np.full(2 * len(measure.splits) + 1, -1)
        self._starts[leaves] = np.arange(0, self.size, len(tally.groups) * self._width)

    def add(self, sums: Sums, rows: Any) -> None:
        """`rows` are `_Binned`, and go on down the tree."""
        while rows.depth < self._router.depth:
            rows.nodes, rows.depth = self._router.descend(rows.cells, rows.nodes), rows.depth + 1
        starts = self._starts.take(rows.nodes, mode="clip")
        wanted = (starts >= 0).nonzero()[0]
        starts = starts.take(wanted, mode="clip") + rows.groups.take(wanted, mode="clip") * np.int64(self._width)
        weight = rows.weight if isinstance(rows.weight, int) else rows.weight.take(wanted, mode="clip")
        for cells, offset in zip(rows.cells, self._offsets, strict=True):
            places = starts + (cells if len(wanted) == len(cells) else cells.take(wanted, mode="clip"))
            places += offset
            sums.add(places, weight, self._steps)


@kernel.register
def _(measure: LeafCells, tally: Tally) -> Kernel:
    level = _Level(measure, tally)
    return Kernel(level.size, lambda rows, sums: level.add(sums, _Binned(measure, rows)))


class Growth:
    """Gives what the kernel gives. While a tree grows, its rows are binned once and then only take the new step."""

    def __init__(self) -> None:
        self._subject: object = None
        self._splits: list[int] = []
        self._slices: list[_Binned] = []

    def totals(
        self, measure: LeafCells, tally: Tally, fold: Callable[..., list[list[_Binned]]], weights: Weights | None
    ) -> Totals:
        subject = tally.source, tally.groups, tally.max_rows, measure.features, measure.steps
        splits = measure.splits.to_pylist()
        if (subject, splits[: len(self._splits)]) != (self._subject, self._splits):
            self._slices = list(chain(*fold(list, lambda kept, rows: kept.append(_Binned(measure, rows)), weights)))
        self._subject, self._splits, level = subject, splits, _Level(measure, tally)
        tasks: list[Any] = [partial(iter, [rows]) for rows in self._slices]
        return added([sums.totals() for sums in slices.fold(tasks, partial(Sums, level.size), level.add)])


keeper.register(LeafCells, lambda _: Growth())
