"""Opening tables, and telling people apart."""

from datetime import date
from decimal import Decimal
from math import nan
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pinqpy.engine.people import owners
from pinqpy.engine.slices import PERSON, collect
from pinqpy.errors import DataError, DataWarning
from tests.engine.opened import opened, tiny_slices

DATA = {"x": [1, 2, 3], "text": ["a", None, "é"]}


def read(catalog, scan):
    with catalog.execution() as execution:
        return execution.table(scan).to_pydict()


def people_of(catalog, scan):
    """The code and the unit of each row's person, in the order of the column `row`."""
    with catalog.execution() as execution:
        table = execution.table(scan, ["row", PERSON]).sort_by("row")
    assert all(0 <= code < catalog.people.count for code in table[PERSON].to_pylist())
    return table[PERSON].to_pylist(), catalog.people.values(table[PERSON]).to_pylist()


def with_rows(**columns):
    return columns | {"row": range(len(next(iter(columns.values()))))}


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pa.table,
        pa.record_batch,
        pd.DataFrame,
        pl.DataFrame,
        lambda data: pa.table(data).to_reader(),
        lambda data: ds.dataset(pa.table(data)),
        lambda data: pd.DataFrame(data).set_index("x"),
        lambda data: pd.DataFrame(data).astype({"text": "category", "x": "Int8"}),
        lambda data: pl.DataFrame(data).cast({"text": pl.Categorical}),
        lambda data: {"x": np.array(data["x"], np.uint64), "text": pl.Series(data["text"])},
        lambda data: {"x": range(1, 4), "text": ("a", nan, "é")},
    ],
)
def test_every_kind_of_input(make):
    assert read(*opened(make(DATA))) == DATA


def test_a_path(tmp_path):
    pq.write_table(pa.table(DATA), tmp_path / "t.parquet")
    assert read(*opened(tmp_path / "t.parquet")) == DATA


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string()), "runs"])
def test_every_kind_of_text_can_be_a_key(kind):
    text = pa.array(["x", "b", None, "b", "b", "a long text, of over twelve bytes"])
    column = (pa.compute.run_end_encode(text) if kind == "runs" else text.cast(kind))[1:]
    with tiny_slices():
        catalog, scan = opened(with_rows(text=column))
        with catalog.execution() as execution:
            table = collect(execution.stream(scan, {"text", "row"}, {"text"}))
    assert table["text"].type.value_type == pa.string()
    assert dict(zip(table["row"].to_pylist(), table["text"].to_pylist(), strict=True)) == dict(
        enumerate(text[1:].to_pylist())
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: {"x": values},
        lambda values: {"x": np.ma.array(values)},
        lambda values: {"x": pd.array(values, copy=False)},
        lambda values: {"x": pl.Series(values)},
        lambda values: pl.DataFrame({"x": values}),
        lambda values: pa.table({"x": values}),
        lambda values: pa.table({"x": values}).to_reader(),
        lambda values: {"x": pa.DictionaryArray.from_arrays([0, 1], values)},
        lambda values: {"x": pa.RunEndEncodedArray.from_arrays([1, 2], pa.array(values))},
        lambda values: pd.DataFrame({"x": values}, copy=False),
        lambda values: pd.DataFrame(index=pd.Index(values, name="x", copy=False)),
    ],
)
def test_a_source_is_a_snapshot(wrap):
    values = np.array([1, 2])
    catalog, scan = opened(wrap(values))
    values[:] = 9
    assert read(catalog, scan) == {"x": [1, 2]}


def text_of(offsets, data):
    buffers = [None, pa.py_buffer(np.array(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"a": [1], "b": [1, 2]}, "'a' has 1, 'b' has 2"),
        ({"a": [1, "x"]}, "'a' must hold values of one type"),
        ({"a": [2**70]}, "'a' must hold"),
        ({"a": np.zeros((2, 2))}, "'a' must hold"),
        ({"a": "text"}, "list or an array"),
        ({"a": 1}, "list or an array"),
        ({1: [1]}, "name must be some text"),
        (pd.DataFrame([[1, 2]]), "name must be some text"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Two columns are named 'a'"),
        (pa.table([[1], [2]], ["a", "a"]), "Two columns are named 'a'"),
        ({"a": np.array([2**63], np.uint64)}, "2\\*\\*63"),
        ({"a": text_of([0, 1], b"\xff")}, "not valid"),
        ({"a": text_of([0, 9, 1], b"a")}, "not valid"),
        ({"a": pa.chunked_array([text_of([0, 1], b"a")] * 9 + [text_of([0, 1], b"\xff")])}, "not valid"),
        ({"a": pa.DictionaryArray.from_arrays([5], ["x"], safe=False)}, "not valid"),
        ({}, "no columns"),
        ([1, 2], "this is a list"),
    ],
)
def test_bad_data_is_refused_with_its_cause(data, cause):
    with pytest.raises(DataError, match=cause):
        opened(data)


