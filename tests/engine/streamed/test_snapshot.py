"""Files that change or are damaged give no answer, and no word of their rows."""

import os
import runpy
import traceback
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from pinqpy import PrivateTable, col
from pinqpy.engine.streamed import parquet
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.errors import DataError, QueryError
from tests.engine.opened import tiny_slices


def write(path, values=(1, 2, 3), **options):
    pq.write_table(pa.table({"u": values, "x": values}), path, compression="none", **options)


def rewrite_in_disguise(path, values=(3, 2, 1)):
    before = path.stat()
    write(path, values)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)


def replace(path):
    write(new := path.with_name("_new"))
    new.replace(path)


def add(path):
    (path.parent / "deep").mkdir()
    write(path.parent / "deep/c.parquet")


@pytest.fixture
def folder(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.parquet")
    return tmp_path


@pytest.mark.parametrize("change", [rewrite_in_disguise, replace, add, os.remove])
@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_after_a_change_a_query_is_refused_before_its_charge(folder, change, pattern):
    table = PrivateTable(folder / pattern, epsilon=9)
    one, other = table.partition("x", [1, 3]).values()
    one.noisy_count(epsilon=1)
    change(folder / "a.parquet")
    for refused in table, other:
        with pytest.raises(QueryError, match=r"changed since it was opened.*Nothing was charged"):
            refused.noisy_count(epsilon=2)
    assert table.budget.spent.epsilon == 1 and "stability 1" in repr(table)


def test_a_dataset_is_a_snapshot_too(folder):
    table = PrivateTable(ds.dataset(folder), epsilon=9)
    rewrite_in_disguise(folder / "a.parquet")
    with pytest.raises(QueryError, match="Nothing was charged"):
        table.noisy_count(epsilon=1)


def test_markers_and_a_new_working_directory_are_no_change(folder, monkeypatch, noise_off):
    monkeypatch.chdir(folder)
    table = PrivateTable(".", epsilon=9)
    (folder / "_SUCCESS").touch()
    monkeypatch.chdir(folder.parent)
    assert table.noisy_sum("x", (0, 9), epsilon=1) == 12


@pytest.mark.parametrize(
    "change", [rewrite_in_disguise, lambda path: rewrite_in_disguise(path, (1, 2, 987654)), os.remove]
)
def test_a_change_during_a_query_gives_no_answer(folder, monkeypatch, change):
    table, read, pending = PrivateTable(folder / "a.parquet", epsilon=9, unit="u"), RowGroups.read, [change]

    def meddle(piece, names):
        while pending:
            pending.pop()(folder / "a.parquet")
        return read(piece, names)

    monkeypatch.setattr(RowGroups, "read", meddle)
    with pytest.raises(QueryError, match=r"changed since.*no answer") as failure:
        table.noisy_count(epsilon=1, max_rows=1)
    assert str(987_000 + 654) not in "".join(traceback.format_exception(failure.value))
    assert [(record.cost.epsilon, record.answer) for record in table.budget.history()] == [(1, None)]


@pytest.fixture
def damaged(tmp_path):
    """The second row group, whose values are 50 and 60, cannot be read in the column x."""
    write(path := tmp_path / "secret.parquet", (1, 2, 50, 60), row_group_size=2)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(1).data_page_offset)
        file.write(b"\xff" * 8)
    return path


