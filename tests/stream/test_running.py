import copy
import pickle
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy import BudgetExceeded, Database, DataError, PinqError, PrivateTable, QueryError
from pinqpy.stream import PanPrivateCount, PanPrivateDistinct, RunningCount, RunningHistogram, RunningSum

pytestmark = pytest.mark.usefixtures("noise_off")
ROWS = {"id": [1, 2, 2, 3], "page": ["a", "b", "b", "zz"], "price": [5.5, None, 200.0, -3.0]}


def counts(release):
    return release["count"].to_pylist()


@pytest.mark.parametrize("cost", [{"rho": 0.5}, {"epsilon": 1}])
def test_totals_and_windows(cost):
    stream, events = RunningCount(steps=40, **cost), np.random.default_rng(0).integers(0, 50, 40)
    assert [stream.step(n) for n in events] == events.cumsum().tolist()
    assert (stream.total(), stream.total(at=3)) == (events.sum(), events[:3].sum())
    assert (stream.window(7), stream.window(7, at=20)) == (events[-7:].sum(), events[13:20].sum())
    assert stream.window(1000) == events.sum()
    with pytest.raises(BudgetExceeded, match="all 40 steps"):
        stream.step(1)
    assert stream.step(99, at=40) == events.sum()


@pytest.mark.parametrize("form", [dict, pa.table, pd.DataFrame, pl.DataFrame, lambda rows: pa.table(rows).to_pylist()])
def test_a_batch_in_any_form(form):
    batch, options = form(ROWS), {"steps": 1, "rho": 1}
    capped = options | {"unit": "id", "max_rows": 1}
    assert (RunningCount(**options).step(batch), RunningCount(**capped).step(batch)) == (4, 3)
    assert RunningSum("price", bounds=(0, 100), **options).step(batch) == pytest.approx(105.5)
    assert RunningSum("price", bounds=(0, 100), **capped).step(batch) == pytest.approx(105.5)  # null uses no cap
    assert counts(RunningHistogram("page", keys=["b", "a"], **options).step(batch)) == [2, 1]
    assert counts(RunningHistogram("page", keys=["b", "a"], **capped).step(batch)) == [1, 1]


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_a_list_in_any_form(form):
    histogram = RunningHistogram(keys=[2, 1], steps=2, epsilon=1)
    assert counts(histogram.step(form([1, 2, 2, 7]))) == counts(histogram.step(form([]))) == [2, 1]
    total = RunningSum(bounds=(-2, -1), steps=2, epsilon=1)
    assert total.step(form([1, -9])) == total.step(form([])) == -3
    assert RunningCount(steps=1, epsilon=1, unit="id", max_rows=2).step(form(["x", "x", "y", "x"])) == 3


@pytest.mark.parametrize("column", [None, "page"])
@pytest.mark.parametrize(
    "count",
    [
        lambda frame: pd.Series([1, 1]).value_counts(),
        lambda frame: frame.groupby("page").size(),
        lambda frame: frame.groupby("page")["page"].count(),
        lambda frame: frame.groupby("page")["visits"].sum(),
        lambda frame: frame.groupby(frame["page"].to_numpy()).size(),
    ],
)
def test_counts_are_not_taken_for_keys(column, count):
    stream = RunningHistogram(column, keys=[1, 2], steps=1, rho=1)
    tallies = count(pd.DataFrame({"page": [1, 1], "visits": 1.0}))
    with pytest.raises(DataError, match="to_dict"):
        stream.step(tallies)
    assert counts(stream.step(tallies.to_dict())) == [2, 0]


def test_a_column_of_a_frame_is_taken_for_keys():
    frame = pd.DataFrame({"page": [7, 1, 2, 2], "id": [5, 6, 8, 9], "time": pd.date_range("2024-01-01", periods=4)})
    for column, batch in (
        (None, frame[frame["id"] > 5]),
        (None, frame.set_index("time")),
        ("page", frame.set_index("id")),
    ):
        assert counts(RunningHistogram(column, keys=[1, 2], steps=1, rho=1).step(batch["page"])) == [1, 2]


