"""A server reads one plain copy of each table, however that was stored."""

import tempfile
from datetime import date
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import hostile
from pinqpy import Database, DataError, DataWarning, PrivateTable, Via
from pinqpy.engine import plain, slices
from pinqpy.engine.plain import PlainSource
from pinqpy.engine.slices import Slice
from pinqpy.engine.streamed import source
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.expressions.types.kinds import DEEPEST_LIST
from pinqpy.io.dataset import Ceilings
from pinqpy.server.work import units

ROWS = pa.table({
    "u": [f"person {row // 3}" for row in range(250)],
    "n": pa.array([row if row % 7 else None for row in range(250)]),
    "s": [str(row % 11) * (row % 5) if row % 4 else None for row in range(250)],
    "items": [[str(row), None] if row % 9 else None for row in range(250)],
    "day": [date(2024, 1, 1 + row % 28) for row in range(250)],
})  # fmt: skip


def in_file(table, folder, **options):
    pq.write_table(table, folder / "t.parquet", **options)
    return folder / "t.parquet"


def in_files(folder):
    for row in range(len(ROWS)):
        pq.write_table(ROWS[row : row + 1], folder / f"{row:03}.parquet")
    return folder


def changed(**columns):
    return pa.table({name: ROWS[name] for name in ROWS.column_names} | columns)


def with_unused_entries(texts):
    coded = texts.dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices, pa.concat_arrays([coded.dictionary, pa.array(["x" * 10**6])]))


def with_bytes_beneath_nulls(texts):
    filled = texts.fill_null("x" * 10**4)
    return pa.Array.from_buffers(pa.string(), len(texts), [texts.is_valid().buffers()[1], *filled.buffers()[1:]])


def items(change):
    lists = ROWS["items"].chunk(0)
    return pa.ListArray.from_arrays(lists.offsets, change(lists.values), mask=lists.is_null())


def coded():
    return changed(s=with_unused_entries(ROWS["s"].chunk(0)), items=items(with_unused_entries))


LAYOUTS = {
    "a batch for each row": lambda _: pa.concat_tables(ROWS[row : row + 1] for row in range(len(ROWS))),
    "a file for each row": in_files,
    "a row group for each row": lambda folder: in_file(ROWS, folder, row_group_size=1),
    "dictionaries": lambda _: coded(),
    "dictionaries in a file": lambda folder: in_file(coded(), folder, row_group_size=30),
    "a filtered dataset": lambda folder: ds.dataset(in_file(ROWS, folder)).filter(ds.field("u").is_valid()),
    "bytes beneath nulls": lambda _: changed(
        s=with_bytes_beneath_nulls(ROWS["s"].chunk(0)), items=items(with_bytes_beneath_nulls)
    ),
    "other types": lambda _: changed(n=ROWS["n"].cast(pa.uint8()), s=ROWS["s"].cast(pa.string_view())),
}


def served(data, **declared):
    database = Database(epsilon=9)
    database.add_private("t", data, **declared)
    return hostile.under(database._curator, {"t": Ceilings(1_000)})


def slices_of(curator):
    copy = curator.catalog.engine.sources["t"]
    return [
        pa.record_batch(rows.columns)
        for task in copy.stream(dict.fromkeys(copy.schema.names), {"s"})
        for rows in task()
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nothing_of_a_tables_layout_is_left_in_its_copy_or_in_its_slots(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 100)
    usual, odd = (served(data, rows_per_unit=3) for data in (ROWS, LAYOUTS[layout](tmp_path)))
    assert [(rows, rows.nbytes) for rows in slices_of(odd)] == [(rows, rows.nbytes) for rows in slices_of(usual)]
    assert pa.Table.from_batches(slices_of(odd)) == ROWS and list(map(len, slices_of(odd))) == [100, 100, 50]
    assert odd.tables_at_most == usual.tables_at_most


@given(st.lists(st.lists(st.sampled_from([0, 1, 30, 99, 100, 101, 500]), max_size=20), min_size=1, max_size=8))
def test_slices_are_as_few_as_the_model_says_and_none_is_too_large(lengths):
    parts = [
        pa.record_batch({"a": texts, "b": texts})
        for texts in (pa.array(["a" * n for n in own], "string") for own in lengths)
    ]
    rows, size = sum(map(len, lengths)), 2 * sum(map(sum, lengths))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slices, "SLICE_ROWS", 7)
        patch.setattr(plain, "BYTES", 200)
        runs = list(map(pa.Table.from_batches, plain._runs(parts)))
    assert pa.concat_tables(runs) == pa.Table.from_batches(parts) and len(runs) <= 1 + rows / 7 + 2 * size / 200
    assert all(len(run) == 1 or (len(run) <= 7 and len("".join(run["a"].to_pylist())) <= 100) for run in runs)
    assert 2 * units.SLICE_BYTES <= plain.BYTES and units.SLICE_ROWS <= slices.SLICE_ROWS


