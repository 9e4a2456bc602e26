"""Regularizers for mirror descent. Every kernel takes a vector and the regularizer's parameters."""

import math
from typing import Annotated

from annotated_types import Gt, Lt

from klplug import Regularizer, RegularizerKernels
from klplug.kernels import (
    FloatArray,
    compute_dot,
    compute_exp_nonpositive,
    copy_vector,
    divide_strict,
    find_max,
    kernel,
    normalize_weights,
    project_onto_simplex,
    scale_vector,
    subtract_strict,
)

# Entropy: Σ w·ln w − w


@kernel
def _compute_entropy(w: FloatArray, parameters: FloatArray) -> float:
    result = 0.0
    for i in range(len(w)):
        result += w[i] * (math.log(w[i]) - 1) if w[i] else 0.0
    return result


@kernel
def _compute_entropy_gradient(w: FloatArray, parameters: FloatArray, theta: FloatArray) -> None:
    for i in range(len(w)):
        theta[i] = math.log(w[i])


@kernel
def _compute_entropy_dual(theta: FloatArray, parameters: FloatArray) -> float:
    result = 0.0
    for i in range(len(theta)):
        result += math.exp(theta[i])
    return result


@kernel
def _compute_entropy_dual_gradient(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    for i in range(len(w)):
        w[i] = math.exp(theta[i])


@kernel
def _compute_softmax(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    max_theta, weight_sum = find_max(theta), 0.0
    for i in range(len(w)):
        w[i] = compute_exp_nonpositive(subtract_strict(theta[i], max_theta))
        weight_sum += w[i]
    scale_vector(w, divide_strict(1.0, weight_sum))


# Euclidean: ½‖w‖², which is self-dual


@kernel
def _compute_half_squared_norm(w: FloatArray, parameters: FloatArray) -> float:
    return compute_dot(w, w) / 2


@kernel
def _compute_euclidean_gradient(w: FloatArray, parameters: FloatArray, theta: FloatArray) -> None:
    copy_vector(w, theta)


@kernel
def _compute_euclidean_mirror(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    copy_vector(theta, w)
    project_onto_simplex(w)


# p-norm: ½‖w‖ₚ², whose dual has the exponent p/(p − 1)


@kernel
def compute_norm(w: FloatArray, p: float) -> float:
    """Return ‖w‖ₚ. The elements are divided by their largest magnitude to prevent overflow."""
    max_magnitude = power_sum = 0.0
    for i in range(len(w)):
        max_magnitude = max(max_magnitude, abs(w[i]))
    if max_magnitude:
        for i in range(len(w)):
            power_sum += (abs(w[i]) / max_magnitude) ** p
    return float(max_magnitude * power_sum ** (1 / p))


@kernel
def _compute_half_squared_norm_gradient(w: FloatArray, p: float, theta: FloatArray) -> None:
    norm = compute_norm(w, p)
    for i in range(len(w)):
        theta[i] = math.copysign(norm * (abs(w[i]) / norm) ** (p - 1), w[i]) if norm else 0.0


@kernel
def _compute_conjugate_exponent(parameters: FloatArray) -> float:
    return float(parameters[0] / (parameters[0] - 1))


@kernel
def _compute_pnorm(w: FloatArray, parameters: FloatArray) -> float:
    return compute_norm(w, parameters[0]) ** 2 / 2


@kernel
def _compute_pnorm_gradient(w: FloatArray, parameters: FloatArray, theta: FloatArray) -> None:
    _compute_half_squared_norm_gradient(w, parameters[0], theta)


@kernel
def _compute_pnorm_dual(theta: FloatArray, parameters: FloatArray) -> float:
    return compute_norm(theta, _compute_conjugate_exponent(parameters)) ** 2 / 2


@kernel
def _compute_pnorm_dual_gradient(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    _compute_half_squared_norm_gradient(theta, _compute_conjugate_exponent(parameters), w)


@kernel
def _compute_pnorm_mirror(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    """Set w = ∇R*((θ − max θ + c)₊), where a bracketed Newton iteration finds the c in (0, 1] with Σw = 1."""
    q, max_theta = _compute_conjugate_exponent(parameters), find_max(theta)
    low, high, c = 0.0, 1.0, 1.0
    for _ in range(200):
        lower_power_sum = weight_sum = higher_power_sum = 0.0
        for i in range(len(w)):
            base = 1 + subtract_strict(theta[i], max_theta) / c
            w[i] = base ** (q - 1) if base > 0 else 0.0
            lower_power_sum += w[i] / base if w[i] else 0.0
            weight_sum += w[i]
            higher_power_sum += w[i] * base
        norm_factor = higher_power_sum ** (2 / q - 1)
        residual = c * norm_factor * weight_sum - 1
        low, high = (low, c) if residual > 0 else (c, high)
        if abs(residual) < 1e-14 or low >= high * (1 - 4e-16):
            break
        c -= residual / (
            norm_factor * ((q - 1) * lower_power_sum - (q - 2) * weight_sum * weight_sum / higher_power_sum)
        )
        if not low < c < high:
            c = (low + high) / 2
    normalize_weights(w)


# Tsallis: −Σ wᵠ/(q(1 − q)). At q = 0, its gradient is that of the log barrier, −Σ ln w.


@kernel
def _compute_power(base: float, exponent: float) -> float:
    """Return `base**exponent`, or NaN if `base` is negative."""
    return math.nan if base < 0 else 1 / base if exponent == -1 else base**exponent


@kernel
def get_tsallis_index(parameters: FloatArray) -> float:
    """Return q, which is 0 for the log barrier because it has no parameters."""
    return parameters[0] if len(parameters) else 0.0


@kernel
def _compute_tsallis(w: FloatArray, parameters: FloatArray) -> float:
    q, result = get_tsallis_index(parameters), 0.0
    for i in range(len(w)):
        result -= _compute_power(w[i], q) / (q * (1 - q)) if q else math.log(w[i])
    return result


@kernel
def _compute_tsallis_gradient(w: FloatArray, parameters: FloatArray, theta: FloatArray) -> None:
    q = get_tsallis_index(parameters)
    for i in range(len(w)):
        theta[i] = _compute_power(w[i], q - 1) / (q - 1)


@kernel
def _compute_tsallis_dual(theta: FloatArray, parameters: FloatArray) -> float:
    q, result = get_tsallis_index(parameters), 0.0
    for i in range(len(theta)):
        if theta[i] >= 0:
            return math.inf
        result += ((q - 1) * theta[i]) ** (q / (q - 1)) / q if q else -1 - math.log(-theta[i])
    return result


@kernel
def _compute_tsallis_dual_gradient(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    q = get_tsallis_index(parameters)
    for i in range(len(w)):
        w[i] = _compute_power((q - 1) * theta[i], 1 / (q - 1))


@kernel
def _compute_tsallis_mirror(theta: FloatArray, parameters: FloatArray, w: FloatArray) -> None:
    """Set wᵢ = (c + (1 − q)(max θ − θᵢ))^(−1/(1 − q)), with the c for which Σw = 1.

    (Σw)^(q − 1) is concave in c, so Newton's method converges monotonically from c = 1.
    """
    k, max_theta, c = 1 - get_tsallis_index(parameters), find_max(theta), 1.0
    for _ in range(100):
        weight_sum = derivative_sum = 0.0
        for i in range(len(w)):
            base = c + k * subtract_strict(max_theta, theta[i])
            w[i] = _compute_power(base, -1 / k)
            weight_sum, derivative_sum = weight_sum + w[i], derivative_sum + w[i] / base
        step = (weight_sum**k - 1) * weight_sum / derivative_sum
        if not step > 4e-16 * c:
            break
        c += step
    normalize_weights(w)


ENTROPY_KERNELS = RegularizerKernels(
    _compute_entropy, _compute_entropy_gradient, _compute_entropy_dual, _compute_entropy_dual_gradient, _compute_softmax
)
EUCLIDEAN_KERNELS = RegularizerKernels(
    _compute_half_squared_norm,
    _compute_euclidean_gradient,
    _compute_half_squared_norm,
    _compute_euclidean_gradient,
    _compute_euclidean_mirror,
)
PNORM_KERNELS = RegularizerKernels(
    _compute_pnorm, _compute_pnorm_gradient, _compute_pnorm_dual, _compute_pnorm_dual_gradient, _compute_pnorm_mirror
)
TSALLIS_KERNELS = RegularizerKernels(
    _compute_tsallis,
    _compute_tsallis_gradient,
    _compute_tsallis_dual,
    _compute_tsallis_dual_gradient,
    _compute_tsallis_mirror,
)
REGULARIZERS = (
    Regularizer("entropy", ENTROPY_KERNELS, steep=True),
    Regularizer("euclidean", EUCLIDEAN_KERNELS),
    Regularizer("pnorm", PNORM_KERNELS, parameters={"p": 1.5}, types={"p": Annotated[float, Gt(1)]}),
    Regularizer("log-barrier", TSALLIS_KERNELS, steep=True),
    Regularizer(
        "tsallis", TSALLIS_KERNELS, steep=True, parameters={"q": 0.5}, types={"q": Annotated[float, Gt(0), Lt(1)]}
    ),
)
