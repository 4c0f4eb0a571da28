"""Which periods a query pays, and which rows it then sees."""

import pickle
from dataclasses import replace
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pinqpy import BudgetExceeded, Database, DataError, Periods, PrivateTable, QueryError, Via, col, create_ledger, expr
from pinqpy.api.extension import curator_of, plan_of
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.errors import DataWarning
from pinqpy.plan.tables import During
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.purse import Purse
from pinqpy.stream import RunningCount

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
    with pytest.warns(DataWarning, match="1 row with no 'day'"):
        table = PrivateTable({"day": days}, epsilon=100, time="day", periods=MONTHS)
    assert table.noisy_count(epsilon=100) == 2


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


@pytest.mark.parametrize(("condition", "rows"), [("part = '03'", 32), ("length(part) = 2", 62), ("part > ''", 93)])
def test_a_filter_on_the_items_of_a_list_made_from_the_time_is_not_asked_of_the_list(condition, rows):
    lists = shop()["orders"].with_columns(part=expr("string_split(CAST(day AS VARCHAR), '-')"))
    items = lists.select_many("part", max_rows=3).where(f"{condition} AND {MARCH}")
    assert (paid(items), count(items)) == ({2}, rows)


def test_each_period_has_the_whole_budget():
    table = shop(epsilon=1)["orders"]
    table.where(MARCH).noisy_count(epsilon=1, max_rows=1)
    table.where("month(day) <> 3").noisy_count(epsilon=0.75, max_rows=1)
    with pytest.raises(BudgetExceeded):
        table.noisy_count(epsilon=0.1, max_rows=1)
    assert table.where("month(day) = 4").budget.remaining.epsilon == 0.25


def spent(owner):
    """By month, with 0 for the tables that have no time column."""
    rows = owner.budget.by_period().to_pylist()
    return {row["period"].month if row["period"] else 0: row["spent"] for row in rows if row["spent"]}


EVERY = [1, 2, 3, 4, 5, 6]
WITH_CUSTOMERS = "SELECT COUNT(*) FROM customers c"


@pytest.mark.parametrize(
    ("sql", "months"),
    [
        ("SELECT COUNT(*) FROM customers", [0]),
        (f"{WITH_CUSTOMERS} JOIN orders USING (who) WHERE {MARCH}", [3]),
        (f"{WITH_CUSTOMERS} WHERE who IN (SELECT who FROM orders WHERE {MARCH})", [3]),
        (f"SELECT COUNT(*) FROM items JOIN orders USING (id) JOIN customers USING (who) WHERE {MARCH}", [3]),
        (f"SELECT COUNT(*) FROM orders JOIN holidays ON day = holiday WHERE {MARCH}", [3]),
        ("SELECT COUNT(*) FROM orders a JOIN orders b USING (who) WHERE month(a.day) = 3 AND month(b.day) = 5", [3, 5]),
        (f"SELECT COUNT(*) FROM (SELECT who, day, COUNT(*) FROM orders GROUP BY 1, 2) WHERE {MARCH}", [3]),
        (f"{WITH_CUSTOMERS} WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.who = c.who AND {MARCH})", [0, 3]),
        (f"{WITH_CUSTOMERS} LEFT JOIN orders o ON o.who = c.who AND {MARCH}", [0, 3]),
        (f"{WITH_CUSTOMERS} JOIN (SELECT who FROM orders WHERE {MARCH} UNION SELECT who FROM customers) USING (who)",
         [0, 3]),
        ("SELECT COUNT(*) FROM orders a JOIN orders b USING (who) WHERE month(a.day) = 3", EVERY),
        (f"SELECT COUNT(*) FROM (SELECT who, MIN(day) AS day FROM orders GROUP BY 1) WHERE {MARCH}", EVERY),
        (f"SELECT COUNT(*) FROM (SELECT day, lag(1) OVER (PARTITION BY who ORDER BY day) FROM orders) WHERE {MARCH}",
         EVERY),
    ],
)  # fmt: skip
def test_a_query_pays_for_each_table_that_could_show_a_person(sql, months):
    database = shop()
    database.sql(sql, epsilon=1, max_rows=1)
    assert spent(database) == dict.fromkeys(months, 1)


