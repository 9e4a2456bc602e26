import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

import oracles
from klplug.kernels import project_onto_simplex


@njit
def project_point(point):
    project_onto_simplex(point)
    return point


@pytest.mark.parametrize("scale", [1e-9, 0.05, 1, 1e3])
@pytest.mark.parametrize("offset", [0, 0.2, -7, 1e6, -1e12])
def test_projection_is_accurate_at_any_offset(scale, offset):
    rng = np.random.default_rng(0)
    for n in (1, 2, 3, 5, 8, 36, 501):
        for point in (rng.normal(size=n), rng.integers(0, 3, n), rng.dirichlet(np.ones(n))):
            shifted_point = scale * point + float(offset)
            expected = oracles.project_onto_simplex(shifted_point - shifted_point.max())
            assert_allclose(project_point(shifted_point), expected, atol=1e-14)
            assert shifted_point.sum() == pytest.approx(1, abs=1e-12)
