"""The ceilings, and the model of time and memory that rests on them."""

import runpy
import sys
import tracemalloc
from datetime import date
from functools import cache, partialmethod, reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import laplace, norm

from benchmarks.harness import peak_bytes
from harness import hostile
from pinqpy import Database, DataError, Periods, PrivateTable, QueryError, Via, expr
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.engine import offsets, plain
from pinqpy.engine.operators.matches import Matches
from pinqpy.engine.streams import Streams
from pinqpy.expressions import evaluate, pieces
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Literal
from pinqpy.io.dataset import Ceilings, parse
from pinqpy.learn import DecisionTree
from pinqpy.learn.job import TreeJob
from pinqpy.mechanisms.partition_selection import threshold_for_rows
from pinqpy.mechanisms.trees import growth
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate, Key, Query
from pinqpy.plan.report import Report, answer_of
from pinqpy.plan.tables import Filter, Join
from pinqpy.plan.values import Values
from pinqpy.privacy import stability
from pinqpy.privacy.cost import Cost
from pinqpy.publish import release_histogram
from pinqpy.publish.job import HistogramJob
from pinqpy.server import ceilings, work
from pinqpy.server.ceilings import Size, table_sizes
from pinqpy.server.schedule import Schedule
from pinqpy.server.work import expressions, queries, steps, units

ROWS = 40_000
metered = cache(hostile.metered)
HOSTILE = [query for queries in hostile.QUERIES.values() for query in queries]


def test_each_slice_that_an_unread_column_could_end_is_given_time():
    def allowed(*texts):
        curator = PrivateTable({"x": [1.0]} | {name: ["a"] for name in texts}, epsilon=1)._curator
        metered = hostile.under(curator, {"t": Ceilings(1000, cell_bytes=2**20)})
        return metered.work(f"SELECT COUNT(*) FROM t WHERE {' + '.join(f'sin(x + {i})' for i in range(50))} > 0")

    for fewer, more in pairwise([allowed(), allowed("s"), allowed("s", "z")]):
        assert more.nanoseconds - fewer.nanoseconds > 100 * units.CALL * 2 * 1000 * 2**20 / plain.BYTES


def metered_under(database, **ceilings):
    return hostile.under(database._curator, ceilings)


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


def test_each_text_key_of_listed_groups_is_given_time_in_each_short_slice():
    def allowed(count, cell_bytes):
        table = PrivateTable({"s": ["a"], "long": ["a"]}, epsilon=9)
        ceilings = Ceilings(10_000, cell_bytes=4, columns={"long": Ceilings(cell_bytes=cell_bytes)})
        names = [f"k{i}" for i in range(count)]

        def ask(database):
            rows = database["t"].with_columns(dict.fromkeys(names, "s"))
            return rows.group_by(*names, keys=[("a",) * count, ("b",) * count]).noisy_count(epsilon=1)

        return hostile.under(table._curator, {"t": ceilings}).measure(ask)[1].nanoseconds

    for_ten_keys = [allowed(12, size) - allowed(2, size) for size in (4, 2**20)]
    slices = 10_000 * 2**20 / plain.BYTES
    assert for_ten_keys[1] - for_ten_keys[0] > 10 * slices * 8 * units.CALL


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
    monkeypatch.setattr(Streams, "is_served", False)  # so that later rounds make no pairs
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


def row_time(function, *args, length=1_000):
    """What each further row is allowed, where `s` is text of that length. Other arguments are constants."""
    call = Call(function, tuple(arg if isinstance(arg, Column) else Literal(arg) for arg in args))
    schema = Schema((Field("s", pa.string()), Field("b", pa.bool_())))

    def allowed(rows):
        return expressions.work_of(call, schema, rows, 1, {"s": Size(length, length * rows), "b": Size()})[0]

    return (allowed(2_000).nanoseconds - allowed(1_000).nanoseconds) / 1_000


def test_a_kernel_costs_as_much_under_another_name():
    s = Column("s")
    assert row_time("add", s, s, length=0) == row_time("concat_strict", s, s, length=0)
    assert row_time("like_escape", s, "aa!%", "!") >= row_time("contains", s, "aa") - 20 > 5 * row_time("like", s, "a%")


def test_a_large_pattern_takes_time_on_empty_text():
    large, small = (row_time("regexp_extract", Column("s"), f"(a?){{{count}}}", length=0) for count in (400, 1))
    assert large > 20 * small


def test_each_branch_of_a_case_pays_to_copy_the_longest():
    def for_bytes(branches):
        args = *[Column("b"), None] * branches, Column("s")
        return row_time("case", *args) - row_time("case", *args, length=0)

    assert for_bytes(100) > 10 * for_bytes(1)


def twenty_times(step):
    def query(db):
        rows = db["t"].select("w", s=expr("repeat(name, 5)"))
        return reduce(lambda own, i: step(db, own, i), range(20), rows).where("length(s) > w").noisy_count(epsilon=1)

    return query


