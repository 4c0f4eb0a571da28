"""Tuned queries on columns as files really hold them, beside DuckDB's exact answers on the same Arrow table.

    python -m benchmarks.shapes [NAME ...] [--rows N]

The columns are narrow, nullable and skewed, and come in chunks. A row is a person, and bounds and keys are declared.
The engine was tuned on the flights. The meters are held out: keep them so, and never profile them.
"""

import argparse
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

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
HELD_OUT = {
    "meters_count": "SELECT count(*) FROM meters WHERE volts < 225 AND read_at >= TIMESTAMP '2023-03-01'",
    "meters_sum": "SELECT sum(watts) FROM meters WHERE tariff <> 'night' AND NOT estimated",
    "meters_by_text": "SELECT tariff, count(*), sum(watts) FROM meters GROUP BY 1",
    "meters_by_code": "SELECT district, avg(heat) FROM meters GROUP BY 1",
    "meters_by_hour": "SELECT hour(read_at), avg(watts) FROM meters GROUP BY 1",
    "meters_spread": "SELECT estimated, var_samp(volts) FROM meters GROUP BY 1",
    "meters_quantile": "SELECT tariff, quantile_cont(watts, 0.9) FROM meters GROUP BY 1",
}
TARIFFS = ["flat", "night", "solar", "social", "business", "prepaid"]
DECLARED = {
    "bounds": {"delay": (-60, 600), "distance": (0, 5000), "fare": (0, 2000), "load": (0, 1)},
    "keys": {"carrier": [*CARRIERS, None], "origin": AIRPORTS, "month": range(1, 13)},
}
OF_METERS = {
    "bounds": {"watts": (0, 20_000), "volts": (180, 270), "heat": (-30, 50)},
    "keys": {"tariff": [*TARIFFS, None], "district": range(2000), "estimated": [False, True]},
}


def meters(rows: int) -> pa.Table:
    random = np.random.default_rng(11)
    columns = {
        "tariff": pa.array(TARIFFS).take(pa.array(random.geometric(0.5, rows) % 6, mask=random.random(rows) < 0.05)),
        "district": (2000 * random.random(rows) ** 3).astype(np.uint16),
        "read_at": pa.array(random.integers(1_672_531_200, 1_704_067_200, rows) * 1000, pa.timestamp("ms")),
        "watts": pa.array(random.lognormal(6, 1, rows).astype(np.uint32), mask=random.random(rows) < 0.2),
        "volts": random.normal(230, 6, rows).astype(np.int16),
        "heat": pa.array(random.normal(11, 8, rows).astype(np.float32), mask=random.random(rows) < 0.3),
        "estimated": random.random(rows) < 0.1,
    }
    return pa.Table.from_batches(pa.table(columns).to_batches(65_536))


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


def report(queries: dict[str, str], name: str, table: pa.Table, declared: dict[str, Any]) -> None:
    private, exact, ratios = Database(epsilon=1e6), duckdb.connect(), []
    private.add_private(name, table, rows_per_unit=1, **declared)
    exact.register(name, table)

    def lines() -> Iterator[list[str]]:
        for label, text in queries.items():
            ours = best(lambda text=text: private.sql(text, epsilon=1))
            theirs = best(lambda text=text: exact.sql(text).to_arrow_table())
            ratios.append(ours / theirs)
            yield [label, f"{theirs:.0f}", f"{ours:.0f}", f"{ratios[-1]:.2f}"]

    print_table([name, "DuckDB, ms", "pinqpy, ms", "÷ DuckDB"], lines())
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f} of DuckDB's time.")


def main() -> None:
    every = [*QUERIES, *HELD_OUT]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=every, help=", ".join(every))
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(every):
        parser.error(f"there is no query {min(unknown)!r}. Choose from: {', '.join(every)}")
    print(f"{arguments.rows:,} rows; {machine()}")
    for queries, make, declared in (QUERIES, flights, DECLARED), (HELD_OUT, meters, OF_METERS):
        if chosen := {name: text for name, text in queries.items() if name in arguments.names}:
            report(chosen, make.__name__, make(arguments.rows), declared)


if __name__ == "__main__":
    main()
