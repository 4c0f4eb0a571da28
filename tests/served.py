"""Servers on loopback, in the tests' own process. Their workers are forked from it, and so share its patches."""

import socket
import threading
from contextlib import ExitStack, closing

import httpx
import uvicorn

from pinqpy import connect
from pinqpy.cli.serve import listen
from pinqpy.curator.gate import RequestedBudget
from pinqpy.server.app import create_app
from pinqpy.server.connections import configure
from pinqpy.server.schedule import Schedule
from pinqpy.server.service import Service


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
    """Lets each answer leave when it is ready. The product has no such switch."""

    def wait(self, start, misses, ready):
        ready(self.times[-1])
        return False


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


class Server(ExitStack):
    def __init__(self, host, curator, schedule=None):
        super().__init__()
        stall = host.free_stall()
        self.service = stall.service = self.enter_context(closing(Service(curator, schedule or Unscheduled())))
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
