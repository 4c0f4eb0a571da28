"""Totals against a row-by-row oracle in exact arithmetic."""

import sys
from collections import Counter
from datetime import date
from fractions import Fraction
from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.engine.grids import Placer
from pinqpy.engine.sums import Sums, added
from pinqpy.engine.weights import Sizes
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Filter
from pinqpy.plan.totals import FIXED_POINT, OCTAVES, Activity, Grid, Groups, Octaves, PowerSum, Tally, WeightedCount
from tests.engine.opened import opened, tiny_slices
from tests.engine.operators.harness import call

X = Column("x")
HUGE = sys.float_info.max
ints = st.integers(-9, 9) | st.sampled_from([-(2**63), 2**63 - 1, 2**62, 2**62 + 5]) | st.integers(-(2**63), 2**63 - 1)
floats = st.floats() | st.floats(-9, 9) | st.sampled_from([HUGE, -HUGE, 5e-324, -0.0])
steps = st.sampled_from([1, 7, 3600, FIXED_POINT, 2**53 - 1, 2**53])


@st.composite
def grids(draw):
    ends = draw(st.sampled_from([ints, st.integers(-(2**70), 2**70), floats.filter(np.isfinite)]))
    low, high = sorted(draw(st.lists(ends, min_size=2, max_size=2, unique=True)))
    width = Fraction(high) - Fraction(low)
    origin, span = draw(st.sampled_from([(low, width), (high, -width), (0, max(low, high, key=abs))]))
    return Grid(low, high, origin, abs(span) if low < origin < high else span, draw(steps))


def place(x, grid):
    return (Fraction(min(max(x, grid.low), grid.high)) - Fraction(grid.origin)) / Fraction(grid.span)


def totals(data, *measures, groups=Groups(), unit=None, max_rows=None):  # noqa: B008 (frozen)
    catalog, scan = opened(data, unit)
    with catalog.execution() as execution:
        return [array.tolist() for array in execution.totals(Tally(scan, groups, measures, max_rows))]


@given(grids(), st.lists(ints, min_size=1) | st.lists(floats.filter(lambda x: x == x), min_size=1), st.data())
def test_no_term_passes_its_clamps(grid, values, data):
    masses = st.lists(st.integers(0, grid.steps) | st.just(grid.steps), min_size=len(values), max_size=len(values))
    mass = data.draw(st.just(grid.steps) | masses.map(np.array))
    with np.errstate(all="ignore"):
        first = Placer(grid).terms(np.array(values), mass, 1)
        assert ((-mass if grid.signed else 0) <= first).all() and (first <= mass).all()
        if not grid.signed:
            second = Placer(grid).terms(np.array(values), mass, 2)
            assert (np.maximum(0, 2 * first - mass) <= second).all() and (second <= first).all()


@given(grids().filter(lambda grid: isinstance(grid.low, int)), st.lists(ints, min_size=1))
def test_terms_of_integers_are_near_their_exact_values(grid, values):
    terms = Placer(grid).terms(np.array(values), grid.steps, 1).tolist()
    assert all(
        abs(term - place(x, grid) * grid.steps) <= 0.5 + grid.steps / 2**50
        for x, term in zip(values, terms, strict=True)
    )


