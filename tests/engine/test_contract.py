import grimp
import pytest

from pinqpy import QueryError
from tests.engine.opened import opened


@pytest.mark.parametrize("unit", [None, "x"])
def test_private_rows_cannot_be_collected(unit):
    engine, scan = opened({"x": [1]}, unit)
    with engine.execution() as execution, pytest.raises(QueryError, match="Only the rows of a public table"):
        execution.collect(scan)


def test_the_contract_knows_only_plans_and_expressions():
    imports = grimp.build_graph("pinqpy", cache_dir=None).find_modules_directly_imported_by("pinqpy.engine.contract")
    assert {name.split(".")[1] for name in imports} == {"plan", "expressions"}
