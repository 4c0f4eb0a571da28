"""The tables of docs/validity.md.

Run: python -m benchmarks.validity [speed] [noise] [bounds] [sizes]
"""

import statistics
import sys
import time
from math import comb, sqrt

import numpy as np

from examples.holdout import compare, draw
from pinqpy import PrivateTable, col, public
from pinqpy.validity import ReusableHoldout, concentration, sample_size


def _triangles(random, trials, vertices=100, p=0.05):
    edges = np.triu(random.random((trials, vertices, vertices)) < p, 1).astype(np.float32)
    return abs((edges @ edges * edges).sum(axis=(1, 2)) - comb(vertices, 3) * p**3)


def _shortfalls(random, trials, candidates=1_000):
    """One candidate is best, and the rest fall short by a little less, or a little more, than the 95% margin."""
    scores = np.array([0, *np.linspace(-18, -21, candidates - 1)])
    return -scores[np.argmax(scores / 2 + random.gumbel(size=(trials, candidates)), axis=1)]


# A bound, and deviations of a function that meets its assumptions. Redrawing one of two Pareto values that start at
# 1/√2 moves their sum by t with probability at most 1/t².
SIMULATIONS = {
    "McDiarmid: 10,000 fair coins": (
        concentration.mcdiarmid(10_000, 1),
        lambda random, trials: abs(random.binomial(10_000, 0.5, trials) - 5_000),
    ),
    "high sensitivity: a million coins at p = 0.0001": (
        concentration.high_sensitivity(10**6, 1, head=2e-4),
        lambda random, trials: abs(random.binomial(10**6, 1e-4, trials) - 100),
    ),
    "subgaussian: a sum of 1,000 normals": (
        concentration.subgaussian(1_000, sqrt(2)),
        lambda random, trials: abs(random.normal(size=(trials, 1_000)).sum(axis=1)),
    ),
    "Pareto: a sum of 1,000, of infinite variance": (
        concentration.pareto(1_000),
        lambda random, trials: abs((random.pareto(2, (trials, 1_000)) - 1).sum(axis=1)) / sqrt(2),
    ),
    "triangles: 100 vertices, p = 0.05": (concentration.triangles(100, 0.05), _triangles),
    "exponential mechanism: 1,000 candidates, ε = 1": (concentration.exponential_mechanism(1_000, 1, 1), _shortfalls),
}


def speed(features=300):
    print(f"| rows | open | {features} features together | one feature | first of {features} above a threshold |")
    print("|--:|--:|--:|--:|--:|")
    random = np.random.default_rng(0)
    for rows in 10_000, 100_000:
        training, table = draw(random, rows, features), PrivateTable(draw(random, rows, features), epsilon=100)
        scores = [col(f"x{i}") == col("label") for i in range(features)]
        runs = []
        for _ in range(5):
            marks = [time.perf_counter()]
            holdout = ReusableHoldout(table, public(training), epsilon=1)
            marks.append(time.perf_counter())
            holdout.averages(scores)
            marks.append(time.perf_counter())
            holdout.average(scores[0])
            marks.append(time.perf_counter())
            table.noisy_above_threshold(scores, lambda score: score, rows, epsilon=1)
            runs.append(np.diff([*marks, time.perf_counter()]))
        print(f"| {rows:,} |", *(f"{seconds * 1e3:,.1f} ms |" for seconds in np.median(runs, axis=0)))


def noise(trials=5):
    print("| holdout | features | training | reported | its range | fresh data |\n|---|--:|--:|--:|--:|--:|")
    random = np.random.default_rng(0)
    runs = [list(compare(draw(random), draw(random), draw(random))) for _ in range(trials)]
    for rows in zip(*runs, strict=True):
        kinds, sizes, training, reported, fresh = zip(*rows, strict=True)
        means = [f"{statistics.fmean(column):.1%}" for column in (training, reported, fresh)]
        means.insert(2, f"{min(reported):.1%} to {max(reported):.1%}")
        print(f"| {kinds[0]} | {min(sizes)} | {' | '.join(means)} |")


def bounds(trials=2_000):
    print("| function | 95% margin | simulated | share beyond the margin |\n|---|--:|--:|--:|")
    for name, (bound, simulate) in SIMULATIONS.items():
        deviations, margin = simulate(np.random.default_rng(0), trials), bound.margin()
        print(
            f"| {name} | {margin:,.1f} | {np.quantile(deviations, 0.95):,.1f} | {np.mean(deviations >= margin):.2%} |"
        )


def sizes():
    print("| questions | rows | budget | rows if each question gets its own |\n|--:|--:|---|--:|")
    for queries in 10, 100, 1_000, 10_000, 100_000:
        size = sample_size(queries, margin=0.1)
        [(name, amount)] = size.budget.items()
        print(
            f"| {queries:,} | {size.rows:,}{' (vacuous)' * size.vacuous} | {name} = {amount:g} | {size.split_rows:,} |"
        )


if __name__ == "__main__":
    for table in speed, noise, bounds, sizes:
        if table.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            table()
            print()
