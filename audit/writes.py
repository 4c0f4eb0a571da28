"""Writes to the data between the queries of a partition's parts, in each form that data can be opened from.

    python -m audit.writes [--cases N] [--first N] [--seed S]

The parts together cost their maximum, so no row may move from one to another. A refusal will do.
"""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather as feather
import pyarrow.parquet as pq

from audit.search import search
from harness.rows import rows_of
from pinqpy import PrivateTable, QueryError

KEYS = [0, 1, 2]
VIEWS = {
    "a dict of arrays": lambda arrays: arrays,
    "a dict of Series": lambda arrays: {name: pd.Series(array, copy=False) for name, array in arrays.items()},
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "pandas on Arrow": lambda arrays: pa.table(arrays).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
    "Arrow from pandas": lambda arrays: pa.Table.from_pandas(pd.DataFrame(arrays, copy=False)),
    "an Arrow batch": pa.record_batch,
    "an Arrow reader": lambda arrays: pa.table(arrays).to_reader(),
    "an Arrow dataset": lambda arrays: ds.dataset(pa.table(arrays)),
}
"""Each shares the memory of some numpy arrays, if it can."""
FILES = {
    "parquet": pq.write_table,
    "arrow": lambda table, path: feather.write_feather(table, path, compression="uncompressed"),
    "csv": lambda table, path: table.to_pandas().to_csv(path, index=False),
}
FORMS = [*VIEWS, *FILES]


def case(number, random, tally):
    form, size = FORMS[number % len(FORMS)], random.choice([3, 50, 5000])
    keys = np.array(random.choices(KEYS, k=size), random.choice(["int8", "int64", "uint64", "float32", "float64"]))
    arrays = {"u": np.arange(size), "k": keys}
    person, most = random.choice([({"rows_per_unit": 1}, None), ({"unit": "u"}, 1)])
    with TemporaryDirectory() as folder:
        path = Path(folder, f"t.{form}")

        def save():
            if form in FILES:
                FILES[form](pa.table(arrays), path)

        save()
        table = PrivateTable(path if form in FILES else VIEWS[form](arrays), epsilon=1, **person)
        parts, seen = table.partition("k", keys=KEYS, max_parts=most), []
        with suppress(QueryError):
            for key in KEYS:
                parts[key].noisy_count(epsilon=1, **({"max_rows": 1} if most else {}))
                seen += [person for person, _ in rows_of(parts[key])]
                keys[:] = np.roll(keys, 1) if random.random() < 0.5 else key + 1
                save()
                tally["pairs"] += 1
    if twice := len(seen) - len(set(seen)):
        yield f"rows answer in several parts, from {form}", f"{twice} of {size} rows, with keys of {keys.dtype}"


if __name__ == "__main__":
    search(case, 20 * len(FORMS), __doc__)
