"""When replies leave. How long a query runs can depend on one person, so nobody but the curator may learn it.

Each read of private rows gets a *slot*, whose length follows from public facts (`work`). The reader keeps one core busy
for all of the slot, with the query and then with nothing, and its totals leave at the end. So neither the reply's time
nor the machine's load shows when the query ended. What is left is whether it ended at all: see `overruns`.
"""

import sys
from dataclasses import dataclass
from math import ceil, inf
from multiprocessing.connection import Connection
from time import monotonic, sleep

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.server.work import Work

SAFETY = 2
"""Times the worst work that was measured."""
BASE_SECONDS = 0.2
"""For a reader's start, for planning, and for the system's hiccups."""
PLANNING_SECONDS = 0.1
"""The part of that which is for planning."""
BASE_BYTES = 2**28
SPARE_MEMORY = 1.5
"""Times the model's bytes, for temporary arrays and the allocator's gaps."""
PROBE_SECONDS = 0.025
"""What `_probe` takes on the machine that `work` was measured on."""
LONGEST = 86_400


@dataclass(frozen=True)
class Schedule:
    limit: float = 64
    """The longest slot, in seconds."""
    pace: float = 1
    """How many times slower this machine is than the one that `work` was measured on."""
    readers: int = 1
    """Slots at once."""

    def __post_init__(self) -> None:
        if not (0 < self.limit <= LONGEST and 0 < self.pace < inf and self.readers > 0):
            raise QueryError(f"The time limit, pace and readers must be above 0, and the limit at most {LONGEST:,} s.")

    def seconds(self, work: Work, planning: float, memory: int) -> float:
        """The slot for `work`, if it is within the limits. The reader repeats the checker's seconds of `planning`."""
        seconds = self.pace * (BASE_SECONDS + SAFETY * work.nanoseconds / 1e9)
        if planning > self.pace * PLANNING_SECONDS:
            seconds += 2 ** ceil(np.log2(SAFETY * planning))
        needs = BASE_BYTES + SPARE_MEMORY * work.bytes
        if seconds <= self.limit and needs <= memory:
            return ceil(seconds * 100) / 100
        excess = (
            f"{needs / 2**30:,.3g} GiB, and the server's limit is {memory / 2**30:.3g} GiB"
            if seconds <= self.limit
            else f"{seconds:,.3g} s, and the server's limit is {self.limit:g} s"
        )
        raise QueryError(
            f"On the largest data that the tables' ceilings allow, this query could take {excess}, whatever it "
            "filters. Nothing was charged. Ask for less at once, use simpler patterns, or group or limit rows before a "
            "join. Or ask the curator to state lower ceilings in the dataset file: on rows, person_rows and "
            "cell_bytes, and on the values of a column that you group by."
        )

    def end(self, seconds: float) -> float:
        """Of a slot that starts now, on a clock that all processes share."""
        return monotonic() + seconds

    def fill(self, end: float) -> None:
        """The reader's part of a slot, once it has an answer or has failed."""
        while monotonic() < end:
            pass

    def wait(self, end: float, reader: Connection) -> bool:
        """The server's part: whether the reader has spoken by the end. Until then it does not look."""
        sleep(max(end - monotonic(), 0))
        return reader.poll()


def measure_pace() -> float:
    """On synthetic data and by the wall clock, so that a busy machine counts as a slow one. It is at least 1."""
    _probe()
    start, rounds = monotonic(), 10
    for _ in range(rounds):
        _probe()
    return max(round(2 * (monotonic() - start) / rounds / PROBE_SECONDS) / 2, 1)


def _probe() -> None:
    """The kinds of work that queries do: scattered reads, sorting, hashing text, and Python."""
    numbers = np.arange(2**20) * 1_000_003 % 2**20
    np.sort(numbers.take(numbers)[: 2**17])
    pc.unique(pa.array(numbers[: 2**16]).cast(pa.string()))
    sum(map(sys.getsizeof, range(2**15)))