def test_without_a_unit_a_joined_table_with_no_time_column_pays():
    database = Database(epsilon=9, periods=MONTHS)
    march = database.add_private("orders", orders(), rows_per_unit=1, time="day").where(MARCH)
    march.join(database.add_private("notes", {"id": [1]}), on="id", max_matches=1).noisy_count(epsilon=1)
    assert spent(database) == {0: 1, 3: 1}


def test_parts_cost_their_maximum_in_the_periods_of_their_partition_even_after_midnight(monkeypatch):
    database = shop(epsilon=2)
    parts = database["orders"].where("month(day) >= 5").partition("who", keys=[1, 2], max_parts=1)
    parts[1].where("month(day) = 5").noisy_count(epsilon=1, max_rows=1)
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 7, 1))
    parts[2].where("month(day) = 6").noisy_count(epsilon=1.5, max_rows=1)
    assert spent(database) == {5: 1.5, 6: 1.5}
    with pytest.raises(BudgetExceeded, match=r"Too little is left for 2024-05-01 to 2024-06-30\.$"):
        parts[1].noisy_count(epsilon=1.25, max_rows=1)


def test_a_cap_is_for_all_periods_together():
    capped = shop(epsilon=9)["orders"].allocate(epsilon=1)
    capped.where(MARCH).noisy_count(epsilon=1, max_rows=1)
    with pytest.raises(BudgetExceeded, match=r"0 of 1 remains\. Nothing was charged\.$"):
        capped.where("month(day) = 4").noisy_count(epsilon=0.1, max_rows=1)
    assert capped.budget.guarantee() == (1, 0)


def test_a_batch_pays_for_the_periods_of_all_its_queries():
    database = shop()
    queries = {f"m{month}": f"SELECT COUNT(*) AS n FROM orders WHERE month(day) = {month}" for month in (2, 4)}
    tables = database.batch(queries, epsilon=10**6, max_rows=50)
    assert [round(table.to_arrow()["n"][0].as_py()) for table in tables.values()] == [29, 30]
    assert spent(database) == {2: 10**6, 4: 10**6}


def test_a_job_cannot_read_a_period_or_a_table_that_was_not_paid_for():
    database = shop()
    curator, march = curator_of(database), database["orders"].where(MARCH)
    prepared = curator.gate.prepare([curator._settle(plan_of(march.join(database["customers"], on="who")))[0]])
    scans = curator.tables()
    with curator.gate.execute(prepared, Purse(prepared.account, Cost.of(1))) as access:
        assert access._stability(During(scans["orders"], ((2, 3),))) == 1
        for plan in scans["orders"], scans["customers"], During(scans["orders"], ((2, 4),)):
            with pytest.raises(PermissionError):
                access._stability(plan)


@pytest.mark.parametrize("lie", [{"time": "at"}, {"time": None}, {"periods": Periods("year", "2024-01-01")}])
def test_a_plan_cannot_misstate_how_rows_fall_into_periods(lie):
    curator = curator_of(shop())
    with pytest.raises(QueryError, match="another table"):
        curator.gate.prepare([replace(curator.tables()["orders"], **lie)])


@pytest.mark.parametrize("time", ["day", "at"])
def test_a_restriction_shows_just_its_own_periods_with_no_filter_to_help(time):
    table = shop(time)["orders"]
    restricted = table._then(During(plan_of(table), ((0, 1), (2, 3))))
    assert paid(restricted) == {0, 2} and count(restricted) == 31 + 31


def test_a_refusal_names_the_spent_periods_and_a_filter_that_fits():
    table = shop(epsilon=1)["orders"]
    table.where("month(day) IN (1, 2, 4)").noisy_count(epsilon=0.5, max_rows=1)
    with pytest.raises(BudgetExceeded, match="for 2024-01-01 to 2024-02-29, 2024-04-01 to 2024-04-30") as refusal:
        table.noisy_count(epsilon=1, max_rows=1)
    table.where(str(refusal.value).rpartition("fit: ")[2].removesuffix(".")).noisy_count(epsilon=1, max_rows=1)
    assert spent(table) == {1: 0.5, 2: 0.5, 4: 0.5, 5: 1, 6: 1}


