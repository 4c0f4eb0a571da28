"""A public table whose noisy columns keep their intervals as rows are chosen and columns worked out."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.catalog import LocalEngine
from pinqpy.estimate.answers import Columns, Estimate, Exact
from pinqpy.estimate.derived import Computed, as_numbers, as_type, compute
from pinqpy.estimate.linear import Linear, Ratio, combined
from pinqpy.estimate.matrices import Rows
from pinqpy.estimate.rows import Rearranged, Stacked
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, fold, post_order
from pinqpy.expressions.types import FLOAT, INT, NULL
from pinqpy.expressions.types.arrays import truth
from pinqpy.plan import tables as t
from pinqpy.plan.build import columns

_Weights = dict[str, Any]
"""Of each noisy column: a number, or one for each row."""


@dataclass(frozen=True)
class Sheet:
    schema: Schema
    columns: Columns
    noisy: Set[str] = frozenset()
    chosen: bool = False
    """Whether noisy values decided which rows it has."""

    @staticmethod
    def of(schema: Schema, table: pa.Table) -> "Sheet":
        return Sheet(schema, {field.name: table[field.name].cast(field.type).combine_chunks() for field in schema})

    def __len__(self) -> int:
        column = next(iter(self.columns.values()))
        return len(column.values if isinstance(column, Estimate) else column)

    def arrays(self, names: Set[str] | Sequence[str]) -> dict[str, pa.Array]:
        return {name: as_type(self.columns[name], self.schema[name].type) for name in names}

    def values(self, value: Expr) -> pa.Array:
        return compute(value, self.schema, self.arrays(columns_of(value)), len(self))

    def column(self, value: Expr) -> pa.Array | Estimate:
        """Its linear parts and their ratios get intervals from the noise, and the rest by interval arithmetic."""
        if isinstance(value, Column):
            return self.columns[value.name]
        values, noisy = self.values(value), [self.columns[name] for name in columns_of(value) if name in self.noisy]
        counted = all(isinstance(column, pa.Array) and column.type == INT for column in noisy)
        if counted or values.type not in (INT, FLOAT):  # a rank has no interval, and nor has what is made of ranks
            return values
        weights: dict[Expr, _Weights | None] = {}
        fold(value, lambda part, args: weights.setdefault(part, self._weights(part, args)))
        if estimate := self._estimate(value, weights):
            return estimate
        columns, fields, names = dict[str, pa.Array | Estimate](), list[Field](), dict[Expr, str]()

        def inner(part: Expr) -> Sequence[Expr]:
            if found := isinstance(part, Call) and part is not value and self._estimate(part, weights):
                names[part] = name = part.digest.hex()
                columns[name] = found
                fields.append(Field(name, bind(part, self.schema).type))
            return part.args if isinstance(part, Call) and not found else ()

        def outer(part: Expr, args: list[Expr]) -> Expr:
            if part in names:
                return Column(names[part])
            return Call(part.function, tuple(args)) if isinstance(part, Call) else part

        post_order(value, inner)
        formula = fold(value, outer)
        for name in sorted(columns_of(formula) - columns.keys()):
            columns[name] = self.columns[name]
            fields.append(Field(name, self.schema[name].type))
        unsure = tuple(name for name in columns if name in self.noisy or name not in self.schema)
        return Computed(as_numbers(values), formula, Schema(tuple(fields)), columns, unsure)

    def _estimate(self, part: Expr, weights: Mapping[Expr, _Weights | None]) -> Estimate | None:
        """If it is linear in some estimates, or a ratio of two such parts."""

        def linear(part: Expr) -> Linear:
            values = self.values(part)
            valid, own = truth(values.is_valid()), weights[part] or {}
            return combined(as_numbers(values), ((self.columns[name], valid * own[name]) for name in own))

        match part:
            case _ if weights[part]:
                return linear(part)
            case Call(function="divide", args=(top, Call(function="nullif", args=(bottom, Literal(value=0))) | bottom)):
                if weights[top] and weights[bottom]:
                    return Ratio(as_numbers(self.values(part)), linear(top), linear(bottom))
        return None

    def _weights(self, part: Expr, args: list[_Weights | None]) -> _Weights | None:
        """None unless `part` is linear in the estimates. Whether one of them is null does not depend on noise."""
        if isinstance(part, Column) and part.name in self.noisy:
            return {part.name: 1.0} if isinstance(self.columns[part.name], Estimate) else None
        known = [arg for arg in args if arg is not None]
        if len(known) < len(args):
            return None
        if not isinstance(part, Call) or not any(known) or part.function == "is_null":
            return {}
        factors: list[Any]
        match part.function, [bool(arg) for arg in known]:
            case "add", _:
                factors = [1, 1]
            case "subtract", _:
                factors = [1, -1]
            case "negate", _:
                factors = [-1]
            case "cast", _ if bind(part, self.schema).type in (FLOAT, bind(part.args[0], self.schema).type):
                factors = [1, 0]
            case "multiply" | "divide", [first, second] if not second or (not first and part.function == "multiply"):
                factor = as_numbers(self.values(part.args[first]).cast(FLOAT, safe=False))
                with np.errstate(all="ignore"):
                    factors = [factor if part.function == "multiply" else 1 / factor] * 2
            case "coalesce" | "ifnull", _:
                factors = _first_of([truth(self.values(arg).is_valid()) for arg in part.args[:-1]])
            case "case", noisy if not any(noisy[:-1:2]):
                taken = _first_of([truth(self.values(test).cast(pa.bool_())) for test in part.args[:-1:2]])
                factors = [own for own in taken for _ in "ab"][:-1]
            case _:
                return None
        weights: _Weights = {}
        with np.errstate(all="ignore"):
            for arg, factor in zip(known, factors, strict=True):
                for name, weight in arg.items():
                    weights[name] = weights.get(name, 0) + np.nan_to_num(weight * factor, posinf=0, neginf=0)
        return weights

    def reads_noise(self, values: Iterable[Expr]) -> bool:
        return any(not columns_of(value).isdisjoint(self.noisy) for value in values)

    def codes(self, keys: Iterable[Expr]) -> Rows:
        """Numbers from 0 that are equal where all the keys are, and rise with them. Null equals null."""
        codes = np.zeros(len(self), np.intp)
        for number, key in enumerate(keys):
            ranks = _dense_ranks(self.values(key))
            codes = np.unique(codes * len(self) + ranks, return_inverse=True)[1] if number else ranks
        return codes

    def order(self, orders: Sequence[t.Order]) -> Rows:
        """The rows' numbers, sorted. Ties stay as they are."""
        keys = [(pa.array(np.zeros(len(self), bool)), False)]
        for order in orders:
            values = self.values(order.value)
            keys += [(values.is_null(), order.nulls_first), (values, order.descending)]
        table = pa.table({str(i): values for i, (values, _) in enumerate(keys)})
        directions = [(str(i), "descending" if descending else "ascending") for i, (_, descending) in enumerate(keys)]
        return as_numbers(pc.sort_indices(table, directions)).astype(np.intp)

    def take(self, rows: Rows, chosen: bool = False) -> "Sheet":
        """They are `chosen` if that was for their noisy values."""
        columns = {name: take(column, rows, chosen) for name, column in self.columns.items()}
        return replace(self, columns=columns, chosen=self.chosen or chosen)


