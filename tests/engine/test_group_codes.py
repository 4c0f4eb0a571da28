from datetime import date
from itertools import product
from math import inf, nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.engine.groups import GroupCoder, Lookup
from pinqpy.expressions.tree import Column
from pinqpy.plan.totals import Groups
from tests.engine.operators.harness import plain

POOLS = [
    (pa.int64(), [0, 1, 2, 3, -1, None]),
    (pa.int64(), [-(2**63), 2**63 - 1, 2**63 - 2, 0, 2**40, None]),
    (pa.float64(), [0.0, -0.0, 1.5, inf, nan, None]),
    (pa.string(), ["", "a", "é", None]),
    (pa.binary(), [b"", b"\xff", None]),
    (pa.bool_(), [True, False, None]),
    (pa.date32(), [date(1960, 1, 1), date(2024, 2, 29), None]),
    (pa.null(), [None]),
]


@given(st.lists(st.sampled_from(POOLS), min_size=1, max_size=3), st.booleans(), st.data())
def test_each_row_gets_the_first_group_with_its_keys(pools, crossed, data):
    def draw(kind, pool, length):
        return pa.array(data.draw(st.lists(st.sampled_from(pool), min_size=length + 1, max_size=length + 1)), kind)[1:]

    def rows(arrays):
        return [list(map(plain, array.to_pylist())) for array in arrays]

    lengths = st.integers(0, 4) if crossed else st.just(data.draw(st.integers(0, 6)))
    keys = tuple(draw(*pool, data.draw(lengths)) for pool in pools)
    columns = [draw(*pool, 9) for pool in pools]
    if data.draw(st.booleans()):
        columns = [column.dictionary_encode() if column.type == pa.string() else column for column in columns]
    listed = list(product(*rows(keys)) if crossed else zip(*rows(keys), strict=True))
    expected = [listed.index(row) if row in listed else len(listed) for row in zip(*rows(columns), strict=True)]

    coder = GroupCoder(Groups((Column("x"),) * len(keys), keys, crossed))
    assert coder.codes(columns).tolist() == expected
    assert coder.codes(columns, np.array([1, 4, 8])).tolist() == [expected[1], expected[4], expected[8]]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("spread", [1, 3, 2**40 + 1, None])
def test_many_keys(spread, gaps):
    random = np.random.default_rng(0)
    pool = np.arange(-9000, 31_000) * spread if spread else random.integers(-(2**63), 2**63, 40_000)
    keys = pa.array(random.choice(pool, 30_000), mask=random.random(30_000) < 0.01) if gaps else pa.array(pool[:30_000])
    values = pa.array(random.choice(pool, 50_000), mask=random.random(50_000) < 0.01)
    expected = pc.index_in(values, keys).fill_null(len(keys)).to_pylist()
    assert Lookup(keys).find(values).tolist() == expected


def test_many_text_keys_are_not_hashed_for_every_slice(monkeypatch):
    calls, index_in = [], pc.index_in
    monkeypatch.setattr(pc, "index_in", lambda *args: calls.append(args) or index_in(*args))
    lookup = Lookup(pa.array([None, *map(str, range(20_000)), "5"]))
    for _ in range(20):
        assert lookup.find(pa.array(["5", None, "x"])).tolist() == [6, 0, 20_002]
    assert not calls
