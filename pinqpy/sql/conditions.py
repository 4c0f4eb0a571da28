"""WHERE and HAVING, whose EXISTS and IN (SELECT …) become semi and anti joins."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Column, Expr, columns_of
from pinqpy.plan import build
from pinqpy.plan.tables import Kind, Plan
from pinqpy.sql.aggregates import has_aggregate
from pinqpy.sql.context import Context
from pinqpy.sql.joins import Condition, equated, join, where
from pinqpy.sql.outputs import read_outputs
from pinqpy.sql.scalar import TRUE, Scalars, call
from pinqpy.sql.source import Source
from pinqpy.sql.subqueries import Subqueries
from pinqpy.sql.text import at, bare, only, operands

_CAN_CORRELATE = {"expressions", "from_", "joins", "where"}


@dataclass(frozen=True)
class Membership:
    """Whether a row has a match in `table`. For IN, a match also makes each pair of `compared` equal."""

    node: exp.Expr
    negated: bool
    table: Plan
    correlation: list[Expr]
    compared: list[tuple[Expr, Expr]]

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Membership":
        compared = [(rewrite(value), other) for value, other in self.compared]
        return replace(self, correlation=list(map(rewrite, self.correlation)), compared=compared)

    def filter(self, plan: Plan, context: Context) -> Plan:
        with at(self.node):
            if self.negated and self.compared:
                return self._not_in(plan, context)
            tests = self.correlation + [call("eq", *pair) for pair in self.compared]
            return join(plan, self.table, "anti" if self.negated else "semi", map(Condition.of, tests), context.options)

    def _not_in(self, plan: Plan, context: Context) -> Plan:
        """A row passes only if every comparison is false, and one with a null is not."""

        def without(plan: Plan, table: Plan, *tests: Expr) -> Plan:
            return join(plan, table, "anti", map(Condition.of, tests), context.options)

        value, other = self.compared[0]
        if self.table.kind is Kind.PUBLIC and len(self.compared) == 1 and not self.correlation:
            # Three joins that take linear time, where the one below would try every pair of rows.
            plan = without(plan, self.table, call("eq", value, other))
            plan = without(plan, build.take(where(self.table, [call("is_null", other)]), 1))
            return without(plan, build.take(self.table, 1), call("is_null", value))
        tests = list(self.correlation)
        for value, other in self.compared:
            ours, theirs, equal = (
                bind(value, plan.schema).field,
                bind(other, self.table.schema).field,
                call("eq", value, other),
            )
            if ours.identifies and theirs.identifies and not self.correlation:  # a null key refers to nobody
                plan = where(plan, [call("not", call("is_null", value))] * ours.nullable)
            elif ours.nullable or theirs.nullable:
                equal = call("coalesce", equal, TRUE)
            tests.append(equal)
        if self.table.kind is not Kind.PUBLIC and not any(Condition.of(test).pair(plan, self.table) for test in tests):
            raise QueryError(
                "With NOT IN, one person's null would remove everybody's rows. "
                "Use NOT EXISTS, or rule out nulls on both sides with IS NOT NULL."
                + " Either needs max_matches=1."
                * (plan.kind is Kind.ROWS and not context.options.max_matches)
            )
        return without(plan, self.table, *tests)


def read_conditions(
    clause: exp.Expr | None, reader: Scalars, source: Source, context: Context
) -> tuple[list[Expr], list[Membership]]:
    tests: list[Expr] = []
    memberships: list[Membership] = []
    if clause is not None:
        only(clause, "this")
        for term in operands(clause.this, exp.And):
            node, negated = term, False
            while isinstance(node, exp.Not):
                node, negated = bare(node.this), not negated
            if isinstance(node, exp.Exists) or (isinstance(node, exp.In) and node.args.get("query")):
                with at(node):
                    memberships.append(_membership(node, negated, reader, source, context))
            else:
                tests.append(reader.read(term))
    return tests, memberships


def filtered(select: exp.Expr, source: Source, reader: Scalars, values: Subqueries) -> tuple[Plan, list[Expr]]:
    """The rows that pass WHERE, and those of its conditions that are about the query around it."""
    pool, options = source.pool, source.context.options
    tests, memberships = read_conditions(select.args.get("where"), reader, source, source.context)
    pool.conditions += map(Condition.of, tests)
    with at(select.args.get("from_") or select):
        plan = values.attach(pool.joined(options) if pool.tables else None)
    plan = where(plan, [condition.test for condition in pool.conditions if condition.fits(plan)])
    correlation = [condition.test for condition in pool.conditions if not condition.fits(plan)]
    for membership in memberships:
        plan = membership.filter(plan, source.context)
    return plan, correlation


def membership_as_value(node: exp.Expr, reader: Scalars, source: Source, values: Subqueries) -> Expr:
    """EXISTS or IN among other things, as whether a left join to the subquery's distinct keys finds one."""
    if isinstance(node, exp.In) and not _null_is_false(node):
        raise QueryError("IN (SELECT …) could be null here. Use EXISTS, or put it in the WHEN of a CASE.")
    found = _membership(node, False, reader, source, source.context)
    pairs = list(found.compared)
    for test in found.correlation:
        sides = [(a, b) for a, b in equated(test) if Condition.of(b).fits(found.table)]
        if not sides or any(name in found.table.schema for name in columns_of(sides[0][0])):
            raise QueryError(f"This subquery can match only on equalities, unlike {test}. Make it a condition of AND.")
        pairs.append(sides[0])
    keys = [(str(i), key) for i, (_, key) in enumerate(pairs)] or [("0", TRUE)]
    first, *_ = values.add(node, build.distinct(build.select(found.table, keys)), [value for value, _ in pairs])
    return call("not", call("is_null", first))