@pytest.mark.parametrize("keys", [[0.1, 2], np.float32([0.1, 2])], ids=["typed", "stored"])
def test_keys_match_32_bit_floats(keys):
    assert counts(RunningHistogram(keys=keys, steps=1, rho=1).step(np.float32([0.1, 2, 2, np.nan]))) == [1, 2]
    assert counts(RunningHistogram(keys=[2], steps=1, rho=1).step(np.float32([0.1, 2, 2]))) == [2]


def test_32_bit_ids_that_may_have_merged_people_are_refused():
    stream = RunningCount(steps=1, rho=1, unit="id", max_rows=1)
    with pytest.raises(DataError, match="Read the column as text"):
        stream.step(np.float32([2**24, 2**24 + 1]))
    assert stream.step(np.float32([1, 2, 2])) == 2


def test_other_columns_do_not_matter():
    batch = pd.DataFrame({"price": [1, 3], "note": ["x", 2]})
    assert RunningSum("price", bounds=(0, 4), steps=1, rho=1).step(batch) == 4


def test_odd_values():
    total = RunningSum(bounds=(-0.5, 0.25), steps=4, rho=1)
    assert total.step([np.inf, 1e308, np.nan, None, -np.inf]) == 0
    assert total.step(7) == 0.25
    assert total.step(Decimal("0.125")) == 0.375
    histogram = RunningHistogram(keys=[1, None], steps=4, rho=1)
    assert counts(histogram.step([1.0, 1.5, None, np.nan])) == [1, 2]
    assert counts(histogram.step({1: 10, None: 20, 9: 40})) == [11, 22]
    assert counts(histogram.step(pd.Series(["1", "one"], dtype="category"))) == [12, 22]
    assert counts(histogram.step({})) == [12, 22]


@settings(max_examples=40)
@given(st.lists(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=9), min_size=1, max_size=5))
def test_each_persons_first_events_count(steps):
    stream = RunningHistogram("key", keys=range(3), steps=5, epsilon=1, unit="id", max_rows=3)
    used, expected = Counter(), [0, 0, 0]
    for rows in steps:
        for person, key in rows:
            if key < 3 and used[person] < 3:
                used[person] += 1
                expected[key] += 1
        assert counts(stream.step([{"id": person, "key": key} for person, key in rows])) == expected


def test_an_id_in_another_format_is_the_same_person():
    stream = RunningCount(steps=9, rho=1, unit="id", max_rows=1)
    batches = [[17], [17.0], ["17"], [b"17"], {17}, np.array([17], np.uint8), pa.array(["17"]).dictionary_encode(), 0]
    assert [stream.step(batch) for batch in batches] == [1] * 8


def test_ids_beyond_int64_serve_as_text():
    stream, ids = RunningCount(steps=2, rho=1, unit="id", max_rows=1), np.array([17, 2**64 - 2, 2**64 - 1], np.uint64)
    assert stream.step(ids[:1]) == 1
    with pytest.raises(DataError, match="text"):
        stream.step(ids)
    assert stream.step(ids.astype(str)) == 3


def test_a_lazy_frame_is_a_batch_like_any_other():
    total = RunningSum("x", bounds=(0, 1), steps=1, rho=1e9).step(pl.LazyFrame({"x": [1, 1, 0]}))
    assert total == 2


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"id": [1, None], "price": [1, 1]}, "no person"),
        ({"id": [1, 1.5], "price": [1, 1]}, "whole number"),
        ({"id": [2.0**60], "price": [1]}, "as text"),
        ({"id": [1], "prices": [1]}, "Did you mean 'prices'"),
        ({"id": [1], "price": ["1"]}, "needs numbers"),
        ({"id": [1, 2], "price": [1]}, "differ in their number"),
        ([{"id": 1, "price": 1}, 3], "mixes rows"),
        ([{"id": 1, "prices": 1}], "no column 'price'"),
        ([1, 2], "a batch is a table"),
        (3, "needs rows"),
        ("rows.csv", "not this str"),
        (None, "not this NoneType"),
        (iter([]), "must be an Arrow table"),
    ],
)
def test_a_bad_batch_takes_no_step_and_no_cap(batch, message):
    stream = RunningSum("price", bounds=(0, 8), steps=1, rho=1, unit="id", max_rows=1)
    with pytest.raises(DataError, match=message):
        stream.step(batch)
    assert stream.step({"id": [1], "price": [4]}) == 4


