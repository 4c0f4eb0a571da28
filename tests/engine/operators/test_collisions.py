"""An analyst who works out the salt can make rows share a hash. No cut or window may then go by their positions."""

from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy import window
from pinqpy.engine.operators import ordering
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.plan.tables import Partition, Take, Truncation
from pinqpy.plan.windows import Window
from tests.engine.operators.harness import COLUMNS, Engine, slice_sizes, tables
from tests.engine.operators.test_limits import shuffled


def test_a_new_row_pushes_out_one_of_rows_that_were_made_to_collide():
    engine, a = Engine(), np.arange(201)
    b = (-hash_rows([pa.array(a)], len(a), engine.catalog.salt)).view(np.int64)
    assert len(set(hash_rows([pa.array(a), pa.array(b)], len(a), engine.catalog.salt))) == 1
    table = pa.table({"a": a, "b": b})
    before, after = (engine.rows(Take(engine.open(rows), 100)) for rows in (table.slice(1), table))
    assert before.total() == after.total() == 100
    assert (after - before).total() <= 1


STEPS = {
    "take": lambda people: Take(people, 2),
    "limit_rows": lambda people: Truncation(people, 3),
    "max_parts": lambda people: Partition(people, Column("small"), pa.array([0, 1, 2, None]), 2, "nonce"),
    "window": lambda people: Window(people, (), (), (("n", window.row_number()),)),
}
names = st.lists(st.sampled_from(list(COLUMNS)[2:]), unique=True, max_size=2).map(lambda own: ("who", "small", *own))


@pytest.mark.parametrize("step", STEPS)
@settings(max_examples=40)
@given(names.flatmap(tables), slice_sizes, st.randoms())
def test_a_persons_rows_depend_on_no_order_and_on_nobody_else_when_all_hashes_collide(step, table, slice_rows, random):
    own = table.filter([who == "bo" for who in table["who"].to_pylist()] or pa.array([], pa.bool_()))
    together, alone = Engine(slice_rows), Engine()
    with patch.object(ordering, "hash_rows", lambda _, length, salt: np.zeros(length, np.uint64)):
        kept = together.rows(STEPS[step](together.open(shuffled(table, random), "who")))
        expected = alone.rows(STEPS[step](alone.open(own, "who")))
    assert {row: copies for row, copies in kept.items() if row[0] == "bo"} == expected


@pytest.mark.parametrize(
    "lists", [[[], [None], [-1], [-1, None], [-1, 0], [300], None], [[[]], [["a"]], [["a"], None], [["b"]]], [[], None]]
)
def test_lists_that_collide_fall_in_the_order_of_their_items(lists):
    engine = Engine()
    source = engine.open(pa.table({"x": lists[::-1]}))
    with patch.object(ordering, "hash_rows", lambda _, length, salt: np.zeros(length, np.uint64)):
        for count in range(1, len(lists)):
            assert engine.table(Take(source, count))["x"].to_pylist() == lists[:count][::-1]
