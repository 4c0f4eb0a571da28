"""The server on Adult: requests a second, latency, and what timing tells of one person."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import httpx
import numpy as np
import pyarrow.parquet as pq
from scipy.stats import mannwhitneyu

from benchmarks.harness import machine, once, print_table
from pinqpy import PrivateTable, create_ledger
from pinqpy.server.schedule import Schedule
from tests.served import Host, Server, Unscheduled

ADULT = Path(__file__).parent.parent / "examples/data/adult-train.parquet"
SECONDS, SAMPLES = 1.5, 20
USUAL = "SELECT sex, COUNT(*), AVG(hours_per_week) FROM t WHERE age >= 40 GROUP BY sex"
# The table's last row is the one person with this fnlwgt and age. The inner query costs time only if they are there.
SLOW_IF_THERE = (
    "WITH one AS (SELECT age AS a FROM t WHERE fnlwgt = 287927 AND age = 52) "
    "SELECT COUNT(*) FROM one, p, p AS q WHERE sqrt(a + p.n * q.n) < 0"
)


QUERIES = {"usual": USUAL, "slow if they are there": SLOW_IF_THERE}


def _serve(schedule: Schedule, without_last: bool, line: Connection) -> None:
    rows = pq.read_table(ADULT)
    with tempfile.TemporaryDirectory() as folder:
        public = {"keys": {"sex": ["Female", "Male"]}, "bounds": {"hours_per_week": (1, 99)}}
        create_ledger(f"{folder}/ledger", epsilon=1e6)
        table = PrivateTable(rows[: len(rows) - without_last], ledger=f"{folder}/ledger", **public)
        table._gate.add_public("p", {"n": np.arange(1500)})
        with Server(Host(), table._gate, schedule) as server:
            line.send((server.url, [server.token(f"analyst{i}", epsilon=1000) for i in range(32)]))
            line.recv()


@contextmanager
def analysts(schedule: Schedule, without_last: bool = False) -> Iterator[list[httpx.Client]]:
    """Of a server in a process of its own."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(schedule, without_last, theirs))
    process.start()
    theirs.close()
    try:
        url, tokens = ours.recv()
        client = partial(httpx.Client, base_url=url, timeout=90, verify=False, trust_env=False)
        yield [client(headers={"Authorization": f"Bearer {token}"}) for token in tokens]
    finally:
        ours.send(None)
        process.join()


def ask(client: httpx.Client, sql: str = USUAL) -> float:
    return once(lambda: client.post("sql", json={"sql": sql, "epsilon": 0.001}).raise_for_status())


def load(clients: list[httpx.Client]) -> list[str]:
    def keep_asking(client: httpx.Client) -> list[float]:
        times = []
        while perf_counter() < start + SECONDS:
            times.append(ask(client))
        return times

    for client in clients:  # starts its worker
        client.post("explain", json={"sql": USUAL, "epsilon": 1})
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(ask, clients))
        start = perf_counter()
        times = np.concatenate(list(pool.map(keep_asking, clients)))
    return [f"{len(times) / (perf_counter() - start):.0f}", *(f"{t:.1f} ms" for t in np.percentile(times, [50, 95]))]


def timing(pair: list[list[httpx.Client]], sql: str) -> list[str]:
    """In turns, after a first query on each side."""
    there, gone = np.array([[ask(side[0], sql) for side in pair] for _ in range(SAMPLES + 1)])[1:].T
    test = mannwhitneyu(there, gone)
    slower = f"{test.statistic / SAMPLES**2:.0%} (p = {test.pvalue:.1g})"
    return [f"{np.median(there):.1f} ms", f"{np.median(gone):.1f} ms", slower]


def main() -> None:
    print(machine())
    loads, timings = [], []
    for name, schedule in ("default", Schedule()), ("none", Unscheduled()):
        with analysts(schedule) as there, analysts(schedule, without_last=True) as gone:
            timings += [[label, name, *timing([there, gone], sql)] for label, sql in QUERIES.items()]
            loads += [[name, count, *load(there[:count])] for count in (1, 16)]
    print_table(["schedule", "analysts", "requests a second", "median", "95th percentile"], loads)
    print_table(["query", "schedule", "with the person", "without", "slower with"], timings)


if __name__ == "__main__":
    main()
