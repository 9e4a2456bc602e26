"""Fusions, which combine several portfolios into one."""

import math

from klplug import Fusion
from klplug.kernels import (
    FloatArray,
    add_scaled,
    compute_projected_weight,
    find_max,
    find_simplex_threshold,
    kernel,
    normalize_weights,
    view_array,
)


@kernel
def _fuse_by_projection(portfolios: FloatArray, log_wealth: FloatArray, fused: FloatArray) -> None:
    """Project the concatenated portfolios onto the simplex, and sum the projected weights by asset (FED)."""
    concatenated = view_array(portfolios, 0, (portfolios.size,))
    max_weight = find_max(concatenated)
    threshold = find_simplex_threshold(concatenated, max_weight)
    for member in range(len(portfolios)):
        for i in range(len(fused)):
            fused[i] += compute_projected_weight(portfolios[member, i], max_weight, threshold)


@kernel
def _fuse_by_mean(portfolios: FloatArray, log_wealth: FloatArray, fused: FloatArray) -> None:
    for member in range(len(portfolios)):
        add_scaled(fused, 1 / len(portfolios), portfolios[member])


@kernel
def _fuse_by_wealth(portfolios: FloatArray, log_wealth: FloatArray, fused: FloatArray) -> None:
    max_log_wealth = find_max(log_wealth)
    for member in range(len(portfolios)):
        add_scaled(fused, math.exp(log_wealth[member] - max_log_wealth), portfolios[member])
    normalize_weights(fused)


FUSIONS = (Fusion("fed", _fuse_by_projection), Fusion("mean", _fuse_by_mean), Fusion("wealth", _fuse_by_wealth))
