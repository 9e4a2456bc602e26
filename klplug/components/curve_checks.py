"""Numerical checks of a constraint or link, which run before its first use and in `klplug.testing`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from klplug.compiler.jit import compile_lazily, kernel
from klplug.kernels.conventions import call_curve
from klplug.kernels.signatures import INDICES, INPUT_VECTOR, VECTOR
from klplug.utils.typing import FloatArray, IntArray

type Evaluator = Callable[[FloatArray, int], FloatArray]
"""A function that returns a curve's derivative of the given order at the given points."""

SAMPLE_OFFSETS = np.geomspace(np.pi * 1e-4, np.pi * 3, 120)
"""Positive offsets that avoid round numbers, where a piecewise function is likely to be non-differentiable."""
_DIFFERENCE_STEP = 1e-7


class CurveFault(NamedTuple):
    """An argument at which a check fails. It formats as its description."""

    point: float
    description: str

    def __str__(self) -> str:
        return self.description


@kernel(strict=True)
def _evaluate_from_cursor(
    address: int, parameters: FloatArray, points: FloatArray, cursor: IntArray, out: FloatArray
) -> None:
    for i in range(cursor[0], len(points)):
        cursor[0] = i + 1  # so that a call after an exception continues with the next point
        out[i] = call_curve(address, (points[i], parameters))


_get_evaluation_loop = compile_lazily(
    _evaluate_from_cursor, types.none(types.int64, INPUT_VECTOR, INPUT_VECTOR, INDICES, VECTOR)
)


def evaluate_at_points(address: int, parameters: FloatArray, points: FloatArray) -> FloatArray:
    """Return the values of the kernel at `address`, with NaN where it raises an exception other than `IndexError`."""
    run_loop, values, cursor = _get_evaluation_loop(), np.full(len(points), math.nan), np.zeros(1, np.int64)
    while cursor[0] < len(points):
        try:
            run_loop(address, parameters, points, cursor, values)
        except IndexError:
            raise
        except Exception:  # an author can mark the boundary of the domain with any exception
            continue
    return values


def find_derivative_error(evaluate: Evaluator, points: FloatArray) -> CurveFault | None:
    """Compare the slope and the curvature with finite differences, at the `points` where both sides are finite."""
    for order, role in enumerate(("slope", "curvature")):
        right_values, left_values = (
            evaluate(points + _DIFFERENCE_STEP, order),
            evaluate(points - _DIFFERENCE_STEP, order),
        )
        actual = evaluate(points, order + 1)
        with np.errstate(all="ignore"):
            expected = (right_values - left_values) / (2 * _DIFFERENCE_STEP)
            rounding_error = 4e-16 * (1 + abs(right_values)) / _DIFFERENCE_STEP
            is_wrong = np.isfinite(actual) & (abs(actual - expected) > 1e-5 * abs(expected) + 10 * rounding_error)
        if is_wrong.any():
            # The difference is the mean derivative over its interval, which may contain a kink or a steep section.
            edges = np.array([evaluate(points + step, order + 1) for step in (-_DIFFERENCE_STEP, _DIFFERENCE_STEP)])
            is_wrong &= ~((edges.min(axis=0) < expected) & (expected < edges.max(axis=0)))
        if is_wrong.any():
            i = is_wrong.argmax()
            description = f"the {role} at {points[i]:.6g} is {actual[i]:.6g}"
            return CurveFault(float(points[i]), f"{description}, but the finite difference is {expected[i]:.6g}")
    return None


def find_decrease(evaluate: Evaluator, points: FloatArray) -> CurveFault | None:
    """Describe the first decrease of the value between two consecutive `points`."""
    values = evaluate(points, 0)
    with np.errstate(all="ignore"):
        is_decreasing = values[1:] - values[:-1] < -1e-14 * (1 + abs(values[1:]))
    if not is_decreasing.any():
        return None
    i = is_decreasing.argmax()
    start, end = (f"{values[index]:.6g} at {points[index]:.6g}" for index in (i, i + 1))
    return CurveFault(float(points[i]), f"the value decreases from {start} to {end}")
