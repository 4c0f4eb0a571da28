"""A released histogram. It is public: nothing done with it costs more."""

from collections.abc import Mapping
from math import prod
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

import numpy as np
import pyarrow as pa

from pinqpy.api.display import plain
from pinqpy.api.extension import curator_of, plan_of
from pinqpy.api.noisy import Spending, split
from pinqpy.api.numbers import Answered, NoisyInt, number
from pinqpy.api.release import Release
from pinqpy.api.table import PrivateTable
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Interval
from pinqpy.estimate.estimates import whole_numbers
from pinqpy.expressions.schema import Field
from pinqpy.expressions.types.arrays import wrap
from pinqpy.mechanisms.histograms.axes import Axis, Ordered
from pinqpy.plan.build import spare_name
from pinqpy.plan.limits import MAX_GROUPS, whole
from pinqpy.publish import files, quantiles, synthetic
from pinqpy.publish.bins import axes_of, axis_of
from pinqpy.publish.boxes import Boxes, Filtered, Partition, Sampled
from pinqpy.publish.derived import Derived, derived
from pinqpy.publish.grids import Grid
from pinqpy.publish.job import DENSE, HistogramAnswer, PublishHistogram
from pinqpy.publish.scaled import Scaled
from pinqpy.publish.slices import Slices, place, select
from pinqpy.spelling import legible
from pinqpy.storage.files import File, write_new

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BOXES: dict[str, type[Boxes]] = {"partition": Partition, "filter": Filtered, "sample": Sampled}


def release_histogram(
    table: PrivateTable, bins: Any, *, method: str = "auto", spurious: int | None = None, **spending: Unpack[Spending]
) -> "Histogram":
    """Pay once for noisy counts of the rows in public bins. A row that is null or outside them is in no cell.

    `bins` gives each column its edges (a range, a list or `even`), its keys (a list of text, or a set), a number of
    bins between its declared bounds, or None for what was declared.
    """
    if not isinstance(table, PrivateTable):
        raise QueryError(f"A histogram is released from a PrivateTable, not from a {type(table).__name__}.")
    ask, max_rows = split(spending)
    if ask.within is not None:
        raise QueryError("A histogram has no one margin for within= to reach. Give epsilon= or rho=.")
    query = PublishHistogram(plan_of(table), max_rows, axes_of(bins, table.schema), method, spurious)
    return Histogram(query.axes, cast(HistogramAnswer, curator_of(table).answer(query, ask)))


