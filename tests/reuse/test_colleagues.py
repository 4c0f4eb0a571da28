"""Between analysts, reuse saves the dataset's budget and nothing else."""

import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from functools import partial
from shutil import rmtree
from threading import Timer

import pytest

from pinqpy import BudgetExceeded, Database, DataError, Periods, ServerError, agg, col, connect, create_ledger
from pinqpy.api.extension import curator_of
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Part
from pinqpy.server.schedule import Schedule
from pinqpy.server.service import _Turn
from pinqpy.server.workers import Brief, _Checker, _Reader, _Worker
from tests.served import Unscheduled

AVERAGES = "SELECT shop, AVG(price) AS mean FROM t GROUP BY shop"


@pytest.fixture
def team(opened, serve):
    def start(cap, schedule=None, **budget):
        db = opened(unit="who", **budget)
        server = serve(curator_of(db), schedule)
        return db, server, *(server.connect(name, **cap) for name in ("ann", "bob"))

    return start


def test_a_colleagues_answer_costs_the_cap_and_not_the_dataset_and_looks_new(team):
    db, _, ann, bob = team({"epsilon": 3})
    before, first = repr(bob.explain_sql(AVERAGES, epsilon=1)), ann.sql(AVERAGES, epsilon=1)
    assert repr(bob.explain_sql(AVERAGES, epsilon=1)) == before
    start, second = datetime.now(UTC), bob.sql(AVERAGES, epsilon=1)
    assert (repr(second), second.given) == (repr(first), None)
    assert [own.budget.spent.epsilon for own in (db, ann, bob)] == [1, 1, 1]
    [hers], [his] = ann.budget.history(), bob.budget.history()
    assert (his.cost, repr(his.release), repr(his.measurements)) == (
        hers.cost,
        repr(hers.release),
        repr(hers.measurements),
    )
    assert his.time >= start
    assert bob.sql(AVERAGES, epsilon=1).cost.epsilon == 0


def test_a_colleagues_answer_serves_only_at_exactly_the_cost_asked(team):
    db, _, ann, bob = team({"epsilon": 9})
    first = ann.sql(AVERAGES, epsilon=2)
    assert bob.sql(AVERAGES, epsilon=1)["mean"] != first["mean"]
    assert db.budget.spent.epsilon == 3


def test_an_answer_that_rests_on_a_colleagues_searches_is_not_given(team):
    db, _, ann, bob = team({"epsilon": 9})
    ann["t"].noisy_sum("price", epsilon=1)
    hers, his = (own["t"].group_by("shop").noisy_sum("price", epsilon=1) for own in (ann, bob))
    assert ["earlier" in " ".join(own.notes) for own in (hers, his)] == [True, False]
    assert db.budget.spent.epsilon == 3


def test_no_name_of_a_colleagues_shows(team):
    _, _, ann, bob = team({"epsilon": 9})
    ann["t"].with_columns(merger="price").noisy_sum("merger", epsilon=1)
    answer = bob["t"].noisy_sum("price", epsilon=1)
    assert "merger" not in repr((answer, bob.budget.history()))


def test_a_colleagues_noise_is_never_pooled_with_itself(team):
    db, _, ann, bob = team({"rho": 5}, rho=9)

    def ask(analyst, rho):
        return analyst["t"].noisy_sum("age", rho=rho, max_rows=3)

    hers, his = [ask(ann, 1)], [ask(bob, 1), ask(bob, 2)]
    assert (db.budget.spent.rho, his[0]) == (2, hers[0])
    assert (ask(ann, 2), db.budget.spent.rho, ann.budget.spent.rho) == (his[1], 2, 2)


@pytest.mark.parametrize(("total", "cap"), [(3, 3), (9, 2)])
def test_a_refusal_is_the_same_whether_or_not_a_colleague_has_asked(team, total, cap):
    _, _, ann, bob = team({"epsilon": cap}, epsilon=total)
    bob["t"].noisy_count(epsilon=0.5)
    ann.sql(AVERAGES, epsilon=2)
    refusals = []
    for query in AVERAGES, "SELECT SUM(age) FROM t":
        with pytest.raises(BudgetExceeded) as refusal:
            bob.sql(query, epsilon=2)
        refusals.append(str(refusal.value))
    assert refusals[0] == refusals[1]


