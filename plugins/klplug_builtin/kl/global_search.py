"""The exact solver's global search, which assumes only that h and f are nondecreasing.

At a displacement d ≥ 0 of y·m, the divergence is d²/(2C) + P(d). The penalty P is ½(r − ln r − 1), with
r = min(1, h²/(φ²v)), and is infinite where h ≤ 0. It never increases, so a sample at b bounds the divergence at every
d ≤ b from below by d²/(2C) + P(b). The search moves from a large d to 0, and skips what that bound excludes. Each local
minimum that the samples bracket is located by bisection.
"""

import math
from typing import NamedTuple

from klplug.kernels import UNMET, UPDATED, FloatArray, IntArray, is_finite, kernel
from klplug_builtin.kl import coefficients
from klplug_builtin.kl.layout import DIRECTION, EPSILON, F_SLOPE, H_SLOPE, H_VALUE, PHI, SolverResult, evaluate_curve
from klplug_builtin.kl.lemma_solvers import compute_margin
from klplug_builtin.kl.newton_solver import MAX_DISTANCE

DIVERGENCE_TOLERANCE = 1e-4
"""The most by which a minimum that leaves no trace in the samples can be lower than the result.

It is relative below a divergence of 1. The number of samples grows as its inverse square root.
"""
_MAX_ITERATIONS = 300
_MAX_STRICT_SAMPLES = 1000


class _Problem(NamedTuple):
    functions: IntArray
    parameters: FloatArray
    m: float
    spread: float
    required_value: float  # φ√v
    min_margin: float
    resolution: float  # the rounding error of a displacement


class _Sample(NamedTuple):
    distance: float
    divergence: float
    penalty: float  # NaN outside the domain of h or f
    penalty_rate: float  # −P′
    is_descending: bool  # whether the divergence decreases as `distance` increases
    value: float
    slope: float


@kernel(strict=True)
def compute_resolution(parameters: FloatArray, m: float) -> float:
    """Return a bound on the change of `m` that rounding in y·f(m) − ε can hide."""
    return float(1e-15 * (1 + abs(m) + abs(parameters[EPSILON])))


@kernel(strict=True, inline=False)
def _evaluate_sample(problem: _Problem, distance: float) -> _Sample:
    functions, parameters = problem.functions, problem.parameters
    m = problem.m + parameters[DIRECTION] * distance
    z, f1 = compute_margin(functions, parameters, m), evaluate_curve(functions, parameters, F_SLOPE, m)
    # A link that has decreased is beyond a pole, such as that of −1/m at 0.
    is_defined = is_finite(z) and z >= problem.min_margin and not f1 < 0
    value = evaluate_curve(functions, parameters, H_VALUE, z) if is_defined else math.nan
    if not value > 0:
        return _Sample(distance, math.inf, math.inf if value <= 0 else math.nan, math.inf, value <= 0, value, 0.0)
    slope = evaluate_curve(functions, parameters, H_SLOPE, z) * f1
    ratio = min(value / problem.required_value, 1.0)
    penalty, rate = (ratio * ratio - 1) / 2 - math.log(ratio), slope * (1 - ratio * ratio) / value
    divergence = distance * distance / (2 * problem.spread) + penalty
    return _Sample(distance, divergence, penalty, rate, distance < problem.spread * rate, value, slope)


@kernel(strict=True)
def _estimate_rounding_error(problem: _Problem, sample: _Sample) -> float:
    """Return the rounding error of the divergence near a minimum at `sample`."""
    return 1e-15 * (1 + sample.divergence) + problem.resolution * sample.distance / problem.spread


@kernel(strict=True)
def _descends_towards(sample: _Sample, other: _Sample) -> bool:
    return sample.is_descending == (other.distance > sample.distance)


@kernel(strict=True)
def _contains_jump(left: _Sample, right: _Sample, rounding_error: float) -> bool:
    """Return whether the penalty decreases between the samples by more than its slopes at both of them explain."""
    max_rate = max(left.penalty_rate, right.penalty_rate)
    return left.penalty - right.penalty > max_rate * (right.distance - left.distance) + rounding_error


@kernel(strict=True, inline=False)
def _find_local_minimum(problem: _Problem, lower: _Sample, upper: _Sample, cutoff: float) -> _Sample:
    """Bisect between `lower`, which descends towards `upper`, and `upper`, whose divergence is at least as large.

    It stops early once the divergence between them cannot be below `cutoff`.
    """
    for _ in range(_MAX_ITERATIONS):
        left, right = (lower, upper) if lower.distance < upper.distance else (upper, lower)
        distance = (left.distance + right.distance) / 2
        lower_bound = left.distance * left.distance / (2 * problem.spread) + right.penalty
        if lower_bound > cutoff or not left.distance < distance < right.distance:
            break
        middle = _evaluate_sample(problem, distance)
        if middle.divergence > lower.divergence + _estimate_rounding_error(problem, lower):
            upper = middle
        else:
            lower, upper = middle, upper if _descends_towards(middle, upper) else lower
    return lower


