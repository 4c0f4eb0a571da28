"""Rows in the order of their people, and work on a slice at a time: neither may show in a result."""

import time
from collections import Counter
from dataclasses import replace
from datetime import date
from decimal import Decimal
from math import isqrt

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.rows import totals_by_key
from pinqpy.engine import layout
from pinqpy.engine.buffers import narrowed, rows_of_runs, run_sums, spread
from pinqpy.engine.operators.blocks import stream_of
from pinqpy.engine.operators.ordering import first_of_runs
from pinqpy.engine.owners import Owners
from pinqpy.engine.shares import by_person
from pinqpy.engine.slices import PERSON, Slice, collect
from pinqpy.expressions.tree import Column
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import Distinct, Filter, Group, Project, Take, Truncation
from pinqpy.plan.totals import (
    FIXED_POINT,
    Activity,
    Clipping,
    Contribution,
    Coverage,
    Groups,
    KeyCounts,
    Summand,
    Tally,
    WeightedCount,
)
from tests.engine.opened import opened, tiny_slices
from tests.engine.operators.harness import call, rows_of, tables

IDS = {
    "close": lambda who: pa.array(who),
    "sparse": lambda who: pa.array(who * (2**55 + 3) - 2**60),
    "text": lambda who: pa.array(who).cast(pa.string()),
    "missing": lambda who: pa.array(who * 2**40, mask=who % 7 == 0),
}


def purchases(ids, rows=600):
    random = np.random.default_rng(0)
    return pa.table({
        "who": IDS[ids](random.integers(90, size=rows)),
        "shop": pa.array(list("abcdefg")).take(pa.array(random.integers(7, size=rows), mask=random.random(rows) < 0.1)),
        "x": pa.array(random.lognormal(0, 9, rows), mask=random.random(rows) < 0.1),
    })  # fmt: skip


def results(table, slice_rows):
    with tiny_slices(slice_rows):
        catalog, scan = opened(table, "who", drop_missing=True)
        catalog.salt, shop, x = 7, Column("shop"), Column("x")
        shops = Groups((shop,), (pa.array(["c", None, "a", "b"]),))
        summed, counted = Contribution((Summand(x), Summand(x, 1)), (-0.7, 1.0)), Contribution((Summand(),), (1.0,))
        pairs, rare = Distinct(Project(scan, (("shop", shop),))), Filter(scan, call("gt", x, 9e4))
        steps = [Group(scan, ("who",), (("s", Agg("sum", x)),)), Take(scan, 2), Truncation(pairs, 2)]
        with catalog.execution() as execution:
            execution.expect(rare, [x, shop])
            return [
                *(Counter(rows_of(execution.table(step), step.schema.names)) for step in [scan, pairs, *steps]),
                *(totals_by_key(execution.key_counts(KeyCounts(scan, (shop,), 2, found))) for found in (None, shops)),
                *(
                    execution.clipped(Clipping(plan, groups, contribution, 3.0, 0.5, euclidean)).tolist()
                    for contribution in (summed, Contribution((Summand(), Summand(x)), (0.0, 1.0)), counted)
                    for plan in (scan, rare, Filter(scan, call("gt", x, 0.1)))
                    for groups in (Groups(), shops)
                    for euclidean in (False, True)
                ),
            ]


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("slice_rows", [2, 30], ids=["people outgrow slices", "slices hold people"])
def test_slices_of_whole_people_give_what_the_table_gives_as_one(ids, slice_rows):
    assert results(purchases(ids), slice_rows) == results(purchases(ids), 1000)


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("room", [0, 5000, 10**6], ids=["nothing is held", "some is held", "all is held"])
def test_columns_held_from_files_give_what_the_table_gives(ids, room, tmp_path, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.streamed.source.HELD_BYTES", room)
    pq.write_table(purchases(ids), tmp_path / "t.parquet", row_group_size=70)
    assert results(ds.dataset(tmp_path), 30) == results(purchases(ids), 1000)


def test_a_query_keeps_its_held_columns_when_another_thread_starts_them_afresh(tmp_path, monkeypatch):
    table = pa.table({"who": np.arange(90) % 20, "a": ["x", "y", "z"] * 30, "b": ["p", "q"] * 45})
    pq.write_table(table, tmp_path / "t.parquet")
    with tiny_slices(30):
        source = opened(ds.dataset(tmp_path), "who")[0].sources["t"]
        source.stream({PERSON}, set())
        bare, source._held = source._held, None  # what a slower thread is about to put in place
        source.stream({PERSON, "a"}, {"a"})
        codes = source._codes
        monkeypatch.setattr(source, "_codes", lambda name: setattr(source, "_held", bare) or codes(name))
        rows = collect(source.stream({PERSON, "a", "b"}, {"a", "b"}))
    assert Counter(rows_of(rows, ["a", "b"])) == Counter(rows_of(table, ["a", "b"]))


@pytest.mark.parametrize("ids", IDS)
def test_held_columns_are_read_once_and_keep_each_person_in_one_slice(ids, tmp_path, monkeypatch):
    odd = np.arange(600) % 3 == 0
    table = purchases(ids).append_column("paid", [pa.array(odd, mask=np.arange(600) % 7 == 0)])
    table = table.append_column("day", [pa.array(np.arange(600, dtype=np.int32), pa.date32(), mask=odd)])
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=70)
    names = table.column_names
    with tiny_slices(30):
        catalog, _ = opened(ds.dataset(tmp_path), "who", drop_missing=True)
        catalog.sources["t"].stream({PERSON, *names}, set(names))
        monkeypatch.delattr("pinqpy.engine.streamed.parquet.RowGroups._decode")
        parts = by_person(catalog.sources["t"].stream({PERSON, *names}), lambda rows: pa.table(rows.columns))
    assert len(parts) > 5
    assert Counter(rows_of(pa.concat_tables(parts), names)) == Counter(
        rows_of(table.filter(table["who"].is_valid()), names)
    )


