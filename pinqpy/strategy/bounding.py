"""How a job bounds each person: by the table's stability, by a given max_rows, or by one that it finds."""

from dataclasses import dataclass
from fractions import Fraction
from math import sqrt
from typing import Self

from pinqpy.estimate.answers import Amount
from pinqpy.expressions.schema import UNIT
from pinqpy.mechanisms.bounding import find_max_rows
from pinqpy.mechanisms.selection import describe_choice
from pinqpy.plan.tables import Distinct, Explode, Group, Kind, Plan, Truncation
from pinqpy.plan.totals import Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Noise, calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.jobs import Context, Findings, Step

MAX_ROWS_SHARE = Fraction(15, 100)
NO_MAX_ROWS = "Too few people to find max_rows at this cost. Spend more, or give max_rows."


@dataclass(frozen=True)
class Bounding:
    source: Plan
    """As it will run."""
    stability: int
    max_rows: int | None

    @classmethod
    def of(cls, source: Plan, max_rows: int | None, context: Context) -> Self:
        if source.kind is Kind.PEOPLE and one_row_each(source):
            source, max_rows = Truncation(source, 1), None  # which drops nothing, and needs no search
        return cls(*context.settle(source), max_rows)

    @property
    def weighted(self) -> bool:
        return self.source.kind is Kind.PEOPLE

    @property
    def searches(self) -> bool:
        return self.weighted and self.max_rows is None

    @property
    def bound(self) -> int:
        """The contribution bound, for forecasts. It is 1 while max_rows is unknown."""
        return self.max_rows or self.stability

    def left_of(self, cost: Cost) -> Cost:
        """What `table` leaves of `cost` for the answers."""
        return cost * (1 - MAX_ROWS_SHARE) if self.searches else cost

    def table(
        self,
        access: Access,
        groups: Groups,
        cost: Cost,
        findings: Findings,
        ways: int = 1,
        leeway: int = 1,
    ) -> BoundedTable:
        """Settle max_rows, for answers that will split what is left of `cost` so many `ways`.

        If the search fails, `findings` gets a reason, and the caller must give no number that seems sure.
        """
        table = access.table(self.source).grouped(groups, self.max_rows)
        if not self.searches:
            return table
        tolerated = tolerated_people(calibrate(self.left_of(cost) * Fraction(1, ways), 1), len(groups))
        chosen = int(find_max_rows(table, cost * MAX_ROWS_SHARE, tolerated, leeway).values[0])
        if chosen:
            findings.max_rows = chosen
            findings.notes.append(f"Chose max_rows = {chosen:,}: answers and intervals count no person for more.")
        else:
            findings.reasons.append(NO_MAX_ROWS)
        return table.grouped(groups, chosen or 1)

    def explain(self, cost: Cost) -> list[Step]:
        if not self.searches:
            return []
        mechanism = f"{describe_choice(cost)}, for a number of rows that few people exceed; margins grow with it"
        return [Step("find max_rows", Amount.of(cost * MAX_ROWS_SHARE), mechanism)]


def tolerated_people(noise: Noise, groups: int) -> int:
    """How many people may exceed a bound, where `noise` is each answer's at a bound of 1.

    A bound that is 1 higher adds that much noise to every group, and takes a bias of 1 for each such person out of all
    groups together. Among very many groups, most of the bias falls on a few.
    """
    return min(round(1.5 * noise.std * min(groups, 4 * sqrt(groups))), 2**62)


def one_row_each(plan: Plan) -> bool:
    while plan.row_wise and not isinstance(plan, Explode):
        plan = plan.inputs[0]
    if not isinstance(plan, Group | Distinct):
        return False
    keys = [plan.schema[name] for name in (plan.keys if isinstance(plan, Group) else plan.schema.names)]
    return all(key.origin == UNIT and key.identifies for key in keys)
