"""Non-negativity tests for a polynomial that is represented by its derivatives at 0, highest order first."""

import math

import numpy as np

from klplug.compiler.jit import kernel
from klplug.utils.typing import FloatArray


@kernel(strict=True)
def evaluate_derivative(derivatives: FloatArray, degree: int, t: float) -> float:
    """Evaluate at `t` the derivative of the polynomial that has degree `degree`."""
    value = derivatives[0]
    for k in range(1, degree + 1):
        value = derivatives[k] + value * t / (degree - k + 1)
    return float(value)


@kernel(strict=True)
def _bisect_root(derivatives: FloatArray, degree: int, low: float, high: float) -> float:
    is_increasing = evaluate_derivative(derivatives, degree, low) < 0
    while True:
        middle = (low + high) / 2
        if not low < middle < high:
            return low
        if (evaluate_derivative(derivatives, degree, middle) < 0) == is_increasing:
            low = middle
        else:
            high = middle


@kernel(strict=True, allocates=True, inline=False)
def _is_non_negative_at_extrema(derivatives: FloatArray, end: float) -> bool:
    # Each derivative is monotone between the roots of the next, which therefore bracket its own.
    degree = len(derivatives) - 1
    points, point_count = np.full(degree + 1, end), 1
    for derivative_degree in range(1, degree):
        low, root_count = 0.0, 0
        for k in range(point_count):
            high = points[k]
            if (evaluate_derivative(derivatives, derivative_degree, low) < 0) != (
                evaluate_derivative(derivatives, derivative_degree, high) < 0
            ):
                points[root_count] = _bisect_root(derivatives, derivative_degree, low, high)
                root_count += 1
            low = high
        points[root_count], point_count = end, root_count + 1
    min_value = 0.0
    for k in range(point_count):
        min_value = min(min_value, evaluate_derivative(derivatives, degree, points[k]))
    return min_value == 0


@kernel(strict=True)
def is_non_negative(derivatives: FloatArray, end: float) -> bool:
    """Return whether the polynomial is non-negative on `[0, end]`; `end` may be infinite."""
    degree = len(derivatives) - 1
    if end == math.inf:
        leading_index = 0
        while leading_index < degree and derivatives[leading_index] == 0:
            leading_index += 1
        if derivatives[leading_index] < 0 or leading_index == degree:
            return bool(derivatives[leading_index] >= 0)
        end = 1.0
        for k in range(leading_index + 1, degree + 1):  # Fujiwara's bound on the roots
            end = max(end, 2 * degree * (abs(derivatives[k]) / derivatives[leading_index]) ** (1 / (k - leading_index)))
        end = min(end, 1e300)
    bound = min(derivatives[0], 0.0)  # a lower bound from the negative terms decides most cases
    for k in range(1, degree):
        bound = min(derivatives[k], 0.0) + bound * end / (degree - k + 1)
    return bool(derivatives[degree] + bound * end >= 0) or _is_non_negative_at_extrema(derivatives, end)
