"""Periods, for analysts."""

from datetime import date

import pytest

from pinqpy import BudgetExceeded, Database, Periods, connect, create_ledger, raise_total
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.privacy.ledger import Ledger
from pinqpy.server.tokens import Tokens


@pytest.fixture
def server(serve, monkeypatch):
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 3, 9))
    database = Database(epsilon=3, periods=Periods("month", "2024-01-01"))
    database.add_private("t", {"day": [date(2024, month, 1) for month in (1, 2, 3)]}, time="day")
    return serve(database._curator)


def count(database, month, epsilon):
    return database["t"].where(f"month(day) = {month}").noisy_count(epsilon=epsilon)


def test_a_cap_is_for_all_periods_together_unless_it_is_by_period(server):
    ann, bob = (
        server.connect(epsilon=2),
        connect(server.url, token=server.service.tokens.add("bob", RequestedBudget(2), True)),
    )
    count(ann, 1, 2)
    count(bob, 2, 2)
    count(bob, 3, 1.5)
    for analyst, month, message in (
        (ann, 3, r"charged\.$"),
        (bob, 2, "for 2024-02-01 to"),
        (bob, 1, "for 2024-01-01 to"),
    ):
        with pytest.raises(BudgetExceeded, match=message):
            count(analyst, month, 1.25)
    assert bob.budget.by_period().to_pydict()["remaining"] == [1, 0, 0.5]
    assert (ann.budget.guarantee(periods=3), bob.budget.guarantee(periods=3)) == ((2, 0), (6, 0))


def test_a_reply_says_what_remains_in_the_periods_of_its_query(server):
    ann = server.client(server.service.tokens.add("ann", RequestedBudget(2), True))
    for month, epsilon in (1, 2), (2, 0.5):
        reply = ann.post("sql", json={"sql": f"SELECT COUNT(*) FROM t WHERE month(day) = {month}", "epsilon": epsilon})
        assert reply.json()["remaining"]["epsilon"] == 2 - epsilon
    assert [(row["period"], row["spent"]["epsilon"]) for row in ann.get("periods").json()] == [
        ("2024-01-01", 2), ("2024-02-01", 0.5), ("2024-03-01", 0),
    ]  # fmt: skip
    assert "k months" in ann.get("budget").json()["periods"]


def test_a_total_that_is_raised_reaches_a_running_server(serve, tmp_path):
    create_ledger(file := tmp_path / "ledger", epsilon=1)
    database = Database(ledger=file)
    database.add_private("t", {"x": [1]})
    server = serve(database._curator)
    ann, bob = (connect(server.url, token=server.service.tokens.add(name, RequestedBudget(1))) for name in ("a", "b"))
    ann["t"].noisy_count(epsilon=1)
    with pytest.raises(BudgetExceeded):
        bob["t"].noisy_count(epsilon=1)
    raise_total(file, epsilon=2)
    assert bob.budget.remaining.epsilon == 1
    bob["t"].noisy_count(epsilon=1)
    assert (database.budget.spent.epsilon, ann.budget.remaining.epsilon) == (2, 0)


@pytest.mark.parametrize("earlier", [False, True])
def test_a_delta_that_the_total_lacked_reaches_every_process_of_a_running_server(serve, tmp_path, earlier):
    create_ledger(file := tmp_path / "ledger", epsilon=1)
    database = Database(ledger=file)
    database.add_private("t", {"x": [1]})
    server = serve(database._curator)
    raise_total(file, epsilon=2, delta=1e-6)
    ann = connect(server.url, token=Tokens(Ledger(None, file)).add("new", RequestedBudget(2)))
    if earlier:  # the checker and the server's own process then know of it, and a new reader does not
        server.connect(epsilon=1)["t"].noisy_count(epsilon=0.5)
        assert ann.budget.total.delta == 1e-6
    ann.sql("SELECT x, COUNT(*) FROM t GROUP BY x", epsilon=1, delta=1e-7)
    assert (ann.budget.spent.delta, server.service.overruns.all()) == (1e-7, [])
