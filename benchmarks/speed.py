"""Private answers beside DuckDB's exact ones, on the same Arrow table in the same run.

    python -m benchmarks.speed [NAME ...] [--rows N]

A name is that of a workload or of a set: untuned and reference (the defaults), small, automatic, shapes, all.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import geometric_mean
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import untuned
from benchmarks.events import ITEMS, REGIONS, events
from benchmarks.harness import best, machine, once, peak_bytes, print_table
from pinqpy import PrivateTable, agg, col

CLAMPED = "sum(least(greatest(amount, 0), 200))"
SPREAD = 2**43 + 12_345
"""Multiplies small integers into ones that no table can be indexed by."""


@dataclass(frozen=True)
class Workload:
    ask: Callable[[PrivateTable], object]
    sql: str
    opening: dict[str, Any] = field(default_factory=dict)
    reshape: Callable[[pa.Table], pa.Table] = lambda table: table
    rows: int | None = None


def count_and_sum(table: PrivateTable, bounds: tuple[int, int] | None = (0, 200), **options: int) -> object:
    groups = table.group_by("region", keys=REGIONS)
    return groups.noisy_aggregate(n=agg.count(), total=agg.sum("amount", bounds=bounds), epsilon=1, **options)


def counts_by(column: str, keys: Any) -> Callable[[PrivateTable], object]:
    return lambda table: table.group_by(column, keys=keys).noisy_count(epsilon=1)


def changing(**changes: Callable[[pa.Array], Any]) -> Callable[[pa.Table], pa.Table]:
    def reshape(table: pa.Table) -> pa.Table:
        return pa.table(
            {name: changes.get(name, lambda same: same)(table[name].chunk(0)) for name in table.column_names}
        )

    return reshape


def with_nulls(column: pa.Array) -> pa.Array:
    return pc.if_else(
        np.random.default_rng(column.nbytes + len(str(column.type))).random(len(column)) < 0.1, None, column
    )


def skewed(column: pa.Array) -> pa.Array:
    return pc.if_else(np.random.default_rng(1).random(len(column)) < 0.9, column[0], column)


def as_text(column: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise("id", column.cast(pa.string()), "-")


def as_uuids(column: pa.Array) -> pa.Array:
    uuids = np.random.default_rng(2).integers(2**63, size=(pc.max(column).as_py() + 1, 2))[column.to_numpy()]
    return pa.Array.from_buffers(pa.uuid(), len(column), [None, pa.py_buffer(uuids)])


def in_chunks(table: pa.Table) -> pa.Table:
    return pa.Table.from_batches(table.to_batches(1000))


count = Workload(
    lambda table: table.where((col("age") > 40) & (col("amount") < 100)).noisy_count(epsilon=1),
    "SELECT count(*) FROM t WHERE age > 40 AND amount < 100",
)
grouped = Workload(
    lambda table: count_and_sum(table.where(col("age") > 40)),
    f"SELECT region, count(*), {CLAMPED} FROM t WHERE age > 40 GROUP BY 1",
)
wide = Workload(counts_by("item", np.arange(ITEMS)), "SELECT item, count(*) FROM t GROUP BY 1")
median = Workload(
    lambda table: table.group_by("region", keys=REGIONS).noisy_median("amount", bounds=(0, 200), epsilon=1),
    "SELECT region, median(amount) FROM t GROUP BY 1",
)
private_keys = Workload(
    lambda table: table.group_by("item").noisy_count(epsilon=1, delta=1e-6),
    "SELECT item, count(*) FROM t GROUP BY 1 HAVING count(*) > 14",
    {"delta": 0.01},
)
user = Workload(
    lambda table: count_and_sum(table, max_rows=20),
    f"SELECT region, sum(n), sum(s) FROM (SELECT region, count(*) n, {CLAMPED} s FROM t GROUP BY user, 1) GROUP BY 1",
    {"unit": "user"},
)

SETS = {
    "reference": {
        "count": count,
        "grouped": grouped,
        "wide": wide,
        "median": median,
        "private_keys": private_keys,
        "user": user,
    },
    "small": {"count_10k": replace(count, rows=10_000), "grouped_10k": replace(grouped, rows=10_000)},
    "automatic": {
        "grouped_no_bounds": replace(grouped, ask=lambda table: count_and_sum(table.where(col("age") > 40), None)),
        "user_no_bounds": replace(user, ask=lambda table: count_and_sum(table, None)),
    },
    "shapes": {
        "count_nulls": replace(count, reshape=changing(age=with_nulls, amount=with_nulls)),
        "grouped_nulls": replace(grouped, reshape=changing(region=with_nulls, age=with_nulls, amount=with_nulls)),
        "grouped_skew": replace(grouped, reshape=changing(region=skewed)),
        "count_chunks": replace(count, reshape=in_chunks),
        "grouped_chunks": replace(grouped, reshape=in_chunks),
        "count_text": Workload(
            lambda table: table.where(col("region") == REGIONS[7]).noisy_count(epsilon=1),
            f"SELECT count(*) FROM t WHERE region = '{REGIONS[7]}'",
        ),
        "wide_sparse": replace(
            wide,
            ask=counts_by("item", np.arange(ITEMS) * SPREAD),
            reshape=changing(item=lambda item: pc.multiply(item, SPREAD)),
        ),
        "wide_text": replace(
            wide, ask=counts_by("item", as_text(pa.array(range(ITEMS)))), reshape=changing(item=as_text)
        ),
        "two_keys": Workload(
            lambda table: table.group_by("region", "age").noisy_count(epsilon=1),
            "SELECT region, age, count(*) FROM t GROUP BY 1, 2",
            {"keys": {"region": REGIONS, "age": range(18, 90)}},
        ),
        "inner_sum_sparse": Workload(
            lambda table: table.group_by("user").aggregate(x=agg.sum("amount")).where("x > 80").noisy_count(epsilon=1),
            "SELECT count(*) FROM (SELECT sum(amount) x FROM t GROUP BY user) WHERE x > 80",
            reshape=untuned.with_sparse_ids,
        ),
        "user_text": replace(user, reshape=changing(user=as_text)),
        "user_uuid": replace(user, reshape=changing(user=as_uuids)),
    },
}
WORKLOADS = {name: workload for workloads in SETS.values() for name, workload in workloads.items()}
HEADER = ("workload", "DuckDB, ms", "pinqpy, ms", "÷ DuckDB", "first query, ms", "÷ DuckDB", "more memory, of table")


def measure(workload: Workload, table: pa.Table) -> tuple[float, float, float, float]:
    """DuckDB's best time, ours, ours with the wrapping, and the memory that the last takes as a share of the table."""

    def wrap() -> PrivateTable:
        return PrivateTable(table, epsilon=10**6, rows_per_unit=1, **workload.opening)

    wrapped = wrap()
    workload.ask(wrapped)  # imports and threads start outside the clock, for DuckDB too
    with duckdb.connect() as database:
        database.register("t", table)
        theirs = best(lambda: database.sql(workload.sql).to_arrow_table())
    ours = best(lambda: workload.ask(wrapped))
    first = sorted(once(lambda: workload.ask(wrap())) for _ in range(3))[1]
    return theirs, ours, first, peak_bytes(lambda: workload.ask(wrap())) / table.nbytes


