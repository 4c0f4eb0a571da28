"""The rest of a report's plan, after the noise. It sees only answers and public tables."""

from collections.abc import Mapping, Set
from dataclasses import replace
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.catalog import LocalEngine
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Columns
from pinqpy.estimate.derived import as_numbers
from pinqpy.estimate.sheets import Sheet, stack
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import truth
from pinqpy.plan import tables as t
from pinqpy.plan.build import spare_name
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report

_PAIRING = ("inner", "left")


class Postprocessing:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._numbered = {step: _numbered(step) for step in report.noisy if _needs_engine(step)}
        self.keeps_margins = all(_keeps_margins(step, noisy) for step, noisy in report.noisy.items())
        _check_cross_joins(report)

    def run(self, released: Mapping[Aggregate, Columns], public: Mapping[t.Plan, pa.Table]) -> Columns:
        tables = {plan: Sheet.of(plan.schema, table) for plan, table in public.items()}
        for step, noisy in self._report.noisy.items():
            if aggregate := self._report.answers.get(step):
                tables[step] = Sheet(step.schema, released[aggregate], noisy)
            else:
                tables[step] = Sheet(step.schema, self._apply(step, [tables[plan] for plan in step.inputs]), noisy)
        return tables[self._report.plan].columns

    def _apply(self, step: t.Plan, inputs: list[Sheet]) -> Columns:
        table = inputs[0]
        match step:
            case t.Project():
                return {name: table.column(value) for name, value in step.outputs}
            case t.Filter():
                return table.take(np.flatnonzero(truth(table.values(step.condition).cast(pa.bool_())))).columns
            case t.Concat():
                return {name: stack([part.columns[name] for part in inputs]) for name in step.schema.names}
            case t.Limit() if not step.per:
                order = table.order(step.order_by)
                return table.take(order[: step.count] if isinstance(step, t.Take) else order[step.count :]).columns
            case t.Limit():
                inputs = [table.take(table.order(step.order_by))]
            case t.Join() if len(table) * len(inputs[1]) > MAX_GROUPS and (step.how in _PAIRING or step.condition):
                _check_pairs(_count_pairs(step, *inputs))
        found = _run(self._numbered[step], inputs)
        if isinstance(step, t.Group | t.SetOperation):
            return Sheet.of(step.schema, found).columns
        numbers = [as_numbers(column.fill_null(-1).combine_chunks()) for column in found.columns]
        return {
            name: column
            for part, rows in zip(inputs, numbers, strict=False)
            for name, column in part.take(rows).columns.items()
        }


def _keeps_margins(step: t.Plan, noisy: Set[str]) -> bool:
    if isinstance(step, t.Project):
        return all(isinstance(value, Column) for name, value in step.outputs if name in noisy)
    return isinstance(step, t.Scan | t.Concat) or (isinstance(step, t.Skip) and not step.count)


def _needs_engine(step: t.Plan) -> bool:
    return isinstance(step, t.Join | t.Distinct | t.Group | t.SetOperation) or (
        isinstance(step, t.Limit) and bool(step.per)
    )


def _numbered(step: t.Plan) -> tuple[t.Plan, list[t.Scan]]:
    """`step` on tables of its own. If it picks rows, it gives just their numbers, so that estimates can follow."""
    taken = {name for source in step.inputs for name in source.schema.names}
    numbers = [spare_name(f"row of {side}", taken) for side in range(len(step.inputs))]
    extra = [() if isinstance(step, t.Group | t.SetOperation) else (Field(name, INT),) for name in numbers]
    scans = [
        t.Scan(str(side), Schema((*source.schema, *extra[side])), t.Kind.PUBLIC)
        for side, source in enumerate(step.inputs)
    ]
    first = (t.Order(Column(numbers[0])),)
    match step:
        case t.Group():
            return replace(step, source=scans[0]), scans
        case t.SetOperation():
            return replace(step, left=scans[0], right=scans[1]), scans
        case t.Join():
            plan: t.Plan = replace(step, left=scans[0], right=scans[1])
        case t.Limit():
            plan = replace(step, source=scans[0], order_by=first)
        case _:
            plan = t.Take(scans[0], 1, first, tuple(map(Column, step.schema.names)))
    return t.Project(plan, tuple((name, Column(name)) for name in numbers if name in plan.schema)), scans


def _run(numbered: tuple[t.Plan, list[t.Scan]], inputs: list[Sheet]) -> pa.Table:
    """In a catalog that holds nothing private. The rows come back sorted."""
    (plan, scans), catalog = numbered, LocalEngine()
    for scan, table in zip(scans, inputs, strict=True):
        numbers = {name: np.arange(len(table)) for name in scan.schema.names if name not in table.schema}
        catalog.open(scan.name, pa.table(table.arrays(table.schema.names) | numbers))
    with catalog.execution() as execution:
        return execution.collect(plan).sort_by([(name, "ascending") for name in plan.schema.names])


def _check_cross_joins(report: Report) -> None:
    """Refuse those whose public keys already show that they are too large."""
    rows: dict[t.Plan, int] = {}
    for step in report.noisy:
        sizes = [rows.get(source, 1) for source in step.inputs]
        if aggregate := report.answers.get(step):
            listed = [len(keys) for key in aggregate.keys if (keys := aggregate.schema[key.name].keys) is not None]
            rows[step] = prod(listed) if aggregate.crossed and len(listed) == len(aggregate.keys) else 1
        elif isinstance(step, t.Project | t.Concat):
            rows[step] = sum(sizes)
        elif isinstance(step, t.Join) and step.how in _PAIRING and not step.left_keys:
            rows[step] = prod(sizes)
            _check_pairs(rows[step])


def _count_pairs(join: t.Join, left: Sheet, right: Sheet) -> int:
    """How many pairs of rows have equal keys."""
    if not join.left_keys:
        return len(left) * len(right)
    names = [str(i) for i in range(len(join.left_keys))]
    a, b = (
        pa.table([side.values(key) for key in keys], names).group_by(names).aggregate([([], "count_all")])
        for side, keys in ((left, join.left_keys), (right, join.right_keys))
    )
    both = a.join(b, names, join_type="inner", right_suffix="_right")
    return int(pc.sum(pc.multiply(both["count_all"], both["count_all_right"]), min_count=0).as_py())


def _check_pairs(pairs: int) -> None:
    if pairs > MAX_GROUPS:
        raise QueryError(f"This join pairs {pairs:,} rows of answers, and the limit is {MAX_GROUPS:,}. Use more keys.")
