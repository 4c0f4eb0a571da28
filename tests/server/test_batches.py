"""A batch crosses the wire, has a release time, and is kept in the history."""

import pytest

from pinqpy.server.schedule import Schedule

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
