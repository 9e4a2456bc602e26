"""Bregman projection onto a `Polytope` for a separable function R, by Newton's method on the rows' multipliers.

For multipliers y, the weights are ∇R*(θ − Aᵀy), clipped to their bounds. Each step is subtracted from θ itself, so the
rows hold to rounding error even if θ and y are very large.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from klplug.compiler.conventions import Convention
from klplug.compiler.intrinsics import as_read_only, max_fastmath, view_array
from klplug.compiler.jit import kernel
from klplug.kernels.conventions import call_vector_map
from klplug.kernels.limits import LIMIT_TOLERANCE, Polytope
from klplug.kernels.polytope_rows import Rows, build_rows, combine_rows, multiply_row
from klplug.kernels.scalars import subtract_strict
from klplug.kernels.signatures import INPUT_VECTOR, VECTOR
from klplug.kernels.vectors import add_scaled, compute_dot, copy_vector, fill_vector, scale_vector
from klplug.utils.typing import FloatArray

DUAL_MAP = Convention(types.none(types.int64, INPUT_VECTOR, INPUT_VECTOR, VECTOR, VECTOR))
"""The convention of `dual_map(context, theta, parameters, weights, slopes)`, which writes ∇R*(θ) and its slopes."""
_call_dual_map = DUAL_MAP.make_caller()

_TOLERANCE = 5e-14
_PIVOT_TOLERANCE = 1e-12
_HUGE = 1e300  # replaces an infinite bound, so that a learner's state stays finite
_MAX_GROWTH = 16.0
_LOWER, _MIDDLE, _UPPER, _THETA_OFFSET = range(4)  # rows of `bounds`; the middle is the feasible weight nearest to 0


class SeparableFunction(NamedTuple):
    """A sum R of strictly convex functions of one weight each.

    Attributes
    ----------
    gradient
        The `VECTOR_MAP` address of ∇R.
    dual_map
        The `DUAL_MAP` address of ∇R*. If it is 0, R is ½·Σ wᵢ²/parametersᵢ, and `gradient` is not used.
    context
        The first argument of `dual_map`.
    parameters
        The parameters of both kernels, read-only.
    min_weight
        The lower end of the domain of R: 0, or -∞ if it includes short positions.
    """

    gradient: int
    dual_map: int
    context: int
    parameters: FloatArray
    min_weight: float


class _Iterate(NamedTuple):
    """Arrays with an element for each part of each weight, as in `build_rows`."""

    theta: FloatArray
    clipped_theta: FloatArray
    weights: FloatArray
    slopes: FloatArray
    lower: FloatArray
    upper: FloatArray
    theta_lower: FloatArray
    theta_upper: FloatArray


@kernel(inline=False)
def _refresh_bounds(polytope: Polytope, function: SeparableFunction, bounds: FloatArray) -> bool:
    """Write the bounds of the weights and, if they have changed, ∇R at each. Return whether they are consistent."""
    n, max_weight, change_count, conflict_count = bounds.shape[1], 1.0, 0, 0
    for i in range(n):
        max_weight -= min(max(polytope.lower[i], function.min_weight), 0.0)
    for i in range(n):
        lower, upper = max(polytope.lower[i], function.min_weight, -_HUGE), min(polytope.upper[i], max_weight, _HUGE)
        change_count += (bounds[_LOWER, i] != lower) | (bounds[_UPPER, i] != upper)
        conflict_count += lower > upper
        bounds[_LOWER, i], bounds[_MIDDLE, i], bounds[_UPPER, i] = lower, min(max(lower, 0.0), upper), upper
    for row in range(_THETA_OFFSET if change_count else 0):
        theta = bounds[_THETA_OFFSET + row]
        if function.dual_map:
            call_vector_map(function.gradient, (bounds[row], function.parameters, theta))
        else:
            for i in range(n):
                theta[i] = bounds[row, i] / function.parameters[i]
        for i in range(n):
            theta[i] = min(max(theta[i], -_HUGE), _HUGE)
    return conflict_count == 0


@kernel(inline=False)
def _evaluate_weights(function: SeparableFunction, iterate: _Iterate, n: int, t: float, direction: FloatArray) -> None:
    """Set the weights and their slopes at θ − t·`direction`."""
    clipped, weights, slopes = iterate.clipped_theta, iterate.weights, iterate.slopes
    for i in range(len(weights)):
        clipped[i] = min(max(iterate.theta[i] - t * direction[i], iterate.theta_lower[i]), iterate.theta_upper[i])
    for offset in range(0, len(weights), n):
        part_theta, part_weights = view_array(clipped, offset, (n,)), view_array(weights, offset, (n,))
        part_slopes = view_array(slopes, offset, (n,))
        if function.dual_map:
            arguments = function.context, part_theta, function.parameters, part_weights, part_slopes
            _call_dual_map(function.dual_map, arguments)
        else:
            for i in range(n):
                part_weights[i], part_slopes[i] = function.parameters[i] * part_theta[i], function.parameters[i]
    for i in range(len(weights)):
        is_low, is_high = clipped[i] <= iterate.theta_lower[i], clipped[i] >= iterate.theta_upper[i]
        lower, upper, weight, slope = iterate.lower[i], iterate.upper[i], weights[i], slopes[i]
        weights[i] = lower if is_low else upper if is_high else min(max(weight, lower), upper)
        slopes[i] = 0.0 if is_low | is_high else slope
    for i in range(len(weights) - n):
        weights[i] -= iterate.upper[i]


@kernel(inline=False)
def _compute_residuals(
    rows: Rows, weights: FloatArray, multipliers: FloatArray, residuals: FloatArray, sides: FloatArray
) -> float:
    """Set `sides` to 1 or -1 for a row that is held at, or violates, its upper or lower bound, and otherwise to 0.

    `residuals` is each such row's value minus that bound. Returns their largest magnitude.
    """
    error = 0.0
    for row in range(len(sides)):
        value, multiplier = multiply_row(rows, row, weights), multipliers[row]
        if multiplier > 0 or (multiplier == 0 and (value > rows.upper[row] or rows.lower[row] == rows.upper[row])):
            sides[row], residuals[row] = 1.0, value - rows.upper[row]
        elif multiplier < 0 or value < rows.lower[row]:
            sides[row], residuals[row] = -1.0, value - rows.lower[row]
        else:
            sides[row] = residuals[row] = 0.0
        error = max(error, abs(residuals[row]))
    return error


@kernel(inline=False)
def _compute_hessian(rows: Rows, slopes: FloatArray, sides: FloatArray, buffer: FloatArray, matrix: FloatArray) -> None:
    """Write A·diag(`slopes`)·Aᵀ, for the rows that have a side, to the upper triangle of `matrix`."""
    for row in range(len(sides)):
        if sides[row]:
            fill_vector(buffer, 0.0)
            for j in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                column = np.uint64(rows.columns[j])
                buffer[column] = rows.values[j] * slopes[column]
            for other_row in range(row, len(sides)):
                if sides[other_row]:
                    matrix[row, other_row] = multiply_row(rows, other_row, buffer)


@kernel(inline=False)
def _solve_newton_system(
    matrix: FloatArray, residuals: FloatArray, sides: FloatArray, tolerance: float, step: FloatArray
) -> bool:
    """Write the Newton step; if a dependent row is inconsistent, write an ascent direction of no curvature instead.

    The Cholesky factor is stored below the diagonal of `matrix`, and its inverse pivots in the last row. Returns
    whether the result is the Newton step.
    """
    inverse_pivots, is_newton_step, end = matrix[len(sides)], True, len(sides)
    fill_vector(step, 0.0)
    for row in range(len(sides)):
        inverse_pivots[row] = 0.0
        if not sides[row]:
            continue
        pivot, residual = matrix[row, row], residuals[row]
        for j in range(row):
            element = 0.0
            if inverse_pivots[j]:
                element = (matrix[j, row] - compute_dot(view_array(matrix[row], 0, (j,)), matrix[j])) * inverse_pivots[
                    j
                ]
            matrix[row, j], pivot, residual = element, pivot - element * element, residual - element * step[j]
        if pivot > _PIVOT_TOLERANCE * (matrix[row, row] + 0.01 * matrix[0, 0]) + 1e-150:  # the budget's is the largest
            inverse_pivots[row] = 1 / math.sqrt(pivot)
            step[row] = residual * inverse_pivots[row]
        elif abs(residual) > tolerance:
            fill_vector(step, 0.0)
            step[row], inverse_pivots[row], is_newton_step, end = math.copysign(1.0, residual), 1.0, False, row + 1
            break
    for row in range(end - 1, -1, -1):
        step[row] *= inverse_pivots[row]
        if step[row]:
            add_scaled(view_array(step, 0, (row,)), -step[row], matrix[row])
    return is_newton_step


@kernel(inline=False)
def _split_bracket(iterate: _Iterate, direction: FloatArray, low: float, high: float) -> float:
    """Return the mean of the step sizes in (`low`, `high`) at which a weight reaches a bound, or NaN if it is none."""
    total, count, margin = 0.0, 0, 1e-9 * (high - low)
    for i in range(len(direction)):
        first = (iterate.theta[i] - iterate.theta_lower[i]) / direction[i]
        second = (iterate.theta[i] - iterate.theta_upper[i]) / direction[i]
        has_first = (first > low + margin) & (first < high - margin)
        has_second = (second > low + margin) & (second < high - margin)
        total += (first if has_first else 0.0) + (second if has_second else 0.0)
        count += has_first + has_second
    return total / count if count else math.nan


@kernel(inline=False)
def _search_line(
    function: SeparableFunction,
    iterate: _Iterate,
    n: int,
    direction: FloatArray,
    initial_weights: FloatArray,
    initial_slope: float,
    newton_t: float,
    max_t: float,
    accepts_inexact: bool,
) -> float:
    """Return the t in [0, `max_t`] that nearly maximizes the dual along θ − t·`direction`, or 0 if it is unbounded.

    The weights are left at the result. `direction` has a scale of 1, and `newton_t` is infinite without curvature.
    """
    copy_vector(iterate.weights, initial_weights)
    theta_scale = 0.0
    for i in range(len(direction)):
        theta_scale = max_fastmath(theta_scale, abs(iterate.theta[i]) if abs(iterate.theta[i]) < 1e200 else 0.0)
    # A step far beyond the scale of θ would erase its digits, so the bracket grows gradually.
    low, high, t, proposal, previous_change = 0.0, math.inf, 0.0, newton_t, math.inf
    for _ in range(200):
        end = high if high < math.inf else min(_MAX_GROWTH * max(low, theta_scale if theta_scale else 1.0), max_t)
        if not (low < proposal < end and abs(proposal - t) < 0.7 * previous_change):
            is_past_max = proposal >= end and end == max_t and high == math.inf and proposal < math.inf
            proposal = end if is_past_max else _split_bracket(iterate, direction, low, end)
            if not low < proposal <= end:
                proposal = end if high == math.inf else (low + high) / 2 if low else high / 4
            previous_change = math.inf
        else:
            previous_change = abs(proposal - t)
        t = proposal
        _evaluate_weights(function, iterate, n, t, direction)
        change = curvature = 0.0
        for i in range(len(direction)):
            change += direction[i] * subtract_strict(iterate.weights[i], initial_weights[i])
            curvature += direction[i] * direction[i] * iterate.slopes[i]
        slope = initial_slope + change
        is_smooth = accepts_inexact and curvature * t > 0.3 * initial_slope
        if t == newton_t and abs(slope) <= (0.3 if is_smooth else 1e-6) * initial_slope:
            return t
        # Stopping short of the maximum leaves the last weight that moved free, so the next Hessian includes it.
        slope -= 0.01 * initial_slope
        if abs(slope) <= 0.005 * initial_slope or (slope > 0 and t == max_t):
            return t
        low, high = (t, high) if slope > 0 else (low, t)
        if low >= high * (1 - 1e-15):
            return t
        if low > 1e20 * (theta_scale + 1):
            break
        proposal = t + slope / curvature if curvature else math.inf
    _evaluate_weights(function, iterate, n, 0.0, direction)
    return 0.0


@kernel(allocates=True, inline=False)
def _maximize_dual(function: SeparableFunction, rows: Rows, iterate: _Iterate, n: int, multipliers: FloatArray) -> bool:
    """Update `multipliers` and `iterate` until the rows hold, and return whether they do."""
    row_count, direction, buffer = len(multipliers), np.empty(len(iterate.theta)), np.empty(len(iterate.theta))
    workspace = np.empty((row_count + 4, row_count))
    residuals, sides, step, matrix = workspace[0], workspace[1], workspace[2], workspace[3:]
    combine_rows(rows, multipliers, direction)
    add_scaled(iterate.theta, -1.0, direction)
    _evaluate_weights(function, iterate, n, 0.0, direction)
    tolerance = _TOLERANCE
    for iteration in range(1_000_000):
        error, gross_exposure = _compute_residuals(rows, iterate.weights, multipliers, residuals, sides), 0.0
        for i in range(len(direction)):
            gross_exposure += abs(iterate.weights[i])
        scaled_tolerance = tolerance * max(gross_exposure, 1.0)
        if error <= scaled_tolerance or not gross_exposure < math.inf:
            return gross_exposure < math.inf
        _compute_hessian(rows, iterate.slopes, sides, buffer, matrix)
        is_newton_step, has_wrong_sign, max_t = True, True, math.inf
        while has_wrong_sign:  # a multiplier of 0 may move only toward its row's side
            is_newton_step = _solve_newton_system(
                matrix, residuals, sides, max(scaled_tolerance / 2, 1e-6 * error), step
            )
            has_wrong_sign = False
            for row in range(row_count):
                if step[row] * sides[row] < 0 and multipliers[row] == 0 and rows.lower[row] < rows.upper[row]:
                    sides[row], has_wrong_sign = 0.0, True
        step_norm, t, zeroed_row = math.sqrt(compute_dot(step, step)), 0.0, 0
        slope = compute_dot(step, residuals) / step_norm if step_norm else 0.0
        if slope > (0.0 if is_newton_step else scaled_tolerance / 4):
            scale_vector(step, 1 / step_norm)
            for row in range(row_count):
                is_shrinking = step[row] * sides[row] < 0 and rows.lower[row] < rows.upper[row]
                if is_shrinking and -multipliers[row] / step[row] < max_t:
                    max_t, zeroed_row = -multipliers[row] / step[row], row
            combine_rows(rows, step, direction)
            for i in range(0 if is_newton_step else len(direction)):  # a long step would amplify its rounding errors
                direction[i] = direction[i] if abs(direction[i]) > _PIVOT_TOLERANCE else 0.0
            newton_t = step_norm if is_newton_step else math.inf
            t = _search_line(function, iterate, n, direction, buffer, slope, newton_t, max_t, iteration < 20)
            add_scaled(iterate.theta, -t, direction)
            for row in range(row_count):
                multipliers[row] += t * step[row]
                if (t == max_t and row == zeroed_row) or multipliers[row] * sides[row] < 0:
                    multipliers[row] *= rows.lower[row] == rows.upper[row]
        if t == 0 or iteration > 100 + 20 * row_count:  # the set may be nonempty only within `LIMIT_TOLERANCE`
            if tolerance > LIMIT_TOLERANCE:
                break
            tolerance *= 2
    return False


@kernel(allocates=True, inline=False)
def project_in_divergence(
    polytope: Polytope,
    function: SeparableFunction,
    theta: FloatArray,
    weights: FloatArray,
    bounds: FloatArray,
    multipliers: FloatArray,
) -> bool:
    """Set `weights` to the point w of a polytope that maximizes ⟨w, θ⟩ − R(w).

    Parameters
    ----------
    polytope
        The feasible set, from `get_polytope`.
    function
        The function R.
    theta
        The dual vector θ, overwritten with ∇R(w).
    weights
        The output, of length n.
    bounds
        A cache of shape (6, n). It starts as zeros, and can be reused while `function` is unchanged.
    multipliers
        A warm start of any length, which is updated. It starts as zeros, and can be reused for a similar `theta`.

    Returns
    -------
    bool
        `False` if `theta` is not finite, or no point of `polytope` in the domain of R is found; the outputs are then
        undefined.
    """
    n, part_count = len(weights), 1
    if not _refresh_bounds(polytope, function, bounds):
        return False
    for i in range(n if polytope.max_gross_exposure < math.inf else 0):
        if bounds[_LOWER, i] < 0 and i != polytope.cash_index[0]:
            part_count = 2
    rows, shape = build_rows(polytope, n, part_count), (part_count * n,)
    workspace, upper_offset = np.empty((4, part_count * n)), (_MIDDLE if part_count == 2 else _UPPER) * n
    iterate = _Iterate(
        workspace[0],
        workspace[1],
        workspace[2],
        workspace[3],
        view_array(bounds, 0, shape),
        view_array(bounds, upper_offset, shape),
        view_array(bounds, _THETA_OFFSET * n, shape),
        view_array(bounds, _THETA_OFFSET * n + upper_offset, shape),
    )
    for part in range(part_count):
        copy_vector(theta, view_array(iterate.theta, part * n, (n,)))
    row_multipliers = np.zeros(len(rows.lower))
    warm_shape = (min(len(multipliers), len(row_multipliers)),)
    copy_vector(view_array(multipliers, 0, warm_shape), row_multipliers)
    nonfinite_count = 0
    for i in range(n):
        nonfinite_count += not abs(theta[i]) < math.inf
    if nonfinite_count or not _maximize_dual(function, rows, iterate, n, row_multipliers):
        return False
    for j in range(warm_shape[0]):
        multipliers[j] = row_multipliers[j]
    for i in range(n):
        theta[i], weights[i] = iterate.clipped_theta[i], iterate.weights[i]
    for i in range(n if part_count == 2 else 0):
        theta[i] = theta[i] if weights[i] else iterate.clipped_theta[n + i]
        weights[i] += iterate.weights[n + i]
    return True


@kernel(allocates=True)
def minimize_separable_on_polytope(
    polytope: Polytope, variances: FloatArray, linear_term: FloatArray, weights: FloatArray
) -> bool:
    """Solve the problem of `minimize_on_polytope` for the diagonal metric `diag(1 / variances)`.

    Parameters
    ----------
    polytope
        The feasible set, from `get_polytope`.
    variances
        A positive vector of length n.
    linear_term
        A vector of length n, which is overwritten.
    weights
        The output. Its value on entry is not used.

    Returns
    -------
    bool
        `False` if `linear_term` is not finite or no point of `polytope` is found; `weights` is then undefined.
    """
    function, bounds = SeparableFunction(0, 0, 0, as_read_only(variances), -math.inf), np.zeros((6, len(weights)))
    return project_in_divergence(polytope, function, linear_term, weights, bounds, np.zeros(0))
