"""Aggregates of distinct values, such as SUM(DISTINCT x), as plain aggregates of rows without repeats."""

from collections.abc import Sequence, Set
from dataclasses import replace

from pinqpy.expressions.tree import Column, Expr, Literal
from pinqpy.plan import build
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.pairs import Paired
from pinqpy.plan.tables import Plan
from pinqpy.sql.scope import unused

Keys = Sequence[tuple[str, Expr]]
Aggs = Sequence[tuple[str, Agg]]


def without_repeats(rows: Plan, keys: Keys, aggs: Aggs, of_distinct: Set[str]) -> tuple[Plan, Keys, Aggs]:
    """Each such value gets a copy of the rows, and the other aggregates share one. Elsewhere their columns are null."""
    if not of_distinct:
        return rows, keys, aggs
    names = [name for name, _ in keys]
    copies: dict[Expr | None, dict[Expr, str]] = {}

    def column(value: Expr, distinct: bool) -> Expr:
        own = copies.setdefault(value if distinct else None, {})
        if value not in own:
            own[value] = unused(f"{'DISTINCT ' * distinct}{value}", names)
            names.append(own[value])
        return Column(own[value])

    def plain(agg: Agg, distinct: bool) -> Agg:
        agg = replace(agg, other=column(agg.other, distinct)) if isinstance(agg, Paired) else agg
        return replace(agg, value=column(agg.value or Literal(1), distinct))

    aggs, parts = [(name, plain(agg, name in of_distinct)) for name, agg in aggs], []
    for distinct, own in copies.items():
        values = dict(keys) | {name: value for value, name in own.items()}
        part = build.select(rows, [(name, values.get(name, Literal(None))) for name in names])
        parts.append(build.distinct(part) if distinct else part)
    return build.concat(*parts) if len(parts) > 1 else parts[0], build.columns(name for name, _ in keys), aggs
