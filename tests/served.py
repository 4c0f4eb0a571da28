"""Servers on loopback, in the tests' own process. Their workers are forked from it, and so share its patches."""

import socket
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import httpx
import uvicorn

from pinqpy import connect
from pinqpy.cli.serve import listen
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.server.app import create_app
from pinqpy.server.connections import configure
from pinqpy.server.schedule import Schedule
from pinqpy.server.service import Service
from pinqpy.server.workers import Setup
from pinqpy.storage.ledger import LedgerStore

QUICK_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


def head(url, token, length=100):
    """Of a query, as text."""
    path = httpx.URL(url).path
    return f"POST {path}sql HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"


def send(url, text):
    """A connection to a server, on which `text` has been sent."""
    line = socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30)
    line.sendall(text.encode())
    return line


class Unscheduled(Schedule):
    """Refuses no query for its time, and lets each answer leave when it is ready. The product has no such switch."""

    def seconds(self, work, planning, memory):
        return self.limit

    def fill(self, end):
        pass

    def wait(self, end, reader):
        return reader.poll(max(end - monotonic(), 0))


class Stall:
    """An app, which is slow to make, for one service after another."""

    def __init__(self, url):
        self.url, self.service, self.app = url, None, create_app(self)

    def __getattr__(self, name):
        return getattr(self.service, name)


class Host:
    """One port for all of a session's servers, each under a path of its own, since uvicorn is slow to stop."""

    def __init__(self):
        self.stalls, self._listener = [], listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        options = {"lifespan": "off", "log_config": None, "access_log": False}
        self._server = uvicorn.Server(configure(self._route, interface="asgi3", **options))
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]], daemon=True)
        self._thread.start()

    def free_stall(self):
        if all(stall.service for stall in self.stalls):
            self.stalls.append(Stall(f"{self.url}/{len(self.stalls)}/"))
        return next(stall for stall in self.stalls if not stall.service)

    async def _route(self, scope, receive, send):
        number = scope["path"].split("/")[1]
        await self.stalls[int(number)].app(scope | {"root_path": f"/{number}"}, receive, send)

    def close(self):
        self._server.should_exit = True
        self._thread.join()


def _move_to_file(ledger, path):
    """Workers read the ledger from their own processes."""
    file = LedgerStore(path, ledger.store.read_total())
    tables = ledger.store.select("schema, name FROM pragma_table_list WHERE name NOT LIKE 'sqlite%'")
    with file.db:
        for schema, name in tables:
            file.db.execute(f"DELETE FROM {name}")
            for row in ledger.store.select(f"* FROM {schema}.{name}"):
                file.db.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", row)
    ledger.store = file


class Server(ExitStack):
    def __init__(self, host, curator, schedule=None, ceilings=None):
        super().__init__()
        if not curator.ledger.store.path:
            _move_to_file(curator.ledger, Path(self.enter_context(TemporaryDirectory(dir=QUICK_FOLDER))) / "ledger")
        stall = host.free_stall()
        schedule = schedule or Unscheduled()
        open_data = partial(Setup.of, curator, ceilings or {}, schedule)
        self.service = stall.service = Service(curator.ledger, schedule, open_data)
        self.callback(self.service.close)
        self.url = stall.url
        self.callback(setattr, stall, "service", None)

    def token(self, name="ann", **cap):
        """By default, for the whole budget."""
        total = self.service.tokens.total
        return self.service.tokens.add(
            name, RequestedBudget(**cap) if cap else RequestedBudget(total.epsilon or None, rho=total.rho or None)
        )

    def connect(self, name="ann", **cap):
        return connect(self.url, token=self.token(name, **cap))

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)
        return self.enter_context(client)
