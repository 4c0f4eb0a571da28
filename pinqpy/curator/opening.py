"""Opening tables: the curator's act, and the only one that may complain about the data."""

import codecs
import os
import shlex
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from threading import Lock
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import slices, spark, spellings, survey
from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.contract import Engine
from pinqpy.engine.intake import flat_schema
from pinqpy.engine.plain import PlainSource
from pinqpy.errors import DataError, DataWarning, QueryError
from pinqpy.expressions.schema import UNIT, Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal
from pinqpy.expressions.types import DATE, FLOAT, STRING, TIMESTAMP, as_bounds, type_name
from pinqpy.expressions.types.kinds import unwrapped
from pinqpy.io.databases.opening import Connections
from pinqpy.io.inputs import check_files, to_arrow
from pinqpy.io.options import ReadOptions, Settings
from pinqpy.io.source import Kept, Source
from pinqpy.io.units import EXACT, Conversions, Role, has_early_times
from pinqpy.optimize.periods import restrict
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.declaration import Declaration, Via
from pinqpy.plan.limits import MAX_ROWS
from pinqpy.plan.periods import Periods
from pinqpy.plan.tables import Distinct, Filter, Group, Kind, Plan, Project, Scan, Truncation, comparable
from pinqpy.plan.totals import Groups, KeyCounts, Tally, WeightedCount
from pinqpy.plan.values import observed
from pinqpy.privacy.catalog import Catalog
from pinqpy.privacy.ledger import Ledger
from pinqpy.storage.units import check_periods
from pinqpy.strategy.sessions import Sessions

_ZONES = dict.fromkeys(["Etc/UTC", "utc", "+00:00", "Z"], "UTC")

Finish = Callable[[Scan], None]
"""The last step of a table's opening, before any query can name it."""


def _nothing(scan: Scan) -> None:
    pass


