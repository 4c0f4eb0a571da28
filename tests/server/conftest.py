import pytest

from pinqpy import Database, create_ledger


@pytest.fixture
def curator(tmp_path):
    create_ledger(tmp_path / "t.ledger", epsilon=10, delta=1e-3)
    database = Database(ledger=tmp_path / "t.ledger")
    rows = {"k": ["a", "b"] * 50, "x": range(100), "secret": ["common"] * 99 + ["hushhush"]}
    database.add_private(
        "t", {name: list(v) for name, v in rows.items()}, keys={"k": ["a", "b"]}, bounds={"x": (0, 99)}
    )
    database.add_public("p", {"n": list(range(3000))})
    return database._curator
