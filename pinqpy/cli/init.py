"""`pinqpy init`: from a data file or a database to a dataset file and its ledger."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, replace
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any

from pinqpy import Database, create_ledger
from pinqpy.cli.options import assignment, given
from pinqpy.cli.parsing import Argument, BadParameter, Option
from pinqpy.cli.terminal import opening, say
from pinqpy.errors import DataError, QueryError
from pinqpy.io.databases.connection import Connection
from pinqpy.io.databases.opening import URL, Connections, check_address, is_database
from pinqpy.io.databases.relations import related
from pinqpy.io.dataset import READING, VERSION, Dataset, load, parse
from pinqpy.io.draft import draft
from pinqpy.io.kinds import is_live
from pinqpy.io.options import Settings, overlaid
from pinqpy.io.source import Kept
from pinqpy.storage.files import write_new
from pinqpy.waiting import printable

DATA = "A data file, a folder, a quoted glob or postgresql://user@host/database; or a dataset file with no ledger."
UNIT = "The column that names the person. In a database: the table of people, or TABLE.COLUMN."


def init(
    data: Annotated[str, Argument(help=DATA)],
    epsilon: Annotated[float | None, Option("--epsilon", "-e", help="The whole budget, for all queries.")] = None,
    delta: Annotated[float | None, Option(help="Its delta, such as 1e-6. Unknown keys need one.")] = None,
    rho: Annotated[float | None, Option(help="A zCDP budget, in place of epsilon.")] = None,
    zcdp: Annotated[bool, Option("--zcdp", help="Keep the (epsilon, delta) budget in zCDP.")] = False,
    unit: Annotated[str | None, Option(metavar="COLUMN", help=UNIT)] = None,
    tables: Annotated[
        list[str] | None, Option("--table", metavar="NAME", help="Only this table, view or sheet. Repeatable.")
    ] = None,
    public: Annotated[
        list[str] | None, Option(metavar="NAME", help="A database's table that needs no protection. Repeatable.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="The column that puts a row in a period.")] = None,
    period: Annotated[str | None, Option(help="A budget for each day, week, month, quarter or year.")] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="The first day of the first period.")] = None,
    zone: Annotated[str | None, Option(help="The time zone of the periods, if not UTC.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A table's setting: skip=2, columns.zip.type=text. Repeatable."),
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="The dataset file, if not beside the data.")] = None,
) -> None:
    """Draft a dataset file for some data, and create its ledger. Nothing is overwritten."""
    check_address(data)
    periods = given(length=period, since=since, zone=zone)
    budget = given(epsilon=epsilon, delta=delta, rho=rho, zcdp=zcdp or None, periods=periods or None)
    table = given(unit=unit, time=time) | _nested(settings or [])
    if (periods or time) and not (period and since and "time" in table):
        raise BadParameter("Periods need three options, as in --period month --since 2024-01-01 --time COLUMN.")
    if data.lower().endswith(".toml"):
        if budget or table or output or tables or public:
            raise BadParameter(f"{data} states its own budget and settings. Give no options with it.")
        dataset = load(data)
        _refuse_existing(dataset.ledger)
        _create_ledger(dataset)
    elif epsilon is None and rho is None:
        raise BadParameter("Give the whole budget, as in --epsilon 4.")
    else:
        dataset = _draft(data, budget, table, output, tables or [], public or [])
        print(printable(f"Wrote {dataset.path}. Add what is public to it: the bounds and keys of its columns."))
    name = dataset.tables[0].name.replace('"', '""')
    ask = shlex.join(["pinqpy", "query", str(dataset.path), f'SELECT COUNT(*) AS n FROM "{name}"', "--epsilon", "0.1"])
    print(printable(f"Created the ledger {dataset.ledger}. Try:\n  {ask}"))


def _nested(assignments: list[str]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in map(assignment, assignments):
        if column := re.fullmatch(r"columns\.(.+)\.(\w+)", name):
            table.setdefault("columns", {}).setdefault(column[1], {})[column[2]] = value
        elif name in ("columns", "file", "url", "public"):
            raise BadParameter(f"--set cannot set {name}. For a column, write columns.NAME.type=text.")
        else:
            table[name] = [value] if name in ("nulls", "date_formats") and not isinstance(value, list) else value
    return table


def _draft(
    data: str, budget: dict[str, Any], table: Settings, output: Path | None, chosen: list[str], public: list[str]
) -> Dataset:
    stem, path, location = _places(data, output)
    settings: dict[str, Any] = {"version": VERSION, "ledger": f"{path.stem}.ledger", "budget": budget}
    _refuse_existing(path, path.resolve().parent / settings["ledger"])
    with opening(), closing(Connections()) as connections:
        if is_database(data):
            chosen = [*chosen, str(table.pop("table"))] if "table" in table else chosen
            try:
                with connections.to(data) as database:
                    settings["tables"], left_out = _tables(database, location, table, chosen, public)
            except DataError as error:
                raise DataError(f"Cannot read {data}: {error}") from None
        elif public or len(chosen) > 1:
            raise BadParameter(f"{data} is no database, so it takes no --public and at most one --table.")
        else:
            own = location | given(table=next(iter(chosen), None)) | table
            settings["tables"], left_out = {_plain(stem): own}, {}
        dataset = parse(settings, path)
        found = _trial(dataset, connections)
    try:
        text = draft(settings, found, left_out, is_live(data))
        tomllib.loads(text)
    except ValueError:
        raise QueryError(f"The name {data} is not valid Unicode. Rename the file.") from None
    for name, (_, why) in left_out.items():
        say(f"Left out {name}. {why}")
    write_new(path, text.encode())
    try:
        _create_ledger(dataset)
    except BaseException:
        if not os.path.lexists(dataset.ledger):  # a ledger with no dataset file would stop the next init
            path.unlink()
        raise
    return dataset


def _places(location: str, output: Path | None) -> tuple[str, Path, Settings]:
    """The data's name, the dataset file, and the setting that leads from there to the data."""
    is_url = URL.match(location)
    data = Path(os.path.normpath(os.path.expanduser(location)))
    if is_url:
        data = Path(_plain(location.partition("?")[0].partition("//")[2].partition("/")[2] or "data"))
    named = next(path for path in (data, *data.parents) if path.exists() or not re.search(r"[*?\[]", str(path)))
    folder = named if named != data and not named.name else None  # as for *.csv
    named = named if named.name not in ("", "..") else named.resolve()
    stem = re.sub(r"(\.\w+)?(\.(gz|zst|bz2|lz4|zip))?$", "", named.name, count=1) or "data"
    path = output or (folder or named.parent) / f"{stem}.toml"
    if path.suffix.lower() != ".toml":
        raise BadParameter(f"The name of a dataset file ends in .toml, and {path} does not.")
    file = Path(os.path.relpath(data.parent.resolve() / data.name, path.resolve().parent)).as_posix()
    return stem, path, {"url": location} if is_url else {"file": file}


