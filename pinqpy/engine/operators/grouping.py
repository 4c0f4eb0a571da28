"""The operators that compare whole keys: groups, distinct rows and set operations."""

import numpy as np
import pyarrow as pa

from pinqpy.engine.operators.aggregates import aggregate
from pinqpy.engine.operators.blocks import Rows, gather, pick, stream_of, table_of
from pinqpy.engine.operators.index import Index, count_codes, number
from pinqpy.engine.operators.partials import pre_aggregate
from pinqpy.engine.operators.passes import Grouping
from pinqpy.engine.operators.reading import Inputs, hidden, own, person, read
from pinqpy.engine.operators.unique import unique
from pinqpy.engine.slices import Stream
from pinqpy.expressions.tree import Expr
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import Distinct, Group, Intersect, Plan, SetOperation


def group(plan: Group, columns: set[str], inputs: Inputs) -> Stream:
    wanted = {name: agg for name, agg in plan.aggregates if name in columns}
    if inputs.is_large(plan):
        return _group_in_passes(plan, columns, wanted, inputs)
    values = hidden("value", dict.fromkeys(agg.value for agg in wanted.values() if agg.value is not None))
    table = gather(read(inputs, plan.source, own(plan.keys) | values, person(plan), plan.keys))
    keys, arguments = [*plan.keys, *person(plan)], {value: table[name] for name, value in values.items()}
    index = number(table.select(keys))
    size = len(index) if keys else 1
    result = dict(zip(names := sorted(columns & set(keys)), index.pick(table.select(names)).columns, strict=True))
    for name, agg in wanted.items():
        result[name] = aggregate(agg, None if agg.value is None else arguments[agg.value], index.codes, size)
    return stream_of(table_of(result, size))


def _group_in_passes(plan: Group, columns: set[str], wanted: dict[str, Agg], inputs: Inputs) -> Stream:
    def rows(values: dict[str, Expr]) -> Stream:
        return read(inputs, plan.source, own(plan.keys) | values, person(plan), plan.keys)

    grouping = Grouping(rows({}))
    result = {name: grouping.keys[name] for name in columns & set(grouping.keys.column_names)}
    for name, agg in wanted.items():
        value = hidden("value", [] if agg.value is None else [agg.value])
        result[name] = grouping.aggregate(agg, rows(value), next(iter(value), None))
    return stream_of(table_of(result, grouping.size))


def distinct(plan: Distinct, columns: set[str], inputs: Inputs) -> Stream:
    table = _whole_rows(plan.source, inputs)
    return stream_of((table if inputs.is_large(plan) else unique(table)).select(sorted(columns)))


def set_operation(plan: SetOperation, columns: set[str], inputs: Inputs) -> Stream:
    left, right = (_whole_rows(side, inputs) for side in plan.inputs)
    return stream_of(pick(left.select(sorted(columns)), compare(left, right, isinstance(plan, Intersect))))


def compare(left: pa.Table, right: pa.Table, present: bool) -> Rows:
    """One position for each distinct row of `left` that is `present` in `right`, or absent from it."""
    index = Index(left)
    found = count_codes(index.find_all(right) + 1, len(index) + 1)[1:] > 0
    return np.sort(index.rows.compress(found == present))


def _whole_rows(plan: Plan, inputs: Inputs) -> pa.Table:
    """Each row at least once, and just once if the plan is large."""
    rows = read(inputs, plan, own(plan.schema.names), person(plan), plan.schema.names)
    return pre_aggregate(rows, unique) if inputs.is_large(plan) else gather(rows)
