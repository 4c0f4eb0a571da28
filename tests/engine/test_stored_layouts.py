"""Dictionaries, small batches and unread columns change no row, and add no work to each slice."""

from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pinqpy import DataWarning, PrivateTable
from pinqpy.engine import slices
from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.operators.index import as_integers, has_distinct_entries
from pinqpy.expressions import evaluate
from pinqpy.expressions.types import arrays, conform, logical, sources


def test_a_column_that_is_not_read_does_not_shorten_the_slices_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 10_000)
    odd = pa.array([[("a", str(row) * 1000)] for row in range(100)], pa.map_(pa.string(), pa.string()))
    texts = [str(row).rjust(1000) for row in range(100)]
    data = pa.table({"x": range(100), "odd": odd, "in": [{"texts": [text]} for text in texts]})
    pq.write_table(data, tmp_path / "t.parquet")
    with pytest.warns(DataWarning, match="left out"):
        catalog = PrivateTable(tmp_path / "t.parquet", epsilon=1)._curator.catalog
    [name] = catalog.scans
    assert catalog.engine.survey(name, "x", len) == [100]
    assert max(catalog.engine.survey(name, "in.texts", len)) < 10


def test_one_persons_texts_are_not_read_again_with_every_slice(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 100)
    texts, read, apply = ["a"] * 2000 + [str(row).rjust(1000) for row in range(50)], [], evaluate._apply

    def watched(function, args, as_mask):
        columns = (getattr(arg, "entries", arg) for arg in args if not isinstance(arg, pa.Scalar))
        read.extend(arrays.sizes(column).sum() for column in columns)
        return apply(function, args, as_mask)

    table = PrivateTable({"s": pa.array(texts).dictionary_encode()}, epsilon=1)
    monkeypatch.setattr(evaluate, "_apply", watched)
    table.where("contains(s, 'b')").noisy_count(epsilon=1)
    assert 50_000 <= sum(read) <= sum(map(len, texts))


def test_grouping_a_slice_does_not_hash_the_long_texts_of_other_slices():
    entries = pa.array(["a", "b", "c" * 1000])
    short, long = (pa.table({"s": pa.DictionaryArray.from_arrays([0, 1, last] * 9, entries)}) for last in (0, 2))
    assert not has_distinct_entries(short["s"]) and has_distinct_entries(long["s"])


def test_a_slice_is_grouped_by_its_indices_only_where_those_that_it_uses_have_distinct_texts():
    entries = pa.array(["a", "b", "a", "c" * 1000])
    apart, alike = (pa.table({"s": pa.DictionaryArray.from_arrays([0, last], entries)}) for last in (1, 2))
    assert as_integers(apart).column(0).to_pylist() == [0, 1] and as_integers(alike) == alike


def test_lists_that_arrive_a_row_at_a_time_are_joined_once_and_not_in_each_pass():
    rows = pa.table({"items": [[row, None] if row % 7 else None for row in range(500)]})
    table = PrivateTable(pa.concat_tables(rows[row : row + 1] for row in range(500)), epsilon=1, rows_per_unit=1)
    kept = table._curator.catalog.engine.sources["t"].table
    assert kept["items"].num_chunks == 1 and kept == rows


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([3, None, 2**40]).dictionary_encode(),
        pa.array(["a", None, "é"]).dictionary_encode(),
        pa.array(["a", None, "é"]).dictionary_encode(null_encoding="encode"),
        pa.array([b"a", None, b""]).dictionary_encode(),
        pa.array([0, None, 10**9], pa.timestamp("s", "Asia/Tokyo")).dictionary_encode(),
        pa.array([[1, None], None, []], pa.list_(pa.int32())),
        pa.array([["a"], None, []], pa.large_list(pa.large_string())),
        pa.array([["a"], None, []], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        pa.array([b"ab", None, b"cd"], pa.binary(2)),
        pa.DictionaryArray.from_arrays([1, None, 0], ["low", "high"], ordered=True),
        pa.array([], pa.float32()),
    ],
    ids=lambda cells: str(cells.type),
)
def test_small_batches_of_any_type_are_joined_at_opening_and_read_as_one_batch_is(cells):
    def opened(chunks):
        engine = LocalEngine()
        schema, source = engine.open("t", pa.table({"c": pa.chunked_array(chunks)})), engine.sources["t"]
        read = engine.survey("t", "c", lambda own: own.to_pylist())
        chunks = sum(len(chunk) > 0 for chunk in source.table["c"].chunks)
        return schema, schema.field("c").metadata, chunks, [cell for part in read for cell in part]

    assert opened([cells] * 20) == opened([pa.concat_arrays([cells] * 20)])


