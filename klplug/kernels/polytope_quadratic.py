"""Minimization of a convex quadratic over a `Polytope`, by a primal active-set method.

A weight is either fixed at a bound or free. Under a limit on gross exposure, 0 is a bound too, and the last row holds
the sign of each position. The Cholesky factor of the metric over the free weights is updated after each change.
"""

import math
from typing import NamedTuple

import numpy as np

from klplug.compiler.intrinsics import move_elements, view_array
from klplug.compiler.jit import kernel
from klplug.kernels.blas import factorize_cholesky
from klplug.kernels.interface import State
from klplug.kernels.limits import Polytope, get_polytope, has_polytope, project_onto_limits
from klplug.kernels.polytope_rows import Rows, add_row, build_rows, combine_rows, multiply_row
from klplug.kernels.quadratic import minimize_on_simplex
from klplug.kernels.vectors import add_scaled, compute_dot, fill_vector, scale_vector
from klplug.utils.typing import FloatArray, IntArray

_TOLERANCE = 1e-13
_PIVOT_TOLERANCE = 1e-11
_MAX_STALLED_STEPS = 30


class _ActiveSet(NamedTuple):
    """The working set. Constraint i < n is the bound of weight i, and constraint n + r is row r."""

    free_indices: IntArray
    """The indices of the free weights, in the order of `factor`."""
    factor: FloatArray
    is_free: IntArray
    sides: FloatArray
    """For each row, 1 if it is held at its upper bound, -1 at its lower bound, and otherwise 0."""
    signs: FloatArray
    """The coefficients of the gross exposure, or zeros if it has no limit."""


@kernel
def _get_bounds(polytope: Polytope, i: int, sign: float) -> tuple[float, float]:
    """Return the bounds of weight i, restricted to positions of `sign` unless it is 0."""
    lower, upper = polytope.lower[i], polytope.upper[i]
    return max(lower, 0.0) if sign > 0 else lower, min(upper, 0.0) if sign < 0 else upper


@kernel
def _solve_lower_triangular(factor: FloatArray, vector: FloatArray) -> None:
    for row in range(len(vector)):
        vector[row] = (vector[row] - compute_dot(view_array(vector, 0, (row,)), factor[row])) / factor[row, row]


@kernel
def _solve_transposed(factor: FloatArray, vector: FloatArray) -> None:
    for row in range(len(vector) - 1, -1, -1):
        vector[row] /= factor[row, row]
        add_scaled(view_array(vector, 0, (row,)), -vector[row], factor[row])


@kernel(inline=False)
def _free_weight(active_set: _ActiveSet, k: int, i: int, metric: FloatArray) -> bool:
    """Append weight i to the k free weights, and return whether the factor remains positive definite."""
    new_row = view_array(active_set.factor[k], 0, (k,))
    for j in range(k):
        new_row[j] = metric[i, active_set.free_indices[j]]
    _solve_lower_triangular(active_set.factor, new_row)
    pivot = metric[i, i] - compute_dot(new_row, new_row)
    active_set.factor[k, k], active_set.free_indices[k], active_set.is_free[i] = math.sqrt(pivot), i, 1
    return bool(pivot > 0)


@kernel(inline=False)
def _fix_weight(active_set: _ActiveSet, k: int, i: int, cosines: FloatArray, sines: FloatArray) -> None:
    """Remove weight i from the k free weights, and restore the triangular factor by Givens rotations."""
    factor, first_row = active_set.factor, 0
    while active_set.free_indices[first_row] != i:
        first_row += 1
    for row in range(first_row, k - 1):
        active_set.free_indices[row] = active_set.free_indices[row + 1]
        source, target = factor[row + 1], factor[row]
        move_elements(factor, (row + 1) * len(factor), row * len(factor), first_row)
        remainder = source[first_row]
        for j in range(first_row, row):
            target[j] = cosines[j] * remainder + sines[j] * source[j + 1]
            remainder = cosines[j] * source[j + 1] - sines[j] * remainder
        target[row] = norm = math.sqrt(remainder * remainder + source[row + 1] * source[row + 1])
        cosines[row], sines[row] = remainder / norm, source[row + 1] / norm
    active_set.is_free[i] = 0


@kernel(inline=False)
def _initialize_active_set(
    active_set: _ActiveSet, polytope: Polytope, rows: Rows, metric: FloatArray, weights: FloatArray
) -> int:
    """Hold each constraint that binds at `weights`. Return the free weight count, or -1 if `metric` is singular."""
    n, k = len(weights), 0
    for i in range(n):
        if weights[i] < 0:
            active_set.signs[i] = -abs(active_set.signs[i])
        lower, upper = _get_bounds(polytope, i, active_set.signs[i])
        active_set.is_free[i] = lower + _TOLERANCE < weights[i] < upper - _TOLERANCE
        if active_set.is_free[i]:
            active_set.free_indices[k] = i
            k += 1
        else:
            weights[i] = lower if weights[i] - lower < upper - weights[i] else upper
    for row in range(len(rows.lower)):
        value = multiply_row(rows, row, weights)
        is_at_lower = value < rows.lower[row] + _TOLERANCE
        active_set.sides[row] = 1.0 if value > rows.upper[row] - _TOLERANCE else -1.0 if is_at_lower else 0.0
    packed_factor = view_array(active_set.factor, 0, (k, k))
    for row in range(k):
        for column in range(row + 1):
            packed_factor[row, column] = metric[active_set.free_indices[row], active_set.free_indices[column]]
    if k and not factorize_cholesky(packed_factor):
        return -1
    for row in range(k - 1, 0, -1):
        move_elements(active_set.factor, row * k, row * n, row + 1)
    return k


