"""Reading the belief N(μ, Σ) from a learner's state, and writing a user's prior to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from klplug import AssetValues, ParameterError
from klplug.kernels import FloatArray, State
from klplug_builtin.kl.full_covariance import PENDING_DOWNDATE, PENDING_SCALES
from klplug_builtin.kl.update_steps import VARIANCES


def get_covariance(state: State) -> FloatArray:
    """Return Σ, with the pending update applied."""
    covariance = np.diag(state.vectors[VARIANCES])
    if state.matrix.size:
        scales, downdate = state.vectors[PENDING_SCALES], state.vectors[PENDING_DOWNDATE]
        triangle = np.tril(np.outer(scales, scales) * np.tril(state.matrix, -1) - np.outer(downdate, downdate), -1)
        covariance += triangle + triangle.T
    return covariance


def convert_prior_mean(value: Any) -> AssetValues | None:
    """Validate the parameter `prior_mean` of `KLSimplex`."""
    if value is None:
        return None
    mean = AssetValues.convert("prior_mean", value, (1,))
    if not abs(mean.values.sum() - 1) <= 1e-6:
        raise ParameterError(f"prior_mean must sum to 1, got a sum of {mean.values.sum():g}")
    return mean


def convert_prior_covariance(value: Any) -> AssetValues | None:
    """Validate the parameter `prior_covariance` of `KLSimplex`."""
    if value is None or isinstance(value, AssetValues):  # a sweep must not factorize the matrix for each cell
        return value
    covariance = AssetValues.convert("prior_covariance", value, (0, 1, 2))
    values = covariance.values
    is_valid = np.isfinite(values).all() and np.allclose(values, values.T, rtol=1e-9, atol=1e-12 * abs(values).max())
    if not (is_valid and (np.linalg.eigvalsh(values) if values.ndim == 2 else values).min() > 0):
        raise ParameterError("prior_covariance must be positive variances, or a symmetric positive definite matrix")
    return covariance


def write_prior(
    mean: AssetValues | None, covariance: AssetValues | None, state: State, assets: Sequence[str | int]
) -> None:
    """Replace the default prior of the initial assets."""
    if mean is not None:
        weights = mean.align("prior_mean", assets, 0.0)[state.columns]
        if not weights.sum() > 0:
            raise ParameterError("prior_mean must have a positive sum over the assets that have a price at the start")
        state.weights[:] = weights / weights.sum()
    if covariance is None:
        return
    values = covariance.align("prior_covariance", assets)
    if values.ndim == 2:
        values = values[np.ix_(state.columns, state.columns)]
        variances, off_diagonal = values.diagonal(), np.nan_to_num(np.tril(values, -1))
        if state.matrix.size:
            state.matrix[:], state.vectors[PENDING_SCALES] = off_diagonal, 1.0
        elif off_diagonal.any():
            raise ParameterError("prior_covariance must be diagonal under covariance=diagonal")
    else:
        variances = values[state.columns]
    np.copyto(state.vectors[VARIANCES], variances, where=~np.isnan(variances))
