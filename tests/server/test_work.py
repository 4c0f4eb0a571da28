"""The ceilings, and the model of time and memory that rests on them."""

import runpy
import sys
from dataclasses import replace
from datetime import date
from functools import cache
from time import process_time

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy.stats import laplace, norm

from harness import hostile
from pinqpy import Database, DataError, DataWarning, Periods, PrivateTable, QueryError, Via
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.engine import offsets, slices
from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.groups import Lookup
from pinqpy.engine.operators.index import as_integers, has_distinct_entries
from pinqpy.engine.operators.matches import Matches
from pinqpy.engine.streamed import source
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.expressions import evaluate, pieces
from pinqpy.expressions.tree import Call, Column
from pinqpy.expressions.types import arrays
from pinqpy.io.dataset import Ceilings, parse
from pinqpy.mechanisms.partition_selection import threshold_for_rows
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate, Key, Query
from pinqpy.plan.report import Report, answer_of
from pinqpy.plan.tables import Filter, Join
from pinqpy.plan.values import Values
from pinqpy.privacy import stability
from pinqpy.privacy.cost import Cost
from pinqpy.server import ceilings, schedule, work
from pinqpy.server.ceilings import table_sizes
from pinqpy.server.schedule import Schedule
from pinqpy.server.work import expressions, queries, steps, units

ROWS = 40_000
metered = cache(hostile.metered)
HOSTILE = [query for queries in hostile.QUERIES.values() for query in queries]


@cache
def pace():
    """In CPU time, which a crowded machine does not stretch."""
    schedule._probe()
    start = process_time()
    schedule._probe()
    return max((process_time() - start) / schedule.PROBE_SECONDS, 1)


@pytest.mark.parametrize("query", [*HOSTILE, *map(hostile.generated, range(12))], ids=lambda _: "query")
def test_no_hostile_query_needs_more_cpu_time_than_its_slot(query, monkeypatch):
    monkeypatch.setattr(slices, "THREADS", 1)
    seconds, allowed = metered(ROWS).measure(query)
    assert seconds < Schedule(schedule.LONGEST, pace()).seconds(allowed, 0, 2**60)


def test_a_table_in_many_small_files_needs_a_ceiling_on_them_and_then_fits_its_slot(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "THREADS", 1)
    for number in range(200):
        pq.write_table(pa.table({"x": [number / 7]}), tmp_path / f"{number}.parquet")
    curator = PrivateTable(tmp_path, epsilon=9)._curator
    [name] = curator.tables()
    with pytest.raises(DataError, match=r"over 199 files.*files = N"):
        table_sizes(curator.catalog, {name: Ceilings(1000, files=199)})
    sizes = table_sizes(curator.catalog, {name: Ceilings(1000, files=200)})
    query = f"SELECT COUNT(*) FROM {name} WHERE {' + '.join(f'sin(x * {i})' for i in range(60))} > 0"
    seconds, allowed = hostile.Metered(curator.ledger, curator.catalog, tables_at_most=sizes).measure(query)
    assert seconds < pace() * schedule.SAFETY * allowed.nanoseconds / 1e9


@pytest.mark.parametrize("opened", [str, lambda path: ds.dataset(path).filter(ds.field("x") >= 0)])
def test_many_small_row_groups_need_a_ceiling_on_them_and_are_given_time(opened, tmp_path):
    pq.write_table(pa.table({"x": np.arange(2000) / 7}), tmp_path / "t.parquet", row_group_size=1)
    curator = PrivateTable(opened(tmp_path / "t.parquet"), epsilon=9)._curator
    [name] = curator.tables()
    for stated in None, 1999:
        with pytest.raises(DataError, match=rf"over {stated or 10:,} row groups.*row_groups = N"):
            table_sizes(curator.catalog, {name: Ceilings(2000, row_groups=stated)})
    sizes = table_sizes(curator.catalog, {name: Ceilings(2000, row_groups=2000)})
    metered = hostile.Metered(curator.ledger, curator.catalog, tables_at_most=sizes)
    assert metered.work(f"SELECT COUNT(*) FROM {name} WHERE x > 1").nanoseconds > 1999 * steps.COLUMN_CHUNK