class Histogram(Answered):
    """Made by `release_histogram` or `Histogram.load`. Each interval is for the true count, bias and all."""

    _answer: HistogramAnswer

    def __init__(self, axes: tuple[Axis, ...], answer: HistogramAnswer) -> None:
        self._axes, self._answer = {axis.name: axis for axis in axes}, answer
        shape, design = [len(axis) for axis in axes], answer.design
        table = answer.to_arrow()
        columns = {name: table[name].to_numpy() for name in table.column_names}
        self._bounded: Grid | Boxes
        if design.method in DENSE:
            self._bounded = Grid(shape, design, columns["count"])
        else:
            ends = columns["first"], columns.get("last", columns["first"])
            self._bounded = _BOXES[design.method](shape, design, columns["count"], *ends)
        self._model = Scaled(self._bounded, answer.taken, design.noise.noise) if answer.taken else self._bounded

    @property
    def method(self) -> str:
        return self._answer.design.method

    @property
    def shape(self) -> dict[str, int]:
        """The number of bins of each column."""
        return {name: len(axis) for name, axis in self._axes.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        if not isinstance(self._bounded, Filtered):
            return super().notes
        design, shown = self._answer.design, self._model.counts
        scale = self._answer.taken.scale if self._answer.taken else 1
        hidden = (
            f"Cells with a noisy count under {design.threshold * scale:,.4g} are left out. "
            f"The {len(shown):,} shown hold {shown.sum():,.0f} of about {max(design.total, 0) * scale:,.0f} rows."
        )
        return (hidden, *super().notes)

    def count(self, where: Mapping[str, Any] | None = None, /, **more: Any) -> NoisyInt:
        """As in `count(age=(30, 40), sex="Female")`: low ≤ value < high, a value, a key or a list of keys.

        A range that cuts a bin takes a share of it, and its interval allows for none of that bin or all of it.
        """
        counts = self._counts(self._slices(where, more))
        return cast(NoisyInt, number(derived({"count": counts}, self._answer), "count"))

    def marginal(self, *columns: str | Mapping[str, Any], **bins: Any) -> Release:
        """The count in each bin of these columns, by lower edge or key. As in `marginal("sex", age=[0, 18, 65, 120])`,
        an ordered column can be given other edges."""
        asked: dict[str, Any] = {}
        for item in (*columns, bins):
            asked |= item if isinstance(item, Mapping) else {self._axis(item).name: None}
        shown = [self._rebinned(self._axis(name), edges) for name, edges in asked.items()]
        if not shown:
            raise QueryError(f"Name a marginal's columns, as in marginal({next(iter(self._axes))!r}).")
        if (size := prod(map(len, shown))) > MAX_GROUPS:
            raise QueryError(f"This marginal has {size:,} rows, and the limit is {MAX_GROUPS:,}. Give it wider bins.")
        slices = self._slices(None, {}) | {axis.name: self._cuts(axis) for axis in shown}
        # Answers come in the order of the histogram's columns.
        own = [name for name in self._axes if name in asked]
        order = np.arange(size).reshape([len(slices[name].starts) for name in own])
        order = order.transpose([own.index(name) for name in asked]).ravel()
        bins_of = np.unravel_index(np.arange(size), [len(axis) for axis in shown])
        keys = {axis.name: axis.labels(at) for axis, at in zip(shown, bins_of, strict=True)}
        return Release(derived(keys | {spare_name("count", keys): self._counts(slices, order)}, self._answer))

    def quantile(self, column: str, fraction: float, where: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        """The value of `column` below which this fraction of the rows in the bins lie, among those that `count` would
        count with the same conditions. A number with an interval; for dates and times, a plain value."""
        axis = self._axis(column)
        if not isinstance(axis, Ordered):
            raise QueryError(f"{column!r} has keys, which have no order. Use marginal({column!r}).")
        found = quantiles.find(self._model, self._slices(where, more), axis, fraction)
        if pa.types.is_temporal(axis.kind):
            return wrap(found.values, axis.kind)[0].as_py()
        return number(derived({"quantile": found}, self._answer), "quantile")

    def synthetic(self, rows: int | None = None) -> pa.Table:
        """Made-up rows that follow the histogram, evenly spread within each cell. By default, as many as it counts.

        It refuses where they would mislead. For more than a few columns, use `synthesize`."""
        rows = max(int(self.count()), 0) if rows is None else rows
        rows = whole(rows, "The number of synthetic rows, rows=,", 0, synthetic.MAX_ROWS)
        synthetic.check(self._bounded, list(self._axes.values()), self._answer.design)
        return synthetic.draw(self._bounded, list(self._axes.values()), rows)

    def to_arrow(self) -> pa.Table:
        """Each cell or box that the release lists: each column's key, or its lower edge and NAME_end, and a count.

        A partition's boxes can span several keys, so there NAME_last has the last of them."""
        columns: dict[str, pa.Array] = {}
        for axis, starts, stops in zip(self._axes.values(), *self._model.boxes(), strict=True):
            columns[axis.name] = axis.labels(starts)
            if isinstance(axis, Ordered):
                columns[spare_name(f"{axis.name}_end", self._axes)] = axis.labels(stops)
            elif self.method == "partition":
                columns[spare_name(f"{axis.name}_last", self._axes)] = axis.labels(stops - 1)
        return pa.table(columns | {spare_name("count", self._axes): self._model.counts})

    def plot(self, *columns: str) -> "Figure":
        """A chart of one or two columns; by default, of the first two. It needs the `plot` extra."""
        from pinqpy.publish.plots import plot_histogram

        axes = [self._axis(name) for name in columns or list(self._axes)[:2]]
        if len(axes) > 2 or len(set(axes)) < len(axes):
            raise QueryError("A plot shows one column, or two different ones. Name those.")
        return plot_histogram(self._model, self.shape, axes, self.marginal, f"{self.method} method; cost {self.cost}")

    def save(self, path: File) -> None:
        """To a new file, which holds the bins and noisy counts alone. It never replaces one."""
        write_new(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return files.encode(self._axes.values(), self._answer)

    @classmethod
    def load(cls, path: File) -> Self:
        return files.read(path, cls)

    def __repr__(self) -> str:
        bins = " × ".join(f"{plain(name)} ({size:,} bins)" for name, size in self.shape.items())
        headline = f"Histogram of {bins}, by the {self.method} method; cost {self.cost}"
        return legible("\n".join([headline, *map(plain, self.notes)]))

    def _axis(self, name: object) -> Axis:
        if not isinstance(name, str) or name not in self._axes:
            raise QueryError(f"This histogram has no column {name!r}. {did_you_mean(name, self._axes)}")
        return self._axes[name]

    def _slices(self, where: Mapping[str, Any] | None, more: Mapping[str, Any]) -> dict[str, Slices]:
        if not isinstance(where, Mapping | None):
            raise QueryError("Give conditions by column, as in age=(30, 40), or as one dict.")
        everything = {name: Slices.between([0, size]) for name, size in self.shape.items()}
        return everything | {name: select(self._axis(name), asked) for name, asked in {**(where or {}), **more}.items()}

    def _rebinned(self, axis: Axis, edges: Any) -> Axis:
        if edges is None:
            return axis
        other = None if isinstance(edges, int) else axis_of(Field(axis.name, axis.kind), edges)
        if not (isinstance(axis, Ordered) and isinstance(other, Ordered)):
            raise QueryError(f"Only an ordered column takes other bins, as a list of edges. Check {axis.name}=.")
        return other

    def _cuts(self, shown: Axis) -> Slices:
        own, edges = self._axes[shown.name], np.arange(len(shown) + 1)
        if isinstance(own, Ordered) and isinstance(shown, Ordered) and shown is not own:
            return Slices.between(place(own, shown.edge(edges)))
        return Slices.between(edges)

    def _counts(self, slices: Mapping[str, Slices], order: Any = slice(None)) -> Derived:
        parts = list(slices.values())
        values = whole_numbers(self._model.estimate(parts)[order])

        def ends(confidence: float) -> Interval:
            lows, highs = (end[order].round(6) for end in self._model.interval(parts, confidence))
            return np.minimum(whole_numbers(np.floor(lows)), values), np.maximum(whole_numbers(np.ceil(highs)), values)

        return Derived(values, ends)
