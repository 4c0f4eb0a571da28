"""Tables asked at once are right, agree with each other, and cost one charge."""

from datetime import datetime
from itertools import combinations

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from pinqpy import BudgetExceeded, Database, PrivateTable, QueryError

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")]

RANDOM = np.random.default_rng(0)
ROWS = pa.table({
    "u": RANDOM.integers(0, 1500, 3000),
    "a": RANDOM.choice(["p", "q"], 3000),
    "b": RANDOM.choice(["x", "y", "0", None], 3000, p=[0.7, 0.2, 0.099, 0.001]),
    "c": RANDOM.geometric(0.5, 3000).clip(max=12),
    "d": RANDOM.integers(0, 3, 3000),
    "x": pa.array(RANDOM.integers(-10, 50, 3000), mask=RANDOM.random(3000) < 0.1),
})  # fmt: skip
KEYS = {"a": ["q", "p"], "b": ["x", "y", "0", None], "c": range(1, 13), "d": range(3)}
QUERIES = {
    "all": "SELECT COUNT(*) AS n FROM t",
    "a": "SELECT a, COUNT(*) AS n, SUM(x) AS total, AVG(x) AS mean, COUNT(x) AS known FROM t GROUP BY 1",
    "ba": "SELECT b, a, COUNT(*) AS n FROM t GROUP BY 1, 2",
    "b_of_p": "SELECT COUNT(*) AS n, b FROM t WHERE a = 'p' GROUP BY b ORDER BY b",
    "some_c": "SELECT c, COUNT(*) AS n FROM t WHERE c BETWEEN 2 AND 4 GROUP BY 1",
    "c": "SELECT c, COUNT(*) AS n FROM t GROUP BY 1",
    "low": "SELECT d, COUNT(*) AS n, SUM(x) AS total FROM t WHERE x < 10 GROUP BY 1",
    "high": "SELECT COUNT(*) AS n, count_if(b = 'y') AS y FROM t WHERE x >= 10",
    "overlapping": "SELECT COUNT(*) AS n FROM t WHERE x >= 9 AND x < 20",
    "total": "SELECT SUM(x) AS total FROM t",
    "band": "SELECT CASE WHEN c < 3 THEN 'few' ELSE 'many' END AS band, COUNT(*) AS n FROM t GROUP BY 1",
    "rollup": "SELECT a, d, COUNT(*) AS n FROM t GROUP BY ROLLUP (a, d)",
}


def table(keys=KEYS, **options):
    return PrivateTable(ROWS, keys=keys, bounds={"x": (-10, 50)}, **(options or {"epsilon": 1e9}))


def counts(*tables):
    return {
        by or "all": f"SELECT {''.join(f'{key}, ' for key in by)}COUNT(*) AS n FROM t GROUP BY ALL" for by in tables
    }


def margin(release, by, column="n"):
    found = {}
    for row in release:
        key = tuple(row[name] for name in by)
        found[key] = found.get(key, 0) + row[column]
    return found


def beside_exact(release, query):
    """Each answer's row, its column and its exact value."""
    keys = [name for name in release.columns if name in (*KEYS, "band")]
    exact = duckdb.connect().register("t", ROWS).sql(query).to_arrow_table().to_pylist()
    exact = {tuple(row[key] for key in keys): row for row in exact}
    rows = release.intervals().to_pylist()
    assert exact.keys() <= {tuple(row[key] for key in keys) for row in rows}
    columns = [name for name in release.columns if name not in keys]
    return [(row, name, exact.get(tuple(row[k] for k in keys), {}).get(name, 0)) for row in rows for name in columns]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("budget", "limit"), [({"epsilon": 1e8}, {}), ({"rho": 1e14, "unit": "u"}, {"max_rows": 20})])
def test_with_little_noise_each_table_is_the_exact_one(budget, limit, whole):
    cost = {name: amount for name, amount in budget.items() if name != "unit"}
    tables = table(**budget).batch(QUERIES, whole=whole, **cost, **limit)
    for name, query in QUERIES.items():
        assert not tables[name].notes
        for row, column, exact in beside_exact(tables[name], query):
            assert row[column] == pytest.approx(float(exact), abs=0.01), (name, row)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("cost", [{"epsilon": 0.5}, {"rho": 0.05}])
