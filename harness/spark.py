"""Runs any test on both engines at once, and the Spark engine's stages without the wait for Spark."""

import pickle
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from harness.rows import totals_by_key
from pinqpy.curator.opening import OpenCatalog
from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.operators.keys import HeldKeys
from pinqpy.expressions.types import conform
from pinqpy.io.inputs import to_arrow

MARKS = [
    pytest.mark.xdist_group("spark"),
    # Those of pyspark itself.
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
    pytest.mark.filterwarnings("ignore:.*socket.socket:pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pyspark"),
]


@contextmanager
def mirrored(frame_of, widths=(2,)):
    """Private tables that are opened meanwhile go to Spark, and to a local engine that must give the same totals."""
    add_private = OpenCatalog.add_private

    def add_to_both(catalog, name, data, *rest):
        from pinqpy.engine.spark.catalog import SparkEngine

        frame = frame_of(data, widths[len(catalog.scans) % len(widths)])
        if not isinstance(catalog.engine, Both):
            catalog.engine = Both(SparkEngine(catalog.engine, frame))
        catalog.engine.originals[name] = data
        return add_private(catalog, name, frame, *rest)

    with mock.patch.object(OpenCatalog, "add_private", add_to_both):
        yield


class Both:
    def __init__(self, spark):
        self.spark, self.local, self.originals = spark, LocalEngine(), {}
        self.local.sources.update(spark.local.sources)
        self.local.salt = spark.local.salt
        self.rows, self.survey, self.check = spark.rows, spark.survey, spark.check
        self.note_days, self.survey_people = spark.note_days, spark.survey_people

    def open(self, name, data, unit=None):
        schema = self.spark.open(name, data, unit)
        assert schema == self.local.open(name, to_arrow(self.originals.pop(name, data)), unit)
        return schema

    def drop(self, name):
        self.spark.drop(name)
        self.local.drop(name)

    def set_unit(self, *args):
        self.spark.set_unit(*args)
        self.local.set_unit(*args)

    @contextmanager
    def execution(self):
        with self.spark.execution() as spark, self.local.execution() as local:
            yield Comparison(spark, local)


class Comparison:
    def __init__(self, spark, local):
        self._spark, self._local = spark, local
        self.expect, self.collect = spark.expect, spark.collect

    def totals(self, tally):
        ours = self._spark.totals(tally)
        assert [one.tolist() for one in ours] == [one.tolist() for one in self._local.totals(tally)]
        return ours

    def activity(self, request):
        ours = self._spark.activity(request)
        assert ours.tolist() == self._local.activity(request).tolist()
        return ours

    def clipped(self, request):
        ours = self._spark.clipped(request)
        assert ours.tolist() == self._local.clipped(request).tolist()
        return ours

    def key_counts(self, request):
        ours = self._spark.key_counts(request)
        places = np.random.default_rng(0).permutation(len(ours.totals))
        keys = pa.table(ours.take(places), list(map(str, range(len(request.by)))))
        held = HeldKeys(keys, ours.totals[places])
        assert totals_by_key(held) == totals_by_key(self._local.key_counts(request))
        return held


def rehearse(database):
    """The same database, with its stages run in this process on a copy of the pieces that Spark holds."""
    from pinqpy.engine.spark.wire import Piece

    def copied(frame):
        parts = frame.data.selectExpr("spark_partition_id()", "*").collect()
        pieces = [[Piece(*row[1:]) for row in parts if row[0] == part] for part in range(frame.width)]
        return Listed(pieces)

    database, catalog = copy(database), replace(database._curator.catalog)
    database._curator = replace(database._curator, catalog=catalog)
    both = catalog.engine = copy(catalog.engine)
    catalog = both.spark = copy(both.spark)
    catalog.tables = {
        name: replace(table, snapshot=replace(table.snapshot, frame=copied(table.snapshot.frame)))
        for name, table in catalog.tables.items()
    }
    catalog._broadcasts, both.check = {}, lambda names: None
    catalog.cluster = _cluster(catalog.cluster.buckets)
    return database


