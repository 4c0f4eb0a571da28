"""Filters leave folders unread, and that changes no result."""

from decimal import Decimal
from math import nan

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import LocalFileSystem

from pinqpy import DataError, PrivateTable, col
from pinqpy.engine import pipeline
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.engine.streamed.source import FileSource
from tests.engine.opened import tiny_slices

pytestmark = pytest.mark.usefixtures("noise_off")


@pytest.fixture
def years(tmp_path, monkeypatch):
    """A function from a change of the table to the count, and to the number of pieces read for it, of six."""
    table = pa.table({"x": [nan, 1.0, *range(2, 12)], "year": [2022] * 4 + [2023] * 4 + [2024] * 4})
    pq.write_to_dataset(table, tmp_path, ["year"], row_group_size=2)
    with tiny_slices():
        private, reads, read = PrivateTable(tmp_path, epsilon=99), [], RowGroups.read
        monkeypatch.setattr(RowGroups, "read", lambda piece, names: reads.append(names) or read(piece, names))

        def ask(change):
            reads.clear()
            return change(private).noisy_count(epsilon=1), len(reads)

        yield ask


def test_folders_are_skipped(years):
    assert years(lambda t: t.where(col("year") % 2 == 1)) == (4, 2)
    assert years(lambda t: t.select(y="year", z=col("x") + 1).where("y >= 2023 AND z > 0")) == (8, 4)
    assert years(lambda t: t.partition("year", [2024, 2025])[2024]) == (4, 2)
    assert years(lambda t: t.where("year = 1999")) == (0, 0)


def partitioned(folder, kind, values, stated=None):
    """A file of one row for each of the values of `p`, which may be `stated` in another type than its own."""
    paths = [str(folder / f"{number}.parquet") for number in range(len(values))]
    for path in paths:
        pq.write_table(pa.table({"x": [1]}), path)
    p = ds.field("p")
    keys = [p.is_null() if value is None else p == pa.scalar(value, stated or kind) for value in values]
    schema = pa.schema({"x": pa.int64(), "p": kind})
    return ds.FileSystemDataset.from_paths(paths, schema, ds.ParquetFileFormat(), LocalFileSystem(), keys)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.decimal128(10, 2), [Decimal("1.5")]),
        (pa.list_(pa.decimal128(5, 2)), [[Decimal("1.5")], [], [None]]),
        (pa.list_view(pa.int64()), [[1]]),
    ],
    ids=str,
)
def test_no_folders_value_fails_a_filter(tmp_path, kind, values):
    table = PrivateTable(partitioned(tmp_path, kind, [*values, None]), epsilon=1)
    assert table.where("p IS NOT NULL").noisy_count(epsilon=1) == len(values)


def test_more_folders_than_their_dictionary_can_number_do_not_fail_a_filter(tmp_path):
    kind = pa.opaque(pa.dictionary(pa.int8(), pa.string()), "category", "example")
    table = PrivateTable(partitioned(tmp_path, kind, list(map(str, range(130))), pa.string()), epsilon=1)
    assert table.where("p <> '7'").noisy_count(epsilon=1) == 129


def test_folders_are_tested_a_slice_at_a_time(tmp_path):
    source, lengths = FileSource("t", partitioned(tmp_path, pa.int64(), range(5)), None), []

    def is_odd(rows):
        lengths.append(rows.length)
        return rows.columns["p"].to_numpy() % 2 == 1

    with tiny_slices(2):
        stream = source.stream({"p"}, where=[pipeline.Test({"p": "p"}, is_odd)])
    assert [rows.columns["p"].to_pylist() for task in stream for rows in task()] == [[1], [3]]
    assert lengths == [2, 2, 1]


@pytest.mark.parametrize("kind", [pa.string(), pa.binary(), pa.list_(pa.null())], ids=str)
def test_a_folders_value_that_a_slice_could_not_repeat_is_refused_at_opening(tmp_path, kind):
    one = [None] if pa.types.is_list(kind) else "a"
    assert PrivateTable(partitioned(tmp_path, kind, [one * 4_000]), epsilon=1).noisy_count(epsilon=1) == 1
    with pytest.raises(DataError, match="'p' takes over 4,096 bytes"):
        PrivateTable(partitioned(tmp_path, kind, [one, one * 17_000]), epsilon=1)


def test_no_row_group_is_skipped_by_its_values(years):
    assert [years(lambda t: t.where("x > 9")) for _ in range(2)] == [(2, 6)] * 2


def test_no_filter_passes_a_cut_or_a_changed_column(years):
    for _ in range(2):
        assert years(lambda t: t.take(5, order_by="year").where("year = 2023")) == (1, 6)
        assert years(lambda t: t.with_columns(year=col("year") + 1).where("year = 2023")) == (4, 6)
        assert years(lambda t: t.select(year="x", x="year").where("year = 2")) == (1, 6)


def test_a_footer_that_lies_is_not_believed(tmp_path):
    pq.write_table(pa.table({"n": [0x1234_5678, 5]}), path := tmp_path / "t.parquet", compression="none")
    first, rest = path.read_bytes().split(top := (0x1234_5678).to_bytes(8, "little"), 1)
    path.write_bytes(first + top + rest.replace(top, (6).to_bytes(8, "little")))
    assert pq.read_metadata(path).row_group(0).column(0).statistics.max == 6
    table = PrivateTable(path, epsilon=9).where("n > 100")
    assert [table.noisy_count(epsilon=1) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("test", [ds.field("x") != 5, ~(ds.field("x") < 6), ds.field("x").is_nan()], ids=str)
@pytest.mark.parametrize("last", [5.0, 7.0])
def test_under_a_datasets_own_filter_no_row_decides_about_the_others(tmp_path, test, last):
    pq.write_table(data := pa.table({"x": [5.0, *[nan] * 99, last]}), tmp_path / "t.parquet")
    table = PrivateTable(ds.dataset(tmp_path).filter(test), epsilon=9)
    assert table.where("x IS NULL").noisy_count(epsilon=1) == 99
    assert table.noisy_count(epsilon=1) == len(data.filter(test))


def test_a_datasets_own_filter_leaves_other_folders_unread_and_stays_with_it(tmp_path):
    pq.write_to_dataset(pa.table({"u": [1, 1, 2, 3], "x": [1, None, 3, 4], "k": list("aaab")}), tmp_path, ["k"])
    dataset = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("k") == "a").filter(ds.field("x") > 0)
    next(tmp_path.glob("k=b/*")).write_bytes(b"")
    assert PrivateTable(dataset, epsilon=1, unit="u").where("k = 'a'").noisy_count(epsilon=1, max_rows=2) == 2
    assert dataset.count_rows() == 2
