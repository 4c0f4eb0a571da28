"""The kernels that only long slices or narrow columns reach give what the plain ones do."""

import operator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from pinqpy.engine.grids import Placer
from pinqpy.engine.groups import Lookup
from pinqpy.engine.operators.index import Index
from pinqpy.engine.sums import Sums
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Filter
from pinqpy.plan.totals import FIXED_POINT, Grid
from tests.engine.opened import opened
from tests.engine.operators.harness import call

ROWS = 40_000
ENDS = [sign * 2**bits + step for sign in (1, -1) for bits in (7, 8, 15, 31) for step in (-1, 0)] + [
    2**63 - 1,
    -(2**63),
]


@pytest.mark.parametrize("end", ENDS)
def test_the_width_of_a_stored_integer_shows_in_no_schema_and_no_filter(end):
    values = [0, None, end, 1]
    catalog, scan = opened({"x": values})
    assert catalog.sources["t"].schema == opened({"x": [0]})[0].sources["t"].schema
    with catalog.execution() as execution:
        for limit in end, 1, 256, -(2**40), 2**63 - 1:
            for name, holds in ("eq", operator.eq), ("lt", operator.lt), ("ge", operator.ge), ("in", operator.eq):
                condition = call(name, Column("x"), (limit,) if name == "in" else limit)
                kept = execution.table(Filter(scan, condition))["x"]
                assert kept.type == pa.int64()
                assert kept.to_pylist() == [x for x in values if x is not None and holds(x, limit)]


def test_arithmetic_in_a_filter_does_not_wrap_at_the_stored_width():
    catalog, scan = opened({"x": pa.array([100, 1], pa.int8())})
    with catalog.execution() as execution:
        kept = execution.table(Filter(scan, call("gt", call("add", Column("x"), Column("x")), 150)))
    assert kept["x"].to_pylist() == [100]


def test_chunks_of_decimals_keep_their_values():
    chunks = [[Decimal("1.10"), None], [], [Decimal("-7.25")]]
    catalog, scan = opened(pa.table({"x": pa.chunked_array(chunks, pa.decimal128(9, 2))}))
    with catalog.execution() as execution:
        assert execution.table(scan)["x"].to_pylist() == [1.1, None, -7.25]


def test_skewed_cells_add_up_exactly():
    random = np.random.default_rng(0)
    cells, terms = random.zipf(3, ROWS + 1) % 5, random.integers(-(2**40), 2**40, ROWS + 1)
    sums = Sums(5)
    sums.add(cells, terms, 2**40)
    sums.add(cells, 3, 3)
    assert sums.totals().tolist() == [sum((terms[cells == cell] + 3).tolist()) for cell in range(5)]


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("low", [0, -60, 2**62])
def test_a_row_has_one_term_in_a_slice_of_any_length(low, power):
    placer, values = Placer(Grid(low, low + 77, low, 77, FIXED_POINT)), np.arange(ROWS) % 100 - 10 + low
    short = placer.terms(values[:100], FIXED_POINT, power)
    assert placer.terms(values, FIXED_POINT, power).tolist() == short.tolist() * (ROWS // 100)


@pytest.mark.parametrize("entries", [127, 255, 256, 300])
def test_nulls_among_dictionary_codes_find_the_null_key(entries):
    words, random = pa.array(map(str, range(entries))), np.random.default_rng(1)
    codes = pa.array(
        random.integers(entries, size=ROWS),
        pa.from_numpy_dtype(np.min_scalar_type(-entries)),
        random.random(ROWS) < 0.2,
    )
    values, keys = pa.DictionaryArray.from_arrays(codes, words), [str(entries - 1), None, "0"]
    expected = [keys.index(value) if value in keys else 3 for value in values.to_pylist()]
    assert Lookup(pa.array(keys)).find(values).tolist() == expected
    assert Lookup(pa.array(keys)).find(values, np.arange(0, ROWS, 2)).tolist() == expected[::2]


@pytest.mark.parametrize("spread", [1, 3, 2**40 + 1])
def test_a_search_finds_just_the_marked_rows_whose_keys_are_held(spread):
    random = np.random.default_rng(2)
    held, sought = (random.integers(-300, 300, (2, ROWS)) * spread for _ in range(2))
    index, mask = Index(pa.table(list(held), ["a", "b"])), random.random(ROWS) < 0.7
    rows, codes = index.search(list(map(pa.array, sought)), ROWS, mask)
    pairs = set(zip(*held.tolist(), strict=True))
    assert rows.tolist() == [row for row in mask.nonzero()[0] if tuple(sought[:, row]) in pairs]
    assert (held[:, index.rows_of(codes)] == sought[:, rows]).all()