@pytest.mark.parametrize(
    ("writing", "opened", "in_lists"),
    [
        ({}, str, False),
        ({}, str, True),
        ({}, lambda path: ds.dataset(path).filter(ds.field("s").is_valid()), False),
        ({}, lambda path: ds.dataset(path, pa.schema({"s": pa.string()})), False),
        ({"row_group_size": 200, "store_schema": False}, str, False),
    ],
    ids=["slices", "lists", "filtered", "cast", "row groups"],
)
def test_a_large_dictionary_that_files_repeat_counts_against_the_ceiling(
    writing, opened, in_lists, tmp_path, monkeypatch
):
    monkeypatch.setattr(slices, "SLICE_ROWS", 100)
    texts = pa.array(["a"] * 1_999 + ["b" * 60_000])

    def sizes(name, column):
        column = pa.ListArray.from_arrays(np.arange(2_001), column) if in_lists else column
        pq.write_table(pa.table({"s": column}), tmp_path / name, **writing)
        catalog = PrivateTable(opened(tmp_path / name), epsilon=1)._curator.catalog
        return table_sizes(catalog, dict.fromkeys(catalog.scans, Ceilings(2_000)))

    assert sizes("plain.parquet", texts)
    assert sizes("short.parquet", pa.array(["a", "b"] * 1_000).dictionary_encode())
    with pytest.raises(DataError, match=r"'s' has too many bytes to decode.*plain text.*cell_bytes = N"):
        sizes("coded.parquet", texts.dictionary_encode())


def test_a_repeated_dictionary_of_many_short_entries_counts_for_more_than_its_bytes(tmp_path):
    def sizes(name, column):
        pq.write_table(pa.table({"s": column}), tmp_path / name, row_group_size=10_000)
        catalog = PrivateTable(tmp_path / name, epsilon=1)._curator.catalog
        return table_sizes(catalog, dict.fromkeys(catalog.scans, Ceilings(80_000)))

    texts = pa.array(np.arange(80_000)).cast(pa.string())
    assert sizes("plain.parquet", texts)
    with pytest.raises(DataError, match="'s' has too many bytes to decode"):
        sizes("coded.parquet", texts.dictionary_encode())


def test_a_column_with_no_ceiling_does_not_shorten_the_slices_of_a_file(tmp_path, monkeypatch):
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


def test_each_slice_that_a_file_could_end_is_given_time(tmp_path):
    pq.write_table(pa.table({"x": [1.0]}), tmp_path / "0.parquet")
    curator = PrivateTable(tmp_path, epsilon=1)._curator

    def for_functions(files):
        sizes = table_sizes(curator.catalog, {"t": Ceilings(1000, files=files)})
        work = hostile.Metered(curator.ledger, curator.catalog, tables_at_most=sizes).work
        sums = (" + ".join(f"sin(x + {i})" for i in range(terms)) for terms in (51, 1))
        long, short = (work(f"SELECT COUNT(*) FROM t WHERE {own} > 0").nanoseconds for own in sums)
        return long - short

    assert for_functions(200) - for_functions(1) > 100 * units.CALL * 199


def test_each_slice_that_an_unread_column_could_end_is_given_time():
    curator = PrivateTable({"x": [1.0], "s": ["a"]}, epsilon=1)._curator

    def allowed(cell_bytes):
        sizes = table_sizes(curator.catalog, {"t": Ceilings(1000, cell_bytes=cell_bytes)})
        metered = hostile.Metered(curator.ledger, curator.catalog, tables_at_most=sizes)
        return metered.work(f"SELECT COUNT(*) FROM t WHERE {' + '.join(f'sin(x + {i})' for i in range(50))} > 0")

    assert allowed(2**20).nanoseconds - allowed(1).nanoseconds > 100 * units.CALL * 1000 * 2**20 / slices.SLICE_BYTES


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


def metered_under(database, **ceilings):
    own = database._curator
    return hostile.Metered(own.ledger, own.catalog, terms=own.terms, tables_at_most=table_sizes(own.catalog, ceilings))


