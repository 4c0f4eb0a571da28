"""Adds one odd row to a workbook or a SQLite table, or one odd file to a folder, under a drafted dataset file.

    python -m audit.sources [--cases N] [--first N] [--seed S]

The opening may stop. If it does not, the schema and every other row must be as they were.
Every fourth case stores one person twice, in two ways. If that opens, they must be one person.
"""

import io
import shutil
import sqlite3
import warnings
from contextlib import closing, redirect_stderr, redirect_stdout
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from pyarrow import feather

from audit.search import search
from audit.texts import NEIGHBOURS, ODD, dates, difference, numbers, seen, words
from harness.rows import rows_of
from pinqpy import Database, DataError, create_ledger
from pinqpy.cli.init import init
from pinqpy.errors import DataWarning

DECLARED = ["", "", "INT", "REAL", "NUMERIC", "TEXT", "BLOB", "BOOLEAN", "DATE", "DATETIME"]
NUMBERS = [[1, 2], [3.125, 2.0], [True, False], [2**53 + 1, 10**15]]
MOMENTS = [[date(2024, 1, 2)], [datetime(2024, 1, 2, 3, 4)], [time(9)]]
NUMERIC = [
    *(pa.array([100], kind) for kind in ("int8", "uint8", "int64", "float32", "float64")),
    *map(pa.array, ([10**15], [0.1], [Decimal(7)], [Decimal("0.35")], [Decimal("0.350")], [Decimal("1.250")], [None])),
    pa.array([0.1]).cast(pa.float16()),
]
KINDS = [
    [*NUMERIC, "0.1", "2049"],
    [pa.ListArray.from_arrays([0, 1], own) for own in NUMERIC],
    [pa.array([datetime(2024, 1, 2, tzinfo=UTC)], pa.timestamp(*own)) for own in (["ms"], ["us"], ["us", "UTC"])],
    [pa.array(["a"]), *(pa.DictionaryArray.from_arrays([0], ["a"], ordered=own) for own in (True, False)), "01"],
]
"""Columns of one row, in families whose types Arrow may unite. A text is the value in a folder's name."""


def style(random, natives):
    """A function that makes the cells of one column."""
    known = random.choice(natives)
    texts = [make(random) for make in (numbers, dates, words)]
    return random.choice([*texts, *[lambda: random.choice(known)] * 3])


def cells(random, natives):
    """The rows of one column, and odd ones."""
    usual = style(random, natives)
    odd = [random.choice([style(random, natives)()] * 3 + [random.choice(ODD)]) for _ in range(NEIGHBOURS)]
    return [usual() for _ in range(random.choice([2, 6]))], odd


def workbook(random, file):
    def save(rows):
        with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
            sheet = book.add_worksheet()
            for i, cell in enumerate(["x", *rows]):
                sheet.write_row(i, 0, [cell, 1 if i else "y"])

    return save, *cells(random, NUMBERS + MOMENTS)


def sqlite(random, file):
    declared = random.choice(DECLARED)

    def save(rows):
        with closing(sqlite3.connect(file)) as db, db:
            db.executescript(f"PRAGMA synchronous = 0; DROP TABLE IF EXISTS t; CREATE TABLE t (x {declared})")
            db.executemany("INSERT INTO t VALUES (?)", zip(rows))

    return save, *cells(random, [*NUMBERS, [b"a", b"\xff"]])


def folder(random, file):
    suffix, write = random.choice([("parquet", pq.write_table), ("arrow", feather.write_feather)])

    def save(rows):
        shutil.rmtree(file, ignore_errors=True)
        for i, row in enumerate(rows):
            home, held = (file / f"x={row}", {}) if isinstance(row, str) else (file, {"x": row})
            home.mkdir(parents=True, exist_ok=True)
            write(pa.table({"y": [1]} | held), home / f"{i}.{suffix}")

    family = random.choice([KINDS[0], *KINDS])
    return save, [random.choice(family)], family


