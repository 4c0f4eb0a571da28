"""Tokens, the plain API and limits."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import schemathesis
from hypothesis import given, settings

from pinqpy import PrivateTable, QueryError, ServerError, connect
from pinqpy.api.codec import METHODS
from pinqpy.publish import release_histogram
from pinqpy.server import messages

COUNT = {"sql": "SELECT k, COUNT(*) AS n FROM t GROUP BY k", "epsilon": 0.1}


def test_a_query_in_json_and_in_arrow(curator, serve, noise_off):
    server = serve(curator)
    ann = server.client(server.token(epsilon=1))
    assert ann.post("explain", json=COUNT).json()["steps"][0]["margins"][0]["size"] == 30
    answer = ann.post("sql", json=COUNT).json()
    assert answer["rows"] == [{"k": "a", "n": 50}, {"k": "b", "n": 50}] and answer["intervals"]["n"][0] == [20, 80]
    assert (answer["cost"]["epsilon"], answer["remaining"]["epsilon"]) == (0.1, 0.9)
    arrow = ann.post("sql", json=COUNT, headers={"Accept": messages.ARROW})
    assert pa.ipc.open_stream(arrow.content).read_all().to_pylist() == answer["rows"]
    assert [past["rows"] for past in ann.get("history").json()] == [answer["rows"]] * 2
    assert "Did you mean 'epsilon'" in ann.post("sql", json={"sql": "", "epsilom": 1}).json()["detail"]
    bob = server.client(server.token("bob", epsilon=2))
    assert bob.get("history").json() == [] and bob.get("budget").json()["remaining"]["epsilon"] == 2


def test_unknown_margins_endless_intervals_and_max_total_cross_as_json(serve, seeded):
    server = serve(PrivateTable({"u": [1, 2], "x": [5, 70]}, epsilon=10**6, unit="u")._curator)
    ann, ask = server.client(server.token()), {"sql": "SELECT COUNT(*) AS n, SUM(x) AS s FROM t", "epsilon": 0.1}
    assert ann.post("explain", json=ask).json()["steps"][0]["margins"][0]["size"] == "NaN"
    answer = ann.post("sql", json=ask).json()
    assert answer["intervals"]["n"][0][1] == "Infinity" and answer["rows"][0]["s"] is None
    answer = ann.post("sql", json=ask | {"epsilon": 10**5, "max_total": 20}).json()
    assert answer["rows"] == [{"n": 2, "s": pytest.approx(25, abs=0.01)}]


def test_the_history_is_paged_and_has_each_answer_as_it_was_given(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "HISTORY_SHOWN", 2)
    server = serve(curator)
    ann, bob = (server.client(server.token(name)) for name in ("ann", "bob"))
    first = ann.post("sql", json={"sql": "SELECT k, SUM(length(secret)) FROM t GROUP BY k", "epsilon": 1}).json()
    for _ in range(2):
        ann.post("sql", json=COUNT)
    assert [past["number"] for past in ann.get("history").json()] == [2, 3]
    [cut] = ann.get("history?before=2&rows=1").json()
    assert (cut["length"], cut["rows"], cut["notes"]) == (2, first["rows"][:1], first["notes"]) and first["notes"]
    del first["remaining"]
    assert first.items() <= ann.get("history/1").json().items()
    refused = ann.get("history/0"), bob.get("history/1"), ann.get("history/x"), ann.get("history?before=0")
    assert [reply.status_code for reply in refused] == [404, 404, 400, 400]


def test_there_is_no_access_without_a_token_and_only_its_hash_is_kept(curator, serve, tmp_path):
    server = serve(curator)
    ann = server.client(token := server.token())
    assert ann.post("sql", json=COUNT).is_success and token.encode() not in (tmp_path / "t.ledger").read_bytes()
    server.service.tokens.revoke("ann")
    routes = [("GET", path) for path in ("schema", "budget", "history", "history/1")]
    routes += [("POST", path) for path in ("sql", "explain", *(f"gate/{method}" for method in METHODS))]
    assert {ann.request(*route).status_code for route in routes} == {401}
    del ann.headers["Authorization"]
    assert {ann.request(*route).status_code for route in routes} == {401}
    with pytest.raises(ServerError, match="revoked"):
        connect(server.url, token=token)
    assert server.connect().budget.spent.epsilon == 0.1


def test_a_key_is_charged_once_and_is_its_analysts_own(curator, serve):
    server, key = serve(curator), {"Idempotency-Key": "one"}
    ann, bob = (server.client(server.token(name)) for name in ("ann", "bob"))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: ann.post("sql", json=COUNT, headers=key).content, range(8)))) == 1
    assert ann.post("sql", json=COUNT | {"epsilon": 1}, headers=key).status_code == 409
    assert bob.post("sql", json=COUNT | {"epsilon": 1}, headers=key).is_success
    assert curator.balance(None).spent.epsilon == 1.1


def test_32_clients_never_overspend_the_last_of_a_budget(curator, serve):
    server = serve(curator)
    tokens = [server.token(f"a{i}", epsilon=3) for i in range(8)]
    with ThreadPoolExecutor(32) as pool:
        race = pool.map(lambda client: client.post("sql", json=COUNT | {"epsilon": 1}), map(server.client, tokens * 4))
        assert sorted(reply.status_code for reply in race) == [200] * 10 + [402] * 22
    assert curator.balance(None).spent.epsilon == 10
    assert max(len(curator.ledger.history(f"a{i}")) for i in range(8)) <= 3


def test_limits_refuse_before_the_charge(curator, serve, monkeypatch):
    for name, value in {"MAX_BODY": 1000, "MAX_CELLS": 3, "CHECK_SECONDS": 0.5}.items():
        monkeypatch.setattr(messages, name, value)
    monkeypatch.setattr("pinqpy.curator.opening.OpenCatalog.repeats", lambda *_: time.sleep(30))
    server = serve(curator)
    ann = server.client(server.token())
    for body in b" " * 1001, iter([b" " * 600] * 2):
        assert "1,000 bytes" in ann.post("sql", content=body).json()["detail"]
    slow = COUNT | {"sql": "SELECT COUNT(*) FROM t JOIN p ON x = n"}
    assert "more than 0.5 s" in ann.post("sql", json=slow).json()["detail"]
    monkeypatch.setattr(messages, "MAX_OWN_REQUESTS", 0)
    assert ann.post("sql", json=COUNT).status_code == 429
    assert curator.ledger.history(None) == []


def test_budget_and_explain_say_what_a_person_is(curator, serve):
    server = serve(curator)
    ann = server.client(server.token())
    for reply in ann.get("budget"), ann.post("explain", json=COUNT):
        assert reply.json()["privacy_unit"] == "one row"


def test_too_many_cells_are_refused_before_the_charge(curator, serve):
    server = serve(curator)
    table = server.connect()["t"].with_columns(y="x")
    groups = table.group_by("x", "y", keys={"x": range(1000), "y": range(1000)})
    with pytest.raises(QueryError, match="3,000,000 cells"):
        groups.noisy_count(epsilon=1)
    with pytest.raises(QueryError, match="2,500,000 cells"):
        release_histogram(table, bins={"x": range(2501), "y": range(1001)}, method="flat", epsilon=1)
    assert curator.ledger.history(None) == []


def test_neighbours_get_the_same_replies_but_for_the_noisy_numbers(serve):
    traps = ["1 // (x - 7)", "CAST(s AS INT)", "x * 4611686018427387904", "sqrt(6 - x)", "length(s)"]
    requests = [("GET", "schema", None), ("POST", "gate/tables", {"objects": [], "value": {"dict": []}})]
    for sql in (f"SELECT COUNT(*) AS n FROM t WHERE {trap} > 0" for trap in traps):
        requests += [("POST", path, COUNT | {"sql": sql}) for path in ("explain", "sql")]
    requests += [("POST", "sql", COUNT | {"epsilon": 9}), ("GET", "budget", None)]

    def transcript(rows):
        server = serve(PrivateTable({"x": [0, 1, 7][:rows], "s": ["1", "2", "no"][:rows]}, epsilon=1)._curator)
        ann = server.client(server.token())
        for verb, path, body in requests:
            reply = ann.request(verb, path, json=body)
            headers = dict(reply.headers) | {"date": None, "content-length": None}
            yield reply.status_code, headers, re.sub(r'"n":(-?\d+|\[\[.*?]])', "", reply.text)

    assert (seen := list(transcript(2))) == list(transcript(3))
    assert [status for status, *_ in seen].count(200) == len(requests) - 1


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis_finds_no_5xx(curator, serve, mode):
    server = serve(curator)
    ann = server.client(server.token())
    api = schemathesis.openapi.from_dict(ann.get("openapi.json").json())

    @settings(max_examples=15)
    @given(api["/sql"]["POST"].as_strategy(mode) | api["/explain"]["POST"].as_strategy(mode))
    def answers(case):
        for body in [case.body, *([case.body | {"sql": COUNT["sql"]}] if isinstance(case.body, dict) else [])]:
            case.body = body
            assert case.call(server.url, headers={"Authorization": ann.headers["Authorization"]}).status_code < 500

    answers()
