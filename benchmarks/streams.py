"""Streams: error against the binary tree, a step's time and memory over 2**20 steps, and events a second.

Run: python benchmarks/streams.py [length] [error] [speed]
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from pinqpy.stream import (
    PanPrivateCount,
    PanPrivateDensity,
    PanPrivateDistinct,
    RunningCount,
    RunningHistogram,
    RunningSum,
)

COSTS = {"ρ = 0.5": {"rho": 0.5}, "ε = 1": {"epsilon": 1}}
CHUNK, LONG = 2**13, 2**20
PEOPLE = EVENTS = 1_000_000
rng = np.random.default_rng(0)


def seconds(work: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def length() -> None:
    print(
        f"| budget | first {CHUNK:,} steps | last {CHUNK:,} | growth of peak memory | last total, true {17 * LONG:,} |"
    )
    for name, cost in COSTS.items():
        stream, times, peaks = RunningCount(steps=LONG, **cost), [], []
        for _ in range(LONG // CHUNK):
            times.append(seconds(lambda stream=stream: stream.step(17), CHUNK) * 1e6)
            peaks.append(peak_megabytes())
        growth = peaks[-1] - peaks[0]
        print(f"| {name} | {times[0]:.0f} µs | {times[-1]:.0f} µs | {growth:.1f} MB | {stream.total()} |", flush=True)


def binary_tree_errors(cost: dict[str, float], steps: int, runs: int) -> np.ndarray:
    """It is spared the last step, which alone would need one more level."""
    levels, numbers = steps.bit_length() - 1, np.arange(1, steps)
    errors = np.zeros((steps - 1, runs))
    for level in range(levels):
        shape = (steps >> level, runs)
        if "rho" in cost:
            nodes = rng.normal(0, (levels / 2 / cost["rho"]) ** 0.5, shape)
        else:
            nodes = rng.laplace(0, levels / cost["epsilon"], shape)
        errors += nodes[numbers >> level] * (numbers >> level & 1)[:, None]
    return errors


def error(steps: int = 1024, runs: int = 2000) -> None:
    print("| budget | RMSE | binary tree | ratio | 95% intervals that hold: totals | windows of 24 |")
    for name, cost in COSTS.items():
        stream = RunningHistogram(keys=range(runs), steps=steps, **cost)  # each key is a run, with no events
        totals = pa.concat_tables(stream.step([]).intervals() for _ in range(steps))
        windows = pa.concat_tables(stream.window(24, at=at).intervals() for at in range(24, steps + 1))
        ours, tree = (np.sqrt(np.mean(np.square(e))) for e in (totals["count"], binary_tree_errors(cost, steps, runs)))
        held = [np.mean((np.array(t["count_low"]) <= 0) & (np.array(t["count_high"]) >= 0)) for t in (totals, windows)]
        print(f"| {name} | {ours:.2f} | {tree:.2f} | {ours / tree:.2f} | {held[0]:.1%} | {held[1]:.1%} |")


def speed() -> None:
    ids, names = rng.integers(0, PEOPLE, EVENTS), pa.array([f"user-{i:07}" for i in range(PEOPLE)])
    texts, pages = names.take(ids), rng.integers(0, 100, EVENTS)
    rows, running = pa.table({"id": ids, "page": pages}), {"steps": 9, "rho": 1}
    print("| job | million events a second |")
    for name, take, batch in [
        ("`PanPrivateDensity`, integer ids", PanPrivateDensity(PEOPLE, epsilon=1).add, ids),
        ("`PanPrivateDensity`, text ids", PanPrivateDensity(names, epsilon=1).add, texts),
        ("`PanPrivateDistinct`, integer ids", PanPrivateDistinct(PEOPLE, epsilon=1).add, ids),
        ("`PanPrivateDistinct`, text ids", PanPrivateDistinct(PEOPLE, epsilon=1).add, texts),
        ("`RunningSum`", RunningSum("page", bounds=(0, 99), **running).step, rows),
        ("`RunningHistogram`, 100 keys", RunningHistogram("page", keys=range(100), **running).step, rows),
        ("`RunningCount` with a unit", RunningCount(unit="id", max_rows=3, **running).step, rows),
    ]:
        print(f"| {name} | {EVENTS / 1e6 / seconds(lambda take=take, batch=batch: take(batch), 3):.1f} |")
    counter = PanPrivateCount(epsilon=1)
    print(f"\nPanPrivateCount takes a batch of any size in {seconds(lambda: counter.add(ids), 1000) * 1e6:.0f} µs.")
    with tempfile.TemporaryDirectory() as folder:
        stream, at = RunningCount(steps=LONG, rho=0.5, state=Path(folder, "visits.stream")), iter(range(1, LONG))
        print(f"A step with state= takes {seconds(lambda: stream.step(17, at=next(at)), 200) * 1e3:.1f} ms.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (length, error, speed)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
        print()
