"""A quicker plan for the same rows: filters go toward the sources, and selective joins with them.

It reads the plan alone, never a size. It stops at every cut, whose input the cut optimizes by itself, so that nothing
above a cut can change its rows. Columns need no pruning here, since each step asks its inputs only for those it uses.

Privacy rests on the rows being exactly the same. A table is optimized differently in different queries, and a public
one by itself when its keys are counted for a join's stability.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Call, Expr, columns_of, conjoin, conjuncts, post_order, substitute
from pinqpy.plan.build import columns, select
from pinqpy.plan.tables import Concat, Distinct, Filter, Group, Join, Kind, Plan, Project, SetOperation, walk

_REACH = 64
"""The most row-wise steps that a condition moves past, which keeps the work linear."""
_DEPTH = 16
"""How deep substitution may make a condition."""

Pairs = list[tuple[Expr, Expr]]


def optimize(plan: Plan) -> Plan:
    try:
        return _rewrite(plan, [])
    except QueryError:  # the new plan would pass a limit of size that the old one keeps
        return plan


def _rewrite(plan: Plan, conditions: list[Expr]) -> Plan:
    """The rows of `plan` that pass `conditions`."""
    above: list[tuple[Plan, list[Expr]]] = []
    staying: list[Expr]
    while plan.row_wise and plan.nesting:
        if isinstance(plan, Filter):
            staying, conditions = [], [*conjuncts(plan.condition), *conditions]
        elif isinstance(plan, Project):
            staying, conditions = through(dict(plan.outputs), conditions)
        else:
            staying, conditions = conditions, []
        above.append((plan, staying))
        plan = plan.inputs[0]
        if len(above) % _REACH == 0 and conditions:
            above.append((Filter(plan, conjoin(conditions)), conditions))
            conditions = []
    plan = _operator(plan, conditions)
    for step, staying in reversed(above):
        plan = _filter(plan if isinstance(step, Filter) else _over(step, source=plan), staying)
    return plan


def through(outputs: dict[str, Expr], conditions: list[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The conditions that stay above a projection, and the others as they read below it."""
    staying, moving = [], []
    for condition in conditions:
        values = [outputs[name] for name in columns_of(condition)]
        growth = max((getattr(value, "depth", 0) for value in values), default=0)
        # A constant can mean something else than a column that holds it: constants add as decimals, for one.
        if not all(map(columns_of, values)) or (growth and growth + getattr(condition, "depth", 0) > _DEPTH):
            staying.append(condition)
        else:
            moving.append(substitute(condition, outputs))
    return staying, moving


def _operator(plan: Plan, conditions: list[Expr]) -> Plan:
    match plan:
        case Concat(sources):
            return _over(plan, sources=tuple(_rewrite(source, conditions) for source in sources))
        case Group() | Distinct() | SetOperation():
            keys = plan.keys if isinstance(plan, Group) else plan.schema.names
            moving, staying = _within(conditions, keys)
            inputs = zip(plan.__match_args__, plan.inputs, strict=False)
            return _filter(_over(plan, **{name: _rewrite(source, moving) for name, source in inputs}), staying)
        case Join(how="inner"):
            return select(_inner(plan, conditions), columns(plan.schema.names))
        case Join(left, right):
            to_left, staying = _within(conditions, left.schema.names)
            to_right, matching = _within(_conditions_of(plan), right.schema.names)
            condition = conjoin(matching) if matching else None
            sides = {"left": _rewrite(left, to_left), "right": _rewrite(right, to_right)}
            return _filter(_over(plan, **sides, condition=condition), staying)
    return _filter(plan, conditions)


def _inner(plan: Plan, conditions: list[Expr]) -> Plan:
    """Like `_rewrite`, but the columns of inner joins may come out in another order."""
    if not isinstance(plan, Join) or plan.how != "inner":
        return _rewrite(plan, conditions)
    conditions = [part for condition in (*_conditions_of(plan), *conditions) for part in _factors(condition)]
    to_left, conditions = _within(conditions, plan.left.schema.names)
    to_right, conditions = _within(conditions, plan.right.schema.names)
    pairs, staying = _pairs_of(plan), []
    for condition in conditions:
        if pair := _as_keys(condition, plan):
            pairs.append(pair)
        else:
            staying.append(condition)
            to_left += _implied(condition, plan.left.schema.names)
            to_right += _implied(condition, plan.right.schema.names)
    return _filter(_join(_inner(plan.left, to_left), _inner(plan.right, to_right), pairs), staying)