@pytest.mark.parametrize(
    "query",
    [
        twenty_times(lambda db, t, i: t.with_columns(s=expr("reverse(s)")).where(f"s > '{i}' OR s < '9'")),
        twenty_times(lambda db, t, i: t.with_columns(z=expr("split('a' || w, 'x')")).select_many("z", max_rows=1)),
        f"SELECT COUNT(*) FROM t WHERE coalesce({', '.join(f'f + {i}' for i in range(100))}) > 0",
        "SELECT SUM(length(name) + f + u) FROM ({})".format(
            " UNION ALL ".join(
                f"SELECT name, f, u FROM t JOIN (SELECT v FROM p) ON (w + {i}) % 1100 = v" for i in range(30)
            )
        ),
    ],
    ids=["projections", "lists", "numbers", "joins"],
)
def test_memory_is_allowed_for_all_that_is_alive_at_once(query, monkeypatch):
    curator, in_use, apply = metered(ROWS), [], evaluate._apply
    monkeypatch.setattr(evaluate, "_apply", lambda *args: in_use.append(pa.total_allocated_bytes()) or apply(*args))
    _, allowed = curator.measure(query)
    assert max(in_use) - in_use[0] < allowed.bytes


def partition(axes, size, epsilon):
    def query(db):
        rows = db["solo"].select(**{f"c{i}": expr(f"u // {13**i} % {size}") for i in range(axes)})
        bins = {f"c{i}": range(size + 1) for i in range(axes)}
        release_histogram(rows, bins, method="partition", epsilon=epsilon, max_rows=1)

    return query