def test_a_refused_trend_names_every_spent_period_and_a_filter_that_fits():
    database, trend = (
        shop(epsilon=1, reuse=True),
        "SELECT date_trunc('month', day), COUNT(*) FROM orders WHERE {} GROUP BY 1",
    )
    database["orders"].where("month(day) IN (2, 4)").noisy_count(epsilon=0.5, max_rows=2)
    with pytest.raises(BudgetExceeded, match="for 2024-02-01 to 2024-02-29, 2024-04-01 to 2024-04-30") as refusal:
        database.sql(trend.format("true"), epsilon=1, max_rows=1)
    database.sql(trend.format(str(refusal.value).rpartition("fit: ")[2].removesuffix(".")), epsilon=1, max_rows=1)
    assert spent(database["orders"]) == {2: 0.5, 4: 0.5, 5: 1, 6: 1}


def test_a_query_that_reads_no_period_is_refused_for_free():
    database = shop()
    with pytest.raises(QueryError, match="leaves no period"):
        count(database["orders"].where("day < '2024-01-01'"))
    assert database.budget.history() == []


def test_the_guarantee_grows_with_the_periods_that_a_person_can_be_in():
    budget = shop(epsilon=2, delta=1e-6).budget
    assert (budget.guarantee(), budget.guarantee(periods=2)) == ((14, 7e-6), (4, 2e-6))
    assert "k months loses at most k times that. All tables with no time column count as one more" in repr(budget)
    rows = PrivateTable(orders(), epsilon=2, rows_per_unit=3, time="day", periods=MONTHS)
    assert rows.budget.guarantee() == (6, 0)


@pytest.fixture
def ledger(tmp_path):
    create_ledger(tmp_path / "ledger", epsilon=1)
    return tmp_path / "ledger"


def opened(ledger, **options):
    return PrivateTable(orders(), ledger=ledger, unit="who", **options)


def test_spending_without_periods_counts_against_every_period_also_those_to_come(ledger, monkeypatch):
    (earlier := opened(ledger)).noisy_count(epsilon=0.125, max_rows=1)
    table = opened(ledger, periods=MONTHS, time="day")
    table.where(MARCH).noisy_count(epsilon=0.5, max_rows=1)
    earlier.noisy_count(epsilon=0.125, max_rows=1)
    RunningCount(epsilon=0.25, steps=8, rows_per_unit=1, budget=table.where(MARCH))
    with pytest.raises(BudgetExceeded):
        earlier.noisy_count(epsilon=0.01, max_rows=1)
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 7, 1))
    assert spent(opened(ledger, time="day")) == dict.fromkeys([*EVERY, 7], 0.5) | {3: 1}


@pytest.mark.parametrize(
    "other",
    [
        {"periods": Periods("week", "2024-01-01"), "time": "day"},
        {"periods": Periods("month", "2024-02-01"), "time": "day"},
        {"periods": Periods("month", "2024-01-01", "Asia/Tokyo"), "time": "day"},
        {"periods": MONTHS, "time": "at"},
        {},
    ],
)
def test_a_ledger_refuses_other_periods_and_another_time_column(ledger, other):
    unaware = Database(ledger=ledger, periods=other.get("periods"))
    opened(ledger, periods=MONTHS, time="day")
    with pytest.raises(DataError, match="Declare the same"):
        opened(ledger, **other)
    with pytest.raises(DataError, match="Declare the same"):
        unaware.add_private("t", orders(), unit="who", time=other.get("time"))


