"""With the noise off, each kind of query gives DuckDB's answer."""
# ruff: noqa: E501 (a query to a line)

import pytest

from tests.sql.shop import assert_same, rows_of

QUERIES = """
WITH t AS (SELECT c FROM u) SELECT SUM(a), COUNT(main.t.b) FROM main.t
SELECT COUNT(q.city), SUM(size) FROM (t JOIN cities USING (city)) AS q
SELECT COUNT(city_1), SUM(t.n) FROM (t LEFT JOIN cities ON t.city = cities.city) AS t(n)
SELECT SUM(CASE WHEN x THEN 1 END), SUM(CASE b WHEN 2 THEN 1 END), COUNT(*) FILTER (WHERE b % 2) FROM t WHERE a AND NOT (id % 3)
SELECT b FROM t JOIN cities ON size - 9 GROUP BY b HAVING b
SELECT SUM(DISTINCT a), AVG(DISTINCT a) FROM t
SELECT city, SUM(DISTINCT a), SUM(DISTINCT x) FILTER (WHERE flag), SUM(a), COUNT(*), COUNT(DISTINCT b) FROM t GROUP BY city
SELECT SUM(least(greatest(s + m + n, 0), 99)) FROM (SELECT SUM(DISTINCT a) AS s, MAX(DISTINCT x) AS m, COUNT(*) AS n FROM t GROUP BY b)
SELECT COUNT(*), COUNT(a), COUNT(1) AS one, SUM(a), AVG(x), mean(a) FROM t
select CITY, Count(*) from T group by T.City;
SELECT COUNT(*) AS n, city FROM t GROUP BY 2
SELECT a % 3 AS r, flag, SUM(x) FROM t WHERE a > 0 AND flag IS NOT NULL GROUP BY ALL HAVING COUNT(*) > 0
SELECT b + 1 AS k, (b + 1) * 2, COUNT(*) FROM t WHERE k > 1 GROUP BY k
SELECT b + 1 AS b, COUNT(*) FROM t GROUP BY b
SELECT a + 1 AS z, SUM(z) FROM t GROUP BY z HAVING z > 0
SELECT COUNT(*) FROM t GROUP BY (city, b) HAVING COUNT(*) > 0
SELECT COUNT(*) FROM t GROUP BY ()
SELECT b FROM t GROUP BY b
SELECT id // 10 AS id, COUNT(*) FROM t GROUP BY id // 10 HAVING id > 2 AND t.id // 10 < 6
SELECT 1, round(AVG(x), 1), NULL AS nothing FROM t GROUP BY 1
SELECT city, COUNT(*) AS size FROM t GROUP BY 1 HAVING city IN (SELECT city FROM cities)
WITH c AS (SELECT city, COUNT(*) AS n FROM t GROUP BY 1) SELECT city, n / (SELECT SUM(n) FROM c) FROM c
SELECT k % 2, SUM(n), SUM(s) FROM (SELECT b + 1 AS k, city, COUNT(a) AS n, SUM(x) AS s FROM t GROUP BY ALL) GROUP BY 1 HAVING SUM(n) > 0
SELECT n, SUM(n) FROM (SELECT b, COUNT(*) AS n FROM t GROUP BY ALL) GROUP BY 1
WITH idle AS (SELECT b, MAX(a) FROM t GROUP BY b) SELECT COUNT(*) FROM t
SELECT COUNT(*) FROM (SELECT b FROM t UNION SELECT c FROM u UNION ALL SELECT a FROM t)
SELECT COUNT(*) FROM (SELECT b FROM t UNION SELECT c FROM u EXCEPT SELECT size FROM cities UNION ALL SELECT a FROM t)
SELECT DISTINCT b, b AS again, a > 2 AS big FROM t WHERE b = 1 AND a IS NOT NULL
SELECT DISTINCT COUNT(*) FROM t GROUP BY b
SELECT var_samp(x), variance(x), var_pop(x), stddev(x), stddev_samp(x), stddev_pop(x) FROM t
SELECT COUNT(DISTINCT a), count_if(a > 2), COUNT(*) FILTER (WHERE flag), SUM(a) FILTER (WHERE b = 1) FROM t
SELECT COUNT(DISTINCT a) FILTER (b = 2) FROM t
SELECT city, SUM(a) / COUNT(*) AS r, 100 * SUM(a) // 7, round(AVG(x), 1), COUNT(*) % 4 FROM t GROUP BY city
SELECT city, AVG(a) AS a FROM t GROUP BY city HAVING a > 2
SELECT city, COUNT(*) AS n, n * 2 AS twice FROM t GROUP BY city HAVING twice > 30 OR SUM(x) < 30
SELECT upper(city), CASE WHEN COUNT(*) > 15 THEN 'many' ELSE 'few' END FROM t GROUP BY city
SELECT city, COUNT(*) / (SELECT COUNT(*) FROM t) FROM t GROUP BY city
SELECT (SELECT COUNT(*) FROM t) - (SELECT COUNT(*) FROM u) AS gap
SELECT city FROM t GROUP BY city HAVING AVG(x) > (SELECT AVG(x) FROM t)
SELECT COUNT(*) FROM t WHERE a > (SELECT AVG(size) FROM cities)
SELECT SUM(a * (SELECT MAX(size) FROM cities)) FROM t
WITH c(place, n) AS (SELECT city, COUNT(*) FROM t GROUP BY 1) SELECT * FROM c WHERE n > 14
WITH c AS (SELECT city, COUNT(*) AS n FROM t GROUP BY 1) SELECT p.city, coalesce(n, 0), n / size FROM cities p LEFT JOIN c USING (city)
WITH c AS (SELECT city, COUNT(*) AS n FROM t GROUP BY 1) SELECT * FROM c FULL JOIN cities USING (city)
WITH c AS (SELECT city, COUNT(*) AS n FROM t GROUP BY 1) SELECT c.city, d.city, c.n - d.n FROM c, c AS d WHERE c.n > d.n
SELECT * FROM (SELECT city, COUNT(*) n FROM t GROUP BY 1) JOIN (SELECT city, COUNT(*) m FROM t WHERE flag GROUP BY 1) USING (city)
SELECT size FROM cities WHERE city IN (SELECT city FROM t GROUP BY city HAVING COUNT(*) > 15)
SELECT city, COUNT(*) FROM t GROUP BY city HAVING city NOT IN (SELECT city FROM cities WHERE size > 5)
SELECT 't' AS name, COUNT(*) FROM t UNION ALL SELECT 'u', SUM(c) / 2 FROM u UNION ALL SELECT city, size FROM cities
SELECT COUNT(*) FROM t UNION SELECT COUNT(id) FROM t UNION SELECT COUNT(*) FROM u
SELECT b FROM t UNION SELECT c FROM u
SELECT a FROM t EXCEPT SELECT c FROM u
SELECT b FROM t GROUP BY b INTERSECT SELECT size FROM cities
SELECT COUNT(*) FROM (SELECT a FROM t UNION ALL SELECT x FROM t UNION SELECT c FROM u INTERSECT SELECT b FROM t)
SELECT COUNT(*) FROM (SELECT DISTINCT a, b FROM t)
SELECT SUM(id) FROM (SELECT DISTINCT ON (city) id FROM t ORDER BY city, x DESC, id)
SELECT SUM(id) FROM (SELECT id FROM t ORDER BY x DESC NULLS FIRST, 1 LIMIT 12 OFFSET 3)
SELECT SUM(id) FROM (SELECT * EXCLUDE (a, x) FROM t ORDER BY id OFFSET 70)
SELECT SUM(id) FROM (FROM t ORDER BY id FETCH FIRST 4 ROWS ONLY)
SELECT AVG(n), SUM(top), SUM(m) FROM (SELECT b, COUNT(*) AS n, MAX(a) AS top, median(x) AS m FROM t GROUP BY b HAVING n > 8)
SELECT zones.zone, SUM(a * tax) FROM zones, cities, t WHERE t.city = cities.city AND zones.zone = cities.zone AND tax > 0 GROUP BY zones.zone HAVING COUNT(*) > 0
SELECT COUNT(*), SUM(size) FROM t NATURAL JOIN cities
SELECT COUNT(*), SUM(size) FROM t LEFT JOIN cities c ON t.city = c.city AND size > 3 AND a > 0 AND a < size
SELECT COUNT(*), COUNT(city), COUNT(t.city) FROM t RIGHT JOIN cities USING (city)
SELECT COUNT(*), COUNT(city), COUNT(cities.city) FROM t FULL OUTER JOIN cities USING (city)
SELECT COUNT(*) FROM t CROSS JOIN zones WHERE x > tax
SELECT COUNT(*), SUM(tax) FROM t LEFT JOIN (cities JOIN zones USING (zone)) ON t.city = cities.city
SELECT COUNT(*) FROM t SEMI JOIN cities ON t.city = cities.city AND a < size
SELECT COUNT(*) FROM t ANTI JOIN cities USING (city)
SELECT SUM(size) FROM (SELECT c.*, t.* FROM t JOIN cities c ON t.city = c.city) WHERE city_1 = 'Oslo'
SELECT COUNT(*) FROM t WHERE city NOT IN (SELECT city FROM cities)
SELECT COUNT(*) FROM t WHERE city NOT IN (SELECT zone FROM cities)
SELECT COUNT(*) FROM t WHERE city NOT IN (SELECT city FROM cities WHERE size > 99)
SELECT COUNT(*) FROM t WHERE (city, a) IN (SELECT city, size FROM cities)
SELECT COUNT(*) FROM t WHERE EXISTS (SELECT 1 FROM cities WHERE size > 99)
SELECT COUNT(*) FROM t WHERE flag OR a IN (SELECT size FROM cities) OR EXISTS (FROM cities WHERE size > 99)
SELECT e, SUM(CASE WHEN b IN (SELECT size FROM cities) THEN a END) FROM (SELECT a, b, EXISTS (FROM cities c, zones WHERE t.city = c.city AND size > 5) e FROM t) GROUP BY 1
SELECT COUNT(*) FILTER (WHERE (a, b) IN ((1, 2), (3, 0), (4, 4))), count_if(NOT (a, b) = (1, b)), count_if(city = ANY(['Oslo', 'Lima'])) FROM t
SELECT count_if(a IS TRUE), count_if(x IS NOT FALSE), count_if(flag IS TRUE) FROM t
SELECT count_if(a NOT IN [1, NULL]), count_if(a NOT IN [1, b]), COUNT(a IN [NULL]), COUNT(a = ANY([1, NULL])) FROM t
SELECT count_if(p), count_if(q), SUM(k) FROM (SELECT b, bool_or(a > 7) p, bool_and(a > -3) q, any_value(b) k FROM t GROUP BY b)
SELECT strftime(day, '%Y-%m') AS month, approx_count_distinct(b > 9) FROM t WHERE b IS NOT NULL GROUP BY month
WITH t AS (SELECT * FROM t WHERE a > 1), v AS (WITH t AS (SELECT a + 1 AS a FROM t) FROM t) SELECT SUM(a) FROM v
SELECT COUNT(*) FROM t WHERE x / 100 BETWEEN 0.06 - 0.01 AND 0.06 + 0.01
SELECT COUNT(*) FROM t WHERE day >= DATE '2020-03-01' AND day < DATE '2020-03-01' + INTERVAL '1' YEAR - INTERVAL 3 DAY
SELECT COUNT(*) FROM t WHERE day + INTERVAL (a) DAY > '2020-09-01' AND extract(dow FROM day) IN (1, 2, 3 + 1)
SELECT extract(year FROM day) AS y, date_trunc('month', day)::DATE, COUNT(*) FROM t GROUP BY ALL
SELECT substring(city FROM 2 FOR 2) || trim(LEADING 'O' FROM city), position('i' IN city), COUNT(*) FROM t GROUP BY ALL HAVING COUNT(*) > 0
SELECT COUNT(*) FROM t WHERE city NOT LIKE 'O!_%' ESCAPE '!' AND city ILIKE '%I%' AND city SIMILAR TO '[KL].*'
SELECT SUM(CAST(x / 3 AS DECIMAL(9, 1))), SUM(TRY_CAST(city AS INT) IS NULL), SUM(if(flag, ceil(x), floor(x))) FROM t
""".strip().splitlines()

