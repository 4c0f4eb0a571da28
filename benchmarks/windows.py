"""Windows by person, beside DuckDB's exact answer.

python -m benchmarks.windows [--rows N]
"""

import argparse
from collections.abc import Iterator

import duckdb

from benchmarks.events import events
from benchmarks.harness import best, machine, print_table
from pinqpy import PrivateTable

OVER = 'OVER (PARTITION BY "user" ORDER BY item {})'
WINDOWS = {
    "row number": "row_number() " + OVER.format(""),
    "difference from the last row": "amount - lag(amount) " + OVER.format(""),
    "running total": "SUM(amount) " + OVER.format(""),
    "largest of the last three": "MAX(amount) " + OVER.format("ROWS 2 PRECEDING"),
    "share of the person's total": 'amount / SUM(amount) OVER (PARTITION BY "user")',
}


def times(rows: int) -> Iterator[list[object]]:
    data, exact = events(rows), duckdb.connect()
    exact.from_arrow(data).create("t")
    table = PrivateTable(data, epsilon=1e6, unit="user")
    for name, window in WINDOWS.items():
        query = f"SELECT COUNT(*) FROM (SELECT {window} AS v FROM t) WHERE v > 0.5"
        ours = best(lambda query=query: table.sql(query, epsilon=1))
        theirs = best(lambda query=query: exact.sql(query).fetchall())
        yield [name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    print(machine())
    print_table(["window", "pinqpy, ms", "DuckDB, ms", "ratio"], times(parser.parse_args().rows))


if __name__ == "__main__":
    main()