def test_damage_in_small_files_is_found_at_opening(damaged, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", 10**6)
    with pytest.raises(DataError, match="cannot be read"):
        PrivateTable(damaged, epsilon=1)


def test_whether_damage_stops_a_query_tells_of_no_value(damaged):
    messages = set()
    for limit in 0, 55, 1000:
        with tiny_slices():
            table = PrivateTable(damaged, epsilon=9)
            rows = table.where(col("u") > limit)
            rows.noisy_count(epsilon=1)  # the ends of u are now known
            with pytest.raises(QueryError, match="damaged") as failure:
                rows.noisy_sum("x", (0, 1), epsilon=1)
        messages.add(str(failure.value))
        assert "secret" not in "".join(traceback.format_exception(failure.value))
        with pytest.raises(QueryError, match="Nothing was charged"):
            table.noisy_count(epsilon=1)
    assert len(messages) == 1


def test_a_column_that_needs_a_key_is_refused_at_opening(tmp_path):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex()

    secret = encryption.EncryptionConfiguration("footer", column_keys={"key": ["x"]}, plaintext_footer=True)
    keys = encryption.CryptoFactory(lambda _: Keys())
    properties = keys.file_encryption_properties(encryption.KmsConnectionConfig(), secret)
    write(tmp_path / "a.parquet")
    write(tmp_path / "b.parquet", encryption_properties=properties)
    write(tmp_path / "c.parquet")
    with pytest.raises(DataError, match="column 'x'"):
        PrivateTable(tmp_path, epsilon=1)
    rest = ds.dataset(tmp_path, pa.schema([("u", pa.int64())]))
    assert PrivateTable(rest, epsilon=10**6).noisy_sum("u", (0, 3), epsilon=10**6) == 18


def with_a_sentinel(path):
    """DuckDB stores the step down to it in 33 bits."""
    rows = "SELECT i AS u, (CASE WHEN i = 3000 THEN -2147483648 ELSE i END)::INT AS x FROM range(5000) AS t(i)"
    pytest.importorskip("duckdb").sql(f"COPY ({rows}) TO '{path}' (PARQUET_VERSION V2)")


def with_a_long_text(path):
    """Polars cannot round it up to a short one, so the page's header has all of it."""
    pytest.importorskip("polars").DataFrame({"u": [1, 2], "x": [b"a", b"\xff" * 2**24]}).write_parquet(path)


def with_a_rare_codec(path):
    """In the footer, the codec of x becomes LZO."""
    write(path)
    path.write_bytes(path.read_bytes().replace(b"\x01x\x15\x00", b"\x01x\x15\x06"))


def with_a_long_decimal(path):
    """Each is stored in as many bytes as it needs, as in Avro. In the footer, x becomes a decimal(18, 2)."""
    pq.write_table(pa.table({"u": [1, 2], "x": [b"\1", b"\1" * 17]}), path, store_schema=False)
    content = path.read_bytes()
    marked = content[:-8].replace(b"\x18\x01x\x00", b"\x18\x01x\x25\x0a\x15\x04\x15\x24\x00")
    footer_bytes = int.from_bytes(content[-8:-4], "little") + len(marked) + 8 - len(content)
    path.write_bytes(marked + footer_bytes.to_bytes(4, "little") + b"PAR1")
    assert pq.read_schema(path).field("x").type == pa.decimal128(18, 2)


def with_coded_booleans(path):
    """In the footer, integers that have a dictionary become booleans."""
    pq.write_table(pa.table({"x": pa.array([1, 0], pa.int32())}), path, store_schema=False, write_statistics=False)
    content = path.read_bytes().replace(b"\x15\x02\x25\x02\x18\x01x", b"\x15\x00\x25\x02\x18\x01x")
    path.write_bytes(content.replace(b"\x1c\x15\x02\x19", b"\x1c\x15\x00\x19"))
    assert pq.read_schema(path).field("x").type == pa.bool_()


@pytest.mark.parametrize(
    "writer", [with_a_sentinel, with_a_long_text, with_a_rare_codec, with_a_long_decimal, with_coded_booleans]
)
def test_no_query_is_the_first_to_meet_what_arrow_cannot_decode(tmp_path, writer):
    writer(path := tmp_path / "t.parquet")
    try:
        pq.read_table(path)
    except (OSError, pa.ArrowException):
        with pytest.raises(DataError, match=r"column 'x'.*leave it out"):
            PrivateTable(path, epsilon=1)
    else:
        pytest.skip("Arrow reads what this version writes")


def test_a_text_that_another_writer_repeats_in_its_dictionary_changes_no_row(tmp_path):
    write(path := tmp_path / "t.parquet", ["first", "again", *["many"] * 1000, "last"], write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"again", b"first").replace(b"parquet-cpp", b"another-one"))
    assert PrivateTable(path, epsilon=10**6).where(col("x") == "many").noisy_count(epsilon=10**6) == 1000


def test_categories_whose_indices_pass_their_dictionary_are_refused_at_opening(tmp_path):
    data = pa.table({"x": pa.array(["first", "again", "last"]).dictionary_encode()})
    pq.write_table(data, path := tmp_path / "t.parquet", compression="none", write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"again", b"first"))
    with pytest.raises(DataError, match="'x'"):
        PrivateTable(path, epsilon=1, rows_per_unit=1)


