"""Names for rows and for values that do not depend on how a plan was spelt.

Equal names must mean equal things, or a query would get another's answer. Unequal names for equal things cost budget.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pinqpy.expressions.bind import Bound, bind
from pinqpy.expressions.facts import number
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.node import Node
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr, Literal, columns_of, conjuncts, post_order, substitute
from pinqpy.expressions.types import DATE, INT, STRING
from pinqpy.optimize.periods import holds_throughout
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.strategy.ranges import Range

_SYNONYMS = {"gt": "lt", "ge": "le", "datetrunc": "date_trunc", "datepart": "date_part", "extract": "date_part"}
_WHOLE = (INT, DATE)
_COMMUTATIVE = ("eq", "ne", "is_distinct_from", "add", "multiply")
_INPUTS = ("source", "sources", "left", "right")
_DEEPEST = 16
"""Of a column's definition in terms of the time."""


class _Name(Node):
    parts: tuple[object, ...]


def name_of(*parts: object) -> bytes:
    return _Name(parts).digest


def name_of_set(names: Iterable[bytes]) -> bytes:
    return name_of(*sorted(set(names)))


@dataclass(frozen=True)
class Rows:
    """The rows of `base` that pass some conditions, with the name of each column as a function of those rows."""

    base: bytes
    schema: Schema
    columns: Mapping[str, bytes]
    conditions: frozenset[bytes] = frozenset()
    timed: Mapping[str, Expr] = field(default_factory=dict)
    """The columns that are worked out from `times` alone, in terms of those."""
    times: tuple[Field, ...] = ()
    """The time of each row that went into one of these. Those of a join's sides differ, even in one table."""
    during: t.During | None = None
    """The periods of the time, where there is just one."""

    @property
    def name(self) -> bytes:
        return name_of(self.base, name_of_set(self.conditions))

    def value(self, value: Expr | None) -> bytes:
        if isinstance(value, Column):
            return self.columns[value.name]
        return b"" if value is None else self._term(bind(value, self.schema))

    def aggregate(self, agg: Agg) -> bytes:
        """Of a noisy one, whose bounds may be stated in the query or known of the column."""
        ranges = (Range.of(value, self.schema, agg.bounds) for value in agg.reads if agg.function not in COUNTS)
        others = (getattr(agg, name) for name in agg.__match_args__ if name not in Agg.__match_args__)
        ends = tuple((own.low, own.high) for own in ranges)
        return name_of(agg.function, *map(self.value, agg.reads), ends, agg.fraction, *others)

    def of_time(self, value: Expr) -> Expr | None:
        read = columns_of(value)
        if not read or not read <= self.timed.keys():
            return None
        return value if getattr(value := substitute(value, self.timed), "depth", 0) <= _DEEPEST else None

    def where(self, condition: Expr) -> "Rows":
        """A test that all rows of the periods pass is left out, so a period is the same in any range that has it."""

        def matters(test: Expr) -> bool:
            return not (self.during and (timed := self.of_time(test)) and holds_throughout(timed, self.during))

        tests = set(map(self.value, filter(matters, conjuncts(condition)))) - {self.value(Literal(True))}
        return replace(self, conditions=self.conditions | tests)

    def _term(self, bound: Bound) -> bytes:
        names: dict[Term, bytes] = {}
        for term in post_order(bound.steps[-1], _operands):
            if term.is_column:
                names[term] = self.columns[term.name]
            else:
                names[term] = _constant(term.value, term.type) if term.is_constant else _call(term, names)
        return names[bound.steps[-1]]


def _operands(term: Term) -> Sequence[Term]:
    """Those of a chain of ANDs or of ORs, however it is bracketed."""

    def joined(own: Term) -> tuple[Term, ...]:
        return own.args if own.name == term.name and own.name in ("and", "or") else ()

    return [own for own in post_order(term, joined) if not joined(own)] if joined(term) else term.args


def _constant(value: Any, type: pa.DataType, plus: int = 0) -> bytes:
    return name_of(number(value) + plus if type in _WHOLE and value is not None else value, type)


def _call(term: Term, names: Mapping[Term, bytes]) -> bytes:
    function, settings = _SYNONYMS.get(term.name, term.name), term.settings
    terms = term.args[::-1] if term.name in ("gt", "ge") else _operands(term)
    args = [names[own] for own in terms]
    if function == "lt" and terms[0].type in _WHOLE:  # x < 4 is x <= 3
        side = int(terms[1].is_constant)
        if (fixed := terms[side]).is_constant:
            function, args[side] = "le", _constant(fixed.value, fixed.type, -1 if side else 1)
    elif function == "in" and term.function and (members := term.function.members) is not None:
        if len(members) == 1 and term.function.nulls == "strict" and members.type in (*_WHOLE, STRING):
            function, args, settings = "eq", [*args, _constant(members[0].as_py(), members.type)], ()
        else:
            settings = tuple(sorted({repr(item) for items in settings for item in items}))
    elif function == "date_part":
        function, settings = settings[0].lower(), ()
    if function in ("and", "or"):
        args = sorted(set(args))
    elif function in _COMMUTATIVE and len(args) == 2:
        args.sort()
    return name_of(function, term.type, tuple(args), settings)


