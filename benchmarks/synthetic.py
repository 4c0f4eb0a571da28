"""Synthetic tables: python -m benchmarks.synthetic [TABLE ...] [--runs 10] [--epsilon 1 0.3] [--accuracy]

`synthetic_scores` describes the tables and the errors. Accuracy, which is for Adult and needs scikit-learn, is on the
real test rows, of gradient-boosted trees that were fitted to the synthetic ones.
"""

import argparse
import resource
import time
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import machine
from benchmarks.synthetic_scores import DELTA, HERE, TABLES, Binned, error, score, show
from pinqpy import PrivateTable
from pinqpy.publish import synthesize


def accuracy(adult: Binned, rows: pa.Table) -> float:
    from sklearn.ensemble import HistGradientBoostingClassifier

    made, test = map(adult.codes, (rows, pq.read_table(HERE.parent / "examples/data/adult-test.parquet")))
    trees = HistGradientBoostingClassifier(categorical_features=range(len(adult.edges), len(made) - 1), random_state=0)
    return float(trees.fit(made[:-1].T, made[-1]).score(test[:-1].T, test[-1]))


def scale(rows: int) -> None:
    """30 columns of 10 values, each a copy of an earlier one in half of the rows."""
    random = np.random.default_rng(0)
    columns = [random.integers(10, size=rows, dtype=np.int8)]
    for _ in range(29):
        fresh = random.integers(20, size=rows, dtype=np.int8)
        columns.append(np.where(fresh < 10, fresh, columns[random.integers(len(columns))]))
    data = {f"c{i}": column for i, column in enumerate(columns)}
    table, start, began = PrivateTable(data, rho=0.015), time.process_time(), time.perf_counter()
    made = synthesize(table, {name: set(range(10)) for name in data}, rho=0.015).sample(10**6)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    times = f"{time.perf_counter() - began:.0f} seconds, {seconds:.0f} of CPU time"
    drawn = np.array([column.fill_null(10).to_numpy() for column in made.columns])
    two_way = error(np.array(columns)[:, : 10**6], drawn, 2)
    print(f"{rows:,} rows: {times}, {peak:.2f} GiB at the peak, two-way {two_way:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["adult"], help=", ".join(TABLES))
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 0.3])
    parser.add_argument("--accuracy", action="store_true")
    parser.add_argument("--scale", type=int, metavar="ROWS", help="time a made-up table of 30 columns instead")
    options = parser.parse_args()
    if options.scale:
        return scale(options.scale)
    print(machine())
    for name, epsilon in product(options.tables, options.epsilon):
        binned, scores = TABLES[name](), []
        real, bins = binned.codes(binned.table), binned.edges | {name: set(own) for name, own in binned.keys.items()}
        for _ in range(options.runs):
            table, start = PrivateTable(binned.table, epsilon=epsilon, delta=DELTA), time.process_time()
            rows = synthesize(table, bins, epsilon=epsilon, delta=DELTA).sample()
            seconds = time.process_time() - start
            scores.append(score(real, binned.codes(rows), seconds))
            if options.accuracy and name.startswith("adult"):
                scores[-1]["accuracy"] = accuracy(binned, rows)
        show(f"{name}, ε = {epsilon}", scores)


if __name__ == "__main__":
    main()
