"""How version-1/ was made: `PYTHONPATH=CHECKOUT python make.py FOLDER`, with a checkout of commit 49931e2.

It uses that version's API. Never remake those files with later code: they stand for what users have on their disks.
"""

import json
import os
import socket
import subprocess
import sys
import time
import warnings
from datetime import date, datetime, timedelta
from pathlib import Path

import contents
import httpx
import pyarrow as pa
import pyarrow.parquet as pq

from pinqpy import Database, PrivateTable
from pinqpy.learn import DecisionTree
from pinqpy.privacy.cost import Cost
from pinqpy.publish import even, release_histogram
from pinqpy.stream import PanPrivateCount, PanPrivateDensity, PanPrivateDistinct

HERE = Path()
SHOP = """
[tables.lines]
file = "lines/*.csv"
unit = { column = "order_id", table = "orders", target = "id" }
columns.price = { bounds = [0, 50] }

[tables.orders]
file = "orders.csv"
unit = "customer"
missing_unit = "drop"
date_formats = ["%d/%m/%Y"]

[tables.orders.columns]
day = { type = "date", bounds = [2024-01-01, 2024-12-31] }
country = { type = "text", keys = ["DE", "NA"], null_key = true }

[tables.countries]
file = "countries.jsonl"
public = true
"""
FEW_SETTINGS = """
[tables.european]
file = "european.csv"

[tables.visits]
file = "visits.csv"
rows_per_unit = 2
"""
ALL_SETTINGS = """
[tables.report]
file = "report.txt"
delimiter = "|"
skip = 1
header = false
footer = 1
encoding = "cp1252"
decimal = ","
date_formats = ["%d.%m.%y"]
nulls = ["--"]
columns.column3.type = "date"
"""


def pinqpy(*arguments):
    return subprocess.run([sys.executable, "-m", "pinqpy", *arguments], check=True, stdout=subprocess.PIPE).stdout


def write(name, *lines, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n", encoding)


def write_data():
    rows = range(1, 13)
    write("visits.csv", "patient,day,paid", *(f"p{i // 2},2024-01-{2 * i:02},{i % 3 > 0}" for i in rows))
    cities = ["Köln", "Wien"]
    write("european.csv", "city;amount;day", *(f"{cities[i % 2]};1.{i:03},25;{i + 12}.03.2024" for i in rows))
    write("events.jsonl", *(json.dumps({"kind": "ab"[i % 2], "score": i / 2, "tags": [i, 1]}) for i in rows))
    orders = (f"{i},c{i // 2},{i:02}/02/2024,{['DE', 'NA', ''][i % 3]}" for i in rows)
    write("orders.csv", "id,customer,day,country", *orders, "13,,01/03/2024,DE")
    for part in 0, 1:
        write(f"lines/{part}.csv", "order_id,price", *(f"{i},{5 * i + part}.5" for i in rows))
    write("countries.jsonl", '{"country": "DE", "name": "Germany"}', '{"country": "NA", "name": "Namibia"}')
    report = (f"é{i}|{f'{i},5' if i % 4 else '--'}|{i:02}.02.24" for i in rows)
    write("report.txt", "A report", *report, "Total|78|", encoding="cp1252")
    people = [
        {
            "age": 20 + i % 50,
            "height": 1.5 + i % 7 / 20,
            "born": date(2000, 1, 1) + timedelta(i % 30),
            "seen": datetime(2024, 1, 1) + timedelta(hours=i % 48),
            "sex": ["F", "M", None][i % 3],
            "smokes": i % 4 == 0,
            "code": b"ab"[i % 2 :][:1],
            "old": "yes" if i % 50 > 25 else "no",
        }
        for i in range(300)
    ]
    table = pa.Table.from_pylist(people)
    pq.write_table(table.append_column("narrow", table["height"].cast(pa.float32())), "people.parquet")


def write_by_hand(name, budget, tables):
    settings = (f"{key} = {value}" for key, value in budget.items())
    write(f"{name}.toml", "version = 1", f'ledger = "{name}.ledger"', "", "[budget]", *settings, tables.rstrip())
    pinqpy("init", f"{name}.toml")


def make_datasets():
    drafts = {
        "csv": ["visits.csv", "--unit", "patient"],
        "european": ["european.csv"],
        "json": ["events.jsonl"],
        "parquet": ["people.parquet", "--delta", "1e-6"],
    }
    for name, arguments in drafts.items():
        pinqpy("init", *arguments, "--epsilon", "1e12", "--output", f"drafted-{name}.toml")
    for name, tables in {"shop": SHOP, "few-settings": FEW_SETTINGS, "all-settings": ALL_SETTINGS}.items():
        write_by_hand(name, {"epsilon": 1e12}, tables)
    for name in "shop", "drafted-csv", "few-settings":  # the others have never been opened
        opened = Database.open(f"{name}.toml")
        opened[next(iter(opened))].noisy_count(epsilon=1)


def make_served_ledger(name):
    """Returns the tokens and the stored reply."""
    write_by_hand(name, contents.LEDGERS[name], SHOP)
    orders = Database.open(f"{name}.toml")["orders"]
    orders.sql("SELECT country, COUNT(*) AS n FROM orders GROUP BY 1", epsilon=0.5, max_rows=2)
    parts = orders.allocate(epsilon=1).partition("country", keys=["DE", "NA"], max_parts=1)
    parts["DE"].noisy_count(epsilon=0.3, max_rows=1)
    parts["NA"].noisy_count(epsilon=0.1, max_rows=1)
    if name == "epsilon":
        orders.sql("SELECT id, COUNT(*) AS n FROM orders GROUP BY 1", epsilon=0.5, delta=1e-6, max_rows=1)
    for position, account in enumerate(contents.accounts(name), 1):
        contents.low_level(HERE, name).charge(account, Cost.of(position / 20), "never answered: é")
    tokens = {who: pinqpy("token", "add", f"{name}.toml", who, "-e", "1").decode().strip() for who in ("ann", "bob")}
    pinqpy("token", "revoke", f"{name}.toml", "bob")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "pinqpy", "serve", f"{name}.toml", "--port", str(port)])
    try:
        headers = {"Authorization": f"Bearer {tokens['ann']}", "Idempotency-Key": "first"}
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False)
        while server.poll() is None:
            try:
                return tokens | {"reply": client.post("/sql", content=contents.REQUEST).raise_for_status().text}
            except httpx.ConnectError:
                time.sleep(0.2)
    finally:
        server.terminate()
        server.wait()


