"""How a database pays for a stream, whose events are in none of its tables."""

from fractions import Fraction
from math import isclose

from pinqpy.api.budget import Budget
from pinqpy.api.queryable import Queryable
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.errors import QueryError
from pinqpy.plan.tables import Kind

Payer = Queryable | Budget | None
"""None stands for a budget of the stream's own."""


def pay(payer: Payer, epsilon: Fraction, rho: Fraction, purpose: str, bounds_people: bool) -> tuple[Fraction, Fraction]:
    """The ε and ρ that were granted. `bounds_people` is whether the stream has a contribution bound."""
    if payer is None:
        return epsilon, rho
    budget = _budget_of(payer)
    if not bounds_people and any(
        t.protects is Kind.PEOPLE or t.rows_per_unit > 1 for t in budget._curator.tables().values()
    ):
        raise QueryError(
            "This budget protects people with several rows, and the stream would protect single events. "
            "Say how many events a person has: rows_per_unit=, or in a running total unit= and max_rows=."
        )
    granted = budget._curator.pay(budget._plan, RequestedBudget(epsilon or None, rho=rho or None), purpose)
    return granted.epsilon, granted.rho


def has_paid(payer: Payer, epsilon: Fraction, rho: Fraction, purpose: str) -> bool:
    """Whether the payer's history has this charge, under any of its caps."""
    costs = (record.cost for record in _budget_of(payer)._curator.history(None) if record.query == purpose)
    return any(isclose(cost.rho if rho else cost.epsilon, rho or epsilon, rel_tol=1e-8) for cost in costs)


def _budget_of(payer: object) -> Budget:
    if not isinstance(payer, Queryable | Budget):
        raise QueryError(
            f"budget= takes a Database, a PrivateTable or the budget of one, not a {type(payer).__name__}. "
            "For a budget of the stream's own, leave it out."
        )
    return payer if isinstance(payer, Budget) else payer.budget
