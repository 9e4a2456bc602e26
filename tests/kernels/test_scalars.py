import numpy as np
from numba import njit
from numpy.testing import assert_allclose

from klplug.kernels import compute_exp_nonpositive


def test_exp_nonpositive_matches_numpy():
    exponents = -np.concatenate([np.geomspace(1e-18, 700, 3000), [0]])
    compute_exp = njit(lambda exponent: compute_exp_nonpositive(exponent))
    assert_allclose(list(map(compute_exp, exponents)), np.exp(exponents), rtol=2e-15)
    assert compute_exp(-1e9) == 0
