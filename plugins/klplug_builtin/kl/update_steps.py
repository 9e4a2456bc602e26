"""Update steps shared by all covariance forms: the solver call, the mean projection and the covariance transform."""

import math

from numba import types

from klplug.kernels import (
    DEGENERATE,
    FLOORED,
    INPUT_VECTOR,
    NOT_FINITE,
    STATE,
    UPDATED,
    BoolArray,
    Convention,
    FloatArray,
    State,
    is_finite,
    kernel,
    project_onto_limits,
    project_with_max,
    sum_vector,
)
from klplug_builtin.kl.layout import BREGMAN_STEP, PROJECTION, SHRINKAGE, SOLVER, TRANSFORM, SolverResult, call_solver

TRACE, CORRELATION, NO_TRANSFORM = range(3)
EUCLIDEAN, BREGMAN, NO_PROJECTION = range(3)
VARIANCES = 0
"""The row of `state.vectors` that stores the diagonal of Σ."""

_COLLAPSED_SPREAD = 1e-50  # far below any market's dispersion, so Σ itself has collapsed

PROJECTED_STEP = Convention(types.boolean(STATE, INPUT_VECTOR, types.float64))
call_projected_step = PROJECTED_STEP.make_caller()


@kernel
def initialize_variances(state: State, is_new: BoolArray) -> None:
    """Set the variance of each new asset to the prior variance 1/N²."""
    for i in range(len(is_new)):
        if is_new[i]:
            state.vectors[VARIANCES, i] = 1 / len(is_new) ** 2


@kernel
def admit_assets(state: State, is_new: BoolArray) -> None:
    """Initialize the variances of new assets, and project the mean onto the run's limits."""
    initialize_variances(state, is_new)
    if state.limits and state.parameters[PROJECTION] == EUCLIDEAN:
        project_onto_limits(state, state.weights)


@kernel
def solve_step(state: State, m: float, v: float, spread: float) -> SolverResult:
    """Call the solver; the outcome is `DEGENERATE` unless 0 < `spread` ≤ `v` < ∞ and Σ has not underflowed."""
    if not (spread > 0 and spread <= v < math.inf):
        return 0.0, 0.0, DEGENERATE
    tau, gain, outcome = call_solver(state.functions[SOLVER], (state.functions, state.parameters, m, v, spread))
    if is_finite(tau + gain):
        return tau, gain, outcome
    return tau, gain, DEGENERATE if spread < _COLLAPSED_SPREAD else NOT_FINITE


@kernel
def is_update(outcome: int) -> bool:
    """Return whether `outcome` changes the belief."""
    return (outcome == UPDATED) | (outcome == FLOORED)


@kernel
def apply_bregman_step(state: State, x: FloatArray, tau: float) -> float:
    """Apply the Bregman step, if configured, and return the τ that remains to be applied in μ ← μ + τ·g.

    That is `tau` under another projection, 0 after a Bregman step, and NaN if Σ is not positive definite. The Bregman
    step uses Σ as its metric, so call this before Σ is updated.
    """
    if state.parameters[PROJECTION] != BREGMAN:
        return tau
    return 0.0 if call_projected_step(state.functions[BREGMAN_STEP], (state, x, tau)) else math.nan


@kernel
def project_mean(state: State, max_weight: float) -> None:
    """Project the mean in place after μ ← μ + τ·g; `max_weight` is its largest entry."""
    mean = state.weights
    if state.parameters[PROJECTION] == EUCLIDEAN:
        if state.limits:
            project_onto_limits(state, mean)
        else:
            project_with_max(mean, max_weight)
    elif state.parameters[PROJECTION] == NO_PROJECTION:
        # g sums to zero only up to rounding, and the error would accumulate.
        correction = (1 - sum_vector(mean)) / len(mean)
        for i in range(len(mean)):
            mean[i] += correction


@kernel
def transform_variances(state: State, trace: float) -> tuple[float, float]:
    """Apply the transform and the shrinkage to the diagonal.

    Returns (scale, ridge) of Σ ← scale·Σ + ridge·I. Under the correlation transform, scale applies to the correlations.
    """
    variances, transform = state.vectors[VARIANCES], state.parameters[TRANSFORM]
    n = len(variances)
    retained_fraction, prior_variance = 1 - state.parameters[SHRINKAGE], 1 / (n * n)
    scale, ridge = (
        retained_fraction / (n * trace) if transform == TRACE else retained_fraction,
        (1 - retained_fraction) * prior_variance,
    )
    diagonal_scale, diagonal_offset = (0.0, prior_variance) if transform == CORRELATION else (scale, ridge)
    for i in range(n):
        variances[i] = variances[i] * diagonal_scale + diagonal_offset
    return (retained_fraction * prior_variance, ridge) if transform == CORRELATION else (scale, ridge)
