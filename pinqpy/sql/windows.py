"""Window functions in a SELECT: each is a column that a `Window` step adds once the rows are filtered or grouped."""

from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import replace
from typing import Any

from sqlglot import exp

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.bind import bind, cast_to
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr, Literal, columns_in
from pinqpy.expressions.types import DATE, TIMESTAMP
from pinqpy.plan import windows as w
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.build import columns, select, window
from pinqpy.plan.limits import whole
from pinqpy.plan.pairs import Paired
from pinqpy.plan.tables import Kind, Order, Plan
from pinqpy.sql.aggregates import drops_repeats, is_aggregate, read_aggregate
from pinqpy.sql.scalar import TRUE, Scalars, call
from pinqpy.sql.scope import unused
from pinqpy.sql.text import Refusal, only, unsupported

_ARGUMENTS = {
    **dict.fromkeys(["row_number", "rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist"], (0,)),
    **dict.fromkeys(["ntile", "first_value", "last_value", "first", "last"], (1,)),
    **{"nth_value": (2,), "lag": (1, 2, 3), "lead": (1, 2, 3)},
}
_ONE = Literal(1)

Over = tuple[tuple[Expr, ...], tuple[Order, ...]]
"""PARTITION BY and ORDER BY."""


class Windows:
    def __init__(self, query: exp.Expr, reader: Scalars, fields: MutableMapping[str, Field]) -> None:
        self._reader, self._fields = reader, fields
        self._named = {node.name.lower(): node for node in query.args.get("windows") or ()}
        self._calls: dict[Over, dict[w.WindowCall, str]] = {}
        self.names: set[str] = set()

    def read(self, node: exp.Expr) -> Expr:
        only(node, "this", "partition_by", "order", "spec", "alias", "over")
        clauses, reader = self._clauses(node), self._reader
        hook, reader.window = reader.window, None  # windows do not nest
        try:
            over = tuple(map(reader.read, clauses.get("partition_by", ()))), self._orders(clauses.get("order"))
            return self._function(node.this, over, self._frame(clauses.get("spec"), over[1]))
        finally:
            reader.window = hook

    def attach(self, plan: Plan, rewrite: Callable[[Expr], Expr] = lambda value: value) -> Plan:
        """`rewrite` gives an expression in terms of `plan`'s columns."""
        for (per, orders), calls in self._calls.items():
            order_by = [replace(order, value=rewrite(order.value)) for order in orders]
            named = [(name, one.rewritten(rewrite)) for one, name in calls.items()]
            plan = window(plan, list(map(rewrite, per)), order_by, named)
        return plan

    def narrowed(self, plan: Plan, used: Iterable[Expr]) -> Plan:
        """Ties fall by a hash of the whole row, so the fewer columns that has, the quicker."""
        if not self._calls or plan.kind is Kind.PUBLIC:
            return plan
        values = list(used)
        for (per, orders), calls in self._calls.items():
            values += [*per, *(order.value for order in orders), *(value for one in calls for value in one.reads)]
        names = columns_in(values)
        return select(plan, columns(name for name in plan.schema.names if name in names))

    def _clauses(self, node: exp.Expr, seen: tuple[str, ...] = ()) -> dict[str, Any]:
        """Its own, over those of the named window that it builds on."""
        own = {name: value for name in ("partition_by", "order", "spec") if (value := node.args.get(name))}
        if not (base := node.alias.lower()):
            return own
        if base not in self._named or base in seen:
            raise Refusal(node, f"There is no window {base!r} to build on. {did_you_mean(base, self._named)}")
        return self._clauses(self._named[base], (*seen, base)) | own

    def _orders(self, clause: exp.Expr | None) -> tuple[Order, ...]:
        orders = []
        for item in clause.expressions if clause else ():
            only(item, "this", "desc", "nulls_first")
            descending, nulls_first = (bool(item.args.get(name)) for name in ("desc", "nulls_first"))
            orders.append(Order(self._reader.read(item.this), descending, nulls_first))
        return tuple(orders)

    def _frame(self, spec: exp.Expr | None, orders: tuple[Order, ...]) -> w.Frame:
        if spec is None:
            return w.Frame("groups", None, 0) if orders else w.Frame()
        only(spec, "kind", "start", "start_side", "end", "end_side")
        unit, sides = (
            spec.text("kind").lower(),
            [(spec.args.get(end), spec.text(f"{end}_side")) for end in ("start", "end")],
        )
        if unit == "range" and not any(isinstance(distance, exp.Expr) for distance, _ in sides):
            unit = "groups"

        def end(distance: exp.Expr | str | None, side: str, is_start: bool) -> int | Expr | None:
            if isinstance(distance, str) and distance.upper() == "UNBOUNDED":
                return None
            back = side.upper() == "PRECEDING"
            if unit == "range":
                return self._range_end(orders, distance, back, is_start)
            rows = self._count(distance, "A frame's size") if isinstance(distance, exp.Expr) else 0
            return -rows if back else rows

        return w.Frame(unit, end(*sides[0], True), end(*sides[1], False))

    def _range_end(
        self, orders: tuple[Order, ...], distance: exp.Expr | str | None, back: bool, is_start: bool
    ) -> Expr:
        if len(orders) != 1:
            raise QueryError("A RANGE with a distance needs one ORDER BY. Give one, or count ROWS.")
        [order] = orders
        if not isinstance(distance, exp.Expr):
            return order.value
        moved = call("subtract" if back != order.descending else "add", order.value, self._reader.read(distance))
        if [self._field(value).type for value in (order.value, moved)] != [DATE, TIMESTAMP]:
            return moved
        day = cast_to(moved, DATE)  # rounded down, and a day that began before the earlier end is outside
        if is_start == order.descending:
            return day
        return call("case", call("lt", cast_to(day, TIMESTAMP), moved), call("add", day, _ONE), day)

    def _count(self, node: exp.Expr, what: str, least: int = 0) -> int:
        return whole(self._reader.constant(node, what), what, least=least)

    def _function(self, node: exp.Expr, over: Over, frame: w.Frame) -> Expr:
        if is_aggregate(node):
            if drops_repeats(node, agg := read_aggregate(node, self._reader)):
                raise QueryError("A window takes DISTINCT only in COUNT. Use GROUP BY in a subquery, and join it.")
            if not isinstance(agg, Paired):
                return self._add(over, w.Framed(frame, agg))
            if frame.ends:
                raise QueryError(f"{agg} takes a whole partition: leave out ORDER BY and the frame.")
            agg.field(agg.function, self._schema(*agg.reads))
            return agg.exactly(lambda moment: self._add(over, w.Framed(frame, moment)))
        skips = node.find(exp.IgnoreNulls) is not None
        node, args = _plain(node), [_plain(arg) for arg in _plain(node).expressions]
        if not isinstance(node, exp.Anonymous):
            raise unsupported(node)
        if (name := node.name.lower()) not in _ARGUMENTS:
            raise QueryError(f"There is no window function {name!r}. {did_you_mean(name, _ARGUMENTS)}")
        if len(args) not in _ARGUMENTS[name]:
            raise QueryError(f"{name} does not take {len(args)} arguments.")
        if name in ("lag", "lead"):
            return self._shifted(over, args, -1 if name == "lag" else 1, skips)
        if name == "ntile":
            return self._tile(over, self._count(args[0], "The number of tiles", 1))
        if args:
            last = name.startswith("last")
            position = self._count(args[1], "A position", 1) if name == "nth_value" else -1 if last else 1
            return self._add(over, w.Nth(frame, self._reader.read(args[0]), position, skips))
        return self._rank(over, name)

    def _rank(self, over: Over, name: str) -> Expr:
        match name:
            case "row_number" | "rank":
                return call("add", self._rows(over, "groups" if name == "rank" else "rows", -1), _ONE)
            case "cume_dist":
                return call("divide", self._rows(over, "groups", 0), self._rows(over))
            case "percent_rank":
                others = call("greatest", call("subtract", self._rows(over), _ONE), _ONE)
                return call("divide", self._rows(over, "groups", -1), others)
        return self._add(over, w.DenseRank(w.Frame()))

    def _tile(self, over: Over, tiles: int) -> Expr:
        """The first n % tiles tiles have one row more than the others."""
        before, n, k = self._rows(over, "rows", -1), self._rows(over), Literal(tiles)
        size, larger = call("int_divide", n, k), call("modulo", n, k)
        among_larger = call("int_divide", before, call("add", size, _ONE))
        among_smaller = call("int_divide", call("subtract", before, larger), size)
        tile = call("add", call("greatest", among_larger, among_smaller), _ONE)
        return call("coalesce", call("clip", tile, _ONE, k), _ONE)

    def _shifted(self, over: Over, args: list[exp.Expr], direction: int, skips: bool) -> Expr:
        value, *default = (self._reader.read(arg) for arg in args[::2])
        distance = direction * (self._count(args[1], "An offset", -(10**9)) if len(args) > 1 else 1)
        if not distance:
            return value
        frame = w.Frame("rows", 1, None) if distance > 0 else w.Frame("rows", None, -1)
        found = self._add(over, w.Nth(frame, value, distance, skips))
        if not default:
            return found
        exists = found if skips else self._add(over, w.Nth(frame, TRUE, distance))
        return call("case", call("is_null", exists), default[0], found)

    def _rows(self, over: Over, unit: str = "rows", end: int | None = None) -> Expr:
        return self._add(over, w.Framed(w.Frame(unit, None, end), Agg("count")))

    def _add(self, over: Over, one: w.WindowCall) -> Expr:
        calls = self._calls.setdefault(over, {})
        if one not in calls:
            calls[one] = name = unused(f"(window {len(self.names) + 1})", self._fields)
            self._fields[name] = one.field(name, self._schema(*one.reads))
            self.names.add(name)
        return Column(calls[one])

    def _field(self, value: Expr) -> Field:
        return bind(value, self._schema(value)).field

    def _schema(self, *values: Expr) -> Schema:
        return Schema(tuple(self._fields[name] for name in sorted(columns_in(values))))


def _plain(node: exp.Expr) -> exp.Expr:
    return node.this if isinstance(node, exp.IgnoreNulls | exp.RespectNulls) else node