def test_each_key_keeps_its_own_weight_whichever_thread_gathers_it(monkeypatch):
    def slowly(table):
        return [lambda task=task: time.sleep(0.002) or task() for task in stream_of(table)]

    monkeypatch.setattr("pinqpy.engine.operators.keys.stream_of", slowly)
    shops = np.arange(12).repeat(np.arange(1, 13))  # shop k has k + 1 people
    with tiny_slices(4):
        catalog, scan = opened(pa.table({"who": np.arange(len(shops)), "shop": shops}), "who")
        with catalog.execution() as execution:
            found = totals_by_key(execution.key_counts(KeyCounts(scan, (Column("shop"),), 1)))
    assert found == {(shop,): (shop + 1) * FIXED_POINT for shop in range(12)}


def test_collected_rows_keep_the_order_of_their_tasks():
    with tiny_slices():
        tasks = stream_of(table := pa.table({"x": range(40)}))
        assert collect([lambda task=task: time.sleep(0.002) or task() for task in tasks]) == table


@pytest.mark.parametrize("ids", IDS)
def test_an_opened_table_has_each_person_in_one_slice(ids):
    with tiny_slices(30):
        catalog, _ = opened(purchases(ids), "who", drop_missing=True)
        assert len(by_person(catalog.sources["t"].stream({PERSON}, set()), lambda rows: rows.length)) > 5


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("by", [("shop",), ("size",), ("shop", "size")])
def test_what_the_search_for_keys_leaves_gives_what_the_rows_give(by, in_file, tmp_path):
    table = purchases("sparse").append_column("size", [np.arange(600) % 5 - 2])
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    keys, count = {"shop": pa.array(["c", None, "a", "z"]), "size": pa.array([2, -2, 0])}, (WeightedCount(None, 2**32),)
    groups, rows = Groups(tuple(map(Column, by)), tuple(map(keys.get, by))), Contribution((Summand(),), (1.0,))

    def answers(search):
        with tiny_slices(30):
            catalog, scan = opened(ds.dataset(tmp_path) if in_file else table, "who")
            with catalog.execution() as execution:
                if search:
                    execution.key_counts(KeyCounts(scan, groups.by, 2))
                found = [
                    *execution.totals(Tally(scan, replace(groups, rest=True), count, 1)),
                    *execution.totals(Tally(scan, replace(groups, rest=True), (Coverage(2**32),), 1)),
                    *(execution.totals(Tally(scan, groups, count, 2, euclidean))[0] for euclidean in (False, True)),
                    execution.activity(Activity(scan, groups, (0, 1, 2, 4))),
                    *(execution.clipped(Clipping(scan, groups, rows, bound, 0.5)) for bound in (0.0, 2.0, 3.0)),
                ]
        assert found[1].tolist() == [found[0][:-1].sum(), found[0][-1]]
        return [own.tolist() for own in found]

    assert answers(search=True) == answers(search=False)


@given(tables())
def test_rows_stay_whole_as_they_move(table):
    catalog, scan = opened(table)
    with catalog.execution() as execution:
        expected = Counter(rows_of(execution.table(scan), table.column_names))
    with tiny_slices():
        catalog, scan = opened(table, "who")
        with catalog.execution() as execution:
            assert Counter(rows_of(execution.table(scan), table.column_names)) == expected


