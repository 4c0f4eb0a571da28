"""The list after SELECT, and the clauses that refer to it: GROUP BY, DISTINCT ON, ORDER BY and LIMIT."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from sqlglot import ErrorLevel, exp

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr
from pinqpy.plan import build
from pinqpy.plan.limits import whole
from pinqpy.plan.report import PRIVATE_ROWS
from pinqpy.plan.tables import Kind, Order, Plan
from pinqpy.sql.context import Context
from pinqpy.sql.scalar import Scalars
from pinqpy.sql.scope import Entry, Scope, name_of, unused
from pinqpy.sql.text import Refusal, at, bare, only

Outputs = Mapping[str, Expr]
MAX_COLUMNS = 10_000
_MOST_ROWS = 2**62


def read_outputs(select: exp.Expr, reader: Scalars) -> dict[str, Expr]:
    """By name. `reader` learns each alias, for the items and clauses that follow."""
    outputs: dict[str, Expr] = {}
    scope, repeats = reader.scope or Scope([]), Counter[str]()
    for item in select.expressions:
        with at(item):
            if isinstance(item, exp.Alias):
                only(item, "this", "alias")
                named = [(item.alias, reader.read(item.this))]
                reader.aliases[item.alias.lower()] = named[0][1]
            elif isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
                named = [(entry.name, entry.value) for entry in _star(item, scope)]
            else:
                value = reader.read(item)
                entry = scope.find(*name_of(column)) if isinstance(column := bare(item), exp.Column) else None
                named = [(entry.name if entry else written(item), value)]
        for name, value in named:
            outputs[unused(name, outputs, repeats[name] - 1)] = value
            repeats[name] += 1
        if len(outputs) > MAX_COLUMNS:
            raise Refusal(item, f"A SELECT has at most {MAX_COLUMNS:,} columns. Name only those that you need.")
    if not outputs:
        raise QueryError("This SELECT has no columns. Name one, such as COUNT(*).")
    return outputs


def written(node: exp.Expr) -> str:
    """The name of a column that was given none."""
    return node.sql("duckdb", comments=False, normalize_functions="lower", unsupported_level=ErrorLevel.IGNORE)


def _star(item: exp.Expr, scope: Scope) -> list[Entry]:
    star, table = (item, "") if isinstance(item, exp.Star) else (item.this, name_of(item)[1])
    only(star, "except_")
    entries = scope.columns(table)
    for column in star.args.get("except_") or ():
        name, of = name_of(column)
        excluded = [e for e in entries if e.name.lower() == name.lower() and of.lower() in ("", e.table)]
        if not excluded:
            raise Refusal(column, f"EXCLUDE names {name!r}, which is not among these columns. Check its spelling.")
        entries = [entry for entry in entries if entry not in excluded]
    return entries


def by_position(node: exp.Expr, outputs: Outputs) -> Expr | None:
    """The output that a number stands for."""
    if not (isinstance(node := bare(node), exp.Literal | exp.Placeholder) or node.is_number):
        return None
    position = (
        int(node.name)
        if isinstance(node, exp.Literal) and re.fullmatch(r"[0-9]{1,8}", node.name) and node.is_number
        else 0
    )
    if not 1 <= position <= len(outputs):
        raise Refusal(node, f"A constant here is the position of a column. Give a number from 1 to {len(outputs)}.")
    return list(outputs.values())[position - 1]


def read_key(node: exp.Expr, outputs: Outputs, reader: Scalars) -> Expr:
    """A key of ORDER BY or DISTINCT ON, where an output's name hides a column's."""
    if isinstance(column := bare(node), exp.Column) and not column.table:
        for name in (column.name, *(name for name in outputs if name.lower() == column.name.lower())):
            if name in outputs:
                return reader.aliases.get(name.lower(), outputs[name])
    return by_position(node, outputs) or reader.read(node)


def read_orders(query: exp.Expr, outputs: Outputs, reader: Scalars) -> list[Order]:
    if not (clause := query.args.get("order")):
        return []
    only(clause, "expressions")
    orders = []
    for item in clause.expressions:
        only(item, "this", "desc", "nulls_first")
        everything = isinstance(item.this, exp.Var) and item.name.upper() == "ALL"
        values = outputs.values() if everything else [read_key(item.this, outputs, reader)]
        orders += [Order(value, bool(item.args.get("desc")), bool(item.args.get("nulls_first"))) for value in values]
    return orders


def cut(plan: Plan, query: exp.Expr, orders: Sequence[Order], context: Context) -> Plan:
    """ORDER BY, LIMIT and OFFSET. Only an answer has an order to keep."""
    limit, offset = read_count(query.args.get("limit")), read_count(query.args.get("offset"))
    for order in orders:
        bind(order.value, plan.schema)
    with at(query.args.get("limit") or query.args.get("offset") or query):
        if context.releasing and plan.kind is not Kind.PUBLIC and (offset or limit is not None):
            raise QueryError(PRIVATE_ROWS)
        plan = build.skip(plan, offset, orders) if offset else plan
        plan = plan if limit is None else build.take(plan, limit, orders)
        if not (orders and context.releasing and plan.kind is Kind.PUBLIC):
            return plan
        # A limit sorts noisy answers as it cuts them. Other rows come from the engine in any order.
        return plan if (offset or limit is not None) and context.answers_in(plan) else build.skip(plan, 0, orders)


def read_count(clause: exp.Expr | None) -> int | None:
    if clause is None:
        return None
    only(clause, "expression", "count", "direction", "limit_options")
    if options := clause.args.get("limit_options"):
        only(options, "rows")
    node = clause.args.get("expression") or clause.args.get("count") or exp.Literal.number(1)
    if isinstance(node, exp.Var) and node.name.upper() == "ALL":
        return None
    count = Scalars(Scope([])).constant(node, clause.key.upper())
    with at(clause):
        return None if count is None else whole(count, clause.key.upper(), least=0, most=_MOST_ROWS)
