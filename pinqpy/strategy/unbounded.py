"""Counts, sums, averages and variances whose bounds or max_rows nobody stated. Their answers are for the exact values.

An average is a centre, plus the sum of the deviations from it over a count. So a person's rows cancel where they can,
and an error in the count hardly matters. A variance is the average square of the distance from a better centre.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf

import numpy as np

from pinqpy.estimate.answers import Estimate
from pinqpy.estimate.ladders import LEVELS, Ladder
from pinqpy.estimate.unbounded import Mean, Recentred, Variance, Whole, Within
from pinqpy.plan.aggregates import SPREADS, Agg
from pinqpy.plan.totals import Contribution, Summand
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import BoundedTable
from pinqpy.strategy.blocks import Block
from pinqpy.strategy.jobs import Findings
from pinqpy.strategy.moments import MomentsPlan, release_moments
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.totals import Found, Measuring

_CENTRE = Fraction(1, 8)
"""The share of an average's cost, after its count, that finds a centre."""


def release_unbounded(
    table: BoundedTable, blocks: Sequence[Block], cost: Cost, max_total: float | None, findings: Findings
) -> dict[Agg, Estimate]:
    """Each block gets `cost`. An aggregate that has no answer is left out."""
    summands = tuple(dict.fromkeys(summand for block in blocks for summand in _summands(block).values()))
    estimates: dict[Agg, Estimate] = {}
    for block in blocks:
        estimates |= _Rounds(table, block, summands, findings).release(cost, max_total)
    return estimates


@dataclass(frozen=True)
class Averages:
    """Of several values that are null in the same rows, and so share a count."""

    table: BoundedTable
    ranges: Mapping[str, Range]
    findings: Findings

    def count(self, cost: Cost) -> tuple[Estimate, bool]:
        """And whether it is more than a lower bound."""
        return next(iter(self._rounds().values())).count(cost)

    def roughly(self, costs: Mapping[str, Cost]) -> dict[str, float]:
        """Near the middle of people's own averages, or 0 if they are too few."""
        asked = ((name, own) for name, own in self._rounds().items() if name in costs)
        ladders = {name: (own.means((0, 1), *own.ends, costs[name]), own.ends) for name, own in asked}
        return {name: float(np.clip(means.mean() if means else 0, *ends)) for name, (means, ends) in ladders.items()}

    def of(self, count: Estimate, costs: Mapping[str, Cost]) -> dict[str, Mean]:
        """Of those that have a cost, and an answer."""
        asked = ((name, own) for name, own in self._rounds().items() if name in costs)
        return {name: mean for name, own in asked if (mean := own.average((0, 1), *own.ends, count, costs[name]))}

    def _rounds(self) -> dict[str, "_Rounds"]:
        blocks = {name: Block((Agg("average", own.value),), own.value, True, own) for name, own in self.ranges.items()}
        summands = tuple(dict.fromkeys(summand for block in blocks.values() for summand in _summands(block).values()))
        return {name: _Rounds(self.table, block, summands, self.findings) for name, block in blocks.items()}


def centre_and_unit(mean: Mean, count: Estimate) -> tuple[float, float]:
    """Of all groups together. In that unit, squares of distances from the centre fit a ladder."""
    sizes = np.maximum(count.values, 1)
    centre = float(mean.values @ sizes / sizes.sum())
    return centre, max((mean.high - mean.low) / 256, abs(centre) / 2**40, float(LEVELS[1]))


def note_clipping(estimates: dict[Agg, Estimate], groups: int, findings: Findings) -> None:
    shares = [f"{percent(own.clipped)} of {agg}" for agg, own in estimates.items() if own.clipped is not None]
    if shares:
        findings.notes.append(
            f"Clipping people's totals took {', '.join(shares)}. Answers and intervals allow for it, assuming that "
            f"people too few to see follow the trend of the rest{', and are in similar groups' * (groups > 1)}."
        )


