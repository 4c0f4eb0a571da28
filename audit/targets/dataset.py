"""A dataset file, and after a line of dashes the text of the data that it may name."""

import gzip
import re
import sqlite3
import warnings
from contextlib import closing

import pyarrow.feather as feather
import pyarrow.parquet as pq

from audit.targets.common import NUMBERS, ROWS, SEEDS, paying, splice
from pinqpy import Database, DataWarning, PinqError, agg, create_ledger
from pinqpy.io import dataset
from pinqpy.io.options import TYPES

SETTINGS = (
    'delimiter = "\\t"', 'delimiter = ","', 'decimal = "."', 'decimal = ","', "skip = 2", "header = false",
    "footer = 1", 'encoding = "utf-16"', 'date_formats = ["%m/%d/%y %H:%M", "%Y%m%d"]', "nulls = []", "public = true",
    'unit = "id"', *(f'columns.{name}.type = "{kind}"' for name in ("id", "a", "b") for kind in TYPES),
)  # fmt: skip
CELLS = (
    *map(str, NUMBERS), "", " ", "NA", "null", "-", "#N/A", "1,234", '"1,234"', "1.234", '"1.234,50"', "1 234", "(5)",
    "$5", "5 €", "5%", "+5", "007", "1e5", "1E400", "Inf", "0x1F", "9007199254740993", "yes", "F", "TRUE", "01/02/2024",
    "13/02/24", "2024-02-30", "31 Jan 2024", '"Jan 31, 2024"', "2024-01-31T10:00:00Z", "2024-01-31 10:00+02:00",
    "10:30", "1/2/2024 13:00 PM", "0000-00-00", '"a""b"', '"', "\0", "é", "\ufeff", "[1]", "{}", '{"a": 1}', "=1+1",
)  # fmt: skip


class DatasetFile:
    WORDS = (
        *map(str, NUMBERS), "true", "false", "nan", "inf", "[]", "{}", '""', '"."', '"*"', '"\\u0000"', '"%"', '"%d%d"',
        '"utf-16"', '"hex"', '"idna"', '"\\n"', "'\"'", '"text"', '"date"', '"float"', '"boolean"', '"timestamp"',
        '"integer"', '"rows.json"', '"rows.parquet"', '"rows.csv"', '"rows.csv.gz"', '"rows.arrow"', '"parts"',
        "[1, 0]", "[[1]]", "[{}]", "01:02:03", "1,5",
        "0001-01-01T00:00:00+23:00", "9999-12-31", *dataset.TABLE, *dataset.COLUMN, *dataset.BUDGET,
    )  # fmt: skip

    def __init__(self, folder):
        self._folder, self._budget = folder.resolve(), None
        pq.write_table(ROWS, folder / "rows.parquet")
        pq.write_to_dataset(ROWS, folder / "parts", ["k"])
        feather.write_feather(ROWS, folder / "rows.arrow")

    def seeds(self):
        return [path.read_bytes() for path in sorted(SEEDS.glob("*.txt"))]

    def mutate(self, data, other, random):
        (settings, dashes, rows), choice = data.partition(b"\n---\n"), random.random()
        if choice < 0.25:
            return splice(data, other, random, self.WORDS)
        if choice < 0.65:
            return settings + dashes + _with_cells(rows, random)
        if choice < 0.8:
            return settings + b"\n" + random.choice(SETTINGS).encode() + dashes + rows
        if choice < 0.85:
            return settings + dashes + random.choice([other.partition(dashes or b"-")[2], rows.replace(b"\n", b"\r")])
        lines = data.split(b"\n")
        at = random.randrange(len(lines))
        lines[at : at + 1] = random.choice([[], [lines[at]] * 2, [lines[at], random.choice(other.split(b"\n"))]])
        return b"\n".join(lines)

    def run(self, data):
        settings, _, rows = data.partition(b"\n---\n")
        contents = {"shop.toml": settings, "rows.csv": rows, "rows.json": rows, "rows.csv.gz": gzip.compress(rows)}
        for name, content in contents.items():
            (self._folder / name).write_bytes(content)
        loaded, ledger = dataset.load(self._folder / "shop.toml"), self._folder / "shop.ledger"
        if any(
            path.parent != self._folder or ".." in path.name
            for path in (loaded.ledger, *(t.source.path for t in loaded.tables))
        ):
            raise PinqError("The fuzzer opens nothing outside its own folder.")
        if loaded.budget != self._budget:  # a new ledger waits for the disk
            self._budget = None
            for old in self._folder.glob("shop.ledger*"):
                old.unlink()
            create_ledger(ledger, **vars(loaded.budget))
            self._budget = loaded.budget
        with closing(sqlite3.connect(ledger)) as db:  # or how an earlier input was read would refuse this one
            db.executescript("DROP TABLE IF EXISTS readings")
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            database = Database.open(loaded.path)
        for declared in (table for table in loaded.tables if not table.public):
            table = database[declared.name]
            with paying(table) as curator:
                table._curator = curator
                counts = {f"count of {name}": agg.count(name) for name in table.schema.names}
                keys = list(declared.keys)[:1]
                (table.group_by(*keys) if keys else table).noisy_aggregate(counts, rho=1)


def _with_cells(rows, random):
    """One or two of CELLS, in some or most rows of one column, since a column's type follows from all its cells."""
    lines = [re.split(rb"([,;\t|])(?=(?:[^\"]*\"[^\"]*\")*[^\"]*$)", line) for line in rows.split(b"\n")]
    column, cells = 2 * random.randrange(len(random.choice(lines)) // 2 + 1), random.sample(CELLS, random.randint(1, 2))
    share = random.choice([0.3, 1])
    for line in lines[random.random() < 0.9 :]:
        if column < len(line) and line != [b""] and random.random() < share:
            line[column] = random.choice(cells).encode()
    return b"\n".join(map(b"".join, lines))
