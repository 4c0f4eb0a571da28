"""Who pays for a stream: nobody but itself, or a database."""

from math import isclose
from typing import Any

from pinqpy.api.budget import Budget
from pinqpy.api.noisy import split
from pinqpy.api.queryable import Queryable
from pinqpy.errors import QueryError
from pinqpy.plan.tables import Kind
from pinqpy.privacy.cost import Cost

Payer = Queryable | Budget | None


def pay(payer: Payer, asked: Cost, purpose: str, bounds_people: bool) -> Cost:
    """The cost to calibrate to. `bounds_people` is whether the stream was told how many events a person has."""
    if payer is None:
        return asked
    gate = _gate_of(payer)
    if not bounds_people and any(t.protects is Kind.PEOPLE or t.rows_per_unit > 1 for t in gate.tables().values()):
        raise QueryError(
            "This budget protects people with several rows, and the stream would protect single events. "
            "Say how many events a person has: rows_per_unit=, or in a running total unit= and max_rows=."
        )
    ask, _ = split({"rho": asked.rho} if asked.rho else {"epsilon": asked.epsilon})
    granted: Cost = gate.pay(payer._plan, ask, purpose)
    return granted


def has_paid(payer: Payer, granted: Cost, purpose: str) -> bool:
    """Whether the payer's history has this charge, under any of its caps."""
    return any(
        record.query == purpose
        and isclose(
            record.cost.rho if granted.rho else record.cost.epsilon, granted.rho or granted.epsilon, rel_tol=1e-8
        )
        for record in _gate_of(payer).history(None)
    )


def _gate_of(payer: object) -> Any:
    if not isinstance(payer, Queryable | Budget):
        raise QueryError(
            f"budget= takes a Database, a PrivateTable or the budget of one, not a {type(payer).__name__}. "
            "For a budget of the stream's own, leave it out."
        )
    return payer._gate
