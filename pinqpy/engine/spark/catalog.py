"""Opened Spark DataFrames, beside local public tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from inspect import signature
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type

from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.contract import T
from pinqpy.engine.slices import PERSON
from pinqpy.engine.spark import worker
from pinqpy.engine.spark.cluster import Frame, JobError, cluster_of
from pinqpy.engine.spark.execution import SparkExecution, Table
from pinqpy.engine.spark.partition import Input, Setting, scan_of
from pinqpy.engine.spark.stages import Route
from pinqpy.engine.streamed.spool import Spool, is_in_files
from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Scan

PARTITION_BYTES = 2**27
"""The size that a shuffle aims at."""
ROOM = 2**28
"""The bytes of its partition that a task holds in memory."""


class SparkEngine:
    """A `LocalEngine` whose private tables are frozen on the executors."""

    def __init__(self, local: LocalEngine, frame: DataFrame) -> None:
        self.local = local
        """The public tables, and the salt."""
        self.cluster = cluster_of(_checked(frame).sparkSession)
        self.tables: dict[str, Table] = {}
        self._shapes = LocalEngine()  # each table with no rows, which is enough to check names, types and units
        self._broadcasts: dict[str, Any] = {}
        self._units: dict[str, str] = {}  # by table, the column that names its people, where no Via leads to them

    def open(self, name: str, data: Any, unit: str | None = None) -> pa.Schema:
        """Freeze a DataFrame, so that every round and every part reads the same rows. Other data stays local."""
        if isinstance(data, pa.Table | Spool) or is_in_files(data):
            return self.local.open(name, data, unit)
        if _checked(data).sparkSession.sparkContext is not self.cluster.context:
            raise DataError(f"{name!r} is on another SparkContext than the other tables. Open them all on one.")
        if unit in data.columns and (collation := _collation(data.schema[unit].dataType)) != "UTF8_BINARY":
            raise DataError(
                f"The unit {unit!r} has the collation {collation}, under which several spellings can be one person. "
                "Here text is equal only byte for byte. Give each person one spelling, as with lower() and trim(), "
                "and collate the column as UTF8_BINARY."
            )
        types = [_arrow_type(field.dataType) for field in data.schema]
        schema = self._shapes.open(name, pa.table([pa.nulls(0, kind) for kind in types], data.columns), unit)
        kept = {f"c{i}": types[i] for i, column in enumerate(data.columns) if column in schema.names}
        plain = data.toDF(*(f"c{i}" for i in range(len(types)))).select(*kept)
        try:
            with _opening(name):
                pieces = Frame(plain, 0).map(partial(worker.ingest, list(kept.values()), self.local.salt))
                self.tables[name] = Table(self.cluster.freeze(pieces), schema)
        except BaseException:
            self.drop(name)
            raise
        return schema

    def drop(self, name: str) -> None:
        self.local.drop(name)
        self._shapes.drop(name)
        self._units.pop(name, None)
        if name in self.tables:
            self.tables.pop(name).snapshot.release()

    def set_unit(self, name: str, column: str, via: tuple[str, str] | None = None, drop_missing: bool = False) -> None:
        """Shuffle the rows by person, once for all queries."""
        self._shapes.set_unit(name, column, via)
        table, width = self.tables[name], self.width([name])
        with _opening(name):
            if via is None:
                self._units[name] = column
                sent = self._run(name, partial(worker.enrol, self._scan(name), column, self.cluster.buckets(width)))
            else:
                sent = self._follow(name, column, *via)
            snapshot = self.cluster.freeze(sent.shuffle(width))
        table.snapshot.release()
        self.tables[name] = Table(snapshot, table.schema.append(pa.field(PERSON, self._shapes.people.type)))
        if (missing := table.snapshot.rows - snapshot.rows) and not drop_missing:
            raise DataError(
                f"{column!r} leads to no person in {missing:,} rows of {name!r}. "
                'Fill it in, or leave those rows out with missing_unit="drop".'
            )

    def _follow(self, name: str, column: str, parent: str, target: str) -> Frame:
        """Bring each row together with its parent, and send it on to that one's person."""
        width, rows, schema = self.width([name, parent]), self._scan(name), self.tables[name].schema
        buckets, owners = self.cluster.buckets(width), self.tables[parent].schema
        sides = [
            self._run(name, partial(worker.send, rows, Route(rows, (Column(column),)), schema.names, buckets)),
            self._run(parent, partial(worker.send_parents, self._scan(parent), target, buckets)).select(input=1),
        ]
        owners = pa.schema([owners.field(target), owners.field(PERSON)])
        inputs = [Input(name, schema, schema.names), Input(parent, owners, owners.names)]
        homes = self.cluster.buckets(self.width([name]))
        job = partial(worker.enrol_via, rows, column, scan_of(parent, owners), homes)
        return self.cluster.union(sides).shuffle(width).map(partial(worker.stage, self.setting(inputs), job))

    def note_days(self, name: str, time: str) -> None:
        """Spark's rows are not read from their files again."""

    def rows(self, name: str) -> int:
        return self.tables[name].snapshot.rows

    def in_files(self, name: str) -> bool:
        return True

    def survey(self, name: str, column: str, look: Callable[[pa.Array], T]) -> list[T]:
        table = self.tables[name]
        alone = pa.schema([table.schema.field(column)])  # without its people, whom a stage would look for
        job = partial(worker.survey, scan_of(name, alone), column, look)
        work = partial(worker.stage, self.setting([Input(name, alone, [column])]), job)
        with _opening(name):
            return [finding for found in table.columns([column]).map(work).answers().values() for finding in found]

    def survey_people(self, look: Callable[[pa.Array], T]) -> list[T]:
        return [finding for name, unit in self._units.items() for finding in self.survey(name, unit, look)]

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.tables:
                self.local.check([name])
            elif not self.tables[name].snapshot.is_whole():
                raise QueryError(
                    f"Spark has lost its copy of {name!r}, with an executor or by being stopped. Open the table again."
                )

    @contextmanager
    def execution(self) -> Iterator[SparkExecution]:
        try:
            with self.local.execution() as local, closing(SparkExecution(self, local)) as execution:
                yield execution
        except JobError as error:
            raise QueryError(str(error)) from None

    def width(self, names: Iterable[str]) -> int:
        """The number of partitions for a shuffle of these tables' rows."""
        snapshots = [self.tables[name].snapshot for name in names if name in self.tables]
        return max([1 + sum(one.size for one in snapshots) // PARTITION_BYTES, *(one.frame.width for one in snapshots)])

    def setting(self, inputs: list[Input]) -> Setting:
        seals = frozenset().union(*(table.snapshot.seals for table in self.tables.copy().values()))
        return Setting(self.local.salt, inputs, seals, ROOM)

    def broadcast(self, scan: Scan) -> Any:
        if scan.name not in self._broadcasts:
            with self.local.execution() as execution:
                self._broadcasts[scan.name] = self.cluster.context.broadcast(execution.collect(scan))
        return self._broadcasts[scan.name]

    def _scan(self, name: str) -> Scan:
        return scan_of(name, self.tables[name].schema)

    def _run(self, name: str, job: worker.Job) -> Frame:
        table = self.tables[name]
        setting = self.setting([Input(name, table.schema, table.schema.names)])
        return table.snapshot.frame.map(partial(worker.stage, setting, job))


def fetched(data: DataFrame) -> pa.Table:
    """A public DataFrame's rows, on the driver."""
    catalog, name = SparkEngine(LocalEngine(), data), "the public table"
    schema = catalog.open(name, data)
    try:
        with _opening(name):
            parts = catalog._run(name, partial(worker.public_rows, scan_of(name, schema))).answers()
    finally:
        catalog.drop(name)
    return pa.concat_tables(parts.values())


@contextmanager
def _opening(name: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise DataError(f"{name!r} cannot be opened. {error}") from None


def _checked(frame: DataFrame) -> DataFrame:
    if type(frame).__module__.startswith("pyspark.sql.connect"):
        raise DataError("Spark Connect is not supported. Use a session with a SparkContext of its own.")
    if frame.isStreaming:
        raise DataError("A streaming DataFrame has no fixed rows. Read the same source with spark.read.")
    return frame


def _collation(kind: Any) -> str:
    return getattr(kind, "collation", None) or "UTF8_BINARY"


def _arrow_type(kind: Any) -> pa.DataType:
    """Instants are read in UTC. What Arrow has no type for is left out, as a struct is."""
    # Before it could be told a zone, pyspark took UTC.
    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}
    try:
        own = to_arrow_type(kind, **zone)
    except TypeError:
        return pa.struct([])
    return pa.struct([]) if pa.types.is_struct(own) else own  # with fields, it would open as a column for each
