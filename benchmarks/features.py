"""Every feature through every interface, beside DuckDB doing the same job with no privacy.

    python -m benchmarks.features [FEATURE ...] [--rows N ...] [--through INTERFACE ...] [--alike]

Python, SQL and the server have the tables open in memory, and DuckDB reads the same Arrow tables. The command line is
a process that starts from Parquet files, and so is the DuckDB beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import attrgetter
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks.harness import machine, once, print_table
from benchmarks.visits import COUNTRIES, SHOPS, tables
from pinqpy import Database, PrivateTable, agg, col, create_ledger
from tests.served import Host, Server

INTERFACES = ["python", "sql", "server", "command"]
SPEND = {"epsilon": 1}
LINKS = 30


@dataclass(frozen=True)
class Feature:
    ask: Callable[[PrivateTable, Database], object]
    """Given the visits, and the database for its other tables."""
    sql: str
    unit: str | None = None
    others: tuple[str, ...] = ()
    has_sql: bool = True
    """Whether pinqpy takes `sql` too, or only DuckDB does."""
    alike: str = ""
    """For DuckDB under --alike: the same answer by way of a step that privacy forces on pinqpy, and `sql` is spared."""


def chain(visits: PrivateTable, _: Database) -> object:
    def link(table: PrivateTable, step: int) -> PrivateTable:
        return table.with_columns(x=col("x") * 0.99 + step).where(col("x") > step)

    return reduce(link, range(LINKS), visits.select(x=col("price"))).noisy_count(**SPEND)


def chain_sql() -> str:
    link = "t{1} AS (SELECT * FROM (SELECT x * 0.99 + {0} AS x FROM t{0}) WHERE x > {0})"
    links = ", ".join(link.format(step, step + 1) for step in range(LINKS))
    return f"WITH t0 AS (SELECT price AS x FROM visits), {links} SELECT count(*) FROM t{LINKS}"


def inner(function: str, aggregation: Callable[[str], agg.Aggregation]) -> Feature:
    def ask(visits: PrivateTable, _: Database) -> object:
        return visits.group_by("product").aggregate(x=aggregation("price")).where("x > 80").noisy_count(**SPEND)

    return Feature(ask, f"SELECT count(*) FROM (SELECT {function}(price) x FROM visits GROUP BY product) WHERE x > 80")


def take(order: str) -> Feature:
    return Feature(
        lambda t, _: t.take(1000, order_by=order, descending=True).noisy_sum("price", **SPEND),
        f"SELECT sum(price) FROM (SELECT * FROM visits ORDER BY {order} DESC LIMIT 1000)",
        alike=f"SELECT sum(price) FROM (SELECT * FROM visits ORDER BY {order} DESC, hash(visits) LIMIT 1000)",
    )


def by_person(unit: str) -> Feature:
    return Feature(
        lambda t, _: t.group_by("country").noisy_aggregate(n=agg.count(), total=agg.sum("price"), **SPEND),
        "SELECT country, count(*), sum(price) FROM visits GROUP BY 1",
        unit,
        alike="SELECT country, sum(n), sum(total) FROM "
        f"(SELECT {unit}, country, count(*) n, sum(price) total FROM visits GROUP BY 1, 2) GROUP BY 1",
    )


def fond_and_lavish(visits: PrivateTable, _: Database) -> object:
    fond, lavish = (visits.where(test).select("product") for test in ("stars = 5", "price > 200"))
    return fond.intersect(lavish).noisy_count(**SPEND)


FEATURES = {
    "count": Feature(
        lambda t, _: t.where("stars >= 4 AND day >= DATE '2022-01-01'").noisy_count(**SPEND),
        "SELECT count(*) FROM visits WHERE stars >= 4 AND day >= DATE '2022-01-01'",
    ),
    "text_filter": Feature(
        lambda t, _: t.where("customer LIKE '%77%'").noisy_count(**SPEND),
        "SELECT count(*) FROM visits WHERE customer LIKE '%77%'",
    ),
    "average": Feature(
        lambda t, _: t.group_by("country").noisy_average("price", **SPEND),
        "SELECT country, avg(price) FROM visits GROUP BY 1",
    ),
    "variance": Feature(
        lambda t, _: t.group_by("country").noisy_variance("price", **SPEND),
        "SELECT country, var_samp(price) FROM visits GROUP BY 1",
    ),
    "found_bounds": Feature(
        lambda t, _: t.group_by("country").noisy_sum("shop", **SPEND),
        "SELECT country, sum(shop) FROM visits GROUP BY 1",
    ),
    "deciles": Feature(
        lambda t, _: t.noisy_quantiles("price", [n / 10 for n in range(1, 10)], **SPEND),
        f"SELECT {', '.join(f'quantile_cont(price, 0.{n})' for n in range(1, 10))} FROM visits",
    ),
    "many_groups": Feature(
        lambda t, db: t.join(db["products"], on="product").group_by("product").noisy_count(**SPEND),
        "SELECT p.product, count(*) FROM visits v JOIN products p ON v.product = p.product GROUP BY 1",
        others=("products",),
    ),
    "text_keys": Feature(
        lambda t, _: t.group_by("customer").noisy_count(**SPEND), "SELECT customer, count(*) FROM visits GROUP BY 1"
    ),
    "uuid_keys": Feature(
        lambda t, _: t.group_by("device").noisy_count(**SPEND), "SELECT device, count(*) FROM visits GROUP BY 1"
    ),
    "top": Feature(
        lambda t, _: t.group_by("product").noisy_top(10, **SPEND),
        "SELECT product, count(*) n FROM visits GROUP BY 1 ORDER BY n DESC LIMIT 10",
    ),
    "count_distinct": Feature(
        lambda t, _: t.group_by("country").noisy_count_distinct("product", **SPEND),
        "SELECT country, count(DISTINCT product) FROM visits GROUP BY 1",
    ),
    "distinct": Feature(
        lambda t, _: t.distinct("customer", "stars").noisy_count(**SPEND),
        "SELECT count(*) FROM (SELECT DISTINCT customer, stars FROM visits)",
    ),
    "intersect": Feature(
        fond_and_lavish,
        "SELECT count(*) FROM "
        "(SELECT product FROM visits WHERE stars = 5 INTERSECT SELECT product FROM visits WHERE price > 200)",
    ),
    "chain": Feature(chain, chain_sql()),
    "lists": Feature(
        lambda t, _: t.select_many("tags", max_rows=3).group_by("tags", keys=range(20)).noisy_count(**SPEND),
        "SELECT tag, count(*) FROM (SELECT unnest(tags) tag FROM visits) GROUP BY 1",
        has_sql=False,
    ),
    "parts": Feature(
        lambda t, _: [part.noisy_count(**SPEND) for part in t.partition("shop", keys=range(SHOPS)).values()],
        ";".join(f"SELECT count(*) FROM visits WHERE shop = {shop}" for shop in range(SHOPS)),
        has_sql=False,
    ),
    "inner_sum": inner("sum", agg.sum),
    "inner_variance": inner("var_samp", agg.variance),
    "inner_median": inner("median", agg.median),
    "take": take("price"),
    "take_tied": take("stars"),
    "public_join": Feature(
        lambda t, db: t.join(db["products"], on="product").group_by("kind").noisy_average("price", **SPEND),
        "SELECT kind, avg(price) FROM visits JOIN products USING (product) GROUP BY 1",
        others=("products",),
    ),
    "private_join": Feature(
        lambda t, db: t.join(db["customers"], on="customer").where("age > 60").noisy_sum("price", **SPEND),
        "SELECT sum(price) FROM visits JOIN customers USING (customer) WHERE age > 60",
        "customer",
        ("customers",),
    ),
    "text_unit": by_person("customer"),
    "uuid_unit": by_person("device"),
    "unit_keys": Feature(
        lambda t, _: t.group_by("shop").noisy_count(**SPEND),
        "SELECT shop, count(*) FROM visits GROUP BY 1",
        "customer",
        alike="SELECT shop, sum(n) FROM (SELECT customer, shop, count(*) n FROM visits GROUP BY 1, 2) GROUP BY 1",
    ),
    "people": Feature(
        lambda t, _: t.group_by("country").noisy_count_distinct("customer", **SPEND),
        "SELECT country, count(DISTINCT customer) FROM visits GROUP BY 1",
        "customer",
    ),
}


def quickest(job: Callable[[], object]) -> float:
    """Milliseconds. A job that takes over three seconds runs once, and any other at least twice."""
    times = [once(job)]
    while sum(times) < (3000 if len(times) == 1 else 150):
        times.append(once(job))
    return min(times)


class Bench(ExitStack):
    """One size of the tables, behind each interface."""

    def __init__(self, rows: int, host: Host, bytecode: str, alike: bool = False) -> None:
        super().__init__()
        self._exact_sql = attrgetter("alike" if alike else "sql")
        self._tables, self._host = tables(rows), host
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        self._exact = self.enter_context(duckdb.connect())
        for name, table in self._tables.items():
            self._exact.register(name, table)
        self._open, self._connect, self._file = cache(self._open), cache(self._connect), cache(self._file)

    def times(self, feature: Feature, interfaces: list[str]) -> dict[str, float]:
        opened, times = partial(self._open, feature.unit), {}
        if set(interfaces) != {"command"}:
            queries = self._exact_sql(feature).split(";")
            times["duckdb"] = quickest(lambda: [self._exact.sql(query).to_arrow_table() for query in queries])
        for name, reach in ("python", opened), ("server", partial(self._connect, feature.unit)):
            if name in interfaces:
                times[name] = quickest(partial(feature.ask, reach()["visits"], reach()))
        if "sql" in interfaces and feature.has_sql:
            times["sql"] = quickest(partial(opened().sql, feature.sql, **SPEND))
        if "command" in interfaces and feature.has_sql:
            times |= self._processes(feature)
        return times

    def _open(self, unit: str | None, ledger: Path | None = None) -> Database:
        database = Database(epsilon=1e4, delta=0.01, ledger=ledger)
        known = {"bounds": {"price": (0, 500)}, "keys": {"country": [*COUNTRIES, None]}}
        database.add_private("visits", self._tables["visits"], unit=unit, rows_per_unit=1, **known)
        database.add_public("products", self._tables["products"])
        if unit == "customer":
            database.add_private("customers", self._tables["customers"], unit=unit)
        return database

    def _connect(self, unit: str | None) -> Database:
        create_ledger(ledger := self._folder / f"server-{unit}.ledger", epsilon=1e4, delta=0.01)
        curator = self._open(unit, ledger)._curator
        return self.enter_context(Server(self._host, curator)).connect()

    def _file(self, name: str) -> str:
        pq.write_table(self._tables[name], self._folder / f"{name}.parquet")
        return f"{name}.parquet"

    def _processes(self, feature: Feature) -> dict[str, float]:
        """One run each, with compiled bytecode. Both write CSV."""
        files = {name: self._file(name) for name in ("visits", *feature.others)}
        ledger = f"command-{feature.unit}-{len(files)}.ledger"
        if not (self._folder / ledger).exists():
            create_ledger(self._folder / ledger, epsilon=1e4, delta=0.01)
        lines = [f"version = 1\nledger = '{ledger}'\nbudget = {{epsilon = 1e4, delta = 0.01}}"]
        for name, file in files.items():
            role = "public = true" if name == "products" else f"unit = '{feature.unit}'" * bool(feature.unit)
            role = role or "rows_per_unit = 1"
            lines += [f"[tables.{name}]\nfile = '{file}'", role]
        lines += ["[tables.visits.columns]\nprice.bounds = [0, 500]"]
        lines += [f"country = {{keys = {json.dumps(COUNTRIES)}, null_key = true}}"]
        (self._folder / "visits.toml").write_text("\n".join(lines))
        views = "".join(f"CREATE VIEW {name} AS FROM '{file}';" for name, file in files.items())
        exact = f"{views} COPY ({self._exact_sql(feature)}) TO 'answer.csv'"
        commands = {
            "process": ["-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", exact],
            "command": ["-m", "pinqpy", "query", "visits.toml", feature.sql, "--epsilon", "1", "--format", "csv"],
        }
        return {name: once(partial(self._run, command)) for name, command in commands.items()}

    def _run(self, arguments: list[str]) -> None:
        line = [sys.executable, *arguments]
        done = subprocess.run(line, cwd=self._folder, env=self._environment, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())


def cells(times: dict[str, float]) -> Iterator[str]:
    for name in "duckdb", "python", "sql", "server", "process", "command":
        time, theirs = times.get(name), times.get("process" if name == "command" else "duckdb")
        ratio = f" ({time / theirs:.1f})" if time and name in INTERFACES else ""
        yield f"{time:,.{int(time < 10)}f}{ratio}" if time else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", default=list(FEATURES), help=", ".join(FEATURES))
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 1_000_000, 10_000_000])
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--alike", action="store_true", help="make DuckDB settle ties, or group by person, too")
    arguments = parser.parse_args()
    if unknown := set(arguments.features) - FEATURES.keys():
        parser.error(f"there is no feature {min(unknown)!r}. Choose from: {', '.join(FEATURES)}")
    names = [name for name in arguments.features if FEATURES[name].alike or not arguments.alike]
    print(f"Milliseconds (÷ DuckDB); {machine()}")
    with closing(Host()) as host, tempfile.TemporaryDirectory() as bytecode:
        if "command" in arguments.through:
            with Bench(100, host, bytecode) as bench:
                bench.times(FEATURES["count"], ["command"])  # compiles the bytecode
        for rows in arguments.rows:
            with Bench(rows, host, bytecode, arguments.alike) as bench:
                header = [f"{rows:,} rows", "DuckDB", "Python", "SQL", "server", "DuckDB process", "command line"]
                lines = ([name, *cells(bench.times(FEATURES[name], arguments.through))] for name in names)
                print_table(header, lines)


if __name__ == "__main__":
    main()
