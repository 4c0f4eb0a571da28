"""What stands around a SELECT: WITH, brackets and set operations."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.plan import build
from pinqpy.plan.tables import Plan
from pinqpy.sql.context import Context
from pinqpy.sql.outputs import cut, read_orders
from pinqpy.sql.pivots import compile_pivot
from pinqpy.sql.scalar import Scalars
from pinqpy.sql.scope import Scope
from pinqpy.sql.select import compile_select
from pinqpy.sql.source import with_alias
from pinqpy.sql.text import Refusal, at, only
from pinqpy.sql.values import read_values

MAX_NAMED = 1_000
"""Queries in one WITH clause."""
_AROUND = ("with_", "order", "limit", "offset")


def compile_query(node: exp.Expr, context: Context) -> Plan:
    named = _with(node.args["with_"], context) if node.args.get("with_") else []
    if named:
        context = named[-1].after
    plan = compile_select(node, context) if isinstance(node, exp.Select) else _compound(node, context)
    for query in reversed(named):
        query.check(context)
    return plan


class _Named:
    """A WITH query. Whether it gets the noise depends on where it is used, so it is compiled there."""

    def __init__(self, node: exp.CTE, before: Context) -> None:
        only(node, "this", "alias", "materialized")  # a hint about speed, which changes no answer
        self._node, self._tables = node, before.tables
        self.after = replace(before, tables={**before.tables, node.alias.lower(): self.plan})

    def plan(self, user: Context) -> Plan:
        self._node.meta["read"] = True
        return with_alias(replace(user, tables=self._tables).query(self._node.this), self._node)

    def check(self, context: Context) -> None:
        """One that is never used costs nothing, but must be valid in some place."""
        if not self._node.meta.get("read"):
            try:
                self.plan(context.exact())
            except QueryError:
                self.plan(context.first())


def _with(clause: exp.With, context: Context) -> list[_Named]:
    only(clause, "expressions")
    if len(clause.expressions) > MAX_NAMED:
        raise Refusal(clause.expressions[MAX_NAMED], f"WITH names at most {MAX_NAMED:,} queries. Merge some of them.")
    named: dict[str, _Named] = {}
    for node in clause.expressions:
        if (name := node.alias.lower()) in named:
            raise Refusal(node, f"Two WITH queries are named {name!r}. Give one of them another name.")
        named[name] = _Named(node, context)
        context = named[name].after
    return list(named.values())


def _compound(node: exp.Expr, context: Context) -> Plan:
    if isinstance(node, exp.Subquery):
        only(node, "this", *_AROUND)
        plan = context.query(node.this)
    elif isinstance(node, exp.SetOperation):
        plan = _combine(node, context)
    elif isinstance(node, exp.Pivot):
        plan = compile_pivot(node, node.this, context)
    elif isinstance(node, exp.Values):
        only(node, "expressions", "alias", *_AROUND)
        plan = read_values(node)
    else:
        raise Refusal(node, "Only a query can be answered. Start with SELECT or WITH.")
    orders = read_orders(node, dict(build.columns(plan.schema.names)), Scalars(Scope.of(plan.schema)))
    return cut(plan, node, orders, context)


def _combine(last: exp.SetOperation, context: Context) -> Plan:
    chain = [last]  # it leans left, and can be too long for recursion
    while isinstance(left := chain[-1].this, exp.SetOperation) and not any(map(left.args.get, _AROUND)):
        chain.append(left)
    # A run of unions is made in one step: the first `united` parts lose their repeats, and the others keep them.
    parts, united = [context.query(chain[-1].this)], 0
    for node in reversed(chain):
        with at(node.expression):
            only(node, "this", "expression", "distinct", *_AROUND)
            right = context.query(node.expression)
            if isinstance(node, exp.Union):
                parts.append(right)
                united = len(parts) if node.args.get("distinct") else united
            elif node.args.get("distinct"):
                operation = build.intersect if isinstance(node, exp.Intersect) else build.except_
                parts, united = [_compare(operation, [_unite(parts, united), right], context)], 0
            else:
                raise QueryError(f"{node.key.upper()} ALL is not supported. Leave out ALL, or use EXISTS.")
    rows = _unite(parts, united if united < len(parts) else 0)
    if last.args.get("distinct") and context.releases(rows):  # distinct rows are keys, which can be selected privately
        return context.release(rows, build.columns(rows.schema.names))
    return build.distinct(rows) if united == len(parts) else rows


def _compare(operation: Callable[[Plan, Plan], Plan], sides: list[Plan], context: Context) -> Plan:
    """Exactly, or where that would mix people, on the keys that each side releases."""
    try:
        return operation(*sides)
    except QueryError:
        if not context.releasing:
            raise
    return operation(*(context.release(s, build.columns(s.schema.names)) if context.releases(s) else s for s in sides))


def _unite(parts: list[Plan], united: int) -> Plan:
    if united:
        parts = [build.distinct(build.concat(*parts[:united])), *parts[united:]]
    return build.concat(*parts) if len(parts) > 1 else parts[0]
