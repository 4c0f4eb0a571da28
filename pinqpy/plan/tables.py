"""Plans for tables. Each checks itself when it is made, so a plan that exists is valid, whoever built it.

Tables are multisets. In a table of people every row also carries its person, out of any query's reach, and every step
that compares rows compares only rows of one person. So only `Truncation` lets people mix.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from enum import Enum
from fractions import Fraction
from functools import reduce
from typing import ClassVar, Self, TypeVar, cast

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.bind import Bound, bind, bind_condition, merge, narrow, with_nulls
from pinqpy.expressions.facts import Facts
from pinqpy.expressions.node import Node
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr, fold_nodes, post_order
from pinqpy.expressions.types import BOOL
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import MAX_NESTING, MAX_STEPS, whole
from pinqpy.plan.periods import MAX_PERIODS, Periods, Spans

T = TypeVar("T")

MIXES_PEOPLE = "Call limit_rows(k) first: it keeps k rows of each person and lets people mix."


class Kind(Enum):
    PUBLIC = "public"
    ROWS = "rows"
    """A person changes a bounded number of rows."""
    PEOPLE = "people"
    """A person changes any number of rows, all marked as theirs."""


class Plan(Node):
    row_wise: ClassVar[bool] = False
    """Whether the step has one input, and looks at one row of it at a time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps > MAX_STEPS:
            raise QueryError(f"A plan has at most {MAX_STEPS:,} steps, counting each use of a table. Simplify it.")
        if self.nesting > MAX_NESTING:
            raise QueryError(
                f"Groups, joins, limits and set operations nest at most {MAX_NESTING} deep. Simplify them."
            )
        # Worked out now, from the inputs' own, so that a mistake shows on its line and nothing recurses later.
        _ = self.kind, self.schema

    @cached_property
    def inputs(self) -> tuple["Plan", ...]:
        return tuple(value for value in vars(self).values() if isinstance(value, Plan))

    @cached_property
    def schema(self) -> Schema:
        return self.inputs[0].schema

    @cached_property
    def kind(self) -> Kind:
        kinds = {plan.kind for plan in self.inputs}
        if len(kinds) > 1 and Kind.PEOPLE in kinds:
            raise QueryError(f"A table with a unit cannot be combined in this way with one without. {MIXES_PEOPLE}")
        return Kind.ROWS if len(kinds) > 1 else kinds.pop()

    @cached_property
    def steps(self) -> int:
        return 1 + sum(plan.steps for plan in self.inputs)

    @cached_property
    def nesting(self) -> int:
        return max((plan.nesting + (not self.row_wise) for plan in self.inputs), default=0)

    def described(self, schema: Schema) -> Self:
        """The same step, with other facts about its columns.

        It keeps its digest, so each expression must keep its meaning: stability rests on that. Under a false type, a
        row could also make a kernel fail.
        """
        if schema == self.schema:
            return self
        if [field.meaning for field in schema] != [field.meaning for field in self.schema]:
            raise PermissionError("These are not the columns of this plan.")
        vars(plan := copy(self))["schema"] = schema
        return plan

    def over(self, inputs: Sequence["Plan"]) -> Self:
        """The same step, on other inputs."""
        if tuple(inputs) == self.inputs:
            return self
        if isinstance(self, Concat):
            return replace(self, sources=tuple(inputs))
        return replace(self, **dict(zip(self.__match_args__, inputs, strict=False)))


def walk(plan: Plan) -> list[Plan]:
    """Each distinct step of `plan`, after its inputs."""
    return post_order(plan, lambda step: step.inputs)


def fold(plan: Plan, visit: Callable[[Plan, list[T]], T]) -> T:
    """Call `visit(step, the results of its inputs)` from the sources up."""
    return fold_nodes(walk(plan), lambda step: step.inputs, visit)


