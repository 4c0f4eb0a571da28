"""Aggregates of the same rows, laid out as parts of the marginal tables of one cube.

Every row is in exactly one cell of each axis, so all marginal tables are of the same rows, with the same weights.
Privacy rests on nothing here: the engine bounds each person across whatever cells it is given.

Bins that lie within coarser ones are laid out on two axes: the coarse bin, and the place within it. So a table by the
coarse bins is a margin of one by the fine bins. Where a coarse bin has fewer places than another, the rest are padding.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.estimate.answers import Floats
from pinqpy.estimate.derived import compute
from pinqpy.estimate.marginals import Axes
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, conjoin, conjuncts
from pinqpy.expressions.types import BOOL, INT, STRING, matching
from pinqpy.expressions.types.arrays import truth
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Filter, Plan, key_field
from pinqpy.strategy.joint import (
    MAX_CELLS,
    range_of,
    shared_rows,
    unfiltered,
    weighs_rows,
)
from pinqpy.strategy.nesting import Bins, Positions, positions
from pinqpy.strategy.ranges import Range

MAX_AXES = 10
"""Of one marginal table, which has a residual for each subset of them."""

_MAX_PADDED = 3
"""Cells for each fine bin. More padding would add more noise to their totals than nesting saves."""
_MAX_NAME = 200
_MAX_NESTING = 40
"""Axes that are compared with each other."""


def short_name(name: str) -> str:
    """Each table of a cube repeats the names of its parts, within a server's slot. So those have a fixed limit."""
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…"


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    value: Expr
    keys: pa.Array
    hidden: bool = False
    """Whether one more cell, which no table shows, has the rows outside its keys."""
    range: Range | None = None
    """For a value that is summed. A row is shared between its two ends, or is in a last cell for null."""
    parent: int | None = None
    """The axis of the coarser bins in which its keys lie."""
    parents: Any = None
    places: Any = None
    """For each key, the position of its coarse bin, and its place within that. A hidden cell has −1 and the last."""

    def __post_init__(self) -> None:
        vars(self)["name"] = short_name(self.name)

    @property
    def size(self) -> int:
        return self.groups if self.parent is None else int(self.places.max()) + 1

    @property
    def groups(self) -> int:
        return len(self.keys) + self.hidden


@dataclass(frozen=True, eq=False)
class View:
    """Where one column of an aggregate lies."""

    axes: Axes
    at: tuple[Any, ...]
    """Its cells, as an index into that table. It leaves a last axis that has a `range`."""
    passes: NDArray[np.bool_]
    """False for the cells that its filter empties. It broadcasts with `at`."""
    function: str
    range: Range | None


