"""A batch crosses the wire, has a release time, and is kept in the history."""

from itertools import product

import pytest

from harness import hostile
from pinqpy import Database, QueryError
from pinqpy.io.dataset import Ceilings
from pinqpy.server.schedule import Schedule
from pinqpy.strategy.division import Division
from tests.served import Unscheduled

QUERIES = {
    "all": "SELECT COUNT(*) AS n FROM t",
    "k": "SELECT k, COUNT(*) AS n, AVG(x) AS mean FROM t GROUP BY 1 ORDER BY 1",
    "low": "SELECT COUNT(*) AS n FROM t WHERE x < 10",
    "median": "SELECT median(x) AS x FROM t",
}


def test_a_batch_works_through_a_server(curator, serve):
    database = serve(curator).connect("ana")
    assert database.explain_batch(QUERIES, epsilon=9).seconds
    tables = database.batch(QUERIES, epsilon=9, weights={"k": 2}, whole=True)
    assert sum(tables["k"]["n"].to_pylist()) == tables["all"]["n"][0].as_py() == pytest.approx(100, abs=12)
    [past] = database.budget.history()
    assert database.budget.tables(past)["k"].intervals() == tables["k"].intervals()
    assert "rows by k" in tables.methods


def test_a_batchs_slot_covers_more_than_any_one_of_its_tables(curator, serve):
    database = serve(curator, Schedule()).connect("ana")
    alone = max(database.explain_sql(query, epsilon=1).seconds for query in QUERIES.values())
    assert database.explain_batch(QUERIES, epsilon=1).seconds > alone


def diagonal(keys):
    """Its rows have few of the combinations of its columns' keys."""
    database = Database(epsilon=1e4, delta=1e-3)
    database.add_private("t", {name: list(range(keys)) * 20 for name in "abc"}, rows_per_unit=1)
    return database


def crossing(columns):
    return {"all": "SELECT COUNT(*) FROM t", "crossed": f"SELECT {columns} FROM t GROUP BY ALL"}


def test_on_a_server_each_table_selects_its_own_keys(serve):
    queries = crossing("a, b, c, COUNT(*)")
    assert len(diagonal(10).batch(queries, epsilon=100)["crossed"]) == 10**3
    table = serve(diagonal(10)._curator).connect().batch(queries, epsilon=100)["crossed"]
    assert len(table) == 10
    assert any("it selects keys of its own" in note for note in table.notes)


def test_on_a_server_tables_agree_once_their_keys_are_listed(serve):
    rows = "(SELECT * FROM t WHERE a IN (0, 1, 2))"
    queries = {"all": f"SELECT COUNT(*) AS n FROM {rows}", "by": f"SELECT a, COUNT(*) AS n FROM {rows} GROUP BY a"}
    tables = serve(diagonal(3)._curator).connect().batch(queries, epsilon=1)
    assert sum(tables["by"]["n"].to_pylist()) == pytest.approx(tables["all"]["n"][0].as_py())


def test_the_model_has_no_price_for_a_batch_that_plans_again(monkeypatch):
    monkeypatch.setattr(hostile.Metered, "plans_again", True)
    metered = hostile.under(diagonal(3)._curator, {"t": Ceilings(100)})
    with pytest.raises(QueryError, match="cannot bound the running time of Batch"):
        Database._of(metered).explain_batch(crossing("a, COUNT(*)"), epsilon=1)


def test_a_table_that_selected_keys_would_take_past_the_limit_on_cells_selects_its_own():
    tables = diagonal(70).batch(crossing("a || repeat('a', 4000), b || repeat('b', 4000), c, COUNT(*)"), epsilon=100)
    assert len(tables["crossed"]) == 70


def test_the_checker_times_what_a_reader_explains_for_a_batchs_methods(curator, serve, monkeypatch):
    explained, alone = [], Division.alone
    monkeypatch.setattr(Division, "alone", lambda *args: explained.append(1) or alone(*args))
    monkeypatch.setattr(Unscheduled, "seconds", lambda *_: 60 + len(explained))
    assert serve(curator).connect().explain_batch(QUERIES, epsilon=1).seconds == 61


def test_a_cubes_tables_do_not_each_repeat_a_long_name():
    queries = {"long": f"SELECT a = 0 AS {'n' * 10_000}, COUNT(*) FROM t GROUP BY 1"}
    for name, key in product("bc", range(3)):
        queries[f"{name}{key}"] = f"SELECT a = 0, {name} = {key}, COUNT(*) FROM t GROUP BY ALL"
    assert diagonal(3).batch(queries, epsilon=1).methods.count("n" * 10_000) <= 1
