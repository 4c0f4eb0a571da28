"""Dataset files: the tables, what is public about them, the budget and the ledger, in TOML."""

import os
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pinqpy.errors import DataError, PinqError, did_you_mean
from pinqpy.io.databases.opening import URL, check_address
from pinqpy.io.kinds import is_location
from pinqpy.io.options import Settings
from pinqpy.io.source import Source
from pinqpy.plan.declaration import Declaration, Via
from pinqpy.plan.limits import whole
from pinqpy.plan.periods import Periods
from pinqpy.privacy.cost import Cost

VERSION = 2
"""In version 1, a table also has the columns that it does not list."""

# What each section may hold, and of which kinds.
TEXT, NUMBER, WHOLE, FLAG = "text in quotes", "a number", "a whole number", "true or false"
LIST, TEXTS, SECTION, UNIT = "a list", "a list of texts", "a table of settings", "a column's name or a table"
DAY = "a date"
KINDS = {
    DAY: (date, str),
    TEXT: (str,),
    NUMBER: (int, float),
    WHOLE: (int,),
    FLAG: (bool,),
    LIST: (list,),
    TEXTS: (list, tuple),
    SECTION: (dict,),
    UNIT: (str, dict),
}
TOP = {"version": WHOLE, "ledger": TEXT, "budget": SECTION, "tables": SECTION}
REUSE = {"reuse": FLAG, "data_version": TEXT, "closed_after": WHOLE}
PERIODS = {"length": TEXT, "since": DAY, "zone": TEXT}
BUDGET = {"epsilon": NUMBER, "delta": NUMBER, "rho": NUMBER, "zcdp": FLAG, "periods": SECTION}
PERSON = {"unit": UNIT, "rows_per_unit": WHOLE, "missing_unit": TEXT, "one_person": TEXTS, "time": TEXT}
READING = {
    "table": TEXT,
    "delimiter": TEXT,
    "decimal": TEXT,
    "thousands": FLAG,
    "skip": WHOLE,
    "header": FLAG,
    "rule": FLAG,
    "multiline": FLAG,
    "footer": WHOLE,
    "encoding": TEXT,
    "date_formats": TEXTS,
    "nulls": TEXTS,
    "public_codebook": FLAG,
}
TABLE = {
    "file": TEXT,
    "url": TEXT,
    "public": FLAG,
    **PERSON,
    **READING,
    "revision": WHOLE,
    "ceilings": SECTION,
    "columns": SECTION,
}
COLUMN_READING = {"type": TEXT, "decimal": TEXT, "thousands": FLAG, "date_formats": TEXTS, "json": TEXT, "labels": FLAG}
COLUMN = {**COLUMN_READING, "bounds": LIST, "keys": LIST, "null_key": FLAG, "ceilings": SECTION}
VIA = {part.name: TEXT for part in fields(Via)}


@dataclass(frozen=True)
class Budget:
    """The arguments of `Database` that state one."""

    epsilon: float | None = None
    delta: float | None = None
    rho: float | None = None
    zcdp: bool = False


@dataclass(frozen=True)
class Ceilings:
    """Public limits on the size of a table or a column, from which a server works out when its replies leave."""

    rows: int | None = None
    person_rows: int | None = None
    cell_bytes: int | None = None
    values: int | None = None
    columns: Mapping[str, "Ceilings"] = field(default_factory=dict)


@dataclass(frozen=True)
class Table(Declaration):
    name: str = ""
    source: Source = Source()  # noqa: RUF009 (frozen)
    public: bool = False
    ceilings: Ceilings = field(default_factory=Ceilings)

    def declaration(self) -> dict[str, Any]:
        """The arguments of `Database.add_private` after the name and the data."""
        return {part.name: getattr(self, part.name) for part in fields(Declaration)}


