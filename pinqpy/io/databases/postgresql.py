"""PostgreSQL, through its ADBC driver. The server converts what Arrow has no type for."""

from contextlib import closing
from dataclasses import replace
from typing import Any, Self

from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError
from pinqpy.io.databases.connection import Connection, ForeignKey, Relation, Unit
from pinqpy.io.extras import library
from pinqpy.io.fetching import Unreadable
from pinqpy.io.options import ReadOptions, Settings, warn

NATIVE = {
    "bool",
    "int2",
    "int4",
    "int8",
    "float4",
    "float8",
    "text",
    "bytea",
    "date",
    "time",
    "timestamp",
    "timestamptz",
}
UNITS = NATIVE | {"varchar", "bpchar", "citext", "uuid", "enum", "numeric", "inet", "macaddr", "json", "xml"}
"""The types whose equal values are read alike, but for case or a collation. In jsonb, say, 1 equals 1.0. None may
depend on a setting of the session, as money does on lc_monetary."""
SESSION = [
    "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "SET LOCAL client_encoding = 'UTF8'",
    "SET LOCAL TimeZone = 'UTC'",
    "SELECT 1",  # takes the snapshot
    "SAVEPOINT unlocked",
]
RELATIONS = """
    SELECT nspname, relname, pg_table_is_visible(c.oid),
        relkind IN ('r', 'p') AND c.oid NOT IN (SELECT inhrelid FROM pg_inherits)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 1, 2"""
# Down through domains and arrays, to the type of a single value.
COLUMNS = """
    WITH RECURSIVE typed (place, name, type, modifier, is_list) AS (
        SELECT attnum, attname, atttypid, atttypmod, false FROM pg_attribute
        WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
            AND has_column_privilege(attrelid, attnum, 'SELECT')
        UNION ALL
        SELECT place, name, greatest(typbasetype, CASE typtype WHEN 'd' THEN 0 ELSE typelem END),
            greatest(modifier, typtypmod), is_list OR typtype <> 'd'
        FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typcategory = 'A')
    SELECT name, CASE typtype WHEN 'e' THEN 'enum' ELSE typname END, modifier, is_list
    FROM typed JOIN pg_type t ON t.oid = type WHERE typtype <> 'd' AND typcategory <> 'A' ORDER BY place"""
LOOSE = """
    SELECT attcollation::regcollation::text FROM pg_attribute JOIN pg_collation c ON c.oid = attcollation
    WHERE attrelid = $1::regclass AND attname = $2 AND NOT collisdeterministic"""
ENCODING = "SELECT pg_client_encoding()::text WHERE getdatabaseencoding() <> 'SQL_ASCII'"
"""That in which text arrives. The driver takes it for UTF-8. A database in SQL_ASCII sends its bytes as they are."""
ORIGIN = "SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_database()), pg_backend_pid()"
FOREIGN_KEYS = """
    SELECT DISTINCT own.attname, nspname, relname, target.attname FROM pg_constraint
    JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute own ON own.attrelid = conrelid AND ARRAY[own.attnum] = conkey
    JOIN pg_attribute target ON target.attrelid = confrelid AND ARRAY[target.attnum] = confkey
    WHERE conrelid = $1::regclass AND contype = 'f' AND conparentid = 0 ORDER BY 1, 2, 3"""
PRIMARY_KEY = """
    SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
    WHERE conrelid = $1::regclass AND contype = 'p'"""
# The locks that a read has left show the tables behind views and partitions too. pg_class is seen in the snapshot, and
# the functions see the present.
FILTERED = """
    SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid() AND row_security_active(relation)"""
REWRITTEN = """
    SELECT relation::regclass::text FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND pg_get_indexdef(relation) IS NULL AND relfilenode IS DISTINCT FROM 0
        AND relfilenode IS DISTINCT FROM pg_relation_filenode(relation)"""