def too_few(aggs: Iterable[Agg], table: BoundedTable, bounded: bool) -> str:
    """The remedies are those that every front end has: the cost and SQL first, then options."""
    aggs, remedies = list(aggs), []
    if not bounded:
        remedies.append(f"clamp the value, as in LEAST(GREATEST({aggs[0].value}, 0), 100)")
    if table.weighted and table.max_rows is None:
        remedies.append("give max_rows")
    if table.weighted and all(agg.function == "sum" for agg in aggs):
        remedies = [" and ".join(remedies), "give max_total"]
    else:
        remedies = [" and ".join(remedies)]
    who = "people" if all(agg.function.startswith("count") for agg in aggs) else "people with a value other than 0"
    return (
        f"Too few {who} to find the scale of {', '.join(map(str, aggs))} at this cost. "
        f"Spend more, ask for less at once, or {', or '.join(filter(None, remedies))}."
    )


def percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"about {share:.{int(share < 0.0095)}%}"


def _summands(block: Block) -> dict[int, Summand]:
    """By power."""
    functions = {agg.function for agg in block.aggs}
    count = {} if functions == {"sum"} else {0: Summand(block.value if block.nullable else None)}
    if block.range is None:
        return count
    powers = (1,) if functions.isdisjoint(SPREADS) else (1, 2)
    return count | {power: Summand(block.range.value, power, *block.range.ends) for power in powers}


