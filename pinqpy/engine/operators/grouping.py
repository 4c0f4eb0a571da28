"""The operators that compare whole keys: groups, distinct rows and set operations."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import is_integral, starts_of
from pinqpy.engine.operators.aggregates import aggregate
from pinqpy.engine.operators.blocks import Rows, gather, pick, stream_of, table_of, wide
from pinqpy.engine.operators.index import Index, Runs, count_codes, number
from pinqpy.engine.operators.pairs import Known, distinct_pairs
from pinqpy.engine.operators.partials import pre_aggregate
from pinqpy.engine.operators.passes import Grouping
from pinqpy.engine.operators.reading import Inputs, hidden, own, person, read
from pinqpy.engine.operators.unique import unique
from pinqpy.engine.shares import on_tables
from pinqpy.engine.slices import PERSON, Stream, whole
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.arrays import numbers, taken
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import Distinct, Group, Intersect, Plan, SetOperation


def group(plan: Group, columns: set[str], inputs: Inputs) -> Stream:
    wanted = {name: agg for name, agg in plan.aggregates if name in columns}
    if inputs.is_large(plan):
        return _group_in_passes(plan, columns, wanted, inputs)
    values = hidden("value", dict.fromkeys(agg.value for agg in wanted.values() if agg.value is not None))
    keys = [*plan.keys, *person(plan)]

    def work(table: pa.Table) -> Stream:
        index = number(_telling(table.select(keys), in_any_order=True))
        arguments = {value: wide(table[name]) for name, value in values.items()}
        size = len(index) if keys else 1
        result = dict(zip(names := sorted(columns & set(keys)), index.pick(table.select(names)).columns, strict=True))
        lengths = index.owners.sizes if isinstance(index, Runs) else None
        for name, agg in wanted.items():
            argument = None if agg.value is None else arguments[agg.value]
            result[name] = aggregate(agg, argument, index.codes, size, lengths)
        return stream_of(table_of(result, size))

    rows = read(inputs, plan.source, own(plan.keys) | values, person(plan), plan.keys, narrow=True)
    return on_tables(rows, person(plan), work)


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
    if inputs.is_large(plan):
        return stream_of(_whole_rows(plan.source, inputs).select(sorted(columns)))

    def work(table: pa.Table) -> Stream:
        if (keys := _telling(table)).column_names == [PERSON] and table.num_columns > 1:
            return stream_of(number(keys).pick(table.select(sorted(columns))))
        if not people or len(table) > 2 * slices.SLICE_ROWS or not (found := distinct_pairs(keys, known)):
            return stream_of(unique(table).select(sorted(columns)))
        (pairs, key), (name,) = found, keys.drop_columns(PERSON).column_names
        result = {PERSON: pairs.person(numbers(whole(table[PERSON])).dtype), name: key}
        if others := columns - result.keys():  # each has one value for a person, and the people ascend
            rows = pairs.owners.by_row(starts_of(numbers(whole(table[PERSON]))))
            result |= {other: table[other].take(rows) for other in others}
        return stream_of(table_of({name: result[name] for name in columns}, len(key)))

    names, people, known = plan.schema.names, person(plan), Known()
    return on_tables(read(inputs, plan.source, own(names), people, names, narrow=True), people, work)


def _telling(keys: pa.Table, in_any_order: bool = False) -> pa.Table:
    """Without columns that are seen to have one value for each person, as the unit has."""
    if PERSON not in keys.column_names or keys.num_columns == 1:
        return keys
    people = numbers(whole(keys[PERSON]))
    ascend, same = (people[1:] >= people[:-1]).all(), people[1:] == people[:-1]
    if not ascend and not (in_any_order and people.max() <= 4 * len(people)):
        return keys

    def varies(stored: NDArray[Any]) -> bool:
        if ascend:
            return bool(((stored[1:] != stored[:-1]) & same[: max(len(stored) - 1, 0)]).any())
        own, of_person = people[: len(stored)], np.empty(int(people.max()) + 1, stored.dtype)
        of_person[own] = stored
        return bool((taken(of_person, own) != stored).any())

    def tells(column: pa.ChunkedArray) -> bool:
        is_coded = pa.types.is_dictionary(column.type) and column.num_chunks == 1
        if column.null_count or not (is_integral(column.type) or is_coded):
            return True
        return any(varies(numbers(whole(column[:count]))) for count in (2**12, len(column)))

    return keys.select([PERSON, *(name for name in keys.column_names if name != PERSON and tells(keys[name]))])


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