OF_PEOPLE = """
SELECT n, COUNT(*) FROM (SELECT cust, COUNT(*) FROM orders GROUP BY cust) AS s(who, n) GROUP BY n
SELECT SUM(qty) FROM lines, customers c, orders o WHERE c.cust = o.cust AND o.ord = lines.ord AND age > 30
SELECT COUNT(*) FROM customers c, orders o, cities WHERE c.cust = size AND size = o.cust
SELECT COUNT(*) FROM customers c, orders o WHERE (c.cust = o.cust AND age > 50) OR (total < 9 AND o.cust = c.cust)
SELECT COUNT(*) FROM orders a JOIN orders b ON a.cust = b.cust AND a.total < b.total
SELECT COUNT(*), COUNT(ord) FROM customers LEFT JOIN orders USING (cust)
SELECT COUNT(*) FROM customers c WHERE EXISTS (SELECT * FROM orders WHERE cust = c.cust AND total > age)
SELECT COUNT(*) FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.cust = c.cust AND age > 40)
SELECT COUNT(*) FROM customers WHERE cust IN (SELECT cust FROM orders WHERE ord IN (SELECT ord FROM lines WHERE qty = 8))
SELECT COUNT(*) FROM customers WHERE cust IN (SELECT cust FROM orders GROUP BY cust HAVING SUM(total) > 60)
SELECT COUNT(*) FROM customers WHERE cust NOT IN (SELECT DISTINCT cust FROM orders)
SELECT COUNT(*) FROM customers c WHERE age > 60 OR NOT EXISTS (SELECT 1 FROM orders WHERE cust = c.cust AND total > 9)
SELECT AVG(CASE WHEN ord IN (SELECT ord FROM lines WHERE qty = 1 OR qty IN (SELECT size FROM cities)) THEN 1 ELSE 0 END) FROM orders
SELECT COUNT(*) FROM customers c WHERE EXISTS (FROM orders o WHERE cust = c.cust AND (total > 45 OR ord IN (SELECT ord FROM lines WHERE qty = 8)))
SELECT COUNT(*) FROM orders WHERE ord NOT IN (SELECT ord FROM lines)
SELECT COUNT(*) FROM customers c WHERE age NOT IN (SELECT total FROM orders WHERE cust = c.cust)
""".strip().splitlines()

