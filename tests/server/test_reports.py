"""What follows the noise crosses the wire, as a plan and as estimates, and has a release time."""

import pytest


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT COUNT(*) AS v FROM t GROUP BY ROLLUP (k)", [50, 50, 100]),
        ("SELECT SUM(COUNT(*)) OVER (ORDER BY k) * 100 / SUM(COUNT(*)) OVER () AS v FROM t GROUP BY k", [50, 100]),
        ("SELECT MAX(n) AS v FROM (SELECT COUNT(*) AS n FROM t GROUP BY k)", [50]),
        ("SELECT COUNT(*) AS v FROM t WHERE x < (SELECT COUNT(*) FROM t WHERE k = 'a')", [50]),
        ("SELECT COUNT(*) AS v FROM t JOIN (VALUES ('a', 1), ('b', 1)) s(k, j) USING (k) GROUP BY j", [100]),
    ],
)
def test_reports_work_through_a_server(curator, serve, query, expected):
    table = serve(curator).connect("ana").sql(query, epsilon=8).intervals(0.999)
    assert table["v"].to_pylist() == pytest.approx(expected, abs=9)
    assert all(row["v_low"] <= row["v"] <= row["v_high"] for row in table.to_pylist())


def test_public_rows_are_free_through_a_server(curator, serve):
    database = serve(curator).connect("ana")
    assert database.sql("SELECT n FROM p ORDER BY n DESC LIMIT 2")["n"].to_pylist() == [2999, 2998]
    assert database.budget.spent.epsilon == 0
