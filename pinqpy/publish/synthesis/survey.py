"""The first stage: each column by itself. It finds the keys and edges that are not public, and then the bins."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Floats
from pinqpy.expressions.tree import Call, Column, Literal
from pinqpy.expressions.types import FLOAT, TIMESTAMP
from pinqpy.expressions.types.arrays import numbers
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.mechanisms.marginals import Marginals
from pinqpy.mechanisms.partition_selection import MAX_KEYS, select_keys
from pinqpy.plan.totals import FIXED_POINT, Groups, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable
from pinqpy.publish.synthesis import edges
from pinqpy.publish.synthesis.cells import Among, Binning, ColumnCells, Mask
from pinqpy.publish.synthesis.merging import merged
from pinqpy.publish.synthesis.query import MAX_BINS, Wanted, cut_for

_SEARCHES = {"keys": 3, "range": 2, "edges": 1, "ends": 0, "": 0}
_WHOLENESS = Fraction(1, 2)
_FALSE_ALARM = Fraction(1, 2_000)
"""The chance that noise makes some empty cell of a column stand out."""
_LEAST = 6
"""The rows in a bin, in standard deviations of a marginal's noise."""


@dataclass(frozen=True)
class Counts:
    """A noisy marginal, in rows."""

    values: Floats
    std: float
    clear: float
    """What noise alone seldom reaches in any cell."""

    @classmethod
    def of(cls, noisy: Measurement) -> Self:
        clear = noisy.law.cutoff(_FALSE_ALARM / noisy.values.size) - 0.5
        return cls(
            noisy.values.astype(float) / noisy.steps, max(noisy.law.std / noisy.steps, 1e-3), clear / noisy.steps
        )


@dataclass(frozen=True)
class Surveyed:
    wanted: Wanted
    counts: Counts
    live: Mask
    """The cells that may get rows."""

    def binning(self, noise: float, parts: Iterable[Among]) -> Binning:
        cells, counts = self.wanted.cells, self.counts
        apart = [part.holds(cells) for part in parts if part.name == cells.name]
        return merged(cells, counts.values, self.live, _LEAST * noise, counts.clear, apart)


def effort(column: Wanted) -> Fraction:
    """The cost of its survey, where that of counting a column is 1."""
    return 1 + _SEARCHES[column.search] + _WHOLENESS * _may_be_whole(column.cells)


def survey(table: BoundedTable, columns: Sequence[Wanted], parts: Sequence[Among], cost: Cost) -> list[Surveyed]:
    """All of the δ in `cost` goes to the keys."""
    each = replace(cost, delta=Fraction(0)) * (1 / sum(map(effort, columns), Fraction(0)))
    delta = cost.delta / max(sum(column.search == "keys" for column in columns), 1)
    for_keys = replace(each * _SEARCHES["keys"], delta=delta)
    columns = [_with_keys(table, column, for_keys) if column.search == "keys" else column for column in columns]
    for search in ("range", "edges"):
        sought = [i for i, column in enumerate(columns) if column.search == search]
        for i, counts in zip(sought, _count(table, [columns[i] for i in sought], [each] * len(sought)), strict=True):
            columns[i] = _narrowed(columns[i], counts)
    columns = [replace(c, cells=cut_for(c.cells, (p for p in parts if p.name == c.cells.name))) for c in columns]
    columns = [_with_wholeness(table, c, each * _WHOLENESS) if _may_be_whole(c.cells) else c for c in columns]
    # These shares give the least sum of absolute errors, except that no column takes very much.
    weights = [round(min(column.cells.width, 64) ** (2 / 3 if cost.rho else 1 / 2)) for column in columns]
    counted = _count(table, columns, [each * Fraction(len(columns) * weight, sum(weights)) for weight in weights])
    return [Surveyed(column, counts, _live(column, counts)) for column, counts in zip(columns, counted, strict=True)]


def count_rows(columns: Sequence[Surveyed]) -> tuple[float, float]:
    """A noisy number of rows, and its standard deviation."""
    precisions = [1 / (column.counts.std**2 * column.counts.values.size) for column in columns]
    rows = np.average([column.counts.values.sum() for column in columns], weights=precisions)
    return float(rows), float(sum(precisions) ** -0.5)


def _count(table: BoundedTable, columns: Sequence[Wanted], costs: Sequence[Cost]) -> list[Counts]:
    marginals = Marginals(table, [column.cells.feature for column in columns])
    return list(map(Counts.of, marginals.measure([((i,), cost) for i, cost in enumerate(costs)])))


def _with_keys(table: BoundedTable, column: Wanted, cost: Cost) -> Wanted:
    voters = table.grouped(Groups(), table.max_rows and min(table.max_rows, MAX_KEYS))
    [keys], rounds = select_keys(voters, (Column(column.cells.name),), cost)
    commonest = np.concatenate([-found.values.astype(float) for found in rounds]).argsort(kind="stable")[:MAX_BINS]
    keys = keys.take(pa.array(commonest, pa.int64())).drop_null().sort()
    return replace(column, cells=replace(column.cells, values=keys))


def _may_be_whole(cells: ColumnCells) -> bool:
    return cells.ordered and cells.values.type in (FLOAT, TIMESTAMP)


def _with_wholeness(table: BoundedTable, column: Wanted, cost: Cost) -> Wanted:
    """Frames often hold integers as floats, and dates as timestamps. A column is whole if no other values stand out."""
    value, floats = Column(column.cells.name), column.cells.values.type == FLOAT
    rounded = Call("floor", (value,)) if floats else Call("date_trunc", (Literal("day"), value))
    sides = Groups((Call("eq", (value, rounded)),), (pa.array([False, True]),))
    if floats:  # zero says nothing of the other values, and is often the commonest
        sides = Groups((*sides.by, Call("ne", (value, Literal(0.0)))), (*sides.keys, pa.array([True])))
    measure = WeightedCount(None, FIXED_POINT if table.weighted else 1)
    counts = Counts.of(*noisy_totals(table.grouped(sides, table.max_rows), [(measure, cost)]))
    others, whole = counts.values.tolist()
    return replace(column, cells=replace(column.cells, whole=others < counts.clear < whole / 3))


def _narrowed(column: Wanted, counts: Counts) -> Wanted:
    cells, known = column.cells, counts.values[:-1]
    if column.search == "edges":
        cells = edges.refined(cells, known, counts.std, counts.clear, counts.std / 2)
        return replace(column, cells=edges.with_points(cells, numbers(cells.values).tolist()), search="ends")
    if known.max() < counts.clear:  # no value is known, so all are drawn as null
        return replace(column, cells=replace(cells, values=cells.values[:0], ordered=False), search="")
    # The rungs of a ladder grow so fast that one false step would give absurd values.
    return replace(
        column, cells=edges.refined(cells, known, counts.std, counts.clear, 2.5 * counts.std), search="edges"
    )


def _live(column: Wanted, counts: Counts) -> Mask:
    """Noise must not invent nulls, nor values far from all others."""
    cells: ColumnCells = column.cells
    live, valued = np.ones(cells.width, bool), cells.valued
    live[valued:] = counts.values[valued:] >= counts.clear
    if column.null is not None:
        live[-1] = column.null
    if column.search == "ends":
        start, stop = edges.occupied(counts.values[:valued], counts.clear, counts.std / 3)
        live[:start] = live[stop:valued] = False
    if cells.whole:
        live[:valued] &= np.diff(cells.units) > 0
    live[-1] |= not live.any()
    return live
