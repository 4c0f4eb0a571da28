"""Charts of releases and explanations. Importing this needs the `plot` extra."""

from io import BytesIO

import numpy as np

from pinqpy.api.display import plain, rounded
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer, Estimate
from pinqpy.strategy.jobs import Margin

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise QueryError("Plots need matplotlib. Install pinqpy with its plot extra, or: pip install matplotlib") from error

INK = "#2a6f97"
_MOST_LABELS = 40


class Chart(Figure):
    """A figure that a notebook shows once, with no help from pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def panels(self, count: int, sharey: bool = False) -> list[Axes]:
        panels = list(self.subplots(1, count, sharey=sharey, squeeze=False)[0])
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
            panel.set_axisbelow(True)
        return panels

    def _repr_png_(self) -> bytes:
        self.savefig(png := BytesIO(), format="png")
        return png.getvalue()


def label(text: object) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    shown = plain(text)
    return (shown if len(shown) <= 48 else shown[:47] + "…").replace("$", r"\$")


def plot_release(answer: Answer, confidence: float) -> Chart:
    estimates = {name: column for name, column in answer.columns.items() if isinstance(column, Estimate)}
    keys = {name: column for name, column in answer.columns.items() if not isinstance(column, Estimate)}
    if not estimates:
        raise QueryError("This release has no noisy numbers, and so nothing to plot. Ask for a count too.")
    rows = len(next(iter(estimates.values())).values)
    chart = Chart(3 + 3.2 * len(estimates), 1.5 + 0.26 * min(rows, _MOST_LABELS))
    panels, places = chart.panels(len(estimates), sharey=True), np.arange(rows)
    for panel, (name, estimate) in zip(panels, estimates.items(), strict=True):
        lows, highs = (np.where(np.isfinite(ends), ends, np.nan) for ends in estimate.interval(confidence))
        few = rows <= _MOST_LABELS
        panel.hlines(places, lows, highs, color=INK, alpha=0.45, linewidth=4 if few else 2)
        panel.plot(estimate.values, places, "o", color=INK, markersize=4.5 if few else 2.5)
        panel.set_title(label(name))
        panel.grid(alpha=0.25)
        panel.locator_params(axis="x", nbins=4)
        panel.xaxis.set_major_formatter("{x:z,.10g}")
    ticks = places[:: -(-rows // _MOST_LABELS) or 1]
    shown = [column.take(ticks).to_pylist() for column in keys.values()]
    panels[0].set_yticks(ticks, [label(", ".join(plain(column[i]) for column in shown)) for i in range(len(ticks))])
    panels[0].set(ylim=(rows - 0.4, -0.6), ylabel=label(", ".join(keys)))
    chart.supxlabel(f"{confidence * 100:g}% intervals; cost {answer.cost}", fontsize="small")
    return chart


def plot_trade_off(symbol: str, costs: list[float], margins: list[list[Margin]]) -> Chart:
    """`margins` has the same answers at each of `costs`, of which the middle one was asked."""
    names = list(dict.fromkeys(margin.name for margin in margins[0]))
    if not names:
        raise QueryError("This query has no margins to plot. Explain an aggregate whose bounds and max_rows are given.")
    chart, middle = Chart(1 + 3.6 * len(names), 3.6), len(costs) // 2
    panels = dict(zip(names, chart.panels(len(names)), strict=True))
    for series in zip(*margins, strict=True):
        panel, sizes = panels[series[0].name], [margin.size or np.nan for margin in series]
        [line] = panel.plot(costs, sizes, "-o", markevery=[middle], label=series[0].given)
        text = "± " + rounded(series[middle].size, series[middle].size)
        panel.annotate(text, (costs[middle], sizes[middle]), (6, 6), textcoords="offset points", color=line.get_color())
    for name, panel in panels.items():
        panel.set(xscale="log", title=label(name), xlabel=f"cost, {symbol}", ylabel="95% margin")
        panel.set_xticks(costs[::5], [f"{cost:.3g}" for cost in costs[::5]])
        panel.tick_params(axis="x", which="minor", bottom=False)
        if any(np.isfinite(line.get_ydata()).any() for line in panel.lines):
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:,g}")
        panel.grid(alpha=0.25)
        if panel.get_legend_handles_labels()[1]:
            panel.legend(fontsize="small", frameon=False)
    return chart