def test_totals_agree_wherever_they_appear(cost, whole):
    tables = table(**cost).batch(QUERIES, whole=whole, **cost)
    everyone = pytest.approx(margin(tables["all"], ""))
    assert all(margin(tables[name], "") == everyone for name in ("a", "ba", "c", "band"))
    assert margin(tables["ba"], "a") == pytest.approx(margin(tables["a"], "a"))
    assert margin(tables["a"], "", "total") == pytest.approx(margin(tables["total"], "", "total"))
    of_p = {(b,): n for (b, a), n in margin(tables["ba"], "ba").items() if a == "p"}
    assert margin(tables["b_of_p"], "b") == pytest.approx(of_p)
    assert margin(tables["some_c"], "c") == {(c,): n * (2 <= c <= 4) for (c,), n in margin(tables["c"], "c").items()}
    assert margin(tables["rollup"], "ad")[None, None] == pytest.approx(tables["all"]["n"][0].as_py())


@pytest.mark.parametrize("cost", [{"epsilon": 1}, {"rho": 0.1}])
def test_intervals_hold_and_are_as_wide_as_explain_says(cost):
    people, queries = table(**dict.fromkeys(cost, 1e3)), {name: QUERIES[name] for name in ("all", "a", "ba", "low")}
    margins = {margin.name: margin.size for margin in people.explain_batch(queries, **cost).margins}
    exact = {
        name: [value for *_, value in beside_exact(own, queries[name])]
        for name, own in people.batch(queries, **cost).items()
    }
    held = {}
    for _ in range(60):
        for name, release in people.batch(queries, **cost).items():
            cells = [(row, c) for row in release.intervals().to_pylist() for c in release.columns if c not in KEYS]
            for (row, column), value in zip(cells, exact[name], strict=True):
                low, high = row[f"{column}_low"], row[f"{column}_high"]
                held.setdefault(f"{name}.{column}", []).append(low <= value <= high)
                assert column == "mean" or (high - low) / 2 == pytest.approx(margins[f"{name}.{column}"], rel=0.4)
    assert min(map(np.mean, held.values())) >= 0.88
    assert 0.94 <= np.concatenate(list(held.values())).mean() <= 0.99


def test_rows_outside_the_keys_stay_in_the_totals():
    tables = table(KEYS | {"b": ["x", None]}).batch(counts("", "a", "b", "ab"), epsilon=5)
    assert margin(tables["all"], "") == pytest.approx({(): 3000}, abs=15) == margin(tables["a"], "")
    assert margin(tables["ab"], "b") == pytest.approx(margin(tables["b"], "b"))
    assert margin(tables["b"], "b")["x",] == pytest.approx(ROWS["b"].to_pylist().count("x"), abs=15)
    assert "Outside the keys of b" in tables["b"].notes[0]


def test_a_batch_has_less_error_than_an_even_split():
    people, queries = table(), counts("", *(f"{x}{y}" for x, y in combinations("abcd", 2)), *"abcd")
    alone = people.explain_sql(queries["a"], epsilon=1 / len(queries)).margins[0].size
    assert np.mean([margin.size for margin in people.explain_batch(queries, epsilon=1).margins]) < 0.7 * alone


def test_a_weight_narrows_its_table_and_within_finds_the_cost():
    people, queries = table(), counts("ab", "cd")
    even, weighted = (people.explain_batch(queries, epsilon=1, weights=own).margins for own in ({}, {"ab": 9}))
    assert weighted[0].size < 0.8 * even[0].size and weighted[1].size > even[1].size
    assert max(m.size for m in people.explain_batch(queries, within=10).margins) == pytest.approx(10, rel=0.01)
    assert people.budget.spent.epsilon == 0


def test_subtotals_are_planned_as_tables_unless_their_query_stands_alone():
    people, rollup = table(epsilon=1e3, delta=1e-6), "SELECT a, {0}, COUNT(*) AS n FROM t GROUP BY ROLLUP (a, {0})"
    apart = people.explain_batch(counts("ad", "a", ""), epsilon=1).margins
    together = people.batch({"r": rollup.format("d")}, epsilon=1)["r"].intervals().to_pylist()
    assert (together[-1]["n_high"] - together[-1]["n_low"]) / 2 == pytest.approx(apart[-1].size, rel=0.05)
    assert len(people.explain_batch({"r": rollup.format("d").replace("COUNT(*)", "VAR_POP(x)")}, epsilon=1).steps) == 3


@pytest.mark.parametrize("keys", [[3, 2, None], [1, 5], [2, 2**63 - 1, None]])
def test_any_list_of_keys_leaves_a_cell_for_the_other_rows(keys):
    tables = table(KEYS | {"x": keys}).batch(counts("", "x"), epsilon=1e6, whole=True)
    assert margin(tables["x"], "x") == {(key,): ROWS["x"].to_pylist().count(key) for key in keys}
    assert margin(tables["all"], "") == {(): 3000}