@dataclass
class OpenCatalog(Catalog):
    """The tables of one database."""

    engine: Engine = field(default_factory=LocalEngine)
    sessions: Sessions = field(default_factory=Sessions)
    _repeats: dict[tuple[Plan, tuple[Expr, ...]], int] = field(default_factory=dict)
    periods: Periods | None = None
    today: date = date.min
    """With periods, the day of this opening. Its rows are fixed, so no query sees or pays a later period."""
    connections: Connections = field(default_factory=Connections)
    _conversions: Conversions = field(default_factory=Conversions)
    _zones: dict[str, dict[str, str]] = field(default_factory=dict)
    """By private table, its columns that have a zone. Each is read on that zone's clock."""
    _encodings: dict[str, str] = field(default_factory=dict)
    """By table with a unit, the one that is stated for it, or else UTF-8."""
    _locks: dict[int, Lock] = field(default_factory=dict)
    """By process, since a forked child has no thread that would release its parent's."""

    @classmethod
    def under(cls, ledger: Ledger, periods: Periods | None) -> "OpenCatalog":
        """With no tables yet. Periods that the ledger has need not be stated again."""
        if not isinstance(periods, Periods | None):
            raise QueryError(
                f"periods= takes a Periods, such as Periods('month', since='2024-01-01'), not {periods!r}."
            )
        if periods := periods or Periods.among(ledger.store.units()):
            check_periods(ledger.store.units(), str(periods))
        return cls(periods=periods, today=periods.today()) if periods else cls()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is another opening, in which a person may fall in another part."""
        if not isinstance(self.engine, LocalEngine):
            raise QueryError("A table on Spark cannot be pickled or copied. Open it again, with the same ledger=.")
        marks = Conversions(marks=self._conversions.marks)
        seen: dict[str, Any] = {"_conversions": marks, "_zones": self._zones, "_encodings": self._encodings}
        return partial(OpenCatalog, periods=self.periods, today=self.today, **seen), (self.engine, self.scans)

    @property
    def period_count(self) -> int:
        return max(self.periods.number(self.today) + 1, 0) if self.periods else 0

    def restrict(self, plan: Plan, only: Collection[int] | None = None) -> Plan:
        """`plan`, reading just the periods that it needs, and with `only`, none but those."""
        return restrict(plan, self.periods, self.period_count, only) if self.periods else plan

    def check(self, plans: Iterable[Plan]) -> None:
        # With the first query, the opening is over. But a driver can crash if it is closed while a table is read.
        if (lock := self._lock()).acquire(blocking=False):
            try:
                self.connections.close()
            finally:
                lock.release()
        super().check(plans)

    @contextmanager
    def adding(self) -> Iterator[None]:
        """One table at a time. Two at once would each number the people, and one person could then shift whom all the
        others' rows are matched with. Queries do not wait for it, so `scans` is replaced and never changed."""
        with (own := self._lock()):
            if any(lock.locked() for lock in self._locks.values() if lock is not own):
                raise QueryError(
                    "This process was forked while a table was being added, so it cannot add another. "
                    "Fork once the tables are open, or open the database again here."
                )
            yield

    def _lock(self) -> Lock:
        return self._locks.setdefault(os.getpid(), Lock())

    def add_public(self, name: str, data: Any, finish: Finish = _nothing) -> Scan:
        self._check_name(name)
        data = data.read_public(self.connections) if isinstance(data, Source) else data
        scan = Scan(name, Schema(tuple(self._open(name, to_arrow(spark.on_driver(data))))), Kind.PUBLIC)
        with self.engine.execution() as execution:
            table = execution.collect(scan)
        columns = Schema(tuple(observed(f, table[f.name].combine_chunks()) for f in scan.schema))
        finish(scan := replace(scan, columns=columns))
        self.scans = self.scans | {name: scan}
        return scan

    def add_private(
        self, name: str, data: Any, declared: Declaration, ledger: Ledger, finish: Finish = _nothing
    ) -> Scan:
        source = data if isinstance(data, Source) else Source()
        stored = ledger.store.with_tables(partial(source.recall, name)) if source.version else Kept()
        kept = source.valid(stored)
        # A dataset file of version 1 that has been used was asked nothing then, and its ledger has fixed its unit.
        was_opened = source.version == 1 and name in ledger.store.units()
        judged: Settings = {}
        via = declared.unit
        target = (str(via.table).lower(), str(via.target)) if isinstance(via, Via) else None
        role = Role((str(name).lower(), str(declared.named[0])), target)
        self._check_name(name)
        self._conversions.marks.begin(role)
        if source is data:
            data, judged = source.read(kept, declared.named, was_opened, self.connections, self._conversions, role)
        elif isinstance(unit := declared.named[0], str):
            check_files(data, ReadOptions(unit=unit, role=role, marks=self._conversions.marks))
        self.engine = spark.engine_for(data, self.engine, any(s.kind is not Kind.PUBLIC for s in self.scans.values()))
        codebook = source.codebook(data)
        data = data if spark.is_frame(data) else to_arrow(data)
        fields = self._open(name, data, declared.unit if isinstance(declared.unit, str) else None)
        self._zones[name], widths = _zones_of(data.schema), _stored_types(data.schema)
        if declared.unit is not None:
            self._encodings[name] = codecs.lookup(source.settings.get("encoding", "utf-8")).name
        del data  # the engine has its own copy
        try:
            schema = Schema(tuple(fields))
            found = Kept(judged, source.schema(kept, fields), source.spellings, source.stated)
            known = {f.name: f for f in schema}
            for column, bounds in (declared.bounds or {}).items():
                bounds = as_bounds(bounds, _item_type(schema[column]), f"The bounds of {column!r}")
                known[column] = replace(known[column], bounds=bounds)
            for column, labels in codebook.items():
                known[column] = replace(known[column], keys=schema[column].as_keys(labels))
            for column, keys in (declared.keys or {}).items():
                keys = replace(schema[column], type=_item_type(schema[column])).as_keys(keys)
                known[column] = replace(known[column], keys=keys)
                self._warn_of_strays(name, known[column])
            if declared.unit is None and declared.rows_per_unit is None:
                self._ask_for_unit(name, schema, was_opened)
            parents = {} if declared.unit is None else self._set_unit(name, declared, schema, known, widths)
            if declared.time is not None:
                self._check_time(name, schema[declared.time])
                self._warn_of_undated(Scan(name, schema, Kind.ROWS), declared.time)
            periods = str(self.periods) if self.periods else None
            ledger.store.declare(name, replace(declared.privacy_unit, periods=periods, time=declared.time))
            if source.version and found != stored:
                ledger.store.with_tables(partial(source.keep, name, stored, found), write=True)
            kind = Kind.ROWS if declared.unit is None else Kind.PEOPLE
            scan = Scan(name, Schema(tuple(known.values())), kind, declared.most_rows, (), self.periods, declared.time)
            finish(scan)
        except BaseException:
            self.engine.drop(name)
            raise
        self.scans = self.scans | parents | {name: scan}
        return scan

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise QueryError(f"A table's name must be some text, not {name!r}.")
        if name.lower() in map(str.lower, self.scans):
            raise QueryError(f"There is already a table {name!r}. Give this one another name.")

    def _open(self, name: str, data: Any, unit: str | None = None) -> list[Field]:
        return list(map(Field.of, self.engine.open(name, data, unit)))

    def _set_unit(
        self, name: str, declared: Declaration, schema: Schema, known: dict[str, Field], widths: dict[str, pa.DataType]
    ) -> dict[str, Scan]:
        """Resolve each row's person, and mark in `known` what names one. Returns the parent, if it changes too."""
        unit, origin, parents, via = declared.unit, UNIT, {}, None
        if isinstance(unit, Via):
            parent = self.scan(unit.table)
            if parent.kind is not Kind.PEOPLE:
                raise QueryError(f"Via needs a table with a unit, and {unit.table!r} has none. Give it one.")
            target, via = parent.schema[unit.target], (unit.table, unit.target)
            fields = (replace(f, identifies=True) if f is target else f for f in parent.schema)  # it is unique
            unit, origin = unit.column, str(target.origin)
            unique = tuple(sorted({*parent.unique, target.name}))
            parents = {parent.name: replace(parent, columns=Schema(tuple(fields)), unique=unique)}
        column = schema[str(unit)].name
        if schema[column].type == FLOAT:  # as whole numbers with gaps are, in pandas
            self._check_whole(Scan(name, schema, Kind.ROWS), schema[column], widths.get(column))
        has_early = partial(has_early_times, schema[column].type)
        if schema[column].type in (DATE, TIMESTAMP) and any(self.engine.survey(name, column, has_early)):
            raise DataError(
                f"The unit {column!r} has a date before 1583 or a timestamp before 1901. Some programs store those by "
                "another calendar, so one person could be read in two ways. Write it again from its origin, as text."
            )
        if via and schema[column].type == target.type:
            # A time with no zone may be one that a reader has converted to UTC.
            own, zone = (self._zones[table].get(key, "UTC") for table, key in ((name, column), via))
            if own != zone:
                raise DataError(
                    f"The Via key {column!r} is in the zone {own}, and its target is in {zone}. Each is read on its "
                    "own clock, so rows would go to other people. Convert both to UTC, as is assumed with no zone."
                )
        if via and target.type != STRING:
            self._check_not_missing(parent, target)
        is_text, drops = schema[column].type == STRING, declared.missing_unit == "drop"
        if via and is_text and target.type == STRING:  # a key that is no target is an error below, unless it is dropped
            self._check_spellings([via, *[(name, column)] * drops])
        self.engine.set_unit(name, column, via, drops)
        if is_text and not via and self._twins(self.engine.survey_people):
            units = [(scan.name, f.name) for scan in self.scans.values() for f in scan.schema if f.origin == UNIT]
            self._check_spellings([*units, (name, column)])
        known.update({f.name: replace(f, origin=repr((name, f.name))) for f in known.values()})
        known[column] = replace(known[column], origin=origin, identifies=True, nullable=False)
        for owned in declared.one_person:
            self._check_one_owner(Scan(name, schema, Kind.PEOPLE), comparable(schema[owned], "one person's").name)
            known[owned] = replace(known[owned], identifies=True)
        return parents

    def _check_not_missing(self, parent: Scan, target: Field) -> None:
        if len(values := self._conversions.marks.missing(parent.name.lower(), target.type)):
            held = self.engine.survey(parent.name, target.name, partial(pc.is_in, values))
            if found := [value for mask in held for value in values.filter(mask).to_pylist()]:
                raise DataError(
                    f"The Via's target {parent.name}.{target.name} has the value {found[0]}, which in another spelling "
                    "is among its table's `nulls`, so a key could lead to another person. Read both columns as text."
                )

    def _check_spellings(self, columns: list[tuple[str, str]]) -> None:
        """Of some columns of text that name the same people, or the same rows of a parent."""

        def texts(look: Callable[[pa.Array], Any]) -> list[Any]:
            return [found for table, column in columns for found in self.engine.survey(table, column, look)]

        if found := self._twins(texts):
            (one, other), remedy = found
            raise DataError(
                f"In {' and '.join(map('.'.join, columns))}, {one[:60]!a} and {other[:60]!a} are one value, so one "
                f"person could be read in two ways. {remedy}"
            )

    def _twins(self, texts: spellings.Survey) -> tuple[tuple[str, str], str] | None:
        """Two texts that are one value, and the remedy."""
        if pair := spellings.twins(texts, self._conversions.printed):
            return pair, "Write each value in one way in every table, or read numbers with the type integer."
        if pair := spellings.garbled(texts, {"utf-8", *self._encodings.values()}):
            return pair, "They are the same bytes in two encodings. Check each `encoding`, or save all files as UTF-8."
        return None

    def _check_time(self, table: str, time: Field) -> None:
        if not self.periods:
            raise QueryError("time= needs periods=, such as Periods('month', since='2024-01-01'). Give both.")
        if time.type not in (DATE, TIMESTAMP):
            read = {"columns": {time.name: {"type": "date"}}}
            raise DataError(
                f"The time column {time.name!r} of {table!r} is {type_name(time.type)}, and must hold dates or "
                f"timestamps. For a path, give read={read}, or that type in the dataset file."
            )
        # In another zone, rows would cross into other periods.
        if (zone := self._zones[table].get(time.name)) and zone != _ZONES.get(self.periods.zone, self.periods.zone):
            raise DataError(
                f"The time column {time.name!r} of {table!r} is in the zone {zone}, and the periods are in "
                f"{self.periods.zone}. Give the periods zone={zone!r}, or convert the column."
            )
        self.engine.note_days(table, time.name)

    def _check_one_owner(self, table: Scan, column: str) -> None:
        """A shared value would be split between its people in every group and join, and nothing would say so."""
        value = Column(column)
        values = Project(Filter(table, Call("not", (Call("is_null", (value,)),))), (("value", value),))
        owners = Group(Truncation(Distinct(values), MAX_ROWS), ("value",), (("people", Agg("count")),))
        if count := self._count(Filter(owners, Call("gt", (Column("people"), Literal(1))))):
            raise DataError(
                f"{table.name!r} has {count:,} value{'s' * (count != 1)} of {column!r} with several people. "
                "Leave it out of one_person, and group by the unit beside it."
            )

    def _count(self, rows: Plan) -> int:
        with self.engine.execution() as execution:
            return int(execution.totals(Tally(rows, Groups(), (WeightedCount(None, 1),)))[0][0])

    def _check_whole(self, table: Scan, unit: Field, stored: pa.DataType | None) -> None:
        """In every row, a float that names a person must be a whole number that no other was rounded to."""
        value, exact = Column(unit.name), Literal(float(EXACT.get(stored, 2 ** (24 if unit.single else 53))))
        odd = Call("or", (Call("ne", (value, Call("floor", (value,)))), Call("ge", (Call("abs", (value,)), exact))))
        if self._count(Filter(table, odd)):
            raise DataError(
                f"The unit {unit.name!r} has fractions or rounded numbers, so two people such as 1.1 and 1.10 could "
                "become one. Read it as integers or text."
            )

    def _ask_for_unit(self, table: str, schema: Schema, is_fixed: bool) -> None:
        """Noise for one row does not hide a person who has sixty."""
        column = survey.repeated_person(self.engine, table, pa.schema((f.name, f.type) for f in schema))
        if column and is_fixed:
            message = (
                f"Values of {column!r} repeat in {table!r}, and its ledger protects single rows. If each row is "
                f"another person, set rows_per_unit = 1. If not, it needs unit = {column!r} and a new ledger."
            )
            warnings.warn(message, DataWarning, stacklevel=5)
        elif column:
            raise DataError(
                f"Values of {column!r} repeat in {table!r}, so is a person one row, or all rows with one {column!r}? "
                f"For all those rows, give unit={column!r}. If each row is another person, give rows_per_unit=1. "
                "Either is an argument in Python, or a setting of the table in a dataset file. "
                f"For pinqpy init, add --unit {shlex.quote(column)} or --set rows_per_unit=1."
            )

    def _warn_of_undated(self, table: Scan, time: str) -> None:
        """Every total would silently lack them."""
        if count := self._count(Filter(table, Call("is_null", (Column(time),)))):
            message = (
                f"{table.name!r} has {count:,} row{'s' * (count != 1)} with no {time!r}. Such a row is in no period, "
                "so no query sees it. Give it a time, or take it out."
            )
            warnings.warn(message, DataWarning, stacklevel=5)

    def _warn_of_strays(self, table: str, column: Field) -> None:
        """A misspelt key would silently count nobody."""
        if pa.types.is_nested(column.type):
            return
        if strays := survey.strays(self.engine, table, column.name, column.keys):
            message = (
                f"{table}.{column.name} has values outside its declared keys, such as {strays}. They get no group."
            )
            warnings.warn(message, DataWarning, stacklevel=5)

    def copy_plainly(self) -> None:
        """For a server, once all tables are open: the time of a query no longer depends on how they were stored."""
        if not isinstance(self.engine, LocalEngine):
            raise DataError("A server cannot bound the time of a query on Spark. Serve the table's Parquet files.")
        for name in self.scans:
            try:
                self.engine.copy_plainly(name)
            except (DataError, QueryError) as error:
                raise DataError(f"Cannot serve {name!r}: {error}") from None
        pa.default_memory_pool().release_unused()

    def public_part(self) -> tuple[Any, ...]:
        """For `of_public`, after `copy_plainly`. None of it follows from a private row."""
        engine = cast(LocalEngine, self.engine)
        sources = {name: engine.sources[name] for name, scan in self.scans.items() if scan.kind is Kind.PUBLIC}
        return sources, engine.salt, self.scans, self.opening, self.periods, self.today

    @classmethod
    def of_public(
        cls, sources: dict[str, PlainSource], salt: int, scans: dict[str, Scan], opening: str, periods: Periods | None,
        today: date,
    ) -> "OpenCatalog":  # fmt: skip
        """The same opening, in which every query can be planned, and only public tables can be read."""
        engine = LocalEngine()
        engine.salt = salt
        engine.sources = {name: PlainSource(source, False) for name, source in sources.items()}  # out of the heap
        return cls(engine, scans, opening, periods=periods, today=today)

    def forget_repeats(self) -> None:
        self._repeats.clear()

    def repeats(self, public: Plan, keys: tuple[Expr, ...]) -> int:
        """The most rows of a public table that share a value of `keys`."""
        if (public, keys) not in self._repeats:
            self.verify([public])
            if public.kind is not Kind.PUBLIC:
                raise PermissionError("Private rows cannot be counted exactly.")
            with self.engine.execution() as execution:
                counted = execution.key_counts(KeyCounts(public, keys))
            values, counts = counted.take(np.arange(len(counted.totals))), counted.totals
            matchable = np.all([column.is_valid().to_numpy(zero_copy_only=False) for column in values], axis=0)
            self._repeats[public, keys] = int(np.max(counts * matchable, initial=0))
        return self._repeats[public, keys]


def use_one_thread() -> None:
    """For all that this process reads from now on."""
    slices.THREADS = 1
    pa.set_cpu_count(1)


def _stored_types(schema: Any) -> dict[str, pa.DataType]:
    """Nothing for Spark's, whose floats have no encodings and show their width in the opened schema."""
    return {own.name: unwrapped(own.type) for own in flat_schema(schema)} if isinstance(schema, pa.Schema) else {}


def _zones_of(schema: Any) -> dict[str, str]:
    """`schema` is Arrow's or Spark's."""
    if not isinstance(schema, pa.Schema):
        return {own.name: "UTC" for own in schema if own.dataType.typeName() == "timestamp"}
    zones = {name: getattr(getattr(own, "value_type", own), "tz", None) for name, own in _stored_types(schema).items()}
    return {name: _ZONES.get(zone, zone) for name, zone in zones.items() if zone}


def _item_type(column: Field) -> pa.DataType:
    """The bounds and keys of a column of lists are those of its items."""
    return column.type.value_type if pa.types.is_list(column.type) else column.type
