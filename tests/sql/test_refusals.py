"""What SQL refuses, it refuses before the charge, with a place and a remedy."""
# ruff: noqa: E501 (a query to a line)

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy import QueryError
from tests.sql.test_meaning import ORDERED, QUERIES

# ‸ marks the place that the error must point to.
REFUSED = """
SELECT ‸* FROM t | private rows
SELECT ‸a FROM t UNION ALL SELECT COUNT(*) FROM u | private rows
SELECT ‸a - (SELECT AVG(a) FROM t) FROM t | private rows
SELECT ‸size FROM cities WHERE city IN (SELECT city FROM t) | private rows
SELECT * FROM orders LIMIT ‸5 | private rows
SELECT COUNT(*), MAX(‸a) FROM t | quantile_cont(a, 0.99)
SELECT city FROM t GROUP BY city ORDER BY MIN(‸a) | quantile_cont(a, 0.01)
SELECT COUNT(*) FROM t WHERE ‸SUM(a) OVER () > 1 | A window belongs in SELECT
SELECT COUNT(*) FROM t QUALIFY ‸a > 1 | QUALIFY
SELECT COUNT(*) FROM t TABLESAMPLE (‸10 PERCENT) | Sampling
SELECT COUNT(*) FROM t‸; SELECT COUNT(*) FROM u | one statement
SELECT COUNT(*) FROM t WHERE ‸random() < 0.5 | chance
SELECT COUNT(*) FROM t WHERE day < ‸now() | clock
SELECT COUNT(*) FROM ‸read_csv('x.csv') | tables that were opened
SELECT COUNT(*) FROM ‸other.t | only schema is main
DELETE FROM ‸t | Only a query
WITH idle AS (SELECT ‸random() FROM t) SELECT COUNT(*) FROM t | chance
WITH RECURSIVE ‸r AS (SELECT 1) SELECT COUNT(*) FROM t | RECURSIVE
SELECT COUNT(*) INTO ‸copy FROM t | INTO
SELECT COUNT(*) FROM t WHERE ‸citty = 'Oslo' | Did you mean 'city'
SELECT COUNT(*) FROM ‸citys | Did you mean 'cities'
SELECT COUNT(*) FROM t WHERE ‸lenght(city) > 1 | Did you mean 'length'
SELECT COUNT(*) FROM t WHERE a > 1 AND ‸upper(a + 1) = 'X' | upper does not take
SELECT COUNT(*) FROM t WHERE day > DATE ‸'2020-13-45' | not a valid date
SELECT COUNT(*) FROM t WHERE ‸SUM(a) > 1 | belongs in SELECT
SELECT SUM(‸COUNT(*)) FROM t | not inside another
SELECT SUM(‸a ORDER BY b) FROM t | ORDER
SELECT 1, ‸SUM(city) FROM t | needs numbers
SELECT quantile_cont(‸a, 1.5) FROM t | from 0 to 1
SELECT ‸product(a) FROM t | The aggregates are
SELECT ‸corr(a) FROM t | two values
SELECT ‸corr(a, city) FROM t | needs numbers
SELECT b, ‸a, COUNT(*) FROM t GROUP BY b | must be in GROUP BY
SELECT b, COUNT(*) FROM t GROUP BY ‸2 | cannot hold an aggregate
SELECT b, COUNT(*) FROM t GROUP BY b ORDER BY ‸3 | from 1 to 2
SELECT b, COUNT(*) FROM t GROUP BY b ORDER BY -‸1 | from 1 to 2
SELECT DISTINCT b FROM t ORDER BY ‸a | SELECT DISTINCT
SELECT COUNT(*) FROM t LIMIT -‸1 | whole number
SELECT COUNT(*) FROM t LIMIT ‸10% | PERCENT
SELECT COUNT(*) FROM (SELECT * REPLACE (‸1 AS a) FROM t) | REPLACE
SELECT COUNT(*) FROM (SELECT * EXCLUDE (‸z) FROM t) | EXCLUDE
SELECT COUNT(*) FROM (SELECT a FROM t EXCEPT ALL SELECT ‸c FROM u) | Leave out ALL
SELECT COUNT(*) FROM (SELECT a FROM t UNION BY NAME SELECT c FROM u) | BY NAME
SELECT COUNT(‸city) FROM t, cities | ambiguous
SELECT COUNT(*) FROM t JOIN cities ON ‸a = zone | Cast
SELECT COUNT(*) FROM (SELECT a FROM t UNION SELECT city FROM t) | Cast
SELECT COUNT(*) FROM t, ‸t | alias
SELECT COUNT(*) FROM t, u WHERE a < c | no equality
SELECT COUNT(*) FROM t WHERE a > (SELECT size FROM cities) | one row, and has 4
SELECT COUNT(*) FROM t WHERE a > (SELECT ‸COUNT(*) FROM t GROUP BY b) | one row
SELECT COUNT(*) FROM t WHERE a > (SELECT MAX(‸a) FROM t) | one person
SELECT b, grouping(‸a) FROM t GROUP BY ROLLUP (b) | only the keys
SELECT COUNT(*) FROM t GROUP BY CUBE (‸a, b, a, b, a, b, a, b, a) | at most 256
SELECT MAX(‸n) FROM (SELECT COUNT(*) AS n FROM orders GROUP BY cust) | one person
SELECT COUNT(*) FROM t JOIN (SELECT city, a > 1, COUNT(*) FROM t GROUP BY ALL) g USING (city) | many rows of a noisy
FROM (VALUES (1, 2), (‸3)) | differ in length
FROM ‸generate_series(1, 10000000) | at most 1,000,000
FROM ‸generate_series(1, 5, 0) | cannot be 0
FROM range(10000) a, range(10000) b | Add a LIMIT
SELECT COUNT(*) FROM t WHERE a > (SELECT MAX(size) FROM cities WHERE city = ‸t.city GROUP BY city) | join it in FROM
SELECT COUNT(*) FROM t WHERE flag OR ‸a NOT IN (SELECT size FROM cities) | Use EXISTS
SELECT COUNT(*) FROM t WHERE flag OR EXISTS (SELECT ‸1 FROM cities WHERE size > a) | equalities
SELECT b FROM t GROUP BY b HAVING b = 1 OR ‸b IN (SELECT size FROM cities) | LEFT JOIN
SELECT COUNT(*) FROM t WHERE (‸a, b) IN ((1, 2), (3, 4, 5)) | one as long
SELECT COUNT(*) FROM t WHERE a > ANY([‸1, 2]) | Use IN
SELECT quantile_cont(a, ‸0.1 ORDER BY b) FROM t | ORDER
SELECT ‸bool_or(flag) FROM t | one person
SELECT ‸median(day) FROM t | epoch
SELECT COUNT(*) FROM t WHERE ‸id NOT IN (SELECT id FROM u) | NOT EXISTS
SELECT COUNT(*) FROM t ASOF JOIN ‸cities ON a < size | ASOF
SELECT COUNT(*) FROM ‸t JOIN u USING (id) | max_matches
SELECT COUNT(*) FROM orders JOIN customers ON total = age | limit_rows(table, k)
SELECT AVG(n) FROM (SELECT COUNT(*) AS n FROM orders GROUP BY total) | limit_rows(table, k)
SELECT COUNT(*) FROM t WHERE a > ? | has no value
SELECT COUNT(*) FROM t WHERE a > 1 ‸b c | not valid SQL
SELECT COUNT(*) FROM t WHERE city = 'Oslo | never closed
-- nothing | empty
""".strip().splitlines()


