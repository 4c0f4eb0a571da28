"""How often 95% intervals hold the truth, and how wide they are: python -m benchmarks.accuracy.coverage

A cell has the share of trials covered, and the median half-width over the error that 95% of answers stay within.
"""

from itertools import product
from unittest.mock import patch

import numpy as np

from benchmarks.accuracy.job import Job
from benchmarks.accuracy.workloads import EPSILON, RHO
from benchmarks.harness import print_table
from pinqpy import PrivateTable

LARGE, TINY = 2000, 6
TRIALS = {LARGE: 1000, TINY: 4000}
NUMBERS = {
    "count": ("COUNT(*)", len),
    "sum": ("SUM(x)", np.sum),
    "average": ("AVG(x)", np.mean),
    "variance": ("VAR_SAMP(x)", lambda x: np.var(x, ddof=1)),
    "standard deviation": ("STDDEV_SAMP(x)", lambda x: np.std(x, ddof=1)),
    "median": ("MEDIAN(x)", np.median),
    "90th percentile": ("QUANTILE_CONT(x, 0.9)", lambda x: np.quantile(x, 0.9)),
    "`SUM(x) / COUNT(*)`": ("SUM(x) / COUNT(*)", np.mean),
    "`AVG(x) - 2 * STDDEV(x)`": ("AVG(x) - 2 * STDDEV(x)", lambda x: np.mean(x) - 2 * np.std(x, ddof=1)),
}


def summary(intervals, truth: float) -> str:
    answers, lows, highs = (intervals[name].to_numpy().astype(float) for name in ("a", "a_low", "a_high"))
    shown = ~np.isnan(answers)  # a division by a noisy 0 is null
    covered = np.mean((lows[shown] <= truth) & (truth <= highs[shown]))
    width = np.median((highs - lows)[shown]) / 2 / np.quantile(np.abs(answers[shown] - truth), 0.95)
    return f"{covered:.1%}, {width:.1f}×".replace("inf×", "∞")


def column(size: int, people: bool, cost: dict[str, float]) -> list[str]:
    """A person has two rows, or one."""
    values = np.random.default_rng(0).lognormal(3, 0.7, size).clip(0, 100)
    rows = Job("coverage", {"x": values, "u": np.arange(size) // 2}, cost, TRIALS[size]).copies()
    terms = {"rho": 10**6, "delta": 0.01, "unit": "u" if people else None}
    table = PrivateTable(rows, bounds={"x": (0, 100)}, keys={"k": range(TRIALS[size])}, **terms)
    options = cost | ({"max_rows": 2} if people else {})
    cells = [
        summary(table.sql(f"SELECT k, {text} AS a FROM t GROUP BY k", **options).intervals(), exact(values))
        for text, exact in NUMBERS.values()
    ]
    # Tiny groups pass only with a large δ. Those that do are the lucky ones, which the interval must allow for.
    with patch("pinqpy.curator.pricing.MAX_DELTA", 1):
        lax = PrivateTable(rows, **terms | {"delta": 0.5})
    unlisted = lax.sql("SELECT k, COUNT(*) AS a FROM t GROUP BY k", delta=0.05, **options)
    return [*cells, summary(unlisted.intervals(), size)]


def main() -> None:
    for size in TRIALS:
        cases = list(product((False, True), (EPSILON, RHO)))
        header = [f"{'people' if people else 'rows'}, {'ρ' if cost is RHO else 'ε'}" for people, cost in cases]
        cells = zip([*NUMBERS, "count of a selected key"], *(column(size, *case) for case in cases), strict=True)
        print_table([f"groups of {size:,} rows", *header], cells)


if __name__ == "__main__":
    main()
