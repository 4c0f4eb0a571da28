"""An aggregate that is grouped by period, as one aggregate for each period.

A person is then bounded within each period, so that its answer stands by itself, whatever is asked about others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.estimate.answers import Answer, Columns, Estimate
from pinqpy.estimate.derived import Stacked
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Expr, Literal, columns_of
from pinqpy.expressions.types import DATE, TIMESTAMP
from pinqpy.plan.periods import Periods
from pinqpy.plan.queries import Aggregate, Key
from pinqpy.plan.tables import During, Filter, walk
from pinqpy.reuse.questions import Setting
from pinqpy.strategy.division import with_findings


@dataclass(frozen=True)
class Trend:
    whole: Aggregate
    key: Key
    periods: Periods
    parts: Mapping[int, Aggregate]
    """By the number of the period. They do not have the key."""

    @staticmethod
    def of(query: Aggregate, setting: Setting) -> "Trend | None":
        source = setting.context.settle(query.source)[0]
        tables = [step.source for step in walk(source) if isinstance(step, During)]
        if not query.aggregates or not tables or not (periods := tables[0].periods):
            return None
        rows, times = (
            setting.rows_of(source),
            Schema(tuple({own.time: own.schema[str(own.time)] for own in tables}.values())),
        )
        key = next((key for key in query.keys if _is_period(rows.of_time(key.value), times, periods)), None)
        if key is None:
            return None
        column = query.schema[key.name]
        numbers = {periods.start(number): number for number in sorted(setting.periods_of(source) or ()) if number >= 0}
        listed = _starts(list(numbers), column) if column.keys is None else column.keys.unique()
        parts = {}
        for start, day in zip(listed.to_pylist(), listed.cast(DATE, safe=False).to_pylist(), strict=True):
            if day in numbers:
                parts[numbers[day]] = part = _within(query, key, start)
                if setting.periods_of(setting.context.settle(part.source)[0]) != frozenset([numbers[day]]):
                    return None  # as after a window, a period's groups depend on other periods' rows
        return Trend(query, key, periods, parts) if parts else None

    def joined(self, answers: Mapping[int, Answer]) -> Answer:
        """Period by period."""
        parts = [answers[number] for number in self.parts]
        sizes = [part.to_arrow().num_rows for part in parts]
        starts = _starts(list(map(self.periods.start, self.parts)), self.whole.schema[self.key.name])
        columns: Columns = {}
        for name in self.whole.schema.names:
            if name == self.key.name:
                columns[name] = starts.take(np.repeat(np.arange(len(parts)), sizes))
                continue
            own = [part.columns[name] for part in parts]
            columns[name] = Stacked.of(own) if isinstance(own[0], Estimate) else pa.concat_arrays(own)
        return with_findings(columns, parts)


def _is_period(value: Expr | None, times: Schema, periods: Periods) -> bool:
    """Whether a function of one of these time columns gives the start of its period."""
    if value is None or len(columns_of(value)) != 1:
        return False
    term = bind(value, times).steps[-1]
    while term.function and term.name == "cast" and term.type in (DATE, TIMESTAMP):
        if term.type == DATE and periods.length == "day" and term.args[0].is_column:
            return True
        term = term.args[0]
    if term.is_column:
        return periods.length == "day" and term.type == DATE
    truncates = term.name in ("date_trunc", "datetrunc") and str(term.settings[0]).lower() == periods.length
    return truncates and bind(value, times).type in (DATE, TIMESTAMP)


def _starts(days: list[date], column: Field) -> pa.Array:
    return pa.array(days, DATE).cast(column.type)


def _within(query: Aggregate, key: Key, start: object) -> Aggregate:
    others = [other for other in query.keys if other is not key]
    if not query.crossed and key.listed is not None:
        there = pc.equal(key.listed, pa.scalar(start, key.listed.type))
        others = [replace(other, listed=other.listed and other.listed.filter(there)) for other in others]
    source = Filter(query.source, Call("eq", (key.value, Literal(start))))
    return replace(query, source=source, keys=tuple(others), crossed=query.crossed or not others)
