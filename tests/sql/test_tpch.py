"""TPC-H as written, with the customer as the person."""

import pytest

from benchmarks import tpch
from pinqpy import QueryError


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return tpch.open_both(tpch.generate(0.02, tmp_path_factory.mktemp("tpch")))


@pytest.mark.parametrize("number", tpch.QUERIES)
def test_without_noise_each_query_equals_duckdbs_answer(engines, number, noise_off):
    private, exact = engines
    release, truth = private.sql(tpch.QUERIES[number], epsilon=1), exact.sql(tpch.QUERIES[number]).to_arrow_table()
    assert release.to_arrow().column_names == truth.column_names
    assert max(tpch.relative_errors(release, truth)) < 1e-7
    occupied = [row for row in release.to_arrow().to_pylist() if list(row.values())[-1]]
    assert len(occupied) == sum(map(bool, truth.columns[-1].to_pylist()))


STOCKED = "SELECT s_name FROM supplier WHERE s_suppkey IN (SELECT ps_suppkey FROM partsupp {})"


def test_suppliers_chosen_by_exact_sales_are_refused_with_a_remedy_that_works(engines, noise_off):
    private, exact = engines
    nested = STOCKED.format(
        "WHERE ps_availqty > (SELECT sum(l_quantity) / 1.55 FROM lineitem WHERE l_suppkey = ps_suppkey)"
    )
    with pytest.raises(QueryError, match=r"public rows by exact totals.*join it in FROM"):
        private.sql(nested, epsilon=1)
    joined = STOCKED.format(
        "JOIN (SELECT l_suppkey, sum(l_quantity) AS sold FROM lineitem GROUP BY 1) ON l_suppkey = ps_suppkey "
        "WHERE ps_availqty > sold / 1.55"
    )
    names = sorted(private.sql(joined, epsilon=1).to_arrow()["s_name"].to_pylist())
    assert 0 < len(names) < 200
    assert names == sorted(name for (name,) in exact.sql(nested).fetchall())
