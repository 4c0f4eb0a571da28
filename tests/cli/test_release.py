"""`pinqpy release` and `pinqpy report`."""

import csv
from pathlib import Path

import pytest

DATASET = """
version = 2
ledger = "d.ledger"
budget = { rho = 10 }
[tables.people]
file = "people.csv"
columns.age = { type = "integer", bounds = [0, 99] }
columns.city = { type = "text", keys = ["Oslo", "Lima", "=1+1"] }
"""
QUERIES = """/* For the
yearbook */
-- name: all
SELECT COUNT(*) AS n FROM people;

--Name: by city
-- weight: 2
SELECT city, COUNT(*) AS n, AVG(age) AS age FROM people GROUP BY 1; -- the main one
"""
RELEASE = ("release", "d.toml", "q.sql", "--rho", "1")


@pytest.fixture(autouse=True)
def files(pinqpy, seeded):
    Path("d.toml").write_text(DATASET)
    Path("q.sql").write_text(QUERIES, "utf-8-sig", newline="\r\n")
    pinqpy("init", "d.toml")


def contents(folder):
    return {path.name: path.read_text("utf-8") for path in Path(folder).iterdir()}


def test_a_release_is_a_folder_of_tables_and_methods_that_the_ledger_keeps(pinqpy):
    assert "by city.age" in pinqpy(*RELEASE, "--explain").out
    pinqpy(*RELEASE, "--whole", "--output", "out/2027")
    saved = contents("out/2027")
    [everyone], cities = (list(csv.DictReader(saved[f"{name}.csv"].splitlines())) for name in ("all", "by city"))
    assert list(cities[0]) == ["city", "n", "n_low", "n_high", "age", "age_low", "age_high"]
    assert [row["city"] for row in cities] == ["Oslo", "Lima", "'=1+1"]
    assert sum(int(row["n"]) for row in cities) == int(everyone["n"])
    for fact in "A person is one row", "ρ = 1,", "-- weight: 2", "Gaussian", "clamped to (0, 99)", "city: Oslo, Lima":
        assert fact in saved["methods.txt"]
    assert "(2 tables)" in pinqpy("history", "d.toml").out
    pinqpy("history", "d.toml", "1", "--output", "again")
    assert contents("again") == saved


@pytest.mark.parametrize("newline", ["\n", "\r"])
def test_line_endings_do_not_change_the_queries(pinqpy, newline):
    before = pinqpy(*RELEASE, "--explain").out
    Path("q.sql").write_text(QUERIES, "utf-8", newline=newline)
    assert pinqpy(*RELEASE, "--explain").out == before


def test_the_report_covers_every_charge_and_reads_no_data(pinqpy):
    pinqpy(*RELEASE, "--output", "out")
    pinqpy("query", "d.toml", "SELECT COUNT(*) FROM people", "--rho", "0.125")
    Path("people.csv").unlink()
    page = pinqpy("report", "d.toml").out
    for fact in "in 2 charges: ρ = 1.125", "rows by city", "standard deviation 2 ", "bounds of people.age: 0, 99":
        assert fact in page


@pytest.mark.parametrize(
    ("queries", "folder", "complaint"),
    [
        (QUERIES.encode(), "people.csv", "Cannot make the folder"),
        (QUERIES.replace("by city", "people").encode(), ".", "people.csv exists"),
        (b"SELECT 1;\n" + QUERIES.encode(), "out", "before each query"),
        (QUERIES.replace("by city", "all").encode(), "out", "two tables"),
        (QUERIES.replace(": 2", ": much").encode(), "out", "must be a number"),
        (QUERIES.replace("--Name", "-- nmae").encode(), "out", "In the table 'all'"),
        (QUERIES.encode("utf-16"), "out", "UTF-8"),
    ],
    ids=range(7),
)
def test_a_mistake_is_found_before_the_charge(pinqpy, queries, folder, complaint):
    Path("q.sql").write_bytes(queries)
    assert complaint in pinqpy(*RELEASE, "--output", folder, status=1).err
    assert "in 0 charges" in pinqpy("report", "d.toml").out
