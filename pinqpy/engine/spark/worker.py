"""What runs on the executors. Each function gives the same rows or totals whenever it is given the same rows."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from pinqpy.engine import slices
from pinqpy.engine.execution import Execution
from pinqpy.engine.operators import store
from pinqpy.engine.operators.blocks import gather, stream_of
from pinqpy.engine.operators.keys import HeldKeys, add_up
from pinqpy.engine.operators.limits import contenders
from pinqpy.engine.operators.ordering import stated
from pinqpy.engine.operators.ranks import sorted_rows
from pinqpy.engine.operators.reading import hidden, read
from pinqpy.engine.people import owners
from pinqpy.engine.slices import PERSON, Slice, Stream, whole
from pinqpy.engine.spark.dealing import deal, rows_of
from pinqpy.engine.spark.partition import Setting, execution_on
from pinqpy.engine.spark.stages import Route
from pinqpy.engine.spark.wire import Piece, cut, loads, pieces_of, to_batch
from pinqpy.engine.sums import Totals
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import canonical, conform, logical
from pinqpy.expressions.types.arrays import decoded, numbers
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.plan.tables import Order, Plan, Scan
from pinqpy.plan.totals import Activity, Clipping, KeyCounts, Tally

Batches = Iterable[pa.RecordBatch]
Public = Mapping[str, pa.Table]
Work = Callable[[Batches, Public], Iterator[Piece]]
Job = Callable[[Execution], Iterator[Piece]]
Merge = Callable[[Sequence[Totals]], Totals]

TOTAL = "\0total"


def run(work: bytes, broadcasts: Mapping[str, Any], batches: Batches) -> Iterator[pa.RecordBatch]:
    """The function that `mapInArrow` is given. Spark logs an error's text, which might quote a row, so none leaves."""
    try:
        slices.THREADS = _task().cpus()
        with np.errstate(all="ignore"):
            for piece in loads(work)(batches, {name: table.value for name, table in broadcasts.items()}):
                yield from map(to_batch, cut(piece))
        return
    except Exception as error:
        kind = type(error).__name__
    raise RuntimeError(f"A task of pinqpy failed with {kind}.")


def _task() -> Any:
    return TaskContext.get()


def stage(setting: Setting, job: Job, batches: Batches, public: Public) -> Iterator[Piece]:
    with closing(execution_on(setting, pieces_of(batches), public)) as execution:
        yield from job(execution)


# Opening


def ingest(types: Sequence[pa.DataType], salt: int, batches: Batches, _: Public) -> Iterator[Piece]:
    """Spark's own columns in their logical types, and last a seal that is the same for the same rows in any order."""

    def conformed(batch: pa.RecordBatch) -> Slice:
        # The cast only takes off the session's time zone. It would spoil lists of the null type.
        pairs = zip(batch.columns, types, strict=True)
        columns = (conform(own.cast(kind) if "timestamp" in str(kind) else own, logical(kind)) for own, kind in pairs)
        return Slice({str(i): column for i, column in enumerate(columns)}, len(batch))

    def sealed(rows: Slice) -> Slice:
        sums.append(int(hash_rows(rows.columns.values(), rows.length, salt).sum()))
        return rows

    sums = [_task().partitionId()]
    yield from deal(map(sealed, map(conformed, batches)), [], list(map(str, range(len(types)))), [0], salt)
    yield Piece(seal=sum(sums) % 2**63)


def enrol(scan: Scan, unit: str, buckets: Sequence[int], execution: Execution) -> Iterator[Piece]:
    """Send each row to its person's bucket, if it has one."""
    stream = read(execution, scan, {PERSON: Column(unit)}, scan.schema.names)
    return _by_person(rows_of(stream), scan.schema.names, buckets, execution)


def enrol_via(rows: Scan, key: str, parents: Scan, buckets: Sequence[int], execution: Execution) -> Iterator[Piece]:
    """As `enrol`, where `parents` has the rows that this partition's keys can refer to, in its one column."""
    (target,) = parents.schema
    known, people = gather(execution.stream(parents, [target.name, PERSON])), execution.people
    owner = owners(known[target.name], known[PERSON], target.type, "its target")

    def owned(part: Slice) -> Iterator[Slice]:
        """The slice was cut to fit before it had units, and each row gets a copy of its own."""
        for batch in store.batches(part.length, people.most_rows):
            own = {name: column[batch] for name, column in part.columns.items()}
            yield Slice(own | {PERSON: people.values(owner(own[key]))}, len(own[key]))

    names = rows.schema.names
    parts = (own for part in rows_of(execution.stream(rows, names)) for own in owned(part))
    return _by_person(parts, names, buckets, execution)


