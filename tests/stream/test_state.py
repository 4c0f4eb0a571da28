import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from unittest.mock import Mock

import numpy as np
import pytest

from pinqpy import BudgetExceeded, Database, DataError, PrivateTable, QueryError, create_ledger
from pinqpy.storage.stream import StreamStore
from pinqpy.stream import RunningCount, RunningHistogram, RunningSum

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")
CAPPED = {"steps": 20, "rho": 1, "unit": "id", "max_rows": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "visits.stream"


@pytest.mark.parametrize("cost", [{"rho": 0.01}, {"epsilon": 0.1}])
def test_resuming_at_every_step_changes_nothing(cost, path, monkeypatch):
    def open_at(step, state):
        monkeypatch.setattr("pinqpy.mechanisms.continual.Continual._draw", lambda _, n: pattern[:n] * step)
        return RunningSum(bounds=(0, 9), steps=30, state=state, **cost)

    pattern = np.arange(1, 99) ** 2 * 10**12
    unbroken = open_at(0, None)
    for step in range(1, 31):
        resumed = open_at(step, path).step([step % 7], at=step)
        assert (resumed, resumed.interval()) == ((same := unbroken.step([step % 7])), same.interval())
    with pytest.raises(BudgetExceeded):
        open_at(31, path).step([], at=31)


def test_a_retry_gives_the_same_answer(path):
    first = RunningCount(steps=9, rho=1e-9, state=path)
    published = [first.step(5, at=1), first.step(5, at=2)]
    again = RunningCount(steps=9, rho=1e-9, state=path)
    assert [again.step(5, at=1), again.step(6, at=2), again.taken] == [*published, 2]


def test_a_step_with_no_number_is_refused_since_its_retry_would_count_twice(path):
    stream = RunningCount(steps=9, rho=1, state=path)
    with pytest.raises(QueryError, match=r"step\(events, at=n\)"):
        stream.step(5)
    assert stream.taken == 0


def test_caps_are_shared_and_survive(path, noise_off):
    one, two = RunningCount(state=path, **CAPPED), RunningCount(state=path, **CAPPED)
    assert [one.step(["a"], at=1), two.step(["a", "b"], at=2), one.step(["b"], at=3)] == [1, 2, 2]
    assert RunningCount(state=path, **CAPPED).step(["a", "b", "c"], at=4) == 3


def test_streams_that_start_together_pay_once(path):
    database = Database(epsilon=8)

    def start(_):
        return RunningCount(steps=6, epsilon=1e-3, state=path, budget=database).step(1, at=1)

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(start, range(6)))) == 1
    assert database.budget.spent.epsilon == 1e-3


def test_a_stream_resumes_under_the_ledger_that_paid_and_under_no_other(path, tmp_path):
    options = {"steps": 6, "epsilon": 1}
    create_ledger(tmp_path / "own.ledger", epsilon=1)
    RunningCount(**options, state=path, budget=Database(ledger=tmp_path / "own.ledger")).step(1, at=1)
    other = Database(epsilon=1)
    RunningCount(**options, budget=other)  # spends all of it, on a stream just like the first
    with pytest.raises(DataError, match="another ledger"):
        RunningCount(**options, state=path, budget=other)
    capped = PrivateTable({"x": [1]}, ledger=tmp_path / "own.ledger").allocate(epsilon=1)
    assert RunningCount(**options, state=path, budget=capped).taken == 1


def test_a_state_that_cannot_be_written_after_the_charge_says_that_the_charge_stands(path, monkeypatch):
    database = Database(epsilon=1)
    with pytest.raises(BudgetExceeded):
        RunningCount(steps=6, epsilon=2, state=path, budget=database)  # which leaves an empty state
    monkeypatch.setattr(StreamStore, "put", Mock(side_effect=OSError("no space")))
    with pytest.raises(DataError, match="The charge of ε = 1 stands"):
        RunningCount(steps=6, epsilon=1, state=path, budget=database)