def test_a_table_too_large_to_keep_its_rows_people_is_given_time_to_find_them_in_each_pass(tmp_path, monkeypatch):
    assert ceilings.LARGE == source.LARGE
    monkeypatch.setattr(slices, "THREADS", 1)
    for module in ceilings, source:
        monkeypatch.setattr(module, "LARGE", 9_999)
    pq.write_table(pa.table({"u": [str(row).rjust(4_000) for row in range(10_000)]}), tmp_path / "t.parquet")
    database = Database(epsilon=9)
    database.add_private("t", tmp_path / "t.parquet", unit="u")
    curator = metered_under(database, t=Ceilings(10_000, cell_bytes=4_000))
    seconds, allowed = curator.measure(lambda db: db["t"].noisy_count(epsilon=1, max_rows=1))
    assert seconds < pace() * schedule.SAFETY * allowed.nanoseconds / 1e9


def grouped(function, rows="t"):
    totals = f"SELECT w, {', '.join(f'{function}({name}) AS {name}' for name in 'abcd')} FROM {rows} GROUP BY w"
    return f"SELECT COUNT(*) FROM ({totals}) WHERE a + b + c + d > 0"


def in_two_parts(db):
    part = db["people"].partition("w", keys=[0, 1, 2], max_parts=2)[0]
    return part.noisy_variance("a", epsilon=1)


@pytest.mark.parametrize(
    "query",
    [
        *map(grouped, ["COUNT", "SUM", "AVG", "STDDEV", "MAX", "MEDIAN"]),
        grouped("MAX", "(SELECT * FROM t ORDER BY a LIMIT 500)"),
        in_two_parts,
    ],
    ids=["count", "sum", "average", "spread", "extreme", "quantile", "over a cut", "parts"],
)
def test_each_pass_that_a_step_makes_over_a_large_table_is_given_time(query, tmp_path, monkeypatch):
    for module in ceilings, source:
        monkeypatch.setattr(module, "LARGE", 999)
    columns = dict.fromkeys("abcd", np.append(np.arange(999.0), np.inf))
    pq.write_table(pa.table({"u": range(1_000), "w": np.arange(1_000) % 3, **columns}), tmp_path / "t.parquet")
    database, name = Database(epsilon=9), "people" if callable(query) else "t"
    database.add_private(name, tmp_path / "t.parquet", **{"unit": "u"} if callable(query) else {"rows_per_unit": 1})
    curator, passes, read = metered_under(database, **{name: Ceilings(1_000)}), [], RowGroups.read
    monkeypatch.setattr(RowGroups, "read", lambda *args: passes.append(None) or read(*args))
    monkeypatch.setattr(steps, "OPEN_FILE", 1e12)  # so that the time allowed counts the passes
    curator.tables_at_most[name] = replace(curator.tables_at_most[name], files=2)
    allowed = curator.measure(query)[1]
    assert 2 < len(passes) <= allowed.nanoseconds / 1e12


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


def test_a_batch_with_another_dictionary_of_half_floats_changes_no_other_row():
    chunks = [pa.DictionaryArray.from_arrays([0], pa.array(np.array([value], np.float16))) for value in (1, 2)]
    engine = LocalEngine()
    engine.open("t", pa.table({"c": pa.chunked_array(chunks)}))
    assert engine.survey("t", "c", lambda own: own.to_pylist()) == [[1, 2]]


def test_the_people_of_a_table_in_files_are_found_before_its_first_query(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 100)
    pq.write_to_dataset(pa.table({"u": [*range(999), 2**61], "p": [0] * 999 + [1]}), tmp_path, partition_cols=["p"])
    database, sought, find = Database(epsilon=9), [], Lookup.find
    database.add_private("t", tmp_path, unit="u")
    curator = metered_under(database, t=Ceilings(1_000, files=2))
    monkeypatch.setattr(Lookup, "find", lambda lookup, keys: sought.append(len(keys)) or find(lookup, keys))
    curator.measure(lambda db: db["t"].where("p = 0").noisy_count(epsilon=1, max_rows=1))
    assert sum(sought) < 999


