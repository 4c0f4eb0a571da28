"""Grows a decision tree, a level at a time.

Within a level each row is in one node, by tests that are public by then. If neighbours differ by a share sᵢ of the
contribution bound in node i, it loses sᵢ of the level's ε, or sᵢ² of its ρ, and Σsᵢ ≤ 1. So all nodes together cost as
much as one, and j of c rows lose at most j/c. With a privacy unit, a row's weight follows from its person's rows in the
whole table, and is the same at every level.
"""

import numpy as np
import pyarrow as pa

from pinqpy.integers import Ints, magnitude, widen
from pinqpy.mechanisms.selection import choose
from pinqpy.mechanisms.trees import kernel  # noqa: F401 (it registers the kernel of LeafCells)
from pinqpy.mechanisms.trees.criteria import CRITERIA
from pinqpy.mechanisms.trees.features import Candidates, Feature, LeafCells
from pinqpy.plan.totals import FIXED_POINT, WeightedCount
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable, Totals


class GrowingTree:
    """The groups of `table` are the classes."""

    def __init__(self, table: BoundedTable, features: tuple[Feature, ...], criterion: str) -> None:
        self.splits: list[int] = []
        """For each inner node so far, a position among the candidates."""
        self._table, self._features = table.grouped(table.groups, table.max_rows), features
        self._criterion, self._candidates = CRITERIA[criterion], Candidates(features)
        self._steps = FIXED_POINT if table.weighted else 1
        self._level: Totals[Ints] | None = None
        """The totals of the nodes that were split last: by node, class and cell."""

    def count(self, cost: Cost) -> Measurement:
        by_class = self._table.totals(WeightedCount(None, self._steps))
        total = door.arranged(by_class, lambda counts: np.array([sum(counts.tolist())], object))
        return door.add_noise(total, cost, "count of rows")

    def split_by_selection(self, cost: Cost) -> None:
        """One more level. Before the data speaks, each feature is as likely as any other, however many tests it has."""
        level, candidates, criterion = self._next_level(), self._candidates, self._criterion
        handicaps = np.log(np.bincount(candidates.feature))[candidates.feature].tolist()
        door.pay(self._table, cost)
        scores = (criterion.scores(candidates.sides(node), self._steps) for node in door.exact(level))
        chosen = [choose(cost, own, level.sensitivity * criterion.slope, handicaps) for own in scores]
        door.publish(self._table, Measurement("splits of a tree's level", cost, np.array(chosen)))
        self._level, self.splits = level, self.splits + chosen

    def split_by_counts(self, cost: Cost) -> None:
        """One more level. A row is in one cell of each feature, so each feature's cells are a histogram."""
        level, criterion = self._next_level(), self._criterion
        noisy = door.add_noise(level, cost, "rows by node, class and feature", len(self._features))
        chosen = []
        for node in _summable(noisy.values):
            # Each feature's noisy counts add up to other totals, so each split is held against its own.
            sides = np.maximum(self._candidates.sides(node), 0)
            gains = criterion.scores(sides, self._steps) + criterion.impurity(sides.sum(axis=1), self._steps)
            chosen.append(int(gains.argmax()))
        self._level, self.splits = level, self.splits + chosen

    def leaves(self, cost: Cost) -> Measurement:
        """Counts by leaf and class, after at least one split."""
        if self._level is None:
            raise ValueError("A tree has leaves once it is split.")
        counts = door.arranged([self._level], lambda nodes: self._sides(nodes).reshape(-1, len(self._table.groups)))
        return door.add_noise(counts, cost, "rows by leaf and class")

    def _sides(self, nodes: Ints) -> Ints:
        """By node, side of its split and class."""
        pairs = zip(nodes, self.splits[-len(nodes) :], strict=True)
        return np.array([self._candidates.sides(node)[:, :, split].T for node, split in pairs])

    def _next_level(self) -> Totals[Ints]:
        if self._level is None:
            return self._read([0])
        # Only the lighter child of each parent is read, and the other has the rest. Either way they are the same.
        parents = door.exact(self._level)
        lighter = 2 * np.arange(len(parents)) + self._sides(parents).sum(axis=2).argmin(axis=1)

        def children(read: Ints) -> Ints:
            both = np.repeat(parents - read, 2, axis=0)
            both[lighter] = read
            return both

        return door.arranged([self._read((len(self.splits) + lighter).tolist())], children)

    def _read(self, nodes: list[int]) -> Totals[Ints]:
        measure = LeafCells(self._features, pa.array(self.splits, pa.int64()), pa.array(nodes, pa.int64()), self._steps)
        shape = len(nodes), len(self._table.groups), -1
        return door.arranged(self._table.totals(measure), lambda cells: _summable(cells.reshape(shape)))


def _summable(totals: Ints) -> Ints:
    """In a type that holds any sum within one node."""
    return widen(totals, 4 * magnitude(totals) * totals[0].size)
