"""Folders, fields and categories mean what their writers mean."""

from datetime import date, datetime
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pinqpy import Database, DataError, DataWarning, PrivateTable, QueryError, col
from pinqpy.cli.main import run
from pinqpy.io.inputs import to_table

pytestmark = pytest.mark.usefixtures("here")
ROWS = pa.table(
    {
        "n": [1, 2, 3],
        "city": ["New York+/é=%", "NULL", None],
        "day": [date(2024, 1, 2), date(2024, 1, 3), None],
        "ok": [True, False, None],
        "rate": [1.5, 2.0, None],
        "at": [datetime(2024, 1, 2, 3, 4, 5), None, None],
    }
)
KEYS = ROWS.column_names[1:]


def by_duckdb(format):
    rows = duckdb.from_arrow(ROWS)
    rows.query("r", f"COPY r TO 't' (FORMAT {format}, PARTITION_BY ({str(KEYS)[1:-1].replace(chr(39), chr(34))}))")


WRITERS = {
    "pyarrow": lambda: pq.write_to_dataset(ROWS, "t", KEYS),
    "pyarrow, Arrow files": lambda: ds.write_dataset(
        ROWS, "t", format="ipc", partitioning=KEYS, partitioning_flavor="hive"
    ),
    "DuckDB": lambda: by_duckdb("parquet"),
    "DuckDB, CSV": lambda: by_duckdb("csv"),
    "Polars": lambda: pl.from_arrow(ROWS).write_parquet("t", partition_by=KEYS),
}


@pytest.mark.filterwarnings("ignore:Column 'city' keeps 'NULL'")
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_partition_columns_come_back_as_they_were_written(write):
    write()
    assert to_table("t").sort_by("n").to_pylist() == ROWS.to_pylist()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_files_own_values_win_over_its_folder(suffix):
    for n, (folder, city) in enumerate({"New+York": "New York", "null": None, "Ayr": ...}.items()):
        Path(f"t/city={folder}").mkdir(parents=True)
        rows = pl.DataFrame({"n": [n]}).with_columns(city=pl.lit(city if city is not ... else folder, pl.String))
        rows = rows.drop("city") if city is ... and suffix == "parquet" else rows
        getattr(rows, f"write_{suffix}")(f"t/city={folder}/0.{suffix}")
    assert to_table("t").sort_by("n")["city"].to_pylist() == ["New York", None, "Ayr"]


@pytest.mark.parametrize("listed", ["", 'columns = { n = { type = "integer" }, day = { type = "text" } }'])
def test_a_dataset_file_of_version_1_keeps_its_folders_as_text(listed):
    pq.write_to_dataset(ROWS.select(["n", "day"]), "t", ["day"])
    Path("t.toml").write_text(f'version = 1\nledger = "l"\nbudget.epsilon = 1\n[tables.t]\nfile = "t"\n{listed}')
    assert run(["init", "t.toml"]) == 0
    assert Database.open("t.toml")["t"].schema["day"].type == pa.string()


NESTED = pa.table({"home": [{"town": "Ayr", "at": {"x": 1}}, {"town": "Ayr", "at": {"x": 5}}, None], "n": [1, 2, 3]})
FORMS = {
    "Arrow": lambda: NESTED,
    "Polars": lambda: pl.from_arrow(NESTED),
    "LazyFrame": lambda: pl.scan_parquet("t.parquet"),
    "dicts": NESTED.to_pydict,
    "Parquet": lambda: "t.parquet",
    "dataset": lambda: ds.dataset("t.parquet"),
    "filtered dataset": lambda: ds.dataset("t.parquet").filter(ds.field("n") > 0),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_structs_fields_are_columns(form, noise_off):
    pq.write_table(NESTED, "t.parquet")
    assert to_table(form()).to_pydict() == {
        "home.town": ["Ayr", "Ayr", None],
        "home.at.x": [1, 5, None],
        "n": [1, 2, 3],
    }
    table = PrivateTable(form(), epsilon=2)
    assert table.where(col("home.at.x") > 2).noisy_count(epsilon=1) == 1
    assert (
        table.sql("""SELECT COUNT(*) AS n FROM t WHERE "home.town" = 'Ayr'""", epsilon=1).to_arrow()["n"][0].as_py()
        == 2
    )


def test_the_keys_of_one_persons_dict_do_not_become_public_names():
    with pytest.warns(DataWarning, match="most rows lack"):
        table = PrivateTable(pd.DataFrame({"n": [1, 2], "friends": [{"Ann": 1}, {"Bo": 1}]}), epsilon=1)
    assert table.schema.names == ["n"]


def test_a_lazy_frame_that_fails_is_a_data_error():
    with pytest.raises(DataError, match="cannot be collected"):
        PrivateTable(pl.LazyFrame({"x": ["a"]}).select(pl.col("x").cast(int)), epsilon=1)


def test_series_are_not_paired_against_their_indexes():
    data = {"age": pd.Series([30, 40], ["a", "b"]), "pay": pd.Series([2, 1], ["b", "a"])}
    with pytest.raises(DataError, match=r"different indexes.*pandas.DataFrame"):
        PrivateTable(data, epsilon=1)
    assert to_table(pd.DataFrame(data)).to_pydict() == {"age": [30, 40], "pay": [1, 2]}


LEVELS = ["low", "medium", "high"]


@pytest.mark.parametrize("form", ["pandas", "Polars", "Parquet"])
def test_ordered_categories_are_never_compared_as_text(form, noise_off):
    frame = pd.DataFrame({"x": pd.Categorical(LEVELS, LEVELS, ordered=True), "id": [1, 2, 3]})
    frame.to_parquet("t.parquet")
    enum = pl.DataFrame({"x": pl.Series(LEVELS, dtype=pl.Enum(LEVELS)), "id": [1, 2, 3]})
    data = {"pandas": frame, "Polars": enum, "Parquet": "t.parquet"}[form]
    table = PrivateTable(data, epsilon=9, unit="id", keys={"x": LEVELS})
    for rows in [
        "SELECT * FROM t WHERE x >= 'medium'",
        "SELECT * FROM (SELECT x AS y FROM t) WHERE coalesce(y, 'low') BETWEEN 'low' AND 'medium'",
        "SELECT id FROM t GROUP BY id HAVING max(x) = 'high'",
        "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY id ORDER BY x) = 1",
    ]:
        with pytest.raises(QueryError, match="ordered categories"):
            table.sql(f"SELECT COUNT(*) FROM ({rows})", epsilon=1)
    assert table.where(col("x").is_in(["medium", "high"])).noisy_count(epsilon=1, max_rows=1) == 2
    assert len(table.sql("SELECT x, COUNT(*) FROM t GROUP BY 1 ORDER BY 1", epsilon=1, max_rows=1).to_arrow()) == 3
