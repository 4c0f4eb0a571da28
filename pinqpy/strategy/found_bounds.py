"""One bound on people for several tables, found together with what it takes away."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self, cast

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
LENGTHS = Fraction(10, 100)
"""The share that then looks for a bound on the Euclidean length of people's totals by group."""
IN_LENGTH = "the Euclidean length of a person's totals in the finest cells"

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
    ladder: Ladder | None = None
    """Of people's whole totals."""
    euclidean: bool = False

    @classmethod
    def at(cls, ladder: Ladder, rung: int, searches: tuple[Fraction, ...]) -> Self:
        size = float(LEVELS[rung])
        tails = tuple(ladder.tail(side, rung, size) for side in (0, 1))
        return cls(size, searches, tails, float(ladder.seen().sum(axis=0) @ np.minimum(LEVELS, size)), ladder)

    @property
    def lost(self) -> list[float]:
        return [max(tail.at(0.5), 0) if tail else 0 for tail in self.tails]

    def on_lengths(self, measuring: Measuring, cost: Cost, tolerated: Tolerated) -> Self:
        """One for the groups of a `euclidean` table. A length is at most a total, so this ladder caps it too."""
        ladder, searches = cast(Ladder, self.ladder), (*self.searches, LENGTHS)
        lengths = measuring.ladder(cost * LENGTHS).located(measuring.counts, 3)
        people = tolerated(Bound(1, searches).left_of(cost))
        rung = min(own.rung_exceeded_by(people) for own in (ladder, lengths) if own)
        return replace(self.at(ladder, max(rung, ONE * measuring.counts), searches), euclidean=True)

    def leaving(self, total: float) -> Self:
        """A bound on lengths takes less than its tails say: only what this noisy total lacks of the ladder's."""
        sides = cast(Ladder, self.ladder).seen() @ np.minimum(LEVELS, self.size)
        above, below = sides + [tail.at(0.5) if tail else 0 for tail in self.tails]
        lost = above - below - total
        tails = zip(self.tails, (max(lost, 0), max(-lost, 0)), strict=True)
        return replace(self, tails=tuple(t and replace(t, sizes=t.sizes - t.at(0.5) + size) for t, size in tails))

    def left_of(self, cost: Cost) -> Cost:
        return cost * (1 - sum(self.searches, Fraction(0)))

    def steps(self, name: str, cost: Cost) -> list[Step]:
        search = "noise on counts of people by the size of their totals; margins grow with what is found"
        return [Step(f"find {name}", Amount.of(cost * share), search) for share in self.searches]

    def note(self, name: str, what: str) -> str:
        lost = sum(self.lost)
        how = f" for {IN_LENGTH}" * self.euclidean
        return (
            f"Chose {name} = {self.size:,.10g}{how}, which took {percent(lost / (lost + self.kept))} of the {what}. "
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


def rows_of_people(table: BoundedTable) -> Measuring:
    return Measuring(table, Contribution((Summand(None),), (1.0,), None), (True, False), counts=True)


def find_rows(table: BoundedTable, cost: Cost, tolerated: Tolerated) -> Bound | None:
    """A max_rows. It is None if people are too few to tell, and then all of `SEARCHES` is spent."""
    if not (found := find_rung(rows_of_people(table), cost, tolerated)):
        return None
    ladder, rung, searches = found
    return Bound.at(ladder, min(max(rung, ONE), ONE + 20), searches)
