"""From what users state about budgets to exact costs, and back."""

from dataclasses import replace
from fractions import Fraction
from math import inf
from typing import Any

from pinqpy.curator.protocol import RequestedBudget
from pinqpy.errors import QueryError
from pinqpy.estimate import stored
from pinqpy.estimate.answers import Answer, Guarantee
from pinqpy.plan.limits import real
from pinqpy.privacy.conversion import epsilon_of, rho_for
from pinqpy.privacy.cost import Cost, show
from pinqpy.privacy.ledger import Ledger
from pinqpy.storage.files import File
from pinqpy.strategy.jobs import Job

MAX_DELTA = Fraction(1, 100)
"""Of a new budget. Publishing each person's rows with chance δ is (0, δ)-DP, so δ must be well below one over the
number of people. No table that is large enough to query has fewer than a hundred."""


def open_ledger(ask: RequestedBudget, zcdp: bool, path: File | None) -> Ledger:
    """A new budget in memory, or the one in an existing file, which need not be stated again."""
    if path is None:
        return Ledger(_new_total(ask, zcdp))
    unstated = all(amount is None for amount in (ask.epsilon, ask.delta, ask.rho))
    return Ledger(None if unstated else _total(ask, zcdp), path)


def start_ledger(ask: RequestedBudget, zcdp: bool, path: File) -> None:
    Ledger.create(_new_total(ask, zcdp), path)


def raise_ledger(ask: RequestedBudget, zcdp: bool, path: File, reason: str) -> None:
    ledger = Ledger(None, path)
    ledger.record(ledger.raise_total(_new_total(ask, zcdp), reason), stored.encode(Answer({}), ()))


def _new_total(ask: RequestedBudget, zcdp: bool) -> Cost:
    if (delta := Cost.of(ask.epsilon, ask.delta, ask.rho).delta) > MAX_DELTA:
        raise QueryError(
            f"δ = {show(delta)} allows each person's rows to be published with that chance. A new budget's δ is at "
            f"most {show(MAX_DELTA)}. Choose one well below one over the number of people, such as 1e-6."
        )
    return _total(ask, zcdp)


def _total(ask: RequestedBudget, zcdp: bool) -> Cost:
    """With `zcdp`, the budget is the largest (ρ, δ/2) that guarantees the stated (ε, δ)."""
    total = Cost.of(ask.epsilon, ask.delta, ask.rho)
    if zcdp and total.epsilon:
        if not total.delta:
            raise QueryError("A zCDP budget stated as epsilon needs a delta too, such as delta=1e-6.")
        return Cost(delta=total.delta / 2, rho=rho_for(total.epsilon, total.delta / 2))
    return total


def guarantee_of(total: Cost, delta: Any) -> Guarantee:
    """The (ε, δ) that holds once all of `total` is spent. `delta` includes the budget's own."""
    if not total.rho:
        return Guarantee(float(total.epsilon), min(float(total.delta), 1.0))
    overall = 2 * total.delta if delta is None else Cost.of(1, delta).delta
    if overall >= 1:
        return Guarantee(inf, 1.0)
    if overall <= total.delta:
        raise QueryError(f"A budget in ρ has an ε for each δ above its own, {show(total.delta)}. Give such a delta=.")
    return Guarantee(float(epsilon_of(total.rho, overall - total.delta)), float(overall))


def with_share_of_delta(asked: Cost, price: Cost, budget: Cost) -> Cost:
    """`asked`, with the same share of the budget's δ as its `price` is of the budget's ε or ρ."""
    share = price.loss / budget.loss
    return replace(asked, delta=budget.delta * min(share, Fraction(1)))


def least_cost(job: Job, ask: RequestedBudget, in_rho: bool) -> Cost:
    """The least cost of four digits at which every margin of `job` is at most `ask.within`."""
    if (ask.epsilon, ask.delta, ask.rho) != (None, None, None):
        raise QueryError("within= chooses the cost. Leave out epsilon=, delta= and rho=.")
    within = real(ask.within, "within", above=0)

    def cost(rank: int) -> Cost:
        decade, digits = divmod(rank, 9000)
        amount = (1000 + digits) * Fraction(10) ** (decade - 3)
        return Cost(rho=amount) if in_rho else Cost(amount)

    def reaches(rank: int) -> bool:
        margins = [] if job.needs_delta else [margin for step in job.explain(cost(rank)) for margin in step.margins]
        if not margins or any(margin.given for margin in margins):
            raise QueryError(
                "within= needs margins that are known in advance: counts and sums over public keys, with stated bounds "
                "and max_rows, or max_total. State those, or give epsilon= and see the margins with explain."
            )
        return all(margin.size <= within for margin in margins)

    short, enough = -30 * 9000, 30 * 9000
    if not reaches(enough):
        raise QueryError(f"No cost gives a margin of {ask.within}. Ask for a wider one.")
    while enough - short > 1:
        middle = (short + enough) // 2
        short, enough = (short, middle) if reaches(middle) else (middle, enough)
    return cost(enough)
