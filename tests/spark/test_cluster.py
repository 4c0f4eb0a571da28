"""What only a cluster can do to a query: settings, retries, losses, failures and rows that do not stand still."""

import datetime as dt
import pickle
import runpy
import shutil
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.harness import peak_bytes
from harness.spark import MARKS, mirrored
from pinqpy import Database, DataError, DataWarning, PrivateTable, QueryError, Via, agg, col
from pinqpy.engine.slices import Slice
from pinqpy.expressions.tree import Column
from pinqpy.learn import DecisionTree
from pinqpy.plan.tables import Truncation
from pinqpy.plan.totals import FIXED_POINT, Groups, KeyCounts, Tally, WeightedCount
from pinqpy.publish import release_histogram

pytestmark = MARKS

ONE = {"epsilon": 1}
RICH = {"epsilon": 1e6, "delta": 0.5}


@pytest.fixture(scope="module")
def rows():
    """Person 7000 has a fifth of them."""
    random = np.random.default_rng(0)
    people = np.where(random.random(3000) < 0.2, 0, random.integers(300, size=3000)) + 7000
    return pa.table({"u": people, "k": random.choice(list("abc"), 3000), "x": random.normal(50, 9, 3000)})


@pytest.fixture(scope="module")
def people(frame_of, rows):
    """Its totals are checked against the local engine's."""
    with mirrored(frame_of):
        return PrivateTable(rows, unit="u", bounds={"x": (0, 100)}, keys={"k": list("abc")}, **RICH)


@pytest.fixture(scope="module")
def plain(frame_of, rows):
    return PrivateTable(frame_of(rows), **RICH)


@pytest.fixture
def around(spark, monkeypatch):
    """Puts `wrapper(work, batches, public)` in the place of each task's work."""
    from pinqpy.engine.spark.cluster import Frame

    def install(wrapper, run=Frame.map):
        monkeypatch.setattr(Frame, "map", lambda frame, work, *rest: run(frame, lambda *a: wrapper(work, *a), *rest))

    return install


def chain_of(error):
    while error:
        yield error
        error = error.__cause__ or error.__context__


def test_quantiles_trees_and_histograms_have_the_local_totals(people, noise_off):
    assert 49 < people.noisy_median("x", epsilon=100) < 51
    tree = DecisionTree(epsilon=1, max_depth=1, max_rows=9).fit(people.with_columns(y=col("x") > 50), "y", ["x"])
    assert list(tree.predict({"x": [30.0, 70.0]})) == [False, True]
    histogram = release_histogram(people, {"x": range(0, 101, 50)}, max_rows=1000, **ONE)
    assert histogram.count(x=(0, 100)) == pytest.approx(3000)
    assert release_histogram(people, {"k": ["a", "b"]}, **ONE).count() == pytest.approx(2000, rel=0.3)


def test_totals_pass_64_bits_when_they_are_merged(plain):
    with plain._curator.catalog.engine.execution() as execution:
        (total,) = execution.totals(Tally(plain._plan, Groups(), (WeightedCount(None, 2**52),)))
    assert total.tolist() == [3000 * 2**52]


def test_a_retried_task_changes_nothing(people, around):
    def fail_at_first(work, *args):
        from pyspark import TaskContext

        yield from work(*args)
        if not TaskContext.get().attemptNumber():
            raise OSError

    around(fail_at_first)
    people.limit_rows(2).distinct("x").noisy_sum("x", **ONE)  # the local engine checks it


def test_a_failure_shows_no_data(plain, around, spark):
    def quote_a_row(work, *args):
        raise ValueError("ann" + " has 7000")

    with pytest.raises(DataError, match="cannot be opened") as opening:
        PrivateTable(spark.range(1).selectExpr("CAST(raise_error(concat('ann has ', id + 7000)) AS int) AS x"), **ONE)
    around(quote_a_row)
    with pytest.raises(QueryError, match=r"charge of .* stands") as asking:
        plain.noisy_count(**ONE)
    for error in (*chain_of(opening.value), *chain_of(asking.value)):
        assert "ann has 7000" not in repr(error) + "".join(traceback.format_exception(error))


def test_what_spark_is_told_of_a_failure_shows_no_data(spark, monkeypatch):
    from pinqpy.engine.spark import wire, worker

    monkeypatch.setattr("pinqpy.engine.slices.THREADS", 2)
    monkeypatch.setattr(worker, "_task", lambda: type("Task", (), {"cpus": int}))
    with pytest.raises(RuntimeError) as failure:
        list(worker.run(wire.dumps(lambda *_: int("ann")), {}, []))
    assert list(map(str, chain_of(failure.value))) == ["A task of pinqpy failed with ValueError."]


