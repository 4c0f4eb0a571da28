"""From the sample to the population: the transfer theorem of Jung, Ligett, Neel, Roth, Sharifi-Malvajerdi and Shenfeld.

Let people be independent draws, values lie in [0, 1], and everything ever released be (ε, δ)-DP when a person is
*replaced*. For any c, d > 0, if the answers are all within α of the sample's averages except with probability β, they
are within α + c + (exp(ε) − 1) + 2d of the population's except with probability β/c + δ/d ("A new analysis of
differential privacy's generalization guarantees", 2020). The number of people does not appear, so it stays private.

The proof looks at the sample's average *given* all that was released. That is within α + c of the answer except with
probability β/c, by Markov's inequality. Now let E be the event that it exceeds the population's by exp(ε) − 1 + 2d.
Swapping one person for a fresh draw shows that the excess, times E's indicator, has a mean of at most
(exp(ε) − 1)·P[E] + δ. So P[E] ≤ δ/2d, and likewise downward.

With δ = 0 the second step is sharper: what was released weighs any two values of one person by a ratio of at most
exp(ε), which takes a probability p no further than p·exp(ε)/(p·exp(ε) + 1 − p) ≤ p + tanh(ε/4). That also holds given
who passes a filter; the step for δ > 0 does not.

A replacement is a removal and an addition, so a budget of (ε, δ) gives (2ε, (1 + exp(ε))·δ).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, exp, expm1, inf, log, sqrt, tanh
from statistics import NormalDist
from typing import Any, NamedTuple, Self

from pinqpy.api.agg import Bounds
from pinqpy.api.budget import Budget
from pinqpy.api.database import Database
from pinqpy.api.expr import Expression
from pinqpy.api.extension import answer_behind, curator_of, plan_of
from pinqpy.api.numbers import NoisyFloat, check_confidence, number
from pinqpy.api.scores import scores_of
from pinqpy.api.table import PrivateTable
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.expressions.types import BOOL, FLOAT, INT
from pinqpy.plan.limits import real, whole
from pinqpy.plan.tables import Allocation, Filter, Kind, Plan, Project, Scan, field_of, walk


class Transfer(NamedTuple):
    """Intervals for the sample that miss with probability `miss` in all hold for the population, once widened."""

    widening: float
    """On each side, as a share of the width of the bounds."""
    miss: float

    @classmethod
    def of(cls, total: Mapping[str, Any], confidence: float) -> Self:
        """It takes the whole budget, spent or not, since when to stop is an adaptive choice too."""
        rho, delta, miss = total.get("rho", 0), total.get("delta", 0), 1 - check_confidence(confidence)
        if delta or rho:
            miss /= 2  # the other half is δ/d
            extras = [min(sqrt(rho), 1) * miss / 2**k for k in range(1, 10)]  # ρ has an ε for each δ
            deltas = [delta + extra for extra in extras if delta < delta + extra < 1]
            pairs = map(Database(**total).budget.guarantee, deltas if rho else [None])
            drift = min((expm1(2 * e) + 2 * (1 + exp(e)) * d / miss for e, d in pairs if e < 1), default=inf)
        else:
            drift = tanh(total["epsilon"] / 2)
        c = min(drift, 1) / 10  # a smaller c costs only its logarithm
        return cls(drift + c, miss * c)


class PopulationInterval(tuple[float, float]):
    vacuous: bool
    """Whether it is just the bounds, and so says nothing."""

    def __repr__(self) -> str:
        remark = ": vacuous, since these are the bounds. It takes a smaller budget in all, and enough people."
        return f"({self[0]:.4g}, {self[1]:.4g}){remark * self.vacuous}"


@dataclass(frozen=True)
class Sample:
    """What the theorem needs to know of a table. All of it is public."""

    total: dict[str, float]
    """The database's budget, and not a cap's: any answer can shape a later question."""
    obstacle: str | None
    """Why the table's averages are not over independent people, if so."""

    @classmethod
    def of(cls, table: PrivateTable, max_rows: int | None) -> Self:
        budget = Budget(curator_of(table), None).total
        total = {"rho": budget.rho} if budget.rho else {"epsilon": budget.epsilon}
        pure = not (budget.rho or budget.delta)
        obstacles = (_obstacle(step, max_rows, pure) for step in walk(plan_of(table)))
        return cls(total | {"delta": budget.delta}, next(filter(None, obstacles), None))

    def check(self) -> None:
        if self.obstacle:
            raise QueryError(f"An interval for the population {self.obstacle}")

    def share(self, cost: Any) -> float:
        """Of the chance of a miss, for what cost so much. These add up to at most 1."""
        name = "rho" if "rho" in self.total else "epsilon"
        return float(getattr(cost, name) / self.total[name])


