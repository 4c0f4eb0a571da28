"""A budget starts only when somebody says so, and an answer that was paid for is delivered."""

import sqlite3

import pytest

from pinqpy import Database, DataError, PrivateTable, QueryError, create_ledger
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Ledger
from pinqpy.stream import RunningCount

ROWS = {"k": range(5000)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.ledger"


@pytest.mark.parametrize("budget", [{"epsilon": 1}, {}])
def test_a_mistyped_ledger_is_no_new_budget(path, budget):
    for opening in (Database, lambda **terms: PrivateTable(ROWS, **terms)):
        with pytest.raises(DataError, match=r"is missing.*create_ledger\(path"):
            opening(**budget, ledger=path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "budget", [{"epsilon": 2}, {"rho": 2, "delta": 1e-6}, {"epsilon": 9, "delta": 1e-6, "zcdp": True}]
)
def test_a_ledger_is_created_once_and_knows_its_budget(path, budget):
    create_ledger(path, **budget)
    PrivateTable(ROWS, ledger=path).noisy_count(epsilon=1)
    with pytest.raises(DataError, match="exists"):
        create_ledger(path, **budget)
    again = Database(**budget, ledger=path).budget
    assert (again.total, again.spent.epsilon) == (Database(**budget).budget.total, 1)


@pytest.mark.parametrize(("place", "budget"), [(None, {"epsilon": 1}), (3, {"epsilon": 1}), ("t.ledger", {})])
def test_creating_needs_a_path_and_a_budget(tmp_path, monkeypatch, place, budget):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(QueryError):
        create_ledger(place, **budget)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("budget", [{"epsilon": 1}, {"rho": 1}, {"epsilon": 1, "zcdp": True}])
@pytest.mark.parametrize("delta", [0.5, 0.011])
def test_a_new_budget_with_a_huge_delta_is_refused(path, limited_delta, budget, delta):
    for start in (Database, lambda **terms: PrivateTable(ROWS, **terms), lambda **terms: create_ledger(path, **terms)):
        with pytest.raises(QueryError, match=r"at most 0\.01.*1e-6"):
            start(**budget, delta=delta)
        start(**budget, delta=0.01)


def test_a_stream_has_no_delta_at_all():
    with pytest.raises(QueryError, match="no option delta="):
        RunningCount(steps=1, epsilon=1, delta=0.5)


def fill_the_disk(db):
    db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0]}")


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        (lambda db, patch: fill_the_disk(db), "no room on the disk"),
        (lambda db, patch: db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000), "at most 1 GB"),
        (lambda db, patch: patch.setattr("pinqpy.storage.ledger.MAX_ANSWER", 10_000), "up to 10,000 bytes"),
    ],
)
def test_an_answer_that_cannot_be_recorded_is_delivered_with_a_note(path, monkeypatch, obstacle, cause):
    create_ledger(path, epsilon=2)
    table = PrivateTable(ROWS, ledger=path, keys=ROWS)
    obstacle(table._curator.ledger.store.db, monkeypatch)
    release = table.group_by("k").noisy_count(epsilon=1)
    [note] = release.notes
    assert len(release) == 5000 and "not recorded" in note and cause in note and "damaged" not in note
    count = table.noisy_count(epsilon=1)
    assert [record.answer for record in Database(ledger=path).budget.history()] == [None, count]


@pytest.mark.parametrize("error", [QueryError("Files changed."), MemoryError(), KeyboardInterrupt(), OSError(5, "I/O")])
def test_an_error_after_the_charge_says_that_it_stands(monkeypatch, error):
    def fail(*_):
        raise error

    table = PrivateTable(ROWS, epsilon=1)
    monkeypatch.setattr("pinqpy.privacy.entropy.random_bytes", fail)
    with pytest.raises(type(error), match=r"The charge of ε = 0\.25 stands"):
        table.noisy_count(epsilon=0.25)
    assert table.budget.spent.epsilon == 0.25


def test_a_ledger_in_memory_keeps_large_answers_on_the_disk_and_loses_none():
    ledger = Ledger(Cost.of(100))
    answers = [bytes([number]) * 200_000 for number in range(100)]
    for answer in answers:
        assert not ledger.record(ledger.charge(Account(), Cost.of(1), "query").id, answer)
    db = ledger.store.db
    [(pages, size)] = db.execute("SELECT * FROM pragma_page_count, pragma_page_size")
    [(cache,)] = db.execute("PRAGMA overflow.cache_size")
    assert pages * size < 200_000 and cache == -2000  # KiB
    assert [entry.answer for entry in ledger.history()] == answers
