"""Opening files, the command line from start to end, and what SQL adds to a query.

python -m benchmarks.loading [files] [command] [sql] [--rows N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import duckdb
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.events import events
from benchmarks.harness import best, machine, once, print_table
from pinqpy import PrivateTable, agg, col

ADULT = Path(__file__).parent.parent / "examples/data/adult-train.parquet"
GROUPED = "SELECT sex, COUNT(*) AS n, AVG(hours_per_week) AS hours FROM adult WHERE age >= {} GROUP BY sex"


def files(folder: Path, rows: int) -> Iterator[list[str]]:
    """DuckDB too reads all of the file into Arrow. It judges the types of a CSV file on every row, and on a sample."""
    table, csv, parquet = events(rows), folder / "events.csv", folder / "events.parquet"
    pyarrow.csv.write_csv(table, csv)
    pq.write_table(table, parquet)
    for file, readers in [
        (csv, [partial(duckdb.read_csv, sample_size=-1), duckdb.read_csv]),
        (parquet, [duckdb.read_parquet]),
    ]:
        ours = best(lambda file=file: PrivateTable(file, epsilon=1, rows_per_unit=1))
        theirs = [best(lambda read=read, file=file: read(str(file)).to_arrow_table()) for read in readers]
        size = f"{file.suffix[1:]}, {rows:,} rows, {file.stat().st_size / 1e6:.0f} MB"
        yield [size, f"{ours:,.0f}", " / ".join(f"{time:,.0f}" for time in theirs)]


def command(folder: Path) -> Iterator[list[str]]:
    """With compiled bytecode, as after an installation by pip. The median leaves out the run that compiles it."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def run(*arguments: str) -> None:
        line = [sys.executable, "-m", "pinqpy", *arguments]
        subprocess.run(line, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)

    adult = pq.read_table(ADULT)
    known = ["--set", 'columns.sex.keys=["Female", "Male"]', "--set", "columns.hours_per_week.bounds=[1, 99]"]
    for suffix, write in [("csv", pyarrow.csv.write_csv), ("parquet", pq.write_table)]:
        write(adult, folder / f"adult.{suffix}")
        run("init", f"adult.{suffix}", "--epsilon", "100", "--output", f"{suffix}.toml", *known)
        ask = partial(run, "query", f"{suffix}.toml", GROUPED.format(40), "--epsilon", "0.1")
        yield [f"query, Adult as {suffix}", f"{median(once(ask) for _ in range(7)):.0f}"]
    yield ["budget", f"{median(once(partial(run, 'budget', 'csv.toml')) for _ in range(7)):.0f}"]


def sql() -> Iterator[list[str]]:
    """Each query has a new constant, so that nothing is reused."""
    known = {"bounds": {"hours_per_week": (1, 99)}, "keys": {"sex": ["Female", "Male"]}}
    adult, ages = PrivateTable(ADULT, epsilon=1e6, name="adult", **known), count(-(10**6))

    def older() -> PrivateTable:
        return adult.where(col("age") >= next(ages))

    def grouped() -> object:
        return older().group_by("sex").noisy_aggregate(n=agg.count(), hours=agg.average("hours_per_week"), epsilon=1)

    pairs: dict[str, tuple[Callable[[], object], str]] = {
        "count": (lambda: older().noisy_count(epsilon=1), "SELECT COUNT(*) FROM adult WHERE age >= {}"),
        "grouped count and average": (grouped, GROUPED),
    }
    for name, (ask, text) in pairs.items():
        in_python, in_sql = best(ask), best(lambda text=text: adult.sql(text.format(next(ages)), epsilon=1))
        yield [name, f"{in_python:.2f}", f"{in_sql:.2f}", f"{in_sql - in_python:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["files", "command", "sql"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        tables = {
            "files": (["file", "opening, ms", "DuckDB, ms"], files(Path(folder), arguments.rows)),
            "command": (["command", "start to end, ms"], command(Path(folder))),
            "sql": (["query on Adult", "Python, ms", "SQL, ms", "added, ms"], sql()),
        }
        for part in arguments.parts:
            print_table(*tables[part])


if __name__ == "__main__":
    main()
