"""Groups and windows of noisy answers. The engine finds the frames and the values, and the intervals follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Columns, Estimate, Interval, as_arrow
from pinqpy.estimate.derived import as_numbers, each_of
from pinqpy.estimate.linear import distances, range_sums
from pinqpy.estimate.matrices import Rows
from pinqpy.estimate.sheets import Sheet, run_on, take
from pinqpy.expressions.tree import Column, Expr
from pinqpy.expressions.types.arrays import truth
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import COUNTS, EXTREMES, Agg
from pinqpy.plan.windows import Frame, Framed, Nth, Window, WindowCall

_ADDING = ("sum", "average")


@dataclass(frozen=True, eq=False)
class Bounded(Estimate):
    """Extremes, quantiles or spreads of noisy rows. None moves by more than the row that moves most in its partition.

    That is plain for the first two. A standard deviation is a norm, of at most √2 times that for such moves alone.
    """

    source: Estimate
    partitions: Rows
    function: str

    @property
    def clipped(self) -> float | None:
        return self.source.clipped

    def interval(self, confidence: float) -> Interval:
        sizes = np.bincount(self.partitions, minlength=1)
        down, up = np.zeros((2, len(sizes)))
        for most, far in zip((down, up), distances(self.source, each_of(confidence, int(sizes.max()))), strict=True):
            np.maximum.at(most, self.partitions, far)
        down, up = down[self.partitions], up[self.partitions]
        if self.function in (*EXTREMES, "quantile"):
            return self.values - down, self.values + up
        power, far = 2 if self.function.startswith("var") else 1, np.maximum(down, up) * 2**0.5
        root = self.values ** (1 / power)
        return np.maximum(root - far, 0) ** power, (root + far) ** power


def grouped(step: t.Group, table: Sheet) -> Columns:
    rows = _Partitions(table, tuple(map(Column, step.keys)), ())
    starts = np.flatnonzero(np.diff(rows.ids, prepend=-1)) if step.keys else np.zeros(1, np.intp)
    ends = np.append(starts[1:], len(table))[: len(starts)]
    columns = {name: take(rows.table.columns[name], starts) for name in step.keys}
    for name, agg in step.aggregates:
        column = agg.value and rows.table.column(agg.value)
        if not len(table):
            columns[name] = pa.array([0 if agg.function in COUNTS else None] * len(starts), step.schema[name].type)
        elif agg.function in _ADDING and isinstance(column, Estimate):  # a subtotal, which is quicker without a window
            present = column.values == column.values
            sums, counts = (np.add.reduceat(x, starts) for x in (np.where(present, column.values, 0), present * 1))
            values = sums / np.maximum(counts, 1) if agg.function == "average" else sums
            columns[name] = rows.sums(
                agg, values if counts.all() else np.where(counts, values, np.nan), column, starts, ends
            )
        else:
            columns[name] = take(rows.window(Framed(Frame(), agg)), starts)
    return columns


def windowed(step: Window, table: Sheet) -> Columns:
    rows = _Partitions(table, step.per, step.order_by)
    return rows.table.columns | {name: rows.window(call) for name, call in step.calls}


class _Partitions:
    """A table's rows, by partition and in order. Ties stay as they are, so every frame is a range of these rows."""

    def __init__(self, table: Sheet, keys: Sequence[Expr], orders: Sequence[t.Order]) -> None:
        ids, order = table.codes(keys), table.order(orders) if orders else np.arange(len(table))
        order = order[ids[order].argsort(kind="stable")]
        self.table, self.ids, self._orders = table.take(order), ids[order], orders
        self._swayed = table.reads_noise([*keys, *(order.value for order in orders)])

    def sums(self, agg: Agg, values: Any, column: Estimate, starts: Rows, ends: Rows) -> Estimate:
        present = np.append([0], (column.values == column.values).cumsum())
        counts = present[ends] - present[starts] if agg.function == "average" else np.ones(len(starts))
        return range_sums(values, column, starts, ends, 1 / np.maximum(counts, 1), self._swayed)

    def window(self, call: WindowCall) -> pa.Array | Estimate:
        column = None if call.argument is None else self.table.column(call.argument)
        values = as_arrow(column.values) if isinstance(column, Estimate) else column
        if isinstance(call, Nth) and values is not None:
            eligible = np.flatnonzero(truth(values.is_valid()) | (not call.skips_nulls))
            starts, ends = (eligible.searchsorted(end) for end in self._ranges(call.frame))
            at = starts + call.position - 1 if call.position > 0 else ends + call.position
            rows = np.append(eligible, [-1])[np.where((starts <= at) & (at < ends), at, -1)]
            return take(column, rows, self._swayed)
        if not isinstance(call, Framed):
            return self._run(Frame("groups"), [call])[0]
        agg = replace(call.agg, value=call.argument and Column("value"))
        [result] = self._run(call.frame, [replace(call, agg=agg)], {} if values is None else {"value": values})
        if not isinstance(column, Estimate) or agg.function in COUNTS:
            return result
        if agg.function in _ADDING:
            return self.sums(agg, as_numbers(result), column, *self._ranges(call.frame))
        return Bounded(as_numbers(result), column, self.ids, agg.function)

    def _ranges(self, frame: Frame) -> tuple[Rows, Rows]:
        """Where each row's frame starts, and where it has ended."""
        first, last = self._run(frame, [Framed(frame, Agg(end, Column("place"))) for end in EXTREMES])
        return as_numbers(first.fill_null(0)), as_numbers(last.fill_null(-1)) + 1

    def _run(self, frame: Frame, calls: list[WindowCall], more: Mapping[str, pa.Array] = {}) -> list[pa.Array]:
        given = {"place": np.arange(len(self.table)), "partition": self.ids, **more}
        orders = [t.Order(Column("place"))]
        if frame.unit != "rows":
            given |= {f"order {i}": self.table.values(order.value) for i, order in enumerate(self._orders)}
            orders = [replace(order, value=Column(f"order {i}")) for i, order in enumerate(self._orders)]
        if frame.unit == "range":
            ends = {name: end for name in ("start", "end") if (end := getattr(frame, name)) is not None}
            given |= {name: self.table.values(end) for name, end in ends.items()}
            frame = Frame("range", *(Column(name) if name in ends else None for name in ("start", "end")))
        named = tuple((str(i), replace(call, frame=frame)) for i, call in enumerate(calls))
        wanted = ["place", *(name for name, _ in named)]
        found = run_on(
            [pa.table(given)], lambda rows: Window(rows, (Column("partition"),), tuple(orders), named), wanted
        )
        return [column.combine_chunks() for column in found.sort_by("place").columns[1:]]
