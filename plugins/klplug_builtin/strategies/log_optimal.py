"""A solver for the log-optimal constant rebalanced portfolio over given periods."""

import math

import numpy as np

from klplug.kernels import (
    FloatArray,
    Polytope,
    add_outer_products,
    add_scaled,
    compute_dot,
    copy_vector,
    fill_vector,
    kernel,
    minimize_on_polytope,
    minimize_on_simplex,
    mirror_lower_triangle,
    subtract_strict,
)

WARM_START_SCALE = 1e4
"""The mean returns times this factor project to a sparse portfolio, from which the solver's steps are cheap."""
_DAMPING = 1e-6
_MAX_ITERATIONS = 200


@kernel
def _compute_log_growth(relatives: FloatArray, tradable_mask: FloatArray, weights: FloatArray) -> float:
    result = 0.0
    for t in range(len(relatives)):
        result += math.log(
            compute_dot(relatives[t], weights) / (compute_dot(tradable_mask[t], weights) if len(tradable_mask) else 1.0)
        )
    return result


@kernel
def _compute_gradients(
    relatives: FloatArray,
    tradable_mask: FloatArray,
    weights: FloatArray,
    period_gradients: FloatArray,
    gradient: FloatArray,
) -> None:
    """Write each period's gradient, shifted to be orthogonal to `weights`, and their sum `gradient`."""
    fill_vector(gradient, 0.0)
    for t in range(len(relatives)):
        row, inverse_growth = period_gradients[t], 1 / compute_dot(relatives[t], weights)
        for i in range(len(row)):
            row[i] = relatives[t, i] * inverse_growth - (0.0 if len(tradable_mask) else 1.0)
        if len(tradable_mask):
            add_scaled(row, -1 / compute_dot(tradable_mask[t], weights), tradable_mask[t])
        add_scaled(gradient, 1.0, row)


@kernel(allocates=True)
def maximize_log_growth(relatives: FloatArray, tradable_mask: FloatArray, weights: FloatArray) -> None:
    """Write the constant rebalanced portfolio with the highest log growth over `relatives` to `weights`.

    Damped Newton steps start from the uniform portfolio, so identical assets get equal weights.

    `tradable_mask` has no rows if every asset is always tradable. Otherwise its elements are 1 or 0, `relatives` is 0
    wherever it is 0, the weights are renormalized over the tradable assets, and the optimum is a local one.
    """
    fill_vector(weights, 1 / len(weights))
    ascend_log_growth(relatives, tradable_mask, weights, np.zeros(len(weights)), None)


@kernel(allocates=True, inline=False)
def ascend_log_growth(
    relatives: FloatArray,
    tradable_mask: FloatArray,
    weights: FloatArray,
    newton_weights: FloatArray,
    polytope: Polytope | None,
) -> None:
    """Take the Newton steps of `maximize_log_growth` from `weights`, over `polytope` or, if it is None, the simplex.

    `newton_weights` is the first step's warm start, and is overwritten. Both vectors must be in `polytope`.
    """
    period_count, n = relatives.shape
    period_gradients, curvature = np.empty((period_count, n)), np.empty((n, n))
    gradient, linear_term, trial_weights = np.empty(n), np.empty(n), np.empty(n)
    log_growth = _compute_log_growth(relatives, tradable_mask, weights)
    for _ in range(_MAX_ITERATIONS):
        _compute_gradients(relatives, tradable_mask, weights, period_gradients, gradient)
        add_outer_products(curvature, 0.0, 1.0, period_gradients)
        mean_curvature = 0.0
        for i in range(n):
            mean_curvature += curvature[i, i] / n
        if not mean_curvature > 1e-24 * period_count:
            return
        # Adding a constant to each element keeps the minimizer on the simplex, and removes the null space `weights`.
        for i in range(n):
            for j in range(i + 1):
                curvature[i, j] += mean_curvature * (1 + _DAMPING if i == j else 1.0)
            linear_term[i] = gradient[i] + mean_curvature * _DAMPING * weights[i]
        mirror_lower_triangle(curvature)
        if polytope is None:  # Numba compiles only the branch for the argument's type
            is_solved = minimize_on_simplex(curvature, linear_term, newton_weights)
        else:
            is_solved = minimize_on_polytope(polytope, curvature, linear_term, newton_weights)
        if not is_solved:
            return

        predicted_gain, step_size = 0.0, 1.0
        for i in range(n):
            predicted_gain += gradient[i] * subtract_strict(newton_weights[i], weights[i])
        while True:  # backtracking line search with the Armijo condition
            for i in range(n):
                trial_weights[i] = newton_weights[i] + (1 - step_size) * subtract_strict(weights[i], newton_weights[i])
            trial_log_growth = _compute_log_growth(relatives, tradable_mask, trial_weights)
            if trial_log_growth >= log_growth + 0.1 * step_size * predicted_gain - 1e-15 * (
                period_count + abs(log_growth)
            ):
                break
            step_size /= 2
            if step_size < 1e-9:
                return
        copy_vector(trial_weights, weights)
        log_growth = trial_log_growth
        if predicted_gain < 1e-15:
            return
