"""The server: what timing tells of one person, and how long ordinary queries wait."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter, sleep

import httpx
import numpy as np
import pyarrow.parquet as pq
from scipy.stats import mannwhitneyu

from benchmarks.events import ITEMS, REGIONS, events
from benchmarks.harness import machine, once, print_table
from harness import hostile
from pinqpy import Database, create_ledger
from pinqpy.io.dataset import Ceilings
from pinqpy.server.schedule import Schedule, measure_pace
from tests.served import QUICK_FOLDER, Host, Server, Unscheduled

ADULT = Path(__file__).parent.parent / "examples/data/adult-train.parquet"
Fill = Callable[[Database, str], dict[str, Ceilings]]
Clients = list[httpx.Client]

PATTERN = "visits WHERE note LIKE '%a____________________c%'"
HOSTILE = {
    "fan-out": "visits JOIN p ON shop = k WHERE v * price < 0",
    "long text": "visits WHERE strpos(repeat(run, 9), repeat('a', 90) || 'b') > 0",
    "regular expression": PATTERN,
    "skewed keys": "visits a WHERE EXISTS (SELECT 1 FROM p WHERE shop = k AND v + price < 0)",
    "one giant person": "visits a JOIN visits b USING (id) WHERE a.price + b.price < 0",
    "memory": "(SELECT DISTINCT id, note, price + n AS x FROM visits, (SELECT v AS n FROM p WHERE v < 60))",
}
ON_ADULT = {
    "count and average by sex": "SELECT sex, COUNT(*), AVG(hours_per_week) FROM t WHERE age >= 40 GROUP BY sex",
    "median by sex": "SELECT sex, MEDIAN(hours_per_week) FROM t GROUP BY sex",
    "average with no bounds, by private keys": "SELECT occupation, AVG(capital_gain) FROM t GROUP BY 1",
}
ON_EVENTS = {
    "count": "SELECT COUNT(*) FROM t WHERE age >= 40 AND amount > 20",
    "count and sum by 50 keys": "SELECT region, COUNT(*), SUM(amount) FROM t WHERE age >= 40 GROUP BY 1",
    "count by 100,000 keys": "SELECT item, COUNT(*) FROM t GROUP BY 1",
    "median by 50 keys": "SELECT region, MEDIAN(amount) FROM t GROUP BY 1",
}


def visits(with_person: bool, database: Database, _: str) -> dict[str, Ceilings]:
    """A hundred people with one short row each, and one with 1,900 long rows at the busiest shop."""
    own, texts = 1_900 * with_person, hostile.long_rows(1_900)
    rows = {
        "id": [*range(100), *[100] * own],
        "shop": [1] * 100 + [7] * own,
        "price": np.arange(100.0 + own),
        "note": ["x"] * 100 + [text[:100] for text in texts["ab"].to_pylist()[:own]],
        "run": ["x"] * 100 + [text[-100:] for text in texts["aa"].to_pylist()[:own]],
    }
    database.add_private("visits", rows, unit="id")
    database.add_public("p", {"k": [1] + [7] * 2_000, "v": range(2_001)})
    return {"visits": Ceilings(2_000, 1_900, cell_bytes=100)}


def adult(stated: bool, database: Database, _: str) -> dict[str, Ceilings]:
    database.add_private("t", ADULT, keys={"sex": ["Female", "Male"]}, bounds={"hours_per_week": (1, 99)})
    return {"t": Ceilings(50_000, cell_bytes=32)} if stated else {}


def ten_million(database: Database, folder: str) -> dict[str, Ceilings]:
    pq.write_table(events(10**7).drop_columns("user"), file := f"{folder}/events.parquet")
    database.add_private("t", file, keys={"region": REGIONS, "item": range(ITEMS)}, bounds={"amount": (0, 200)})
    return {"t": Ceilings(10**7, columns={"region": Ceilings(cell_bytes=10, values=100)})}


def _serve(fill: Fill, schedules: tuple[Schedule, ...], line: Connection) -> None:
    with tempfile.TemporaryDirectory(dir=QUICK_FOLDER) as folder:
        create_ledger(f"{folder}/ledger", epsilon=1e6, delta=1e-3)
        ceilings, host = fill(database := Database(ledger=f"{folder}/ledger"), folder), Host()
        servers = [Server(host, database._curator, schedule, ceilings) for schedule in schedules]
        line.send(([server.url for server in servers], [servers[0].token(name, epsilon=1e5) for name in "ab"]))
        line.recv()


@contextmanager
def served(fill: Fill, *schedules: Schedule) -> Iterator[list[Clients]]:
    """For each schedule, two analysts of a server in another process."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(fill, schedules, theirs))
    process.start()
    theirs.close()
    try:
        urls, tokens = ours.recv()
        client = partial(httpx.Client, timeout=90, verify=False, trust_env=False)
        yield [[client(base_url=url, headers={"Authorization": f"Bearer {own}"}) for own in tokens] for url in urls]
    finally:
        ours.send(None)
        process.join()


