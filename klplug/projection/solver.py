"""Euclidean projection by Newton's method on the dual function, which is concave and piecewise quadratic.

A ray along which the dual function is unbounded proves that the set is empty. Its slope is a lower bound on how far
the constraints must move, so repeated rays find the least turnover or gross exposure that makes the set nonempty.
"""

import math

from numba import types

from klplug.compiler.conventions import Convention
from klplug.compiler.intrinsics import max_fastmath, view_array
from klplug.compiler.jit import kernel
from klplug.kernels.scalars import is_finite
from klplug.kernels.vectors import fill_vector, scale_vector
from klplug.projection.direction import (
    NEWTON_DIRECTION,
    NO_DIRECTION,
    NULL_DIRECTION,
    find_direction,
    select_working_set,
)
from klplug.projection.dual import compute_budget_curvature, compute_hessian, evaluate_dual
from klplug.projection.layout import BUDGET, GROSS_EXPOSURE, TURNOVER
from klplug.projection.roots import EXPANSION_FACTOR, MAX_PROBE_COUNT, choose_probe
from klplug.projection.workspace import load_problem, load_system, load_workspace

SOLVE = Convention(types.boolean(types.int64, types.int64))
_call_solve = SOLVE.make_caller()

NO_CONSTRAINT = -1
MAX_GAP = 1e-11
"""A set that is empty by at most this distance counts as nonempty, since its bounds were themselves rounded."""

_MAX_RESIDUAL = 1e-13
_MAX_ATTEMPT_COUNT = 4
_MAX_SINGLE_STAGE_SIZE, _MAX_POINT_SIZE = 256.0, 1e9
_STAGE_RATIO = 16.0  # a power of two, so that scaling is exact
_RAY_LENGTH, _MAX_MULTIPLIER = 1e9, 1e13
# Most projections end within this many iterations of rules that are fast, but not certain to converge.
_LOOSE_ITERATION_COUNT = 8
_NULL_STEP_SLOPE_RATIO = 0.01 * math.e  # irrational, so that round bounds have no interval with this slope


@kernel
def solve_problem(data: int, elastic_constraint: int) -> bool:
    """Call `compute_projection` by address, so that it is compiled only once."""
    return _call_solve(load_workspace(data).solve, (data, elastic_constraint))  # type: ignore[no-any-return]


@kernel
def compute_projection(data: int, elastic_constraint: int) -> bool:
    """Set `Problem.weights` to the projection of `Problem.point`, which is overwritten. Return whether one exists.

    The upper bound of `elastic_constraint`, unless it is `NO_CONSTRAINT`, rises as far as the other constraints need.
    """
    workspace = load_workspace(data)
    problem = load_problem(workspace.problem)
    point, weights, multipliers = problem.point, problem.weights, problem.multipliers
    for attempt in range(_MAX_ATTEMPT_COUNT):
        point_size, absolute_sum = 1 / max(len(point), 1), 0.0
        for i in range(len(point)):
            point_size = max_fastmath(point_size, abs(point[i]))
            absolute_sum += abs(point[i])
        if not is_finite(absolute_sum):
            break
        if point_size > _MAX_POINT_SIZE:  # beyond this size, the rounding error of a threshold approaches the weights
            scale_vector(point, _MAX_POINT_SIZE / point_size)
            point_size = _MAX_POINT_SIZE
        residual, tolerance = _maximize_in_stages(data, elastic_constraint, point_size)
        if residual <= _MAX_RESIDUAL:
            return True
        weight_size = 0.0
        for i in range(len(weights)):
            weight_size += abs(weights[i])
        if residual == math.inf:
            break
        if attempt > 0 and max(residual, tolerance) <= MAX_GAP * weight_size:
            return True
        # Every point between `point` and its projection has the same projection, with proportional multipliers. A
        # nearer one has a smaller rounding error.
        ratio = min(0.1 * _MAX_RESIDUAL * weight_size / tolerance, 1.0)
        for i in range(len(point)):
            point[i] = weights[i] + ratio * (point[i] - weights[i])
        scale_vector(multipliers, ratio)
        scale_vector(problem.thresholds, ratio)
    fill_vector(multipliers, 0.0)
    return False


@kernel(strict=True)
def _maximize_in_stages(data: int, elastic_constraint: int, point_size: float) -> tuple[float, float]:
    """Call `_maximize_dual` for growing multiples of a large point, each of which is the next one's warm start.

    The weights of a large point are free only in narrow valleys of the dual function, along which steps would zigzag.
    """
    workspace = load_workspace(data)
    problem, system = load_problem(workspace.problem), load_system(workspace.system)
    ratio = 1.0
    if point_size > _MAX_SINGLE_STAGE_SIZE:
        while ratio * point_size > _STAGE_RATIO:
            ratio /= _STAGE_RATIO
        scale_vector(problem.point, ratio)
    _validate_warm_start(data, ratio * point_size)
    fill_vector(system.offsets, 0.0)
    while True:
        residual, tolerance = _maximize_dual(data, elastic_constraint, ratio * point_size)
        if ratio == 1 or residual == math.inf:
            return residual, tolerance
        ratio *= _STAGE_RATIO
        for vector in (problem.point, problem.multipliers, problem.thresholds):
            scale_vector(vector, _STAGE_RATIO)
        for constraint in range(len(system.offsets)):
            if constraint != elastic_constraint:
                system.offsets[constraint] = 0.0


