"""CORN: correlation-driven nonparametric learning."""

import math
from dataclasses import dataclass
from typing import Annotated, override

import numpy as np
from annotated_types import Ge, Le

from klplug import ParameterError, Recipe
from klplug.kernels import (
    IDLE,
    UPDATED,
    BoolArray,
    FloatArray,
    Period,
    State,
    add_scaled,
    admit_within_limits,
    as_read_only,
    copy_vector,
    fill_vector,
    get_polytope,
    has_polytope,
    kernel,
    project_onto_limits,
    view_array,
)
from klplug.parameters import PositiveInt
from klplug_builtin.limit_aware import LimitAwareStrategy
from klplug_builtin.strategies.log_optimal import WARM_START_SCALE, ascend_log_growth, maximize_log_growth


@kernel
def _compute_correlation(past_window: FloatArray, latest_window: FloatArray) -> float:
    """Return the Pearson correlation of two flattened windows, or 0 if either is constant."""
    sum_a = sum_b = sum_aa = sum_bb = sum_ab = 0.0
    for i in range(len(past_window)):
        a, b = past_window[i], latest_window[i]
        sum_a, sum_b, sum_aa, sum_bb, sum_ab = sum_a + a, sum_b + b, sum_aa + a * a, sum_bb + b * b, sum_ab + a * b
    scatter_a, scatter_b = sum_aa - sum_a * sum_a / len(past_window), sum_bb - sum_b * sum_b / len(past_window)
    if scatter_a <= 1e-12 * sum_aa + 1e-24 or scatter_b <= 1e-12 * sum_bb + 1e-24:
        return 0.0
    return (sum_ab - sum_a * sum_b / len(past_window)) / math.sqrt(scatter_a * scatter_b)


@kernel(allocates=True)
def _match_periods(state: State, period: Period) -> FloatArray:
    """Record `period`, and return the relatives of the periods that followed a window similar to the latest.

    `state.vectors` stores returns, oldest first, so the zeros of a new asset represent a constant price.
    """
    window, rho = int(state.parameters[0]), state.parameters[1]
    returns, n = state.vectors, len(state.weights)
    if period.number >= len(returns):
        for row in range(len(returns) - 1):
            copy_vector(returns[row + 1], returns[row])
    row_count = min(period.number + 1, len(returns))
    for i in range(n):
        returns[row_count - 1, i] = period.relatives[i] - 1

    matched_relatives, match_count = np.empty((row_count, n)), 0
    for row in range(window, row_count):
        past_window = view_array(returns, (row - window) * n, (window * n,))
        latest_window = view_array(returns, (row_count - window) * n, (window * n,))
        if _compute_correlation(past_window, latest_window) >= rho:
            for i in range(n):
                matched_relatives[match_count, i] = returns[row, i] + 1
            match_count += 1
    return as_read_only(matched_relatives[:match_count])  # type: ignore[no-any-return]


@kernel(allocates=True)
def _update_weights(state: State, period: Period) -> int:
    matched_relatives = _match_periods(state, period)
    if len(matched_relatives) == 0:
        fill_vector(state.weights, 1 / len(state.weights))
        return IDLE
    maximize_log_growth(matched_relatives, matched_relatives[:0], state.weights)
    return UPDATED


@kernel(allocates=True)
def _update_within_limits(state: State, period: Period) -> int:
    if not has_polytope(state):
        return _update_weights(state, period)
    matched_relatives, warm_start = _match_periods(state, period), state.scratch[0]
    fill_vector(state.weights, 1 / len(state.weights))
    project_onto_limits(state, state.weights)
    if len(matched_relatives) == 0:
        return IDLE
    fill_vector(warm_start, -WARM_START_SCALE)
    for relatives in matched_relatives:
        add_scaled(warm_start, WARM_START_SCALE / len(matched_relatives), relatives)
    project_onto_limits(state, warm_start)
    ascend_log_growth(matched_relatives, matched_relatives[:0], state.weights, warm_start, get_polytope(state))
    return UPDATED


@kernel
def _admit_within_polytope(state: State, is_new: BoolArray) -> None:
    if has_polytope(state):
        admit_within_limits(state, is_new)


@dataclass(frozen=True)
class CORN(LimitAwareStrategy):
    """Correlation-driven nonparametric learning with a single expert (Li, Hoi and Gopalkrishnan 2011).

    The target is the log-optimal portfolio over the periods that followed a window similar to the latest one, or the
    uniform portfolio if there is no such window. The registry name is `corn`.

    Parameters
    ----------
    window
        The number of periods in each compared window.
    rho
        The minimum correlation with the latest window for a past window to be similar, from -1 to 1.
    history
        The maximum number of recent periods to search.

    Raises
    ------
    ParameterError
        If `history` is not greater than `window`.
    """

    name = "corn"
    window: PositiveInt = 5
    rho: Annotated[float, Ge(-1), Le(1)] = 0.1
    history: PositiveInt = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.history <= self.window:
            raise ParameterError(f"corn's history must be greater than its window ({self.window}), got {self.history}")

    @override
    def recipe(self, assets: int) -> Recipe:
        recipe = Recipe(_update_weights, [self.window, self.rho], vectors=self.history, block=16)
        if self._has_limits:
            recipe.update, recipe.admit, recipe.scratch = _update_within_limits, _admit_within_polytope, 1
        return recipe
