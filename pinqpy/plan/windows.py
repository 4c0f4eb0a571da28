"""Window functions: a value for each row, from the rows around it in its partition."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind, with_nulls
from pinqpy.expressions.node import Node
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types import INT
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import whole
from pinqpy.plan.tables import Kind, Order, Plan, check_name, comparable

FRAMED = ("count", "sum", "average", "min", "max")
"""The aggregates that take any frame. The others need the whole partition."""


class Frame(Node):
    """The rows from `start` to `end`, both included. None is the partition's edge.

    In "rows" or "groups" of ties, an end is a distance from the row's own, negative if before it. In a "range" it is
    a value of the one order.
    """

    unit: str = "rows"
    start: int | Expr | None = None
    end: int | Expr | None = None

    def __post_init__(self) -> None:
        for end in self.ends:
            if self.unit in ("rows", "groups"):
                whole(end, "The end of a frame", least=-(2**40), most=2**40)
            elif self.unit != "range" or not isinstance(end, Expr):
                raise QueryError("A frame is a number of rows or groups, or a range of values.")
        super().__post_init__()

    @property
    def ends(self) -> list[int | Expr]:
        return [end for end in (self.start, self.end) if end is not None]

    @property
    def holds_own_row(self) -> bool:
        start, end = self.start or 0, self.end or 0
        return isinstance(start, int) and isinstance(end, int) and start <= 0 <= end


class WindowCall(Node):
    frame: Frame

    def field(self, name: str, schema: Schema) -> Field:
        raise QueryError(f"{type(self).__name__} is no window function.")

    @property
    def argument(self) -> Expr | None:
        return None

    @property
    def reads(self) -> list[Expr]:
        return [part for part in (self.argument, *self.frame.ends) if isinstance(part, Expr)]

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> Self:
        start, end = (rewrite(end) if isinstance(end, Expr) else end for end in (self.frame.start, self.frame.end))
        return replace(self, frame=Frame(self.frame.unit, start, end))


class Framed(WindowCall):
    """An aggregate of the frame."""

    agg: Agg

    def field(self, name: str, schema: Schema) -> Field:
        if len(self.agg.reads) > 1:
            raise QueryError("A window's aggregate reads one value. Make this step with sql.")
        if self.frame.ends and self.agg.function not in FRAMED:
            raise QueryError(
                f"{self.agg} takes a whole partition: leave out ORDER BY and the frame. "
                "Counts, sums, averages, minima and maxima take any frame."
            )
        field = self.agg.field(name, schema)
        if self.agg.value is None and self.frame.holds_own_row:
            return replace(field, bounds=(1, None), enforced=(1, None))
        return field

    @property
    def argument(self) -> Expr | None:
        return self.agg.value

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> Self:
        agg = replace(self.agg, value=self.argument and rewrite(self.argument))
        return replace(super().rewritten(rewrite), agg=agg)


class Nth(WindowCall):
    """The value at a `position` of the frame: 1 is the first, and −1 the last."""

    value: Expr
    position: int
    skips_nulls: bool = False

    def field(self, name: str, schema: Schema) -> Field:
        if not whole(self.position, "A position in a frame", least=-(2**40), most=2**40):
            raise QueryError("Positions in a frame start at 1.")
        value = comparable(bind(self.value, schema).field, "a window's value")
        return replace(with_nulls(value), name=name, origin=None, identifies=False)

    @property
    def argument(self) -> Expr:
        return self.value

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> Self:
        return replace(super().rewritten(rewrite), value=rewrite(self.value))


class DenseRank(WindowCall):
    """The place of the row's group of ties, from 1."""

    def field(self, name: str, schema: Schema) -> Field:
        return Field(name, INT, nullable=False, bounds=(1, None), enforced=(1, None))


class Window(Plan):
    """The source's rows, with a column for each call. A salted hash of the whole row breaks ties.

    In a table of people the person is part of every partition. A table of rows has no windows: one new row could
    change all the others.
    """

    source: Plan
    per: tuple[Expr, ...]
    order_by: tuple[Order, ...]
    calls: tuple[tuple[str, WindowCall], ...]

    @cached_property
    def kind(self) -> Kind:
        if self.source.kind is Kind.ROWS:
            raise QueryError(
                "A window over private rows must stay within a person, and this table has no unit. Open it with "
                "unit=, and partition by that column. Or aggregate first: a window over noisy answers is free."
            )
        return self.source.kind

    @cached_property
    def schema(self) -> Schema:
        rows = self.source.schema
        for value in (*self.per, *(order.value for order in self.order_by)):
            comparable(bind(value, rows).field, "an order or a key")
        for order in self.order_by:
            bind(order.value, rows).field.check_order()
        for end in (end for _, call in self.calls for end in call.frame.ends if isinstance(end, Expr)):
            if [bind(order.value, rows).type for order in self.order_by] != [kind := bind(end, rows).type]:
                raise QueryError("A RANGE needs one ORDER BY, and distances that keep its type. Cast one of them.")
            if not pa.types.is_primitive(kind):  # how text is stored depends on the rows, and may differ between them
                raise QueryError("A RANGE with a distance needs numbers, dates or times. Count ROWS or GROUPS instead.")
        return Schema((*rows, *(call.field(check_name(name), rows) for name, call in self.calls)))
