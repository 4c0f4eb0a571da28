"""`pinqpy release` and `pinqpy report`."""

import re
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Annotated

from pinqpy.api import methods
from pinqpy.api.display import plain
from pinqpy.api.tables import free_paths
from pinqpy.cli import options as o
from pinqpy.cli.budget import balance_of, print_periods
from pinqpy.cli.parsing import Argument, BadParameter, Option
from pinqpy.cli.query import spending
from pinqpy.cli.terminal import open_database, open_ledger
from pinqpy.errors import DataError, after_charge
from pinqpy.io.dataset import load
from pinqpy.storage.files import read_bytes
from pinqpy.waiting import printable

_SETTING = re.compile(r"^[ \t]*--[ \t]*(name|weight)[ \t]*:(.*)$", re.MULTILINE | re.IGNORECASE)
_COMMENTS = re.compile(r"(\s|--.*|/\*(?s:.*?)\*/)*+")


def release(
    dataset: o.DatasetFile,
    queries: Annotated[Path, Argument(metavar="QUERIES.sql", help="Queries, each after a line `-- name: NAME`.")],
    output: Annotated[Path | None, Option(metavar="FOLDER", help="Where the tables and the methods go.")] = None,
    epsilon: o.Epsilon = None,
    delta: o.Delta = None,
    rho: o.Rho = None,
    within: o.Within = None,
    max_rows: o.MaxRows = None,
    max_total: o.MaxTotal = None,
    max_matches: o.MaxMatches = None,
    dialect: o.Dialect = None,
    whole: Annotated[bool, Option("--whole", help="Give whole counts, none negative, that still add up.")] = False,
    explain: Annotated[bool, Option("--explain", help="Show the cost and the margins, and spend nothing.")] = False,
) -> None:
    """Publish a set of tables that add up, for one charge, with a statement of methods."""
    request = spending(locals())
    if not (output or explain):
        raise BadParameter("Name a folder for the tables with --output, or ask for --explain.")
    texts, weights = _read(queries)
    database = open_database(dataset)
    if explain or not output:
        return print(printable(str(database.explain_batch(texts, weights=weights, whole=whole, **request))))
    free_paths(output, texts)
    tables = database.batch(texts, weights=weights, whole=whole, **request)
    with after_charge(tables.cost):
        try:
            tables.save(output)
        except DataError as error:
            raise DataError(f"{error} The tables are kept: pinqpy history DATASET NUMBER --output FOLDER.") from None
        print(tables, *(plain(f"{name}: {note}") for name, table in tables.items() for note in table.notes), sep="\n")


def report(dataset: o.DatasetFile) -> None:
    """Print the methods of all that the ledger has paid for. It reads no data, and holds nothing private."""
    budget = open_ledger(dataset).budget
    print(printable(methods.of_ledger(budget.history(), balance_of(dataset), _declared(dataset))), end="")
    if budget.periods:
        print()
        print_periods(budget.by_period(), o.Format.TABLE)


def _declared(dataset: Path) -> Iterator[str]:
    for table in (table for table in load(dataset).tables if not table.public):
        for kind in "keys", "bounds":
            for column, values in (table.declaration().get(kind) or {}).items():
                shown = ", ".join(map(plain, values[:12])) + f" and {len(values) - 12:,} more" * (len(values) > 12)
                yield f"The dataset file now declares the {kind} of {table.name}.{column}: {shown}."


def _read(path: Path) -> tuple[dict[str, str], dict[str, float]]:
    """The queries and the weights, by name."""
    try:
        before, *parts = _SETTING.split(TextIOWrapper(BytesIO(read_bytes(path)), "utf-8-sig").read())
    except UnicodeError:
        raise DataError(f"{path} is not in UTF-8. Save it in that encoding.") from None
    if not parts or parts[0].lower() != "name" or not _COMMENTS.fullmatch(before):
        raise DataError(f"In {path}, put a line such as `-- name: by_sex` before each query, and any weight after it.")
    texts: dict[str, str] = {}
    weights: dict[str, float] = {}
    for setting, value, text in zip(parts[::3], map(str.strip, parts[1::3]), parts[2::3], strict=True):
        if setting.lower() == "name":
            if (name := value) in texts:
                raise DataError(f"In {path}, two tables are named {name!r}. Rename one.")
            texts[name] = text
            continue
        try:
            weights[name], texts[name] = float(value), texts[name] + text
        except ValueError:
            raise DataError(f"In {path}, the weight of {name!r} must be a number, not {value!r}.") from None
    return {name: text.strip() for name, text in texts.items()}, weights