def report(names: list[str], rows: int) -> None:
    table_of, ratios = cache(events), {}
    print(f"{rows:,} rows; times in milliseconds; {machine()}")
    if asked := [name for name in names if name in untuned.QUERIES]:
        untuned.report(asked, table_of(rows))
    if not (names := [name for name in names if name in WORKLOADS]):
        return

    def lines() -> Iterator[tuple[str, ...]]:
        for name in names:
            workload = WORKLOADS[name]
            theirs, ours, first, memory = measure(workload, workload.reshape(table_of(workload.rows or rows)))
            ratios[name] = ours / theirs
            times = (f"{time:,.{2 if time < 10 else 0}f}" for time in (theirs, ours, first))
            yield (
                name,
                next(times),
                next(times),
                f"{ratios[name]:.2f}",
                next(times),
                f"{first / theirs:.2f}",
                f"{memory:.0%}",
            )

    print_table(HEADER, lines())
    if ratios.keys() >= set(core := ("count", "grouped", "wide", "median")):
        mean = geometric_mean(ratios[name] for name in core)
        print(f"\nGeometric mean of {', '.join(core)}: {mean:.2f} of DuckDB's time.")


def main() -> None:
    every = [*untuned.QUERIES, *WORKLOADS]
    choices = {"all": every, "untuned": untuned.QUERIES} | SETS | {name: [name] for name in every}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=["untuned", "reference"], help=", ".join(choices))
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - choices.keys():
        parser.error(f"there is no workload {min(unknown)!r}. Choose from: {', '.join(choices)}")
    report(list(dict.fromkeys(name for choice in arguments.names for name in choices[choice])), arguments.rows)


if __name__ == "__main__":
    main()
