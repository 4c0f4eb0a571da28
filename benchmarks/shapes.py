"""Tuned queries on columns as files really hold them, beside DuckDB's exact answers on the same Arrow table.

    python -m benchmarks.shapes [NAME ...] [--rows N]

The columns are narrow, nullable and skewed, and come in chunks. A row is a person, and bounds and keys are declared.
"""

import argparse
from collections.abc import Iterator
from statistics import geometric_mean

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.harness import best, machine, print_table
from pinqpy import Database

CARRIERS = [f"{first}{second}" for first in "ABCDE" for second in "WXYZ"]
AIRPORTS = np.random.default_rng(0).choice(30_000, 400, replace=False)
CHUNK = 20_000

QUERIES = {
    "count": "SELECT count(*) FROM flights WHERE delay > 15 AND distance BETWEEN 300 AND 2000",
    "count_dates": "SELECT count(*) FROM flights WHERE day >= DATE '2021-06-01' AND NOT cancelled",
    "count_listed": "SELECT count(*) FROM flights WHERE carrier IN ('AW', 'CX', 'EZ') OR month IN (7, 12)",
    "sum": "SELECT sum(fare) FROM flights WHERE distance < 1000",
    "by_text": "SELECT carrier, count(*), avg(delay) FROM flights GROUP BY 1",
    "by_code": "SELECT origin, sum(distance) FROM flights WHERE month <= 6 GROUP BY 1",
    "by_two": "SELECT carrier, month, avg(load) FROM flights GROUP BY 1, 2",
    "computed": "SELECT month, avg(CASE WHEN delay > 15 THEN 1 ELSE 0 END) FROM flights GROUP BY 1",
    "spread": "SELECT carrier, stddev(delay) FROM flights WHERE NOT cancelled GROUP BY 1",
    "median": "SELECT carrier, median(delay) FROM flights GROUP BY 1",
}
DECLARED = {
    "bounds": {"delay": (-60, 600), "distance": (0, 5000), "fare": (0, 2000), "load": (0, 1)},
    "keys": {"carrier": [*CARRIERS, None], "origin": AIRPORTS, "month": range(1, 13)},
}


def flights(rows: int) -> pa.Table:
    """One carrier has six flights in ten, and one airport four."""
    random = np.random.default_rng(3)

    def holey(values: np.ndarray, share: float) -> pa.Array:
        return pa.array(values, mask=random.random(rows) < share)

    cents = holey(random.integers(3_000, 150_000, rows), 0.1).cast(pa.decimal128(19))
    columns = {
        "carrier": pa.array(CARRIERS).take(holey((random.zipf(2, rows) - 1) % len(CARRIERS), 0.03)),
        "origin": AIRPORTS.astype(np.int16)[(random.zipf(1.5, rows) - 1) % len(AIRPORTS)],
        "month": random.integers(1, 13, rows, np.int8),
        "day": pa.array(random.integers(18_000, 19_500, rows, np.int32), pa.date32()),
        "delay": holey((random.exponential(25, rows) - 15).astype(np.int16), 0.15),
        "distance": random.integers(50, 3000, rows, np.uint16),
        "fare": cents.view(pa.decimal128(10, 2)),
        "load": holey(random.random(rows, np.float32), 0.25),
        "cancelled": holey(random.random(rows) < 0.02, 0.01),
    }
    return pa.Table.from_batches(pa.table(columns).to_batches(CHUNK))


def open_both(rows: int) -> tuple[Database, duckdb.DuckDBPyConnection]:
    table, private, exact = flights(rows), Database(epsilon=1e6), duckdb.connect()
    private.add_private("flights", table, rows_per_unit=1, **DECLARED)
    exact.register("flights", table)
    return private, exact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(QUERIES), help=", ".join(QUERIES))
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - QUERIES.keys():
        parser.error(f"there is no query {min(unknown)!r}. Choose from: {', '.join(QUERIES)}")
    (private, exact), ratios = open_both(arguments.rows), []

    def lines() -> Iterator[list[str]]:
        for name in arguments.names:
            ours = best(lambda text=QUERIES[name]: private.sql(text, epsilon=1))
            theirs = best(lambda text=QUERIES[name]: exact.sql(text).to_arrow_table())
            ratios.append(ours / theirs)
            yield [name, f"{theirs:.0f}", f"{ours:.0f}", f"{ratios[-1]:.2f}"]

    print(f"{arguments.rows:,} rows; {machine()}")
    print_table(["query", "DuckDB, ms", "pinqpy, ms", "÷ DuckDB"], lines())
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f} of DuckDB's time.")


if __name__ == "__main__":
    main()