def refusal(db, text, *params, **options):
    spent = db.budget.spent
    with pytest.raises(QueryError) as caught:
        db.sql(text, *params, epsilon=1, **options)
    assert db.budget.spent == spent
    return str(caught.value)


@pytest.mark.parametrize("case", REFUSED)
def test_refused_for_free(db, people, case):
    text, words = case.split(" | ")
    message = refusal(people if "orders" in text else db, text.replace("‸", ""))
    assert words in message
    if "‸" in text:
        assert f"line 1, column {text.index('‸') + 1}:" in message


def test_the_place_is_shown(db):
    message = refusal(db, "SELECT COUNT(*)\nFROM t\n\tWHERE a > 1 AND nope\nLIMIT 1")
    assert message.splitlines()[1:] == ["At line 3, column 18:", "   WHERE a > 1 AND nope", " " * 19 + "^"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_rows": 2}, "max_rows is for"),
        ({"max_matches": 2}, "max_matches is for"),
        ({"bounds": {"aa": (0, 1)}}, "'aa'"),
        ({"bounds": {"a": (1, 0)}}, "reversed"),
        ({"bounds": (0, 1)}, "by column"),
        ({"params": [1]}, "no place"),
        ({"params": "1"}, "list or a dict"),
        ({"dialect": "postgress"}, "Did you mean 'postgres'"),
    ],
)
def test_no_option_is_ignored(db, options, words):
    assert words in refusal(db, "SELECT SUM(a) FROM t", **options)


