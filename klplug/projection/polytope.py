"""A `Polytope` as the `Limits` that learners and the account call."""

import math

from klplug.compiler.intrinsics import view_array
from klplug.compiler.jit import kernel
from klplug.compiler.numba_internals.records import PinnedRecord
from klplug.kernels.limits import (
    ABSENT,
    CONTAINS,
    FROZEN,
    LIMIT_TOLERANCE,
    LIMITS,
    PROJECT,
    PROJECT_TRADE,
    SELECT_ASSETS,
    TRADABLE,
    Limits,
    Polytope,
)
from klplug.kernels.scalars import is_finite
from klplug.kernels.vectors import fill_vector, sum_vector
from klplug.projection.dual import compute_sparse_dot
from klplug.projection.layout import TURNOVER
from klplug.projection.loading import (
    gather_vector,
    load_asset_bounds,
    load_constraint_bounds,
    reconcile_bounds,
    scatter_vector,
)
from klplug.projection.relaxation import relax_limits
from klplug.projection.solver import NO_CONSTRAINT, SOLVE, compute_projection, solve_problem
from klplug.projection.workspace import (
    IS_LOADED,
    IS_NONEMPTY,
    SELECTED_COUNT,
    create_workspace,
    load_layout,
    load_polytope,
    load_problem,
    load_selection,
    load_workspace,
)
from klplug.utils.typing import FloatArray, IntArray

# The rounding error that a sum of weights may have in a point that is returned unchanged.
_SUM_TOLERANCE = 1e-12


def create_polytope_limits(polytope: Polytope) -> PinnedRecord[Limits]:
    """Create a copy of the limits with its own workspace and warm starts. The first call compiles the kernels.

    `polytope` is over all market columns. It is read, but never written, for as long as the result is in use.
    """
    workspace, selected_polytope = create_workspace(polytope, SOLVE.get_address(compute_projection))
    limits = Limits(
        data=workspace.address,
        polytope=selected_polytope,
        select_assets=SELECT_ASSETS.get_address(select_assets),
        project=PROJECT.get_address(project_point),
        project_trade=PROJECT_TRADE.get_address(project_trade),
        contains=CONTAINS.get_address(contains_weights),
    )
    return PinnedRecord(limits, LIMITS, workspace)


@kernel
def select_assets(data: int, columns: IntArray) -> bool:
    """Implement `SELECT_ASSETS`."""
    workspace = load_workspace(data)
    selection, problem = load_selection(workspace.selection), load_problem(workspace.problem)
    is_unchanged = len(columns) == selection.flags[SELECTED_COUNT]
    for i in range(len(columns)):
        is_unchanged &= columns[i] == selection.columns[i]
    if not (is_unchanged and selection.flags[IS_NONEMPTY]):
        _restrict_polytope(data, columns)
        for vector in (problem.point, problem.lower, problem.upper, problem.holdings):
            fill_vector(vector, 0.0)
        selection.flags[IS_LOADED] = False
        is_ordered = _load_limits(data, view_array(problem.point, 0, (len(columns),)))
        selection.flags[IS_NONEMPTY] = is_ordered and solve_problem(data, NO_CONSTRAINT)
    return bool(selection.flags[IS_NONEMPTY])


@kernel
def project_point(data: int, point: FloatArray) -> bool:
    """Implement `PROJECT`."""
    workspace = load_workspace(data)
    selection, problem = load_selection(workspace.selection), load_problem(workspace.problem)
    if _is_feasible(data, point, selection.tradable_statuses, FROZEN, 0.0):
        return True
    scatter_vector(point, selection.positions, problem.point)
    if not (_load_limits(data, point) and solve_problem(data, NO_CONSTRAINT)):
        return False
    gather_vector(problem.weights, selection.positions, point)
    return True


@kernel
def project_trade(
    data: int, weights: FloatArray, holdings: FloatArray, statuses: IntArray, max_turnover: float
) -> bool:
    """Implement `PROJECT_TRADE`. An asset that is not tradable is fixed at its element of `weights`."""
    if _satisfies_turnover(data, weights, holdings, max_turnover + _SUM_TOLERANCE) and _is_feasible(
        data, weights, statuses, FROZEN, 0.0
    ):
        return _satisfies_bounds(data, weights, statuses, ABSENT, LIMIT_TOLERANCE)
    tradable_count = 0
    for i in range(len(weights)):
        tradable_count += statuses[i] == TRADABLE
    if tradable_count and not _solve_trade(data, weights, holdings, statuses, max_turnover):
        return False
    is_within_turnover = _satisfies_turnover(data, weights, holdings, max_turnover + LIMIT_TOLERANCE)
    return is_within_turnover and _is_feasible(data, weights, statuses, ABSENT, LIMIT_TOLERANCE)


@kernel
def contains_weights(data: int, weights: FloatArray, statuses: IntArray) -> bool:
    """Implement `CONTAINS`. It ignores the sum, which an unpaid holding cost raises above 1."""
    return _satisfies_limits(data, weights, statuses, ABSENT, LIMIT_TOLERANCE)


