"""Queries in which a constant folds otherwise than a column that holds it, through the public API."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.rows import rows_of
from pinqpy import Database, PrivateTable, QueryError, col, expr
from pinqpy.expressions.schema import Schema

pytestmark = pytest.mark.usefixtures("noise_off")

NOTHING = col("k") + None


@pytest.mark.parametrize("top", [50, 2_000_000])
def test_one_high_earner_decides_about_no_other_row_of_a_file(tmp_path, top):
    query = (
        "SELECT COUNT(*) AS n FROM (SELECT pay, coalesce(pay + NULL, 0.06) AS c FROM t) "
        "WHERE pay >= CASE WHEN c + 0.01 = 0.07 THEN 1000000 ELSE -1 END"
    )
    pq.write_table(table := pa.table({"pay": [*range(20_000), top]}), path := tmp_path / "t.parquet")
    for source in path, table:
        people = PrivateTable(source, epsilon=9)
        assert [people.sql(query, epsilon=1).to_arrow()["n"][0].as_py() for _ in range(2)] == [20_001] * 2


def folded(database):
    side = database.add_public("p", {"k": [1] * 5000 + [2], "id": range(5001)}).distinct()
    return side.with_columns(c=NOTHING.fill_null(0.06)).where("c + 0.01 <> 0.07 OR k = 2")


def two_widths(database):
    single = database.add_public("single", {"k": [1] * 5000, "x": pa.array([0.1] * 5000, pa.float32())})
    return single.concat(database.add_public("double", {"k": [2], "x": [0.2]})).where("x > 0.1")


def added_by_one_person(side):
    counts = []
    for keys in [2], [2, 1]:
        database = Database(epsilon=9)
        joined = database.add_private("t", {"k": keys}).join(side(database), on="k")
        joined = joined.with_columns(hi=NOTHING.fill_null(0)).where("clip(k, 1, hi) >= 0")
        counts.append(joined.noisy_count(epsilon=1))
    return counts[1] - counts[0], joined.stability


@pytest.mark.parametrize("side", [folded, two_widths])
def test_a_join_pays_for_the_public_rows_that_it_matches(side):
    assert added_by_one_person(side) == (5000, 5000)


def test_a_false_count_gives_no_more_matches(monkeypatch):
    monkeypatch.setattr("pinqpy.optimize.Joins.counted", lambda _, join: replace(join, matches=1))
    assert added_by_one_person(folded) == (0, 1)


def _beside_a_column_that_a_filter_leaves_null(zeros):
    x = [0] * zeros + [1] * 500
    table = PrivateTable({"x": x, "c": [2] * len(x), "h": pa.array([0.1] * len(x), pa.float32())}, epsilon=9)
    other = table.where(col("x") < 0).distinct().with_columns(h=1 / (col("c") - 2))
    return table.concat(other).where(col("c") == 2)


def test_a_moved_filter_does_not_give_a_cut_two_orders():
    rows = map(_beside_a_column_that_a_filter_leaves_null, (100, 101))
    tops = [own.take(100, expr("CASE WHEN h = 0.1 THEN -x ELSE x END")) for own in rows]
    without, with_one = map(rows_of, tops)
    assert without == rows_of(tops[0], optimised=False)
    assert (without - with_one).total() + (with_one - without).total() <= tops[0].stability


def test_a_moved_filter_does_not_change_how_constants_meet_a_column():
    rows = _beside_a_column_that_a_filter_leaves_null(1).select(v=col("h") == 0.1)
    assert rows_of(rows) == rows_of(rows, optimised=False)


@pytest.mark.parametrize("mark", ["single", "padding"])
def test_no_description_changes_what_a_column_means(mark):
    table = PrivateTable({"x": [0.1]}, epsilon=1)
    other = Schema((replace(table.schema["x"], **{mark: True}),))
    with pytest.raises(PermissionError, match="columns"):
        table.distinct()._plan.described(other)
    with pytest.raises(QueryError, match="another table"):
        table._curator.catalog.verify([replace(table._plan, columns=other)])
