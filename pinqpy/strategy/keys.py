"""The groups of a query whose keys are not all public."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.estimate.estimates import Survivors, whole_numbers
from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.partition_selection import MAX_KEYS, KeyThreshold, in_order, select_keys, thresholds
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Margin, Step

RARE_KEYS = "Selected keys privately: rare ones are missing."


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
        return thresholds(cost, self._max_keys or self.bounding.stability, self.bounding.weighted)[-1][1]

    def run(self, access: Access, cost: Cost) -> tuple[Groups, Survivors | None]:
        """The groups, and for a table of rows the noisy counts that chose them."""
        keys, rounds = select_keys(access.table(self.bounding.source).grouped(Groups(), self._max_keys), self.by, cost)
        rows = in_order(keys) if len(rounds) > 1 else np.arange(len(keys[0]))
        for column, listed in zip(keys, self.listed, strict=True):
            if listed is not None:
                rows = rows[pc.is_in(column, listed).to_numpy(zero_copy_only=False)[rows]]
        if len(rows) > MAX_GROUPS:
            raise QueryError(f"This query found more than {MAX_GROUPS:,} groups. Filter it, or use coarser keys.")
        groups = Groups(self.by, tuple(column.take(rows) for column in keys), crossed=False)
        if self.bounding.weighted:
            return groups, None
        [counts] = rounds
        return groups, Survivors(whole_numbers(counts.values[rows]), counts.law, self._last_threshold(cost).threshold)

    def explain(self, cost: Cost, counts: list[str]) -> Step:
        last = self._last_threshold(cost)
        if self.bounding.weighted:
            least = f"{last.threshold / last.vote:,.0f} votes; a person with k keys gives each 1/√k"
        else:
            least = f"{last.threshold:,} rows"
        margins = tuple(Margin(name, last.noise.margin(0.95), "in a group well above the threshold") for name in counts)
        return Step("select keys", Amount.of(cost), f"{last.noise}, and a threshold of {least}", margins)
