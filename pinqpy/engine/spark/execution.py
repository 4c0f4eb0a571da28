"""Runs plans on Spark, for the rounds of one query."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from pinqpy.engine.buffers import Codes
from pinqpy.engine.contract import CountedKeys, Execution
from pinqpy.engine.operators.reading import hidden
from pinqpy.engine.slices import PERSON
from pinqpy.engine.spark import worker
from pinqpy.engine.spark.cluster import Cluster, Frame, Snapshot
from pinqpy.engine.spark.partition import Input, Pieces, Setting, execution_on, scan_of
from pinqpy.engine.spark.stages import Route, Stage, last_stage
from pinqpy.engine.sums import Totals, added
from pinqpy.engine.totals import expressions, kernel
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr, columns_of
from pinqpy.expressions.types import INT
from pinqpy.plan.tables import Join, Kind, Plan, Scan, walk
from pinqpy.plan.totals import Activity, Clipping, KeyCounts, Tally

FAN_IN = 64
"""The partitions whose totals one task merges."""


@dataclass(frozen=True)
class Table:
    snapshot: Snapshot
    schema: pa.Schema
    """A table of people has their units last, as `PERSON`, and all of a person's rows in one partition."""

    def columns(self, names: Iterable[str], input: int = 0) -> Frame:
        return self.snapshot.frame.select(map(self.schema.names.index, names), input)


class Tables(Protocol):
    """The opened tables."""

    cluster: Cluster
    tables: dict[str, Table]

    def width(self, names: Iterable[str]) -> int: ...
    def setting(self, inputs: list[Input]) -> Setting: ...
    def broadcast(self, scan: Scan) -> Any: ...


