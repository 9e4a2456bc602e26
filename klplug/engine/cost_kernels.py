"""The kernels that charge cost models and dated fees. They are compiled only for a run that has some."""

import math
from typing import Annotated, NamedTuple

from numba import types

from klplug.compiler.intrinsics import view_array
from klplug.compiler.jit import kernel
from klplug.compiler.numba_internals.records import make_record_loader
from klplug.kernels.accounts import step_account
from klplug.kernels.costs import CostContext, call_cost
from klplug.kernels.signatures import (
    INDICES,
    INPUT_MATRIX,
    INPUT_TENSOR,
    INPUT_VECTOR,
    MATRIX,
    VECTOR,
    derive_tuple_type,
)
from klplug.kernels.vectors import fill_vector, scale_vector, sum_vector
from klplug.utils.typing import FloatArray, IntArray

# Row indices into `CostState.buffers`.
TRADES_ROW, MEMBER_WEIGHTS_ROW, MEMBER_HOLDINGS_ROW, MEMBER_FEES_ROW, BUFFER_ROW_COUNT = range(5)
# Row indices into `CostState.charges`.
TRADING_ROW, HOLDING_ROW = range(2)
ROUNDING_TOLERANCE = 1e-14
"""A smaller trade, as a fraction of wealth, is rounding error. A model sees it as 0."""
_RESIDUAL_TOLERANCE = 1e-10  # the solver takes one more step, which gains at least three digits
_SECANT_TOLERANCE = 1e-13
_MAX_FIRST_STEP = 0.02
_MAX_SECANT_ITERATIONS = 20
_MAX_ITERATIONS = 100


class BoundModel(NamedTuple):
    """A cost model with its inputs for one market. It is immutable, so that threads can share it."""

    trading_cost: int
    """The address of a `COST` kernel, or 0."""
    holding_cost: int
    parameters: Annotated[FloatArray, INPUT_VECTOR]
    inputs: Annotated[FloatArray, INPUT_TENSOR]
    """Shape (row_count, input_count, asset_count). The last row applies to all later periods."""
    period_years: Annotated[FloatArray, INPUT_VECTOR]


class CostState(NamedTuple):
    """The costs of one account, and their buffers."""

    models: Annotated[IntArray, INDICES]
    """The address of each `BoundModel`."""
    holding_model_count: int
    fees: Annotated[FloatArray, INPUT_MATRIX]
    """Shape (row_count, asset_count). The last row applies to all later periods."""
    cash_index: int
    capital: Annotated[float, types.float64]
    holdings_unit: Annotated[FloatArray, VECTOR]
    """One element: the value in currency of one unit of the account's unnormalized holdings."""
    buffers: Annotated[FloatArray, MATRIX]
    charges: Annotated[FloatArray, MATRIX]
    """The latest trading and holding costs, with a column for the fee and one for each model."""
    log: Annotated[FloatArray, MATRIX]
    """The reduction of each period's return, with the columns of `charges`."""
    running_call: Annotated[IntArray, INDICES]
    """The index of the model whose kernel is running or has failed, or -1; then the period of that call."""


BOUND_MODEL, COST_STATE = derive_tuple_type(BoundModel), derive_tuple_type(CostState)
_load_model, _load_state = make_record_loader(BOUND_MODEL), make_record_loader(COST_STATE)


@kernel
def _evaluate_models(state: CostState, row: int, period: int, fractions: FloatArray, wealth: float) -> float:
    """Write each model's cost of `fractions` to `state.charges[row]`, and return their sum."""
    total = 0.0
    for index in range(len(state.models)):
        model, cost = _load_model(state.models[index]), 0.0
        address = model.trading_cost if row == TRADING_ROW else model.holding_cost
        if address:
            inputs = model.inputs[min(period, len(model.inputs) - 1)]
            years = model.period_years[min(period, len(model.period_years) - 1)]
            state.running_call[0], state.running_call[1] = index, period
            cost = call_cost(address, (fractions, CostContext(wealth, years, inputs, model.parameters)))
            if not abs(cost) < math.inf:
                raise FloatingPointError("the cost is not finite")
            if row == TRADING_ROW and cost < -ROUNDING_TOLERANCE:
                raise FloatingPointError("the trading cost is negative")
            state.running_call[0] = -1
        state.charges[row, 1 + index] = cost
        total += cost
    return total


