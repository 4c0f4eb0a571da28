"""Totals of people whom nobody has bounded: how a cost is divided between finding their scale and measuring them."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil, log2, sqrt

import numpy as np

from pinqpy.estimate.answers import Floats
from pinqpy.estimate.estimates import Total
from pinqpy.estimate.ladders import LEVELS, ONE, Ladder, std_in_people
from pinqpy.estimate.lengths import lifted_tail
from pinqpy.estimate.noise import NoiseModel
from pinqpy.estimate.unbounded import Restored, SharedTail
from pinqpy.mechanisms.clipping import noisy_clipped
from pinqpy.plan.totals import FIXED_POINT, RUNGS, Contribution
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import BoundedTable
from pinqpy.strategy.jobs import Searches, Sought

_SEARCHES = {False: (Fraction(15, 100), Fraction(35, 100)), True: (Fraction(10, 100), Fraction(35, 100))}
"""The shares of a cost, in ε and in ρ, that look for the bound of totals by group. The second is a retry."""


@dataclass(frozen=True)
class Found:
    estimate: Restored
    ladder: Ladder
    bound: float
    """What few people's totals exceed."""
    guessed: bool
    """Whether nobody stood out, so that all of it rests on the caller's guess."""


@dataclass(frozen=True)
class Measuring:
    """One contribution of the people in one table."""

    table: BoundedTable
    contribution: Contribution
    sides: tuple[bool, bool] = (True, True)
    """Whether totals can be above zero, and below it."""
    counts: bool = False
    """Whether they are whole numbers of rows."""
    searches: Searches = field(default_factory=Searches)

    @property
    def sought(self) -> Sought:
        table, per_row = self.table, self.contribution.per is not None
        terms = [pair for pair in zip(self.contribution.factors, self.contribution.summands, strict=True) if pair[0]]
        what = per_row, *((factor, own.power, own.low, own.high) for factor, own in terms)
        return Sought(table, tuple(own.value for _, own in terms), what, table.euclidean and not per_row)

    @property
    def _squares(self) -> bool:
        pairs = zip(self.contribution.factors, self.contribution.summands, strict=True)
        return any(factor and summand.power == 2 for factor, summand in pairs)

    def clipped(self, bound: float, cost: Cost) -> Total:
        """With a bound that is known, and no word of what it takes."""
        measured, step = noisy_clipped(self.table, self.contribution, cost, bound, 1.0), bound / FIXED_POINT
        return Total(measured.values.astype(float) * step, NoiseModel.of(measured.law, [step]))

    def ladder(self, cost: Cost) -> Ladder:
        measured = noisy_clipped(self.table, self.contribution, cost)
        return Ladder.of(measured.values, measured.law, self.sides, self._squares)

    def total(self, cost: Cost, guess: float | None = None, sizes: Floats | None = None) -> Found | None:
        """If nobody stands out, totals are clipped at `guess`, or there is no answer.

        What was clipped is shared out by the groups' `sizes`, or else by their totals.
        """
        groups, left = len(self.table.groups), Fraction(1)
        ladder = located = earlier = self.searches.recall(self.sought) if groups > 1 else None
        # For one group the ladder is the answer, and gets the whole cost.
        for share in () if earlier else _SEARCHES[bool(cost.rho)] if groups > 1 else (left,):
            fresh, left = self.ladder(cost * share), left - share
            ladder = fresh if ladder is None else ladder.pooled(fresh)
            # A false alarm would ruin the answer, and a miss costs little while there is another try.
            if located := ladder.located(self.counts, 3 * (left > Fraction(3, 5))):
                # Totals of one sign have the same sum in any groups.
                by_group = self.table.euclidean or (self.table.weighted and None not in located.tops)
                self.searches.keep(replace(self.sought, by_group=by_group), located)
                break
        if ladder is None or (located is None and guess is None):
            return None
        guessed = located is None
        rung = min(max(ONE + ceil(log2(guess or 1)), 2), RUNGS - 2)
        located = located or replace(ladder, tops=tuple(rung if side else None for side in self.sides))
        if groups > 1:
            tolerated = tolerated_above(cost * left, groups, 1 if self.table.weighted else self.table.bound)
            floor = rung if guessed else located.rung_exceeded_by(tolerated)
            return Found(*self._by_group(located, floor, cost * left, sizes), float(LEVELS[floor]), guessed)
        seen = located.seen() @ LEVELS
        tails = [
            SharedTail(replace(tail, sizes=tail.sizes - seen[side]), np.ones(1), bool(side))
            for side in (0, 1)
            if (tail := located.tail(side))
        ]
        estimate = Restored.of(seen[:1] - seen[1:], calibrate(cost, FIXED_POINT), 0.0, tails, float(seen.sum()))
        return Found(estimate, located, float(LEVELS[max(top or 0 for top in located.tops)]), guessed)

    def _by_group(self, ladder: Ladder, floor: int, cost: Cost, sizes: Floats | None) -> tuple[Restored, Ladder]:
        groups, bound = len(self.table.groups), float(LEVELS[floor])
        # The more groups, the more their noise outweighs the ladder's, so the less weight that needs.
        keep = min(max(1 - 2 / sqrt(groups), 0), 0.8)
        measured = noisy_clipped(self.table, self.contribution, cost, bound, keep)
        totals, std = measured.values[:groups].astype(float) * bound / FIXED_POINT, std_in_people(measured.law) * bound
        later = Ladder.of(measured.values[groups:], measured.law, self.sides, self._squares, 1 - keep)
        earlier, ladder, tails = ladder, ladder.above(floor, later), []
        for side, sign in enumerate((1, -1)):
            if self.table.euclidean:
                tail = lifted_tail(earlier, ladder, side, floor, keep * bound, totals, std)
            else:
                tail = ladder.tail(side, floor, keep * bound)
            if tail:
                own = np.maximum(sign * totals, 0) + 0.2 * abs(totals) + 0.4 * std
                shares = (own if sizes is None else np.maximum(sizes, 0)) + 1e-100
                tails.append(SharedTail(tail, shares / shares.sum(), bool(side)))
        kept = abs(totals.sum()) if not all(self.sides) else ladder.seen().sum(axis=0) @ np.minimum(LEVELS, bound)
        return Restored.of(totals, measured.law, std, tails, float(kept)), ladder


def tolerated_above(cost: Cost, groups: float, stability: int) -> float:
    """How many people may exceed a bound: doubling it doubles each group's noise, and halves what they lose."""
    std = std_in_people(calibrate(cost, stability * FIXED_POINT))
    return float(std * (1.2 * groups**0.82 if cost.rho else 0.85 * groups))
