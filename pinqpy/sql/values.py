"""VALUES, generate_series and range: public tables that the text spells out."""

from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.types import INT, TIMESTAMP
from pinqpy.expressions.types.constants import as_array
from pinqpy.plan.tables import Plan
from pinqpy.plan.values import Values
from pinqpy.sql.scalar import Scalars
from pinqpy.sql.scope import Scope
from pinqpy.sql.text import Refusal, only

SERIES = ("generate_series", "range")
MAX_SERIES = 1_000_000
ONE_ROW = Values((("(row)", pa.array([1], INT)),))
"""What a SELECT without FROM selects from."""


def read_values(node: exp.Expr) -> Plan:
    reader, rows = Scalars(Scope([])), list[list[Any]]()
    for row in node.expressions:
        only(row, "expressions")
        rows.append([reader.constant(item, "An item of VALUES") for item in row.expressions])
        if not rows[-1] or len(rows[-1]) != len(rows[0]):
            raise Refusal(row, "The rows of VALUES differ in length, or are empty. Give each a value for every column.")
    columns = (as_array(list(column), "A column of VALUES") for column in zip(*rows, strict=True))
    return Values(tuple((f"col{number}", column) for number, column in enumerate(columns)))


def read_series(node: exp.Anonymous) -> Plan:
    """generate_series includes its end, and range does not."""
    only(node, "this", "expressions")
    name, args = (
        node.name.lower(),
        [Scalars(Scope([])).constant(arg, "A series' end or step") for arg in node.expressions],
    )
    closed = name == "generate_series"
    match args:
        case [int()] | [int(), int()] | [int(), int(), int()] if args[2:] != [0]:
            start, stop, step = [0, args[0], 1] if len(args) == 1 else [*args, 1][:3]
            values = pa.array(_steps(start, stop, step, closed), INT)
        case [date() as start, date() as stop, timedelta() | pa.MonthDayNano() as step] if step:
            values = pa.array(_times(np.datetime64(start, "us"), np.datetime64(stop, "us"), step, closed), TIMESTAMP)
        case _:
            raise QueryError(
                f"Write it like {name}(1, 12), or {name}(DATE '2024-01-01', DATE '2024-12-01', INTERVAL 1 MONTH). "
                "The step cannot be 0."
            )
    return Values(((name, values),))


def _steps(start: int, stop: int, step: int, closed: bool) -> Any:
    steps = range(start, stop + closed * (1 if step > 0 else -1), step)
    if steps[MAX_SERIES:]:
        raise QueryError(f"A series has at most {MAX_SERIES:,} values. Take longer steps.")
    return np.fromiter(steps, np.int64, len(steps))


def _times(start: Any, stop: Any, step: Any, closed: bool) -> Any:
    if isinstance(step, timedelta):
        return _steps(int(start.astype(int)), int(stop.astype(int)), step // timedelta.resolution, closed).view(
            "M8[us]"
        )
    if step.days or step.nanoseconds:
        raise QueryError("A series steps by months and years, or else by days and less. Use one kind of step.")
    first, last = (int(end.astype("M8[M]").astype(int)) for end in (start, stop))
    months, day = _steps(first, last, step.months, True).view("M8[M]"), start.astype("M8[D]")
    # Each is a step from the one before, so the 31st becomes the 28th for good.
    last_days = (months + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    days = np.minimum.accumulate(np.minimum(last_days - months, day - day.astype("M8[M]")))
    times = months + days + (start - day)
    return times[(times < stop if step.months > 0 else times > stop) | (closed & (times == stop))]