@dataclass(frozen=True)
class Dataset:
    path: Path
    budget: Budget
    ledger: Path
    tables: tuple[Table, ...]
    """Each after the table that its `Via` leads to."""
    periods: Periods | None = None
    reuse: Mapping[str, Any] = field(default_factory=dict)

    def terms(self) -> dict[str, Any]:
        """The arguments of `Database`. A ledger that is gone must not turn into a new budget."""
        if not self.ledger.exists():
            raise DataError(
                f"The ledger {self.ledger} is missing, and with it the record of what was spent. Put it back. "
                f"If this data was never queried, start its budget with: pinqpy init {shlex.quote(str(self.path))}"
            )
        return {**asdict(self.budget), "ledger": self.ledger, "periods": self.periods, **self.reuse}


def load(path: str | os.PathLike[str]) -> Dataset:
    """Read and check a dataset file. It opens neither the data nor the ledger."""
    check_address(path)
    file = Path(os.path.expanduser(path))
    if file.suffix.lower() != ".toml":
        raise DataError(f"{file} is not a dataset file, whose name ends in .toml. `pinqpy init` drafts one from data.")
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise DataError(f"{file} is not in UTF-8. Save it so.") from None
    except (ValueError, RecursionError) as error:
        hint = "Text goes in straight quotes, and a path with backslashes in single ones."
        raise DataError(f"{file} is not valid TOML: {error}. {hint}") from None
    return parse(settings, file)


def parse(settings: dict[str, Any], path: Path) -> Dataset:
    """The dataset that a file at `path` with these settings describes."""
    try:
        if (version := settings.get("version", VERSION)) not in (1, VERSION):
            raise DataError(f"version is {version!r}. This pinqpy reads 1 and {VERSION}; upgrade it for later ones.")
        _check(settings, "the top level", TOP | REUSE, required=TOP)
        amounts = dict(_check(settings["budget"], "[budget]", BUDGET))
        if (periods := amounts.pop("periods", None)) is not None:
            periods = Periods(**_check(periods, "the periods of [budget]", PERIODS, required=["length", "since"]))
        budget = Budget(**amounts)
        Cost.of(budget.epsilon, budget.delta, budget.rho)
        if not settings["tables"]:
            raise DataError('there is no table. Add [tables.NAME] with file = "...".')
        folder = path.resolve().parent
        tables = {name: _table(name, table, folder, version) for name, table in settings["tables"].items()}
        ledger = folder / os.path.expanduser(settings["ledger"])
        reuse = {key: settings[key] for key in REUSE if key in settings}
        return Dataset(path, budget, ledger, _parents_first(tables), periods, reuse)
    except PinqError as error:
        raise DataError(f"In {path}: {error}") from None


def source_of(data: Any, read: Settings | None, table: str | None = None) -> Any:
    """A path with the settings of `read=` and `table=`, or other data as it is."""
    if not is_location(data):
        if read is not None or table is not None:
            raise DataError(
                f"read= and table= say how to read a path or a database, and this is a {type(data).__name__}. For data "
                "in memory, leave them out. For a database, give its address, its file or an ADBC connection."
            )
        return data
    names: Any = read.get("columns") if isinstance(read, dict) else None
    if only := isinstance(names, list | tuple):
        if not names or not all(isinstance(name, str) for name in names):
            raise DataError(f"columns in read= must list the names of one or more columns, not {names!r}.")
        read = {**(read or {}), "columns": {name: {} for name in names}}
    settings = _check({} if read is None else read, "read=", {**READING, "columns": SECTION})
    if table is not None:
        settings = settings | _check({"table": table}, "the arguments", READING)
    for column, own in settings.get("columns", {}).items():
        _check(own, f"column {column!r} of read=", COLUMN_READING)
    return Source(data, settings, only=only)


