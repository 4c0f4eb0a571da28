"""Where the noise goes when aggregates meet aggregates: subtotals, inner groups, and subqueries that come first."""

# ruff: noqa: E501 (a query to a line)

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from pinqpy import PrivateTable, QueryError
from pinqpy.plan.tables import walk
from pinqpy.plan.values import Values
from pinqpy.privacy.gate import Gate
from pinqpy.strategy.aggregate import AggregateJob
from tests.sql.shop import assert_same, rows_of

CELLS = "WITH c AS (SELECT a, b, COUNT(*) AS n, SUM(x) AS s FROM t GROUP BY a, b) "
BY_TOTAL = "WITH g AS (SELECT total % 5 AS k, total % 2 AS j, COUNT(*) AS n, SUM(ord) AS s FROM orders GROUP BY ALL) "
QUERIES = [
    "SELECT a, b, COUNT(*), grouping(a), grouping(b, a), coalesce(SUM(x), 0) FROM t GROUP BY ROLLUP (a, b)",
    "SELECT city, flag, AVG(id), COUNT(DISTINCT a), var_pop(id) FROM t GROUP BY CUBE (city, flag) HAVING COUNT(*) > 0",
    "SELECT a, b, flag, COUNT(a) FROM t GROUP BY b, GROUPING SETS ((a), (flag), (), ())",
    "SELECT flag, SUM(DISTINCT b), AVG(DISTINCT b) FROM t GROUP BY ROLLUP (flag)",
    "SELECT a > 1, b IN (1, 2), COUNT(*) FROM t GROUP BY rollup (a > 1, b IN (1, 2))",
    "SELECT a IS NULL, b > 0 AND flag, COUNT(*) FROM t GROUP BY CUBE (a IS NULL, b > 0 AND flag)",
    "SELECT a > 1, b, COUNT(*) FROM t GROUP BY grouping  sets (a > 1, (b, a > 1), ROLLUP (b), ())",
    "SELECT a % 2 AS odd, b FROM t GROUP BY ROLLUP ((odd, 2))",
    "SELECT b, coalesce(COUNT(*), 0), SUM(a) FROM t WHERE a > 99 GROUP BY ROLLUP (b)",
    "SELECT b, rank() OVER (PARTITION BY grouping(b) ORDER BY COUNT(*)) FROM t GROUP BY ROLLUP (b)",
    "SELECT COUNT(*), SUM(n) FROM (SELECT a, b, COUNT(*) AS n FROM t GROUP BY CUBE (a, b))",
    "SELECT zone, city, AVG(size), MIN(size) FROM cities GROUP BY ROLLUP (zone, city)",
    CELLS + "SELECT a, b, n FROM c UNION ALL SELECT a, NULL, SUM(n) FROM c GROUP BY a",
    CELLS + "SELECT a, MAX(n), SUM(n) FROM c GROUP BY a",
    "SELECT k, SUM(n) FROM (SELECT b AS k, COUNT(*) AS n FROM t GROUP BY 1 UNION ALL SELECT c, COUNT(id) FROM u GROUP BY 1"
    " UNION ALL SELECT size, 7 FROM cities) GROUP BY k",
    "SELECT COUNT(*) FROM t WHERE a > (SELECT AVG(a) FROM t)",
    "SELECT b, AVG(id - (SELECT AVG(id) FROM t WHERE id > (SELECT AVG(c) FROM u))) FROM t GROUP BY b",
    "SELECT COUNT(*) FROM t JOIN (SELECT city, AVG(id) AS m FROM t GROUP BY city) USING (city) WHERE id > m",
    "SELECT COUNT(*) FROM t WHERE id > (SELECT AVG(id) FROM t AS other WHERE other.city = t.city)",
    "SELECT COUNT(*) FROM orders, zones WHERE ord > (SELECT COUNT(*) FROM lines WHERE qty / 4 = tax)",
    "SELECT zone, COUNT(*) FROM t JOIN cities USING (city) WHERE size > (SELECT AVG(a) FROM t) GROUP BY 1 HAVING COUNT(*) > 0",
    "SELECT COUNT(*) FROM t WHERE a < (SELECT size FROM cities WHERE city = 'Oslo')",
    BY_TOTAL + "SELECT j, SUM(n), SUM(2 * s) FROM g WHERE k <> 1 GROUP BY j HAVING SUM(n) > 0",
    BY_TOTAL + "SELECT k, j, n / (SELECT SUM(n) FROM g) FROM g WHERE n > 0",
    BY_TOTAL + "SELECT COUNT(*), SUM(n) FROM g",
    BY_TOTAL + "SELECT COUNT(*), MIN(n), AVG(n), median(n) FROM g WHERE n > 5",
    "SELECT COUNT(*) FROM (SELECT DISTINCT total FROM orders)",
    "SELECT total FROM orders INTERSECT SELECT qty FROM lines EXCEPT SELECT size FROM cities",
    "SELECT SUM(n) FROM orders JOIN (SELECT qty > 3 AS big, qty > 6, COUNT(*) AS n FROM lines GROUP BY ALL HAVING n > 0) ON big = (total > 9)",
    "SELECT SUM(n) FROM (SELECT COUNT(*) AS n FROM orders UNION ALL SELECT SUM(qty) FROM lines GROUP BY qty)",
    "SELECT COUNT(*), SUM(total) FROM orders WHERE total > (SELECT AVG(total) FROM orders)",
    "SELECT COUNT(*) FROM orders WHERE total IN (SELECT total FROM orders GROUP BY 1 HAVING COUNT(*) > 1)",
    "SELECT name, COUNT(*) FROM t JOIN (VALUES (1, 'one'), (2, 'two'), (2, 'too')) v(b, name) USING (b) GROUP BY 1",
    "SELECT i, coalesce(n, 0) FROM generate_series(-1, 6) s(i) LEFT JOIN (SELECT b, COUNT(*) n FROM t GROUP BY b) ON b = i",
    "SELECT 'all' AS label, COUNT(*) FROM t UNION ALL SELECT 'none', 0",
]
PUBLIC = [
    "SELECT city, size * 2 FROM cities ORDER BY size DESC",
    "SELECT city, SUM(size) OVER (ORDER BY city) FROM cities ORDER BY 1 DESC LIMIT 2 OFFSET 1",
    "SELECT COUNT(*), MAX(size) FROM cities JOIN zones USING (zone)",
    "SELECT 1 + 1, (SELECT MAX(size) FROM cities)",
    "VALUES (1, 'a', NULL), (2.5, NULL, NULL)",
    "FROM range(3) UNION ALL FROM range(9, 1, -4) UNION ALL FROM generate_series(9, 1, -4) ORDER BY 1",
    "FROM generate_series(DATE '2020-01-31', DATE '2020-04-29', INTERVAL 1 MONTH)",
    "FROM range(DATE '2020-03-01', TIMESTAMP '2020-02-27 12:00:00', INTERVAL '-12 hours')",
]


