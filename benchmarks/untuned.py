"""Queries as an analyst asks them: with a unit of sparse ids, and no bounds, keys or max_rows.

DuckDB runs the same SQL, plainly and exactly. `python -m benchmarks.speed` reports them.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import best, once, print_table
from pinqpy import PrivateTable, create_ledger

QUERIES = {
    "filtered_count": "SELECT count(*) FROM t WHERE age > 40 AND amount < 100",
    "filtered_sum": "SELECT sum(amount) FROM t WHERE age > 40",
    "by_region": "SELECT region, count(*), sum(amount), avg(amount) FROM t GROUP BY 1",
    "medians": "SELECT region, median(amount) FROM t GROUP BY 1",
    "per_person": "SELECT avg(spent) FROM (SELECT user, sum(amount) AS spent FROM t GROUP BY 1)",
    "people": "SELECT count(DISTINCT user) FROM t",
    "people_by_region": "SELECT region, count(DISTINCT user) FROM t GROUP BY 1",
    "by_item": "SELECT item, count(*) FROM t GROUP BY 1",
    "items": "SELECT count(DISTINCT item) FROM t",
}
BUDGET = {"epsilon": 10**4, "delta": 0.01}
DATASET = """version = 1
ledger = "t.ledger"
budget = { epsilon = 1e4, delta = 0.01 }
[tables.t]
file = "t.parquet"
unit = "user"
"""
HEADER = ("query", "DuckDB", "pinqpy", "÷", "opening and first query", "÷", "DuckDB process", "command line", "÷")


def with_sparse_ids(table: pa.Table) -> pa.Table:
    users = table["user"].to_numpy()
    return table.set_column(0, "user", [np.random.default_rng(3).integers(2**62, size=users.max() + 1)[users]])


def run(folder: Path, *arguments: str) -> None:
    """A Python process, with compiled bytecode."""
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=os.environ | cache, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())


def measure(sql: str, table: pa.Table, opened: PrivateTable, folder: Path) -> list[float]:
    """In the order of `HEADER`."""
    ask = partial(PrivateTable.sql, text=sql, epsilon=1)
    with duckdb.connect() as database:
        database.register("t", table)
        theirs = best(lambda: database.sql(sql).to_arrow_table())
    ours = best(lambda: ask(opened))
    first = once(lambda: ask(PrivateTable(table, unit="user", **BUDGET)))
    exact = f"CREATE VIEW t AS FROM 't.parquet'; COPY ({sql}) TO 'answer.csv'"
    process = partial(run, folder, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", exact)
    command = partial(run, folder, "-m", "pinqpy", "query", "t.toml", sql, "--epsilon", "1", "--format", "csv")
    return [theirs, ours, first, *(min(once(job), once(job)) for job in (process, command))]


def report(names: list[str], table: pa.Table) -> None:
    table, ratios = with_sparse_ids(table), []
    opened = PrivateTable(table, unit="user", **BUDGET)

    def lines(folder: Path) -> Iterator[list[str]]:
        for name in names:
            theirs, ours, first, process, command = measure(QUERIES[name], table, opened, folder)
            ratios.append(own := (ours / theirs, first / theirs, command / process))
            times = [f"{time:,.0f}" for time in (theirs, ours, first, process, command)]
            yield [name, *times[:2], f"{own[0]:.1f}", times[2], f"{own[1]:.1f}", *times[3:], f"{own[2]:.1f}"]
        means = [f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True)]
        yield ["geometric mean", "", "", means[0], "", means[1], "", "", means[2]]

    with tempfile.TemporaryDirectory() as name:
        pq.write_table(table, (folder := Path(name)) / "t.parquet")
        (folder / "t.toml").write_text(DATASET)
        create_ledger(folder / "t.ledger", **BUDGET)
        print_table(HEADER, lines(folder))
    print(f"\nOpening alone: {best(lambda: PrivateTable(table, unit='user', **BUDGET)):,.0f} ms.")
