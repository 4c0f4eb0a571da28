"""The rows of plans, for the rounds of one query."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine import operators, pipeline, slices
from pinqpy.engine.operators.blocks import each_slice
from pinqpy.engine.operators.memory import remembered
from pinqpy.engine.pipeline import Needs
from pinqpy.engine.slices import PERSON, Slice, Stream
from pinqpy.engine.sources import MemorySource, Source
from pinqpy.engine.streamed.source import FileSource
from pinqpy.expressions.evaluate import passes
from pinqpy.expressions.tree import Expr, columns_of
from pinqpy.expressions.types.arrays import decoded, without_nan
from pinqpy.plan.tables import Concat, Filter, Kind, Plan, Scan, walk

if TYPE_CHECKING:
    from pinqpy.engine.catalog import LocalEngine


class Streams:
    """Later rounds reuse what earlier ones worked out: operators' results and filters' masks."""

    def __init__(self, catalog: "LocalEngine") -> None:
        self.catalog = catalog
        self.files: set[FileSource] = set()
        """The sources in files that have been read."""
        self._expected: dict[Plan, frozenset[str]] = {}
        self._results: dict[Plan, tuple[frozenset[str], Stream]] = {}
        self._masks: dict[Plan, dict[int, NDArray[np.uint8]]] = {}

    def close(self) -> None:
        """Free the memory now. Tasks refer back to this object, so it would wait for the garbage collector."""
        self._results.clear()
        self._masks.clear()

    def expect(self, plan: Plan, values: Iterable[Expr]) -> None:
        """Say what all the rounds on `plan` will read, so that its filters and joins run once. Only a hint."""
        columns = frozenset([PERSON] if plan.kind is Kind.PEOPLE else []).union(*map(columns_of, values))
        if columns:
            self._pass_down(plan, Needs(columns))

    def table(self, plan: Plan, columns: Iterable[str] | None = None) -> pa.Table:
        """The rows of `plan`, in any order and in their logical types. NaN is null, as everywhere."""
        names = plan.schema.names if columns is None else list(columns)

        def plain(rows: Slice) -> Iterable[Slice]:
            rows = rows.compact()
            return (Slice({name: without_nan(decoded(rows.columns[name])) for name in names}, rows.length),)

        stream = self.stream(plan, names)
        return slices.collect([partial(pipeline.run, [plain], task) for task in stream])

    def stream(self, plan: Plan, columns: Iterable[str], coded: Iterable[str] = (), held: bool = False) -> Stream:
        """Slices of just `columns`. Text among `coded` is worth one dictionary, if it comes from one source.

        For files that takes a pass of its own, which pays only if the rows will be `held` and compared with each other.
        """
        asked = Needs(frozenset(columns), frozenset(coded))
        base, needs, steps, tests = pipeline.compile_chain(plan, asked, self._filtered_memory)
        if isinstance(base, Scan) and isinstance(source := self._source(base), FileSource):
            self.files.add(source)
            tasks = source.stream(needs.columns, needs.coded if held else set(), tests)
        elif isinstance(base, Scan):
            tasks = self._source(base).stream(needs.columns, needs.coded)
        elif isinstance(base, Filter) and (memory := self._filtered_memory(base)):
            tasks = self._few_rows(base, memory, needs) or self._filtered(base, memory, needs)
        elif isinstance(base, Concat):
            tasks = [task for source in base.sources for task in self.stream(source, needs.columns, needs.coded, held)]
        else:
            tasks, steps = self._operator(base, needs.columns), [partial(pipeline.only, needs.columns), *steps]
        return [partial(pipeline.run, steps, task) for task in tasks] if steps else tasks

    def is_large(self, plan: Plan) -> bool:
        """Whether the rows that `plan` starts from may not fit in memory. This decides nothing but time and memory."""
        sources = (self.catalog.sources[step.name] for step in walk(plan) if isinstance(step, Scan))
        return any(isinstance(source, FileSource) and source.is_large for source in sources)

    def _source(self, scan: Scan) -> Source:
        return self.catalog.sources[scan.name]

    def _filtered_memory(self, plan: Plan) -> MemorySource | None:
        source = self._source(plan.source) if isinstance(plan, Filter) and isinstance(plan.source, Scan) else None
        return source if isinstance(source, MemorySource) else None

    def _pass_down(self, plan: Plan, needs: Needs) -> None:
        base, needs, *_ = pipeline.compile_chain(plan, needs, self._filtered_memory)
        self._expected[base] = needs.columns | self._expected.get(base, frozenset())
        for source in base.sources if isinstance(base, Concat) else ():
            self._pass_down(source, needs)

    def _operator(self, plan: Plan, columns: frozenset[str]) -> Stream:
        if plan not in self._results or not columns <= self._results[plan][0]:
            self._results.pop(plan, None)
            columns = self._expected[plan] = columns | self._expected.get(plan, frozenset())
            self._results[plan] = columns, operators.stream(plan, set(columns), self)
        return self._results[plan][1]

    def _few_rows(self, plan: Filter, source: MemorySource, needs: Needs) -> Stream:
        """The rows that pass, kept for all the rounds, if one slice suggests that they are few. Else no tasks."""
        if (columns := self._expected.pop(plan, None)) and plan not in self._results:
            tasks = self._filtered(plan, source, Needs(frozenset(), needs.coded))
            if len(tasks) > 1 and pipeline.is_sparse(next(tasks[len(tasks) // 2]())):
                self._results[plan] = columns, remembered(self._filtered(plan, source, Needs(columns, needs.coded)))
        kept, stream = self._results.get(plan, (frozenset(), ()))
        return each_slice(stream, partial(pipeline.only, needs.columns)) if needs.columns <= kept else ()

    def _filtered(self, plan: Filter, source: MemorySource, needs: Needs) -> Stream:
        """A filter on a table in memory is worked out once. Later rounds read a bit a row in place of its columns.

        Where few rows pass, only they are read of the other columns.
        """
        masks = self._masks.setdefault(plan, {})
        known = len(masks) == len(source.stream(set(), set()))
        tested = frozenset() if known else plan.bound.columns
        tests, others = source.stream(tested, needs.coded), source.stream(needs.columns - tested, needs.coded)

        def read(position: int) -> Iterator[Slice]:
            (rows,) = tests[position]()
            if position in masks:
                mask = np.unpackbits(masks[position], count=rows.length).view(np.bool_)
            else:
                mask = passes(plan.bound, rows.columns, rows.length)
                masks[position] = np.packbits(mask)
            (rows,) = pipeline.only(needs.columns & tested, Slice(rows.columns, rows.length, mask))
            at = mask.nonzero()[0] if needs.columns - tested and pipeline.is_sparse(rows) else None
            rows = rows if at is None else rows.take(at)
            yield replace(rows, columns=rows.columns | next(others[position](at)).columns)

        return [partial(read, position) for position in range(len(tests))]
