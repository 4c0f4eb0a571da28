"""Which periods a query pays, and which rows it then sees."""

from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest

from pinqpy import BudgetExceeded, Database, Periods, PrivateTable, Via, col, expr
from pinqpy.api.extension import curator_of, plan_of

MONTHS = Periods("month", since="2024-01-01")
ALL = {0, 1, 2, 3, 4, 5}
MARCH = "day >= DATE '2024-03-01' AND day < DATE '2024-04-01'"
DAYS = [date(2023, 12, 1) + timedelta(n) for n in range(260)]


@pytest.fixture(autouse=True)
def today(monkeypatch):
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 6, 15))


def orders():
    times = [datetime(day.year, day.month, day.day, n % 24, 59 * (n % 2)) for n, day in enumerate(DAYS)]
    numbers = list(range(len(DAYS)))
    return pa.table({"id": numbers, "who": [n % 7 for n in numbers], "day": DAYS, "at": times})


def shop(time="day", **budget):
    db = Database(**budget or {"epsilon": 10**9}, periods=MONTHS)
    db.add_private("orders", orders(), unit="who", time=time)
    db.add_private("customers", {"who": list(range(9)), "age": list(range(9))}, unit="who")
    db.add_private("items", {"id": list(range(len(DAYS)))}, unit=Via("id", "orders", "id"))
    db.add_public("holidays", {"holiday": DAYS[::30]})
    return db


def paid(table):
    curator = curator_of(table)
    return curator.gate.prepare([curator._settle(plan_of(table))[0]]).account.periods


def count(table):
    return table.noisy_count(epsilon=10**6, max_rows=300)


@pytest.mark.parametrize("time", ["day", "at"])
@pytest.mark.parametrize(
    ("condition", "periods"),
    [
        ("true", ALL),
        ("X >= DATE '2024-03-01' AND X < DATE '2024-04-01'", {2}),
        ("X BETWEEN '2024-03-01' AND '2024-04-01'", {2, 3}),
        ("X >= TIMESTAMP '2024-05-31 23:59:59' AND who > 2", {4, 5}),
        ("NOT (X >= '2024-02-01' AND X < '2024-06-01')", {0, 5}),
        ("month(X) IN (1, 3) AND year(X) = 2024", {0, 2}),
        ("date_trunc('quarter', X) = DATE '2024-04-01'", {3, 4, 5}),
        ("strftime(CAST(X AS DATE), '%Y-%m') = '2024-02'", {1}),
        ("X + INTERVAL 1 DAY < '2024-02-02'", {0}),
        ("(month(X) = 2 AND who = 1) OR (month(X) = 5 AND who = 2)", {1, 4}),
        ("month(X) = 2 OR who = 1", ALL),
        ("hour(X) = 0", ALL),
    ],
)
def test_a_filter_on_time_pays_the_periods_that_it_lets_through_and_loses_no_row(time, condition, periods):
    condition = condition.replace("X", f'"{time}"')
    if time == "day" and "23:59" in condition:
        periods = {5}
    table = shop(time)["orders"].where(condition)
    plain = PrivateTable(orders(), epsilon=10**9, unit="who").where("day BETWEEN '2024-01-01' AND '2024-06-30'")
    assert paid(table) == periods
    assert count(table) == count(plain.where(condition))


def test_rows_before_the_first_period_after_the_last_or_with_no_time_are_not_seen():
    days = [date(2023, 12, 31), date(2024, 1, 1), date(2024, 6, 30), date(2024, 7, 1), None]
    assert PrivateTable({"day": days}, epsilon=100, time="day", periods=MONTHS).noisy_count(epsilon=100) == 2


@pytest.mark.parametrize(
    ("steps", "periods"),
    [
        (lambda t: t.with_columns(m=expr("month(day)")).where("m = 3"), {2}),
        (lambda t: t.allocate(epsilon=1).where(MARCH), {2}),
        (lambda t: t.distinct("who", "day").where(MARCH), {2}),
        (lambda t: t.concat(t).where(MARCH), {2}),
        (lambda t: t.where(MARCH).concat(t.where("month(day) = 5")), {2, 4}),
        (lambda t: t.where(MARCH).limit_rows(2), {2}),
        (lambda t: t.where(MARCH).partition("who", keys=[1, 2])[1], {2}),
        (lambda t: t.with_columns(day=col("day") - 45).where(MARCH), {3, 4}),
        (lambda t: t.limit_rows(2).where(MARCH), ALL),
        (lambda t: t.partition("who", keys=[1, 2])[1].where(MARCH), ALL),
    ],
)
def test_a_filter_narrows_the_charge_only_through_steps_that_it_commutes_with(steps, periods):
    assert paid(steps(shop()["orders"])) == periods


def test_each_period_has_the_whole_budget():
    table = shop(epsilon=1)["orders"]
    table.where(MARCH).noisy_count(epsilon=1, max_rows=1)
    table.where("month(day) <> 3").noisy_count(epsilon=0.75, max_rows=1)
    with pytest.raises(BudgetExceeded):
        table.noisy_count(epsilon=0.1, max_rows=1)
    assert table.where("month(day) = 4").budget.remaining.epsilon == 0.25
