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
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pyreadstat
import xlsxwriter
from python_calamine import CalamineWorkbook

from benchmarks.events import events
from benchmarks.harness import best, cpu_in_turns, machine, once, print_table
from pinqpy import PrivateTable, agg, col

ADULT = Path(__file__).parent.parent / "examples/data/adult-train.parquet"
GROUPED = "SELECT sex, COUNT(*) AS n, AVG(hours_per_week) AS hours FROM adult WHERE age >= {} GROUP BY sex"


def files(folder: Path, rows: int) -> Iterator[list[str]]:
    """Beside each format's library, which reads the rows into Arrow. The slower formats get a share of the rows."""
    table = events(rows)

    def by_duckdb(file: Path, reader: Callable[..., Any] = duckdb.read_csv, **options: Any) -> object:
        return reader(str(file), **options).to_arrow_table()

    def by_calamine(file: Path) -> object:
        names, *cells = CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False).to_python()
        return pa.table(list(map(pa.array, zip(*cells, strict=True))), names)

    def by_readstat(reader: Callable[..., Any], file: Path) -> object:
        return pa.table(reader(file, output_format="dict")[0])

    def unzipped(file: Path) -> object:
        with ZipFile(file) as archive:
            return by_duckdb(Path(archive.extract("rows.csv", folder / "unzipped")))

    def zipped(part: pa.Table, file: Path) -> None:
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive, archive.open("rows.csv", "w") as member:
            pyarrow.csv.write_csv(part, member)

    def sheet(part: pa.Table, file: Path) -> None:
        with xlsxwriter.Workbook(file) as book:
            cells = book.add_worksheet()
            for i, name in enumerate(part.column_names):
                cells.write_column(0, i, [name, *part[name].to_pylist()])

    def survey(writer: Callable[..., None]) -> Callable[[pa.Table, Path], None]:
        return lambda part, file: writer(part.to_pandas(), file)

    for suffix, share, write, library, read in [
        ("parquet", 1, pq.write_table, "pyarrow", pq.read_table),
        ("csv", 1, pyarrow.csv.write_csv, "DuckDB, types from a sample", by_duckdb),
        ("csv", 10, pyarrow.csv.write_csv, "DuckDB, types from every row", partial(by_duckdb, sample_size=-1)),
        ("zip", 10, zipped, "zipfile and DuckDB", unzipped),
        ("xlsx", 200, sheet, "calamine", by_calamine),
        ("dta", 50, survey(pyreadstat.write_dta), "ReadStat", partial(by_readstat, pyreadstat.read_dta)),
        ("sav", 50, survey(pyreadstat.write_sav), "ReadStat", partial(by_readstat, pyreadstat.read_sav)),
        ("xpt", 50, survey(pyreadstat.write_xport), "ReadStat", partial(by_readstat, pyreadstat.read_xport)),
    ]:
        write(part := table[: rows // share], file := folder / f"events.{suffix}")
        ours, theirs = cpu_in_turns(partial(PrivateTable, file, epsilon=1, rows_per_unit=1), partial(read, file))
        yield [suffix, f"{len(part):,}", f"{ours:,.0f}", library, f"{theirs:,.0f}", f"{ours / theirs:.2f}"]
    lazy = pl.scan_parquet(folder / "events.parquet")
    ours, theirs = cpu_in_turns(
        partial(PrivateTable, lazy, epsilon=1, rows_per_unit=1), lambda: lazy.collect().to_arrow()
    )
    yield ["LazyFrame", f"{rows:,}", f"{ours:,.0f}", "Polars", f"{theirs:,.0f}", f"{ours / theirs:.2f}"]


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
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        tables = {
            "files": (["source", "rows", "opening, ms", "library", "ms", "ratio"], files(Path(folder), arguments.rows)),
            "command": (["command", "start to end, ms"], command(Path(folder))),
            "sql": (["query on Adult", "Python, ms", "SQL, ms", "added, ms"], sql()),
        }
        for part in arguments.parts:
            print_table(*tables[part])


if __name__ == "__main__":
    main()
