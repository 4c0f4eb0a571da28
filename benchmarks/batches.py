"""A batch's error beside an even split and the optimum, and its time beside DuckDB's GROUPING SETS.

python -m benchmarks.batches [--rows N] [--runs N] [error] [people] [rollups] [time]

`batches_peer` runs OpenDP on the same batches.
"""

import argparse
from collections.abc import Iterator
from itertools import combinations, product
from math import prod
from time import perf_counter, process_time

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.accuracy.data import digits, flights
from benchmarks.batch_workloads import COSTS, PAIRS, ROWS, SIZES, WORKLOADS, Table, margins, mean_error, skewed
from benchmarks.harness import machine, print_table
from examples.purchases import purchases
from harness.shops import complete_journey
from pinqpy import PrivateTable, Release
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate


def opened(sizes: dict[str, int], rows: int, currency: str) -> tuple[pa.Table, PrivateTable]:
    data = skewed(sizes, rows)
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
    for currency, amount in COSTS:
        data, people = opened(SIZES, ROWS, currency)
        for name, tables in WORKLOADS.items():
            found = []
            for whole in False, True:
                batches = (people.batch(queries(tables), whole=whole, **{currency: amount}) for _ in range(runs))
                found.append(mean_error(data, tables, ([t["n"].to_numpy() for t in b.values()] for b in batches)))
            even = calibrate(Cost.of(**{currency: amount / len(tables)}), 1).std
            yield [
                f"{currency} = {amount}",
                name,
                f"{even:.2f}",
                *found,
                f"{optimum(tables):.2f}" * (currency == "rho"),
            ]


def real_batches() -> Iterator[tuple[str, pa.Table, list[Table], tuple[int, int]]]:
    """Each has a column `person`, a value `x` with its bounds, and keys."""
    trips = flights().dropna(subset="distance").rename(columns={"tailnum": "person", "distance": "x"})
    keys = ["carrier", "month", "origin"]
    yield "flights", pa.table(trips[["person", "x", *keys]].reset_index(drop=True)), margins(keys, 2), (0, 5000)
    sales = pa.table(purchases())
    columns = "customer AS person, least(dollars, 200) AS x, date_diff('month', DATE '1997-01-01', day) AS month"
    rows = duckdb.sql(f"SELECT {columns}, dayofweek(day) AS weekday, least(discs, 5) AS discs FROM sales")
    yield "purchases", rows.to_arrow_table(), margins(["month", "weekday", "discs"], 2), (0, 200)
    sales = pa.table(complete_journey())  # noqa: F841
    columns = "household_id AS person, sales_value AS x, week, dayofweek(transaction_timestamp) AS weekday"
    rows = duckdb.sql(f"SELECT {columns}, hour(transaction_timestamp) // 6 AS part FROM sales WHERE week <= 12")
    yield "groceries", rows.to_arrow_table(), margins(["week", "weekday", "part"], 2), (0, 1000)


def people(runs: int) -> Iterator[list[object]]:
    """With a unit and no max_rows: the mean over tables of the mean absolute error, and the intervals that hold."""
    for name, data, tables, bounds in real_batches():
        keys = {key: sorted(set(data[key].to_pylist())) for key in set().union(*tables)}
        for (currency, amount), column in product([("epsilon", 1), ("rho", 0.1)], ["COUNT(*)", "SUM(x)", "AVG(x)"]):
            table = PrivateTable(data, unit="person", keys=keys, bounds={"x": bounds}, **{currency: 1e6})
            asked = {i: text.replace("COUNT(*)", column) for i, text in queries(tables).items()}
            exact = [duckdb.connect().register("t", data).sql(text).df() for text in asked.values()]
            alone = [[table.sql(q, **{currency: amount / len(asked)}) for q in asked.values()] for _ in range(runs)]
            together = [list(table.batch(asked, **{currency: amount}).values()) for _ in range(runs)]
            yield [name, column, f"{currency} = {amount}", *scored(alone, exact), *scored(together, exact)]


def rollups(runs: int) -> Iterator[list[object]]:
    """With a unit at ρ = 0.1: a ROLLUP of two keys, level by level, beside its finest grouping asked alone."""
    for (name, data, tables, _), column in product(real_batches(), ["COUNT(*)", "SUM(x)"]):
        keys = {key: sorted(set(data[key].to_pylist())) for key in max(tables, key=len)}
        table, by = PrivateTable(data, unit="person", keys=keys, rho=1e6), ", ".join(keys)
        query = f"SELECT {by}, {column} AS n FROM t GROUP BY "
        exact = duckdb.connect().register("t", data).sql(f"{query} ROLLUP ({by})").df()
        levels = [own for _, own in exact.groupby(exact[list(keys)].isna().sum(axis=1))]
        alone = [[table.sql(query + by, rho=0.1)] for _ in range(runs)]
        together = [[table.sql(f"{query} ROLLUP ({by})", rho=0.1)] for _ in range(runs)]
        yield [name, column, scored(alone, levels[:1])[0], *(s for own in levels for s in scored(together, [own])[:2])]


def scored(runs: list[list[Release]], exact: list[pd.DataFrame]) -> list[str]:
    errors, held = [], []
    for releases, truth in zip(zip(*runs, strict=True), exact, strict=True):
        rows = pd.concat(own.intervals().to_pandas() for own in releases).assign(all=0)
        rows = rows.merge(truth.rename(columns={"n": "exact"}).assign(all=0))
        errors.append((rows["n"] - rows["exact"]).abs().mean())
        held.append(rows["exact"].between(rows["n_low"] - 1e-9, rows["n_high"] + 1e-9).mean())
    return [digits(np.mean(errors)), f"{np.mean(held):.0%}", f"{min(held):.0%}"]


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
    parser.add_argument("parts", nargs="*", default=["error", "people", "rollups", "time"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    print(machine())
    if "error" in options.parts:
        print_table(["cost", "tables", "even split", "batch", "whole=True", "optimum"], errors(options.runs))
    if "people" in options.parts:
        scores = ["error", "intervals that hold", "in the worst table"]
        print_table(
            ["data", "column", "cost", *(f"{way}: {own}" for way in ("one by one", "batch") for own in scores)],
            people(options.runs),
        )
    if "rollups" in options.parts:
        levels = (own for level in ("finest", "subtotals", "total") for own in (level, "intervals that hold"))
        print_table(["data", "column", "finest, alone", *levels], rollups(options.runs))
    if "time" in options.parts:
        print_table(["", "seconds", "CPU seconds"], times(options.rows))


if __name__ == "__main__":
    main()