@pytest.mark.parametrize(
    "rows",
    [
        lambda t, both: t.join(both.select("u", other="s"), on="u", how="left").where("s < other OR s < 'z'"),
        lambda t, both: both.select_many("items", max_rows=1).where("length(s) > items"),
    ],
    ids=["join", "lists"],
)
def test_the_slices_that_one_long_cell_cuts_short_are_given_time(rows, monkeypatch):
    database, shapes = Database(epsilon=9), []
    data = pa.table({"u": range(5_001), "s": ["a"] * 5_000 + ["a" * 2**23], "items": [[1]] * 5_001})
    database.add_private("t", data.take(np.arange(5_000)), unit="u")
    database.add_private("long", data[5_000:], unit="u")
    curator = metered_under(database, t=Ceilings(5_000, 1, cell_bytes=4), long=Ceilings(1, 1, cell_bytes=2**23))
    step = steps.StepModel._step
    monkeypatch.setattr(steps.StepModel, "_step", lambda *args: shapes.append(step(*args)) or shapes[-1])
    curator.measure(lambda db: rows(db["t"], db["t"].concat(db["long"])).noisy_count(epsilon=1, max_rows=1))
    assert max(shape.call for shape in shapes) / units.CALL >= 5_000 * 2**23 / offsets.MAX_BYTES


def test_the_pieces_that_long_inputs_end_are_given_time(monkeypatch):
    for module in pieces, expressions:
        monkeypatch.setattr(module, "WORKING_BYTES", 2**22)
    database, calls, apply = Database(epsilon=9), [], evaluate._apply
    database.add_private("t", {"x": ["a,b"] * 30, "s": [str(row).rjust(2**15) for row in range(30)]}, rows_per_unit=1)
    curator = metered_under(database, t=Ceilings(30, cell_bytes=4, columns={"s": Ceilings(cell_bytes=2**15)}))
    first, then = (
        ", ".join(use.format(f"split(x, '{i}')") for i in range(30)) for use in ("len({})", "list_has({}, 'z')")
    )
    monkeypatch.setattr(evaluate, "_apply", lambda *args: calls.append(None) or apply(*args))
    _, allowed = curator.measure(f"SELECT COUNT(*) FROM t WHERE (greatest({first}) > length(s)) = least({then})")
    assert 1_000 < len(calls) < allowed.nanoseconds / units.CALL


