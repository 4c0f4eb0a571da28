"""A quicker plan for the same rows.

The budget rests on nothing here. Stability and cost are worked out on the plan that `optimize` returns, that plan runs,
and the engine enforces the numbers of matches that it states. So a mistake here can only make an answer wrong, or
drop a step of `allocate`, and with it that cap.
"""

from contextlib import suppress
from math import inf

from pinqpy.errors import QueryError
from pinqpy.optimize.filters import BOUNDARIES, rewrite
from pinqpy.optimize.joins import Joins, Repeats
from pinqpy.plan.tables import Join, Kind, Plan, fold
from pinqpy.privacy.stability import rule_for, stabilities

__all__ = ["Repeats", "optimize"]


def optimize(plan: Plan, repeats: Repeats) -> Plan:
    """The plan to analyse and run: it has the rows and the schema of `plan`, and at most its stability.

    The input of a partition, an allocation or a limit is optimized by itself, whatever stands above. So every query
    finds the same rows in a part, and the same node of the ledger.
    """
    joins = Joins(repeats)

    def by_itself(source: Plan) -> Plan:
        """It may not grow, or a step above it could pass a limit of size."""
        better = _improved(source, joins)
        return better if better.steps <= source.steps and better.nesting <= source.nesting else source

    def visit(step: Plan, inputs: list[Plan]) -> Plan:
        rule_for(step)  # a rewrite would take an unknown kind of step for its base class
        if isinstance(step, BOUNDARIES):
            inputs = list(map(by_itself, inputs))
        elif isinstance(step, Join) and step.kind is Kind.ROWS:  # its public side is about to be counted
            inputs = [by_itself(side) if side.kind is Kind.PUBLIC else side for side in inputs]
        step = step.over(inputs)
        return joins.counted(step) if isinstance(step, Join) else step

    # A filter that has moved may no longer show the bounds and keys that were known of the same rows.
    return _improved(fold(plan, visit), joins).described(plan.schema)


def _improved(plan: Plan, joins: Joins) -> Plan:
    with suppress(QueryError):  # the new plan would pass a limit of size that the old one keeps
        if (better := rewrite(plan, joins)) != plan and stabilities(better)[better] <= _as_written(plan):
            return better
    return plan


def _as_written(plan: Plan) -> float:
    """Its stability. A cross product may have none that is allowed, until its filters have become keys."""
    with suppress(QueryError):
        return stabilities(plan)[plan]
    return inf
