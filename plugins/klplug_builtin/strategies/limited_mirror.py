"""The mirror map onto a run's limits: the portfolio within them that maximizes ⟨w, θ⟩ − R(w)."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from klplug import DataError, Regularizer
from klplug.kernels import (
    DUAL_MAP,
    INPUT_VECTOR,
    STATE,
    VECTOR,
    VECTOR_MAP,
    Convention,
    FloatArray,
    SeparableFunction,
    State,
    call_vector_map,
    compute_exp_nonpositive,
    copy_vector,
    get_polytope,
    has_polytope,
    is_finite,
    kernel,
    project_in_divergence,
    project_onto_limits,
    scale_vector,
    subtract_strict,
    view_array,
)
from klplug_builtin.components import regularizers

BOUNDS_ROW_COUNT = 6
"""The rows of `state.vectors`, after θ, that cache the bounds."""
MULTIPLIER_COUNT = 64
"""The length of `state.numbers`, which holds the warm start. Any further row of the limits starts at 0."""

# Indices into `state.functions`. Mirror descent without limits uses only the first two.
GRADIENT, MIRROR, LIMITED_MIRROR, _SEPARABLE_GRADIENT, _DUAL_MAP, _CONTEXT, _ALLOWS_SHORTS = range(7)

_LIMITED_MIRROR = Convention(types.boolean(STATE, INPUT_VECTOR, VECTOR))
call_limited_mirror = _LIMITED_MIRROR.make_caller()
"""`call_limited_mirror(address, (state, parameters, theta))` writes the weights, and returns whether it succeeded.

For a steep regularizer, it leaves ∇R of the weights, up to a constant, in `theta`. Otherwise `theta` is undefined.
"""


@kernel
def _map_entropy(context: int, theta: FloatArray, parameters: FloatArray, w: FloatArray, slopes: FloatArray) -> None:
    for i in range(len(w)):
        w[i] = slopes[i] = compute_exp_nonpositive(theta[i])


@kernel
def _map_tsallis(context: int, theta: FloatArray, parameters: FloatArray, w: FloatArray, slopes: FloatArray) -> None:
    k = 1 - regularizers.get_tsallis_index(parameters)
    for i in range(len(w)):
        inverse_base = -1 / (k * theta[i])
        w[i] = inverse_base if k == 1 else inverse_base * inverse_base if k == 0.5 else inverse_base ** (1 / k)
        slopes[i] = w[i] * inverse_base


@kernel
def _compute_power_gradient(w: FloatArray, parameters: FloatArray, theta: FloatArray) -> None:
    """Write the gradient of Σ|wᵢ|ᵖ/p."""
    for i in range(len(w)):
        theta[i] = math.copysign(abs(w[i]) ** (parameters[0] - 1), w[i])


@kernel
def _map_power(context: int, theta: FloatArray, parameters: FloatArray, w: FloatArray, slopes: FloatArray) -> None:
    exponent = 1 / (parameters[0] - 1)
    for i in range(len(w)):
        magnitude = abs(theta[i])
        w[i] = math.copysign(magnitude * magnitude if exponent == 2 else magnitude**exponent, theta[i])
        slopes[i] = exponent * w[i] / theta[i] if theta[i] else 0.0


@kernel
def _map_by_differences(
    dual_gradient: int, theta: FloatArray, parameters: FloatArray, w: FloatArray, slopes: FloatArray
) -> None:
    """Call a plugin's ∇R*, and estimate its derivatives by backward differences."""
    for i in range(len(w)):
        w[i] = theta[i] - 1e-7 * (abs(theta[i]) + 1e-3)
    call_vector_map(dual_gradient, (w, parameters, slopes))
    call_vector_map(dual_gradient, (theta, parameters, w))
    for i in range(len(w)):
        slope = subtract_strict(w[i], slopes[i]) / (1e-7 * (abs(theta[i]) + 1e-3))
        slopes[i] = slope if slope > 0 else 0.0


@kernel
def _mirror_euclidean(state: State, parameters: FloatArray, theta: FloatArray) -> bool:
    copy_vector(theta, state.weights)
    project_onto_limits(state, state.weights)
    return is_finite(state.weights[0])


@kernel
def _mirror_separable(state: State, parameters: FloatArray, theta: FloatArray) -> bool:
    functions, n = state.functions, len(theta)
    if not has_polytope(state):
        call_vector_map(functions[MIRROR], (theta, parameters, state.weights))
        return True
    min_weight = -math.inf if functions[_ALLOWS_SHORTS] else 0.0
    function = SeparableFunction(
        functions[_SEPARABLE_GRADIENT], functions[_DUAL_MAP], functions[_CONTEXT], parameters, min_weight
    )
    bounds = view_array(state.vectors, n, (BOUNDS_ROW_COUNT, n))
    return project_in_divergence(get_polytope(state), function, theta, state.weights, bounds, state.numbers)


