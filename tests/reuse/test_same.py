"""When an answer is given again, and when it is not."""

import pickle
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pinqpy import Database, DataError, PrivateTable, QueryError, agg, col, public
from pinqpy.curator import versions
from pinqpy.learn import DecisionTree
from pinqpy.publish import release_histogram, synthesize
from tests.pages import ROOT

BY_SHOP = "SELECT shop, COUNT(*) AS n, SUM(age) AS years FROM t WHERE age > 30 AND town IN ('x', 'y') GROUP BY shop"


def test_without_reuse_each_query_pays(opened):
    t = opened(reuse=False)["t"]
    assert [t.noisy_count(epsilon=1).cost.epsilon for _ in range(2)] == [1, 1]


def test_an_answer_is_free_at_the_same_cost_or_less_and_says_when_it_was_given(opened):
    t, start = opened()["t"], datetime.now(UTC)
    first = t.noisy_average("price", epsilon=1)
    assert (first.cost.epsilon, first.given) == (1, None)
    for epsilon in 1, 0.5:
        again = t.noisy_average("price", epsilon=epsilon)
        assert (again, again.interval(0.999), again.cost.epsilon) == (first, first.interval(0.999), 0)
        assert start <= again.given <= datetime.now(UTC)
        assert f"{again.given:%Y-%m-%d %H:%M} UTC, about version '1'" in again.notes[-1]
    assert (t.budget.spent.epsilon, len(t.budget.history())) == (1, 1)


@pytest.mark.parametrize(
    "ask",
    [
        lambda t: t.sql(
            "SELECT sum(years) AS years, shop, count(*) AS n FROM (SELECT shop, age AS years, town FROM t) "
            "WHERE town IN ('y', 'x') AND 30 < years GROUP BY 2 ORDER BY 2",
            epsilon=1,
        ),
        lambda t: (
            t.where(col("town").is_in(["x", "y"]))
            .where(col("age") > 30)
            .group_by("shop")
            .noisy_aggregate(years=agg.sum("age", (31, 100)), n=agg.count(), epsilon=1)
        ),
        lambda t: t.sql(f"SELECT *, years / n AS mean FROM ({BY_SHOP})", epsilon=1),
    ],
)
def test_the_spelling_does_not_matter(opened, ask):
    t = opened()["t"]
    first, again = t.sql(BY_SHOP, epsilon=1), ask(t)
    assert again.cost.epsilon == 0
    assert again.to_arrow().select(first.columns) == first.to_arrow()


@pytest.mark.parametrize(
    "tests",
    [
        ("age BETWEEN 2 AND 50", "age > 1 AND 51 > age"),
        ("town = 'x'", "town IN ('x')"),
        ("age = 1 OR age = 2 OR price > 9", "age = 2 OR (price > 9 OR age = 1)"),
    ],
)
def test_a_filter_may_be_written_in_other_ways(opened, tests):
    db = opened()
    assert [db.sql(f"SELECT COUNT(*) FROM t WHERE {test}", epsilon=1).cost.epsilon for test in tests] == [1, 0]


@pytest.mark.parametrize("other", ["town", col("age") > 50])
@pytest.mark.parametrize("step", [1, -1])
def test_keys_may_come_in_any_order_and_the_rows_follow_it(opened, noise_off, other, step):
    def ask(t, *keys):
        return t.with_columns(other=other).group_by(*keys).noisy_sum("age", epsilon=1)

    t, plain = opened()["t"], opened(reuse=False)["t"]
    for keys, cost in zip([("shop", "other"), ("other", "shop")][::step], (1, 0), strict=True):
        answer = ask(t, *keys)
        assert (answer.cost.epsilon, answer.intervals()) == (cost, ask(plain, *keys).intervals())


def test_a_join_may_be_written_from_either_side(opened):
    db = opened(unit="who")
    db.add_public("p", {"store": ["a", "b"], "size": [1, 2]})
    db.sql("SELECT SUM(size) FROM t JOIN p ON shop = store WHERE age > 3", epsilon=1)
    assert db.sql("SELECT SUM(size) FROM p, t WHERE store = shop AND age > 3", epsilon=1).cost.epsilon == 0


