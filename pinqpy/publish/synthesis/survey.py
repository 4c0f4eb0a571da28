"""The first stage: each column by itself. It finds the keys and edges that are not public, and then the bins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from pinqpy.expressions.tree import Call, Column, Literal
from pinqpy.expressions.types import FLOAT
from pinqpy.integers import Ints
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.mechanisms.marginals import Marginals
from pinqpy.mechanisms.partition_selection import MAX_KEYS, select_keys
from pinqpy.plan.totals import FIXED_POINT, Groups, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import BoundedTable
from pinqpy.publish.synthesis.cells import MOST_DECIMALS, Among, Binning, ColumnCells, Mask
from pinqpy.publish.synthesis.merging import merged
from pinqpy.publish.synthesis.query import MAX_BINS, Wanted, cut_for
from pinqpy.publish.synthesis.search import NARROWINGS, ZOOMS, Counts, Search
from pinqpy.waiting import show_step

_SEARCHES = {"keys": 3, "range": 3, "edges": 2, "ends": 0, "": 0}
_DECIMALS = Fraction(1, 2)
_LEAST = 6
"""The rows in a bin, in standard deviations of a marginal's noise."""


@dataclass(frozen=True)
class Surveyed:
    wanted: Wanted
    counts: Counts
    live: Mask
    """The cells that may get rows."""
    is_discrete: bool
    """Whether a search found all of its values."""

    def binning(self, noise: float, parts: Iterable[Among]) -> Binning:
        cells, counts = self.wanted.cells, self.counts
        apart = [part.holds(cells) for part in parts if part.name == cells.name]
        return merged(cells, counts.values, self.live, _LEAST * noise, counts.clear, apart)


def effort(column: Wanted) -> Fraction:
    """The usual cost of its survey, where that of counting a column is 1."""
    return 1 + _SEARCHES[column.search] + _DECIMALS * column.cells.may_be_rounded


class Survey:
    """`efforts` are those of the whole job, for all of `cost`. All of its δ goes to the keys."""

    def __init__(self, table: BoundedTable, columns: Sequence[Wanted], cost: Cost, efforts: Fraction) -> None:
        self._table, self._columns, self._delta = table, list(columns), cost.delta
        self._each, self._left = replace(cost, delta=Fraction(0)) * (1 / efforts), efforts
        self._later = efforts - sum(map(effort, columns))
        self._searches: dict[int, Search] = {}

    @property
    def left(self) -> Cost:
        return self._each * self._left

    def run(self, parts: Sequence[Among]) -> list[Surveyed]:
        columns, searches = self._columns, self._searches
        show_step("each column's bins")
        delta = self._delta / max(sum(column.search == "keys" for column in columns), 1)
        for i, column in enumerate(columns):
            if column.search == "keys":
                columns[i] = _with_keys(self._table, column, replace(self._spend(_SEARCHES["keys"]), delta=delta))
            elif column.cells.may_be_rounded:
                columns[i] = _with_decimals(self._table, column, self._spend(_DECIMALS))
            if column.search in ("range", "edges", "ends"):
                searches[i] = Search(columns[i].cells, column.search != "range")
        self._find_edges()
        self._find_popular_values()
        for i, column in enumerate(columns):
            cells = searches[i].cells if i in searches else column.cells
            columns[i] = replace(column, cells=cut_for(cells, (part for part in parts if part.name == cells.name)))
            if i in searches:
                searches[i].cells = columns[i].cells
        # These shares give the least sum of absolute errors, except that no column takes very much.
        weights = [round(min(column.cells.width, 64) ** (2 / 3 if self._each.rho else 1 / 2)) for column in columns]
        share = self._left * len(columns) / (len(columns) + self._later) / sum(weights)
        counted = self._count({i: own.cells for i, own in enumerate(columns)}, [share * own for own in weights])
        return [_surveyed(column, counted[i], searches.get(i)) for i, column in enumerate(columns)]

    def _find_edges(self) -> None:
        columns, searches = self._columns, self._searches
        for i, counts in self._count({i: own.cells for i, own in enumerate(columns) if own.search == "range"}).items():
            if counts.values[:-1].max() < counts.clear:  # no value is known, so all are drawn as null
                cells = searches.pop(i).cells
                columns[i] = replace(columns[i], cells=replace(cells, values=cells.values[:0], ordered=False))
            else:
                searches[i].narrow(counts)
        sought = {i: search for i, search in searches.items() if columns[i].search != "ends"}
        for left in reversed(range(NARROWINGS)):
            for i, counts in self._count({i: search.cells for i, search in sought.items()}).items():
                if not (left and searches[i].is_crowded(counts)):
                    sought.pop(i).look_closer(searches[i].cells, counts)
                searches[i].narrow(counts)

    def _find_popular_values(self) -> None:
        searches = self._searches
        for _ in range(ZOOMS):
            zooms = {i: search.zoom for i, search in searches.items() if search.zoom}
            for i, counts in self._count(zooms).items():
                searches[i].look_closer(zooms[i], counts)
        doubtful = {i: search.cells for i, search in searches.items() if search.keep_popular()}
        sides = [np.append(searches[i].popular(), [2]) for i in doubtful]
        for i, counts in self._count(doubtful, bins=sides).items():
            searches[i].is_discrete = bool(counts.values[0] < counts.clear < counts.values[1] / 10)

    def _count(
        self, cells: Mapping[int, ColumnCells], efforts: Sequence[Fraction] = (), bins: Sequence[Ints] = ()
    ) -> dict[int, Counts]:
        """By default each takes an effort of 1, or less if together they would take over a third of what is left."""
        efforts = efforts or [min(self._left / (3 * len(cells)), Fraction(1)) for _ in cells]
        marginals = Marginals(self._table, [own.feature for own in cells.values()], bins)
        noisy = marginals.measure([((i,), self._spend(own)) for i, own in enumerate(efforts)])
        return dict(zip(cells, map(Counts.of, noisy), strict=True))

    def _spend(self, effort: Fraction | int) -> Cost:
        self._left -= effort
        return self._each * Fraction(effort)


