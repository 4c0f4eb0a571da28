"""The noisy aggregates, written once for a whole table and for its groups."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Set
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from pinqpy.api import agg
from pinqpy.api.agg import Aggregation, Bounds
from pinqpy.api.arguments import aggregates
from pinqpy.api.explanation import Explanation
from pinqpy.api.release import Release
from pinqpy.curator.protocol import Curator, RequestedBudget
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Answer
from pinqpy.plan.queries import Aggregate, Key
from pinqpy.plan.tables import Plan

Whole = TypeVar("Whole")
Real = TypeVar("Real")
Several = TypeVar("Several")


class Spending(TypedDict, total=False):
    """What every noisy query takes."""

    epsilon: float | None
    delta: float | None
    rho: float | None
    within: float | None
    """In place of those, for counts and sums: spend the least that gives this margin at 95%."""
    max_rows: int | None
    """With a unit: the most rows' worth that a person counts for. Found privately unless given."""


class Summing(Spending, total=False):
    """What a query with sums takes."""

    max_total: float | None
    """With a unit: the most that one person adds to a sum, in all groups together. Found privately unless given."""


def split(options: Mapping[str, Any], known: Set[str] = Spending.__optional_keys__) -> tuple[RequestedBudget, Any]:
    """What to spend, and max_rows."""
    for name in options.keys() - known:
        raise QueryError(f"There is no option {name}=. {did_you_mean(name, sorted(known))}")
    return RequestedBudget(*map(options.get, ("epsilon", "delta", "rho", "within"))), options.get("max_rows")


class Aggregable(ABC, Generic[Whole, Real, Several]):
    _curator: Curator
    _plan: Plan
    _keys: tuple[Key, ...] = ()
    _crossed = True

    @abstractmethod
    def _present(self, answer: Answer, several: bool) -> Any: ...

    def noisy_count(self, **spending: Unpack[Spending]) -> Whole:
        return self._noisy({"count": agg.count()}, spending)  # type: ignore[no-any-return]

    def noisy_count_distinct(self, value: object, **spending: Unpack[Spending]) -> Whole:
        return self._noisy({"count_distinct": agg.count_distinct(value)}, spending)  # type: ignore[no-any-return]

    def noisy_sum(self, value: object, bounds: Bounds = None, **spending: Unpack[Summing]) -> Real:
        return self._real("sum", agg.sum(value, bounds), spending)

    def noisy_average(self, value: object, bounds: Bounds = None, **spending: Unpack[Spending]) -> Real:
        return self._real("average", agg.average(value, bounds), spending)

    def noisy_variance(self, value: object, bounds: Bounds = None, **spending: Unpack[Spending]) -> Real:
        return self._real("variance", agg.variance(value, bounds), spending)

    def noisy_stddev(self, value: object, bounds: Bounds = None, **spending: Unpack[Spending]) -> Real:
        return self._real("stddev", agg.stddev(value, bounds), spending)

    def noisy_median(self, value: object, bounds: Bounds = None, **spending: Unpack[Spending]) -> Real:
        return self._real("median", agg.median(value, bounds), spending)

    def noisy_quantiles(
        self, value: object, fractions: Iterable[float], bounds: Bounds = None, **spending: Unpack[Spending]
    ) -> Several:
        """A list of numbers; for groups, columns named like "quantile_0.9"."""
        asked = list(fractions) if isinstance(fractions, Iterable) else []
        named = {f"quantile_{fraction}": agg.quantile(value, fraction, bounds) for fraction in asked}
        if not named or len(named) < len(asked):
            raise QueryError(f"Give a list of different fractions, such as [0.1, 0.9], not {fractions!r}.")
        return self._noisy(named, spending, several=True)  # type: ignore[no-any-return]

    def noisy_aggregate(self, named: Mapping[str, Aggregation] | None = None, /, **more: Any) -> Release:
        """Several aggregates at one price, as in `noisy_aggregate(n=agg.count(), total=agg.sum("x"), epsilon=1)`."""
        return Release(self._curator.answer(*self._query(named, more)))

    def explain(self, named: Mapping[str, Aggregation] | None = None, /, **more: Any) -> Explanation:
        """What `noisy_aggregate` would do with the same arguments. It costs nothing."""
        query, ask = self._query(named, more)
        return Explanation(lambda ask: self._curator.explain(query, ask), ask)

    def _real(self, name: str, aggregation: Aggregation, spending: Spending) -> Real:
        return self._noisy({name: aggregation}, spending)  # type: ignore[no-any-return]

    def _noisy(self, named: Mapping[str, Aggregation], spending: Spending, several: bool = False) -> Any:
        split(spending, Summing.__optional_keys__)
        return self._present(self._curator.answer(*self._query(named, spending)), several)

    def _query(self, named: object, more: Mapping[str, Any]) -> tuple[Aggregate, RequestedBudget]:
        options = {name: value for name, value in more.items() if name in Summing.__optional_keys__}
        asked = aggregates(self._plan.schema, named, {name: more[name] for name in more if name not in options})
        ask, max_rows = split(options, Summing.__optional_keys__)
        return Aggregate(self._plan, max_rows, self._keys, asked, self._crossed, options.get("max_total")), ask
