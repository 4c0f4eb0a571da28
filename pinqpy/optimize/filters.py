"""Moves filters toward the sources, and turns the equalities among them into keys of joins.

It reads the plan alone, never a private size. Columns need no pruning, since each step reads only those that it uses.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache

from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import (
    Call,
    Column,
    Expr,
    branches_of,
    columns_of,
    conjoin,
    conjuncts,
    substitute,
)
from pinqpy.optimize.joins import Joins, pairs_of, reads
from pinqpy.plan import tables as t
from pinqpy.plan.build import columns, select
from pinqpy.plan.windows import Window

BOUNDARIES = (t.Partition, t.Allocation, t.Limit, t.Truncation, Window)
"""Nothing moves through these steps, and their inputs are left alone."""

_REACH = 64
"""The most row-wise steps that a condition moves past, which keeps the work linear."""
_DEPTH = 16
"""How deep substitution may make a condition."""


def rewrite(plan: t.Plan, joins: Joins, conditions: Iterable[Expr] = ()) -> t.Plan:
    """The rows of `plan` that pass `conditions`."""
    above: list[tuple[t.Plan, list[Expr]]] = []
    staying: list[Expr]
    moving = list(conditions)
    while plan.row_wise and plan.nesting and not isinstance(plan, BOUNDARIES):
        if isinstance(plan, t.Filter):
            staying, moving = [], [*conjuncts(plan.condition), *moving]
        elif isinstance(plan, t.Project):
            staying, moving = through(plan, moving)
        else:
            staying, moving = moving, []
        above.append((plan, staying))
        plan = plan.inputs[0]
        if len(above) % _REACH == 0 and moving:
            above.append((t.Filter(plan, conjoin(moving)), moving))
            moving = []
    plan = _operator(plan, joins, moving)
    for step, staying in reversed(above):
        plan = _filter(plan if isinstance(step, t.Filter) else step.over([plan]), staying)
    return plan


def through(project: t.Project, conditions: list[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The conditions that stay above a projection, and the others as they read below it."""
    staying, moving = [], []
    varies = cache(lambda value: _varies(value, project.source))
    for condition in conditions:
        outputs = {name: project.value(name) for name in columns_of(condition)}
        values = outputs.values()
        growth = max((getattr(value, "depth", 0) for value in values), default=0)
        if not all(map(varies, values)) or (growth and growth + getattr(condition, "depth", 0) > _DEPTH):
            staying.append(condition)
        else:
            moving.append(substitute(condition, outputs))
    return staying, moving


def _varies(value: Expr, plan: t.Plan) -> bool:
    """Whether it is no constant, even once folded. A constant means something else than a column that holds it.

    It adds as a decimal, is rounded beside 32-bit floats, and as text or null takes the type that its place asks for.
    """
    return isinstance(value, Column) or not bind(value, plan.schema).steps[-1].is_constant


def _operator(plan: t.Plan, joins: Joins, conditions: list[Expr]) -> t.Plan:
    match plan:
        case t.Concat() | t.Group() | t.Distinct() | t.SetOperation():
            names = plan.keys if isinstance(plan, t.Group) else plan.schema.names
            # A constant is rounded beside 32-bit floats, so the column must have one width in all the inputs.
            alike = [name for name in names if len({side.schema[name].single for side in plan.inputs}) == 1]
            moving, staying = _within(conditions, alike)
            return _filter(plan.over([rewrite(source, joins, moving) for source in plan.inputs]), staying)
        case t.Join() if joins.may_truncate(plan):
            plan = plan.over([rewrite(side, joins) for side in plan.inputs])
            if conditions and plan.how == "inner":  # its own condition is tested after the truncation
                return replace(plan, condition=conjoin([*_conditions_of(plan), *conditions]))
            return _filter(plan, conditions)
        case t.Join(how="inner"):
            return select(_inner(plan, joins, conditions), columns(plan.schema.names))
        case t.Join(left, right):
            to_left, staying = _within(conditions, left.schema.names)
            to_right, matching = _within(_conditions_of(plan), right.schema.names)
            left, right = rewrite(left, joins, to_left), rewrite(right, joins, to_right)
            plan = replace(plan, left=left, right=right, condition=conjoin(matching) if matching else None)
            return _filter(joins.counted(plan), staying)
    return _filter(plan, conditions)


def _inner(plan: t.Plan, joins: Joins, conditions: list[Expr]) -> t.Plan:
    """Like `rewrite`, but the columns of inner joins may come out in another order."""
    if not isinstance(plan, t.Join) or plan.how != "inner" or joins.may_truncate(plan):
        return rewrite(plan, joins, conditions)
    conditions = [part for condition in (*_conditions_of(plan), *conditions) for part in _factors(condition)]
    to_left, conditions = _within(conditions, plan.left.schema.names)
    to_right, conditions = _within(conditions, plan.right.schema.names)
    pairs, staying = pairs_of(plan), []
    for condition in conditions:
        if pair := _as_keys(condition, plan):
            pairs.append(pair)
        else:
            staying.append(condition)
            to_left += implied(condition, plan.left.schema.names)
            to_right += implied(condition, plan.right.schema.names)
    return _filter(joins.inner(_inner(plan.left, joins, to_left), _inner(plan.right, joins, to_right), pairs), staying)


def _as_keys(condition: Expr, join: t.Join) -> tuple[Expr, Expr] | None:
    if isinstance(condition, Call) and condition.function == "eq":
        for own, theirs in condition.args, condition.args[::-1]:
            sides = (own, join.left), (theirs, join.right)
            if all(reads(key, side.schema.names) and _varies(key, side) for key, side in sides):
                return (own, theirs) if len({bind(key, side.schema).type for key, side in sides}) == 1 else None
    return None


def _either(branches: list[list[Expr]]) -> list[Expr]:
    """The OR of ANDs, or nothing if it is always true."""
    options = tuple(dict.fromkeys(map(conjoin, branches)))
    return [] if not all(branches) else [Call("or", options)] if len(options) > 1 else conjuncts(options[0])


def _factors(condition: Expr) -> list[Expr]:
    """(a AND b) OR (a AND c) is a, and b OR c."""
    branches = branches_of(condition)
    common = set(branches[0]).intersection(*branches[1:])
    rest = _either([[part for part in branch if part not in common] for branch in branches]) if common else [condition]
    return [*(part for part in branches[0] if part in common), *rest]


def implied(condition: Expr, names: Collection[str]) -> list[Expr]:
    """What an OR of ANDs asks of the named columns alone."""
    return _either([_within(branch, names)[0] for branch in branches_of(condition)])


def _within(conditions: Iterable[Expr], names: Collection[str]) -> tuple[list[Expr], list[Expr]]:
    """The conditions that read only the named columns, and the rest."""
    inside: list[Expr] = []
    outside: list[Expr] = []
    for condition in conditions:
        (inside if reads(condition, names) else outside).append(condition)
    return inside, outside


def _conditions_of(join: t.Join) -> list[Expr]:
    return [] if join.condition is None else conjuncts(join.condition)


def _filter(plan: t.Plan, conditions: list[Expr]) -> t.Plan:
    if conditions and isinstance(plan, t.Filter):
        conditions, plan = [*conjuncts(plan.condition), *conditions], plan.source
    return t.Filter(plan, conjoin(dict.fromkeys(conditions))) if conditions else plan