ORDERED = """
SELECT city, COUNT(*) AS n FROM t GROUP BY city ORDER BY n DESC, city
SELECT city FROM t GROUP BY city ORDER BY SUM(x) LIMIT 2 OFFSET 1
SELECT city, b, COUNT(*) FROM t GROUP BY ALL HAVING COUNT(*) > 0 ORDER BY ALL DESC
SELECT -b AS b, COUNT(*) FROM t GROUP BY t.b ORDER BY b NULLS FIRST
SELECT -b AS b, COUNT(*) FROM t GROUP BY -b ORDER BY -b + 0
SELECT DISTINCT b FROM t ORDER BY b DESC LIMIT 3
SELECT DISTINCT ON (city) city, b, COUNT(*) AS n FROM t GROUP BY 1, 2 ORDER BY city, n DESC, b
SELECT n + 1 FROM (SELECT city, SUM(x) AS n FROM t GROUP BY 1 ORDER BY 2 DESC)
SELECT COUNT(*) AS n FROM t UNION ALL (SELECT COUNT(*) FROM u) ORDER BY n LIMIT 1
SELECT city, COUNT(*) FROM t GROUP BY city LIMIT 0
""".strip().splitlines()


@pytest.mark.parametrize("query", QUERIES + OF_PEOPLE + ORDERED)
def test_the_answer_is_duckdbs(db, people, duck, noise_off, query):
    answer = (people if query in OF_PEOPLE else db).sql(query, epsilon=1000)
    assert_same(rows_of(answer.to_arrow()), duck.sql(query).fetchall(), ordered=query in ORDERED)
    assert answer.intervals().num_rows == len(answer)


@pytest.mark.parametrize(
    ("dialect", "quantile"),
    [
        ("postgres", "percentile_cont(0.25) WITHIN GROUP (ORDER BY x)"),
        ("snowflake", "percentile_cont(0.75) WITHIN GROUP (ORDER BY x DESC)"),
        ("duckdb", "percentile_cont(0.75) WITHIN GROUP (ORDER BY x DESC)"),
        ("spark", "percentile(x, 0.25)"),
    ],
)
def test_other_dialects_quantiles(db, dialect, quantile):
    explanation = db.explain_sql(f"SELECT {quantile} FROM t", dialect=dialect, epsilon=1)
    assert explanation.steps[0].purpose.startswith("quantile(x, 0.25)")
