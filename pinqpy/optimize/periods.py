"""Finds the periods whose rows can bear on a plan's result, and restricts each table to those.

The budget rests on nothing here: a query pays for the restriction that it ends up with, and the engine enforces that.
One that is too narrow gives a wrong answer, and one that is too wide costs more than it need.
"""

from collections.abc import Collection, Iterable
from functools import cache

import numpy as np
import pyarrow as pa

from pinqpy.expressions.bind import Bound, bind
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.facts import number, ranges_of
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.tree import Call, Column, Expr, conjoin, conjuncts, post_order
from pinqpy.expressions.types import BOOL, DATE
from pinqpy.expressions.types.arrays import Mask, truth, wrap
from pinqpy.expressions.types.kinds import DAY, LIMITS
from pinqpy.optimize.filters import implied, through
from pinqpy.optimize.joins import reads
from pinqpy.plan import tables as t
from pinqpy.plan.periods import Periods, spans_of

Conditions = tuple[Expr, ...]
"""Rows that fail one of these do not bear on the result."""

_MOST = 32
"""Conditions that are followed down to a table, which keeps the work linear."""


def restrict(plan: t.Plan, periods: Periods, count: int, only: Collection[int] | None = None) -> t.Plan:
    """`plan`, with each table that has a time column restricted to some of the first `count` periods, among `only`."""
    timed: dict[t.Plan, set[str]] = {}
    for step in t.walk(plan):
        timed[step] = _timed(step, set().union(*(timed[source] for source in step.inputs)))
    dated = {step for step in timed if isinstance(step, t.Scan) and step.time}
    allowed = set(range(count)) if only is None else set(range(count)).intersection(only)

    def about_time(conditions: Iterable[Expr], step: t.Plan) -> Conditions:
        parts = (part for whole in conditions for one in conjuncts(whole) for part in implied(one, timed[step]))
        return tuple(dict.fromkeys(parts))[-_MOST:]

    @cache
    def narrowed(step: t.Plan, conditions: Conditions) -> t.Plan:
        chain = []
        while step.row_wise and not isinstance(step, t.During):
            chain.append(step)
            step, conditions = step.inputs[0], about_time(_beneath(step, conditions)[0], step.inputs[0])
        if isinstance(step, t.During):
            step = _during(step.source, periods, allowed & step.numbers, conditions)
        elif isinstance(step, t.Scan) and step in dated:
            step = _during(step, periods, allowed, conditions)
        elif step.inputs:
            sides = zip(step.inputs, _beneath(step, conditions), strict=True)
            step = step.over([narrowed(side, about_time(own, side)) for side, own in sides])
        for above in reversed(chain):
            step = above.over([step])
        return step

    return narrowed(plan, ()).described(plan.schema) if dated else plan


def _timed(step: t.Plan, beneath: set[str]) -> set[str]:
    """The columns that are worked out from time columns alone."""
    if isinstance(step, t.Scan):
        return {step.time} if step.time else set()
    if not isinstance(step, t.Project):
        return {name for name in beneath if name in step.schema}
    kept = {name for name in beneath if name in step.schema and step.value(name) == Column(name)}
    return kept | {name for name, value in step.listed if reads(value, beneath)}


def _beneath(step: t.Plan, conditions: Conditions) -> list[list[Expr]]:
    """For each input, the conditions that commute with `step`."""
    match step:
        case t.Filter():
            return [[*conditions, step.condition]]
        case t.Project():
            return [through(step, list(conditions))[1]]
        case t.Explode():  # above it, the list's name stands for an item
            return [_on(conditions, set(step.schema.names) - {step.column})]
        case t.Allocation() | t.Distinct() | t.Concat() | t.SetOperation():
            return [list(conditions)] * len(step.inputs)
        case t.Group():
            return [_on(conditions, step.keys)]
        case t.Join():
            own = [] if step.condition is None else [step.condition]
            left = [*conditions, *own] if step.how in ("inner", "semi") else [*conditions]
            right = [*conditions, *own] if step.how == "inner" else own
            return [_on(left, step.left.schema.names), _on(right, step.right.schema.names)]
    # A window or a limit compares a row with those of other times. All parts of a partition must have the same input.
    return [[]] * len(step.inputs)