class Scan(Plan):
    """An opened table. The curator checks these claims against what it opened."""

    name: str
    columns: Schema
    protects: Kind
    rows_per_unit: int = 1
    unique: tuple[str, ...] = ()
    """The columns that a Via refers to, in which no value repeats. The optimizer reads this, and so does a
    server's model of time. No analyst can claim it there, since a table is sent as its name alone."""
    periods: Periods | None = None
    """Those of the budget, for a private table."""
    time: str | None = None
    """The column that puts each row in a period."""

    @cached_property
    def schema(self) -> Schema:
        return self.columns

    @cached_property
    def kind(self) -> Kind:
        return self.protects


class During(Plan):
    """The rows of an opened table whose time is in one of some periods. A row with no time is in none."""

    source: Scan
    spans: Spans
    row_wise = True

    @cached_property
    def schema(self) -> Schema:
        if type(self.source) is not Scan or not (self.source.periods and self.source.time):
            raise QueryError("Only an opened table with a time column can be restricted to periods. Use where.")
        ends = [whole(end, "A period", least=0, most=MAX_PERIODS) for span in self.spans for end in span]
        if ends != sorted(set(ends)):
            raise QueryError("Runs of periods must be in order, and apart.")
        return self.source.schema

    @cached_property
    def numbers(self) -> frozenset[int]:
        return frozenset(number for first, stop in self.spans for number in range(first, stop))

    @cached_property
    def condition(self) -> Expr:
        return cast(Periods, self.source.periods).condition(str(self.source.time), self.numbers)

    @cached_property
    def bound(self) -> Bound:
        return bind_condition(self.condition, self.source.schema)

    @cached_property
    def steps(self) -> int:
        """It is free, so that a budget with periods allows the same plans as any other."""
        return 1


class Filter(Plan):
    source: Plan
    condition: Expr
    row_wise = True

    @cached_property
    def bound(self) -> Bound:
        return bind_condition(self.condition, self.source.schema)

    @cached_property
    def schema(self) -> Schema:
        return narrow(self.source.schema, self.bound)

    @cached_property
    def steps(self) -> int:
        """The first filter after another step is free, so that moving filters takes no plan past the limit."""
        return self.source.steps + isinstance(self.source, Filter)


class Project(Plan):
    source: Plan
    listed: tuple[tuple[str, Expr], ...]
    extends: bool = False
    """Whether the source's other columns stay. A long chain of such steps need not list them all again."""
    row_wise = True

    @cached_property
    def outputs(self) -> tuple[tuple[str, Expr], ...]:
        return tuple((name, self.value(name)) for name in self.schema.names) if self.extends else self.listed

    @cached_property
    def _listed(self) -> dict[str, Expr]:
        return dict(self.listed)

    def value(self, name: str) -> Expr:
        """Of one of its columns, in terms of the source's."""
        return self._listed.get(name) or Column(name)

    @cached_property
    def schema(self) -> Schema:
        made = Schema(tuple(field_of(name, value, self.source.schema) for name, value in self.listed))
        return self.source.schema | made if self.extends else made


class Explode(Plan):
    """A row for each of the first `max_rows` items of a list, which takes the list's place."""

    source: Plan
    column: str
    max_rows: int
    row_wise = True

    @cached_property
    def schema(self) -> Schema:
        whole(self.max_rows, "max_rows")
        lists = self.source.schema[self.column]
        if not pa.types.is_list(lists.type):
            raise QueryError(f"select_many needs a column of lists, and {self.column!r} is {lists.type}.")
        items = Field(lists.name, lists.type.value_type, bounds=lists.bounds, keys=lists.keys)
        return Schema(tuple(items if field is lists else field for field in self.source.schema))


class Distinct(Plan):
    source: Plan


class Group(Plan):
    """A row of exact aggregates for each key that occurs. With no keys and no people, always one row."""

    source: Plan
    keys: tuple[str, ...]
    aggregates: tuple[tuple[str, Agg], ...]

    @cached_property
    def schema(self) -> Schema:
        rows = self.source.schema
        if any(len(agg.reads) > 1 for _, agg in self.aggregates):
            raise QueryError("An exact aggregate reads one value. Make this step with group_by.")
        keys = (comparable(rows[name], "a group's key") for name in self.keys)
        return Schema((*keys, *(agg.field(check_name(name), rows) for name, agg in self.aggregates)))


