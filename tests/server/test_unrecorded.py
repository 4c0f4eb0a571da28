"""The disk fills between a charge and the record of its answer."""

from unittest.mock import Mock

import pytest

from pinqpy import DataError
from pinqpy.server.messages import ARROW
from pinqpy.server.overruns import ALLOWED, Overruns
from tests.served import Unscheduled

COUNT = {"sql": "SELECT COUNT(*) AS n FROM t", "epsilon": 0.5}


@pytest.fixture
def server(serve, curator, monkeypatch):
    """From the charge on, nothing can be written."""
    store = curator.ledger.store
    transact = store.transact

    def full(work, write=False):
        if write:
            raise DataError(f"There is no room on the disk for the {store}.")
        return transact(work)

    class Filling(Unscheduled):
        def wait(self, *arguments):
            monkeypatch.setattr(store, "transact", full)
            return super().wait(*arguments)

    return serve(curator, Filling())


def test_json_has_the_answer_and_a_note_and_a_retry_pays_nothing(server, curator, caplog):
    client, key = server.client(server.token()), {"Idempotency-Key": "a"}
    answer = client.post("/sql", json=COUNT, headers=key).raise_for_status().json()
    assert len(answer["rows"]) == 1 and "not recorded" in answer["notes"][-1]
    assert "t.ledger" in caplog.text and "t.ledger" not in str(answer)
    assert client.post("/sql", json=COUNT, headers=key).status_code == 422
    assert curator.balance(None).spent.epsilon == 0.5


def test_arrow_has_the_note_in_a_header(server):
    reply = server.client(server.token()).post("/sql", json=COUNT, headers={"Accept": ARROW}).raise_for_status()
    assert "not recorded" in reply.headers["Pinq-Note"]


def test_python_has_the_note(server):
    assert "not recorded" in server.connect()["t"].noisy_count(epsilon=0.5).notes[-1]


def test_an_overrun_that_cannot_be_written_still_counts(curator, monkeypatch):
    overruns = Overruns(curator.ledger)
    with monkeypatch.context() as patch:
        patch.setattr(curator.ledger.store, "transact", Mock(side_effect=DataError("There is no room on the disk.")))
        for _ in range(ALLOWED):
            overruns.add("ann", 1)
    assert overruns.all() == [] and overruns.stop_reading()
