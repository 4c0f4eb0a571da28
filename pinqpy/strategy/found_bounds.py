"""One bound on people for several tables, found together with what it takes away."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from pinqpy.estimate.answers import Amount
from pinqpy.estimate.ladders import LEVELS, ONE, Ladder, Tail
from pinqpy.plan.totals import Contribution, Summand
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import BoundedTable
from pinqpy.strategy.jobs import Step
from pinqpy.strategy.totals import Measuring
from pinqpy.strategy.unbounded import percent

SEARCHES: tuple[Fraction, ...] = Fraction(15, 100), Fraction(35, 100)
"""The shares of a cost that look for a bound. The second is a retry."""

Tolerated = Callable[[Cost], float]
"""How many people may exceed the bound, if the answers get this cost."""


@dataclass(frozen=True)
class Bound:
    """On what one person adds to a table."""

    size: float
    searches: tuple[Fraction, ...] = ()
    tails: tuple[Tail | None, ...] = ()
    """What it takes away, above zero and below it, if it was found and not stated."""
    kept: float = 0
    """Roughly, the size of what it leaves."""

    @classmethod
    def at(cls, ladder: Ladder, rung: int, searches: tuple[Fraction, ...]) -> Self:
        size = float(LEVELS[rung])
        tails = tuple(ladder.tail(side, rung, size) for side in (0, 1))
        return cls(size, searches, tails, float(ladder.seen().sum(axis=0) @ np.minimum(LEVELS, size)))

    @property
    def lost(self) -> list[float]:
        return [max(tail.at(0.5), 0) if tail else 0 for tail in self.tails]

    def left_of(self, cost: Cost) -> Cost:
        return cost * (1 - sum(self.searches, Fraction(0)))

    def steps(self, name: str, cost: Cost) -> list[Step]:
        search = "noise on counts of people by the size of their totals; margins grow with what is found"
        return [Step(f"find {name}", Amount.of(cost * share), search) for share in self.searches]

    def note(self, name: str, what: str) -> str:
        lost = sum(self.lost)
        return (
            f"Chose {name} = {self.size:,.10g}, which took {percent(lost / (lost + self.kept))} of the {what}. "
            "Answers and intervals allow for it, assuming that people too few to see follow the trend of the rest, "
            "and that what was taken is like the rest."
        )


def find_rung(
    measuring: Measuring, cost: Cost, tolerated: Tolerated
) -> tuple[Ladder, int, tuple[Fraction, ...]] | None:
    """A ladder of people's totals, the rung to bound them at, and the shares of the cost that it took."""
    ladder = measuring.ladder(cost * SEARCHES[0])
    located, searches = ladder.located(measuring.counts, 3), SEARCHES[:1]
    if not located:
        located, searches = ladder.pooled(measuring.ladder(cost * SEARCHES[1])).located(measuring.counts), SEARCHES
    if not located:
        return None
    return located, located.rung_exceeded_by(tolerated(Bound(1, searches).left_of(cost))), searches


def find_rows(table: BoundedTable, cost: Cost, tolerated: Tolerated) -> Bound | None:
    """A max_rows. It is None if people are too few to tell, and then all of `SEARCHES` is spent."""
    rows = Measuring(table, Contribution((Summand(None),), (1.0,), None), (True, False), counts=True)
    if not (found := find_rung(rows, cost, tolerated)):
        return None
    ladder, rung, searches = found
    return Bound.at(ladder, min(max(rung, ONE), ONE + 20), searches)
