"""The query for a histogram, and its job: the method, and how it divides the cost."""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import isqrt, prod

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Amount, Answer, Floats
from pinqpy.estimate.ladders import Tail
from pinqpy.estimate.noise import NoiseModel
from pinqpy.expressions.tree import Column, conjoin
from pinqpy.expressions.types import type_name
from pinqpy.integers import Ints
from pinqpy.mechanisms.histograms import release
from pinqpy.mechanisms.histograms.axes import Axis, Categories, Edges, Even, Ordered
from pinqpy.plan.limits import MAX_GROUPS, whole
from pinqpy.plan.queries import TableQuery
from pinqpy.plan.tables import comparable
from pinqpy.plan.text import question
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.publish import layouts
from pinqpy.strategy.bounding import NO_MAX_ROWS, Bounding, tolerated_people
from pinqpy.strategy.found_bounds import SEARCHES, Bound, find_rows
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare

DENSE, SPARSE = ("flat", "tree"), ("filter", "sample")
METHODS = ("auto", *DENSE, *SPARSE, "partition")

MAX_AXES = 16
MAX_CELLS = 10**18
MAX_SPURIOUS = 5_000_000

SHAPE_SHARE = Fraction(1, 2)
"""Of a partition's cost, for its boxes."""
TOTAL_SHARE = Fraction(1, 20)
"""Of a filter's cost, for the total that says how much it hides."""
SAMPLED = 1_000_000
"""Empty cells in a sample, unless the query says."""


class PublishHistogram(TableQuery):
    axes: tuple[Axis, ...]
    method: str = "auto"
    spurious: int | None = None
    """For the sparse methods: how many cells an empty table would show, at most, on average."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise QueryError(f"There is no method {self.method!r}. {did_you_mean(self.method, METHODS)}")
        cells = check_axes(self.axes)
        for axis in self.axes:
            if axis.kind != (kind := comparable(self.source.schema[axis.name], "a bin").type):
                raise QueryError(f"{axis.name!r} is {type_name(kind)}, and its bins are not. Give bins of its type.")
        if self.method in DENSE and cells > MAX_GROUPS:
            raise QueryError(
                f"These bins make {cells:,} cells, and the {self.method} method takes {MAX_GROUPS:,}. "
                "Use wider bins, or method='partition' or 'filter'."
            )
        if self.spurious is not None:
            whole(self.spurious, "spurious", most=MAX_SPURIOUS)
            if self.method not in SPARSE:
                raise QueryError("spurious is for method='filter' and 'sample'. Name one of them, or leave it out.")
        super().__post_init__()

    @property
    def cells(self) -> int:
        """The other methods show the cells that pass a threshold, and "auto" is dense only for about a million."""
        return prod(map(len, self.axes)) if self.method in DENSE else self.spurious or 1


def check_axes(axes: tuple[Axis, ...]) -> int:
    """The number of cells."""
    whole(len(axes), "The number of columns in a histogram", most=MAX_AXES)
    if not all(isinstance(axis, Categories | Edges | Even) for axis in axes):
        raise QueryError("A histogram's bins are keys, edges or of one width.")
    if len({axis.name for axis in axes}) < len(axes):
        raise QueryError("The bins name a column twice. Name each once.")
    if (cells := prod(map(len, axes))) > MAX_CELLS:
        raise QueryError(f"These bins make {cells:.3g} cells, and the limit is {MAX_CELLS:.0e}. Use wider bins.")
    return cells


@question.register
def _(query: PublishHistogram) -> str:
    return "histogram of " + ", ".join(f"{axis.name} in {len(axis):,} bins" for axis in query.axes)


@dataclass(frozen=True)
class Shortfall:
    """The rows that a max_rows took away, where the query chose it."""

    tail: Tail
    kept: float
    """Roughly, the rows that it left."""

    @property
    def scale(self) -> float:
        """From the rows that were left to all."""
        return 1 + max(self.tail.at(0.5), 0) / self.kept


@dataclass(frozen=True)
class Design:
    """What it takes to read a histogram's noisy counts."""

    method: str
    noise: NoiseModel
    """Of one count, in rows."""
    levels: tuple[tuple[int, ...], ...] = ()
    """Of the dense methods: for each axis, the bins in a node of each level."""
    threshold: float = 0.0
    total: float = 0.0
    total_noise: NoiseModel | None = None
    """Of a filter: the noisy count of all cells, shown or not, and its noise."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HistogramAnswer(Answer):
    """Its column `count` is in rows. The dense methods have one for each combination of the axes' nodes, the narrowest
    first. The others have `first` too, the number of each box's first cell, and a partition has `last`."""

    design: Design
    taken: Shortfall | None = None


