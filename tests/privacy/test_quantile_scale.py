import sys

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pinqpy.mechanisms.quantiles.scale import LENGTH_BITS, Scale

FLOATS = st.floats(allow_nan=False, allow_infinity=False)
INTS = st.integers(-(2**63), 2**63 - 1)


def check(scale, values):
    cells = scale.cells(np.sort(values))
    assert (np.diff(cells) >= 0).all()
    assert cells[0] == 0
    assert cells[-1] == scale.size - 1 < 2**39
    starts, stops = scale.starts(cells), scale.starts(cells + 1)
    assert starts[0] == 0
    assert (starts < stops).all()
    assert stops[-1] == scale.length < 2**LENGTH_BITS
    assert (scale.cells_at(starts) == cells).all()
    assert (scale.cells_at(stops - 1) == cells).all()
    (lows, highs), clamped = scale.edges(cells), np.sort(values).clip(scale.low, scale.high).astype(float)
    for inside in clamped, scale.values(cells):
        assert inside == pytest.approx(inside.clip(lows, highs), rel=1e-12, abs=0)
    assert float(scale.low) <= lows.min() <= highs.max() <= float(scale.high)


@given(FLOATS, FLOATS, st.lists(FLOATS))
def test_any_scale_of_floats_keeps_order_and_finds_its_cells_again(a, b, values):
    assume(a != b)
    check(Scale(min(a, b), max(a, b), False), np.array([-np.inf, np.inf, -0.0, a / 2 + b / 2, *values]))


@given(INTS, INTS, st.lists(INTS))
def test_any_whole_scale_keeps_order_and_finds_its_cells_again(a, b, values):
    assume(a != b)
    check(Scale(min(a, b), max(a, b), True), np.array([-(2**63), 2**63 - 1, 0, (a + b) // 2, *values]))


def test_the_widest_scales():
    check(Scale(-sys.float_info.max, sys.float_info.max, False), np.array([-np.inf, 0, 1, np.inf]))
    check(Scale(-(2**63), 2**63 - 1, True), np.array([-(2**63), 0, 2**32 - 1, 2**32, 2**33 + 1, 2**63 - 1]))


@pytest.mark.parametrize("bounds", [(-100.0, 1e5), (-1e9, 1e9), (-7.5, 99999.99)])
def test_short_decimals_come_back_exactly(bounds):
    scale, values = Scale(*bounds, False), np.array([-7.5, -0.1, 0, 0.001, 0.3, 19.99, 40, 12345.67, 99999.99])
    assert scale.values(scale.cells(values)).tolist() == values.tolist()
