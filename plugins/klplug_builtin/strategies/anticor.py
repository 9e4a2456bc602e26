"""Anticor, which transfers weight between assets according to their lagged cross-correlations."""

import math
from dataclasses import dataclass
from typing import override

from klplug import Recipe, Strategy
from klplug.kernels import (
    IDLE,
    UPDATED,
    FloatArray,
    Period,
    State,
    add_scaled,
    apply_drift,
    compute_dot,
    copy_vector,
    kernel,
    multiply_matrices,
    scale_vector,
    subtract_strict,
    sum_vector,
    view_array,
)
from klplug_builtin.components.forecasts import Window

_AGE_ROW, _FIRST_LOG_ROW = 0, 1  # rows of `state.vectors`; the log relatives are a ring buffer of two windows
_MEANS_ROW, _PENALTIES_ROW, _NEW_WEIGHTS_ROW, _FIRST_WINDOW_ROW = range(4)  # rows of `state.scratch`
_TIE_TOLERANCE = 1e-12  # means are exactly equal if prices return to an earlier level; rounding must not order them


@kernel
def _standardize_window(vectors: FloatArray, start_index: int, scores: FloatArray, means: FloatArray) -> None:
    """Write each asset's window of log relatives to `scores`, centered and with unit norm, and its mean to `means`.

    The scores are zero if the window is constant or the asset has fewer than two windows of history.
    """
    window = scores.shape[1]
    for k in range(window):
        log_relatives = vectors[_FIRST_LOG_ROW + (start_index + k) % (2 * window)]
        for i in range(len(scores)):
            scores[i, k] = log_relatives[i]
    for i in range(len(scores)):
        row = scores[i]
        means[i] = mean = sum_vector(row) / window
        for k in range(window):
            row[k] = subtract_strict(row[k], mean)
        norm = math.sqrt(compute_dot(row, row))
        scale_vector(row, 1 / norm if norm > _TIE_TOLERANCE and vectors[_AGE_ROW, i] >= 2 * window else 0.0)


@kernel
def _update_weights(state: State, period: Period) -> int:
    weights, n, window = state.weights, len(state.weights), int(state.parameters[0])
    for i in range(n):
        state.vectors[_AGE_ROW, i] += 1
        state.vectors[_FIRST_LOG_ROW + period.number % (2 * window), i] = math.log(period.relatives[i])
    apply_drift(weights, period.relatives)
    if period.number + 1 < 2 * window:
        return IDLE

    means, penalties, new_weights = (
        state.scratch[_MEANS_ROW],
        state.scratch[_PENALTIES_ROW],
        state.scratch[_NEW_WEIGHTS_ROW],
    )
    earlier_scores = view_array(state.scratch[_FIRST_WINDOW_ROW], 0, (n, window))
    later_scores = view_array(state.scratch[_FIRST_WINDOW_ROW + window], 0, (n, window))
    claims = view_array(state.scratch[_FIRST_WINDOW_ROW + 2 * window], 0, (n, n))
    _standardize_window(state.vectors, period.number + 1, earlier_scores, means)
    _standardize_window(state.vectors, period.number + 1 + window, later_scores, means)
    multiply_matrices(earlier_scores, later_scores, claims, True, 0.0)
    for i in range(n):
        penalties[i] = max(-claims[i, i], 0.0)
    copy_vector(weights, new_weights)
    for i in range(n):
        row, mean, penalty = claims[i], means[i], penalties[i]
        for j in range(n):
            row[j] = (
                row[j] + penalty + penalties[j]
                if (mean > means[j] + _TIE_TOLERANCE) & (row[j] > _TIE_TOLERANCE)
                else 0.0
            )
        claim_sum = sum_vector(row)
        if claim_sum > 0:
            new_weights[i] -= weights[i]
            add_scaled(new_weights, weights[i] / claim_sum, row)
    copy_vector(new_weights, weights)
    return UPDATED


@dataclass(frozen=True)
class Anticor(Strategy):
    """Anticor with a single window (Borodin, El-Yaniv and Gogan 2004).

    Weight moves from asset i to asset j if i had the higher mean log relative in the latest window, and i in the
    previous window is positively correlated with j in the latest. The registry name is `anticor`.

    Parameters
    ----------
    window
        The number of periods in each of the two windows, at least 2.
    """

    name = "anticor"
    window: Window = 30

    @override
    def recipe(self, assets: int) -> Recipe:
        return Recipe(
            _update_weights,
            [self.window],
            vectors=_FIRST_LOG_ROW + 2 * self.window,
            scratch=_FIRST_WINDOW_ROW + 2 * self.window + assets,
        )