def _null_is_false(node: exp.Expr) -> bool:
    while isinstance(node.parent, exp.And | exp.Or | exp.Paren):
        node = node.parent
    place = node.parent
    is_when = isinstance(place, exp.If) and not (isinstance(place.parent, exp.Case) and place.parent.this)
    return node.arg_key == "this" and (is_when or isinstance(place, exp.Where))


def _membership(node: exp.Expr, negated: bool, reader: Scalars, outer: Source, context: Context) -> Membership:
    only(node, "this", "query")
    query = node.args.get("query") or node.this
    while isinstance(query, exp.Subquery) and _clauses(query) == {"this"}:
        query = query.this
    # Repeats change no match. Where an answer is being released, though, DISTINCT asks for keys.
    plain = _clauses(query) <= _CAN_CORRELATE or (
        _clauses(query) <= {*_CAN_CORRELATE, "distinct"}
        and not context.releasing
        and not _clauses(query.args["distinct"])
    )
    if isinstance(query, exp.Select) and plain and not any(map(has_aggregate, query.expressions)):
        source = Source(query, context, outer)
        inner, subqueries = source.reader(), Subqueries(source, context)
        inner.subquery = lambda part: context.read_subquery(part, source, subqueries)
        inner.membership = lambda part: membership_as_value(part, inner, source, subqueries)
        outputs = list(read_outputs(query, inner).values())
        table, correlation = filtered(query, source, inner, subqueries)
    else:
        table, correlation = outer.adopt(outer.uncorrelated(query, context), "subquery"), []
        outputs = list(map(Column, table.schema.names))
    if isinstance(node, exp.Exists):
        return Membership(node, negated, table, correlation, [])
    values = list(map(reader.read, node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]))
    if len(values) != len(outputs):
        raise QueryError(f"IN compares {len(values)} values with {len(outputs)} columns. Select one for each value.")
    return Membership(node, negated, table, correlation, list(zip(values, outputs, strict=True)))


def _clauses(node: exp.Expr) -> set[str]:
    return {name for name, value in node.args.items() if value}
