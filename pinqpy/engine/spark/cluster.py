"""All that talks to Spark."""

import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from pinqpy.engine.spark import worker
from pinqpy.engine.spark.wire import SCHEMA, Piece, dumps, uncut

T = TypeVar("T")

_SETTINGS = {
    "spark.sql.adaptive.enabled": "false",  # every shuffle states its width
    "spark.sql.codegen.wholeStage": "false",  # the rows are few and large
    "spark.sql.execution.arrow.maxRecordsPerBatch": "8",
}
_CAUSES = {
    "ModuleNotFoundError": "a Python package is missing. Install pinqpy[spark] on every executor.",
    "PYTHON_VERSION_MISMATCH": "the executors have another Python than the driver. Set PYSPARK_PYTHON.",
    "MemoryError": "memory ran out. Give Spark more, or repartition the DataFrame and open it again.",
    "maxResultSize": "the totals are too large. Ask for fewer groups, or raise spark.driver.maxResultSize.",
    "Checkpoint block": "the copy made at opening is lost. Open the table again.",
    "SnapshotChangedError": "Spark made two copies at opening, and they differ. Open the table again.",
    "failed with DataError": "the target of Via is not unique. Choose a key of its table.",
}


class JobError(Exception):
    """Its text is one of a few fixed ones. Spark's own can quote a row."""


def _quietly(action: Callable[[], T]) -> T:
    """The error is raised outside the handler, so that Spark's is not its context."""
    try:
        return action()
    except Exception as error:
        causes = [cause for sign, cause in _CAUSES.items() if sign in str(error)]
    raise JobError(f"A Spark job failed: {causes[0] if causes else 'see its logs for the cause.'}")


@dataclass(frozen=True)
class Frame:
    """A DataFrame of pieces."""

    data: DataFrame
    width: int
    """Its number of partitions."""

    def map(self, work: worker.Work, public: Mapping[str, Any] | None = None) -> "Frame":
        """`work` on each partition, with the broadcast tables of `public`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # which is not used
            return Frame(self.data.mapInArrow(partial(worker.run, dumps(work), public or {}), SCHEMA), self.width)

    def select(self, parts: Iterable[int] | None = None, input: int = 0) -> "Frame":
        """The pieces as a stage's `input`, with just these parts."""
        kept = "parts" if parts is None else f"array({', '.join(f'get(parts, {part})' for part in parts)})"
        kept = f"CAST(IF(rows > 0, {kept}, array()) AS array<binary>) AS parts"
        others = (f"{input}L AS input" if name == "input" else name for name in Piece._fields[1:])
        return Frame(self.data.selectExpr(kept, *others), self.width)

    def shuffle(self, width: int) -> "Frame":
        return Frame(self.data.repartition(width, "bucket"), width)

    def answers(self) -> dict[int, Any]:
        """By partition. Nothing else brings a piece to the driver."""
        pieces = uncut(Piece(*row) for row in _quietly(self.data.collect))
        return {piece.bucket: pickle.loads(piece.parts[0]) for piece in pieces}


@dataclass(frozen=True)
class Snapshot:
    """Pieces that stay on the executors. Their lineage is cut, so that what is lost is never worked out anew."""

    frame: Frame
    blocks: Any
    """The RDD in the JVM."""
    rows: int
    size: int
    """In bytes."""
    seals: frozenset[int]

    def is_whole(self) -> bool:
        context: Any = self.frame.data.sparkSession.sparkContext
        if context._jsc is None or not self.blocks.getStorageLevel().isValid():  # stopped, or unpersisted
            return False
        holders = partial(context._jsc.sc().getPreferredLocs, self.blocks)
        return not any(holders(part).isEmpty() for part in range(self.blocks.getNumPartitions()))

    def release(self) -> None:
        self.blocks.unpersist(False)


class Cluster:
    """A session of our own beside the user's, whose settings so neither matter nor change."""

    def __init__(self, session: SparkSession) -> None:
        self.context, self._session = session.sparkContext, session.newSession()
        for name, value in _SETTINGS.items():
            self._session.conf.set(name, value)
        # Left to itself, Spark starts the first python3 on the path, which is not that of a virtual environment.
        if str(self.context.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
            self.context.pythonExec = sys.executable
        self._buckets = {1: [0]}

    def nothing(self) -> Frame:
        """One partition, of one piece with no rows."""
        numbers = (sql.lit(getattr(Piece(), name)).cast("bigint").alias(name) for name in Piece._fields[1:])
        parts = sql.expr("CAST(array() AS array<binary>) AS parts")
        return Frame(self._session.range(0, 1, 1, 1).select(parts, *numbers), 1)

    def union(self, frames: Sequence[Frame]) -> Frame:
        if len(frames) == 1:
            return frames[0]
        first, second = self.union(frames[: len(frames) // 2]), self.union(frames[len(frames) // 2 :])
        return Frame(first.data.union(second.data), first.width + second.width)

    def buckets(self, width: int) -> list[int]:
        """Numbers that a shuffle of this width takes to a partition each. Any others would only be slower."""
        if width not in self._buckets:
            spread = self._session.range(0, 64 * width, 1, 1).groupBy(sql.expr(f"pmod(hash(id), {width})")).min("id")
            self._buckets[width] = sorted(row[1] for row in _quietly(spread.collect))
        return self._buckets[width]

    def freeze(self, frame: Frame) -> Snapshot:
        frozen: Any = _quietly(frame.data.localCheckpoint)._jdf
        blocks = frozen.queryExecution().analyzed().rdd()
        frame = self._over(blocks, frozen)
        size = sql.expr("aggregate(parts, 0L, (size, part) -> size + length(part))")
        summary = frame.data.agg(sql.expr("sum(IF(place = 0, rows, 0))"), sql.sum(size), sql.collect_set("seal"))
        ((rows, size, seals),) = _quietly(summary.collect)
        return Snapshot(frame if rows else self.nothing(), blocks, rows or 0, size or 0, frozenset(seals))

    def reusable(self, frame: Frame) -> Frame:
        """The same pieces, for several jobs of which only the first runs the shuffles."""
        data: Any = frame.data._jdf
        return self._over(data.queryExecution().toRdd(), data)

    def _over(self, rows: Any, like: Any) -> Frame:
        session: Any = self._session._jsparkSession
        data = DataFrame(session.internalCreateDataFrame(rows, like.schema(), False), self._session)
        return Frame(data, rows.getNumPartitions())


cluster_of = lru_cache(maxsize=1)(Cluster)