def test_an_unsupported_column_is_left_out():
    with pytest.warns(DataWarning, match="'odd' is left out"):
        assert read(*opened({"x": [1], "odd": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))})) == {"x": [1]}


def test_long_texts_make_slices_shorter(monkeypatch):
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_BYTES", 1000)
    catalog, _ = opened({"text": ["x" * 100] * 50})
    assert max(catalog.survey("t", "text", len)) == 9


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        (1, 3, 2),
        (1, 3, -(2**63)),
        (10**12, 10**12 + 1, 5),
        (-(2**63), 2**63 - 1, 0),
        (2**63 - 1, 2**63 - 2, -(2**63)),
        ("x", "", "y"),
        (UUID(int=1).bytes, UUID(int=2).bytes, UUID(int=3).bytes),
        (0.0, 1.5, 2.0),
        (date(2020, 1, 1), date(2020, 1, 2), date(1900, 1, 1)),
        (Decimal(1), Decimal(7), Decimal(5)),
    ],
)
def test_a_person_has_one_code_in_every_table(a, b, c):
    with tiny_slices():
        catalog, first = opened(with_rows(who=[a, b, a, b, b]), "who")
        before = people_of(catalog, first)
        _, second = opened(with_rows(who=pa.array([c, b, c, a]).dictionary_encode()), "who", catalog, "u")
        _, third = opened(with_rows(who=[c, a]), "who", catalog, "v")
        found = [people_of(catalog, scan) for scan in (first, second, third)]
    assert found[0] == before
    assert [units for _, units in found] == [[a, b, a, b, b], [c, b, c, a], [c, a]]
    assert len({code for codes, _ in found for code in codes}) == 3


