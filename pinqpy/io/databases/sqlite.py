"""SQLite files, through their ADBC driver. Any cell may hold any type, so each is held to its column's."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError
from pinqpy.io.databases.connection import Connection, ForeignKey, Relation
from pinqpy.io.extras import library
from pinqpy.io.fetching import fetch
from pinqpy.io.options import ReadOptions, Settings
from pinqpy.io.units import check_floats

DECLARED = {
    "INT": "integer",
    "CHAR|CLOB|TEXT|STRING|JSON|UUID|^TIME$": "text",
    "BLOB": "binary",
    "BOOL": "boolean",
    "DATETIME|TIMESTAMP": "timestamp",
    "DATE": "date",
    "REAL|FLOA|DOUB|NUM|DEC": "float",
}
"""By the first pattern that a column's declared type has."""
CARRIERS = {
    "integer": ("0", pa.int64(), "'integer'"),
    "float": ("0.0", pa.float64(), "'integer', 'real'"),
    "text": ("''", pa.string(), "'text'"),
    "binary": ("x''", pa.binary(), "'blob'"),
}
"""The types that the driver has: a constant of each, its type in Arrow, and the storage classes that fit it."""
BOOLEAN = "CASE WHEN lower({0}) IN ('true', 't') THEN 1 WHEN lower({0}) IN ('false', 'f') THEN 0 ELSE {0} END"
WHOLE = "CASE WHEN {1}{0} = CAST({0} AS INTEGER) THEN CAST({0} AS INTEGER) ELSE {0} END"
NOT_GROUPED = "(typeof({0}) <> 'text' OR {0} NOT GLOB '*.[0-9][0-9][0-9]*') AND "
"""SQLite would take the text 1.000 for 1, and a table with decimal commas takes it for 1000."""
FRACTIONS = "SELECT 1 FROM {1} WHERE typeof({0}) = 'real' AND {0} <> round({0}) LIMIT 1"
RELATIONS = "SELECT name, type = 'table' FROM pragma_table_list WHERE schema = 'main' AND type <> 'shadow' ORDER BY 1"
COLUMNS = "SELECT name, upper(type) FROM pragma_table_xinfo(?, 'main') WHERE hidden <> 1"
FOREIGN_KEYS = """
    SELECT "from", parent.name, own.name FROM pragma_foreign_key_list(?) AS key
    JOIN sqlite_master AS parent ON parent.name = "table" COLLATE NOCASE
    JOIN pragma_table_info(parent.name) AS own ON coalesce(own.name = "to" COLLATE NOCASE, own.pk = 1)
    GROUP BY key.id HAVING count(*) = 1 ORDER BY 1"""
BATCH_ROWS = 2**17


