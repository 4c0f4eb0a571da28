"""Keys from one public table are the combinations that it has."""

import numpy as np
import pyarrow as pa
import pytest

from pinqpy import Database, QueryError, agg, col
from tests.sql.shop import assert_same, open_duckdb, rows_of

TABLES = {
    "products": pa.table({
        "id": [1, 2, 3, 4, 5, 6],
        "department": ["food", "food", "food", "home", "home", None],
        "category": ["bread", "milk", "milk", "soap", None, "gift"],
        "price": [1.0, 2.0, 2.5, 3.0, -0.0, 9.0],
    }),
    "floors": pa.table({"department": ["food", "home", "toys"], "floor": [0, 1, 2]}),
    "shops": pa.table({"shop": [0, 1], "town": ["Ayr", "Ely"]}),
    # Every product sells in every shop, so DuckDB's groups are all that there can be. Product 7 is not listed.
    "sales": pa.table({"person": range(28), "id": [*range(1, 8)] * 4, "shop": [0, 1] * 14, "paid": [1, 1, 2, 2] * 7}),
}  # fmt: skip
JOINED = "sales JOIN products p USING (id)"


@pytest.fixture(scope="module", params=[{"rows_per_unit": 1}, {"unit": "person"}], ids=["rows", "people"])
def shop(request):
    db = Database(epsilon=1e9)
    for name in ("products", "floors", "shops"):
        db.add_public(name, TABLES[name])
    db.add_private("sales", TABLES["sales"], keys={"paid": [2, 1]}, **request.param)
    return db


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        ("department, category", JOINED),
        ("p.id, category, price", JOINED),
        ("category", f"{JOINED} WHERE department = 'food' AND paid > 0"),
        ("department, category", f"{JOINED} WHERE price > 2 OR category = 'bread'"),
        ("department, category", f"{JOINED} WHERE price > 100"),
        ("upper(department), price > 2", JOINED),
        ("department || '/' || category", JOINED),
        ("department, town, category", f"{JOINED} JOIN shops USING (shop)"),
        ("category, paid, department", JOINED),
        ("floor, category", f"{JOINED} JOIN floors USING (department)"),
        ("floor, category", f"{JOINED} LEFT JOIN floors f ON f.department = p.department AND floor > 0"),
        ("category", f"{JOINED} WHERE department IN (SELECT department FROM floors WHERE floor = 1)"),
        ("department, category", "sales LEFT JOIN products USING (id)"),
        ("coalesce(department, '?'), category", "sales s LEFT JOIN products p ON s.id = p.id AND price < 3"),
        ("department, category", "sales LEFT JOIN products USING (id) WHERE category IS NULL"),
        ("department, category", "products RIGHT JOIN sales USING (id)"),
        ("d, c", f"(SELECT person, department AS d, category AS c, COUNT(*) FROM {JOINED} GROUP BY ALL)"),
        ("d, c", f"(SELECT department d, category c FROM {JOINED} UNION ALL SELECT 'all', category FROM {JOINED})"),
        ("d, c", f"(SELECT 'no' AS d, NULL AS c FROM sales UNION ALL SELECT department, category FROM {JOINED})"),
    ],
)
def test_the_groups_are_those_that_the_public_tables_have(shop, noise_off, keys, rows):
    query = f"SELECT {keys}, COUNT(*) FROM {rows} GROUP BY ALL"
    with open_duckdb(TABLES) as duck:
        expected = duck.sql(query).fetchall()
    assert_same(rows_of(shop.sql(query, epsilon=1).to_arrow()), expected)


@pytest.mark.parametrize("shop", [{"rows_per_unit": 1}], indirect=True)
def test_a_full_join_adds_one_row_of_nulls(shop):
    query = "SELECT department, category, COUNT(*) FROM sales FULL JOIN products USING (id) GROUP BY ALL"
    assert len(shop.sql(query, epsilon=1)) == 6


def test_python_gives_the_same_groups_with_declared_keys_in_their_order(shop):
    joined = shop["sales"].join(shop["products"], on="id").where(col("price") < 3)
    answer = joined.group_by("department", "paid", "category").noisy_aggregate(n=agg.count(), epsilon=1)
    assert [row[:3] for row in rows_of(answer.to_arrow())] == [
        *(("food", paid, category) for paid in (2, 1) for category in ("bread", "milk")),
        *(("home", paid, None) for paid in (2, 1)),
    ]


def test_listed_keys_and_parts_stay_as_they_were_asked_for(shop):
    joined = shop["sales"].join(shop["products"], on="id")
    listed = joined.group_by("department", "category", keys={"department": ["food", "toys"]}).noisy_count(epsilon=1)
    assert len(listed) == 2 * 5
    food = joined.partition("department", ["food", "home"])["food"]
    assert food.group_by("department", "category").noisy_count(epsilon=1).to_arrow()["category"].to_pylist() == [
        "bread",
        "milk",
    ]


def test_limits_apply_to_the_groups_that_there_are():
    db, ids = Database(epsilon=1), np.arange(20_000)
    db.add_public("products", {"id": ids, "type": ids // 2})
    db.add_private("sales", {"a": ids, "b": ids}, rows_per_unit=1)
    one = "SELECT id, type, COUNT(*) FROM sales JOIN products ON a = id GROUP BY ALL"
    two = "SELECT p.id, p.type, q.id, COUNT(*) FROM sales JOIN products p ON a = p.id JOIN products q ON b = q.id"
    wide = ", ".join(f"count_if(b > {i})" for i in range(2_600))
    for query, words in [
        (f"{two} GROUP BY ALL", "400,000,000 groups"),
        (one.replace("COUNT(*)", wide), "cells"),
        (f"SELECT * FROM ({one}) x, ({one}) y", "400,000,000 rows"),
    ]:
        with pytest.raises(QueryError, match=words):
            db.sql(query, epsilon=1)
    assert len(db.sql(one, epsilon=1)) == 20_000
