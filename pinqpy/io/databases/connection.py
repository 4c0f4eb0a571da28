"""A database, read through a cursor that gives Arrow batches. A name reaches SQL only if its catalog lists it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.intake import flat_schema
from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError, did_you_mean
from pinqpy.expressions.types import BINARY, BOOL, DATE, FLOAT, INT, STRING, TIMESTAMP, logical
from pinqpy.io.fetching import fetch
from pinqpy.io.options import ReadOptions, Settings
from pinqpy.io.units import Role

ONE_SPELLING = (BOOL, INT, FLOAT, DATE, TIMESTAMP)
"""The logical types whose equal values are read alike."""


@dataclass(frozen=True)
class Relation:
    """A table or a view."""

    schema: str
    name: str
    is_near: bool
    """Whether its name alone leads to it."""
    is_table: bool
    """Whether it has rows of its own, as a view or a partition has not."""

    @property
    def label(self) -> str:
        return self.name if self.is_near else f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class ForeignKey:
    column: str
    parent: tuple[str, str]
    """Its schema and name."""
    target: str


@dataclass(frozen=True)
class Unit:
    """A column that was read as a table's unit, through any connection."""

    table: tuple[str, str]
    """Its schema and name."""
    name: str
    type: str | None
    """The one that was stated for it."""
    database: str = ""
    session: int = 0
    """Where sessions of one database can see different tables or rows, that which read it."""
    folds: bool = False
    """There, whether texts that the check of spellings takes for two people can be one."""