def test_a_colleagues_answer_takes_a_whole_slot_and_ones_own_none(team):
    slots = []

    class Noted(Unscheduled):
        def seconds(self, work, planning, memory):
            return 60 + work.nanoseconds / 1e12

        def end(self, seconds):
            slots.append(seconds)
            return Schedule.end(self, seconds)

    _, server, *analysts = team({"epsilon": 3}, Noted())
    for analyst in analysts * 2:
        analyst.sql(AVERAGES, epsilon=1)
    assert slots == [slots[0]] * 2
    assert analysts[0].explain_sql(AVERAGES, epsilon=1).seconds is None
    client = server.client(server.token("cy", epsilon=3))
    replies = [client.post("sql", json={"sql": AVERAGES, "epsilon": 1}).json() for _ in range(2)]
    assert [(own["cost"]["epsilon"], own["remaining"]["epsilon"]) for own in replies] == [(1, 2), (0, 2)]


def test_an_answer_kept_by_another_server_meanwhile_gives_no_colleague_more_than_their_cap(opened, serve):
    def ask(analyst, rho):
        return analyst["t"].noisy_count(rho=rho)

    class Overtaken(Unscheduled):
        def end(self, seconds):  # between the checker and the reader
            rmtree(f"{quick.service.ledger.store.path}-turns")
            ask(connect(quick.url, token=token), 0.75)
            return Schedule.end(self, seconds)

    quick, slow = (serve(curator_of(opened(rho=9)), schedule) for schedule in (None, Overtaken()))
    token, bob = quick.token("ann", rho=5), quick.connect("bob", rho=1)
    hers = connect(slow.url, token=token)
    ask(hers, 1)
    ask(bob, 0.75)
    ask(bob, 1)
    spent = [[own.cost.rho for past in one.budget.history() for own in past.measurements] for one in (hers, bob)]
    assert spent == [[1, 0.75], [0.75, 0.25]]


def test_asking_two_servers_at_once_does_not_show_that_a_colleague_has_asked(opened, serve):
    def ask(server):
        return connect(server.url, token=token)["t"].noisy_count(epsilon=1)

    class Overtaken(Unscheduled):
        def wait(self, end, reader):  # the reader has its answer, and nothing is kept yet
            has_answer = super().wait(end, reader)
            meanwhile.append(threads.submit(ask, quick))
            wait(meanwhile, timeout=1)
            return has_answer

    quick, slow = (serve(curator_of(opened()), schedule) for schedule in (None, Overtaken()))
    token, meanwhile = quick.token("bob"), []
    quick.connect("ann")["t"].noisy_count(epsilon=1)
    with ThreadPoolExecutor() as threads:
        first = ask(slow)
    # Two equal draws that were both paid for could only be a colleague's.
    assert [first.cost.epsilon, meanwhile[0].result().cost.epsilon] == [1, 0]


def test_a_request_that_is_paid_for_again_gets_a_new_draw_and_the_first_stays_shared(team):
    db, _, ann, bob = team({"epsilon": 9, "delta": 1e-5})

    def ask(analyst, **cost):
        return analyst["t"].noisy_select(range(100), lambda _: 0, max_rows=1, **cost)

    first = ask(ann, epsilon=1)
    ask(ann, epsilon=0.5, delta=1e-6)  # neither covers the other, so this takes the first one's place
    ask(ann, epsilon=1)
    assert (ask(bob, epsilon=1), db.budget.spent.epsilon) == (first, 2.5)


def test_a_colleagues_answer_that_could_not_be_kept_is_not_given_again(team, monkeypatch):
    db, _, ann, bob = team({"epsilon": 3})
    ann["t"].noisy_count(epsilon=1, max_rows=1)
    monkeypatch.setattr("pinqpy.storage.ledger.MAX_ANSWER", 0)
    for spent in 1, 2:
        bob["t"].noisy_count(epsilon=1, max_rows=1)
        assert db.budget.spent.epsilon == spent


