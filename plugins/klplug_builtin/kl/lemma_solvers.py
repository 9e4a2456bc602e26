"""Closed-form solvers, which map the moments m, v and C (`spread`) to a mean step τ and a precision gain q."""

import math

from klplug.kernels import (
    FLOORED,
    GATE_CLOSED,
    IDLE,
    NOT_FINITE,
    UNMET,
    UPDATED,
    FloatArray,
    IntArray,
    is_finite,
    kernel,
)
from klplug_builtin.kl import coefficients
from klplug_builtin.kl.layout import (
    DIRECTION,
    EPSILON,
    F_SLOPE,
    F_VALUE,
    H_CURVATURE,
    H_SLOPE,
    H_VALUE,
    PHI,
    SolverResult,
    evaluate_curve,
)

_MARGIN_TOLERANCE = 1e-12  # a margin with |z| at most this is 0, so that rounding cannot open the hinge's gate


@kernel(strict=True)
def compute_margin(functions: IntArray, parameters: FloatArray, m: float) -> float:
    """Return the margin z = y·f(m) − ε."""
    return float(parameters[DIRECTION] * evaluate_curve(functions, parameters, F_VALUE, m) - parameters[EPSILON])


@kernel(strict=True)
def is_constraint_satisfied(h_value: float, v: float, phi: float) -> bool:
    """Return whether `h_value` ≥ φ√v."""
    return h_value > 0 and h_value**2 >= phi**2 * v


@kernel(strict=True)
def make_undefined_result(m: float) -> SolverResult:
    """Return the outcome `UNMET` if `m <= 0` (outside the link's domain), otherwise `NOT_FINITE`."""
    return 0.0, 0.0, UNMET if m <= 0 else NOT_FINITE


@kernel(strict=True, inline=False)
def solve_closed_form(functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float) -> SolverResult:
    """Evaluate the paper's lemmas, which expand h and f around the current mean."""
    phi, z = parameters[PHI], compute_margin(functions, parameters, m)
    if abs(z) <= _MARGIN_TOLERANCE:
        z = 0.0
    lam, h1 = evaluate_curve(functions, parameters, H_VALUE, z), evaluate_curve(functions, parameters, H_SLOPE, z)
    h2, f1 = evaluate_curve(functions, parameters, H_CURVATURE, z), evaluate_curve(functions, parameters, F_SLOPE, m)
    if is_finite(z) and is_constraint_satisfied(lam, v, phi):  # even if h or its derivatives overflow
        return 0.0, 0.0, IDLE
    if not is_finite(z + lam + h1 + h2 + f1):
        return make_undefined_result(m)
    if abs(h1 * f1) < 1e-100:  # treated as zero, because λ′ contains its square
        return 0.0, 0.0, GATE_CLOSED

    alpha = coefficients.compute_multiplier(lam, coefficients.compute_margin_rate(h1, f1, spread), v, phi)
    gain = coefficients.compute_precision_gain(alpha, v, phi)
    if coefficients.compute_step_denominator(alpha, h2, f1, spread) <= 0:
        return 0.0, gain, FLOORED
    return coefficients.compute_mean_step(alpha, h1, h2, f1, spread, parameters[DIRECTION]), gain, UPDATED


@kernel(strict=True, inline=False)
def solve_variance_constraint(
    functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float
) -> SolverResult:
    """Solve the CWMR-Var step, whose constraint bounds the variance instead of the standard deviation."""
    phi, z = parameters[PHI], compute_margin(functions, parameters, m)
    a, b, c = 2 * phi * v * spread, spread + 2 * phi * v * z, z - phi * v
    if c >= 0:
        return 0.0, 0.0, IDLE
    root = math.sqrt(b * b - 4 * a * c)
    alpha = -2 * c / (b + root) if b > 0 else (root - b) / (2 * a)
    return parameters[DIRECTION] * alpha, 2 * alpha * phi, UPDATED
