"""When replies leave, and what follows an overrun. Wall times are only ever held to lower bounds here."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from pinqpy import PrivateTable, QueryError, ServerError, col
from pinqpy.engine import slices
from pinqpy.io.dataset import Ceilings
from pinqpy.server import schedule, workers
from pinqpy.server.overruns import ALLOWED
from pinqpy.server.schedule import Schedule
from pinqpy.server.work import Work
from pinqpy.strategy.aggregate import AggregateJob
from pinqpy.validity import ReusableHoldout
from tests.served import Unscheduled

COUNT = {"sql": "SELECT k, COUNT(*) AS n FROM t GROUP BY k", "epsilon": 0.1}
SMALL = {"t": Ceilings(1000, cell_bytes=16)}


class Patient(Unscheduled):
    """Works out real slots and notes them, but waits for answers in place of the clock."""

    seconds, booked = Schedule.seconds, None

    def end(self, seconds):
        self.booked.append(seconds)
        return super().end(60)


@pytest.fixture
def booked(monkeypatch):
    monkeypatch.setattr(schedule, "PLANNING_SECONDS", 60)
    monkeypatch.setattr(Patient, "booked", [])
    return Patient.booked


def test_neighbours_have_the_same_slots_and_explain_shows_them(serve, booked):
    def shown(rows):
        data = {"x": range(rows), "s": ["a"] * (rows - 1) + ["ab" * 20 * (rows - 2)]}
        table = serve(PrivateTable(data, epsilon=9)._curator, Patient(), {"t": Ceilings(10**6)}).connect()["t"]
        for condition in "x = 2", "regexp_matches(s, 'a.*c')":
            query = f"SELECT COUNT(*) FROM t WHERE {condition}"
            table.sql(query, epsilon=1)
            explanation = table.explain_sql(query, epsilon=1)
            assert f"after {explanation.seconds:g} s" in repr(explanation)
            yield explanation.seconds

    without, with_them = list(shown(2)), list(shown(3))
    assert booked == without + with_them and without == with_them and without[0] < 0.3 < without[1]


def test_a_holdouts_step_has_a_slot_for_its_scores_even_if_the_checker_is_new(curator, serve, booked):
    server = serve(curator, Patient())
    database = server.connect()
    holdout = ReusableHoldout(database["t"], database["p"].with_columns(x="n"), epsilon=1)
    with server.service._pairs.turn("ann") as pair:
        pair.dismiss(reader=False)
    holdout.average(col("x") > 4)
    holdout.average(col("x").cast("text") > "4")
    assert len(booked) == 3 and booked[2] > booked[1] + 1


@pytest.mark.parametrize("limit, memory, words", [(1, 2**40, "limit is 1 s"), (64, 3 * 2**30, "limit is 0.875 GiB")])
def test_a_plan_past_a_limit_is_refused_for_free(curator, serve, booked, monkeypatch, limit, memory, words):
    monkeypatch.setattr(workers, "MACHINE_MEMORY", memory)
    database = serve(curator, Patient(limit)).connect()
    for ask in database.sql, database.explain_sql:
        with pytest.raises(QueryError, match=f"{words}.*Nothing was charged.*lower ceilings"):
            ask("SELECT secret, COUNT(*) FROM t WHERE x = -1 GROUP BY 1", epsilon=1)
    assert curator.ledger.history(None) == booked == []


def test_slow_planning_and_a_slow_machine_lengthen_a_slot():
    work = Work(1e9)
    assert (
        Schedule().seconds(work, 0.01, 2**30) == Schedule().seconds(work, 0.09, 2**30) == pytest.approx(2.2, abs=0.011)
    )
    assert Schedule().seconds(work, 3, 2**30) > 2.2 + 6 and Schedule(pace=3).seconds(work, 0, 2**30) >= 6.6


def test_no_reply_and_no_poll_comes_before_the_slot_ends_and_slots_take_turns(curator, serve, monkeypatch):
    ends, end = [], Schedule.end
    monkeypatch.setattr(Schedule, "end", lambda *args: ends.append(end(*args)) or ends[-1])
    server, key = serve(curator, Schedule(pace=2), SMALL), {"Idempotency-Key": "one"}
    ann, bob = (server.client(server.token(name)) for name in ("ann", "bob"))
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(ann.post, "sql", json=COUNT, headers=key)
        while not ends and not first.done():
            time.sleep(0.005)
        polls = [lambda: ann.get("history"), lambda: ann.post("sql", json=COUNT, headers=key), first.result]
        polls.append(lambda: bob.post("sql", json=COUNT))
        assert min(pool.map(lambda poll: poll() and time.monotonic(), polls)) >= ends[0]
    [(earlier, later)] = pairwise(ends)
    assert later - earlier >= 2 * schedule.BASE_SECONDS


def test_a_reader_keeps_one_core_busy_after_an_answer_and_after_an_error(curator, serve, monkeypatch, tmp_path):
    class Noting(Unscheduled):
        def fill(self, end):
            with (tmp_path / "filled").open("a") as file:
                file.write(f"{slices.THREADS} ")

    run = AggregateJob.run
    monkeypatch.setattr(slices, "THREADS", 4)
    monkeypatch.setattr(
        AggregateJob, "run", lambda job, access, cost: 1 / (cost.epsilon < 1) and run(job, access, cost)
    )
    table = serve(curator, Noting()).connect()["t"]
    table.noisy_count(epsilon=0.5)
    with pytest.raises(ServerError):
        table.noisy_count(epsilon=1)
    assert (tmp_path / "filled").read_text() == "1 " * 2

    clock = iter(range(100))
    monkeypatch.setattr(schedule, "monotonic", lambda: next(clock))
    monkeypatch.setattr(schedule, "sleep", None)
    Schedule().fill(50)
    assert next(clock) == 51


def test_every_failure_looks_the_same_and_a_few_stop_the_whole_dataset(curator, serve, monkeypatch, capfd, caplog):
    def fail(job, access, cost):
        os.write(2, b"hushhush")
        [lambda: int("hushhush"), lambda: os._exit(1), lambda: time.sleep(30)][int(cost.epsilon) - 1]()

    with monkeypatch.context() as patch:
        patch.setattr(AggregateJob, "run", fail)
        server, replies = serve(curator, Schedule(), SMALL), set()
    for epsilon in range(1, ALLOWED + 1):
        analyst = server.client(server.token(f"a{epsilon}"))
        start, reply = time.monotonic(), analyst.post("sql", json=COUNT | {"epsilon": epsilon})
        assert time.monotonic() - start >= schedule.BASE_SECONDS
        assert [past["rows"] for past in analyst.get("history").json()] == [None]
        replies.add((reply.status_code, reply.text))
    [(status, text)] = replies
    assert status == 422 and "hushhush" not in text + caplog.text + "".join(capfd.readouterr())

    restarted = serve(curator)
    newcomer = restarted.client(restarted.token())
    assert newcomer.post("sql", json=COUNT).status_code == 403 and newcomer.post("explain", json=COUNT).is_success
    assert curator.balance(None).spent.epsilon == 6
    server.service.overruns.clear()
    assert newcomer.post("sql", json=COUNT).is_success