class Cube:
    def __init__(self, queries: Sequence[Aggregate]) -> None:
        """They differ in their filters, keys and aggregates alone, and none is a `misfit`."""
        self.source, common = shared_rows(queries)
        tests = {query: unfiltered(query.source)[1] for query in queries}
        self.axes: list[Axis] = []
        self._numbers: dict[Expr, int] = {}
        self._add_keys(queries)
        places = {
            (query, agg): self._place(query, [test for test in tests[query] if test not in common] + _counted(agg))
            for query in queries
            for _, agg in query.aggregates
        }
        conditions = self._add_filters(dict.fromkeys(rest for *_, rest in places.values() if rest))
        cells = {key: at | (conditions[rest] if rest else {}) for key, (at, _, rest) in places.items()}
        self._nest(list(dict.fromkeys(map(tuple, cells.values()))))
        ranges: dict[Range, int] = {}
        self.views: dict[Aggregate, dict[Agg, View]] = {query: {} for query in queries}
        for (query, agg), (_, passes, _) in places.items():
            at: dict[int, Any] = {}
            for number, cell in (pair for own in cells[query, agg].items() for pair in self._coordinates(*own)):
                passes = passes & (at.setdefault(number, cell) == cell)  # a fine bin is in just one coarse one
            shape = np.broadcast_shapes(*map(np.shape, cells[query, agg].values()))
            at = dict(sorted(at.items()))
            bounded = range_of(agg, query.source.schema) if weighs_rows(query, agg) else None
            if bounded and bounded not in ranges:
                ranges[bounded] = len(self.axes)
                ends = pa.nulls(2 + bind(bounded.value, self.source.schema).field.nullable)
                name = f"{bounded.value} clamped to ({bounded.low:,}, {bounded.high:,})"
                self.axes.append(Axis(name, bounded.value, ends, range=bounded))
            axes = (*at, ranges[bounded]) if bounded else tuple(at)
            passes = np.broadcast_to(passes, shape)
            self.views[query][agg] = View(axes, tuple(at.values()), passes, agg.function, bounded)

    def _nest(self, tables: list[tuple[int, ...]]) -> None:
        """Put each axis in the finest other one whose bins hold its own, unless that makes a table too large."""
        values = [*self._numbers, *(axis.value for axis in self.axes[len(self._numbers) :])][:_MAX_NESTING]
        bins = [Bins(value, axis.keys, self.source.schema) for value, axis in zip(values, self.axes, strict=False)]
        order = sorted(range(len(bins)), key=lambda number: -len(bins[number].keys))
        for (first, fine), (second, coarse) in permutations(enumerate(order), 2):
            axis = self.axes[fine]
            if first > second or axis.parent is not None or (parents := bins[fine].within(bins[coarse])) is None:
                continue
            counts = np.bincount(parents, minlength=len(bins[coarse].keys))
            places = np.argsort(parents.argsort(kind="stable")) - (counts.cumsum() - counts)[parents]
            if axis.hidden:
                parents, places = np.append(parents, [-1]), np.append(places, [counts.max()])
            self.axes[fine] = replace(axis, parent=coarse, parents=parents, places=places)
            wide = [{own for number in table for own in self.chain(number)} for table in tables]
            if (
                (counts.min() == 0 and not axis.hidden)
                or len(counts) * counts.max() > _MAX_PADDED * counts.sum()
                or any(fine in own and (len(own) >= MAX_AXES or self.groups(own) > MAX_CELLS) for own in wide)
            ):
                self.axes[fine] = axis

    def chain(self, number: int) -> list[int]:
        """An axis, after those that it lies within."""
        return [number] if (parent := self.axes[number].parent) is None else [*self.chain(parent), number]

    def groups(self, axes: Iterable[int]) -> int:
        """The combinations of their keys."""
        return prod(self.axes[number].groups for number in axes)

    def _coordinates(self, number: int, keys: Any) -> Iterator[tuple[int, Any]]:
        """Where the keys at these positions lie, on each axis of the chain."""
        if (axis := self.axes[number]).parent is None:
            yield number, keys
        else:
            yield from self._coordinates(axis.parent, axis.parents[keys])
            yield number, axis.places[keys]

    def cells(self, axes: Axes, keys: Mapping[int, Positions]) -> Any:
        """In the flattened table by `axes`, the cell of the rows that have the keys at these positions."""
        cells: Any = 0
        for number in axes:
            axis, own = self.axes[number], keys[number]
            if axis.parent is not None:
                own = np.where(axis.parents[own] == keys[axis.parent], axis.places[own], axis.size - 1)
            cells = cells * axis.size + own
        return cells

    def arranged(self, axes: Axes, values: Floats) -> Floats:
        """The table by `axes`, from a value for each combination of their keys. Those that no row can have go."""
        values = values.reshape([self.axes[number].groups for number in axes])
        keys: dict[int, Any] = dict(zip(axes, np.indices(values.shape), strict=True))
        for number, own in keys.items():
            if (axis := self.axes[number]).parent is not None:
                values = values * ((axis.parents[own] == keys[axis.parent]) | (axis.parents[own] < 0))
        sizes = [self.axes[number].size for number in axes]
        table = np.bincount(self.cells(axes, keys).ravel(), values.ravel(), prod(sizes))
        return table.astype(float).reshape(sizes)

    def can_spare(self, number: int, sizes: Sequence[int]) -> bool:
        """Whether an axis can do without its hidden cell: each coarse bin that `sizes` keep must have a fine one."""
        if (parent := self.axes[number].parent) is None:
            return True
        coarse = self.axes[parent]
        return len(set(self.axes[number].parents[:-1])) == coarse.groups - (coarse.size - sizes[parent])

    def unpadded(self, axes: Axes, sizes: Sequence[int]) -> list[tuple[int, NDArray[np.bool_]]]:
        """For each nested axis of a table, coarsest first: its dimension, and the cells that are no padding.

        `sizes` may leave out hidden cells.
        """
        masks = []
        for number in sorted((own for own in axes if self.axes[own].parent is not None), key=self.chain):
            axis, chain = self.axes[number], self.chain(number)
            mask = np.zeros([self.axes[own].size if own in chain else 1 for own in axes], bool)
            at = dict(self._coordinates(number, np.arange(len(axis.keys))))
            mask[tuple(at.get(own, 0) for own in axes)] = True
            np.moveaxis(mask, axes.index(number), 0)[-1] |= axis.hidden
            masks.append((axes.index(number), mask[tuple(slice(sizes[own]) for own in axes)]))
        return masks

    def _add_keys(self, queries: Sequence[Aggregate]) -> None:
        lists: dict[Expr, list[pa.Array]] = {}
        names: dict[Expr, str] = {}
        for query in queries:
            for key in query.keys:
                lists.setdefault(key.value, []).append(query.schema[key.name].keys)
                names.setdefault(key.value, key.value.name if isinstance(key.value, Column) else key.name)
        uses = Counter(names.values())
        for value, own in lists.items():
            self._numbers[value], keys = len(self.axes), matching.distinct(pa.concat_arrays(own))
            hidden = not _covers(keys, key_field(names[value], value, self.source.schema))
            name = names[value] if uses[names[value]] == 1 else str(value)  # tables may give two keys one alias
            self.axes.append(Axis(name, value, keys, hidden))

    def _place(self, query: Aggregate, tests: list[Expr]) -> tuple[dict[int, Any], Any, Expr | None]:
        """Its cells on the axes of keys, which of them pass its filter, and the part of the filter that is left."""
        numbers = [self._numbers[key.value] for key in query.keys]
        lists = query.key_lists
        cells = (positions(keys, self.axes[number].keys) for number, keys in zip(numbers, lists, strict=True))
        at: dict[int, Any] = dict(zip(numbers, np.ix_(*cells), strict=True))
        shown = {key.value: keys for key, keys in zip(query.keys, lists, strict=True)}
        passes, rest = np.array(True), []
        for test in tests:
            match [Column(name) for name in columns_of(test)]:
                case [column] if (keys := shown.get(column)) is not None:
                    found = compute(test, Schema((self.source.schema[column.name],)), {column.name: keys}, len(keys))
                    passes = passes & truth(found.cast(BOOL)).reshape(at[self._numbers[column]].shape)
                case _ if not self._pick(test, at):
                    rest.append(test)
        return at, passes, conjoin(rest) if rest else None

    def _pick(self, test: Expr, at: dict[int, Any]) -> bool:
        """Place a test for one key of an axis at that key, so that it agrees with the tables that show the axis."""
        match test:
            case Call("eq", (value, Literal(key))) if (
                number := self._numbers.get(value, -1)
            ) >= 0 and number not in at:
                kind = self.axes[number].keys.type
                if len(at) < MAX_AXES - 2 and (type(key), kind) in ((str, STRING), (int, INT)):
                    [position] = positions(pa.array([key], kind), self.axes[number].keys)
                    if position >= 0:
                        at[number] = position
                        return True
        return False

    def _add_filters(self, conditions: Iterable[Expr]) -> dict[Expr, dict[int, Any]]:
        """Conditions that no row can pass together share an axis. Its last cell has the rows that pass none."""
        passing = {condition: _facts(self.source, condition) for condition in conditions}
        groups: list[list[Expr]] = []
        for condition, facts in passing.items():
            apart = (own for own in groups if all(_disjoint(facts, passing[other]) for other in own))
            if (group := next(apart, None)) is None:
                groups.append(group := [])
            group.append(condition)
        places: dict[Expr, dict[int, Any]] = {}
        for group in groups:
            places |= {condition: {len(self.axes): i} for i, condition in enumerate(group)}
            branches = (part for i, condition in enumerate(group) for part in (condition, Literal(i)))
            value, name = Call("case", (*branches, Literal(len(group)))), " or ".join(f"({own})" for own in group)
            self.axes.append(Axis(f"whether {name}", value, pa.array(range(len(group) + 1), INT)))
        return places