@pytest.fixture
def measured(monkeypatch):
    """The ε of each aggregate that ran."""
    given, run = [], AggregateJob.run

    def spy(job, access, cost):
        given.append(float(cost.epsilon))
        return run(job, access, cost)

    monkeypatch.setattr(AggregateJob, "run", spy)
    return given


@pytest.fixture(scope="module", params=["rows", "people"])
def shop(request):
    """Each of the 10 × 5 groups has 200 rows, in which x adds up to 100. Nothing is stated about people."""
    rows = np.arange(10_000)
    data = {"person": rows // 4, "a": rows // 1000, "b": rows // 2 % 5, "x": rows // 500 % 2}
    options = {"unit": "person"} if request.param == "people" else {"rows_per_unit": 1, "bounds": {"x": (0, 1)}}
    return PrivateTable(data, epsilon=1e6, keys={"a": range(10), "b": range(5)}, **options)


@pytest.mark.parametrize("query", QUERIES)
def test_without_noise_the_answer_is_duckdbs(db, people, duck, noise_off, query):
    release = (people if "orders" in query else db).sql(query, epsilon=1e5)
    assert_same(rows_of(release.to_arrow()), duck.sql(query).fetchall())
    assert len(release.intervals()) == len(release)


@pytest.mark.parametrize("query", PUBLIC)
def test_public_tables_cost_nothing(db, duck, query):
    spent = db.budget.spent
    assert_same(rows_of(db.sql(query).to_arrow()), duck.sql(query).fetchall(), ordered=True)
    assert db.sql(query, epsilon=1).cost.epsilon == 0 and db.budget.spent == spent


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a, b, COUNT(*) AS n, SUM(x) AS s FROM t GROUP BY ROLLUP (a, b)",
        CELLS + "SELECT NULL AS a, NULL AS b, SUM(n) AS n, SUM(s) AS s FROM c UNION ALL FROM c "
        "UNION ALL SELECT a, NULL, SUM(n), SUM(s) FROM c GROUP BY a",
    ],
)
def test_subtotals_are_the_sums_of_their_cells(shop, query):
    rows = {(row["a"], row["b"]): row for row in shop.sql(query, epsilon=1)}
    for name in "ns":
        assert rows[3, None][name] == pytest.approx(sum(rows[3, b][name] for b in range(5)), abs=1e-9)
        assert rows[None, None][name] == pytest.approx(sum(rows[a, None][name] for a in range(10)), abs=1e-9)


