"""The bounds of a value: those that the query states, those that the plan implies, or some found privately."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil, floor, inf
from typing import Any, Self

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.estimate.bounds import find_bounds
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.expressions.types import BOOL, FLOAT, INT, as_bounds
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.plan.totals import FIXED_POINT, OCTAVES, Octaves
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import BoundedTable
from pinqpy.strategy.jobs import Findings, Step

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

    def take_on(self, found: tuple[float, float] | None, findings: Findings) -> Self:
        if found is None or found == (0, 0):
            findings.reasons.append(
                f"Too few people{'' if found is None else ' with a value other than 0'} to find bounds for "
                f"{self.value} at this cost. Give bounds=, or spend more."
            )
        if found is None:
            return self
        low, high = (floor(found[0]), ceil(found[1])) if self.integral else found
        if self.low is not None:
            low, high = self.low, max(high, self.low)
        elif self.high is not None:
            low, high = min(low, self.high), self.high
        findings.bounds[str(self.value)] = low, high
        findings.notes.append(
            f"Found bounds ({low:,}, {high:,}) for {self.value}: answers and intervals are for values clamped to them."
        )
        return self.between(low, high)

    def explain(self, cost: Cost) -> Step:
        mechanism = f"{calibrate(cost, 1)} on a histogram of powers of two"
        return Step(f"find bounds for {self.value}", Amount.of(cost), mechanism)

    def between(self, low: Any, high: Any) -> Self:
        if low is None or high is None:
            return replace(self, low=low, high=high)
        if high - low < 1 / LARGEST:  # equal, or reversed by filters that no row can pass
            high = low
        if self.integral and low == int(low) and high == int(high):
            return replace(self, low=int(low), high=int(high))
        return replace(self, low=float(low), high=float(high))


def find_ranges(table: BoundedTable, searches: Mapping[Range, Cost], findings: Findings) -> dict[Range, Range]:
    """Each range with both ends known, unless there are too few people. One pass serves them all."""
    # Few people come near max_rows, so a lower one loses little weight here and much noise.
    table = table.grouped(table.groups, table.max_rows and -(-table.max_rows // 8))
    steps = FIXED_POINT if table.weighted else 1
    measured = noisy_totals(table, [(Octaves(unknown.value, steps), cost) for unknown, cost in searches.items()])
    return {
        unknown: unknown.take_on(find_bounds(octaves.values, octaves.law), findings)
        for unknown, octaves in zip(searches, measured, strict=True)
    }
