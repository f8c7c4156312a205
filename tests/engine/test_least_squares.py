"""The local least-squares solver, by its optimality conditions and beside SciPy's."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.optimize

from pdeopt import SolveFailed
from pdeopt.engine.least_squares import least_squares


@dataclass(frozen=True)
class Point:
    x: np.ndarray
    residuals: np.ndarray
    value: float
    jacobian: np.ndarray | None = None


class Problem:
    def __init__(self, residuals, jacobian, bounds):
        self.residuals, self.jacobian, self.bounds = residuals, jacobian, np.array(bounds, float)

    def fit(self, x):
        r = self.residuals(x)
        return Point(x, r, r @ r / 2)

    def linearised(self, fit):
        return replace(fit, jacobian=self.jacobian(fit.x))


@pytest.mark.parametrize("seed", range(10))
def test_a_linear_problem_with_bounds_of_any_size(seed):
    rng = np.random.default_rng(seed)
    size = 10.0 ** rng.uniform(-4, 4, 5)
    A, b = rng.standard_normal((12, 5)) / size, 3 * rng.standard_normal(12)
    found = least_squares(Problem(lambda x: A @ x - b, lambda x: A, np.c_[0 * size, size]), size / 2, 1e-12)
    exact = scipy.optimize.lsq_linear(A * size, b, (0, 1), "bvls", tol=1e-14)
    np.testing.assert_allclose(found.x / size, exact.x, atol=1e-7)
    assert (np.isin(found.x / size, [0, 1]) == (exact.active_mask != 0)).all()


def test_a_curved_valley_with_a_fixed_parameter_and_a_region_that_fails():
    def residuals(x):
        if x[1] < -0.2:
            raise SolveFailed
        return np.array([10 * (x[1] - x[0] ** 2), x[2] - x[0]])

    def jacobian(x):
        return np.array([[-20 * x[0], 10, 0], [-1, 0, 1]])

    found = least_squares(Problem(residuals, jacobian, [(-2, 2), (-2, 2), (1, 1)]), np.array([-1.2, 1, 1]), 1e-12)
    np.testing.assert_allclose(found.x, 1, atol=1e-8)