def store(random, place, suffix, person):
    """A file with one row of `person`, a whole number, in one of the ways that its format has. Returns which."""
    typed = [pa.array([person]), pa.array([float(person) or -0.0]), pa.array([float(person)], pa.float32())]
    typed += [pa.array([Decimal(person)], pa.decimal128(30, scale)) for scale in (0, 2, 10)]
    typed = [own for own in typed if own[0].as_py() == person]
    texts = [str(person), f"{person}.0", repr(float(person)), f"{person:.17e}"]
    file = place.with_suffix(f".{suffix}")
    match suffix:
        case "parquet" | "arrow":
            cell = random.choice([*typed, pa.array([random.choice([*texts, f"{person}\u00a0"])])])
            (pq.write_table if suffix == "parquet" else feather.write_feather)(pa.table({"x": cell}), file)
            return cell.type, cell.to_pylist()
        case "xlsx":
            cell, shown = random.choice([person, random.choice(texts)]), random.choice(["0", "0.00", "[h]:mm"])
            with xlsxwriter.Workbook(file) as book:
                book.add_worksheet().write_column(0, 0, ["x", cell], book.add_format({"num_format": shown}))
            return cell, shown
    cell = random.choice(["{}", '"{}"', '" {}"']).format(random.choice(texts))
    file.write_text(f"x\n{cell}\n" if suffix == "csv" else f'{{"x": {cell}}}\n')
    return cell


def one_person(random, tally):
    """In two files of one table, or in two tables of any formats."""
    person, ways = random.choice([0, 7, 123456792, 15551234567, 10**16]), []
    text = f'version = {random.choice([1, 2])}\nledger = "t.ledger"\nbudget.epsilon = 1\n'
    stated = random.choice(["", *(f'type = "{kind}"' for kind in ("text", "text", "integer", "float"))])
    tables = random.choice(["t", "tu"])
    with TemporaryDirectory() as home, warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        for table in tables:
            Path(home, table).mkdir()
            suffix = random.choice(["parquet", "parquet", "arrow", "csv", "jsonl", "xlsx"])
            ways += [(suffix, store(random, Path(home, table, f"{i}"), suffix, person)) for i in range(3 - len(tables))]
            text += f'[tables.{table}]\nfile = "{table}"\nunit = "x"\ncolumns.x = {{ {stated} }}\n'
        Path(home, "t.toml").write_text(text)
        create_ledger(Path(home, "t.ledger"), epsilon=1)
        tally.update(["pairs", "people stored in two ways"])
        try:
            database = Database.open(Path(home, "t.toml"))
        except DataError:
            return
        tally.update(["pairs that both opened", "people stored in two ways, that opened"])
        if len(read := {row for table in tables for row in rows_of(database[table])}) > 1:
            yield "one person is read as two", f"{ways} as {read}\n{text}"


def case(number, random, tally):
    if number % 4 == 3:
        yield from one_person(random, tally)
        return
    make, name = [(workbook, "t.xlsx"), (sqlite, "t.db"), (folder, "t")][number % 4]
    stated = random.choice([[], [], [], *([f"columns.x.type={kind}"] for kind in ("text", "float", "integer"))])
    with TemporaryDirectory() as home, warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore", DataWarning)  # an opening may complain to the curator
        file, dataset = Path(home, name), Path(home, "t.toml")
        save, rows, odd = make(random, file)
        save(rows)
        try:
            with redirect_stdout(io.StringIO()):
                init(str(file), epsilon=1, settings=["rows_per_unit=1", *stated])
        except DataError:
            tally["sources that init refused, and not counted"] += 1
            return
        if not (first := seen(dataset)):
            yield "a source that init accepted does not open", f"{rows}\n{dataset.read_text()}"
            return
        tally[f"sources: {make.__name__}"] += 1
        for row in odd:
            save(random.choice([[row, *rows], [*rows, row]]))
            second = seen(dataset)
            tally.update({"pairs": 1, "pairs that both opened": bool(second)})
            if second and (kind := difference(first, second)):
                yield f"{kind}, in a {make.__name__}", f"{row!r} beside {rows!r}, with {stated}\n{first}\n{second}"


if __name__ == "__main__":
    search(case, 400, __doc__)