@kernel(inline=False)
def _validate_warm_start(data: int, point_size: float) -> bool:
    """Reset the multipliers and return False if one belongs to an infinite bound, or is too large to be precise."""
    problem = load_problem(load_workspace(data).problem)
    is_valid = True
    for constraint in range(len(problem.multipliers)):
        multiplier = problem.multipliers[constraint]
        bound = problem.constraint_upper[constraint] if multiplier > 0 else problem.constraint_lower[constraint]
        is_valid &= ((multiplier == 0) | (abs(bound) < math.inf)) & (abs(multiplier) <= 16 * point_size)
    if not is_valid:
        fill_vector(problem.multipliers, 0.0)
    return is_valid


@kernel(strict=True)
def _maximize_dual(data: int, elastic_constraint: int, point_size: float) -> tuple[float, float]:
    """Return the largest residual at the maximum, which is infinite if none was found, and its rounding error."""
    workspace = load_workspace(data)
    problem, system = load_problem(workspace.problem), load_system(workspace.system)
    problem.values[GROSS_EXPOSURE] = problem.values[TURNOVER] = 0.0
    error = block_residual = total_offset = 0.0
    error_factor, is_starting, can_grow = 1 / 64, True, True
    for iteration in range(1000 + 500 * len(system.offsets)):
        if is_starting:
            error, block_residual = _move_multipliers(data, 0, 0.0, point_size)
        # `error` is only an estimate. The tolerance starts below it, and grows while the residual stays near it.
        tolerance = max(error_factor * error, min(error, _MAX_RESIDUAL))
        slot_count, selected_count, residual = select_working_set(data, tolerance, can_grow)
        kind = NO_DIRECTION
        if residual > tolerance:
            _update_hessian(data, slot_count, selected_count)
            kind = find_direction(data, slot_count, selected_count, tolerance, max(tolerance, error))
        if kind == NO_DIRECTION:
            if can_grow:
                # A risen bound has the rounding error of the multipliers, even if the weights reach it exactly.
                has_risen = elastic_constraint != NO_CONSTRAINT and system.offsets[elastic_constraint] > 0
                return max(residual, block_residual, total_offset, error * has_risen), max(tolerance, error)
            is_starting, can_grow = False, True
            continue
        if residual < 1000 * error:
            error_factor *= 2

        gap, error, block_residual = _search_line(data, slot_count, selected_count, kind, iteration, point_size, error)
        # Later the working set grows only at its own maximum, so that no working set can recur.
        is_starting, can_grow = False, iteration < _LOOSE_ITERATION_COUNT
        if gap > 0:
            norm = 0.0
            for slot in range(slot_count):
                norm += abs(system.direction[slot])
            if elastic_constraint != NO_CONSTRAINT and system.direction[elastic_constraint] > 1e-9 * norm:
                # The bound must not rise too far. After a reset, another ray finds the remainder more precisely.
                if not _validate_warm_start(data, point_size):
                    gap = max(gap - error * norm, 0.5 * gap)
                system.offsets[elastic_constraint] += gap / system.direction[elastic_constraint]
                is_starting = can_grow = True
                continue
            total_offset += gap / norm
            if total_offset > max(MAX_GAP, 16 * error):
                break
            for slot in range(slot_count):
                if system.direction[slot] != 0:
                    system.offsets[system.constraints[slot]] += math.copysign(gap / norm, system.direction[slot])
    return math.inf, 0.0


@kernel(inline=False)
def _update_hessian(data: int, slot_count: int, selected_count: int) -> None:
    if selected_count == 1:
        system = load_system(load_workspace(data).system)
        fill_vector(view_array(system.hessian, 0, (slot_count * slot_count,)), 0.0)
        system.hessian[BUDGET] = system.squared_norms[BUDGET] = compute_budget_curvature(data)
    else:
        compute_hessian(data, slot_count)


@kernel(inline=False)
def _move_multipliers(data: int, slot_count: int, step: float, point_size: float) -> tuple[float, float]:
    """Move the working set's multipliers by `step` from their origin, and return the result of `evaluate_dual`."""
    workspace = load_workspace(data)
    multipliers, system = load_problem(workspace.problem).multipliers, load_system(workspace.system)
    for slot in range(slot_count):
        origin, component = system.origin[slot], system.direction[slot]
        has_reached_zero = component * system.sides[slot] < 0 and step >= abs(origin / component)
        multipliers[system.constraints[slot]] = 0.0 if has_reached_zero else origin + step * component
    return evaluate_dual(data, point_size)


