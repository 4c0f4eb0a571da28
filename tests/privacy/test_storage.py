"""One budget under threads, processes, crashes and damage."""

import copy
import gc
import itertools
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import sqlite3
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from fractions import Fraction

import pytest

from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Part
from pinqpy.storage import ledger as storage
from pinqpy.storage.formats import LEDGER
from pinqpy.storage.units import PrivacyUnit

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

TOTAL, CENT, ROOT = Cost.of(1), Cost.of(0.01), Account()
CAPPED = Account((Cap("cap", Cost.of(0.5)), Part("p", 0)))
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def path(tmp_path):
    Ledger.create(TOTAL, tmp_path / "test.ledger")
    return tmp_path / "test.ledger"


@pytest.fixture
def used(path):
    """A ledger in which the root has spent 0.3, and the cap 0.2."""
    ledger = Ledger(TOTAL, path)
    ledger.store.declare("t", PrivacyUnit())
    for account in (ROOT, CAPPED, CAPPED):
        ledger.record(ledger.charge(account, Cost.of(0.1), "query").id, b"answer")
    return ledger


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large ledger gets fewer checks at opening."""
    if request.param == "large":
        monkeypatch.setattr(storage, "SMALL_PAGES", 0)


def drain(ledger):
    """How many cents this caller got."""
    for count in itertools.count():
        try:
            ledger.charge(ROOT, CENT, "query")
        except BudgetExceeded:
            return count


def in_children(count, work):
    barrier, results = FORK.Barrier(count), FORK.Queue()

    def child():
        barrier.wait()
        try:
            results.put(work())
        except Exception as error:
            results.put(error)

    children = [FORK.Process(target=child, daemon=True) for _ in range(count)]
    for process in children:
        process.start()
    outcomes = [results.get(timeout=60) for _ in children]
    for process in children:
        process.join()
    return outcomes


def edit(path, sql):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(sql)


@pytest.mark.parametrize("on_disk", [False, True])
def test_threads_share_one_budget(path, on_disk):
    ledger = Ledger(TOTAL, path if on_disk else None)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(drain, [ledger] * 8)) == 100


def test_of_processes_that_create_one_file_at_once_one_does_and_all_share_its_budget(path):
    def start():
        created = False
        with suppress(DataError):
            Ledger.create(TOTAL, path)
            created = True
        return created, drain(Ledger(TOTAL, path))

    path.unlink()
    assert list(map(sum, zip(*in_children(6, start), strict=True))) == [1, 100]
    assert list(path.parent.iterdir()) == [path]


def test_children_forked_while_a_thread_charges_share_one_budget(path):
    ledger = Ledger(TOTAL, path)
    with ThreadPoolExecutor(1) as pool:
        parent = pool.submit(drain, ledger)
        assert sum(in_children(4, lambda: drain(ledger))) + parent.result() == 100
    assert len(Ledger(TOTAL, path).history()) == 100


def test_copies_of_a_file_ledger_share_one_budget_from_any_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    ledger = Ledger(TOTAL, path.name)
    monkeypatch.chdir(path.parent.parent)
    for twin in (pickle.loads(pickle.dumps(ledger)), copy.deepcopy(ledger), ledger):
        twin.charge(ROOT, CENT, "query")
    assert ledger.spent(ROOT) == CENT * 3


def test_a_memory_ledger_cannot_be_duplicated():
    ledger = Ledger(TOTAL)
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(QueryError, match="ledger="):
            duplicate(ledger)
    [refusal] = in_children(1, lambda: drain(ledger))
    assert isinstance(refusal, QueryError) and "ledger=" in str(refusal)
    assert drain(ledger) == 100


def test_an_interrupt_at_any_call_leaves_the_ledger_whole_and_usable():
    ledger = Ledger(Cost.of(1e6))
    account = Account((Cap("cap", Cost.of(1e5)), Part("p", 0)))
    for moment in itertools.count():
        calls = itertools.count()

        def interrupt(frame, event, argument, calls=calls, moment=moment):
            # Python handles a signal on entering a function and after a call into C.
            if event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>" and next(calls) == moment:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            ledger.charge(account, CENT, "query")
            sys.setprofile(None)
            break
        assert ledger.spent(ROOT) == ledger.spent(account) == CENT * len(ledger.history())
        assert is_free(LEDGER.lock)
    assert moment > 50


def is_free(lock):
    with ThreadPoolExecutor(1) as other:
        return other.submit(lambda: lock.acquire(blocking=False) and not lock.release()).result()


def test_ctrl_c_from_a_real_signal_leaves_no_lock_held():
    ledger, delays = Ledger(Cost.of(1e6)), random.Random(0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(2000):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-6, 1e-4))
                while True:
                    ledger.store.transact(int)
            assert is_free(LEDGER.lock)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert ledger.charge(ROOT, CENT, "query").id == 1


def test_closing_a_forgotten_ledger_runs_no_python_code_in_which_ctrl_c_would_be_lost():
    ledger, called = Ledger(TOTAL), []
    closed = weakref.ref(ledger.store.db)
    sys.setprofile(lambda frame, event, argument: called.append(frame.f_globals.get("__name__", "")))
    del ledger
    gc.collect()
    sys.setprofile(None)
    assert closed() is None and "pinqpy.storage.sqlite" not in called


def test_a_charge_inside_another_is_refused_and_both_are_undone():
    ledger = Ledger(TOTAL)
    with pytest.raises(QueryError, match="signal handler"):
        ledger.charge(ROOT, CENT, "outer", also=lambda _: ledger.charge(ROOT, CENT, "inner"))
    assert drain(ledger) == 100


def test_kill_at_any_moment_loses_no_charge_even_in_a_copy_of_the_file_alone(tmp_path):
    total, account = Cost.of(1e6), Account((Cap("cap", Cost.of(1e5)),))
    delays, acknowledged = random.Random(0), 0
    for attempt in range(40):
        path, alone = tmp_path / f"{attempt}.ledger", tmp_path / f"{attempt}.copy"
        answered = FORK.RawValue("i", -1)

        def child(path=path, answered=answered):
            answered.value = 0
            Ledger.create(total, path)
            ledger = Ledger(total, path)
            while True:
                answered.value = ledger.charge(account, CENT, "query").id

        process = FORK.Process(target=child, daemon=True)
        process.start()
        while answered.value < (0, 2)[attempt % 2] and process.is_alive():  # during creation, or after two charges
            time.sleep(0.0002)
        time.sleep(delays.uniform(0, 0.005))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        acknowledged += answered.value
        if not path.exists():
            assert answered.value == 0
            continue
        shutil.copy(path, alone)
        for file in (path, alone):
            with suppress(DataError if file == alone else ()):  # half a commit needs its journal
                ledger = Ledger(total, file)
                count = len(ledger.history())
                assert answered.value <= count <= answered.value + 1
                assert ledger.spent(ROOT) == ledger.spent(account) == CENT * count
    assert acknowledged >= 40


def test_half_a_commit_never_refills_the_budget(used, path, size):
    before = path.read_bytes()
    used.charge(Account((CAPPED.path[0], Part("p", 1))), Cost.of(0.4), "query")
    after, page = path.read_bytes(), 4096
    changed = [at for at in range(page, len(after), page) if before[at : at + page] != after[at : at + page]]
    assert len(changed) >= 3
    for at in changed:
        torn = path.with_suffix(f".{at}")
        torn.write_bytes(after[:at] + before[at : at + page] + after[at + page :])
        with suppress(DataError):
            ledger = Ledger(TOTAL, torn)
            assert ledger.remaining(ROOT) == Cost.of(0.5) and ledger.remaining(CAPPED).epsilon <= Fraction(3, 10)


def test_a_missing_file_or_folder_is_named(path):
    path.unlink()
    with pytest.raises(DataError, match="is missing"):
        Ledger(TOTAL, path)
    for unusable in (path / "below.ledger", path.parent):
        with pytest.raises(DataError, match="writable folder that exists"):
            Ledger.create(TOTAL, unusable)
    assert not path.exists()


def test_a_commit_is_synced_and_lies_in_the_one_file(used, path):
    """No test can cut the power. 3 is EXTRA, which also syncs the folder once the journal is gone."""

    def settings(db):
        return [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous", "fullfsync")]

    assert (
        used.store.with_tables(settings)
        == in_children(1, lambda: used.store.with_tables(settings))[0]
        == ["delete", 3, 1]
    )


def test_another_program_cannot_move_charges_to_a_write_ahead_log(path):
    ledger = Ledger(TOTAL, path)
    edit(path, "PRAGMA journal_mode = WAL")
    ledger.charge(ROOT, CENT, "query")
    assert Ledger(TOTAL, shutil.copy(path, path.with_name("copy"))).spent(ROOT) == CENT


def test_a_child_that_closes_its_inherited_connection_leaves_the_parents_commit_alone(path, monkeypatch):
    """SQLite warns against that close, which may undo a transaction. The connection is idle at a fork, so has none."""
    monkeypatch.setattr("pinqpy.storage.sqlite.WAIT_SECONDS", 0.01)
    ledger, writing = Ledger(TOTAL, path), FORK.Event()

    def child():
        writing.wait(60)
        with pytest.raises(DataError, match="locked"):
            ledger.charge(ROOT, CENT, "query")

    def meanwhile(db):
        writing.set()
        process.join()
        assert (process.exitcode, path.with_name("test.ledger-journal").exists()) == (0, True)

    (process := FORK.Process(target=child, daemon=True)).start()
    ledger.charge(ROOT, CENT, "query", also=meanwhile)
    assert Ledger(TOTAL, path).spent(ROOT) == CENT


def test_a_file_that_stays_locked_is_not_called_damaged(path, monkeypatch):
    monkeypatch.setattr("pinqpy.storage.sqlite.WAIT_SECONDS", 0.01)
    ledger = Ledger(TOTAL, path)
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM nodes")
        with pytest.raises(DataError, match="locked"):
            ledger.charge(ROOT, CENT, "query")
    assert ledger.charge(ROOT, CENT, "query").id == 1


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, 4096),
    "garbage": lambda path: path.write_bytes(b"age,sex\n" * 1000),
    "another database": lambda path: (path.unlink(), edit(path, "CREATE TABLE mine (x)")),
    "edited spending": lambda path: edit(path, "UPDATE nodes SET loss = x'00'"),
    "edited cap": lambda path: edit(path, "UPDATE nodes SET loss = x'00' WHERE key != x'' AND family IS NULL"),
    "edited charge": lambda path: edit(path, "UPDATE charges SET loss = '0' WHERE id = 1"),
    "edited answer": lambda path: edit(path, "UPDATE answers SET answer = 'other'"),
    "edited unit": lambda path: edit(path, "UPDATE terms SET units = '{}'"),
    "deleted root": lambda path: edit(path, "DELETE FROM nodes WHERE key = x''"),
    "deleted cap": lambda path: edit(path, "DELETE FROM nodes WHERE key != x'' AND family IS NULL"),
    "deleted part": lambda path: edit(path, "DELETE FROM nodes WHERE family IS NOT NULL"),
    "deleted charges": lambda path: edit(path, "DELETE FROM charges"),
    "dropped table": lambda path: edit(path, "DROP TABLE nodes"),
}


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_an_error_and_the_file_is_left_as_found(used, path, damage, reopen, size):
    DAMAGE[damage](path)
    found = path.read_bytes()
    with pytest.raises(DataError, match="damaged"):
        ledger = Ledger(TOTAL, path) if reopen else used
        ledger.history()
        ledger.store.declare("t", PrivacyUnit())
        ledger.charge(CAPPED, CENT, "query")
    assert path.read_bytes() == found


@pytest.mark.parametrize("damage", ["edited cap", "edited charge", "deleted part", "deleted charges"])
def test_damage_to_a_small_ledger_shows_at_opening(used, path, damage):
    DAMAGE[damage](path)
    with pytest.raises(DataError, match="damaged"):
        Ledger(TOTAL, path)


def test_a_newer_format_is_refused(used, path):
    edit(path, "PRAGMA user_version = 4")
    with pytest.raises(DataError, match="version 4"):
        Ledger(TOTAL, path)


@pytest.mark.parametrize("replace", [lambda fresh, path: path.unlink(), os.replace, shutil.copyfile])
def test_a_file_deleted_or_replaced_while_open_is_an_error(used, path, replace):
    fresh = path.with_suffix(".fresh")
    Ledger.create(TOTAL, fresh)
    replace(fresh, path)
    assert isinstance(in_children(1, lambda: drain(used))[0], DataError)
    with pytest.raises(DataError, match=r"missing|while it was open"):
        drain(used)


def test_no_flipped_bit_refills_the_budget(used, path, size):
    whole, bits, errors = path.read_bytes(), random.Random(0), 0
    places = [at for at, byte in enumerate(whole) if byte]
    for at in bits.sample(places, 600):
        flipped = path.with_suffix(f".{at}")
        flipped.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bits.randrange(8)]) + whole[at + 1 :])
        try:
            ledger = Ledger(TOTAL, flipped)
            assert (ledger.remaining(ROOT), ledger.remaining(CAPPED)) == (Cost.of(0.7), Cost.of(0.3))
            assert all(entry.answer in (b"answer", None) for entry in ledger.history())
        except DataError:
            errors += 1
    assert errors > 300
