"""Steps by a `Via` key or a `one_person` column stay within a person, even where the declaration is false."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from harness.replay import replay
from pinqpy import Database, Via

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")]

STEPS = np.arange(90)
IDS = STEPS % 30 * 2**40 + STEPS % 30 % 2
ORDERS = pa.table({"u": IDS, "id": STEPS, "basket": pa.array(STEPS % 4, mask=STEPS % 7 == 0), "x": STEPS % 5})
NEWCOMER = pa.table({"u": [2] * 10, "id": range(-10, 0), "basket": [0, 1, 2, 3, None] * 2, "x": [-9] * 5 + [9] * 5})
"""They are first and last in everybody's baskets."""
VALUES = [
    "row_number() OVER (PARTITION BY {key} ORDER BY x)",
    "lag(x) OVER (PARTITION BY {key} ORDER BY x)",
    "max(x) OVER (PARTITION BY {key})",
    "count(DISTINCT x) OVER (PARTITION BY {key})",
    "sum(x) OVER (PARTITION BY {key} ORDER BY x RANGE 20 PRECEDING)",
    "(SELECT count(*) FROM {t} AS o WHERE o.{key} = t.{key})",
    "(SELECT count(*) FROM {t} AS o WHERE o.{key} = t.{key} AND o.x < t.x)",
    "(SELECT x FROM {t} AS o WHERE o.{key} = t.{key} ORDER BY x DESC LIMIT 1)",
    "(SELECT max(x) FROM orders AS o WHERE o.basket = t.basket)",
]


def opened(orders):
    lines = pa.concat_tables([orders, orders.filter(pc.field("x") != 1)]).drop_columns("u")
    with mock.patch("secrets.randbits", return_value=7):
        database = Database(epsilon=99, delta=0.5)
    with mock.patch("pinqpy.curator.opening.OpenCatalog._check_one_owner"):
        database.add_private("orders", orders, unit="u", one_person=["basket"])
        database.add_private("lines", lines, unit=Via("id", "orders", "id"), one_person=["basket"])
    return database


@pytest.fixture(params=[False, True], ids=["whole", "slices and collisions"])
def neighbours(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 32)
        monkeypatch.setattr("pinqpy.engine.layout.randbits", lambda _: 1)
        monkeypatch.setattr("pinqpy.engine.operators.ordering.hash_rows", lambda _, n, salt: np.zeros(n, np.uint64))
    return opened(ORDERS), opened(pa.concat_tables([NEWCOMER, ORDERS]).sort_by("x"))


@pytest.mark.parametrize("table, key", [("orders", "basket"), ("lines", "basket"), ("lines", "id")])
def test_a_newcomer_to_everybodys_baskets_changes_only_their_own_rows(neighbours, table, key):
    for value in VALUES:
        rows = f"SELECT {value.format(t=table, key=key)} AS v FROM {table} AS t"
        query = f"SELECT least(greatest(coalesce(v, 0), -9), 60) AS k, count(*) FROM ({rows}) GROUP BY k"
        answer, [loss] = replay(lambda db, query=query: db.sql(query, epsilon=1, max_rows=1), *neighbours)
        loss.check(answer.cost)
        assert loss.spent(answer.cost) > 0.99


@pytest.mark.parametrize("most", [1, 2])
def test_a_newcomer_has_no_more_votes_or_distinct_values_than_their_bound(neighbours, most):
    for query in ("SELECT basket, count(*) FROM orders GROUP BY 1", "SELECT count(DISTINCT id) FROM lines"):
        answer, [loss] = replay(lambda db, query=query: db.sql(query, epsilon=1, max_rows=most), *neighbours)
        loss.check(answer.cost)
