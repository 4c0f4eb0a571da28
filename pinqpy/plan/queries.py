"""Questions that cost budget. The curator has one job for each class."""

from math import prod
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.node import Node
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types import BINARY, STRING
from pinqpy.expressions.types.constants import constant
from pinqpy.plan.aggregates import EXTREMES, Agg
from pinqpy.plan.limits import CELL_BYTES, MAX_ANSWER_CELLS, MAX_GROUPS, MAX_SCORES, real, whole
from pinqpy.plan.tables import Kind, Plan, check_keys, check_name, comparable, key_field, walk


def check_cells(cells: int, most: int = MAX_ANSWER_CELLS, limit: str = "the limit") -> None:
    if cells > most:
        raise QueryError(
            f"This query has {cells:,} cells (groups times columns, and one for each {CELL_BYTES} bytes of "
            f"text), and {limit} is {most:,}. Ask for fewer groups or aggregates."
        )


def check_groups(groups: int) -> None:
    if groups > MAX_GROUPS:
        raise QueryError(f"These keys make {groups:,} groups, and the limit is {MAX_GROUPS:,}. List fewer keys.")


class Query(Node):
    def __post_init__(self) -> None:
        super().__post_init__()
        check_cells(self.cells)

    @property
    def cells(self) -> int:
        """The values that the query releases, as far as its plan shows."""
        return 1

    @property
    def sources(self) -> tuple[Plan, ...]:
        """Every table that the query reads. The charge and the caps follow from these."""
        raise NotImplementedError


class TableQuery(Query):
    """A question about one table."""

    source: Plan
    max_rows: int | None

    def __post_init__(self) -> None:
        if self.source.kind is Kind.PUBLIC:
            raise QueryError("This table is public and needs no noise. Ask a private table, or join it with one.")
        if self.max_rows is not None:
            whole(self.max_rows, "max_rows")
            if self.source.kind is not Kind.PEOPLE:
                raise QueryError("max_rows is for a table with a unit. Leave it out, or open the table with unit=.")
        super().__post_init__()

    @property
    def sources(self) -> tuple[Plan, ...]:
        return (self.source,)


class Key(Node):
    name: str
    value: Expr
    listed: pa.Array | None = None
    """The keys that the query lists, in place of those that the schema knows."""


class Aggregate(TableQuery):
    """Noisy aggregates for each group. With no aggregates, the keys alone."""

    keys: tuple[Key, ...]
    aggregates: tuple[tuple[str, Agg], ...]
    crossed: bool = True
    """False when the listed keys are the columns of one table, with a row for each group."""
    max_total: float | None = None
    """A bound on the norm of one person's totals by group, for each sum."""

    def __post_init__(self) -> None:
        if (most := self.max_total) is not None:
            if type(number := constant(most)[0]) not in (int, float) or not 1e-20 <= number <= 1e20:
                raise QueryError(f"max_total must be a positive number, from 1e-20 to 1e20, not {most!r}.")
            if self.source.kind is not Kind.PEOPLE:
                raise QueryError("max_total is for a table with a unit. Give bounds=, or open the table with unit=.")
            if all(agg.function != "sum" for _, agg in self.aggregates):
                raise QueryError("max_total is for sums, and this query has none. Leave it out, or give max_rows=.")
            vars(self)["max_total"] = float(number)
        if not self.keys and not self.aggregates:
            raise QueryError("Name at least one aggregate, such as n=agg.count().")
        for name, agg in self.aggregates:
            check_name(name)
            if agg.function in EXTREMES:
                raise QueryError(f"{agg} is one person's value. Ask for a quantile, such as 0.01 or 0.99.")
        lengths = {-1 if key.listed is None else len(key.listed) for key in self.keys}
        if not self.crossed and (len(lengths) != 1 or -1 in lengths):
            raise QueryError("A table of keys needs a column for each of the query's keys.")
        super().__post_init__()

    @cached_property
    def awaits_public_keys(self) -> bool:
        """Whether the rows of a public table may decide on the groups. The curator reads those before the charge."""
        return any(key.listed is None for key in self.keys) and any(s.kind is Kind.PUBLIC for s in walk(self.source))

    @property
    def key_lists(self) -> tuple[pa.Array | None, ...]:
        """The values of each key, or None where they are not public."""
        return tuple(field.keys for field in self.schema.fields[: len(self.keys)])

    @property
    def has_public_keys(self) -> bool:
        return all(keys is not None for keys in self.key_lists)

    @cached_property
    def cells(self) -> int:
        listed = [keys for keys in self.key_lists if keys is not None]
        if len(listed) < len(self.keys) or self.awaits_public_keys:
            return len(self.schema)  # the groups are not known yet
        groups = prod(map(len, listed)) if self.crossed else len(listed[0])
        check_groups(groups)
        text = sum(groups // len(keys) * _text_bytes(keys) for keys in listed if len(keys))
        return groups * len(self.schema) + text // CELL_BYTES

    @cached_property
    def schema(self) -> Schema:
        """The keys, then the answers."""
        rows = self.source.schema
        return Schema((*map(self._field, self.keys), *(agg.field(name, rows) for name, agg in self.aggregates)))

    def _field(self, key: Key) -> Field:
        field = comparable(key_field(key.name, key.value, self.source.schema), "a group's key")
        if key.listed is None:
            return Field(key.name, field.type, keys=field.keys, single=field.single)
        check_keys(key.listed, field)
        return Field(key.name, field.type, keys=key.listed, single=field.single)


def _text_bytes(keys: pa.Array) -> int:
    return int(pc.sum(pc.binary_length(keys), min_count=0).as_py()) if keys.type in (STRING, BINARY) else 0


class Top(Query):
    """The `count` groups of an aggregate with the highest first answer."""

    aggregate: Aggregate
    count: int

    def __post_init__(self) -> None:
        whole(self.count, "The number of groups")
        super().__post_init__()

    @property
    def sources(self) -> tuple[Plan, ...]:
        return self.aggregate.sources

    @property
    def cells(self) -> int:
        return self.aggregate.cells


class Select(TableQuery):
    """The position of a score with a high sum, each row's being clamped to `bounds`."""

    scores: tuple[Expr, ...]
    bounds: tuple[Any, Any]

    def __post_init__(self) -> None:
        whole(len(self.scores), "The number of candidates", least=0, most=MAX_SCORES)
        super().__post_init__()


class FindBounds(TableQuery):
    """Bounds that hold nearly all of `value`."""

    value: Expr


class Scores(Node):
    """Numbers for each row, clamped to `bounds`, or else to the bounds that each is known to have."""

    values: tuple[Expr, ...]
    bounds: tuple[Any, Any] | None

    def __post_init__(self) -> None:
        whole(len(self.values), "The number of scores", most=MAX_SCORES)
        super().__post_init__()


class AboveThreshold(TableQuery):
    """The position of the first score whose sum seems to reach `threshold`, or null."""

    scores: Scores
    threshold: float

    def __post_init__(self) -> None:
        real(self.threshold, "threshold")
        super().__post_init__()


class CheckHoldout(Node):
    """Asks a session for the average of each score. It is no `Query`: it names no table, and has been paid for."""

    session: str
    scores: Scores