@pytest.mark.parametrize("place", ["column", "list", "struct"])
def test_nor_does_a_repeated_category_beside_an_unused_one(tmp_path, place):
    x = pa.DictionaryArray.from_arrays([0, 1, *[2] * 1000], ["first", "again", "many", "spare"])
    nested = {"list": pa.ListArray.from_arrays(range(1003), x), "struct": pa.StructArray.from_arrays([x], ["y"])}
    data = pa.table({"x": nested.get(place, x), "wait": pa.array([5] * 1002, pa.duration("s"))})
    pq.write_table(data, path := tmp_path / "t.parquet", compression="none", write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"again", b"first").replace(b"parquet-cpp", b"another-one"))
    table = PrivateTable(path, epsilon=10**6).where(col("wait") == timedelta(seconds=5))
    table = table.select_many("x", max_rows=1) if place == "list" else table
    assert table.where(col("x.y" if place == "struct" else "x") == "many").noisy_count(epsilon=10**6) == 1000
    with pytest.raises(DataError, match="categories from a writer"):
        PrivateTable(ds.dataset(path).filter(ds.field("wait").is_valid()), epsilon=1)


def test_a_page_that_fails_its_checksum_is_damaged(tmp_path):
    write(path := tmp_path / "t.parquet", [0x1234_5678], write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"\x78\x56\x34\x12", b"\x79\x56\x34\x12", 1))
    with pytest.raises(QueryError, match="damaged"):
        PrivateTable(path, epsilon=1).noisy_sum("u", (0, 1), epsilon=1)


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ([pa.array([2**63], pa.uint64())], {}, r"2\*\*63 or more"),
        ([[2**53 + 1], [0.5]], {}, "cannot have the type double"),
        ([[1, None], [None, 2]], {"unit": "x"}, "null in 2 rows"),
        ([["a", None], [None, "b"]], {"unit": "x"}, "null in 2 rows"),
    ],
)
def test_values_that_would_fail_a_query_are_refused_at_opening(tmp_path, columns, options, message):
    for number, column in enumerate(columns):
        pq.write_table(pa.table({"x": column}), tmp_path / f"{number}.parquet")
    with pytest.raises(DataError, match=message):
        PrivateTable(tmp_path, epsilon=1, **options)


def test_text_that_is_not_utf8_is_null(tmp_path, noise_off):
    pq.write_table(pa.table({"s": pa.array([b"\xff", b"a"] * 99).view(pa.string())}), tmp_path / "t.parquet")
    assert PrivateTable(tmp_path, epsilon=1).where("upper(s) IS NULL").noisy_count(epsilon=1) == 99


def test_a_dataset_that_remembers_an_older_footer_is_refused(folder):
    PrivateTable(dataset := ds.dataset(folder), epsilon=1)
    write(folder / "a.parquet", row_group_size=1)
    with pytest.raises(DataError, match="Make the dataset again"):
        PrivateTable(dataset, epsilon=1)


def test_the_example_answers_and_then_is_refused(capsys, monkeypatch):
    monkeypatch.undo()
    runpy.run_path(str(Path(__file__).parents[3] / "examples/parquet.py"), run_name="__main__")
    *answer, last = capsys.readouterr().out.splitlines()
    assert "web" in "".join(answer) and last.startswith("Refused: The files of 't' have changed")


def in_a_buffer(content):
    fragment = ds.ParquetFileFormat().make_fragment(pa.py_buffer(content))
    return ds.FileSystemDataset([fragment], fragment.physical_schema, fragment.format)


@pytest.mark.parametrize("room", [0, 2**20], ids=["spooled to a file", "held"])
@pytest.mark.parametrize("in_buffer", [False, True], ids=["a table", "a buffer"])
def test_a_part_of_a_union_that_is_no_file_is_copied_at_opening(tmp_path, monkeypatch, in_buffer, room):
    monkeypatch.setattr("pinqpy.engine.streamed.spool.MEMORY_BYTES", room)
    write(path := tmp_path / "t.parquet", [0x0102_0304], use_dictionary=False)
    content = bytearray(path.read_bytes() if in_buffer else (0x0102_0304).to_bytes(8, "little"))
    values = pa.Array.from_buffers(pa.int64(), 1, [None, pa.py_buffer(content)])
    other = in_a_buffer(content) if in_buffer else ds.dataset(pa.table({"x": values}))
    table = PrivateTable(ds.dataset([ds.dataset(path), other]), epsilon=10**6)
    memoryview(content)[:] = content.replace(b"\4\3\2\1", b"\5\3\2\1")
    assert table.where(col("x") == 0x0102_0304).noisy_count(epsilon=10**6) == 2


@pytest.mark.parametrize("last", [1.0, 7.0])
def test_a_copied_dataset_keeps_its_fields_and_filters_each_row_by_itself(last):
    values = [1.0, *[float("nan")] * 99, last]
    pq.write_table(pa.table({"x": values, "s": [{"a": "b"}] * 101}), sink := pa.BufferOutputStream())
    table = PrivateTable(in_a_buffer(sink.getvalue()).filter(~(ds.field("x") < 6)), epsilon=10**6)
    assert table.where(col("x").is_null() & (col("s.a") == "b")).noisy_count(epsilon=10**6) == 99


