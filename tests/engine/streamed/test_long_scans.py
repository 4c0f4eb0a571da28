"""A long scan takes no more memory than a short one, shows that it runs, and can be stopped."""

import gc
import io
import os
import re
import signal
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.harness import peak_bytes
from pinqpy import PrivateTable, agg, create_ledger
from pinqpy.engine import slices
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.expressions.tree import Column
from pinqpy.plan.totals import KeyCounts
from tests.engine.opened import tiny_slices


def key_counts(table, column):
    """Without the curator, whose own work on keys would hide the engine's."""
    with table._curator.catalog.engine.execution() as execution:
        return execution.key_counts(KeyCounts(table._plan, (Column(column),), 1))


KEYS = {"k": range(7)}
COST = {"epsilon": 1, "delta": 1e-6}
QUESTIONS = {
    "sum": ({}, lambda t: t.where("x > 0.1").group_by("k", keys=KEYS).noisy_sum("x", (0, 1), epsilon=1)),
    "keys": ({}, lambda t: t.group_by("name", "k").noisy_count(**COST)),
    "distinct": ({}, lambda t: t.distinct("name").noisy_count(epsilon=1)),
    "group": (
        {},
        lambda t: t.group_by("name").aggregate(v=agg.sum("x"), m=agg.max("x")).noisy_sum("v", (0, 1), epsilon=1),
    ),
    "text unit": ({"unit": "name"}, lambda t: t.noisy_count(epsilon=1, max_rows=3)),
    "keys of people": ({"unit": "u"}, lambda t: key_counts(t, "x")),
    "parts": ({"unit": "u"}, lambda t: t.partition("k", [0, 1, 2], 1)[0].noisy_sum("x", (0, 1), epsilon=1, max_rows=1)),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The same 500 people, with 40,000 rows and with 200,000."""
    random, paths = np.random.default_rng(0), []
    for rows in 40_000, 200_000:
        people = random.integers(500, size=rows)
        columns = {
            "u": people,
            "name": people.astype(str),
            "k": random.integers(7, size=rows),
            "x": random.random(rows),
        }
        paths.append(tmp_path_factory.mktemp("scan") / "t.parquet")
        pq.write_table(pa.table(columns), paths[-1], row_group_size=10_000)
    return paths


@pytest.mark.parametrize("name", QUESTIONS)
def test_memory_does_not_follow_the_rows(files, name, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 5_000)
    monkeypatch.setattr(slices, "THREADS", 1)
    monkeypatch.setattr("pinqpy.engine.operators.partials.BACKLOG", 2000)
    options, ask = QUESTIONS[name]
    _, short, long = (
        peak_bytes(lambda path=path: ask(PrivateTable(path, epsilon=1, delta=1e-6, **options)))
        for path in (files[0], *files)
    )
    assert long - short < 2 * 160_000  # two bytes a row


def during_reading(monkeypatch, act):
    """Calls `act` as each piece is read. Gives the list of the pieces."""
    pieces, read = [], RowGroups.read

    def reading(piece, names):
        pieces.append(piece)
        act()
        return read(piece, names)

    monkeypatch.setattr(RowGroups, "read", reading)
    return pieces


def test_ctrl_c_stops_a_scan_and_leaves_the_ledger_sound(files, tmp_path, monkeypatch, noise_off):
    once, heard, ledger = threading.Lock(), threading.Event(), tmp_path / "ledger"

    def press():
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        heard.wait(10)
        time.sleep(0.05)

    def hear(*arguments):
        heard.set()
        signal.default_int_handler(*arguments)

    create_ledger(ledger, epsilon=3)
    with tiny_slices(10_000):
        table = PrivateTable(files[1], epsilon=3, ledger=ledger)
        with monkeypatch.context() as patch:
            pieces, usual = during_reading(patch, press), signal.signal(signal.SIGINT, hear)
            gc.disable()  # Hypothesis leaves a callback there, in which Python would drop the interrupt
            try:
                with pytest.raises(KeyboardInterrupt):
                    table.noisy_sum("x", (0, 1), epsilon=1)
            finally:
                gc.enable()
                signal.signal(signal.SIGINT, usual)
        assert len(pieces) < 10  # of 20
        assert table.where("x >= 0").noisy_count(epsilon=1) == 200_000
    history = PrivateTable(files[1], epsilon=3, ledger=ledger).budget.history()
    assert [(record.cost.epsilon, record.answer) for record in history] == [(1, None), (1, 200_000)]


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("kind, shown", [(Terminal, True), (Notebook, True), (io.StringIO, False)])
def test_a_query_shows_its_elapsed_time_and_nothing_else(files, monkeypatch, kind, shown):
    table = PrivateTable(files[0], epsilon=1)
    monkeypatch.setattr("pinqpy.waiting.PATIENCE", 0.001)
    monkeypatch.setattr("sys.stderr", screen := kind())

    def linger():
        deadline = time.monotonic() + (10 if shown else 0.05)
        while not screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.002)

    during_reading(monkeypatch, linger)
    table.noisy_count(epsilon=1)
    assert re.fullmatch(r"(\rAnswering \d+\.\d s +)+\r +\r" if shown else "", screen.getvalue())
