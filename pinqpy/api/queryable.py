"""What a table and a database have in common: a budget, and SQL."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from pinqpy.api.budget import Budget
from pinqpy.api.explanation import Explanation
from pinqpy.api.joins import caps
from pinqpy.api.noisy import Summing, split
from pinqpy.api.release import Release
from pinqpy.curator.gate import Gate, RequestedBudget
from pinqpy.plan.queries import Query
from pinqpy.plan.tables import Plan

Params = Sequence[Any] | Mapping[str, Any] | None


class SqlOptions(Summing, total=False):
    dialect: str | None
    bounds: Mapping[str, Any] | None
    """By column, for aggregates."""
    max_matches: int | tuple[int, int] | None
    """For joins of private tables that have no unit."""


class Queryable(ABC):
    _gate: Gate
    _plan: Any = None

    @abstractmethod
    def _visible(self) -> Mapping[str, Plan]:
        """The tables that SQL may name."""

    @property
    def budget(self) -> Budget:
        return Budget(self._gate, self._plan)

    def sql(self, text: str, params: Params = None, **options: Unpack[SqlOptions]) -> Release:
        return Release(self._gate.answer(*self._compile(text, params, **options), text))

    def explain_sql(self, text: str, params: Params = None, **options: Unpack[SqlOptions]) -> Explanation:
        """What `sql` would do with the same arguments. It costs nothing."""
        query, ask = self._compile(text, params, **options)
        return Explanation(lambda ask: self._gate.explain(query, ask, " ".join(text.split())), ask)

    def _compile(self, text: str, params: Params = None, **options: Any) -> tuple[Query, RequestedBudget]:
        from pinqpy.sql import compile_sql  # sqlglot is slow to import

        ask, max_rows = split(options, SqlOptions.__optional_keys__)
        dialect, bounds = options.get("dialect") or "duckdb", options.get("bounds")
        limits = {"max_rows": max_rows, "max_total": options.get("max_total")}
        limits["max_matches"] = caps(options.get("max_matches"))
        return compile_sql(text, self._visible(), params=params, dialect=dialect, bounds=bounds, **limits), ask