def _obstacle(step: Plan, max_rows: int | None, pure: bool) -> str | None:
    if not isinstance(step, Scan | Filter | Project | Allocation):
        return "needs an opened table, changed only by where and select."
    if isinstance(step, Scan) and step.periods:
        return "needs one budget for all rows, and this one has periods."
    if isinstance(step, Filter) and not pure:
        return "of a filtered table needs a budget in ε alone. Ask the whole table."
    if isinstance(step, Scan) and (step.rows_per_unit > 1 or (step.kind is Kind.PEOPLE and max_rows != 1)):
        return "counts each person once. It needs one row each, or a unit and max_rows=1."
    return None


class Average(NoisyFloat):
    """Its `interval` is for the table, and its `population_interval` for what the table was drawn from."""

    _sample: Sample
    _ends: tuple[float, float]
    _share: float

    @classmethod
    def of(cls, answer: Answer, sample: Sample, ends: tuple[float, float], share: float) -> Self:
        """From the one row of `answer`, with its `share` of the chance of a miss."""
        average: Self = number(answer, "average", cls)
        vars(average).update(_sample=sample, _ends=ends, _share=share)
        return average

    def population_interval(self, confidence: float = 0.95) -> PopulationInterval:
        """All such intervals from this database hold together, with this probability, however the questions arose."""
        self._sample.check()
        transfer = Transfer.of(self._sample.total, confidence)
        least, most = low, high = self._ends
        if (miss := transfer.miss * self._share) > 1e-14 and transfer.widening < 1:  # a confidence keeps few digits
            low, high = self.interval(1 - miss)
            widening = transfer.widening * (most - least)
            low, high = max(least, low - widening), min(most, high + widening)
        interval = PopulationInterval((low, high))
        interval.vacuous = (low, high) == self._ends
        return interval


def population_average(
    table: PrivateTable, score: object, bounds: Bounds = None, *, epsilon: float | None = None, rho: float | None = None
) -> Average:
    """The average of `score`, where null scores 0. With a unit, the average over people of each one's own average."""
    max_rows = 1 if plan_of(check_table(table)).kind is Kind.PEOPLE else None
    sample = Sample.of(table, max_rows)
    sample.check()
    scores = scores_of(table.schema, [score], bounds)
    field = field_of("score", scores.values[0], table.schema)
    if field.type not in (BOOL, INT, FLOAT):  # the cast below would make zeros of it
        raise QueryError(f"The score {scores.values[0]} must be a number, and is {field.type}. Cast it, or compare it.")
    ends = scores.bounds or ((0, 1) if field.type == BOOL else field.bounds)
    if ends is None or None in ends:
        raise QueryError(f"The score {scores.values[0]} needs bounds, such as bounds=(0, 1).")
    filled = Expression(scores.values[0]).cast("double").fill_null(0.0)
    noisy = table.noisy_average(filled, ends, epsilon=epsilon, rho=rho, max_rows=max_rows)
    return Average.of(answer_behind(noisy), sample, ends, sample.share(answer_behind(noisy).whole_cost))


def check_table(table: object) -> PrivateTable:
    if not isinstance(table, PrivateTable):
        raise QueryError(
            f"Expected a PrivateTable, not a {type(table).__name__}. Open it: PrivateTable(data, epsilon=…)."
        )
    return table


@dataclass(frozen=True)
class SampleSize:
    rows: int
    budget: dict[str, float]
    """To open the table with. Each question takes an equal part."""
    split_rows: int
    """What it takes with no privacy, by giving each question fresh rows of its own (Hoeffding's inequality)."""

    @property
    def vacuous(self) -> bool:
        """Whether fresh rows for each question would do as well."""
        return self.rows >= self.split_rows

    def __repr__(self) -> str:
        [(name, amount)] = self.budget.items()
        verdict = (
            "Vacuous: fresh rows for each question need only" if self.vacuous else "Fresh rows for each would need"
        )
        return f"{self.rows:,} rows, with {name}={amount:g} in all. {verdict} {self.split_rows:,}."


def sample_size(queries: int, margin: float, confidence: float = 0.95) -> SampleSize:
    """People enough for so many adaptive `population_average`s to have this margin, as a share of the bounds' width."""
    queries, margin = whole(queries, "queries"), real(margin, "margin", 1e-6, 0.5)
    split = queries * ceil(log(2 * queries / (1 - check_confidence(confidence))) / (2 * margin**2))

    def rows(budget: dict[str, float]) -> float:
        transfer = Transfer.of(budget, confidence)
        if (room := margin - transfer.widening) <= 0:
            return inf
        miss = transfer.miss / queries
        if "rho" in budget:
            noise = -NormalDist().inv_cdf(miss / 2) * sqrt(queries / (2 * budget["rho"]))
        else:
            noise = -log(miss) * queries / budget["epsilon"]
        return noise / room * (1.01 + 2 * room)  # the count that divides an average is noisy too

    budgets = [{"epsilon": float(f"{margin * k / 10:.2g}")} for k in range(7, 12)]
    budgets += [{"rho": float(f"{(margin * k / 200) ** 2:.2g}")} for k in range(6, 22)]
    least, budget = min(((rows(budget), budget) for budget in budgets), key=lambda pair: pair[0])
    return SampleSize(ceil(least), budget, split)
