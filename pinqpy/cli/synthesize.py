"""`pinqpy synthesize`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq

from pinqpy import publish
from pinqpy.cli import options as o
from pinqpy.cli.histogram import open_rows, read_bins
from pinqpy.cli.parsing import Argument, BadParameter, Option
from pinqpy.errors import DataError, after_charge
from pinqpy.publish.synthetic import MAX_ROWS
from pinqpy.storage.files import write_new
from pinqpy.waiting import elapsed, printable

COLUMNS = "The columns, with bins as for `pinqpy histogram` or without. By default, all that do not name a person."


def synthesize(
    dataset: o.DatasetFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new .parquet file for the rows.")],
    columns: Annotated[list[str] | None, Argument(metavar="COLUMN[=BINS]", help=COLUMNS)] = None,
    epsilon: o.Epsilon = None,
    delta: o.Delta = None,
    rho: o.Rho = None,
    table: Annotated[str | None, Option(help="The table, if the dataset has several private ones.")] = None,
    where: Annotated[str | None, Option(metavar="SQL", help="A condition on the rows.")] = None,
    rows: Annotated[int | None, Option(min=0, max=MAX_ROWS, help="How many to draw, if not a noisy count.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="Favour the marginals of this column.")] = None,
    marginal: Annotated[list[str] | None, Option(metavar="A,B", help="One that matters. Repeatable.")] = None,
    impossible: Annotated[
        list[str] | None, Option(metavar="A=X,B=LOW..HIGH", help="A combination that cannot occur. Repeatable.")
    ] = None,
    max_rows: o.MaxRows = None,
) -> None:
    """Write made-up rows, and beside them their model and a page on its quality. It charges the budget once."""
    if (epsilon is None) == (rho is None):
        raise BadParameter("Say what to spend with one of --epsilon (such as --epsilon 1) and --rho.")
    if output.suffix.lower() != ".parquet":
        raise BadParameter("The rows are written as Parquet. Give a name that ends in .parquet.", param_hint="--output")
    saved, page = output.with_suffix(".synthesizer"), output.with_suffix(".html")
    for path in output, saved, page:  # find out before the charge whether they can be written
        write_new(path, b"")
        os.unlink(os.path.expanduser(path))
    source = open_rows(dataset, table, where)
    with elapsed("Synthesizing"):
        model = publish.synthesize(
            source,
            read_bins(columns, source.schema) if columns else None,
            marginals=[[name.strip() for name in text.split(",")] for text in marginal or ()],
            target=target,
            impossible=list(map(_combination, impossible or ())),
            **o.given(epsilon=epsilon, delta=delta, rho=rho, max_rows=max_rows),
        )
    with after_charge(model.cost):
        _save(model, saved)
        print(printable(str(model)))
        write_new(page, model.quality().to_html().encode())
        drawn = model.sample(min(model.rows, MAX_ROWS) if rows is None else rows)
        pq.write_table(drawn, content := pa.BufferOutputStream())
        write_new(output, content.getvalue())
        print(printable(f"saved {drawn.num_rows:,} rows to {output}, the model to {saved}, and its quality to {page}"))
        print(printable(f"remaining {source.budget.remaining.describe(bool(model.cost.rho))}"))


def _save(model: publish.Synthesizer, path: Path) -> None:
    try:
        model.save(path)
    except DataError as error:
        model.save(spare := Path(tempfile.mkdtemp(prefix="pinqpy-")) / "paid.synthesizer")
        raise DataError(f"{error} The model was paid for, and is safe in {spare}. Move it from there.") from None


def _combination(text: str) -> dict[str, object]:
    """Values stay text, which is read as the column's type."""
    found: dict[str, object] = {}
    for part in text.split(","):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or name in found:
            raise BadParameter(printable(f"{text!r} is not A=X,B=LOW..HIGH, with each column once."))
        low, dots, high = value.partition("..")
        found[name] = (low.strip() or None, high.strip() or None) if dots else value
    return found
