"""Draws the pictures of docs/tutorial.md: python -m examples.tutorial FOLDER. It needs the plot extra and lifetimes.

Some show exact values, which is possible only because this data is public.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter, MonthLocator
from matplotlib.figure import Figure

from examples.purchases import purchases
from pinqpy import PrivateTable

BLUE, RED, GREY = "#2a6f97", "#d1495b", "#9aa5b1"
MONTHLY = """
    SELECT date_trunc('month', day) AS month, SUM(dollars) AS revenue FROM t
    WHERE day BETWEEN DATE '1997-01-01' AND DATE '1998-06-30' GROUP BY month ORDER BY month"""


def person(log: pd.DataFrame) -> Figure:
    figure = Figure((8, 2.8), layout="constrained")
    panel, first = figure.subplots(), log[log["customer"].between(1, 9)]
    colours = np.where(first["customer"] == 5, RED, GREY)
    panel.scatter(first["day"], first["customer"], s=first["dollars"] * 2, c=colours)
    panel.axhspan(4.5, 5.5, color=RED, alpha=0.12, linewidth=0)
    panel.set(yticks=range(1, 10), ylim=(9.7, 0.3), ylabel="customer")
    panel.set_title("A dot is a row, sized by its price. A person is a whole line, such as the red one")
    return _by_month(figure)


def budget(log: pd.DataFrame) -> Figure:
    """The law of a count's noise, which is discrete Laplace."""
    figure, exact = Figure((8, 2.6), layout="constrained"), log["customer"].nunique()
    answers = np.arange(exact - 25, exact + 25)
    for panel, epsilon in zip(figure.subplots(1, 3), (0.1, 1, 5), strict=True):
        for count, colour, label in (exact, RED, "with them"), (exact - 1, BLUE, "without them"):
            chances = np.tanh(epsilon / 2) * np.exp(-epsilon * abs(answers - count))
            panel.fill_between(answers, chances, step="mid", color=colour, alpha=0.5, label=label)
        panel.set(title=f"ε = {epsilon}", yticks=[], ylim=0, xticks=[exact - 20, exact, exact + 20])
        panel.xaxis.set_major_formatter("{x:,.0f}")
    figure.axes[-1].legend(frameon=False, loc="upper left", fontsize="small")
    figure.suptitle("How likely each noisy count of customers is, with and without one customer")
    return figure


def margins(log: pd.DataFrame) -> Figure:
    figure = Figure((8, 3), layout="constrained")
    exact = log.groupby(pd.to_datetime(log["day"]).dt.to_period("M"))["dollars"].sum()
    for panel, epsilon in zip(figure.subplots(1, 2, sharey=True), (0.1, 1), strict=True):
        shop = PrivateTable(log, epsilon=epsilon, unit="customer")
        found = shop.sql(MONTHLY, epsilon=epsilon).intervals().to_pandas()
        ends = found["revenue_low"], found["revenue_high"]
        panel.fill_between(found["month"], *ends, color=BLUE, alpha=0.25, linewidth=0, label="95% interval")
        panel.plot(found["month"], found["revenue"], color=BLUE, label="private answer")
        panel.plot(found["month"], exact, ".", color=RED, label="exact value")
        panel.set_title(f"Revenue by month at ε = {epsilon}")
        panel.yaxis.set_major_formatter("${x:,.0f}")
    figure.axes[-1].legend(frameon=False)
    return _by_month(figure)


def _by_month(figure: Figure) -> Figure:
    for panel in figure.axes:
        panel.xaxis.set_major_locator(months := MonthLocator((1, 4, 7, 10)))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(months, show_offset=False))
    return figure


def main(folder: Path) -> None:
    log = purchases()
    for draw in person, budget, margins:
        figure = draw(log)
        for panel in figure.axes:
            panel.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / f"tutorial-{draw.__name__}.png", dpi=110)


if __name__ == "__main__":
    main(Path(*sys.argv[1:]))
