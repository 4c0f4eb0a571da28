"""A graphical model over columns of bins: its structure, its marginals, and rows drawn from it.

Columns are eliminated one by one. Each then depends only on its *parents*: its neighbours at that time, which are all
eliminated later. A table's axes are in the order of elimination, so that a column's own axis is the first.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.estimate.answers import Floats
from pinqpy.mechanisms.marginals import Subset

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Structure:
    sizes: tuple[int, ...]
    """The bins of each column."""
    families: tuple[Subset, ...]
    """Each column and then its parents, in the order of elimination."""

    @classmethod
    def of(cls, sizes: Sequence[int], subsets: Iterable[Subset], order: Sequence[int] | None = None) -> Self:
        """One in which each subset lies within a family. With no `order`, the smallest family goes first."""
        near = {column: {column} for column in range(len(sizes))}
        for subset in subsets:
            for column in subset:
                near[column].update(subset)
        found = {}
        for step in range(len(sizes)):
            column = order[step] if order else min(near, key=lambda own: prod(sizes[i] for i in near[own]))
            family = found[column] = near.pop(column)
            for parent in family - {column}:
                near[parent] = (near[parent] | family) - {column}
        rank = {column: step for step, column in enumerate(found)}
        return cls(tuple(sizes), tuple(tuple(sorted(family, key=rank.__getitem__)) for family in found.values()))

    @property
    def order(self) -> list[int]:
        return [family[0] for family in self.families]

    @property
    def cells(self) -> int:
        return sum(prod(self.shape(family)) for family in self.families)

    def shape(self, subset: Subset) -> tuple[int, ...]:
        return tuple(self.sizes[column] for column in subset)

    def growth(self, subset: Subset) -> int:
        """The cells that it takes to put `subset` within a family, in this order of elimination."""
        added, joined = 0, set(subset)
        for family in self.families:
            if family[0] in joined:
                if not (new := joined.difference(family)):
                    break
                added += prod(self.shape(family)) * (prod(self.sizes[column] for column in new) - 1)
                joined = new.union(family[1:])
        return added


@dataclass(frozen=True)
class Network:
    structure: Structure
    conditionals: Sequence[Floats]
    """For each family, the chance of each bin of its column, given those of the parents."""

    def draw(self, rows: int, random: np.random.Generator) -> NDArray[np.uint16]:
        """Bins by column and row.

        Rows that are alike so far take successive multiples of the golden ratio, from a random start, as their uniform
        numbers. Each row has the model's law, and counts stray far less than those of independent rows. Each column
        puts the rows in a new random order, since two columns that shared one would rise and fall together.
        """
        sizes, spread = self.structure.sizes, np.arange(rows) * _GOLDEN % 1
        bins, drawn = np.zeros((len(sizes), rows), np.uint16), list[int]()
        for (column, *parents), chances in zip(self.structure.families[::-1], self.conditionals[::-1], strict=True):
            state = cells_of(bins, sizes, parents)
            likeness, room = state.copy(), 2**46 // chances.size
            for other in random.permutation(drawn).tolist():
                if other not in parents and (room := room // sizes[other]):
                    likeness *= sizes[other]
                    likeness += random.permutation(sizes[other]).take(bins[other])
            order = (likeness << 16 | random.integers(2**16, size=rows)).argsort()
            state, uniform = state[order], spread + random.random()
            uniform -= uniform >= 1
            ends = chances.reshape(sizes[column], -1).T.cumsum(axis=1)
            ends = ends / ends[:, -1:] + np.arange(len(ends))[:, None]
            bins[column, order] = (
                ends.ravel().searchsorted(state + uniform * (1 - 1e-8), "right") - state * sizes[column]
            )
            drawn.append(column)
        return bins


def cells_of(bins: NDArray[Any], sizes: Sequence[int], subset: Sequence[int]) -> NDArray[np.int64]:
    cells = np.zeros(bins.shape[1], np.min_scalar_type(prod(sizes[column] for column in subset)))
    for column in subset:
        cells *= sizes[column]
        np.add(cells, bins[column], out=cells, casting="unsafe")
    return cells.astype(np.int64)


class _Link:
    """Between a table over some columns, and one over those and more."""

    def __init__(self, structure: Structure, part: Subset, whole: Subset) -> None:
        self._axes, self._kept = list(range(len(whole))), [whole.index(column) for column in part]
        self._order = np.argsort(self._kept).tolist()
        self._shape = [structure.sizes[column] if column in part else 1 for column in whole]

    def spread(self, table: Floats) -> Floats:
        return table.transpose(self._order).reshape(self._shape)

    def summed(self, table: Floats) -> Floats:
        return np.asarray(np.einsum(table, self._axes, self._kept))  # type: ignore[arg-type]


class Inference:
    """Belief propagation, for the law that is proportional to exp(Σ potentials), with a potential for each subset."""

    def __init__(self, structure: Structure, subsets: Iterable[Subset]) -> None:
        self._structure, families = structure, structure.families
        self._subsets = sorted(subsets, key=len)
        self._tables = [*self._subsets, *families]
        # Each table hangs from a later one that has its columns, and the smaller that is the less there is to add up.
        self._hosts: list[tuple[int, _Link] | None] = []
        cells = [prod(structure.shape(table)) for table in self._tables]
        for position, table in enumerate(self._tables):
            part = table if position < len(self._subsets) else table[1:]
            later = [i for i in range(position + 1, len(cells)) if part and set(part).issubset(self._tables[i])]
            host = min(later, key=cells.__getitem__, default=None)
            self._hosts.append(None if host is None else (host, _Link(structure, part, self._tables[host])))
        self.work = sum(cells) + sum(cells[host[0]] for host in self._hosts if host)
        """The cells that a run goes through."""

    def run(self, potentials: Mapping[Subset, Floats]) -> tuple[Network, dict[Subset, Floats]]:
        """The law, and the marginal of each subset."""
        first = len(self._subsets)
        tables = [potentials[subset].copy() for subset in self._subsets]
        tables += [np.zeros(self._structure.shape(family)) for family in self._structure.families]
        for position, (table, host) in enumerate(zip(tables, self._hosts, strict=True)):
            message = table
            if position >= first:  # it becomes a conditional
                table -= (top := table.max(axis=0))
                np.exp(table, out=table)
                table /= (total := table.sum(axis=0))
                message = top + np.log(total)
            if host:
                tables[host[0]] += host[1].spread(message)
        network = Network(self._structure, tables[first:])
        for position in reversed(range(len(tables))):
            if host := self._hosts[position]:
                above = host[1].summed(tables[host[0]])
                tables[position] = above if position < first else tables[position] * above
        return network, dict(zip(self._subsets, tables, strict=False))
