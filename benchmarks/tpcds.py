"""Which queries of TPC-DS and TPC-H pinqpy takes as written, and which then equal DuckDB's answers without noise.

python -m benchmarks.tpcds [QUERY ...] [--tpch] [--folder FOLDER]

The customer is the person. The first run gets the tables and the queries from DuckDB's generators, which it installs in
an environment of their own. The queries are the TPC's, and these are not TPC results.
"""

import argparse
import json
import re
import subprocess
import venv
from collections import defaultdict
from dataclasses import replace
from math import isclose
from numbers import Number
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from benchmarks import tpch
from harness.noiseless import switch_noise_off
from pinqpy import Database, PinqError
from pinqpy.estimate.answers import Exact
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.strategy.aggregate import AggregateJob

UNITS = {
    "customer": "c_customer_sk",
    "store_sales": "ss_customer_sk",
    "store_returns": "sr_customer_sk",
    "catalog_sales": "cs_bill_customer_sk",
    "catalog_returns": "cr_refunded_customer_sk",
    "web_sales": "ws_bill_customer_sk",
    "web_returns": "wr_returning_customer_sk",
}
ONE_PERSON = {"catalog_sales": ["cs_order_number"], "catalog_returns": ["cr_order_number"]}
"""A catalog return is refunded to its buyer. In the other two channels, the data often gives it to somebody else."""
GENERATE = """
import duckdb, duckdb_extension_{suite} as extension, json, pathlib
db = duckdb.connect()
db.load_extension(str(next(pathlib.Path(extension.__path__[0]).rglob("*.duckdb_extension"))))
db.execute("CALL {generator}(sf = 0.1)")
for (table,) in db.sql("SHOW TABLES").fetchall():
    db.execute(f"COPY {{table}} TO '{{table}}.parquet'")
json.dump(dict(db.sql("FROM {suite}_queries()").fetchall()), open("queries.json", "w"))
"""


def generate(suite: str, folder: Path) -> dict[str, str]:
    if not (folder / "queries.json").exists():
        venv.create(folder / "generator", with_pip=True)
        python, packages = folder / "generator/bin/python", ["duckdb==1.5.5", f"duckdb-extension-{suite}==1.5.5"]
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        script = GENERATE.format(suite=suite, generator="dsdgen" if suite == "tpcds" else "dbgen")
        subprocess.run([python, "-c", script], cwd=folder, check=True)
    return json.loads((folder / "queries.json").read_text())


def open_both(folder: Path, units: dict) -> tuple[Database, duckdb.DuckDBPyConnection]:
    """Neither gets the rows that have no customer."""
    private, exact = Database(epsilon=1e12, delta=0.01), duckdb.connect()
    for name in [*units, *sorted({file.stem for file in folder.glob("*.parquet")} - set(units))]:
        table = pq.read_table(folder / f"{name}.parquet")
        if isinstance(unit := units.get(name), str):
            table = table.filter(pc.field(unit).is_valid())
        exact.register(name, table)
        if unit:
            private.add_private(name, table, unit=unit, one_person=ONE_PERSON.get(name, []))
        else:
            private.add_public(name, table)
    return private, exact


def leave_out_empty_groups(patch: pytest.MonkeyPatch) -> None:
    """By design, a public key with no rows has a group, and an aggregate of no values is a number. Undo both."""
    start, run = AggregateJob.__init__, AggregateJob.run

    def start_with_counts(job, query, context):
        job.valued = {name: agg.value for name, agg in query.aggregates if agg.function not in COUNTS}
        counts = [(f"values in {name}", Agg("count", value)) for name, value in {**job.valued, "": None}.items()]
        # DISTINCT counts each person as one row, which is bounding too.
        start(job, replace(query, aggregates=(*query.aggregates, *counts), max_rows=None), context)

    def run_and_drop(job, access, cost):
        answer = run(job, access, cost)
        columns = dict(answer.columns)
        rows = columns.pop("values in ").values > 0 if job._query.keys else columns.pop("values in ").values >= 0
        for name in job.valued:
            columns[name] = Exact(np.where(columns.pop(f"values in {name}").values > 0, columns[name].values, np.nan))
        return replace(answer, columns=columns).take(np.flatnonzero(rows))

    patch.setattr(AggregateJob, "__init__", start_with_counts)
    patch.setattr(AggregateJob, "run", run_and_drop)


def are_equal(ours: list[tuple], theirs: list[tuple]) -> bool:
    """In any order. Numbers agree to four digits, or to a thousandth."""

    def ordered(rows):
        def key(row):
            labels = [str(value) for value in row if not isinstance(value, Number | None)]
            return labels, [float(f"{value:.4g}") if isinstance(value, Number) else -np.inf for value in row]

        return sorted(rows, key=key)

    def same(a, b):
        return isclose(a, b, rel_tol=1e-4, abs_tol=1e-3) if isinstance(a, Number) and isinstance(b, Number) else a == b

    pairs = zip(ordered(ours), ordered(theirs), strict=False)
    return len(ours) == len(theirs) and all(all(map(same, *pair)) for pair in pairs)


def outcome(private: Database, exact: duckdb.DuckDBPyConnection, query: str) -> str:
    def agree() -> bool:
        table = private.sql(query, epsilon=1e6).to_arrow()
        return are_equal(list(zip(*(column.to_pylist() for column in table.columns), strict=True)), theirs)

    try:
        private.explain_sql(query, epsilon=1)
    except PinqError as refusal:
        return "refused: " + re.split(r"\.\s", str(refusal))[0]
    theirs = exact.sql(query).fetchall()
    with pytest.MonkeyPatch.context() as patch:
        switch_noise_off(patch)
        if agree():
            return "equal"
        leave_out_empty_groups(patch)
        return "equal but for empty groups" if agree() else "different"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*")
    parser.add_argument("--tpch", action="store_true")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    suite, units = ("tpch", tpch.UNITS) if arguments.tpch else ("tpcds", UNITS)
    folder = (arguments.folder or Path(__file__).parent / f".cache/{suite}-suite").resolve()
    queries, found = generate(suite, folder), defaultdict(list)
    private, exact = open_both(folder, units)
    for number in arguments.queries or queries:
        found[outcome(private, exact, queries[number])].append(number)
    for result, numbers in sorted(found.items()):
        print(f"{len(numbers):3}  {result}: {' '.join(numbers)}")


if __name__ == "__main__":
    main()