def _join(left: Plan, right: Plan, pairs: Pairs) -> Plan:
    """Joins `right` to a part of `left` first, where that avoids a cross product or drops rows sooner."""
    if not pairs or not isinstance(left, Join) or left.how != "inner":
        return _plain_join(left, right, pairs)
    first, second, between = left.left, left.right, _pairs_of(left)
    on_first, on_second = ([pair for pair in pairs if _reads(pair[0], side.schema.names)] for side in (first, second))
    if not between and len(on_first) + len(on_second) == len(pairs):
        if not on_first:
            first, second, on_first, on_second = second, first, on_second, on_first
        return _join(_join(first, right, on_first), second, [(theirs, own) for own, theirs in on_second])
    if _is_filtered(right):
        # Two selective joins with one table keep their order, unless the later one is between public tables.
        narrowed = first.kind is Kind.PUBLIC and _is_filtered(first)
        if on_second == pairs and (not narrowed or second.kind is right.kind is Kind.PUBLIC):
            return _join(first, _join(second, right, pairs), between)
        if on_first == pairs and (not _is_filtered(second) or first.kind is right.kind is Kind.PUBLIC):
            return _plain_join(_join(first, right, pairs), second, between)
    return _plain_join(left, right, pairs)


def _plain_join(left: Plan, right: Plan, pairs: Pairs) -> Join:
    pairs = list(dict.fromkeys(pairs))
    return Join(left, right, tuple(key for key, _ in pairs), tuple(key for _, key in pairs))


def _as_keys(condition: Expr, plan: Join) -> tuple[Expr, Expr] | None:
    if isinstance(condition, Call) and condition.function == "eq":
        for own, theirs in condition.args, condition.args[::-1]:
            if _reads(own, plan.left.schema.names) and _reads(theirs, plan.right.schema.names):
                alike = bind(own, plan.left.schema).field.type == bind(theirs, plan.right.schema).field.type
                return (own, theirs) if alike else None
    return None


def _branches(condition: Expr) -> list[list[Expr]]:
    """A condition as an OR of ANDs."""

    def joined(part: Expr) -> tuple[Expr, ...]:
        return part.args if isinstance(part, Call) and part.function == "or" else ()

    return [conjuncts(part) for part in post_order(condition, joined) if not joined(part)]


def _either(branches: list[list[Expr]]) -> list[Expr]:
    """The OR of ANDs, or nothing if it is always true."""
    options = tuple(dict.fromkeys(map(conjoin, branches)))
    return [] if not all(branches) else [Call("or", options)] if len(options) > 1 else conjuncts(options[0])


def _factors(condition: Expr) -> list[Expr]:
    """(a AND b) OR (a AND c) is a, and b OR c."""
    branches = _branches(condition)
    common = set(branches[0]).intersection(*branches[1:])
    rest = _either([[part for part in branch if part not in common] for branch in branches]) if common else [condition]
    return [*(part for part in branches[0] if part in common), *rest]


def _implied(condition: Expr, names: Collection[str]) -> list[Expr]:
    """What an OR of ANDs asks of the named columns alone."""
    return _either([_within(branch, names)[0] for branch in _branches(condition)])


def _within(conditions: Iterable[Expr], names: Collection[str]) -> tuple[list[Expr], list[Expr]]:
    """The conditions that read only the named columns, and the rest."""
    inside: list[Expr] = []
    outside: list[Expr] = []
    for condition in conditions:
        (inside if _reads(condition, names) else outside).append(condition)
    return inside, outside


def _reads(value: Expr, names: Collection[str]) -> bool:
    """Whether it reads some of the named columns, and no others."""
    return bool(used := columns_of(value)) and used.issubset(names)


def _is_filtered(plan: Plan) -> bool:
    return any(isinstance(step, Filter) for step in walk(plan))


def _conditions_of(plan: Join) -> list[Expr]:
    return [] if plan.condition is None else conjuncts(plan.condition)


def _pairs_of(plan: Join) -> Pairs:
    return list(zip(plan.left_keys, plan.right_keys, strict=True))


def _filter(plan: Plan, conditions: list[Expr]) -> Plan:
    return Filter(plan, conjoin(dict.fromkeys(conditions))) if conditions else plan


def _over(step: Plan, **changes: object) -> Plan:
    return step if all(getattr(step, name) == value for name, value in changes.items()) else replace(step, **changes)
