"""Each test of the API runs twice: with its curator in this process, and with it behind a server."""

from threading import Lock

import pytest

from pinqpy import connect
from pinqpy.curator.local import LocalCurator

IN_PROCESS_ONLY = {
    "test_the_charge_comes_before_the_first_row_and_is_not_refunded",  # Ctrl-C in the engine
    "test_a_budget_in_memory_cannot_be_duplicated",
    "test_children_after_fork_share_a_file_and_not_their_noise",
}


class Served:
    """A curator that opens data here, as a curator would, and asks all the rest through `connect`."""

    def __init__(self, curator, serve):
        self._curator, self._serve, self._remote, self._starting = curator, serve, None, Lock()

    def __getattr__(self, method):
        if method.startswith("add_"):
            self._remote = None  # a server has the tables that it started with
            return getattr(self._curator, method)
        if method == "catalog" or (method == "tables" and not self._remote):
            return getattr(self._curator, method)
        with self._starting:
            if not self._remote:
                server = self._serve(self._curator)
                for analyst in server.service.tokens.all():
                    server.service.tokens.revoke(analyst.name)
                self._remote = connect(server.url, token=server.token())._curator
        return getattr(self._remote, method)


def pytest_generate_tests(metafunc):
    if metafunc.function.__name__ not in IN_PROCESS_ONLY and not metafunc.module.__name__.endswith(("expr", "package")):
        metafunc.parametrize("curator_is", ["local", "served"], indirect=True)


@pytest.fixture(autouse=True)
def curator_is(request, monkeypatch):
    if getattr(request, "param", None) == "served":
        serve, local = request.getfixturevalue("serve"), LocalCurator.open
        monkeypatch.setattr(LocalCurator, "open", lambda *args, **named: Served(local(*args, **named), serve))
