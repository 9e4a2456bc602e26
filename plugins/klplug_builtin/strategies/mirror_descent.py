"""Lazy and greedy mirror descent, and its special case with the entropy regularizer, EG."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, override

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from klplug import NumericalError, ParameterError, Recipe, Regularizer
from klplug.kernels import (
    INDICES,
    INPUT_MATRIX,
    INPUT_VECTOR,
    MATRIX,
    NOT_FINITE,
    UPDATED,
    VECTOR,
    VECTOR_MAP,
    BoolArray,
    FloatArray,
    IntArray,
    Period,
    State,
    call_vector_map,
    compile_lazily,
    compute_dot,
    copy_vector,
    fill_vector,
    kernel,
    project_onto_limits,
    subtract_strict,
)
from klplug.parameters import PositiveFloat, validate_finite_array
from klplug_builtin.components.regularizers import PNORM_KERNELS
from klplug_builtin.limit_aware import LimitAwareStrategy
from klplug_builtin.strategies.limited_mirror import (
    BOUNDS_ROW_COUNT,
    GRADIENT,
    LIMITED_MIRROR,
    MIRROR,
    MULTIPLIER_COUNT,
    build_limited_mirror,
    call_limited_mirror,
)

_ETA, _HAS_DECAY, _IS_GREEDY, _RESETS_THETA, _REGULARIZER_OFFSET = range(5)  # indices into `parameters`


@kernel
def _step_theta(
    functions: IntArray,
    parameters: FloatArray,
    period_number: int,
    theta: FloatArray,
    weights: FloatArray,
    gain: FloatArray,
    gain_scale: float,
) -> None:
    """Update `theta` for the linear loss whose gradient is −gain_scale·gain."""
    learning_rate = parameters[_ETA] / math.sqrt(period_number + 1) if parameters[_HAS_DECAY] else parameters[_ETA]
    if parameters[_RESETS_THETA]:
        call_vector_map(functions[GRADIENT], (weights, parameters[_REGULARIZER_OFFSET:], theta))
    reference_gain = gain[0]  # a common offset does not affect the weights, but would make θ grow without bound
    for i in range(len(theta)):
        theta[i] += subtract_strict(gain[i], reference_gain) * (learning_rate * gain_scale)


@kernel
def _update_weights(state: State, period: Period) -> int:
    x, theta, weights = period.relatives, state.vectors[0], state.weights
    _step_theta(state.functions, state.parameters, period.number, theta, weights, x, 1 / compute_dot(weights, x))
    call_vector_map(state.functions[MIRROR], (theta, state.parameters[_REGULARIZER_OFFSET:], weights))
    return UPDATED


@kernel
def _initialize_theta(state: State, is_new: BoolArray) -> None:
    """Set the initial weights from θ = 0, or, after the assets change, set θ to ∇R of the new weights."""
    theta, regularizer_parameters, new_asset_count = state.vectors[0], state.parameters[_REGULARIZER_OFFSET:], 0
    for i in range(len(is_new)):
        new_asset_count += is_new[i]
        state.scratch[0, i] = max(state.weights[i], 1e-300)
    if new_asset_count == len(is_new):
        call_vector_map(state.functions[MIRROR], (theta, regularizer_parameters, state.weights))
    else:
        call_vector_map(state.functions[GRADIENT], (state.scratch[0], regularizer_parameters, theta))


@kernel
def _mirror_within_limits(state: State) -> bool:
    """Map θ to the weights. The greedy form keeps the projected θ, and the lazy form keeps the multipliers."""
    theta = state.vectors[0] if state.parameters[_IS_GREEDY] else state.scratch[0]
    if state.parameters[_IS_GREEDY]:
        fill_vector(state.numbers, 0.0)
    else:
        copy_vector(state.vectors[0], theta)
    arguments = state, state.parameters[_REGULARIZER_OFFSET:], theta
    return bool(call_limited_mirror(state.functions[LIMITED_MIRROR], arguments))


@kernel
def _update_within_limits(state: State, period: Period) -> int:
    x, theta, weights = period.relatives, state.vectors[0], state.weights
    _step_theta(state.functions, state.parameters, period.number, theta, weights, x, 1 / compute_dot(weights, x))
    return UPDATED if _mirror_within_limits(state) else NOT_FINITE


@kernel
def _admit_within_limits(state: State, is_new: BoolArray) -> None:
    """Project θ = 0 or, after the assets change, ∇R of the new weights. The lazy form goes on from the latter."""
    theta, new_asset_count = state.vectors[0], 0
    for i in range(len(is_new)):
        new_asset_count += is_new[i]
        state.scratch[0, i] = state.weights[i] if state.weights[i] < -1e-12 else max(state.weights[i], 1e-300)
    if new_asset_count < len(is_new):
        call_vector_map(state.functions[GRADIENT], (state.scratch[0], state.parameters[_REGULARIZER_OFFSET:], theta))
    fill_vector(state.numbers, 0.0)
    if not _mirror_within_limits(state):  # `_check_domain` or the next update reports it
        project_onto_limits(state, state.weights)


def _check_domain(message: str, state: State, assets: object) -> None:
    if state.weights.min() < -1e-9:
        raise ParameterError(f"every portfolio within the limits has a short position, but {message}")


@kernel
def _run_linear_losses(
    functions: IntArray, parameters: FloatArray, losses: FloatArray, theta: FloatArray, decisions: FloatArray
) -> None:
    call_vector_map(functions[MIRROR], (theta, parameters[_REGULARIZER_OFFSET:], decisions[0]))
    for t in range(len(losses)):
        _step_theta(functions, parameters, t, theta, decisions[t], losses[t], -1.0)
        call_vector_map(functions[MIRROR], (theta, parameters[_REGULARIZER_OFFSET:], decisions[t + 1]))


_get_compiled_runner = compile_lazily(
    _run_linear_losses, types.none(INDICES, INPUT_VECTOR, INPUT_MATRIX, VECTOR, MATRIX)
)


@dataclass(frozen=True)
class MirrorDescent(LimitAwareStrategy):
    """Online mirror descent on the loss −ln(w·x).

    The registry name is `mirror`. With its defaults it is equal to `EG`.

    Parameters
    ----------
    regularizer
        The regularizer R, as an object or as text such as "tsallis:q=0.3".
    eta
        The learning rate.
    form
        "lazy" accumulates the gradients in θ, which is follow-the-regularized-leader. "greedy" starts each step from
        ∇R of the current weights.
    schedule
        "constant" uses `eta` in every step, and "sqrt" uses eta/√t in step t.
    """

    name = "mirror"
    regularizer: Regularizer | str = "entropy"
    eta: PositiveFloat = 0.05
    form: Literal["lazy", "greedy"] = "lazy"
    schedule: Literal["constant", "sqrt"] = "constant"

    @override
    def recipe(self, assets: int) -> Recipe:
        regularizer = Regularizer.named(self.regularizer)
        # For a steep regularizer, ∇R(w) equals θ plus a constant, and θ stays finite if a weight underflows.
        resets_theta = self.form == "greedy" and not regularizer.steep
        parameters = [
            self.eta,
            self.schedule == "sqrt",
            self.form == "greedy",
            resets_theta,
            *regularizer.parameters.values(),
        ]
        functions = [
            VECTOR_MAP.get_address(regularizer.kernels.gradient),
            VECTOR_MAP.get_address(regularizer.kernels.mirror),
        ]
        if not self._has_limits or (mirror := build_limited_mirror(regularizer, assets)) is None:
            return Recipe(
                _update_weights, parameters, vectors=1, scratch=1, admit=_initialize_theta, functions=functions
            )
        recipe = Recipe(
            _update_within_limits,
            parameters,
            numbers=MULTIPLIER_COUNT,
            vectors=1 + BOUNDS_ROW_COUNT,
            scratch=2,
            admit=_admit_within_limits,
            functions=[*functions, *mirror],
        )
        if not mirror.allows_shorts:
            message = f"the regularizer {regularizer} excludes short positions; loosen the limits, or use euclidean"
            recipe.initialize = partial(_check_domain, message)
            recipe.nonfinite_hint = f"check that the listed assets can meet the limits, since {message}"
        elif regularizer.kernels == PNORM_KERNELS and regularizer.parameters["p"] > 3:
            recipe.nonfinite_hint = "the projection onto limits is ill-conditioned for a large p; use at most 3"
        return recipe

    def play(self, losses: ArrayLike) -> FloatArray:
        """Run the learner on a sequence of linear losses.

        Parameters
        ----------
        losses
            The loss vectors, with one row per round and one column per asset.

        Returns
        -------
        FloatArray
            The decisions, with one more row than `losses`. Row t is chosen before loss t is observed, and the last row
            after all losses.

        Raises
        ------
        DataError
            If `losses` is not a nonempty two-dimensional array of finite numbers.
        NumericalError
            If a decision is not finite.
        """
        loss_matrix = validate_finite_array("losses", losses, 2)
        round_count, n = loss_matrix.shape
        recipe, decisions = self.recipe(n), np.zeros((round_count + 1, n))
        _get_compiled_runner()(
            np.array(recipe.functions), np.array(recipe.parameters, float), loss_matrix, np.zeros(n), decisions
        )
        is_row_finite = np.isfinite(decisions).all(axis=1)
        if not is_row_finite.all():
            failed_round = is_row_finite.argmin() - 1
            raise NumericalError(f"{self} stopped in round {failed_round}: it produced a value that is not finite")
        return decisions


@dataclass(frozen=True)
class EG(LimitAwareStrategy):
    """Exponentiated gradient (Helmbold, Schapire, Singer and Warmuth 1998).

    Each update multiplies weight i by exp(eta·xᵢ/(w·x)) and renormalizes. Under limits, it is the lazy form of
    `MirrorDescent`. The registry name is `eg`.

    Parameters
    ----------
    eta
        The learning rate.
    """

    name = "eg"
    eta: PositiveFloat = 0.05

    @override
    def recipe(self, assets: int) -> Recipe:
        descent = MirrorDescent(eta=self.eta)
        return self.inherit_limits(descent).recipe(assets)