@pytest.mark.parametrize(
    ("ask", "spent"),
    [
        (lambda table: table.noisy_sum("price", epsilon=1), 1),
        (lambda table: table.limit_rows(1).noisy_sum("price", epsilon=1), 2),
        (lambda table: table.noisy_count_distinct("town", epsilon=1), 2),
        (lambda table: table.group_by("town").noisy_count(epsilon=1), 2),
        (lambda table: table.limit_rows(1).noisy_bounds("price", epsilon=1), 2),
    ],
)
def test_an_answer_that_shows_an_earlier_openings_cut_is_not_given_to_a_colleague(opened, serve, ask, spent):
    for name in "ann", "bob":
        db = opened(unit="who")
        ask(serve(curator_of(db)).connect(name)["t"])
    assert db.budget.spent.epsilon == spent


def test_a_colleagues_answer_writes_as_much_to_the_ledger_as_a_new_one(tmp_path, serve):
    create_ledger(ledger := tmp_path / "days.ledger", epsilon=9)
    db = Database(ledger=ledger, reuse=True, periods=Periods("year", since="2020-01-01"))
    db.add_private("t", {"day": [date(2020, 1, 1)]}, rows_per_unit=1, time="day")
    server, written = serve(curator_of(db)), []
    for analyst in [server.connect(name, epsilon=9) for name in ("ann", "bob")]:
        changes = partial(server.service.ledger.store.with_tables, lambda db: db.total_changes)
        analyst.sql("SELECT COUNT(*) FROM t", epsilon=1)  # so that each has rows of their own
        before = changes()
        analyst.sql("SELECT year(day), COUNT(*) FROM t WHERE day < '2023-01-01' GROUP BY 1", epsilon=1)
        written.append(changes() - before)
    assert (written[0], db.budget.spent.epsilon) == (written[1], 2)


def test_a_reader_answers_while_the_ledger_is_locked(tmp_path, serve, monkeypatch):
    """A wait would fill its slot, and whoever waited for its own lock would learn how long the rows took."""

    def answer_under_lock(*args):
        monkeypatch.setattr("pinqpy.storage.sqlite.WAIT_SECONDS", 0)
        with closing(sqlite3.connect(ledger, timeout=30)) as other:
            other.execute("BEGIN EXCLUSIVE")
            return answer(*args)

    create_ledger(ledger := tmp_path / "days.ledger", epsilon=9, delta=1e-6)
    db = Database(ledger=ledger, reuse=True, periods=Periods("year", since="2020-01-01"))
    db.add_private("t", {"day": [date(2020, 1, 1)]}, rows_per_unit=1, time="day")
    answer = _Worker._answer
    monkeypatch.setattr(_Worker, "_answer", answer_under_lock)
    server = serve(curator_of(db))
    for name, since, years in ("ann", 2021, 2), ("bob", 2020, 3):
        trend = f"SELECT year(day), COUNT(*) FROM t WHERE day >= '{since}-01-01' AND day < '2023-01-01' GROUP BY 1"
        assert len(server.connect(name, epsilon=9).sql(trend, epsilon=1)) == years
    assert db.budget.spent.epsilon == 1
    assert server.connect("cy").sql("SELECT day, COUNT(*) FROM t GROUP BY day", epsilon=1).cost.delta > 0


def ask_for_many_cells(tmp_path, serve):
    """Ann and then Bob, for an outcome of megabytes. It is more than a socket holds."""
    create_ledger(ledger := tmp_path / "cells.ledger", epsilon=9)
    db = Database(ledger=ledger, reuse=True)
    db.add_private("t", {"k": [1]}, rows_per_unit=1, keys={"k": range(100_000)})
    server = serve(curator_of(db))
    hers, his = (server.connect(name).sql("SELECT k, COUNT(*) FROM t GROUP BY k", epsilon=1) for name in ("ann", "bob"))
    assert db.budget.spent.epsilon == 1
    return hers.to_arrow(), his.to_arrow()


def test_others_write_to_the_ledger_while_a_colleagues_outcome_is_read(tmp_path, serve, monkeypatch):
    """If the reply to a second token had to wait, it would show that a colleague had asked."""

    def write_and_receive(checker):
        checker.poll(30)
        with closing(sqlite3.connect(tmp_path / "cells.ledger", timeout=1)) as other, other:
            other.execute("BEGIN EXCLUSIVE")
            other.executemany("INSERT INTO reusable (content) VALUES (zeroblob(?))", [[n] for n in range(0, 9_000, 9)])
        return received(checker)

    received = Brief.received
    monkeypatch.setattr(Brief, "received", write_and_receive)
    hers, his = ask_for_many_cells(tmp_path, serve)
    assert hers == his