COUNT = "SELECT COUNT(*) FROM t WHERE "
LIMITS = {
    "length": COUNT + "flag" + " " * 1_000_000,
    "brackets": COUNT + "(" * 33 + "flag" + ")" * 33,
    "cases": COUNT + "CASE WHEN flag THEN " * 500 + "flag" + " END" * 500,
    "negations": COUNT + "NOT " * 2_000 + "flag",
    "terms": COUNT + "a + " * 2_100 + "1 > 0",
    "casts": COUNT + "flag" + "::BOOL" * 2_000,
    "tables": "SELECT COUNT(*) FROM t" + "".join(f", zones z{i}" for i in range(65)),
    "joins without ON": "SELECT COUNT(*) FROM t" + "".join(f" JOIN zones z{i}" for i in range(60)),
    "queries": "WITH q0 AS (FROM t)" + "".join(f", q{i + 1} AS (FROM q{i})" for i in range(70)) + " SELECT COUNT(*) FROM q70",
    "doubled rows": "WITH q0 AS (FROM t)" + "".join(f", q{i + 1} AS (FROM q{i} UNION ALL FROM q{i})" for i in range(25)) + " SELECT COUNT(*) FROM q25",
    "doubled columns": "SELECT COUNT(*) FROM " + "(SELECT *, *, *, * FROM " * 20 + "t" + ")" * 20,
}  # fmt: skip


@pytest.mark.parametrize("name", LIMITS)
def test_past_a_limit(db, name):
    assert re.search("at most|too deeply|nested over|no columns to match|no equality", refusal(db, LIMITS[name]))


LARGE = {
    "list": COUNT + f"id IN ({', '.join(map(str, range(-5_000, 5_000)))})",
    "or": COUNT + " OR ".join(f"id = {i}" for i in range(500)),
    "sum": COUNT + "id + " * 500 + "1 > 0",
    "brackets": COUNT + "abs(" * 32 + "id" + ")" * 32 + " >= 0",
    "subqueries": "SELECT COUNT(*) FROM " + "(SELECT id + 1 AS id FROM " * 32 + "t" + ")" * 32,
    "queries": "WITH q0 AS (FROM t)" + "".join(f", q{i + 1} AS (FROM q{i})" for i in range(60)) + " SELECT COUNT(*) FROM q60",
    "unions": "SELECT COUNT(*) FROM (" + " UNION ".join(f"SELECT id FROM t WHERE id = {i}" for i in range(200)) + ")",
}  # fmt: skip


@pytest.mark.parametrize("name", LARGE)
def test_within_the_limits(db, noise_off, name):
    assert db.sql(LARGE[name], epsilon=1)["count(*)"].to_pylist() == [80]


WORDS = [re.findall(r"'[^']*'|[\w.]+|\S", query) for query in QUERIES + ORDERED]


@settings(max_examples=200)
@given(st.sampled_from(WORDS), st.sampled_from(sorted({word for words in WORDS for word in words})), st.data())
def test_a_slip_is_answered_or_refused_for_free(db, words, word, data):
    at, dropped = data.draw(st.integers(0, len(words))), data.draw(st.integers(0, 2))
    spent = db.budget.spent
    try:
        answer = db.sql(" ".join([*words[:at], word, *words[at + dropped :]]), epsilon=1)
    except QueryError:
        assert db.budget.spent == spent
    else:
        assert answer.intervals().num_rows == len(answer)
