"""Files that the first release wrote open whole, and can be used further."""

import json
import shutil
from pathlib import Path

import pytest

from pinqpy import BudgetExceeded, Database, DataError
from pinqpy.privacy.cost import Cost
from tests.released import contents

FILES = Path(__file__).parent / "version-1"
RECORDED = json.loads((FILES / "contents.json").read_text("utf-8"))

pytestmark = pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")  # of settings that a dataset file leaves out


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FILES, tmp_path / "copy")


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in RECORDED if k != "served" for name in RECORDED[k]])
def test_a_file_holds_what_the_release_read_from_it(folder, kind, name):
    assert getattr(contents, kind)(folder, name) == RECORDED[kind][name]


@pytest.mark.parametrize("name", contents.DATASETS)
def test_a_dataset_file_reads_the_same_at_its_second_opening(folder, name):
    contents.dataset(folder, name)
    assert contents.dataset(folder, name) | {"spent": 0} == RECORDED["dataset"][name] | {"spent": 0}


@pytest.mark.parametrize("name", contents.LEDGERS)
def test_a_ledger_takes_more_charges_and_keeps_the_old_ones(folder, name):
    if name in contents.SERVED:
        table = Database.open(folder / f"{name}.toml")["lines"]
    else:
        rows = 3 if name == "rows" else 1
        table = contents.database(folder, name).add_private("people", folder / "people.parquet", rows_per_unit=rows)
    cost = table.noisy_count(epsilon=0.5).cost
    before, after = RECORDED["ledger"][name], contents.ledger(folder, name)
    assert after["history"][:-1] == before["history"]
    currency = 2 if cost.rho else 0
    assert after["balance"][1][currency] == pytest.approx(before["balance"][1][currency] + (cost.rho or cost.epsilon))


@pytest.mark.parametrize(
    ("name", "table", "person"),
    [
        ("epsilon", "orders", {"unit": "id"}),
        ("epsilon", "another", {"rows_per_unit": 1}),
        ("rows", "people", {"rows_per_unit": 2}),
        ("rows", "another", {"unit": "id"}),
        ("zcdp", "another", {"unit": "id"}),
    ],
)
def test_a_ledger_remembers_what_a_person_is(folder, name, table, person):
    with pytest.raises(DataError, match="protects"):
        contents.database(folder, name).add_private(table, {"id": [1, 2]}, **person)


def test_a_cap_keeps_its_spending(folder):
    with pytest.raises(BudgetExceeded):
        contents.low_level(folder, "epsilon").charge(contents.accounts("epsilon")[0], Cost.of(0.8), "too much")


@pytest.mark.parametrize("name", contents.SERVED)
def test_tokens_and_stored_replies_still_work(folder, serve, name):
    database, served = Database.open(folder / f"{name}.toml"), RECORDED["served"][name]
    server, spent = serve(database._curator), database.budget.spent
    ann = server.client(served["ann"])
    assert ann.post("/sql", content=contents.REQUEST, headers={"Idempotency-Key": "first"}).text == served["reply"]
    assert database.budget.spent == spent
    assert ann.get("/budget").json()["remaining"] == json.loads(served["reply"])["remaining"]
    assert ann.post("/sql", content=contents.REQUEST).status_code == 200
    assert server.client(served["bob"]).get("/budget").status_code == 401


@pytest.mark.parametrize("name", contents.RUNNING)
def test_a_running_total_goes_on_for_free(folder, seeded, name):
    stream, (*_, payer, batch) = contents.resumed(folder, name), contents.RUNNING[name]
    stream.step(batch, at=6)
    totals = contents.running(folder, name)["totals"]
    assert totals[:5] == RECORDED["running"][name]["totals"]
    exact = {"count-unit": 2, "sum-epsilon": 750, "sum-paid": 1500}.get(name, 500) * 6
    if name.startswith("histogram"):
        row = stream.total().intervals(0.9999).to_pylist()[0]
        low, high = row["count_low"], row["count_high"]
    else:
        low, high = stream.total().interval(0.9999)
    assert low <= exact <= high
    if payer:
        assert contents.ledger(folder, payer) == RECORDED["ledger"][payer]


@pytest.mark.parametrize(("name", "other"), [("sum-paid", "zcdp"), ("histogram-paid", "rho")])
def test_a_running_total_is_refused_under_a_ledger_that_did_not_pay(folder, name, other):
    kind, options, *_ = contents.RUNNING[name]
    with pytest.raises(DataError, match="another ledger"):
        kind(**options, budget=contents.database(folder, other), state=folder / f"{name}.stream")


def test_a_ledger_keeps_its_version_until_it_learns_a_table_and_then_keeps_its_units(folder):
    def version():
        return int.from_bytes((folder / "epsilon.ledger").read_bytes()[60:64])

    Database.open(folder / "epsilon.toml")["lines"].noisy_count(epsilon=0.1)
    assert version() == 1
    contents.database(folder, "epsilon").add_private("visits", {"id": [1, 2]}, unit="id")
    assert version() == 3
    assert list(Database.open(folder / "epsilon.toml")) == list(RECORDED["dataset"]["shop"]["columns"])
    with pytest.raises(DataError, match=r"column 'order_id' via 'orders'\.'id'"):
        contents.database(folder, "epsilon").add_private("lines", {"id": [1, 2]}, unit="id")


def test_a_stream_remembers_what_each_person_has_contributed(folder):
    assert contents.resumed(folder, "count-unit").step(["ann"] * 9 + ["cy"] * 9, at=6) == 10 + 1 + 6


@pytest.mark.parametrize(
    ("name", "events", "exact"),
    [
        ("pan-count", 1000, 6000),
        ("pan-density", [f"reader {i}" for i in range(200, 500)], 0.5),
        ("pan-distinct", [f"reader {i}" for i in range(200, 500)], 500),
    ],
)
def test_a_pan_private_estimator_goes_on(folder, seeded, name, events, exact):
    estimator = contents.PAN_PRIVATE[name].resume(folder / f"{name}.stream")
    assert estimator.estimates_left == 2
    estimator.add(events)
    assert estimator.noisy_estimate() == pytest.approx(exact, rel=0.08)
