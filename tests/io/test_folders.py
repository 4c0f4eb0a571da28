"""A folder or a glob is never read with stale or unfinished files."""

import gzip
from decimal import Decimal

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from harness.rows import rows_of
from pinqpy import DataError, PrivateTable


def write(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [1, 2]}), path)


WAYS = {
    "folder": lambda table: table,
    "parent": lambda table: table.parent,
    "glob": lambda table: table / "**/*.parquet",
    "subfolder": lambda table: table / "data",
    "file": lambda table: table / "data/1.parquet",
    "link": lambda table: (link := table.parent / "link.parquet").symlink_to(table / "data/1.parquet") or link,
    "dataset": lambda table: ds.dataset(table / "data"),
    "subtree": lambda table: ds.dataset(
        "1.parquet", filesystem=fs.SubTreeFileSystem(str(table / "data"), fs.LocalFileSystem())
    ),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("log", "layout"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_the_files_of_a_table_format_are_refused_however_they_are_reached(tmp_path, way, log, layout):
    write(tmp_path / "t/data/1.parquet", tmp_path / "t" / log)
    is_opened = way is WAYS["folder"] and layout in (
        "Delta",
        "Iceberg",
    )  # by its own library, to which this log is junk
    with pytest.raises(DataError, match="Cannot read" if is_opened else f"{layout}.*old and deleted rows"):
        PrivateTable(way(tmp_path / "t"), epsilon=1)


def test_a_folder_that_is_only_named_metadata_is_no_table_format(tmp_path, noise_off):
    write(tmp_path / "data/1.parquet", tmp_path / "metadata/notes.json")
    assert PrivateTable(tmp_path / "data", epsilon=1).noisy_count(epsilon=1) == 2


def test_unfinished_work_is_left_out_or_refused(tmp_path, noise_off):
    write(tmp_path / "1.parquet", attempt := tmp_path / "_temporary/0/task_1/1.parquet")
    for path in (tmp_path, tmp_path / "**/*.parquet"):
        assert PrivateTable(path, epsilon=1).noisy_count(epsilon=1) == 2
    for data in (attempt, tmp_path / "_temporary/**/*.parquet", ds.dataset([tmp_path / "1.parquet", attempt])):
        with pytest.raises(DataError, match="unfinished work"):
            PrivateTable(data, epsilon=1)


def test_a_file_does_not_count_twice_through_a_link(tmp_path):
    write(tmp_path / "v2.parquet")
    (tmp_path / "latest.parquet").symlink_to("v2.parquet")
    with pytest.raises(DataError, match="count twice"):
        PrivateTable(tmp_path, epsilon=1)


def test_arrow_files_unite_lists_of_decimals_and_of_floats(tmp_path):
    lists = [pa.array([[Decimal(35)]]), pa.array([[0.5, None]]), pa.array([], pa.list_(pa.decimal128(3, 1)))]
    for number, column in enumerate(lists):
        with pa.ipc.new_file(tmp_path / f"{number}.arrow", pa.schema({"x": column.type})) as file:
            file.write(pa.table({"x": column}))
    items = PrivateTable(tmp_path, epsilon=1).select_many("x", max_rows=2)
    assert rows_of(items) == {(35.0,): 1, (0.5,): 1, (None,): 1}


@pytest.mark.parametrize(("link", "target"), [("year=2", "../elsewhere"), ("2.parquet", "gone.parquet")])
def test_rows_behind_a_link_are_not_left_out_in_silence(tmp_path, link, target):
    write(tmp_path / "t/year=1/1.parquet", tmp_path / "elsewhere/1.parquet")
    (tmp_path / "t/latest").symlink_to("year=1")
    assert rows_of(PrivateTable(tmp_path / "t", epsilon=1)).total() == 2
    (tmp_path / "t" / link).symlink_to(target)
    with pytest.raises(DataError, match=link):
        PrivateTable(tmp_path / "t", epsilon=1)


@pytest.mark.parametrize(("name", "text"), [("T.CSV.GZ", b"x\n1\n"), ("T.JSONL.GZ", b'{"x": 1}\n')])
def test_a_compressed_file_can_be_named_in_capitals(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text))
    assert rows_of(PrivateTable(tmp_path / name, epsilon=1)) == {(1,): 1}


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet", "**/*.parquet", "**"])
def test_a_folder_that_cannot_be_read_is_not_left_out_in_silence(tmp_path, monkeypatch, pattern):
    write(tmp_path / "a/1/t.parquet", tmp_path / "b/shut/t.parquet")
    monkeypatch.setattr("os.access", lambda path, mode: path.name != "shut")  # no mode keeps a superuser out
    with pytest.raises(DataError, match="shut cannot be read"):
        PrivateTable(tmp_path / pattern, epsilon=1)
    assert rows_of(PrivateTable(tmp_path / "a*/*/*.parquet", epsilon=1)).total() == 2