class Order(Node):
    value: Expr
    descending: bool = False
    nulls_first: bool = False


class Limit(Plan):
    """Splits the rows of each key of `per` after the first `count`. A salted hash of the whole row breaks ties."""

    source: Plan
    count: int
    order_by: tuple[Order, ...] = ()
    per: tuple[Expr, ...] = ()

    @cached_property
    def schema(self) -> Schema:
        whole(self.count, "The number of rows", least=0, most=2**62)
        for value in (*self.per, *(order.value for order in self.order_by)):
            comparable(bind(value, self.source.schema).field, "an order or a key")
        for order in (
            self.order_by if self.source.kind is not Kind.PUBLIC else ()
        ):  # answers are sorted only to be shown
            bind(order.value, self.source.schema).field.check_order()
        return self.source.schema


class Take(Limit):
    """The first rows."""


class Skip(Limit):
    """The other rows."""


class Truncation(Plan):
    """At most `count` rows of each person, chosen as by `Take`, as a table of rows."""

    source: Plan
    count: int

    @cached_property
    def kind(self) -> Kind:
        whole(self.count, "limit_rows")
        if self.source.kind is not Kind.PEOPLE:
            raise QueryError("limit_rows is for a table with a unit. This one's stability already bounds each person.")
        return Kind.ROWS

    @cached_property
    def schema(self) -> Schema:
        return Schema(tuple(replace(field, origin=None, identifies=False) for field in self.source.schema))


class Concat(Plan):
    sources: tuple[Plan, ...]

    @cached_property
    def inputs(self) -> tuple[Plan, ...]:
        return self.sources

    @cached_property
    def schema(self) -> Schema:
        distinct = tuple(dict.fromkeys(self.sources))
        _check_alike(distinct)
        columns = zip(*(source.schema for source in distinct), strict=True)
        return Schema(tuple(reduce(merge, fields) for fields in columns))


class SetOperation(Plan):
    """The distinct rows of `left` that are, or are not, in `right`. Null equals null."""

    left: Plan
    right: Plan

    @cached_property
    def schema(self) -> Schema:
        _check_alike(self.inputs)
        return self.left.schema


class Intersect(SetOperation):
    pass


class Except(SetOperation):
    pass


class Join(Plan):
    """Pairs rows whose keys are equal and not null, and that pass `condition`. The sides share no column name."""

    left: Plan
    right: Plan
    left_keys: tuple[Expr, ...]
    right_keys: tuple[Expr, ...]
    how: str = "inner"
    """Or "left"; or "semi" and "anti", the rows of `left` with and without a match."""
    condition: Expr | None = None
    matches: int | None = None
    """Between a table of rows and a public one: a key that more public rows have than this matches nothing."""

    @property
    def pairs_people(self) -> bool:
        """Whether it pairs a person's rows with their other rows. Where a key has over MAX_MATCHES of their rows on
        both sides, the right side keeps that many."""
        both = self.left.kind is self.right.kind is Kind.PEOPLE
        return both and (self.how in ("inner", "left") or self.condition is not None)

    @cached_property
    def kind(self) -> Kind:
        kinds = {self.left.kind, self.right.kind}
        if self.matches is not None:
            whole(self.matches, "A join's matches", most=2**62)
            if kinds != {Kind.ROWS, Kind.PUBLIC}:  # on a private side, some rows would decide about others
                raise QueryError("Only a join of a table of rows with a public one states matches. Use max_matches.")
        if Kind.PEOPLE not in kinds:
            return Kind.ROWS if Kind.ROWS in kinds else Kind.PUBLIC
        if Kind.ROWS in kinds:
            raise QueryError(f"A table with a unit cannot be joined with a private one without. {MIXES_PEOPLE}")
        if self.left.kind is Kind.PUBLIC and self.how != "inner":
            raise QueryError(f"This join keeps or drops public rows according to everybody's rows. {MIXES_PEOPLE}")
        return Kind.PEOPLE

    @cached_property
    def schema(self) -> Schema:
        left, right = self.left.schema, self.right.schema
        if self.how not in ("inner", "left", "semi", "anti"):
            raise QueryError(f"There is no {self.how!r} join. Use inner, left, right, full, semi or anti.")
        types = [
            [comparable(bind(key, schema).field, "a join's key").type for key in keys]
            for keys, schema in ((self.left_keys, left), (self.right_keys, right))
        ]
        if types[0] != types[1]:
            raise QueryError("The keys of a join must pair up, with equal types. Cast one side.")
        both = Schema(left.fields + right.fields)
        if self.condition is not None:
            bind_condition(self.condition, both)
        if self.how == "left":
            return Schema((*left, *(replace(with_nulls(field), identifies=False) for field in right)))
        return both if self.how == "inner" else left