def make_other_ledgers():
    for name, rows_per_unit in {"zcdp": 1, "rows": 3, "large-delta": 1}.items():
        people = contents.database(HERE, name).add_private("people", "people.parquet", rows_per_unit=rows_per_unit)
        people.noisy_count(epsilon=0.5)


def make_releases():
    bounds = {"age": (20, 69), "height": (1.5, 1.8), "born": (date(2000, 1, 1), date(2000, 2, 1))}
    bounds |= {"seen": (datetime(2024, 1, 1), datetime(2024, 1, 3)), "narrow": (1.5, 2)}
    keys = {"sex": ["F", "M", None], "old": ["no", "yes"], "code": [b"a", b"b"]}
    people = PrivateTable("people.parquet", rho=1000, bounds=bounds, keys=keys)
    by_age = PrivateTable("people.parquet", rho=1000, bounds=bounds, keys=keys, unit="age")
    ages = {"age": range(20, 71, 10)}
    histograms = {
        "flat": (people, ages | {"sex": None}, {"epsilon": 1}),
        "gaussian": (people, {"age": [20, 25, 40, 70], "smokes": None}, {"rho": 0.5}),
        "tree": (people, {"age": range(40)}, {"method": "tree", "epsilon": 1}),
        "partition": (people, {"age": range(128), "height": 4}, {"method": "partition", "epsilon": 0.5}),
        "filter": (people, {"age": range(10**6)}, {"method": "filter", "epsilon": 3}),
        "sample": (people, {"age": range(1000)}, {"method": "sample", "spurious": 5, "rho": 1}),
        "even-times": (people, {"born": 2, "seen": even("2024-01-01", "2024-01-03", 2), "height": 2}, {"epsilon": 1}),
        "listed-times": (
            people,
            {"born": ["2000-01-01", "2000-01-09", "2000-02-01"], "seen": ["2024-01-01", "2024-01-02 12:00"]},
            {"epsilon": 1},
        ),
        "keys": (people, {"born": {date(2000, 1, 2)}, "code": None, "narrow": {1.5, 1.55}}, {"epsilon": 1}),
        "narrow": (people, {"narrow": [1.5, 1.55, 2]}, {"epsilon": 1}),
        "unit": (by_age, {"sex": None}, {"epsilon": 2, "max_rows": 3}),
    }
    for name, (table, bins, options) in histograms.items():
        release_histogram(table, bins, **options).save(f"{name}.histogram")
    trees = {
        "select": (people, {"epsilon": 5}),
        "counts": (people, {"rho": 5, "splitter": "counts", "criterion": "entropy", "max_depth": 2}),
        "unit": (by_age, {"epsilon": 20, "max_rows": 2, "max_depth": 2}),
    }
    for name, (table, options) in trees.items():
        DecisionTree(**options).fit(table, target="old").save(f"{name}.tree.json")
    return histograms, trees


def make_streams():
    for name, (*_, batch) in contents.RUNNING.items():
        stream = contents.resumed(HERE, name)
        for _ in range(5):
            stream.step(batch)
    payer, readers = contents.database(HERE, "epsilon"), [f"reader {i}" for i in range(1000)]
    estimators = {
        "pan-count": (PanPrivateCount(epsilon=1, estimates=3, rows_per_unit=2, budget=payer), 5000),
        "pan-density": (PanPrivateDensity(readers, epsilon=20, estimates=3), readers[:300]),
        "pan-distinct": (PanPrivateDistinct(1000, epsilon=20, estimates=3), readers[:300]),
    }
    for name, (estimator, events) in estimators.items():
        estimator.add(events)
        estimator.noisy_estimate()
        estimator.save(f"{name}.stream")


def main(folder):
    warnings.simplefilter("ignore")
    os.mkdir(folder)
    os.chdir(folder)
    write_data()
    make_datasets()
    served = {name: make_served_ledger(name) for name in contents.SERVED}
    make_other_ledgers()
    histograms, trees = make_releases()
    make_streams()
    untouched = {path: path.read_bytes() for path in HERE.glob("*.ledger")}
    kinds = {"ledger": contents.LEDGERS, "dataset": contents.DATASETS, "running": contents.RUNNING}
    kinds |= {"histogram": histograms, "tree": trees}
    found = {kind: {name: getattr(contents, kind)(HERE, name) for name in names} for kind, names in kinds.items()}
    for path, content in untouched.items():  # reading a dataset queries it
        path.write_bytes(content)
    write("contents.json", json.dumps(found | {"served": served}, ensure_ascii=False))


if __name__ == "__main__":
    main(sys.argv[1])
