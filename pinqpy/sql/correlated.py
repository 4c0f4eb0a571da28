"""A subquery that is a value and uses the query around it becomes a left join to its answers for all keys at once."""

from dataclasses import dataclass, replace

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_in, columns_of
from pinqpy.plan import build
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.plan.tables import Kind, Order, Plan
from pinqpy.sql.aggregates import drops_repeats, has_aggregate, read_aggregate
from pinqpy.sql.conditions import filtered
from pinqpy.sql.context import Context
from pinqpy.sql.distinct import without_repeats
from pinqpy.sql.joins import Condition, join
from pinqpy.sql.outputs import read_count, read_orders, read_outputs
from pinqpy.sql.scalar import call
from pinqpy.sql.scope import Scope, unused
from pinqpy.sql.source import Source
from pinqpy.sql.subqueries import Subqueries
from pinqpy.sql.text import Refusal, only

_STRICT = ("eq", "ne", "lt", "le", "gt", "ge")
"""Comparisons that no null passes."""
_ZERO_OF_NONE = (*COUNTS, "regr_count")


def read_subquery(node: exp.Expr, outer: Source, values: Subqueries) -> Expr:
    if not node.meta.get("correlated"):  # so that nested ones are not tried exponentially often
        try:
            return values.read(node)
        except Refusal as refusal:
            is_outer = isinstance(column := refusal.node, exp.Column) and outer.scope.find(column.name, column.table)
            if not is_outer or node.unnest().args.get("group"):
                raise
        node.meta["correlated"] = True
    value, subquery = _read(node.unnest(), outer, values.context)
    values.add_later(node, [*subquery.aggs, *subquery.picked], subquery.joined)
    return value


@dataclass(frozen=True)
class _Subquery:
    rows: Plan
    correlation: list[Expr]
    aggs: dict[str, Agg]
    distinct: set[str]
    """Those of `aggs` that take each value once."""
    picked: dict[str, Expr]
    """Where there are no aggregates: the value of the first row in `orders`."""
    orders: list[Order]
    key_name: str
    scope: Scope
    context: Context

    def joined(self, outer: Plan) -> tuple[Plan, list[Expr]]:
        """A table with at most one row for each of `outer`, and the tests that match them."""
        parts = [*(value for agg in self.aggs.values() for value in agg.reads), *self.picked.values()]
        parts += [order.value for order in self.orders]
        pairs = [pair for test in self.correlation if (pair := Condition.of(test).pair(outer, self.rows))]
        if len(pairs) == len(self.correlation) and all(Condition.of(part).fits(self.rows) for part in parts):
            keys = {f"{self.key_name} {i}": theirs for i, (_, theirs) in enumerate(pairs)}
            tests = [call("eq", ours, Column(name)) for (ours, _), name in zip(pairs, keys, strict=True)]
            if self.aggs and self._is_of_many_people(keys):
                if self.context.lenient:
                    return self._answered_first(keys, [bind(ours, outer.schema).field for ours, _ in pairs]), tests
                if outer.kind is Kind.PUBLIC and self.rows.kind is Kind.PEOPLE:
                    raise QueryError(
                        "This subquery would choose public rows by exact totals of other people's rows. "
                        "Group it by the columns that it shares and join it in FROM, where it gets noise."
                    )
            return self._one_for_each(self.rows, keys), tests
        # Pair the rows with each distinct combination of the outer values that the subquery reads.
        read = columns_in([*self.correlation, *parts])
        keys = {f"{self.key_name} {name}": Column(name) for name in outer.schema.names if name in read}
        domain = build.distinct(build.select(outer, build.columns(name for name in outer.schema.names if name in read)))
        rows = join(domain, self.rows, "inner", map(Condition.of, self.correlation), self.context.options)
        return self._one_for_each(rows, keys), [self._same(ours, Column(name)) for name, ours in keys.items()]

    def _is_of_many_people(self, keys: dict[str, Expr]) -> bool:
        if self.rows.kind is Kind.PEOPLE:
            return not any(bind(key, self.rows.schema).field.identifies for key in keys.values())
        return self.rows.kind is Kind.ROWS and not self.context.options.max_matches

    def _answered_first(self, keys: dict[str, Expr], outer: list[Field]) -> Plan:
        """For the public keys of the rows that will look it up, if they have some."""
        alike = (ours.type == bind(key, self.rows.schema).type for key, ours in zip(keys.values(), outer, strict=True))
        listed = {name: ours.keys for name, ours, fits in zip(keys, outer, alike, strict=True) if fits}
        bound = self.context.options.bound
        aggs = [(name, bound(agg, self.scope, self.rows.schema)) for name, agg in self.aggs.items()]
        return self.context.release(*without_repeats(self.rows, list(keys.items()), aggs, self.distinct), listed)

    def _same(self, ours: Expr, theirs: Expr) -> Expr:
        """An equality is a key of the join, and will do where a null finds no rows anyway."""
        if any(isinstance(test, Call) and test.function in _STRICT and ours in test.args for test in self.correlation):
            return call("eq", ours, theirs)
        return call("not", call("is_distinct_from", ours, theirs))

    def _one_for_each(self, rows: Plan, keys: dict[str, Expr]) -> Plan:
        if rows.kind is Kind.PEOPLE and not any(bind(key, rows.schema).field.identifies for key in keys.values()):
            raise QueryError(
                "This subquery would compare a row with other people's. Correlate it on the unit too. "
                "Or make it an aggregate that is correlated by equalities alone, which is answered first."
            )
        if self.aggs:
            return build.group(*without_repeats(rows, list(keys.items()), list(self.aggs.items()), self.distinct))
        return build.select(build.take(rows, 1, self.orders, list(keys.values())), (keys | self.picked).items())


