"""A query reads its rows no more often than the model allows, also when a person is in its last two slices."""

from functools import cache

import pytest

from harness import hostile
from pinqpy import PrivateTable, QueryError, col
from pinqpy.engine import execution, shares, slices
from pinqpy.engine.operators import joins, keys, memory, windows
from pinqpy.expressions import evaluate
from pinqpy.expressions.types import matching
from pinqpy.learn import DecisionTree
from pinqpy.plan import limits
from pinqpy.publish import synthesize
from pinqpy.server.schedule import Schedule
from pinqpy.server.work import Work, expressions, steps
from pinqpy.server.work.shapes import Shape

ROWS, PRICE = 4_000, 1e12


@cache
def metered(rows):
    """Its copy is in two slices, whichever test asks first."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slices, "SLICE_ROWS", rows // 2)
        return hostile.metered(rows)


def several(aggregate):
    return ", ".join(aggregate.replace("#", str(i)) for i in range(1, 7))


@pytest.fixture
def failing_late(monkeypatch):
    by_person = shares.by_person

    def fail(stream, work):
        for task in stream:
            by_person([task], work)

    monkeypatch.setattr(slices, "SLICE_ROWS", ROWS // 2)
    for module in execution, shares, keys:
        monkeypatch.setattr(module, "by_person", fail)


@pytest.fixture
def priced(monkeypatch):
    """The rows of each call of `tanh`, whose price is then all that counts."""
    rows, run = [], evaluate._run

    def counted(bound, columns, masks):
        rows.extend(len(columns["f"]) for term in bound.steps if term.function and term.name == "tanh")
        return run(bound, columns, masks)

    monkeypatch.setattr(evaluate, "_run", counted)
    monkeypatch.setitem(expressions.RATES, "tanh", (PRICE, 0))
    monkeypatch.setattr(memory, "ROOM", 0)  # as if the rows were too long to keep
    return rows


@pytest.mark.parametrize("table, max_rows", [("t", None), ("giants", None), ("giants", 100)])
@pytest.mark.parametrize("by", ["", "skew,"])
@pytest.mark.parametrize(
    "value, where", [("u", "tanh(f) + u > 0"), ("(tanh(f) + u)", "u > 0")], ids=["filter", "value"]
)
@pytest.mark.parametrize(
    "aggregates",
    [
        several("SUM({0} + #)"),
        several("COUNT({0} + #)"),
        several("SUM(LEAST(GREATEST({0}, 0), #))") + ", SUM({0})",
        "VAR_SAMP({0}), COUNT(*)",
        "CORR({0}, f)",
        "MEDIAN({0}), COUNT(DISTINCT {0})",
    ],
    ids=["unbounded", "counts", "mixed", "variance", "pair", "others"],
)
def test_a_function_is_priced_for_every_pass(table, max_rows, by, value, where, aggregates, failing_late, priced):
    query = f"SELECT {by} {aggregates.format(value)} FROM {table} WHERE {where} {'GROUP BY 1' * bool(by)}"
    _, allowed = metered(ROWS).measure(lambda db: db.sql(query, epsilon=20, max_rows=max_rows))
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


@pytest.mark.parametrize("table", ["t", "giants"])
@pytest.mark.parametrize("keys", ["w", "f > 3", "w, skew"])
def test_keys_with_no_aggregate_are_priced_for_every_pass(table, keys, failing_late, priced):
    _, allowed = metered(ROWS).measure(f"SELECT DISTINCT {keys} FROM {table} WHERE tanh(f) + u > 0")
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


def test_a_synthesizer_is_priced_for_every_pass_over_people(failing_late, priced):
    def query(db):
        columns = {f"c{i}": col("skew") * 1.5 + i for i in range(12)}
        synthesize(db["solo"].where("tanh(f) + u > 0").with_columns(**columns), list(columns), epsilon=50)

    _, allowed = metered(ROWS).measure(query)
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


@pytest.mark.parametrize("keys", [several("CAST(u < 0 AS INT) * skew + #"), "w"], ids=["selected", "public"])
@pytest.mark.parametrize("table, max_rows", [("t", None), ("giants", 100)])
def test_a_batch_is_priced_for_testing_a_filter_in_every_pass(table, max_rows, keys, priced):
    sums = several("SUM(LEAST(GREATEST(f, 0), #))")
    queries = {
        "slow": f"SELECT {keys}, COUNT(*) FROM {table} WHERE tanh(f) + u > 0 GROUP BY ALL",
        "sums": f"SELECT {keys}, {sums} FROM {table} WHERE u > 5 GROUP BY ALL",
    }
    _, allowed = metered(ROWS).measure(lambda db: db.batch(queries, epsilon=200, max_rows=max_rows))
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


def test_a_batch_tries_its_keys_on_no_more_values_than_are_priced_however_many_sums_it_has(priced):
    """A cube of selected keys for each sum would try each pair of keys on 40,000 integers."""
    rows = "(SELECT CAST(u < 0 AS INT) * skew AS f FROM t)"
    sums = ", ".join(f"SUM(f + {i})" for i in range(12))
    queries = {"by": f"SELECT {several('tanh(f + #)')}, {sums} FROM {rows} GROUP BY ALL"}
    queries["all"] = f"SELECT {sums} FROM {rows}"
    _, allowed = metered(ROWS).measure(lambda db: db.batch(queries, epsilon=200))
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


def test_a_filter_is_read_once_a_round_where_its_rows_are_too_long_to_keep(priced):
    _, allowed = metered(ROWS).measure(f"SELECT {several('SUM(u + #)')} FROM t WHERE tanh(f) + u > 0")
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


@pytest.mark.parametrize(
    "join",
    [
        "JOIN (SELECT i AS a, i + # AS b FROM generate_series(0, 4999) g(i)) p# ON w = p#.a AND w + # = p#.b",
        "JOIN (SELECT giant, u AS u# FROM giants WHERE giant >= #) p# ON rows.giant = p#.giant AND u <= u# AND u >= u#",
    ],
    ids=["thinned", "crowded"],
)
def test_a_join_is_priced_for_every_pass_over_the_joins_before_it(join, priced, monkeypatch):
    for module in limits, steps:
        monkeypatch.setattr(module, "MAX_MATCHES", 99)
    monkeypatch.setattr(joins, "_SMALL", ROWS // 2)
    chain = " ".join(join.replace("#", str(i)) for i in range(1, 5))
    query = f"SELECT COUNT(*) FROM (SELECT * FROM giants WHERE tanh(f) + u > 0) rows {chain}"
    _, allowed = hostile.metered(ROWS).measure(lambda db: db.sql(query, epsilon=1, max_rows=1))
    assert ROWS <= sum(priced) <= allowed.nanoseconds / PRICE


def test_a_step_on_people_is_priced_for_starting_again(failing_late, monkeypatch):
    rows, windowed, sorting = [], windows._windowed, Shape.sorting
    monkeypatch.setattr(windows, "_windowed", lambda *args: rows.append(len(args[-1])) or windowed(*args))
    monkeypatch.setattr(Shape, "sorting", lambda shape, keys: sorting(shape, keys) + Work(PRICE * shape.rows))
    lags = "SELECT LAG(f) OVER (PARTITION BY giant ORDER BY u) AS g FROM giants"
    _, allowed = metered(ROWS).measure(f"SELECT COUNT(*) FROM ({lags}) WHERE g > 1")
    assert ROWS < sum(rows) <= allowed.nanoseconds / PRICE


@pytest.mark.parametrize(
    "ask",
    [
        lambda table: synthesize(table, epsilon=1),
        lambda table: DecisionTree(epsilon=1, max_depth=2).fit(table, "b", ["k"]),
        lambda table: table.batch({by: f"SELECT {by}, COUNT(*) FROM t GROUP BY 1" for by in "kb"}, epsilon=1),
    ],
    ids=["synthesizer", "tree", "batch"],
)
def test_listed_keys_are_hashed_no_more_often_for_more_slices(ask, monkeypatch):
    listed, words, hashed = [f"key {i}" for i in range(999)], matching._words, []
    monkeypatch.setattr(matching, "_words", lambda values, salt: hashed.append(len(values)) or words(values, salt))
    monkeypatch.setattr(slices, "SLICE_ROWS", 50)
    monkeypatch.setattr(slices, "THREADS", 1)

    def times(rows):
        keys = {"k": listed, "b": [False, True]}
        table = PrivateTable({"k": listed[:rows], "b": [True] * rows}, epsilon=1, keys=keys)
        hashed.clear()
        ask(table)
        return hashed.count(len(listed))

    assert 0 < times(900) <= times(50)


def test_selected_keys_are_hashed_no_more_often_for_more_impossible_combinations(monkeypatch):
    found, words, hashed = [f"key {i}" for i in range(99)], matching._words, []
    monkeypatch.setattr(matching, "_words", lambda values, salt: hashed.append(len(values)) or words(values, salt))

    def times(rules):
        table = PrivateTable({"k": found * 5, "b": [False] * 495}, epsilon=1e4, delta=1e-3)
        hashed.clear()
        synthesize(table, impossible=[{"k": found[i : i + 9], "b": True} for i in range(rules)], epsilon=1e4)
        return hashed.count(len(found))

    assert 0 < times(20) <= times(1)


def test_a_query_needs_room_to_spare():
    with pytest.raises(QueryError, match="GiB"):
        Schedule().seconds(Work(held=2**30), 0, 3 * 2**29)
