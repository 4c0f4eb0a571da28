"""A person's Euclidean length is never too small, or their rows would weigh too much."""

from math import isqrt

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from pinqpy.engine.lengths import rounded_up

counts = st.integers(1, 40).flatmap(lambda bits: st.integers(1, 2**bits))


@given(st.lists(counts, min_size=1, max_size=9))
@example([3_037_000_500])
@example([2**32, 1])
@example([2**30, 1])
@example([2**26 - 1, 1])
@example([3, 4])
def test_a_length_is_rounded_up_however_many_rows_a_join_gives_a_person(rows):
    exact = isqrt(sum(count**2 for count in rows) - 1) + 1
    nobody, length = rounded_up(2, [(np.ones(len(rows), np.int64), np.array(rows))])
    assert nobody == 0
    assert exact <= length <= exact + (exact >> 25) * (exact >= 2**26)
