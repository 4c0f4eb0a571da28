"""Arguments that several commands share."""

import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pinqpy.cli.parsing import Argument, BadParameter, Option


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


DatasetFile = Annotated[Path, Argument(metavar="DATASET", help="A dataset file, as `pinqpy init` writes.")]
Sql = Annotated[str, Argument(metavar="SQL", help="The query, or - to read it from standard input.")]
Epsilon = Annotated[float | None, Option("--epsilon", "-e", help="The epsilon to spend.")]
Delta = Annotated[float | None, Option(help="The delta to spend, where keys are not public.")]
Rho = Annotated[float | None, Option(help="The rho to spend, from a zCDP budget.")]
Within = Annotated[float | None, Option(help="Spend the least that gives this margin at 95%.")]
MaxRows = Annotated[int | None, Option(help="The rows of a person that count in full.")]
MaxTotal = Annotated[float | None, Option(help="The most that one person adds to a sum.")]
MaxMatches = Annotated[int | None, Option(help="The rows that a row may match in a join of private tables.")]
Params = Annotated[list[str] | None, Option("--param", metavar="NAME=VALUE", help="The value of $NAME. Repeatable.")]
Dialect = Annotated[str | None, Option(help="The SQL dialect, if not DuckDB's: postgres, mysql, ...")]
Output = Annotated[Format, Option("--format", help="How to print it.")]
Intervals = Annotated[bool, Option("--intervals", help="Add 95% intervals to CSV or JSON.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Also draw it, to a .png, .svg or .pdf file.")]


def assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where a value that is not one of TOML's, such as 40, true or 2024-01-31, is text."""
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise BadParameter(f"{text!r} is not NAME=VALUE.")
    try:
        (parsed,) = tomllib.loads(f"value = {value}\n").values()
    except (ValueError, RecursionError):
        return name.strip(), value
    return name.strip(), value if "#" in value and not isinstance(parsed, str | list | dict) else parsed


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