DIFFERENT = [
    *(
        f"SELECT COUNT(*) FROM t WHERE {test}"
        for test in (
            *("age > 30", "age < 30", "age >= 30", "age > 31", "who > 30", "age - who > 0", "who - age > 0"),
            *("town IN ('x', 'y')", "town IN ('x', 'z')", "town LIKE 'x%'", "town LIKE 'y%'", "NOT age > 40"),
            *("age <= 30", "price < 30", "price <= 29", "age IN (30)", "age IN (31)", "age NOT IN (30)"),
            *("age NOT IN (30, NULL)", "age > 9 OR (who > 9 AND price > 9)", "age > 9 OR who > 9 OR price > 9"),
            *("age > 30 AND who > 30", "age > 30 OR who > 30", "round(price, 1) > 20", "round(price, -1) > 20"),
        )
    ),
    *(
        f"SELECT {own} FROM t"
        for own in ("COUNT(*)", "SUM(age)", "AVG(age)", "SUM(least(age, 9))", "COUNT(DISTINCT age)")
    ),
    *(f"SELECT COUNT(*) FROM (SELECT DISTINCT {own} FROM t)" for own in ("who", "age", "who, age")),
    *(f"SELECT COUNT(*) FROM (SELECT who FROM t GROUP BY 1 HAVING {own}(age) > 50)" for own in ("min", "max")),
    *(f"SELECT COUNT(*) FROM t {own} JOIN p ON shop = store" for own in ("", "LEFT", "ANTI")),
    *(f"SELECT SUM(age) FROM (SELECT age FROM t ORDER BY age {own} LIMIT 9)" for own in ("", "DESC")),
    *(f"SELECT SUM({own}.size) FROM t, p, p AS q WHERE shop = p.store AND p.size = q.size + 1" for own in "pq"),
    "SELECT COUNT(*) FROM (SELECT age AS who FROM t) WHERE who > 32",
    "SELECT COUNT(*) FROM t WHERE who > 32",
    "SELECT COUNT(*) FROM (SELECT age FROM t UNION ALL SELECT age FROM t)",
    "SELECT COUNT(*) FROM t WHERE age > (SELECT AVG(who) FROM t)",
]


def test_no_question_gets_the_answer_to_another(opened):
    db = opened()
    db.add_public("p", {"store": ["a", "b"], "size": [1, 2]})
    first = {query: db.sql(query, epsilon=1) for query in DIFFERENT}
    assert [query for query, answer in first.items() if answer.cost.epsilon != 1] == []
    for query, answer in first.items():
        again = db.sql(query, epsilon=1)
        assert (again.cost.epsilon, again.to_arrow()) == (0, answer.to_arrow())


def test_other_bounds_or_keys_make_another_question(opened):
    t = opened(unit="who")["t"]
    options = [{"max_rows": 2}, {"max_rows": 3}, {"max_rows": 2, "bounds": (0, 50)}, {"max_total": 70}, {}]
    answers = [t.noisy_sum("age", epsilon=1, **own) for own in options]
    answers += [t.group_by("shop", keys=keys).noisy_count(epsilon=1) for keys in (["a"], ["b"], ["a", "b"])]
    assert [answer.cost.epsilon for answer in answers] == [1] * 8


def test_a_report_pays_only_for_its_new_aggregates(opened):
    db = opened()
    young = db.sql("SELECT COUNT(*) AS n FROM t WHERE age < 9", epsilon=0.5)
    both = db.sql("SELECT COUNT(*) AS n FROM t WHERE age < 9 UNION ALL SELECT COUNT(*) FROM t", epsilon=1)
    assert (both.cost.epsilon, both.given, both["n"][0]) == (0.5, None, young["n"][0])


