"""PIVOT: groups by the rows' and the columns' keys together, then spread out. Its columns cost as much as one."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.tree import Column, Expr, Literal, conjoin
from pinqpy.expressions.types import BOOL, FLOAT, INT, STRING
from pinqpy.plan import build
from pinqpy.plan.aggregates import Agg, filtered
from pinqpy.plan.tables import Plan
from pinqpy.sql.constants import literal, value_of
from pinqpy.sql.context import Context
from pinqpy.sql.outputs import MAX_COLUMNS, written
from pinqpy.sql.scalar import Scalars, call
from pinqpy.sql.scope import Scope, unused
from pinqpy.sql.text import Refusal, only, unsupported

_ROWS = "(pivoted)"
_FORMS = ("default_on_null", "columns", "pivot_column_naming", "identify_pivot_strings", "prefixed_pivot_columns")


def compile_pivot(node: exp.Expr, table: exp.Expr, context: Context) -> Plan:
    """For `PIVOT table ON … USING …`, and for `table PIVOT (… FOR …)`."""
    if node.args.get("unpivot"):
        raise unsupported(node, "UNPIVOT")
    only(node, "this", "expressions", "using", "fields", "group", "alias", "with_", *_FORMS)
    fields = node.args.get("fields")
    on, using = (fields, node.expressions) if fields else (node.expressions, node.args.get("using"))
    using = using or [exp.Anonymous(this="count_star")]
    everything = exp.Select(expressions=[exp.Star()], from_=exp.From(this=table.copy()))
    rows = context.query(everything)
    if context.names_people(rows):
        rows = context.exact().query(everything)
    if group := node.args.get("group"):
        only(group, "expressions")
        keys = group.expressions
    else:
        used = {column.name.lower() for part in (*on, *using) for column in part.find_all(exp.Column)}
        keys = [exp.column(name, quoted=True) for name in rows.schema.names if name.lower() not in used]
    if not on:
        raise QueryError("PIVOT needs a column to spread out, as in PIVOT t ON city USING COUNT(*).")
    listed = [_listed(part, everything, context) for part in on]
    if prod(map(len, listed)) * len(using) > MAX_COLUMNS:
        raise QueryError(f"A PIVOT has at most {MAX_COLUMNS:,} columns. List those that you need with IN.")

    places = [
        _place(part.this if isinstance(part, exp.In) else part, own) for part, own in zip(on, listed, strict=True)
    ]
    items = [*(key.copy() for key in keys), *places, *(part.unalias().copy() for part in using)]
    by = exp.Group(expressions=[exp.Literal.number(n + 1) for n in range(len(keys) + len(on))])
    select = exp.Select(expressions=items, from_=exp.From(this=exp.table_(_ROWS, quoted=True)), group=by)
    cells = replace(context, tables={**context.tables, _ROWS: lambda _: rows}).query(select)

    names = cells.schema.names
    outputs: dict[str, Expr] = dict(build.columns(names[: len(keys)]))
    aggs = []
    for choice in product(*map(enumerate, listed)):
        here = conjoin(
            call("eq", Column(name), Literal(n)) for name, (n, _) in zip(names[len(keys) :], choice, strict=False)
        )
        for part, field in zip(using, cells.schema.fields[-len(using) :], strict=True):
            suffix = [part.alias or written(part)] if part.alias or len(using) > 1 else []
            name = unused("_".join([*(label for _, (label, _) in choice), *suffix]), outputs)
            # A group has one such cell, which is its sum and its maximum.
            aggs.append((name, Agg("sum" if field.type in (INT, FLOAT) else "max", filtered(Column(field.name), here))))
            is_count = field.type == INT and not field.nullable
            outputs[name] = call("coalesce", Column(name), Literal(0)) if is_count else Column(name)
    return build.select(build.group(cells, build.columns(names[: len(keys)]), aggs), outputs.items())


def _listed(on: exp.Expr, table: exp.Expr, context: Context) -> list[tuple[str, object]]:
    """The values that get a column, with their names."""
    if isinstance(on, exp.In) and on.expressions:
        only(on, "this", "expressions")
        values = [Scalars(Scope([])).constant(item.unalias(), "A value of PIVOT") for item in on.expressions]
        return [(item.alias or _label(value), value) for item, value in zip(on.expressions, values, strict=True)]
    with suppress(Refusal):  # a noisy answer forgets its public keys, so look at the exact table
        exact = replace(context.exact(), lenient=True).query(
            exp.Select(expressions=[on.copy()], from_=table.args["from_"].copy())
        )
        if exact.schema.fields[0].type == BOOL:
            return [("false", False), ("true", True)]
        if (keys := exact.schema.fields[0].keys) is not None:
            return [(_label(value), value) for value in keys.drop_null().sort()[: MAX_COLUMNS + 1].to_pylist()]
    raise Refusal(on, "The columns of a PIVOT must be known beforehand. List them, as in ON city IN ('Oslo', 'Lima').")


def _label(value: object) -> str:
    return "NULL" if value is None else value_of(cast_to(literal(value), STRING), "") or "(empty)"


def _place(subject: exp.Expr, listed: list[tuple[str, object]]) -> exp.Expr:
    """The number of the value that `subject` has. Those numbers are public keys."""
    branches = []
    for number, (_, value) in enumerate(listed):
        (constant := exp.Placeholder(this="value")).meta["value"] = value
        test = exp.NullSafeEQ(this=subject.copy(), expression=constant)
        branches.append(exp.If(this=test, true=exp.Literal.number(number)))
    return exp.Case(ifs=branches) if branches else exp.Null()