def test_a_new_period_does_not_refill_a_cap_on_a_part(ledger, monkeypatch):
    capped = opened(ledger, periods=MONTHS, time="day").partition("who", keys=[1, 2])[1].allocate(epsilon=0.25)
    capped.noisy_count(epsilon=0.25, max_rows=1)
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 7, 1))
    assert curator_of(opened(ledger, time="day")).balance(plan_of(capped)).remaining.epsilon == 0


def test_a_copy_keeps_the_periods_and_the_caps(ledger):
    capped = opened(ledger, periods=MONTHS, time="day").allocate(epsilon=0.5)
    pickle.loads(pickle.dumps(capped)).where(MARCH).noisy_count(epsilon=0.5, max_rows=1)
    assert spent(opened(ledger, time="day")) == {3: 0.5}
    assert capped.budget.remaining.epsilon == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Periods("months", "2024-01-01"), "Did you mean 'month'"),
        (lambda: Periods("week", "2024-01-03"), "Start the periods on 2024-01-01"),
        (lambda: Periods("month", "1/1/2024"), "a date such as"),
        (lambda: Periods("day", "1024-01-01"), "at most 50,000"),
        (lambda: Periods("day", "2024-01-01", "Paris"), "no time zone 'Paris'"),
        (lambda: Database(epsilon=1, periods="month"), "takes a Periods"),
        (lambda: PrivateTable(orders(), epsilon=1, unit="who", time="day"), "needs periods="),
        (lambda: PrivateTable(orders(), epsilon=1, unit="who", periods=MONTHS), "needs time="),
        (lambda: PrivateTable(orders(), epsilon=1, unit="who", time="id", periods=MONTHS), "dates or timestamps"),
        (lambda: PrivateTable(orders(), epsilon=1, unit="who").budget.by_period(), "has no periods"),
    ],
)
def test_a_mistake_in_declaring_periods_names_its_remedy(monkeypatch, make, message):
    monkeypatch.undo()
    with pytest.raises((QueryError, DataError), match=message):
        make()


def test_a_column_with_a_zone_needs_periods_in_that_zone():
    data = {"at": pa.array([datetime(2024, 2, 29, 16)], pa.timestamp("s", "Asia/Tokyo"))}  # March there
    with pytest.raises(DataError, match="zone='Asia/Tokyo'"):
        PrivateTable(data, epsilon=100, time="at", periods=MONTHS)
    table = PrivateTable(data, epsilon=100, time="at", periods=replace(MONTHS, zone="Asia/Tokyo"))
    assert table.where('month("at") = 3').noisy_count(epsilon=100) == 1
    assert spent(table) == {3: 100}


@pytest.mark.parametrize(("time", "folder"), [("at", "month"), ("day", "month"), ("day", "day")])
def test_a_query_reads_only_the_files_with_rows_in_its_periods_wherever_a_row_was_filed(
    tmp_path, monkeypatch, time, folder
):
    data = orders().append_column("month", pa.array([3 if day.day == 1 else day.month for day in DAYS]))
    pq.write_to_dataset(data, tmp_path, partition_cols=[folder], write_statistics=False)
    types = {"columns": {"day": {"type": "date"}}}
    table = PrivateTable(tmp_path, epsilon=10**9, unit="who", time=time, periods=MONTHS, read=types)
    folders, read = set(), RowGroups.read
    monkeypatch.setattr(
        RowGroups, "read", lambda own, names: folders.add(own.folder[folder][0].as_py()) or read(own, names)
    )
    assert count(table.where(f'month("{time}") = 2')) == 29
    assert folders == ({2, 3} if folder == "month" else {day for day in DAYS if day.month == 2})


def test_a_folder_named_for_a_day_outside_the_calendar_is_refused_at_opening(tmp_path):
    (tmp_path / "day=0000-01-01").mkdir()
    pq.write_table(pa.table({"x": [1]}), tmp_path / "day=0000-01-01" / "rows.parquet")
    folders = ds.partitioning(pa.schema({"day": pa.date32()}), flavor="hive")
    with pytest.raises(DataError, match="cannot be read: date value out of range"):
        PrivateTable(ds.dataset(tmp_path, partitioning=folders), epsilon=1)
