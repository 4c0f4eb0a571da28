"""What follows the noise crosses the wire, as a plan and as estimates, and has a release time."""

import os

import pytest

from harness import hostile
from pinqpy import Database, connect
from pinqpy.estimate import linear, sheets, stored
from pinqpy.io.dataset import Ceilings
from pinqpy.optimize import optimize
from pinqpy.server import operations
from pinqpy.strategy.aggregate import AggregateJob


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


RATIOS = "SELECT b / a AS v FROM (SELECT b / a AS a, b FROM (SELECT COUNT(*) AS a, SUM(x) AS b FROM t))"
KEYS = "SELECT k, COUNT(*) / SUM(x) AS v FROM t GROUP BY k"


@pytest.mark.parametrize("reuse", [False, True])
def test_a_reader_follows_no_error_and_writes_no_reply(curator, serve, monkeypatch, tmp_path, reuse):
    def note(owner, name):
        def noted(*args, **options):
            with (tmp_path / name).open("a") as file:
                file.write(f"{os.getpid()}\n")
            return method(*args, **options)

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, noted)

    if reuse:
        curator = Database(ledger=tmp_path / "t.ledger", reuse=True)._curator
        Database._of(curator).add_private(
            "t", {"k": ["a", "b"] * 50, "x": range(100)}, keys={"k": ["a", "b"]}, bounds={"x": (0, 99)}
        )
    after = (sheets.Sheet, "_weights"), (linear.Ratio, "interval"), (stored, "encode"), (operations, "_shown")
    for owner, name in (AggregateJob, "run"), *after:
        note(owner, name)
    server = serve(curator)
    database = connect(server.url, token=(token := server.token()))
    for query in RATIOS, f"SELECT COUNT(*) / SUM(x) FROM t WHERE x < ({RATIOS})":
        assert server.client(token).post("sql", json={"sql": query, "epsilon": 1}).is_success
    database.batch({"one": RATIOS, "two": KEYS}, epsilon=1)
    readers, *others = (set((tmp_path / name).read_text().split()) for name in ("run", *(name for _, name in after)))
    assert readers and all(own and own.isdisjoint(readers) for own in others)


@pytest.mark.parametrize("fail", [lambda *_: os._exit(1), lambda *_: int("hushhush")])
def test_a_failure_after_the_slot_stays_charged_and_is_no_overrun(curator, serve, monkeypatch, fail):
    monkeypatch.setattr(linear.Ratio, "interval", fail)
    server = serve(curator)
    client, request = server.client(server.token()), {"sql": RATIOS, "epsilon": 1}
    first, again = (client.post("sql", json=request, headers={"Idempotency-Key": "k"}) for _ in range(2))
    assert first.status_code == 422 and first.text == again.text
    assert "stays charged" in first.text and "hushhush" not in first.text and not server.service.overruns.all()
    assert client.post("sql", json={"sql": "SELECT COUNT(*) FROM t", "epsilon": 1}).json()["remaining"]["epsilon"] == 8


@pytest.mark.parametrize("query", ["{}", "SELECT COUNT(*) FROM t WHERE x > ({})"])
def test_a_column_of_an_answer_is_priced_even_if_nothing_reads_it(curator, query):
    def price(unread):
        rows = f"SELECT a FROM (SELECT a, {unread} AS z FROM (SELECT COUNT(*) AS a FROM t))"
        return metered.work(query.format(rows)).nanoseconds

    metered = hostile.under(curator, {"t": Ceilings(100)})
    assert price("regexp_replace(repeat(CAST(a AS TEXT), 999), '1.*c|1', 'x', 'g')") > price("a + 1") + 1e9


def test_a_reader_optimises_no_plan_more_often_than_the_checker_that_timed_it(curator, serve, monkeypatch, tmp_path):
    def noted(plan, repeats):
        with (tmp_path / f"optimised by {os.getpid()}").open("a") as file:
            file.write(plan.digest.hex() + "\n")
        return optimize(plan, repeats)

    monkeypatch.setattr("pinqpy.curator.local.optimize", noted)
    counts = "SELECT n, COUNT(*) FROM t JOIN p ON x = n {} GROUP BY n"  # both read p for their keys
    serve(curator).connect().sql(f"{counts.format('')} UNION ALL {counts.format('WHERE x > 1')}", epsilon=1)
    checker, reader = (file.read_text().split() for file in tmp_path.glob("optimised by *"))
    assert len(checker) == len(set(checker)) and len(reader) == len(set(reader))


def test_each_step_of_a_subquery_that_comes_first_is_priced_for_keeping_its_table(curator):
    def memory(filters):
        rows = f"SELECT {', '.join(f'a + n + {i} AS x{i}' for i in range(20))} FROM (SELECT COUNT(*) AS a FROM t), p"
        for i in range(filters):
            rows = f"SELECT * FROM ({rows}) WHERE x0 > {i}"
        return metered.work(f"SELECT COUNT(*) FROM t WHERE x IN (SELECT x0 FROM ({rows}))").held

    metered = hostile.under(curator, {"t": Ceilings(100)})
    assert memory(11) - memory(1) >= 10 * 20 * 3000 * 8