def test_the_driver_gets_no_key_that_was_not_selected(people, plain, monkeypatch, seeded):
    from pinqpy.engine.spark.cluster import Frame

    seen, answers = [], Frame.answers
    monkeypatch.setattr(Frame, "answers", lambda frame: seen.append(answers(frame)) or seen[-1])
    assert plain.group_by("u").noisy_keys(epsilon=0.2, delta=1e-9)["u"].to_pylist() == [7000]
    spreads, picked, all_rows = seen  # the last tells how much of the data the keys cover
    assert sum(len(totals) for totals, _ in spreads.values()) < 50 < sum(n.sum() for _, n in spreads.values())
    assert [key.to_pylist() for keys in picked.values() for key in keys] == [[7000]]
    people.noisy_count(max_rows=3, **ONE)
    for total in all_rows, *seen[3:]:
        assert len(total) == 1 and len(pickle.dumps(total)) < 400


def test_rows_that_do_not_stand_still_are_frozen(spark, tmp_path, noise_off):
    (tmp_path / "t").mkdir()
    pq.write_table(pa.table({"id": range(2000)}), tmp_path / "t/0.parquet")
    coins = spark.read.parquet(str(tmp_path / "t")).selectExpr("id", "reflect('java.lang.Math', 'random') < '0.5' AS k")
    parts = PrivateTable(coins, **RICH).partition("k", [False, True])
    shutil.rmtree(tmp_path / "t")
    assert sum(part.noisy_sum("id", (0, 2000), **ONE) for part in parts.values()) == sum(range(2000))


def test_a_lost_or_different_copy_fails_closed(spark, monkeypatch):
    table = PrivateTable(spark.range(0, 10, 1, 1), epsilon=10)
    catalog = table._curator.catalog.engine
    frozen = catalog.tables["t"]
    catalog.tables["t"] = replace(frozen, snapshot=replace(frozen.snapshot, seals=frozenset([0])))
    with pytest.raises(QueryError, match="two copies"):
        table.noisy_count(**ONE)
    catalog.tables["t"] = frozen
    frozen.snapshot.blocks.unpersist(True)
    with pytest.raises(QueryError, match="lost its copy"):
        table.noisy_count(**ONE)
    assert table.budget.spent.epsilon == 1
    monkeypatch.setattr(catalog, "check", lambda names: None)  # as when it is lost during the query
    with pytest.raises(QueryError, match="is lost"):
        table.noisy_count(**ONE)


def test_a_seal_tells_rows_apart_and_not_their_order(spark, monkeypatch):
    from pinqpy.engine.spark import worker

    def seal(*batches):
        *_, last = worker.ingest([pa.string()], 5, [pa.record_batch([list(text)], ["c"]) for text in batches], {})
        return last.seal

    monkeypatch.setattr(worker, "_task", lambda: type("Task", (), {"partitionId": int}))
    assert seal("ab", "c") == seal("c", "ba") not in (seal("abd"), seal("abcc"), seal("ab"))


def test_the_sessions_settings_change_nothing(spark, noise_off):
    odd = spark.newSession()
    for name, value in {
        "session.timeZone": "GMT+13",
        "ansi.enabled": "true",
        "caseSensitive": "false",
        "execution.arrow.maxRecordsPerBatch": "1",
        "execution.arrow.useLargeVarTypes": "true",
    }.items():
        odd.conf.set(f"spark.sql.{name}", value)
    instant = dt.datetime(2020, 1, 1, 23, 30)
    columns = {
        "a.b": ("timestamp_seconds(1577921400)", instant),
        "A.B": ("TIMESTAMP_NTZ '2020-01-01 23:30:00'", instant),
        "`": ("DATE '0001-01-01'", dt.date(1, 1, 1)),
        " é ": ("1.25BD", 1.25),
        "rows": ("CAST(-3 AS tinyint)", -3),
        "span": ("INTERVAL 1 DAY", dt.timedelta(1)),
        "bytes": ("X'00FF'", b"\0\xff"),
        "nan": ("float('nan')", None),
        "text": ("'é'", "é"),
    }
    frame = odd.range(0, 2, 1, 1).selectExpr(*(sql for sql, _ in columns.values()), "array('a')", "map(1, 2)")
    frame = frame.toDF(*columns, "list", "map").selectExpr("*", "named_struct('x', 1) AS struct")
    with pytest.warns(DataWarning, match="'(map|struct)' is left out"):
        table = PrivateTable(frame, **RICH)
    assert table.schema.names == [*columns, "list"]
    found = table.select_many("list", max_rows=1).group_by(*columns, "list").noisy_count(**ONE).to_arrow().to_pylist()
    assert found == [{name: value for name, (_, value) in columns.items()} | {"list": "a", "count": 2}]


