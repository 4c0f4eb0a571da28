"""Clocks, a memory gauge and Markdown tables."""

import ctypes
import gc
import os
import platform
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from time import perf_counter, process_time

import pyarrow as pa


def once(job: Callable[[], object]) -> float:
    """Milliseconds."""
    start = perf_counter()
    job()
    return 1000 * (perf_counter() - start)


def best(job: Callable[[], object], seconds: float = 0.4) -> float:
    """The quickest of at least three runs, in milliseconds."""
    times = [once(job) for _ in range(3)]
    while sum(times) < 1000 * seconds:
        times.append(once(job))
    return min(times)


def cpu_in_turns(*jobs: Callable[[], object], turns: int = 3) -> list[float]:
    """For each job, the least milliseconds that it took on all cores together."""

    def cpu(job: Callable[[], object]) -> float:
        start = process_time()
        job()
        return 1000 * (process_time() - start)

    return list(map(min, zip(*([cpu(job) for job in jobs] for _ in range(turns)), strict=True)))


def counting_pool() -> pa.MemoryPool:
    """It is never freed, since it must outlive its buffers, and Python frees some of those as it exits."""
    pool = pa.proxy_memory_pool(pa.default_memory_pool())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    return pool


def peak_bytes(job: Callable[[], object]) -> int:
    """The peak of what `job` takes through Python and numpy, plus the peak of what it takes through Arrow."""
    gc.collect()
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pool := counting_pool())
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


def machine() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "pyarrow", "duckdb"))
    return f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, {libraries}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row as soon as it is ready. All columns but the first are aligned right."""
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
