"""A holdout that stays honest while it is reused. `job` runs it, on `mechanisms.thresholds`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn, Unpack

import numpy as np

from pinqpy.api.agg import Bounds
from pinqpy.api.extension import curator_of, plan_beside, plan_of
from pinqpy.api.noisy import Spending, split
from pinqpy.api.scores import scores_of
from pinqpy.api.table import PrivateTable
from pinqpy.errors import QueryError
from pinqpy.estimate.unbounded import Within
from pinqpy.plan.queries import CheckHoldout
from pinqpy.spelling import legible
from pinqpy.validity.job import OpenHoldout
from pinqpy.validity.population import Average, Sample, check_table


class HoldoutAverage(Average):
    overfit: bool
    """If so, this is the holdout's noisy average. If not, it is the training average, and the holdout's is near."""


class ReusableHoldout:
    """Checks any number of averages over `training`, such as `public(frame)`, against the private table `holdout`.

    It pays once, here, and serves until it has found so many `overfits`: averages that differ by more than `threshold`,
    a share of the width of their bounds. By default that is a little more than chance and the noise would explain.
    """

    def __init__(
        self,
        holdout: PrivateTable,
        training: Any,
        *,
        overfits: int = 10,
        threshold: float | None = None,
        **spending: Unpack[Spending],
    ) -> None:
        ask, max_rows = split(spending)
        self._table, public = holdout, plan_beside(check_table(holdout), training)
        query = OpenHoldout(plan_of(holdout), max_rows, public, overfits, threshold)
        if any(field.keys is not None and not len(field.keys) for field in public.schema):
            raise QueryError("The training table has no rows. Pass the data that the model was fitted to.")
        if not set(public.schema.names) & set(holdout.schema.names):
            raise QueryError("The training table has none of the holdout's columns. Give both the same names.")
        self._opened = curator_of(holdout).answer(query, ask)
        [terms] = self._opened.to_arrow().to_pylist()
        self._session, self._asked, self._sample = terms["session"], count(1), Sample.of(holdout, max_rows)
        self._unbounded = terms["unbounded"]  # if the search for max_rows failed
        self.cost = self._opened.cost
        self.rows: int = round(terms["rows"])  # noisy
        self.threshold: float = terms["threshold"]
        self.overfits_left = int(overfits)

    def __reduce__(self) -> NoReturn:
        raise QueryError(
            "A ReusableHoldout cannot be pickled or copied. Share this one between threads, or open another."
        )

    def __repr__(self) -> str:
        state = f"about {self.rows:,} rows, threshold {self.threshold:.3g}, {self.overfits_left:,} overfits left"
        notes = [*self._opened.notes, *filter(None, [self._opened.reason])]
        return legible("\n".join([f"ReusableHoldout({state})", *notes]))

    def average(self, score: object, bounds: Bounds = None) -> HoldoutAverage:
        """The average of `score`, clamped to `bounds` or to those that it is known to have. Null scores 0."""
        return self.averages([score], bounds)[0]

    def averages(self, scores: Iterable[object], bounds: Bounds = None) -> list[HoldoutAverage]:
        """As `average` for each in turn, in one pass over the rows. Any after the last overfit are NaN."""
        answer = curator_of(self._table).resume(
            CheckHoldout(self._session, scores_of(self._table.schema, scores, bounds))
        )
        opened, estimate, averages = self._opened, answer.columns["average"], []
        explained = replace(answer, notes=opened.notes, reason=opened.reason, max_rows=opened.max_rows)
        for position, row in enumerate(answer.to_arrow().to_pylist()):
            own = {"average": estimate.take(np.array([position]))}
            if self._unbounded:
                own = {"average": Within(own["average"].values, row["low"], row["high"])}
            shown, rank = replace(answer if row["average"] is None else explained, columns=own), next(self._asked)
            share = self._sample.share(self.cost) / (rank * (rank + 1))  # Σ 1/(k(k + 1)) = 1
            average = HoldoutAverage.of(shown, self._sample, (row["low"], row["high"]), share)
            average.overfit = row["overfit"]
            averages.append(average)
        self.overfits_left = min(self.overfits_left, row["overfits_left"])
        return averages
