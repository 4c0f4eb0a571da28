"""What a table and a database have in common: a budget, and SQL."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Any, Unpack

from pinqpy.api.budget import Budget
from pinqpy.api.explanation import Explanation
from pinqpy.api.joins import caps
from pinqpy.api.noisy import Summing, split
from pinqpy.api.release import Release
from pinqpy.api.tables import Tables
from pinqpy.curator.protocol import Curator, RequestedBudget
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.plan.batch import MAX_TABLES, Batch
from pinqpy.plan.limits import whole
from pinqpy.plan.queries import Query
from pinqpy.plan.tables import Plan

Params = Sequence[Any] | Mapping[str, Any] | None


class SqlOptions(Summing, total=False):
    dialect: str | None
    bounds: Mapping[str, Any] | None
    """By column, for aggregates."""
    max_matches: int | tuple[int, int] | None
    """For joins of private tables that have no unit."""


class BatchOptions(SqlOptions, total=False):
    weights: Mapping[str, float] | None
    """By table: how much its error counts. Others have 1."""
    whole: bool
    """Whether counts are whole numbers, none negative. They still add up."""


class Queryable(ABC):
    _curator: Curator
    _plan: Any = None

    @abstractmethod
    def _visible(self) -> Mapping[str, Plan]:
        """The tables that SQL may name."""

    @property
    def budget(self) -> Budget:
        return Budget(self._curator, self._plan)

    def sql(self, text: str, params: Params = None, **options: Unpack[SqlOptions]) -> Release:
        return Release(self._curator.answer(*self._compile(text, params, **options), text))

    def explain_sql(self, text: str, params: Params = None, **options: Unpack[SqlOptions]) -> Explanation:
        """What `sql` would do with the same arguments. It costs nothing."""
        query, ask = self._compile(text, params, **options)
        return Explanation(lambda ask: self._curator.explain(query, ask, " ".join(text.split())), ask)

    def batch(self, queries: Mapping[str, str], **options: Unpack[BatchOptions]) -> Tables:
        """Named SQL queries, for one charge. Totals agree wherever they appear, and the cost is divided for you."""
        query, ask, text = self._compile_batch(queries, **options)
        balance = self._curator.balance(self._plan)
        return Tables(self._curator.answer(query, ask, text), text, balance)

    def explain_batch(self, queries: Mapping[str, str], **options: Unpack[BatchOptions]) -> Explanation:
        """What `batch` would do with the same arguments. It costs nothing."""
        query, ask, _ = self._compile_batch(queries, **options)
        return Explanation(lambda ask: self._curator.explain(query, ask, f"A batch: {', '.join(queries)}"), ask)

    def _compile_batch(self, texts: Mapping[str, str], **options: Any) -> tuple[Batch, RequestedBudget, str]:
        from pinqpy.sql import compile_batch

        ask, settings = _settings(options, BatchOptions.__optional_keys__)
        weights = options.get("weights") or {}
        if not isinstance(texts, Mapping) or not isinstance(weights, Mapping):
            raise QueryError("Queries and weights go by name, as in {'all': 'SELECT COUNT(*) FROM t'} and {'all': 3}.")
        whole(len(texts), "The number of tables in a batch", most=MAX_TABLES)
        for name in weights.keys() - texts.keys():
            raise QueryError(f"weights= names {name!r}, which is no table. {did_you_mean(name, list(texts))}")
        queries = compile_batch(texts, self._visible(), **settings)
        batch = Batch(tuple((n, q, weights.get(n, 1)) for n, q in queries.items()), bool(options.get("whole")))
        headers = {n: f"-- name: {n}" + (f"\n-- weight: {weights[n]}" if n in weights else "") for n in texts}
        return batch, ask, "\n".join(f"{headers[name]}\n{text.strip()}" for name, text in texts.items())

    def _compile(self, text: str, params: Params = None, **options: Any) -> tuple[Query, RequestedBudget]:
        from pinqpy.sql import compile_sql  # sqlglot is slow to import

        ask, settings = _settings(options, SqlOptions.__optional_keys__)
        return compile_sql(text, self._visible(), params=params, **settings), ask


def _settings(options: Mapping[str, Any], known: Set[str]) -> tuple[RequestedBudget, dict[str, Any]]:
    """What to spend, and how to compile."""
    ask, max_rows = split(options, known)
    limits = {"max_rows": max_rows, "max_total": options.get("max_total"), "bounds": options.get("bounds")}
    return ask, limits | {
        "max_matches": caps(options.get("max_matches")),
        "dialect": options.get("dialect") or "duckdb",
    }