def _counted(agg: Agg) -> list[Expr]:
    """The tests that a row passes to be in a count."""
    match agg:
        case Agg("count", Call("case", (condition, Literal(1), Literal(None)))):
            return conjuncts(condition)
        case Agg("count", Expr() as value):
            return [Call("not", (Call("is_null", (value,)),))]
    return []


def _covers(keys: pa.Array, field: Field) -> bool:
    """Whether the plan shows that every row has one of `keys`."""
    return field.implied and field.keys is not None and bool(matching.among(field.keys, keys).all())


_Facts = dict[str, tuple[set[Any] | None, tuple[Any, Any]]]


def _facts(source: Plan, condition: Expr) -> _Facts:
    """The keys and the ends of the values that can pass, in each column of `condition` where null cannot."""
    schema = Filter(source, condition).schema
    fields = (schema[name] for name in columns_of(condition) if not schema[name].nullable)
    return {
        f.name: (set(f.keys.to_pylist()) if f.implied and f.keys is not None else None, f.enforced or (None, None))
        for f in fields
    }


def _disjoint(first: _Facts, second: _Facts) -> bool:
    for name in first.keys() & second.keys():
        (keys, (low, high)), (others, (least, most)) = first[name], second[name]
        if keys is not None and others is not None and keys.isdisjoint(others):
            return True
        if any(end is not None and start is not None and end < start for end, start in ((high, least), (most, low))):
            return True
    return False
