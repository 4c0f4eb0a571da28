"""What the plan shows to be too large is refused before the charge."""

import pytest

from pinqpy import PrivateTable, QueryError, agg, col


@pytest.fixture
def table():
    keys = {"a": range(3000), "b": range(1000), "long": [letter * 4000 for letter in "xy"]}
    table = PrivateTable({"a": [1], "b": [2], "long": ["x" * 4000]}, epsilon=1, keys=keys, bounds={"a": (0, 9)})
    yield table
    assert table.budget.history() == []


@pytest.mark.parametrize("aggregate", [lambda i: agg.count(col("a") > i), lambda i: agg.quantile("a", i / 100)])
def test_three_million_groups_of_a_hundred_aggregates_are_refused(table, aggregate):
    with pytest.raises(QueryError, match="306,000,000 cells"):
        table.group_by("a", "b").noisy_aggregate({f"n{i}": aggregate(i) for i in range(100)}, epsilon=1)


def test_the_cells_of_all_of_a_querys_aggregates_add_up(table):
    parts = (f"SELECT a, b, COUNT(*) AS n FROM t WHERE a > {i} GROUP BY a, b" for i in range(6))
    with pytest.raises(QueryError, match="54,000,000 cells"):
        table.sql(" UNION ALL ".join(parts), epsilon=1)


def test_the_text_of_keys_counts(table):
    with pytest.raises(QueryError, match="774,000,000 cells"):
        table.group_by("a", "b", "long").noisy_top(1, epsilon=1)


def test_too_many_candidates_are_refused(table, monkeypatch):
    monkeypatch.setattr("pinqpy.plan.queries.MAX_SCORES", 3)
    with pytest.raises(QueryError, match="number of candidates"):
        table.noisy_select(range(4), lambda i: col("a") > i, epsilon=1)
