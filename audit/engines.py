"""The engines that are replayed. Each yields `generated.open_database`, storing tables in ways that `random` picks."""

import warnings
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from harness import generated
from harness.spark import mirrored, rehearse


@contextmanager
def in_memory(random):
    def rearrange(table):
        text = random.choice([pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
        schema = table.schema.set(table.schema.get_field_index("s"), pa.field("s", text))
        batches = table.to_batches(max(len(table) // random.choice([1, 1, 3, 12]), 1))
        return pa.Table.from_batches([batch.cast(schema) for batch in batches], schema)

    yield partial(generated.open_database, wrap=rearrange)


@contextmanager
def in_parquet(random):
    with TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.parquet") for number in count())

        def write(table):
            path, rows = next(paths), max(len(table) // random.choice([1, 4]), 1)
            if len(table) and random.random() < 0.25:  # a folder for each k
                folders = ds.partitioning(table.select(["k"]).schema, flavor="hive")
                ds.write_dataset(table, path, format="parquet", partitioning=folders)
                return ds.dataset(path, table.schema, partitioning=folders)
            pq.write_table(table, path, row_group_size=rows)
            return ds.dataset(path).filter(ds.scalar(True)) if random.random() < 0.15 else path

        yield partial(generated.open_database, wrap=write)


@contextmanager
def as_served(random):
    """From the copy that a server makes of a table in memory or in Parquet."""
    with in_memory(random) as one, in_parquet(random) as another:

        def opener(*args, **options):
            database = random.choice([one, another])(*args, **options)
            database._curator.catalog.copy_plainly()
            return database

        yield opener


@contextmanager
def on_spark(random):
    """Every total is worked out on Spark, and must also equal the local engine's."""
    from pyspark.sql import SparkSession

    warnings.simplefilter("ignore")  # pyspark has its own
    settings = {"driver.host": "127.0.0.1", "ui.enabled": "false", "ui.showConsoleProgress": "false"}
    settings |= {
        "log.level": "OFF",
        "sql.shuffle.partitions": "2",
        "driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    builder = SparkSession.builder.master("local[1]").config(map={f"spark.{k}": v for k, v in settings.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with (
            builder.getOrCreate() as spark,
            mirrored(lambda rows, n: spark.createDataFrame(pa.table(rows)).repartition(n)),
        ):
            yield generated.open_database


@contextmanager
def in_stages(random):
    """Opens on Spark, and then runs that engine's stages in this process, which is a hundred times as fast."""
    with on_spark(random) as opener:
        yield lambda *args, **options: rehearse(opener(*args, **options))


class Engine(NamedTuple):
    start: Callable
    versions: int
    """Of the table, in a round. Spark takes seconds to open one."""
    analyses: int
    """In a round."""
    untouched: tuple
    """The engine's subpackages whose thresholds stay as they are."""
    on_spark: bool = False
    """Then other processes open the tables, with the usual thresholds."""
    usual_limits: tuple = ()
    """Limits that other processes apply, where they cannot be lowered."""


ENGINES = {
    "memory": Engine(in_memory, 8, 16, ("files", "spark", "streamed")),
    "parquet": Engine(in_parquet, 8, 16, ("files", "spark")),
    "served": Engine(as_served, 8, 16, ("files", "spark")),
    "spark": Engine(on_spark, 2, 13, ("files", "spark", "streamed"), True, ("pinqpy.plan.limits.MAX_MATCHES",)),
    "stages": Engine(in_stages, 2, 125, ("files", "streamed"), True),
}
