"""The opened tables of one database, and the people whom they share."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from pinqpy.engine import layout
from pinqpy.engine.codebook import is_text
from pinqpy.engine.contract import T
from pinqpy.engine.execution import Execution
from pinqpy.engine.intake import flat_schema, snapshot
from pinqpy.engine.people import Owner, People, follow, owners
from pinqpy.engine.plain import PlainSource
from pinqpy.engine.slices import PERSON, collect, fold, in_parallel, spans, whole
from pinqpy.engine.sources import MemorySource
from pinqpy.engine.streamed import units
from pinqpy.engine.streamed.source import FileSource
from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError, QueryError, did_you_mean
from pinqpy.expressions.schema import with_stored
from pinqpy.expressions.types.kinds import unwrapped


class LocalEngine:
    def __init__(self) -> None:
        self.salt = secrets.randbits(64)
        """Makes every limit keep the same rows in each query. It is secret, so nobody knows which."""
        self.people = People()
        self.sources: dict[str, MemorySource | FileSource | PlainSource] = {}
        self._openings: dict[str, list[Any]] = {}
        """For each table its data and unit, and then the arguments of `set_unit`."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same data anew."""
        self.check(self.sources)
        return _reopened, ([(name, source.schema, *self._openings[name]) for name, source in self.sources.items()],)

    def open(self, name: str, data: Any, unit: str | None = None) -> pa.Schema:
        """Take a snapshot of `data`, and return its logical types. The column `unit` may use all 64 unsigned bits."""
        if name in self.sources:
            raise DataError(f"There is already a table named {name!r}. Give this one another name.")
        given = flat_schema(data.schema)
        data = data.rows if isinstance(data, Spool) else data
        data = snapshot(data, unit, packed=True) if isinstance(data, pa.Table) else data
        if given.names.count(unit) == 1 and _is_rounded(kind := given.field(unit).type):
            raise DataError(
                f"The unit {unit!r} is {kind}, which is rounded as it is read, so two people could become one. "
                "Cast it to integers or text."
            )
        in_memory = isinstance(data, pa.Table)
        self.sources[name] = MemorySource(data, packed=True) if in_memory else FileSource(name, data, unit)
        self._openings[name] = [data, unit]
        return with_stored(self.sources[name].schema, given)

    def drop(self, name: str) -> None:
        """Undo an opening that failed."""
        self.sources.pop(name, None)
        self._openings.pop(name, None)
        if not any(source.has_people for source in self.sources.values()):
            self.people = People()

    def set_unit(self, name: str, column: str, via: tuple[str, str] | None = None, drop_missing: bool = False) -> None:
        """Mark each row with its person: the value of `column`, or the person of the row that it refers to in `via`."""
        kind = self._key_type(name, column)
        if via is None and self.people.type not in (None, kind):
            raise DataError(f"The unit {column!r} is {kind}, and the other tables' is {self.people.type}. Cast it.")
        owner = None if via is None else self._owners(kind, *via)
        if isinstance(files := self.sources[name], FileSource):
            missing = units.mark(files, column, self.people, owner)
            files.check()
        else:
            del files
            missing = self._mark_in_memory(name, column, owner)
        if missing and not drop_missing:
            problem = "is null" if via is None else f"is null or not a {via[1]!r} of {via[0]!r}"
            raise DataError(
                f"{column!r} {problem} in {missing:,} rows of {name!r}, which so belong to nobody. "
                'Fill it in, or leave those rows out with missing_unit="drop".'
            )
        if via is None and is_text(kind) and not isinstance(source := self.sources[name], PlainSource):
            source.share_codes(column, self.people.names.values)
        self._openings[name][2:] = column, via, drop_missing

    def _mark_in_memory(self, name: str, unit: str, owner: Owner | None) -> int:
        """Give each row its person, and put the rows in their order. Returns the number of rows with none."""
        table, kind, order = self._openings[name][0], self.sources[name].schema.field(unit).type, None
        columns, movable = dict(zip(table.column_names, table.columns, strict=True)), layout.can_move(table)
        keys, ready = columns[unit], {}
        if owner is None and movable and self.people.are_first_and_sparse(keys):
            order, ready[unit], person = self.people.enrol_first(whole(keys))
        else:
            person = follow(keys, kind, owner, self.people.count) if owner else self.people.enrol(keys, kind)
            if movable and (order := layout.order_of_codes(person)) is not None:
                person = layout.moved(person, order)
                if owner is None and is_text(kind):
                    names = pa.DictionaryArray.from_arrays(whole(person), self.people.names.values, safe=False)
                    ready = {unit: pa.chunked_array([names])}
        if order is not None:
            del self.sources[name], table, keys  # so that each column is freed in its turn
            self._openings[name][0] = None
            for column in columns:
                columns[column] = ready[column] if column in ready else layout.moved(columns[column], order)
            table = self._openings[name][0] = pa.table(columns)
        self.sources[name] = MemorySource(table, person, packed=True)
        return int(person.null_count)

    def note_days(self, name: str, time: str) -> None:
        if isinstance(source := self.sources[name], FileSource):
            source.note_days(time)

    def rows(self, name: str) -> int:
        return self.sources[name].rows

    def in_files(self, name: str) -> bool:
        return isinstance(self.sources[name], FileSource)

    def copy_plainly(self, name: str) -> None:
        """Read the table from a `PlainSource` from now on. No table may be opened after this."""
        source = self.sources[name]
        self.sources[name] = PlainSource(source, source.has_people)
        del self._openings[name]

    def survey(self, name: str, column: str, look: Callable[[pa.Array], T]) -> list[T]:
        stream = self.sources[name].stream({column}, set())
        states: list[list[T]] = fold(stream, list, lambda found, rows: found.append(look(rows.columns[column])))
        return [finding for found in states for finding in found]

    def survey_people(self, look: Callable[[pa.Array], T]) -> list[T]:
        names = self.people.names.values
        return in_parallel(lambda span: look(names.slice(*span)), spans(len(names)))

    def check(self, names: Iterable[str]) -> None:
        """Raise a `QueryError` if one of these tables has changed since it was opened."""
        for name in filter(self.sources.__contains__, names):  # a server's checker has only the public ones
            self.sources[name].check()

    @contextmanager
    def execution(self) -> Iterator[Execution]:
        """The engine for one query. What it remembers between rounds is gone afterwards."""
        # Copies, since another thread may add a table meanwhile, and arrays are sized by the number of people.
        with closing(Execution(self.sources.copy(), self.people.so_far(), self.salt)) as execution:
            try:
                yield execution
            except Exception:
                self._vouch(execution)  # what went wrong with changed files could show their bytes
                raise
            self._vouch(execution)

    def _vouch(self, execution: Execution) -> None:
        for source in execution.files:
            if problem := source.problem():
                raise QueryError(f"{problem} There is no answer.") from None

    def _key_type(self, name: str, column: str) -> pa.DataType:
        if name not in self.sources:
            raise DataError(f"There is no table {name!r}. {did_you_mean(name, self.sources)}")
        schema = self.sources[name].schema
        if column not in schema.names:
            raise DataError(f"{name!r} has no column {column!r}. {did_you_mean(column, schema.names)}")
        if pa.types.is_nested(kind := schema.field(column).type):
            raise DataError(f"{column!r} is {kind}, which cannot name a person. Use a column of numbers or text.")
        return kind

    def _owners(self, kind: pa.DataType, parent: str, target: str) -> Owner:
        if (expected := self._key_type(parent, target)) != kind:
            raise DataError(f"The Via key is {kind}, and {target!r} of {parent!r} is {expected}. Cast one of them.")
        source = self.sources[parent]
        if not source.has_people:
            raise DataError(f"{parent!r} has no unit, so Via cannot lead to it. Add it first, with unit=.")
        rows = collect(source.stream({target, PERSON}, set()))
        source.check()
        return owners(rows[target], rows[PERSON], kind, f"{target!r} of {parent!r}")


def _reopened(openings: list[tuple[Any, ...]]) -> LocalEngine:
    engine = LocalEngine()
    for name, schema, data, unit, *person in openings:
        if engine.open(name, data, unit) != schema:
            raise DataError(f"The files of {name!r} have changed since it was pickled. Open it again.")
        if person:
            engine.set_unit(name, *person)
    return engine


def _is_rounded(kind: pa.DataType) -> bool:
    """Whether two values can be one in their logical type. Then removing one person would reweigh another's rows."""
    kind = unwrapped(kind)
    if pa.types.is_decimal(kind):
        return bool(kind.scale and kind.precision > 15)
    return getattr(kind, "unit", None) == "ns" or getattr(kind, "tz", None) not in (None, "UTC")
