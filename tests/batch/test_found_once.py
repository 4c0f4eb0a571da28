"""What a batch has to find, it finds once: keys, and bounds on sums. Its tables then still add up."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from pinqpy import Periods, PrivateTable
from tests.batch.test_batch import QUERIES, beside_exact, counts, margin, table

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")]

RANDOM = np.random.default_rng(0)
WHO = np.repeat(np.arange(6000), RANDOM.geometric(0.4, 6000))
SALES = pa.table({
    "u": WHO,
    "a": RANDOM.choice(["p", "q", None], len(WHO)),
    "b": RANDOM.integers(0, 4, len(WHO)),
    "c": np.where(RANDOM.random(len(WHO)) < 0.9, RANDOM.integers(0, 3, len(WHO)), np.arange(len(WHO)) + 3),
    "x": RANDOM.lognormal(3, 1, len(WHO)),
    "y": RANDOM.normal(5, 20, len(WHO)),
})  # fmt: skip
KEYS = {"a": ["p", "q", None], "b": range(4)}
UNITS = [{"rows_per_unit": 1}, {"unit": "u"}]


def sums(value, *tables):
    return {name: text.replace("COUNT(*)", f"SUM({value})") for name, text in counts(*tables).items()}


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("cost", [{"epsilon": 4}, {"rho": 0.5}])
def test_each_key_is_selected_once_and_the_tables_add_up(cost, unit):
    people = PrivateTable(SALES, **cost, delta=1e-6, **unit)
    queries = counts("", "a", "b", "ab") | {"mixed": "SELECT b, COUNT(*) AS n, MEDIAN(x) AS x FROM t GROUP BY 1"}
    explained = [step.purpose for step in people.explain_batch(queries, **cost).steps]
    tables = people.batch(queries, **cost, whole=True)
    assert [own for own in explained if "select" in own] == ["select the keys of a", "select the keys of b"]
    assert tables.methods.count("select the keys") == 2 and "Privately selected keys of a: p, q, null" in tables.methods
    assert len(tables["ab"]) == 12 and margin(tables["ab"], "a") == margin(tables["a"], "a")
    assert margin(tables["ab"], "b") == margin(tables["b"], "b") == margin(tables["mixed"], "b")
    assert margin(tables["a"], "") == margin(tables["all"], "") == pytest.approx({(): len(WHO)}, rel=0.03)
    assert tables["mixed"]["x"].to_pylist() == pytest.approx([20] * 4, rel=0.3)


def test_keys_that_were_left_out_are_a_hidden_cell():
    tables = PrivateTable(SALES, epsilon=2, delta=1e-6, rows_per_unit=1).batch(counts("", "b", "c", "bc"), epsilon=2)
    common = int(np.sum(SALES["c"].to_numpy() < 3))
    assert tables["c"]["c"].to_pylist() == [0, 1, 2] and "Outside the keys of c" in " ".join(tables["c"].notes)
    assert margin(tables["c"], "") == pytest.approx({(): common}, abs=40)
    assert margin(tables["b"], "") == pytest.approx({(): len(WHO)}, abs=40)
    assert margin(tables["bc"], "c") == pytest.approx(margin(tables["c"], "c"))


def test_a_table_whose_selected_keys_are_too_many_or_none_selects_its_own(monkeypatch):
    monkeypatch.setattr("pinqpy.strategy.batch.SELECTED_CELLS", 3 * 8)
    people = PrivateTable(SALES, epsilon=2, delta=1e-6, rows_per_unit=1)
    tables = people.batch(counts("", "a", "ab", "x"), epsilon=2, delta=1e-9)
    assert len(tables["ab"]) == 12 and "of its own" in tables["ab"].notes[-1] and not len(tables["x"])
    assert margin(tables["a"], "") == pytest.approx(margin(tables["all"], ""))


def test_equal_tables_that_select_their_own_keys_share_an_answer():
    people = PrivateTable({"paid": [b"yes", b"no"] * 500}, epsilon=1, delta=1e-6)
    query = "SELECT paid, COUNT(*) AS n FROM t GROUP BY 1"
    tables = people.batch({"first": query, "again": query}, epsilon=1)
    assert len(tables["first"]) == 2 and list(tables["first"]) == list(tables["again"])


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("value", ["x", "y", "-x"])
def test_sums_with_no_bounds_add_up_and_their_intervals_hold(value, unit):
    people, queries = PrivateTable(SALES, epsilon=20, keys=KEYS, **unit), sums(value, "", "a", "ab")
    values = SALES[value[-1]].to_numpy() * (-1 if value[0] == "-" else 1)
    first = (np.array(SALES["a"].to_pylist()) == "p") & (SALES["b"].to_numpy() == 0)
    batches = [people.batch(queries, epsilon=1) for _ in range(20)]
    for name, exact in ("all", values.sum()), ("ab", values[first].sum()):
        found = [tables[name].intervals().to_pylist()[0] for tables in batches]
        assert sum(row["n_low"] <= exact <= row["n_high"] for row in found) >= 17
        assert np.median([row["n"] for row in found]) == pytest.approx(exact, rel=0.1)
    tables = batches[0]
    assert margin(tables["ab"], "a") == pytest.approx(margin(tables["a"], "a"))
    assert margin(tables["a"], "") == pytest.approx(margin(tables["all"], ""))
    assert tables.methods.count("find max_total") == 1 and tables["all"].clipped["n"] < 0.2


def test_a_stated_max_total_bounds_a_persons_absolute_values_in_every_table():
    rows = {"u": [1, 1, 2], "b": [0, 1, 0], "x": [300.0, -100.0, 7.0]}
    people = PrivateTable(rows, unit="u", keys={"b": [0, 1]}, epsilon=1e9)
    tables = people.batch(sums("x", "", "b"), max_total=100, epsilon=1e9)
    assert tables["b"]["n"].to_pylist() == pytest.approx([82, -25]) and "max_total = 100" in tables.methods
    assert tables["all"]["n"].to_pylist() == pytest.approx([57])


def test_too_few_people_for_a_bound_give_a_reason_and_no_sums():
    tables = PrivateTable(SALES, epsilon=1, keys=KEYS, unit="u").batch(sums("x", "", "a"), epsilon=1e-4)
    assert tables["a"]["n"].null_count == 3 and "scale of x" in tables["a"].reason


def test_the_parts_of_a_union_are_measured_together():
    tests = ["x < 0", "x >= 0 AND x < 10", "x BETWEEN 10 AND 19", "x >= 20"]
    union = " UNION ALL ".join(f"SELECT {i} AS d, COUNT(*) AS n FROM t WHERE {test}" for i, test in enumerate(tests))
    people = table()
    alone = people.explain_sql(QUERIES["all"], epsilon=1).margins[0].size
    assert max(own.size for own in people.explain_sql(union, epsilon=1).margins) < 1.7 * alone
    release = people.sql(union, epsilon=1e6)
    assert release["n"].type == pa.int64()
    assert all(row[column] == exact for row, column, exact in beside_exact(release, union))


def test_tables_that_are_measured_together_pay_only_for_their_own_periods():
    rows = {"day": [date(2024, month, 5) for month in (1, 2, 3)]}
    orders = PrivateTable(rows, epsilon=1, time="day", periods=Periods("month", since="2024-01-01"))
    months = [f"SELECT COUNT(*) FROM t WHERE day BETWEEN DATE '2024-0{i}-01' AND DATE '2024-0{i}-20'" for i in "13"]
    orders.sql(" UNION ALL ".join(months), epsilon=0.5)
    orders.batch(dict(zip("ab", months, strict=True)), epsilon=0.5)
    assert orders.budget.by_period()["spent"].to_pylist()[:4] == [1, 0, 1, 0]