@pytest.mark.parametrize("keys", [[True, None], [datetime(2024, 1, 1), None], [None, 0.5]])
def test_keys_of_any_type_leave_a_cell_for_the_other_rows(keys):
    other = {bool: False, datetime: datetime(2025, 1, 1), float: float("inf")}[type(keys[0] or keys[1])]
    people = PrivateTable({"x": [*keys, *[other] * 9], "a": ["p"] * 11}, keys={"x": keys, "a": ["p"]}, epsilon=1e6)
    tables = people.batch(counts("", "x", "xa"), epsilon=1e6, whole=True)
    assert tables["xa"]["n"].to_pylist() == [1, 1] and margin(tables["all"], "") == {(): 11}
    assert "Outside the keys of x" in tables["x"].notes[0]


def test_a_table_with_one_key_gets_its_share():
    margins = table(KEYS | {"b": ["x"]}).explain_batch(counts("a", "ab", "ac"), epsilon=1).margins
    assert max(margin.size for margin in margins) < 25


def test_disjoint_filters_cost_as_one_table():
    tests = ["x < 0", "x >= 0 AND x < 10", "x BETWEEN 10 AND 19", "x >= 20"]
    queries = {str(i): f"SELECT COUNT(*) FROM t WHERE {test}" for i, test in enumerate(tests)}
    assert [step.cost.epsilon for step in table().explain_batch(queries, epsilon=1).steps] == [1, 0]


@pytest.mark.parametrize(
    "tables",
    [("", "ab", "ac", "bc", "cd"), ("abc", "bcd", "ad", "b"), ("abcd", "ac"), ("",), ("abc", "abd", "acd", "bcd")],
)
@pytest.mark.parametrize("epsilon", [1e-9, 0.02, 1])
def test_whole_counts_are_never_negative_and_still_add_up(tables, epsilon):
    found = table().batch(counts(*tables), epsilon=epsilon, whole=True)
    assert all(own["n"].type == pa.int64() and min(own["n"].to_pylist()) >= 0 for own in found.values())
    for first, second in combinations(tables, 2):
        shared = sorted(set(first) & set(second))
        assert margin(found[first or "all"], shared) == margin(found[second or "all"], shared)


def test_whole_counts_add_nothing_to_the_total():
    people = table(KEYS | {"c": range(1, 200)}, rho=100)
    totals = [margin(people.batch(counts("", "bc"), rho=0.02, whole=True)["bc"], "")[()] for _ in range(10)]
    assert np.mean(totals) == pytest.approx(3000, abs=25)  # clipping would add over 1,500


@pytest.mark.parametrize("whole", [False, True])
def test_without_max_rows_intervals_hold_the_exact_values(whole):
    random = np.random.default_rng(1)
    who = np.repeat(np.arange(5000), random.lognormal(0.5, 1.3, 5000).astype(int) + 1)
    rows = pa.table({"u": who, "c": random.integers(0, 200, len(who)), "x": random.integers(0, 9, len(who))})
    people = PrivateTable(rows, unit="u", keys={"c": range(200)}, bounds={"x": (0, 8)}, epsilon=20)
    queries = counts("c") | {"all": "SELECT COUNT(*) AS n, SUM(x) AS total, AVG(x) AS mean FROM t"}
    exact = {"n": len(who), "total": np.sum(rows["x"].to_numpy()), "mean": np.mean(rows["x"].to_numpy())}
    batches = [people.batch(queries, epsilon=1, whole=whole) for _ in range(20)]
    found = [tables["all"].intervals().to_pylist()[0] for tables in batches]
    for name, value in exact.items():
        assert sum(row[f"{name}_low"] <= value <= row[f"{name}_high"] for row in found) >= 17
        assert np.median([row[name] for row in found]) == pytest.approx(value, rel=0.05)
    assert margin(batches[0]["c"], "") == pytest.approx(margin(batches[0]["all"], ""))
    assert people.budget.tables(people.budget.history()[0])["all"].intervals().to_pylist() == found[:1]


def spread_out(rows_each):
    """People in 20 × 10 cells. A tenth of the rows have a key that is not declared."""
    random = np.random.default_rng(2)
    who = np.repeat(np.arange(3000), random.poisson(rows_each - 1, 3000) + 1)
    cells = {"a": random.integers(20, size=len(who)), "b": random.integers(11, size=len(who))}
    rows = pa.table({"u": who, "x": random.integers(-3, 9, len(who))} | cells)
    return rows, PrivateTable(rows, unit="u", keys={"a": range(20), "b": range(10)}, rho=100)