@kernel
def _mirror_pnorm(state: State, parameters: FloatArray, theta: FloatArray) -> bool:
    """Solve for c·Σ|wᵢ|ᵖ/p, which has the gradient of R if c = ‖w‖ₚ^(2 − p). A bracketed secant method finds ln c."""
    if not has_polytope(state):
        call_vector_map(state.functions[MIRROR], (theta, parameters, state.weights))
        return True
    p, scaled_theta = parameters[0], state.scratch[1]
    log_scale = (2 - p) * math.log(regularizers.compute_norm(state.weights, p))
    low, high, slope, previous_error, step = -math.inf, math.inf, 1.0, 0.0, 0.0
    for _ in range(100):
        copy_vector(theta, scaled_theta)
        scale_vector(scaled_theta, math.exp(-log_scale))
        if not call_limited_mirror(state.functions[_CONTEXT], (state, parameters, scaled_theta)):
            return False
        error = subtract_strict(log_scale, (2 - p) * math.log(regularizers.compute_norm(state.weights, p)))
        low, high = (low, log_scale) if error > 0 else (log_scale, high)
        if min(abs(error), high - low) < 1e-12:
            return True
        if step:  # the derivative of the error lies between 1 and 1/(p − 1)
            slope = min(max((error - previous_error) / step, min(1.0, 1 / (p - 1))), max(1.0, 1 / (p - 1)))
        step, previous_error = -error / slope, error
        if not low < log_scale + step < high:
            step = (low + high) / 2 - log_scale
        log_scale += step
        scale_vector(state.numbers, math.exp(-step))
    return False


class LimitedMirror(NamedTuple):
    """The values of `state.functions` from the index `LIMITED_MIRROR`."""

    mirror: int
    gradient: int = 0
    dual_map: int = 0
    context: int = 0
    """The address of a plugin's ∇R*, or of the separable map that the p-norm's map calls."""
    allows_shorts: bool = True


def build_limited_mirror(regularizer: Regularizer, asset_count: int) -> LimitedMirror | None:
    """Return the mirror map of `regularizer` onto limits, or None for a plugin's regularizer that is not separable."""
    kernels = regularizer.kernels
    if kernels == regularizers.EUCLIDEAN_KERNELS:
        return LimitedMirror(_LIMITED_MIRROR.get_address(_mirror_euclidean))
    if kernels == regularizers.PNORM_KERNELS:
        gradient, dual_map = VECTOR_MAP.get_address(_compute_power_gradient), DUAL_MAP.get_address(_map_power)
        outer, inner = map(_LIMITED_MIRROR.get_address, (_mirror_pnorm, _mirror_separable))
        return LimitedMirror(outer, gradient, dual_map, inner)
    if kernels in (regularizers.ENTROPY_KERNELS, regularizers.TSALLIS_KERNELS):
        dual_map = DUAL_MAP.get_address(_map_entropy if kernels == regularizers.ENTROPY_KERNELS else _map_tsallis)
        context, allows_shorts = 0, False
    elif _is_separable(regularizer, asset_count):
        dual_map, context = DUAL_MAP.get_address(_map_by_differences), VECTOR_MAP.get_address(kernels.dual_gradient)
        allows_shorts = _allows_shorts(regularizer, asset_count)
    else:
        return None
    mirror, gradient = _LIMITED_MIRROR.get_address(_mirror_separable), VECTOR_MAP.get_address(kernels.gradient)
    return LimitedMirror(mirror, gradient, dual_map, context, allows_shorts)


def _is_separable(regularizer: Regularizer, asset_count: int) -> bool:
    """Return whether each element of ∇R stays the same when the other weights change, at seeded points."""
    rng = np.random.default_rng(0)
    first, second = rng.uniform(0.1, 1, (2, asset_count)) / asset_count
    gradient = regularizer.gradient(first)
    return all(
        np.allclose(regularizer.gradient(np.where(is_kept, first, second))[is_kept], gradient[is_kept], 1e-13, 0)
        for is_kept in rng.random((32, asset_count)) < 0.5
    )


def _allows_shorts(regularizer: Regularizer, asset_count: int) -> bool:
    """Return whether ∇R continues to a negative weight."""
    weights = np.full(asset_count, 0.01)
    try:
        return not regularizer.steep and bool(
            (regularizer.gradient(-weights) < regularizer.gradient(0 * weights)).all()
        )
    except DataError:
        return False
