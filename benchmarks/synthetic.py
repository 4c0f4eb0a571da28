"""Synthetic tables from Adult: python -m benchmarks.synthetic [--runs 10] [--epsilon 1 0.3] [--accuracy]

An error is the L1 distance between the real and the synthetic shares of a marginal, from 0 to 2, as a mean over all
sets of so many columns. Accuracy, which needs scikit-learn, is on the real test rows, of gradient-boosted trees that
were fitted to the synthetic ones.
"""

import argparse
import resource
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import machine
from pinqpy import PrivateTable
from pinqpy.publish import synthesize

DATA = Path(__file__).parent.parent / "examples/data"
DELTA = 1e-9
EDGES = {
    "age": [*range(17, 93, 3)],
    "capital_gain": [0, 1, *range(1000, 20_001, 1000), 50_000, 100_000],
    "capital_loss": [0, 1, *range(250, 4501, 250)],
    "hours_per_week": [*range(0, 101, 5)],
}
TEXT = "workclass education marital_status occupation relationship race sex native_country income".split()  # noqa: SIM905


def codes(table: pa.Table, keys: dict[str, list[str | None]]) -> np.ndarray:
    """By column and row."""
    numbers = [np.searchsorted(edges, table[name].to_numpy(), "right") - 1 for name, edges in EDGES.items()]
    texts = [pc.index_in(table[name], pa.array(own)).fill_null(len(own)).to_numpy() for name, own in keys.items()]
    return np.array(numbers + texts)


def error(real: np.ndarray, made: np.ndarray, way: int) -> float:
    sizes, distances = np.maximum(real.max(axis=1), made.max(axis=1)) + 1, []
    for subset in map(list, combinations(range(len(real)), way)):
        cells = (np.ravel_multi_index(own[subset], sizes[subset]) for own in (real, made))
        first, second = (np.bincount(own, minlength=sizes[subset].prod()) / len(own) for own in cells)
        distances.append(np.abs(first - second).sum())
    return float(np.mean(distances))


def accuracy(made: np.ndarray, test: np.ndarray) -> float:
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = HistGradientBoostingClassifier(categorical_features=range(len(EDGES), len(made) - 1), random_state=0)
    return float(trees.fit(made[:-1].T, made[-1]).score(test[:-1].T, test[-1]))


def scale(rows: int) -> None:
    """30 columns of 10 values, each a copy of an earlier one in half of the rows."""
    random = np.random.default_rng(0)
    columns = [random.integers(10, size=rows, dtype=np.int8)]
    for _ in range(29):
        fresh = random.integers(20, size=rows, dtype=np.int8)
        columns.append(np.where(fresh < 10, fresh, columns[random.integers(len(columns))]))
    data = {f"c{i}": column for i, column in enumerate(columns)}
    table, start = PrivateTable(data, rho=0.015), time.process_time()
    made = synthesize(table, {name: set(range(10)) for name in data}, rho=0.015).sample(10**6)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    two_way = error(np.array(columns)[:, : 10**6], np.array([column.to_numpy() for column in made.columns]), 2)
    print(f"{rows:,} rows: {seconds:.0f} CPU seconds, {peak:.2f} GiB at the peak, two-way {two_way:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 0.3])
    parser.add_argument("--accuracy", action="store_true")
    parser.add_argument("--scale", type=int, metavar="ROWS", help="time a made-up table of 30 columns instead")
    options = parser.parse_args()
    if options.scale:
        return scale(options.scale)
    train, test = (pq.read_table(DATA / f"adult-{part}.parquet") for part in ("train", "test"))
    keys = {name: train[name].unique().sort().to_pylist() for name in TEXT}  # as the data set's description lists them
    real = codes(train, keys)
    print(machine())
    for epsilon in options.epsilon:
        scores = []
        for _ in range(options.runs):
            table, start = PrivateTable(train, epsilon=epsilon, delta=DELTA), time.process_time()
            rows = synthesize(table, EDGES | keys, epsilon=epsilon, delta=DELTA).sample()
            seconds, made = time.process_time() - start, codes(rows, keys)
            scores.append({"two-way": error(real, made, 2), "three-way": error(real, made, 3), "CPU seconds": seconds})
            if options.accuracy:
                scores[-1]["accuracy"] = accuracy(made, codes(test, keys))
        columns = {name: np.array([score[name] for score in scores]) for name in scores[0]}
        shown = (f"{name} {own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for name, own in columns.items())
        print(f"ε = {epsilon}, {options.runs} runs: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