@pytest.mark.parametrize("column", ["COUNT(*)", "SUM(x)"])
def test_under_rho_a_rollups_finest_cells_are_nearly_as_accurate_as_alone(column):
    rows, people = spread_out(40)
    query = f"SELECT a, b, {column} AS n FROM t GROUP BY {{}} ORDER BY b IS NULL, a, b"
    exact = duckdb.connect().register("t", rows).sql(query.format("ROLLUP (a, b) HAVING b IS DISTINCT FROM 10")).df()
    rollups = [people.sql(query.format("ROLLUP (a, b)"), rho=0.1).intervals().to_pandas() for _ in range(10)]
    alone = np.array([people.sql(query.format("a, b"), rho=0.1)["n"] for _ in range(10)])
    values, lows, highs = (np.array([own[name] for own in rollups]) for name in ("n", "n_low", "n_high"))
    truth = exact["n"].to_numpy(float)
    assert abs(values - truth)[:, :200].mean() < 1.4 * abs(alone - truth[:200]).mean()
    assert values[:, 200:-1].sum(axis=1) == pytest.approx(values[:, -1])
    assert np.median(values[:, -1]) == pytest.approx(truth[-1], rel=0.03)
    held = (lows <= truth) & (truth <= highs)
    assert held[:, :200].mean() > 0.9 and held[:, 200:].mean() > 0.9


def test_under_rho_a_stated_max_rows_weights_a_rollup_as_it_does_the_finest_grouping():
    rows = {"u": [0] * 16, "a": [0, 0, 1, 1] * 4, "b": [0, 1] * 8, "x": [1, 2, 3, 4] * 4}
    people = PrivateTable(rows, unit="u", keys={"a": [0, 1], "b": [0, 1]}, bounds={"x": (0, 5)}, rho=1e9)
    query = "SELECT COUNT(*) AS n, SUM(x) AS s FROM t GROUP BY ROLLUP (a, b) ORDER BY grouping(a, b), a, b"
    release = people.sql(query, rho=1e9, max_rows=4)  # their length is 8
    assert release["n"].to_pylist() == [2, 2, 2, 2, 4, 4, 8]
    assert release["s"].to_pylist() == pytest.approx([2, 4, 6, 8, 6, 14, 20], abs=0.01)


def test_a_rollups_counts_and_clipped_sums_weight_a_person_alike():
    rows = {"u": [0] * 16, "a": [0, 1, 2, 3] * 4, "x": [1] * 16}
    people = PrivateTable(rows, unit="u", keys={"a": range(4)}, rho=1e9)
    query = "SELECT COUNT(*) AS n, SUM(x) AS s FROM t GROUP BY ROLLUP (a)"
    release = people.sql(query, rho=1e9, max_rows=4, max_total=100)
    assert release["n"].to_pylist() == pytest.approx(release["s"].to_pylist(), abs=0.05)


@pytest.mark.parametrize("rows_each, euclidean", [(1, False), (40, True)])
def test_under_rho_a_batch_measures_the_finest_cells_only_where_people_spread_over_them(rows_each, euclidean):
    tables = spread_out(rows_each)[1].batch(counts("", "a", "b", "ab"), rho=0.1)
    assert any("Euclidean" in note for note in tables["all"].notes) == euclidean


@pytest.mark.parametrize("column", ["SUM(x)", "AVG(x)"])
def test_without_max_rows_loose_bounds_on_a_value_add_no_noise(column):
    people = PrivateTable(ROWS, unit="u", keys=KEYS, bounds={"x": (-10_000, 10_000)}, epsilon=9)
    queries = {name: text.replace("COUNT(*)", column) for name, text in counts("", "a", "d").items()}
    for row, name, exact in beside_exact(people.batch(queries, epsilon=9)["a"], queries["a"]):
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx((float(exact),) * 2, rel=0.3)


def test_the_methods_claim_least_squares_only_where_it_was_used():
    assert "least squares" in table().batch(counts("a"), epsilon=1).methods
    assert "least squares" not in table().batch({"m": "SELECT MEDIAN(x) FROM t"}, epsilon=1).methods


