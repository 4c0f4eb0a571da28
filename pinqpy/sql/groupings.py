"""ROLLUP, CUBE and GROUPING SETS. A subtotal counts all of its rows, whichever finer groups are shown."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Column, Expr, Literal
from pinqpy.plan import build
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import Group, Plan
from pinqpy.sql.scalar import NULL, call
from pinqpy.sql.text import bare, only

MAX_SETS = 256
_ADDING = ("count", "sum", "average")

Grouping = Callable[[Sequence[tuple[str, Expr]], Sequence[tuple[str, Agg]]], Plan]
"""The groups of a SELECT's rows, from keys and aggregates."""


def read_sets(items: Sequence[exp.Expr], read: Callable[[exp.Expr], Expr]) -> list[list[Expr]]:
    """The keys of each grouping that a list after GROUP BY asks for."""

    def keys(node: exp.Expr) -> list[Expr]:
        return list(map(read, bare(node).expressions if isinstance(bare(node), exp.Tuple) else [node]))

    def choices(node: exp.Expr) -> list[list[Expr]]:
        if not isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets):
            return [keys(node)]
        only(node, "expressions")
        if not node.expressions:
            raise QueryError("ROLLUP, CUBE and GROUPING SETS need keys in brackets, as in ROLLUP (city, day).")
        if isinstance(node, exp.GroupingSets):
            return [own for part in node.expressions for own in choices(part)]
        parts = list(map(keys, node.expressions))
        if isinstance(node, exp.Cube):
            return _crossed([[part, []] for part in parts])
        return [[key for part in parts[:end] for key in part] for end in range(len(parts), -1, -1)]

    return _crossed(list(map(choices, items)))


def _crossed(choices: list[list[list[Expr]]]) -> list[list[Expr]]:
    if prod(map(len, choices)) > MAX_SETS:
        raise QueryError(f"A query has at most {MAX_SETS} groupings. List those that you need in GROUPING SETS.")
    return [[key for part in parts for key in part] for parts in product(*choices)]


@dataclass(frozen=True)
class Groupings:
    keys: Mapping[str, Expr]
    aggs: Mapping[str, Agg]
    sets: Sequence[frozenset[str]]
    flags: Mapping[str, str]
    """The columns that say whether a key is left out, each with its key."""

    def each(self, group: Grouping) -> Plan:
        """Noisy groupings are then measured as the tables of a batch are."""
        aggs = list(self.aggs.items()) or [("(rows)", Agg("count"))]
        return self._stacked([group(self._named(own), aggs) for own in self.sets])

    def summed(self, release: Grouping, distinct: Container[str]) -> Plan:
        """Subtotals from the finest groups, which must leave no row out.

        Averages follow from their sums and counts. Other aggregates that do not add up are measured in each set.
        """
        adding = {n: agg for n, agg in self.aggs.items() if agg.function in _ADDING and n not in distinct}
        parts = {name: agg for name, agg in adding.items() if agg.function != "average"}
        apart = {name: agg for name, agg in self.aggs.items() if name not in adding}
        results: dict[str, Expr] = {}
        for name, agg in adding.items():
            if agg.function == "average":
                total, count = (build.spare_name(f"{part} of {name}", self.aggs) for part in ("sum", "count"))
                parts |= {total: replace(agg, function="sum"), count: Agg("count", agg.value)}
                results[name] = call("divide", Column(total), Column(count))
        finest = [own for own in self.sets if not any(own < other for other in self.sets)]
        measured = {**self.aggs, **parts} if len(finest) < len(self.sets) else self.aggs
        cells = {own: release(self._named(own), list(measured.items())) for own in finest}

        def subtotals(own: frozenset[str]) -> Plan:
            keys = tuple(name for name in self.keys if name in own)
            tables = [(next(cells[other] for other in finest if own < other), parts)] if parts or not apart else []
            tables += [(release(self._named(own), list(apart.items())), apart)] if apart else []
            # In a group, each of `apart` has one value, which is its sum.
            names = [*keys, *parts, *apart]
            padded = (select(table, names, {*keys, *present}) for table, present in tables)
            sums = tuple((name, Agg("sum", Column(name))) for name in (*parts, *apart))
            source = build.concat(*padded) if names else tables[0][0]
            return build.with_columns(Group(source, keys, sums or (("(rows)", Agg("count")),)), results)

        def select(table: Plan, names: list[str], present: set[str]) -> Plan:
            return build.select(table, ((name, Column(name) if name in present else NULL) for name in names))

        return self._stacked([cells.get(own) or subtotals(own) for own in self.sets])

    def _named(self, own: frozenset[str]) -> list[tuple[str, Expr]]:
        return [(name, value) for name, value in self.keys.items() if name in own]

    def _stacked(self, plans: list[Plan]) -> Plan:
        parts = []
        for own, plan in zip(self.sets, plans, strict=True):
            keys = [(name, Column(name) if name in own else NULL) for name in self.keys]
            flags = [(flag, Literal(int(key not in own))) for flag, key in self.flags.items()]
            parts.append(build.select(plan, [*keys, *build.columns(self.aggs), *flags] or [("(row)", NULL)]))
        return build.concat(*parts)
