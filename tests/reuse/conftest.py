import numpy as np
import pyarrow as pa
import pytest

from pinqpy import Database, create_ledger

SHOPS = ["a", "b", "c", "d", "e", "f"]


@pytest.fixture(scope="session")
def sales():
    random, rows = np.random.default_rng(0), 20_000
    return pa.table({
        "who": random.integers(0, 4_000, rows),
        "shop": random.choice(SHOPS, rows),
        "town": random.choice(["x", "y", "z"], rows),
        "age": random.integers(0, 100, rows),
        "price": random.lognormal(3, 1, rows),
    })  # fmt: skip


@pytest.fixture
def opened(tmp_path, sales):
    """Each call is a new opening, on one ledger."""

    def open_(data=sales, unit=None, data_version="1", reuse=True, **budget):
        if not (ledger := tmp_path / "sales.ledger").exists():
            create_ledger(ledger, **budget or {"epsilon": 100, "delta": 1e-4})
        database = Database(ledger=ledger, reuse=reuse, data_version=data_version)
        person = {"unit": unit} if unit else {"rows_per_unit": 1}
        database.add_private("t", data, keys={"shop": SHOPS}, bounds={"age": (0, 100)}, **person)
        return database

    return open_
