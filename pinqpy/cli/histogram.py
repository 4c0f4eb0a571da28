"""`pinqpy histogram`."""

import csv
import tempfile
from pathlib import Path
from typing import Annotated, Any

from pinqpy.api.extension import plan_of
from pinqpy.api.table import PrivateTable
from pinqpy.cli import options as o
from pinqpy.cli.output import check_plot, print_csv, save_plot
from pinqpy.cli.parsing import Argument, BadParameter, Option
from pinqpy.cli.terminal import open_database
from pinqpy.errors import DataError, after_charge
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.expressions.types.kinds import LIMITS
from pinqpy.plan.tables import Kind
from pinqpy.publish import Histogram, even, release_histogram
from pinqpy.publish.job import METHODS
from pinqpy.storage.files import write_new
from pinqpy.waiting import elapsed, printable

BINS = (
    "COLUMN, for its declared keys or bounds; COLUMN=LOW..HIGH/N, for N bins of one width (among integers, /N can "
    "be left out); or COLUMN=A,B,C, for the edges of a number or date and the keys of anything else."
)


def histogram(
    dataset: o.DatasetFile,
    bins: Annotated[list[str], Argument(metavar="BINS", help=BINS)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new file for the release.")],
    epsilon: o.Epsilon = None,
    rho: o.Rho = None,
    table: Annotated[str | None, Option(help="The table, if the dataset has several private ones.")] = None,
    where: Annotated[str | None, Option(metavar="SQL", help="A condition on the rows.")] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = "auto",
    spurious: Annotated[int | None, Option(help="The empty cells that a filter or a sample may show.")] = None,
    max_rows: o.MaxRows = None,
    plot: o.Plot = None,
) -> None:
    """Release a histogram to a file, and charge the budget once. Read it with pinqpy.publish.Histogram.load."""
    if (epsilon is None) == (rho is None):
        raise BadParameter("Say what to spend with one of --epsilon (such as --epsilon 1) and --rho.")
    if plot and plot.resolve() == output.resolve():
        raise BadParameter("The plot would replace the release. Give it another name.", param_hint="--plot")
    check_plot(plot)
    write_new(output, b"")  # find out before the charge whether it can be written
    output.unlink()
    rows = open_rows(dataset, table, where)
    parsed = read_bins(bins, rows.schema)
    spending = o.given(epsilon=epsilon, rho=rho, max_rows=max_rows)
    with elapsed("Releasing"):
        released = release_histogram(rows, parsed, method=method, spurious=spurious, **spending)
    with after_charge(released.cost):
        try:
            _save(released, output)
        finally:
            print(printable(f"{released}\nrows {released.count()}"))
        print(printable(f"saved to {output}; remaining {rows.budget.remaining.describe(bool(released.cost.rho))}"))
        if plot:
            save_plot(released, plot)


def _save(released: Histogram, output: Path) -> None:
    """If `output` fails, in a temporary folder. If that fails too, the cells are printed."""
    try:
        released.save(output)
    except DataError as error:
        try:
            released.save(spare := Path(tempfile.mkdtemp(prefix="pinqpy-")) / "paid.histogram")
        except (DataError, OSError):
            print_csv(released.to_arrow())
            raise DataError(f"{error} Its cells were printed instead, so keep them.") from None
        raise DataError(f"{error} The release was paid for, and is safe in {spare}. Move it from there.") from None


def open_rows(dataset: Path, table: str | None, where: str | None) -> PrivateTable:
    database = open_database(dataset)
    private = [name for name, own in database.tables.items() if plan_of(own).kind is not Kind.PUBLIC]
    if not table and len(private) != 1:
        raise BadParameter(printable(f"Choose one of {', '.join(private)}."), param_hint="--table")
    rows = database[table or private[0]]
    return rows if where is None else rows.where(where)


def read_bins(texts: list[str], schema: Schema) -> dict[str, Any]:
    parsed = dict(_bins(text, schema) for text in texts)
    if len(parsed) < len(texts):
        raise BadParameter("A column is named twice. Name each once.")
    return parsed


def _bins(text: str, schema: Schema) -> tuple[str, Any]:
    """Values stay text, which is read as the column's type."""
    name, equals, given = (text, "", "") if text in schema else text.partition("=")
    field = schema[name if name in schema else name.strip()]
    if not equals:
        return field.name, None
    ordered = field.type == FLOAT or field.type in LIMITS
    if not (ordered and ".." in given):
        values = next(csv.reader([" ".join(given.splitlines())], skipinitialspace=True), [])
        return field.name, [value.strip() for value in values]
    ends, slash, count = given.partition("/")
    low, _, high = (end.strip() for end in ends.partition(".."))
    try:
        bins = int(count) if slash or field.type != INT else abs(int(high) - int(low))
        return field.name, even(low, high, bins)
    except ValueError:
        raise BadParameter(f"{text!r} is not COLUMN=LOW..HIGH/N, with N a whole number of bins.") from None