@pytest.mark.parametrize("count", ["COUNT(*)", "COUNT(*) FILTER (k > '5')"], ids=["answer", "keys"])
def test_keys_that_a_larger_cost_selected_are_given_time_when_they_are_reused(count):
    database = Database(epsilon=100, delta=1e-2, reuse=True)
    database.add_private("t", {"k": [str(row // 3).rjust(500) for row in range(3_000)]}, rows_per_unit=1)
    curator = metered_under(database, t=Ceilings(3_000, cell_bytes=500))
    Database._of(curator).sql("SELECT k, COUNT(*) FROM t GROUP BY k", epsilon=50, delta=1e-4)
    copies = f"SELECT k, n, i FROM (SELECT k, {count} AS n FROM t GROUP BY k), generate_series(1, 20) g(i)"
    rows = Database._of(curator).sql(f"{copies} UNION ALL SELECT '', COUNT(*), 1 FROM t WHERE k > ''", epsilon=0.01)
    assert 15_000 < len(rows) < curator.allowed[-1].nanoseconds / (3 * queries.ANSWER_CELL + 10 * 500)


def test_a_part_of_a_trend_is_given_time_for_the_cost_that_a_kept_part_leaves_it(monkeypatch):
    database, costs = Database(epsilon=9, delta=1e-2, reuse=True, periods=Periods("month", "2024-01-01")), []
    database.add_private("t", {"day": [date(2024, 1, 1)], "k": [1]}, time="day", rows_per_unit=1)
    curator, least = metered_under(database, t=Ceilings(1_000)), queries._least_selected
    part = "SELECT month(day), {}, COUNT(*) FROM t WHERE day < DATE '2024-0{}-01' GROUP BY ALL"
    Database._of(curator).sql(part.format("0", 2), epsilon=2)
    monkeypatch.setattr(queries, "_least_selected", lambda cost: costs.append(cost.epsilon) or least(cost))
    curator.work(f"{part.format('0', 3)} UNION ALL {part.format('k', 3)}")
    assert costs.count(1) == 2  # for January's own question, and for the answer that it becomes a part of


def test_the_model_sees_no_private_row():
    texts = [query for query in (*HOSTILE, *map(hostile.generated, range(5))) if isinstance(query, str)]
    assert list(map(metered(ROWS).work, texts)) == list(map(metered(ROWS, 0.01).work, texts))


@pytest.mark.parametrize(
    "rest", ["t JOIN p ON skew = k", "solo JOIN p ON skew = k", "texts, p", "giants a JOIN giants b USING (giant)"]
)
def test_a_join_makes_no_more_pairs_than_the_model_says(rest, monkeypatch):
    made, shapes, pairs, join = [], [], Matches.pairs, work.Model._join
    monkeypatch.setattr(Matches, "pairs", lambda *args: (made.append(len(own[0])) or own for own in pairs(*args)))
    monkeypatch.setattr(work.Model, "_join", lambda *args, **named: shapes.append(join(*args, **named)) or shapes[-1])
    metered(ROWS).measure(f"SELECT COUNT(*) FROM {rest}")
    assert shapes[0].rows * 0.8 < sum(made) <= shapes[0].rows


def joined_to_a_false_stand_in(tables):
    """Only a report's own have one row."""
    stand_in = Values((("key", pa.array([7] * 20)),), parameter="false")
    return count_of(Join(tables["t"], stand_in, (Column("skew"),), (Column("key"),)))


def joined_to_an_answer_whose_keys_repeat(tables):
    keys = (Key("key", Column("skew"), pa.array([7] * 20)),)
    inner = Aggregate(tables["solo"], 1, keys, (("m", Agg("count")),))
    outer = count_of(Join(tables["solo"], answer_of(inner), (Column("skew"),), (Column("key"),)), max_rows=1)
    return Report(answer_of(outer), (inner, outer))


def count_of(join, max_rows=None):
    return Aggregate(Filter(join, Call("gt", (Column("f"), Column("key")))), max_rows, (), (("n", Agg("count")),))


@pytest.mark.parametrize("forged", [joined_to_a_false_stand_in, joined_to_an_answer_whose_keys_repeat])
def test_no_field_of_a_plan_hides_a_joins_pairs_from_the_model(forged, monkeypatch):
    shapes, join = [], work.Model._join
    monkeypatch.setattr(work.Model, "_join", lambda *args, **named: shapes.append(join(*args, **named)) or shapes[-1])
    metered(ROWS).prepare(forged(metered(ROWS).tables()), RequestedBudget(1))
    assert {shape.rows for shape in shapes} == {20 * ROWS}


def test_rows_that_are_joined_to_an_answer_are_priced_for_all_of_its_rows():
    query = "SELECT COUNT(*) FROM solo, (SELECT COUNT(*) AS n FROM t GROUP BY w) WHERE sin(f * n) > 0"
    assert metered(ROWS).work(query).nanoseconds > 5_000 * ROWS * expressions.RATES["sin"][0]


def test_the_nulls_of_left_joins_count_among_the_values_of_their_columns(monkeypatch):
    shapes, blocking = [], steps._blocking
    monkeypatch.setattr(steps, "_blocking", lambda *args: shapes.append(blocking(*args)) or shapes[-1])
    joins = " ".join(f"LEFT JOIN (SELECT 1 AS c{i}) s{i} ON w // {2**i} % 2 = c{i}" for i in range(4))
    metered(ROWS).work(f"SELECT COUNT(*) FROM (SELECT DISTINCT c0, c1, c2, c3 FROM t {joins})")
    assert min(shape.rows for shape in shapes) == 2**4


def for_each_item(query):
    """The nanoseconds that lists take beyond text of the same bytes."""
    lists, text = (metered(ROWS).work(query.format(name)).nanoseconds for name in ("items", "ab"))
    return (lists - text) / (ROWS // 200) / (hostile.CELL_BYTES // 4)


def test_no_filter_makes_a_plan_cheaper():
    slow = "SELECT COUNT(*) FROM (SELECT * FROM texts WHERE {}) JOIN p ON length(aa) = k WHERE reverse(ab || v) > 'a'"
    few, all_ = (metered(ROWS).work(slow.format(f"length(ab) {test}")) for test in ("= -1", ">= 0"))
    assert few == all_


def test_a_pattern_costs_by_its_states_however_it_is_written():
    def cost(pattern):
        return metered(ROWS).work(f"SELECT COUNT(*) FROM texts WHERE regexp_matches(ab, {pattern})").nanoseconds

    assert min(cost("'a[ab]{200}c'"), cost("'a' || repeat('[ab]', 200)")) > 50 * cost("'a.*c'")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT COUNT(*) FROM (SELECT DISTINCT {} FROM texts)",
        "SELECT COUNT(DISTINCT {}) FROM texts",
        "SELECT COUNT(*) FROM (SELECT {0} FROM texts EXCEPT SELECT {0} FROM texts)",
    ],
)
def test_comparing_lists_costs_by_their_items(query):
    assert for_each_item(query) > 250


def test_a_join_pays_for_each_item_of_the_lists_that_it_copies():
    assert for_each_item("SELECT COUNT(*) FROM texts, generate_series(1, 100) g(i) WHERE len({}) > i") > 100 * 20


def test_time_is_allowed_for_the_groups_that_are_selected_by_chance():
    query = "SELECT u, COUNT(*) FROM t GROUP BY 1"
    often, never = (metered(ROWS).work(query, epsilon=1e-9, delta=delta).nanoseconds for delta in (1e-3, 1e-12))
    assert often - never > 1e-3 * ROWS * queries.ANSWER_CELL


def test_every_step_that_can_be_analysed_can_be_timed():
    assert stability._RULES.keys() == steps._STEPS


def test_what_has_no_rule_is_refused_or_priced_high(monkeypatch):
    curator, query = metered(ROWS), "SELECT COUNT(*) FROM t WHERE sqrt(f) > 1"
    usual = curator.work(query)
    monkeypatch.delitem(expressions.RATES, "sqrt")
    assert curator.work(query).nanoseconds > 20 * usual.nanoseconds
    monkeypatch.setattr(steps, "_STEPS", steps._STEPS - {Filter})
    with pytest.raises(QueryError, match="cannot bound the running time of Filter"):
        curator.work(query)
    with pytest.raises(QueryError, match="cannot bound the running time of Query"):
        work.Model({}, None, None)._query(Query(), None)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT kind, COUNT(*), AVG(price), MEDIAN(price) FROM orders WHERE kind LIKE 'a%' GROUP BY 1",
        "SELECT city, SUM(price) FROM orders JOIN customers ON customer = id GROUP BY 1",
        "SELECT AVG(n) FROM (SELECT customer, COUNT(*) AS n FROM orders GROUP BY 1)",
        "SELECT COUNT(DISTINCT kind) FROM orders",
    ],
)
def test_ordinary_queries_are_answered_under_the_default_ceilings(query):
    database = Database(epsilon=1, delta=1e-6)
    database.add_private("customers", {"id": [1], "city": ["a"]}, unit="id", keys={"city": ["a", "b"]})
    orders = {"customer": [1], "kind": ["a"], "price": [1.0]}
    database.add_private("orders", orders, unit=Via("customer", "customers", "id"), keys={"kind": ["a", "b"]})
    catalog = database._curator.catalog
    curator = hostile.Metered(database._curator.ledger, catalog, tables_at_most=table_sizes(catalog, {}))
    assert Schedule().seconds(curator.work(query), 0, 2**34 // 3) <= 64


@pytest.mark.parametrize(
    "stated, words",
    [
        (Ceilings(rows=2), "over 2 rows.*rows = N"),
        (Ceilings(person_rows=1), "a person has over 1 rows.*person_rows = N"),
        (Ceilings(cell_bytes=11), "a cell of 'items' has over 11 bytes.*cell_bytes = N"),
        (Ceilings(columns={"s": Ceilings(cell_bytes=3)}), "a cell of 's' has over 3 bytes"),
        (Ceilings(columns={"s": Ceilings(values=1)}), "'s' has over 1 distinct values.*values = N"),
        (Ceilings(rows=3), "'items' has over 9 bytes in all"),
    ],
)
def test_data_above_a_ceiling_is_refused_with_the_setting_to_raise(stated, words, monkeypatch):
    monkeypatch.setattr(ceilings, "MEAN_BYTES", 3)
    data = pa.table({"id": [1, 1, 2], "s": ["a", "éé", None], "items": [[1, 2, 3], [], None]})
    catalog = PrivateTable(data, epsilon=1, unit="id")._curator.catalog
    exact = Ceilings(3, 2, 12, columns={"s": Ceilings(cell_bytes=4, values=2)})
    assert table_sizes(catalog, {"t": exact})["t"].rows == 3
    with pytest.raises(DataError, match=words):
        table_sizes(catalog, {"t": stated})


@pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")
@pytest.mark.parametrize("strays, words", [(["b" * 66], "over 65 bytes"), (["b", "c", "d"], "over 3 distinct")])
def test_declared_keys_lower_a_columns_default_ceilings(strays, words, monkeypatch):
    monkeypatch.setattr(ceilings, "STRAYS", 2)
    with pytest.raises(DataError, match=words):
        table_sizes(PrivateTable({"s": ["a", *strays]}, epsilon=1, keys={"s": ["a"]})._curator.catalog, {})


@pytest.mark.parametrize(
    "table, words",
    [
        ({"ceilings": {"rows": 0}}, "whole number from 1"),
        ({"ceilings": {"row": 9}}, "Did you mean 'rows'"),
        ({"ceilings": {"person_rows": 9}}, "no setting 'person_rows'"),
        ({"ceilings": {"rows": 9}, "public": True}, "is public"),
    ],
)
def test_a_dataset_file_refuses_ceilings_that_make_no_sense(table, words, tmp_path):
    settings = {"version": 2, "ledger": "l", "budget": {"epsilon": 1}, "tables": {"t": {"file": "t.csv", **table}}}
    with pytest.raises(DataError, match=words):
        parse(settings, tmp_path / "t.toml")


def under_ceilings(ceilings, **options):
    curator = PrivateTable("examples/data/adult-train.parquet", epsilon=1, delta=1e-4, **options)._curator
    return hostile.Metered(curator.ledger, curator.catalog, tables_at_most=table_sizes(curator.catalog, ceilings))


def test_a_rollup_of_two_undeclared_texts_is_answered_under_the_default_ceilings():
    allowed = under_ceilings({}).work("SELECT race, sex, COUNT(*) FROM t GROUP BY ROLLUP (race, sex)", delta=1e-4)
    assert Schedule().seconds(allowed, 0, 2**34 // 3) <= 64


def test_the_yearbook_is_answered_under_the_default_ceilings_and_sooner_under_lower_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["yearbook", str(tmp_path)])
    yearbook, slots = runpy.run_path("examples/yearbook.py"), []
    for stated in Ceilings(), Ceilings(50_000):
        curator = under_ceilings({"t": stated}, keys=yearbook["KEYS"])
        Database._of(curator).explain_batch(yearbook["queries"], epsilon=1, whole=True)
        slots.append(Schedule().seconds(curator.allowed[-1], 0, 2**34 // 3))
    assert slots[1] < slots[0] / 5


@pytest.mark.parametrize("delta", [0.1, 1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("amount", [{"epsilon": 0.01}, {"epsilon": 1}, {"rho": 0.001}, {"rho": 0.5}])
def test_no_size_of_group_gets_more_keys_selected_than_the_model_says(amount, delta):
    selection = threshold_for_rows(cost := Cost.of(delta=delta, **amount), 1)
    sizes = np.arange(1, 3 * selection.threshold)
    law = norm(0, selection.noise.std) if cost.rho else laplace(0, 1 / amount["epsilon"])
    assert max(law.sf(selection.threshold - 0.5 - sizes) / sizes) < 2 * delta + 1 / queries._least_selected(cost)