def test_a_checker_holds_little_of_a_colleagues_outcome_at_a_time(tmp_path, serve, monkeypatch):
    """After a large block, its allocator would make the reply with fewer new pages, and so sooner."""

    def traced(*args):
        tracemalloc.start()
        brief(*args)
        (tmp_path / "peak").write_text(str(tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()

    brief = _Checker._brief_reader
    monkeypatch.setattr(_Checker, "_brief_reader", traced)
    ask_for_many_cells(tmp_path, serve)
    assert int((tmp_path / "peak").read_text()) < 2**18


def test_a_reader_whose_bills_are_not_those_that_were_paid_answers_nothing(team, monkeypatch):
    bill = _Reader._bill
    monkeypatch.setattr(_Reader, "_bill", lambda *args: bill(*args)._replace(account=Account()))
    _, server, ann, _ = team({"epsilon": 3})
    with pytest.raises(ServerError, match="in two ways"):
        ann.sql(AVERAGES, epsilon=1)
    assert (ann.budget.spent.epsilon, server.service.overruns.all()) == (1, [])


def test_a_slot_starts_after_the_wait_for_the_ledger(team, monkeypatch):
    def charge_and_lock(*args):
        paid = charge(*args)
        other = sqlite3.connect(server.service.ledger.store.path, check_same_thread=False)
        other.execute("BEGIN EXCLUSIVE")
        Timer(0.3, lambda: events.append("free") or other.close()).start()
        return paid

    class Noted(Unscheduled):
        def end(self, seconds):
            events.append("slot")
            return Schedule.end(self, seconds)

    events, charge = [], _Turn._charge
    _, server, *analysts = team({"epsilon": 3}, Noted())
    monkeypatch.setattr(_Turn, "_charge", charge_and_lock)
    for analyst in analysts:
        analyst.sql(AVERAGES, epsilon=1)
    assert events == ["free", "slot"] * 2


def test_a_query_is_answered_though_the_ledger_grew_while_its_checker_waited(team, monkeypatch):
    def charge_and_grow(*args):
        paid = charge(*args)
        other = sqlite3.connect(server.service.ledger.store.path, check_same_thread=False)
        other.execute("BEGIN EXCLUSIVE")
        other.execute("INSERT INTO reusable (content) VALUES (zeroblob(100000))")
        Timer(0.3, lambda: other.commit() or other.close()).start()
        return paid

    charge = _Turn._charge
    _, server, ann, bob = team({"epsilon": 3})
    monkeypatch.setattr(_Turn, "_charge", charge_and_grow)
    assert ann.sql(AVERAGES, epsilon=1).to_arrow() == bob.sql(AVERAGES, epsilon=1).to_arrow()


def test_a_ledger_that_fails_right_after_a_charge_is_no_overrun(team, monkeypatch, caplog):
    def fail(*args):
        raise DataError("The disk has gone.")

    monkeypatch.setattr(_Checker, "_brief_reader", fail)
    _, server, ann, _ = team({"epsilon": 3})
    with pytest.raises(ServerError, match="It stays charged"):
        ann.sql(AVERAGES, epsilon=1)
    assert (ann.budget.spent.epsilon, server.service.overruns.all()) == (1, [])
    assert "The disk has gone." in caplog.text


def test_an_answer_under_other_declared_bounds_is_not_given_again(tmp_path, sales, serve):
    create_ledger(ledger := tmp_path / "ages.ledger", epsilon=9)
    found = []
    for name, most in ("ann", 1), ("bob", 100):
        db = Database(ledger=ledger, reuse=True, data_version="1")
        db.add_private("t", sales, rows_per_unit=1, bounds={"age": (0, most)})
        for table in db["t"], serve(curator_of(db)).connect(name)["t"]:
            found.append(table.noisy_above_threshold(["age"], col, 500_000, epsilon=1))
    assert found == [None, None, "age", "age"]


def test_a_covariance_is_answered_anew_when_its_second_value_has_other_declared_bounds(tmp_path, sales):
    create_ledger(ledger := tmp_path / "prices.ledger", epsilon=9)
    for most, cost in (1, 1), (500, 1), (500, 0):
        db = Database(ledger=ledger, reuse=True, data_version="1")
        db.add_private("t", sales, rows_per_unit=1, bounds={"age": (0, 100), "price": (0, most)})
        assert db.sql("SELECT covar_pop(age, price) FROM t", epsilon=1).cost.epsilon == cost


def test_a_query_whose_token_is_revoked_while_it_waits_for_a_slot_is_not_charged(team):
    db, server, ann, _ = team({"epsilon": 3})

    @contextmanager
    def revoked_meanwhile():
        server.service.tokens.revoke("ann")
        yield

    server.service.slots = revoked_meanwhile()
    with pytest.raises(ServerError, match="revoked"):
        ann["t"].noisy_count(epsilon=1)
    assert db.budget.spent.epsilon == 0


def test_an_analyst_gets_none_of_the_curators_answers_or_cells(team):
    db, _, ann, _ = team({"epsilon": 3})
    db["t"].group_by("shop").noisy_count(epsilon=9, max_rows=3)
    db["t"].noisy_count(epsilon=9, max_rows=3)
    assert ann["t"].explain(n=agg.count(), within=50, max_rows=3).cost.epsilon
    assert ann["t"].noisy_count(epsilon=1, max_rows=3).cost.epsilon == 1


def test_a_repeated_charge_grants_nothing_and_is_for_no_part():
    ledger, cap = Ledger(Cost(9)), Cap("ann", Cost(5))
    [charge] = ledger.charge_each([(Account((cap,)), True)], Cost(1), "again")
    assert (charge.granted, ledger.spent(Account((cap,))), ledger.spent(Account())) == (Cost(), Cost(1), Cost())
    with pytest.raises(PermissionError):
        ledger.charge_each([(Account((cap, Part("p", 0))), True)], Cost(1), "again")


def test_a_cap_that_is_a_trace_short_gets_no_colleagues_answer_and_gives_none(opened, serve):
    server, costs = serve(curator_of(opened())), []
    for name, cap in ("ann", 1 - 1e-10), ("bob", 2), ("cy", 1 - 1e-10):
        (analyst := server.connect(name, epsilon=cap))["t"].noisy_count(epsilon=1)
        costs += [float(own.cost.epsilon) for own in analyst.budget.history()[0].measurements]
    assert costs == [1 - 1e-10, 1, 1 - 1e-10]


def _sums(table, *bounds):
    sums = {f"sum{i}": agg.sum("age", bounds=own) for i, own in enumerate(bounds)}
    return table.noisy_aggregate(**sums, max_rows=1, epsilon=1)


def _joined_with_its_towns(table, **copies):
    few = table.limit_rows(1).select("town").take(9, "town")
    return few.join(few.select("town", **copies).distinct(), on="town").select("town")


def _choice(table):
    return table.noisy_select(["x", "y"], lambda town: col("town") == town, epsilon=1)


def _average_of_totals(table, **more):
    return table.group_by("who").aggregate(total=agg.sum("price"), **more).noisy_average("total", epsilon=1)


@pytest.mark.parametrize(
    ("ask", "hers", "his"),
    [
        (lambda table, own: _sums(table, *own), [(0, 9), (0, 99)], [(0, 99), (0, 9)]),
        (lambda table, own: table.group_by("shop", keys=own).noisy_sum("price", epsilon=1), list("abcdef"), None),
        (lambda table, own: _joined_with_its_towns(table, **own).noisy_count(epsilon=1), {}, {"again": "town"}),
        (lambda table, own: _choice(_joined_with_its_towns(table, **own)), {}, {"again": "town"}),
        (lambda table, own: _average_of_totals(table, **own), {}, {"rows": agg.count()}),
    ],
    ids=["order of measurements", "use of searches", "scale of noise", "scale of a choice", "rows of searches"],
)
def test_a_colleagues_spelling_is_not_shared_where_it_would_show(team, ask, hers, his):
    db, _, ann, bob = team({"epsilon": 3})
    ask(ann["t"], hers)
    ask(bob["t"], his)
    assert db.budget.spent.epsilon == 2