def test_a_person_is_bounded_once_for_all_tables():
    people = table(epsilon=10, unit="u")
    tables = people.batch(counts("", "a", "bd"), epsilon=5)
    assert len({own.max_rows for own in tables.values()}) == 1 and tables["a"].max_rows >= 4
    assert tables.methods.count("find max_rows") == 1
    assert margin(tables["bd"], "") == pytest.approx(margin(tables["all"], ""))
    assert margin(tables["all"], "") == pytest.approx({(): 3000}, rel=0.1)
    scant = people.batch(counts("a"), epsilon=1e-4)["a"]
    assert scant["n"].null_count == 2 and "max_rows" in scant.reason


def test_rounding_is_refused_where_too_many_tables_overlap_in_cycles():
    people = PrivateTable({name: [0] for name in "abcd"}, keys=dict.fromkeys("abcd", range(40)), epsilon=1)
    with pytest.raises(QueryError, match="cycles"):
        people.batch(counts("abc", "abd", "acd", "bcd"), epsilon=1, whole=True)
    assert people.budget.spent.epsilon == 0


def test_other_queries_take_their_share_of_one_charge():
    database = Database(epsilon=10, delta=1e-5)
    database.add_private("t", ROWS, keys={"a": KEYS["a"]}, bounds={"x": (-10, 50)})
    database.add_public("p", {"k": [1, 2]})
    others = {"median": "SELECT median(x) FROM t", "public": "SELECT * FROM p"}
    tables = database.batch(counts("", "a", "d") | others, epsilon=5)
    [past] = database.budget.history()
    assert past.cost == tables.cost == tables["a"].cost and tables.cost.epsilon == 5
    assert sum(measurement.cost.epsilon for measurement in past.measurements) == 5
    assert tables["median"].to_arrow()[0][0].as_py() == pytest.approx(20, abs=3) and len(tables["d"]) == 3
    assert "not made to agree" in tables["median"].notes[-1] and tables["public"]["k"].to_pylist() == [1, 2]
    again = database.budget.tables(past)
    assert all(again[name].intervals() == tables[name].intervals() for name in tables)
    assert again.methods == tables.methods


@pytest.mark.parametrize(
    ("queries", "options", "complaint"),
    [
        ({}, {}, "number of tables"),
        (["SELECT COUNT(*) FROM t"], {}, "by name"),
        ({"a": "SELECT COUNT(*) FROM t", "bad": "SELECT COUNT(z) FROM t"}, {}, "In the table 'bad'.*'z'"),
        ({"a": 3}, {}, "In the table 'a'"),
        ({"../a": "SELECT COUNT(*) FROM t"}, {}, "cannot name"),
        (dict.fromkeys("aA", "SELECT COUNT(*) FROM t"), {}, "share a file"),
        (counts("a"), {"weights": {"b": 2}}, "no table"),
        (counts("a"), {"weights": {"a": 0}}, "weight of 'a'"),
        (counts("a"), {"max_rows": 2}, "max_rows is for"),
        (counts("a", "u"), {}, "public keys"),
        (counts("a"), {"epsilon": 2}, "remain"),
    ],
)
def test_a_refused_batch_costs_nothing(queries, options, complaint):
    people = table(epsilon=1)
    with pytest.raises((QueryError, BudgetExceeded), match=complaint):
        people.batch(queries, **{"epsilon": 1} | options)
    assert people.budget.spent.epsilon == 0


@pytest.mark.parametrize("weight", [np.float16(0.001), np.float32(3), np.uint8(200)], ids=repr)
def test_a_weight_from_numpy_counts_as_its_value(weight):
    table = PrivateTable({"u": range(500), "b": [True, False] * 250}, unit="u", epsilon=100, keys={"b": [True, False]})
    queries = {"a": "SELECT COUNT(*) AS n FROM t", "b": "SELECT b, COUNT(*) AS n FROM t GROUP BY 1"}
    ours, plain = (table.explain_batch(queries, epsilon=50, weights={"a": own}) for own in (weight, float(weight)))
    assert ours.margins == plain.margins
    assert table.batch(queries, epsilon=50, weights={"a": weight})["a"].to_arrow()["n"][0].as_py() > 400


def test_the_methods_tell_apart_keys_that_have_one_alias():
    people = PrivateTable({"x": [1] * 99, "y": [2] * 99}, rho=1)
    queries = {name: f"SELECT {name} > 1 AS high, COUNT(*) AS n FROM t GROUP BY 1" for name in "xy"}
    methods = people.batch(queries, rho=1).methods
    assert "rows by x > 1" in methods and "rows by y > 1" in methods and "rows by high" not in methods
