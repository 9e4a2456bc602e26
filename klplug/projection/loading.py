"""Copying the selected assets' limits and points into the solver's order, and its solution back."""

import numpy as np

from klplug.compiler.jit import kernel
from klplug.kernels.limits import TRADABLE
from klplug.kernels.vectors import copy_vector
from klplug.projection.solver import MAX_GAP
from klplug.projection.workspace import load_layout, load_polytope, load_problem, load_selection, load_workspace
from klplug.utils.typing import FloatArray, IntArray


@kernel
def scatter_vector(source: FloatArray, positions: IntArray, target: FloatArray) -> None:
    """Set `target[positions[i]]` to `source[i]`."""
    for i in range(len(source)):
        target[np.uint64(positions[i])] = source[i]


@kernel
def gather_vector(source: FloatArray, positions: IntArray, target: FloatArray) -> None:
    """Set `target[i]` to `source[positions[i]]`."""
    for i in range(len(target)):
        target[i] = source[np.uint64(positions[i])]


@kernel(inline=False)
def load_asset_bounds(data: int, weights: FloatArray, statuses: IntArray) -> None:
    """Set the bounds of the selected assets. Both bounds of an asset that is not tradable are its weight."""
    workspace = load_workspace(data)
    selection, problem = load_selection(workspace.selection), load_problem(workspace.problem)
    polytope = load_polytope(selection.polytope)
    for i in range(len(weights)):
        position, is_tradable = np.uint64(selection.positions[i]), statuses[i] == TRADABLE
        problem.lower[position] = polytope.lower[i] if is_tradable else weights[i]
        problem.upper[position] = polytope.upper[i] if is_tradable else weights[i]


@kernel(inline=False)
def load_constraint_bounds(data: int) -> None:
    """Set the bounds of every constraint to the stated ones, with no limit on turnover."""
    problem = load_problem(load_workspace(data).problem)
    copy_vector(problem.stated_lower, problem.constraint_lower)
    copy_vector(problem.stated_upper, problem.constraint_upper)


@kernel(inline=False)
def reconcile_bounds(data: int) -> bool:
    """Return whether all bounds are ordered and each block can reach its own, as the solver requires.

    A block's bound that is out of reach by at most `MAX_GAP` is moved within reach.
    """
    workspace = load_workspace(data)
    layout, problem = load_layout(workspace.layout), load_problem(workspace.problem)
    lower, upper = problem.constraint_lower, problem.constraint_upper
    is_ordered = True
    for constraint in range(len(lower)):
        is_ordered &= lower[constraint] <= upper[constraint]
    for block in range(len(layout.block_starts) - 1):
        constraint, min_sum, max_sum = layout.first_block + block, 0.0, 0.0
        for i in range(np.uint64(layout.block_starts[block]), np.uint64(layout.block_starts[block + 1])):
            min_sum += problem.lower[i]
            max_sum += problem.upper[i]
            is_ordered &= problem.lower[i] <= problem.upper[i]
        if min_sum > upper[constraint] + MAX_GAP or max_sum < lower[constraint] - MAX_GAP:
            return False
        lower[constraint], upper[constraint] = min(lower[constraint], max_sum), max(upper[constraint], min_sum)
    return is_ordered
