"""What a worker may use up, and what it may carry from one request to the next."""

import gc
import json
import os
import resource
import sys
import time
import weakref
from contextlib import closing
from fractions import Fraction
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pytest

from pinqpy import DataError, QueryError, ServerError, col
from pinqpy.curator.opening import OpenCatalog
from pinqpy.expressions import bind as binding
from pinqpy.expressions.bind import Bound
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Allocation, Concat
from pinqpy.server import messages, openings, workers
from pinqpy.server.schedule import Schedule
from pinqpy.strategy.aggregate import AggregateJob
from pinqpy.validity import ReusableHoldout
from pinqpy.validity.job import OpenHoldoutJob

COUNT = {"sql": "SELECT k, COUNT(*) AS n FROM t GROUP BY k", "epsilon": 0.1}


@pytest.fixture
def living(tmp_path, monkeypatch):
    """Waits until just so many workers are alive, and says whether they are."""
    born, serve = tmp_path / "workers", workers._Worker.serve
    born.mkdir()
    monkeypatch.setattr(workers._Worker, "serve", lambda *args: (born / str(os.getpid())).touch() or serve(*args))

    def exists(worker):
        try:
            return bool(os.getpgid(int(worker.name)))
        except ProcessLookupError:
            return False

    def living(count):
        deadline = time.monotonic() + 20
        while (found := sum(map(exists, born.iterdir()))) != count and time.monotonic() < deadline:
            time.sleep(0.01)
        return found == count

    return living


def test_a_revoked_analysts_workers_end_with_no_further_request(curator, serve, monkeypatch, living):
    monkeypatch.setattr("pinqpy.server.service.SWEEP_SECONDS", 0.01)
    server = serve(curator)
    ann, bob = (ReusableHoldout(db["t"], db["p"].with_columns(x="n"), epsilon=1) for db in map(server.connect, "ab"))
    assert living(4)
    server.service.tokens.revoke("a")
    assert living(2) and bob.average(col("x") > 4) > -99
    with pytest.raises(ServerError, match="revoked"):
        ann.average(col("x") > 4)


def test_workers_are_limited_in_all_and_no_holdout_is_lost_to_make_room(curator, serve, monkeypatch, living):
    monkeypatch.setattr(messages, "MAX_ANALYSTS", 2)
    server = serve(curator)
    ann, *others = map(server.connect, "abcd")
    holdout = ReusableHoldout(ann["t"], ann["p"].with_columns(x="n"), epsilon=1)
    for other in others * 2:
        other["t"].noisy_count(epsilon=0.5)
    assert living(4) and holdout.average(col("x") > 4) > -99
    ReusableHoldout(other["t"], other["p"].with_columns(x="n"), epsilon=1)
    with pytest.raises(ServerError, match="workers for 2 analysts"):
        others[0]["t"].noisy_count(epsilon=1)
    assert curator.balance(None).spent.epsilon == 5


def test_an_analyst_who_is_waiting_for_an_answer_keeps_their_workers(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "MAX_ANALYSTS", 1)
    server = serve(curator)
    bob = server.client(server.token("bob"))
    with server.service._pairs.turn("ann"):
        server.service._pairs.free()
        assert bob.post("sql", json=COUNT).status_code == 429
    assert bob.post("sql", json=COUNT).is_success


def test_too_many_caps_are_refused_before_the_ledger_is_asked(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "MAX_PARTS", 2)
    table = serve(curator).connect()["t"]

    def capped(plan, number):
        return Allocation(plan, Fraction(1), Fraction(0), Fraction(0), str(number))

    def nested(caps):
        return table._then(reduce(capped, range(caps), table._plan))

    nested(messages.MAX_CAPS).noisy_count(epsilon=0.5)
    parts = table.partition("x", range(3)).values()
    table._then(Concat(tuple(part._plan for part in parts))).noisy_count(epsilon=0.5)  # beside each other, not nested
    for method in "charge", "remaining", "spent", "history":
        monkeypatch.setattr(curator.ledger, method, None)
    beside = table._then(Concat(tuple(capped(table._plan, number) for number in range(messages.MAX_CAPS + 1))))
    for deep in nested(1000), reduce(lambda rows, _: rows.partition("k")["a"], range(3), table), beside:
        for ask in partial(deep.noisy_count, epsilon=0.1), deep.budget.history, deep.budget.guarantee:
            with pytest.raises(QueryError, match="limits are 100 and 2"):
                ask()


