"""FROM and WHERE: the rows that a SELECT works on."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr
from pinqpy.plan import build
from pinqpy.plan.limits import MAX_NESTING
from pinqpy.plan.tables import Kind, Plan, Truncation
from pinqpy.sql.context import Context
from pinqpy.sql.joins import Condition, Pool, join
from pinqpy.sql.pivots import compile_pivot
from pinqpy.sql.scalar import Scalars, call
from pinqpy.sql.scope import Entry, Scope, unused
from pinqpy.sql.text import NO_CONDITION, Refusal, at, in_main, only, operands, unsupported
from pinqpy.sql.values import SERIES, read_series

_NOT_CORRELATED = (
    "Only a subquery with no GROUP BY, in SELECT or WHERE, sees the query around it. "
    "Group this one by the column that they share, and join it in FROM."
)
_JOINS = {
    **dict.fromkeys(("", "INNER", "CROSS"), "inner"),
    **{side + outer: side.lower() for side in ("LEFT", "RIGHT", "FULL") for outer in ("", " OUTER")},
    **{side + kind: kind.lower() for side in ("", "LEFT ") for kind in ("SEMI", "ANTI")},
}


class Source:
    """The tables of one SELECT. All their columns get distinct names, which correlated subqueries share."""

    def __init__(self, select: exp.Expr, context: Context, outer: "Source | None" = None) -> None:
        self.context = context
        self.fields: dict[str, Field] = outer.fields if outer else {}
        self._readers: list[Scalars] = outer._readers if outer else []
        self._adopted: list[Plan] = outer._adopted if outer else []
        self._aliases: set[str] = set()
        self.pool, entries = Pool([], []), list[Entry]()
        if clause := select.args.get("from_"):
            only(clause, "this")
            self.pool, entries = self._chain(clause.this, select.args.get("joins") or [])
        self.scope: Scope = Scope(entries, Scope(outer.scope.entries) if outer else None)

    @property
    def schema(self) -> Schema:
        return Schema(tuple(self.fields.values()))

    def reader(self, scope: Scope | None = None) -> Scalars:
        self._readers.append(Scalars(scope or self.scope, self.fields))
        return self._readers[-1]

    def blame(self) -> None:
        for reader in self._readers:
            reader.blame(self.schema)

    def uncorrelated(self, node: exp.Expr, context: Context, is_value: bool = False) -> Plan:
        """A subquery that may not use these tables' columns. One about many people is answered first, if it must be."""
        try:
            if not context.lenient:
                return context.query(node)
            with suppress(Refusal):
                plan = replace(context, lenient=False).query(node)
                if plan.kind is Kind.PUBLIC or not is_value:
                    return plan
            plan = context.first().query(node)
            if plan.kind is Kind.PUBLIC:
                return plan
            return context.query(node)
        except Refusal as refusal:
            column = refusal.node
            if isinstance(column, exp.Column) and self.scope.find(column.name, column.table):
                raise Refusal(column, f"{refusal} {_NOT_CORRELATED}") from None
            raise

    def adopt(self, plan: Plan, alias: str = "") -> Plan:
        """`plan`, with names that no other column here has."""
        self._adopted.append(plan)
        if len(self._adopted) > MAX_NESTING:
            raise QueryError(f"A SELECT has at most {MAX_NESTING} tables and subqueries. Use fewer.")
        names = []
        for field in plan.schema:
            name = unused(f"{alias}.{field.name}", self.fields) if field.name in self.fields else field.name
            self.fields[name] = field if name == field.name else replace(field, name=name)
            names.append(name)
        return plan if names == plan.schema.names else rename(plan, names)

    def _chain(self, first: exp.Expr, joins: list[exp.Join]) -> tuple[Pool, list[Entry]]:
        """Tables with commas and JOINs between them. A JOIN binds more tightly."""
        parts = [self._item(first)]
        for node in joins:
            with at(node):
                only(node, "this", "on", "using", "side", "kind", "method")
                if any(value for name, value in node.args.items() if name != "this"):
                    parts[-1] = self._join(node, *parts[-1])
                else:
                    parts.append(self._item(node.this))
        return _merged(pool for pool, _ in parts), [entry for _, entries in parts for entry in entries]

    def _join(self, node: exp.Join, left: Pool, entries: list[Entry]) -> tuple[Pool, list[Entry]]:
        how = _JOINS.get(words := f"{node.side} {node.kind}".strip())
        if how is None or node.method not in ("", "NATURAL"):
            raise unsupported(node, f"{node.method or words} JOIN")
        right, others = self._item(node.this)
        if on := node.args.get("on"):
            only(node, "this", "on", "side", "kind")
            both = entries + others
            tests = list(map(self.reader(Scope(both)).read, operands(on, exp.And)))
        else:
            tests, both = _using(node, how, entries, others)
        conditions = list(map(Condition.of, tests))
        if how == "inner":
            return _merged([left, right, Pool([], conditions)]), both
        options = self.context.options
        plan = join(left.joined(options), right.joined(options), how, conditions, options)
        return Pool([plan], []), entries if how in ("semi", "anti") else both

    def _item(self, node: exp.Expr) -> tuple[Pool, list[Entry]]:
        with at(node):
            if joins := node.args.get("joins"):
                alone = node.copy()
                alone.set("joins", None)
                return self._chain(alone, joins)
            if isinstance(pivots := node.args.get("pivots"), list) and pivots:
                table, node, name = node.copy(), pivots[-1], ""
                table.args["pivots"].pop()
                plan = compile_pivot(node, table, self.context)
            elif isinstance(node, exp.Subquery) and _is_bracketed_join(node):
                only(node, "this", "alias")
                if not node.args.get("alias"):
                    return self._item(node.this)
                plan, name = self._as_one_table(node.this), ""
            else:
                plan, name = self._table(node)
            plan = with_alias(plan, node)
            alias = (node.alias or name).lower()
            if alias and alias in self._aliases:
                raise QueryError(f"Two tables here are named {alias!r}. Give one an alias, as in {alias} AS other.")
            self._aliases.add(alias)
            own = self.adopt(plan, alias)
            names = zip(plan.schema.names, own.schema.names, strict=True)
            return Pool([own], []), [Entry(alias, name, Column(column)) for name, column in names]

    def _as_one_table(self, joins: exp.Expr) -> Plan:
        """Joins in brackets that have a name of their own are `SELECT *` from them."""
        inner = Source(exp.Select(), self.context)
        pool, entries = inner._item(joins)
        outputs: dict[str, Expr] = {}
        for entry in Scope(entries).columns():
            outputs[unused(entry.name, outputs)] = entry.value
        return build.select(pool.joined(self.context.options), outputs.items())

    def _table(self, node: exp.Expr) -> tuple[Plan, str]:
        """A table, and the name that it has without an alias."""
        if isinstance(node, exp.Values):
            return self.context.query(node), ""
        if not isinstance(node, exp.Table | exp.Subquery):
            raise unsupported(node)
        only(node, "this", "alias", *in_main(node))
        match node.this:
            case exp.Identifier() if in_main(node):  # it looks past any WITH query of that name
                return replace(self.context, tables=self.context.opened).table(node.name), node.name
            case exp.Identifier():
                return self.context.table(node.name), node.name
            case exp.Anonymous() if node.this.name.lower() == "limit_rows":
                return self._limit_rows(node.this)
            case exp.Anonymous() if node.this.name.lower() in SERIES:
                return read_series(node.this), node.this.name
            case exp.Query() | exp.Values() | exp.Pivot():
                return self.context.query(node.this), ""
        raise unsupported(node.this)

    def _limit_rows(self, node: exp.Anonymous) -> tuple[Plan, str]:
        if len(node.expressions) != 2 or not isinstance(table := node.expressions[0], exp.Column | exp.Subquery):
            raise QueryError("Write it like limit_rows(flights, 10), or limit_rows((SELECT …), 10).")
        only(table, "this")
        count, exact = Scalars(Scope([])).constant(node.expressions[1], "The number of rows"), self.context.exact()
        if isinstance(table, exp.Column):
            return Truncation(exact.table(table.name), count), table.name
        return Truncation(exact.query(table.this), count), ""


