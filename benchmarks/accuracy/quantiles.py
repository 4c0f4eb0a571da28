"""The coverage and width of quantiles' 95% intervals: python -m benchmarks.accuracy.quantiles

A cell has the share of answers covered, the median half-width over the mean absolute error, and any share of nulls.
"""

import numpy as np

from benchmarks.accuracy.data import adult, flights, purchases
from benchmarks.accuracy.workloads import EPSILON, RHO
from benchmarks.harness import print_table
from pinqpy import PrivateTable

ROWS, RUNS = 4 * 10**6, 100
random = np.random.default_rng(0)


def smooth(shape):
    return random.lognormal(3, 0.7, shape)


def gapped(width: float):
    """With a gap at the median, as wide as so many rows are."""

    def make(shape):
        values = np.sort(random.uniform(0, 50, shape))
        return values + (np.arange(shape[1]) >= shape[1] // 2 + random.integers(-3, 4, (shape[0], 1))) * (
            50 * width / shape[1]
        )

    return make


SHAPES = {
    "smooth, 2,000 rows": (smooth, 2000, 0.5, 200),
    "smooth, 20,000 rows": (smooth, 20_000, 0.5, 200),
    "smooth, 90th percentile": (smooth, 2000, 0.9, 200),
    "smooth, 90th percentile of 20,000": (smooth, 20_000, 0.9, 200),
    "smooth, bounds up to 1e12": (smooth, 2000, 0.5, 1e12),
    "smooth, 99.9th percentile": (smooth, 2000, 0.999, 500),
    "smooth, 300 rows": (smooth, 300, 0.5, 200),
    "smooth, 6 rows": (smooth, 6, 0.5, 200),
    "whole numbers": (lambda shape: smooth(shape).astype(int), 2000, 0.5, 200),
    "floats, tied in tens": (lambda shape: (smooth(shape) * 6).round() / 6, 2000, 0.5, 200),
    "floats, tied in thirties": (lambda shape: (smooth(shape) * 2).round() / 2, 2000, 0.5, 200),
    "half are 0": (lambda shape: smooth(shape) * (random.random(shape) < 0.5), 2000, 0.5, 200),
    "a gap 2,000 rows wide at the median": (gapped(2000), 2000, 0.5, 200),
    "a gap 400 rows wide": (gapped(400), 2000, 0.5, 200),
    "a gap 150 rows wide": (gapped(150), 2000, 0.5, 200),
    "a gap 50 rows wide": (gapped(50), 2000, 0.5, 200),
}


def summary(answers, lows, highs, exact) -> str:
    shown = ~np.isnan(answers)
    nulls = "" if shown.all() else f", {1 - shown.mean():.0%} null"
    if not shown.any():
        return "null"
    covered = np.mean(((lows <= exact) & (exact <= highs))[shown])
    error = np.abs(answers - exact)[shown].mean()
    width = f"{np.median((highs - lows)[shown]) / 2 / error:.1f}×".replace("inf×", "∞") if error else "exact"
    return f"{covered:.1%}, {width}{nulls}"


def ask(table, value, fraction, cost, by=""):
    text = f"SELECT {by and by + ','} quantile_cont({value}, {fraction}) AS a FROM t {by and 'GROUP BY ' + by}"
    found = table.sql(text, **cost).intervals()
    return np.array([found[name].to_numpy().astype(float) for name in ("a", "a_low", "a_high")])


def of_shape(make, size, fraction, high):
    """Each group is a trial, on a sample of its own."""
    values = make((min(ROWS // size, 2000), size)).clip(0, high)
    rows = {"x": values.ravel(), "k": np.arange(len(values)).repeat(size)}
    for bounds in {"x": (0, high)}, {}:
        table = PrivateTable(rows, rho=10**6, rows_per_unit=1, bounds=bounds, keys={"k": range(len(values))})
        for cost in EPSILON, RHO:
            yield summary(*ask(table, "x", fraction, cost, "k"), np.quantile(values, fraction, axis=1))


def untuned(values, people, fraction):
    rows, unit = (
        ({"x": values}, {"rows_per_unit": 1}) if people is None else ({"x": values, "u": people}, {"unit": "u"})
    )
    table = PrivateTable(rows, rho=10**6, **unit)
    for cost in {"epsilon": 0.1}, EPSILON, RHO:
        runs = np.hstack([ask(table, "x", fraction, cost) for _ in range(RUNS)])
        yield summary(*runs, np.quantile(values, fraction))


def main() -> None:
    header = ["values", "bounds, ε", "bounds, ρ", "no bounds, ε", "no bounds, ρ"]
    print_table(header, ([name, *of_shape(*shape)] for name, shape in SHAPES.items()))
    flown, bought = flights().dropna(subset="air_time"), purchases(2500, 100_000, 1, 1)
    gains = adult().capital_gain.to_numpy()
    jobs = {
        "Adult, weight": (adult().fnlwgt.to_numpy(), None, 0.5),
        "Adult, weight, 90th percentile": (adult().fnlwgt.to_numpy(), None, 0.9),
        "Adult, 300 weights": (adult().fnlwgt.to_numpy()[:300], None, 0.5),
        "Adult, capital gains above 0": (gains[gains > 0], None, 0.5),
        "flights by aircraft, air time": (flown.air_time.to_numpy(int), flown.tailnum, 0.5),
        "flights by aircraft, speed": ((flown.distance / flown.air_time).to_numpy(), flown.tailnum, 0.5),
        "flights by aircraft, delay, 90th percentile": (flown.dep_delay.to_numpy(int), flown.tailnum, 0.9),
        "2,500 buyers, of whom the busy pay more": (
            bought["x"] * np.bincount(bought["u"])[bought["u"]],
            bought["u"],
            0.5,
        ),
    }
    header = ["median with no tuning", "ε = 0.1", "ε = 1", "ρ = 0.125"]
    print_table(header, ([name, *untuned(*job)] for name, job in jobs.items()))


if __name__ == "__main__":
    main()
