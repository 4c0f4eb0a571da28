"""The tests of the API, of SQL and of privacy loss, with every total worked out on Spark and checked locally."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import generated
from harness.spark import MARKS, mirrored, rehearse
from pinqpy import Database, PrivateTable, agg
from pinqpy.expressions.tree import Column
from pinqpy.plan.totals import KeyCounts
from tests.api import test_answers, test_people
from tests.curator import test_replay
from tests.sql import shop, test_meaning, test_placement

pytestmark = MARKS

QUERIES = test_meaning.QUERIES + test_meaning.OF_PEOPLE + test_meaning.ORDERED
SHAPES = ("FULL OUTER", "OFFSET 3", "AS top", "INTERSECT SELECT b", "lines, customers", "extract(year")
SOME = [query for query in QUERIES if any(map(query.__contains__, SHAPES))]

RECORDS = [
    {
        "u": i * i % 7 % 5,
        "k": [0, 0, 1, 2, None][i % 5],
        "s": ["a", "a", "b", "", None, "a", "b"][i % 7],
        "x": generated.FLOATS[i % 14],
        "n": generated.INTS[i % 10],
        "items": [None, [], [0, 1, None], [2, 2, 2, 1]][i % 4],
    }
    for i in [*range(30), 3, 3, 3, 5, 5]
]


@pytest.fixture
def both(frame_of):
    with mirrored(frame_of):
        yield


@pytest.fixture(scope="module")
def shops(frame_of):
    with mirrored(frame_of, widths=(2, 1, 2)):
        return shop.open_rows(), shop.open_people()


@pytest.fixture(scope="module")
def rehearsed_shops(shops):
    return [rehearse(database) for database in shops]


@pytest.fixture(scope="module")
def hostile(frame_of):
    with mirrored(frame_of, widths=(1, 3, 2)):
        return [rehearse(generated.open_database(RECORDS, {"epsilon": 1e9, "delta": 0.5}, unit)) for unit in (0, 1)]


@pytest.fixture(scope="module")
def duck():
    with shop.open_duckdb(shop.tables()) as connection:
        yield connection


@pytest.mark.parametrize("query", SOME)
def test_sql_on_the_cluster(shops, duck, noise_off, query):
    test_meaning.test_the_answer_is_duckdbs(*shops, duck, noise_off, query)


@pytest.mark.parametrize("query", QUERIES)
def test_sql_stage_by_stage(rehearsed_shops, duck, noise_off, query):
    test_meaning.test_the_answer_is_duckdbs(*rehearsed_shops, duck, noise_off, query)


@pytest.mark.parametrize("query", test_placement.QUERIES)
def test_reports_stage_by_stage(rehearsed_shops, duck, noise_off, query):
    test_placement.test_without_noise_the_answer_is_duckdbs(*rehearsed_shops, duck, noise_off, query)


@pytest.mark.parametrize("unit, people", [(False, False), (True, False), (True, True)], ids=["rows", "cut", "people"])
@settings(max_examples=generated.EXAMPLES // 8)
@given(data=st.data())
def test_generated_plans_have_the_same_rows_and_totals(hostile, seeded, data, unit, people):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pinqpy.engine.spark.catalog.ROOM", data.draw(st.sampled_from([0, 2**20])))
        patch.setattr("pinqpy.engine.spark.execution.FAN_IN", 2)
        patch.setattr("pinqpy.plan.limits.MAX_MATCHES", 3)
        database = Database(epsilon=1e9, delta=0.5)  # the same tables, with nothing spent
        database._curator = replace(database._curator, catalog=hostile[unit]._curator.catalog)
        table = data.draw(generated.plans(people))(database)
        with table._curator.catalog.engine.execution() as execution:
            rows = table.limit_rows(10**6) if people else table
            execution.key_counts(KeyCounts(rows._plan, tuple(map(Column, generated.COLUMNS))))
        data.draw(generated.questions(people, "delta"))(table)


@pytest.mark.parametrize(
    "test",
    [
        test_answers.test_large_integers_neither_wrap_nor_round,
        test_answers.test_zero_has_one_key,
        lambda noise_off: test_people.test_units_of_each_type(str, noise_off),
    ],
    ids=["large integers", "zeros", "text units"],
)
def test_the_api(both, noise_off, test):
    test(noise_off)


def test_the_worst_neighbour_takes_the_whole_cost(both, seeded):
    test_replay.test_a_person_with_common_keys_takes_the_whole_cost_of_selecting_them("epsilon", 4, 4)


def test_a_group_whose_rows_lie_apart_is_one_row(both, noise_off):
    table = PrivateTable({"k": [0, 1, 2] * 20, "x": range(60)}, epsilon=1)
    assert table._curator.catalog.engine.spark.width(["t"]) == 2
    assert table.group_by("k").aggregate(most=agg.max("x")).noisy_sum("most", (0, 99), epsilon=1) == 57 + 58 + 59


@pytest.mark.parametrize("how", ["inner", "right"], ids=["broadcast", "shuffled"])
def test_a_false_count_gives_no_more_matches(both, noise_off, monkeypatch, how):
    monkeypatch.setattr("pinqpy.optimize.Joins.counted", lambda _, join: replace(join, matches=1))
    database = Database(epsilon=9)
    rows, labels = database.add_private("t", {"k": [1, 2], "x": [5, 6]}), database.add_public("p", {"k": [1, 1, 2]})
    assert rows.join(labels, on="k", how=how).where("x > 0").noisy_count(epsilon=1) == 1
