"""The tables of one database, and the facts about them that privacy rests on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from uuid import uuid4

from pinqpy.engine.contract import Engine
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.plan.tables import Plan, Scan, walk


@dataclass
class Catalog:
    engine: Engine
    scans: dict[str, Scan] = field(default_factory=dict)
    opening: str = field(default_factory=lambda: uuid4().hex)
    """Names this opening of the data. Parts are disjoint only within one."""

    def scan(self, name: str) -> Scan:
        if name not in self.scans:
            raise QueryError(f"There is no table {name!r}. {did_you_mean(name, self.scans)}")
        return self.scans[name]

    def verify(self, plans: Iterable[Plan]) -> list[str]:
        """The tables that `plans` read. Refuses a plan that misstates what a person is in one, or its columns."""
        claims = {step for plan in plans for step in walk(plan) if isinstance(step, Scan)}
        for claim in sorted(claims, key=lambda claim: claim.name):  # so that a refusal names the same one each time
            if (scan := self.scan(claim.name)) != claim and _essentials(scan) != _essentials(claim):
                raise QueryError(f"This plan is for another table than the one opened as {claim.name!r}.")
        return [claim.name for claim in claims]

    def check(self, plans: Iterable[Plan]) -> None:
        """Also refuses plans whose tables have changed since they were opened."""
        self.engine.check(self.verify(plans))


def _essentials(scan: Scan) -> tuple[object, ...]:
    columns = [column.meaning for column in scan.schema]
    return scan.protects, scan.rows_per_unit, scan.periods, scan.time, columns
