"""All that goes to standard output or to a plot. Keys and names come from the data and the analyst, and stay text."""

import json
import math
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from pinqpy import Release
from pinqpy.api.display import plain, text_table
from pinqpy.api.spreadsheets import as_csv
from pinqpy.cli.options import Format
from pinqpy.cli.parsing import BadParameter
from pinqpy.cli.terminal import say
from pinqpy.estimate.answers import Amount
from pinqpy.waiting import printable

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def print_release(release: Release, remaining: Amount, format: Format, intervals: bool) -> None:
    table = release.intervals() if intervals and format is not Format.TABLE else release.to_arrow()
    in_rho = bool(release.cost.rho or remaining.rho)  # a reused answer costs nothing in either
    spending = f"cost {release.cost.describe(in_rho)}; remaining {remaining.describe(in_rho)}"
    match format:
        case Format.TABLE:
            print_table(*release.cells(), table.schema.types)
            print(f"95% intervals; {spending}", *map(plain, release.notes), sep="\n")
        case Format.CSV:
            print_csv(table)
            for note in (spending, *release.notes):
                say(note)
        case Format.JSON:
            print_json({"rows": table, "cost": release.cost, "remaining": remaining, "notes": release.notes})
    sys.stdout.flush()


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], types: Sequence[pa.DataType]) -> None:
    """Numbers go flush right. The cells must be printable."""
    print(text_table(header, rows, [pa.types.is_integer(type) or pa.types.is_floating(type) for type in types]))


def print_arrow(table: pa.Table, format: Format) -> None:
    match format:
        case Format.TABLE:
            rows = list(zip(*(map(plain, column.to_pylist()) for column in table.columns), strict=True))
            print_table(list(map(plain, table.column_names)), rows, table.schema.types)
        case Format.CSV:
            print_csv(table)
        case Format.JSON:
            print_json({"rows": table})


def print_csv(table: pa.Table) -> None:
    content = as_csv(table)
    if sys.stdout.isatty():
        print(printable(content.decode()), end="")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


def print_json(document: Any) -> None:
    """In ASCII, so with no control codes. It may hold Arrow tables and amounts of budget."""

    def finite(value: Any) -> Any:
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no infinity

    def encode(value: Any) -> Any:
        if isinstance(value, pa.Table):
            return [{name: finite(cell) for name, cell in row.items()} for row in value.to_pylist()]
        if isinstance(value, Amount):
            return vars(value)
        return value.isoformat() if hasattr(value, "isoformat") else str(value)

    print(json.dumps(document, default=encode))


def check_plot(path: Path | None) -> None:
    """Find out before the charge whether a plot can be saved."""
    if path is None:
        return
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise BadParameter(f"The name of a plot ends in {' or '.join(PLOT_SUFFIXES)}.", param_hint="--plot")
    import pinqpy.api.plots  # noqa: F401 (it says what to install)

    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
    except OSError as error:
        raise BadParameter(f"Cannot write {path}: {error.strerror}.", param_hint="--plot") from None
    if not existed:
        path.unlink()


def save_plot(subject: Any, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        subject.plot().savefig(path)