def test_subtotals_intervals_hold_and_grow_no_faster_than_their_cells(shop, seeded):
    query = "SELECT COUNT(*) AS n, SUM(x) AS s, AVG(x) AS m FROM t GROUP BY ROLLUP (a, b)"
    table = pa.concat_tables(shop.sql(query, epsilon=2).intervals() for _ in range(20))
    sizes = np.tile([200] * 50 + [1000] * 10 + [10_000], 20)
    for name, truth in {"n": sizes, "s": sizes / 2, "m": 0.5}.items():
        low, high = np.array(table[f"{name}_low"]), np.array(table[f"{name}_high"])
        assert np.mean(((low <= truth) & (truth <= high))[sizes > 200]) >= 0.93
        assert np.median((high - low)[sizes == 1000]) < 4 * np.median((high - low)[sizes == 200])


def test_only_what_does_not_add_up_gets_a_share_of_its_own(db, measured):
    db.sql("SELECT zone, AVG(a), median(a) FROM t JOIN cities USING (city) GROUP BY ROLLUP (zone)", epsilon=1)
    assert len(measured) == 2 and sum(measured) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")
@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("unit", [{"rows_per_unit": 1}, {"unit": "u"}])
@pytest.mark.parametrize("keys", [{}, {"k": [0]}, {"j": [0, 1]}, {"k": [0], "j": [0, 1]}])
@pytest.mark.parametrize("rows", ["t", "t JOIN (VALUES (0, 0), (1, 1)) p(i, j) ON u % 2 = i"])
def test_a_subtotal_counts_the_rows_whose_keys_are_not_shown(seeded, rows, keys, unit, reuse):
    data = {"u": range(4000), "k": [0] * 2000 + list(range(1, 2001)), "x": [3] * 4000}
    data, keys = (data | {"j": [0, 1] * 2000}, keys) if rows == "t" else (data, {"k": [0]} if "k" in keys else {})
    table = PrivateTable(data, epsilon=9, delta=1e-6, keys=keys, reuse=reuse, **unit)
    query = f"SELECT COUNT(*) AS n, SUM(x) AS s FROM {rows} GROUP BY ROLLUP (j, k) ORDER BY grouping(j, k)"
    release = table.sql(query, epsilon=9)
    assert release["n"].to_pylist() == pytest.approx([1000, 1000, 2000, 2000, 4000], rel=0.1)
    assert release["s"].to_pylist() == pytest.approx([3000, 3000, 6000, 6000, 12_000], rel=0.1)
    assert any("measured apart" in note for note in release.notes) == (
        "k" not in keys or (rows == "t" and "j" not in keys)
    )


def test_shares_of_public_keys_add_up_to_one(shop, measured):
    shares = shop.sql(CELLS + "SELECT n / (SELECT SUM(n) FROM c) AS share FROM c", epsilon=1)["share"]
    assert sum(shares.to_pylist()) == pytest.approx(1) and measured == [1]


def test_a_total_by_itself_includes_the_rare_keys(seeded):
    table = PrivateTable({"k": [0] * 1000 + list(range(1, 1001))}, epsilon=9, delta=1e-6, rows_per_unit=1)
    query = "WITH c AS (SELECT k, COUNT(*) AS n FROM t GROUP BY k) SELECT n / (SELECT SUM(n) FROM c) AS share FROM c"
    assert table.sql(query, epsilon=1)["share"].to_pylist() == [pytest.approx(0.5, abs=0.03)]
    query = "SELECT SUM(COUNT(*)) OVER () FROM t GROUP BY k"
    assert "leave out the keys" in " ".join(table.sql(query, epsilon=1).notes)


def test_a_subquery_is_answered_first_from_the_same_cost(shop, measured):
    release = shop.sql("SELECT COUNT(*) AS n FROM t WHERE a > (SELECT AVG(a) FROM t)", epsilon=4)
    assert measured == [2, 2] and release.cost.epsilon == 4
    assert release["n"][0].as_py() == pytest.approx(5000, abs=200)
    assert any(note.startswith("Answered a subquery first, out of this cost: it gave 4.") for note in release.notes)


