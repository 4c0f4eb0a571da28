"""The reference workloads on Parquet files, beside DuckDB's exact answers from the same files.

    python -m benchmarks.scale FOLDER [NAME ...] [--rows N]

The files are written to FOLDER/N once, and take 12 bytes a row. Each workload has a process of its own for each engine.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq

from benchmarks.events import events
from benchmarks.harness import machine, once, print_table
from benchmarks.speed import SETS, Workload
from pinqpy import PrivateTable, agg, col

FILE_ROWS = 10_000_000
RUNS = 3

REFERENCE = SETS["reference"]
WORKLOADS = REFERENCE | {
    "inner_group": Workload(
        lambda t: t.group_by("item").aggregate(s=agg.sum("amount")).where(col("s") > 5000).noisy_count(epsilon=1),
        "SELECT count(*) FROM (SELECT sum(amount) s FROM t GROUP BY item) WHERE s > 5000",
    ),
    "distinct": Workload(
        lambda t: t.distinct("region", "age").noisy_count(epsilon=1),
        "SELECT count(*) FROM (SELECT DISTINCT region, age FROM t)",
    ),
    "user_keys": Workload(
        lambda t: t.group_by("item").noisy_count(epsilon=1, delta=1e-6, max_rows=2),
        "SELECT item, count(DISTINCT user) FROM t GROUP BY 1",
        {"delta": 0.01, "unit": "user"},
    ),
    "text_keys": Workload(
        lambda t: t.group_by("region").noisy_count(epsilon=1, delta=1e-6),
        "SELECT region, count(*) FROM t GROUP BY 1",
        {"delta": 0.01},
    ),
}
HEADER = ("workload", "DuckDB, s", "pinqpy, s", "÷ DuckDB", "opening, s", "DuckDB's peak, MiB", "pinqpy's peak, MiB")


def write(folder: Path, rows: int) -> None:
    """As `events(rows)`, a file at a time. A person's rows are spread over all the files."""
    folder.mkdir(parents=True, exist_ok=True)
    appetite = np.exp(np.random.default_rng(0).standard_normal(max(1, rows // 10)))
    for number, start in enumerate(range(0, rows, FILE_ROWS)):
        if not (file := folder / f"{number:03}.parquet").exists():
            length, random = min(FILE_ROWS, rows - start), np.random.default_rng([1, number])
            buyers = np.repeat(np.arange(len(appetite)), random.multinomial(length, appetite / appetite.sum()))
            pq.write_table(events(length, number).set_column(0, "user", [random.permutation(buyers)]), folder / "_new")
            (folder / "_new").rename(file)


def theirs(name: str, folder: Path) -> tuple[float, float]:
    """The best time, and the peak."""
    with duckdb.connect(config={"temp_directory": str(folder.parent / "spill")}) as database:
        database.sql("SET enable_progress_bar = false")
        database.read_parquet(str(folder / "*.parquet")).create_view("t")
        return min(once(lambda: database.sql(WORKLOADS[name].sql).to_arrow_table()) for _ in range(RUNS)) / 1000, peak()


def ours(name: str, folder: Path) -> tuple[float, float, float]:
    """The best time of a table's first query, the best time to open it, and the peak."""
    workload, tables = WORKLOADS[name], []
    opening = min(
        once(lambda: tables.append(PrivateTable(folder, epsilon=10, rows_per_unit=1, **workload.opening)))
        for _ in range(RUNS)
    )
    return min(once(lambda: workload.ask(tables.pop())) for _ in range(RUNS)) / 1000, opening / 1000, peak()


def peak() -> float:
    """The most resident memory that this process has had, in MiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(REFERENCE), help=", ".join(WORKLOADS))
    parser.add_argument("--rows", type=int, default=20_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)!r}. Choose from: {', '.join(WORKLOADS)}")
    folder = arguments.folder / str(arguments.rows)

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:

        def line(name: str) -> tuple[str, ...]:
            exact, their_peak = processes.submit(theirs, name, folder).result()
            private, opening, our_peak = processes.submit(ours, name, folder).result()
            times = (f"{figure:.2f}" for figure in (exact, private, private / exact, opening))
            return name, *times, f"{their_peak:,.0f}", f"{our_peak:,.0f}"

        processes.submit(write, folder, arguments.rows).result()
        print(f"{arguments.rows:,} rows; {machine()}")
        print_table(HEADER, map(line, arguments.names))


if __name__ == "__main__":
    main()
