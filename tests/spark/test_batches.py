"""A batch on Spark, with every total checked against the local engine's."""

import pytest

from harness.spark import MARKS, mirrored
from tests.batch.test_batch import QUERIES, beside_exact, table

pytestmark = MARKS


def test_a_batch_on_the_cluster(frame_of, seeded):
    queries = {name: QUERIES[name] for name in ("all", "ba", "low")}
    with mirrored(frame_of):
        tables = table(rho=1e14, unit="u").batch(queries, rho=1e14, max_rows=20)
    for name, query in queries.items():
        for row, column, exact in beside_exact(tables[name], query):
            assert row[column] == pytest.approx(float(exact), abs=0.01)
