"""Subqueries on the person, and columns that belong to one person."""

import duckdb
import pyarrow as pa
import pytest

from pinqpy import Database, DataError, PrivateTable, QueryError, agg, create_ledger
from tests.sql.test_windows import duckdb_rows, exact_rows, purchases

SUBQUERIES = [
    "SELECT avg(x) FROM t AS o WHERE o.u = t.u",
    "SELECT count(*) + 1 FROM t AS o WHERE o.u = t.u AND o.s = t.s AND o.n > 3",
    "SELECT max(o.day) FROM t AS o WHERE t.u = o.u AND o.day < t.day",
    "SELECT count(*) FROM t AS o WHERE o.u = t.u AND (o.n < t.n OR o.x > 8)",
    "SELECT sum(o.x - t.x) FROM t AS o WHERE o.u = t.u",
    "SELECT avg(DISTINCT n) - avg(n) + count(*) FROM t AS o WHERE o.u = t.u",
    "SELECT sum(DISTINCT o.x - t.n) FROM t AS o WHERE o.u = t.u AND o.id < t.id",
    "SELECT regr_count(o.x, t.n) FROM t AS o WHERE o.u = t.u AND o.n > 4",
    "SELECT o.s FROM t AS o WHERE o.u = t.u ORDER BY o.id DESC LIMIT 1",
    "SELECT o.x - t.x FROM t AS o WHERE o.u = t.u AND o.id < t.id ORDER BY o.id DESC LIMIT 1",
    "SELECT count(*) FROM t AS o WHERE o.u = t.u AND o.x > (SELECT min(p.x) FROM t AS p WHERE p.u = o.u)",
]


@pytest.mark.parametrize("subquery", SUBQUERIES)
def test_a_subquery_on_the_person_equals_duckdb(subquery):
    t = purchases()
    for select in f"SELECT id, ({subquery}) AS v FROM t", f"SELECT id FROM t WHERE ({subquery}) IS NOT NULL AND n > 0":
        assert exact_rows(PrivateTable(t, epsilon=1, unit="u"), select) == duckdb_rows(t, select)


@pytest.mark.parametrize(
    "test", ["u IN (SELECT u FROM t AS o WHERE {})", "EXISTS (FROM t AS o WHERE o.u = t.u AND {})"]
)
def test_a_subquery_on_the_person_can_stand_inside_in_and_exists(test):
    t, large = purchases(), "o.x > (SELECT avg(p.x) + 3 FROM t AS p WHERE p.u = o.u)"
    select = f"SELECT id FROM t WHERE {test.format(large)}"
    assert exact_rows(PrivateTable(t, epsilon=1, unit="u"), select) == duckdb_rows(t, select)


@pytest.mark.parametrize(
    "subquery, message",
    [
        ("SELECT avg(x) FROM t AS o WHERE o.s = t.s", "keys are not public"),
        ("SELECT sum(DISTINCT n) FROM t AS o WHERE o.s = t.s", "would mix people"),
        ("SELECT x FROM t AS o WHERE o.u = t.u", "LIMIT 1"),
        ("SELECT x FROM t AS o WHERE o.u = t.u LIMIT 1 PERCENT", "PERCENT"),
        ("SELECT max(x) + n FROM t AS o WHERE o.u = t.u", "one column"),
    ],
)
def test_a_subquery_that_cannot_be_one_value_of_one_person_is_refused(subquery, message):
    with pytest.raises(QueryError, match=message):
        PrivateTable(purchases(), epsilon=1, unit="u").sql(f"SELECT COUNT(*) FROM t WHERE x > ({subquery})", epsilon=1)


@pytest.mark.parametrize(
    "aggregate, options, exact",
    [
        ("sum(DISTINCT n)", {}, None),
        ("avg(DISTINCT n) + count(*) / 100", {}, None),
        ("covar_pop(x, n)", {}, None),
        ("avg(x)", {"bounds": {"x": (0, 10)}}, "avg(greatest(x, 0)) FILTER (WHERE x IS NOT NULL)"),
    ],
)
def test_a_correlated_subquery_that_is_answered_first_keeps_its_meaning(aggregate, options, exact, noise_off):
    t = purchases()
    table = PrivateTable(t, epsilon=1e6, rows_per_unit=1, keys={"s": ["a", "bb", "c", "ä", None]})
    query = "SELECT COUNT(*) FROM t WHERE x + 0.1 < (SELECT {} FROM t AS o WHERE o.s = t.s)"
    answer = table.sql(query.format(aggregate), epsilon=1e6, **options).to_arrow()[0][0].as_py()
    assert answer == duckdb.sql(query.format(exact or aggregate)).fetchall()[0][0]


LINES = pa.table({"household": [1, 1, 1, 2, 2], "basket": [10, 10, 11, 20, None], "price": [1, 2, 3, 4, 5]})


def test_a_column_of_one_person_keeps_the_person_in_groups_joins_and_windows(noise_off):
    shop = Database(epsilon=9)
    lines = shop.add_private("lines", LINES, unit="household", one_person=["basket"])
    shop.add_private("paid", {"who": [1, 2], "bill": [10, 20]}, unit="who", one_person="bill")
    baskets = lines.group_by("basket").aggregate(total=agg.sum("price"))
    assert baskets.noisy_count(epsilon=1, max_rows=9) == 4
    query = (
        "SELECT COUNT(*) FROM (SELECT row_number() OVER (PARTITION BY basket ORDER BY price) AS k "
        "FROM lines JOIN paid ON basket = bill) WHERE k = 1"
    )
    lines, paid = LINES, pa.table({"bill": [10, 20]})  # noqa: F841 (DuckDB reads them)
    assert shop.sql(query, epsilon=1, max_rows=9).to_arrow()[0][0].as_py() == duckdb.sql(query).fetchall()[0][0] == 2


def test_one_person_is_checked_at_opening():
    with pytest.raises(DataError, match="1 value of 'basket' with several people"):
        PrivateTable({"u": [1, 2, 3, 4], "basket": [7, 7, None, None]}, epsilon=1, unit="u", one_person=["basket"])
    with pytest.raises(QueryError, match="needs unit="):
        PrivateTable(LINES, epsilon=1, rows_per_unit=1, one_person=["basket"])


def test_a_dataset_file_takes_one_person(tmp_path, noise_off):
    (tmp_path / "lines.csv").write_text("household,basket\n1,10\n1,10\n2,20\n")
    create_ledger(tmp_path / "shop.ledger", epsilon=1)
    (tmp_path / "shop.toml").write_text(
        'version = 1\nledger = "shop.ledger"\n[budget]\nepsilon = 1\n'
        '[tables.lines]\nfile = "lines.csv"\nunit = "household"\none_person = ["basket"]\n'
    )
    baskets = Database.open(tmp_path / "shop.toml")["lines"].distinct("basket")
    assert baskets.noisy_count(epsilon=1, max_rows=1) == 2
