"""The calendar by which a budget is divided."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Call, Column, Expr, Literal, conjoin
from pinqpy.storage.units import PrivacyUnit

TIMELESS = -1
"""The period of all rows of the tables that have no time column."""
MAX_PERIODS = 50_000

_DAYS, _MONTHS = {"day": 1, "week": 7}, {"month": 1, "quarter": 3, "year": 12}

Spans = tuple[tuple[int, int], ...]
"""Runs of periods, each as its first number and the one after its last."""


class Periods(Node):
    """Calendar days, weeks, months, quarters or years, each with a budget of its own. Weeks begin on Monday.

    The first begins on `since`, and has the number 0. `zone` is that of the time columns, and of the clock.
    """

    length: str
    since: date | str
    zone: str = "UTC"

    def __post_init__(self) -> None:
        lengths = [*_DAYS, *_MONTHS]
        if self.length not in lengths:
            hint = did_you_mean(str(self.length), lengths)
            raise QueryError(f"A period is a day, week, month, quarter or year, not {self.length!r}. {hint}")
        try:
            since = vars(self)["since"] = date.fromisoformat(str(self.since).removesuffix(" 00:00:00"))
        except ValueError:
            raise QueryError(f"The periods' since is a date such as '2024-01-01', not {self.since!r}.") from None
        if self.start(0) != since:
            raise QueryError(f"No {self.length} begins on {since}. Start the periods on {self.start(0)}.")
        try:
            today = self.today()
        except (KeyError, OSError, TypeError, ValueError):
            raise QueryError(f"There is no time zone {self.zone!r}. Give a name such as 'Europe/Paris'.") from None
        if self.number(today) >= MAX_PERIODS:
            raise QueryError(f"There are at most {MAX_PERIODS:,} periods. Start later, or choose longer ones.")
        super().__post_init__()

    def __str__(self) -> str:
        """As a ledger keeps them."""
        return f"{self.length} {self.since} {self.zone}"

    @staticmethod
    def among(units: Mapping[str, PrivacyUnit]) -> "Periods | None":
        """Those of a ledger's tables."""
        return next((Periods(*unit.periods.split()) for unit in units.values() if unit.periods), None)

    def today(self) -> date:
        return datetime.now(UTC if self.zone == "UTC" else ZoneInfo(self.zone)).date()

    def number(self, day: date) -> int:
        """Of the period that holds `day`. It is negative before the first."""
        return self._count(day) - self._count(self._first)

    def start(self, number: int) -> date:
        count = self._count(self._first) + number
        if self.length in _DAYS:
            return date.min + timedelta(count * _DAYS[self.length])
        year, month = divmod(count * _MONTHS[self.length], 12)
        return date(year, month + 1, 1)

    def key(self, time: str) -> Expr:
        """The first day of each row's period."""
        return Call("cast", (Call("date_trunc", (Literal(self.length), Column(time))), Literal("DATE")))

    def condition(self, time: str, numbers: Iterable[int]) -> Expr:
        """True of just the rows whose `time` is in one of these periods."""
        if not (numbers := sorted(set(numbers))):
            return Literal(False)
        ends = ("ge", numbers[0]), ("lt", numbers[-1] + 1)
        tests = [Call(test, (Column(time), Literal(self.start(number)))) for test, number in ends]
        if numbers[-1] - numbers[0] >= len(numbers):
            tests.append(Call("in", (self.key(time), Literal(tuple(map(self.start, numbers))))))
        return conjoin(tests)

    @property
    def _first(self) -> date:
        return date.fromisoformat(str(self.since))

    def _count(self, day: date) -> int:
        """From the start of the calendar, which was a Monday."""
        if self.length in _DAYS:
            return (day - date.min).days // _DAYS[self.length]
        return (12 * day.year + day.month - 1) // _MONTHS[self.length]


def spans_of(numbers: Iterable[int]) -> Spans:
    runs = (list(run) for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    return tuple((run[0][1], run[-1][1] + 1) for run in runs)
