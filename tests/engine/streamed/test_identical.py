"""A table in files gives what the same table gives in memory, to the last bit."""

from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import generated
from harness.rows import totals_by_key
from pinqpy.engine.execution import Execution
from pinqpy.engine.streamed.source import FileSource
from pinqpy.expressions.tree import Column
from pinqpy.plan.aggregates import FUNCTIONS, Agg
from pinqpy.plan.tables import Distinct, Filter, Group
from pinqpy.plan.totals import KeyCounts
from tests.engine.opened import opened, tiny_slices
from tests.engine.operators import harness
from tests.engine.operators.harness import Engine, columns

_names = count()


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a table as two files of short row groups, and gives their folder."""
    monkeypatch.setattr("pinqpy.engine.streamed.snapshot.TICK", 0)
    # Text comes with a dictionary from some row groups, and without from others.
    monkeypatch.setattr("pinqpy.engine.streamed.parquet._has_few_values", lambda chunk: chunk.num_values > 1)

    def write(table, rows=3, **options):
        (folder := tmp_path / str(next(_names))).mkdir()
        for name, part in ("a", table.slice(0, len(table) // 3)), ("b", table.slice(len(table) // 3)):
            pq.write_table(part, folder / f"{name}.parquet", row_group_size=rows, **options)
        return folder

    return write


def rounds(ask, database):
    """All that the engine hands to the curator, with the same noise each time."""
    seen = []

    def noting(method, plain):
        def run(*args):
            seen.append(plain(result := method(*args)))
            return result

        return run

    def in_order(execution, request):  # so that each key meets the same noise
        counted = unordered(execution, request)
        keys = list(map(repr, totals_by_key(counted)))
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), int)
        return replace(counted, keys=counted.keys.take(order), totals=counted.totals[order])

    unordered = Execution.key_counts
    with (
        patch("pinqpy.privacy.entropy.random_bytes", np.random.default_rng(0).bytes),
        patch.object(Execution, "totals", noting(Execution.totals, lambda totals: [part.tolist() for part in totals])),
        patch.object(Execution, "activity", noting(Execution.activity, np.ndarray.tolist)),
        patch.object(Execution, "clipped", noting(Execution.clipped, np.ndarray.tolist)),
        patch.object(Execution, "key_counts", noting(in_order, totals_by_key)),
    ):
        return repr(ask(database)), seen


@pytest.mark.parametrize("large", [-1, 100], ids=["large", "codes kept"])
@pytest.mark.parametrize("unit, people", [(False, False), (True, False), (True, True)], ids=["rows", "cut", "people"])
@settings(max_examples=generated.EXAMPLES // 10)
@given(data=st.data(), records=generated.rows, budget=st.sampled_from(list(generated.BUDGETS)))
def test_generated_queries_have_the_same_totals(save, data, records, budget, unit, people, large, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.streamed.source.LARGE", large)
    plan, question = data.draw(generated.plans(people)), data.draw(generated.questions(people, budget))
    total = generated.BUDGETS[budget][0]

    def second_query(database):  # by then, pieces can be skipped
        plan(database).noisy_count(epsilon=1, **{"max_rows": 1} if people else {})
        return rounds(lambda db: question(plan(db)), database)

    expected = second_query(generated.open_database(records, total, unit))
    with tiny_slices(data.draw(st.sampled_from([2, 1000]))):
        streamed = generated.open_database(records, total, unit, save)
        assert isinstance(streamed._curator.catalog.engine.sources["t"], FileSource)
        assert second_query(streamed) == expected


@settings(max_examples=generated.EXAMPLES // 8)
@given(table=harness.tables(), keys=harness.key_names, unit=st.sampled_from([None, "who"]), data=st.data())
def test_groups_distinct_rows_and_keys_are_the_same(save, table, keys, unit, data):
    function = data.draw(st.sampled_from(FUNCTIONS))
    names = harness.SCALARS if function in ("count", "count_distinct", "min", "max") else ["wide", "real", "flag"]
    one = Agg(function, Column(data.draw(st.sampled_from(names))), fraction=0.3 if function == "quantile" else None)
    results = []
    for engine, source in (Engine(), table), (Engine(data.draw(st.sampled_from([2, 1000]))), save(table)):
        scan = engine.open(source, unit)
        plans = Group(scan, tuple(keys), (("one", one), ("n", Agg("count")))), Distinct(scan)
        results.append(
            [*map(engine.rows, plans), engine.key_counts(KeyCounts(scan, columns("small", *keys), unit and 2))]
        )
    assert results[0] == results[1]


def test_a_census_of_one_text_key_counts_the_rows_that_pass(save):
    table = pa.table({"k": ["a", "b", "c", "a", "a", None] * 3 + ["a", "b", "b"] * 9, "x": range(45)})
    engine = Engine(1000)
    rows = Filter(engine.open(save(table, 9)), harness.call("ne", Column("k"), "c"))
    assert engine.key_counts(KeyCounts(rows, columns("k"))) == {("a",): 18, ("b",): 21}


def test_sums_and_spreads_of_floats_agree_to_the_last_bit(save):
    random = np.random.default_rng(0)
    x = random.standard_normal(20_000) * 10.0 ** random.integers(-8, 8, 20_000)
    table = pa.table({"k": random.choice(["a", "b", "c"], len(x)), "x": x})
    named = tuple((name, Agg(name, Column("x"))) for name in ("sum", "average", "variance", "stddev_pop", "max"))
    memory, files = Engine(), Engine(3000)
    expected = memory.rows(Group(memory.open(table), ("k",), named))
    assert files.rows(Group(files.open(save(table, 5000)), ("k",), named)) == expected
    assert len(expected) == 3


ODD = pa.table({
    "a.b": pa.array([1, None, 3] * 40, pa.int8()),
    "big": pa.array([0, 2**63 - 1, None] * 40, pa.uint64()),
    "text": pa.array(["x", None, "y"] * 40, pa.large_string()),
    "coded": pa.array(["x", "y", None] * 40).dictionary_encode(),
    "price": pa.array([1, 2, None] * 40).cast(pa.decimal128(25, 2)),
    "when": pa.array([0, 10**9, None] * 40, pa.timestamp("ms", "Asia/Tokyo")),
    "id": pa.array([b"0" * 16, b"1" * 16, None] * 40, pa.uuid()),
    "lists": pa.array([["a"], [], None] * 40),
})  # fmt: skip


def contents(data):
    catalog, scan = opened(data)
    with catalog.execution() as execution:
        return sorted(map(repr, execution.table(scan).to_pylist()))


@pytest.mark.parametrize(
    "options", [{}, {"store_schema": False}, {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}]
)
def test_types_and_encodings(tmp_path, options):
    pq.write_table(ODD, tmp_path / "t.parquet", **options)
    assert contents(tmp_path) == contents(ds.dataset(tmp_path).to_table())


def test_files_with_other_columns_and_folders_with_values(tmp_path):
    for folder, table in {
        "zip=01067/year=2023": pa.table({"a": pa.array([1], pa.int32())}),
        "zip=a%20b/year=__HIVE_DEFAULT_PARTITION__": pa.table({"b": ["x"], "a": [2**40]}),
        "zip=7/year=1": pa.table({"a": pa.array([], pa.int64())}),
    }.items():
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(table, tmp_path / folder / "0.parquet")
    expected = {"a": [1, 2**40], "b": [None, "x"], "zip": ["01067", "a b"], "year": [2023, None]}
    assert contents(tmp_path) == contents(tmp_path / "**/*.parquet") == contents(expected)


def test_files_that_store_one_text_column_in_different_ways(tmp_path):
    text = pa.array(["a", None, "b"])
    ways = [text, text.dictionary_encode(), text.cast(pa.string_view()), text.cast(pa.large_string())]
    for number, stored in enumerate(ways):
        pq.write_table(pa.table({"s": stored}), tmp_path / f"{number}.parquet")
    assert contents(tmp_path) == contents({"s": text.to_pylist() * 4})


def summarized(folder):
    footers, schema = [], pa.schema({"x": pa.int64()})
    for path in folder.rglob("*.parquet"):
        footers.append(pq.read_metadata(path))
        footers[-1].set_file_path(str(path.relative_to(folder)))
    pq.write_metadata(schema, folder / "_metadata", footers)
    return ds.parquet_dataset(folder / "_metadata")


def second_row_groups(whole):
    fragments = [fragment.subset(row_group_ids=[1]) for fragment in whole.get_fragments()]
    return ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: ds.dataset(folder, partitioning="hive"),
        lambda folder: ds.dataset(folder, partitioning=ds.HivePartitioning.discover(infer_dictionary=True)),
        lambda folder: ds.dataset(folder).filter(ds.field("x") > 2),
        lambda folder: ds.dataset([ds.dataset(folder / "k=a"), ds.dataset(folder / "k=b")]),
        lambda folder: ds.FileSystemDataset(list((own := ds.dataset(folder)).get_fragments()), own.schema, own.format),
        lambda folder: ds.dataset(folder.parent / "csv", format="csv"),
        summarized,
        lambda folder: second_row_groups(ds.dataset(folder)),
    ],
)
def test_pyarrow_datasets_of_every_kind_have_their_own_rows(tmp_path, make):
    table = pa.table({"x": range(8), "k": ["a", "b"] * 4})
    pq.write_to_dataset(table, tmp_path / "parquet", ["k"], row_group_size=2)
    ds.write_dataset(table, tmp_path / "csv", format="csv")
    dataset = make(tmp_path / "parquet")
    assert contents(dataset) == contents(dataset.to_table())


@pytest.mark.parametrize("large, room", [(-1, 99), (10**6, 99), (10**6, 2)], ids=["large", "codes kept", "no room"])
@pytest.mark.parametrize("unit", ["who", "id"])
def test_rows_keep_their_people_and_keys_from_query_to_query(save, monkeypatch, large, room, unit):
    monkeypatch.setattr("pinqpy.engine.streamed.source.KEY_BYTES", room)
    monkeypatch.setattr("pinqpy.engine.streamed.source.LARGE", large)
    random = np.random.default_rng(0)
    who, key = (pa.array(random.integers(n, size=600), mask=random.random(600) < 0.1) for n in (90, 4))
    who, key, x = who.cast(pa.string()), key.cast(pa.string()), np.arange(600)
    table = pa.table({"who": who, "id": who.cast(pa.binary()), "key": key, "x": x})
    rows = table.drop_columns("id").filter(who.is_valid())
    expected = sorted(map(repr, rows.group_by(["who", "key"]).aggregate([("x", "sum")]).to_pylist()))
    with tiny_slices(16):
        for data in table, save(table, 70):
            catalog, scan = opened(data, unit, drop_missing=True)
            for _ in range(2):
                with catalog.execution() as execution:
                    sums = execution.table(Group(scan, ("who", "key"), (("x_sum", Agg("sum", Column("x"))),)))
                assert sorted(map(repr, sums.to_pylist())) == expected


@pytest.mark.parametrize(
    "units",
    [
        pa.array([5000, 5001, 5000, None]),
        pa.array([-(2**63), 2**63 - 1, 7, 7]),
        pa.array([2**64 - 1, 2**64 - 1, 3, None], pa.uint64()),
        pa.array([0.0, -0.0, float("nan"), 1.5]),
        pa.array(["a", "b", "a", None]),
        pa.array([None] * 4, pa.int64()),
    ],
)
@pytest.mark.parametrize("streamed", [(True, True), (True, False), (False, True)])
def test_units_of_every_kind_and_via(save, units, streamed):
    parents = pa.table({"u": units, "id": ["p", "q", "r", "s"]})
    children = pa.table({"of": ["p", "q", "p", "s", "r", None, "none"] * 30})
    results = []
    for flags in (False, False), streamed:
        one, other = (save(t, 100) if flag else t for t, flag in zip((parents, children), flags, strict=True))
        catalog, parent = opened(one, "u", drop_missing=True)
        _, child = opened(other, "of", catalog, "c", ("t", "id"), drop_missing=True)
        with catalog.execution() as execution:
            sizes = (execution.table(Group(scan, (), (("n", Agg("count")),))) for scan in (parent, child))
            results.append([sorted(table["n"].to_pylist()) for table in sizes])
    assert results[0] == results[1]