@pytest.mark.parametrize("large", [False, True])
def test_a_server_answers_as_the_curator_does_and_reads_no_file_again(large, serve, tmp_path, monkeypatch, noise_off):
    monkeypatch.setattr(slices, "SLICE_ROWS", 16)
    monkeypatch.setattr(source, "LARGE", 99 if large else source.LARGE)
    database = Database(epsilon=99)
    database.add_private("t", in_file(ROWS, tmp_path), unit="u", keys={"s": ROWS["s"].unique()}, bounds={"n": (0, 250)})
    database.add_private("empty", ROWS[:0], unit="u")
    database.add_private("people", {"id": np.arange(9), "u": [f"person {n * 20}" for n in range(9)]}, unit="u")
    database.add_private("visits", {"id": [*range(12), None]}, unit=Via("id", "people", "id"), missing_unit="drop")
    database.add_public("p", {"n": range(0, 250, 2)})
    queries = [
        "SELECT s, COUNT(*), SUM(n) FROM t GROUP BY s ORDER BY s",
        "SELECT COUNT(*) FROM (SELECT u, MAX(day) AS last FROM t GROUP BY u) WHERE day(last) > 9 AND u LIKE '%1'",
        "SELECT COUNT(*) FROM t JOIN p USING (n) WHERE len(items) = 2",
        "SELECT COUNT(*) FROM visits",
        "SELECT COUNT(*) FROM empty",
    ]

    def answers(own):
        return [own.sql(query, epsilon=1, max_rows=3).to_arrow() for query in queries]

    expected, remote = answers(database), serve(database._curator).connect(epsilon=9)
    (tmp_path / "t.parquet").unlink()
    assert answers(remote) == expected


def test_files_that_change_while_they_are_copied_start_no_server(tmp_path, monkeypatch):
    table, read = PrivateTable(in_file(ROWS, tmp_path), epsilon=1, rows_per_unit=3), RowGroups.read
    monkeypatch.setattr(RowGroups, "read", lambda *args: (tmp_path / "t.parquet").touch() or read(*args))
    with pytest.raises(DataError, match=r"Cannot serve 't'.*changed"):
        table._curator.catalog.copy_plainly()


def test_a_copy_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(DataError, match=r"Cannot serve 't'.*gone.*TMPDIR"):
        served(ROWS, rows_per_unit=3)


def test_the_deepest_lists_are_served_and_deeper_ones_left_out(serve):
    cell, kind = "a", pa.string()
    for _ in range(DEEPEST_LIST):
        cell, kind = [cell], pa.list_(kind)
    rows = pa.table({"deep": pa.array([cell] * 100, kind), "deeper": pa.array([[cell]] * 100, pa.list_(kind))})
    with pytest.warns(DataWarning, match="'deeper' is left out"):
        (db := Database(epsilon=9)).add_private("t", rows, rows_per_unit=1)
    table = serve(db._curator).connect()["t"]
    assert table.where("deep IS NOT NULL").noisy_count(epsilon=9) == pytest.approx(100, abs=5)


def test_the_copy_keeps_no_bytes_beneath_a_null_even_from_a_source_that_does():
    text = pa.array(["a", "b" * 10_000])
    hiding = pa.Array.from_buffers(text.type, 2, [pa.py_buffer(b"\1"), *text.buffers()[1:]])
    source = Mock(schema=pa.schema({"s": text.type}), stream=lambda *_: [lambda: [Slice({"s": hiding}, 2)]])
    [[rows]] = (task() for task in PlainSource(source, has_people=False).stream({"s"}, set()))
    assert rows.columns["s"].to_pylist() == ["a", None] and rows.columns["s"].nbytes < 100