@kernel
def _solve_trade(data: int, weights: FloatArray, holdings: FloatArray, statuses: IntArray, max_turnover: float) -> bool:
    """Project `weights`, onto relaxed limits if necessary, and return whether the solver succeeded."""
    if not is_finite(sum_vector(weights)):
        return False
    workspace = load_workspace(data)
    selection, problem = load_selection(workspace.selection), load_problem(workspace.problem)
    selection.flags[IS_LOADED] = False
    load_asset_bounds(data, weights, statuses)
    load_constraint_bounds(data)
    scatter_vector(holdings, selection.positions, problem.holdings)
    for is_relaxed in (False, True):
        if is_relaxed:
            relax_limits(data, weights, statuses)
        problem.constraint_upper[TURNOVER] = max_turnover
        scatter_vector(weights, selection.positions, problem.point)
        if reconcile_bounds(data) and solve_problem(data, TURNOVER):
            gather_vector(problem.weights, selection.positions, weights)
            return True
    gather_vector(problem.feasible_weights, selection.positions, weights)
    return False


@kernel
def _load_limits(data: int, point: FloatArray) -> bool:
    """Load the stated limits of the assets of `point` unless they are loaded, and return `reconcile_bounds`."""
    selection = load_selection(load_workspace(data).selection)
    if not selection.flags[IS_LOADED]:
        load_asset_bounds(data, point, selection.tradable_statuses)
        load_constraint_bounds(data)
        selection.flags[IS_LOADED] = reconcile_bounds(data)
    return bool(selection.flags[IS_LOADED])


@kernel
def _restrict_polytope(data: int, columns: IntArray) -> None:
    workspace = load_workspace(data)
    selection, positions = load_selection(workspace.selection), load_layout(workspace.layout).positions
    source, target = load_polytope(selection.market_polytope), load_polytope(selection.polytope)
    indices = selection.column_indices
    selection.flags[SELECTED_COUNT] = len(columns)
    for column in range(len(indices)):
        indices[column] = -1
    for i in range(len(columns)):
        column = columns[i]
        selection.columns[i], selection.positions[i], indices[column] = column, positions[column], i
        target.lower[i], target.upper[i] = source.lower[column], source.upper[column]
    target.cash_index[0] = indices[source.cash_index[0]] if source.cash_index[0] >= 0 else -1
    entry_count = 0
    for row in range(len(source.row_lower)):
        for entry in range(source.row_starts[row], source.row_starts[row + 1]):
            index = indices[source.row_columns[entry]]
            if index >= 0:
                target.row_columns[entry_count], target.row_values[entry_count] = index, source.row_values[entry]
                entry_count += 1
        target.row_starts[row + 1] = entry_count


@kernel
def _satisfies_bounds(data: int, weights: FloatArray, statuses: IntArray, exempt_status: int, tolerance: float) -> bool:
    """Return whether each weight whose status is below `exempt_status` is within `tolerance` of its bounds."""
    polytope = load_polytope(load_selection(load_workspace(data).selection).polytope)
    breach_count = 0
    for i in range(len(weights)):
        is_within = (polytope.lower[i] - tolerance <= weights[i]) & (weights[i] <= polytope.upper[i] + tolerance)
        breach_count += (statuses[i] < exempt_status) & (not is_within)
    return breach_count == 0


@kernel
def _is_feasible(data: int, weights: FloatArray, statuses: IntArray, exempt_status: int, tolerance: float) -> bool:
    has_unit_sum = abs(sum_vector(weights) - 1) <= max(tolerance, _SUM_TOLERANCE)
    return has_unit_sum and _satisfies_limits(data, weights, statuses, exempt_status, tolerance)


@kernel(inline=False)
def _satisfies_limits(data: int, weights: FloatArray, statuses: IntArray, exempt_status: int, tolerance: float) -> bool:
    """Return whether `weights` meets the limits within `tolerance`, or a sum's rounding error if that is larger."""
    workspace = load_workspace(data)
    polytope = load_polytope(load_selection(workspace.selection).polytope)
    row_scales, sum_tolerance = load_layout(workspace.layout).row_scales, max(tolerance, _SUM_TOLERANCE)
    if not _satisfies_bounds(data, weights, statuses, exempt_status, tolerance):
        return False
    for row in range(len(row_scales)):
        value = compute_sparse_dot(polytope.row_starts, polytope.row_columns, polytope.row_values, row, weights)
        row_tolerance = max(tolerance, _SUM_TOLERANCE * row_scales[row])
        if not polytope.row_lower[row] - row_tolerance <= value <= polytope.row_upper[row] + row_tolerance:
            return False
    gross_exposure, cash_index = 0.0, polytope.cash_index[0]
    if polytope.max_gross_exposure < math.inf:
        for i in range(len(weights)):
            gross_exposure += abs(weights[i]) if i != cash_index else 0.0
    return bool(gross_exposure <= polytope.max_gross_exposure + sum_tolerance)


@kernel
def _satisfies_turnover(data: int, weights: FloatArray, holdings: FloatArray, max_turnover: float) -> bool:
    turnover, cash_index = 0.0, load_polytope(load_selection(load_workspace(data).selection).polytope).cash_index[0]
    if max_turnover < math.inf:
        for i in range(len(weights)):
            turnover += abs(weights[i] - holdings[i]) if i != cash_index else 0.0
    return turnover <= max_turnover
