"""The gradient and the Hessian of the projection's dual function, with the blocks' multipliers eliminated.

Given the multipliers, each weight is its coordinate minus a threshold, shrunk toward 0 by the multiplier of gross
exposure and toward its holding by that of turnover, and clipped to its bounds.
"""

import math

import numpy as np

from klplug.compiler.intrinsics import view_array
from klplug.compiler.jit import kernel
from klplug.kernels.scalars import subtract_strict
from klplug.kernels.vectors import copy_vector, fill_vector
from klplug.projection.layout import BUDGET, FIRST_ROW, GROSS_EXPOSURE, TURNOVER
from klplug.projection.roots import EXPANSION_FACTOR, MAX_PROBE_COUNT, choose_probe
from klplug.projection.workspace import load_layout, load_problem, load_system, load_workspace
from klplug.utils.typing import FloatArray, IntArray

_ROUNDING_ERROR = 2 * float(np.finfo(float).eps)


# Unlike `min` and `max`, which treat NaN specially, each of these is one instruction.
@kernel
def _get_min(a: float, b: float) -> float:
    return a if a < b else b


@kernel
def _get_max(a: float, b: float) -> float:
    return a if a > b else b


@kernel
def _get_sign(value: float) -> float:
    return (1.0 if value > 0 else 0.0) - (1.0 if value < 0 else 0.0)


@kernel(strict=True)
def _shrink_value(value: float, holding: float, gross_penalty: float, turnover_penalty: float) -> float:
    """Minimize (w - value)² / 2 + gross_penalty |w| + turnover_penalty |w - holding| over w."""
    inner_slope = gross_penalty - turnover_penalty if holding > 0 else turnover_penalty - gross_penalty
    outer_slope = gross_penalty + turnover_penalty
    weight = _get_min(_get_max(value - inner_slope, _get_min(holding, 0.0)), _get_max(holding, 0.0))
    return _get_max(_get_min(weight, value + outer_slope), value - outer_slope)


@kernel
def _is_free(weight: float, lower: float, upper: float, holding: float, gross: float, turnover: float) -> bool:
    """Return whether `weight` is at no bound, and at no kink of the penalties `gross` and `turnover`."""
    return (
        (lower < weight) & (weight < upper) & ((weight != 0) | (gross == 0)) & ((weight != holding) | (turnover == 0))
    )


@kernel
def compute_sparse_dot(starts: IntArray, indices: IntArray, values: FloatArray, row: int, vector: FloatArray) -> float:
    """Compute the product of a row of a CSR matrix with `vector`."""
    result = 0.0
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        result += values[entry] * vector[np.uint64(indices[entry])]
    return result


