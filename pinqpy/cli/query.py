"""`pinqpy query` and `pinqpy explain`."""

import sys
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

from pinqpy import Database, Release
from pinqpy.api.extension import query_of
from pinqpy.cli import options as o
from pinqpy.cli.output import check_plot, print_release, save_plot
from pinqpy.cli.parsing import BadParameter
from pinqpy.cli.terminal import open_database
from pinqpy.errors import after_charge
from pinqpy.estimate.answers import Amount
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.report import Report
from pinqpy.waiting import elapsed, printable

COSTS = ("epsilon", "rho", "within")
"""A query gives one of these."""
REQUEST = (*COSTS, "delta", "max_rows", "max_total", "max_matches", "dialect")

_IMPORT_SECONDS = 3
"""Ctrl-C can leave a lock of the import system held, and then an import on another thread never ends."""


def query(
    dataset: o.DatasetFile,
    sql: o.Sql,
    epsilon: o.Epsilon = None,
    delta: o.Delta = None,
    rho: o.Rho = None,
    within: o.Within = None,
    max_rows: o.MaxRows = None,
    max_total: o.MaxTotal = None,
    max_matches: o.MaxMatches = None,
    params: o.Params = None,
    dialect: o.Dialect = None,
    format: o.Output = o.Format.TABLE,
    intervals: o.Intervals = False,
    plot: o.Plot = None,
) -> None:
    """Answer a query with noise, and charge the budget."""
    text, request = _request(locals())
    check_plot(plot)
    database = _open(dataset)
    if plot and not _has_noisy_numbers(query_of(database, text, **request)):
        problem = "This query gives keys alone, or booleans and text, and so nothing to plot. Add a COUNT(*)."
        raise BadParameter(problem, param_hint="--plot")
    release = answer(database, text, request, format, intervals)
    if plot:
        with after_charge(release.cost):
            save_plot(release, plot)


def explain(
    dataset: o.DatasetFile,
    sql: o.Sql,
    epsilon: o.Epsilon = None,
    delta: o.Delta = None,
    rho: o.Rho = None,
    within: o.Within = None,
    max_rows: o.MaxRows = None,
    max_total: o.MaxTotal = None,
    max_matches: o.MaxMatches = None,
    params: o.Params = None,
    dialect: o.Dialect = None,
    plot: o.Plot = None,
) -> None:
    """Show a query's cost, mechanisms and margins. It spends nothing."""
    text, request = _request(locals())
    check_plot(plot)
    explanation = _open(dataset).explain_sql(text, **request)
    print(printable(str(explanation)))
    if plot:
        save_plot(explanation, plot)


def answer(database: Database, sql: str, request: dict[str, Any], format: o.Format, intervals: bool = False) -> Release:
    with elapsed("Answering"):
        release = database.sql(sql, **request)
    with after_charge(release.cost):
        remaining = Amount(0, 0, 0)  # nothing can be spent while the ledger cannot be read
        try:
            remaining = (database.explain_sql(sql, **request) if database.budget.periods else database.budget).remaining
        finally:
            print_release(release, remaining, format, intervals)
    return release


def _open(dataset: Path) -> Database:
    """Reading files leaves the interpreter mostly idle, and sqlglot is slow to import."""
    (beside := Thread(target=import_module, args=["pinqpy.sql"], daemon=True)).start()
    try:
        return open_database(dataset)
    finally:
        beside.join(_IMPORT_SECONDS)


def _has_noisy_numbers(query: Query) -> bool:
    if isinstance(query, Report):
        return any(query.plan.schema[name].type in (INT, FLOAT) for name in query.noisy[query.plan])
    return isinstance(query, Aggregate) and bool(query.aggregates)


def spending(arguments: dict[str, Any]) -> dict[str, Any]:
    """From a command's arguments, the cost and the limits."""
    request = o.given(**{name: arguments[name] for name in REQUEST})
    if len(request.keys() & COSTS) != 1:
        raise BadParameter("Say what to spend with one of --epsilon (such as --epsilon 0.1), --rho and --within.")
    return request


def _request(arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """From a command's arguments, those of `Database.sql`."""
    request = spending(arguments)
    if arguments["params"]:
        request["params"] = dict(map(o.assignment, arguments["params"]))
    return sys.stdin.read().removeprefix("\ufeff") if arguments["sql"] == "-" else arguments["sql"], request