@kernel(inline=False)
def _orthogonalize(active_set: _ActiveSet, k: int, vector: FloatArray, basis: FloatArray, rank: int) -> float:
    """Write L⁻¹·`vector`, minus its components along the first `rank` rows of `basis`, to row `rank`.

    The components are stored in the columns from n. Returns the squared norm before the subtraction.
    """
    result, components = view_array(basis[rank], 0, (k,)), view_array(basis[rank], len(vector), (rank,))
    for j in range(k):
        result[j] = vector[active_set.free_indices[j]]
    _solve_lower_triangular(active_set.factor, result)
    squared_norm = compute_dot(result, result)
    fill_vector(components, 0.0)
    for _ in range(2):  # one pass leaves an error relative to the original norm, which can be very large
        for j in range(rank):
            component = compute_dot(result, basis[j])
            add_scaled(result, -component, basis[j])
            components[j] += component
    return squared_norm


@kernel(inline=False)
def _compute_step(
    active_set: _ActiveSet,
    k: int,
    rows: Rows,
    gradient: FloatArray,
    basis: FloatArray,
    step: FloatArray,
    multipliers: FloatArray,
) -> None:
    """Write the step to the minimum over the working set, and the rows' multipliers there (0 for a dependent row)."""
    n, rank = len(step), 0
    for row in range(len(multipliers)):
        multipliers[row] = 0.0
        if active_set.sides[row] and rank < k:
            fill_vector(step, 0.0)
            add_row(step, 1.0, rows, row)
            squared_norm = _orthogonalize(active_set, k, step, basis, rank)
            residual = view_array(basis[rank], 0, (k,))
            basis[rank, n + rank] = norm = math.sqrt(compute_dot(residual, residual))
            if norm > _PIVOT_TOLERANCE * math.sqrt(squared_norm):
                scale_vector(residual, 1 / norm)
                multipliers[row] = 1.0  # marks the row as independent
                rank += 1
    _orthogonalize(active_set, k, gradient, basis, rank)
    fill_vector(step, 0.0)
    if rank < k:
        _solve_transposed(active_set.factor, view_array(basis[rank], 0, (k,)))
        for j in range(k):
            step[active_set.free_indices[j]] = -basis[rank, j]
    components = view_array(basis[rank], n, (rank,))
    for row in range(len(multipliers) - 1, -1, -1):
        if multipliers[row]:
            rank -= 1
            multipliers[row] = -components[rank] / basis[rank, n + rank]
            add_scaled(view_array(components, 0, (rank,)), multipliers[row], view_array(basis[rank], n, (rank,)))


@kernel(inline=False)
def _find_blocking_constraint(
    active_set: _ActiveSet, polytope: Polytope, rows: Rows, weights: FloatArray, step: FloatArray, min_rate: float
) -> tuple[float, int, float]:
    """Return the feasible fraction of `step`, the first constraint that it reaches or -1, and that bound or side."""
    n, fraction, constraint, target = len(weights), 1.0, -1, 0.0
    for i in range(n):
        if abs(step[i]) > min_rate:
            lower, upper = _get_bounds(polytope, i, active_set.signs[i])
            bound = upper if step[i] > 0 else lower
            ratio = max((bound - weights[i]) / step[i], 0.0)
            if ratio < fraction:
                fraction, constraint, target = ratio, i, bound
    for row in range(len(rows.lower)):
        rate = 0.0 if active_set.sides[row] else multiply_row(rows, row, step)
        if abs(rate) > min_rate:
            bound = rows.upper[row] if rate > 0 else rows.lower[row]
            ratio = max((bound - multiply_row(rows, row, weights)) / rate, 0.0)
            if ratio < fraction:
                fraction, constraint, target = ratio, n + row, math.copysign(1.0, rate)
    return fraction, constraint, target


@kernel(inline=False)
def _find_constraint_to_release(
    active_set: _ActiveSet,
    polytope: Polytope,
    rows: Rows,
    weights: FloatArray,
    reduced_gradient: FloatArray,
    multipliers: FloatArray,
    tolerance: float,
    takes_first: bool,
) -> tuple[float, int, float]:
    """Return the highest rate of descent above `tolerance`, its constraint or -1, and that position's new sign."""
    n, max_rate, constraint, new_sign = len(weights), tolerance, -1, 0.0
    gross_multiplier = multipliers[len(multipliers) - 1]  # without that row, every sign is 0
    for i in range(n):
        if not active_set.is_free[i]:
            old_sign, weight = active_set.signs[i], weights[i]
            for direction in (1.0, -1.0):
                sign = math.copysign(old_sign, weight if weight else direction)
                rate = -direction * (reduced_gradient[i] + gross_multiplier * (sign - old_sign))
                if rate > max_rate and (weight < polytope.upper[i] if direction > 0 else weight > polytope.lower[i]):
                    max_rate, constraint, new_sign = rate, i, sign
            if takes_first and constraint >= 0:
                return max_rate, constraint, new_sign
    for row in range(len(multipliers)):
        rate = -active_set.sides[row] * multipliers[row]
        if rate > max_rate and rows.lower[row] < rows.upper[row]:
            max_rate, constraint = rate, n + row
            if takes_first:
                break
    return max_rate, constraint, new_sign