@kernel
def evaluate_dual(data: int, point_size: float) -> tuple[float, float]:
    """Compute the weights and the constraints' values for the current multipliers, and solve each block.

    `point_size` is the scale of the point's coordinates. Returns a bound on the rounding error of the values, and the
    largest residual of a block.
    """
    workspace = load_workspace(data)
    layout, problem = load_layout(workspace.layout), load_problem(workspace.problem)
    multipliers, weights, lower, upper = problem.multipliers, problem.weights, problem.lower, problem.upper
    holdings, norm_factors, shifted_point = problem.holdings, problem.norm_factors, problem.shifted_point
    budget, gross, turnover = multipliers[BUDGET], multipliers[GROSS_EXPOSURE], multipliers[TURNOVER]

    row_magnitude = 0.0
    for row in range(FIRST_ROW, layout.first_block):
        multiplier = multipliers[row]
        if multiplier != 0:
            if row_magnitude == 0:
                copy_vector(problem.point, shifted_point)
            row_magnitude += abs(multiplier)
            for entry in range(np.uint64(layout.row_starts[row]), np.uint64(layout.row_starts[row + 1])):
                shifted_point[np.uint64(layout.row_positions[entry])] -= multiplier * layout.row_values[entry]
    point = shifted_point if row_magnitude else problem.point
    magnitude = row_magnitude + gross + turnover

    total_weight = total_error = max_residual = max_threshold = 0.0
    for block in range(np.uint64(len(layout.block_starts) - 1)):
        constraint = np.uint64(layout.first_block) + block
        start, end = np.uint64(layout.block_starts[block]), np.uint64(layout.block_starts[block + np.uint64(1)])
        min_sum, max_sum = problem.constraint_lower[constraint], problem.constraint_upper[constraint]
        threshold = problem.thresholds[block]
        # A threshold far beyond every coordinate may be a solution, but its rounding error is needlessly large.
        if multipliers[constraint] * (threshold - budget) <= 0 or abs(threshold) > 4 * (point_size + magnitude) + 1:
            threshold = budget
        low, high, low_residual, high_residual, step = -math.inf, math.inf, 0.0, 0.0, 0.125 * point_size
        probe_count = 0
        while True:
            weight_sum = absolute_sum = free_count = 0.0
            if gross + turnover == 0:
                for i in range(start, end):
                    weight = _get_min(_get_max(subtract_strict(point[i], threshold), lower[i]), upper[i])
                    weights[i] = weight
                    weight_sum += weight
                    absolute_sum += abs(weight)
                    free_count += 1.0 if (lower[i] < weight) & (weight < upper[i]) else 0.0
            else:
                for i in range(start, end):
                    gross_penalty, turnover_penalty = gross * norm_factors[i], turnover * norm_factors[i]
                    weight = _shrink_value(
                        subtract_strict(point[i], threshold), holdings[i], gross_penalty, turnover_penalty
                    )
                    weight = _get_min(_get_max(weight, lower[i]), upper[i])
                    free_count += (
                        1.0
                        if _is_free(weight, lower[i], upper[i], holdings[i], gross_penalty, turnover_penalty)
                        else 0.0
                    )
                    weights[i] = weight
                    weight_sum += weight
                    absolute_sum += abs(weight)
            min_target = max_sum if threshold > budget else min_sum
            max_target = min_sum if threshold < budget else max_sum
            residual = weight_sum - _get_min(_get_max(weight_sum, min_target), max_target)
            error = _ROUNDING_ERROR * (absolute_sum + free_count * (abs(threshold) + magnitude))
            probe_count += 1
            if abs(residual) <= error or probe_count == MAX_PROBE_COUNT:
                break

            if residual > 0:
                low, low_residual = threshold, residual
            else:
                high, high_residual = threshold, residual
            probe = threshold + residual / free_count
            if high - low < math.inf:
                probe = choose_probe(probe, low, low_residual, high, high_residual, probe_count)
            elif free_count == 0:
                step = _get_max(step, abs(residual))
                probe = threshold + math.copysign(step, residual)
                step *= EXPANSION_FACTOR
            # The target changes where the block's multiplier changes sign.
            if (probe - budget) * (threshold - budget) < 0:
                probe = budget
            if not low < probe < high:
                break
            threshold = probe

        multipliers[constraint], problem.thresholds[block] = threshold - budget, threshold
        problem.free_counts[block] = free_count
        total_weight += weight_sum
        total_error += error
        max_residual, max_threshold = _get_max(max_residual, abs(residual)), _get_max(max_threshold, abs(threshold))

    problem.values[BUDGET] = total_weight
    if _get_min(problem.constraint_upper[GROSS_EXPOSURE], problem.constraint_upper[TURNOVER]) < math.inf:
        gross_sum = turnover_sum = 0.0
        for i in range(len(weights)):
            gross_sum += norm_factors[i] * abs(weights[i])
            turnover_sum += norm_factors[i] * abs(weights[i] - holdings[i])
        problem.values[GROSS_EXPOSURE], problem.values[TURNOVER] = gross_sum, turnover_sum
    for row in range(FIRST_ROW, layout.first_block):
        problem.values[row] = compute_sparse_dot(
            layout.row_starts, layout.row_positions, layout.row_values, row, weights
        )
    return 2 * (total_error + _ROUNDING_ERROR * (1 + max_threshold + magnitude)), max_residual


@kernel
def compute_budget_curvature(data: int) -> float:
    """Count the free weights outside binding blocks, which is the Hessian's diagonal element for the budget."""
    workspace = load_workspace(data)
    layout, problem = load_layout(workspace.layout), load_problem(workspace.problem)
    curvature = 0.0
    for block in range(len(layout.block_starts) - 1):
        curvature += problem.free_counts[block] if problem.multipliers[layout.first_block + block] == 0 else 0.0
    return curvature