def _on(conditions: Iterable[Expr], names: Collection[str]) -> list[Expr]:
    return [part for condition in conditions for part in implied(condition, names)]


def _during(
    scan: t.Scan, periods: Periods, numbers: set[int], conditions: Conditions, null_passes: bool = False
) -> t.During:
    if conditions and numbers:
        first = min(numbers)
        starts = np.array([number(periods.start(n)) for n in range(first, max(numbers) + 2)])
        passing = _may_pass(bind(conjoin(conditions), scan.schema), np.arange(starts[0], starts[-1]), null_passes)
        numbers = numbers & set(
            (np.logical_or.reduceat(passing, starts[:-1] - starts[0]).nonzero()[0] + first).tolist()
        )
    return t.During(scan, spans_of(numbers))


def holds_throughout(condition: Expr, during: t.During) -> bool:
    """Whether every time in these periods passes a condition that reads only the time."""
    failing, scan = (Call("not", (condition,)),), during.source
    return bool(scan.periods and not _during(scan, scan.periods, set(during.numbers), failing, null_passes=True).spans)


def on_each_day(value: Bound, days: np.ndarray) -> pa.Array | None:
    """A function of the time alone, on days since 1970. None if it may depend on the time of day."""
    [time] = value.inputs.values()
    readers = [term for term in value.steps if any(arg.is_column for arg in term.args)] or value.steps
    if time.type != DATE and not all(term.name in ("cast", "try_cast") and term.type == DATE for term in readers):
        return None
    return evaluate(value, {time.name: wrap(days * (1 if time.type == DATE else DAY), time.type)}, len(days))


def _may_pass(condition: Bound, days: np.ndarray, null_passes: bool) -> Mask:
    """For each day, whether some time in it may pass a condition that reads only the time."""

    def joined(term: Term) -> tuple[Term, ...]:
        return term.args if term.function and term.name in ("and", "or", "not") else ()

    may_be: dict[Term, tuple[Mask, Mask]] = {}  # true, and false
    for term in post_order(condition.steps[-1], joined):
        true, false = ([may_be[arg][side] for arg in joined(term)] for side in (0, 1))
        if not true:
            may_be[term] = _may_be(Bound(_steps(term), condition.inputs), days, null_passes)
        elif term.name == "not":
            may_be[term] = false[0], true[0]
        elif term.name == "and":
            may_be[term] = np.all(true, axis=0), np.any(false, axis=0)
        else:
            may_be[term] = np.any(true, axis=0), np.all(false, axis=0)
    return may_be[condition.steps[-1]][0]


def _may_be(test: Bound, days: np.ndarray, null_passes: bool) -> tuple[Mask, Mask]:
    """A test of the date is run on each day. One that compares the time of day is judged by the ranges of its sides."""
    last, anything = test.steps[-1], np.ones(len(days), bool)
    if last.type != BOOL or not test.inputs:
        return anything, anything
    if (values := on_each_day(test, days)) is not None:
        return (true := truth(values)) | (truth(values.is_null()) & null_passes), ~true
    [time] = test.inputs.values()
    if last.name not in ("eq", "lt", "le", "gt", "ge") or last.args[0].type not in LIMITS:
        return anything, anything
    if null_passes and not all(arg.is_column or (arg.is_constant and arg.value is not None) for arg in last.args):
        return anything, anything
    sides = last.args[::-1] if last.name in ("gt", "ge") else last.args
    ranges = {time.name: (days * DAY, (days + 1) * DAY - 1)}
    (a_low, a_high), (b_low, b_high) = (ranges_of(_steps(side), ranges) for side in sides)
    # Each is written as a negation, so that an end that is NaN rules nothing out.
    if last.name == "eq":
        return anything & ~np.greater(a_low, b_high) & ~np.less(a_high, b_low), anything
    if last.name in ("lt", "gt"):
        return anything & ~np.greater_equal(a_low, b_high), anything & ~np.less(a_high, b_low)
    return anything & ~np.greater(a_low, b_high), anything & ~np.less_equal(a_high, b_low)


def _steps(term: Term) -> list[Term]:
    return post_order(term, lambda part: part.args)