@kernel(strict=True, allocates=True, inline=False)
def _is_defined(problem: _Problem, distance: float) -> bool:
    try:
        return not math.isnan(_evaluate_sample(problem, distance).penalty)
    except Exception:  # a curve can mark the end of its domain with any exception
        return False


@kernel(strict=True)
def _find_search_limit(problem: _Problem, origin: _Sample) -> tuple[_Sample, _Sample]:
    """Return a sample beyond which the minimum cannot lie, and the best sample up to it."""
    limit = best = origin
    undefined_distance = math.inf
    for _ in range(_MAX_ITERATIONS):
        distance = min(max(4 * limit.distance, math.sqrt(problem.spread)), (limit.distance + undefined_distance) / 2)
        is_bounded = limit.penalty == 0 or limit.distance * limit.distance >= 2 * problem.spread * best.divergence
        if is_bounded or limit.distance > MAX_DISTANCE or not limit.distance < distance < undefined_distance:
            break
        if _is_defined(problem, distance):
            limit = _evaluate_sample(problem, distance)
            best = limit if limit.divergence < best.divergence else best
        else:
            undefined_distance = distance
    return limit, best


@kernel(strict=True)
def _find_global_minimum(problem: _Problem) -> _Sample:
    """Return the global minimum, whose divergence is infinite if no step is feasible."""
    origin = _evaluate_sample(problem, 0.0)
    right, best = _find_search_limit(problem, origin)
    if math.isnan(origin.penalty) or best.divergence == math.inf:
        return origin
    best = _find_local_minimum(problem, best, right if best.is_descending else origin, math.inf)
    min_penalty, strict_count = right.penalty, 0
    while right.distance > 0:
        rounding_error = _estimate_rounding_error(problem, best)
        tolerance = DIVERGENCE_TOLERANCE * min(best.divergence, 1.0) + rounding_error
        cutoff = best.divergence - rounding_error
        max_mean_term = min(best.divergence - min_penalty, right.distance * right.distance / (2 * problem.spread))
        left = _evaluate_sample(problem, math.sqrt(2 * problem.spread * max(max_mean_term - tolerance, 0.0)))
        if strict_count < _MAX_STRICT_SAMPLES and _contains_jump(left, right, rounding_error):
            # A jump can hide a minimum that the samples do not bracket, so skip only what the bound strictly excludes.
            distance = math.sqrt(2 * problem.spread * max(max_mean_term - 2 * rounding_error, 0.0))
            left, strict_count = _evaluate_sample(problem, distance), strict_count + 1
        lower, upper = (left, right) if left.divergence <= right.divergence else (right, left)
        if left.divergence < cutoff and not left.is_descending:
            lower, upper = left, origin
        if lower.divergence < math.inf and _descends_towards(lower, upper):
            candidate = _find_local_minimum(problem, lower, upper, cutoff)
            best = candidate if candidate.divergence < cutoff else best
        right, min_penalty = left, left.penalty if left.penalty > min_penalty else min_penalty
    # On a plateau that includes d = 0, the bisection approaches 0 without reaching it.
    return origin if best.slope == 0 and best.value == origin.value else best


@kernel(strict=True, inline=False)
def solve_by_search(functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float) -> SolverResult:
    """Return the global minimum of the divergence, given that the current belief violates the constraint."""
    y, phi, z = parameters[DIRECTION], parameters[PHI], compute_margin(functions, parameters, m)
    resolution = compute_resolution(parameters, m)
    best = _find_global_minimum(
        _Problem(functions, parameters, m, spread, phi * math.sqrt(v), z - 1e-9 * (1 + abs(z)), resolution)
    )
    if best.divergence == math.inf:
        return 0.0, 0.0, UNMET
    distance = best.distance
    if best.slope > 0:
        # At a stationary point, α gives q without the cancellation in h.
        alpha = distance / (spread * best.slope)
        if abs(best.value - phi * coefficients.compute_deviation(alpha, v, phi)) <= resolution * best.slope:
            return y * distance / spread, coefficients.compute_precision_gain(alpha, v, phi), UPDATED
    if distance > 0 and not best.is_descending:
        distance += resolution  # so that rounding cannot put the new mean before a jump of h
    return y * distance / spread, max((phi / best.value) ** 2 - 1 / v, 0.0), UPDATED
