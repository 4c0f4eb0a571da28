"""An aggregate that is grouped by period, as one aggregate for each period.

A person is then bounded within each period, so that its answer stands by itself, whatever is asked about others.
Each part is a query of its own, which the gate charges to the one period that it reads. So a person in k periods loses
k times the cost, which is within what those periods have paid (`privacy/accounts.py`).
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Answer, Columns, Estimate
from pinqpy.estimate.rows import Stacked
from pinqpy.expressions.bind import bind
from pinqpy.expressions.facts import number
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal, columns_in, conjoin
from pinqpy.optimize.periods import on_each_day
from pinqpy.plan.periods import Periods
from pinqpy.plan.queries import Aggregate, Key
from pinqpy.plan.tables import During, Filter, walk
from pinqpy.reuse.questions import Setting
from pinqpy.strategy.division import with_findings

Label = dict[Key, Any]
"""The values of the keys that tell a period from the others, such as its year and its month."""


@dataclass(frozen=True)
class Trend:
    whole: Aggregate
    periods: Periods
    labels: Mapping[int, Label]
    parts: Mapping[int, Aggregate]
    """By the number of the period. They do not have the keys of its label."""

    @staticmethod
    def of(query: Aggregate, setting: Setting) -> "Trend | None":
        source = setting.context.settle(query.source)[0]
        tables = [step.source for step in walk(source) if isinstance(step, During)]
        if not query.aggregates or not tables or not (periods := tables[0].periods):
            return None
        times = Schema((rows := setting.rows_of(source)).times)
        timed = {key: value for key in query.keys if (value := rows.of_time(key.value))}
        if len(columns_in(timed.values())) != 1:
            return None
        if not (numbers := sorted(own for own in setting.periods_of(source) or () if own >= 0)):
            return None
        found = {key: each for key, value in timed.items() if (each := _by_period(value, times, periods, numbers))}
        if len(set(zip(*found.values(), strict=True))) < len(numbers):
            return None
        labels = {own: {key: values[at] for key, values in found.items()} for at, own in enumerate(numbers)}
        parts = {}
        for own, places in _listed(query, labels):
            parts[own] = part = _within(query, labels[own], places)
            if setting.periods_of(setting.context.settle(part.source)[0]) != frozenset([own]):
                return None  # as after a window, a period's groups depend on other periods' rows
        return Trend(query, periods, labels, parts) if parts else None

    def joined(self, answers: Mapping[int, Answer]) -> Answer:
        """Period by period."""
        parts = [answers[own] for own in self.parts]
        periods = np.repeat(np.arange(len(parts)), [part.to_arrow().num_rows for part in parts])
        labels = [{key.name: value for key, value in self.labels[own].items()} for own in self.parts]
        columns: Columns = {}
        for column in self.whole.schema:
            if (name := column.name) in labels[0]:
                columns[name] = pa.array([label[name] for label in labels], column.type).take(periods)
                continue
            own = [part.columns[name] for part in parts]
            columns[name] = Stacked.of(own) if isinstance(own[0], Estimate) else pa.concat_arrays(own)
        notes, reasons = self._told([own.notes for own in parts]), self._told([[own.reason] for own in parts])
        return replace(with_findings(columns, parts), notes=tuple(notes), reason=" ".join(reasons) or None)

    def _told(self, texts: Sequence[Sequence[str | None]]) -> Iterator[str]:
        """Of the periods' texts that differ only from their first figure on, the last one's, with its period."""
        alike: dict[str, dict[int, str]] = {}
        for period, own in zip(self.parts, texts, strict=True):
            for text in filter(None, own):
                alike.setdefault(re.split(r"(?:about |under )?\d|nearly all", text)[0], {})[period] = text
        for found in alike.values():
            last = max(found)
            if len(found) == len(self.parts) and len(set(found.values())) == 1:
                yield found[last]
            else:
                others = f", and with other figures {len(found) - 1:,} more" * (len(found) > 1)
                yield f"For the {self.periods.length} from {self.periods.start(last)}{others}: {found[last]}"


def _by_period(value: Expr, times: Schema, periods: Periods, numbers: Sequence[int]) -> list[Any] | None:
    """A function of the time in each of these periods, if it stays the same throughout each, and is never null."""
    days = [np.arange(number(periods.start(own)), number(periods.start(own + 1))) for own in numbers]
    values, lengths = on_each_day(bind(value, times), np.concatenate(days)), list(map(len, days))
    if values is None or values.null_count:
        return None
    firsts = np.cumsum(lengths) - lengths
    return values.take(firsts).to_pylist() if values.equals(values.take(np.repeat(firsts, lengths))) else None


def _listed(query: Aggregate, labels: Mapping[int, Label]) -> list[tuple[int, list[int] | None]]:
    """The periods that the query has keys for, in their order. With a table of keys, each has its rows of that."""
    keys = list(next(iter(labels.values())))
    listed = {key: own.to_pylist() for key in keys if (own := query.schema[key.name].keys) is not None}
    if not query.crossed:
        periods = {tuple(label.values()): own for own, label in labels.items()}
        rows: dict[int | None, list[int]] = {}
        for at, row in enumerate(zip(*listed.values(), strict=True)):
            rows.setdefault(periods.get(row), []).append(at)
        return [(own, places) for own, places in rows.items() if own is not None]
    ranks = {key: {value: at for at, value in enumerate(own)} for key, own in listed.items()}
    found = [own for own, label in labels.items() if all(label[key] in rank for key, rank in ranks.items())]
    if len(ranks) == len(keys):
        found.sort(key=lambda own: [rank[labels[own][key]] for key, rank in ranks.items()])
    return [(own, None) for own in found]


def _within(query: Aggregate, label: Label, places: list[int] | None) -> Aggregate:
    others = [key for key in query.keys if key not in label]
    if places:
        others = [replace(key, listed=key.listed and key.listed.take(places)) for key in others]
    source = Filter(query.source, conjoin([Call("eq", (key.value, Literal(own))) for key, own in label.items()]))
    return replace(query, source=source, keys=tuple(others), crossed=query.crossed or not others)
