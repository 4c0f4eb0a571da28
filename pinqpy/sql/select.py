"""One SELECT. Its aggregates get the noise if they are the outermost, and are exact otherwise."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

from sqlglot import exp

from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, fold
from pinqpy.expressions.types import NULL
from pinqpy.plan import build
from pinqpy.plan.aggregates import EXTREMES, Agg
from pinqpy.plan.tables import Order, Plan
from pinqpy.sql.aggregates import drops_repeats, has_aggregate, one_persons_value, read_aggregate
from pinqpy.sql.conditions import Membership, filtered, membership_as_value, read_conditions
from pinqpy.sql.context import Context
from pinqpy.sql.distinct import without_repeats
from pinqpy.sql.joins import where
from pinqpy.sql.outputs import Outputs, by_position, cut, read_key, read_orders, read_outputs
from pinqpy.sql.scope import unused
from pinqpy.sql.source import Source, Subqueries
from pinqpy.sql.text import CLAUSES, Refusal, at, bare, only
from pinqpy.sql.windows import Windows


def compile_select(node: exp.Select, context: Context) -> Plan:
    only(node, *CLAUSES)
    later = [*filter(None, map(node.args.get, ("order", "qualify"))), *(node.args.get("windows") or ())]
    groups = any(map(node.args.get, ("group", "having"))) or any(map(has_aggregate, node.expressions + later))
    distinct = node.args.get("distinct")
    source = Source(node, context.exact() if groups or (distinct and not distinct.args.get("on")) else context)
    try:
        return _Select(node, context, source, groups).plan()
    except Refusal:
        source.blame()
        raise


class _Select:
    """Expressions are read over one set of names: the source's columns, the aggregates and the scalar subqueries."""

    def __init__(self, node: exp.Select, context: Context, source: Source, groups: bool) -> None:
        self._node, self._context, self._source, self._groups = node, context, source, groups
        self._columns: dict[tuple[Agg, bool], Column] = {}
        self._aggs: dict[str, tuple[Agg, exp.Expr]] = {}
        # One reader and one list of subqueries for the rows before they are grouped, and one of each for the groups.
        self._before, self._row_values = source.reader(), Subqueries(source, source.context)
        self._before.subquery = self._row_values.read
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
        keys = self._keys(outputs)
        having, memberships = self._having(keys, outputs)
        plan = where(*filtered(node, source, self._before, self._row_values))

        if self._groups:
            with at(node.args.get("group") or node):
                plan, columns = self._group(plan, keys, outputs)
            plan = self._group_values.attach(plan)
            others = {*self._group_values.names, *(name for each in memberships for name in each.table.schema.names)}
            others |= self._windows.names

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
        return build.select(cut(plan, node, orders, self._context.releasing), outputs.items())

    def _aggregate(self, node: exp.Expr) -> Expr:
        agg, fields = read_aggregate(node, self._before), self._source.fields
        if (key := (agg, drops_repeats(node, agg))) not in self._columns:
            name, used = unused(str(agg), fields), columns_of(agg.value) if agg.value else ()
            fields[name] = agg.field(name, Schema(tuple(fields[column] for column in used)))
            self._columns[key], self._aggs[name] = Column(name), (agg, node)
        return self._columns[key]

    def _of_rows(self, value: Expr) -> bool:
        """Whether `value` has a meaning before the rows are grouped."""
        late = self._group_values.names | self._windows.names if self._groups else ()
        return not any(name in self._aggs or name in late for name in columns_of(value))

    def _keys(self, outputs: Outputs) -> list[Expr]:
        if not (clause := self._node.args.get("group")):
            return []
        only(clause, "expressions", "all")
        if bool(clause.args.get("all")) == bool(clause.expressions):
            raise Refusal(clause, "GROUP BY takes a list of keys, or else ALL.")
        keys = [value for value in outputs.values() if self._of_rows(value) and columns_of(value)]
        if clause.expressions:
            keys = []
            for item in clause.expressions:
                for node in item.expressions if isinstance(bare(item), exp.Tuple) else [item]:
                    keys.append(by_position(node, outputs) or self._before.read(node))
                    if not self._of_rows(keys[-1]):
                        raise Refusal(node, "A group's key cannot hold an aggregate or a subquery. Use a column.")
        return keys

    def _having(self, keys: list[Expr], outputs: Outputs) -> tuple[list[Expr], list[Membership]]:
        if not (clause := self._node.args.get("having")):
            return [], []
        fields = self._source.fields  # its subqueries will stand beside the outputs, so they need other names
        fields.update({name: Field(name, NULL) for name in outputs if name not in fields})
        self._after.keys = set(keys)
        conditions = read_conditions(clause, self._after, self._source, self._context)
        self._after.keys = None
        return conditions

    def _group(self, rows: Plan, keys: list[Expr], outputs: Outputs) -> tuple[Plan, dict[Expr, Expr]]:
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
        plan = (self._context.release if noisy else build.group)(*without_repeats(rows, named_keys, aggs, distinct))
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
        plan = self._context.release(plan, named) if private else build.distinct(build.select(plan, named))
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