def test_a_refused_charge_leaves_no_stream(path):
    database = Database(epsilon=1)
    with pytest.raises(BudgetExceeded):
        RunningCount(steps=6, epsilon=2, state=path, budget=database)
    assert RunningCount(steps=6, epsilon=1, state=path, budget=database).cost == database.budget.spent


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 5}, "steps: 4, not 5"),
        ({"epsilon": 2}, "cost: ε = 1, not ε = 2"),
        ({"rows_per_unit": 2}, "person"),
        ({"keys": ["b", "a"]}, "list of keys"),
        ({"budget": Database(epsilon=1)}, "no ledger paid"),
    ],
)
def test_a_stream_cannot_be_changed(path, change, message):
    options = {"keys": ["a", "b"], "steps": 4, "epsilon": 1, "state": path}
    RunningHistogram(**options).step(["a"], at=1)
    with pytest.raises(DataError, match=message):
        RunningHistogram(**options | change)
    assert RunningHistogram(**options).taken == 1


@POSIX
def test_the_state_and_its_journal_are_for_the_owner_alone(path):
    store = RunningCount(state=path, **CAPPED)._store

    def modes():
        store.put("totals", b"", 1)
        return [file.stat().st_mode & 0o777 for file in path.parent.iterdir()]

    assert store.transact(modes, write=True) == [0o600, 0o600]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("DELETE FROM terms", "damaged"),
        ("DELETE FROM state", "damaged"),
        ("DELETE FROM people WHERE number = 1", "damaged"),
        ("UPDATE state SET data = zeroblob(length(data))", "damaged"),
        ("DROP TABLE people", "damaged"),
        ("PRAGMA user_version = 2", "format version 2"),
    ],
)
def test_an_edited_state_is_refused(path, edit, message):
    stream = RunningCount(state=path, **CAPPED)
    stream.step(["a"], at=1), stream.step(["b"], at=2)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(edit)
    with pytest.raises(DataError, match=message):
        RunningCount(state=path, **CAPPED)


def test_damage_never_passes_for_another_history(path):
    published = RunningCount(state=path, **CAPPED).step(["a"], at=1)
    sound, refused = path.read_bytes(), 0
    flips = [sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :] for at in range(len(sound)) if sound[at]][::9]
    for damaged in [b"", b"id,page\n", sound[:5000], *flips]:
        path.write_bytes(damaged)
        refused += 1
        with suppress(DataError):
            stream = RunningCount(state=path, **CAPPED)
            assert (stream.taken, stream.total(), stream._caps._used) == (1, published, {b"a": 1})
            refused -= 1
    assert refused > len(flips) / 2


def test_a_state_that_is_replaced_while_open_is_refused(path, tmp_path):
    stream = RunningCount(state=path, **CAPPED)
    shutil.copy(path, tmp_path / "older")
    stream.step(["a"], at=1)
    RunningCount(state=tmp_path / "other", **CAPPED).step(["b"], at=1)
    for name in ("older", "other"):
        os.replace(tmp_path / name, path)
        with pytest.raises(DataError, match="taken its place"):
            stream.step(["a"], at=2)
    path.unlink()
    with pytest.raises(DataError, match="missing"):
        stream.step(["a"], at=2)


KILLER = """
import os, random, signal, sys, time
from pinqpy.stream import RunningCount

def produce():
    stream = RunningCount(steps=10**6, rho=1e-12, state=sys.argv[1])
    for step in range(max(stream.taken - 2, 1), 10**6):
        os.write(1, b"%d %d\\n" % (step, stream.step(1, at=step)))

RunningCount(steps=1, rho=1).step(1)
for _ in range(25):
    producers = [os.fork() or produce() for _ in range(2)]
    for producer in producers:
        time.sleep(random.uniform(0, 0.06))
        os.kill(producer, signal.SIGKILL)
        assert os.waitpid(producer, 0)[1] == signal.SIGKILL
"""


@POSIX
def test_two_producers_killed_at_any_moment_publish_one_history(path):
    lines = subprocess.run([sys.executable, "-c", KILLER, path], capture_output=True, check=True).stdout.splitlines()
    published = {tuple(map(int, line.split())) for line in lines}
    stream = RunningCount(steps=10**6, rho=1e-12, state=path)
    assert len(lines) > len(published) > 0  # steps were published more than once
    assert all(stream.total(at=step) == total for step, total in published)