class PostgreSQL(Connection):
    _is_ours = False

    @classmethod
    def open(cls, url: str) -> Self:
        dbapi = library("adbc_driver_postgresql.dbapi", "postgresql")
        try:
            connection = cls(dbapi.connect(url, autocommit=True))
        except dbapi.Error as error:
            fault = " ".join(str(error).rpartition("Failed to connect:")[2].split())
            remedy = ". Put the password in the environment variable PGPASSWORD or in the file ~/.pgpass."
            raise Unreadable(fault + remedy * ("password" in fault)) from None
        connection._is_ours = True
        try:
            connection._run(*SESSION)
        except BaseException:
            connection.close()
            raise
        return connection

    def read(self, options: ReadOptions) -> tuple[Spool, Settings]:
        for (encoding,) in self.rows(ENCODING):
            if encoding != "UTF8":  # the same text would be another through an address
                raise DataError(f"its client_encoding is {encoding}. Connect with client_encoding=UTF8.")
        return super().read(options)

    def relations(self) -> list[Relation]:
        return [Relation(*row) for row in self.rows(RELATIONS)]

    def columns(self, relation: Relation) -> dict[str, Any]:
        return {name: kind for name, *kind in self.rows(COLUMNS, self.named(relation))}

    def fetch(self, relation: Relation, columns: dict[str, Any], options: ReadOptions) -> tuple[Spool, Settings]:
        for name, value in self.values(relation, columns, options).items():
            if (type := columns[name][0]) not in UNITS:
                remedy = "Open a view that makes it text or an integer, with one value for each person."
                options.doubt(name, f"is {type}, in which a value could have several spellings", remedy)
            fractions = f"SELECT 1 FROM {self.named(relation)} WHERE strpos({value}, '.') > 0 LIMIT 1"
            if value.startswith("trim_scale(") and options.minds_fractions(name) and self.rows(fractions):
                options.note_fraction(name)
        fetched = super().fetch(relation, columns, options)
        for (name,) in self.rows(REWRITTEN):  # to an earlier snapshot, such a table seems empty
            raise Unreadable(f"{name} was truncated, rewritten or replaced during this opening. Open all tables again.")
        for (name,) in self.rows(FILTERED):
            warn(f"{name} has row-level security, so only the rows that this role may see are read.")
        if self._is_ours:
            self._run("ROLLBACK TO unlocked")  # keeps the snapshot, and holds up no migration
        return fetched

    def values(self, relation: Relation, columns: dict[str, Any], options: ReadOptions) -> dict[str, str]:
        return {name: self._value(name, kind, options) for name, kind in columns.items()}

    def _value(self, column: str, kind: Any, options: ReadOptions) -> str:
        (type, modifier, is_list), value = kind, self.quoted(column)
        lists = "[]" * is_list
        if type == "inet":  # as it is shown and exported. Its cast to text adds /32
            return f"{value}::text::text[]" if is_list else f"abbrev({value})"
        if type not in ("numeric", "money"):
            return f"{value}::{type if type in NATIVE else 'text'}{lists}"
        is_whole = modifier >= 4 and not 0 < (modifier - 4) & 0x7FF <= 1000  # those bits are its signed scale
        wanted = options.types.get(column, "integer" if is_whole else "float")
        if is_list or wanted == "float":
            return f"{value}::numeric{lists}::float8{lists}"
        value = f"nullif({value}::numeric, 'NaN')"
        # A cast to int8 would round a fraction, which as text is refused. Without its zeros, 1.0 is spelt as 1 is.
        return f"{value}::int8" if is_whole and wanted == "integer" else f"trim_scale({value})::text"

    def is_enum(self, kind: Any) -> bool:
        type, _, is_list = kind
        return type == "enum" and not is_list

    def spellings(self, relation: Relation, value: str, kind: Any, options: ReadOptions) -> int | None:
        is_loose = kind[0] in ("citext", "bpchar") or self.rows(LOOSE, self.named(relation), options.unit)
        return self.count_distinct(relation, f'{value}::text COLLATE "C"') if is_loose else None

    def unit(self, relation: Relation, kind: Any, options: ReadOptions) -> Unit:
        """Rights, row-level security and snapshots can each hide from one session what another has read."""
        ((database, session),) = self.rows(ORIGIN)
        folds = kind[0] == "citext" or bool(self.rows(LOOSE, self.named(relation), options.unit))
        return replace(super().unit(relation, kind, options), database=database, session=session, folds=folds)

    def text(self, relation: Relation, value: str, kind: Any, stated: str | None) -> str | None:
        type, _, is_list = kind
        if is_list or type in NATIVE - {"text"} | {"numeric", "money"}:
            return None
        return f'{"abbrev" * (type == "inet")}({value})::text COLLATE "C"'  # as it is read

    def forms(self, text: str, relation: Relation, unit: str) -> list[str]:
        """Spelt out, since = fails between two collations, and is that of text if citext is not on the search path."""
        text = f"rtrim({text})"  # beside a char(n), the spaces that end a varchar do not count
        if self.columns(relation)[unit][0] == "citext":
            text = f'lower({text} COLLATE "default")'
        return [f"{text} COLLATE {name}" for (name,) in self.rows(LOOSE, self.named(relation), unit)] or [text]

    def foreign_keys(self, relation: Relation) -> list[ForeignKey]:
        found = self.rows(FOREIGN_KEYS, self.named(relation))
        return [ForeignKey(column, (schema, table), target) for column, schema, table, target in found]

    def primary_key(self, relation: Relation) -> list[str]:
        return [name for (name,) in self.rows(PRIMARY_KEY, self.named(relation))]

    def _run(self, *statements: str) -> None:
        with closing(self.driver.cursor()) as cursor:
            cursor.executescript("; ".join(statements))
