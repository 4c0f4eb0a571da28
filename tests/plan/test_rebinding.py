"""A server times the kernels that binding runs before the charge, so no later round may run them again."""

import pyarrow.compute as pc
import pytest

from pinqpy import Database
from pinqpy.expressions.bind import bind
from pinqpy.expressions.functions.table import Function
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Literal
from pinqpy.expressions.types import INT
from pinqpy.sql.scalar import parse_expression


@pytest.mark.parametrize("value", ["length(reverse(s))", "x + length(reverse('absent'))"], ids=["keys", "constant"])
def test_the_rounds_of_a_correlation_work_out_nothing_that_planning_has(monkeypatch, value):
    calls, call = [], Function.__call__

    def noting(function, *args):
        if any(str(arg.type) == "string" and pc.any(pc.equal(arg, "absent")).as_py() for arg in args):
            calls.append(function)
        return call(function, *args)

    database = Database(epsilon=100)
    database.add_private("t", {"x": range(500), "s": ["a", "bb"] * 250}, keys={"s": ["a", "bb", "absent"]})
    monkeypatch.setattr(Function, "__call__", noting)
    database.sql(f"SELECT AVG({value}) FROM t", epsilon=10)
    once = len(calls)
    database.sql(f"SELECT CORR({value}, x) FROM t", epsilon=10)
    assert len(calls) == 2 * once > 0


def test_what_was_known_of_a_part_holds_only_for_the_same_columns():
    part = parse_expression("x * 2", None)
    narrow, wide = (Schema((Field("x", INT, bounds=(0, most)),)) for most in (1, 50))
    assert bind(part, narrow).field.bounds == (0, 2)
    assert [bind(Call("add", (part, Literal(1))), own).field.bounds for own in (narrow, wide)] == [(1, 3), (1, 101)]