def rename(plan: Plan, names: Iterable[str]) -> Plan:
    return build.select(plan, zip(names, map(Column, plan.schema.names), strict=True))


def with_alias(plan: Plan, node: exp.Expr) -> Plan:
    """`plan`, with its first columns named as in `AS t(a, b)`."""
    if not (alias := node.args.get("alias")):
        return plan
    only(alias, "this", "columns")
    if len(alias.columns) > len(plan.schema) or not all(isinstance(name, exp.Identifier) for name in alias.columns):
        raise Refusal(
            alias, f"{alias.name} has {len(plan.schema)} columns. List no more names than that, and no types."
        )
    given = [name.name for name in alias.columns]
    return rename(plan, given + plan.schema.names[len(given) :]) if given else plan


def _is_bracketed_join(node: exp.Subquery) -> bool:
    inner = node.this
    if isinstance(inner, exp.Subquery):
        return bool(inner.args.get("joins")) or _is_bracketed_join(inner)
    return isinstance(inner, exp.Table)


def _merged(pools: Iterable[Pool]) -> Pool:
    merged = Pool([], [])
    for pool in pools:
        merged.tables += pool.tables
        merged.conditions += pool.conditions
    return merged


def _using(node: exp.Join, how: str, left: list[Entry], right: list[Entry]) -> tuple[list[Expr], list[Entry]]:
    """The conditions of USING or NATURAL, and both sides' columns with each such pair shown as one."""
    sides = Scope(left), Scope(right)
    names = [name.name for name in node.args.get("using") or ()]
    if node.method:
        only(node, "this", "method", "side", "kind")
        names = [entry.name for entry in sides[0].columns() if sides[1].find(entry.name)]
    if not names and node.kind != "CROSS":
        raise QueryError(NO_CONDITION)
    pairs = {sides[0].get(name): sides[1].get(name) for name in names}
    entries = []
    for entry in left + right:
        if other := pairs.get(entry):
            shown = {"right": other.value, "full": call("coalesce", entry.value, other.value)}.get(how, entry.value)
            entries.append(Entry("", entry.name, shown))
        entries.append(replace(entry, hidden=True) if other or entry in pairs.values() else entry)
    return [call("eq", a.value, b.value) for a, b in pairs.items()], entries
