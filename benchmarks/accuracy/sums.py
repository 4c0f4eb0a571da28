"""Sums over the noisy cells of one query, with nothing declared: python -m benchmarks.accuracy.sums [RUNS]"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.accuracy.data import flights
from benchmarks.harness import print_table
from harness.shops import cdnow, complete_journey
from pinqpy import PrivateTable

COSTS = {"ε = 1": {"epsilon": 1}, "ρ = 0.125": {"rho": 0.125}}
FORMULAS = {"total": "SUM({0}) OVER ()", "shares": "{0} / SUM({0}) OVER ()", "running": "SUM({0}) OVER (ORDER BY k)"}


def data_sets() -> Iterator[tuple[str, pd.DataFrame]]:
    """As a person u, a group k and a value x."""
    orders = cdnow().assign(day=pd.to_datetime(cdnow().date.astype(str)).dt.day_of_week)
    lines = complete_journey().query("week <= 12")
    lines = lines.assign(day=lines.transaction_timestamp.dt.day_of_week)
    for name, rows, unit, keys, value in (
        ("CDNOW, month and weekday", orders, "customer_id", ["month", "day"], "dollar_value"),
        ("Complete Journey, week and weekday", lines, "household_id", ["week", "day"], "sales_value"),
        ("flights, destination", flights(), "tailnum", ["dest"], "distance"),
    ):
        yield name, pd.DataFrame({"u": rows[unit].factorize()[0], "k": rows.groupby(keys).ngroup(), "x": rows[value]})


def scores(rows: pd.DataFrame, aggregate: str, cost: dict[str, float], runs: int) -> Iterator[str]:
    """For each formula, the mean error and the median half-width as shares of the answer, and the coverage."""
    cells = rows.groupby("k").x.agg("size" if aggregate == "COUNT(*)" else "sum").to_numpy()
    table = PrivateTable(rows, **dict.fromkeys(cost, 10**4), unit="u", keys={"k": range(len(cells))})
    asked = ", ".join(f"{formula.format(aggregate)} AS {name}" for name, formula in FORMULAS.items())
    answers = [table.sql(f"SELECT {asked} FROM t GROUP BY k ORDER BY k", **cost).intervals() for _ in range(runs)]
    exacts = np.full(len(cells), cells.sum()), cells / cells.sum(), cells.cumsum()
    for name, exact in zip(FORMULAS, exacts, strict=True):
        values, lows, highs = (
            np.array([own[name + end].to_numpy() for own in answers]) for end in ("", "_low", "_high")
        )
        error, width = abs(values - exact).sum(axis=1).mean(), np.median((highs - lows).sum(axis=1)) / 2
        held = ((lows <= exact) & (exact <= highs)).mean()
        yield f"{error / exact.sum():.1%}, ±{width / exact.sum():.1%}, {held:.0%}"


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    lines = (
        [f"{name}: `{aggregate}`", label, *scores(rows, aggregate, cost, runs)]
        for name, rows in data_sets()
        for aggregate in ("COUNT(*)", "SUM(x)")
        for label, cost in COSTS.items()
    )
    print_table(["cells", "cost", *FORMULAS], lines)


if __name__ == "__main__":
    main()
