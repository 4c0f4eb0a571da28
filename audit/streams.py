"""A strategy for running counts, sums and histograms whose events are a database's records."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import pyarrow as pa
from hypothesis import strategies as st

from harness import generated
from pinqpy.stream import RunningCount, RunningHistogram, RunningSum

BOUNDS = st.sampled_from([(0, 1), (-10, 10), (-10, -1), (0.5, 7.5), (3, 3), (0, 2**62)])
KINDS = st.one_of(
    st.just(RunningCount),
    st.builds(partial, st.just(RunningSum), st.sampled_from("xn"), bounds=BOUNDS),
    st.just(partial(RunningHistogram, "k", keys=[0, 1, None]))
    | st.just(partial(RunningHistogram, "s", keys=["a", ""])),
)


@st.composite
def streams(draw, unit, budget):
    """Some steps are retried with other events, and some streams with caps are opened anew from their file halfway."""
    kind, steps = draw(KINDS), draw(st.sampled_from([1, 2, 5, 12, 100, 10**6]))
    options = {"steps": steps, generated.BUDGETS[budget][1]: draw(st.sampled_from([0.3, 1, 50]))}
    if unit == "a column":
        options |= {"unit": "u", "max_rows": draw(st.sampled_from([1, 2, 5]))}
    elif unit == "three rows":
        options["rows_per_unit"] = 3
    taken = min(steps, draw(st.sampled_from([1, 5, 12, 12])))
    busy, retried = draw(st.sampled_from([1, taken, taken])), draw(st.integers(1, 2 * taken))
    reopened = unit == "a column" and draw(st.booleans())

    def ask(database, records):
        events = pa.Table.from_pylist(records, generated.SCHEMA)
        arrivals = [1 + crc32(repr(row).encode()) % busy for row in records]  # nobody moves another's events
        with TemporaryDirectory() as folder:
            start = partial(kind, **options, budget=database, state=Path(folder, "state") if reopened else None)
            stream = start()
            for step in range(1, taken + 1):
                stream = start() if reopened and step == taken // 2 + 1 else stream
                batch = events.filter(pa.array([at == step for at in arrivals], pa.bool_()))
                yield _shown(stream.step(batch, at=step))
                if step == retried:
                    yield _shown(stream.step(events, at=step))
            yield _shown(stream.window(3))

    return ask


def _shown(total):
    return repr(total.to_arrow().to_pydict() if hasattr(total, "to_arrow") else total)
