"""The criteria are what their names say, and one unit of mass raises each by 0 to its slope."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import entropy

from pinqpy.integers import narrow
from pinqpy.mechanisms.trees.criteria import CRITERIA
from pinqpy.plan.limits import MAX_ROWS
from pinqpy.plan.totals import FIXED_POINT

TEXTBOOK = {
    "max": lambda n: n.sum() - n.max(),
    "gini": lambda n: n.sum() * (1 - ((n / n.sum()) ** 2).sum()),
    "entropy": lambda n: n.sum() * entropy(n, base=2),
}
sizes = st.integers(0, 5) | st.integers(0, 80).flatmap(lambda bits: st.integers(0, 2**bits))


def impurity(name, masses, steps=1):
    column = np.array([[mass] for mass in masses], object)
    return int(CRITERIA[name].impurity(narrow(column) if sum(masses) < 2**62 else column, steps)[0])


def test_every_criterion_of_a_query_has_its_sensitivity():
    stated = {name: CRITERIA[name].slope / CRITERIA[name].parts for name in CRITERIA}
    assert stated == pytest.approx({"max": 1, "gini": 2, "entropy": np.log2(MAX_ROWS + 1) + 1 / np.log(2)})


@pytest.mark.parametrize("name", CRITERIA)
@given(masses=st.lists(sizes, min_size=2, max_size=4), added=sizes, steps=st.sampled_from([1, FIXED_POINT]))
@example(masses=[0, 2**70], added=1, steps=1)
@example(masses=[0, MAX_ROWS - 1], added=3, steps=1)
def test_added_mass_raises_the_impurity_by_at_most_its_slope(name, masses, added, steps):
    rise = impurity(name, [masses[0] + added, *masses[1:]], steps) - impurity(name, masses, steps)
    assert 0 <= rise <= added * CRITERIA[name].slope


@pytest.mark.parametrize("name", CRITERIA)
def test_the_slope_is_reached(name):
    assert impurity(name, [1, MAX_ROWS]) - impurity(name, [0, MAX_ROWS]) == CRITERIA[name].slope


@pytest.mark.parametrize("name", CRITERIA)
@given(rows=st.lists(st.integers(0, 9) | st.integers(0, 10**8), min_size=2, max_size=5).filter(any))
def test_the_impurity_is_the_textbooks(name, rows):
    for steps in 1, FIXED_POINT:
        ours = impurity(name, [n * steps for n in rows], steps) / CRITERIA[name].parts / steps
        assert ours == pytest.approx(TEXTBOOK[name](np.array(rows, float)), abs=0.01 + 2e-5 * sum(rows))