@kernel(inline=False)
def compute_hessian(data: int, slot_count: int) -> None:
    """Compute the Hessian over the working set: the Gram matrix of the constraints' gradients on the free weights.

    A binding block has a constant sum, so the gradients are centered within it. `squared_norms` receives the diagonal
    before centering, which is the scale of the rounding error.
    """
    workspace = load_workspace(data)
    layout, problem = load_layout(workspace.layout), load_problem(workspace.problem)
    system = load_system(workspace.system)
    weights, lower, upper, holdings = problem.weights, problem.lower, problem.upper, problem.holdings
    gross, turnover = problem.multipliers[GROSS_EXPOSURE], problem.multipliers[TURNOVER]
    hessian = view_array(system.hessian, 0, (slot_count, slot_count))
    sums, squared_norms = view_array(system.block_sums, 0, (slot_count,)), system.squared_norms
    fill_vector(view_array(system.hessian, 0, (slot_count * slot_count,)), 0.0)
    fill_vector(view_array(squared_norms, 0, (slot_count,)), 0.0)

    # Only the lower triangle is accumulated.
    for block in range(len(layout.block_starts) - 1):
        free_count = problem.free_counts[block]
        if free_count == 0:
            continue
        start, end = np.uint64(layout.block_starts[block]), np.uint64(layout.block_starts[block + 1])
        gross_sum = turnover_sum = gross_square = turnover_square = cross_product = 0.0
        for i in range(start, end):
            factor = problem.norm_factors[i]
            is_free = _is_free(weights[i], lower[i], upper[i], holdings[i], gross * factor, turnover * factor)
            factor = factor if is_free else 0.0
            gross_sign, turnover_sign = factor * _get_sign(weights[i]), factor * _get_sign(weights[i] - holdings[i])
            gross_sum += gross_sign
            turnover_sum += turnover_sign
            gross_square += gross_sign * gross_sign
            turnover_square += turnover_sign * turnover_sign
            cross_product += gross_sign * turnover_sign
        sums[BUDGET], sums[GROSS_EXPOSURE], sums[TURNOVER] = free_count, gross_sum, turnover_sum
        squared_norms[BUDGET] += free_count
        squared_norms[GROSS_EXPOSURE] += gross_square
        squared_norms[TURNOVER] += turnover_square
        hessian[TURNOVER, GROSS_EXPOSURE] += cross_product
        if slot_count > FIRST_ROW:
            _add_row_products(data, slot_count, block)

        if problem.multipliers[layout.first_block + block] == 0:
            for slot in range(1, slot_count):
                hessian[slot, BUDGET] += sums[slot]
        else:
            hessian[BUDGET, BUDGET] -= free_count
            for slot in range(1, slot_count):
                mean = sums[slot] / free_count
                if mean != 0:
                    for other_slot in range(1, slot + 1):
                        hessian[slot, other_slot] -= mean * sums[other_slot]

    for slot in range(slot_count):
        hessian[slot, slot] += squared_norms[slot]
        for other_slot in range(slot):
            hessian[other_slot, slot] = hessian[slot, other_slot]


@kernel(inline=False)
def _add_row_products(data: int, slot_count: int, block: int) -> None:
    """Add the coupling rows' terms for the free weights of one block, and set the rows' `block_sums`."""
    workspace = load_workspace(data)
    layout, problem = load_layout(workspace.layout), load_problem(workspace.problem)
    system = load_system(workspace.system)
    gross, turnover = problem.multipliers[GROSS_EXPOSURE], problem.multipliers[TURNOVER]
    hessian = view_array(system.hessian, 0, (slot_count, slot_count))
    fill_vector(view_array(system.block_sums, FIRST_ROW, (slot_count - FIRST_ROW,)), 0.0)
    for i in range(layout.block_starts[block], layout.block_starts[block + 1]):
        weight, holding, factor = problem.weights[i], problem.holdings[i], problem.norm_factors[i]
        if not _is_free(weight, problem.lower[i], problem.upper[i], holding, gross * factor, turnover * factor):
            continue
        first_entry = layout.column_starts[i]
        for entry in range(first_entry, layout.column_starts[i + 1]):
            slot, value = system.slots[layout.column_constraints[entry]], layout.column_values[entry]
            if slot < 0:
                continue
            system.block_sums[slot] += value
            system.squared_norms[slot] += value * value
            hessian[slot, GROSS_EXPOSURE] += value * factor * _get_sign(weight)
            hessian[slot, TURNOVER] += value * factor * _get_sign(weight - holding)
            for other_entry in range(first_entry, entry):
                other_slot = system.slots[layout.column_constraints[other_entry]]
                if other_slot >= 0:
                    hessian[slot, other_slot] += value * layout.column_values[other_entry]
