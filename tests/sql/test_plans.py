"""SQL makes the plans that Python makes, and its options and parameters reach them."""

import logging
from datetime import date

import pytest

from pinqpy import QueryError, agg, col, expr, when
from pinqpy.curator.local import LocalCurator
from pinqpy.sql.scalar import parse_expression
from tests.sql.shop import assert_same, rows_of


@pytest.fixture
def asked(monkeypatch):
    """The queries that reach the curator."""
    queries, answer = [], LocalCurator.answer
    monkeypatch.setattr(
        LocalCurator, "answer", lambda gate, query, *more: queries.append(query) or answer(gate, query, *more)
    )
    return queries


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("SELECT COUNT(*) AS count FROM t", lambda db: db["t"].noisy_count(epsilon=1)),
        (
            "SELECT CITY, COUNT(*) n, AVG(x) m FROM t WHERE a >= -2 AND b BETWEEN 1 AND 3 AND flag GROUP BY 1",
            lambda db: (
                db["t"]
                .where((col("a") >= -2) & col("b").between(1, 3) & col("flag"))
                .group_by("city")
                .noisy_aggregate(n=agg.count(), m=agg.average("x"), epsilon=1)
            ),
        ),
        (
            "SELECT flag, city, median(a) m, SUM(x) FILTER (WHERE b IN (1, 2)) s FROM t GROUP BY city, flag",
            lambda db: (
                db["t"]
                .group_by("flag", "city")
                .noisy_aggregate(m=agg.median("a"), s=agg.sum("x").where(col("b").is_in([1, 2])), epsilon=1)
            ),
        ),
        (
            "SELECT SUM(CASE WHEN day < DATE '2020-06-01' THEN 1 ELSE 0 END) AS sum FROM t",
            lambda db: db["t"].noisy_sum(when(col("day") < date(2020, 6, 1)).then(1).otherwise(0), epsilon=1),
        ),
        ("SELECT DISTINCT b FROM t", lambda db: db["t"].group_by("b").noisy_keys(epsilon=1)),
        (
            "SELECT AVG(n) AS average FROM (SELECT b, COUNT(*) AS n FROM t GROUP BY b)",
            lambda db: db["t"].group_by("b").aggregate(n=agg.count()).noisy_average("n", epsilon=1),
        ),
    ],
)
def test_the_same_question_is_the_same_plan(db, asked, text, python):
    db.sql(text, epsilon=1)
    python(db)
    assert asked[0] == asked[1]


def test_options_make_the_same_plan(people, asked):
    people.sql("SELECT SUM(total) AS sum FROM orders", epsilon=1, max_rows=3, bounds={"TOTAL": (0, 20)})
    people["orders"].noisy_sum("total", bounds=(0, 20), epsilon=1, max_rows=3)
    people.sql("SELECT COUNT(*) AS count FROM limit_rows(orders, 2)", epsilon=1)
    people["orders"].limit_rows(2).noisy_count(epsilon=1)
    assert (asked[0], asked[2]) == (asked[1], asked[3])


def test_bounds_follow_a_column_through_an_expression(db, asked):
    db.sql("SELECT SUM(2 * b + 1) FROM t", epsilon=1, bounds={"t.b": (0, 4)})
    assert asked[0].aggregates[0][1].bounds == (1, 9)


def test_max_matches_caps_a_join_of_rows(db, duck, noise_off):
    query = "SELECT COUNT(*) FROM t JOIN u USING (id)"
    assert_same(rows_of(db.sql(query, epsilon=1, max_matches=(1, 9)).to_arrow()), duck.sql(query).fetchall())
    once = duck.sql("SELECT COUNT(DISTINCT id) FROM t JOIN u USING (id)").fetchall()
    assert_same(rows_of(db.sql(query, epsilon=1, max_matches=1).to_arrow()), once)


@pytest.mark.parametrize(
    ("query", "params"),
    [
        ("SELECT COUNT(*) * ? FROM t WHERE a > ? AND city <> ? LIMIT ?", [2, 1, "Oslo", 1]),
        ("SELECT COUNT(*) FROM t WHERE a > $2 AND b < $2 + $1", (3, 1)),
        ("SELECT COUNT(*) FROM t WHERE day > $Since AND b IN $some", {"since": date(2020, 5, 1), "some": [1, 2]}),
        ("SELECT COUNT(*) FROM t WHERE b NOT IN $some", {"some": [1, None]}),
        ("SELECT COUNT(*) FROM t WHERE city = ? OR city = '?'", ["x' OR 1 = 1 --"]),
    ],
)
def test_parameters_are_values(db, duck, noise_off, query, params):
    assert_same(rows_of(db.sql(query, params, epsilon=1).to_arrow()), duck.execute(query, params).fetchall())


def test_columns_without_an_alias_are_named_as_written(db):
    answer = db.sql("\ufeffSELECT CITY, COUNT(*), Count(*), AVG(x) * 2 FROM t GROUP BY 1; -- done", epsilon=1)
    assert answer.to_arrow().column_names == ["city", "count(*)", "count(*)_1", "avg(x) * 2"]


def test_an_expression_may_start_with_the_name_of_a_statement():
    assert expr("comment = 'x' OR show > 1").node == ((col("comment") == "x") | (col("show") > 1)).node


@pytest.mark.parametrize("text", ["", "a, b", "a FROM t", "a > 1 LIMIT 1", "a AS b", "DISTINCT a", "SUM(a)", "*", "?"])
def test_an_expression_is_nothing_more(db, text):
    with pytest.raises(QueryError):
        parse_expression(text, db["t"]._plan.schema)


def test_sqlglot_logs_nothing(db, caplog):
    with caplog.at_level(logging.DEBUG):
        for text, dialect in ("EXPLAIN SELECT 1", "duckdb"), ("SELECT a[1], JSON_EXTRACT(a, '$[') FROM t", "mysql"):
            with pytest.raises(QueryError):
                db.sql(text, dialect=dialect, epsilon=1)
    assert not caplog.records
