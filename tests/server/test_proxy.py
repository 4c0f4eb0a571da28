"""Behind a real nginx, with TLS and the manual's settings."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import httpx
import pytest

from pinqpy import ServerError, connect
from pinqpy.server import messages
from tests.pages import nginx_block

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="there is no nginx on PATH")


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """Starts nginx in front of an address, with some of the manual's text replaced. Returns its own address."""
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*certify.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    monkeypatch.setenv("no_proxy", "*")

    def start(url, changes):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        address, block = f"127.0.0.1:{port}", nginx_block()
        for old, new in (
            {"443": address, "/etc/pinqpy": str(tmp_path), "http://127.0.0.1:8731": url} | changes
        ).items():
            assert old in block
            block = block.replace(old, new)
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (tmp_path / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log error.log; events {}"
            f"http {{ access_log access.log; {folders} {block} }}"
        )
        command = [shutil.which("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        while not (tmp_path / "nginx.pid").exists():  # which it writes once it listens
            assert process.poll() is None, (tmp_path / "error.log").read_text()
            time.sleep(0.01)
        return f"https://{address}"

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("wait, status", [(0.3, 202), (20, 504)], ids=["told to come back", "cut off by the proxy"])
def test_a_query_that_outlasts_the_proxy_is_answered_and_charged_once(
    curator, serve, proxy, noise_off, monkeypatch, tmp_path, wait, status
):
    server = serve(curator)
    table = connect(proxy(server.url, {"10m": "2s"}), token=server.token())["t"]
    handle, taken = server.service.handle, []
    monkeypatch.setattr(messages, "WAIT_SECONDS", wait)
    monkeypatch.setattr(server.service, "handle", lambda *args: taken.append(args) or time.sleep(2.5) or handle(*args))
    assert table.noisy_count(epsilon=1) == 100
    assert len(taken) == 1 and curator.balance(None).spent.epsilon == 1
    assert f'/gate/answer HTTP/1.1" {status}' in (tmp_path / "access.log").read_text()


def test_the_manuals_settings_pass_one_large_post(curator, serve, proxy, noise_off):
    server = serve(curator)
    body = b'{"sql": "SELECT COUNT(*) AS n FROM t", "epsilon": 1}'.ljust(messages.MAX_BODY)
    headers = {"Authorization": f"Bearer {server.token()}"}
    reply = httpx.post(proxy(server.url, {}) + "/sql", content=body, headers=headers, timeout=60)
    assert reply.json()["rows"] == [{"n": 100}]


def test_a_proxy_with_no_server_behind_it_says_so(proxy, monkeypatch):
    monkeypatch.setattr("pinqpy.api.remote.PAUSES", (0, 0))
    with socket.socket() as deaf, pytest.raises(ServerError, match=r"502, Bad Gateway\). Is the server running"):
        deaf.bind(("127.0.0.1", 0))
        connect(proxy(f"http://127.0.0.1:{deaf.getsockname()[1]}", {}), token="any")