@contextmanager
def without_cluster(database, rows, width=2):
    """Private tables that it gets meanwhile go to both engines, and Spark's runs in this process throughout.

    They are Arrow tables, which arrive in batches of so many `rows`. It needs pyspark, and no Java.
    """
    from pinqpy.engine.spark import catalog, worker

    def opened(name, data, unit=None):
        schema = spark._shapes.open(name, data.slice(0, 0), unit)
        batches = [
            pa.record_batch([conform(data[field.name].slice(start, rows), field.type) for field in schema], schema)
            for start in range(0, len(data), rows)
        ]
        ingest = partial(worker.ingest, schema.types, spark.local.salt)
        pieces = Listed([batches[part::width] for part in range(width)]).map(ingest, arrive=iter)
        spark.tables[name] = catalog.Table(spark.cluster.freeze(pieces), schema)
        return schema

    own, cluster = database._curator.catalog, _cluster(lambda count: list(range(count)))
    with mock.patch.object(catalog, "cluster_of", lambda _: cluster):
        spark = catalog.SparkEngine(own.engine, SimpleNamespace(isStreaming=False, sparkSession=None))
    spark.open, both = opened, Both(spark)
    with mock.patch("pinqpy.engine.spark.engine_for", lambda *_: both):
        yield database


def _cluster(buckets):
    from pinqpy.engine.spark.wire import Piece

    def freeze(frame):
        pieces = [piece for part in frame.parts for piece in part]
        return SimpleNamespace(
            frame=frame,
            rows=sum(piece.rows for piece in pieces if not piece.place),
            size=sum(len(part) for piece in pieces for part in piece.parts),
            seals=frozenset(piece.seal for piece in pieces) - {None},
            is_whole=lambda: True,
            release=lambda: None,
        )

    return SimpleNamespace(
        nothing=lambda: Listed([[Piece()]]),
        union=lambda frames: Listed([part for frame in frames for part in frame.parts]),
        reusable=lambda frame: frame,
        freeze=freeze,
        buckets=buckets,
        context=SimpleNamespace(broadcast=lambda table: SimpleNamespace(value=table)),
    )


@dataclass
class Listed:
    """A `Frame` of lists."""

    parts: list

    @property
    def width(self):
        return len(self.parts)

    def map(self, work, public=None, arrive=None):
        from pinqpy.engine.spark import wire, worker

        def run(position, pieces):
            task = SimpleNamespace(partitionId=lambda: position)
            tables = {name: table.value for name, table in (public or {}).items()}
            with mock.patch.object(worker, "_task", lambda: task), np.errstate(all="ignore"):
                batches = arrive(pieces) if arrive else map(wire.to_batch, pieces)
                return [row for piece in wire.loads(pickled)(batches, tables) for row in wire.cut(piece)]

        pickled = wire.dumps(work)
        return Listed([run(position, pieces) for position, pieces in enumerate(self.parts)])

    def select(self, parts=None, input=0):
        parts = None if parts is None else list(parts)

        def narrowed(piece):
            kept = piece.parts if parts is None or not piece.rows else [piece.parts[i] for i in parts]
            return piece._replace(parts=kept, input=input)

        return Listed([list(map(narrowed, pieces)) for pieces in self.parts])

    def shuffle(self, width):
        pieces = [piece for part in reversed(self.parts) for piece in part]
        homes = {bucket: place % width for place, bucket in enumerate(sorted({piece.bucket for piece in pieces}))}
        return Listed([[piece for piece in pieces if homes[piece.bucket] == part] for part in range(width)])

    def answers(self):
        from pinqpy.engine.spark.wire import uncut

        return {piece.bucket: pickle.loads(piece.parts[0]) for part in self.parts for piece in uncut(part)}
