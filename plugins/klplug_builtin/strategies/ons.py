"""The online Newton step.

On the simplex, the gradient Z = −x/(w·x) can be replaced by its centered form c = x/(w·x) − 1. Projecting δA⁻¹b in the
metric A is then equivalent to minimizing ½·wᵀ(I + Σccᵀ)w − (δ(1 + 1/β) − 1)·Σc·w. This problem is better conditioned,
and the zero state of a new asset represents an asset whose past returns equal the portfolio's.
"""

import math
from dataclasses import dataclass
from typing import override

from numba import types

from klplug import Recipe
from klplug.kernels import (
    MATRIX,
    NOT_FINITE,
    STATE,
    UPDATED,
    VECTOR,
    BoolArray,
    Convention,
    FloatArray,
    Period,
    State,
    add_scaled,
    compute_dot,
    fill_vector,
    has_polytope,
    kernel,
    minimize_on_simplex,
    minimize_within_limits,
)
from klplug.parameters import PositiveFloat
from klplug_builtin.limit_aware import LimitAwareStrategy

_MINIMIZE = Convention(types.boolean(STATE, MATRIX, VECTOR))  # called by address, so that it is compiled once
_call_minimize = _MINIMIZE.make_caller()


@kernel
def _initialize_new_assets(state: State, is_new: BoolArray) -> None:
    for i in range(len(is_new)):
        if is_new[i]:
            state.matrix[i, i] = 1.0


@kernel
def _accumulate_gradient(state: State, x: FloatArray) -> None:
    linear_term, gradient = state.vectors[0], state.scratch[0]
    inverse_growth = 1 / compute_dot(state.weights, x)
    for i in range(len(x)):
        gradient[i] = x[i] * inverse_growth - 1
    for i in range(len(x)):
        add_scaled(state.matrix[i], gradient[i], gradient)
    add_scaled(linear_term, state.parameters[0], gradient)


@kernel
def _update_weights(state: State, period: Period) -> int:
    _accumulate_gradient(state, period.relatives)
    return UPDATED if minimize_on_simplex(state.matrix, state.vectors[0], state.weights) else NOT_FINITE


@kernel
def _update_within_limits(state: State, period: Period) -> int:
    _accumulate_gradient(state, period.relatives)
    return UPDATED if _call_minimize(state.functions[0], (state, state.matrix, state.vectors[0])) else NOT_FINITE


@kernel
def _admit_within_limits(state: State, is_new: BoolArray) -> None:
    """Initialize the new assets, and project the resized weights in the learner's metric."""
    _initialize_new_assets(state, is_new)
    if has_polytope(state):
        for i in range(len(is_new)):
            state.scratch[0, i] = compute_dot(state.matrix[i], state.weights)
        if not _call_minimize(state.functions[0], (state, state.matrix, state.scratch[0])):
            fill_vector(state.weights, math.nan)


@dataclass(frozen=True)
class ONS(LimitAwareStrategy):
    """The online Newton step (Agarwal, Hazan, Kale and Schapire 2006).

    With g = x/(w·x), A = I + Σggᵀ and b = (1 + 1/beta)·Σg, the target is the projection of delta·A⁻¹b onto the simplex
    in the norm that A induces. The registry name is `ons`.

    Parameters
    ----------
    beta
        The paper's β. A smaller value gives the accumulated gradient b a larger coefficient.
    delta
        The paper's δ, which scales the Newton step before the projection.
    """

    name = "ons"
    beta: PositiveFloat = 1.0
    delta: PositiveFloat = 0.125

    @override
    def recipe(self, assets: int) -> Recipe:
        linear_coefficient = self.delta * (1 + 1 / self.beta) - 1
        recipe = Recipe(
            _update_weights, [linear_coefficient], vectors=1, matrix=True, scratch=1, admit=_initialize_new_assets
        )
        if self._has_limits:
            recipe.update, recipe.admit = _update_within_limits, _admit_within_limits
            recipe.functions = [_MINIMIZE.get_address(minimize_within_limits)]
        return recipe
