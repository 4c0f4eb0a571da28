"""A shop's dashboard, refreshed every morning for 18 months by three analysts. It needs: pip install lifetimes duckdb

Each month has a budget of its own. Every morning the last day's purchases arrive, and the dataset is opened anew, as
after a restart. `python -m examples.dashboard 60` stops after 60 days. The purchases are CDNOW's: see purchases.py.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import duckdb
import pandas as pd

from examples.purchases import purchases
from pinqpy import Database, Periods, create_ledger
from pinqpy.api.extension import curator_of
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.server.tokens import Tokens

FIRST, LAST = date(1997, 1, 1), date(1998, 6, 30)
MONTHS, CLOSED_AFTER, RHO = Periods("month", since=FIRST), 2, 0.5
ANALYSTS = "operations", "finance", "sales"
DATASET = f"""
version = 2
ledger = "shop.ledger"
reuse = true
data_version = "1"
closed_after = {CLOSED_AFTER}
budget = {{ rho = {RHO}, periods = {{ length = "month", since = {FIRST} }} }}

[tables.purchases]
file = "purchases/*.parquet"
unit = "customer"
time = "day"
"""

YEAR = (
    "SELECT date_trunc('month', day)::DATE AS month, {} FROM purchases WHERE day >= $year AND day < $open GROUP BY ALL"
)
LAST_MONTH = "FROM purchases WHERE day >= $last AND day < $open"
ONCE, DAILY = 0.03, 0.002
"""The ρ of a query on closed months, which pay once, and of one on the open month, which pays every morning."""
DASHBOARD = {
    "Revenue by month": (YEAR.format("SUM(dollars)"), ONCE),
    "Active customers by month": (YEAR.format("COUNT(DISTINCT customer)"), ONCE),
    "Average order by month": (YEAR.format("AVG(dollars)"), ONCE),
    "Orders by month and size": (YEAR.format("CASE WHEN discs > 2 THEN 'large' ELSE 'small' END, COUNT(*)"), ONCE),
    "Last month's median order": (f"SELECT median(dollars) {LAST_MONTH}", ONCE),
    "Last month's repeat customers": (
        f"SELECT COUNT(*) FROM (SELECT customer {LAST_MONTH} GROUP BY customer HAVING COUNT(*) > 1)",
        ONCE,
    ),
    "Orders this month": ("SELECT COUNT(*) FROM purchases WHERE day >= $month", DAILY),
    "Revenue this month": ("SELECT SUM(dollars) FROM purchases WHERE day >= $month", DAILY),
    "Customers this month": ("SELECT COUNT(DISTINCT customer) FROM purchases WHERE day >= $month", DAILY),
    "Customers in seven days": ("SELECT COUNT(DISTINCT customer) FROM purchases WHERE day >= $week", DAILY),
}

Connecting = Callable[[Database, list[str]], AbstractContextManager[list[Database]]]


class Replay(NamedTuple):
    spent: list[float]
    """The ρ of each month."""
    asked: float
    """The ρ of all queries together."""
    numbers: pd.DataFrame
    """Each different one that the dashboard showed, beside the exact one."""


@contextmanager
def in_this_process(shop: Database, tokens: list[str]) -> Iterator[list[Database]]:
    """What `connect` gives each token, but with no server, whose replies would wait for their time."""
    curator = curator_of(shop)
    analysts = map(Tokens(curator.ledger).find, tokens)
    yield [Database._of(replace(curator, holder=own.name, root=own.root)) for own in analysts]  # noqa: SLF001


def queries_on(today: date) -> Iterator[tuple[str, str, dict[str, date], float]]:
    """Each with its title, its parameters and its ρ."""
    closed, current = (MONTHS.number(today - timedelta(days)) for days in (CLOSED_AFTER, 1))
    months = {"year": closed - 12, "last": closed - 1, "open": closed, "month": current}
    dates = {name: MONTHS.start(number) for name, number in months.items()} | {"week": today - timedelta(7)}
    for title, (query, rho) in DASHBOARD.items():
        if closed > 0 or "$open" not in query:
            yield title, query, {name: day for name, day in dates.items() if f"${name}" in query}, rho


def deliver(rows: pd.DataFrame, folder: Path, since: date, today: date) -> None:
    """The purchases up to yesterday, in a file for each month."""
    for month in range(MONTHS.number(since), MONTHS.number(today - timedelta(1)) + 1):
        start, stop = MONTHS.start(month), min(MONTHS.start(month + 1), today)
        rows[(rows["day"] >= start) & (rows["day"] < stop)].to_parquet(folder / f"{start}.parquet", index=False)


def replay(folder: Path, mornings: list[date], connect: Connecting = in_this_process) -> Replay:
    """A refusal would end it, with `BudgetExceeded`."""
    rows, oracle, tokens, asked, shown = purchases(), duckdb.connect(), [], 0.0, {}
    (folder / "shop.toml").write_text(DATASET, encoding="utf-8")
    (folder / "purchases").mkdir()
    create_ledger(folder / "shop.ledger", rho=RHO)
    for before, today in zip([FIRST, *mornings], mornings, strict=False):
        deliver(rows, folder / "purchases", before, today)
        oracle.read_parquet(str(folder / "purchases/*.parquet")).create_view("purchases")
        with patch.object(Periods, "today", return_value=today):  # the clock
            shop = Database.open(folder / "shop.toml")
        issue = Tokens(curator_of(shop).ledger).add
        tokens = tokens or [issue(name, RequestedBudget(rho=RHO), by_period=True) for name in ANALYSTS]
        with connect(shop, tokens) as analysts:
            for title, query, dates, rho in queries_on(today):
                answers = [analyst.sql(query, dates, rho=rho) for analyst in analysts]
                asked += rho * len(analysts)
                if answers[0].given is None:  # some of it is new
                    exact = {row[:-1]: row[-1] for row in oracle.execute(query, dates).fetchall()}
                    for *keys, value, low, high in map(dict.values, answers[0].intervals().to_pylist()):
                        shown[title, tuple(keys) or today] = title, exact[tuple(keys)], value, low, high
    numbers = pd.DataFrame(shown.values(), columns=["query", "exact", "value", "low", "high"])
    numbers["error"] = abs(numbers["value"] / numbers["exact"] - 1).fillna(float("inf"))
    numbers["held"] = numbers["exact"].between(numbers["low"], numbers["high"])
    return Replay(shop.budget.by_period()["spent"].to_pylist(), asked, numbers)


def main(days: int = (LAST - FIRST).days + 1) -> None:
    with TemporaryDirectory() as folder:
        spent, asked, numbers = replay(Path(folder), [FIRST + timedelta(day + 1) for day in range(days)])
    errors = numbers.groupby("query").agg(
        numbers=("error", "size"), missing=("value", lambda own: own.isna().sum()),
        median_error=("error", "median"), intervals_held=("held", "mean"),
    )  # fmt: skip
    formats = {"median_error": "{:.2%}".format, "intervals_held": "{:.0%}".format}
    print(errors.loc[[title for title in DASHBOARD if title in errors.index]].to_string(formatters=formats))
    print(f"\nNo query was refused. The fullest month has spent ρ = {max(spent):.3g} of {RHO}.")
    print(f"Somebody who bought in every month has lost at most ρ = {sum(spent):.3g}.")
    print(f"With one budget and no reuse, the same refreshes cost ρ = {asked:.4g}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