@pytest.mark.parametrize(
    "query",
    [
        partition(16, 13, epsilon=1),
        partition(1, 10**12, epsilon=30),
        lambda db: release_histogram(db["t"], {"u": set(range(0, 10**12, 2 * 10**6))}, method="filter", epsilon=1),
        lambda db: DecisionTree(1e-12, max_depth=2, criterion="entropy", splitter="counts").fit(
            db["solo"], "label", ["w"]
        ),
    ],
    ids=["axes", "boxes", "keys", "wide noise"],
)
def test_memory_is_allowed_for_the_arrays_of_histograms_and_trees(query, monkeypatch):
    peaks = []

    def traced(job, run, *args):
        tracemalloc.start()
        try:
            return run(job, *args)
        finally:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    for job in HistogramJob, TreeJob:
        monkeypatch.setattr(job, "run", partialmethod(traced, job.run))
    _, allowed = metered(ROWS // 4).measure(query)
    assert peaks[0] < allowed.bytes


def test_each_node_of_a_tree_is_given_time(monkeypatch):
    choices, choose = [], growth.choose
    monkeypatch.setattr(growth, "choose", lambda *args: choices.append(None) or choose(*args))
    tree = DecisionTree(epsilon=1, max_depth=10)
    _, allowed = metered(ROWS).measure(lambda db: tree.fit(db["t"].select("label", b=expr("f > 50")), "label", ["b"]))
    assert 1_000 < len(choices) < allowed.nanoseconds / (2 * units.CALL)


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
    curator = metered_under(database)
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
    return hostile.under(curator, ceilings)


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


def test_a_long_name_is_priced_for_each_row_of_an_answer_and_for_each_step():
    table = PrivateTable({"k": [1]}, keys={"k": range(1000)}, epsilon=1)
    metered = hostile.under(table._curator, {"t": Ceilings(1000)})

    def added(query):
        short, long = (metered.work(query.replace("NAME", "n" * size)) for size in (1, 10_001))
        return (long.nanoseconds - short.nanoseconds) / 10_000

    for query in "COUNT(*) AS NAME", "COUNT(*) + 1 AS NAME":
        assert added(f"SELECT k, {query} FROM t GROUP BY k") > 5 * 1000
    rows = reduce(lambda rows, _: f"(SELECT * FROM {rows} ORDER BY 1 LIMIT 9)", range(5), "(SELECT k AS NAME FROM t)")
    assert added(f"SELECT COUNT(*) FROM {rows}") > 10 * 5
    rows = "(SELECT k AS NAME, k + 1 AS j FROM t)"
    rows = reduce(lambda rows, i: f"(SELECT DISTINCT * FROM {rows} WHERE j > {i})", range(11), rows)
    assert added(f"SELECT COUNT(*) FROM {rows}") > 20 * 22


def test_long_keys_are_given_time_to_be_stored_if_they_can_be_distinct():
    def nanoseconds(values):
        (db := Database(epsilon=9, delta=1e-5)).add_private("t", {"s": ["a"]}, rows_per_unit=1)
        ceilings = Ceilings(1_000, cell_bytes=30_000, columns={"s": Ceilings(values=values)})
        return hostile.under(db._curator, {"t": ceilings}).work("SELECT s, COUNT(*) FROM t GROUP BY 1").nanoseconds

    assert nanoseconds(1_000) - nanoseconds(100) > 3 * 900 * 30_000


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a reader's memory.")
def test_long_texts_are_repeated_in_the_memory_that_is_allowed():
    curator = hostile.long_celled("text", 300)
    assert [curator.fits(query, 2**25) for query in hostile.REPEATING] == [True] * 3


@pytest.mark.parametrize("query", hostile.REPEATING)
def test_each_copy_of_a_long_list_is_given_time_and_room_for_its_positions(query, monkeypatch):
    database, copied = Database(epsilon=9), 1_000 * 20 * hostile.LONG_CELL
    database.add_private("t", {"z": [0], "s": [[1]], "few": [[1]]}, rows_per_unit=1)
    database.add_public("p", {"k": [0] * 20, "v": range(20)})
    curator = metered_under(database, t=Ceilings(1_000, cell_bytes=hostile.LONG_CELL))
    allowed = curator.measure(query)[1]
    assert allowed.bytes > (8 + 12) * copied / 4  # an item, and its position in a buffer that has just doubled
    monkeypatch.setattr(steps.Shape, "repeating", lambda _: work.Work())
    assert allowed.nanoseconds - curator.measure(query)[1].nanoseconds > copied


def test_each_step_that_copies_lists_is_given_eight_bytes_for_a_number():
    database, items = Database(epsilon=9), 1_000 * hostile.LONG_CELL / 4
    database.add_private("t", {"s": [[1]], "few": [[1]]}, rows_per_unit=1)
    ceilings = Ceilings(1_000, cell_bytes=hostile.LONG_CELL, columns={"few": Ceilings(cell_bytes=4)})
    curator = metered_under(database, t=ceilings)

    def allowed(copies):
        def query(db):
            rows = db["t"]
            for _ in range(copies):
                rows = rows.with_columns(one=expr("few")).select_many("one", max_rows=1)
            rows.where("length(s) > one").noisy_count(epsilon=1)

        return curator.measure(query)[1].bytes

    assert allowed(13) - allowed(3) >= 10 * 8 * items


@pytest.mark.parametrize(
    "joined",
    [
        "few WHERE EXISTS (SELECT 1 FROM {} b WHERE few.u = b.u AND b.s < few.x)",
        "few LEFT JOIN {} b USING (u) WHERE s < x OR x IS NULL",
        "{} b LEFT JOIN p ON u = k WHERE k < length(s) OR k IS NULL",
    ],
    ids=["semi", "right is held", "left is held"],
)
def test_joins_are_given_room_for_both_copies_of_the_side_that_they_hold(joined):
    database, cell = Database(epsilon=9), 2**14
    database.add_private("t", {"u": range(100), "s": ["a" * cell] * 100}, unit="u")
    database.add_private("few", {"u": [0], "x": ["b"]}, unit="u")
    database.add_public("p", {"k": range(5_000)})
    curator = metered_under(database, t=Ceilings(100, 1, cell_bytes=cell), few=Ceilings(1, 1, cell_bytes=4))
    sides = (f"(SELECT * FROM (FROM t UNION ALL FROM t) WHERE u <> {person})" for person in range(8))
    rows = " UNION ALL ".join(f"SELECT u FROM {joined.format(side)}" for side in sides)
    query = f"SELECT COUNT(*) FROM ({rows})"
    peak = peak_bytes(lambda: Database._of(curator).sql(query, epsilon=1, max_rows=1))
    assert 8 * 200 * cell < peak < 1.2 * curator.allowed[-1].bytes


def test_a_chain_of_joins_is_given_room_for_the_keys_that_wait_at_each():
    database, cell, joins = Database(epsilon=9), 2**14, range(12)
    database.add_private("t", {"s": ["a" * cell] * 200}, rows_per_unit=1)
    database.add_public("p", {"k": ["a"], "v": [0]})
    curator = metered_under(database, t=Ceilings(200, cell_bytes=cell))
    chain = " ".join(f"LEFT JOIN p p{n} ON p{n}.k = substr(s, {2 + n}) AND p{n}.k = substr(s, {50 + n})" for n in joins)
    query = f"SELECT COUNT(*) FROM t {chain} WHERE length(s) > {' + '.join(f'coalesce(p{n}.v, 0)' for n in joins)}"
    peak = peak_bytes(lambda: Database._of(curator).sql(query, epsilon=1))
    assert 12 * 200 * cell < peak < curator.allowed[-1].bytes


def test_a_chain_of_joins_is_given_room_for_the_canonical_floats_that_wait_at_each():
    database, rows, names, joins = Database(epsilon=9), 10_000, [f"k{n}" for n in range(20)], range(12)
    database.add_private("t", {"x": np.full(rows, -0.0)}, rows_per_unit=1)
    database.add_public("p", dict.fromkeys([*names, "v"], np.ones(1)))
    curator = metered_under(database, t=Ceilings(rows))
    chain = " ".join(f"LEFT JOIN p p{n} ON " + " AND ".join(f"p{n}.{name} = x" for name in names) for n in joins)
    query = f"SELECT COUNT(*) FROM t {chain} WHERE {' + '.join(f'coalesce(p{n}.v, 0)' for n in joins)} = 0"
    peak = peak_bytes(lambda: Database._of(curator).sql(query, epsilon=1))
    assert 12 * 20 * 8 * rows < peak < curator.allowed[-1].bytes
