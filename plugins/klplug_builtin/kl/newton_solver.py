"""The exact solver's fast path: a bracketed Newton iteration on the displacement of the mean return.

A displacement d implies, through stationarity, the multiplier α = d/(C·h′·f′), and so the deviation √u of Lemma 3.
The solution is where the constraint binds: h = φ√u. Unlike the objective's own derivative, this residual is smooth
where h crosses zero, and it gives q without cancellation.
"""

import math

from klplug.kernels import IDLE, UNMET, UPDATED, FloatArray, IntArray, is_finite, kernel
from klplug_builtin.kl import coefficients
from klplug_builtin.kl.layout import (
    DIRECTION,
    F_CURVATURE,
    F_SLOPE,
    H_CURVATURE,
    H_SLOPE,
    H_VALUE,
    PHI,
    SolverResult,
    evaluate_curve,
)
from klplug_builtin.kl.lemma_solvers import compute_margin, is_constraint_satisfied, make_undefined_result

MAX_DISTANCE = 1e12
_STEP_TOLERANCE = 1e-8  # relative; the error after such a Newton step is of the order of its square


@kernel(strict=True, inline=False)
def evaluate_constraint(functions: IntArray, parameters: FloatArray, m: float) -> tuple[float, float, float]:
    """Return h(y·f(m) − ε) and its first two derivatives with respect to y·m."""
    z = compute_margin(functions, parameters, m)
    f1, f2 = evaluate_curve(functions, parameters, F_SLOPE, m), evaluate_curve(functions, parameters, F_CURVATURE, m)
    h1, h2 = evaluate_curve(functions, parameters, H_SLOPE, z), evaluate_curve(functions, parameters, H_CURVATURE, z)
    value = evaluate_curve(functions, parameters, H_VALUE, z) if is_finite(z) else math.nan
    return value, h1 * f1, h2 * f1 * f1 + h1 * f2 * parameters[DIRECTION]


@kernel(strict=True, inline=False)
def solve_by_newton(functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float) -> SolverResult:
    """Return a local minimum of the divergence, where the stationarity condition holds and the constraint binds."""
    y, phi = parameters[DIRECTION], parameters[PHI]
    value, slope, curvature = evaluate_constraint(functions, parameters, m)
    if is_constraint_satisfied(value, v, phi):  # even if h or its derivatives overflow
        return 0.0, 0.0, IDLE
    if not is_finite(value + slope):
        return make_undefined_result(m)

    # The initial guess is the closed-form solution. Where the slope is 0, it is the one for h(z) = z.
    if slope == 0:
        value, slope = compute_margin(functions, parameters, m), evaluate_curve(functions, parameters, F_SLOPE, m)
    distance = coefficients.compute_multiplier(value, slope * slope * spread, v, phi) * slope * spread
    if not 0 < distance < MAX_DISTANCE:
        distance = math.sqrt(spread)
    elif value < 0:
        distance = min(distance, max(abs(m), 1.0))
    low, high, high_value, high_slope = 0.0, math.inf, math.nan, 0.0
    for iteration in range(400):
        value, slope, curvature = evaluate_constraint(functions, parameters, m + y * distance)
        residual, newton_step = value, math.nan
        if slope > 0:
            alpha = distance / (spread * slope)
            deviation = coefficients.compute_deviation(alpha, v, phi)
            alpha_slope = (1 - distance * curvature / slope) / (spread * slope)
            residual = value - phi * deviation
            residual_slope = slope + phi * phi * v * deviation / (2 * deviation + alpha * phi * v) * alpha_slope
            newton_step = -residual / residual_slope if residual_slope > 0 else math.nan
            if (
                abs(newton_step) <= _STEP_TOLERANCE * distance
                and abs(newton_step * curvature) <= _STEP_TOLERANCE * slope
            ):
                gain = coefficients.compute_precision_gain(alpha + alpha_slope * newton_step, v, phi)
                return y * (distance + newton_step) / spread, gain, UPDATED
        if residual <= 0:
            low = distance
        else:  # beyond the root, or NaN outside the link's domain
            high, high_value, high_slope = distance, value, slope
        if low > MAX_DISTANCE or low >= high * (1 - 4e-16):
            break
        if low < distance + newton_step < high and (iteration < 20 or iteration % 2):
            distance += newton_step
        else:
            distance = 4 * distance if high == math.inf else (low + high) / 2

    if not high_value > 0:
        return 0.0, 0.0, UNMET
    # The bracket converged to a kink of h. If h > 0 there, h = φ√u determines q; if h = 0, the right-hand slope does.
    if high_value > 1e-9 * phi * math.sqrt(v) or not high_slope > 0:
        return y * high / spread, max((phi / high_value) ** 2 - 1 / v, 0.0), UPDATED
    return y * high / spread, coefficients.compute_precision_gain(high / (spread * high_slope), v, phi), UPDATED
