"""Reuse under a budget for each period."""

from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from harness.replay import replay
from pinqpy import BudgetExceeded, Database, DataError, Periods, QueryError, col, create_ledger
from pinqpy.api import methods
from pinqpy.privacy.ledger import Account

MONTHS = Periods("month", since="2024-01-01")
DAYS = [date(2024, 1, 1) + timedelta(n // 10) for n in range(3_000)]
ORDERS = pa.table({
    "who": np.arange(len(DAYS)) % 500,
    "day": DAYS,
    "at": [datetime(day.year, day.month, day.day, n % 24) for n, day in enumerate(DAYS)],
    "kind": ["a", "b"] * (len(DAYS) // 2),
})  # fmt: skip
TREND = "SELECT date_trunc('month', {time}) AS month, COUNT(*) AS n FROM t WHERE {test} GROUP BY 1"


@pytest.fixture
def on(tmp_path, monkeypatch):
    """The opening of one day, with the orders before it."""

    def open_(today, time="day", rows=ORDERS, data_version="1", closed_after=3, **budget):
        monkeypatch.setattr(Periods, "today", lambda _: date.fromisoformat(today))
        if not (ledger := tmp_path / "orders.ledger").exists():
            create_ledger(ledger, **budget or {"epsilon": 10**6})
        db = Database(ledger=ledger, periods=MONTHS, reuse=True, data_version=data_version, closed_after=closed_after)
        rows = rows.filter(pc.field("day") < date.fromisoformat(today))
        db.add_private("t", rows, unit="who", time=time, keys={"kind": ["a", "b"]})
        return db

    return open_


def spent(db):
    curator = db._curator
    return [curator.ledger.spent(Account(periods=frozenset([n]))).epsilon for n in range(curator.catalog.period_count)]


def trend(db, test="true", time="day", **cost):
    return db.sql(TREND.format(time=time, test=test), max_rows=1, **cost or {"epsilon": 1})


@pytest.mark.parametrize("time", ["day", "at"])
def test_a_moving_trend_pays_each_closed_period_once(on, time):
    def between(today, first, last):
        test = f"\"{time}\" >= DATE '2024-{first}-01' AND \"{time}\" < DATE '2024-{last}-01'"
        return trend(on(today, time), test, f'"{time}"')

    first, second = between("2024-04-04", "01", "04"), between("2024-05-04", "02", "05")
    assert second["n"].to_pylist()[:2] == first["n"].to_pylist()[1:]
    assert "For 2 of 3 periods, the answer is reused" in second.notes[-1]
    assert between("2024-05-20", "01", "05").cost.epsilon == 0
    assert spent(db := on("2024-05-20", time)) == [1, 1, 1, 1, 0]
    assert len(db.budget.history()) == 2


@pytest.mark.parametrize("time", ["day", "at"])
@pytest.mark.parametrize(
    ("keys", "march"),
    [
        ("year({0}), month({0})", [2024, 3]),
        ("extract(month FROM {0})", [3]),
        ("strftime({0}, '%Y-%m')", ["2024-03"]),
        ("last_day({0})", [date(2024, 3, 31)]),
    ],
)
def test_any_keys_that_tell_the_periods_apart_make_a_trend(on, noise_off, time, keys, march):
    column = f'"{time}"'
    for today, end in ("2024-03-04", "2024-03-01"), ("2024-04-04", "2024-04-01"):
        query = f"SELECT {keys.format(column)}, COUNT(*) AS n FROM t WHERE {column} < DATE '{end}' GROUP BY ALL"
        answer = (db := on(today, time)).sql(query, epsilon=1, max_rows=1)
    assert answer["n"].to_pylist() == [310, 290, 310]
    assert list(answer.to_arrow().to_pylist()[-1].values())[:-1] == march
    assert spent(db) == [1, 1, 1, 0]


@pytest.mark.parametrize("key", ['quarter("at")', 'month("at" + INTERVAL 12 HOUR)', 'hour("at") > 3', 'week("at")'])
def test_keys_that_cross_or_join_periods_make_no_trend(on, key):
    query = f"SELECT {key}, COUNT(*) FROM t WHERE \"at\" < DATE '2024-04-01' GROUP BY ALL"
    assert not on("2024-04-04", "at").sql(query, epsilon=1, max_rows=1).notes


def test_a_trend_has_the_periods_of_a_table_of_keys_in_its_order(on, noise_off):
    t = on("2024-04-04")["t"].with_columns(month=col("day").month())
    groups = t.group_by("kind", "month", keys=[("b", 3), ("a", 3), ("a", 2)])
    answer = groups.noisy_count(epsilon=1, max_rows=1)
    assert [tuple(row.values()) for row in answer] == [("b", 3, 155), ("a", 3, 155), ("a", 2, 145)]


def test_a_trend_says_a_thing_once_and_names_the_periods_that_it_is_about(on, seeded):
    query = "SELECT month(day), SUM(who) FROM t WHERE month(day) < 4 GROUP BY ALL"
    answer = on("2024-04-04", rows=ORDERS[:602]).sql(query, epsilon=2)
    assert answer.reason.startswith("For the month from 2024-03-01: Too few people")
    assert sum("Clipping" in note for note in answer.notes) == 1


def test_a_period_that_is_not_closed_is_paid_in_each_opening(on):
    for today in "2024-03-02", "2024-03-03", "2024-03-04", "2024-03-05":
        db = on(today)
        assert [trend(db).cost.epsilon for _ in range(2)] == [1, 0]
    assert spent(db) == [1, 3, 4]


def test_a_part_of_a_period_is_another_question_than_the_whole(on, noise_off):
    db = on("2024-04-04")
    whole, part = trend(db, "day < DATE '2024-03-01'"), trend(db, "day < DATE '2024-02-11'")
    assert (whole["n"].to_pylist(), part["n"].to_pylist()) == ([310, 290], [310, 100])
    assert spent(db) == [1, 2, 0, 0]


def test_a_person_is_bounded_within_each_period(on, noise_off):
    answer = on("2024-11-04").sql(
        "SELECT kind, date_trunc('month', day) AS month, COUNT(*) AS n, SUM(COUNT(*)) OVER (PARTITION BY kind ORDER BY "
        "month) AS so_far FROM t WHERE day BETWEEN '2024-01-01' AND '2024-06-30' GROUP BY ALL ORDER BY ALL",
        epsilon=1,
        max_rows=1,
    )
    assert answer["n"].to_pylist() == [155, 145, 155, 150, 155, 150] * 2
    assert answer["so_far"][5].as_py() == 910


def test_one_period_alone_is_the_same_question_as_in_a_trend(on):
    db = on("2024-04-04")
    march = db.sql("SELECT COUNT(*) AS n FROM t WHERE month(day) = 3", epsilon=1, max_rows=1)
    assert trend(db)["n"][2] == march["n"][0]
    assert spent(db) == [1, 1, 1, 1]


def test_periods_whose_rows_depend_on_each_other_are_asked_together(on, noise_off):
    firsts = "(SELECT who, MIN(day) AS first FROM t GROUP BY who)"
    query = TREND.format(time="first", test="first BETWEEN '2024-01-01' AND '2024-03-31'").replace(" t ", f" {firsts} ")
    assert on("2024-04-04").sql(query, epsilon=1)["n"].to_pylist() == [310, 190, 0]


def test_a_trend_is_paid_whole_or_not_at_all(on):
    db = on("2024-04-04", epsilon=2)
    db.sql("SELECT COUNT(*) FROM t WHERE month(day) = 3", epsilon=1.5)
    with pytest.raises(BudgetExceeded):
        trend(db)
    assert spent(db) == [0, 0, 1.5, 0]


def test_a_cap_for_all_periods_together_pays_for_each(on):
    t = on("2024-04-04")["t"].allocate(epsilon=5)
    trend(t)
    assert t.budget.spent.epsilon == 4
    with pytest.raises(BudgetExceeded, match="pays for each of 4 periods"):
        trend(t, "kind = 'a'")
    assert t.budget.spent.epsilon == 4


def test_a_late_row_stops_the_opening_and_a_new_version_ends_reuse_in_every_period(on):
    trend(on("2024-04-04"))
    late = pa.concat_tables([ORDERS, ORDERS[400:401]])
    with pytest.raises(DataError, match="changed in the closed period from 2024-02-01"):
        on("2024-04-05", rows=late)
    trend(db := on("2024-04-05", rows=late, data_version="2"))
    assert spent(db) == [2] * 4


def test_a_version_needs_to_know_when_periods_close(on):
    with pytest.raises(QueryError, match="needs closed_after"):
        on("2024-04-04", closed_after=None)


@pytest.mark.parametrize("months", [[2], [1, 2, 3]])
def test_a_trend_takes_from_a_person_what_their_periods_paid(monkeypatch, months):
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 4, 15))
    theirs = ORDERS.filter(pc.month(pc.field("day")).isin(months))
    twins = [Database(epsilon=9, periods=MONTHS, reuse=True) for _ in range(2)]
    for db, more in zip(twins, (theirs[:0], theirs.set_column(0, "who", [[-1] * len(theirs)])), strict=True):
        db.add_private("t", pa.concat_tables([ORDERS, more]), unit="who", time="day")
    tests = "month(day) < 3", "month(day) > 1", "true"
    _, [loss] = replay(lambda db: [trend(db, test).to_arrow() for test in tests], *twins)
    assert spent(twins[0]) == [1] * 4
    assert float(sum(loss.pure)) == pytest.approx(len(months), rel=1e-3)


@pytest.mark.parametrize(
    "keys", ["month(a.day) AS m, month(b.day) AS n", "month(a.day) AS m, datediff('day', a.day, b.day) > 0 AS n"]
)
@pytest.mark.parametrize("before", ["2024-02-01", "2024-04-01"])
def test_the_sides_of_a_join_have_times_of_their_own(on, noise_off, keys, before):
    text = f"""SELECT {keys}, COUNT(*) AS pairs FROM t a JOIN t b ON a.who = b.who
               WHERE a.day < '{before}' AND b.day < '{before}' GROUP BY ALL"""
    rows = pa.concat_tables([ORDERS, ORDERS.set_column(0, "who", [np.arange(len(DAYS)) % 7])])
    exact = duckdb.from_arrow(rows).query("t", text).fetchall()
    answer = on("2024-05-04", rows=rows).sql(text, epsilon=1, max_rows=10**5)
    assert {tuple(row.values()) for row in answer if row["pairs"]} == set(exact)


def test_a_trend_may_go_by_the_right_side_of_a_join(on):
    (db := on("2024-04-04")).add_private("people", {"who": list(range(500))}, unit="who")
    db.sql("SELECT month(day), COUNT(*) FROM people JOIN t USING (who) GROUP BY ALL", epsilon=1, max_rows=1)
    text = "SELECT month(day), COUNT(*) FROM people JOIN t USING (who) WHERE day < '2024-03-01' GROUP BY ALL"
    assert db.sql(text, epsilon=1, max_rows=1).cost.epsilon == 0


@pytest.mark.parametrize(
    ("time", "test"),
    [
        ("day", "day NOT IN (DATE '2023-01-01', NULL)"),
        ("day", "NOT nullif(month(day), 1) = 3"),
        ("at", "nullif(\"at\", TIMESTAMP '2024-01-01 03:00:00') >= TIMESTAMP '2023-01-01 12:00:00'"),
    ],
)
def test_a_filter_on_time_that_is_null_for_some_rows_makes_another_question(on, noise_off, time, test):
    db, january = on("2024-04-04", time), f"SELECT COUNT(*) AS n FROM t WHERE \"{time}\" < DATE '2024-02-01'"
    for text in january, f"{january} AND {test}":
        [(exact,)] = duckdb.from_arrow(ORDERS).query("t", text).fetchall()
        assert db.sql(text, epsilon=1, max_rows=1)["n"].to_pylist() == [exact]


def test_the_report_gives_each_period_of_a_trend_the_whole_cost(on):
    trend(db := on("2024-04-04"), epsilon=2)
    page = methods.of_ledger(db.budget.history(), db._curator.balance(None), [])
    lines = [line.split() for line in page.splitlines() if "period from" in line]
    assert [line[2] for line in lines] == [f"2024-0{month}-01:" for month in range(1, 5)]
    assert all("100.0%" in line for line in lines) and "4 paid this whole cost" in page
