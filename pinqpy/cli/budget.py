"""`pinqpy budget`, `history` and `raise-total`. They use the ledger, and never the data."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa

from pinqpy.api import database
from pinqpy.api.budget import Budget, PastQuery
from pinqpy.api.database import Database
from pinqpy.api.display import a_person_is
from pinqpy.api.extension import answer_behind, curator_of
from pinqpy.api.release import Release
from pinqpy.api.tables import Tables
from pinqpy.cli.options import DatasetFile, Format, Intervals, Output
from pinqpy.cli.output import print_arrow, print_json, print_release
from pinqpy.cli.parsing import Argument, BadParameter, Option
from pinqpy.cli.terminal import open_ledger, say
from pinqpy.curator.protocol import Balance
from pinqpy.errors import QueryError
from pinqpy.io.dataset import load
from pinqpy.plan.text import describe_units

Number = Annotated[int | None, Argument(help="Print the answer to the query with this number again, for free.")]
Folder = Annotated[Path | None, Option("--output", metavar="FOLDER", help="Save a batch's tables again, for free.")]


def budget(dataset: DatasetFile, format: Output = Format.TABLE) -> None:
    """Show the whole budget, what is spent, what remains, and what a person is. With periods, show each."""
    print_budget(open_ledger(dataset).budget, privacy_unit(dataset), format)


def raise_total(dataset: DatasetFile, reason: Annotated[str, Option(help="Why, for the history.")] = "") -> None:
    """Raise the ledger's total to the one that the dataset file now states. That weakens the guarantee for good."""
    stated = load(dataset)
    if Database(**asdict(stated.budget)).budget.total == Database(ledger=stated.ledger).budget.total:
        raise QueryError(f"{dataset} states the total that its ledger has. First write the new one under [budget].")
    database.raise_total(stated.ledger, **asdict(stated.budget), reason=reason)
    say(f"The total is now {open_ledger(dataset).budget.total}. The history records it.")


def balance_of(dataset: Path) -> Balance:
    return replace(curator_of(open_ledger(dataset)).balance(None), privacy_unit=privacy_unit(dataset))


def privacy_unit(dataset: Path) -> str:
    units = {
        table.name: (table.unit if isinstance(table.unit, str) else None) if table.unit else table.rows_per_unit or 1
        for table in load(dataset).tables
        if not table.public
    }
    return describe_units(units)


def history(
    dataset: DatasetFile,
    number: Number = None,
    format: Output = Format.TABLE,
    intervals: Intervals = False,
    output: Folder = None,
) -> None:
    """List the queries that were charged, analysts' too, with their costs and answers."""
    budget = open_ledger(dataset).budget
    if output is None:
        return print_history(budget, number, format, intervals)
    if number is None:
        raise BadParameter("Give the number of the batch whose tables to save.", param_hint="--output")
    Tables.of(_numbered(budget.history(), number), balance_of(dataset)).save(output)


def _numbered(records: list[PastQuery], number: int) -> PastQuery:
    if not 1 <= number <= len(records):
        raise QueryError(f"There is no query number {number}. The history has {len(records)}.")
    return records[number - 1]


def _currencies(budget: Budget) -> list[str]:
    total = budget.total
    return ["rho" if total.rho else "epsilon", *["delta"] * bool(total.delta)]


def print_budget(budget: Budget, privacy_unit: str, format: Format) -> None:
    amounts = {"total": budget.total, "spent": budget.spent, "remaining": budget.remaining}
    periods = {"periods": budget.periods, "by_period": budget.by_period()} if budget.periods else {}
    if format is Format.JSON:
        return print_json(amounts | {"privacy_unit": privacy_unit} | periods)
    if periods:
        print_periods(periods["by_period"], format)
    else:
        columns = {name: [getattr(amount, name) for amount in amounts.values()] for name in _currencies(budget)}
        print_arrow(pa.table({"budget": list(amounts), **columns}), format)
    if format is Format.TABLE:
        print(*a_person_is(privacy_unit), *[budget.periods] * bool(periods), sep="\n")
    if format is Format.TABLE and budget.total.rho and budget.total.delta:
        print("All of it guarantees ε = {:.6g}, δ = {:.6g}.".format(*budget.guarantee()))


def print_periods(periods: pa.Table, format: Format) -> None:
    if format is Format.TABLE:
        periods = periods.set_column(0, "period", periods["period"].cast(pa.string()).fill_null("no time column"))
    print_arrow(periods, format)


def print_history(budget: Budget, number: int | None, format: Format, intervals: bool = False) -> None:
    records = budget.history()
    if number is not None:
        if (release := _numbered(records, number).release) is None:
            raise QueryError(f"Query {number} was charged and never finished, so it has no answer.")
        return print_release(release, budget.remaining, format, intervals)

    def answer(release: Release | None) -> dict[str, Any]:
        if release is None:
            return {"rows": None, "notes": []}
        return {"rows": release.intervals() if intervals else release.to_arrow(), "notes": release.notes}

    if format is Format.JSON:
        return print_json(
            [
                {"time": r.time, "analyst": r.analyst or None, "query": r.query, "cost": r.cost, **answer(r.release)}
                for r in records
            ]
        )

    def summary(release: Release | None) -> str:
        if release is None:
            return "(unfinished)"
        if tables := answer_behind(release).tables:
            return f"({len(tables):,} table{'s' * (len(tables) != 1)})"
        if (table := release.to_arrow()).shape != (1, 1):
            return f"({len(table):,} row{'s' * (len(table) != 1)})"
        return release.cells()[1][0][0] if format is Format.TABLE else str(table[0][0])

    columns = {
        "number": range(1, len(records) + 1),
        "time": [record.time.astimezone().isoformat(" ", "seconds") for record in records],
        **({"analyst": [r.analyst for r in records]} if any(r.analyst for r in records) else {}),
        **{name: [getattr(record.cost, name) for record in records] for name in _currencies(budget)},
        "answer": ["" if record.is_raise else summary(record.release) for record in records],
        "query": [" ".join(r.query.split()) if format is Format.TABLE else r.query for r in records],
    }
    print_arrow(pa.table(columns), format)