class Partition(Plan):
    """The rows whose `key` is among `keys`. With `max_parts`, each person keeps that many keys, by a salted hash."""

    source: Plan
    key: Expr
    keys: pa.Array
    max_parts: int | None
    nonce: str
    """Makes each partition a new node of the ledger."""

    @property
    def row_wise(self) -> bool:  # type: ignore[override]
        return self.max_parts is None

    @cached_property
    def schema(self) -> Schema:
        if self.max_parts is not None:
            whole(self.max_parts, "max_parts")
            if self.source.kind is not Kind.PEOPLE:
                raise QueryError("max_parts is for a table with a unit. Here each row is in one part: leave it out.")
        check_keys(self.keys, bind(self.key, self.source.schema).field)
        return self.source.schema


class Part(Plan):
    """The rows of a partition whose key is `keys[index]`."""

    source: Partition
    index: int
    row_wise = True

    @cached_property
    def schema(self) -> Schema:
        whole(self.index, "A part's index", least=0, most=len(self.source.keys) - 1)
        key = self.source.key
        if not isinstance(key, Column):
            return self.source.schema
        own = self.source.keys.take([self.index])
        return Schema(
            tuple(
                replace(f, keys=own, implied=True, nullable=own.null_count > 0) if f.name == key.name else f
                for f in self.source.schema
            )
        )


class Allocation(Plan):
    """The same rows, under a cap of their own."""

    source: Plan
    epsilon: Fraction
    delta: Fraction
    rho: Fraction
    nonce: str
    row_wise = True

    @cached_property
    def schema(self) -> Schema:
        if min(self.epsilon, self.delta, self.rho) < 0 or self.delta > 1 or bool(self.epsilon) == bool(self.rho):
            raise QueryError("A cap is an ε or a ρ above 0, and a δ from 0 to 1. Make it with allocate.")
        return self.source.schema


def field_of(name: str, value: Expr, schema: Schema) -> Field:
    """The column that `value` makes."""
    check_name(name)
    field = schema[value.name] if isinstance(value, Column) else bind(value, schema).field
    return field if field.name == name else replace(field, name=name)


def key_field(name: str, value: Expr, schema: Schema) -> Field:
    """As `field_of`, to group by. A column of booleans has its keys, as a condition has."""
    field = field_of(name, value, schema)
    return Facts.of(field).completed().onto(field) if field.keys is None and field.type == BOOL else field


def check_name(name: str) -> str:
    """The engine's hidden columns, the person among them, have a NUL in their names. No step may make one."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise QueryError(f"A column's name must be some text, not {name!r}.")
    if name.encode(errors="replace").decode() != name:
        raise QueryError(f"The name {name!r} has bytes that are not UTF-8. Type it again, or save its file as UTF-8.")
    return name


def comparable(field: Field, what: str) -> Field:
    if pa.types.is_nested(field.type):
        raise QueryError(f"A value of type {field.type} cannot be {what}. Use select_many to get its items.")
    return field


def check_keys(keys: pa.Array, field: Field) -> None:
    if keys.type != comparable(field, "a key").type:
        raise QueryError(f"The keys are {keys.type}, and the column is {field.type}. Give keys of the column's type.")


def _check_alike(plans: tuple[Plan, ...]) -> None:
    if len({tuple((field.name, field.type) for field in plan.schema) for plan in plans}) != 1:
        raise QueryError("These tables need the same columns, with the same types. Use select to line them up.")
