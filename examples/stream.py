"""A week of a simulated shop, published every hour for one budget, with a restart halfway.

Run: python examples/stream.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from pinqpy import Database, create_ledger
from pinqpy.stream import PanPrivateDistinct, RunningHistogram, RunningSum

HOURS, CUSTOMERS = 7 * 24, 200_000
AISLES = ["books", "food", "tools"]
rng = np.random.default_rng(0)


def orders_of(hour: int) -> pa.Table:
    size = rng.poisson(500 + 400 * np.sin(hour * 2 * np.pi / 24))
    customers, aisles = rng.integers(0, CUSTOMERS, size), rng.choice(AISLES, size, p=[0.3, 0.6, 0.1])
    return pa.table({"customer": customers, "aisle": aisles, "price": rng.gamma(2, 10, size).round(2)})


def open_streams(folder: Path) -> tuple[Database, RunningHistogram, RunningSum]:
    """The same lines start the streams and resume them. The ledger is charged the first time only."""
    shop = Database(ledger=folder / "shop.ledger")
    each = {"steps": HOURS, "rho": 0.25, "budget": shop, "unit": "customer", "max_rows": 4}
    orders = RunningHistogram("aisle", keys=AISLES, state=folder / "orders.stream", **each)
    return shop, orders, RunningSum("price", bounds=(0, 100), state=folder / "revenue.stream", **each)


def main(folder: Path) -> None:
    week = [orders_of(hour) for hour in range(HOURS)]
    create_ledger(folder / "shop.ledger", rho=1)
    shop, orders, revenue = open_streams(folder)
    customers = PanPrivateDistinct(70_000, epsilon=1, unit="customer", budget=shop)

    print("day  revenue so far             true       last 24 hours             true")
    for hour, batch in enumerate(week, 1):
        if hour == HOURS // 2:
            shop, orders, revenue = open_streams(folder)
        orders.step(batch, at=hour)
        so_far = revenue.step(batch, at=hour)
        customers.add(batch)
        if hour % 24 == 0:
            takings = [past["price"].to_numpy().sum() for past in week[:hour]]
            window = f"{revenue.window(24)!s:<25} {sum(takings[-24:]):,.0f}"
            print(f"{hour // 24:<4} {so_far!s:<26} {sum(takings):<10,.0f} {window}")

    true_customers = len(pa.concat_tables(week)["customer"].unique())
    print(f"\nOrders in the last 24 hours\n{orders.window(24)}")
    print(f"\nCustomers this week: {customers.noisy_estimate()}; true {true_customers:,}")
    print(shop.budget)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