@kernel(inline=False)
def _solve_amount(
    data: int,
    period: int,
    fees: FloatArray,
    weights: FloatArray,
    budget: float,
    holdings: FloatArray,
    holdings_scale: float,
    wealth: float,
) -> float:
    """Solve `amount = budget - costs(amount·weights - holdings_scale·holdings)`, or return -1 if no root is positive.

    The fees have an exact slope, and the models a secant's. With convex costs the steps descend to the largest root,
    usually in two or three evaluations. Bisection handles a cost with jumps.
    """
    state = _load_state(data)
    trades = view_array(state.buffers, TRADES_ROW * len(weights), (len(weights),))
    amount, lower, upper = budget, -math.inf, budget
    previous_amount = previous_cost = 0.0
    for iteration in range(_MAX_ITERATIONS):
        fee, slope = 0.0, 1.0
        for i in range(len(weights)):
            trade = amount * weights[i] - holdings_scale * holdings[i]
            signed_fee = math.copysign(fees[i], trade)
            fee, slope = fee + signed_fee * trade, slope + signed_fee * weights[i]
            trades[i] = trade if abs(trade) > ROUNDING_TOLERANCE else 0.0
        if state.cash_index >= 0:
            trades[state.cash_index] = 0.0
        state.charges[TRADING_ROW, 0] = fee
        model_cost = _evaluate_models(state, TRADING_ROW, period, trades, wealth)
        residual = (amount - budget) + (fee + model_cost)
        if iteration:
            slope += (model_cost - previous_cost) / (amount - previous_amount)
        # The error of a secant step is the product of the last two errors, times a curvature that is far below 1.
        last_step = abs(amount - previous_amount)
        is_converging = iteration == 1 and abs(residual) < min(0.01 * last_step, _SECANT_TOLERANCE / last_step)
        if is_converging or abs(residual) <= _RESIDUAL_TOLERANCE:
            return amount - residual / max(slope, 0.5) if abs(residual) > 4e-16 else amount
        lower, upper = (lower, amount) if residual > 0 else (amount, upper)
        if upper <= 0:
            return -1.0
        if upper - lower < ROUNDING_TOLERANCE and residual > 0:  # a jump; `charges` has the costs above it
            break
        previous_amount, previous_cost = amount, model_cost
        amount = max(amount - residual / slope, 0.0) if slope > 0 else 0.0
        if iteration == 0:  # without the models' slope, a long step could pass both roots
            amount = max(amount, budget * (1 - _MAX_FIRST_STEP))
        elif not lower < amount < upper or iteration > _MAX_SECANT_ITERATIONS:
            amount = upper if upper - lower < ROUNDING_TOLERANCE else max((lower + upper) / 2, 0.0)
    return lower if lower > _RESIDUAL_TOLERANCE else -1.0


@kernel
def solve_budget(
    data: int, period: int, weights: FloatArray, budget: float, holdings: FloatArray, holdings_scale: float
) -> float:
    """Return the part of `budget` that remains after the account's trading costs, like `solve_net_budget`."""
    state = _load_state(data)
    fees, wealth = state.fees[min(period, len(state.fees) - 1)], state.holdings_unit[0] / holdings_scale
    return _solve_amount(data, period, fees, weights, budget, holdings, holdings_scale, wealth)


@kernel
def settle_period(
    data: int,
    period: int,
    weights: FloatArray,
    holdings_scale: float,
    wealth_factor: float,
    net_fraction: float,
    growth: float,
) -> float:
    """Return the `growth` of `weights` after the holding costs, or 0 after ruin, and log the period's costs.

    An unpaid holding cost is a debt: the amount by which `weights` sum to more than 1. It does not grow.
    """
    state, net_fraction, holding_cost = _load_state(data), max(net_fraction, 0.0), 0.0
    state.holdings_unit[0] *= net_fraction / holdings_scale
    if state.holding_model_count and growth > 0:
        growth -= sum_vector(weights) - 1
        holding_cost = _evaluate_models(state, HOLDING_ROW, period, weights, state.holdings_unit[0])
    if period < len(state.log):
        # The scales make the columns sum to the difference between the gross and the net return, also at ruin.
        gross_growth = wealth_factor * (max(growth, 0.0) if net_fraction > 0 else 1.0)
        trading_cost = sum_vector(state.charges[TRADING_ROW])
        trading_scale = gross_growth * (1 - net_fraction) / trading_cost if trading_cost > 0 else 0.0
        holding_scale = gross_growth * net_fraction / max(growth, holding_cost) if growth > 0 else 0.0
        for column in range(state.log.shape[1]):
            state.log[period, column] = (
                trading_scale * state.charges[TRADING_ROW, column] + holding_scale * state.charges[HOLDING_ROW, column]
            )
    return max(growth - holding_cost, 0.0)


@kernel
def step_member(
    data: int,
    period: int,
    columns: IntArray,
    weights: FloatArray,
    relatives: FloatArray,
    holdings: FloatArray,
    log_wealth: float,
    fee: float,
) -> float:
    """Implement `step_account_with_costs`. The models see the market's columns, and the arguments the active assets."""
    state = _load_state(data)
    all_weights, all_holdings = state.buffers[MEMBER_WEIGHTS_ROW], state.buffers[MEMBER_HOLDINGS_ROW]
    fill_vector(all_weights, 0.0)
    fill_vector(all_holdings, 0.0)
    for i in range(len(columns)):
        all_weights[columns[i]], all_holdings[columns[i]] = weights[i], holdings[i]
    fees, run_fees = state.buffers[MEMBER_FEES_ROW], state.fees[min(period, len(state.fees) - 1)]
    for i in range(len(fees)):
        fees[i] = fee if fee == fee else run_fees[i]
    wealth = state.capital * math.exp(log_wealth)
    net_fraction = _solve_amount(data, period, fees, all_weights, 1.0, all_holdings, 1.0, wealth)
    growth, _ = step_account(weights, net_fraction, relatives, holdings, 1.0)
    if state.holding_model_count and growth > 0:
        growth -= _evaluate_models(state, HOLDING_ROW, period, all_weights, wealth * net_fraction)
    if not growth > 0:
        return 0.0
    scale_vector(holdings, 1 / growth)
    return net_fraction * growth