def rows_of(plan: t.Plan, public: Mapping[str, bytes]) -> Rows:
    """`public` names the public tables. Other tables are those of one version or opening."""

    def visit(step: t.Plan, inputs: list[Rows]) -> Rows:
        return replace(_scan(step, public) if isinstance(step, t.Scan) else _step(step, inputs), schema=step.schema)

    return t.fold(plan, visit)


def is_salted(plan: t.Plan) -> bool:
    """Whether it chooses among rows, as it does anew in each opening."""

    def chooses(step: t.Plan) -> bool:
        if isinstance(step, t.Join):
            return step.pairs_people
        return not isinstance(step, t.Scan | t.During | t.Filter | t.Project | t.Group | t.Distinct | t.Allocation)

    return any(map(chooses, t.walk(plan)))


def _scan(scan: t.Scan, public: Mapping[str, bytes]) -> Rows:
    base = name_of(public.get(scan.name, scan.name), scan.protects, scan.rows_per_unit)
    columns = {own.name: name_of(own.name, own.type, own.single) for own in scan.schema}
    times = (scan.schema[scan.time],) if scan.time else ()
    return Rows(base, scan.schema, columns, timed={own.name: Column(own.name) for own in times}, times=times)


def _step(step: t.Plan, inputs: list[Rows]) -> Rows:
    match step, inputs:
        case t.During(), [rows]:
            return replace(rows, base=name_of(rows.base, step.spans), during=step)
        case t.Filter(), [rows]:
            return rows.where(step.condition)
        case t.Allocation(), [rows]:  # each has answers of its own, which its own cap has paid for
            return replace(rows, conditions=rows.conditions | {name_of("allocation", step.nonce)})
        case t.Project(), [rows]:
            columns = {name: _column(rows, value) for name, value in step.listed}
            timed = {name: own for name, value in step.listed if (own := rows.of_time(value))}
            if step.extends:
                timed |= {name: own for name, own in rows.timed.items() if name not in columns}
                columns = {**rows.columns, **columns}
            return replace(rows, columns=columns, timed=timed)
        case t.Distinct(), [rows]:
            base = name_of("distinct", rows.name, name_of_set(rows.columns.values()))
            return replace(rows, base=base, conditions=frozenset())
        case t.Group(), [rows]:
            columns = {name: rows.columns[name] for name in step.keys}
            base = name_of("group", rows.name, name_of_set(columns.values()))
            for name, agg in step.aggregates:
                columns[name] = name_of(base, agg.function, rows.value(agg.value), agg.bounds, agg.fraction)
            timed = {name: own for name, own in rows.timed.items() if name in step.keys}
            return Rows(base, step.schema, columns, timed=timed, times=rows.times, during=rows.during)
        case t.Join(), [left, right]:
            return _join(step, left, right)
    fields: tuple[str, ...] = step.__match_args__
    settings = (getattr(step, own) for own in fields if own not in _INPUTS)
    base = name_of(type(step).__name__, *((own.name, *own.columns.items()) for own in inputs), *settings)
    return Rows(base, step.schema, {name: name_of(base, name) for name in step.schema.names})


def _column(rows: Rows, value: Expr) -> bytes:
    """A constant means something else than a column that holds it."""
    name = rows.value(value)
    return name if columns_of(value) else name_of("column", name)


def _join(join: t.Join, left: Rows, right: Rows) -> Rows:
    sides = [left.name, name_of(right.name, "again") if right.name == left.name else right.name]
    own = zip(sides, (left, right), strict=True)
    columns = {name: name_of(side, column) for side, rows in own for name, column in rows.columns.items()}
    both = Rows(b"", Schema(join.left.schema.fields + join.right.schema.fields), columns)
    pairs = name_of_set(
        name_of_set(map(both.value, pair)) for pair in zip(join.left_keys, join.right_keys, strict=True)
    )
    order = sorted(sides) if join.how == "inner" else sides
    base = name_of(join.how, *order, pairs, both.value(join.condition), join.matches)
    timed: dict[str, Expr] = {}
    times: list[Field] = []
    for rows in (left, right) if join.how == "inner" else (left,):  # a row with no match has no time on the right
        renamed = {time.name: Column(str(at)) for at, time in enumerate(rows.times, len(times))}
        timed |= {name: substitute(value, renamed) for name, value in rows.timed.items()}
        times += [replace(time, name=renamed[time.name].name) for time in rows.times]
    columns = {name: columns[name] for name in join.schema.names}
    return Rows(base, join.schema, columns, timed=timed, times=tuple(times))
