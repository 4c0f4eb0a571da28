"""Where a table is, with how it is read.

Under a dataset file, no row or file can change how another's values are read:

1. A value is a function of its own cell, its own file's header, and the settings, among which is its column's type.
   Readers look at other cells only to judge a setting that is open, or to refuse the opening.
2. Settings come from the dataset file. One that it leaves open is judged once and kept in the ledger, so later
   openings have none: one that would judge another is refused, unless the curator has changed the settings. The order
   of day and month alone stays open, while both orders read every cell alike.
3. Files are united only after each has its types, and by widening, which keeps each value. A width or a zone that
   would show, or round a folder's value, is kept in the ledger with the list of columns. A change is refused.
4. A row that is left out by its place, as a footer is, must show by itself that it is no data: see `body._margins`.
   And no row may be able to take the header's place to any effect: see `body._pinned`.

A quote is not a value: under `multiline`, two stray ones make one cell of the rows between them.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from sqlite3 import Connection
from typing import Any

import pyarrow as pa

from pinqpy.errors import DataError
from pinqpy.expressions.schema import Field
from pinqpy.io import kinds
from pinqpy.io.databases.opening import Connections, check_address
from pinqpy.io.fetching import Unreadable
from pinqpy.io.options import ReadOptions, Settings, overlaid
from pinqpy.io.units import Conversions, Role


@dataclass(frozen=True)
class Kept:
    """What earlier openings of a table found."""

    settings: Settings = field(default_factory=dict)
    schema: dict[str, list[str | None]] = field(default_factory=dict)
    """Each column's stated type, and its type as analysts saw it."""
    spellings: Settings = field(default_factory=dict)
    """The stated settings under which some columns were judged to be text."""
    stated: Settings = field(default_factory=dict)
    """All that the curator had stated."""


