"""A refusal's remedy, when followed, gives an answer."""
# ruff: noqa: E501 (a query to a line)

import pytest

from pinqpy import PrivateTable, QueryError
from tests.sql.test_refusals import refusal

# The query, with «what is refused → what the remedy puts in its place», and the remedy's words.
FOLLOWED = """
SELECT «* → COUNT(*)» FROM t | such as COUNT(*)
SELECT «city → DISTINCT city» FROM t | DISTINCT keys
SELECT «MAX(a) → quantile_cont(a, 0.99)» FROM t | quantile_cont(a, 0.99)
SELECT «MIN(day) → to_timestamp(quantile_cont(epoch(day), 0.01))» FROM t | to_timestamp(quantile_cont(epoch(day), 0.01))
SELECT «MAX(city) → DISTINCT city» FROM t | SELECT DISTINCT city
SELECT «bool_and(flag) → count_if(NOT flag)» FROM t | count_if(NOT
SELECT «VAR → var_samp»(x), var_pop(x) FROM t | var_samp for a sample, or var_pop
SELECT «STD → stddev_samp»(x), stddev_pop(x) FROM t | stddev_samp for a sample, or stddev_pop
SELECT «meadian → median»(x) FROM t | Did you mean 'median'
SELECT «quantile_disc → quantile_cont»(x, 0.5) FROM t | Use quantile_cont
SELECT «quantile_cont(x, [0.1, 0.9]) → quantile_cont(x, 0.1), quantile_cont(x, 0.9)» FROM t | a column for each
SELECT median(«day → epoch(day)») FROM t | epoch
SELECT «SUM → COUNT»(city) FROM t | count it
SELECT «COUNT(DISTINCT (a, b)) FROM t → COUNT(*) FROM (SELECT DISTINCT a, b FROM t)» | rows of a SELECT DISTINCT
SELECT SUM(DISTINCT total) FROM «orders → limit_rows(orders, 5)» | limit_rows(table, k)
SELECT AVG(n) FROM (SELECT COUNT(*) AS n FROM «orders → limit_rows(orders, 5)» GROUP BY total) | limit_rows(table, k)
SELECT AVG(s) FROM («SELECT SUM(DISTINCT total) OVER (PARTITION BY cust) AS s FROM orders → FROM orders JOIN (SELECT cust, SUM(DISTINCT total) AS s FROM orders GROUP BY cust) USING (cust)») | GROUP BY in a subquery
SELECT COUNT(*) FROM «other. → »t | Name a table by itself
SELECT COUNT(*) FROM t« TABLESAMPLE (10 PERCENT) → » | Leave it out
SELECT COUNT(*) FROM t WHERE day < «now() → DATE '2021-01-01'» | Write the value
SELECT COUNT(*) FROM t WHERE city «GLOB 'O*' → LIKE 'O%'» | Use LIKE
SELECT COUNT(*) FROM t WHERE «city[1] → substring(city, 1, 1)» = 'O' | Use substring
SELECT COUNT(*) FROM t WHERE (a > 1) «& → AND» flag | with AND and OR
SELECT AVG(«age( → date_sub('year', »day, DATE '2030-01-01')) FROM t | date_sub('year'
SELECT «printf('%d', AVG(a)) → round(AVG(a)) || ' kg'» FROM t | round and ||
SELECT COUNT(*) FROM t WHERE «city → city = 'Oslo'» | Compare it
SELECT COUNT(*) FROM t WHERE day > «CAST → TRY_CAST»('soon' AS DATE) | TRY_CAST
SELECT COUNT(*) FROM t WHERE CAST(city AS «VARCHAR[3] → VARCHAR») = 'Oslo' | a plain type
SELECT COUNT(*) FROM t WHERE a «> ANY([1, 2]) → IN (1, 2)» | Use IN
SELECT COUNT(*) FROM t WHERE a > (SELECT «size → AVG(size)» FROM cities) | as with AVG
SELECT COUNT(*) FROM t WHERE «id NOT IN (SELECT id FROM u) → NOT EXISTS (SELECT 1 FROM u WHERE u.id = t.id)» | NOT EXISTS
SELECT COUNT(*) FROM t WHERE «id NOT IN (SELECT id FROM u) → id IS NOT NULL AND id NOT IN (SELECT id FROM u WHERE id IS NOT NULL)» | IS NOT NULL
SELECT COUNT(*) FROM t WHERE flag OR «a NOT IN (SELECT size FROM cities) → NOT EXISTS (SELECT 1 FROM cities WHERE size = a)» | Use EXISTS
SELECT COUNT(*) FROM t WHERE flag «OR → AND» EXISTS (SELECT 1 FROM cities WHERE size > a) | a condition of AND
SELECT COUNT(*) FROM (SELECT a FROM t EXCEPT« ALL → » SELECT c FROM u) | Leave out ALL
SELECT COUNT(*) FROM (SELECT «a → CAST(a AS VARCHAR)» FROM t UNION SELECT city FROM t) | Cast one
SELECT COUNT(«city → t.city») FROM t, cities | t.city or cities.city
SELECT COUNT(*) FROM t, zones, zones« →  AS other» | zones AS other
SELECT COUNT(*) FROM t «JOIN → CROSS JOIN» zones | CROSS JOIN
SELECT b, «a → AVG(a)» FROM t GROUP BY b | such as AVG
SELECT DISTINCT b« → , a» FROM t ORDER BY a | among the columns
""".strip().splitlines()


