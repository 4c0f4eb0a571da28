"""A budget with periods, as users see it."""

from dataclasses import dataclass, replace

from pinqpy.curator.opening import OpenCatalog
from pinqpy.curator.protocol import PeriodBalance
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.plan.limits import whole
from pinqpy.plan.periods import TIMELESS
from pinqpy.privacy.ledger import Account, Ledger


@dataclass(frozen=True)
class PeriodView:
    """It takes the tables from the ledger, since the command line shows a budget without opening them."""

    ledger: Ledger
    catalog: OpenCatalog
    account: Account

    def balances(self) -> list[PeriodBalance]:
        if not (periods := self.catalog.periods):
            raise QueryError("This budget has no periods. Give periods= and time= when you open the data.")
        numbers = sorted(self._all if self.account.periods is None else self.account.periods)
        amounts = self.ledger.by_period(replace(self.account, periods=frozenset(numbers)))
        return [
            PeriodBalance(None if number == TIMELESS else periods.start(number), Amount.of(spent), Amount.of(left))
            for number, (spent, left) in zip(numbers, amounts, strict=True)
        ]

    def budgets(self, periods: object = None) -> int:
        """How many times its limit the account can take from a person in so many periods, or in as many as can be."""
        count = self._most if periods is None else whole(periods, "periods")
        return count if self.catalog.periods and self.ledger.is_by_period(self.account) else 1

    def promise(self) -> str:
        """The guarantee in words, or nothing if there are no periods."""
        if not (periods := self.catalog.periods):
            return ""
        name, total = periods.length, self.ledger.limit(self.account)
        timeless = " All tables with no time column count as one more." * (TIMELESS in self._all)
        if not self.ledger.is_by_period(self.account):
            return f"Each {name} since {periods.since} has a budget of its own. This cap is for all of them together."
        most = f"{total * self._most}, for k = {self._most:,}"
        return (
            f"Each {name} since {periods.since} has a budget of {total}. A person with rows in k {name}s loses at "
            f"most k times that.{timeless} So far, that is at most {most}."
        )

    @property
    def _all(self) -> set[int]:
        has_timeless = any(unit.periods and not unit.time for unit in self.ledger.store.units().values())
        return set(range(TIMELESS if has_timeless else 0, self.catalog.period_count))

    @property
    def _most(self) -> int:
        """The most periods that one person is in."""
        units, count = self.ledger.store.units().values(), max(len(self._all), 1)
        return min(count, sum(unit.rows for unit in units)) if units and not any(u.column for u in units) else count
