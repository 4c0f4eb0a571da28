"""Amounts of privacy, as exact numbers, and why they add.

Fix two neighbours, on which a step's outcome has laws P and Q. It *loses* (ε, δ) if P ≥ (1 − δ)·P′ and Q ≥ (1 − δ)·Q′
for laws P′ and Q′ within a factor of exp(ε) of each other; and (ρ, δ) if their Rényi divergences of each order α > 1
are at most α·ρ. The first implies (ε, δ)-DP. Conversely, under that, min(P, exp(ε)·Q) and min(Q, exp(ε)·P) are within
the factor and weigh at least 1 − δ: lower the heavier toward the other until they weigh the same, and normalise.

Let each step's loss depend on earlier outcomes and on the neighbours, so long as the losses add up to at most a total
on every path. Chain the P′, and the Q′. The factors 1 − δ multiply to at least 1 − Σδ, and the ratios P′/Q′ to at most
exp(Σε). Under the Q′, each factor (P′/Q′)**α · exp(−α·(α − 1)·ρ) has a mean of at most 1 given the past, and then so
has their product. So the whole loses no more than the total. This is the filter of Feldman and Zrnic 2021, "Individual
Privacy Accounting via a Rényi Filter", and with δ of Whitehouse and others 2023, "Fully-Adaptive Composition".
"""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from numbers import Real

from pinqpy.errors import BudgetExceeded, QueryError

ZERO = Fraction(0)
SMALLEST, LARGEST = Fraction(1, 10**30), Fraction(10**30)
_FINEST = 10**100
"""The largest denominator. A mechanism can work with all of a cost's digits for each candidate, in a server's slot."""
_LENIENT = Context(traps=[])


class ZeroCost(QueryError, BudgetExceeded):
    """An ε or ρ of zero: a bad request when typed, and a spent budget when it came from `budget.remaining`."""


@dataclass(frozen=True, slots=True)
class Cost:
    """(ε, δ) under differential privacy, or (ρ, δ) under approximate zCDP."""

    epsilon: Fraction = ZERO
    delta: Fraction = ZERO
    rho: Fraction = ZERO

    def __post_init__(self) -> None:
        for name in ("epsilon", "delta", "rho"):
            amount = getattr(self, name)
            if type(amount) is not Fraction:
                object.__setattr__(self, name, amount := Fraction(str(amount)))
            if amount.numerator < 0:
                raise ValueError(f"a cost's {name} cannot be negative")
        if self.epsilon and self.rho:
            raise ValueError("a cost is in ε or in ρ, never in both")

    @staticmethod
    def of(epsilon: object = None, delta: object = None, rho: object = None) -> "Cost":
        """The cost that a user's numbers state."""
        if epsilon is None and rho is None:
            raise QueryError("Say how much privacy to spend, with epsilon= (such as epsilon=0.1) or rho=.")
        if epsilon is not None and rho is not None:
            raise QueryError("Give epsilon= or rho=, not both.")
        cost = Cost(_exact("epsilon", epsilon), _exact("delta", delta), _exact("rho", rho))
        if cost.delta >= 1:
            raise QueryError(f"delta is a probability and must be below 1, not {show(cost.delta)}. Try delta=1e-6.")
        if not (cost.epsilon or cost.rho):
            name = "epsilon" if rho is None else "rho"
            raise ZeroCost(f"{name} must be above 0. If this 0 came from budget.remaining, the budget is spent.", cost)
        return cost

    @property
    def loss(self) -> Fraction:
        """Its ε or its ρ."""
        return self.epsilon + self.rho

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.epsilon + other.epsilon, self.delta + other.delta, self.rho + other.rho)

    def __mul__(self, factor: Fraction | int) -> "Cost":
        return Cost(self.epsilon * factor, self.delta * factor, self.rho * factor)

    def __str__(self) -> str:
        loss = f"ρ = {show(self.rho)}" if self.rho else f"ε = {show(self.epsilon)}"
        return f"{loss}, δ = {show(self.delta)}" if self.delta else loss


def show(amount: Fraction | float, digits: int = 10) -> str:
    """Rounded down, so that what is shown to remain can be spent. Ten digits tell apart amounts a billionth apart."""
    rounded = Context(digits, ROUND_FLOOR).create_decimal(str(float(amount)))
    return f"{float(rounded):.{digits}g}"


def _exact(name: str, number: object) -> Fraction:
    if number is None:
        return ZERO
    if isinstance(number, bool) or not isinstance(number, Real | Decimal):
        raise QueryError(f"{name} must be a number, not {type(number).__name__}.")
    # A float means the decimal that it prints as. What prints as no decimal becomes NaN.
    value = number if isinstance(number, Fraction | int) else Decimal(str(number), _LENIENT)
    if isinstance(value, Decimal) and not value.is_finite():
        raise QueryError(f"{name} must be a finite number, not {number}.")
    if value < 0:
        raise QueryError(f"{name} cannot be negative.")
    if value and not SMALLEST <= value <= LARGEST:  # before Fraction() spells out a huge exponent
        raise QueryError(f"{name} must lie between {show(SMALLEST)} and {show(LARGEST)}.")
    exact = Fraction(value)
    return exact if exact.denominator <= _FINEST else Fraction(exact * _FINEST // 1, _FINEST)  # never more than stated