def resettle(scan: Scan, names: Sequence[str], buckets: Sequence[int], execution: Execution) -> Iterator[Piece]:
    """Send the rows of a table of people to other buckets."""
    return _by_person(_with_units(execution.stream(scan, [*names, PERSON]), execution), names, buckets, execution)


def send_parents(scan: Scan, target: str, buckets: Sequence[int], execution: Execution) -> Iterator[Piece]:
    rows = _with_units(read(execution, scan, {target: Column(target)}, [PERSON]), execution)
    return deal(rows, [target], [target, PERSON], buckets, execution.shuffle.salt)


def _with_units(stream: Stream, execution: Execution) -> Iterator[Slice]:
    for rows in rows_of(stream):
        yield Slice(rows.columns | {PERSON: execution.people.values(rows.columns[PERSON])}, rows.length)


def _by_person(
    rows: Iterable[Slice], names: Sequence[str], buckets: Sequence[int], execution: Execution
) -> Iterator[Piece]:
    def owned(part: Slice) -> Slice:
        units = canonical(decoded(part.columns[PERSON]))
        known = units.is_valid().to_numpy(zero_copy_only=False) if units.null_count else None
        return Slice(part.columns | {PERSON: units}, part.length, known).compact()

    return deal(map(owned, rows), [PERSON], [*names, PERSON], buckets, execution.shuffle.salt)


def survey(scan: Scan, column: str, look: Callable[[pa.Array], object], execution: Execution) -> Iterator[Piece]:
    stream = read(execution, scan, {}, [column])
    yield _answer([look(rows.columns[column]) for rows in rows_of(stream)])


def public_rows(scan: Scan, execution: Execution) -> Iterator[Piece]:
    yield _answer(execution.table(scan))


# Shuffles


def send(
    plan: Plan, route: Route, names: Sequence[str], buckets: Sequence[int], execution: Execution
) -> Iterator[Piece]:
    """`plan` is the last stage of the route's source."""
    keys = hidden("key", route.keys or ())
    stream = read(execution, plan, keys, names, where=contenders(route.top) if route.top else None)
    return deal(rows_of(stream), list(keys), names, buckets, execution.shuffle.salt, route.distinct)


# Totals


def totals(tally: Tally, modules: Iterable[str], execution: Execution) -> Iterator[Piece]:
    """`modules` register the measures' kernels."""
    for module in modules:
        import_module(module)
    yield _answer(execution.totals(tally))


def activity(request: Activity, execution: Execution) -> Iterator[Piece]:
    yield _answer([execution.activity(request)])


def clipped(request: Clipping, execution: Execution) -> Iterator[Piece]:
    yield _answer([execution.clipped(request)])


def merge(merges: Sequence[Merge], batches: Batches, _: Public) -> Iterator[Piece]:
    def add(first: list[Totals], second: list[Totals]) -> list[Totals]:
        return [join(pair) for join, *pair in zip(merges, first, second, strict=True)]

    answers = (pickle.loads(piece.parts[0]) for piece in pieces_of(batches))
    if (first := next(answers, None)) is not None:
        yield _answer(reduce(add, answers, first))


def key_counts(request: KeyCounts, buckets: Sequence[int], execution: Execution) -> Iterator[Piece]:
    counted = execution.key_counts(request)
    table = counted.keys.append_column(TOTAL, [counted.totals])
    return deal(
        rows_of(stream_of(table)), counted.keys.column_names, table.column_names, buckets, execution.shuffle.salt
    )


def spread(scan: Scan, execution: Execution) -> Iterator[Piece]:
    """Which totals this partition's keys have, and how many have each."""
    yield _answer(np.unique(_merged_counts(scan, execution)[1], return_counts=True))


def pick_keys(scan: Scan, wanted: Mapping[int, Totals], execution: Execution) -> Iterator[Piece]:
    """The keys at given places in each partition, where they are ordered by total, and then by key to be repeatable."""
    if (places := wanted.get(_task().partitionId())) is not None:
        keys, weights = _merged_counts(scan, execution)
        # Arrow's own sort puts all the keys in one array, which those that are not wanted could overflow.
        criteria = stated(keys, [Order(Column(name)) for name in keys.column_names])
        order = sorted_rows([weights.view(np.uint64), *(criterion(np.arange(len(keys))) for criterion in criteria)])
        yield _answer(HeldKeys(keys, weights).take(order[places]))


def _merged_counts(scan: Scan, execution: Execution) -> tuple[pa.Table, Totals]:
    table = execution.table(scan)
    return add_up(table.drop_columns(TOTAL), numbers(whole(table[TOTAL])))


def _answer(value: object) -> Piece:
    return Piece([pickle.dumps(value)], bucket=_task().partitionId())
