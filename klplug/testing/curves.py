"""Checks of constraints and links."""

import numpy as np

from klplug.components.curve_checks import find_decrease, find_derivative_error
from klplug.components.curves import Constraint, Curve
from klplug.utils.typing import FloatArray


def generate_sample_points(curve: Curve) -> FloatArray:
    """Return sorted arguments for `curve`, including those where it may be non-differentiable."""
    points = curve.get_sample_points()
    breakpoints = [0, curve.default_margin] if isinstance(curve, Constraint) else [1]
    return np.union1d(points, [point for point in breakpoints if points[0] < point < points[-1]])


def _check_derivatives(curve: Curve) -> None:
    if problem := find_derivative_error(curve.evaluate, curve.get_sample_points()):
        raise AssertionError(problem)


def _check_nondecreasing(curve: Curve) -> None:
    if problem := find_decrease(curve.evaluate, generate_sample_points(curve)):
        raise AssertionError(problem)


CURVE_CHECKS = {"derivatives agree with the values": _check_derivatives, "it never decreases": _check_nondecreasing}
