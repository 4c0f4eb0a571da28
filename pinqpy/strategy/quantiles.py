"""Medians and quantiles: their scale, their contribution bound, and how their cost is shared with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf, log, sqrt
from typing import Self

import numpy as np

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Estimate, Exact, Floats
from pinqpy.estimate.quantiles import Quantile
from pinqpy.mechanisms.quantiles.intervals import CONFIDENCE, Intervals
from pinqpy.mechanisms.quantiles.release import Tier, noisy_quantiles, tiers_of
from pinqpy.mechanisms.quantiles.scale import Scale
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Splitting
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.totals import Groups
from pinqpy.privacy.conversion import pure_epsilon
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.blocks import Block
from pinqpy.strategy.bounding import MAX_ROWS_SHARE, Bounding
from pinqpy.strategy.jobs import Findings, Sought
from pinqpy.strategy.ranges import Range

_SHARES = Fraction(1, 4), Fraction(1, 10), Fraction(3, 100)
"""Of the cost, for an interval. A larger group can spare a wider radius, and so needs a smaller share."""

_WIDEST = 2.0**55  # of floats with no bounds. The scale is logarithmic, so this costs a few ranks
_LOST = 12  # an answer with fewer rows than so many scales of its error on one side may land anywhere on that scale
_LEEWAY = 50  # times as many people may exceed max_rows as for a count, since weights bias a quantile far less
_SHIFT = 20  # how far weighting those people down may move a quantile, in scales of its error from noise


def release_quantiles(
    access: Access, bounding: Bounding, groups: Groups, blocks: Sequence[Block], each: Cost, findings: Findings
) -> dict[Agg, Estimate]:
    """Blocks of quantiles that cost `each`, their part of any search for max_rows included."""
    table = access.table(bounding.source).grouped(groups)
    sought = Sought(table, tuple(block.value for block in blocks), "max_rows", by_group=True)
    if earlier := bounding.searches and findings.searches.recall(sought):
        table = table.grouped(groups, earlier)
    for effort in () if earlier else (1, 2):  # a search that fails is tried again, with twice the share of what is left
        table = bounding.table(
            access, groups, each * (effort * len(blocks)), search := Findings(), len(blocks), _LEEWAY
        )
        each *= 1 - effort * MAX_ROWS_SHARE * bounding.searches
        if not search.reasons:
            findings.searches.keep(sought, search.max_rows)
            break
        if effort == 2:
            findings.reasons += search.reasons
            return {}
    if bounding.searches:
        findings.max_rows = max(findings.max_rows or 1, table.bound)
        findings.notes.append(
            f"Quantiles count a person for at most {table.bound:,} rows. "
            "Their intervals take it that the few who have more do not hold most of the rows."
        )
    estimates: dict[Agg, Estimate] = {}
    for block in blocks:
        plan = QuantilePlan.of(block, table.bound, each, bounding.searches)
        released, value = dict(zip(block.fractions, plan.release(table), strict=True)), block.value
        estimates |= {agg: released[agg.fraction or 0.0] for agg in block.aggs}
        if any(np.isnan(estimate.values).any() for estimate in released.values()):
            findings.reasons.append(
                f"Too few people lie on both sides of a quantile of {value} to find it with no bounds. "
                f"Spend more, or give bounds, as in LEAST(GREATEST({value}, 0), 100)."
            )
    return estimates


@dataclass(frozen=True)
class QuantilePlan:
    range: Range
    asked: Sequence[float]
    """The fractions, sorted and distinct."""
    bound: int
    cost: Cost
    searched: bool = False
    """Whether the contribution bound was found privately, so that intervals must allow for what it takes."""

    @classmethod
    def of(cls, block: Block, bound: int, cost: Cost, searched: bool = False) -> Self:
        if block.range is None:
            raise TypeError("A quantile is of a number.")
        return cls(block.range, block.fractions, bound, cost, searched)

    @cached_property
    def _fractions(self) -> list[Fraction]:
        return [Fraction(str(fraction)) for fraction in self.asked]

    @cached_property
    def _tails(self) -> Floats:
        return np.minimum(self.asked, np.subtract(1, self.asked))

    @cached_property
    def _count_share(self) -> Fraction:
        return Fraction(1 if self.range.known else 4, 100)

    @cached_property
    def _rest(self) -> Cost:
        return self.cost * (1 - self._count_share)

    def release(self, table: BoundedTable) -> list[Estimate]:
        scale, tiers = self._scale(), self._tiers()
        if scale.low == scale.high or not len(table.groups):
            return [Exact(np.full(len(table.groups), float(scale.low))) for _ in self.asked]
        terms = self._fractions, tiers, self.cost * self._count_share, self._rest
        counts, measured = noisy_quantiles(table, self.range.value, scale, *terms)
        (points, radii), fills = measured.values[:2], measured.values[2:].swapaxes(0, 1)
        cells, own = scale.cells_at(points >> SHARE_BITS), tiers_of(counts, tiers)
        scales = np.array([self._error_scales(tier) for tier in tiers])[own].T
        clearances = np.array([self._clearance(tier.radius) for tier in tiers])[own]
        errors = (1.1 * scales + 0.2) / clearances  # a little more, since rows are unevenly spaced
        shifts = _SHIFT * self.searched * scales / clearances
        crowds = clearances / np.array([3 * tier.bins * self.bound for tier in tiers])[own]
        low, high = self.range.low, self.range.high
        bounds = -inf if low is None else float(low), inf if high is None else float(high)
        columns = zip(scale.values(cells), points, radii, fills, errors, shifts, strict=True)
        estimates = [Quantile(values, scale, bounds, crowds, *others) for values, *others in columns]
        if self.range.known:
            return list(estimates)
        # Null where a group seems too small, and where it may be and its radius does not say otherwise.
        rows, doubt = counts.values.astype(float) / counts.steps, counts.law.margin(0.95) / counts.steps
        lost, unsure = (self._tails[:, None] * n + (n > 0) / 2 < _LOST * scales for n in (rows, rows - doubt))
        lost |= unsure & np.array([np.isinf(one.interval(CONFIDENCE)).any(axis=0) for one in estimates])
        return [
            replace(one, values=np.where(own, np.nan, one.values)) for one, own in zip(estimates, lost, strict=True)
        ]

    def describe(self) -> tuple[str, float]:
        """The mechanism in words, and the 95% margin of the worst quantile in the costliest tier, in ranks."""
        tiers, levels = self._tiers(), len(self.asked).bit_length()
        words = "exponential mechanism or permute-and-flip on ranks"
        words += f", splitting the rows in {levels} levels" * (levels > 1)
        most = 1 - (1 - self._count_share) * min(1 - tier.radius - tier.fill for tier in tiers)
        words += f"; up to {float(most):.0%} of the cost finds intervals, by the size of the group"
        return words, log(20) * max(float(self._error_scales(tier).max()) for tier in tiers)

    def _scale(self) -> Scale:
        low, high, widest = self.range.low, self.range.high, 2**63 if self.range.integral else _WIDEST
        low = min(-widest, 2 * (high or 0)) if low is None else low
        high = max(widest, 2 * low) if high is None else high
        if self.range.integral and low == int(low) < 2**63 and high == int(high) >= -(2**63):
            return Scale(max(int(low), -(2**63)), min(int(high), 2**63 - 1), whole=True)
        return Scale(float(low), float(high), whole=False)

    def _tiers(self) -> list[Tier]:
        """Small groups with bounds keep nearly all for their answers. With none, they need a radius above all."""
        if self.range.known:
            tiers = [Tier(-inf, Fraction(2 if self.cost.rho else 0, 100))]
            least = (300 if self.cost.rho else 500) / pure_epsilon(self.cost)  # well clear of the count's noise
        else:
            tiers, least = [Tier(-inf, Fraction(2, 5))], Fraction(0)
        # These odds make the rows in a radius about 15 times the noise on a fill.
        odds = Fraction(round(13 * (1 - self._tails.min())), 10)
        odds = (odds * Fraction(4, 5)) ** 2 if self.cost.rho else odds
        for share in _SHARES:
            clearance = self._clearance(radius := share * odds / (1 + odds))
            # The first is worth paying for once any radius fits in the group. Others must leave each one narrow.
            room = self._tails.max() / 1.3 if share == _SHARES[0] else self._tails.min() / 4
            rows = max(clearance / room if room else inf, float(least * self.bound), tiers[-1].rows)
            tier = Tier(rows, radius, share - radius)
            bins = clearance / (12 * max(min(self._error_scales(tier)), 1))  # each about as wide as an interval
            tiers.append(replace(tier, bins=min(round(bins), 512)) if bins >= 2 else Tier(rows, share))
        return tiers

    def _error_scales(self, tier: Tier) -> Floats:
        return self._least_scales * self._stretch(1 - tier.radius - tier.fill)

    def _clearance(self, share: Fraction) -> float:
        """In rows, of which one does not grow with the noise."""
        return 1 + (self._least_clearance - 1) * self._stretch(share) if share else inf

    def _stretch(self, share: Fraction) -> float:
        """How many times the noise grows with only a share of the cost."""
        return 1 / (sqrt(share) if self.cost.rho else float(share))

    @cached_property
    def _least_scales(self) -> Floats:
        return np.array(Splitting(self._fractions, 1, self.bound, self._rest).error_scales())

    @cached_property
    def _least_clearance(self) -> float:
        return Intervals(self._fractions, 1, self.bound, self._rest).clearance / (1 << SHARE_BITS)