@dataclass(frozen=True)
class _Rounds:
    table: BoundedTable
    block: Block
    summands: tuple[Summand, ...]
    """Of the whole query."""
    findings: Findings

    def release(self, cost: Cost, max_total: float | None) -> dict[Agg, Estimate]:
        aggs, functions = self.block.aggs, {agg.function for agg in self.block.aggs}
        estimates: dict[str, Estimate | None]
        if self.block.range is None:
            count, sure = self.count(cost)
            estimates = dict.fromkeys(functions, Whole.of(count))
        elif functions == {"sum"}:
            total, sure = self._sum(cost) if max_total is None else (self._of(0, 1).clipped(max_total, cost), True)
            estimates = {"sum": total}
        else:
            estimates, sure = self._moments(cost, functions)
        if not sure:
            self.findings.reasons.append(too_few(aggs, self.table, not self.block.range or self.block.range.known))
        return {agg: estimate for agg in aggs if (estimate := estimates.get(agg.function))}

    @property
    def ends(self) -> tuple[float, float]:
        return self.block.range.ends if self.block.range else (0, 1)

    def _of(self, *factors: float, per_row: bool = False) -> Measuring:
        """Each person's total of a polynomial in the value, with these factors for its powers."""
        own, (low, high) = _summands(self.block), self.ends
        given = {own[power]: float(factor) for power, factor in enumerate(factors) if factor}
        per = self.summands.index(own[0]) if per_row else None
        contribution = Contribution(self.summands, tuple(given.get(summand, 0.0) for summand in self.summands), per)
        sides = (True, False) if factors == (1,) else (high > 0, low < 0) if factors == (0, 1) else (True, True)
        return Measuring(self.table, contribution, sides, factors == (1,), self.findings.searches)

    def count(self, cost: Cost) -> tuple[Estimate, bool]:
        """And whether it is more than a lower bound."""
        if not self.table.weighted:
            plan = MomentsPlan(
                self.block.value, self.block.nullable, (count := Agg("count", self.block.value),), None, False
            )
            return release_moments(self.table, [(plan, cost)])[count], True
        if self.table.max_rows:
            return self._of(1).clipped(float(self.table.max_rows), cost), True
        found = self._of(1).total(cost, guess=1)
        if found is None:
            raise ValueError("A total with a guess has an answer.")
        if not found.guessed:
            self.findings.max_rows = max(self.findings.max_rows or 1, round(found.bound))
        return replace(found.estimate, endless=(found.guessed, False)), not found.guessed

    def _sum(self, cost: Cost) -> tuple[Estimate | None, bool]:
        measuring, largest = self._of(0, 1), max(map(abs, self.ends))
        if (found := measuring.total(cost, largest if largest < inf else None)) is None:
            return None, False
        self._note_bounds(found, 0)
        endless = measuring.sides if found.guessed else (False, False)
        return replace(found.estimate, endless=endless), not found.guessed

    def _moments(self, cost: Cost, functions: set[str]) -> tuple[dict[str, Estimate | None], bool]:
        (low, high), spreads = self.ends, functions.intersection(SPREADS)
        # A count of rows has little noise, where one of people's rows has a bound to find.
        searches, shown = self.table.weighted and not self.table.max_rows, not functions.isdisjoint({"count", "sum"})
        counting = Fraction((6 if searches else 2) + 2 * shown, 20) * (Fraction(3, 4) if spreads else 1)
        count, sure = self.count(cost * counting)
        left, squaring = cost * (1 - counting), Fraction((5 if functions > spreads else 7) * bool(spreads), 10)
        estimates: dict[str, Estimate | None] = {"count": Whole.of(count)}
        if not sure:
            return estimates | {"average": self._rough_average(left)}, False
        if (mean := self.average((0, 1), low, high, count, left * (1 - squaring))) is None:
            return estimates, False
        estimates |= {"sum": mean.total, "average": mean}
        if not spreads:
            return estimates, True
        centre, unit = centre_and_unit(mean, count)
        factors, farthest = ((centre / unit) ** 2, -2 * centre / unit**2, unit**-2), max(centre - low, high - centre)
        if (squares := self.average(factors, 0, (farthest / unit) ** 2, count, left * squaring)) is None:
            return estimates, False
        for function in spreads:
            sample, root = not function.endswith("_pop"), function.startswith("stddev")
            estimates[function] = Variance.of((count, mean, squares), centre, unit, high - low, sample, root)
        return estimates, True

    def means(self, factors: tuple[float, ...], low: float, high: float, cost: Cost) -> Ladder | None:
        """Where people's own averages of a polynomial stand, if it lies from `low` to `high`."""
        measuring = replace(self._of(*factors, per_row=True), sides=(high > 0, low < 0))
        return measuring.ladder(cost).located(caution=2)

    def _rough_average(self, cost: Cost) -> Estimate | None:
        """Where people are too few to count their rows, the average of all lies among their own averages."""
        low, high = self.ends
        if len(self.table.groups) > 1 or (means := self.means((0, 1), low, high, cost)) is None:
            return None
        above, below = (2 * float(LEVELS[top or 0]) for top in means.tops)
        low, high = min(max(low, -below), high), max(min(high, above), low)
        return Within(np.clip([means.mean()], low, high), low, high)

    def average(self, factors: tuple[float, ...], low: float, high: float, count: Estimate, cost: Cost) -> Mean | None:
        """Of a polynomial that lies from `low` to `high`."""
        sought, searches = self._of(*factors, per_row=True).sought, self.findings.searches
        if (means := searches.recall(sought)) is None:
            means, cost = self.means(factors, low, high, cost * _CENTRE), cost * (1 - _CENTRE)
            searches.keep(sought, means)
        centre = min(max(means.mean() if means else 0 if high - low == inf else (low + high) / 2, low), high)
        deviations = replace(self._of(factors[0] - centre, *factors[1:]), sides=(high > centre, low < centre))
        # With bounds, people too few to see deviate by no more than the rows that they may have, times the range.
        # Without, nobody may stand out because all are at the centre. Their own averages then show the range.
        if (farthest := max(high - centre, centre - low)) == inf and means:
            farthest = 2 * float(LEVELS[max(top or 0 for top in means.tops)])
        guess = (self.table.max_rows or self.findings.max_rows or 1) * farthest
        if (found := deviations.total(cost, guess if guess < inf else None, count.values)) is None:
            return None
        if len(factors) == 2:
            self._note_bounds(found, centre)
        if not found.guessed:  # a group too small to measure is taken to lie among the values seen
            above, below = (2 * float(LEVELS[top]) if top else found.bound for top in found.ladder.tops)
            low, high = max(low, centre - below), min(high, centre + above)
        else:
            low, high = max(low, centre - farthest), min(high, centre + farthest)
        return Mean.of(Recentred.of(count, found.estimate, centre), low, high)

    def _note_bounds(self, found: Found, centre: float) -> None:
        """Without a unit, the totals are the values."""
        if self.block.range and not self.table.weighted and not found.guessed:
            (above, below), (low, high) = (float(LEVELS[top or 0]) for top in found.ladder.tops), self.ends
            self.findings.bounds[str(self.block.range.value)] = max(centre - below, low), min(centre + above, high)
