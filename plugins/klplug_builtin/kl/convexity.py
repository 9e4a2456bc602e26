"""The region in which the divergence of a step is convex, so that the exact solver needs no global search.

Let t = y·m and g(t) = h(y·f(m) − ε). The divergence is convex in t wherever C·(ln g)″ ≤ 1. The region is an interval of
t and a maximum C. It is known for the built-in curves. For others, a compiled scan of ln g determines it once for each
set of parameter values.
"""

import math
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import types

from klplug import Constraint, Link, Recipe
from klplug.kernels import INDICES, INPUT_VECTOR, VECTOR, Convention, FloatArray, IntArray, is_finite, kernel
from klplug_builtin.components.curves import CONSTRAINTS, LINKS
from klplug_builtin.kl.exact_solver import MAX_SPREAD, REGION_END, REGION_START
from klplug_builtin.kl.global_search import DIVERGENCE_TOLERANCE, compute_resolution
from klplug_builtin.kl.layout import DIRECTION, EPSILON, PHI, SHRINKAGE
from klplug_builtin.kl.newton_solver import evaluate_constraint

_MAX_POSITION = 100.0
_MAX_SAMPLE_COUNT = 50_000
_MIN_VALUE = 1e-290  # a smaller g is treated as 0, because its derivatives can be subnormal
_RELATIVE_ERROR = 1e-9  # the assumed accuracy of g and g′
_SCAN = Convention(types.none(INDICES, INPUT_VECTOR, VECTOR))


class _LogSample(NamedTuple):
    """ln g and its derivatives at t = `position`. `value` is −∞ where g ≤ 0, and NaN where g is not finite."""

    position: float
    value: float
    slope: float
    curvature: float


def append_convex_region(recipe: Recipe, constraint: Constraint, link: Link) -> None:
    """Append the convex region of `constraint` and `link` to `recipe.parameters`."""
    parameters = list(recipe.parameters)
    if constraint in CONSTRAINTS and link in LINKS:
        # ln z and ln z² are concave in t, except under z = −ln(−t) − ε, for which they are concave up to z = 1.
        is_bounded = link.name == "log" and parameters[DIRECTION] < 0
        end = -math.exp(min(-1 - parameters[EPSILON], 700)) if is_bounded else math.inf
        region: tuple[float, ...] = (-math.inf, end, math.inf)
    else:
        parameters[PHI] = parameters[SHRINKAGE] = 0.0  # g depends on neither, so a sweep over them scans once
        region = scan_convex_region(tuple(recipe.functions), tuple(parameters))
    recipe.parameters = [*recipe.parameters, *region]


@lru_cache(maxsize=4096)
def scan_convex_region(functions: tuple[int, ...], parameters: tuple[float, ...]) -> tuple[float, ...]:
    """Return the start, the end and the maximum C of the convex region for a recipe's functions and parameters."""
    region, scan = np.array([math.inf, -math.inf, math.inf]), _SCAN.get_callable(_scan_region)
    with suppress(Exception):  # a curve can mark the end of its domain with any exception, which ends the region
        scan(np.array(functions, np.int64), np.array(parameters, np.float64), region)
    return tuple(region.tolist())


@kernel(strict=True)
def _evaluate_log_sample(functions: IntArray, parameters: FloatArray, position: float) -> _LogSample:
    value, slope, curvature = evaluate_constraint(functions, parameters, parameters[DIRECTION] * position)
    if value < _MIN_VALUE:
        return _LogSample(position, -math.inf, 0.0, 0.0)
    log_slope = slope / value
    log_curvature = curvature / value - log_slope * log_slope
    is_defined = is_finite(value + log_curvature) and slope >= 0
    return _LogSample(position, math.log(value) if is_defined else math.nan, log_slope, log_curvature)


@kernel(strict=True)
def _measure_interval(left: _LogSample, right: _LogSample, resolution: float) -> tuple[float, float]:
    """Return the error of the quadratic extrapolation from either end, and a lower bound on the largest (ln g)″."""
    width, rise = right.position - left.position, right.value - left.value
    rounding_error = _RELATIVE_ERROR + resolution * max(left.slope, right.slope)
    left_gap, right_gap = rise - left.slope * width, right.slope * width - rise  # not positive if ln g is concave
    secant_curvature = 2 * (max(left_gap, right_gap) - rounding_error) / (width * width)
    mean_curvature = (right.slope * (1 - _RELATIVE_ERROR) - left.slope) / width
    half_square = width * width / 2
    error = max(abs(left_gap - left.curvature * half_square), abs(right_gap - right.curvature * half_square))
    return error - rounding_error, max(secant_curvature, mean_curvature)


@kernel(strict=True)
def _scan_region(functions: IntArray, parameters: FloatArray, region: FloatArray) -> None:
    """Extend `region` in steps that resolve ln g to `DIVERGENCE_TOLERANCE`, up to its first jump or convex kink."""
    # The scan starts at m = 1/4 or 4, beyond any usual mean return. Convexity beyond m = 10 or 1/10, or above g = 1,
    # ends the region instead of lowering the maximum C, because a step rarely gets there.
    start, usual_end = (0.25, 10.0) if parameters[DIRECTION] > 0 else (-4.0, -0.1)
    left, step, max_curvature = _evaluate_log_sample(functions, parameters, start), 0.01, 0.0
    for _ in range(_MAX_SAMPLE_COUNT):
        resolution = compute_resolution(parameters, left.position)
        step = min(max(step, resolution), 0.05 * max(abs(left.position), 1.0))
        right = _evaluate_log_sample(functions, parameters, left.position + step)
        is_resolved, step_factor = False, 2.0
        if math.isnan(left.value):  # before the domain
            is_resolved = math.isnan(right.value) or step == resolution
        elif left.value == -math.inf:
            is_resolved = right.value == -math.inf or (is_finite(right.value) and step == resolution)
        elif is_finite(right.value):
            error, curvature = _measure_interval(left, right, resolution)
            end_curvature = max(left.curvature, right.curvature, max_curvature)
            is_short = error <= DIVERGENCE_TOLERANCE and right.value - left.value <= 0.1 * max(abs(left.value), 1.0)
            is_resolved = (is_short or step == resolution) and curvature <= 2 * end_curvature
            if is_resolved:
                curvature = max(curvature, end_curvature)
                if curvature > max(max_curvature, 1.0) and (left.value > 0 or left.position > usual_end):
                    return
                max_curvature = curvature
                step_factor = 0.9 * (DIVERGENCE_TOLERANCE / max(error, DIVERGENCE_TOLERANCE / 10)) ** (1 / 3)
                region[REGION_END] = right.position
                region[MAX_SPREAD] = 0.5 / max_curvature if max_curvature > 0 else math.inf  # a safety factor of 2
        if left.position > _MAX_POSITION or (step == resolution and not is_resolved):
            return
        if is_resolved and not math.isnan(left.value):
            region[REGION_START] = min(region[REGION_START], left.position)
        left, step = (right, step * step_factor) if is_resolved else (left, step / 2)
