"""The table that a job reads, with what bounds a person in it: a stability, a given max_rows, or one to be found."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Self

import numpy as np

from pinqpy.curator.reader import Reader
from pinqpy.engine.execution import Execution
from pinqpy.estimate.answers import Amount, Answer, Columns
from pinqpy.expressions.schema import UNIT
from pinqpy.mechanisms import bounding
from pinqpy.plan.tables import Distinct, Explode, Group, Kind, Plan, Truncation
from pinqpy.plan.totals import Activity, Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.mechanisms import calibrate, describe_choice
from pinqpy.strategy.jobs import Context, Step

MAX_ROWS_SHARE = Fraction(15, 100)


@dataclass
class Findings:
    """What a job chose on its way, all of it noisy."""

    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    max_rows: int | None = None
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def answer(self, columns: Columns) -> Answer:
        return Answer(columns, tuple(self.notes), " ".join(self.reasons) or None, self.max_rows, self.bounds)


@dataclass(frozen=True)
class Subject:
    source: Plan
    stability: int
    max_rows: int | None

    @classmethod
    def of(cls, source: Plan, max_rows: int | None, context: Context) -> Self:
        if source.kind is Kind.PEOPLE and _one_row_each(source):
            source, max_rows = Truncation(source, 1), None  # which drops nothing, and needs no search
        return cls(source, context.stability(source), max_rows)

    @property
    def weighted(self) -> bool:
        return self.source.kind is Kind.PEOPLE

    @property
    def searches(self) -> bool:
        return self.weighted and self.max_rows is None

    @property
    def reach(self) -> int:
        """As `Reader.reach`; 1 while max_rows is unknown."""
        return self.max_rows or self.stability

    @property
    def given(self) -> list[str]:
        """What margins worked out from `reach` assume."""
        return ["max_rows = 1"] if self.searches else []

    def left_of(self, cost: Cost) -> Cost:
        """What `read` leaves of `cost` for the answers."""
        return cost * (1 - MAX_ROWS_SHARE) if self.searches else cost

    def read(
        self,
        execution: Execution,
        groups: Groups,
        cost: Cost,
        findings: Findings,
        ways: int = 1,
        leeway: int = 1,
        enough: int | None = None,
        euclidean: bool = False,
    ) -> Reader:
        """Settle max_rows, for answers that will split what is left of `cost` so many `ways`.

        `enough`, if given, is a total to which a person adds 0 or 1. It stops the search at a max_rows whose noise is a
        few percent of it, however many people have more rows.
        """
        max_rows = self.max_rows
        if self.searches:
            above = execution.activity(Activity(self.source, groups, bounding.SIZES, euclidean))
            if enough is not None:
                above[1:] = np.minimum(above[1:], enough // (2 * np.array(bounding.SIZES[1:])))
            tolerated = bounding.tolerated_people(calibrate(self.left_of(cost) * Fraction(1, ways), 1), len(groups))
            chosen = bounding.choose_max_rows(cost * MAX_ROWS_SHARE, above, tolerated, leeway)
            max_rows = findings.max_rows = max(chosen, 1)
            where = " in a group" if euclidean else ""
            findings.notes.append(
                f"Chose max_rows = {max_rows:,}: answers and intervals count no person for more{where}."
            )
            if not chosen:
                findings.reasons.append(
                    "Too few people to find max_rows at this cost, so each counts as one row. "
                    "Give max_rows=, or spend more."
                )
        return Reader(execution, self.source, groups, self.stability, max_rows)

    def explain(self, cost: Cost) -> list[Step]:
        if not self.searches:
            return []
        mechanism = f"{describe_choice(cost)}, for a number of rows that few people exceed; margins grow with it"
        return [Step("find max_rows", Amount.of(cost * MAX_ROWS_SHARE), mechanism)]


def _one_row_each(plan: Plan) -> bool:
    while plan.row_wise and not isinstance(plan, Explode):
        plan = plan.inputs[0]
    if not isinstance(plan, Group | Distinct):
        return False
    keys = [plan.schema[name] for name in (plan.keys if isinstance(plan, Group) else plan.schema.names)]
    return all(key.origin == UNIT and key.identifies for key in keys)