def test_no_trace_of_private_rows_reaches_a_reply_that_has_no_slot(curator, serve, monkeypatch):
    """A trace can be a warm cache, or memory that the allocator has kept."""
    traces, run, balance = [], AggregateJob.run, type(curator).balance
    monkeypatch.setattr(AggregateJob, "run", lambda *args: traces.append(1) or run(*args))
    monkeypatch.setattr(type(curator), "balance", lambda gate, plan: len(traces) or balance(gate, plan))
    table = serve(curator).connect()["t"]
    table.noisy_count(epsilon=1)
    assert table.budget.spent.epsilon == 1


def test_a_checker_inherits_nothing_from_the_process_that_read_the_rows(curator, serve, monkeypatch):
    """It would inherit that one's free heap, in which a plan can lie unseen. The size of that follows from the rows."""
    traces, copy, balance = [], OpenCatalog.copy_plainly, type(curator).balance
    monkeypatch.setattr(OpenCatalog, "copy_plainly", lambda catalog: traces.append(1) or copy(catalog))

    def looking(checker, plan):
        return None if traces or set(checker.catalog.engine.sources) != {"p"} else balance(checker, plan)

    monkeypatch.setattr(type(curator), "balance", looking)
    database = serve(curator).connect()
    database.sql("SELECT COUNT(*) FROM t JOIN p ON x = n", epsilon=1)
    assert database["t"].budget.spent.epsilon == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the limit")
def test_a_request_cannot_take_all_the_memory(curator, serve, monkeypatch):
    def greedy(*_):
        return np.empty(2**33, np.int8)[:1].size  # never touched, so harmless if it is granted

    monkeypatch.setattr(workers, "MACHINE_MEMORY", 3 * 2**31)
    run = AggregateJob.run
    monkeypatch.setattr(OpenCatalog, "repeats", greedy)
    monkeypatch.setattr(
        AggregateJob, "run", lambda job, rows, cost: (cost.epsilon < 1 or greedy()) and run(job, rows, cost)
    )
    database = serve(curator).connect()
    with pytest.raises(ServerError, match="too much memory"):
        database.sql("SELECT COUNT(*) FROM t JOIN p ON x = n", epsilon=0.5)
    with pytest.raises(ServerError, match="stays charged"):
        database.sql(COUNT["sql"], epsilon=1)
    assert len(database.sql(COUNT["sql"], epsilon=0.5)) == 2 and database.budget.spent.epsilon == 1.5