@pytest.mark.parametrize(
    "ask",
    [
        lambda t: t.group_by("shop").noisy_top(2, epsilon=1),
        lambda t: t.group_by("town").noisy_keys(epsilon=1),
        lambda t: t.noisy_bounds("price", epsilon=1),
        lambda t: t.noisy_quantiles("price", [0.1, 0.5], epsilon=1),
        lambda t: t.sql("SELECT corr(age, price) AS r, stddev(price) AS s FROM t", epsilon=1),
        lambda t: t.batch({"all": "SELECT COUNT(*) AS n FROM t", "shops": BY_SHOP}, epsilon=1),
        lambda t: release_histogram(t, {"age": range(0, 101, 10)}, epsilon=1),
        lambda t: synthesize(t.select("age", "shop"), epsilon=1),
        lambda t: DecisionTree(epsilon=1).fit(t, "shop", ["age"]),
    ],
)
def test_every_kind_of_query_is_reused_after_a_restart(opened, ask):
    ask(opened()["t"])
    ask(t := opened()["t"])
    assert t.budget.spent.epsilon == 1


def test_a_reused_batch_still_states_what_it_cost(opened):
    tables = [opened().batch({"all": "SELECT COUNT(*) AS n FROM t"}, epsilon=2) for _ in range(2)][1]
    assert tables.cost.epsilon == 0
    assert "These tables together have differential privacy with ε = 2." in tables.methods


def test_an_allocation_pays_for_its_own_answers(opened):
    t = opened()["t"]
    t.noisy_count(epsilon=5)
    capped = t.allocate(epsilon=1)
    assert [capped.noisy_count(epsilon=1).cost.epsilon for _ in range(2)] == [1, 0]


def test_a_public_table_is_known_by_its_rows(opened):
    t = opened()["t"]
    sizes = [[1, 2], [1, 2], [2, 1]]
    joined = [t.join(public({"shop": ["a", "b"], "size": own}), on="shop") for own in sizes]
    assert [own.noisy_sum("size", epsilon=1).cost.epsilon for own in joined] == [1, 0, 1]


def test_explain_says_when_a_query_would_be_free(opened):
    db = opened()
    assert "free" not in repr(db.explain_sql(BY_SHOP, epsilon=1))
    db.sql(BY_SHOP, epsilon=1)
    assert db.explain_sql(BY_SHOP, epsilon=1).cost.epsilon == 0
    assert "This would be free." in repr(db.explain_sql(BY_SHOP, epsilon=1))
    assert db.explain_sql(BY_SHOP, epsilon=2).cost.epsilon == 2


def test_explain_gives_a_free_query_the_margins_of_the_answer_that_it_would_get(opened):
    t, asked = opened()["t"], {"n": agg.count(), "mean": agg.average("age")}
    by_shop = t.group_by("shop")
    kept = by_shop.noisy_aggregate(**asked, epsilon=10).intervals()
    free = by_shop.explain(**asked, epsilon=0.1)
    widest = {name: max(kept[f"{name}_high"].to_numpy() - kept[f"{name}_low"].to_numpy()) / 2 for name in asked}
    assert {margin.name: margin.size for margin in free.margins} == pytest.approx(widest)
    assert [step.cost.epsilon for step in free.steps] == [0]


def test_a_spent_budget_still_gives_its_answers(opened):
    first = opened(epsilon=1)["t"].noisy_count(epsilon=1)
    assert opened()["t"].noisy_count(epsilon=1) == first


def test_answers_last_as_long_as_their_version_or_else_their_opening(opened):
    def cost(table):
        return table.noisy_count(epsilon=1).cost.epsilon

    assert [cost(opened(data_version=version)["t"]) for version in ("1", "1", "2", None, None)] == [1, 0, 1, 1, 1]
    t = opened(data_version=None)["t"]
    assert [cost(t), cost(t), cost(pickle.loads(pickle.dumps(t)))] == [1, 0, 1]


def test_a_budget_in_memory_reuses_too():
    t = PrivateTable({"x": [1, 2, 3]}, epsilon=1, reuse=True)
    assert t.noisy_count(epsilon=1) == t.noisy_count(epsilon=1)


def swapped(sales):
    ages = sales["age"].to_pylist()
    return sales.set_column(3, "age", pa.array([ages[1], ages[0], *ages[2:]]))