@kernel(allocates=True, inline=False)
def minimize_on_polytope(polytope: Polytope, metric: FloatArray, linear_term: FloatArray, weights: FloatArray) -> bool:
    """Set `weights` to the point w of a polytope that minimizes `½·wᵀ·metric·w - linear_term·w`.

    Parameters
    ----------
    polytope
        The feasible set, from `get_polytope`.
    metric
        A positive definite matrix of shape (n, n), with both triangles filled.
    linear_term
        A vector of length n.
    weights
        The output. On entry it must be in `polytope`; each limit that binds at only one of the two points costs a step.

    Returns
    -------
    bool
        `False` if a value is not finite, a factorization of `metric` fails or the iteration limit is reached; `weights`
        is then undefined.
    """
    n, rows = len(weights), build_rows(polytope, len(weights), 1)
    row_count, gradient, step, buffer = len(rows.lower), np.empty(n), np.empty(n), np.empty(n)
    multipliers, basis = np.empty(row_count), np.empty((min(row_count, n) + 1, n + row_count))
    signs = rows.values[len(rows.values) - n :] if polytope.max_gross_exposure < math.inf else np.zeros(n)
    active_set = _ActiveSet(np.empty(n, np.int64), np.empty((n, n)), np.empty(n, np.int64), np.empty(row_count), signs)
    k, tolerance = _initialize_active_set(active_set, polytope, rows, metric, weights), 0.0
    for i in range(n):
        gradient[i] = -linear_term[i]
        tolerance = max(tolerance, _TOLERANCE * metric[i, i])
    for i in range(n):
        if weights[i]:
            add_scaled(gradient, weights[i], metric[i])
    if k < 0 or not compute_dot(gradient, gradient) < math.inf:
        return False

    stall_count, released, released_rate, released_target = 0, -1, 0.0, 0.0
    for _ in range(1000 + 100 * (n + row_count)):
        _compute_step(active_set, k, rows, gradient, basis, step, multipliers)
        step_norm = math.sqrt(compute_dot(step, step))
        fraction, constraint, target = _find_blocking_constraint(
            active_set, polytope, rows, weights, step, _TOLERANCE * step_norm + 1e-15
        )
        stall_count = 0 if fraction * step_norm > _TOLERANCE else stall_count + 1
        if constraint == released >= 0 and target == released_target:  # rounding gave its multiplier the wrong sign
            tolerance = 2 * released_rate
        if fraction * step_norm:
            add_scaled(weights, fraction, step)
            for j in range(k):
                i = active_set.free_indices[j]
                add_scaled(gradient, fraction * step[i], metric[i])
        released = -1
        if constraint >= n:
            active_set.sides[constraint - n] = target
        elif constraint >= 0:
            weights[constraint] = target
            _fix_weight(active_set, k, constraint, step, buffer)
            k -= 1
        else:
            combine_rows(rows, multipliers, buffer)
            add_scaled(buffer, 1.0, gradient)
            # Bland's rule prevents cycling at a degenerate vertex.
            released_rate, released, sign = _find_constraint_to_release(
                active_set, polytope, rows, weights, buffer, multipliers, tolerance, stall_count > _MAX_STALLED_STEPS
            )
            if released < 0:
                for i in range(n):
                    weights[i] = min(max(weights[i], polytope.lower[i]), polytope.upper[i])
                return True
            if released >= n:
                released_target, active_set.sides[released - n] = active_set.sides[released - n], 0.0
            elif _free_weight(active_set, k, released, metric):
                released_target, signs[released] = weights[released], sign
                k += 1
            else:
                break
    return False


@kernel
def minimize_within_limits(state: State, metric: FloatArray, linear_term: FloatArray) -> bool:
    """Set `state.weights` to the portfolio w within the run's limits that minimizes `½·wᵀ·metric·w - linear_term·w`.

    Parameters
    ----------
    state
        The learner's state, whose weights are the warm start. Unless `has_polytope`, w ranges over the simplex.
    metric
        A positive definite matrix of shape (n, n), with both triangles filled.
    linear_term
        A vector of length n.

    Returns
    -------
    bool
        Whether the solver succeeded. If not, the weights are undefined.
    """
    if not has_polytope(state):
        return minimize_on_simplex(metric, linear_term, state.weights)
    project_onto_limits(state, state.weights)
    return minimize_on_polytope(get_polytope(state), metric, linear_term, state.weights)
