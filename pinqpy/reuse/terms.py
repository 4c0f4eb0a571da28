"""What the curator states about reuse. With the plan and the cost, it is all that reuse depends on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

from pinqpy.errors import QueryError
from pinqpy.plan.limits import whole
from pinqpy.plan.periods import Periods
from pinqpy.plan.tables import During, Plan, walk


@dataclass(frozen=True)
class Terms:
    data_version: str | None = None
    """While it stands, the rows do: all of them, or with periods those of closed periods and of tables with no time."""
    closed_after: int | None = None
    """The days after its end in which a period's rows may still change."""
    public: dict[str, bytes] = field(default_factory=dict)
    """A public table needs no version, since it can be known by a checksum. These are by name."""
    revisions: dict[str, int] = field(default_factory=dict)
    """For each table, how often its rows had changed under this version, before there were answers."""

    @staticmethod
    def of(reuse: object, data_version: object, closed_after: object) -> "Terms | None":
        if not isinstance(reuse, bool):
            raise QueryError(f"reuse is True or False, not {reuse!r}.")
        if not (data_version is None or (isinstance(data_version, str) and data_version.isprintable())):
            raise QueryError(f'data_version is some text, such as "1", not {data_version!r}.')
        days = None if closed_after is None else whole(closed_after, "closed_after, in days,", least=0, most=100_000)
        return Terms(data_version, days) if reuse else None

    def closed(self, periods: Periods, today: date) -> int:
        """How many periods are closed on that day."""
        return 0 if self.closed_after is None else max(periods.number(today - timedelta(self.closed_after)), 0)

    def version_of(self, plans: Iterable[Plan], today: date) -> str | None:
        """That which vouches for all the rows of some settled plans. With none, they are known only in one opening."""
        for step in (step for plan in plans for step in walk(plan) if isinstance(step, During)):
            if step.source.periods and step.spans and step.spans[-1][1] > self.closed(step.source.periods, today):
                return None
        return self.data_version
