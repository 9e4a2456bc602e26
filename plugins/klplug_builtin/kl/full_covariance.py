"""The KL simplex update with a full covariance, in a single pass over the matrix.

`state.matrix` holds the entries below the diagonal, as they were before the last update. That update is pending in
two vectors, Σᵢⱼ = sᵢ·sⱼ·Mᵢⱼ − wᵢ·wⱼ, and the next period applies it in the pass that computes Σx.
"""

import math

from klplug.kernels import (
    DEGENERATE,
    IDLE,
    FloatArray,
    Period,
    State,
    center_vector,
    compute_dot,
    fill_vector,
    is_constant,
    kernel,
    max_fastmath,
    subtract_strict,
    sum_vector,
)
from klplug_builtin.kl import coefficients
from klplug_builtin.kl.layout import TRANSFORM
from klplug_builtin.kl.update_steps import (
    CORRELATION,
    VARIANCES,
    apply_bregman_step,
    is_update,
    project_mean,
    solve_step,
    transform_variances,
)

# Rows of `state.vectors`, after `VARIANCES`.
PENDING_SCALES, PENDING_DOWNDATE, VECTOR_ROW_COUNT = 1, 2, 3
# Rows of `state.scratch`.
CENTERED, PRODUCT, ROW_SUMS, _STEP_DIRECTION, SCRATCH_ROW_COUNT = range(5)


@kernel(inline=False)
def apply_pending_and_multiply(
    matrix: FloatArray, vectors: FloatArray, x: FloatArray, product: FloatArray, row_sums: FloatArray
) -> None:
    """Apply the pending update, and set `product` to Σx and `row_sums` to Σ1."""
    s, w, n = vectors[PENDING_SCALES], vectors[PENDING_DOWNDATE], len(x)
    for i in range(n):
        product[i], row_sums[i] = vectors[VARIANCES, i] * x[i], vectors[VARIANCES, i]
    # Unrolled by two rows, which share the loads and stores of the vectors.
    for i in range(n % 2, n, 2):
        first_row, second_row = matrix[i], matrix[i + 1]
        s0, s1, w0, w1, x0, x1 = s[i], s[i + 1], w[i], w[i + 1], x[i], x[i + 1]
        product0 = product1 = sum0 = sum1 = 0.0
        for j in range(i):
            first_row[j] = a = first_row[j] * s0 * s[j] - w0 * w[j]
            second_row[j] = b = second_row[j] * s1 * s[j] - w1 * w[j]
            product[j] += a * x0 + b * x1
            row_sums[j] += a + b
            product0 += a * x[j]
            product1 += b * x[j]
            sum0 += a
            sum1 += b
        second_row[i] = subdiagonal = second_row[i] * s1 * s0 - w1 * w0
        product[i] += product0 + subdiagonal * x1
        product[i + 1] += product1 + subdiagonal * x0
        row_sums[i] += sum0 + subdiagonal
        row_sums[i + 1] += sum1 + subdiagonal
    fill_vector(s, 1.0)
    fill_vector(w, 0.0)


@kernel(inline=False)
def update_mean_and_variances(
    state: State, x: FloatArray, anchor: float, centered: FloatArray, product: FloatArray
) -> tuple[int, float, float]:
    """Update the mean and the diagonal of Σ, given `product` = Σ·centered and Σ1 in the scratch row `ROW_SUMS`.

    Returns the outcome and the transform's scale and ridge. After an update, `product` is √β·Σx.
    """
    row_sums, direction, variances = state.scratch[ROW_SUMS], state.scratch[_STEP_DIRECTION], state.vectors[VARIANCES]
    mean, covariance_sum = state.weights, sum_vector(row_sums)
    shift, spread = sum_vector(product) / covariance_sum, 0.0
    for i in range(len(x)):
        direction[i] = product[i] - shift * row_sums[i]
        spread += subtract_strict(centered[i], shift) * direction[i]
    v = spread + covariance_sum * (anchor + shift) ** 2
    tau, gain, outcome = solve_step(state, compute_dot(mean, x), v, spread)
    if not is_update(outcome):
        return outcome, 1.0, 0.0

    tau, sqrt_beta = apply_bregman_step(state, x, tau), math.sqrt(coefficients.compute_downdate_factor(gain, v))
    trace, max_weight, nonpositive_count = 0.0, -1e308, 0
    for i in range(len(x)):
        product[i] = downdate = sqrt_beta * (product[i] + anchor * row_sums[i])
        variances[i] = variance = variances[i] - downdate * downdate
        trace += variance
        nonpositive_count += not variance > 0
    if nonpositive_count or math.isnan(tau):
        return DEGENERATE, 1.0, 0.0
    for i in range(len(x)):
        mean[i] += tau * direction[i]
        max_weight = max_fastmath(max_weight, mean[i])
    project_mean(state, max_weight)
    if state.parameters[TRANSFORM] == CORRELATION:
        for i in range(len(x)):
            state.vectors[PENDING_SCALES, i] = 1 / math.sqrt(variances[i])
    scale, ridge = transform_variances(state, trace)
    return outcome, scale, ridge


@kernel
def update_full_belief(state: State, period: Period) -> int:
    """Update the belief for one period, leaving the off-diagonal update pending, and return the outcome code."""
    x, centered, product = period.forecast, state.scratch[CENTERED], state.scratch[PRODUCT]
    if is_constant(x):
        return IDLE
    anchor = center_vector(x, centered)
    apply_pending_and_multiply(state.matrix, state.vectors, centered, product, state.scratch[ROW_SUMS])
    outcome, scale, _ = update_mean_and_variances(state, x, anchor, centered, product)
    if is_update(outcome):
        scales, sqrt_scale = state.vectors[PENDING_SCALES], math.sqrt(scale)
        for i in range(len(x)):
            scales[i] *= sqrt_scale
            state.vectors[PENDING_DOWNDATE, i] = scales[i] * product[i]
    return outcome
