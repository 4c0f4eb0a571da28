"""Private tables. Transformations are free and lazy; whatever spends is called `noisy_*` or `sql`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike
from secrets import token_hex
from typing import Any, TypeVar, Unpack

from pinqpy.api import agg, arguments, joins, window
from pinqpy.api import scores as scoring
from pinqpy.api.agg import Aggregation
from pinqpy.api.expr import Expression, to_expr
from pinqpy.api.noisy import Aggregable, Spending, Summing, split
from pinqpy.api.numbers import FoundBounds, NoisyFloat, NoisyInt, Quantiles, number
from pinqpy.api.public import Public
from pinqpy.api.queryable import Queryable
from pinqpy.api.release import Release
from pinqpy.curator.local import LocalCurator
from pinqpy.curator.protocol import Curator, RequestedBudget
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.expressions.schema import UNIT, Schema
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types import FLOAT, as_bounds
from pinqpy.io.dataset import source_of
from pinqpy.plan import build, tables
from pinqpy.plan.declaration import Declaration, Via
from pinqpy.plan.periods import Periods
from pinqpy.plan.queries import FindBounds, Select, Top
from pinqpy.plan.tables import Kind, Plan
from pinqpy.reuse.terms import Terms

Candidate = TypeVar("Candidate")


class PrivateTable(Queryable, Aggregable[NoisyInt, NoisyFloat, Quantiles]):
    """Data behind a budget. Made directly, it is a database of one table; `Database` has the arguments' meanings."""

    _plan: Plan

    def __init__(
        self,
        data: Any,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        rho: float | None = None,
        zcdp: bool = False,
        ledger: str | PathLike[str] | None = None,
        periods: Periods | None = None,
        reuse: bool = False,
        data_version: str | None = None,
        closed_after: int | None = None,
        unit: str | Via | None = None,
        rows_per_unit: int | None = None,
        missing_unit: str = "error",
        one_person: Sequence[str] = (),
        time: str | None = None,
        bounds: Mapping[str, Any] | None = None,
        keys: Mapping[str, Any] | None = None,
        read: dict[str, Any] | None = None,
        table: str | None = None,
        name: str = "t",
    ) -> None:
        if periods is not None and time is None:
            raise QueryError("periods= needs time=, the column of dates or timestamps that puts each row in a period.")
        declared = Declaration(unit, rows_per_unit, missing_unit, bounds, keys, one_person, time)
        terms = Terms.of(reuse, data_version, closed_after)
        curator = LocalCurator.open(RequestedBudget(epsilon, delta, rho), zcdp, ledger, periods, terms)
        source = source_of(data, read, table)
        with closing(curator.catalog.connections):
            self._curator, self._plan, self.name = curator, curator.add_private(name, source, declared), name

    @classmethod
    def _of(cls, curator: Curator, plan: Plan, name: str) -> "PrivateTable":
        table = cls.__new__(cls)
        table._curator, table._plan, table.name = curator, plan, name
        return table

    def _then(self, plan: Plan) -> "PrivateTable":
        return self._of(self._curator, plan, self.name)

    @property
    def schema(self) -> Schema:
        return self._plan.schema

    @property
    def stability(self) -> int:
        """The most rows that one person can change, which multiplies the noise. With a unit it counts people: 1."""
        return self._curator.stability(self._plan)

    def __repr__(self) -> str:
        protects = {Kind.PUBLIC: "public", Kind.PEOPLE: "with a unit"}.get(self._plan.kind)
        columns = ", ".join(f"{field.name!r}: {field.type}" for field in self.schema)
        return f"PrivateTable({self.name!r}, {protects or f'stability {self.stability:,}'}, {{{columns}}})"

    def where(self, condition: object) -> "PrivateTable":
        """`condition` is an expression, a lambda that builds one, or SQL text."""
        return self._then(tables.Filter(self._plan, to_expr(condition, self.schema, "sql")))

    def select(self, /, *columns: object, **named: object) -> "PrivateTable":
        return self._then(build.select(self._plan, self._outputs("select", columns, named)))

    def with_columns(self, /, *columns: object, **named: object) -> "PrivateTable":
        return self._then(build.with_columns(self._plan, dict(self._outputs("with_columns", columns, named))))

    def select_many(self, column: str, *, max_rows: int) -> "PrivateTable":
        """A row for each of the first `max_rows` items of the list in `column`."""
        return self._then(tables.Explode(self._plan, self.schema[column].name, max_rows))

    def distinct(self, *columns: object) -> "PrivateTable":
        """The distinct values of `columns`, or of all, and no other column."""
        return self._then(build.distinct((self.select(*columns) if columns else self)._plan))

    def concat(self, other: Any) -> "PrivateTable":
        return self._then(build.concat(self._plan, self._alike(other)))

    def union(self, other: Any) -> "PrivateTable":
        return self._then(build.union(self._plan, self._alike(other)))

    def intersect(self, other: Any) -> "PrivateTable":
        return self._then(build.intersect(self._plan, self._alike(other)))

    def except_(self, other: Any) -> "PrivateTable":
        return self._then(build.except_(self._plan, self._alike(other)))

    def join(
        self, other: Any, on: object = None, how: str = "inner", max_matches: int | tuple[int, int] | None = None
    ) -> "PrivateTable":
        """With a table of the same database, or `public(data)`. `how`: inner, left, right, full, semi or anti.

        Private tables without a unit need `max_matches`: the rows of each key that each side keeps.
        """
        joined = joins.join(self._plan, self._other(other), on, how, max_matches)
        self._curator.stability(joined)  # an unbounded join is refused on this line
        return self._then(joined)

    def take(self, n: int, order_by: object, descending: bool | Iterable[bool] = False) -> "PrivateTable":
        """The first `n` rows. Nulls come last, and ties fall in a secret order that is the same in every query."""
        return self._then(build.take(self._plan, n, arguments.ordering(self.schema, order_by, descending)))

    def skip(self, n: int, order_by: object, descending: bool | Iterable[bool] = False) -> "PrivateTable":
        """The rows that `take` leaves."""
        return self._then(build.skip(self._plan, n, arguments.ordering(self.schema, order_by, descending)))

    def limit_rows(self, k: int) -> "PrivateTable":
        """At most `k` rows of each person, as a table with no unit and stability k, in which people may mix."""
        return self._then(tables.Truncation(self._plan, k))

    def group_by(self, /, *columns: object, keys: Any = None, **named: object) -> "Grouped":
        """`keys` lists the public groups: values of the one column, lists by name, tuples, or a table or release."""
        return Grouped(self, arguments.outputs(self.schema, columns, named), keys)

    def partition(self, column: object, keys: Any = None, max_parts: int | None = None) -> "Parts":
        """Disjoint parts by key, which together cost their maximum (parallel composition).

        With a unit their costs add, unless `max_parts` keeps each person in that many: then so many of the largest do.
        """
        if len(by := arguments.outputs(self.schema, [column], {})) != 1:
            raise QueryError("A partition is by one column or expression. For more, partition each part again.")
        [stated], _ = arguments.group_keys(self.schema, by, _listed(keys))
        key, field = stated.value, tables.key_field("key", stated.value, self.schema)
        listed = field.keys if stated.listed is None else stated.listed
        if listed is None:
            raise QueryError(f"A partition by {key} needs public keys. Give keys=[...], or find some with noisy_keys.")
        if max_parts is None and field.origin == UNIT:
            max_parts = 1
        return Parts(self, build.partition(self._plan, key, listed, max_parts))

    def allocate(
        self, *, epsilon: float | None = None, delta: float | None = None, rho: float | None = None
    ) -> "PrivateTable":
        """The same table under a smaller cap of its own. Nothing is set aside: it spends from this budget too."""
        limit = self._curator.limit(self._plan, RequestedBudget(epsilon, delta, rho))
        return self._then(tables.Allocation(self._plan, *limit, token_hex(16)))

    def noisy_select(
        self,
        candidates: Iterable[Candidate],
        score: Callable[[Candidate], object],
        bounds: tuple[float, float] = (0, 1),
        **spending: Unpack[Spending],
    ) -> Candidate:
        """A candidate whose scores, one for each row and clamped to `bounds`, have a high sum. Null scores 0."""
        ask, max_rows = split(spending)
        options = scoring.candidates_of(candidates, score)
        scores = tuple(scoring.score_of(self.schema, score(candidate)) for candidate in options)
        query = Select(self._plan, max_rows, scores, as_bounds(bounds, FLOAT, "The bounds"))
        answer = self._curator.answer(query, ask)
        return options[scoring.position_in(answer)]  # type: ignore[no-any-return]

    def noisy_above_threshold(
        self,
        candidates: Iterable[Candidate],
        score: Callable[[Candidate], object],
        threshold: float,
        bounds: agg.Bounds = None,
        **spending: Unpack[Spending],
    ) -> Candidate | None:
        """The first candidate whose scores' sum seems to reach `threshold`, or None. Any number cost as much as one."""
        return scoring.first_above(self._curator, self._plan, candidates, score, threshold, bounds, spending)

    def noisy_bounds(self, value: object, **spending: Unpack[Spending]) -> FoundBounds:
        """Zero or powers of two that hold nearly all values, to serve as `bounds=`."""
        ask, max_rows = split(spending)
        return FoundBounds.of(self._curator.answer(FindBounds(self._plan, max_rows, to_expr(value, self.schema)), ask))

    def _present(self, answer: Answer, several: bool) -> Any:
        return Quantiles.of(answer) if several else number(answer, next(iter(answer.columns)))

    def _visible(self) -> dict[str, Plan]:
        """Itself and public tables alone, so that SQL cannot get round its filters or its cap."""
        public = {name: scan for name, scan in self._curator.tables().items() if scan.kind is Kind.PUBLIC}
        return {**public, self.name: self._plan}

    def _outputs(self, method: str, columns: Iterable[object], named: Mapping[str, object]) -> list[tuple[str, Expr]]:
        if not (outputs := arguments.outputs(self.schema, columns, named)):
            raise QueryError(f"{method} needs at least one column or expression.")
        return outputs

    def _other(self, other: Any) -> Plan:
        if isinstance(other, Public | Release):  # a noisy answer is public already
            return self._curator.add_public(
                f"public_{token_hex(4)}", other.data if isinstance(other, Public) else other
            )
        if not isinstance(other, PrivateTable):
            raise QueryError(
                f"This {type(other).__name__} would have no protection: answers could list its rows. If it is public, "
                "pass pinqpy.public(data). If it is private, add it and the other table to one Database."
            )
        if other._curator is not self._curator:
            raise QueryError("These tables have separate budgets. Add both to one Database to combine them.")
        return other._plan

    def _alike(self, other: Any) -> Plan:
        """The other table with its columns in this one's order."""
        plan = self._other(other)
        if odd := set(plan.schema.names) ^ set(self.schema.names):
            raise QueryError(f"Only one of these tables has {sorted(odd)}. Select the same columns from each.")
        return build.select(plan, build.columns(self.schema.names))