def test_opening_complains(spark, frame_of, noise_off):
    shop = Database(**RICH)
    shop.add_public("sizes", frame_of({"o": [1, 2], "size": [10, 20]}, 1))
    with pytest.warns(DataWarning, match=r"outside its declared keys, such as \[2\]"):
        shop.add_private("orders", frame_of({"o": [1, 2, 2], "c": ["a", "b", "c"]}, 1), unit="c", keys={"o": [1]})
    for message, data, unit in [
        ("no person in 1 rows", frame_of({"c": ["a", None]}, 1), "c"),
        ("not unique", frame_of({"o": [1]}, 1), Via("o", "orders", "o")),
        ("two people", frame_of({"c": [1.0, 2.0, 3.0, 4.1]}), "c"),
        ("Cast it", frame_of({"c": [1]}, 1), "c"),
        ("all Spark DataFrames", {"c": ["a"]}, "c"),
        ("Two columns", spark.range(1).selectExpr("id", "id"), None),
        ("streaming", spark.readStream.format("rate").load(), None),
    ]:
        with pytest.raises(DataError, match=message):
            shop.add_private("more", data, unit=unit)
    empty = shop.add_private("more", frame_of({"o": [1], "c": ["a"]}).where("o > 1"), unit="c")
    both = shop["orders"].concat(empty).join(shop["sizes"], "o")
    assert both.noisy_sum("size", max_rows=1, **ONE) == 50


def test_a_plan_deeper_than_python_recurses_runs(plain, noise_off):
    value, table = col("u"), plain.distinct("u")
    for _ in range(1100):
        value = value + 1
        table = table.with_columns(u=col("u") - 1)
    assert table.where(value == 7000).noisy_count(**ONE) == 1


def test_a_giant_does_not_have_to_fit_in_memory(spark, monkeypatch):
    from pinqpy.engine.slices import PERSON
    from pinqpy.engine.spark.partition import Input, Setting, execution_on, scan_of
    from pinqpy.engine.spark.wire import Piece, pack

    monkeypatch.setattr("pinqpy.engine.slices.THREADS", 1)
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 2**14)
    for module in "dealing", "partition":
        monkeypatch.setattr(f"pinqpy.engine.spark.{module}.PIECE_BYTES", 2**18)
    schema, size = pa.schema({"x": pa.int64(), PERSON: pa.int64()}), 2**14
    scan, setting = scan_of("t", schema), Setting(1, [Input("t", schema, schema.names)], set(), room=2**21)
    pieces = (Piece([pack(pa.array(np.arange(size) + i * size)), pack(pa.repeat(7, size))], size) for i in range(256))

    def aggregate():
        partition = execution_on(setting, pieces, {})
        assert len(partition.table(Truncation(scan, 3))) == 3
        assert partition.totals(Tally(scan, Groups(), (WeightedCount(None, FIXED_POINT),), max_rows=4))[0].tolist() == [
            4 * FIXED_POINT
        ]
        assert (
            partition.key_counts(KeyCounts(scan, (Column("x"),), max_keys=4)).totals.tolist() == [FIXED_POINT // 2] * 4
        )

    assert peak_bytes(aggregate) < 256 * size * 16 / 4


def test_rows_on_disk_give_the_same_totals(people, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.spark.catalog.ROOM", 0)
    people.group_by("k").noisy_aggregate(s=agg.sum("x"), max_rows=5, **ONE)  # the local engine checks it


def test_the_example(spark, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/spark.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Female" in printed and "college" in printed


def test_a_dictionary_does_not_hide_how_much_text_is_dealt(spark, monkeypatch):
    """Or the rows that are gathered at once, here or in the next stage, could outgrow Arrow's offsets."""
    from pinqpy.engine.spark import dealing, wire

    monkeypatch.setattr(dealing, "PIECE_BYTES", 20_000)
    rows = Slice({"s": pa.array(["x" * 5000] * 20).dictionary_encode()}, 20)
    pieces = [piece for piece in dealing.deal([rows] * 3, [], ["s"], [0], 1) if piece.rows]
    assert sum(piece.rows for piece in pieces) == 60
    assert all(wire.unpack(piece.parts[0]).type == pa.string() and piece.rows <= 6 for piece in pieces)


def test_a_value_longer_than_a_row_of_spark_is_stored_copied_shuffled_and_answered(frame_of, noise_off):
    from pinqpy.engine.spark.catalog import fetched
    from pinqpy.engine.spark.wire import ROW_BYTES

    long = "ab" * (ROW_BYTES // 2 + 1)
    table = PrivateTable(frame_of({"n": [1, 2, 3], "s": ["a", long, "a"]}), **RICH)
    assert [one.snapshot.rows for one in table._curator.catalog.engine.tables.values()] == [3]
    copies = table.select("s", copy="s").distinct()
    assert copies.where(f"s = copy AND strlen(s) = {len(long)}").noisy_count(**ONE) == 1
    assert fetched(frame_of({"s": [long]}))["s"].to_pylist() == [long]
