import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

from klplug.kernels import minimize_on_simplex


@njit
def minimize_quadratic(metric, linear_term, weights):
    return minimize_on_simplex(metric, linear_term, weights)


@pytest.mark.parametrize("seed", range(30))
def test_minimum_satisfies_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 40)
    factor = rng.normal(size=(n, n))
    metric = factor @ factor.T + 1e-3 * np.eye(n)
    linear_term = rng.normal(size=n) * 10.0 ** rng.integers(-2, 4)
    for weights in (np.zeros(n), np.full(n, 1 / n), np.eye(n)[0]):
        assert minimize_quadratic(metric, linear_term, weights)
        gradient = metric @ weights - linear_term
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1, abs=1e-12)
        assert_allclose(gradient[weights > 0], gradient.min(), atol=1e-9)
