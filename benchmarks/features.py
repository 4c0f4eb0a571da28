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
from functools import cache, partial
from operator import attrgetter
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks.feature_cases import FEATURES, SPEND, TABLES, Feature
from benchmarks.harness import machine, once, print_table
from benchmarks.visits import COUNTRIES, tables
from pinqpy import Database, Periods, create_ledger
from tests.served import Host, Server

INTERFACES = ["python", "sql", "server", "command"]
BUDGET = {"epsilon": 1e4, "delta": 0.01}
SINCE = "2019-01-01"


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
        opened, times = partial(self._open, feature.unit, feature.over_time), {}
        if set(interfaces) != {"command"}:
            queries = self._exact_sql(feature).split(";")
            times["duckdb"] = quickest(lambda: [self._exact.sql(query).to_arrow_table() for query in queries])
        for name, reach in ("python", opened), ("server", partial(self._connect, feature.unit, feature.over_time)):
            if name in interfaces:
                times[name] = quickest(partial(feature.ask, reach()["visits"], reach()))
        if "sql" in interfaces and feature.has_sql:
            times["sql"] = quickest(partial(opened().sql, feature.sql, **SPEND))
        if "command" in interfaces and (feature.has_sql or feature.command):
            times |= self._processes(feature)
        return times

    def _open(self, unit: str | None, over_time: str, ledger: Path | None = None) -> Database:
        terms = {"periods": Periods("month", since=SINCE)} if over_time else {}
        terms |= {"reuse": True, "data_version": "1", "closed_after": 3} if over_time == "reuse" else {}
        database = Database(**BUDGET, ledger=ledger, **terms)
        known = {"bounds": {"price": (0, 500)}, "keys": {"country": [*COUNTRIES, None]}}
        known |= {"time": "day"} if over_time else {}
        database.add_private("visits", self._tables["visits"], unit=unit, rows_per_unit=1, **known)
        database.add_public("products", self._tables["products"])
        if unit == "customer" and not over_time:
            database.add_private("customers", self._tables["customers"], unit=unit)
        return database

    def _connect(self, unit: str | None, over_time: str) -> Database:
        create_ledger(ledger := self._folder / f"server-{unit}-{over_time}.ledger", **BUDGET)
        curator = self._open(unit, over_time, ledger)._curator
        return self.enter_context(Server(self._host, curator)).connect()

    def _file(self, name: str) -> str:
        pq.write_table(self._tables[name], self._folder / f"{name}.parquet")
        return f"{name}.parquet"

    def _processes(self, feature: Feature) -> dict[str, float]:
        """One run each, with compiled bytecode. Both write CSV."""
        files = {name: self._file(name) for name in ("visits", *feature.others)}
        ledger = f"command-{feature.unit}-{len(files)}-{feature.over_time}.ledger"
        if not (self._folder / ledger).exists():
            create_ledger(self._folder / ledger, **BUDGET)
        lines = [f"version = 1\nledger = '{ledger}'"]
        lines += ["reuse = true\ndata_version = '1'\nclosed_after = 3"] * (feature.over_time == "reuse")
        lines += ["[budget]\nepsilon = 1e4\ndelta = 0.01"]
        lines += [f"periods = {{length = 'month', since = '{SINCE}'}}"] * bool(feature.over_time)
        for name, file in files.items():
            role = "public = true" if name == "products" else f"unit = '{feature.unit}'" * bool(feature.unit)
            role = role or "rows_per_unit = 1"
            lines += [f"[tables.{name}]\nfile = '{file}'", role, "time = 'day'" * bool(feature.over_time)]
        lines += ["[tables.visits.columns]\nprice.bounds = [0, 500]"]
        lines += [f"country = {{keys = {json.dumps(COUNTRIES)}, null_key = true}}"]
        (self._folder / "visits.toml").write_text("\n".join(lines))
        views = "".join(f"CREATE VIEW {name} AS FROM '{file}';" for name, file in files.items())
        exact = f"{views} COPY ({self._exact_sql(feature)}) TO 'answer.csv'"
        (self._folder / "tables.sql").write_text("".join(f"-- name: {name}\n{sql};\n" for name, sql in TABLES.items()))
        verb, *arguments = feature.command or ("query", feature.sql, "--format", "csv")
        commands = {
            "process": ["-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", exact],
            "command": ["-m", "pinqpy", verb, "visits.toml", *arguments, "--epsilon", "1"],
        }
        if feature.over_time == "reuse":
            self._run(commands["command"])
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
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 10_000_000])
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
