"""One SELECT. Its aggregates get the noise if they are the outermost, and are exact otherwise."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_in, columns_of, fold
from pinqpy.expressions.types import INT, NULL
from pinqpy.plan import build
from pinqpy.plan.aggregates import EXTREMES, Agg
from pinqpy.plan.tables import Kind, Order, Plan
from pinqpy.sql.aggregates import drops_repeats, has_aggregate, is_grouping, one_persons_value, read_aggregate
from pinqpy.sql.conditions import Membership, filtered, membership_as_value, read_conditions
from pinqpy.sql.context import MIXED, Context
from pinqpy.sql.correlated import read_subquery
from pinqpy.sql.distinct import without_repeats
from pinqpy.sql.groupings import Groupings, read_sets
from pinqpy.sql.joins import where
from pinqpy.sql.outputs import Outputs, by_position, cut, read_key, read_orders, read_outputs
from pinqpy.sql.scalar import call
from pinqpy.sql.scope import unused
from pinqpy.sql.source import Source
from pinqpy.sql.subqueries import Subqueries
from pinqpy.sql.text import CLAUSES, Refusal, at, only
from pinqpy.sql.windows import Windows
from pinqpy.strategy.public_keys import lists_every_row


def compile_select(node: exp.Select, context: Context) -> Plan:
    only(node, *CLAUSES)
    later = [*filter(None, map(node.args.get, ("order", "qualify"))), *(node.args.get("windows") or ())]
    groups = any(map(node.args.get, ("group", "having"))) or any(map(has_aggregate, node.expressions + later))
    distinct = node.args.get("distinct")

    def over(inner: Context) -> Plan:
        source = Source(node, inner)
        try:
            return _Select(node, context, source, groups).plan()
        except Refusal:
            source.blame()
            raise

    aggregates = groups or (distinct and not distinct.args.get("on"))
    return _place_noise(node, context, over) if aggregates and context.releasing else over(context)


def _place_noise(node: exp.Select, context: Context, over: Callable[[Context], Plan]) -> Plan:
    """The noise goes on this SELECT's aggregates if it can, and otherwise on those inside it."""
    try:
        plan = over(context.exact())
    except Refusal as strict:
        try:
            plan = over(replace(context.exact(), lenient=True))
        except Refusal as lenient:
            with suppress(Refusal):
                if not context.names_people(plan := over(context)):
                    return plan
            raise strict if str(lenient) == MIXED else lenient from None
    if context.cells and (own := context.answers_in(plan) & context.resummed):
        with suppress(Refusal):  # a sum of cells that are paid for anyway is free
            cells = context.answers_in(other := over(context))
            # A total by itself should include the keys that are too rare to be shown.
            whole = all(context.answers[cell].has_public_keys for cell in cells)
            if cells <= context.cells - own and (whole or not _is_value(node)):
                return other
    return plan


def _is_value(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Subquery) and not isinstance(
        node.parent.parent, exp.From | exp.Join | exp.SetOperation
    )