def _read(query: exp.Expr, outer: Source, context: Context) -> tuple[Expr, _Subquery]:
    aggregates = isinstance(query, exp.Select) and any(map(has_aggregate, query.expressions))
    if not aggregates and not (isinstance(query, exp.Select) and read_count(query.args.get("limit")) == 1):
        raise QueryError("A subquery used as a value needs one column and one row. Aggregate it, or add LIMIT 1.")
    only(query, "expressions", "from_", "joins", "where", *() if aggregates else ("order", "limit"))
    source, fields = Source(query, context, outer), outer.fields
    rows_reader, reader, inner = source.reader(), source.reader(), Subqueries(source, context)
    rows_reader.subquery = lambda part: read_subquery(part, source, inner)
    aggs: dict[str, Agg] = {}
    distinct: set[str] = set()

    def schema_of(*values: Expr) -> Schema:
        return Schema(tuple(fields[name] for name in sorted(columns_in(values))))

    def aggregate(part: exp.Expr) -> Expr:
        agg = read_aggregate(part, rows_reader)
        name = unused(f"(subquery {agg})", fields)
        aggs[name], fields[name] = agg, replace(agg.field(name, schema_of(*agg.reads)), nullable=True)
        if drops_repeats(part, agg):
            distinct.add(name)
        # A key with no rows finds no match.
        return call("coalesce", Column(name), Literal(0)) if agg.function in _ZERO_OF_NONE else Column(name)

    reader.aggregate = aggregate
    outputs = read_outputs(query, reader)
    orders, [value, *others] = read_orders(query, outputs, rows_reader), outputs.values()
    rows, correlation = filtered(query, source, rows_reader, inner)
    if others or (aggregates and any(name in rows.schema for name in columns_of(value))):
        raise QueryError("A subquery used as a value gives one column. With an aggregate, put all its columns inside.")
    key_name, picked = unused("(subquery key)", fields), {}
    fields[key_name] = replace(bind(value, schema_of(value)).field, name=key_name, nullable=True)
    if not aggregates:
        picked, value = {key_name: value}, Column(key_name)
    return value, _Subquery(rows, correlation, aggs, distinct, picked, orders, key_name, source.scope, context)