def count_rows(columns: Sequence[Surveyed]) -> tuple[float, float]:
    """A noisy number of rows, and its standard deviation."""
    precisions = [1 / (column.counts.std**2 * column.counts.values.size) for column in columns]
    rows = np.average([column.counts.values.sum() for column in columns], weights=precisions)
    return float(rows), float(sum(precisions) ** -0.5)


def _with_keys(table: BoundedTable, column: Wanted, cost: Cost) -> Wanted:
    voters = table.grouped(Groups(), table.max_rows and min(table.max_rows, MAX_KEYS))
    [keys], rounds = select_keys(voters, (Column(column.cells.name),), cost)
    commonest = np.concatenate([-found.values.astype(float) for found in rounds]).argsort(kind="stable")[:MAX_BINS]
    keys = keys.take(pa.array(commonest, pa.int64())).drop_null().sort()
    return replace(column, cells=replace(column.cells, values=keys))


def _with_decimals(table: BoundedTable, column: Wanted, cost: Cost) -> Wanted:
    """Frames hold counts and prices as floats, and dates as timestamps. Count the rows by the decimals they need."""
    value = Column(column.cells.name)
    if column.cells.values.type == FLOAT:
        rounded = [Call("round", (value, Literal(own))) for own in range(MOST_DECIMALS + 1)]
        tests = [Call("ne", (value, own)) for own in rounded]
        if column.cells.single:
            slack = Call("multiply", (Call("abs", (value,)), Literal(2.0**-23)))
            tests = [Call("gt", (Call("abs", (Call("subtract", (value, own)),)), slack)) for own in rounded]
        # Zero says nothing of the other values, and is often the commonest.
        counted = Call("and", (Call("ne", (value, Literal(0.0))), Call("isfinite", (value,))))
    else:
        tests, counted = [Call("ne", (value, Call("date_trunc", (Literal("day"), value))))], Call("eq", (value, value))
    failed = np.tri(len(tests) + 1, len(tests), -1, bool)
    sides = Groups((*tests, counted), (*map(pa.array, failed.T), pa.array([True] * len(failed))), crossed=False)
    measure = WeightedCount(None, FIXED_POINT if table.weighted else 1)
    counts = Counts.of(*noisy_totals(table.grouped(sides, table.max_rows), [(measure, cost)]))
    most = int(np.flatnonzero(counts.values >= min(counts.clear, counts.values.max()))[-1])
    known = most < len(tests) and counts.values.sum() > 3 * counts.clear
    return replace(column, cells=replace(column.cells, decimals=most if known else None))


def _surveyed(column: Wanted, counts: Counts, search: Search | None) -> Surveyed:
    """Noise must not invent nulls, nor values far from all others."""
    cells = column.cells
    live, valued = np.ones(cells.width, bool), cells.valued
    if search:
        counts, live[:valued] = search.finish(counts)
    live[valued:] = counts.values[valued:] >= counts.clear
    if column.null is not None:
        live[-1] = column.null
    if cells.ordered and cells.decimals is not None:
        live[:valued] &= np.diff(cells.units) > 0
    live[-1] |= not live.any()
    return Surveyed(column, counts, live, bool(search and search.is_discrete))
