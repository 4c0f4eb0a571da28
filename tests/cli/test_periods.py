"""Periods and a raised total, from the command line."""

import json
import sqlite3
import tomllib
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from pinqpy import Periods

COUNT = "SELECT COUNT(*) AS n FROM orders"


@pytest.fixture(autouse=True)
def orders(pinqpy, monkeypatch):
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 3, 9))
    Path("orders.csv").write_text("who,day\n1,2024-01-05\n1,2024-02-05\n2,2024-03-01\n")
    periods = "--time", "day", "--period", "month", "--since", "2024-01-01"
    pinqpy("init", "orders.csv", "-e", "2", "--unit", "who", *periods)


def test_the_budget_shows_each_period_and_the_guarantee(pinqpy):
    january = pinqpy("query", "orders.toml", f"{COUNT} WHERE month(day) = 1", "-e", "2", "--max-rows", "1").out
    march = pinqpy("query", "orders.toml", f"{COUNT} WHERE month(day) = 3", "-e", "0.5", "--max-rows", "1").out
    assert "remaining ε = 0\n" in january and "remaining ε = 1.5\n" in march
    rows = json.loads(pinqpy("budget", "orders.toml", "--format", "json").out)["by_period"]
    assert [tuple(row.values()) for row in rows] == [
        ("2024-01-01", 2, 0),
        ("2024-02-01", 0, 2),
        ("2024-03-01", 0.5, 1.5),
    ]
    for command in "budget", "report":
        shown = pinqpy(command, "orders.toml").out
        assert (
            "2024-02-01" in shown and "in k months loses at most k times that. So far, that is at most ε = 6" in shown
        )
    refusal = pinqpy("query", "orders.toml", COUNT, "-e", "1", "--max-rows", "1", status=1).err
    assert "fit: day >= DATE '2024-02-01' AND day < DATE '2024-04-01'" in refusal


def test_editing_the_total_changes_nothing_until_the_curator_raises_it(pinqpy):
    file = Path("orders.toml")
    assert "write the new one" in pinqpy("raise-total", "orders.toml", status=1).err
    file.write_text(file.read_text().replace("epsilon = 2.0", "epsilon = 3"))
    assert "pinqpy raise-total DATASET" in pinqpy("budget", "orders.toml", status=1).err
    assert "now ε = 3" in pinqpy("raise-total", "orders.toml", "--reason", "minute 12").err
    for command in "history", "report":
        assert "raised the total from ε = 2 to ε = 3: minute 12" in pinqpy(command, "orders.toml").out
    pinqpy("query", "orders.toml", COUNT, "-e", "3", "--max-rows", "1")


def test_a_cap_by_period_stays_so(pinqpy):
    pinqpy("token", "add", "orders.toml", "ann", "-e", "1", "--by-period")
    assert json.loads(pinqpy("token", "list", "orders.toml", "--format", "json").out)["rows"][0]["by_period"]
    pinqpy("token", "revoke", "orders.toml", "ann")
    assert "Add --by-period" in pinqpy("token", "add", "orders.toml", "ann", "-e", "1", status=1).err


def test_init_asks_for_all_that_periods_need(pinqpy):
    assert "three options" in pinqpy("init", "people.csv", "-e", "1", "--period", "day", status=2).err


def test_init_gives_the_time_column_to_those_tables_of_a_database_that_have_it(pinqpy):
    with closing(sqlite3.connect("shop.sqlite")) as shop:
        shop.executescript("""
            CREATE TABLE people (id INTEGER PRIMARY KEY);
            CREATE TABLE visits (who INTEGER REFERENCES people, day DATE);
            INSERT INTO people VALUES (1);
            INSERT INTO visits VALUES (1, '2024-02-03');
        """)
    init = "init", "shop.sqlite", "-e", "1", "--unit", "people", "--period", "month", "--since", "2024-01-01", "--time"
    assert "'night', which --time names" in pinqpy(*init, "night", status=1).err
    pinqpy(*init, "day")
    tables = tomllib.loads(Path("shop.toml").read_text("utf-8"))["tables"]
    assert {name: table.get("time") for name, table in tables.items()} == {"people": None, "visits": "day"}
