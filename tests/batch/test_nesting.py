"""Bins that lie within coarser ones add up to them."""

from datetime import date, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from pinqpy import PrivateTable
from tests.batch.test_batch import margin

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")]

RANDOM = np.random.default_rng(0)
ROWS = pa.table({
    "age": RANDOM.integers(17, 55, 8000),
    "pay": pa.array(RANDOM.random(8000) * 40, mask=RANDOM.random(8000) < 0.1),
    "city": RANDOM.choice(["Leeds", "York", "Bath"], 8000),
    "day": [date(2023, 11, 1) + timedelta(int(days)) for days in RANDOM.integers(0, 200, 8000)],
    "sex": RANDOM.choice(["f", "m"], 8000),
})  # fmt: skip
KEYS = {"age": range(17, 55), "city": ["Leeds", "York", "Bath"], "sex": ["f", "m"]}
BAND = "CASE WHEN age < 25 THEN 'young' WHEN age < 45 THEN 'middle' ELSE 'old' END"
NESTS = [
    ("age // 5", "age // 10"),
    ("age", BAND),
    ("age", "age // 5", "age // 10"),
    ("age // 5", BAND),
    ("CASE WHEN pay < 10 THEN 0 WHEN pay <= 20 THEN 1 WHEN pay < 30 THEN 2 ELSE 3 END", "coalesce(pay <= 20, false)"),
    ("city", "CASE WHEN city = 'Bath' THEN 'south' ELSE 'north' END"),
    ("CAST(date_trunc('month', day) AS DATE)", "year(day)"),
]


def by(*values):
    keys = "".join(f"{value} AS k{i}, " for i, value in enumerate(values))
    return f"SELECT {keys}COUNT(*) AS n FROM t GROUP BY ALL"


def exact(query):
    return duckdb.connect().register("t", ROWS).sql(query).fetchall()


def people(keys=KEYS):
    return PrivateTable(ROWS, keys=keys, bounds={"pay": (0, 40)}, epsilon=1e9, delta=1e-3)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("keys", [KEYS, {}])
@pytest.mark.parametrize("nest", NESTS)
def test_fine_bins_add_up_to_coarse_ones(nest, keys, whole):
    queries = {f"{i}": by(value) for i, value in enumerate(nest)} | {"all": by(), "wide": by(nest[-1], "sex")}
    tables = people(keys).batch(queries, epsilon=3, delta=1e-4, whole=whole)
    for i in range(len(nest) - 1):
        parents, sums = dict(exact(f"SELECT DISTINCT {nest[i]}, {nest[i + 1]} FROM t")), {}
        for (key,), count in margin(tables[str(i)], ["k0"]).items():
            sums[parents[key],] = sums.get((parents[key],), 0) + count
        assert sums == pytest.approx(margin(tables[str(i + 1)], ["k0"]))
    assert margin(tables["wide"], ["k0"]) == pytest.approx(margin(tables[str(len(nest) - 1)], ["k0"]))
    assert margin(tables["0"], []) == pytest.approx(margin(tables["all"], []))


@pytest.mark.parametrize("keys", [KEYS, KEYS | {"age": range(20, 50), "city": ["Leeds", "Bath"]}])
@pytest.mark.parametrize("nest", [*NESTS, ("age // 4", "age // 10"), ("age % 4", "age > 50"), ("age % 4", "age % 2")])
def test_with_little_noise_nested_and_crossing_bins_are_exact(nest, keys):
    queries = {f"{i}": by(value, "sex") for i, value in enumerate(nest)} | {"both": by(*nest)}
    for name, release in people(keys).batch(queries, epsilon=1e7, delta=1e-4).items():
        truth = {tuple(row[:-1]): row[-1] for row in exact(queries[name])}
        for row in release:
            *key, count = row.values()
            assert count == pytest.approx(truth.get(tuple(key), 0), abs=0.01)


@pytest.mark.parametrize("fine", ["rate", "CASE WHEN rate < 0.1 THEN 0 WHEN rate < 0.7 THEN 1 ELSE 2 END"])
@pytest.mark.parametrize("coarse", ["rate <= 0.1", "rate = 0.7", "rate > 0.7"])
def test_bins_of_narrow_floats_nest_as_the_engine_compares_them(fine, coarse):
    rates = pa.table({"rate": pa.array([0.05, 0.1, 0.5, 0.7, 0.9] * 10, pa.float32())})
    table = PrivateTable(rates, keys={"rate": [0.05, 0.1, 0.5, 0.7, 0.9]}, epsilon=1e9)
    queries = {"fine": by(fine), "coarse": by(coarse)}
    for name, release in table.batch(queries, epsilon=1e7).items():
        assert margin(release, ["k0"]) == pytest.approx(margin(table.sql(queries[name], epsilon=1e7), ["k0"]), abs=0.01)


def test_bins_that_repeat_beyond_the_values_tried_do_not_nest():
    months = [100 * year + month for year in (2023, 2024) for month in range(1, 13)] * 10
    query = "SELECT period - period // 100 * 100 AS month, COUNT(*) AS n FROM t WHERE period >= {} GROUP BY 1"
    table = PrivateTable({"period": months}, epsilon=1e6, delta=1e-6)
    tables = table.batch({"both": query.format(202301), "last": query.format(202401)}, epsilon=1e6, whole=True)
    assert tables["both"]["n"].to_pylist() == [20] * 12 and tables["last"]["n"].to_pylist() == [10] * 12


@pytest.mark.parametrize(
    "rest",
    [
        "t GROUP BY rate HAVING rate = 0.1",
        "t GROUP BY ROLLUP (rate) HAVING rate = 0.1",
        "(SELECT NULL AS rate FROM t UNION ALL SELECT rate FROM t) WHERE rate = 0.1",
        "t FULL JOIN (VALUES (5.0)) AS other (x) ON rate = x WHERE rate = 0.1",
    ],
)
def test_keys_of_narrow_floats_compare_as_their_rows_do(rest):
    table = PrivateTable({"rate": pa.array([0.1, 0.7], pa.float32())}, keys={"rate": [0.1, 0.7]}, epsilon=1e6)
    release = table.sql(f"SELECT COUNT(*) AS n FROM {rest}", epsilon=1e6)
    assert release["n"].to_pylist() == [1]


def test_a_filter_agrees_with_the_bins_that_make_it_up():
    total = "SELECT COUNT(*) AS n, SUM(pay) AS pay FROM t WHERE age >= 40"
    tables = people().batch(
        {"older": total, "ages": "SELECT age // 5 AS k, COUNT(*) AS n, SUM(pay) AS pay FROM t GROUP BY 1"}, epsilon=1
    )
    for column in "n", "pay":
        older = sum(row[column] for row in tables["ages"] if row["k"] >= 8)
        assert older == pytest.approx(tables["older"][column][0].as_py())


def test_nested_bins_have_intervals_that_hold_and_no_bias():
    table, queries = people(), {"ages": by("age"), "bands": by(BAND, "sex")}
    truth = np.bincount(ROWS["age"].to_numpy())[17:]
    runs = [table.batch(queries, epsilon=1)["ages"].intervals() for _ in range(40)]
    values, lows, highs = (np.array([run[name] for run in runs]) for name in ("n", "n_low", "n_high"))
    assert 0.93 < np.mean((lows <= truth) & (truth <= highs)) < 0.995
    assert abs((values - truth).mean(axis=0)).max() < 2
