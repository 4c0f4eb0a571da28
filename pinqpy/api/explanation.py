"""What a query would cost and how accurate it would be, told for free."""

from collections.abc import Callable
from math import isnan
from typing import TYPE_CHECKING, NoReturn

from pinqpy.api.display import a_person_is, html_table, plain, rounded, text_table
from pinqpy.curator.protocol import Forecast, RequestedBudget
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.spelling import legible
from pinqpy.strategy.jobs import Margin, Step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Section = tuple[list[str], list[list[str]], list[bool]]


class Explanation:
    def __init__(self, forecast: Callable[[RequestedBudget], Forecast], ask: RequestedBudget) -> None:
        self._at, self._ask, self._forecast = forecast, ask, forecast(ask)

    @property
    def cost(self) -> Amount:
        return self._forecast.cost

    @property
    def remaining(self) -> Amount:
        """The most that this query could spend now. With periods, that is in the fullest one that it reads."""
        return self._forecast.remaining

    @property
    def stability(self) -> int:
        """Of the table that the query reads; 1 for a table of people."""
        return self._forecast.trail[-1][1] or 1

    @property
    def steps(self) -> tuple[Step, ...]:
        """Each mechanism, with its `purpose`, `cost` and `margins`."""
        return self._forecast.steps

    @property
    def margins(self) -> list[Margin]:
        """Each has the `name` of an answer, its 95% margin or NaN as `size`, and in `given` what that assumes."""
        return _margins(self.steps)

    @property
    def notes(self) -> tuple[str, ...]:
        """What it would reuse of your earlier answers."""
        return self._forecast.notes

    @property
    def seconds(self) -> float | None:
        """On a server, the time from the charge to the reply, whatever the rows. None in one process."""
        return self._forecast.seconds

    def plot(self) -> "Figure":
        """Each margin of a new answer against the cost, from a tenth of this one to ten times.

        It needs the `plot` extra.
        """
        from pinqpy.api.plots import plot_trade_off

        asked = self._forecast.asked
        in_rho = bool(asked.rho) and self._ask.epsilon is None
        here = asked.rho if in_rho else asked.epsilon
        costs = [here * 10 ** (step / 10) for step in range(-10, 11)]
        delta = asked.delta or None
        asks = [RequestedBudget(rho=cost, delta=delta) if in_rho else RequestedBudget(cost, delta) for cost in costs]
        steps = (forecast.anew or forecast.steps for forecast in map(self._at, asks))
        known = [[margin for margin in _margins(own) if not isnan(margin.size)] for own in steps]
        return plot_trade_off("ρ" if in_rho else "ε", costs, known)

    def __reduce__(self) -> NoReturn:
        raise QueryError("A pickled explanation would hold the private rows. Keep its text, cost or margins instead.")

    def _headline(self) -> list[str]:
        cost, left = self.cost, self._forecast.remaining
        short = any(a > b * (1 + 1e-9) for a, b in ((cost.epsilon, left.epsilon), (cost.delta, left.delta)))
        verdict = "more than the" if short else "out of the"
        remains = left.describe(in_rho=bool(cost.rho))
        price = f"This would cost {cost}, {verdict} {remains} that remains."
        price = "This would be free." if self.notes and cost == Amount() else price
        wait = [f"Its answer would leave the server after {self.seconds:g} s."] if self.seconds else []
        return [
            plain(self._forecast.query),
            price,
            *map(plain, self.notes),
            *a_person_is(self._forecast.privacy_unit),
            *wait,
        ]

    def _sections(self) -> list[_Section]:
        trail = [
            [plain(step)[:80], "all their own" if rows is None else f"{rows:,}"] for step, rows in self._forecast.trail
        ]
        steps = [[plain(step.purpose), str(step.cost), step.mechanism] for step in self.steps]
        margins = [[plain(m.name), _shown(m.size), m.given] for m in self.margins]
        sections: list[_Section] = [
            (["step", "rows that one person can change"], trail, [False, True]),
            (["part", "cost", "mechanism"], steps, [False] * 3),
            (["answer", "95% margin", ""], margins, [False, True, False]),
        ]
        return [section for section in sections if section[1]]

    def __repr__(self) -> str:
        tables = (text_table(*section) for section in self._sections())
        return legible("\n\n".join(["\n".join(self._headline()), *tables]))

    def _repr_html_(self) -> str:
        query, *lines = self._headline()
        headline = html_table([query], [[line] for line in lines], [False])
        return headline + "".join(html_table(*section) for section in self._sections())


def _margins(steps: tuple[Step, ...]) -> list[Margin]:
    return [margin for step in steps for margin in step.margins]


def _shown(size: float) -> str:
    if isnan(size):
        return "unknown"
    return "± " + rounded(int(size) if float(size).is_integer() and size < 1e15 else size, size)
