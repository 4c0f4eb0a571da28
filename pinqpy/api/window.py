"""Functions for `group_by(...).window(...)`, which also takes the aggregates of `agg`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinqpy.api.agg import Aggregation
from pinqpy.api.expr import to_expr
from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Schema
from pinqpy.plan import windows as w
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import whole

__all__ = ["dense_rank", "first", "lag", "last", "lead", "row_number"]


@dataclass(frozen=True, eq=False)
class Picked:
    """The value of another row."""

    value: object
    frame: w.Frame
    position: int


def row_number() -> w.WindowCall:
    """From 1. Ties fall in a secret order that is the same in every query."""
    return w.Framed(w.Frame("rows", None, 0), Agg("count"))


def dense_rank() -> w.WindowCall:
    """From 1, and the same for ties."""
    return w.DenseRank(w.Frame())


def lag(value: object, rows: int = 1) -> Picked:
    """So many rows earlier, or null."""
    return Picked(value, w.Frame("rows", None, -1), -whole(rows, "rows"))


def lead(value: object, rows: int = 1) -> Picked:
    return Picked(value, w.Frame("rows", 1, None), whole(rows, "rows"))


def first(value: object) -> Picked:
    """Of the whole group."""
    return Picked(value, w.Frame(), 1)


def last(value: object) -> Picked:
    return Picked(value, w.Frame(), -1)


def calls(
    schema: Schema, named: Mapping[str, object], rows: Sequence[int | None] | None, ordered: bool
) -> list[tuple[str, w.WindowCall]]:
    if not named or not (rows is None or (isinstance(rows, tuple | list) and len(rows) == 2)):
        raise QueryError('Name what to work out, as in window(order_by="day", rows=(-2, 0), spent=agg.sum("price")).')
    frame = w.Frame("rows", *rows) if rows else w.Frame("groups", None, 0) if ordered else w.Frame()

    def resolved(name: str, item: object) -> w.WindowCall:
        match item:
            case Aggregation():
                return w.Framed(frame, item.resolve(schema))
            case Picked():
                return w.Nth(item.frame, to_expr(item.value, schema), item.position)
            case w.WindowCall():
                return item
        raise QueryError(f"{name}= is neither a function of pinqpy.window nor an aggregate of pinqpy.agg.")

    return [(name, resolved(name, item)) for name, item in named.items()]
