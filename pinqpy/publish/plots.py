"""Charts of a histogram. Importing this needs the `plot` extra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from pinqpy.api.plots import INK, Chart, label
from pinqpy.api.release import Release
from pinqpy.estimate.answers import Floats
from pinqpy.expressions.types import DATE, FLOAT, INT, TIMESTAMP
from pinqpy.expressions.types.arrays import numbers
from pinqpy.mechanisms.histograms.axes import Axis, Categories, Ordered
from pinqpy.publish.scaled import Model
from pinqpy.publish.slices import Slices

_BARS, _PIXELS, _LABELS, _LINES = 128, 256, 30, 6


def plot_histogram(
    model: Model, shape: Any, axes: Sequence[Axis], marginal: Callable[[str], Release], caption: str
) -> Chart:
    first, *others = sorted(axes, key=lambda axis: not isinstance(axis, Ordered))
    view, bands = _View(model, shape), "95% intervals; "
    if not others and not isinstance(first, Ordered) and len(first) <= _BARS:
        chart = cast(Chart, marginal(first.name).plot())
    elif not others or (isinstance(first, Ordered) and isinstance(others[0], Categories) and len(others[0]) <= _LINES):
        chart = _steps(view, first, *others)
    else:
        chart, bands = _map(view, first, *others), ""
    chart.supxlabel(bands + caption, fontsize="small")
    return chart


@dataclass(frozen=True)
class _View:
    """Counts between cuts of one or two columns, with a row for each slice of the first."""

    model: Model
    shape: dict[str, int]

    def estimate(self, cuts: dict[str, Any]) -> Floats:
        return self._arrange(self.model.estimate(self._slices(cuts)), cuts)

    def interval(self, cuts: dict[str, Any]) -> list[Floats]:
        return [self._arrange(end, cuts) for end in self.model.interval(self._slices(cuts), 0.95)]

    def _slices(self, cuts: dict[str, Any]) -> list[Slices]:
        return [Slices.between(cuts.get(name, [0, size])) for name, size in self.shape.items()]

    def _arrange(self, counts: Floats, cuts: dict[str, Any]) -> Floats:
        first = next(iter(cuts))
        in_order = first == next(name for name in self.shape if name in cuts)
        return counts.reshape(len(cuts[first]) - 1, -1, order="C" if in_order else "F")


def _cuts(axis: Axis, most: int) -> Any:
    """Merges bins by a power of two, which is how a partition's boxes lie."""
    return np.append(np.arange(0, len(axis), 1 << ((len(axis) - 1) // most).bit_length()), len(axis))


def _along(axis: Axis, cuts: Any, scale: Any) -> tuple[Any, Any]:
    """Labels one side of a panel. Gives the place of each cut, and each slice's width as a multiple of the usual."""
    if isinstance(axis, Ordered):
        edges = axis.labels(cuts)
        dated, widths = axis.kind in (DATE, TIMESTAMP), np.diff(numbers(edges))
        in_hours = not dated and axis.kind not in (INT, FLOAT)
        scale.set_label_text(label(axis.name) + ", hours" * in_hours)
        if dated:
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter  # which api.plots has found

            scale.set_major_formatter(ConciseDateFormatter(locator := AutoDateLocator()))  # type: ignore[no-untyped-call]
            scale.set_major_locator(locator)
        places = edges.to_numpy(zero_copy_only=False) if dated else numbers(edges) / (3.6e9 if in_hours else 1)
        return places, widths / widths[0]
    ticks = cuts[: -1 : -(-(len(cuts) - 1) // _LABELS)]
    scale.set_ticks(ticks + 0.5, list(map(label, axis.labels(ticks).to_pylist())))
    scale.set_label_text(label(axis.name))
    if scale.axis_name == "x":
        scale.set_tick_params(rotation=90)
    return cuts, np.diff(cuts) / cuts[1]


def _title(widths: Any) -> str:
    return "rows in a bin" if np.allclose(widths, 1) else "rows in a bin as wide as the first"


def _steps(view: _View, axis: Axis, by: Axis | None = None) -> Chart:
    chart, cuts = Chart(7.5, 4), _cuts(axis, _BARS)
    [panel] = chart.panels(1)
    edges, widths = _along(axis, cuts, panel.xaxis)
    both = {axis.name: cuts} | ({} if by is None else {by.name: np.arange(len(by) + 1)})
    lines = []
    for line, (values, lows, highs) in enumerate(
        np.stack([view.estimate(both), *view.interval(both)]).transpose(2, 0, 1)
    ):
        color = INK if line == 0 else f"C{line}"
        panel.stairs(highs / widths, edges, baseline=lows / widths, fill=True, color=color, alpha=0.25, linewidth=0)
        lines.append(panel.stairs(values / widths, edges, baseline=None, color=color))
    if by is not None:
        keys = by.labels(np.arange(len(by))).to_pylist()
        panel.legend(lines, list(map(label, keys)), title=label(by.name), frameon=False)
    panel.set_ylabel(_title(widths) if len(cuts) > len(axis) else f"rows in {cuts[1]:,} bins")
    panel.grid(alpha=0.25)
    return chart


def _map(view: _View, across: Axis, up: Axis) -> Chart:
    chart, cuts = Chart(7.5, 5.5), {axis.name: _cuts(axis, _PIXELS) for axis in (across, up)}
    [panel] = chart.panels(1)
    (xs, wide), (ys, high) = _along(across, cuts[across.name], panel.xaxis), _along(up, cuts[up.name], panel.yaxis)
    areas = np.outer(wide, high)
    density = view.estimate(cuts) / areas
    from matplotlib.colors import PowerNorm

    shades = PowerNorm(0.5, 0, max(density.max(), 1e-9))
    mesh = panel.pcolormesh(xs, ys, density.T, cmap="Blues", norm=shades, rasterized=True)
    merged = int(cuts[across.name][1]) * int(cuts[up.name][1])
    title = _title(areas).replace("bin", "cell") if merged == 1 else f"rows in {merged:,} cells"
    chart.colorbar(mesh, label=title).ax.locator_params(nbins=4)
    return chart
