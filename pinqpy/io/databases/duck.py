"""DuckDB files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError
from pinqpy.expressions.types import INT, STRING, logical
from pinqpy.io.databases.connection import ONE_SPELLING, Connection, ForeignKey, Relation
from pinqpy.io.options import ReadOptions, Settings

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
SESSION = "SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET streaming_buffer_size = '32MB'; BEGIN"
RELATIONS = """
    SELECT table_schema, table_name, table_schema = 'main', table_type = 'BASE TABLE' FROM information_schema.tables
    WHERE table_catalog = current_database() ORDER BY 1, 2"""
KEYS = """
    SELECT constraint_column_names, referenced_table, referenced_column_names FROM duckdb_constraints()
    WHERE schema_name = ? AND table_name = ? AND constraint_type = ?"""
AS_TEXT = re.compile(r"""("[^"]*"|'[^']*')|\b(?:UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE)(?=$|[,)\[])""")
"""Quoted text in a type's name; or else a type that would reach Arrow as another number or time, or as inner bytes."""
LIKE_ITS_TEXT = re.compile(r"VARCHAR|ENUM|UUID|U?[A-Z]*INT|BIGNUM|DECIMAL|FLOAT|DOUBLE|BOOLEAN|DATE|TIME")
"""How the types start that meet another as their text would. 7 equals the JSON "7" and 32 BITs, a BLOB its escapes."""
BATCH_ROWS = 2**17


class AnyDuckDB(Connection):
    """DuckDB's types, also through ADBC."""

    def read(self, options: ReadOptions) -> tuple[Spool, Settings]:
        if self.rows("SELECT 1 WHERE current_setting('arrow_lossless_conversion')"):
            raise DataError("it gives some numbers as their inner bytes. Run SET arrow_lossless_conversion = false.")
        return super().read(options)

    def is_enum(self, kind: pa.DataType) -> bool:
        return bool(pa.types.is_dictionary(kind))

    def values(self, relation: Relation, columns: dict[str, Any], options: ReadOptions) -> dict[str, str]:
        values = super().values(relation, columns, options)
        for name, own in zip(columns, self._types(relation, values.values()), strict=True):
            if (carrier := AS_TEXT.sub(lambda found: found[1] or "VARCHAR", own)) != own:
                values[name] = f"CAST({values[name]} AS {carrier})"
            values[name] = self._finite(values[name], columns[name])
        return values

    def _types(self, relation: Relation, values: Iterable[str]) -> list[str]:
        described = f"DESCRIBE SELECT {', '.join(values)} FROM {self.named(relation)}"
        return [own for (own,) in self.rows(f"SELECT column_type FROM ({described})")]

    def _finite(self, value: str, kind: pa.DataType) -> str:
        """In nanoseconds, an infinite time would pass for one in 1677 or 2262."""
        if str(kind).startswith("timestamp[ns"):
            return f"if({value} > '-infinity' AND {value} < 'infinity', {value}, NULL)"
        if "timestamp[ns" not in str(kind):
            return value
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType):
            return f"[{self._finite('item', kind.value_type)} FOR item IN {value}]"
        if not (isinstance(kind, pa.StructType) and all(kind.names)):
            return value
        fields = {self.quoted(field.name): field.type for field in kind}
        packed = (f"{name} := {self._finite(f'({value}).{name}', own)}" for name, own in fields.items())
        return f"struct_pack({', '.join(packed)})"

    def spellings(self, relation: Relation, value: str, kind: Any, options: ReadOptions) -> int | None:
        return None if logical(kind) in ONE_SPELLING else self.count_distinct(relation, f"encode({value}::VARCHAR)")

    def text(self, relation: Relation, value: str, kind: Any, stated: str | None) -> str | None:
        is_carried = stated in (None, "text") and AS_TEXT.fullmatch(self._types(relation, [value])[0])
        if is_carried or logical(kind) == STRING or (logical(kind), stated) == (INT, "text"):
            return f"({value}::VARCHAR || '')"  # beside a UUID, a text that is none would be an error
        return None

    def check_types(self, units: list[tuple[Relation, str]]) -> None:
        kinds = sorted({self._types(relation, [value])[0] for relation, value in units})
        if len(kinds) > 1 and not all(map(LIKE_ITS_TEXT.match, kinds)):
            raise DataError(
                f"the units of two tables are {kinds[0][:60]} and {kinds[1][:60]}, so one person could be read in two "
                "ways. Open views that give both one type. From JSON, take text with ->>."
            )

    def uncollated(self, text: str) -> str:
        return f"decode(encode({text}))"

    def forms(self, text: str, relation: Relation, unit: str) -> list[str]:
        """Beside another type, text is cast to it: 7 equals '007', and a UUID its text in braces or with no hyphens."""
        kinds = {"UUID"}
        if found := self._reached(unit, self.columns(relation)):
            kinds |= {*self._types(relation, [found[0]])} - {"VARCHAR"}
        return [text, *(f"TRY_CAST({text} AS {kind})" for kind in sorted(kinds))]


class DuckDB(AnyDuckDB):
    @classmethod
    def open(cls, file: Path) -> Self:
        return cls(duckdb.connect(file, read_only=True, config=SETTINGS).execute(SESSION))

    def relations(self) -> list[Relation]:
        return [Relation(*row) for row in self.rows(RELATIONS)]

    def foreign_keys(self, relation: Relation) -> list[ForeignKey]:
        found = self.rows(KEYS, relation.schema, relation.name, "FOREIGN KEY")
        return [
            ForeignKey(own[0], (relation.schema, table), target[0]) for own, table, target in found if len(own) == 1
        ]

    def primary_key(self, relation: Relation) -> list[str]:
        return [name for own, *_ in self.rows(KEYS, relation.schema, relation.name, "PRIMARY KEY") for name in own]

    def named(self, relation: Relation) -> str:
        """With its database, or a schema that has the file's name would be ambiguous."""
        return f"{self.quoted(self.rows('SELECT current_database()')[0][0])}.{super().named(relation)}"

    @contextmanager
    def stream(self, query: str, *parameters: object) -> Iterator[pa.RecordBatchReader]:
        with closing(self.driver.sql(query, params=parameters).to_arrow_reader(BATCH_ROWS)) as reader:
            yield reader
