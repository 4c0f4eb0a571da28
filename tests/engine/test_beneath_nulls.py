"""No slice stores text or items beneath a null. Nothing measures those, so one person's could overflow an array."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pinqpy.expressions.tree import Call, Column, Literal
from pinqpy.expressions.types import STRING, conform
from pinqpy.plan.tables import Project
from tests.engine.opened import opened

LONG = "x" * 100_000
TEXT = pa.array(["a", LONG, "b"])
SECOND = pa.array([False, True, False])
HIDING = pa.StructArray.from_arrays([TEXT], ["s"], mask=SECOND).flatten()[0]
ONE_EACH = [0, 1, 2, 3]
S = Column("s")


def read(catalog, plan):
    with catalog.execution() as execution:
        [column] = [rows.columns["s"] for task in execution.stream(plan, ["s"]) for rows in task()]
    return column


@pytest.mark.parametrize(
    "value",
    [
        Call("nullif", (S, S)),
        Call("case", (Call("lt", (Call("length", (S,)), Literal(9))), S, Literal(None))),
        Call("case", (Call("gt", (Call("length", (S,)), Literal(9))), Literal(None), S)),
    ],
)
def test_a_text_that_an_expression_makes_null_leaves_no_bytes(value):
    catalog, scan = opened({"s": TEXT})
    column = read(catalog, Project(scan, (("s", value),)))
    assert column.null_count and column.nbytes < 100


@pytest.mark.parametrize(
    "stored",
    [
        HIDING,
        HIDING.cast(pa.large_string()),
        HIDING.view(pa.binary()),
        pc.if_else(SECOND, None, TEXT),
        pa.DictionaryArray.from_arrays([0, 1, 2], HIDING),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3], HIDING),
        pa.ExtensionArray.from_storage(pa.json_(), HIDING),
        pa.ListArray.from_arrays(ONE_EACH, HIDING),
        pa.ListArray.from_arrays(ONE_EACH, TEXT, mask=SECOND),
        pa.LargeListArray.from_arrays(ONE_EACH, TEXT, mask=SECOND),
        pa.ListViewArray.from_arrays([0, 1, 2], [1, 1, 1], HIDING),
        pa.FixedSizeListArray.from_arrays(HIDING, 1),
        pa.FixedSizeListArray.from_arrays(TEXT, 1, mask=SECOND),
        pa.ListArray.from_arrays(ONE_EACH, pa.ListArray.from_arrays(ONE_EACH, TEXT, mask=SECOND)),
        pa.ListArray.from_arrays([0, 1, 100_000, 100_001], np.arange(100_001), mask=SECOND),
    ],
    ids=lambda stored: str(stored.type),
)
@pytest.mark.parametrize("start", [0, 1])
def test_opening_drops_what_a_source_stores_beneath_a_null(stored, start):
    catalog, scan = opened(pa.table({"s": stored[start:]}))
    assert catalog.sources["t"].table.get_total_buffer_size() < 1000
    assert read(catalog, scan).to_pylist() == stored[start:].to_pylist()


def test_text_that_is_not_utf8_leaves_no_bytes():
    text = conform(pa.array([b"a", b"\xff" + LONG.encode()]).view(STRING), STRING)
    assert text.to_pylist() == ["a", None] and text.nbytes < 100


@pytest.mark.parametrize("in_lists", [False, True])
def test_a_null_of_a_fixed_size_leaves_no_bytes(in_lists):
    nulls = pa.nulls(3, pa.binary(len(LONG)))
    stored = pa.ListArray.from_arrays(ONE_EACH, nulls) if in_lists else nulls
    column = read(*opened(pa.table({"s": stored})))
    assert column.to_pylist() == stored.to_pylist() and column.nbytes < 100
