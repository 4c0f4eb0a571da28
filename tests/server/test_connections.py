"""Requests that stall, and replies that outlast their connection."""

import time
from contextlib import ExitStack
from select import select
from threading import Event, Thread, Timer

import httpx
import pytest
from fastapi import Response

from pinqpy import connect
from pinqpy.server import messages
from tests.served import Host, head, send

COUNT = {"sql": "SELECT COUNT(*) AS n FROM t", "epsilon": 0.1}
LATER = {"Idempotency-Key": "one", "Prefer": "respond-async, wait=0"}


def until_closed(line):
    with line, line.makefile("rb") as stream:
        try:
            return stream.read()
        except ConnectionResetError:
            return b""


@pytest.fixture
def held(curator, serve, monkeypatch):
    """A server whose replies wait for `go`, and the requests that it has taken on."""
    server, go, taken = serve(curator), Event(), []
    handle = server.service.handle

    def hold(*args):
        taken.append(args)
        go.wait(60)
        return handle(*args)

    monkeypatch.setattr(server.service, "handle", hold)
    yield server, go, taken
    go.set()


def test_a_half_sent_request_is_dropped(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "SEND_SECONDS", 0.5)
    server = serve(curator)
    whole = head(server.url, server.token())
    earlier = f"GET {httpx.URL(server.url).path}docs HTTP/1.1\r\nHost: a\r\n\r\n"
    halves = ["", whole[:30], whole + "{", head(server.url, "wrong") + "{", earlier + whole[:30], earlier + whole]
    replies = [until_closed(line)[9:12] for line in [send(server.url, half) for half in halves]]
    assert replies[:3] == [b""] * 3 and replies[4:] == [b"200"] * 2


def test_a_byte_now_and_then_does_not_keep_a_request_open(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "SEND_SECONDS", 0.2)
    server = serve(curator)
    with send(server.url, head(server.url, server.token(), 1000)) as line, pytest.raises(ConnectionError):
        for _ in range(500):
            line.sendall(b" ")
            time.sleep(0.02)


def test_the_time_to_send_does_not_limit_the_wait_for_a_reply(held, monkeypatch):
    monkeypatch.setattr(messages, "SEND_SECONDS", 0.5)
    server, go, _ = held
    Timer(1, go.set).start()
    assert server.client(server.token()).post("sql", json=COUNT).status_code == 200


def test_stalled_bodies_do_not_lock_their_analyst_out(curator, serve):
    server = serve(curator)
    ann = server.token()
    with ExitStack() as stack:
        count = messages.MAX_OWN_REQUESTS + 1
        lines = [stack.enter_context(send(server.url, head(server.url, ann) + "{")) for _ in range(count)]
        [evicted], _, _ = select(lines, [], [], 30)
        assert evicted.recv(12) == b"HTTP/1.1 408"
        assert server.client(ann).post("sql", json=COUNT).status_code == 200


def test_a_client_that_reads_no_reply_does_not_keep_the_server_from_stopping(monkeypatch):
    monkeypatch.setattr("pinqpy.server.connections.LAST_SECONDS", 0.1)
    host, sent = Host(), Event()

    async def large(scope, receive, send):
        await Response(bytes(2**25))(scope, receive, send)
        sent.set()

    host.free_stall().app = large
    with send(host.url, "GET /0/ HTTP/1.1\r\nHost: a\r\n\r\n"):
        assert sent.wait(30)
        (closing := Thread(target=host.close)).start()
        closing.join(30)
        assert not closing.is_alive()


def test_asking_again_neither_queues_nor_pays_twice(held, curator):
    server, go, taken = held
    ann = server.client(server.token())
    statuses = {ann.post("sql", json=COUNT, headers=LATER).status_code for _ in range(messages.MAX_OWN_REQUESTS + 1)}
    assert statuses == {202}
    assert ann.post("sql", json=COUNT | {"epsilon": 1}, headers=LATER).status_code == 409
    go.set()
    answer = ann.post("sql", json=COUNT, headers={"Idempotency-Key": "one"})
    assert answer.status_code == 200 and len(taken) == 1 and curator.balance(None).spent.epsilon == 0.1


def test_a_free_reply_waits_for_its_client_and_for_nobody_else(held):
    server, go, taken = held
    ann, bob = server.client(server.token(epsilon=1)), server.client(server.token("bob", epsilon=2))
    assert ann.get("budget", headers=LATER).status_code == 202
    go.set()
    ann.get("schema")
    totals = [who.get("budget", headers={"Idempotency-Key": "one"}).json()["total"]["epsilon"] for who in (bob, ann)]
    assert totals == [2, 1] and len(taken) == 3


def test_only_a_client_that_can_come_back_is_told_to(curator, serve, monkeypatch):
    monkeypatch.setattr(messages, "WAIT_SECONDS", 0)
    server = serve(curator)
    ann = server.client(server.token())
    for name, value in LATER.items():
        assert ann.post("sql", json=COUNT, headers={name: value}).status_code == 200


def test_connect_comes_back_for_its_answer(curator, serve, monkeypatch, noise_off):
    monkeypatch.setattr(messages, "WAIT_SECONDS", 0.001)
    server = serve(curator)
    assert connect(server.url, token=server.token())["t"].noisy_count(epsilon=1) == 100
    assert curator.balance(None).spent.epsilon == 1
