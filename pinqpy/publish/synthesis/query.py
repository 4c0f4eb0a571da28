"""The query for a synthesizer, from arguments as users write them."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.node import Node
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.types import BOOL, FLOAT, type_name
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.kinds import DAY, LIMITS, NULL, TIME
from pinqpy.mechanisms.histograms.axes import ORDERED, Categories, Ordered
from pinqpy.mechanisms.marginals import Subset
from pinqpy.mechanisms.trees.features import MAX_VALUES
from pinqpy.plan.limits import whole
from pinqpy.plan.queries import TableQuery
from pinqpy.plan.tables import Plan
from pinqpy.plan.text import question
from pinqpy.publish.bins import axis_of, stored
from pinqpy.publish.synthesis import edges
from pinqpy.publish.synthesis.cells import Among, ColumnCells
from pinqpy.publish.synthesis.merging import MOST_KEYS, MOST_RUNS
from pinqpy.publish.synthesis.network import Structure
from pinqpy.publish.synthesis.types import limits

MAX_COLUMNS = 100
MAX_BINS = MAX_VALUES - 1_000
MAX_NAMED = 200
"""Marginals, and impossible combinations."""
MAX_MODEL = 3_000_000
"""The cells that those may need."""
_MAX_RUNGS = 400
_FIRST_CELLS = 32
_FEW = 128
"""So many whole numbers get a cell each."""


class Wanted(Node):
    """A column, with its cells as far as they are public."""

    cells: ColumnCells
    search: str = ""
    """What is left to find: "keys", "range" and then edges, "edges", "ends" of the cells that have rows, or nothing."""
    null: bool | None = None
    """Whether it has nulls. None leaves that to their noisy count."""

    def most_bins(self, parts: Sequence[Among]) -> int:
        """Each of `parts` can split bins."""
        most, named = MOST_RUNS if self.cells.ordered else MOST_KEYS + 1, 2 * sum(len(part.values) for part in parts)
        most = min(most + named, most * 2 ** len(parts))
        return min(self.cells.width + named * self.cells.ordered, most) if self.search in ("", "ends") else most

    def check(self, field: Field, parts: Sequence[Among]) -> None:
        """A query can come from a client, and none may fail once it has been charged."""
        cells, searches = self.cells, ("range", "edges", "ends") if self.cells.ordered else ("keys",)
        cells.check()
        whole(
            len(cells.values), f"The number of edges of {field.name!r}", 0, _MAX_RUNGS if self.search else MAX_BINS + 3
        )
        named = sum(len(part.values) for part in parts) * cells.ordered
        whole(named, f"The number of values of {field.name!r} in impossible combinations", 0, _MAX_RUNGS)
        if (
            self.search not in ("", *searches)
            or pa.types.is_nested(field.type)
            or cells.values.type != field.type
            or any(part.values.type != field.type for part in parts)
            or any(part.ranged and (len(part.values) != 2 or field.type not in ORDERED) for part in parts)
            or (cells.ordered and field.type == FLOAT and not (abs(numbers(cells.values)) < 2e300).all())
        ):
            raise QueryError(f"These bins or impossible combinations do not suit the column {field.name!r}.")
        _ = cells.feature


class Synthesize(TableQuery):
    columns: tuple[Wanted, ...]
    marginals: tuple[Subset, ...] = ()
    target: int | None = None
    impossible: tuple[tuple[Among, ...], ...] = ()

    def __post_init__(self) -> None:
        whole(len(self.columns), "The number of columns to synthesize", most=MAX_COLUMNS)
        whole(
            len(self.marginals + self.impossible), "The number of marginals and impossible combinations", 0, MAX_NAMED
        )
        for position, column in enumerate(self.columns):
            column.check(self.source.schema[column.cells.name], self.parts(position))
        positions = range(len(set(self.names)))
        if (
            len(positions) < len(self.columns)
            or self.target not in (None, *positions)
            or any(not own or list(own) != sorted(set(own).intersection(positions)) for own in self.named)
        ):
            raise QueryError("A column, a marginal or a combination must name each of its columns once, in order.")
        if self.least_cells > MAX_MODEL:
            raise QueryError(
                f"These marginals and impossible combinations may need a model of {self.least_cells:,} cells, and the "
                f"limit is {MAX_MODEL:,}. Name fewer, or fewer columns in each, or give wider bins."
            )
        super().__post_init__()

    @cached_property
    def names(self) -> list[str]:
        return [column.cells.name for column in self.columns]

    def subset(self, rule: tuple[Among, ...]) -> Subset:
        return tuple(self.names.index(part.name) for part in rule)

    def parts(self, position: int) -> list[Among]:
        """The conditions on one column."""
        name = self.columns[position].cells.name
        return [part for rule in self.impossible for part in rule if part.name == name]

    @property
    def named(self) -> list[Subset]:
        return [*self.marginals, *map(self.subset, self.impossible)]

    @cached_property
    def most_bins(self) -> list[int]:
        return [column.most_bins(self.parts(position)) for position, column in enumerate(self.columns)]

    @cached_property
    def least_cells(self) -> int:
        """Of a model with the most bins, before it chooses any marginal."""
        return Structure.of(self.most_bins, self.named).cells


@question.register
def _(query: Synthesize) -> str:
    return f"synthetic table of {', '.join(query.names)}"


def query_for(source: Plan, max_rows: Any, bins: Any, marginals: Any, target: Any, impossible: Any) -> Synthesize:
    schema = source.schema
    columns = {name: _wanted(schema[name], given) for name, given in _by_column(bins, schema).items()}

    def position(name: Any) -> int:
        if not isinstance(name, str) or name not in columns:
            raise QueryError(f"{name!r} is not among the columns to synthesize. {did_you_mean(name, columns)}")
        return list(columns).index(name)

    subsets = _items(marginals, list | tuple, 'marginals= is a list of lists of columns, such as [["age", "sex"]].')
    rules = _items(impossible, Mapping, 'impossible= is a list of dicts, such as [{"age": (0, 16), "married": True}].')
    return Synthesize(
        source,
        max_rows,
        tuple(columns.values()),
        tuple(dict.fromkeys(tuple(sorted(set(map(position, subset)))) for subset in subsets)),
        None if target is None else position(target),
        tuple(tuple(_among(schema[name], rule[name]) for name in sorted(rule, key=position)) for rule in rules),
    )


def _items(given: Any, kind: Any, form: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(item, kind) and item for item in items):
        raise QueryError(form)
    return items


def _by_column(bins: Any, schema: Schema) -> Mapping[str, Any]:
    if bins is None:
        return {field.name: None for field in schema if not field.identifies}
    if isinstance(bins, Mapping):
        return bins
    form = 'bins= is a list of columns, or a dict from columns to their bins, such as {"age": range(0, 101, 5)}.'
    return dict.fromkeys(_items([bins] if isinstance(bins, str) else bins, str, form))


def _wanted(field: Field, bins: Any) -> Wanted:
    name, kind, null = field.name, field.type, None if field.nullable else False
    if field.identifies or pa.types.is_nested(kind):
        cause = "names a person" if field.identifies else f"is {type_name(kind)}"
        raise QueryError(f"{name!r} {cause}, and cannot be synthesized. List the other columns in bins=.")
    if bins is None and field.keys is None and kind != BOOL:
        if kind not in ORDERED:
            return Wanted(ColumnCells(name, pa.array([], kind), False), "" if kind == NULL else "keys", null)
        return Wanted(*_first_edges(field), null)
    axis = axis_of(field, bins)
    whole(len(axis), f"The number of bins of {name!r}", most=MAX_BINS)
    if isinstance(axis, Categories):
        return Wanted(
            ColumnCells(name, axis.keys.drop_null(), False, field.single, stored=field.stored),
            null=bool(axis.keys.null_count) or null,
        )
    listed = axis.edge(np.arange(len(axis) + 1)).tolist() if isinstance(axis, Ordered) else []
    if len((cells := edges.with_edges(field, kind, listed)).values) < 2:
        raise QueryError(
            f"The edges of {name!r} are all one value in its 32-bit floats. Give wider bins, within ±3e38."
        )
    return Wanted(edges.with_points(cells, [0.0 if kind == FLOAT else 0]), "", null)


def _first_edges(field: Field) -> tuple[ColumnCells, str]:
    kind, ladder = field.type, edges.ladder(field)
    least, most = (-1e300, 1e300) if kind == FLOAT else LIMITS[kind]
    low, high = (
        None
        if end in (None, inf, -inf)
        else stored([end], kind, f"The bounds of {field.name!r}").clip(least, most).item()
        for end in field.bounds or (None, None)
    )
    if kind == TIME:
        low, high = low or 0, DAY - 2 if high is None else high
    rungs = numbers(ladder.values).tolist()
    if ends := limits(field.stored):
        rungs = [ends[0], *(rung for rung in rungs if ends[0] < rung < ends[1]), ends[1]]
    first = min(rungs[0], rungs[0] if high is None else high) if low is None else low
    last = max(first, rungs[-1] if high is None else high)
    whole_range = edges.with_edges(field, kind, [first, edges.after(last, field.single)])
    if len(whole_range.values) < 2:
        return ladder, "range"
    if low is None or high is None:
        return edges.with_cuts(whole_range, rungs), "range"
    if kind != FLOAT and high - low < _FEW:
        return edges.divided(whole_range, [_FEW]), "ends"
    return edges.with_points(edges.divided(whole_range, [_FIRST_CELLS]), [low, last, type(low)(0)]), "edges"


def _among(field: Field, given: Any) -> Among:
    """A tuple is a range, as in `Histogram.count`."""
    if isinstance(given, range) and given.step == 1 and field.type in ORDERED:
        given = given.start, given.stop
    if not (isinstance(given, tuple) and field.type in ORDERED):
        return Among(field.name, field.as_keys(given if isinstance(given, list | set | tuple) else [given]), False)
    if len(given) != 2:
        raise QueryError(f"A range of {field.name!r} is (low, high), with None for no end. For values, give a list.")
    what = f"The ends of a range of {field.name!r}"
    ends = np.array([0 if end is None else stored([end], field.type, what).item() for end in given])
    if None not in given and ends[0] >= ends[1]:
        raise QueryError(f"{what} must rise: it holds low ≤ value < high.")
    ends = ends.astype(np.float32) if field.single else ends
    return Among(field.name, wrap(ends, field.type, np.array([end is not None for end in given])), True)


def cut_for(cells: ColumnCells, parts: Iterable[Among]) -> ColumnCells:
    """With the edges that put each cell wholly inside or outside each of `parts`."""
    for part in parts if cells.ordered else ():
        cut = edges.with_cuts if part.ranged else edges.with_points
        cells = cut(cells, numbers(part.values.drop_null()).tolist())
    return cells
