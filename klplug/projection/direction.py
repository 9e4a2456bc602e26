"""The working set and the search direction of Newton's method, whose Hessian is often singular."""

from klplug.compiler.intrinsics import view_array
from klplug.compiler.jit import kernel
from klplug.projection.layout import FIRST_ROW
from klplug.projection.workspace import load_layout, load_problem, load_system, load_workspace

NO_DIRECTION, NEWTON_DIRECTION, NULL_DIRECTION = range(3)

_MIN_RELATIVE_PIVOT = 1e-12
_MIN_RELATIVE_COMPONENT = 1e-13


@kernel
def select_working_set(data: int, tolerance: float, can_grow: bool) -> tuple[int, int, float]:
    """Select the equalities, the constraints that have a multiplier and, if `can_grow`, the violated ones.

    Returns the number of slots, the number of them that `pivot_order` lists as selected, and the largest residual.
    """
    workspace = load_workspace(data)
    problem, system = load_problem(workspace.problem), load_system(workspace.system)
    slot_count, selected_count, max_residual = 0, 0, 0.0
    for constraint in range(load_layout(workspace.layout).first_block):
        multiplier, offset = problem.multipliers[constraint], system.offsets[constraint]
        lower, upper = problem.constraint_lower[constraint] + offset, problem.constraint_upper[constraint] + offset
        value, is_selected = problem.values[constraint], True
        if lower == upper:
            side, target = 0.0, upper
        elif multiplier > 0 or (can_grow and multiplier == 0 and value > upper + tolerance):
            side, target = 1.0, upper
        elif multiplier < 0 or (can_grow and value < lower - tolerance):
            side, target = -1.0, lower
        else:
            side, target, is_selected = 0.0, value, False
            if can_grow:
                max_residual = max(max_residual, value - upper, lower - value)
        system.slots[constraint] = -1
        if is_selected or constraint < FIRST_ROW:
            slot = slot_count
            system.slots[constraint], system.constraints[slot], system.origin[slot] = slot, constraint, multiplier
            system.sides[slot], system.targets[slot], system.residuals[slot] = side, target, value - target
            system.pivot_order[selected_count] = slot
            max_residual = max(max_residual, abs(value - target))
            slot_count, selected_count = slot_count + 1, selected_count + is_selected
    return slot_count, selected_count, max_residual


@kernel
def find_direction(data: int, slot_count: int, selected_count: int, tolerance: float, max_error: float) -> int:
    """Compute a direction of ascent in which no multiplier leaves 0 with the wrong sign, and return its kind.

    A residual up to `tolerance` counts as 0, and an inconsistency must clearly exceed `max_error`.
    """
    system = load_system(load_workspace(data).system)
    order = system.pivot_order
    while True:
        kind = _solve_system(data, slot_count, selected_count, tolerance, max_error)
        kept_count = 0
        for index in range(selected_count):
            slot = order[index]
            if system.origin[slot] != 0 or system.direction[slot] * system.sides[slot] >= 0:
                order[kept_count] = slot
                kept_count += 1
        if kept_count == selected_count:
            return kind
        selected_count = kept_count


@kernel(strict=True)
def _solve_system(data: int, slot_count: int, selected_count: int, tolerance: float, max_error: float) -> int:
    """Solve for Newton's direction or, if the system is inconsistent, for a direction in the Hessian's null space."""
    system = load_system(load_workspace(data).system)
    order, reduced, direction = system.pivot_order, system.reduced_residuals, system.direction
    factor = view_array(system.factor, 0, (slot_count, slot_count))
    for i in range(slot_count * slot_count):
        system.factor[i] = system.hessian[i]
    for slot in range(slot_count):
        reduced[slot] = system.residuals[slot] if abs(system.residuals[slot]) > tolerance else 0.0
        direction[slot] = 0.0

    # Gaussian elimination with diagonal pivoting reveals the rank.
    rank = 0
    while rank < selected_count:
        best_index, best_ratio = -1, _MIN_RELATIVE_PIVOT
        for index in range(rank, selected_count):
            slot = order[index]
            if factor[slot, slot] > best_ratio * system.squared_norms[slot]:
                best_index, best_ratio = index, factor[slot, slot] / system.squared_norms[slot]
        if best_index < 0:
            break
        pivot = order[best_index]
        order[best_index], order[rank] = order[rank], pivot
        rank += 1
        for index in range(rank, selected_count):
            slot = order[index]
            ratio = factor[slot, pivot] / factor[pivot, pivot]
            if ratio != 0:
                reduced[slot] -= ratio * reduced[pivot]
                for column in range(slot_count):
                    factor[slot, column] -= ratio * factor[pivot, column]

    for kind in range(NULL_DIRECTION if rank < selected_count else NEWTON_DIRECTION, NO_DIRECTION, -1):
        slope = norm = 0.0
        for index in range(selected_count - 1, -1, -1):
            slot = order[index]
            if index >= rank:
                component = reduced[slot] if kind == NULL_DIRECTION and abs(reduced[slot]) > tolerance else 0.0
            else:
                component = reduced[slot] if kind == NEWTON_DIRECTION else 0.0
                for later_index in range(index + 1, selected_count):
                    component -= factor[slot, order[later_index]] * direction[order[later_index]]
                component /= factor[slot, slot]
            direction[slot] = component
            slope += component * system.residuals[slot]
            norm += abs(component)
        if norm > 0 and (kind == NEWTON_DIRECTION or slope > 4 * max_error * norm):
            # A component that is only rounding error would bound the step along a ray.
            for slot in range(slot_count):
                if abs(direction[slot]) < _MIN_RELATIVE_COMPONENT * norm:
                    direction[slot] = 0.0
            return kind
    return NO_DIRECTION
