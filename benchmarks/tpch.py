"""TPC-H with the customer as the person: the error at ε = 1 with no tuning, and the time beside DuckDB's.

python -m benchmarks.tpch [QUERY ...] [--scale S] [--runs N]
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import best, machine, print_table
from pinqpy import Database, Release, Via

HERE = Path(__file__).parent
QUERIES = {int(n): text for n, text in re.findall(r"-- (\d+)\n(.*?);", (HERE / "tpch.sql").read_text(), re.DOTALL)}
UNITS = {
    "customer": "c_custkey",
    "orders": Via("o_custkey", "customer", "c_custkey"),
    "lineitem": Via("l_orderkey", "orders", "o_orderkey"),
}
PUBLIC = ["nation", "region", "part", "supplier", "partsupp"]


def generate(scale: float, folder: Path) -> dict[str, pa.Table]:
    if not all((folder / f"{name}.parquet").exists() for name in (*UNITS, *PUBLIC)):
        command = [Path(sys.executable).with_name("tpchgen-cli"), "parquet", "-s", str(scale), "-o", folder]
        subprocess.run(command, check=True, capture_output=True)
    return {name: pq.read_table(folder / f"{name}.parquet") for name in (*UNITS, *PUBLIC)}


def open_both(tables: dict[str, pa.Table]) -> tuple[Database, duckdb.DuckDBPyConnection]:
    """Both engines on the same Arrow tables. No bounds or keys are declared, and ε = 1 comes with δ = 1e-6."""
    private, exact = Database(epsilon=1e4, delta=0.01), duckdb.connect()
    for name, table in tables.items():
        exact.register(name, table)
        if name in UNITS:
            private.add_private(name, table, unit=UNITS[name])
        else:
            private.add_public(name, table)
    return private, exact


def relative_errors(release: Release, truth: pa.Table) -> list[float]:
    """One for each number of the exact answer. A number that the release lacks is off by 100%."""
    columns = release.intervals().column_names
    noisy = [name for name in truth.column_names if f"{name}_low" in columns]
    keys = [name for name in truth.column_names if name not in noisy]
    rows = {tuple(row[key] for key in keys): row for row in release.to_arrow().to_pylist()}
    return [
        abs((rows.get(tuple(row[key] for key in keys), {}).get(name) or 0) / float(row[name]) - 1)
        for row in truth.to_pylist()
        for name in noisy
        if row[name]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", type=int, default=list(QUERIES))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args()
    private, exact = open_both(generate(arguments.scale, HERE / f".cache/tpch-{arguments.scale:g}"))

    def measure(number: int) -> list[object]:
        text = QUERIES[number]
        truth = exact.sql(text).to_arrow_table()
        errors = [relative_errors(private.sql(text, epsilon=1), truth) for _ in range(arguments.runs)]
        ours, theirs = best(lambda: private.sql(text, epsilon=1)), best(lambda: exact.sql(text).to_arrow_table())
        return [number, f"{np.median(errors):.2%}", f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]

    print(f"TPC-H at scale {arguments.scale:g}; {machine()}")
    print_table(["query", "median relative error", "ms", "DuckDB, ms", "ratio"], map(measure, arguments.queries))


if __name__ == "__main__":
    main()
