"""Plans and queries in words, for the history and for explanations."""

from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from functools import singledispatch
from typing import cast

from pinqpy.expressions.schema import UNIT
from pinqpy.expressions.tree import Column, conjuncts
from pinqpy.plan import tables as t
from pinqpy.plan.periods import TIMELESS, Periods, spans_of
from pinqpy.plan.queries import AboveThreshold, Aggregate, FindBounds, Query, Select, Top
from pinqpy.plan.windows import Window
from pinqpy.storage.units import PrivacyUnit

_LONGEST = 2_000
_RUNS_SHOWN = 5


def describe_step(step: t.Plan) -> str:
    """One step, without its inputs."""
    match step:
        case t.Scan():
            return step.name
        case t.During():
            return f"pays for {describe_periods(cast(Periods, step.source.periods), step.numbers)}"
        case t.Filter():
            return f"where {step.condition}"
        case t.Project():
            return f"{'with' if step.extends else 'select'} {_named(step.listed)}"
        case t.Explode():
            return f"select_many {step.column}, up to {step.max_rows:,}"
        case t.Group():
            return f"group by {_list(step.keys) or 'nothing'}: {_named(step.aggregates)}"
        case t.Limit():
            order = _list(f"{order.value}{' descending' * order.descending}" for order in step.order_by)
            per = _list(step.per)
            return f"{type(step).__name__.lower()} {step.count:,}{per and f' for each {per}'}{order and f' by {order}'}"
        case Window():
            return f"window by {_list(step.per) or 'nothing'}: {_list(name for name, _ in step.calls)}"
        case t.Truncation():
            return f"limit_rows {step.count:,}"
        case t.Join():
            keys = _list(f"{left} = {right}" for left, right in zip(step.left_keys, step.right_keys, strict=True))
            return f"{step.how} join{keys and f' on {keys}'}"
        case t.Partition():
            return f"partition by {step.key}" + (f", {step.max_parts:,} parts a person" if step.max_parts else "")
        case t.Part():
            return f"part {step.source.keys[step.index].as_py()!r}"
        case t.Allocation():
            return "allocate"
    return type(step).__name__.lower()


def dropped_rows(plans: Iterable[t.Plan]) -> tuple[str, ...]:
    """A note for each bound in `plans` that leaves rows out, since no interval allows for those."""
    notes: dict[str, None] = {}
    for step in (step for plan in plans for step in t.walk(plan)):
        match step:
            case t.Truncation(count=count):
                notes[f"limit_rows keeps {_some(count, 'row')} of each person, and drops their others"] = None
            case t.Partition(max_parts=int(count)) if t.field_of("key", step.key, step.source.schema).origin != UNIT:
                notes[f"max_parts keeps each person in {_some(count, 'part')}, and drops their rows in others"] = None
            case t.Join(left, right, left_keys, right_keys):
                for side, keys in (left, left_keys), (right, right_keys):
                    if isinstance(side, t.Take) and side.per == keys and not side.order_by:
                        notes[f"max_matches keeps {_some(side.count, 'row')} of each key, and drops the others"] = None
    return tuple(f"{note}: answers and intervals are for the rows that remain." for note in notes)


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_plan(plan: t.Plan) -> str:
    def visit(step: t.Plan, inputs: list[str]) -> str:
        before = f"({'), ('.join(inputs)})" if len(inputs) > 1 else "".join(inputs)
        return _shorten(f"{before} | {describe_step(step)}" if before else describe_step(step))

    return t.fold(plan, visit)


def describe(query: Query) -> str:
    return _shorten(f"{_list(map(describe_plan, query.sources))} | {question(query)}")


@singledispatch
def question(query: Query) -> str:
    """What a query asks of its tables."""
    match query:
        case Aggregate():
            keys = _named((key.name, key.value) for key in query.keys)
            return f"{_named(query.aggregates) or 'keys'}{keys and f' by {keys}'}"
        case Top():
            return f"top {query.count:,} of {question(query.aggregate)}"
        case Select():
            return f"select among {len(query.scores):,} candidates"
        case AboveThreshold():
            return f"first of {len(query.scores.values):,} scores to reach {query.threshold}"
        case FindBounds():
            return f"bounds of {query.value}"
    return type(query).__name__.lower()


def privacy_unit(scans: Iterable[t.Scan]) -> str:
    """What a person is in these tables."""

    def unit(scan: t.Scan) -> int | str | None:
        if scan.protects is t.Kind.ROWS:
            return scan.rows_per_unit
        return next((field.name for field in scan.schema if field.origin == UNIT), None)

    return describe_units({scan.name: unit(scan) for scan in scans if scan.protects is not t.Kind.PUBLIC})


def describe_units(units: Mapping[str, int | str | None]) -> str:
    """By table: a person's most rows, the column that names them, or None where rows refer to another table's."""
    tables: dict[str, list[str]] = {}
    for name, unit in units.items():
        if isinstance(unit, int):
            rows = "one row" if unit == 1 else f"up to {unit:,} rows"
        else:
            rows = "the rows that refer to theirs" if unit is None else f"all rows with one value of {unit!r}"
        tables.setdefault(rows, []).append(name)
    if len(units) == 1:
        return _list(tables)
    return "; ".join(f"{rows} in {_list(names)}" for rows, names in tables.items())


def describe_periods(periods: Periods, numbers: Collection[int]) -> str:
    """By their first and last days. Of many runs, it has the latest."""
    spans = spans_of(number for number in numbers if number != TIMELESS)
    ends = ((periods.start(first), periods.start(stop) - timedelta(1)) for first, stop in spans[-_RUNS_SHOWN:])
    parts = [str(first) if first == last else f"{first} to {last}" for first, last in ends]
    if earlier := sum(stop - first for first, stop in spans[:-_RUNS_SHOWN]):
        parts.append(_some(earlier, f"earlier {periods.length}"))
    return _list(parts + ["the tables with no time column"] * (TIMELESS in numbers)) or "no period"


def spent_periods(units: Mapping[str, PrivacyUnit], fits: Mapping[int, bool], in_part: bool) -> str:
    """For a refusal: which of a query's periods cannot pay, and how to leave them out."""
    short = {number for number, enough in fits.items() if not enough}
    periods = cast(Periods, Periods.among(units))
    sentences = [f"Too little is left for {describe_periods(periods, short)}."]
    spans = spans_of(fits.keys() - short - {TIMELESS})
    if spans and short != {TIMELESS}:
        times = sorted({unit.time for unit in units.values() if unit.time})
        filters = (periods.condition(time, range(*spans[-1])) for time in times)
        shown = ", or ".join(" AND ".join(map(str, conjuncts(one))) for one in filters)
        place = "the partition" if in_part else "any window, limit or group"
        sentences.append(f"With this filter before {place}, it would fit: {shown}.")
    if TIMELESS in short and any(unit.column for unit in units.values()):
        sentences.append("Those tables pay nothing in an inner join, on the unit, to a table that has a time column.")
    return " ".join(sentences)


def _named(pairs: Iterable[tuple[str, object]]) -> str:
    return _list(
        name if isinstance(value, Column) and value.name == name else f"{name} = {value}" for name, value in pairs
    )


def _list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} … {text[-_LONGEST // 2 :]}"
