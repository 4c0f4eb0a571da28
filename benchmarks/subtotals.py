"""A ROLLUP's time beside that of its finest grouping, and how often the intervals of totals hold.

python -m benchmarks.subtotals [--rows N] [--runs N]
"""

import argparse
from collections.abc import Iterator
from time import process_time

import numpy as np

from benchmarks.events import REGIONS, events
from benchmarks.harness import machine, print_table
from pinqpy import PrivateTable

SELECT = "SELECT COUNT(*), SUM(amount) FROM t GROUP BY {}(region, item % 20)"
FORMULAS = {
    "cell": ("SUM(x)", lambda cells: cells),
    "running total": ("SUM(SUM(x)) OVER (ORDER BY month)", np.cumsum),
    "change": ("SUM(x) - lag(SUM(x), 1, 0) OVER (ORDER BY month)", lambda cells: np.diff(cells, prepend=0)),
    "total": ("SUM(SUM(x)) OVER ()", lambda cells: np.full(len(cells), cells.sum())),
    "share": ("SUM(x) / SUM(SUM(x)) OVER ()", lambda cells: cells / cells.sum()),
}


def times(rows: int, runs: int) -> Iterator[list[object]]:
    """The least CPU time of each, taking turns."""
    data = events(rows)
    for name, unit in {"rows": {"rows_per_unit": 1}, "people": {"unit": "user"}}.items():
        table = PrivateTable(data, epsilon=1e6, keys={"region": REGIONS}, bounds={"amount": (0, 200)}, **unit)
        found = {"": [], "ROLLUP ": []}
        for grouping in [*found] * runs:
            start = process_time()
            table.sql(SELECT.format(grouping), epsilon=1)
            found[grouping].append(1000 * (process_time() - start))
        finest, rollup = map(min, found.values())
        yield [name, f"{finest:.0f}", f"{rollup:.0f}", f"{rollup / finest:.2f}"]


def coverage(runs: int) -> Iterator[list[object]]:
    """On skewed purchases of 20,000 people in 24 months, with no bound stated, so that some are clipped."""
    random = np.random.default_rng(0)
    people = np.repeat(np.arange(20_000), random.lognormal(1, 1, 20_000).astype(int) + 1)
    data = {"person": people, "month": random.integers(24, size=len(people)), "x": random.lognormal(3, 1, len(people))}
    table = PrivateTable(data, epsilon=1e6, unit="person", keys={"month": range(24)})
    columns = ", ".join(f'{formula} AS "{name}"' for name, (formula, _) in FORMULAS.items())
    answers = [table.sql(f"SELECT {columns} FROM t GROUP BY month ORDER BY month", epsilon=1) for _ in range(runs)]
    for name, (_, exact) in FORMULAS.items():
        truth = exact(np.bincount(data["month"], data["x"]))
        values, low, high = (
            np.array([own.intervals()[name + end] for own in answers]) for end in ("", "_low", "_high")
        )
        width = np.mean(high - low) / 2 / np.quantile(abs(values - truth), 0.95, axis=0).mean()
        yield [name, f"{np.mean((low <= truth) & (truth <= high)):.1%}", f"{width:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    print(machine())
    print_table(["protects", "finest grouping, ms", "ROLLUP, ms", "ratio"], times(arguments.rows, arguments.runs))
    print_table(
        ["sum", "95% intervals that hold", "margin over the error's 95th percentile"], coverage(10 * arguments.runs)
    )


if __name__ == "__main__":
    main()
