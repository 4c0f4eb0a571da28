"""The disk fills between a charge and the record of its answer."""

import pytest

from pinqpy import DataError
from pinqpy.server.messages import ARROW
from tests.served import Unscheduled

COUNT = {"sql": "SELECT COUNT(*) AS n FROM t", "epsilon": 0.5}


@pytest.fixture
def server(serve, curator, monkeypatch):
    """Each answer misses its time, and from the charge on nothing can be written."""
    store = curator.ledger.store
    transact = store.transact

    def full(work, write=False):
        if write:
            raise DataError(f"There is no room on the disk for the {store}.")
        return transact(work)

    class Filling(Unscheduled):
        def wait(self, *arguments):
            monkeypatch.setattr(store, "transact", full)
            return not super().wait(*arguments)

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


def test_python_has_the_note_and_the_miss_still_counts(server):
    assert "not recorded" in server.connect()["t"].noisy_count(epsilon=0.5).notes[-1]
    assert [analyst.misses for analyst in server.service.tokens.all()] == [1]
