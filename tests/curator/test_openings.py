"""What one opening of the data must not share with the next."""

import os
import pickle
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Barrier, BrokenBarrierError

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from harness.rows import rows_of
from pinqpy import BudgetExceeded, Database, PrivateTable, create_ledger
from pinqpy.curator import local
from pinqpy.engine import people
from pinqpy.engine.contributions import Adder
from pinqpy.engine.people import People
from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.tree import Column
from pinqpy.io.databases.connection import Connection
from pinqpy.plan.tables import Part, Partition


def test_the_same_partition_of_two_openings_is_paid_for_twice(tmp_path):
    """The person has moved to the other part in between. An analyst of a server chooses the nonce."""
    create_ledger(tmp_path / "t.ledger", epsilon=2)
    for key in 0, 1:
        table = PrivateTable({"k": [key]}, epsilon=2, ledger=tmp_path / "t.ledger")
        parts = Partition(table._plan, Column("k"), pa.array([0, 1]), None, "same")
        table._then(Part(parts, key)).noisy_count(epsilon=1)
    assert table.budget.spent.epsilon == 2


def test_a_cap_on_a_part_holds_for_its_copies_too(tmp_path):
    create_ledger(tmp_path / "t.ledger", epsilon=9)
    table = PrivateTable({"k": [0, 1], "g": [0, 1]}, ledger=tmp_path / "t.ledger")
    capped = table.partition("k", keys=[0, 1])[0].allocate(epsilon=2)
    parts = capped.partition("g", keys=[0, 1])
    for part in parts.values():
        part.noisy_count(epsilon=1)
    pickle.loads(pickle.dumps(parts[0])).noisy_count(epsilon=1)
    assert capped.budget.spent.epsilon == table.budget.spent.epsilon == 2
    with pytest.raises(BudgetExceeded):
        pickle.loads(pickle.dumps(capped)).noisy_count(epsilon=1)


def test_a_cut_keeps_the_same_rows_within_one_opening_and_others_in_the_next():
    """Two salts choose the same 50 of 100 rows once in 1e29 runs."""
    first, second = (PrivateTable({"x": range(100), "k": [0] * 100}, epsilon=1).take(50, order_by="k") for _ in "ab")
    assert rows_of(first) == rows_of(first) != rows_of(second)


def test_each_process_has_noise_of_its_own():
    """Two draws of 16 bytes agree once in 1e38 runs."""
    code = "from pinqpy.privacy.entropy import random_bytes; print(random_bytes(16))"
    assert len({subprocess.check_output([sys.executable, "-c", code]) for _ in range(2)}) == 2


def test_tables_that_two_threads_add_agree_on_who_is_who(monkeypatch):
    """Each finds that nobody is known yet, and waits for the other, which comes only if they run at once."""
    together, count = Barrier(2, timeout=0.3), People.count.fget

    def waiting(known):
        found = count(known)
        with suppress(BrokenBarrierError):
            together.wait()
        return found

    monkeypatch.setattr(People, "count", property(waiting))
    database, units = Database(epsilon=1), {"a": [0, 10**6, 10**7], "b": [10**6, 10**7]}
    with ThreadPoolExecutor(2) as threads:
        a, b = threads.map(lambda name: database.add_private(name, {"u": units[name]}, unit="u"), units)
    assert rows_of(a.join(b, on="u")) == {(10**6,): 1, (10**7,): 1}


def test_a_table_that_is_added_during_a_query_changes_nothing_that_the_query_walks_through():
    database = Database(epsilon=1)
    database.add_private("a", {"u": [1]}, unit="u")
    catalog = database._curator.catalog
    with catalog.engine.execution() as execution:
        walks = iter(execution.sources), iter(catalog.scans)
        database.add_private("b", {"u": [2]}, unit="u")
        database.add_public("c", {"k": [3]})
        assert list(map(list, walks)) == [["a"], ["a"]]


@pytest.mark.parametrize("unit", [int, "person {}".format])
def test_people_who_are_enrolled_during_a_query_do_not_fail_it(monkeypatch, unit):
    """The codes of 126 people in two groups just fit in a byte."""
    database, start = Database(epsilon=1e9), Adder.__init__
    rows = {"u": list(map(unit, range(126))), "g": [0, 1] * 63, "x": [1.5] * 126}
    table = database.add_private("a", rows, unit="u", keys={"g": [0, 1]})

    def start_and_enrol(adder, *arguments):
        start(adder, *arguments)
        if "b" not in database._curator.tables():
            database.add_private("b", {"u": list(map(unit, range(1000, 1005)))}, unit="u")

    monkeypatch.setattr(Adder, "__init__", start_and_enrol)
    sums = table.concat(table).group_by("g").noisy_sum("x", epsilon=1e6)
    assert "b" in database._curator.tables()
    assert sums.to_arrow().column(1).to_pylist() == pytest.approx([189, 189], abs=10)


def test_no_query_can_name_a_table_whose_version_is_yet_to_be_checked(monkeypatch):
    """Its answer would be kept under that version, and be given again for the right rows."""
    database, seen = Database(epsilon=1, reuse=True, data_version="1"), []

    def refuse(*_):
        seen.append(list(database._curator.tables()))
        raise DataError("The rows have changed.")

    monkeypatch.setattr(local, "check_version", refuse)
    with pytest.raises(DataError, match="have changed"):
        database.add_private("a", {"u": [1]}, unit="u")
    assert seen == [[]]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("where", [(Connection, "read"), (people, "written")], ids=["reading", "enrolling"])
def test_a_child_that_is_forked_during_an_opening_waits_for_nothing(monkeypatch, tmp_path, where):
    monkeypatch.setattr("pinqpy.engine.streamed.source.LARGE", 0)  # each query then looks up its people
    create_ledger(tmp_path / "ledger", epsilon=1e9)
    pq.write_table(pa.table({"u": ["Ann", "Bo"]}), tmp_path / "a.parquet")
    with closing(sqlite3.connect(tmp_path / "b.sqlite")) as file:
        file.executescript("CREATE TABLE b (u TEXT); INSERT INTO b VALUES ('Cy')")
    database, step, statuses = Database(ledger=tmp_path / "ledger"), getattr(*where), []
    first = database.add_private("a", ds.dataset(tmp_path / "a.parquet"), unit="u")

    def fork():
        if child := os.fork():
            return statuses.append(os.waitpid(child, 0)[1])
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            assert first.noisy_count(epsilon=1e6, max_rows=1) == 2
            with pytest.raises(QueryError, match="forked while"):
                database.add_private("c", {"u": ["Di"]}, unit="u")
            status = 0
        finally:
            os._exit(status)

    def step_beside_a_fork(*arguments):
        monkeypatch.setattr(*where, step)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(fork).result()
        return step(*arguments)

    monkeypatch.setattr(*where, step_beside_a_fork)
    second = database.add_private("b", tmp_path / "b.sqlite", table="b", unit="u")
    assert (statuses, second.noisy_count(epsilon=1e6, max_rows=1)) == ([0], 1)
