"""The kernels of `bregman_projection` and the initial mean for a run with limits."""

import math

import numpy as np
from numba import types

from klplug.kernels import (
    STATE,
    BoolArray,
    Convention,
    FloatArray,
    Function,
    State,
    fill_vector,
    get_polytope,
    has_polytope,
    kernel,
    minimize_separable_on_polytope,
    minimize_within_limits,
)
from klplug_builtin.kl import bregman_projection
from klplug_builtin.kl.full_covariance import CENTERED, PRODUCT, ROW_SUMS, apply_pending_and_multiply
from klplug_builtin.kl.layout import BREGMAN_STEP
from klplug_builtin.kl.update_steps import VARIANCES, call_projected_step, initialize_variances

_ADMIT = Convention(types.none(STATE, types.boolean[::1]))


@kernel
def project_diagonal_step(state: State, x: FloatArray, tau: float) -> bool:
    """Replace the mean by its projected step under a diagonal Σ; return False if the solver fails."""
    if not has_polytope(state):
        return bregman_projection.project_diagonal_step(state, x, tau)
    linear_term = state.scratch[0]
    bregman_projection.build_diagonal_problem(state, x, tau, linear_term)
    return minimize_separable_on_polytope(get_polytope(state), state.vectors[VARIANCES], linear_term, state.weights)


@kernel(allocates=True)
def project_full_step(state: State, x: FloatArray, tau: float) -> bool:
    """Replace the mean by its projected step under a full Σ; return False if the factorization or the solver fails."""
    precision, linear_term = np.empty((len(x), len(x))), np.empty(len(x))
    if not bregman_projection.build_full_problem(state, x, tau, precision, linear_term):
        return False
    return minimize_within_limits(state, precision, linear_term)


@kernel
def admit_assets(state: State, is_new: BoolArray) -> None:
    """Initialize the variances of new assets, and project the mean onto the run's polytope in the metric Σ⁻¹."""
    initialize_variances(state, is_new)
    if not has_polytope(state):
        return
    if len(state.matrix):
        scratch = state.scratch
        fill_vector(scratch[CENTERED], 0.0)
        apply_pending_and_multiply(state.matrix, state.vectors, scratch[CENTERED], scratch[PRODUCT], scratch[ROW_SUMS])
    # With τ = 0, any finite vector can stand for x.
    if not call_projected_step(state.functions[BREGMAN_STEP], (state, state.vectors[VARIANCES], 0.0)):
        fill_vector(state.weights, math.nan)


def project_prior_mean(admit: Function, state: State) -> None:
    """Project the mean with the kernel `admit`, after a user's prior has been written."""
    parameters, columns = state.parameters.view(), state.columns.view()
    parameters.flags.writeable = columns.flags.writeable = False
    _ADMIT.get_callable(admit)(state._replace(parameters=parameters, columns=columns), np.zeros(len(columns), bool))
