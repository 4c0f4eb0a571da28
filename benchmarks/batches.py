"""A batch's error beside an even split and the optimum, and its time beside DuckDB's GROUPING SETS.

python -m benchmarks.batches [--rows N] [--runs N] [error] [time]
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod
from time import perf_counter, process_time

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.harness import machine, print_table
from pinqpy import PrivateTable
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate

Table = tuple[str, ...]

SIZES = {
    "work": 9, "edu": 16, "marital": 7, "job": 15, "relation": 6, "race": 5, "sex": 2, "country": 42, "income": 2,
    "age": 10, "hours": 20,
}  # fmt: skip
"""As in Adult. The error of least squares depends on the sizes alone."""
MIXED = """; sex; age; race; country; age sex; race sex; marital sex; edu sex; job sex; income work; country sex;
    age marital sex; age edu sex; age race sex; edu income sex; income job sex; edu job; hours sex work;
    age income race sex"""


def margins(columns: Sequence[str], most: int = 9) -> list[Table]:
    return [table for width in range(most + 1) for table in combinations(sorted(columns), width)]


PAIRS = margins(list(SIZES)[:8], 2)
WORKLOADS = {
    "37 tables of up to two columns": PAIRS,
    "a cube of four": margins(["sex", "race", "edu", "marital"]),
    "a rollup of three": [(), ("race",), ("age", "race"), ("age", "hours", "race")],
    "20 mixed tables": [tuple(sorted(table.split())) for table in MIXED.split(";")],
}


def opened(sizes: dict[str, int], rows: int, currency: str) -> tuple[pa.Table, PrivateTable]:
    random = np.random.default_rng(0)
    data = pa.table({name: (size * random.random(rows) ** 3).astype(int) for name, size in sizes.items()})
    return data, PrivateTable(data, keys={name: range(size) for name, size in sizes.items()}, **{currency: 1e6})


def queries(tables: list[Table]) -> dict[str, str]:
    return {str(i): f"SELECT {', '.join([*by, 'COUNT(*) AS n'])} FROM t GROUP BY ALL" for i, by in enumerate(tables)}


def optimum(tables: list[Table]) -> float:
    """The least mean error at ρ = 1/2, where each residual's precision p is free and the cost is Σ dimension · p."""
    residuals = sorted({residual for table in tables for residual in margins(table)})
    dimensions = np.array([prod(SIZES[name] - 1 for name in residual) for residual in residuals])
    parts = dimensions * np.array(
        [[(set(r) <= set(t)) / prod(map(SIZES.get, t)) ** 2 for r in residuals] for t in tables]
    )
    errors = np.ones(len(tables))
    for _ in range(200):
        precisions = np.sqrt(1 / errors @ parts / dimensions)
        errors = np.sqrt(parts @ (dimensions @ precisions / precisions))
    return float(errors.mean())


def errors(runs: int) -> Iterator[list[object]]:
    """The mean over tables of each one's root mean square error."""
    for currency, amount in ("rho", 0.5), ("epsilon", 1):
        data, people = opened(SIZES, 32_561, currency)
        for name, tables in WORKLOADS.items():
            exact = [
                np.bincount(np.ravel_multi_index([data[c] for c in by], shape), minlength=prod(shape))
                if by
                else len(data)
                for by in tables
                for shape in [[SIZES[column] for column in by]]
            ]
            found = []
            for whole in False, True:
                batches = (people.batch(queries(tables), whole=whole, **{currency: amount}) for _ in range(runs))
                squares = [
                    [np.mean((t["n"].to_numpy() - x) ** 2) for t, x in zip(b.values(), exact, strict=True)]
                    for b in batches
                ]
                found.append(f"{np.sqrt(np.mean(squares, axis=0)).mean():.2f}")
            even = calibrate(Cost.of(**{currency: amount / len(tables)}), 1).std
            yield [
                f"{currency} = {amount}",
                name,
                f"{even:.2f}",
                *found,
                f"{optimum(tables):.2f}" * (currency == "rho"),
            ]


def times(rows: int) -> Iterator[list[object]]:
    def timed(name: str, run: object) -> list[object]:
        wall, cpu = perf_counter(), process_time()
        run()
        return [name, f"{perf_counter() - wall:.2f}", f"{process_time() - cpu:.2f}"]

    wide = {f"c{i}": 17 for i in range(12)}
    many = queries(list(combinations(wide, 3))[:200])
    for currency in "rho", "epsilon":
        people = opened(wide, 10_000, currency)[1]
        people.batch(queries([()]), **{currency: 1})  # for the imports
        yield timed(f"200 tables, 982,600 cells, {currency}", lambda p=people, c=currency: p.batch(many, **{c: 1}))
    data, people = opened(dict(list(SIZES.items())[:8]), rows, "rho")
    yield timed(f"37 tables of {rows:,} rows", lambda: people.batch(queries(PAIRS), rho=1))
    sets = ", ".join(f"({', '.join(table)})" for table in PAIRS)
    exact = duckdb.connect()
    exact.from_arrow(data).create("t")
    yield timed(
        "DuckDB's GROUPING SETS", exact.sql(f"SELECT *, COUNT(*) FROM t GROUP BY GROUPING SETS ({sets})").fetchall
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["error", "time"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    print(machine())
    if "error" in options.parts:
        print_table(["cost", "tables", "even split", "batch", "whole=True", "optimum"], errors(options.runs))
    if "time" in options.parts:
        print_table(["", "seconds", "CPU seconds"], times(options.rows))


if __name__ == "__main__":
    main()
