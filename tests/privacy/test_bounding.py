"""The search for max_rows is charged as a choice whose scores all move one way, by 1 at most."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.mechanisms import bounding
from pinqpy.privacy.cost import Cost

SIZE = st.integers(1, 12)


@given(st.lists(SIZE, max_size=40), SIZE, st.integers(0, 5), st.sampled_from([1, 3, 50]))
def test_a_new_person_lowers_each_score_by_at_most_1_and_leaves_the_prior(sizes, newcomer, tolerated, leeway):
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounding, "choose", lambda *call: calls.append(call) or 0)
        for people in sizes, [*sizes, newcomer]:
            above = (np.array(people)[:, None] > bounding.SIZES).sum(axis=0)
            bounding.choose_max_rows(Cost(0.1), above, tolerated, leeway)
    (_, before, sensitivity, prior), (_, after, _, same_prior) = calls
    assert set(before - after) <= {0, sensitivity}
    assert prior == same_prior