@pytest.mark.parametrize("case", FOLLOWED)
def test_a_remedy_gives_an_answer(db, people, case):
    (text, words), db = case.split(" | "), people if "orders" in case else db
    start, rest = text.split("«")
    change, end = rest.split("»")
    refused, followed = (start + part + end for part in change.split(" → "))
    message = refusal(db, refused)
    assert words in message
    answer = db.sql(followed, epsilon=1000, max_matches=1 if "max_matches=1" in message else None)
    assert len(answer) and all(column.null_count < len(column) for column in answer.to_arrow().columns)


def test_the_keys_to_declare_are_those_of_a_column():
    query, data = "SELECT upper(c) AS big, COUNT(*) FROM t GROUP BY big", {"c": ["a", "b"]}
    with pytest.raises(QueryError, match=r"Declare keys=\{'c'"):
        PrivateTable(data, epsilon=1).sql(query, epsilon=1)
    assert PrivateTable(data, epsilon=1, keys=data).sql(query, epsilon=1)["big"].to_pylist() == ["A", "B"]


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("CASE WHEN c IN ('a', 'b') THEN c ELSE 'other' END", ["a", "b", "other"]),
        ("CASE WHEN upper(c) = 'A' OR upper(c) = 'Z' THEN upper(c) END", ["A", "Z", None]),
        ("CASE WHEN c = 'a' THEN 0 WHEN n BETWEEN 2 AND 3 THEN n ELSE 9 END", [0, 2, 3, 9]),
    ],
)
def test_a_branch_has_the_keys_that_its_condition_names(key, keys):
    table = PrivateTable({"c": ["a", "b", "c", None], "n": [1, 2, None, 7]}, epsilon=1)
    assert table.sql(f"SELECT {key} AS k, COUNT(*) FROM t GROUP BY k", epsilon=1)["k"].to_pylist() == keys


@pytest.mark.parametrize("key", ["CASE WHEN c = 'a' THEN 'x' ELSE c END", "CASE WHEN c = 'a' OR n = 1 THEN c END"])
def test_a_condition_names_no_keys_for_rows_that_it_does_not_test(key):
    with pytest.raises(QueryError, match="needs public keys"):
        PrivateTable({"c": ["a"], "n": [1]}, epsilon=1).sql(f"SELECT {key}, COUNT(*) FROM t GROUP BY 1", epsilon=1)