@pytest.mark.parametrize("events", [-1, 1.5, float("nan"), True, 10**16, "7", None])
def test_a_bad_number_takes_no_step(events):
    stream = RunningCount(steps=1, rho=1)
    with pytest.raises(PinqError):
        stream.step(events)
    assert stream.step(3.0) == 3


def test_an_interrupted_step_uses_no_cap(monkeypatch):
    stream = RunningCount(steps=1, rho=1, unit="id", max_rows=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pinqpy.stream.running.pack", lambda total: 1 / 0)
        stream.step(["ann"])
    assert stream.step(["ann"]) == 1


def test_steps_come_in_order():
    stream = RunningCount(steps=5, rho=1)
    with pytest.raises(QueryError, match="nothing yet"):
        stream.total()
    with pytest.raises(QueryError, match="next step is 1, not 2"):
        stream.step(1, at=2)
    stream.step(1, at=1)
    with pytest.raises(QueryError, match="from 1 to 1"):
        stream.total(at=2)


def test_a_stream_in_memory_cannot_be_copied(monkeypatch):
    stream = RunningCount(steps=5, rho=1)
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(QueryError, match="state="):
            duplicate(stream)
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(QueryError, match="another process"):
        stream.step(1)


@pytest.fixture
def table():
    return PrivateTable({"sex": ["F", "M"]}, epsilon=2, keys={"sex": ["F", "M"]})


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 0},
        {"steps": 2**30 + 1},
        {"steps": None},
        {"rho": 1},
        {"epsilon": -1},
        {"epsilon": 3},
        {"unit": "id"},
        {"max_rows": 2},
        {"unit": "id", "max_rows": 2},  # and no column, so that no batch could be read
        {"unit": "id", "max_rows": 2, "rows_per_unit": 2},
        {"maxrows": 2},
        {"bounds": (1, 0)},
        {"state": 3},
        {"state": "no/such/folder/x"},
        {"budget": 1.0},
    ],
)
def test_bad_options_cost_nothing(table, options):
    with pytest.raises(PinqError):
        RunningSum(**{"bounds": (0, 1), "steps": 4, "epsilon": 1, "budget": table} | options)
    assert table.budget.spent.epsilon == 0


def test_a_ledger_pays_once_and_shows_it(table):
    stream = RunningCount(steps=4, epsilon=0.5, budget=table.budget)
    assert stream.step(1).cost.epsilon == stream.step(1).cost.epsilon == 0.5
    PanPrivateDistinct(10, epsilon=0.25, budget=table)
    history = [(record.query, record.cost.epsilon) for record in table.budget.history()]
    assert history == [("RunningCount(steps=4)", 0.5), ("PanPrivateDistinct(estimates=1)", 0.25)]


def test_the_noise_follows_what_was_granted():
    database = Database(rho=0.5)
    stream = RunningCount(steps=4, rho=0.5000000001, budget=database)
    assert stream._mechanism.noise == RunningCount(steps=4, rho=0.5)._mechanism.noise
    assert database.budget.remaining.rho == 0


def test_an_allocation_caps_a_stream(table):
    share = table.allocate(epsilon=1)
    RunningCount(steps=4, epsilon=0.75, budget=share)
    with pytest.raises(BudgetExceeded):
        PanPrivateCount(epsilon=0.5, budget=share.where("sex = 'F'"))
    assert table.budget.spent.epsilon == 0.75


def test_a_part_cannot_pay(table):
    part = table.partition("sex")["F"]
    for payer in (part, part.budget, part.allocate(epsilon=1).where("sex = 'F'")):
        with pytest.raises(QueryError, match="part of a partition"):
            RunningCount(steps=4, epsilon=1, budget=payer)


@pytest.mark.parametrize("person", [{"unit": "id"}, {"rows_per_unit": 3}])
def test_a_budget_for_people_does_not_pay_for_single_events(person):
    table = PrivateTable({"id": [1]}, epsilon=2, **person)
    with pytest.raises(QueryError, match="single events"):
        RunningCount(steps=4, epsilon=1, budget=table)
    RunningCount(steps=4, epsilon=1, budget=table, unit="id", max_rows=3)
    assert table.budget.spent.epsilon == 1
