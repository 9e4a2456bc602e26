"""The exact solver, which returns the global minimum of the divergence for any nondecreasing h and f."""

import math

from klplug.kernels import IDLE, NOT_FINITE, UPDATED, FloatArray, IntArray, kernel
from klplug_builtin.kl.global_search import solve_by_search
from klplug_builtin.kl.layout import DIRECTION, SolverResult
from klplug_builtin.kl.newton_solver import solve_by_newton

# Indices into `state.parameters`, whose last three values are the region that `convexity` appends.
REGION_START, REGION_END, MAX_SPREAD = range(-3, 0)

_MAX_LOG = 710.0  # exceeds the logarithm of every finite float


@kernel(strict=True)
def _is_global_minimum(parameters: FloatArray, m: float, v: float, spread: float, result: SolverResult) -> bool:
    """Return whether the convex region contains every step that could have a lower divergence than `result`."""
    (tau, gain, outcome), position = result, parameters[DIRECTION] * m
    if position < parameters[REGION_START] or spread > parameters[MAX_SPREAD]:
        return False
    if parameters[REGION_END] == math.inf:
        return True
    # Twice the divergence of `result` is at most τ²C + ln(1 + qv), and that of a displacement d is at least d²/C.
    max_distance = max(parameters[REGION_END] - position, 0.0)
    surplus = max_distance * max_distance - (tau * spread) ** 2
    return outcome == UPDATED and bool(surplus > spread * _MAX_LOG or surplus > spread * math.log1p(gain * v))


@kernel(strict=True, inline=False)
def solve_exact_step(functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float) -> SolverResult:
    """Return the result of the Newton iteration if convexity makes it the global minimum, and otherwise search."""
    result = solve_by_newton(functions, parameters, m, v, spread)
    if result[2] in (IDLE, NOT_FINITE) or _is_global_minimum(parameters, m, v, spread, result):
        return result
    return solve_by_search(functions, parameters, m, v, spread)