class SparkExecution:
    """Public plans are left to the local engine, which knows no private table. Later rounds reuse the shuffles."""

    def __init__(self, spark: Tables, local: Execution) -> None:
        self._spark, self._cluster, self._local = spark, spark.cluster, local
        self._foreseen: dict[Plan, set[str]] = defaultdict(set)
        self._inputs: dict[Plan, tuple[set[str], list[Input], Frame]] = {}

    def close(self) -> None:
        self._inputs.clear()

    def expect(self, plan: Plan, values: Iterable[Expr]) -> None:
        if plan.nesting and plan.kind is not Kind.PUBLIC:
            self._foreseen[last_stage(plan).plan].update(*map(columns_of, values))

    def totals(self, tally: Tally) -> list[Totals]:
        if tally.source.kind is Kind.PUBLIC:
            return self._local.totals(tally)
        stage = last_stage(tally.source)
        modules = {kernel.dispatch(type(measure)).__module__ for measure in tally.measures}
        job = partial(worker.totals, replace(tally, source=stage.plan), modules)
        answers = self._run(stage, _reads(*tally.groups.by, *expressions(tally.measures)), job)
        return self._merged(answers, [kernel(measure, tally).merge for measure in tally.measures])

    def activity(self, request: Activity) -> Codes:
        stage = last_stage(request.source)
        job = partial(worker.activity, replace(request, source=stage.plan))
        return self._merged(self._run(stage, _reads(*request.groups.by), job), [added])[0]

    def clipped(self, request: Clipping) -> Totals:
        stage = last_stage(request.source)
        job = partial(worker.clipped, replace(request, source=stage.plan))
        answers = self._run(stage, _reads(*request.groups.by, *expressions(request.contribution)), job)
        return self._merged(answers, [added])[0]

    def key_counts(self, request: KeyCounts) -> CountedKeys:
        """The keys stay on the cluster, since one of them may be a person. The driver gets those that it `take`s."""
        if request.source.kind is Kind.PUBLIC:
            return self._local.key_counts(request)
        stage, width = last_stage(request.source), self._width(request.source)
        job = partial(worker.key_counts, replace(request, source=stage.plan), self._cluster.buckets(width))
        counted = self._cluster.reusable(self._run(stage, _reads(*request.by), job).shuffle(width))
        types = {name: bind(key, request.source.schema).type for name, key in hidden("key", request.by).items()}
        schema = pa.schema(types | {worker.TOTAL: INT})
        setting = self._spark.setting([Input("", schema, schema.names)])

        def ask(job: Callable[..., Any], *args: object) -> dict[int, Any]:
            return counted.map(partial(worker.stage, setting, partial(job, scan_of("", schema), *args))).answers()

        spreads = ask(worker.spread)
        totals = [np.repeat(*spreads[part]) if part in spreads else np.zeros(0, np.int64) for part in range(width)]
        starts = np.cumsum([0, *map(len, totals)])
        return _RemoteKeys(np.concatenate(totals), starts, list(types.values()), partial(ask, worker.pick_keys))

    def collect(self, plan: Plan) -> pa.Table:
        return self._local.collect(plan)

    def _width(self, plan: Plan) -> int:
        return self._spark.width({step.name for step in walk(plan) if isinstance(step, Scan)})

    def _merged(self, answers: Frame, merges: Sequence[worker.Merge]) -> list[Totals]:
        while answers.width > 1:
            answers = answers.shuffle(-(-answers.width // FAN_IN)).map(partial(worker.merge, merges))
        (totals,) = answers.answers().values()
        return list(totals)

    def _run(self, stage: Stage, columns: set[str], job: worker.Job) -> Frame:
        """`job` on each partition of a stage, of whose rows it reads `columns`."""
        columns = columns | self._foreseen[stage.plan]
        if stage.plan not in self._inputs or not columns <= self._inputs[stage.plan][0]:
            inputs = self._needs(stage, columns)
            self._inputs[stage.plan] = columns, inputs, self._gathered(stage, inputs)
        _, inputs, frame = self._inputs[stage.plan]
        public = {scan.name: self._spark.broadcast(scan) for scan in stage.scans if stage.is_broadcast(scan)}
        return frame.map(partial(worker.stage, self._spark.setting(inputs), job), public)

    def _needs(self, stage: Stage, columns: set[str]) -> list[Input]:
        """The columns that a stage reads, found by running it on no rows."""
        scans, tables = stage.scans, self._spark.tables
        schemas = [tables[scan.name].schema if scan.name in tables else _arrow_schema(scan) for scan in scans]
        inputs = [Input(scan.name, schema, schema.names) for scan, schema in zip(scans, schemas, strict=True)]
        if not any(map(_may_read_whole_rows, walk(stage.plan))):
            with closing(execution_on(self._spark.setting(inputs), [], {})) as trial:
                trial.table(stage.plan, columns)
            asked = {name: one.asked | {PERSON} for name, one in trial.sources.items() if isinstance(one, Pieces)}
            inputs = [replace(one, columns=[name for name in one.columns if name in asked[one.name]]) for one in inputs]
        return [given for given, scan in zip(inputs, scans, strict=True) if not stage.is_broadcast(scan)]

    def _gathered(self, stage: Stage, inputs: list[Input]) -> Frame:
        """A stage's inputs, with the rows that must meet in one partition."""
        if not inputs:
            return self._cluster.nothing()
        tables, routes = self._spark.tables, stage.routes.values()
        if stage.loose or (not routes and len(inputs) == 1):
            width = None
        elif routes:
            width = max(self._width(route.source) if route.keys else 1 for route in routes)
        else:
            width = max(tables[given.name].snapshot.frame.width for given in inputs)
        frames = []
        for position, given in enumerate(inputs):
            if given.name in stage.routes:
                frame = self._sent(stage.routes[given.name], given.columns, width or 1).select(input=position)
            elif width in (None, tables[given.name].snapshot.frame.width):
                frame = tables[given.name].columns(given.columns, position)
            else:
                frame = self._resettled(given, width or 1).select(input=position)
            frames.append(frame)
        frame = self._cluster.union(frames)
        frame = frame if width is None else frame.shuffle(width)
        return self._cluster.reusable(frame) if routes or width else frame

    def _sent(self, route: Route, names: Sequence[str], width: int) -> Frame:
        stage = last_stage(route.source)
        keys = [*(route.keys or ()), *([route.top.order_by[0].value] if route.top else [])]
        job = partial(worker.send, stage.plan, route, names, self._cluster.buckets(width))
        return self._run(stage, {*names, *_reads(*keys)}, job)

    def _resettled(self, given: Input, width: int) -> Frame:
        names = [name for name in given.columns if name != PERSON]
        scan = scan_of(given.name, given.schema)
        return self._run(Stage(scan), set(names), partial(worker.resettle, scan, names, self._cluster.buckets(width)))


@dataclass(frozen=True)
class _RemoteKeys:
    """`CountedKeys` that lie on the cluster, with its partitions end to end."""

    totals: Codes
    starts: Codes
    types: list[pa.DataType]
    pick: Callable[[dict[int, Codes]], dict[int, Any]]

    def take(self, positions: Codes) -> list[pa.Array]:
        order = np.argsort(positions)
        shares = np.split(positions[order], positions[order].searchsorted(self.starts[1:-1]))
        wanted = {part: share - self.starts[part] for part, share in enumerate(shares) if len(share)}
        found = self.pick(wanted) if wanted else {}
        columns = [pa.chunked_array([found[part][i] for part in wanted], kind) for i, kind in enumerate(self.types)]
        return [column.combine_chunks().take(np.argsort(order)) for column in columns]


def _may_read_whole_rows(step: Plan) -> bool:
    """A join of people does when it meets a crowded key, which a run on no rows does not show."""
    return isinstance(step, Join) and step.pairs_people


def _reads(*values: Expr) -> set[str]:
    return set().union(*map(columns_of, values))


def _arrow_schema(scan: Scan) -> pa.Schema:
    return pa.schema([(field.name, field.type) for field in scan.schema])