class SQLite(Connection):
    @classmethod
    def open(cls, file: Path) -> Self:
        """The driver begins a transaction, and the first read fixes what it sees."""
        return cls(library("adbc_driver_sqlite.dbapi", "sqlite").connect(f"{file.as_uri()}?mode=ro"))

    def relations(self) -> list[Relation]:
        found = self.rows(RELATIONS)
        return [Relation("main", name, True, bool(own)) for name, own in found if not name.startswith("sqlite_")]

    def columns(self, relation: Relation) -> dict[str, Any]:
        found = self.rows(COLUMNS, relation.name)
        return {
            name: next((kind for pattern, kind in DECLARED.items() if re.search(pattern, declared)), None)
            for name, declared in found
        }

    def fetch(self, relation: Relation, columns: dict[str, Any], options: ReadOptions) -> tuple[Spool, Settings]:
        table = self.named(relation)
        types = {
            name: options.types.get(name) or declared or self._judge(table, name) for name, declared in columns.items()
        }
        carriers = {name: _carrier(columns[name], wanted) for name, wanted in types.items()}
        values = {name: self._cell(name, columns[name], types[name], options) for name in columns}
        for name in (name for name in columns if types[name] in ("text", "binary") and columns[name] != "text"):
            fractions = FRACTIONS.format(self.quoted(name), table)
            if options.minds_fractions(name) and self.rows(fractions):
                options.note_fraction(name)
        # The driver takes a column's type from its first values. So those are constants of ours, and any cell that
        # makes it widen a type, or give up, is an error.
        first = ", ".join(f"{CARRIERS[carrier][0]} AS {self.quoted(name)}" for name, carrier in carriers.items())
        schema = pa.schema((name, CARRIERS[carrier][1]) for name, carrier in carriers.items())

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                with self.stream(
                    f"SELECT {first} UNION ALL SELECT {', '.join(values.values())} FROM {table}"
                ) as reader:
                    if reader.schema.types != schema.types:
                        raise DataError("a column does not keep to one type.")
                    yield reader.read_next_batch().slice(1)
                    yield from reader
            except Exception:
                for name, value in values.items():
                    self._check_cells(table, name, value, carriers[name], options)
                raise

        stated = {name: kind for name, kind in types.items() if kind != "binary"}
        rows, _ = fetch(schema, batches(), replace(options, types=stated))
        return rows, {"columns": {name: {"type": kind} for name, kind in stated.items() if name not in options.types}}

    def spellings(self, relation: Relation, value: str, kind: Any, options: ReadOptions) -> int | None:
        """Whatever it declares, a column can have a collation, or both 2 and 2.0."""
        table, unit = self.named(relation), str(options.unit)
        wanted = options.types.get(unit) or kind or self._judge(table, unit)
        if kind != "integer" or wanted != "integer":  # there, any float is refused as it is fetched
            largest = self.rows(f"SELECT coalesce(max(abs({value})), 0.0) FROM {table} WHERE typeof({value}) = 'real'")
            check_floats(unit, pa.float64(), pa.int64(), lambda: pa.chunked_array(largest))
        if wanted in ("integer", "float", "boolean"):  # in none of SQLite's collations do equal texts parse apart
            texts = f"SELECT DISTINCT {value} COLLATE BINARY FROM {table} WHERE typeof({value}) = 'text'"
            options.check_key(unit, lambda: pa.chunked_array([[own.strip() for (own,) in self.rows(texts)]], "string"))
            return None
        pairs = f"SELECT DISTINCT {value}, ({self._cell(unit, kind, wanted, options)}) COLLATE BINARY FROM {table}"
        return int(self.rows(f"SELECT count(*) FROM ({pairs} WHERE {value} IS NOT NULL)")[0][0])

    def text(self, relation: Relation, value: str, kind: Any, stated: str | None) -> str | None:
        return value  # any column can hold text. A cast would lose its affinity, by which '007' equals 7

    def spelt(self, text: str) -> str:
        whole = WHOLE.format(text, f"typeof({text}) = 'real' AND ")
        return f"CAST({whole} AS TEXT)"

    def foreign_keys(self, relation: Relation) -> list[ForeignKey]:
        found = self.rows(FOREIGN_KEYS, relation.name)
        return [ForeignKey(column, ("main", table), target) for column, table, target in found]

    def primary_key(self, relation: Relation) -> list[str]:
        return [name for (name,) in self.rows("SELECT name FROM pragma_table_info(?) WHERE pk", relation.name)]

    @contextmanager
    def stream(self, query: str, *parameters: object) -> Iterator[pa.RecordBatchReader]:
        with closing(self.driver.cursor()) as cursor:
            cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(BATCH_ROWS)})
            yield cursor.execute(query, parameters or None).fetch_record_batch()

    def _judge(self, table: str, column: str) -> str:
        """The type of a column that declares none. A dataset file keeps it, as it does for a CSV file."""
        found = {
            kind for (kind,) in self.rows(f"SELECT DISTINCT typeof(nullif({self.quoted(column)}, '')) FROM {table}")
        }
        classes = {"blob": "binary", "text": "text", "real": "float", "integer": "integer"}
        return next((kind for stored, kind in classes.items() if stored in found), "text")

    def _cell(self, column: str, declared: str | None, wanted: str, options: ReadOptions) -> str:
        value, carrier = self.quoted(column), _carrier(declared, wanted)
        for null in [*(options.nulls or ()), *[""] * (carrier in ("integer", "float"))]:
            value = "nullif({}, '{}')".format(value, null.replace("'", "''"))
        if carrier == "integer" and wanted == "boolean":
            return BOOLEAN.format(value)
        if carrier == "integer" and declared != "integer":  # 2.0 is whole, and 2.5 stays to be refused
            return WHOLE.format(value, NOT_GROUPED.format(value))
        if carrier in ("integer", "float"):
            return value
        if declared in (None, "binary") or column == options.unit:  # SQLite takes 2 and 2.0 for one person
            value = WHOLE.format(value, f"typeof({value}) = 'real' AND ")
        return f"CAST({value} AS {'TEXT' if carrier == 'text' else 'BLOB'})"

    def _check_cells(self, table: str, column: str, value: str, carrier: str, options: ReadOptions) -> None:
        strays = f"FROM {table} WHERE typeof({value}) NOT IN ('null', {CARRIERS[carrier][2]})"
        query = f"SELECT quote({value}), typeof({value}) IN ('text', 'blob') {strays} LIMIT 1"
        for cell, is_text in self.rows(query):
            ways = options.say(column, type="text" if is_text else "float")
            if cell.startswith("'"):
                nulls = [*(options.nulls or ()), cell[1:-1].replace("''", "'")[:60]]
                ways += f". If it means missing, {options.say(nulls=nulls)}"
            raise DataError(f"column {column!r} has {cell[:60]}, which is no {carrier}. Mend it, or {ways}.") from None


def _carrier(declared: str | None, wanted: str) -> str:
    """The type in which a column is fetched, to become the one `wanted`."""
    if declared == "text" or wanted in ("date", "timestamp"):
        return "text"
    return "integer" if wanted == "boolean" else wanted
