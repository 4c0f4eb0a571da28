"""Another dialect has its own meaning, or is refused. `python -m audit.dialects` recorded the real systems' values."""

import pytest

from harness.dialects import agree, database, of_rows, ours, recorded
from tests.sql.test_refusals import refusal

DB = database()


@pytest.mark.parametrize("dialect", ["postgres", "spark"])
def test_expressions_give_what_the_real_system_gave(dialect):
    cases = [(text, values) for text, values in recorded(dialect) if not text.startswith("SELECT")]
    _, *columns = zip(*ours(DB, dialect, of_rows(text for text, _ in cases)), strict=True)
    assert len(cases) > 400
    assert not [(case, mine) for case, mine in zip(cases, columns, strict=True) if not agree([*mine], case[1])]


@pytest.mark.parametrize("dialect", ["postgres", "spark"])
def test_queries_give_what_the_real_system_gave(dialect):
    cases = [(text, rows) for text, rows in recorded(dialect) if text.startswith("SELECT")]
    assert len(cases) >= 10
    assert not [text for text, rows in cases if not agree(ours(DB, dialect, text), rows)]


@pytest.mark.parametrize(
    ("dialect", "query", "params", "expected"),
    [
        ("spark", "SELECT COUNT(*) FROM default.t WHERE weekday(d) = 0", None, 1),
        ("postgres", "SELECT SUM(x::numeric) * 1e4 FROM public.t WHERE x BETWEEN 0 AND 0.001", None, 4),
        ("Postgres", "SELECT count(*) FROM t WHERE i::float8 > $1", [2], 3),
        ("tsql", "SELECT TOP 1 COUNT(*) FROM [t] WITH (NOLOCK) WHERE COALESCE(i, 0) > 2", None, 3),
        ("mysql", "SELECT COUNT(*) FROM `t` WHERE COALESCE(i, ?) / 2 > ? LIMIT 0, 1", [0, 3], 3),
        ("bigquery", "SELECT COUNT(*) FROM t WHERE i > @least AND s IS NOT NULL", {"least": 2}, 2),
        ("snowflake", "SELECT SUM(CASE WHEN i > :least THEN 1 END) FROM t", {"least": 2}, 3),
        ("sqlite", "SELECT COUNT(*) FROM t, p WHERE t.id = p.id AND abs(t.i) = 7", None, 2),
    ],
)
def test_a_private_table_is_asked_in_the_dialect(noise_off, dialect, query, params, expected):
    assert DB.sql(query, params, dialect=dialect, epsilon=1).to_arrow()[0].to_pylist() == [
        pytest.approx(expected, 1e-4)
    ]


# The dialect, what it refuses, the remedy's words, and what following them gives.
REFUSED = r"""
postgres | SUM(i) / COUNT(*) | 1.0 * a / b | 1.0 * SUM(i) / COUNT(*)
postgres | (SELECT s / 2 FROM (SELECT SUM(id) AS s FROM p) q) + COUNT(*) | 1.0 * a / b | 1.0 * COUNT(*) / 2
postgres | SUM(round(x)) | round(x::numeric, 0) | SUM(round(x::numeric, 0))
postgres | SUM(x::int) | floor(x) | SUM(floor(x)::int)
postgres | COUNT(*) FILTER (WHERE (i, j) = (1, 1)) | each value | COUNT(*) FILTER (WHERE i = 1 AND j = 1)
postgres | COUNT(d + INTERVAL '1.5 months') | INTERVAL '3' DAY | COUNT(d + INTERVAL '45' DAY)
postgres | COUNT(s ~ '\bx') | DuckDB's SQL |
postgres | COUNT(s::date) | DuckDB's SQL |
postgres | COUNT(s::varchar(2)) | DuckDB's SQL |
postgres | COUNT(substring(s FROM 0 FOR 2)) | DuckDB's SQL |
postgres | COUNT(regexp_replace(s, 'a', 'b')) | DuckDB's SQL |
postgres | COUNT(now()) | clock |
spark | COUNT(s RLIKE '\d') | Double the backslash | COUNT(s RLIKE '\\d')
spark | COUNT(d - d) | DuckDB's SQL |
spark | percentile() | quantile_cont |
spark | COUNT(date_format(d, 'YYYY')) | DuckDB's SQL |
spark | COUNT(CAST(x AS STRING)) | DuckDB's SQL |
spark | COUNT(CAST('2024-02-30' AS DATE)) | TRY_CAST | COUNT(TRY_CAST('2024-02-30' AS DATE))
tsql | SUM(i / 2) | 1.0 * a / b | SUM(1.0 * i / 2)
tsql | AVG(i) | AVG(1.0 * x) | AVG(1.0 * i)
tsql | COUNT(CASE WHEN s LIKE '[a-c]%' THEN 1 END) | DuckDB's SQL |
mysql | SUM(length(s)) | DuckDB's SQL |
mysql | stddev(x) | DuckDB's SQL |
mysql | SUM(log(x)) | DuckDB's SQL |
sqlite | SUM(s LIKE 'A%') | DuckDB's SQL |
""".strip().splitlines()


@pytest.mark.parametrize("case", REFUSED)
def test_what_may_differ_is_refused(case):
    dialect, refused, words, followed = map(str.strip, case.split("|"))
    assert words in refusal(DB, f"SELECT {refused} FROM t", dialect=dialect)
    if followed:
        assert len(DB.sql(f"SELECT {followed} FROM t", dialect=dialect, epsilon=1)) == 1


def test_a_refusal_points_into_the_text_as_it_was_typed():
    assert "line 2, column 3:\n    md5(`s`)" in refusal(DB, "SELECT COUNT(\n  md5(`s`)) FROM t", dialect="spark")