@pytest.mark.parametrize(
    "units",
    [
        pa.array([2**64 - 1, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([UUID(int=n).bytes for n in (1, 2, 1)], pa.uuid()),
        pa.array([-128, 127, -128], pa.int8()),
        pa.array([0.0, 1.0, -0.0]),
    ],
)
def test_units_of_other_types(units):
    codes, _ = people_of(*opened(with_rows(who=units), "who"))
    assert codes[0] == codes[2] != codes[1]


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    "units",
    [pa.array([Decimal(10**18 + n) for n in (1, 2)], pa.decimal128(38, 9)), pa.array([1, 2], pa.timestamp("ns"))],
)
def test_a_unit_that_would_be_rounded_is_refused(units, in_file, tmp_path):
    pq.write_table(data := pa.table({"who": units}), tmp_path / "people.parquet")
    with pytest.raises(DataError, match="two people"):
        opened(ds.dataset(tmp_path) if in_file else data, "who")


@pytest.mark.parametrize("units", [[7, None, 7], [2**50, None, 2**50], ["a", None, "a"], [1.0, nan, 1.0]])
def test_rows_of_nobody(units):
    data = with_rows(who=pa.array(units))
    with pytest.raises(DataError, match="is null in 1 rows"):
        opened(data, "who")
    catalog, scan = opened(data, "who", drop_missing=True)
    assert read(catalog, scan)["row"] == [0, 2]
    assert people_of(catalog, scan)[1] == [units[0]] * 2


def test_dropping_rows_of_nobody_from_polars():
    assert read(*opened(pl.DataFrame(DATA), "text", drop_missing=True)) == {"x": [1, 3], "text": ["a", "é"]}


@pytest.mark.parametrize("key", [int, str, lambda n: n * 2**50])
def test_via_over_two_hops(key):
    with tiny_slices():
        catalog, _ = opened({"who": ["ann", "bo"], "id": [key(5), key(6)]}, "who")
        opened(
            {"of": [key(6), key(6), key(5), key(5)], "order": [key(1), None, None, key(3)]},
            "of",
            catalog,
            "orders",
            ("t", "id"),
        )
        lines = with_rows(order=[key(3), key(1), key(2), None, key(3)])
        with pytest.raises(DataError, match="not a 'order' of 'orders' in 2 rows"):
            opened(lines, "order", catalog, "lines", ("orders", "order"))
        catalog.drop("lines")
        _, scan = opened(lines, "order", catalog, "lines", ("orders", "order"), drop_missing=True)
        assert people_of(catalog, scan)[1] == ["ann", "bo", "ann"]


def test_via_does_not_lead_to_a_dropped_row():
    catalog, _ = opened({"who": ["ann", None, None], "id": [1, 1, 2]}, "who", drop_missing=True)
    _, scan = opened(with_rows(of=[2, 1]), "of", catalog, "u", ("t", "id"), drop_missing=True)
    assert read(catalog, scan) == {"of": [1], "row": [1]}
    assert people_of(catalog, scan)[1] == ["ann"]


@pytest.mark.parametrize(
    ("unit", "via", "cause"),
    [
        ("text", None, "the other tables' is int64"),
        ("x", ("t", "twice"), "unique"),
        ("text", ("t", "who"), "Cast one"),
        ("x", ("t", "woh"), "Did you mean 'who'"),
        ("items", None, "cannot name a person"),
    ],
)
def test_bad_units(unit, via, cause):
    catalog, _ = opened({"who": [1, 2], "twice": [1, 1]}, "who")
    with pytest.raises(DataError, match=cause):
        opened({"x": [1], "text": ["a"], "items": [[1]]}, unit, catalog, "u", via)


def test_a_failed_opening_leaves_no_kind_of_person_behind():
    catalog, _ = opened({"who": [1]}, "who")
    catalog.drop("t")
    assert people_of(*opened(with_rows(who=["a"]), "who", catalog))[1] == ["a"]


@pytest.mark.parametrize("kind", [pa.int32(), pa.string(), pa.dictionary(pa.int8(), pa.string())])
def test_tables_with_no_chunks(kind):
    empty = pa.table({"who": pa.chunked_array([], kind), "row": pa.chunked_array([], pa.int64())})
    catalog, scan = opened(empty, "who")
    assert read(catalog, scan) == {"who": [], "row": []}
    assert people_of(*opened(empty, "who", catalog, "u", ("t", "who"))) == ([], [])


def test_via_leads_to_a_column_of_more_folders_than_a_byte_can_number(tmp_path):
    orders = pa.table({"order": [f"o{i}" for i in range(130)], "who": [i % 3 for i in range(130)]})
    pq.write_to_dataset(orders, tmp_path, ["order"])
    catalog, _ = opened(tmp_path, "who")
    opened({"of": orders["order"]}, "of", catalog, "lines", ("t", "order"))
    assert catalog.people.values(catalog.sources["lines"].person).to_pylist() == orders["who"].to_pylist()


def _bytewise(values):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.int8()), values)


@pytest.mark.parametrize("listed", [False, True], ids=["values", "lists"])
@pytest.mark.parametrize(
    "parts", [(range(100), range(100, 200)), ([b"a", None], [b"b"]), (["a", None], ["b"])], ids=["many", "null", "text"]
)
def test_chunks_whose_dictionaries_arrow_cannot_unite(parts, listed):
    chunks = [_bytewise(pa.array(part)) for part in parts]
    column = pa.chunked_array(pa.ListArray.from_arrays([0, len(c)], c) if listed else c for c in chunks)
    catalog, _ = opened({"c": column, "who": [1] * (len(column) - 1) + [None]}, "who", drop_missing=True)
    assert collect(catalog.sources["t"].stream({"c"}, set()))["c"].to_pylist() == column.to_pylist()[:-1]


def test_a_unit_that_is_not_utf8_is_refused_in_a_file_of_any_size(tmp_path, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", -1)
    pq.write_table(pa.table({"who": pa.array([b"Jos\xe9", b"Ann"]).view(pa.string())}), tmp_path / "t.parquet")
    with pytest.raises(DataError, match="Invalid UTF8"):
        opened(tmp_path, "who", drop_missing=True)


def test_via_refuses_more_keys_than_an_array_holds():
    with pytest.raises(DataError, match="'id' of 't', which takes over 2 GiB"):
        keys = pa.chunked_array([pa.array(["x" * 2**20])] * 2100)  # all in the same memory
        owners(keys, pa.chunked_array([range(2100)]), pa.string(), "'id' of 't'")
