"""The fit by residuals is least squares, and its variances are those of the full covariance."""

from functools import reduce

import numpy as np
import pytest

from pinqpy.estimate.marginals import Fit

SIZES = [2, 1, 4, 3]


def summing(axes):
    return reduce(np.kron, [np.eye(size) if axis in axes else np.ones((1, size)) for axis, size in enumerate(SIZES)])


@pytest.mark.parametrize("axes", [(), (2,), (0, 1, 2), (2, 3), (0, 3)])
def test_the_fit_is_that_of_dense_least_squares(axes):
    random, fit = np.random.default_rng(0), Fit(SIZES)
    precisions = {(): 0.3, (0, 1, 2): 2.0, (2, 3): 0.5, (0, 3): 1.0, (3,): 4.0}
    noisy = {table: random.normal(size=[SIZES[axis] for axis in table]) for table in precisions}
    for table, precision in precisions.items():
        fit.add(table, precision, noisy[table])
    solver = summing(axes) @ np.linalg.pinv(np.vstack([summing(t) * p**0.5 for t, p in precisions.items()]), 1e-9)
    expected = solver @ np.concatenate([noisy[t].ravel() * p**0.5 for t, p in precisions.items()])
    assert fit.table(axes).ravel() == pytest.approx(expected)
    assert np.linalg.norm(solver, axis=1) == pytest.approx(fit.std(axes))
    if 3 in axes:
        assert np.linalg.norm(np.array([-2, 5, 0]) @ solver[:3]) == pytest.approx(fit.std(axes, (-2, 5, 0)))
