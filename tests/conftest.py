import random
import runpy
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings

from harness.noiseless import switch_noise_off
from pinqpy.curator import pricing

settings.register_profile("ci", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.load_profile("ci")

# To see events of probability δ, tests need budgets with a δ that users are refused.
# The limit is read afresh, since `audit` has already lifted it where it runs these tests.
MAX_DELTA, pricing.MAX_DELTA = runpy.run_path(pricing.__file__)["MAX_DELTA"], 1


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Not named for the test. An error that quotes a path would otherwise match words of the test's own name."""
    return tmp_path_factory.mktemp("_")


@pytest.fixture
def limited_delta(monkeypatch):
    """The limit on a new budget's δ that users have."""
    monkeypatch.setattr(pricing, "MAX_DELTA", MAX_DELTA)


@pytest.fixture
def seeded(monkeypatch):
    """Makes all noise repeat from run to run, so that a statistical test cannot fail by chance."""
    monkeypatch.setattr("pinqpy.privacy.entropy.random_bytes", random.Random(0).randbytes)


@pytest.fixture
def noise_off(monkeypatch):
    """Exact answers: no noise, every key shown, and a max_rows and bounds that cut nothing."""
    switch_noise_off(monkeypatch)


@pytest.fixture(scope="session")
def adult():
    return pq.read_table(Path(__file__).parent.parent / "examples/data/adult-train.parquet")


@pytest.fixture(scope="session")
def host():
    from tests.served import Host

    host = Host()
    yield host
    host.close()


@pytest.fixture
def serve(host, monkeypatch):
    """Starts a server for a curator, until the test ends."""
    from tests.served import Server

    monkeypatch.setattr("pinqpy.server.messages.CHECK_SECONDS", 120)  # for a crowded machine
    with ExitStack() as servers:
        yield lambda *arguments: servers.enter_context(Server(host, *arguments))
