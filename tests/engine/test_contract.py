from graphlib import TopologicalSorter

import grimp
import pytest

from pinqpy import QueryError
from tests.engine.opened import opened


@pytest.mark.parametrize("unit", [None, "x"])
def test_private_rows_cannot_be_collected(unit):
    engine, scan = opened({"x": [1]}, unit)
    with engine.execution() as execution, pytest.raises(QueryError, match="Only the rows of a public table"):
        execution.collect(scan)


def test_no_files_of_the_engine_import_each_other_in_a_circle():
    graph = grimp.build_graph("pinqpy", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.find_descendants("pinqpy.engine")}
    TopologicalSorter(imports).prepare()  # raises a CycleError that names the files
    assert {name.split(".")[1] for name in imports["pinqpy.engine.contract"]} == {"plan", "expressions"}
