"""The rest of a report's plan, after the noise. It sees only answers and public tables."""

from collections.abc import Mapping, Set
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Columns
from pinqpy.estimate.derived import as_numbers
from pinqpy.estimate.sheets import Rows, Sheet, run_on, stack
from pinqpy.estimate.windows import grouped, windowed
from pinqpy.expressions.tree import Column, Expr, columns_of
from pinqpy.expressions.types.arrays import truth
from pinqpy.plan import tables as t
from pinqpy.plan.build import spare_name
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report
from pinqpy.plan.windows import Window

_PAIRING = ("inner", "left")


class Postprocessing:
    def __init__(self, report: Report, listed: Mapping[Aggregate, Aggregate]) -> None:
        self._report = report
        self.keeps_margins = all(_keeps_margins(step, noisy) for step, noisy in report.noisy.items())
        _check_cross_joins(report, listed)

    def run(self, released: Mapping[Aggregate, Columns], public: Mapping[t.Plan, pa.Table]) -> Columns:
        tables = {plan: Sheet.of(plan.schema, table) for plan, table in public.items()}
        for step, noisy in self._report.noisy.items():
            if aggregate := self._report.answers.get(step):
                tables[step] = Sheet(step.schema, released[aggregate], noisy)
            else:
                inputs = [tables[plan] for plan in step.inputs]
                swayed = any(table.reads_noise(_compared(step)) for table in inputs)
                chosen = swayed or any(table.chosen for table in inputs)
                tables[step] = Sheet(step.schema, _apply(step, inputs, swayed), noisy, chosen)
        return tables[self._report.plan].columns


def _compared(step: t.Plan) -> list[Expr]:
    """The values by which a step chooses its rows."""
    match step:
        case t.Filter():
            return [step.condition]
        case t.Limit() if step.count or isinstance(step, t.Take):
            return [*step.per, *(order.value for order in step.order_by)]
        case t.Join():
            return [*step.left_keys, *step.right_keys, *filter(None, [step.condition])]
        case t.SetOperation():
            return list(map(Column, step.schema.names))
    return []


def _apply(step: t.Plan, inputs: list[Sheet], swayed: bool) -> Columns:
    table, whole_rows = inputs[0], map(Column, step.schema.names)
    match step:
        case t.Project():
            return {name: table.column(value) for name, value in step.outputs}
        case t.Concat():
            return _stacked(inputs).columns
        case t.Group():
            return grouped(step, table)
        case Window():
            return windowed(step, table)
        case t.Join():
            return _join(step, table, inputs[1], swayed or any(side.chosen for side in inputs))
        case t.Filter():
            rows = np.flatnonzero(truth(table.values(step.condition).cast(pa.bool_())))
        case t.Limit():
            rows = table.order(step.order_by)
            rows = rows[(_repeats(table.codes(step.per)[rows]) < step.count) == isinstance(step, t.Take)]
        case t.SetOperation():
            left, right = np.split(_stacked(inputs).codes(whole_rows), [len(table)])
            rows = np.flatnonzero((_repeats(left) == 0) & (np.isin(left, right) == isinstance(step, t.Intersect)))
            swayed |= inputs[1].chosen
        case _:
            rows = np.flatnonzero(_repeats(table.codes(whole_rows)) == 0)
    return table.take(rows, swayed).columns


def _stacked(parts: list[Sheet]) -> Sheet:
    schema = parts[0].schema
    return Sheet(schema, {name: stack([part.columns[name] for part in parts]) for name in schema.names})


def _repeats(codes: Rows) -> Rows:
    """How often each code came before."""
    order, counts = codes.argsort(kind="stable"), np.empty_like(codes)
    counts[order] = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return counts


def _keeps_margins(step: t.Plan, noisy: Set[str]) -> bool:
    if isinstance(step, t.Project):
        return all(isinstance(value, Column) for name, value in step.outputs if name in noisy)
    return isinstance(step, t.Scan | t.Concat) or (isinstance(step, t.Skip) and not step.count)


def _join(step: t.Join, left: Sheet, right: Sheet, chosen: bool) -> Columns:
    """The engine pairs the rows' numbers, so that the estimates can follow."""
    if len(left) * len(right) > MAX_GROUPS and (step.how in _PAIRING or step.condition):
        _check_pairs(_count_pairs(step, left, right))
    read = frozenset[str]().union(*map(columns_of, _compared(step)))
    numbers = [spare_name(name, read) for name in ("left", "right")]
    tables = [
        pa.table(side.arrays(read.intersection(side.schema.names)) | {name: np.arange(len(side))})
        for name, side in zip(numbers, (left, right), strict=True)
    ]
    pairs = run_on(tables, lambda *scans: step.over(scans), numbers)
    pairs = pairs.sort_by([(name, "ascending") for name in pairs.column_names])
    return {
        name: column
        for side, rows in zip((left, right), pairs.columns, strict=False)
        for name, column in side.take(as_numbers(rows.fill_null(-1).combine_chunks()), chosen).columns.items()
    }


def _check_cross_joins(report: Report, with_keys: Mapping[Aggregate, Aggregate]) -> None:
    """Refuse those whose public keys already show that they are too large."""
    rows: dict[t.Plan, int] = {}
    for step in report.noisy:
        sizes = [rows.get(source, 1) for source in step.inputs]
        if step in report.answers:
            aggregate = with_keys[report.answers[step]]
            listed = [len(keys) for key in aggregate.keys if (keys := aggregate.schema[key.name].keys) is not None]
            rows[step] = prod(listed if aggregate.crossed else listed[:1]) if len(listed) == len(aggregate.keys) else 1
        elif isinstance(step, t.Project | t.Concat | Window):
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