class _Select:
    """Expressions are read over one set of names: the source's columns, the aggregates and the scalar subqueries."""

    def __init__(self, node: exp.Select, context: Context, source: Source, groups: bool) -> None:
        self._node, self._context, self._source, self._groups = node, context, source, groups
        self._columns: dict[tuple[Agg, bool], Column] = {}
        self._aggs: dict[str, tuple[Agg, exp.Expr]] = {}
        self._flags: dict[Expr, str] = {}
        """For each argument of grouping(), the column that says whether it is left out."""
        # One reader and one list of subqueries for the rows before they are grouped, and one of each for the groups.
        self._before, self._row_values = source.reader(), Subqueries(source, source.context)
        self._before.subquery = lambda part: read_subquery(part, source, self._row_values)
        self._before.membership = lambda part: membership_as_value(part, self._before, source, self._row_values)
        self._after, self._group_values = self._before, self._row_values
        if groups:
            self._after, self._group_values = source.reader(), Subqueries(source, context)
            self._before.aliases = self._after.aliases
            self._after.subquery, self._after.aggregate = self._group_values.read, self._aggregate
        self._windows = Windows(node, self._after, source.fields)

    def plan(self) -> Plan:
        with at(self._node):
            return self._plan()

    def _plan(self) -> Plan:
        node, source = self._node, self._source
        self._after.window = self._windows.read
        outputs: Outputs = read_outputs(node, self._after)
        self._before.aliases = {name: value for name, value in self._after.aliases.items() if self._of_rows(value)}
        orders, per = read_orders(node, outputs, self._after), self._distinct_on(outputs)
        qualify = [self._after.read(clause.this)] if (clause := node.args.get("qualify")) else []
        self._after.window = None
        sets = self._sets(outputs)
        keys = list(dict.fromkeys(key for own in sets for key in own))
        having, memberships = self._having(keys, outputs)
        plan = where(*filtered(node, source, self._before, self._row_values))

        if self._groups:
            with at(node.args.get("group") or node):
                plan, columns = self._group(plan, keys, sets, outputs)
            plan = self._group_values.attach(plan)
            others = {*self._group_values.names, *(name for each in memberships for name in each.table.schema.names)}
            others |= {*self._windows.names, *self._flags.values()}

            def of_groups(value: Expr) -> Expr:
                return self._over(value, columns, others, "must be in GROUP BY, or inside an aggregate such as AVG")

            outputs = {name: of_groups(value) for name, value in outputs.items()}
            orders, per = [replace(o, value=of_groups(o.value)) for o in orders], list(map(of_groups, per))
            plan = where(plan, list(map(of_groups, having)))
            for membership in memberships:
                plan = membership.rewritten(of_groups).filter(plan, self._context)
            plan = where(self._windows.attach(plan, of_groups), list(map(of_groups, qualify)))
        else:
            used = [*outputs.values(), *(order.value for order in orders), *per, *qualify]
            plan = where(self._windows.attach(self._windows.narrowed(plan, used)), qualify)

        if per:
            plan = build.take(plan, 1, orders, per)
        elif node.args.get("distinct"):
            plan, outputs, orders = self._distinct(plan, outputs, orders)
        return build.select(cut(plan, node, orders, self._context), outputs.items())

    def _aggregate(self, node: exp.Expr) -> Expr:
        if is_grouping(node):
            return self._grouping(node)
        agg, fields = read_aggregate(node, self._before), self._source.fields
        if (key := (agg, drops_repeats(node, agg))) not in self._columns:
            name, used = unused(str(agg), fields), columns_in(agg.reads)
            fields[name] = agg.field(name, Schema(tuple(fields[column] for column in used)))
            self._columns[key], self._aggs[name] = Column(name), (agg, node)
        return self._columns[key]

    def _grouping(self, node: exp.Expr) -> Expr:
        only(node, "this", "expressions")
        if not 1 <= len(node.expressions) <= 62:
            raise QueryError("grouping() takes some of the keys of GROUP BY, as in grouping(city).")
        bits, fields = list[Expr](), self._source.fields
        for key in map(self._after.read, node.expressions):
            name = self._flags.setdefault(key, unused(f"grouping({key})", fields))
            fields[name] = Field(name, INT)
            bits.append(Column(name))
        return reduce(lambda high, low: call("add", call("multiply", high, Literal(2)), low), bits)

    def _of_rows(self, value: Expr) -> bool:
        """Whether `value` has a meaning before the rows are grouped."""
        late = self._group_values.names | self._windows.names | set(self._flags.values()) if self._groups else ()
        return not any(name in self._aggs or name in late for name in columns_of(value))

    def _sets(self, outputs: Outputs) -> list[list[Expr]]:
        """The keys of each grouping."""
        if not (clause := self._node.args.get("group")):
            return [[]]
        only(clause, "expressions", "all")
        if bool(clause.args.get("all")) == bool(clause.expressions):
            raise Refusal(clause, "GROUP BY takes a list of keys, or else ALL.")
        if not clause.expressions:
            return [[value for value in outputs.values() if self._of_rows(value) and columns_of(value)]]

        def read(node: exp.Expr) -> Expr:
            if not self._of_rows(key := by_position(node, outputs) or self._before.read(node)):
                raise Refusal(node, "A group's key cannot hold an aggregate or a subquery. Use a column.")
            return key

        with at(clause):
            return read_sets(clause.expressions, read)

    def _having(self, keys: list[Expr], outputs: Outputs) -> tuple[list[Expr], list[Membership]]:
        if not (clause := self._node.args.get("having")):
            return [], []
        fields = self._source.fields  # its subqueries will stand beside the outputs, so they need other names
        fields.update({name: Field(name, NULL) for name in outputs if name not in fields})
        self._after.keys = set(keys)
        conditions = read_conditions(clause, self._after, self._source, self._context)
        self._after.keys = None
        return conditions

    def _group(
        self, rows: Plan, keys: list[Expr], sets: list[list[Expr]], outputs: Outputs
    ) -> tuple[Plan, dict[Expr, Expr]]:
        """The table of groups, and the column that each key and aggregate has in it."""
        names, noisy = _name([*keys, *self._columns.values()], outputs), self._context.releases(rows)
        named_keys, aggs, distinct = [], [], set()
        for value, name in names.items():
            if isinstance(value, Column) and value.name in self._aggs:
                agg, node = self._aggs[value.name]
                if drops_repeats(node, agg):
                    distinct.add(name)
                with at(node):
                    aggs.append((name, self._noisy(agg, rows) if noisy else agg))
            else:
                named_keys.append((name, value))
        if stray := [key for key in self._flags if key not in keys]:
            raise Refusal(self._after.node_of(stray[0]) or self._node, "grouping() takes only the keys of GROUP BY.")

        def group(keys: Sequence[tuple[str, Expr]], aggs: Sequence[tuple[str, Agg]]) -> Plan:
            parts = without_repeats(rows, list(keys), list(aggs), distinct.intersection(dict(aggs)))
            return self._context.release(*parts) if noisy else build.group(*parts, partial=self._context.lenient)

        if len(sets) == 1 and not self._flags:
            plan = group(named_keys, aggs)
        else:
            flags = {flag: names[key] for key, flag in self._flags.items()}
            groupings = Groupings(
                dict(named_keys), dict(aggs), [frozenset(map(names.__getitem__, own)) for own in sets], flags
            )
            summed = noisy and lists_every_row(rows, named_keys)
            plan = groupings.summed(group, distinct) if summed else groupings.each(group)
        return plan, {value: Column(name) for value, name in names.items()}

    def _noisy(self, agg: Agg, rows: Plan) -> Agg:
        if agg.function in EXTREMES:
            raise one_persons_value(agg, agg.field("extreme", rows.schema).type)
        return self._context.options.bound(agg, self._source.scope, rows.schema)

    def _distinct_on(self, outputs: Outputs) -> list[Expr]:
        if not (clause := self._node.args.get("distinct")):
            return []
        only(clause, "on")
        if (on := clause.args.get("on")) and not on.expressions:
            raise Refusal(clause, "DISTINCT ON needs keys, as in DISTINCT ON (city).")
        return [read_key(node, outputs, self._after) for node in on.expressions] if on else []

    def _distinct(self, plan: Plan, outputs: Outputs, orders: list[Order]) -> tuple[Plan, Outputs, list[Order]]:
        names = _name(outputs.values(), outputs)
        named = [(name, value) for value, name in names.items()]
        private = self._context.releases(plan)
        if private:
            plan = self._context.release(plan, named)
        elif self._context.lenient and plan.kind is Kind.PEOPLE:
            plan = build.group(plan, named, (), partial=True)
        else:
            plan = build.distinct(build.select(plan, named))
        columns: dict[Expr, Expr] = {value: Column(name) for value, name in names.items()}
        rule = "must be among the columns of SELECT DISTINCT, to be in its ORDER BY"
        orders = [replace(order, value=self._over(order.value, columns, (), rule)) for order in orders]
        return plan, {name: columns[value] for name, value in outputs.items()}, orders

    def _over(self, value: Expr, columns: Mapping[Expr, Expr], others: Container[str], rule: str) -> Expr:
        """`value`, with its largest parts that are among `columns` replaced. It may read no column but `others`."""

        def visit(part: Expr, args: list[Expr | str]) -> Expr | str:
            """The part rewritten, or the name of a stray column in it."""
            if part in columns and (part is value or not isinstance(part, Literal)):
                return columns[part]
            if isinstance(part, Call):
                kept = tuple(arg for arg in args if isinstance(arg, Expr))
                return next((arg for arg in args if isinstance(arg, str)), None) or Call(part.function, kept)
            return part.name if isinstance(part, Column) and part.name not in others else part

        if isinstance(result := fold(value, visit), str):
            raise Refusal(self._after.node_of(Column(result)) or self._node, f"The column {result!r} {rule}.")
        return result


def _name(values: Iterable[Expr], outputs: Outputs) -> dict[Expr, str]:
    """Those that are outputs keep their names and order, so that a plain query needs no step after its groups."""
    wanted, names = dict.fromkeys(values), dict[Expr, str]()
    for name, value in outputs.items():
        if value in wanted:
            names.setdefault(value, name)
    taken = set(outputs)
    for value in wanted:
        if value not in names:
            names[value] = unused(value.name if isinstance(value, Column) else str(value), taken)
            taken.add(names[value])
    return names