class HistogramJob(Job):
    def __init__(self, query: PublishHistogram, context: Context) -> None:
        self._query, self._axes = query, query.axes
        self._bounding = Bounding.of(query.source, query.max_rows, context)
        self._method = layouts.pick_method(query.axes) if query.method == "auto" else query.method

    def run(self, access: Access, cost: Cost) -> Answer:
        findings, method = Findings(), self._method
        keyed = [axis for axis in self._axes if isinstance(axis, Categories)]
        ordered = [axis for axis in self._axes if isinstance(axis, Ordered)]
        groups = Groups(
            (*(Column(axis.name) for axis in keyed), conjoin(axis.holds() for axis in ordered)),
            (*(axis.keys for axis in keyed), pa.array([True])),
        )
        table, taken = access.table(self._bounding.source).grouped(groups, self._query.max_rows), None
        if self._bounding.searches:
            bound, taken = self._search(table, cost, findings)
            table, cost = table.grouped(groups, int(bound.size)), bound.left_of(cost)
        measure = self._dense if method in DENSE else self._sparse if method in SPARSE else self._partition
        design, places, counts = measure(table, cost)
        columns = {name: pa.array(place) for name, place in places.items()} | {"count": pa.array(_rows(counts))}
        return HistogramAnswer(**vars(findings.answer(columns)), design=design, taken=taken)

    def _search(self, table: BoundedTable, cost: Cost, findings: Findings) -> tuple[Bound, Shortfall | None]:
        # A range has the noise of many cells, which calls for a lower max_rows than one count would.
        ways = min(isqrt(prod(len(axis) for axis in self._axes if isinstance(axis, Ordered))), 16)
        pooled = table.grouped(replace(table.groups, pooled=True))  # only each person's number of rows matters
        bound = find_rows(
            pooled, cost, lambda left: tolerated_people(calibrate(left * Fraction(1, ways), 1), len(table.groups))
        )
        if bound is None:
            findings.reasons.append(NO_MAX_ROWS)
            return Bound(1, SEARCHES), None
        findings.max_rows = int(bound.size)
        findings.notes.append(bound.note("max_rows", "rows"))
        return bound, Shortfall(tail, max(bound.kept, bound.size)) if (tail := bound.tails[0]) else None

    def _dense(self, table: BoundedTable, cost: Cost) -> tuple[Design, dict[str, Ints], Measurement]:
        levels = layouts.tree_levels(self._axes, cost) if self._method == "tree" else ((1,),) * len(self._axes)
        counts = release.dense(table, self._axes, levels, cost)
        return Design(self._method, _noise(counts), levels), {}, counts

    def _sparse(self, table: BoundedTable, cost: Cost) -> tuple[Design, dict[str, Ints], Measurement]:
        filters = self._method == "filter"
        shares = (cost * (1 - TOTAL_SHARE), cost * TOTAL_SHARE) if filters else (cost, None)
        spurious = int(self._query.spurious or (1 if filters else SAMPLED))
        shown, threshold, (counts, *totals) = release.sparse(table, self._axes, spurious, *shares)
        design = Design(self._method, _noise(counts), threshold=threshold / counts.steps)
        for total in totals:
            design = replace(design, total=_rows(total).item(), total_noise=_noise(total))
        return design, {"first": shown}, counts

    def _partition(self, table: BoundedTable, cost: Cost) -> tuple[Design, dict[str, Ints], Measurement]:
        shares = cost * SHAPE_SHARE, cost * (1 - SHAPE_SHARE)
        (first, last), counts = release.boxes(table, self._axes, layouts.halvings(self._axes), *shares)
        return Design(self._method, _noise(counts)), {"first": first, "last": last}, counts

    def explain(self, cost: Cost) -> list[Step]:
        bound = Bound(1, SEARCHES[: self._bounding.searches])
        step = Step("histogram", Amount.of(bound.left_of(cost)), f"the {self._method} method")
        return [*bound.steps("max_rows", cost), step]


def _rows(counts: Measurement) -> Floats:
    return counts.values.astype(np.float64) / counts.steps


def _noise(counts: Measurement) -> NoiseModel:
    return NoiseModel.of(counts.law, [1 / counts.steps])


prepare.register(PublishHistogram, HistogramJob)
