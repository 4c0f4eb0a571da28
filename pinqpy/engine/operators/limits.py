"""The operators that keep some of each group's rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from pinqpy.engine.buffers import both, is_integral, valued
from pinqpy.engine.groups import GroupCoder
from pinqpy.engine.operators.blocks import each_slice, gather, in_blocks, pick, stream_of
from pinqpy.engine.operators.index import Index, Runs, number
from pinqpy.engine.operators.ordering import first_keys, first_of_runs, first_rows, stated
from pinqpy.engine.operators.partials import pre_aggregate
from pinqpy.engine.operators.reading import Inputs, hidden, own, person, read
from pinqpy.engine.operators.unique import unique
from pinqpy.engine.pipeline import Test, only
from pinqpy.engine.shares import on_tables
from pinqpy.engine.slices import Slice, Stream
from pinqpy.expressions.bind import bind
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.types import FLOAT
from pinqpy.expressions.types.arrays import Mask, numbers
from pinqpy.plan.tables import Distinct, Limit, Partition, Take
from pinqpy.plan.totals import Groups


def limit(plan: Limit, columns: set[str], inputs: Inputs) -> Stream:
    """Reads every column, whichever are asked for, so that each query finds the same rows."""
    names, people = plan.schema.names, person(plan)
    per, orders = hidden("key", plan.per), hidden("order", (order.value for order in plan.order_by))
    where = contenders(plan) if has_contenders(plan) else None

    def work(table: pa.Table) -> Stream:
        groups = number(table.select([*per, *people]))
        ties = inputs.shuffle.criteria(table.select([*names, *people]), isinstance(plan.source, Distinct))
        criteria = [*stated(table.select(list(orders)), plan.order_by), *ties]
        if isinstance(groups, Runs) and not orders:
            first = first_of_runs(groups.owners, plan.count, criteria)
        else:
            first = first_rows(groups.codes, np.full(len(groups), plan.count), criteria)
        return stream_of(table.select(sorted(columns)), first if isinstance(plan, Take) else ~first)

    rows = read(inputs, plan.source, own(names) | per | orders, people, per, where, narrow=True)
    return on_tables(rows, people, work)


def has_contenders(plan: Limit) -> bool:
    if not isinstance(plan, Take) or not plan.order_by or plan.per or person(plan):
        return False
    kind = bind(plan.order_by[0].value, plan.schema).type
    return is_integral(kind) or kind == FLOAT


def contenders(plan: Limit) -> Test:
    """Fails rows that come strictly after `count` others of their own slice, and so of the whole table.

    They cannot be among its first `count`, whatever the other rows are. Duplicates share their fate.
    """
    order = plan.order_by[0]
    value = bind(order.value, plan.schema)

    def test(rows: Slice) -> Mask:
        values = evaluate(value, rows.columns, rows.length)
        stored, known = numbers(values), valued(values)
        passed = both(rows.mask, known)
        for stop in 32 * plan.count, rows.length:  # a first look at a few rows rules out most of the rivals
            rivals = stored[:stop] if passed is None else stored[:stop].compress(passed[:stop])
            if len(rivals) > plan.count:
                place = len(rivals) - 1 - plan.count if order.descending else plan.count
                last = np.partition(rivals, place)[place]
                passed = both(passed, stored >= last if order.descending else stored <= last)
        if passed is None or len(rivals) <= plan.count:
            return np.ones(rows.length, np.bool_)
        return passed | ~known if known is not None and order.nulls_first else passed

    return Test.of(value, test)


def limit_parts(plan: Partition, count: int, columns: set[str], inputs: Inputs) -> Stream:
    people, key = person(plan), hidden("key", [plan.key])
    source, names, coder = plan.source, [*people, *key], GroupCoder(Groups((plan.key,), (plan.keys,)))

    def listed(table: pa.Table) -> pa.Table:
        marks = in_blocks(table.select(list(key)), lambda block, _: coder.codes(block) < coder.size)
        return table.filter(pa.array(np.concatenate(marks)))

    def kept(pairs: pa.Table) -> Mask:
        return first_keys(pairs, number(pairs.select(people)), count, inputs.shuffle)

    def kept_pairs(table: pa.Table) -> pa.Table:
        pairs = unique(listed(table).select(names))
        return pick(pairs, np.flatnonzero(kept(pairs)))

    def mark(rows: Slice) -> Iterator[Slice]:
        found = index.find([rows.columns[name] for name in names], rows.length) >= 0
        yield Slice(rows.columns, rows.length, both(rows.mask, found))

    stream = read(inputs, source, key, {*columns, *people}, key)
    if inputs.is_large(source):  # one pass chooses each person's keys, and later ones look them up
        index = Index(pre_aggregate(each_slice(stream, partial(only, names)), kept_pairs, people))
        return each_slice(stream, mark)
    table = listed(gather(stream))
    pairs = number(keys := table.select(names))
    return stream_of(table.select(sorted(columns)), kept(pairs.pick(keys)).take(pairs.codes))
