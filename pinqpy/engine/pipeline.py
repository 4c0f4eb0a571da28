"""The steps that look at one row at a time, as functions from a slice to slices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.buffers import both
from pinqpy.engine.groups import Lookup
from pinqpy.engine.offsets import copies
from pinqpy.engine.slices import PERSON, Slice, Task, spans
from pinqpy.errors import QueryError
from pinqpy.expressions.bind import Bound, bind
from pinqpy.expressions.evaluate import evaluate, passes
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, conjuncts
from pinqpy.expressions.types import INT, STRING
from pinqpy.expressions.types.arrays import Mask, numbers
from pinqpy.optimize.rewrite import through
from pinqpy.plan.tables import Allocation, Explode, Filter, Part, Partition, Plan, Project

Step = Callable[[Slice], Iterable[Slice]]

_SPARSE = 6
"""Copying the rows that count pays, before more work on them, when at most one in so many does."""
_CONDITIONS = 16
"""The most that are followed down to a source, which keeps the work linear."""


@dataclass(frozen=True)
class Needs:
    """What is asked of a table."""

    columns: frozenset[str]
    coded: frozenset[str] = frozenset()
    """Those of the columns that serve as keys."""


def compile_chain(plan: Plan, needs: Needs, stop: Callable[[Plan], object]) -> tuple[Plan, Needs, list[Step]]:
    """Follow row-wise steps down from `plan`. Gives the table below them, what they need of it, and the steps."""
    steps: list[Step] = []
    while plan.row_wise and not stop(plan):
        source = plan.inputs[0]
        match plan:
            case Filter():
                steps.append(partial(_filter, partial(passes, plan.bound), needs.columns))
                needs = Needs(needs.columns | plan.bound.columns, needs.coded)
            case Project():
                step, needs = _compile_projection(plan, needs)
                steps.append(step)
            case Explode(column=column, max_rows=max_rows):
                steps.append(partial(_explode, column, max_rows, needs.columns))
                needs = Needs(needs.columns | {column}, needs.coded - {column})
            case Part(Partition() as partition, index):
                step, needs = _compile_part(partition, index, needs)
                steps.append(step)
                source = partition.source if partition.row_wise else partition  # a part is within its partition
            case Partition():
                step, needs = _compile_part(plan, None, needs)
                steps.append(step)
            case Allocation():
                pass
            case _:
                raise TypeError(f"{type(plan).__name__} has no row-wise step.")
        plan = source
    return plan, needs, steps[::-1]


def conditions(plan: Plan) -> list[Bound]:
    """Some conditions that a row of the table below `plan`'s row-wise steps must pass."""
    found: list[Expr] = []
    try:
        while plan.row_wise:
            match plan:
                case Filter():
                    found += conjuncts(plan.condition)
                case Project():
                    found = through(dict(plan.outputs), found)[1]
                case Explode(column=column):
                    found = [condition for condition in found if column not in columns_of(condition)]
                case Part(Partition(key=key, keys=keys), index) if keys.type in (INT, STRING) and keys[index].is_valid:
                    found.append(Call("eq", (key, Literal(keys[index].as_py()))))
            found, plan = found[-_CONDITIONS:], plan.inputs[0]
        return [bind(condition, plan.schema) for condition in found]
    except QueryError:  # a rewritten condition can pass a limit of size
        return []


def run(steps: Sequence[Step], task: Task) -> Iterator[Slice]:
    """With a stack of its own, since a chain can be too long for recursion."""
    pending = [iter(task())]
    while pending:
        if (rows := next(pending[-1], None)) is None:
            pending.pop()
        elif len(pending) > len(steps):
            yield rows
        else:
            pending.append(iter(steps[len(pending) - 1](rows)))


def only(columns: Iterable[str], rows: Slice) -> Iterable[Slice]:
    return (Slice({name: rows.columns[name] for name in columns}, rows.length, rows.mask),)


def is_sparse(rows: Slice) -> bool:
    return rows.mask is not None and bool(np.count_nonzero(rows.mask) * _SPARSE < rows.length)


def _thinned(rows: Slice) -> Slice:
    return rows.compact() if is_sparse(rows) else rows


def _filter(test: Callable[[dict[str, pa.Array], int], Mask], columns: frozenset[str], rows: Slice) -> Iterable[Slice]:
    rows = _thinned(rows)
    return only(columns, Slice(rows.columns, rows.length, both(rows.mask, test(rows.columns, rows.length))))


def _compile_projection(plan: Project, needs: Needs) -> tuple[Step, Needs]:
    outputs = [(name, value) for name, value in plan.outputs if name in needs.columns]
    copied = {name: value.name for name, value in outputs if isinstance(value, Column)}
    copied |= {PERSON: PERSON} if PERSON in needs.columns else {}
    computed = {name: bind(value, plan.source.schema) for name, value in outputs if name not in copied}

    def project(rows: Slice) -> Iterable[Slice]:
        rows = _thinned(rows) if computed else rows
        columns = {name: rows.columns[source] for name, source in copied.items()}
        columns |= {name: evaluate(value, rows.columns, rows.length) for name, value in computed.items()}
        return (Slice(columns, rows.length, rows.mask),)

    def inputs(names: frozenset[str]) -> frozenset[str]:
        read = (value.columns for name, value in computed.items() if name in names)
        return frozenset(source for name, source in copied.items() if name in names).union(*read)

    return project, Needs(inputs(needs.columns), inputs(needs.coded))


def _compile_part(partition: Partition, index: int | None, needs: Needs) -> tuple[Step, Needs]:
    """Each row has one code among all the keys, so no row is in two parts even if two keys were equal."""
    key: Bound = bind(partition.key, partition.source.schema)
    lookup = Lookup(partition.keys)

    def test(columns: dict[str, pa.Array], length: int) -> Mask:
        codes = lookup.find(evaluate(key, columns, length))
        return np.less(codes, lookup.size) if index is None else np.equal(codes, index)

    return partial(_filter, test, needs.columns), Needs(needs.columns | key.columns, needs.coded | key.columns)


def _explode(column: str, max_rows: int, columns: frozenset[str], rows: Slice) -> Iterator[Slice]:
    lists = rows.columns[column]
    counts = np.minimum(numbers(pc.list_value_length(lists).fill_null(0)), max_rows, dtype=np.int64)
    if rows.mask is not None:
        counts *= rows.mask
    ends = counts.cumsum()
    shifts = numbers(lists.offsets)[: len(counts)] - (ends - counts) if len(counts) else counts
    owners = np.repeat(np.arange(len(counts)), counts)
    others = Slice({name: rows.columns[name] for name in columns - {column}}, rows.length)
    for start, length in spans(len(owners), rows=copies(others.columns.values())):
        own = owners[start : start + length]
        made = others.take(own)
        if column in columns:
            made.columns[column] = lists.values.take(shifts[own] + np.arange(start, start + length))
        yield made
