"""What one task does with vast texts and totals. These need no cluster."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from harness.offsets import LIMITS, measured
from harness.spark import MARKS, without_cluster
from pinqpy import Database, Via
from pinqpy.engine import offsets, slices
from pinqpy.engine.people import People
from pinqpy.engine.slices import PERSON, Slice
from pinqpy.expressions.types.arrays import decoded

pytest.importorskip("pyspark")
pytestmark = MARKS

from pinqpy.engine.spark import wire, worker  # noqa: E402
from pinqpy.engine.spark.dealing import deal  # noqa: E402
from pinqpy.engine.spark.partition import Input, Setting, execution_on, scan_of  # noqa: E402


@pytest.fixture
def little_room(monkeypatch):
    """Lowers each limit in every module that has it by name."""
    modules = [module for name, module in sys.modules.items() if name.startswith("pinqpy.")]
    for name, value in (LIMITS | {"PIECE_BYTES": 10_000}).items():
        for module in modules:
            if name in vars(module):
                monkeypatch.setattr(module, name, value)


def task_on(table):
    rows = Slice({name: table[name].chunk(0) for name in table.column_names}, len(table))
    pieces = deal([rows], [], table.column_names, [0], 1)
    setting = Setting(1, [Input("t", table.schema, table.column_names)], frozenset(), 2**28)
    return scan_of("t", table.schema), execution_on(setting, pieces, {})


def picked(monkeypatch, table, places):
    monkeypatch.setattr(worker, "_task", lambda: SimpleNamespace(partitionId=lambda: 0))
    scan, execution = task_on(table)
    [answer] = worker.pick_keys(scan, {0: np.array(places)}, execution)
    return [keys.to_pylist() for keys in pickle.loads(answer.parts[0])]


def test_a_long_unit_is_one_number_in_the_order_of_rows_and_the_same_as_on_one_machine():
    units = pa.array(["a", "x" * 17_000, "a"])
    scan, execution = task_on(pa.table({PERSON: units}))
    [rows] = execution.stream(scan, [PERSON])[0]()
    (local := People()).expect(units.type)
    assert execution.people.words(rows.columns[PERSON]) == local.words(local.admit(units))
    assert execution.people.values(rows.columns[PERSON]) == units


def test_the_units_of_a_partition_need_not_fit_in_one_array(little_room):
    units = [pa.array([f"{number % 20:9000}"]) for number in range(30)]
    pieces = [wire.Piece([wire.pack(unit)], 1) for unit in units]
    schema = pa.schema({PERSON: pa.string()})
    setting = Setting(1, [Input("t", schema, [PERSON])], frozenset(), 2**28)
    with measured() as too_large:
        execution = execution_on(setting, pieces, {})
        codes = [rows.columns[PERSON] for task in execution.stream(scan_of("t", schema), [PERSON]) for rows in task()]
        values = list(map(execution.people.values, codes))
    assert not too_large
    assert (execution.people.count, values) == (20, units)


def test_a_via_copies_a_long_unit_for_no_more_rows_than_an_array_holds(little_room):
    with without_cluster(Database(epsilon=1e6), rows=8, width=1) as database, measured() as too_large:
        database.add_private("people", pa.table({"id": [0, 1], "name": ["a", "b" * 31_000]}), unit="name")
        orders = database.add_private("orders", pa.table({"id": [0, *[1] * 15]}), unit=Via("id", "people", "id"))
    assert not too_large
    assert orders.noisy_count(epsilon=1e5, max_rows=3) == 4


def test_text_that_travelled_as_a_dictionary_comes_in_slices_that_fit(monkeypatch):
    scan, execution = task_on(pa.table({"s": ["x" * 5000] * 9 + ["a"] * 991}))
    monkeypatch.setattr(offsets, "MAX_BYTES", 20_000)
    parts = [decoded(rows.columns["s"]) for task in execution.stream(scan, ["s"]) for rows in task()]
    assert sum(map(len, parts)) == 1000
    assert max(part.nbytes for part in parts) < 21_000


def test_keys_are_picked_by_total_and_then_by_value(monkeypatch):
    table = pa.table({"s": ["b", None, "a", "a", "b"], "x": [1.0, 2, 3, -1, 1], worker.TOTAL: [1, 1, 5, 5, 2]})
    assert picked(monkeypatch, table, range(4)) == [[None, "b", "a", "a"], [2, 1, -1, 3]]


def test_the_votes_of_billions_of_people_do_not_wrap_around(monkeypatch):
    table = pa.table({"s": ["common", "common", "rare"], worker.TOTAL: [2**62, 2**62, 1]})
    assert worker._merged_counts(*task_on(table))[1].min() == 1
    assert picked(monkeypatch, table, [0, 1]) == [["rare", "common"]]


def test_a_piece_of_any_size_travels_in_short_rows_and_arrives_whole(monkeypatch):
    monkeypatch.setattr(wire, "ROW_BYTES", 100)
    monkeypatch.setattr(worker, "_task", lambda: SimpleNamespace(cpus=lambda: slices.THREADS))
    sent = [wire.Piece([bytes(range(size)), b"", b"x" * 3 * size], size, 7) for size in (250, 3, 250, 101)]
    batches = list(worker.run(wire.dumps(lambda *_: sent), {}, []))
    assert max(batch[0].values.total_values_length for batch in batches) <= 103
    arrived = wire.pieces_of(batches[::2] + batches[1::2][::-1])
    assert sorted(piece._replace(parts=list(map(bytes, piece.parts))) for piece in arrived) == sorted(sent)
    with pytest.raises(EOFError):
        list(wire.pieces_of(batches[1:]))


def test_lists_of_the_null_type_keep_their_items(monkeypatch):
    monkeypatch.setattr(worker, "_task", lambda: SimpleNamespace(partitionId=lambda: 0))
    rows = pa.record_batch({"l": [[None, None]]})
    pieces = worker.ingest(rows.schema.types, 1, [rows], {})
    execution = execution_on(Setting(1, [Input("t", rows.schema, ["l"])], frozenset(), 2**28), [next(pieces)], {})
    lists = execution.table(scan_of("t", rows.schema))["l"]
    assert lists.chunk(0).values == pa.nulls(2)
