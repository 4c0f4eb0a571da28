"""The bounds of a value: those that the query states, or those that the plan implies."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any, Self

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.expressions.types import BOOL, FLOAT, INT, as_bounds
from pinqpy.plan.totals import OCTAVES

LARGEST = 1e100
"""No bound is larger, nor two bounds closer than its inverse, so that squares and noise stay finite."""


@dataclass(frozen=True)
class Range:
    """A number for each row, and its bounds as far as they are known."""

    value: Expr
    integral: bool
    low: Any = None
    high: Any = None

    @classmethod
    def of(cls, value: Expr, schema: Schema, stated: tuple[Any, Any] | None = None) -> Self:
        field = bind(value, schema).field
        if field.type not in (BOOL, INT, FLOAT):
            raise QueryError(f"{value} must be a number, and is {field.type}. Cast it, or use a function of it.")
        if stated is None:
            implied = (0, 1) if field.type == BOOL else field.bounds or (None, None)
            low, high = (end if end is not None and abs(end) <= LARGEST else None for end in implied)
        else:
            low, high = as_bounds(stated, INT if field.type == BOOL else field.type, f"The bounds of {value}")
            if max(-low, high) > LARGEST:
                raise QueryError(f"The bounds of {value} must lie within ±{LARGEST:g}. Scale the value down.")
        return cls(value, field.type != FLOAT).between(low, high)

    @property
    def known(self) -> bool:
        return self.low is not None and self.high is not None

    @property
    def ends(self) -> tuple[float, float]:
        """For people's totals, which cannot be of values beyond a ladder's reach."""
        low, high, reach = -inf if self.low is None else self.low, inf if self.high is None else self.high, 2**OCTAVES
        if low > reach or high < -reach:
            raise QueryError(f"{self.value} lies beyond ±{reach:.0e}. Scale it down, or give bounds and max_rows.")
        return float(low) if low > -reach else -inf, float(high) if high < reach else inf

    @property
    def as_float(self) -> Expr:
        return Call("cast", (self.value, Literal("double")))

    def between(self, low: Any, high: Any) -> Self:
        if low is None or high is None:
            return replace(self, low=low, high=high)
        if high - low < 1 / LARGEST:  # equal, or reversed by filters that no row can pass
            high = low
        if self.integral and low == int(low) and high == int(high):
            return replace(self, low=int(low), high=int(high))
        return replace(self, low=float(low), high=float(high))
