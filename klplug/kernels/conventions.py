"""The calling convention of each plugin callback, and the intrinsics that call one by address."""

import math

from numba import types
from numba.extending import overload

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import Function, kernel
from klplug.kernels.interface import (
    BLOCK,
    DEGENERATE,
    IDLE,
    NOT_FINITE,
    STATE,
    UPDATED,
    Block,
    Period,
    State,
    get_forecasts,
)
from klplug.kernels.signatures import INPUT_MATRIX, INPUT_VECTOR, MASK, VECTOR
from klplug.kernels.vectors import copy_vector, fill_vector
from klplug.utils.typing import FloatArray


def _convert_outcome(return_value: int | None) -> int:
    """Convert an update's return value to a valid outcome; `None` becomes `UPDATED`."""
    raise NotImplementedError("_convert_outcome is implemented only for compiled code")


@overload(_convert_outcome)
def _overload_convert_outcome(return_value):  # type: ignore[no-untyped-def]
    if isinstance(return_value, types.NoneType):
        return lambda return_value: UPDATED
    return lambda return_value: UPDATED if return_value is None else min(max(int(return_value), IDLE), NOT_FINITE)


def _adapt_update(update: Function) -> Function:
    def advance_updates(state: State, block: Block) -> None:
        forecasts = get_forecasts(block)
        copy_vector(state.weights, block.outputs[0])
        for t in range(len(block.relatives)):
            outcome = _convert_outcome(update(state, Period(block.start + t, block.relatives[t], forecasts[t])))
            block.outcomes[t] = outcome
            if outcome >= DEGENERATE:
                break
            copy_vector(state.weights, block.outputs[t + 1])

    return advance_updates


def _adapt_predict(predict: Function) -> Function:
    def advance_forecasts(state: State, block: Block) -> None:
        fill_vector(block.outputs[0], 1.0)
        for t in range(len(block.relatives)):
            fill_vector(block.outputs[t + 1], math.nan)  # so that an unwritten element is reported as NOT_FINITE
            predict(block.relatives[t], state.vectors, state.parameters, block.outputs[t + 1])
            block.outcomes[t] = IDLE

    return advance_forecasts


def _adapt_scalar(function: Function) -> Function:
    def evaluate_scalar(argument: float, parameters: FloatArray) -> float:
        return function(argument)  # type: ignore[no-any-return]

    return evaluate_scalar


def _adapt_fusion(combine: Function) -> Function:
    def fuse_portfolios(
        portfolios: FloatArray, log_wealth: FloatArray, parameters: FloatArray, out: FloatArray
    ) -> None:
        combine(portfolios, log_wealth, out)

    return fuse_portfolios


ADVANCE = Convention(types.none(STATE, BLOCK))
"""The convention of an `AdvanceKernel`, which processes a block of periods."""
UPDATE = Convention(ADVANCE.signature, _adapt_update)
"""The convention of an `UpdateKernel`. The kernel is wrapped in a loop over a block, so call it with `call_advance`."""
PREDICT = Convention(ADVANCE.signature, _adapt_predict)
"""The convention of a `PredictKernel`, wrapped like `UPDATE`."""
ADMIT = Convention(types.none(STATE, MASK))
"""The convention of an `AdmitKernel`."""
CURVE = Convention(types.float64(types.float64, INPUT_VECTOR))
"""The convention of a `CurveKernel`, which maps a float and the parameters to a float."""
SCALAR = Convention(CURVE.signature, _adapt_scalar)
"""The convention of a `ScalarKernel`. It is wrapped to ignore the parameters, so call it with `call_curve`."""
PARAMETERIZED_FUSE = Convention(types.none(INPUT_MATRIX, INPUT_VECTOR, INPUT_VECTOR, VECTOR))
"""The convention of a `ParameterizedFusionKernel`, which combines portfolios."""
FUSE = Convention(PARAMETERIZED_FUSE.signature, _adapt_fusion)
"""The convention of a `FusionKernel`, wrapped like `SCALAR`."""
VECTOR_VALUE = Convention(types.float64(INPUT_VECTOR, INPUT_VECTOR))
"""The convention of a `VectorValueKernel`, which maps a vector to a float."""
VECTOR_MAP = Convention(types.none(INPUT_VECTOR, INPUT_VECTOR, VECTOR))
"""The convention of a `VectorMapKernel`, which maps a vector to a vector."""

call_advance = ADVANCE.make_caller()
"""`call_advance(address, (state, block))` calls an address from `ADVANCE` or `UPDATE`, inside a kernel."""
call_admit = ADMIT.make_caller()
"""`call_admit(address, (state, is_new))` calls an address from `ADMIT`, inside a kernel."""
call_curve = CURVE.make_caller()
"""`call_curve(address, (argument, parameters))` calls an address from `Constraint.get_addresses`, inside a kernel."""
call_vector_map = VECTOR_MAP.make_caller()
"""`call_vector_map(address, (vector, parameters, out))` calls an address from `VECTOR_MAP`, inside a kernel."""
_call_fuse = FUSE.make_caller()


@kernel
def call_fuse(
    address: int, portfolios: FloatArray, log_wealth: FloatArray, parameters: FloatArray, out: FloatArray
) -> None:
    """Zero `out` and call a fusion kernel by address.

    Parameters
    ----------
    address
        An address from `Fusion.get_address`.
    portfolios
        The members' portfolios, of shape (member_count, n).
    log_wealth
        Each member's log wealth.
    parameters
        The values from `Fusion.get_parameter_values`.
    out
        The output: the fused portfolio, of length n.
    """
    fill_vector(out, 0.0)
    _call_fuse(address, (portfolios, log_wealth, parameters, out))
