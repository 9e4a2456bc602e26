"""Euclidean projection onto the simplex, without sorting."""

from klplug.compiler.intrinsics import max_fastmath
from klplug.compiler.jit import kernel
from klplug.kernels.scalars import subtract_strict
from klplug.kernels.vectors import find_max
from klplug.utils.typing import FloatArray


@kernel
def find_simplex_threshold(point: FloatArray, max_value: float) -> float:
    """Find the threshold of the Euclidean projection of a point onto the simplex.

    The method is Michelot's iteration: Newton's method on a convex piecewise-linear function. Subtracting `max_value`
    first keeps it accurate at any offset.

    Parameters
    ----------
    point
        The point to project.
    max_value
        The largest coordinate of the point.

    Returns
    -------
    float
        The threshold for which `max(point - max_value - threshold, 0)` sums to 1.
    """
    threshold = -min(max_value, 1.0) if max_value > 0 else -1.0
    previous_count = -1
    for iteration in range(len(point) + 2):
        active_sum, active_count = 0.0, 0
        for i in range(len(point)):
            shifted_value = subtract_strict(point[i], max_value)
            active_sum += shifted_value if shifted_value > threshold else 0.0
            active_count += shifted_value > threshold
        # After the first step the threshold only increases, so a larger count is a rounding error that could cycle.
        if active_count == previous_count or (iteration > 1 and active_count > previous_count):
            break
        threshold, previous_count = (active_sum - 1) / active_count, active_count
        if active_count == 1 and iteration:
            break
    return threshold


@kernel
def compute_projected_weight(value: float, max_value: float, threshold: float) -> float:
    """Compute one coordinate of a projection onto the simplex.

    Parameters
    ----------
    value
        The coordinate before the projection.
    max_value
        The largest coordinate of the point.
    threshold
        The result of `find_simplex_threshold`.

    Returns
    -------
    float
        `max(value - max_value - threshold, 0)`.
    """
    weight = subtract_strict(subtract_strict(value, max_value), threshold)
    return 0.0 if weight < 0 else weight


@kernel
def project_with_max(point: FloatArray, max_value: float) -> None:
    """Project like `project_onto_simplex`, given the largest coordinate.

    Parameters
    ----------
    point
        The point, overwritten with its projection.
    max_value
        The largest coordinate of the point.
    """
    threshold = find_simplex_threshold(point, max_value)
    for i in range(len(point)):
        point[i] = compute_projected_weight(point[i], max_value, threshold)


@kernel
def project_onto_simplex(point: FloatArray) -> None:
    """Replace a point by the nearest portfolio in Euclidean distance.

    Parameters
    ----------
    point
        The point, overwritten with its projection.
    """
    project_with_max(point, find_max(point))


@kernel
def step_and_project(weights: FloatArray, step_size: float, direction: FloatArray) -> None:
    """Set `weights` to the Euclidean projection of `weights + step_size * direction` onto the simplex.

    Parameters
    ----------
    weights
        The starting point, overwritten with the result.
    step_size
        The factor on `direction`.
    direction
        A vector with the length of `weights`.
    """
    max_value = -1e308
    for i in range(len(weights)):
        weights[i] += step_size * direction[i]
        max_value = max_fastmath(max_value, weights[i])
    project_with_max(weights, max_value)
