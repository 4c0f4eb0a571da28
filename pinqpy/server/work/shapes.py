"""Ceilings on the rows of a step, and the work of moving, sorting and hashing them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf

import pyarrow as pa

from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Column, Expr
from pinqpy.server.ceilings import Size
from pinqpy.server.work.expressions import work_of
from pinqpy.server.work.lengths import SHORT
from pinqpy.server.work.units import CALL, MOST_ROWS, Work, call_time, combinations


@dataclass(frozen=True)
class Shape:
    """Ceilings on the rows of a step, and on the work of making them."""

    schema: Schema
    rows: float
    columns: Mapping[str, Size]
    """Those that later steps read."""
    repeats: Mapping[frozenset[Expr], float] = field(default_factory=dict)
    """The most rows that agree on some values. In a table of people, that is among one person's rows."""
    once: Work = field(default_factory=Work)
    each: Work = field(default_factory=Work)
    """For every pass over the rows."""
    extra_slices: float = 1
    """Beyond the full ones: the last of each table, and those that long cells end."""
    waiting: float = 0
    """The bytes of a slice at each step so far. They stay while later steps work on what was made of them."""

    @property
    def call(self) -> float:
        """The time to call one kernel on every slice."""
        return call_time(self.rows, self.extra_slices)

    @property
    def items(self) -> float:
        """Of all its lists. They are moved and hashed one at a time, so they cost far more than their bytes."""
        lists = (name for name in self.columns if name in self.schema and pa.types.is_nested(self.schema[name].type))
        return sum(self.columns[name].total / 4 for name in lists)

    def matches(self, keys: Iterable[Expr]) -> float:
        shared = set(keys)
        return min([self.rows, *(rows for values, rows in self.repeats.items() if values <= shared)])

    def evaluate(self, values: Iterable[Expr]) -> tuple[Work, list[Size]]:
        results = [work_of(value, self.schema, self.rows, self.extra_slices, self.columns) for value in values]
        sizes, rows = [size for _, size in results], min(self.rows, MOST_ROWS)
        at_once = Work(0, sum(16 * rows + size.within(rows).total for size in sizes))  # for one slice
        work = sum((work for work, _ in results), at_once)
        return replace(work, scratch=work.scratch + self.waiting), sizes

    def streamed(self, made: Iterable[str]) -> "Shape":
        """With a slice of these new columns waiting, and a mask or the positions of its rows."""
        own = self._one_slice(made)
        return replace(self, waiting=self.waiting + own._bytes([*own.columns.values(), Size()]))

    def waiting_with(self, keys: tuple[Expr, ...]) -> float:
        """The keys that a join works out for a slice stay with it, while later steps work on its pairs.

        A column of text serves as it is, but one of floats is copied to make it canonical.
        """
        rows, (_, sizes) = min(self.rows, MOST_ROWS), self.evaluate(key for key in keys if type(key) is not Column)
        return self.waiting + 8 * rows * len(keys) + sum(size.within(rows).total for size in sizes)

    def _one_slice(self, columns: Iterable[str]) -> "Shape":
        rows = min(self.rows, MOST_ROWS)
        return replace(self, rows=rows, columns={name: self.columns[name].within(rows) for name in columns})

    def _bytes(self, sizes: Iterable[Size]) -> float:
        """In memory. A ceiling counts 4 bytes for an item of a list, and a number takes 8."""
        return sum(8 * self.rows + size.total for size in sizes) + 4 * self.items

    def naming(self) -> Work:
        """Arrow copies the names of a slice's columns whenever a step builds a table of them."""
        size = sum(len(name.encode()) for name in self.columns)
        return Work(20 * size * self.call / CALL, held=4 * size)

    def copying(self, sizes: Iterable[Size], per_cell: float) -> Work:
        """Moving these columns' cells, and the items of its lists, a slice at a time."""
        sizes = list(sizes)
        cells, text = self.rows * len(sizes), sum(size.total for size in sizes)
        time = per_cell * cells + min(per_cell, 16) * text / 12 + 30 * self.items
        return Work(time + self.call * (1 + len(sizes) / 4), min(text + 12 * self.items, 2**29))

    def repeating(self) -> Work:
        """On top of `copying`, where a step makes several rows of one. A slice can then have gigabytes, in new pages.

        Arrow lists the position of each item that it copies, and grows that list and the items' own text by doubling.
        """
        long = sum(size.total for size in self.columns.values() if size.longest > SHORT)
        return Work(1.5 * long, self.waiting + 16 * self._one_slice(self.columns).items)

    def holding(self, sizes: Iterable[Size], per_cell: float = 10) -> Work:
        """Keeping all of these columns in memory, with room to rearrange them."""
        sizes = list(sizes)
        memory = self._bytes(sizes)
        return Work(self.copying(sizes, per_cell).nanoseconds, memory, memory)

    def sorting(self, keys: list[Size]) -> Work:
        text = sum(key.total for key in keys)
        return Work(
            self.rows * sum(600 if key.longest else 100 for key in keys) + 4 * text,
            40 * self.rows * len(keys) + 3 * text,
        )

    def hashing(self, keys: list[Size], distinct: float = inf) -> Work:
        """Finding each row's key in a hash table, which is slow once it outgrows the processor's caches."""
        distinct = min(distinct, combinations(keys), self.rows)
        probe = 3 if distinct <= 2**12 else 12 if distinct <= 2**17 else 70
        time = sum(self.rows * probe * (4 if key.longest else 1) + key.total / 2 for key in keys)
        memory = 64 * distinct + sum(8 * self.rows + 2 * key.within(distinct).total for key in keys)
        # Distinct keys are copied several times, into new pages. A row's own price covers that for a short one.
        long = sum(max(key.within(distinct).total - SHORT * self.rows, 0) for key in keys)
        return Work(time + 4 * long + self.call * len(keys), memory + long)

    def hashing_lists(self) -> Work:
        """On top of `hashing`, where whole rows are compared."""
        return Work(150 * self.items, 64 * self.items)