@pytest.mark.parametrize("change", [lambda sales: sales[1:], swapped])
def test_opening_stops_if_the_rows_changed_under_a_version_with_answers(opened, sales, change):
    opened(change(sales))  # nothing has been asked of these
    opened()["t"].noisy_count(epsilon=1)
    with pytest.raises(DataError, match=r"rows of 't' have changed .* data_version '1'.* State a new data_version"):
        opened(change(sales))
    assert opened(change(sales), data_version="2")["t"].noisy_count(epsilon=1).cost.epsilon == 1


def test_opening_stops_if_an_earlier_one_has_since_kept_answers_about_other_rows(opened, sales):
    earlier, _ = opened(), opened(sales[1:])
    earlier["t"].noisy_count(epsilon=1)
    with pytest.raises(DataError, match="while an earlier opening was still in use"):
        opened(sales[1:])
    assert opened(sales[1:], data_version="2")["t"].noisy_count(epsilon=1).cost.epsilon == 1


def test_a_table_with_no_column_in_common_is_not_taken_for_the_same(opened):
    ledger = opened()._curator.ledger.store.path
    PrivateTable({"a": [1, 2]}, ledger=ledger, reuse=True, data_version="1").noisy_count(epsilon=1)
    with pytest.raises(DataError, match="have changed"):
        PrivateTable({"b": [1, 2, 3]}, ledger=ledger, reuse=True, data_version="1")


def test_another_order_of_rows_or_a_new_column_is_no_change(opened, sales):
    opened()["t"].noisy_count(epsilon=1)
    for same in sales.sort_by("price"), sales.append_column("more", sales["age"]), sales.drop_columns("town"):
        assert opened(same)["t"].noisy_count(epsilon=1).cost.epsilon == 0


def test_files_are_read_for_their_checksum_only_when_they_have_been_touched(opened, sales, tmp_path, monkeypatch):
    pq.write_table(sales, file := tmp_path / "sales.parquet")
    opened(file)["t"].noisy_count(epsilon=1)
    with monkeypatch.context() as patch:
        patch.delattr(versions, "_checksums")
        opened(file)
    pq.write_table(sales, file)
    assert opened(file)["t"].noisy_count(epsilon=1).cost.epsilon == 0
    pq.write_table(swapped(sales), file)
    with pytest.raises(DataError, match="have changed"):
        opened(file)


def test_a_damaged_answer_is_asked_again(opened, tmp_path):
    opened()["t"].noisy_count(epsilon=1)
    with closing(sqlite3.connect(tmp_path / "sales.ledger")) as db, db:
        db.execute("UPDATE reusable SET content = CAST(replace(content, 'Count', 'Total') AS BLOB)")
    assert opened()["t"].noisy_count(epsilon=1).cost.epsilon == 1


def test_a_lookup_does_not_grow_with_the_history():
    t = PrivateTable({"x": [1, 2, 3]}, epsilon=1000, reuse=True)

    def steps():
        counted, db = [], t._curator.ledger.store.db
        db.set_progress_handler(lambda: counted.append(1), 1)
        t.noisy_count(within=100)
        t.explain(n=agg.count(), within=1e-3)
        db.set_progress_handler(None, 1)
        return len(counted)

    t.noisy_count(epsilon=1)
    few = steps()
    for x in range(200):
        t.where(col("x") > x).noisy_count(epsilon=1)
    assert steps() <= few * 1.1


def test_a_ledger_of_the_first_release_takes_reuse(tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/version-1", tmp_path / "old")
    file = folder / "drafted-csv.toml"
    before = len(Database.open(file).budget.history())
    file.write_text('reuse = true\ndata_version = "1"\n' + file.read_text(encoding="utf-8"), encoding="utf-8")
    for _ in range(2):
        [table] = Database.open(file).tables.values()
        table.noisy_count(epsilon=0.01)
    assert len(table.budget.history()) == before + 1


@pytest.mark.parametrize("terms", [{"reuse": "yes"}, {"data_version": 1}, {"closed_after": -1}, {"closed_after": 0.5}])
def test_bad_terms_are_named(terms):
    with pytest.raises(QueryError, match=next(iter(terms))):
        Database(epsilon=1, **terms)