def _check(section: Any, where: str, allowed: Mapping[str, str], required: Iterable[str] = ()) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise DataError(f"{where} must be {SECTION} such as {{ {next(iter(allowed))} = ... }}, not {section!r}.")
    for name, value in section.items():
        if name not in allowed:
            if where.endswith("read=") and name in {part.name for part in fields(Declaration)}:
                raise DataError(f"{where} has no setting {name!r}. It is an argument of its own: {name}=.")
            homes = {"the top level": TOP | REUSE, "[budget]": BUDGET, "[tables.NAME]": TABLE, "a column": COLUMN}
            hints = (
                f"It is a setting of {home}."
                for home, names in homes.items()
                if name in names and f"{name}s" not in allowed
            )
            raise DataError(f"{where} has no setting {name!r}. {next(hints, did_you_mean(name, allowed))}")
        kind = allowed[name]
        if type(value) not in KINDS[kind] or (kind == TEXTS and not all(isinstance(item, str) for item in value)):
            raise DataError(f"{name} in {where} must be {kind}, not {value!r}.")
    for name in required:
        if name not in section:
            raise DataError(f"{where} needs the setting {name!r}.")
    return section


def _table(name: str, settings: Any, folder: Path, version: int) -> Table:
    where = f"[tables.{name}]"
    _check(settings, where, TABLE, required=[] if isinstance(settings, dict) and "url" in settings else ["file"])
    columns = {
        column: _check(known, f"column {column!r} of {where}", COLUMN)
        for column, known in settings.get("columns", {}).items()
    }
    person = {key: settings[key] for key in PERSON if key in settings}
    if isinstance(person.get("unit"), dict):
        person["unit"] = Via(**_check(person["unit"], f"the unit of {where}", VIA, required=VIA))
    bounds = {column: tuple(known["bounds"]) for column, known in columns.items() if "bounds" in known}
    keys = {}
    for column, known in columns.items():
        if "keys" in known:
            keys[column] = known["keys"] + [None] * known.get("null_key", False)  # TOML has no null
        elif "null_key" in known:
            raise DataError(f"column {column!r} of {where} has null_key and no keys. List them.")
    sizes = ["rows", "cell_bytes", *["person_rows"] * ("unit" in person)]
    ceilings = _ceilings(settings, where, sizes)
    by_column = {
        column: Ceilings(**_ceilings(known, f"column {column!r} of {where}", ["cell_bytes", "values"]))
        for column, known in columns.items()
        if "ceilings" in known
    }
    if settings.get("public") and (person or bounds or keys or ceilings or by_column):
        raise DataError(f"{where} is public, so it has no unit, and its own values are its bounds, keys and ceilings.")
    reading = {key: settings[key] for key in READING if key in settings}
    if version == 1 and reading.get("date_formats") == []:  # it then meant that they are judged
        del reading["date_formats"]
    reading["columns"] = {
        column: {key: known[key] for key in COLUMN_READING if key in known} for column, known in columns.items()
    }
    try:
        return Table(
            name=name,
            source=Source(_location(settings, folder), reading, version, settings.get("revision", 1)),
            public=settings.get("public", False),
            bounds=bounds,
            keys=keys,
            ceilings=Ceilings(**ceilings, columns=by_column),
            **person,
        )
    except PinqError as error:
        raise DataError(f"{where}: {error}") from None


def _location(settings: dict[str, Any], folder: Path) -> str | Path:
    stated: str = settings.get("url", settings.get("file", ""))
    check_address(stated)
    if {"url", "file"} <= settings.keys() or ("url" in settings) != bool(URL.match(stated)):
        raise DataError('give either url = "postgresql://user@host/database", or file = "..." with a path.')
    return stated if "url" in settings else folder / os.path.expanduser(stated)


def _ceilings(section: dict[str, Any], where: str, names: list[str]) -> dict[str, Any]:
    stated = _check(section.get("ceilings", {}), f"the ceilings of {where}", dict.fromkeys(names, WHOLE))
    return {name: whole(value, f"{name} in the ceilings of {where}", most=10**15) for name, value in stated.items()}


def _parents_first(tables: dict[str, Table]) -> tuple[Table, ...]:
    parents = {name: [table.unit.table] if isinstance(table.unit, Via) else [] for name, table in tables.items()}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise DataError(f"the units of {' → '.join(error.args[1])} form a circle. Give one a column.") from None
    for name in order:
        if name not in tables:
            raise DataError(f"a unit leads to {name!r}, which is not a table. {did_you_mean(name, tables)}")
    return tuple(tables[name] for name in order)
