"""The KL simplex update with a diagonal covariance."""

from klplug.kernels import IDLE, FloatArray, Period, State, is_constant, kernel, max_fastmath, subtract_strict
from klplug_builtin.kl.update_steps import (
    VARIANCES,
    apply_bregman_step,
    is_update,
    project_mean,
    solve_step,
    transform_variances,
)


@kernel
def _compute_moments(
    mean: FloatArray, variances: FloatArray, x: FloatArray, anchor: float
) -> tuple[float, float, float, float]:
    """Return m, 1ᵀΣ1, x̄ − anchor and C."""
    m = covariance_sum = first_moment = second_moment = 0.0
    for i in range(len(x)):
        centered = subtract_strict(x[i], anchor)
        m += mean[i] * x[i]
        covariance_sum += variances[i]
        first_moment += variances[i] * centered
        second_moment += variances[i] * centered * centered
    shift = first_moment / covariance_sum
    return m, covariance_sum, shift, subtract_strict(second_moment, first_moment * shift)


@kernel
def update_diagonal_belief(state: State, period: Period) -> int:
    """Update the mean and the variances for one period, and return the outcome code."""
    x, mean, variances = period.forecast, state.weights, state.vectors[VARIANCES]
    if is_constant(x):
        return IDLE
    anchor = x[0]
    m, covariance_sum, shift, spread = _compute_moments(mean, variances, x, anchor)
    if spread < 1e-3 * covariance_sum * shift * shift:  # x[0] is an outlier, so cancellation made C inaccurate
        anchor += shift
        m, covariance_sum, shift, spread = _compute_moments(mean, variances, x, anchor)
    tau, gain, outcome = solve_step(state, m, spread + covariance_sum * (anchor + shift) ** 2, spread)
    if not is_update(outcome):
        return outcome

    tau, trace, max_weight = apply_bregman_step(state, x, tau), 0.0, -1e308
    for i in range(len(x)):
        relative, variance = x[i], variances[i]
        mean[i] = weight = mean[i] + tau * variance * subtract_strict(subtract_strict(relative, anchor), shift)
        variances[i] = variance = variance / (1 + gain * variance * relative * relative)
        trace, max_weight = trace + variance, max_fastmath(max_weight, weight)
    transform_variances(state, trace)
    project_mean(state, max_weight)
    return outcome
