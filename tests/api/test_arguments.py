"""Arguments as users write them: each is understood, or refused for free."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from harness.rows import rows_of
from pinqpy import Database, DataWarning, PrivateTable, QueryError, agg, coalesce, col, expr, lit, public

ONE = {"epsilon": 1}
DATA = {"city": ["Oslo", "Oslo", "Lima", "Pune"], "age": [30, 40, 50, 1000]}
STRAY_INDEX = pa.DictionaryArray.from_arrays([0, 2**30], ["Oslo"], safe=False)


@pytest.fixture
def people(noise_off):
    return PrivateTable(DATA, epsilon=1e6, delta=0.5)


def test_released_keys_serve_wherever_values_are_listed(people):
    found = people.where("age < 99").group_by("city").noisy_keys(**ONE)
    for keys in found, {"city": found}, {"city": ["Lima", "Oslo"]}, found.to_pandas():
        parts = people.partition("city", keys=keys)
        assert {city: part.noisy_count(**ONE) for city, part in parts.items()} == {"Lima": 1, "Oslo": 2}
    assert people.where(col("city").is_in(found)).noisy_count(**ONE) == 3
    assert len(people.group_by("city", "age", keys={"city": found, "age": [30, 40]}).noisy_count(**ONE)) == 4


def test_no_released_keys_make_no_parts(people):
    assert not people.partition("city", keys=people.where("age < 0").group_by("city").noisy_keys(**ONE))


def test_a_join_on_equalities_pairs_their_sides(people):
    towns = {"city": ["Oslo", "Lima"], "since": [40, 50]}
    assert people.join(public(towns), on=col("city") == col("city")).noisy_count(**ONE) == 3
    assert (
        people.join(public(towns), on=(col("city") == col("city")) & (col("age") == col("since"))).noisy_count(**ONE)
        == 2
    )


def test_a_missing_time_in_a_whole_group_is_null(noise_off):
    table = PrivateTable({"day": [date(2020, 1, 1), None, None], "n": [1, 1, 1]}, **ONE)
    answer = table.group_by("day", "n", keys=[(date(2020, 1, 1), 1), (pd.NaT, 1)]).noisy_count(**ONE)
    assert pa.table(answer)["count"].to_pylist() == [1, 2]


def test_a_column_of_booleans_has_its_keys_without_delta(noise_off):
    table = PrivateTable({"paid": [True, True, True, False, False, None]}, epsilon=9)
    sql = "SELECT paid, COUNT(*) AS count FROM t GROUP BY 1"
    counts = {"paid": [False, True, None], "count": [2, 3, 1]}
    for answer in table.group_by("paid").noisy_count(**ONE), table.sql(sql, **ONE), table.batch({"a": sql}, **ONE)["a"]:
        assert pa.table(answer).to_pydict() == counts | {"count": pytest.approx(counts["count"])}
    assert [table.partition("paid")[key].noisy_count(**ONE) for key in counts["paid"]] == counts["count"]


def test_the_bounds_of_groups_leave_out_other_rows(people):
    assert people.group_by("city", keys=["Oslo", "Lima"]).noisy_bounds("age", epsilon=1000)[1] == 64
    assert people.group_by("city").noisy_bounds("age", epsilon=1000)[1] == 1024


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda t: t.with_columns(col("age") * 2, col("age") * 3), "Two columns"),
        (lambda t: t.group_by(k=coalesce("city", "none")), "with col"),
        (lambda t: t.select("age", "age"), "Two columns"),
        (lambda t: t.join(public(DATA), on=col("age") < col("age")), "with where"),
        (lambda t: t.partition(["city", "age"]), "one column"),
        (lambda t: t.partition("city", keys={"town": ["Oslo"]}), "not a key"),
        (lambda t: t.group_by("city", "age", keys=[["Oslo", "Lima"], [30, 40]]), "whole groups"),
        (lambda t: t.group_by("city", keys=STRAY_INDEX), "indices"),
        (lambda t: t.where(col("city").is_in(STRAY_INDEX)), "indices"),
        (lambda t: t.group_by("city", "age", keys=[("Oslo", [30])]), "single values"),
        (lambda t: t.group_by("city", keys=pa.table({"city": [["Oslo"]]})), "single values"),
        (lambda t: t.where(col("city").is_in(pd.DataFrame(DATA))), "one column"),
        (lambda t: t.noisy_aggregate({1: agg.count()}, **ONE), "some text"),
        (lambda t: t.noisy_select([30], score=col("age"), **ONE), "a function"),
        (lambda t: t.noisy_select([30], lambda age: col("age") == age, bounds=None, **ONE), "bounds"),
        (lambda t: t.select_many(["age"], max_rows=2), "no column"),
        (lambda t: t.take(np.timedelta64(2, "ns"), "age"), "whole number"),
        (lambda t: t.noisy_above_threshold(["age"], col, np.timedelta64(2, "ns"), (0, 1), **ONE), "finite number"),
        (lambda t: t.noisy_quantiles("age", [10**400], **ONE), "fraction"),
        (lambda t: t.noisy_count(within=10**400), "finite number"),
        (lambda t: t.join(public(DATA), how=pd.NA), "Use inner"),
        (lambda t: t.noisy_sum("age", max_total=10**400, **ONE), "too large"),
        (lambda t: t.noisy_sum("age", (0, 10**5000), **ONE), "thousands of digits"),
        (lambda t: t.take(10**5000, order_by="age"), "thousands of digits"),
        (lambda t: t.noisy_sum("age", (0, pd.NA), **ONE), "Use a number"),
        (lambda t: t.take(1, "age", descending=pd.NA), "a boolean"),
        (lambda t: t.take(1, "age", descending=["no"]), "True, False"),
        (lambda t: t.sql("SELECT COUNT(*) FROM t", dialet="mysql", **ONE), "Did you mean 'dialect'"),
    ],
)
def test_a_slip_is_refused_for_free(people, slip, words):
    with pytest.raises(QueryError, match=words):
        slip(people)
    assert people.budget.spent.epsilon == 0


def test_descending_can_come_from_numpy(people):
    assert people.take(1, "age", descending=np.True_).noisy_sum("age", (0, 1000), **ONE) == 1000


def test_results_are_as_easy_to_read_as_to_convert(people):
    counts = people.group_by("city", keys=["Oslo"]).noisy_count(**ONE)
    assert list(counts) == pd.DataFrame(counts).to_dict("records") == [{"city": "Oslo", "count": 2}]
    assert pl.DataFrame(counts).rows() == [("Oslo", 2)]
    assert repr(people.noisy_quantiles("age", [0.25, 0.75], epsilon=0.001)).count("Too few people") == 1
    assert repr(people.select(x=col("age").clip(1, 3)).schema) == "'x': int64, from 1 to 3, 4 keys"
    assert repr(people.explain_sql("SELECT COUNT(*)\n  FROM t", **ONE)).startswith("SELECT COUNT(*) FROM t\n")


def test_a_period_does_not_pass_for_a_number():
    db = Database(epsilon=1)
    with pytest.warns(DataWarning, match="'month' is left out"):
        db.add_private("t", pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M"), "n": [1, 2]}))
    assert [db[name].schema.names for name in db] == [["n"]]


@pytest.mark.parametrize("in_a_file", [False, True])
def test_constants_meet_32_bit_floats_as_they_were_stored(noise_off, tmp_path, in_a_file):
    frame = pd.DataFrame({"x": np.float32([0.1, 0.7, 0.5, 0.9])})
    frame.to_parquet(tmp_path / "x.parquet")
    table = PrivateTable(tmp_path / "x.parquet" if in_a_file else frame, epsilon=100)
    for test, count in ("x = 0.1", 1), ("x BETWEEN 0.7 AND 0.9", 2), ("x IN (0.1, 0.7)", 2), ("x > 0.1", 3):
        assert table.where(test).noisy_count(**ONE) == count
        assert table.concat(table).select(x="x").where(test).noisy_count(**ONE) == 2 * count


def test_keys_meet_32_bit_floats_as_they_were_stored(noise_off):
    table = PrivateTable({"x": np.float32([0.1, 0.7, 0.7])}, epsilon=100, keys={"x": [0.1, 0.7]})
    for groups in (
        table.group_by("x"),
        table.group_by("x", keys=[0.1, 0.7]),
        table.group_by(col("x").bin([0.1, 0.7, 1])),
    ):
        assert groups.noisy_count(**ONE)["count"].to_pylist()[:2] == [1, 2]
    assert table.partition("x")[0.7].noisy_count(**ONE) == 2


COUNTED = {
    "frame": lambda t, n: t.group_by("u").window(order_by="x", rows=(0, n), v=agg.sum("x")).where(col("v") > 0),
    "take": lambda t, n: t.limit_rows(9).take(n, "x"),
    "skip": lambda t, n: t.limit_rows(9).skip(n, "x"),
    "limit_rows": lambda t, n: t.limit_rows(n).concat(t.limit_rows(n)),
    "max_parts": lambda t, n: t.partition("x", [0, 1, 2], max_parts=n)[0],
}


@pytest.mark.parametrize("step", COUNTED)
@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int64, np.uint64])
def test_a_numpy_integer_in_a_step_does_what_a_plain_one_does(step, kind):
    table = PrivateTable({"u": np.arange(900) // 9, "x": np.arange(900) % 200}, epsilon=9, unit="u")
    ours, plain = (COUNTED[step](table, n) for n in (kind(100), 100))
    assert (rows_of(ours), ours.stability) == (rows_of(plain), plain.stability)
    ours.noisy_count(epsilon=1)


def test_noisy_answers_that_print_alike_do_not_bound_each_others_join(noise_off):
    low, high = (PrivateTable({"x": [x] * 99}, epsilon=1).noisy_average("x", (0, 1), **ONE) for x in (0.5, 0.50001))
    assert repr(low) == repr(high) and low < high
    query = """SELECT COUNT(*) FROM (SELECT DISTINCT ON (CASE WHEN $a > $between THEN x ELSE 7 END) x FROM t)
               JOIN (SELECT DISTINCT y FROM t) ON CASE WHEN $b > $between THEN x ELSE 7 END = y"""
    table, params = PrivateTable({"x": [1, 2, 3], "y": [0, 0, 7]}, epsilon=9), {"between": (low + high) / 2, "a": high}
    assert list(table.sql(query, params | {"b": high}, **ONE)) == [{"count(*)": 0}]
    with pytest.raises(QueryError, match="any number of rows"):
        table.sql(query, params | {"b": low}, **ONE)


@pytest.mark.parametrize(
    "parts",
    [
        (int, 1),
        (float, 0.5),
        (str, "a"),
        (bytes, b"a"),
        (Decimal, 1),
        (time, 1),
        (timedelta, 1),
        (date, 2024, 2, 29),
        (datetime, 2024, 2, 29, 1, 2, 3, 4),
    ],
    ids=str,
)
def test_a_constant_of_a_subclass_is_the_plain_one(parts):
    base, *args = parts
    shy = type("Shy", (base,), {"__repr__": lambda _: "***"})(*args)
    assert lit(shy).node == lit(base(*args)).node
    assert type(lit(shy).node.value) is type(lit(base(*args)).node.value)


def test_a_member_of_an_enum_stands_for_its_value(people):
    oslo = Enum("City", {"OSLO": "Os.o"}, type=str).OSLO
    assert people.where(col("city").matches(oslo)).noisy_count(**ONE) == 2


@pytest.mark.parametrize("kind", [pa.scalar, np.uint8, np.float16, np.longdouble])
def test_the_bounds_of_an_exact_aggregate_can_be_any_scalars(people, kind):
    totals = people.group_by("city").aggregate(total=agg.sum("age", (kind(0), kind(35))))
    assert rows_of(totals) == {("Oslo", 65): 1, ("Lima", 35): 1, ("Pune", 35): 1}


@pytest.mark.parametrize("constant", ["string_split('a,b', ',')", "NULL", "'a'", "0.5", "TRUE", "INTERVAL 1 DAY"])
def test_a_constant_column_does_not_fail_for_want_of_rows(people, constant):
    for age, count in (30, 1), (31, 0):
        rows = people.where(col("age") == age).distinct().with_columns(v=expr(constant))
        assert rows.distinct().noisy_count(**ONE) == count


def test_a_narrow_float_as_a_margin_costs_what_a_plain_one_does():
    tables = [PrivateTable(DATA, epsilon=9) for _ in range(2)]
    for table, within in zip(tables, (np.float16(100), 100), strict=True):
        table.noisy_count(within=within)
    assert tables[0].budget.spent == tables[1].budget.spent
