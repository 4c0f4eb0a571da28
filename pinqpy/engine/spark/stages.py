"""Cuts a plan into stages, each of which gives the right rows when every partition runs it alone.

Tables of people are stored by person, and their steps compare only rows of one person, so a whole plan of people is one
stage. In a table of rows, a step that compares rows gets them shuffled by what it compares.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pinqpy.engine.operators.limits import has_contenders
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Column, Expr
from pinqpy.plan.tables import (
    Concat,
    Distinct,
    Group,
    Join,
    Kind,
    Limit,
    Plan,
    Scan,
    SetOperation,
    Truncation,
    walk,
)


class Route(Node):
    """The rows of `source`, with those that agree in `keys` in one partition. With None, they stay where they are."""

    source: Plan
    keys: tuple[Expr, ...] | None
    top: Limit | None = None
    """Rows that cannot be among those that this keeps need not be sent."""
    distinct: bool = False
    """Whether one row for each key will do."""


@dataclass(frozen=True)
class Stage:
    plan: Plan
    routes: Mapping[str, Route] = field(default_factory=dict)
    """Where the plan's scans come from, unless they are of opened tables."""
    loose: bool = False
    """Whether the rows of its private inputs may be dealt to partitions in any way at all."""

    @property
    def scans(self) -> list[Scan]:
        return list({step.name: step for step in walk(self.plan) if isinstance(step, Scan)}.values())

    def is_broadcast(self, scan: Scan) -> bool:
        return scan.kind is Kind.PUBLIC and scan.name not in self.routes


def last_stage(plan: Plan) -> Stage:
    """The stage that gives the rows of `plan`. A public one has no private input, and so runs as one task."""
    if plan.kind is not Kind.ROWS:
        return Stage(plan)
    chain = []
    while plan.row_wise:
        chain.append(plan)
        plan = plan.inputs[0]
    stage = _operator(plan)
    plan = stage.plan
    for step in reversed(chain):
        plan = step.over([plan])
    return replace(stage, plan=plan)


def _operator(plan: Plan) -> Stage:
    match plan:
        case Scan():
            return Stage(plan, loose=True)
        case Truncation():
            return Stage(plan)
        case Concat(sources):
            stages = {source: last_stage(source) for source in dict.fromkeys(sources)}
            stages |= {source: _routed(Route(source, None)) for source, stage in stages.items() if not stage.loose}
            routes = {name: route for stage in stages.values() for name, route in stage.routes.items()}
            return Stage(Concat(tuple(stages[source].plan for source in sources)), routes, loose=True)
        case Join(left, right) if right.kind is Kind.PUBLIC:
            stage = last_stage(left)
            return replace(stage, plan=replace(plan, left=stage.plan))
        case Join(left, right, how="inner") if left.kind is Kind.PUBLIC:
            stage = last_stage(right)
            return replace(stage, plan=replace(plan, right=stage.plan))
        case Join(left, right, left_keys, right_keys):
            return _shuffled(plan, left=Route(left, left_keys), right=Route(right, right_keys))
        case SetOperation(left, right):
            return _shuffled(plan, left=_by_whole_row(left), right=_by_whole_row(right))
        case Distinct(source):
            return _shuffled(plan, source=_by_whole_row(source))
        case Group(source, keys):
            return _shuffled(plan, source=Route(source, tuple(map(Column, keys))))
        case Limit(source):
            return _shuffled(plan, source=Route(source, plan.per, plan if has_contenders(plan) else None))
    raise TypeError(f"{type(plan).__name__} has no stage.")


def _by_whole_row(plan: Plan) -> Route:
    return Route(plan, tuple(map(Column, plan.schema.names)), distinct=True)


def _routed(route: Route) -> Stage:
    name = f"\0{route.digest.hex()}"
    return Stage(Scan(name, route.source.schema, route.source.kind), {name: route}, loose=True)


def _shuffled(plan: Plan, **sides: Route) -> Stage:
    stages = {side: _routed(route) for side, route in sides.items()}
    routes = {name: route for stage in stages.values() for name, route in stage.routes.items()}
    return Stage(replace(plan, **{side: stage.plan for side, stage in stages.items()}), routes)