@kernel(strict=True)
def _search_line(
    data: int, slot_count: int, selected_count: int, kind: int, iteration: int, point_size: float, error: float
) -> tuple[float, float, float]:
    """Move the multipliers along the direction until the dual function's slope is small.

    Returns the final slope if the function is unbounded and otherwise 0, followed by the result of `evaluate_dual`.
    """
    workspace = load_workspace(data)
    values, system = load_problem(workspace.problem).values, load_system(workspace.system)
    direction = system.direction
    initial_slope, norm, max_step, scale = 0.0, 0.0, math.inf, point_size
    for slot in range(slot_count):
        initial_slope += direction[slot] * system.residuals[slot]
        norm += abs(direction[slot])
        scale = max(scale, abs(system.origin[slot]))
        if direction[slot] * system.sides[slot] < 0:
            max_step = min(max_step, abs(system.origin[slot] / direction[slot]))
    ray_step = min(_RAY_LENGTH * max(point_size, 1.0), _MAX_MULTIPLIER) / norm

    # A null step must end with one more free weight, or the following steps could zigzag instead of finding a ray. The
    # slope may stay 0 over an interval without one, so the search aims at a positive slope, if rounding resolves it.
    is_resolved = _NULL_STEP_SLOPE_RATIO * initial_slope > 4 * error * norm
    needs_curvature = kind == NULL_DIRECTION and selected_count > 1 and is_resolved
    if selected_count == 1:
        min_slope = target_slope = max_slope = 0.0
    elif iteration < _LOOSE_ITERATION_COUNT:
        min_slope, max_slope = -0.25 * initial_slope, 0.25 * initial_slope
        target_slope = _NULL_STEP_SLOPE_RATIO * initial_slope if needs_curvature else 0.0
    elif needs_curvature:  # a short step keeps the other weights free
        min_slope = target_slope = (1 - _NULL_STEP_SLOPE_RATIO) * initial_slope
        max_slope = initial_slope
    else:  # only a step before the maximum is certain to increase the function
        min_slope, target_slope, max_slope = 0.0, 0.0, 0.01 * initial_slope

    step = min(min(1.0, 4 * scale / norm) if kind == NEWTON_DIRECTION else 0.125 * scale / norm, max_step)
    low, low_slope, high, high_slope = 0.0, initial_slope, math.inf, 0.0
    plateau_step = gap = block_residual = 0.0
    for probe_count in range(1, MAX_PROBE_COUNT):
        error, block_residual = _move_multipliers(data, slot_count, step, point_size)
        if gap > 0:
            break
        slope, slope_error = 0.0, error * norm
        for slot in range(slot_count):
            slope += direction[slot] * (values[system.constraints[slot]] - system.targets[slot])

        # The rounding error grows along a ray, so a constant slope keeps its first, most accurate value.
        is_newton_step = kind == NEWTON_DIRECTION and step == 1
        curvature = 0.0
        if high == math.inf and not is_newton_step and slope >= low_slope - slope_error and low_slope > 0:
            slope = low_slope
        else:
            is_acceptable = min_slope - slope_error <= slope <= max_slope + slope_error
            if abs(slope - target_slope) <= slope_error or (is_acceptable and not needs_curvature):
                break
            plateau_step, curvature = step, _compute_curvature(data, slot_count, selected_count)
            # A long step costs precision, and the next direction accounts for the curvature.
            is_long = slope > 0 and high == math.inf and step * norm > 16 * scale
            if (is_acceptable or is_long) and curvature > 0:
                break
        if slope > target_slope:
            if step == max_step:
                break
            low, low_slope = step, slope
        else:
            high, high_slope = step, slope

        probe = step + (slope - target_slope) / curvature
        if high < math.inf:
            step = choose_probe(probe, low, low_slope - target_slope, high, high_slope - target_slope, probe_count)
            if not low < step < high:
                break
        elif step < ray_step:
            step = min(probe, max(EXPANSION_FACTOR * step, 0.125 * scale / norm), max_step)
        else:
            gap, step = slope, plateau_step
    return gap, error, block_residual


@kernel
def _compute_curvature(data: int, slot_count: int, selected_count: int) -> float:
    """Compute the rate at which the slope decreases along the direction, or 0 if that is only rounding error."""
    _update_hessian(data, slot_count, selected_count)
    system = load_system(load_workspace(data).system)
    direction, hessian = system.direction, view_array(system.hessian, 0, (slot_count, slot_count))
    curvature = scale = 0.0
    for slot in range(slot_count):
        scale += direction[slot] * direction[slot] * system.squared_norms[slot]
        for other_slot in range(slot_count):
            curvature += direction[slot] * hessian[slot, other_slot] * direction[other_slot]
    return curvature if curvature > 1e-14 * scale else 0.0