@pytest.mark.parametrize("options", [{}, {"use_deprecated_int96_timestamps": True, "store_decimal_as_integer": True}])
@pytest.mark.parametrize("opening", [str, ds.dataset])
def test_ordinary_parquet_opens_without_being_read(tmp_path, monkeypatch, options, opening):
    values = [True, 1, 0.5, "a", b"a", date.min, time.min, datetime(2020, 1, 1), timedelta(1), Decimal("1.5"), {"y": 1}]
    kinds = ["i1", "u2", "u4", "f4", "large_string", "large_binary"]
    columns = [*([value] for value in values), *(pa.nulls(1, pa.type_for_alias(kind)) for kind in kinds)]
    pq.write_table(pa.table(columns, [f"c{i}" for i in range(len(columns))]), tmp_path / "t.parquet", **options)
    monkeypatch.delattr(RowGroups, "read")
    assert len(PrivateTable(opening(tmp_path), epsilon=1, rows_per_unit=1).schema) == len(columns)


def test_a_filter_is_run_once(tmp_path, noise_off):
    write(tmp_path / "t.parquet")
    wanted = np.array([1])
    table = PrivateTable(ds.dataset(tmp_path).filter(ds.field("x").isin(pa.array(wanted))), epsilon=1)
    wanted[0] = 3
    assert table.noisy_sum("x", (0, 9), epsilon=1) == 1


def test_arrow_files_are_copied(tmp_path, noise_off):
    with pa.ipc.new_file(path := tmp_path / "t.arrow", pa.schema({"x": pa.int64()})) as file:
        file.write(pa.table({"x": [0x1234_5678]}))
    mapped = np.memmap(path, np.int64, "r+", path.read_bytes().index(b"\x78\x56\x34\x12"), (1,))
    mapped[0] = 1
    table = PrivateTable(ds.dataset(path, format="ipc"), epsilon=1)
    mapped[0] = 3
    assert table.noisy_sum("x", (0, 9), epsilon=1) == 1


def test_files_that_tell_no_time_of_change_are_copied(tmp_path, noise_off):
    class Timeless(fs.FSSpecHandler):
        def get_file_info(self, paths):
            return [fs.FileInfo(own.path, own.type, size=own.size) for own in super().get_file_info(paths)]

    write(path := tmp_path / "t.parquet")
    files = fs.PyFileSystem(Timeless(pytest.importorskip("fsspec").filesystem("file")))
    table = PrivateTable(ds.dataset(str(path), filesystem=files), epsilon=1)
    rewrite_in_disguise(path, (4, 5, 6))
    assert table.noisy_sum("x", (0, 9), epsilon=1) == 6


def test_a_copy_does_not_hide_that_a_unit_is_rounded(tmp_path):
    write(tmp_path / "t.parquet", pa.array([Decimal("1.5")], pa.decimal256(40, 2)))
    with pytest.raises(DataError, match="rounded"):
        PrivateTable(ds.dataset(tmp_path).filter(ds.scalar(True)), unit="u", epsilon=1)


def test_a_cast_that_outgrows_an_array_in_a_query_alone_is_made_in_halves(tmp_path, monkeypatch, noise_off):
    def cramped(values, kind):
        if len(values) > 2:
            raise pa.ArrowCapacityError("too much text")
        return values.cast(kind)

    write(tmp_path / "a.parquet", pa.array(["a", "b"] * 4).dictionary_encode())
    write(tmp_path / "b.parquet", ["a"])
    table = PrivateTable(tmp_path, epsilon=1, rows_per_unit=1)
    monkeypatch.setattr(parquet, "recast", cramped)
    assert table.where(col("x") == "a").noisy_count(epsilon=1) == 5


@pytest.mark.parametrize("other", [pa.large_list(pa.list_(pa.null())), pa.list_(pa.large_list(pa.null()))])
def test_files_may_differ_in_their_types_of_lists_of_nulls(tmp_path, other, noise_off):
    write(tmp_path / "a.parquet", pa.array([[[None] * 5, None], None, []]))
    write(tmp_path / "b.parquet", pa.array([[[None]]], other))
    items = PrivateTable(tmp_path, epsilon=1).select_many("x", max_rows=9).select_many("x", max_rows=9)
    assert items.noisy_count(epsilon=1) == 6
