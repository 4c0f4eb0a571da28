"""The groups of a query whose keys are not all public."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.estimate.estimates import Survivors, whole_numbers
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types import DATE, INT, matching
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.mechanisms.partition_selection import MAX_KEYS, KeyThreshold, coverage, in_order, select_keys, thresholds
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.totals import Groups, WeightedCount
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Findings, Margin, Step

_COVERAGE_SHARE = Fraction(1, 50)
"""Of the cost of the keys, to tell how much of the data they cover."""
_POOR = 0.8
"""Below this coverage, an answer comes with a warning."""
_RANGES = {DATE: "a range of dates with BETWEEN", INT: "a range of numbers with BETWEEN"}


@dataclass(frozen=True)
class KeySearch:
    bounding: Bounding
    by: tuple[Expr, ...]
    listed: tuple[pa.Array | None, ...]
    """The public keys of those expressions that have some."""

    @property
    def _max_keys(self) -> int | None:
        return min(self.bounding.max_rows or MAX_KEYS, MAX_KEYS) if self.bounding.weighted else None

    def _last_threshold(self, cost: Cost) -> KeyThreshold:
        return thresholds(_divide(cost)[0], self._max_keys or self.bounding.stability, self.bounding.weighted)[-1][1]

    def run(self, access: Access, cost: Cost, findings: Findings) -> tuple[Groups, Survivors | None]:
        """The groups, and for a table of rows the noisy counts that chose them."""
        table, (for_keys, for_coverage) = access.table(self.bounding.source), _divide(cost)
        keys, rounds = select_keys(table.grouped(Groups(), self._max_keys), self.by, for_keys)
        rows = in_order(keys) if len(rounds) > 1 else np.arange(len(keys[0]))
        for column, listed in zip(keys, self.listed, strict=True):
            if listed is not None:
                rows = rows[matching.among(column, listed)[rows]]
        if len(rows) > MAX_GROUPS:
            raise QueryError(f"This query found more than {MAX_GROUPS:,} groups. Filter it, or use coarser keys.")
        groups = Groups(self.by, tuple(column.take(rows) for column in keys), crossed=False)
        if self.bounding.weighted:
            sides = coverage(table.grouped(Groups(), 1), groups, for_coverage)
            self._tell(groups, int(sides.values[0]), int(sides.values.sum()), sides.law.std, findings)
            return groups, None
        [counts], [total] = rounds, noisy_totals(table, [(WeightedCount(None, 1), for_coverage)])
        shown = whole_numbers(counts.values[rows])
        self._tell(groups, float(shown.sum(dtype=float)), int(total.values[0]), total.law.std, findings)
        return groups, Survivors(shown, counts.law, self._last_threshold(cost).threshold)

    def _tell(self, groups: Groups, inside: float, total: float, std: float, findings: Findings) -> None:
        """From the noisy weight in `groups`, that of all rows, and the standard deviation of the noise."""
        unknown = [keys.type for keys, listed in zip(groups.keys, self.listed, strict=True) if listed is None]
        remedy = "To get every group, declare the keys or join a public table that lists them"
        if ranges := [_RANGES[kind] for kind in unknown if kind in _RANGES]:
            remedy += f", or filter to {ranges[0]}"
        if not len(groups):
            findings.reasons.append(f"No key is common enough to be shown at this cost. {remedy}.")
            return
        rows = "a typical person's rows" if self.bounding.weighted else "the rows"
        if total < 8 * std:
            findings.notes.append(f"Selected keys privately: rare ones are missing, an unknown share. {remedy}.")
            return
        step = next(step for step in (0.01, 0.05, 0.1, 0.25) if step >= std / total)
        share = min(max(round(inside / total / step) * step, 0), 1)
        covered = "nearly all" if share > 0.995 else f"about {share:.0%}"
        told = f"Selected keys privately: they cover {covered} of {rows}, and rarer ones are missing. {remedy}."
        (findings.reasons if share < _POOR else findings.notes).append(told)

    def explain(self, cost: Cost, counts: list[str]) -> Step:
        last = self._last_threshold(cost)
        if self.bounding.weighted:
            least = f"{last.threshold / last.vote:,.0f} votes; a person with k keys gives each 1/√k"
        else:
            least = f"{last.threshold:,} rows"
        margins = tuple(Margin(name, last.noise.margin(0.95), "in a group well above the threshold") for name in counts)
        return Step("select keys", Amount.of(cost), f"{last.noise}, and a threshold of {least}", margins)


def _divide(cost: Cost) -> tuple[Cost, Cost]:
    """For the keys, with all of δ, and for their coverage."""
    return replace(cost * (1 - _COVERAGE_SHARE), delta=cost.delta), replace(cost * _COVERAGE_SHARE, delta=Fraction(0))