@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from(["a", "b", "c", None]), st.none() | floats, st.booleans()),
        max_size=16,
    ),
    st.none() | st.integers(1, 3),
    st.booleans(),
    steps,
    st.integers(1, 3),
    st.randoms(),
)
def test_totals_match_the_oracle_in_any_order_and_chunking(rows, max_rows, by_key, steps, slice_rows, random):
    keys, grid = ["b", None, "a"], Grid(-2.0, 6.0, -2.0, 8.0, steps)
    groups = Groups((Column("key"),), (pa.array(keys),)) if by_key else Groups()
    measures = (WeightedCount(None, steps), WeightedCount(X, steps), PowerSum(X, grid, 1), PowerSum(X, grid, 2))
    schema = pa.schema({"who": pa.int64(), "key": pa.string(), "x": pa.float64(), "kept": pa.bool_()})

    def run(rows):
        table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
        catalog, scan = opened(
            pa.Table.from_batches(table.to_batches(random.randint(1, 5)), schema), max_rows and "who"
        )
        with catalog.execution() as execution:
            tally = Tally(Filter(scan, Column("kept")), groups, measures, max_rows)
            return [array.tolist() for array in execution.totals(tally)]

    inside = [
        (who, keys.index(key) if by_key else 0, x) for who, key, x, kept in rows if kept and not (by_key and key == "c")
    ]
    sizes = Counter(who for who, _, _ in inside)
    expected = [[0] * len(groups) for _ in measures]
    for who, group, x in inside:
        mass = min(steps, steps * max_rows // sizes[who]) if max_rows else steps
        expected[0][group] += mass
        if x is not None and x == x:
            for power in range(3):
                expected[1 + power][group] += mass * place(x, grid) ** power

    found = run(rows)
    assert found[:2] == expected[:2]
    for sums, exact in zip(found[2:], expected[2:], strict=True):
        assert all(abs(a - b) <= len(rows) * (1 + Fraction(steps, 2**50)) for a, b in zip(sums, exact, strict=True))
    with tiny_slices(slice_rows):
        assert run(random.sample(rows, len(rows))) == found


@pytest.mark.parametrize("unit", [None, "who"])
@pytest.mark.parametrize("factor", [1, 3, 2**53 // 999**2])
def test_large_integers_are_not_rounded(unit, factor):
    offsets, low = [0, 1, 7, 500, 998, 999], 2**62 + 1
    data = {"who": range(8), "x": [low + offset for offset in offsets] + [-(2**63), None]}
    up, down = (Grid(low, low + 999, origin, span, 999**2 * factor) for origin, span in [(low, 999), (low + 999, -999)])
    found = totals(data, PowerSum(X, up, 1), PowerSum(X, up, 2), PowerSum(X, down, 1), unit=unit, max_rows=unit and 1)
    assert found == [
        [sum(offsets) * 999 * factor],
        [sum(offset**2 for offset in offsets) * factor],
        [(7 * 999 - sum(offsets)) * 999 * factor],
    ]


@pytest.mark.parametrize("by", [(), (Column("key"),)])
def test_totals_pass_int64(by):
    data = {"x": np.full(5000, -1.0), "key": np.zeros(5000, int)}
    groups = Groups(by, (pa.array([0]),) * len(by))
    found = totals(data, WeightedCount(X, 2**53), PowerSum(X, Grid(-1.0, 1.0, 0.0, 1.0, 2**53), 1), groups=groups)
    assert found == [[5000 * 2**53], [-5000 * 2**53]]


def test_sums_are_emptied_before_they_overflow(monkeypatch):
    monkeypatch.setattr("pinqpy.engine.sums._ROOM", 2**40)
    sums = Sums(2)
    for _ in range(100):
        sums.add(np.array([0, 1] * 8), np.array([2**32 - 1, -5] * 8), 2**32)
    assert sums.totals().tolist() == [800 * (2**32 - 1), -4000]
    assert 0 < sums._low._cells.max() <= 2**40


def test_threads_totals_add_without_overflow():
    assert added([np.array([2**62, -(2**62)])] * 3).tolist() == [3 * 2**62, -3 * 2**62]


def test_booleans_and_dates_are_numbers():
    data = {"x": [True, None, True, False], "day": [date(1970, 1, 3), date(1969, 1, 1), None, date(1970, 1, 6)]}
    assert totals(data, PowerSum(X, Grid(0, 1, 0, 1, 1), 1), PowerSum(Column("day"), Grid(0, 9, 0, 9, 9), 1)) == [
        [2],
        [7],
    ]


def test_a_computed_nan_is_null_and_warns_of_nothing():
    value = call("subtract", X, X)
    assert totals(
        {"x": [inf, 1.0, nan]}, WeightedCount(value, 1), PowerSum(value, Grid(-1.0, 1.0, -1.0, 2.0, 10), 1)
    ) == [
        [1],
        [5],
    ]


@given(
    st.lists(st.none() | floats, min_size=1) | st.lists(ints | st.integers(0, 62).map(lambda k: 2**k + 1), min_size=1)
)
def test_octaves(values):
    expected = [0] * (4 * OCTAVES + 1)
    for x in values:
        if x is not None and x == x:
            k = next((k for k in range(1, 2 * OCTAVES) if abs(x) <= 2.0 ** (k - OCTAVES)), 2 * OCTAVES)
            expected[2 * OCTAVES + (k if x > 0 else -k if x < 0 else 0)] += 3
    assert totals({"x": values}, Octaves(X, 3)) == [expected]


@given(st.lists(st.integers(0, 40) | st.integers(0, 9 * 10**9), min_size=1), steps, st.integers(1, 30) | st.just(10**9))
def test_masses_are_the_exact_floor(counts, steps, max_rows):
    sizes = Sizes(np.array(counts))
    assert sizes.weights(steps, max_rows)[sizes.classes].tolist() == [
        steps * max_rows // max(n, max_rows) for n in counts
    ]
    limits = (0, 1, 20, 2**14, 10**9)
    assert sizes.people_above(limits).tolist() == [sum(n > limit for n in counts) for limit in limits]


def test_nobody_is_too_heavy_at_any_size():
    sizes = Sizes(np.array([10**13 + 7]))
    assert 0 < int(sizes.weights(2**53, 10**9)[sizes.classes[0]]) * (10**13 + 7) <= 2**53 * 10**9


def test_activity_counts_rows_in_the_groups_alone():
    catalog, scan = opened({"who": list("aaabbc"), "x": [1, 1, 2, 1, 3, 3]}, "who")
    with catalog.execution() as execution:
        assert execution.activity(Activity(scan, Groups((X,), (pa.array([1, 2]),)), (0, 1, 3))).tolist() == [2, 1, 0]
        assert execution.activity(Activity(scan, Groups(), (0, 1, 3))).tolist() == [3, 2, 0]


def test_people_are_never_tallied_without_a_bound():
    with pytest.raises(ValueError, match="max_rows"):
        totals({"who": [1]}, WeightedCount(None, 1), unit="who")


@pytest.mark.parametrize("steps", [3, 7, FIXED_POINT - 1])
def test_rounding_leaves_no_cell_of_a_variance_below_zero(steps):
    """Near the upper bound, a term can round up while its square rounds down."""
    placer, values = Placer(Grid(0.0, 1.0, 0.0, 1.0, steps)), 1 - np.linspace(0, 2, 200) / steps
    first, second = (placer.terms(values, steps, power) for power in (1, 2))
    assert (steps - 2 * first + second).min() == 0


@pytest.mark.parametrize("low", [-3, -(2**63), 2**63 - 9])
@pytest.mark.parametrize("steps", [7, 2**40, 2**53])
def test_measures_that_share_a_pass_have_the_totals_that_they_have_alone(low, steps):
    random = np.random.default_rng(0)
    x = pa.array(low + random.integers(9, size=900), mask=random.random(900) < 0.2)
    data, grid = pa.table({"k": random.integers(4, size=900), "x": x}), Grid(low + 1, low + 7, low + 1, 6, steps)
    measures = WeightedCount(None, steps), WeightedCount(X, steps), PowerSum(X, grid, 1), PowerSum(X, grid, 2)
    groups = Groups((Column("k"),), (pa.array([2, 0, 3]),))
    assert totals(data, *measures, groups=groups) == [totals(data, alone, groups=groups)[0] for alone in measures]