def _listed(keys: Any) -> Any:
    """Listing keys declares them public, so `public` is allowed here and not needed."""
    return keys.data if isinstance(keys, Public) else keys


class Grouped(Aggregable[Release, Release, Release]):
    def __init__(self, table: PrivateTable, by: list[tuple[str, Expr]], keys: Any) -> None:
        self._table, self._curator, self._plan = table, table._curator, table._plan
        self._keys, self._crossed = arguments.group_keys(table.schema, by, _listed(keys))

    def aggregate(self, named: Mapping[str, Aggregation] | None = None, /, **more: Aggregation) -> PrivateTable:
        """Exact aggregates of each group that occurs, as a table that is still private."""
        if any(key.listed is not None for key in self._keys):
            raise QueryError("keys= is for noisy aggregates. Leave it out here, and filter with where if need be.")
        keys = [(key.name, key.value) for key in self._keys]
        return self._table._then(build.group(self._plan, keys, arguments.aggregates(self._plan.schema, named, more)))

    def window(
        self,
        *,
        order_by: object = (),
        descending: bool | Iterable[bool] = False,
        rows: tuple[int | None, int | None] | None = None,
        **named: object,
    ) -> PrivateTable:
        """All rows, with a new column for each function of `pinqpy.window` or aggregate, worked out within its group.

        An aggregate takes the `rows` from one distance to another, as in (−2, 0); None is the group's edge. By default
        it runs up to the row and its ties, or with no order takes the whole group.
        """
        orders = arguments.ordering(self._plan.schema, order_by, descending)
        calls = window.calls(self._plan.schema, named, rows, bool(orders))
        return self._table._then(build.window(self._plan, [key.value for key in self._keys], orders, calls))

    def noisy_top(self, k: int, by: Aggregation | None = None, **spending: Unpack[Summing]) -> Release:
        """The `k` groups with the most rows, or the highest `by`, highest first."""
        split(spending, Summing.__optional_keys__)
        by = agg.count() if by is None else by
        query, ask = self._query({getattr(by, "function", "by"): by}, spending)
        return Release(self._curator.answer(Top(query, k), ask))

    def noisy_keys(self, **spending: Unpack[Spending]) -> Release:
        """The keys that enough people have to be shown. The result serves as `keys=`."""
        return self._noisy({}, spending)  # type: ignore[no-any-return]

    def noisy_bounds(self, value: object, **spending: Unpack[Spending]) -> FoundBounds:
        """One pair for the rows of all the groups, since the groups of a query share their bounds."""
        rows = self._table
        for key in self._keys:
            field = tables.field_of(key.name, key.value, self._plan.schema)
            if (listed := field.keys if key.listed is None and not field.implied else key.listed) is not None:
                rows = rows.where(Expression(key.value).is_in(listed))
        return rows.noisy_bounds(value, **spending)

    def _present(self, answer: Answer, several: bool) -> Release:
        return Release(answer)


class Parts(Mapping[Any, PrivateTable]):
    """From key to part. A part is made when it is asked for, so a partition with many keys costs little."""

    def __init__(self, table: PrivateTable, partition: tables.Partition) -> None:
        self._table, self._partition = table, partition
        self._positions = {key: position for position, key in enumerate(partition.keys.to_pylist())}

    def __getitem__(self, key: Any) -> PrivateTable:
        return self._table._then(tables.Part(self._partition, self._position(key)))

    def _position(self, key: Any) -> int:
        if key in self._positions:
            return self._positions[key]
        try:  # as the user listed it, such as a date as text
            [cast] = tables.field_of("key", self._partition.key, self._table.schema).as_keys([key]).to_pylist()
        except QueryError:
            raise KeyError(key) from None
        return self._positions[cast]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return f"{len(self):,} parts by {self._partition.key}"
