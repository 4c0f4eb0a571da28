"""A histogram over public bins, and the totals that it needs.

A *cell* is one bin of each axis. Cells are numbered in order, the last axis varying fastest.
"""

from math import prod

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types import type_name
from pinqpy.plan.axes import Axis, Categories, Edges, Even
from pinqpy.plan.limits import MAX_GROUPS, whole
from pinqpy.plan.queries import TableQuery
from pinqpy.plan.tables import comparable
from pinqpy.plan.text import question
from pinqpy.plan.totals import Measure

DENSE, SPARSE = ("flat", "tree"), ("filter", "sample")
METHODS = ("auto", *DENSE, *SPARSE, "partition")

MAX_AXES = 16
MAX_CELLS = 10**18
MAX_SPURIOUS = 5_000_000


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


class CellCounts(Measure):
    """The mass of each cell. The tally's groups cross the keys of the `Categories`, and hold only rows in bins.

    If `sparse`, a row of the cells that occur, in order, and a row of their masses. Such answers add up cell by cell.
    """

    axes: tuple[Axis, ...]
    values: tuple[Expr, ...]
    """The column of each axis."""
    steps: int
    sparse: bool


@question.register
def _(query: PublishHistogram) -> str:
    return "histogram of " + ", ".join(f"{axis.name} in {len(axis):,} bins" for axis in query.axes)
