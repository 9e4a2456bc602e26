"""The least relaxation of limits that a trade cannot reach, because some weights are fixed.

Every limit is first widened to contain the holdings, so that none ends further from its bound than it is now. Each is
then tightened as far as the others allow: the assets' bounds, gross exposure, and the rows one by one.
"""

import math

from klplug.compiler.jit import kernel
from klplug.kernels.limits import TRADABLE
from klplug.kernels.vectors import copy_vector, sum_vector
from klplug.projection.dual import compute_sparse_dot
from klplug.projection.layout import FIRST_ROW, GROSS_EXPOSURE
from klplug.projection.loading import load_asset_bounds, load_constraint_bounds, reconcile_bounds
from klplug.projection.solver import NO_CONSTRAINT, solve_problem
from klplug.projection.workspace import load_layout, load_problem, load_selection, load_workspace
from klplug.utils.typing import FloatArray, IntArray

# The projection of a point that is far enough along a direction maximizes the product with that direction.
_FAR_DISTANCE = 1e5


@kernel
def relax_limits(data: int, weights: FloatArray, statuses: IntArray) -> None:
    """Widen the problem's bounds until they contain `Problem.feasible_weights`. At least one asset must be tradable."""
    workspace = load_workspace(data)
    problem, layout = load_problem(workspace.problem), load_layout(workspace.layout)
    feasible_weights, lower, upper = problem.feasible_weights, problem.lower, problem.upper
    _find_initial_weights(data, weights, statuses)

    load_asset_bounds(data, weights, statuses)
    if not _try_bounds(data, NO_CONSTRAINT):
        copy_vector(feasible_weights, problem.point)
        for i in range(len(feasible_weights)):
            if feasible_weights[i] > upper[i]:
                lower[i], upper[i] = upper[i], feasible_weights[i]
                problem.point[i] -= _FAR_DISTANCE
            elif feasible_weights[i] < lower[i]:
                lower[i], upper[i] = feasible_weights[i], lower[i]
                problem.point[i] += _FAR_DISTANCE
        _update_feasible_weights(data, NO_CONSTRAINT)
        load_asset_bounds(data, weights, statuses)
        _widen_asset_bounds(data)

    if problem.constraint_upper[GROSS_EXPOSURE] > problem.stated_upper[GROSS_EXPOSURE]:
        problem.constraint_upper[GROSS_EXPOSURE] = problem.stated_upper[GROSS_EXPOSURE]
        _try_bounds(data, GROSS_EXPOSURE)
        _fit_constraint_bounds(data, GROSS_EXPOSURE)

    for row in range(FIRST_ROW, len(problem.stated_lower) - 1):
        is_above = problem.constraint_upper[row] > problem.stated_upper[row]
        if not is_above and problem.constraint_lower[row] >= problem.stated_lower[row]:
            continue
        problem.constraint_lower[row], problem.constraint_upper[row] = (
            problem.stated_lower[row],
            problem.stated_upper[row],
        )
        if not _try_bounds(data, NO_CONSTRAINT):
            _fit_constraint_bounds(data, row)
            distance = -_FAR_DISTANCE if problem.constraint_upper[row] > problem.stated_upper[row] else _FAR_DISTANCE
            copy_vector(feasible_weights, problem.point)
            for entry in range(layout.row_starts[row], layout.row_starts[row + 1]):
                problem.point[layout.row_positions[entry]] += distance * layout.row_values[entry]
            _update_feasible_weights(data, NO_CONSTRAINT)
            _fit_constraint_bounds(data, row)


@kernel
def _find_initial_weights(data: int, weights: FloatArray, statuses: IntArray) -> None:
    """Set `feasible_weights` to a portfolio near the holdings, and widen the constraints' bounds to contain it."""
    workspace = load_workspace(data)
    problem, positions = load_problem(workspace.problem), load_selection(workspace.selection).positions
    feasible_weights, row_end = problem.feasible_weights, len(problem.stated_lower) - 1
    copy_vector(problem.holdings, feasible_weights)
    tradable_count = 0
    for i in range(len(weights)):
        if statuses[i] == TRADABLE:
            tradable_count += 1
        else:
            feasible_weights[positions[i]] = weights[i]
    load_constraint_bounds(data)
    _widen_asset_bounds(data)
    _fit_all_constraint_bounds(data)
    if _try_bounds(data, NO_CONSTRAINT):
        return

    # The holdings sum to less than 1 before the first purchase and after a delisting, so a limit may have to worsen.
    for constraint in range(GROSS_EXPOSURE, row_end):
        problem.constraint_lower[constraint], problem.constraint_upper[constraint] = -math.inf, math.inf
    if not _try_bounds(data, NO_CONSTRAINT):
        copy_vector(problem.upper if sum_vector(problem.upper) < 1 else problem.lower, feasible_weights)
        increment = (1 - sum_vector(feasible_weights)) / tradable_count
        for i in range(len(weights)):
            if statuses[i] == TRADABLE:
                feasible_weights[positions[i]] += increment
    load_constraint_bounds(data)
    _fit_all_constraint_bounds(data)


@kernel(inline=False)
def _try_bounds(data: int, elastic_constraint: int) -> bool:
    """Project `feasible_weights` onto the current bounds, and return whether they have a common point."""
    problem = load_problem(load_workspace(data).problem)
    copy_vector(problem.feasible_weights, problem.point)
    return _update_feasible_weights(data, elastic_constraint)


@kernel(inline=False)
def _update_feasible_weights(data: int, elastic_constraint: int) -> bool:
    problem = load_problem(load_workspace(data).problem)
    is_solved = reconcile_bounds(data) and solve_problem(data, elastic_constraint)
    if is_solved:
        copy_vector(problem.weights, problem.feasible_weights)
    return is_solved


@kernel(inline=False)
def _widen_asset_bounds(data: int) -> None:
    problem = load_problem(load_workspace(data).problem)
    for i in range(len(problem.lower)):
        weight = problem.feasible_weights[i]
        problem.lower[i], problem.upper[i] = min(problem.lower[i], weight), max(problem.upper[i], weight)


@kernel
def _fit_all_constraint_bounds(data: int) -> None:
    _fit_constraint_bounds(data, GROSS_EXPOSURE)
    for row in range(FIRST_ROW, len(load_problem(load_workspace(data).problem).stated_lower) - 1):
        _fit_constraint_bounds(data, row)


@kernel(inline=False)
def _fit_constraint_bounds(data: int, constraint: int) -> None:
    """Set a constraint's bounds to the stated ones, widened to contain `feasible_weights`."""
    workspace = load_workspace(data)
    problem, layout = load_problem(workspace.problem), load_layout(workspace.layout)
    weights = problem.feasible_weights
    value = compute_sparse_dot(layout.row_starts, layout.row_positions, layout.row_values, constraint, weights)
    if constraint == GROSS_EXPOSURE:
        for i in range(len(weights)):
            value += problem.norm_factors[i] * abs(weights[i])
    problem.constraint_lower[constraint] = min(problem.stated_lower[constraint], value)
    problem.constraint_upper[constraint] = max(problem.stated_upper[constraint], value)
