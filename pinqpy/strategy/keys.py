"""The groups of a query whose keys are not all public."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.execution import Execution
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.estimate.estimates import Survivors, whole_numbers
from pinqpy.expressions.tree import Expr
from pinqpy.mechanisms.partition_selection import MAX_KEYS, KeyThreshold, sieve_for_rows, sieves_for_people
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.totals import Groups, KeyCounts
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.mechanisms import describe
from pinqpy.strategy.jobs import Margin, Step
from pinqpy.strategy.subject import Subject

RARE_KEYS = "Selected keys privately: rare ones are missing."


@dataclass(frozen=True)
class KeySearch:
    subject: Subject
    by: tuple[Expr, ...]
    listed: tuple[pa.Array | None, ...]
    """The public keys of those expressions that have some."""

    @property
    def _max_keys(self) -> int | None:
        return min(self.subject.max_rows or MAX_KEYS, MAX_KEYS) if self.subject.weighted else None

    def _sieves(self, cost: Cost) -> list[KeyThreshold]:
        if self._max_keys is None:
            return [sieve_for_rows(cost, self.subject.stability)]
        return sieves_for_people(cost, self._max_keys)

    def run(self, execution: Execution, cost: Cost) -> tuple[Groups, Survivors | None]:
        """The groups, and for a table of rows the noisy counts that chose them."""
        found: Groups | None = None
        for sieve in self._sieves(cost):
            counted = execution.key_counts(KeyCounts(self.subject.source, self.by, self._max_keys, found))
            passed, noisy = sieve.apply(counted.totals)
            keys = counted.take(passed)
            if found is not None:
                keys = [pa.concat_arrays(pair) for pair in zip(found.keys, keys, strict=True)]
            found = Groups(self.by, tuple(keys), crossed=False)
        rows = self._public_order(keys)
        if len(rows) > MAX_GROUPS:
            raise QueryError(f"This query found more than {MAX_GROUPS:,} groups. Filter it, or use coarser keys.")
        groups = Groups(self.by, tuple(column.take(rows) for column in keys), crossed=False)
        if self.subject.weighted:
            return groups, None
        return groups, Survivors(whole_numbers(noisy[rows]), sieve.noise, sieve.threshold)

    def _public_order(self, keys: list[pa.Array]) -> np.ndarray:
        """The rows to show, sorted: the keys come in an order that depends on the data."""
        table = pa.table(keys, names=[str(i) for i in range(len(keys))])
        order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()
        for column, listed in zip(keys, self.listed, strict=True):
            if listed is not None:
                order = order[pc.is_in(column, listed).to_numpy(zero_copy_only=False)[order]]
        return np.asarray(order, np.intp)

    def explain(self, cost: Cost, counts: list[str]) -> Step:
        sieve = self._sieves(cost)[-1]
        if self.subject.weighted:
            least = f"{sieve.threshold / sieve.vote:,.0f} votes; a person with k keys gives each 1/√k"
        else:
            least = f"{sieve.threshold:,} rows"
        margins = tuple(
            Margin(name, sieve.noise.margin(0.95), "in a group well above the threshold") for name in counts
        )
        return Step("select keys", Amount.of(cost), f"{describe(sieve.noise)}, and a threshold of {least}", margins)
