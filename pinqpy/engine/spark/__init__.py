"""The engine for Spark DataFrames: the local engine, run on one partition at a time.

`stages` cuts a plan where rows must meet, `execution` runs the stages, and `cluster` is all that talks to Spark. On an
executor, `worker` runs a job on a `partition`, and `dealing` sends its rows on.
Importing this module does not import pyspark.
"""

from typing import Any

from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.intake import is_a
from pinqpy.errors import DataError


def is_frame(data: object) -> bool:
    """Whether `data` is a Spark DataFrame."""
    return any(is_a(data, module, "DataFrame") for module in ("pyspark.sql.dataframe", "pyspark.sql.connect.dataframe"))


def engine_for(data: Any, engine: Any, settled: bool) -> Any:
    """The engine of a database that gets the private table `data`. The first such table has `settled` it."""
    is_local = isinstance(engine, LocalEngine)
    if is_frame(data) != is_local:
        return engine
    if settled:
        raise DataError(
            "The private tables of a database are all Spark DataFrames, or none is. "
            "Convert the local ones with spark.createDataFrame."
        )
    from pinqpy.engine.spark.catalog import SparkEngine

    return SparkEngine(engine, data) if is_local else engine.local


def on_driver(data: Any) -> Any:
    """Public data, which is always held locally."""
    if not is_frame(data):
        return data
    from pinqpy.engine.spark.catalog import fetched

    return fetched(data)
