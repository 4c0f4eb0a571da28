"""What opening must notice in a table, wherever in it that lies."""

from datetime import UTC, date, datetime, time, timedelta
from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pinqpy import Database, DataError, DataWarning, PrivateTable, Via
from tests.engine.opened import tiny_slices


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(("last", "kind"), [(1.1, "float64"), (-(2.0**53), "float64"), (2.0**24, "float32")])
def test_a_rounded_unit_is_refused_in_the_last_row_too(last, kind, in_file, tmp_path):
    data = pa.table({"who": pa.array([1, 2, nan, None, 3, 4, last], kind)})
    pq.write_table(data, path := tmp_path / "t.parquet", row_group_size=2)
    db = Database(epsilon=1)
    with tiny_slices():
        db.add_private("whole", data[:-1], unit="who", missing_unit="drop")
        for unit in "who", Via("who", "whole", "who"):
            with pytest.raises(DataError, match="rounded numbers"):
                db.add_private("t", path if in_file else data, unit=unit, missing_unit="drop")


def test_a_list_of_nan_is_a_column_of_floats():
    schema = PrivateTable({"x": [nan, None], "none": [None, None], "text": [nan, "a"]}, epsilon=1).schema
    assert [column.type for column in schema] == [pa.float64(), pa.null(), pa.string()]


@pytest.mark.parametrize("other", [datetime(2020, 1, 1, 5), 7])
def test_a_list_of_dates_holds_nothing_else(other):
    """Arrow would drop the time, or count days from 1970."""
    with pytest.raises(DataError, match="values of one type"):
        PrivateTable({"day": [date(2020, 1, 1), None, other]}, epsilon=1)


NAIVE, ZONED = datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)
HOLDERS = [
    list,
    lambda values: pd.Series(values, dtype=object),
    lambda values: pd.Index(values, dtype=object),
    lambda values: pl.Series(values, dtype=pl.Object),
    lambda values: [None, *([own] for own in values)],
    lambda values: [None, *({"n": 1, "at": own} for own in values * 3)],
]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize(
    ("first", "other"), [(NAIVE, ZONED), (ZONED, NAIVE), (NAIVE, 7), (ZONED, 7.0), (time(1), 7), (timedelta(1), 7)]
)
def test_a_list_of_times_holds_one_kind_of_time(first, other, hold):
    """Arrow would take a time with no zone to be in UTC, and a number for microseconds."""
    PrivateTable({"x": hold([first, None, first])}, epsilon=1)
    with pytest.raises(DataError, match="values of one type"):
        PrivateTable({"x": hold([first, None, other])}, epsilon=1)


def test_a_gap_among_times_has_no_zone():
    assert PrivateTable({"x": [ZONED, pd.NaT, pd.NA, nan]}, epsilon=1).schema["x"].type == pa.timestamp("us")


@pytest.mark.parametrize("wrap", [pa.Table.from_pandas, lambda frame: frame.astype("int64[pyarrow]")])
def test_parts_stand_still_when_the_frame_is_written_to(wrap, noise_off):
    groups = np.zeros(100, np.int64)
    data = wrap(pd.DataFrame({"group": groups}, copy=False))
    parts = PrivateTable(data, epsilon=1).partition("group", keys=[0, 1])
    assert parts[0].noisy_count(epsilon=1) == 100
    groups[:] = 1
    if isinstance(data, pd.DataFrame) and pd.__version__.startswith("2."):
        pytest.skip("Before pandas 3, astype makes a copy.")
    assert pa.table(data)["group"][0].as_py() == 1
    assert parts[1].noisy_count(epsilon=1) == 0


def test_a_dictionary_of_zoned_times_with_no_chunks_can_be_grouped(noise_off):
    kind = pa.dictionary(pa.int8(), pa.timestamp("us", "Europe/Oslo"))
    table = PrivateTable(pa.table({"at": pa.chunked_array([], kind)}), epsilon=2, delta=1e-6)
    assert len(table.group_by("at").noisy_count(epsilon=1).to_arrow()) == 0


@pytest.mark.parametrize("form", ["plain", "dictionary", "file"])
def test_values_outside_the_keys_are_reported_from_the_last_slice_too(form, tmp_path):
    data = pa.table({"town": ["Ayr"] * 40 + [None, "Ely"]})
    pq.write_table(data, path := tmp_path / "t.parquet", row_group_size=8)
    data = {"plain": data, "dictionary": {"town": data["town"].dictionary_encode()}, "file": path}[form]
    with tiny_slices():
        PrivateTable(data, epsilon=1, keys={"town": ["Ayr", "Ely"]})
        with pytest.warns(DataWarning, match=r"such as \['Ely'\]"):
            PrivateTable(data, epsilon=1, keys={"town": ["Ayr"]})


@pytest.mark.parametrize(
    "name",
    [
        *["patient_id", "PatientID", "customer", "o_custkey", "user", "E-Mail", "SSN", "member_no", "household", "id"],
        *["Kundennummer", "Patienten-ID", "klant_id", "numero_client", "id_del_paciente", "codice_fiscale", "Usuário"],
    ],
)
def test_opening_asks_what_a_person_is_when_an_identifier_repeats(name):
    data = {name: [7, 8, 7], "visit_id": [1, 2, 3]}
    with pytest.raises(DataError, match=f"unit='{name}'.*rows_per_unit=1.*--unit '?{name}"):
        PrivateTable(data, epsilon=1)
    assert PrivateTable(data, epsilon=1, rows_per_unit=1).stability == 1
    assert "with a unit" in repr(PrivateTable(data, epsilon=1, unit=name))


@pytest.mark.parametrize(
    "data",
    [
        {"patient_id": [7, None, None, 8], "user": [nan, nan, 2.0, 3.0]},
        {"product_id": [7, 7], "store_id": [7, 7], "customer_type": ["a", "a"], "household_size": [2, 2]},
        {"person_id": [7, 8], "household_id": [5, 5], "phone": ["555", "555"]},
        {"student": ["Yes", "No", "No"], "member": [0, 1, 1], "customer": [True, True, False]},
    ],
)
def test_opening_does_not_ask_when_a_row_looks_like_a_person(data):
    assert PrivateTable(data, epsilon=1).stability == 1


@pytest.mark.parametrize("in_file", [False, True])
def test_an_identifier_that_repeats_only_in_the_last_row_is_found(in_file, tmp_path):
    data = pa.table({"email": [f"{i}@example.org" for i in [*range(40), 0]]})
    pq.write_table(data, path := tmp_path / "t.parquet", row_group_size=8)
    with tiny_slices(), pytest.raises(DataError, match="'email' repeat"):
        PrivateTable(path if in_file else data, epsilon=1)


def test_a_long_table_is_sampled_by_value_so_that_repeats_stay_together(monkeypatch):
    monkeypatch.setattr("pinqpy.engine.survey.SAMPLE_ROWS", 20)
    PrivateTable({"user_id": np.arange(10_000)}, epsilon=1)
    with pytest.raises(DataError, match="'user_id' repeat"):
        PrivateTable({"user_id": np.arange(10_000) % 5_000}, epsilon=1)


def test_a_zone_whose_summer_time_arrow_would_miss_is_refused(monkeypatch):
    def winter_all_year(times):
        return times.cast(pa.timestamp("s"))

    monkeypatch.setattr("pyarrow.compute.local_timestamp", winter_all_year)
    with pytest.raises(DataError, match="summer time in Atlantic/Faroe"):
        PrivateTable({"at": pa.array([0], pa.timestamp("s", "Atlantic/Faroe"))}, epsilon=1)
