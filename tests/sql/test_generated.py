"""Generated queries give DuckDB's answers when the noise is off."""

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.generated import spelt
from tests.sql.shop import assert_same, rows_of

WHOLE = st.recursive(
    st.sampled_from(["a", "B", "s.a", "2", "(-1)", "month(day)", "length(city)"]),
    lambda part: spelt(
        "({p} + {q})", "({p} - {q} * 2)", "({p} // 2)", "({p} % 3)", "abs({p})", "coalesce({p}, {q})",
        "nullif({p}, {q})", "least({p}, {q})", "greatest({p}, {q})", "CASE {p} WHEN 1 THEN {q} WHEN 2 THEN 0 END",
        p=part, q=part,
    ),
    max_leaves=4,
)  # fmt: skip
NUMBER = spelt("{p}", "x", "({p} * x)", "({p} / 4)", "(x + 0.25)", "CAST({p} AS DOUBLE)", p=WHOLE)
TEST = st.recursive(
    spelt(
        "{p} < {q}", "{p} >= {q}", "{p} = {q}", "{p} <> {q}", "{p} IS NULL", "{p} IS NOT DISTINCT FROM {q}",
        "{p} BETWEEN 0 AND {q}", "{p} IN (1, 2.5, -2)", "{p} NOT IN (0, {q})", "flag", "flag IS NOT TRUE",
        "city LIKE '%i%'", "city IN ('Oslo', NULL)", "day < DATE '2020-06-01' + INTERVAL 2 MONTH",
        p=NUMBER, q=NUMBER,
    ),
    lambda part: spelt("{p} AND {q}", "{p} OR {q}", "NOT ({p})", "({p})", p=part, q=part),
    max_leaves=3,
)  # fmt: skip
WHERE = spelt(
    "({t})",
    "({t}) AND {n} IN (SELECT size FROM cities)",
    "({t}) AND {n} NOT IN (SELECT nullif(size, 9) FROM cities WHERE cities.city = s.city)",
    "NOT EXISTS (SELECT * FROM cities c WHERE c.city = s.city AND size > {w})",
    t=TEST, n=NUMBER, w=st.sampled_from(["a", "b + 3", "5"]),
)  # fmt: skip
TABLE = spelt(
    "t AS s",
    "(SELECT * FROM t AS s WHERE {t}) AS s",
    "(SELECT * FROM t UNION ALL SELECT * FROM t AS s WHERE {t}) AS s",
    "(SELECT * FROM t EXCEPT SELECT * FROM t AS s WHERE {t}) AS s",
    "(SELECT DISTINCT * EXCLUDE (id) FROM t) AS s",
    "(SELECT * FROM t AS s ORDER BY ({n} + id * 0) DESC, id LIMIT 40 OFFSET 5) AS s",
    "(SELECT city, flag, b, SUM(a)::INT AS a, MAX(x) AS x, MIN(day) AS day FROM t GROUP BY ALL) AS s",
    "t AS s JOIN cities USING (city)",
    "t AS s LEFT JOIN zones ON tax < x AND ({t})",
    "t AS s FULL JOIN cities USING (city)",
    t=TEST, n=NUMBER,
)  # fmt: skip
KEY = spelt("city", "flag", "({t} OR flag)", "({w} + b) % 3", "year(day)", t=TEST, w=WHOLE)
# A noisy sum of no values is 0, and a noisy average of none is within its bounds, where DuckDB has nulls.
AGGREGATE = spelt(
    "COUNT(*)", "COUNT({n})", "COUNT(DISTINCT {w})", "COUNT(*) FILTER (WHERE {t})", "coalesce(SUM({n}), 0)",
    "AVG(coalesce({n}, 1))", "coalesce(SUM({w}) FILTER (WHERE {t}), 0) * 2 - COUNT(*)",
    "regr_count({n}, x)", "coalesce(covar_pop(coalesce({n}, 1), coalesce(b, 0)), 0)", "coalesce(SUM(DISTINCT {w}), 0)",
    n=NUMBER, w=WHOLE, t=TEST,
)  # fmt: skip
QUERY = spelt(
    "SELECT {a}, {b} FROM {table} WHERE {where} HAVING COUNT(*) > 0",
    "SELECT {k}, {a} FROM {table} WHERE {where} GROUP BY ALL HAVING COUNT(*) > 0 ORDER BY 1 DESC",
    "SELECT {a} AS v, {k} AS k, {j} AS j FROM {table} GROUP BY k, 3 HAVING COUNT(*) > 2 ORDER BY k NULLS FIRST, j",
    "WITH g AS (SELECT {k} AS k, COUNT(*) AS n, {a} AS v FROM {table} WHERE {where} GROUP BY 1) "
    "SELECT k, v / n FROM g WHERE n > 1 ORDER BY n DESC, k LIMIT 3",
    a=AGGREGATE, b=AGGREGATE, k=KEY, j=KEY, table=TABLE, where=WHERE,
)  # fmt: skip

CELLS = spelt(
    "(SELECT {k} AS k, {j} AS j, COUNT(*) AS n, {a} AS v FROM {table} GROUP BY 1, 2 HAVING n > 0) AS g",
    a=AGGREGATE, k=KEY, j=KEY, table=TABLE,
)  # fmt: skip
OVER = spelt(
    "(ORDER BY k, j)", "(PARTITION BY k)", "(PARTITION BY j ORDER BY k DESC ROWS 1 PRECEDING)",
    "(ORDER BY n, j, k ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING)",
)  # fmt: skip
REPORT = spelt(
    "SELECT k, j, grouping(k, j), {a} FROM (SELECT *, {k} AS k, {j} AS j FROM {table}) AS s GROUP BY {sets} (k, j) "
    "HAVING COUNT(*) > 0",
    "SELECT k, j, {f}(v) OVER {over}, n - lag(n) OVER (ORDER BY k, j) FROM {cells}",
    "SELECT k, j FROM {cells} QUALIFY rank() OVER (PARTITION BY k ORDER BY n) <= 2",
    "SELECT k, MAX(n), {f}(v) FROM {cells} GROUP BY k",
    "SELECT {a} FROM {table} WHERE {n} > (SELECT COUNT(*) FROM {table} WHERE {where}) / 20 HAVING COUNT(*) > 0",
    "SELECT {a} FROM {table} JOIN generate_series(-1, 3) AS series(i) ON i <= {n} HAVING COUNT(*) > 0",
    a=AGGREGATE, k=KEY, j=KEY, n=NUMBER, table=TABLE, where=WHERE, cells=CELLS, over=OVER,
    sets=st.sampled_from(["ROLLUP", "CUBE", "GROUPING SETS"]), f=st.sampled_from(["SUM", "AVG", "MIN", "COUNT"]),
)  # fmt: skip


@settings(max_examples=60)
@given(REPORT)
def test_generated_reports(db, duck, noise_off, query):
    assert_same(rows_of(db.sql(query, epsilon=1e5).to_arrow()), duck.sql(query).fetchall())


@settings(max_examples=150)
@given(QUERY)
def test_generated_queries(db, duck, noise_off, query):
    assert_same(rows_of(db.sql(query, epsilon=1000).to_arrow()), duck.sql(query).fetchall(), ordered=True)
