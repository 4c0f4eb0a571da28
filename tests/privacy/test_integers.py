import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.integers import add, multiply, narrow

NUMBERS = st.builds(lambda edge, off: edge + off, st.sampled_from([0, 2**31, 2**62, 2**63, 10**30]), st.integers(-2, 2))
SIGNED = NUMBERS | NUMBERS.map(lambda n: -n)


def ints(values):
    return np.array(values, dtype=np.int64 if all(-(2**63) <= v < 2**63 for v in values) else object)


@given(st.lists(st.tuples(SIGNED, SIGNED), max_size=3), SIGNED)
def test_sums_and_products_never_wrap(pairs, scalar):
    a, b = ints([a for a, _ in pairs]), ints([b for _, b in pairs])
    assert add(a, b).tolist() == [a + b for a, b in pairs]
    assert multiply(a, b).tolist() == [a * b for a, b in pairs]
    assert add(a, scalar).tolist() == [a + scalar for a, _ in pairs]
    assert multiply(a, scalar).tolist() == [a * scalar for a, _ in pairs]


@given(SIGNED, SIGNED)
def test_the_dtype_of_a_sum_follows_from_the_sum_alone(a, b):
    assert add(ints([a]), ints([b])).dtype == narrow(np.array([a + b], dtype=object)).dtype


@pytest.mark.parametrize("value", [1, 2**62])
def test_a_sum_with_no_axes_is_still_an_array(value):
    total = add(np.array(value), np.array(value))
    assert (total.shape, total.item()) == ((), 2 * value)
