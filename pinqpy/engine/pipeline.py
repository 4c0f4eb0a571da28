"""The steps that look at one row at a time, as functions from a slice to slices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine import slices
from pinqpy.engine.buffers import both
from pinqpy.engine.groups import Lookup
from pinqpy.engine.offsets import copies, fitted
from pinqpy.engine.slices import PERSON, Slice, Task, spans
from pinqpy.expressions.bind import Bound, bind
from pinqpy.expressions.evaluate import evaluate, passes
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types.arrays import Mask, bytes_at, numbers, values_at, widened
from pinqpy.plan.tables import Allocation, During, Explode, Filter, Part, Partition, Plan, Project

Step = Callable[[Slice], Iterable[Slice]]

_SPARSE = 6
"""Copying the rows that count pays, before more work on them, when at most one in so many does."""
_TESTS = 16
"""The most that are followed down to a source, which keeps the work linear."""


@dataclass(frozen=True)
class Needs:
    """What is asked of a table."""

    columns: frozenset[str]
    coded: frozenset[str] = frozenset()
    """Those of the columns that serve as keys."""


@dataclass(frozen=True)
class Test:
    """The very function that a step filters rows with, or one of those that it joins with AND."""

    columns: dict[str, str]
    """For each column that it reads, the column of the table below that this is a copy of."""
    passes: Callable[[Slice], Mask]
    by_day: bool = False
    """Whether it reads only the table's time column, and treats all times of one day alike."""
    any_length: bool = False
    """Whether a slice may be of any length. Text that is made for all its rows could outgrow an array, and fail."""

    @staticmethod
    def of(bound: Bound, test: Callable[[Slice], Mask] | None = None) -> "Test":
        """`test` reads the values of `bound`. By default, `bound` is the condition."""
        test = test or (lambda rows: passes(bound, rows.columns, rows.length))
        any_length = bound.steps[-1].is_column or pa.types.is_primitive(bound.type)
        return Test({name: name for name in bound.columns}, test, any_length=any_length)


@dataclass(frozen=True)
class Keep:
    """The step that keeps `columns` of the rows that pass `test`."""

    test: Test
    columns: frozenset[str]
    plan: Plan | None = None

    def __call__(self, rows: Slice) -> Iterable[Slice]:
        rows = _thinned(rows)
        return only(self.columns, Slice(rows.columns, rows.length, both(rows.mask, self.test.passes(rows))))


class Chain(NamedTuple):
    """Row-wise steps, in the order that they run, and the table below them."""

    base: Plan
    needs: Needs
    steps: list[Step]
    tests: list[Test]
    """Some of those that the steps put the columns of `base` to."""


def compile_chain(plan: Plan, needs: Needs, where: Test | None = None) -> Chain:
    """The row-wise steps at the top of `plan`, and after them `where`."""
    steps: list[Step] = []
    tests: list[Test] = []
    if where:
        steps.append(Keep(where, needs.columns))
        needs = Needs(needs.columns.union(where.columns), needs.coded)
    while plan.row_wise:
        source = plan.inputs[0]
        match plan:
            case Filter() | During():
                steps.append(Keep(Test.of(plan.bound), needs.columns, plan))
                needs = Needs(needs.columns | plan.bound.columns, needs.coded)
                own = map(Test.of, plan.bound.conjuncts(_TESTS))
                tests += (replace(test, by_day=isinstance(plan, During)) for test in own)
            case Project():
                step, needs = _compile_projection(plan, needs)
                steps.append(step)
                tests = _below(tests, plan)
            case Explode(column=column, max_rows=max_rows):
                steps.append(partial(_explode, column, max_rows, needs.columns))
                needs = Needs(needs.columns | {column}, needs.coded - {column})
                tests = [test for test in tests if column not in test.columns.values()]
            case Part(Partition() as partition) | (Partition() as partition):
                test = _membership(partition, plan.index if isinstance(plan, Part) else None)
                steps.append(Keep(test, needs.columns, plan))
                needs = Needs(needs.columns.union(test.columns), needs.coded.union(test.columns))
                tests.append(test)
                source = partition.source if partition.row_wise else partition  # a part is within its partition
            case Allocation():
                pass
            case _:
                raise TypeError(f"{type(plan).__name__} has no row-wise step.")
        plan, tests = source, tests[-_TESTS:]
    return Chain(plan, needs, steps[::-1], tests)


def _below(tests: list[Test], plan: Project) -> list[Test]:
    """Those that read only copied columns, with the names that these have below the projection."""
    read = {name: plan.value(name) for test in tests for name in test.columns.values()}
    copies = {name: value.name for name, value in read.items() if isinstance(value, Column)}
    kept = (test for test in tests if copies.keys() >= set(test.columns.values()))
    return [Test({own: copies[name] for own, name in test.columns.items()}, test.passes) for test in kept]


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


def widen(rows: Slice) -> Iterable[Slice]:
    return (Slice({name: widened(column) for name, column in rows.columns.items()}, rows.length, rows.mask),)


def thin(rows: Slice) -> Iterable[Slice]:
    return (_thinned(rows),)


def is_sparse(rows: Slice) -> bool:
    return rows.count * _SPARSE < rows.length


def _thinned(rows: Slice) -> Slice:
    """A few rows can have all of a slice's bytes, and each copy stays while later steps work on it.

    A server's slot takes every filter to pass every row, so it has only its spare room for these copies.
    """
    if rows.mask is None or not is_sparse(rows):
        return rows
    if not rows.columns:
        return rows.compact()
    at = rows.mask.nonzero()[0]
    copied = sum(bytes_at(column, at) for column in rows.columns.values())
    return rows.take(at) if copied <= slices.SLICE_BYTES // 2 else rows


def _compile_projection(plan: Project, needs: Needs) -> tuple[Step, Needs]:
    outputs = [(name, plan.value(name)) for name in needs.columns - {PERSON}]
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


def _membership(partition: Partition, index: int | None) -> Test:
    """Each row has one code among all the keys, so no row is in two parts even if two keys were equal."""
    key: Bound = bind(partition.key, partition.source.schema)
    lookup = Lookup(partition.keys)

    def test(rows: Slice) -> Mask:
        codes = lookup.find(evaluate(key, rows.columns, rows.length))
        return np.less(codes, lookup.size) if index is None else np.equal(codes, index)

    return Test.of(key, test)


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
            made.columns[column] = values_at(lists.values, shifts[own] + np.arange(start, start + length))
        yield from fitted(made, columns & {column})
