"""The mean step, projected onto the simplex in the metric Σ⁻¹.

The kernels minimize ½·wᵀΣ⁻¹w − (Σ⁻¹μ + τx)·w over the simplex, so the unprojected mean, whose entries can be very
large, is never formed.
"""

import numpy as np

from klplug.kernels import (
    FloatArray,
    State,
    compute_dot,
    copy_vector,
    factorize_cholesky,
    invert_cholesky,
    kernel,
    minimize_on_simplex,
    minimize_separable,
    mirror_lower_triangle,
    subtract_strict,
)
from klplug_builtin.kl.update_steps import VARIANCES


@kernel
def _get_extreme_relative(x: FloatArray, tau: float) -> float:
    """Return max(x) if `tau` > 0, otherwise min(x).

    Subtracting it from `x` keeps the linear term small for every asset whose optimal weight is positive.
    """
    extreme = x[0]
    for i in range(len(x)):
        extreme = max(extreme, x[i]) if tau > 0 else min(extreme, x[i])
    return float(extreme)


@kernel
def build_diagonal_problem(state: State, x: FloatArray, tau: float, linear_term: FloatArray) -> None:
    """Write the linear term under a diagonal Σ."""
    variances, anchor = state.vectors[VARIANCES], _get_extreme_relative(x, tau)
    for i in range(len(x)):
        linear_term[i] = state.weights[i] / variances[i] + tau * subtract_strict(x[i], anchor)


@kernel
def project_diagonal_step(state: State, x: FloatArray, tau: float) -> bool:
    """Replace the mean by its projected step under a diagonal Σ, and return True."""
    build_diagonal_problem(state, x, tau, state.scratch[0])
    minimize_separable(state.vectors[VARIANCES], state.scratch[0], state.weights)
    return True


@kernel
def build_full_problem(state: State, x: FloatArray, tau: float, precision: FloatArray, linear_term: FloatArray) -> bool:
    """Write Σ⁻¹ and the linear term under a full Σ; return False if Σ is not positive definite."""
    n, anchor = len(x), _get_extreme_relative(x, tau)
    for i in range(n):
        copy_vector(state.matrix[i], precision[i])
        precision[i, i] = state.vectors[VARIANCES, i]
    if not factorize_cholesky(precision):
        return False
    invert_cholesky(precision)
    mirror_lower_triangle(precision)
    for i in range(n):
        linear_term[i] = compute_dot(precision[i], state.weights) + tau * subtract_strict(x[i], anchor)
    return True


@kernel(allocates=True)
def project_full_step(state: State, x: FloatArray, tau: float) -> bool:
    """Replace the mean by its projected step under a full Σ; return False if the factorization or the solver fails."""
    precision, linear_term = np.empty((len(x), len(x))), np.empty(len(x))
    if not build_full_problem(state, x, tau, precision, linear_term):
        return False
    return minimize_on_simplex(precision, linear_term, state.weights)