@pytest.mark.parametrize(
    "column",
    [
        pa.array([Decimal("1.5"), None, Decimal(2)] * 2),
        pa.array([date(2020, 1, 1), None] * 3).dictionary_encode(),
        pa.array([bytes([byte] * 16) for byte in range(6)], pa.uuid()),
        pa.array([["a"], [], None] * 2, pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        pa.array([[1, 2], None, [3, 4]] * 2, pa.list_(pa.int8(), 2)),
        pa.RunEndEncodedArray.from_arrays([2, 6], ["a", "b"]),
        pa.chunked_array([pa.array(list(text)).dictionary_encode() for text in ("aab", "cca")]),
        pa.array(list("abcabc"), pa.string_view()),
    ],
    ids=lambda column: str(column.type),
)
def test_columns_of_any_storage_keep_their_values(column):
    def read(unit):
        catalog, scan = opened(pa.table({"who": [5, 2**60, 5, 1, 2**60, 1], "x": column}), unit)
        with catalog.execution() as execution:
            return Counter(rows_of(execution.table(scan), ["who", "x"]))

    with tiny_slices():
        assert read("who") == read(None)


@pytest.mark.parametrize("runs", [1, 5, 3000])
def test_runs_spread_and_add_up_as_numpy_has_it(runs):
    random = np.random.default_rng(runs)
    lengths, words = random.integers(1, 9, runs), random.integers(-(2**63), 2**63, runs)
    starts, tops = lengths.cumsum() - lengths, (2**5, 2**6, 2**14, 2**16)
    for values in words, words.view(np.uint64), words.view(np.float64):
        assert spread(values, lengths).tobytes() == values.repeat(lengths).tobytes()
    assert rows_of_runs(2 * starts, lengths).tolist() == [
        2 * start + step for start, length in zip(starts, lengths, strict=True) for step in range(length)
    ]
    for terms in (own := words.repeat(lengths)), own.astype(np.int8), own > 0, *(narrowed(own % top) for top in tops):
        assert run_sums(terms, lengths).tolist() == np.add.reduceat(terms.astype(np.int64), starts).tolist()


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=6), min_size=1, max_size=5), st.integers(0, 3))
def test_runs_keep_their_first_rows_and_no_more_even_with_ties(runs, count):
    ranks = np.concatenate(runs).astype(np.uint64)
    criteria = [ranks.take, lambda rows: rows.astype(np.uint64)]
    kept = first_of_runs(Owners.of(np.arange(len(runs)).repeat(list(map(len, runs)))), count, criteria)
    expected = [
        (rank, at) in sorted(zip(run, range(9), strict=False))[:count] for run in runs for at, rank in enumerate(run)
    ]
    assert kept.tolist() == expected


@pytest.mark.parametrize("low", [-(2**63), -77, 0, 10**6 + 1, 2**63 - 150])
def test_slices_with_ranges_of_their_own_find_the_same_pairs_and_votes(low):
    random = np.random.default_rng(0)
    who = random.integers(700, size=6000)
    table = pa.table({"who": who * 2**40, "item": low + random.integers(70, size=6000) + who % 80})
    pairs = set(zip(*table.to_pydict().values(), strict=True))
    sizes, votes = Counter(who for who, _ in pairs), Counter()
    for person, item in pairs:
        votes[item,] += isqrt(FIXED_POINT**2 // sizes[person])
    with tiny_slices(300):
        catalog, scan = opened(table, "who")
        with catalog.execution() as execution:
            assert Counter(rows_of(execution.table(Distinct(scan)), ["who", "item"])) == Counter(pairs)
            assert totals_by_key(execution.key_counts(KeyCounts(scan, (Column("item"),), 32))) == votes


def test_ids_that_share_a_hash_are_still_told_apart(monkeypatch):
    monkeypatch.setattr(layout, "randbits", lambda _: 1)  # then only the leading bits are compared
    ids = np.random.default_rng(0).choice([1, 2, 3, 2**50, 2**50 + 1, -1], 99)
    order, ordered, starts = layout.order_of_ids(ids)
    assert sorted(order) == list(range(99)) and ordered.tolist() == ids[order].tolist()
    assert sorted(ordered[starts]) == sorted(set(ids))


@given(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=4))
def test_work_by_person_is_given_up_if_anybody_is_in_two_slices(people):
    stream = [lambda own=own: iter([Slice({PERSON: pa.array(own, pa.int64())}, len(own))]) for own in people]
    with tiny_slices():
        found = by_person(stream, lambda rows: rows.columns[PERSON].to_pylist())
    ranges = [code for own in people if own for code in range(min(own), max(own) + 1)]
    assert found == (people if len(ranges) == len(set(ranges)) else None)
