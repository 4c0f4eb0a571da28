import copy
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pinqpy import Database, PrivateTable, QueryError, Via, agg, col, create_ledger

ORDERS = pa.table({"id": range(6), "customer": list("aabbcc"), "k": list("xyxyxy")})


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def ledger(tmp_path):
    create_ledger(tmp_path / "t.ledger", epsilon=10)
    return tmp_path / "t.ledger"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "orders").mkdir()
    pq.write_table(ORDERS, tmp_path / "orders/0.parquet")
    return tmp_path / "orders/0.parquet"


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_copy_of_a_table_has_its_rows_and_shares_its_budget_and_caps(ledger, file, noise_off, duplicate, in_a_file):
    shop = Database(ledger=ledger)
    shop.add_private("orders", file if in_a_file else ORDERS, unit="customer", keys={"k": ["x", "y"]})
    lines = shop.add_private("lines", {"order": [0, 0, 1, 4]}, unit=Via("order", "orders", "id"))
    names = shop.add_public("names", {"k": ["x", "y"], "name": ["ex", "why"]})
    joined = lines.select(id=col("order")).join(shop["orders"], on="id").join(names, on="k")
    table = joined.where(col("name") == "ex").allocate(epsilon=3)
    assert table.noisy_count(epsilon=1, max_rows=4) == duplicate(table).noisy_count(epsilon=1, max_rows=4) == 3
    assert (table.budget.remaining.epsilon, duplicate(shop).budget.remaining.epsilon) == (1, 8)


def test_the_parts_of_a_copy_are_not_taken_for_disjoint_from_the_originals(ledger):
    table = PrivateTable(ORDERS, ledger=ledger, rows_per_unit=1)
    parts = table.partition("k", keys=["x", "y"])
    parts["x"].noisy_count(epsilon=1)
    pickled(parts["y"]).noisy_count(epsilon=1)
    assert table.budget.spent.epsilon == 2


def test_a_copy_still_notices_a_new_file_from_any_folder(ledger, file, monkeypatch):
    monkeypatch.chdir(file.parents[1])
    stored = pickle.dumps(PrivateTable("orders", ledger=ledger, rows_per_unit=1))
    monkeypatch.chdir(file.parent)
    table = pickle.loads(stored)
    table.noisy_count(epsilon=1)
    pq.write_table(ORDERS, file.with_name("1.parquet"))
    with pytest.raises(QueryError, match="have changed"):
        table.noisy_count(epsilon=1)


def test_only_a_table_takes_its_rows_into_a_pickle(ledger):
    table = PrivateTable({"name": ["Zebedee"]}, ledger=ledger)
    assert b"Zebedee" in pickle.dumps(table)
    assert b"Zebedee" not in pickle.dumps([table.noisy_count(epsilon=1), table.budget.history(), table.budget.spent])
    for view in table.budget, table.explain(n=agg.count(), epsilon=1):
        with pytest.raises(QueryError, match="would hold the private rows"):
            pickle.dumps(view)