class Connection:
    """Any ADBC connection. It is sent nothing but SELECT, in whatever transaction it is in."""

    def __init__(self, driver: Any, vendor: str = "") -> None:
        self.driver, self._vendor = driver, vendor
        self.units: dict[tuple[Unit, Role], bool] = {}
        """Those read so far, and whether each may have several spellings. They are looked for in this database."""

    def read(self, options: ReadOptions) -> tuple[Spool, Settings]:
        if options.table is None:
            if not (names := [own.label for own in self.relations()]):
                raise DataError("it has no table that can be read.")
            raise DataError(f"it has the tables {str(names[:20])[1:-1]}. To choose one, {options.say(table=names[0])}.")
        relation = self.find(options.table)
        columns = self.columns(relation)
        columns = {name: columns[name] for name in options.outermost(list(columns))}
        if options.unit and (found := self._reached(options.unit, columns)):
            self._check_spellings(relation, *found, options)
        return self.fetch(relation, columns, options)

    def find(self, table: str) -> Relation:
        relations = self.relations()
        labels = {f"{own.schema}.{own.name}": own for own in relations} | {own.label: own for own in relations}
        if table not in labels:
            raise DataError(f"it has no table {table!r}. {did_you_mean(table, [own.label for own in relations])}")
        if len(alike := [(own.schema, own.name) for own in relations if own.label == table]) > 1:
            raise DataError(f"{table!r} can mean {alike[0]} or {alike[1]}. Rename one, or open a view of it.")
        return labels[table]

    def relations(self) -> list[Relation]:
        found = [
            (schema["db_schema_name"] or "", table["table_name"], "view" not in table["table_type"].lower())
            for catalog in self.driver.adbc_get_objects(depth="tables").read_all().to_pylist()
            for schema in catalog["catalog_db_schemas"] or ()
            for table in schema["db_schema_tables"] or ()
        ]
        names = [name for _, name, _ in found]
        return [Relation(schema, name, names.count(name) == 1, is_table) for schema, name, is_table in found]

    def columns(self, relation: Relation) -> dict[str, Any]:
        """Each with what `fetch` needs to know of its type."""
        with self.stream(f"SELECT * FROM {self.named(relation)} WHERE 1 = 0") as reader:
            return {field.name: field.type for field in reader.schema}

    def fetch(self, relation: Relation, columns: dict[str, Any], options: ReadOptions) -> tuple[Spool, Settings]:
        values = self.values(relation, columns, options)
        selected = (f"{value} AS {self.quoted(name)}" for name, value in values.items())
        with self.stream(f"SELECT {', '.join(selected)} FROM {self.named(relation)}") as reader:
            kinds = {field.name: field.type for field in flat_schema(reader.schema)} | columns
            return fetch(reader.schema, reader, options, [name for name in kinds if self.is_enum(kinds[name])])

    def is_enum(self, kind: Any) -> bool:
        return False

    def values(self, relation: Relation, columns: dict[str, Any], options: ReadOptions) -> dict[str, str]:
        """The SQL that reads each column."""
        return {name: self.quoted(name) for name in columns}

    def spellings(self, relation: Relation, value: str, kind: Any, options: ReadOptions) -> int | None:
        """How many different values are read from the unit's SQL `value`. None if its type is known to have one
        spelling for each value, or if it can be no unit."""
        if (own := logical(kind)) is None or own in ONE_SPELLING or pa.types.is_nested(own):
            return None
        spelt = pa.large_binary() if own == BINARY else pa.large_string()
        with self.stream(f"SELECT {value} FROM {self.named(relation)}") as reader:  # no SQL for bytes suits all
            texts = [pc.unique(batch.column(0).cast(spelt)) for batch in reader]
        return int(pc.count_distinct(pa.chunked_array(texts, spelt)).as_py())

    def text(self, relation: Relation, value: str, kind: Any, stated: str | None) -> str | None:
        """If the SQL `value` is text or is read as text, SQL for it that compares with any other such value."""
        return value if logical(kind) == STRING else None

    def spelt(self, text: str) -> str:
        """SQL that spells such a `text` as it is read."""
        return text

    def forms(self, text: str, relation: Relation, unit: str) -> list[str]:
        """SQL for such a `text`. Two that are equal in one of these forms would be one value of `unit`."""
        return [text]

    def uncollated(self, text: str) -> str:
        """SQL for such a `text` that takes the collation of the one that it is compared with."""
        return text

    def check_types(self, units: list[tuple[Relation, str]]) -> None:
        """Refuses units, each given as SQL, whose types the database compares otherwise than their `forms`."""

    def unit(self, relation: Relation, kind: Any, options: ReadOptions) -> Unit:
        return Unit((relation.schema, relation.name), name := str(options.unit), options.types.get(name))

    def count_distinct(self, relation: Relation, value: str) -> int:
        return int(self.rows(f"SELECT count(DISTINCT {value}) FROM {self.named(relation)}")[0][0])

    def foreign_keys(self, relation: Relation) -> list[ForeignKey]:
        """Those of one column."""
        return []

    def primary_key(self, relation: Relation) -> list[str]:
        return []

    def close(self) -> None:
        self.driver.close()

    def quoted(self, name: str) -> str:
        if not self._vendor:
            return '"' + name.replace('"', '""') + '"'
        from sqlglot import Dialect, exp

        return exp.to_identifier(name, quoted=True).sql(Dialect.get(self._vendor))

    def named(self, relation: Relation) -> str:
        return ".".join(self.quoted(part) for part in (relation.schema, relation.name) if part)

    @contextmanager
    def stream(self, query: str, *parameters: object) -> Iterator[pa.RecordBatchReader]:
        with closing(self.driver.cursor()) as cursor:
            cursor.execute(query, parameters or None)
            yield cursor.fetch_record_batch()

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.stream(query, *parameters) as reader:
            return list(zip(*(column.to_pylist() for column in reader.read_all().columns), strict=True))

    def _reached(self, name: str, columns: dict[str, Any], within: str = "") -> tuple[str, Any] | None:
        """The SQL and the type of a column, or of a struct's field, as in `address.city`."""
        for own, kind in columns.items():
            if own == name:
                return within + self.quoted(own), kind
            if isinstance(kind, pa.StructType) and name.startswith(f"{own}."):
                fields = {field.name: field.type for field in kind}
                if found := self._reached(name[len(own) + 1 :], fields, f"({within}{self.quoted(own)})."):
                    return found
        return None

    def _check_spellings(self, relation: Relation, value: str, kind: Any, options: ReadOptions) -> None:
        """One person must not pass for several."""
        spellings = self.spellings(relation, value, kind, options)
        if spellings and spellings > (people := self.count_distinct(relation, value)):
            raise DataError(
                f"the unit {options.unit!r} has {spellings:,} spellings of what the database takes for {people:,} "
                "people, and each would count as a person. Open a view that spells each in one way, as with lower()."
            )
        own, is_loose = self.unit(relation, kind, options), spellings is not None
        for (other, role), was_loose in self.units.items():
            if other == own or not (is_loose or was_loose) or not options.role.meets(role):
                continue
            if own.database == other.database and own.session != other.session and (own.folds or other.folds):
                raise DataError(
                    f"{options.unit!r} and {other.name!r} of {other.table[1]!r} come through two connections, so the "
                    "database cannot be asked whether they spell one person in two ways. Add both through one address "
                    "or connection, before the first query."
                )
            if self._respells(own, other) or self._respells(other, own):
                raise DataError(
                    f"{options.unit!r} and {other.name!r} of {other.table[1]!r} spell in two ways what the database "
                    "takes for one person. Open views that spell each in one way, as with lower()."
                )
        self.units[own, options.role] = is_loose or self.units.get((own, options.role), False)

    def _respells(self, *units: Unit) -> bool:
        """Whether two tables, each with one spelling of a person, differ in it by the first one's equality."""
        sides, relations = [], {(own.schema, own.name): own for own in self.relations()}
        reached = {
            unit: found
            for unit in units
            if unit.table in relations and (found := self._reached(unit.name, self.columns(relations[unit.table])))
        }
        self.check_types([(relations[unit.table], value) for unit, (value, _) in reached.items()])
        for unit in units:
            if not (unit in reached and (text := self.text(relations[unit.table], *reached[unit], unit.type))):
                return False
            sides.append(f"(SELECT DISTINCT {text} AS unit FROM {self.named(relations[unit.table])})")
        first, spelt = (relations[units[0].table], units[0].name), map(self.spelt, ("a.unit", "b.unit"))
        joined = "SELECT {} AS x, {} AS y FROM {} a JOIN {} b ON".format(*spelt, *sides)
        forms = zip(self.forms("a.unit", *first), self.forms(self.uncollated("b.unit"), *first), strict=True)
        with self.stream(" UNION ALL ".join(f"{joined} {a} = {b}" for a, b in forms)) as rows:
            return any(
                pc.not_equal(*(own.cast(pa.large_string()) for own in batch.columns)).true_count for batch in rows
            )
