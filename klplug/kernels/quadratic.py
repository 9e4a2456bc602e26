"""Minimization of a convex quadratic over the simplex, which is projection in an arbitrary metric."""

import numpy as np

from klplug.compiler.intrinsics import view_array
from klplug.compiler.jit import kernel
from klplug.kernels.blas import factorize_cholesky, solve_cholesky
from klplug.kernels.scalars import subtract_strict
from klplug.kernels.vectors import add_scaled, fill_vector, find_max, normalize_weights, sum_vector
from klplug.utils.typing import BoolArray, FloatArray

_TOLERANCE = 1e-13
_MAX_STALLED_BLOCK_PIVOTS = 5


@kernel(allocates=True, inline=False)
def _minimize_on_support(
    support: BoolArray, metric: FloatArray, linear_term: FloatArray, weights: FloatArray, multipliers: FloatArray
) -> bool:
    """Minimize with zero weights outside `support` and no sign constraint, and fill the KKT `multipliers`."""
    n, k = len(weights), 0
    indices = np.empty(n, np.uint64)
    for i in range(n):
        indices[k] = i
        k += support[i]
    buffer = np.empty(k * (k + 2))
    system, right_sides = view_array(buffer, 0, (k, k)), view_array(buffer, k * k, (2, k))
    for row in range(k):
        right_sides[0, row] = subtract_strict(linear_term[indices[row]], linear_term[indices[0]])
        right_sides[1, row] = 1.0
        for column in range(row + 1):
            system[row, column] = metric[indices[row], indices[column]]
    if not factorize_cholesky(system):
        return False
    solve_cholesky(system, right_sides)
    sum_multiplier = (1 - sum_vector(right_sides[0])) / sum_vector(right_sides[1])
    fill_vector(weights, 0.0)
    for i in range(n):
        multipliers[i] = subtract_strict(linear_term[indices[0]], linear_term[i]) - sum_multiplier
    for row in range(k):
        weights[indices[row]] = weight = right_sides[0, row] + sum_multiplier * right_sides[1, row] if k > 1 else 1.0
        add_scaled(multipliers, weight, metric[indices[row]])
    return len(buffer) > 0  # always true; keeps `buffer` alive while its views are in use


@kernel(allocates=True, inline=False)
def minimize_on_simplex(metric: FloatArray, linear_term: FloatArray, weights: FloatArray) -> bool:
    """Set `weights` to the portfolio w that minimizes `½·wᵀ·metric·w - linear_term·w`.

    The method is block principal pivoting. If it stalls, Murty's single-pivot rule ensures termination.

    Parameters
    ----------
    metric
        A positive definite matrix of shape (n, n), with both triangles filled.
    linear_term
        A vector of length n.
    weights
        The output. Its support on entry is the initial guess, so a warm start usually needs one solve.

    Returns
    -------
    bool
        `False` if a factorization of `metric` fails or the iteration limit is reached; `weights` is then undefined.
    """
    n = len(weights)
    support, is_violated, multipliers = np.empty(n, np.bool_), np.empty(n, np.bool_), np.empty(n)
    max_diagonal, max_term = 0.0, find_max(linear_term)
    for i in range(n):
        max_diagonal = max(max_diagonal, metric[i, i])
    # An asset with a lower linear term has zero weight at the optimum, and would only reduce accuracy.
    min_viable_term, has_warm_start = max_term - 2 * max_diagonal, False
    for i in range(n):
        support[i] = weights[i] > 0 and linear_term[i] >= min_viable_term
        has_warm_start |= support[i]
    if not has_warm_start:
        for i in range(n):
            support[i] = linear_term[i] == max_term

    min_violation_count, remaining_block_pivots = n + 1, 0
    for _ in range(100 + 50 * n):
        if not _minimize_on_support(support, metric, linear_term, weights, multipliers):
            return False
        violation_count = last_violation = 0
        for i in range(n):
            is_violated[i] = weights[i] < -_TOLERANCE if support[i] else multipliers[i] < -_TOLERANCE * max_diagonal
            if is_violated[i]:
                violation_count, last_violation = violation_count + 1, i
        if violation_count == 0:
            for i in range(n):
                weights[i] = max(weights[i], 0.0)
            normalize_weights(weights)
            return True
        if violation_count < min_violation_count:
            min_violation_count, remaining_block_pivots = violation_count, _MAX_STALLED_BLOCK_PIVOTS
        else:
            remaining_block_pivots -= 1
        for i in range(n):
            support[i] ^= is_violated[i] and (remaining_block_pivots > 0 or i == last_violation)
    return False


@kernel
def mirror_lower_triangle(matrix: FloatArray) -> None:
    """Make a matrix symmetric by copying its lower triangle to its upper triangle.

    Parameters
    ----------
    matrix
        A square matrix, modified in place.
    """
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@kernel
def minimize_separable(variances: FloatArray, linear_term: FloatArray, weights: FloatArray) -> None:
    """Solve the problem of `minimize_on_simplex` for the diagonal metric `diag(1 / variances)`.

    Parameters
    ----------
    variances
        A positive vector of length n.
    linear_term
        A vector of length n.
    weights
        The output: `variances * max(linear_term - threshold, 0)`, with the threshold that makes it sum to 1.
    """
    max_term = find_max(linear_term)
    threshold = 0.0
    for i in range(len(linear_term)):
        if linear_term[i] == max_term:
            threshold = -1 / variances[i]
    for _ in range(len(linear_term) + 1):
        weighted_sum = variance_sum = 0.0
        for i in range(len(linear_term)):
            shifted_term = subtract_strict(linear_term[i], max_term)
            weighted_sum += variances[i] * shifted_term if shifted_term > threshold else 0.0
            variance_sum += variances[i] if shifted_term > threshold else 0.0
        if not (weighted_sum - 1) / variance_sum > threshold:
            break
        threshold = (weighted_sum - 1) / variance_sum
    for i in range(len(linear_term)):
        weights[i] = variances[i] * max(subtract_strict(subtract_strict(linear_term[i], max_term), threshold), 0.0)
    normalize_weights(weights)
