"""The rows of plans, for the rounds of one query."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import pipeline, slices
from pinqpy.engine.operators.blocks import each_slice
from pinqpy.engine.operators.grouping import distinct, group, set_operation
from pinqpy.engine.operators.joins import join
from pinqpy.engine.operators.limits import limit, limit_parts
from pinqpy.engine.operators.memory import remembered
from pinqpy.engine.operators.ordering import Shuffle
from pinqpy.engine.operators.reading import is_unit, person
from pinqpy.engine.operators.windows import window
from pinqpy.engine.people import People
from pinqpy.engine.pipeline import Chain, Keep, Needs, Test
from pinqpy.engine.plain import PlainSource
from pinqpy.engine.slices import Slice, Stream
from pinqpy.engine.sources import MemorySource, Source
from pinqpy.engine.streamed.source import FileSource
from pinqpy.expressions.tree import Column, Expr, columns_of
from pinqpy.expressions.types.arrays import decoded, widened, without_nan
from pinqpy.plan import tables as t
from pinqpy.plan.values import Values
from pinqpy.plan.windows import Window

_Masks = dict[int, NDArray[np.uint8]]
"""For each task of a source, a bit for each row that says whether it passes."""


class Streams:
    """Later rounds reuse what earlier ones worked out: operators' results, and which rows pass a filter."""

    def __init__(self, sources: Mapping[str, Source], people: People, salt: int) -> None:
        self.sources, self.people, self.shuffle = sources, people, Shuffle(salt, people.words)
        self.files: set[FileSource] = set()
        """The sources in files that have been read."""
        self.before_truncation: Callable[[t.Truncation], t.Plan] = lambda plan: plan.source
        """May leave out rows that the truncation is sure to drop."""
        self._expected: dict[t.Plan, frozenset[str]] = {}
        self._results: dict[t.Plan, tuple[frozenset[str], Stream]] = {}
        self._masks: dict[t.Plan, _Masks] = defaultdict(dict)
        self._depth = 0

    def close(self) -> None:
        """Free the memory now. Tasks refer back to this object, so it would wait for the garbage collector."""
        self._results.clear()
        self._masks.clear()

    def expect(self, plan: t.Plan, values: Iterable[Expr]) -> None:
        if columns := frozenset(person(plan)).union(*map(columns_of, values)):
            self._pass_down(plan, Needs(columns))

    def table(self, plan: t.Plan, columns: Iterable[str] | None = None) -> pa.Table:
        """The rows of `plan`, in any order and in their logical types. NaN is null, as everywhere."""
        names = plan.schema.names if columns is None else list(columns)

        def plain(rows: Slice) -> Iterable[Slice]:
            rows = rows.compact()
            return (Slice({name: without_nan(decoded(rows.columns[name])) for name in names}, rows.length),)

        return slices.collect(each_slice(self.stream(plan, names), plain))

    def stream(
        self,
        plan: t.Plan,
        columns: Iterable[str],
        coded: Iterable[str] = (),
        held: bool = False,
        where: Test | None = None,
        narrow: bool = False,
    ) -> Stream:
        """Just `columns`, of the rows that pass `where`. Text among `coded` is worth one dictionary.

        For files that takes a pass of its own, which pays only if the rows will be `held` and compared with each other.
        With `narrow`, integers may come as they are stored, to a reader that drops rows before it widens them.
        """
        chain = pipeline.compile_chain(plan, Needs(frozenset(columns), frozenset(coded)), where)
        base, needs, steps, tests = chain
        if first := self._filter_in_memory(chain):
            tasks, steps = self._filtered(*first, needs.coded, narrow), steps[1:]
        elif isinstance(base, t.Scan) and isinstance(source := self.sources[base.name], FileSource):
            self.files.add(source)
            tasks = source.stream(needs.columns, needs.coded if held else set(), tests)
        elif isinstance(base, t.Scan) and isinstance(source := self.sources[base.name], MemorySource):
            tasks = list(source.stream(needs.columns, needs.coded, narrow))
        elif isinstance(base, t.Scan):
            tasks = self.sources[base.name].stream(needs.columns, needs.coded)
        elif isinstance(base, Values):
            tasks = list(MemorySource(pa.table(dict(base.columns))).stream(needs.columns, needs.coded))
        elif isinstance(base, t.Concat):
            tasks = [task for source in base.sources for task in self.stream(source, needs.columns, needs.coded, held)]
        else:
            steps = [pipeline.widen, *steps] if not narrow else steps
            tasks, steps = self._result(base, needs.columns), [partial(pipeline.only, needs.columns), *steps]
        return [partial(pipeline.run, steps, task) for task in tasks] if steps else tasks

    def long_slices(self, plan: t.Plan, columns: Iterable[str]) -> Stream | None:
        """For a table in memory that is only filtered, and a reader that makes no array of text or lists from a slice.

        Work of a nanosecond a row takes less time than the interpreter spends on each slice of the usual length.
        """
        base, needs, steps, _ = pipeline.compile_chain(plan, Needs(frozenset(columns)))
        source = self.sources[base.name] if isinstance(base, t.Scan) else None
        fits = all(isinstance(step, Keep) and step.test.any_length for step in steps)
        if not fits or not isinstance(source, MemorySource):
            return None
        tasks = source.long_slices(needs.columns)
        return tasks and [partial(pipeline.run, [*steps, pipeline.thin], task) for task in tasks]

    def is_large(self, plan: t.Plan) -> bool:
        """Whether the rows that `plan` starts from may not fit in memory. This decides nothing but time and memory."""
        return any(self.sources[step.name].is_large for step in t.walk(plan) if isinstance(step, t.Scan))

    @property
    def is_served(self) -> bool:
        """Then no rows are kept just to save time. A slot has time for every round, and no memory for them."""
        return any(isinstance(source, PlainSource) for source in self.sources.values())

    def _pass_down(self, plan: t.Plan, needs: Needs) -> None:
        base, needs, *_ = chain = pipeline.compile_chain(plan, needs)
        first = self._filter_in_memory(chain)
        kept, columns = (first[1].plan or base, first[1].columns) if first else (base, needs.columns)
        self._expected[kept] = columns | self._expected.get(kept, frozenset())
        for source in base.sources if isinstance(base, t.Concat) else ():
            self._pass_down(source, needs)

    def _result(self, plan: t.Plan, columns: frozenset[str]) -> Stream:
        if plan not in self._results or not columns <= self._results[plan][0]:
            self._results.pop(plan, None)
            if isinstance(plan, t.Distinct):  # it has them at hand, and a later round may limit a person's values
                columns = columns.union(name for name in plan.schema.names if not is_unit(Column(name), plan))
            columns = self._expected[plan] = columns | self._expected.get(plan, frozenset())
            self._depth += 1
            rows = self._operator(plan, set(columns))
            self._depth -= 1
            # A join works as it is read, and every round of a query reads the outermost one.
            is_kept = isinstance(plan, t.Join) and not self._depth and not self.is_served
            self._results[plan] = columns, remembered(rows) if is_kept else rows
        return self._results[plan][1]

    def _operator(self, plan: t.Plan, columns: set[str]) -> Stream:
        match plan:
            case t.Distinct():
                return distinct(plan, columns, self)
            case t.Group():
                return group(plan, columns, self)
            case t.SetOperation():
                return set_operation(plan, columns, self)
            case t.Join():
                return join(plan, columns, self)
            case t.Limit():
                return limit(plan, columns, self)
            case Window():
                return window(plan, columns, self)
            case t.Truncation():
                return limit(t.Take(self.before_truncation(plan), plan.count), columns, self)
            case t.Partition(max_parts=int(count)):
                return limit_parts(plan, count, columns, self)
        raise TypeError(f"{type(plan).__name__} is not an operator.")

    def _filter_in_memory(self, chain: Chain) -> tuple[MemorySource, Keep] | None:
        source = self.sources[chain.base.name] if isinstance(chain.base, t.Scan) and chain.steps else None
        return (source, keep) if isinstance(source, MemorySource) and isinstance(keep := chain.steps[0], Keep) else None

    def _filtered(self, source: MemorySource, keep: Keep, coded: frozenset[str], narrow: bool) -> Stream:
        """The rows are kept for later rounds if one slice suggests that they are few. They are the same either way."""
        sifted = partial(_sifted, source, keep.test, self._masks[keep.plan] if keep.plan else {}, coded)
        if keep.plan and (columns := self._expected.pop(keep.plan, None)) and keep.plan not in self._results:
            tasks = sifted(frozenset())
            if len(tasks) > 1 and pipeline.is_sparse(next(tasks[len(tasks) // 2]())):
                self._results[keep.plan] = columns, remembered(sifted(columns))
        if keep.plan in self._results and keep.columns <= self._results[keep.plan][0]:
            return each_slice(self._results[keep.plan][1], partial(pipeline.only, keep.columns))
        return sifted(keep.columns, narrow)


def _sifted(
    source: MemorySource,
    test: Test,
    masks: _Masks,
    coded: frozenset[str],
    columns: frozenset[str],
    narrow: bool = False,
) -> Stream:
    """The tested columns are read first, and once a query. Where few rows pass, only they are read of the others.

    A task of a table in memory always yields the same rows, so each bit of a mask stays with its own row.
    """
    tested = frozenset(() if len(masks) == len(source.stream(set(), set())) else test.columns)
    tests, others = source.stream(tested, coded, narrow=True), source.stream(columns - tested, coded, narrow)

    def read(position: int) -> Iterator[Slice]:
        (rows,) = tests[position]()
        if position in masks:
            mask = np.unpackbits(masks[position], count=rows.length).view(np.bool_)
        else:
            masks[position] = np.packbits(mask := test.passes(rows))
        (rows,) = pipeline.only(columns & tested, Slice(rows.columns, rows.length, mask))
        at = mask.nonzero()[0] if columns - tested and pipeline.is_sparse(rows) else None
        rows = rows if at is None else rows.take(at)
        own = {name: column if narrow else widened(column) for name, column in rows.columns.items()}
        yield replace(rows, columns=own | next(others[position](at)).columns)

    return [partial(read, position) for position in range(len(tests))]