def take(column: pa.Array | Estimate, rows: Rows, chosen: bool = False) -> pa.Array | Estimate:
    """Row −1 is null."""
    missing = rows < 0
    if not isinstance(column, Estimate):
        return column.take(pa.array(rows, mask=missing))
    if missing.any():
        column, rows = Stacked.of([column, Exact(np.full(1, np.nan))]), np.where(missing, len(column.values), rows)
    return column.take(rows) if chosen else Rearranged(column.values[rows], column, rows)


def run_on(tables: Sequence[pa.Table], plan_of: Callable[..., t.Plan], names: Sequence[str]) -> pa.Table:
    """Those of the named columns that a plan over these tables has, from an engine that holds nothing private."""
    engine, scans = LocalEngine(), []
    for number, table in enumerate(tables):
        fields = tuple(map(Field.of, engine.open(str(number), table)))
        scans.append(t.Scan(str(number), Schema(fields), t.Kind.PUBLIC))
    plan = plan_of(*scans)
    with engine.execution() as execution:
        return execution.collect(t.Project(plan, columns(name for name in names if name in plan.schema)))


def _dense_ranks(values: pa.Array) -> Rows:
    if values.type == NULL:
        return np.zeros(len(values), np.intp)
    return as_numbers(pc.rank(values, tiebreaker="dense")).astype(np.intp) - 1


def _first_of(tests: list[Any]) -> list[Any]:
    """Where each test is the first to pass, and then where none does."""
    reached, taken = np.True_, []
    for passes in tests:
        taken.append(reached & passes)
        reached = reached & ~passes
    return [*taken, reached]


def stack(parts: list[pa.Array | Estimate]) -> pa.Array | Estimate:
    if not any(isinstance(part, Estimate) for part in parts):
        return pa.concat_arrays(parts)
    return Stacked.of([part if isinstance(part, Estimate) else Exact(as_numbers(part)) for part in parts])