def test_a_parameters_value_changes_nothing_but_its_own_rows(db, monkeypatch):
    """The plan that runs is the one that was priced, and the gate analyses it again."""
    analysed, prepare = [], Gate.prepare

    def spy(gate, plans):
        analysed.append(prepare(gate, plans))
        return analysed[-1]

    def shape(plan):
        steps = (
            replace(step, columns=(("_", pa.nulls(1)),)) if isinstance(step, Values) else step for step in walk(plan)
        )
        return [(type(step), getattr(step, "condition", None), getattr(step, "matches", None)) for step in steps]

    monkeypatch.setattr(Gate, "prepare", spy)
    db.sql("SELECT COUNT(*) FROM t JOIN cities ON b < size WHERE size + 0.01 > (SELECT AVG(a) FROM t)", epsilon=1)
    before, after = analysed[0], analysed[-2]  # the last is for public tables
    [made] = after.stability.keys() - before.stability.keys()
    [priced] = (plan for plan in before.stability if shape(plan) == shape(made))
    values = [[step.columns[0][1].null_count for step in walk(p) if isinstance(step, Values)] for p in (priced, made)]
    assert values == [[1], [0]]
    assert after.stability[made] == before.stability[priced] == 4 and after.account == before.account


@pytest.mark.parametrize(
    "query",
    [
        "SELECT COUNT(*) FROM t JOIN (SELECT id, COUNT(*) AS n FROM u GROUP BY id) USING (id)",
        "SELECT COUNT(*) FROM orders WHERE ord > (SELECT AVG(ord) FROM orders AS other WHERE other.total = orders.total)",
        "SELECT AVG(n) FROM (SELECT COUNT(*) AS n FROM orders GROUP BY total)",
        "SELECT COUNT(*) FROM orders WHERE total IN (SELECT DISTINCT qty FROM lines)",
    ],
)
def test_the_large_groups_are_not_taken_for_all(db, people, query):
    with pytest.raises(QueryError, match="limit_rows"):
        (people if "orders" in query else db).explain_sql(query, epsilon=1)


def test_trying_places_for_the_noise_takes_linear_time(db):
    query = "SELECT MAX(a) FROM t"
    for _ in range(14):
        query = f"SELECT AVG(a) FROM t WHERE a > ({query})"
    with pytest.raises(QueryError, match="one person"):
        db.explain_sql(query, epsilon=1)


@pytest.mark.parametrize(
    "query",
    [
        "PIVOT t ON city USING COUNT(*) GROUP BY b",
        "PIVOT t ON b IN (1, 2), flag USING COUNT(*) AS n, COUNT(a) AS m GROUP BY city",
        "PIVOT (SELECT b, city, COUNT(*) AS n FROM t GROUP BY ALL) ON city USING SUM(n)",
        "WITH c AS (SELECT b, flag FROM t) PIVOT c ON b IN (0, 3)",
        "SELECT p.* FROM (SELECT b, city FROM t) PIVOT (COUNT(*) FOR city IN ('Oslo' AS north, NULL)) AS p",
        'SELECT COUNT(*) FROM (PIVOT t ON flag USING MAX(a) GROUP BY b) WHERE "true" > "false"',
        "PIVOT cities ON zone USING MAX(city) GROUP BY size",
    ],
)
def test_pivots_equal_duckdbs(db, duck, noise_off, query):
    ours, theirs = db.sql(query, epsilon=1e5).to_arrow(), duck.sql(query)
    assert_same(rows_of(ours), theirs.fetchall())
    assert ours.column_names == theirs.columns or ours.num_columns == 1


def test_a_pivots_columns_cost_as_much_as_one(db, measured):
    table = db.sql("PIVOT t ON b IN (1, 2) USING COUNT(*) GROUP BY city", epsilon=1).intervals()
    assert measured == [1] and np.subtract(table["1_high"], table["1"]).tolist() == [3] * 5
    with pytest.raises(QueryError, match="List them"):
        db.sql("PIVOT t ON id USING COUNT(*) GROUP BY flag", epsilon=1)


def test_an_average_is_answered_when_everybody_is_at_its_centre(seeded):
    rows = np.arange(10_000)
    table = PrivateTable({"p": rows // 2, "k": rows // 200, "x": rows % 2}, epsilon=1, unit="p", keys={"k": range(50)})
    averages = table.sql("SELECT AVG(x) AS x FROM t GROUP BY k", epsilon=1)["x"].to_pylist()
    assert np.median(averages) == pytest.approx(0.5, abs=0.1)
