"""`pinqpy init`: from a data file to a dataset file and its ledger."""

import os
import re
import shlex
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from pinqpy import Database, create_ledger
from pinqpy.cli.options import assignment, given
from pinqpy.cli.terminal import opening
from pinqpy.errors import DataError, QueryError
from pinqpy.io.dataset import VERSION, Dataset, load, parse
from pinqpy.io.draft import draft
from pinqpy.io.source import Kept
from pinqpy.storage.files import write_new
from pinqpy.waiting import printable


def init(
    data: Annotated[Path, Argument(help="A data file, a folder or a quoted glob; or a dataset file with no ledger.")],
    epsilon: Annotated[float | None, Option("--epsilon", "-e", help="The whole budget, for all queries.")] = None,
    delta: Annotated[float | None, Option(help="Its delta, such as 1e-6. Unknown keys need one.")] = None,
    rho: Annotated[float | None, Option(help="A zCDP budget, in place of epsilon.")] = None,
    zcdp: Annotated[bool, Option("--zcdp", help="Keep the (epsilon, delta) budget in zCDP.")] = False,
    unit: Annotated[str | None, Option(metavar="COLUMN", help="The column that names the person.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A table's setting: skip=2, columns.zip.type=text. Repeatable."),
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="The dataset file, if not beside the data.")] = None,
) -> None:
    """Draft a dataset file for some data, and create its ledger. Nothing is overwritten."""
    budget = given(epsilon=epsilon, delta=delta, rho=rho, zcdp=zcdp or None)
    table = given(unit=unit) | _nested(settings or [])
    if data.suffix.lower() == ".toml":
        if budget or table or output:
            raise BadParameter(f"{data} states its own budget and settings. Give no options with it.")
        dataset = load(data)
        _refuse_existing(dataset.ledger)
        _create_ledger(dataset)
    elif epsilon is None and rho is None:
        raise BadParameter("Give the whole budget, as in --epsilon 4.")
    else:
        dataset = _draft(data, budget, table, output)
        print(printable(f"Wrote {dataset.path}. Add what is public to it: the bounds and keys of its columns."))
    name = dataset.tables[0].name.replace('"', '""')
    ask = shlex.join(["pinqpy", "query", str(dataset.path), f'SELECT COUNT(*) AS n FROM "{name}"', "--epsilon", "0.1"])
    print(printable(f"Created the ledger {dataset.ledger}. Try:\n  {ask}"))


def _nested(assignments: list[str]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in map(assignment, assignments):
        if column := re.fullmatch(r"columns\.(.+)\.(\w+)", name):
            table.setdefault("columns", {}).setdefault(column[1], {})[column[2]] = value
        elif name in ("columns", "file", "public"):
            raise BadParameter(f"--set cannot set {name}. For a column, write columns.NAME.type=text.")
        else:
            table[name] = [value] if name in ("nulls", "date_formats") and not isinstance(value, list) else value
    return table


def _draft(data: Path, budget: dict[str, Any], table: dict[str, Any], output: Path | None) -> Dataset:
    data = Path(os.path.normpath(data.expanduser()))
    named = next(path for path in (data, *data.parents) if path.exists() or not re.search(r"[*?\[]", str(path)))
    folder = named if named != data and not named.name else None  # as for *.csv
    named = named if named.name not in ("", "..") else named.resolve()
    stem = re.sub(r"(\.\w+)?(\.(gz|zst|bz2|lz4))?$", "", named.name, count=1) or "data"
    path = output or (folder or named.parent) / f"{stem}.toml"
    if path.suffix.lower() != ".toml":
        raise BadParameter(f"The name of a dataset file ends in .toml, and {path} does not.")
    name = re.sub(r"^(?=\d)", "t_", re.sub(r"\W+", "_", stem).strip("_").lower()) or "t"
    file = Path(os.path.relpath(data.parent.resolve() / data.name, path.resolve().parent)).as_posix()
    settings = {
        "version": VERSION,
        "ledger": f"{path.stem}.ledger",
        "budget": budget,
        "tables": {name: {"file": file, **table}},
    }
    dataset = parse(settings, path)
    _refuse_existing(path, dataset.ledger)
    (first,) = dataset.tables
    with opening():
        try:
            # Version 1 reads every column, and not only those that --set names.
            rows, judged = replace(first.source, version=1).read(Kept(), first.named)
        except DataError as error:
            hint = "\nTo start the dataset file with a setting, add --set NAME=VALUE or --set columns.COLUMN.type=TYPE."
            raise DataError(f"{error}{hint * ('dataset file' in str(error))}") from None
        # A trial in memory: the real ledger learns the unit at the first query, so the curator can still change it.
        opened = Database(**asdict(dataset.budget)).add_private(name, rows, **first.declaration())
    try:
        text = draft(settings, opened.schema.names, judged)
        tomllib.loads(text)
    except ValueError:
        raise QueryError(f"The name {data} is not valid Unicode. Rename the file.") from None
    write_new(path, text.encode())
    try:
        _create_ledger(dataset)
    except BaseException:
        if not os.path.lexists(dataset.ledger):  # a ledger with no dataset file would stop the next init
            path.unlink()
        raise
    return dataset


def _refuse_existing(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise DataError(f"{path} exists, and init never overwrites. Query the dataset that it belongs to.")


def _create_ledger(dataset: Dataset) -> None:
    create_ledger(dataset.ledger, **asdict(dataset.budget))