def test_a_dictionary_of_times_is_converted_at_opening_and_not_for_each_slice():
    times, engine = pa.array([0, None, 10**9, 0], pa.timestamp("s", "Asia/Tokyo")), LocalEngine()
    engine.open("t", pa.table({"plain": times, "coded": times.dictionary_encode()}))
    kept = engine.sources["t"].table
    assert kept["coded"] == kept["plain"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_batch_with_another_dictionary_of_half_floats_changes_no_other_row(wrapped):
    chunks = [pa.DictionaryArray.from_arrays([0], pa.array(np.array([value], np.float16))) for value in (1, 2)]
    chunks = list(map(LAYERS["extension"], chunks)) if wrapped else chunks
    engine = LocalEngine()
    engine.open("t", pa.table({"c": pa.chunked_array(chunks)}))
    assert engine.survey("t", "c", lambda own: own.to_pylist()) == [[1, 2]]


class Wrapped(pa.ExtensionType):
    """Its name does not show its storage, and it has no hash."""

    def __init__(self, storage):
        super().__init__(storage, "tests.wrapped")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls(storage)


LAYERS = {
    "extension": lambda values: Wrapped(values.type).wrap_array(values),
    "dictionary": lambda values: pa.DictionaryArray.from_arrays(np.arange(100, dtype=np.int8), values),
    "runs": lambda values: pa.RunEndEncodedArray.from_arrays(np.arange(1, 101, dtype=np.int16) * 200, values),
    "list": lambda values: pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values),
}


@pytest.mark.parametrize("kind", [pa.string(), pa.float16()], ids=str)
@pytest.mark.parametrize("inner, outer", [*permutations(LAYERS, 2)])
def test_however_it_is_encoded_a_batch_reads_beside_another_as_it_does_alone(kind, inner, outer):
    def read(chunks):
        engine = LocalEngine()
        engine.open("t", pa.table({"c": pa.chunked_array(chunks, first.type)}))
        return [cell for part in engine.survey("t", "c", lambda own: own.to_pylist()) for cell in part]

    values = (pa.array(np.arange(start, start + 100, dtype=np.float32)).cast(kind) for start in (0, 100))
    first, second = (LAYERS[outer](LAYERS[inner](own)[:100]) for own in values)
    assert read([first, second]) == read([first]) + read([second])
    assert len(read([first])) == len(first) and read([]) == []


@pytest.mark.parametrize("precision", [9, 15, 16, 18, 19])
@pytest.mark.parametrize("scale", [0, 2])
def test_no_other_row_changes_a_decimal_that_passes_its_precision(precision, scale):
    def first(*digits):
        kind = pa.decimal128(precision, scale)
        return conform(pa.array(digits, pa.decimal128(38)).view(kind), logical(kind))[0]

    for excess in 2**64 + 1, 2**53 + 3:
        assert first(excess) == first(excess, 2**54) == first(excess, 2**70)


def test_one_persons_list_of_decimals_is_never_text_all_at_once(monkeypatch):
    """Their digits could outgrow an array, which would fail a query only if that person is there."""
    lengths, convert = [], sources.convert
    monkeypatch.setattr(sources, "convert", lambda text, kind: lengths.append(len(text)) or convert(text, kind))
    items = [None, *(2**70 * number for number in range(70_000))]
    lists = pa.array([[1], items, None], pa.list_(pa.decimal128(38, 1)))[1:]
    assert conform(lists, logical(lists.type)).to_pylist() == [[item and float(item) for item in items], None]
    assert sum(lengths) == len(items) > max(lengths)
