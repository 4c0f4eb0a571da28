"""Keys that come from one public table are the combinations that it has, after its own filters.

A *domain* of a table is a public plan with some of the table's columns, which has every combination of values that the
table can have in them. Domains follow from the plan and from public rows, so privacy rests on nothing here.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.facts import in_order
from pinqpy.expressions.schema import Field
from pinqpy.expressions.tree import Expr, Literal, columns_of, conjoin, conjuncts
from pinqpy.expressions.types import NULL, canonical, matching
from pinqpy.expressions.types.arrays import decoded
from pinqpy.integers import every_position
from pinqpy.plan import build
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate, check_groups
from pinqpy.plan.values import has_parameter

_KEEP_THEIR_ROWS = (t.Distinct, t.Limit, t.Truncation, t.SetOperation, t.Partition, t.Part, t.Allocation)


@dataclass(frozen=True)
class PublicKeys:
    read: Callable[[t.Plan], pa.Table]
    """The rows of a public plan."""
    repeats: Callable[[t.Plan, tuple[Expr, ...]], int]
    """The most rows of a public plan that share a value of some keys."""

    def listed(self, query: Aggregate) -> Aggregate:
        """`query`, with its groups listed if they are all public. Keys from different places are crossed."""
        if not query.awaits_public_keys:
            return query
        keys = {field.name: field.keys for field in query.schema.fields[: len(query.keys)]}
        wanted = [(key.name, key.value) for key in query.keys if key.listed is None]
        domains = self.domains(query.source, wanted)
        drawn = {name for domain in domains for name in domain.schema.names}
        if any(own is None and name not in drawn for name, own in keys.items()):
            return query  # partition selection finds only combinations that occur
        tables = [_among(self.read(t.Distinct(domain)), keys) for domain in domains]
        keys |= {name: in_order(table[name].combine_chunks()) for table in tables for name in table.column_names}
        lists = {name: own for name, own in keys.items() if own is not None}
        tables = [table for table in tables if len(table) < prod(len(lists[name]) for name in table.column_names)]
        lists = _combinations(lists, tables) if tables else lists
        return replace(query, keys=tuple(replace(k, listed=lists[k.name]) for k in query.keys), crossed=not tables)

    def domains(self, rows: t.Plan, keys: Sequence[tuple[str, Expr]]) -> list[t.Plan]:
        return _projected(t.fold(rows, self._domains), keys)

    def _domains(self, step: t.Plan, inputs: list[list[t.Plan]]) -> list[t.Plan]:
        """No two of them share a column."""
        if step.kind is t.Kind.PUBLIC:
            return [] if has_parameter(step) else [step]
        if not any(inputs):
            return []
        with suppress(QueryError):  # a domain would pass a limit of size that the plan keeps
            match step:
                case t.Filter():
                    return [_filtered(domain, step.condition) for domain in inputs[0]]
                case t.Project():
                    return _projected(inputs[0], step.outputs)
                case t.Group():
                    return _projected(inputs[0], build.columns(step.keys))
                case t.Join():
                    return self._joined(step, *inputs)
                case t.Concat():
                    return _stacked(step, inputs)
            # Any other step is taken to pass on the columns that it describes as its input does.
            before = step.inputs[0].schema
            same = (f.name for f in step.schema if f.name in before and before[f.name] == f)
            return inputs[0] if isinstance(step, _KEEP_THEIR_ROWS) else _projected(inputs[0], build.columns(same))
        return []

    def _joined(self, join: t.Join, left: list[t.Plan], right: list[t.Plan]) -> list[t.Plan]:
        pairs = join.how in ("inner", "left")
        for domain in left if right and join.right.kind is t.Kind.PUBLIC and join.left_keys else ():
            # A public table that is looked up from another, as regions are from nations, makes one domain with it.
            if all(_fits(key, domain) for key in join.left_keys) and _fits(join.condition, domain, join.right):
                sides = (join.right, join.right_keys), (domain, join.left_keys)
                if not pairs or any(self.repeats(*side) <= 1 for side in sides):
                    return [replace(join, left=domain, matches=None) if each is domain else each for each in left]
        if not pairs:
            return left
        right = [_filtered(domain, join.condition) for domain in right]
        if join.how == "left":
            return left + [build.concat(domain, _constants(domain, {})) for domain in right]
        return [_filtered(domain, join.condition) for domain in left] + right


def lists_every_row(rows: t.Plan, keys: Sequence[tuple[str, Expr]]) -> bool:
    """Whether public tables decide on the groups of these keys, and no row can be outside them. It reads no table."""
    domains = PublicKeys(lambda _: pa.table({}), lambda *_: 2).domains(rows, keys)
    drawn = {name for domain in domains for name in domain.schema.names}
    fields = (t.key_field(name, value, rows.schema) for name, value in keys)
    return bool(drawn) and all(own.name in drawn if own.keys is None else own.implied for own in fields)


def _fits(value: Expr | None, *plans: t.Plan) -> bool:
    return value is None or all(any(name in plan.schema for plan in plans) for name in columns_of(value))


def _filtered(domain: t.Plan, condition: Expr | None) -> t.Plan:
    tests = [test for test in (conjuncts(condition) if condition else ()) if columns_of(test) and _fits(test, domain)]
    return t.Filter(domain, conjoin(tests)) if tests else domain


def _projected(domains: Iterable[t.Plan], outputs: Sequence[tuple[str, Expr]]) -> list[t.Plan]:
    reading = [(name, value) for name, value in outputs if columns_of(value)]
    return [
        build.select(domain, own)
        for domain in domains
        if (own := [(name, value) for name, value in reading if _fits(value, domain)])
    ]


def _constants(domain: t.Plan, values: dict[str, Expr]) -> t.Plan:
    """One row with the columns of `domain`, which are null where `values` has none."""
    one_row = t.Group(domain, (), (("rows", Agg("count")),))
    return build.select(one_row, [(name, values.get(name, Literal(None))) for name in domain.schema.names])


def _constant(field: Field) -> Expr | None:
    if field.type == NULL:
        return Literal(None)
    if not field.implied or field.keys is None or len(field.keys) != 1:
        return None
    return cast_to(Literal(field.keys[0].as_py()), field.type)


def _stacked(concat: t.Concat, inputs: list[list[t.Plan]]) -> list[t.Plan]:
    """The columns that, in each part, are constant or come from one domain."""
    stacked = []
    for first in next(filter(None, inputs)):
        names, parts = first.schema.names, []
        for source, domains in dict(zip(concat.sources, inputs, strict=True)).items():
            values = {name: value for name in names if (value := _constant(source.schema[name]))}
            own = max(domains or [first], key=lambda domain: sum(name in domain.schema for name in names))
            if domains and (shared := [name for name in names if name in own.schema]):
                parts.append((own, values | dict(build.columns(shared))))
            else:
                parts.append((_constants(first, values), dict(build.columns(values))))
            names = [name for name in names if name in parts[-1][1]]
        if names:
            stacked.append(build.concat(*(build.select(own, [(n, values[n]) for n in names]) for own, values in parts)))
    return stacked


def _among(rows: pa.Table, keys: dict[str, pa.Array | None]) -> pa.Table:
    """The rows that the schema's keys allow. It may know more than a domain does, as in a part of a partition."""
    columns = {name: canonical(decoded(rows[name].combine_chunks())) for name in rows.column_names}
    kept = np.ones(len(rows), bool)
    for name, column in columns.items():
        if (known := keys[name]) is not None and not column.equals(known):
            columns[name] = column = column.cast(known.type)
            kept &= matching.among(column, known)
    return pa.table({name: column.filter(kept) for name, column in columns.items()})


def _combinations(lists: dict[str, pa.Array], tables: list[pa.Table]) -> dict[str, pa.Array]:
    """Those of all the lists' combinations that agree with a row of each table, in the same order."""
    blocks = [{n: matching.positions(table[n], lists[n]).to_numpy() for n in table.column_names} for table in tables]
    blocks += [{name: np.arange(len(own))} for name, own in lists.items() if not any(name in each for each in blocks)]
    sizes = [len(next(iter(block.values()))) for block in blocks]
    check_groups(prod(sizes))
    rows = every_position(sizes)
    positions = {name: own[at] for block, at in zip(blocks, rows, strict=True) for name, own in block.items()}
    order = np.lexsort([positions[name] for name in reversed(lists)])
    return {name: own.take(positions[name][order]) for name, own in lists.items()}