@dataclass(frozen=True)
class Source:
    path: Any = ""
    """Or a database's address, a connection to one, or a lakehouse table."""
    settings: Settings = field(default_factory=dict)
    version: int | None = None
    """That of its dataset file, if it has one."""
    revision: int = 1
    """Each revision is judged afresh."""
    only: bool = False
    """Whether it has just the columns in its settings, as it also has under a dataset file of version 2."""
    is_draft: bool = False
    """Whether `pinqpy init` reads it, before there is a dataset file."""

    def __post_init__(self) -> None:
        check_address(self.path)
        ReadOptions.of(self.settings)

    @property
    def _listed(self) -> list[str]:
        """The table's only columns, if the dataset file lists them."""
        return list(self.settings.get("columns", {})) if self.version == 2 or self.only else []

    def _options(self, settings: Settings, order: Iterable[str]) -> ReadOptions:
        place = "init" if self.is_draft else "file" if self.version else "python"
        is_old = self.version == 1 and not self.is_draft
        return ReadOptions.of(settings, list(order), not self._listed, place=place, is_version_1=is_old)

    @property
    def spellings(self) -> Settings:
        return {key: self.settings[key] for key in ("nulls", "date_formats", "decimal") if key in self.settings}

    @property
    def stated(self) -> Settings:
        return self.settings | {"suffix": getattr(self.path, "suffix", "")}

    def valid(self, kept: Kept) -> Kept:
        """What still holds. A curator who states `nulls` may do so to make numbers of a column that was text."""
        if kept.spellings == self.spellings:
            return kept
        columns = kept.settings.get("columns", {})
        texts = {name for name, own in columns.items() if own == {"type": "text"}}
        settings = kept.settings | {"columns": {name: own for name, own in columns.items() if name not in texts}}
        return Kept(settings, {name: ["any", None] if name in texts else own for name, own in kept.schema.items()})

    def files(self) -> list[str]:
        """Where a table is all of some files and nothing else."""
        return kinds.listing(self.path)

    def read_public(self, connections: Connections | None = None) -> Any:
        return kinds.judge(self.path, self._options(self.settings, self._listed), connections)[0]

    def read(
        self,
        kept: Kept,
        named: Sequence[object],
        was_opened: bool = False,
        connections: Connections | None = None,
        conversions: Conversions | None = None,
        role: Role | None = None,
    ) -> tuple[Any, Settings]:
        """The data, and all that has been judged of it.

        Where the first line could be a person, it takes the curator's word to make it the header: a setting, or a
        column that they `named`, of which the unit is first. If the table `was_opened` before, its names are public.
        """
        settings = overlaid(kept.settings, self.settings)
        try:
            options = replace(self._options(settings, self._listed or kept.schema), is_kept=bool(self.version))
            if named and isinstance(named[0], str):
                options = replace(options, marks=(conversions or Conversions()).marks)
                options.marks.nulls[(role or Role()).column[0]] = options.nulls or ()
                conversions = conversions if options.is_version_1 else None
                options = replace(options, unit=named[0], role=role or Role(), conversions=conversions)
            data, judged = kinds.judge(self.path, options, connections)
        except Unreadable:
            raise
        except DataError as error:
            is_bound = "margins" in kept.settings or any(kept.settings.get("columns", {}).values())
            raise DataError(f"{error} {self._remedy}" if is_bound else str(error)) from None
        if judged.get("header", True) is None:
            if not (was_opened or self.settings.get("skip") or {*named, *settings["columns"]} & {*data.schema.names}):
                raise DataError(
                    f"Nothing in {os.fspath(self.path)} shows whether its first line ({data.schema.names[0]!r}, ...) "
                    f"is a header or a person. Names of columns are public. {options.ask_for_header()}"
                )
            judged["header"] = True
        columns = judged["columns"].items()
        judged["columns"] = {name: {k: v for k, v in own.items() if v is not None} for name, own in columns}
        if kept.stated == self.stated and (late := _left_open(judged, settings, kept.schema)):
            raise DataError(f"{os.fspath(self.path)} now needs {late[0]}, and did not before. {self._remedy}")
        return data, overlaid(kept.settings, judged)

    def codebook(self, data: Any) -> dict[str, list[str | None]]:
        """Each labelled column's keys, if the curator says that they are public. Other dictionaries come from rows."""
        names = data.column_names if self.settings.get("public_codebook") else ()
        labelled = {name: data[name].chunks for name in names if pa.types.is_dictionary(data[name].type)}
        return {
            name: [*dict.fromkeys(label for chunk in chunks for label in chunk.dictionary.to_pylist()), None]
            for name, chunks in labelled.items()
        }

    def schema(self, kept: Kept, fields: Iterable[Field]) -> dict[str, list[str | None]]:
        """The next `Kept.schema`. What analysts see may change with the dataset file, and never with the rows."""
        stated = self.settings.get("columns", {})
        schema: dict[str, list[str | None]] = {}
        for column in fields:
            name, seen = column.name, _seen(column)
            schema[name] = [stated.get(name, {}).get("type"), seen]
            if name not in kept.schema:
                if kept.schema and name not in stated:
                    raise DataError(f"{os.fspath(self.path)} has the new column {name!r}. Remove it. {self._remedy}")
            elif kept.schema[name][0] == schema[name][0] and (was := kept.schema[name][1]) != seen:
                raise DataError(f"Column {name!r} was {was}, and is now {seen}. Mend its files. {self._remedy}")
        if gone := [name for name in self._listed or kept.schema if name in kept.schema and name not in schema]:
            raise DataError(f"Column {gone[0]!r} no longer has a type that can be used. Mend its files. {self._remedy}")
        # Above, a stated column passes for one that the curator has added. So no row may be what brings it in.
        if self.version and (lacked := [name for name in stated if name not in schema]):
            raise DataError(
                f"{os.fspath(self.path)} has no column {lacked[0]!r} of a type that can be used. Take it out of the "
                "dataset file's columns."
            )
        return kept.schema | schema

    @property
    def _remedy(self) -> str:
        return (
            "The table is read as when it was first opened. If its format has changed on purpose, set "
            f"revision = {self.revision + 1} for it in the dataset file."
        )

    def recall(self, table: str, db: Connection) -> Kept:
        """From the ledger's database."""
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'readings'").fetchone():
            return Kept()
        row = db.execute("SELECT kept FROM readings WHERE name = ? AND revision = ?", self._key(table)).fetchone()
        try:
            return Kept(**json.loads(row[0])) if row else Kept()
        except (TypeError, ValueError):
            raise DataError(f"The ledger's record of how {table!r} is read is damaged. Restore the ledger.") from None

    def keep(self, table: str, before: Kept, after: Kept, db: Connection) -> None:
        if self.recall(table, db) not in (before, after):
            raise DataError(f"Another program opened {table!r} at the same time, with other rows. Open it again.")
        db.execute("CREATE TABLE IF NOT EXISTS readings (name, revision, kept, PRIMARY KEY (name, revision))")
        db.execute("REPLACE INTO readings VALUES (?, ?, ?)", (*self._key(table), json.dumps(vars(after))))

    def _key(self, table: str) -> tuple[str, str]:
        return table, str(self.revision)


def _left_open(judged: Settings, settings: Settings, names: Iterable[str]) -> list[str]:
    """What was judged and is not among `settings`, as when CSV files follow Parquet, or cells follow folders' names.

    Types are left to `Source.schema`, and a `json` that repeats the type says nothing new. Formats of dates may be
    judged late: see `cells._Column._moments`.
    """
    late = [f"the setting {key!r}" for key in judged if key not in settings]
    for name in names:
        own, found = settings["columns"].get(name, {}), judged["columns"].get(name, {})
        known = {"type", "date_formats", *settings, *own, *["json"] * (found.get("json") == own.get("type"))}
        late += [f"the setting {key!r} for {name!r}" for key in found if key not in known]
    return late


def _seen(column: Field) -> str:
    """All that analysts can tell of a type. An order shows in what is refused, and a width or a zone in synthesis."""
    if column.single or column.ranked:
        return "float32" if column.single else "ordered categories"
    return column.stored or str(column.type)
