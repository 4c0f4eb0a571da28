"""What one round of a query leaves for the next changes no result."""

from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest

from harness.rows import totals_by_key
from pinqpy.engine import slices
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Filter, Kind, Scan
from pinqpy.plan.totals import Groups, KeyCounts
from tests.engine.operators.harness import Engine, call, columns, rows_of

NUMBERS = range(200)
TABLE = pa.table(
    {
        "who": [None if n % 3 == 0 else n % 7 for n in NUMBERS],
        "rest": [n % 20 for n in NUMBERS],
        "price": [Decimal(n) / 4 for n in NUMBERS],
        "view": pa.array(map(str, NUMBERS), pa.string_view()),
        "coded": pa.array([n % 11 for n in NUMBERS]).dictionary_encode(),
        "items": [[n, None] for n in NUMBERS],
    }
)


@pytest.fixture
def people():
    catalog = Engine().catalog
    schema = catalog.open("t", TABLE)
    catalog.set_unit("t", "who", drop_missing=True)
    with patch.object(slices, "SLICE_ROWS", 40):
        yield catalog, Scan("t", Schema(tuple(Field(field.name, field.type) for field in schema)), Kind.PEOPLE)


@pytest.mark.parametrize("expected", [(), ("price",), ("price", "view", "coded", "items")])
@pytest.mark.parametrize("below", [0, 2, 15])
def test_a_filter_gives_the_same_rows_in_every_round(people, expected, below):
    catalog, scan = people
    plan = Filter(scan, call("lt", Column("rest"), below))
    passing = TABLE.to_pylist()
    passing = pa.Table.from_pylist([row for row in passing if row["who"] is not None and row["rest"] < below])
    with catalog.execution() as execution:
        execution.expect(plan, columns(*expected))
        for names in ["price"], ["view", "coded", "items"], ["rest", "price"], ["price"]:
            assert sorted(rows_of(execution.table(plan, names), names)) == sorted(rows_of(passing, names))


def test_a_second_count_of_keys_equals_one_by_itself(people):
    catalog, scan = people
    by = columns("rest")

    def counts(execution, found):
        return totals_by_key(execution.key_counts(KeyCounts(scan, by, 3, found)))

    found = Groups(by, (pa.array(range(10)),), crossed=False)
    with catalog.execution() as both, catalog.execution() as alone:
        first, second = counts(both, None), counts(both, found)
        assert second == counts(alone, found)
    assert min(first) < (10,) <= min(second)