def _plain(name: str) -> str:
    """A name that SQL takes without quotes."""
    return re.sub(r"^(?=\d)", "t_", re.sub(r"\W+", "_", name).strip("_").lower()) or "t"


def _tables(
    database: Connection, location: Settings, stated: Settings, chosen: list[str], public: list[str]
) -> tuple[dict[str, Settings], dict[str, tuple[Settings, str]]]:
    """A database's tables, and those that are left out. What is `stated` goes to each that it can apply to."""
    unit, columns = stated.get("unit"), stated.get("columns", {})
    kept, left_out = related(database, None if unit is None else str(unit), chosen, public)
    names: dict[str, str] = {}
    for label in (*kept, *left_out):
        tries = chain([_plain(label)], (f"{_plain(label)}_{number}" for number in count(2)))
        names[label] = next(name for name in tries if name not in names.values())
    tables = {}
    for label, own in kept.items():
        if isinstance(way := own.get("unit"), dict):
            own["unit"] = way | {"table": names[way["table"]]}
        own |= {key: value for key, value in stated.items() if key in READING or not (key == "unit" or "public" in own)}
        present = database.columns(database.find(label))
        own["columns"] = {name: columns[name] for name in present if name in columns}
        if own.get("time") not in present:
            own.pop("time", None)
        tables[names[label]] = location | {"table": label} | own
    for name in columns.keys() - {name for own in tables.values() for name in own["columns"]}:
        raise DataError(f"none of its tables has the column {name!r}, which --set names.")
    if "time" in stated and not any("time" in own for own in tables.values()):
        raise DataError(f"none of its private tables has the column {stated['time']!r}, which --time names.")
    return tables, {names[label]: (location | {"table": label}, why) for label, why in left_out.items()}


def _trial(dataset: Dataset, connections: Connections) -> dict[str, tuple[Iterable[str], Settings]]:
    """Each table's columns, and what was judged of it.

    The ledger is in memory. The real one learns the unit at the first query, so the curator can still change it.
    """
    database = Database(**asdict(dataset.budget), periods=dataset.periods)
    found: dict[str, tuple[Iterable[str], Settings]] = {}
    for table in dataset.tables:
        # Version 1 reads every column, and not only those that --set names.
        # The unit and the time count as listed, however few rows have them.
        listed = overlaid(
            {"columns": {name: {} for name in table.named if isinstance(name, str)}}, table.source.settings
        )
        source = replace(table.source, settings=listed, version=1, is_draft=True)
        rows, judged = source.read(Kept(), table.named, connections=connections)
        if table.public:
            added = database.add_public(table.name, rows)
        else:
            added = database.add_private(table.name, rows, **table.declaration())
        found[table.name] = added.schema.names, judged
    return found


def _refuse_existing(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise DataError(f"{path} exists, and init never overwrites. Query the dataset that it belongs to.")


def _create_ledger(dataset: Dataset) -> None:
    create_ledger(dataset.ledger, **asdict(dataset.budget))
