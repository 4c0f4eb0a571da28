"""The six reference workloads on Spark, with the bytes that they move, beside Tumult Analytics on the same settings.

    python -m benchmarks.spark [--rows N] [--runs N] [--tumult PYTHON]

PYTHON is an interpreter that has tmlt.analytics and this one's version of pyspark. It takes about four minutes.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
from typing import Any
from unittest.mock import patch

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from benchmarks.events import ITEMS, REGIONS, events
from benchmarks.harness import machine, once, print_table

Jobs = dict[str, Callable[[], object]]


def cached(path: Path) -> DataFrame:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": str(path.parent / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    frame = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate().read.parquet(str(path)).cache()
    frame.count()
    return frame


def tumult(frame: DataFrame) -> Jobs:
    import tmlt.analytics as tmlt

    whole, pure = tmlt.ApproxDPBudget(100, 0.1), tmlt.PureDPBudget(1)
    rows = tmlt.Session.from_dataframe(whole, "t", frame, tmlt.AddOneRow())
    people = tmlt.Session.from_dataframe(tmlt.PureDPBudget(100), "t", frame, tmlt.AddRowsWithID("user"))
    regions, items = (tmlt.KeySet.from_dict(keys) for keys in ({"region": REGIONS}, {"item": list(range(ITEMS))}))
    t = tmlt.QueryBuilder

    def job(session: Any, *queries: Any, budget: Any = pure) -> Callable[[], object]:
        return lambda: [session.evaluate(query, budget).collect() for query in queries]

    def count_and_sum(session: Any, source: Callable[[], Any]) -> Callable[[], object]:
        return job(session, source().groupby(regions).count(), source().groupby(regions).sum("amount", 0.0, 200.0))

    return {
        "count": job(rows, t("t").filter("age > 40 AND amount < 100").count()),
        "grouped": count_and_sum(rows, lambda: t("t").filter("age > 40")),
        "wide": job(rows, t("t").groupby(items).count()),
        "private_keys": job(rows, t("t").get_groups(["item"]), budget=tmlt.ApproxDPBudget(1, 1e-6)),
        "user": count_and_sum(people, lambda: t("t").enforce(tmlt.MaxRowsPerID(20))),
        "median": job(rows, t("t").groupby(regions).median("amount", 0.0, 200.0)),
    }


def ours(frame: DataFrame) -> Jobs:
    from benchmarks.speed import SETS
    from pinqpy import PrivateTable

    tables = {}

    def opening(unit: str | None) -> Callable[[], object]:
        return lambda: tables.update({unit: PrivateTable(frame, epsilon=100, delta=0.01, unit=unit, rows_per_unit=1)})

    def asking(workload: Any) -> Callable[[], object]:
        return lambda: workload.ask(tables[workload.opening.get("unit")])

    jobs = {"opening": opening(None), "opening with a unit": opening("user")}
    jobs |= {name: asking(workload) for name, workload in SETS["reference"].items()}
    return jobs | {"distinct users": lambda: tables[None].noisy_count_distinct("user", epsilon=1)}


def measured(frame: DataFrame, job: Callable[[], object]) -> tuple[float, int, int, int]:
    """Milliseconds, and the bytes that are stored, shuffled and sent to the driver."""
    from pinqpy.engine.spark.cluster import Cluster, Frame

    def shuffled() -> int:
        sleep(0.3)  # Spark counts on another thread
        return frame.sparkSession.sparkContext._jsc.sc().statusStore().executorList(True).head().totalShuffleWrite()

    def noting(method: Any, results: list[Any]) -> Any:
        return lambda *args: results.append(method(*args)) or results[-1]

    before, answers, snapshots = shuffled(), [], []
    with (
        patch.object(Frame, "answers", noting(Frame.answers, answers)),
        patch.object(Cluster, "freeze", noting(Cluster.freeze, snapshots)),
    ):
        time = once(job)
    return time, snapshots[-1].size if snapshots else 0, shuffled() - before, len(pickle.dumps(answers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=1, help="the quickest counts")
    parser.add_argument("--tumult", metavar="PYTHON")
    parser.add_argument("--as-tumult", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_tumult:
        os.environ["PYSPARK_PYTHON"] = sys.executable
        jobs = tumult(cached(options.as_tumult))
        jobs["count"]()  # each side warms Spark up with one query
        times = {}
        for name, job in jobs.items():
            times[name] = min(once(job) for _ in range(options.runs))
            print(f"Tumult, {name}: {times[name] / 1000:.2f} s", file=sys.stderr)
        print(json.dumps(times | {"pyspark": version("pyspark"), "tumult": version("tmlt.analytics")}))
        return
    with TemporaryDirectory() as folder:
        pq.write_table(events(options.rows), path := Path(folder, "events.parquet"))
        peer = {}
        if options.tumult:
            command = [options.tumult, "-m", "benchmarks.spark", "--as-tumult", path, "--runs", str(options.runs)]
            peer = json.loads(subprocess.check_output(command).splitlines()[-1])
            print(f"Tumult Analytics {peer['tumult']} on pyspark {peer['pyspark']}")
        print(f"{options.rows:,} rows, {machine()}, pyspark {version('pyspark')}")
        frame = cached(path)

        def row(name: str, job: Callable[[], object]) -> list[str]:
            if name == "count":
                job()
            time, *sizes = min(measured(frame, job) for _ in range(options.runs))
            versus = [f"{peer[name] / 1000:.2f}", f"{peer[name] / time:.1f}"] if name in peer else ["", ""]
            return [name, f"{time / 1000:.2f}", *versus, *(f"{size / 1000:,.0f}" for size in sizes)]

        header = ["workload", "pinqpy, s", "Tumult, s", "ratio", "stored, kB", "shuffled, kB", "to the driver, kB"]
        print_table(header, (row(name, job) for name, job in ours(frame).items()))


if __name__ == "__main__":
    main()