def test_a_reply_or_a_history_that_is_too_large_stays_out_of_the_servers_process(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "MAX_REPLY", 2000, raising=False)
    server = serve(curator)
    ann = server.client(server.token())
    wide = ann.post("sql", json=COUNT | {"sql": f"SELECT k || '{'x' * 1000}' AS s, COUNT(*) FROM t GROUP BY 1"})
    assert wide.status_code == 413 and "2,000 bytes" in wide.text and "stays charged" in wide.text
    assert all(ann.post("sql", json=COUNT).is_success for _ in range(4))
    monkeypatch.setattr(curator.ledger, "history", None)
    assert "pinqpy history" in ann.get("history").json()["detail"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the limit")
@pytest.mark.parametrize("allocate", [pa.allocate_buffer, lambda size: np.empty(size, np.int8)], ids=["arrow", "numpy"])
def test_memory_that_an_earlier_query_left_takes_no_room_from_the_next(curator, serve, monkeypatch, allocate):
    kept, run = [], AggregateJob.run  # never touched, as addresses that an allocator keeps
    monkeypatch.setattr(workers, "MACHINE_MEMORY", 3 * 2**31)
    monkeypatch.setattr(AggregateJob, "run", lambda *args: kept.append(allocate(3 * 2**29)) or run(*args))
    database = serve(curator).connect()
    assert [len(database.sql(COUNT["sql"], epsilon=1)) for _ in range(3)] == [2, 2, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the limit")
def test_a_plan_that_would_take_the_room_of_the_work_is_refused_for_free(curator, serve, monkeypatch):
    """Each column's keys are worked out while planning, and take 4 MB."""
    monkeypatch.setattr(workers, "MACHINE_MEMORY", 3 * 2**30)
    columns = ", ".join(f"repeat(secret, {950 + i}) AS c{i}" for i in range(50))
    rows = f"SELECT {columns} FROM t WHERE secret IN {tuple(map(str, range(1000, 2000)))}"
    server = serve(curator)
    reply = server.client(server.token()).post("sql", json=COUNT | {"sql": f"SELECT COUNT(*) FROM ({rows})"})
    assert reply.status_code == 413 and "too much memory" in reply.text
    assert curator.balance(None).spent.epsilon == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the limit")
def test_memory_that_a_checker_has_kept_gets_no_later_query_refused(curator, serve, monkeypatch):
    kept, finish = [], AggregateJob.finish
    monkeypatch.setattr(workers, "MACHINE_MEMORY", 3 * 2**31)
    monkeypatch.setattr(AggregateJob, "finish", lambda *args: kept.append(np.empty(2**29, np.int8)) or finish(*args))
    table = serve(curator).connect()["t"]
    assert [table.noisy_count(epsilon=3) for _ in range(3)] == pytest.approx([100] * 3, abs=10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the limit")
@pytest.mark.parametrize("kind", [AggregateJob, OpenHoldoutJob])
def test_a_plan_that_fits_a_new_checker_is_not_refused_by_a_used_one(curator, serve, monkeypatch, kind):
    """A plan has 256 MiB. An earlier request leaves 100, and the later one, or the two holdouts, take 200."""

    def large(job, *args):
        job.ballast = np.empty((200 if kind is AggregateJob else 100) * 2**20, np.int8)
        start(job, *args)

    def untidy(own, plan):
        kept.append(np.empty(100 * 2**20, np.int8))
        return balance(own, plan)

    kept, start, balance = [], kind.__init__, type(curator).balance
    monkeypatch.setattr(workers, "MACHINE_MEMORY", 3 * 2**31)
    monkeypatch.setattr(kind, "__init__", large)
    monkeypatch.setattr(type(curator), "balance", untidy)
    database = serve(curator).connect()
    opening = partial(ReusableHoldout, database["t"], database["p"].with_columns(x="n"))
    for spent in 0, 1:
        assert database.budget.spent.epsilon == spent
        (database["t"].noisy_count if kind is AggregateJob else opening)(epsilon=1)
    assert database.budget.spent.epsilon == 2


def test_a_slot_allows_for_the_bytes_of_its_request(curator, serve, monkeypatch):
    monkeypatch.setattr("pinqpy.server.schedule.PLANNING_SECONDS", 60)
    server = serve(curator, Schedule())
    ann, body = server.client(server.token()), json.dumps(COUNT)
    short, long = (ann.post("explain", content=body + " " * spaces).json()["seconds"] for spaces in (0, 16_000_000))
    assert long - short > 0.1


@pytest.mark.parametrize("limits", [(2**30, resource.RLIM_INFINITY), (2**31, 2**31)], ids=["soft", "hard"])
@pytest.mark.parametrize("used", [2**28, 2**29])
def test_the_limit_that_a_refusal_shows_is_the_same_whatever_the_data_takes(curator, serve, monkeypatch, limits, used):
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    monkeypatch.setattr(workers._Memory, "_used", staticmethod(lambda: used))
    with pytest.raises(QueryError, match=r"limit is 0\.875 GiB"):
        serve(curator, Schedule()).connect().explain_sql("SELECT secret, COUNT(*) FROM t GROUP BY 1", epsilon=1)


def test_data_that_leaves_a_query_too_little_of_a_hard_limit_starts_no_server(curator, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**31, 2**31))
    monkeypatch.setattr(workers._Memory, "_used", staticmethod(lambda: 2**30 + 1))
    with pytest.raises(DataError, match="ulimit -S -d"):
        workers.Setup.of(curator, {}, Schedule())


def test_no_slot_has_to_collect_what_earlier_ones_left(curator, serve, monkeypatch):
    kept, run = [], AggregateJob.run

    def keeping(*args):
        if any(own is old for own in gc.get_objects() for old in kept):
            raise RuntimeError
        kept.append([])
        return run(*args)

    monkeypatch.setattr(AggregateJob, "run", keeping)
    database = serve(curator).connect()
    assert [len(database.sql(COUNT["sql"], epsilon=1)) for _ in range(2)] == [2, 2]


def test_no_slot_has_to_free_the_plans_of_earlier_ones(curator, serve, monkeypatch):
    """A cache that holds them would drop them in the slot of a small query."""
    made, earlier, receive = weakref.WeakSet(), [], workers._Worker._answer

    def noting(start):
        return lambda own, *args, **named: start(own, *args, **named) or made.add(own)

    def answering(worker, *args):
        if earlier and made:
            raise RuntimeError
        earlier.append(1)
        with monkeypatch.context() as patch:
            for kind in Bound, Column:
                patch.setattr(kind, "__init__", noting(kind.__init__))
            return receive(worker, *args)

    monkeypatch.setattr(workers._Worker, "_answer", answering)
    database = serve(curator).connect()
    query = "SELECT k, COUNT(*) FROM (SELECT k, x * 2 AS twice FROM t) JOIN p ON twice = n + 1 GROUP BY k"
    assert [len(database.sql(query, epsilon=1)) for _ in range(2)] == [2, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="It counts threads in /proc.")
def test_a_reader_starts_no_thread_to_multiply_matrices(curator, serve, monkeypatch, tmp_path):
    def multiplying(*arguments):
        before = set(os.listdir("/proc/self/task"))
        np.ones((600, 600)) @ np.ones((600, 600))
        (tmp_path / "started").write_text(str(len(set(os.listdir("/proc/self/task")) - before)))
        return run(*arguments)

    run = AggregateJob.run
    monkeypatch.setattr(AggregateJob, "run", multiplying)
    serve(curator).connect().sql(COUNT["sql"], epsilon=0.1)
    assert (tmp_path / "started").read_text() == "0"


def test_a_checker_times_all_the_keys_that_a_holdouts_step_works_out(curator, serve, monkeypatch, tmp_path):
    """The optimiser moves this filter below the column that it tells of, so the settled plan does not show the keys."""
    infer = binding.infer

    def noting(steps, fields, given):
        if "secret" in fields and fields["secret"].keys is not None and steps[-1].name == "gt":
            (tmp_path / f"inferred-{os.getpid()}").touch()
        return infer(steps, fields, given)

    monkeypatch.setattr(binding, "infer", noting)
    database = serve(curator).connect()
    table = database["t"].with_columns(secret=col("secret").lower()).where(col("secret").is_in(["a", "b"]))
    holdout = ReusableHoldout(table, database["p"].with_columns(secret=col("n").cast("text")), epsilon=1)
    holdout.average(col("secret") > "a")
    assert len(list(tmp_path.glob("inferred-*"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the limit")
def test_an_opening_whose_checkers_fail_to_start_ends_its_readers(curator, monkeypatch):
    def fail(public):
        raise DataError("No checkers.")

    ended, hang_up = [], openings._hang_up
    monkeypatch.setattr(openings, "_hang_up", lambda orders: ended.append(orders) or hang_up(orders))
    with closing(openings.Openings(partial(workers.Setup.of, curator, {}, Schedule()), fail)) as forks:
        with pytest.raises(DataError, match="No checkers") as kept:
            forks.open(beside_readers=False)
        assert (len(ended), bool(kept.traceback)) == (1, True)


def test_open_holdouts_share_the_room_of_one_plan(curator, serve, monkeypatch):
    """Each plan takes 100 MiB, of 256."""
    start = OpenHoldoutJob.__init__

    def large(job, *args):
        job.ballast = np.empty(100 * 2**20, np.int8)
        start(job, *args)

    monkeypatch.setattr(workers, "MACHINE_MEMORY", 3 * 2**31)
    monkeypatch.setattr(OpenHoldoutJob, "__init__", large)
    database = serve(curator).connect()
    opening = partial(ReusableHoldout, database["t"], database["p"].with_columns(x="n"), epsilon=1)
    holdouts = [opening(), opening()]
    with pytest.raises(QueryError, match="open holdouts"):
        opening()
    assert all(own.average(col("x") > 4) > -99 for own in holdouts)
    database["t"].noisy_count(epsilon=1)
    assert database["t"].budget.spent.epsilon == 3
