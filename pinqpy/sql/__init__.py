"""SQL, by way of sqlglot, to the plans that the Python API makes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pinqpy.errors import QueryError
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.report import Report, all_steps
from pinqpy.plan.tables import Plan
from pinqpy.sql.constants import Params, bind_parameters
from pinqpy.sql.context import Context, Options
from pinqpy.sql.correlated import read_subquery
from pinqpy.sql.dialects import admit
from pinqpy.sql.queries import compile_query
from pinqpy.sql.text import parsed


def compile_sql(
    text: str,
    tables: Mapping[str, Plan],
    *,
    params: Params = None,
    dialect: str = "duckdb",
    max_rows: int | None = None,
    max_total: float | None = None,
    max_matches: tuple[int, int] | None = None,
    bounds: Mapping[str, Any] | None = None,
) -> Query:
    """An `Aggregate` if that is all that the text asks for, or else a `Report` on the aggregates in it."""
    options = _options(max_rows, max_total, max_matches, bounds)
    query = _compile(text, tables, params, dialect, options)
    options.check_used()
    return query


def compile_batch(
    texts: Mapping[str, str], tables: Mapping[str, Plan], *, dialect: str, **limits: Any
) -> dict[str, Aggregate | Report]:
    """With the limits of `compile_sql`, each of which some query must use."""
    options, queries = _options(**limits), {}
    for name, text in texts.items():
        try:
            queries[name] = _compile(text, tables, None, dialect, options)
        except QueryError as error:
            raise QueryError(f"In the table {name!r}: {error}") from None
    options.check_used()
    return queries


def _options(
    max_rows: int | None, max_total: float | None, max_matches: tuple[int, int] | None, bounds: Mapping[str, Any] | None
) -> Options:
    if not isinstance(bounds, Mapping | None):
        raise QueryError("bounds= goes by column, as in bounds={'age': (0, 100)}.")
    return Options(max_rows, max_total, max_matches, bounds or {})


def _compile(
    text: str, tables: Mapping[str, Plan], params: Params, dialect: str, options: Options
) -> Aggregate | Report:
    opened = {name.lower(): _always(plan) for name, plan in tables.items()}
    context = Context(compile_query, read_subquery, opened, options, opened)
    with parsed(text, dialect := str(dialect).lower()) as tree:
        admit(tree, dialect)
        if params is not None:
            bind_parameters(tree, params)
        query = _query(context.query(tree), context)
        if isinstance(query, Report) and len(query.answers) > 1 and not context.resummed.isdisjoint(query.answers):
            # Now that all the answers are known, a total may turn out to be the sum of some of them.
            context = replace(context, cells=frozenset(query.answers), compiled={})
            query = _query(context.query(tree), context)
    return query


def _query(plan: Plan, context: Context) -> Aggregate | Report:
    steps = all_steps(plan, context.answers)
    aggregates = tuple(context.answers[step] for step in steps if step in context.answers)
    singles = tuple(step for step in steps if step in context.singles)
    return (
        aggregates[0]
        if plan in context.answers and len(aggregates) == 1 and not singles
        else Report(plan, aggregates, singles)
    )


def _always(plan: Plan) -> Callable[[Context], Plan]:
    return lambda _: plan
