"""Opening databases and lakehouse tables beside their libraries alone, and ten queries beside SmartNoise SQL.

python -m benchmarks.databases [postgresql] [sqlite] [duckdb] [delta] [iceberg] [--rows N]
python -m benchmarks.databases queries [--rows N] [--peer PYTHON]    # after benchmarks/install_peers.sh snsql

It starts a PostgreSQL server of its own. SmartNoise's interpreter runs this file too, so the imports are local.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.events import REGIONS, events
from benchmarks.harness import cpu_in_turns, machine, once, print_table
from harness.postgresql import server

QUERIES = [
    "SELECT COUNT(*) AS n FROM events",
    "SELECT COUNT(*) AS n FROM events WHERE age > 40 AND amount < 100",
    "SELECT COUNT(DISTINCT person) AS n FROM events",
    "SELECT SUM(amount) AS total FROM events",
    "SELECT AVG(amount) AS mean FROM events WHERE age < 30",
    "SELECT VARIANCE(amount) AS spread FROM events",
    "SELECT region, COUNT(*) AS n FROM events GROUP BY region",
    "SELECT region, SUM(amount) AS total, AVG(age) AS mean FROM events WHERE age > 40 GROUP BY region",
    "SELECT age, AVG(amount) AS mean FROM events GROUP BY age",
    "SELECT region, age, COUNT(*) AS n FROM events GROUP BY region, age",
]
MAX_ROWS = 20
PEER = Path(__file__).parent / ".cache/peers/snsql/bin/python"

Stored = tuple[Any, str | None, Callable[[], pa.Table]]
"""Where a table is, its name there, and how the library alone reads it."""


def _through_adbc(dbapi: Any, address: str, table: pa.Table, after: str) -> Stored:
    with dbapi.connect(address) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("events", table)
        connection.commit()
    with dbapi.connect(address, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.executescript(after)

    def read() -> pa.Table:
        with dbapi.connect(address) as connection, connection.cursor() as cursor:
            return cursor.execute("SELECT * FROM events").fetch_arrow_table()

    return address, "events", read


def postgresql(table: pa.Table, stack: ExitStack) -> Stored:
    from adbc_driver_postgresql import dbapi

    url = f"postgresql://postgres@/postgres?host={stack.enter_context(server())}"
    return _through_adbc(dbapi, url, table, "VACUUM ANALYZE")


def sqlite(table: pa.Table, stack: ExitStack) -> Stored:
    from adbc_driver_sqlite import dbapi

    return _through_adbc(dbapi, f"{stack.enter_context(tempfile.TemporaryDirectory())}/e.sqlite", table, "SELECT 1")


def duckdb(table: pa.Table, stack: ExitStack) -> Stored:
    from duckdb import connect

    with connect(file := f"{stack.enter_context(tempfile.TemporaryDirectory())}/e.duckdb") as db:
        db.from_arrow(table).create("events")

    def read() -> pa.Table:
        with connect(file, read_only=True) as db:
            return db.table("events").to_arrow_table()

    return file, "events", read


def delta(table: pa.Table, stack: ExitStack) -> Stored:
    from deltalake import DeltaTable, write_deltalake

    write_deltalake(folder := stack.enter_context(tempfile.TemporaryDirectory()), table)
    return folder, None, lambda: DeltaTable(folder).to_pyarrow_table(engine="datafusion")


def iceberg(table: pa.Table, stack: ExitStack) -> Stored:
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.table import StaticTable

    folder = stack.enter_context(tempfile.TemporaryDirectory())
    catalog = stack.enter_context(SqlCatalog("own", uri="sqlite:///:memory:", warehouse=folder))
    catalog.create_namespace("shop")
    (stored := catalog.create_table("shop.events", table.schema)).append(table)
    return stored.location(), None, lambda: StaticTable.from_metadata(stored.metadata_location).scan().to_arrow()


def opening(store: Callable[[pa.Table, ExitStack], Stored], table: pa.Table) -> list[str]:
    """CPU time, which leaves out that of a server."""
    from pinqpy import PrivateTable

    with ExitStack() as stack:
        place, name, read = store(table, stack)
        jobs = [
            read,
            lambda: PrivateTable(place, table=name, epsilon=1, rows_per_unit=1),
            lambda: PrivateTable(place, table=name, epsilon=1, unit="person"),
        ]
        theirs, *ours = cpu_in_turns(*jobs)
    return [store.__name__, f"{theirs:,.0f}", *(f"{time:,.0f} ({time / theirs:.2f}×)" for time in ours)]


def queries(table: pa.Table, peer: Path) -> Iterator[list[str]]:
    """One run each, from connecting to the last answer. Both protect a person, and keep 20 rows of each."""
    from pinqpy import PrivateTable

    def ours() -> None:
        known = {"bounds": {"amount": (0, 200), "age": (18, 90)}, "keys": {"region": REGIONS}}
        private = PrivateTable(url, table="events", name="events", unit="person", epsilon=10, delta=1e-5, **known)
        for query in QUERIES:
            private.sql(query, epsilon=1, max_rows=MAX_ROWS)

    with ExitStack() as stack:
        url = postgresql(table, stack)[0]
        time = once(ours)
        theirs = float(subprocess.check_output([peer, "-m", "benchmarks.databases", "--as-peer", url]))
    yield [f"{len(table):,}", f"{time:,.0f}", f"{theirs:,.0f}", f"1/{theirs / time:.1f}"]


def smartnoise(url: str) -> float:
    import psycopg2
    from snsql import Privacy, from_connection

    columns = {
        "max_ids": MAX_ROWS,
        "person": {"type": "int", "private_id": True},
        "region": {"type": "string"},
        "age": {"type": "int", "lower": 18, "upper": 90},
        "amount": {"type": "float", "lower": 0.0, "upper": 200.0},
    }

    def ask() -> None:
        metadata, privacy = {"postgres": {"public": {"events": columns}}}, Privacy(epsilon=1.0, delta=1e-6)
        reader = from_connection(psycopg2.connect(url), privacy=privacy, metadata=metadata, engine="postgres")
        for query in QUERIES:
            reader.execute(query.replace("FROM events", "FROM public.events"))

    return once(ask)


def main() -> None:
    stores = {store.__name__: store for store in (postgresql, sqlite, duckdb, delta, iceberg)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(stores))
    parser.add_argument("--rows", type=int, help="10 million to open, and 1 million to query")
    parser.add_argument("--peer", type=Path, default=PEER, help="SmartNoise's interpreter")
    parser.add_argument("--as-peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        return print(smartnoise(arguments.as_peer))
    if unknown := set(arguments.parts) - {*stores, "queries"}:
        sys.exit(f"There is no part {min(unknown)!r}.\n\n{__doc__}")
    print(machine())

    def table(rows: int) -> pa.Table:
        return events(arguments.rows or rows).rename_columns({"user": "person"})

    if chosen := [stores[part] for part in arguments.parts if part in stores]:
        rows = table(10_000_000)
        header = [f"{len(rows):,} rows", "the library, ms", "opening, ms", "with a unit, ms"]
        print_table(header, (opening(store, rows) for store in chosen))
    if "queries" in arguments.parts:
        print_table(["rows", "pinqpy, ms", "SmartNoise SQL, ms", "share"], queries(table(1_000_000), arguments.peer))


if __name__ == "__main__":
    main()
