"""The steps of a plan that look at several rows at once.

Privacy rests on three things that all of them keep. In a table of people they compare only rows of one person. Their
results depend on no order, chunking, thread or code. And no group's result depends on another group's rows.
"""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from pinqpy.engine.operators.cutting import cut, limit_parts
from pinqpy.engine.operators.grouping import distinct, group, set_operation
from pinqpy.engine.operators.joins import join
from pinqpy.engine.operators.keys import key_counts
from pinqpy.engine.operators.memory import remembered
from pinqpy.engine.slices import Stream
from pinqpy.plan.tables import Distinct, Group, Join, Limit, Partition, Plan, SetOperation, Take, Truncation

if TYPE_CHECKING:
    from pinqpy.engine.streams import Streams

__all__ = ["key_counts", "stream"]

_feeds_operator = ContextVar("feeds_operator", default=False)


def stream(plan: Plan, columns: set[str], streams: "Streams") -> Stream:
    token = _feeds_operator.set(True)
    try:
        rows = _run(plan, columns, streams)
    finally:
        _feeds_operator.reset(token)
    # A join works as it is read, and every round of a query reads the outermost one.
    return remembered(rows) if isinstance(plan, Join) and not _feeds_operator.get() else rows


def _run(plan: Plan, columns: set[str], streams: "Streams") -> Stream:
    match plan:
        case Distinct():
            return distinct(plan, columns, streams)
        case Group():
            return group(plan, columns, streams)
        case SetOperation():
            return set_operation(plan, columns, streams)
        case Join():
            return join(plan, columns, streams)
        case Limit():
            return cut(plan, columns, streams)
        case Truncation(source, count):
            return cut(Take(source, count), columns, streams)
        case Partition(max_parts=int(count)):
            return limit_parts(plan, count, columns, streams)
    raise TypeError(f"{type(plan).__name__} is not an operator.")