def post(client: httpx.Client, route: str, sql: str) -> httpx.Response:
    return client.post(route, json={"sql": sql, "epsilon": 1}).raise_for_status()


def ask(client: httpx.Client, sql: str) -> float:
    return once(lambda: post(client, "sql", sql))


def running(client: httpx.Client, sql: str) -> float:
    return float(np.median([ask(client, sql) for _ in range(3)]))


def slot(client: httpx.Client, sql: str) -> float:
    return 1000 * float(post(client, "explain", sql).json()["seconds"])


def compared(measure: Callable[[Clients], float], pair: tuple[Clients, Clients], samples: int) -> list[str]:
    """With the person and without, in turns, each side going first half of the time."""
    found: list[list[float]] = [[], []]
    for sample in range(samples):
        for side in (0, 1) if sample % 2 else (1, 0):
            found[side].append(measure(pair[side]))
    test = mannwhitneyu(*found)
    slower = f"{test.statistic / samples**2:.0%} (p = {test.pvalue:.1g})"
    return [*(f"{np.median(own):,.2f}" for own in found), slower]


def sensed(probe: Callable[[httpx.Client], object], clients: Clients) -> float:
    """The mean time of requests that two threads send in the tenth of a second for which the person's rows are read."""

    def keep_asking(_: int) -> list[float]:
        times = [once(lambda: probe(clients[1]))]
        while perf_counter() < start + 0.1:
            times.append(once(lambda: probe(clients[1])))
        return times

    with ThreadPoolExecutor(3) as pool:
        query = pool.submit(ask, clients[0], f"SELECT COUNT(*) FROM {PATTERN}")
        sleep(0.2 if probe is _paid else 0.02)  # or the second query could get the first slot
        start = perf_counter()
        times = np.concatenate(list(pool.map(keep_asking, range(1 if probe is _paid else 2))))
        query.result()
    return float(times.mean())


def _paid(client: httpx.Client) -> object:
    return post(client, "sql", "SELECT COUNT(*) FROM visits")


def hostile_tables(schedule: Schedule) -> None:
    schedules = schedule, Unscheduled()
    with served(partial(visits, True), *schedules) as there, served(partial(visits, False), *schedules) as gone:
        timed, untimed = zip(there, gone, strict=True)
        for client in (client for side in (*timed, *untimed) for client in side):  # starts its workers
            _paid(client)

        def row(name: str, sql: str) -> list[str]:
            work = " / ".join(f"{running(side[0], sql):.0f}" for side in untimed)
            return [name, work, f"{slot(there[0][0], sql):,.0f}", *compared(lambda own: ask(own[0], sql), timed, 6)]

        header = ["query", "running, with / without", "slot", "reply, with", "without", "slower with"]
        print_table(header, (row(name, f"SELECT COUNT(*) FROM {rest}") for name, rest in HOSTILE.items()))
        explain, page = partial(post, route="explain", sql="SELECT COUNT(*) FROM visits"), lambda own: own.get("/")
        probes = [
            ("a second token's query", _paid, timed, 6),
            ("a second token's `explain`", explain, timed, 12),
            ("the page, which needs no token", page, timed, 12),
            ("`explain`, with no slots, as a control", explain, untimed, 20),
        ]
        rows = ([name, *compared(partial(sensed, probe), pair, samples)] for name, probe, pair, samples in probes)
        print_table(["request", "with", "without", "slower with"], rows)


def ordinary(schedule: Schedule) -> Iterator[list[str]]:
    def row(name: str, sql: str, servers: list[Clients], default: str = "") -> list[str]:
        work, wait = running(servers[1][0], sql), slot(servers[0][0], sql)
        return [name, f"{work:.0f}", f"{wait:,.0f}", f"{wait / work:.1f}", default]

    with served(partial(adult, True), schedule, Unscheduled()) as own, served(partial(adult, False), schedule) as plain:
        for name, sql in ON_ADULT.items():
            yield row(f"Adult: {name}", sql, own, f"{slot(plain[0][0], sql):,.0f}")
    with served(ten_million, schedule, Unscheduled()) as servers:
        for name, sql in ON_EVENTS.items():
            yield row(f"10 million rows: {name}", sql, servers)


def main() -> None:
    schedule = Schedule(pace=measure_pace())
    print(f"{machine()}, pace {schedule.pace:g}. Times are in milliseconds.")
    hostile_tables(schedule)
    print_table(["query", "running", "slot", "ratio", "slot, default ceilings"], ordinary(schedule))


if __name__ == "__main__":
    main()
