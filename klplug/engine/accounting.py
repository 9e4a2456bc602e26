"""The account, which turns a learner's targets into holdings, turnover and growth."""

from typing import Annotated, NamedTuple

from numba import types

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import kernel
from klplug.engine.universe import Universe
from klplug.kernels.accounts import solve_net_budget, step_account
from klplug.kernels.costs import call_settle_period, call_solve_budget, load_costs
from klplug.kernels.scalars import divide_strict, subtract_strict
from klplug.kernels.signatures import INDICES, MASK, MASK_MATRIX, MATRIX, VECTOR, derive_tuple_type
from klplug.kernels.vectors import copy_vector, fill_vector, scale_vector, sum_vector
from klplug.utils.typing import BoolArray, FloatArray, IntArray

# Row indices into `Account.buffers`.
HOLDINGS_ROW, FEES_ROW, TARGET_ROW, TRADABLE_ROW, SERIES_END_ROW, LISTING_ROW, QUEUE_ROW = range(7)


class Account(NamedTuple):
    """The trading terms and the mutable state of one account."""

    first_period: int
    rebalance_every: int
    delay: int
    delisting_return: Annotated[float, types.float64]
    cash_index: int
    """The column that has no fee and no turnover, or -1."""
    has_fees: bool
    """Whether a trade can have a cost."""
    buys_listings: bool
    buffers: Annotated[FloatArray, MATRIX]
    """One column for each asset. The rows from `QUEUE_ROW` on are a ring buffer of the last `delay + 1` targets."""
    holdings_sum: Annotated[FloatArray, VECTOR]
    """One element: the sum of `buffers[HOLDINGS_ROW]`, less unpaid holding costs. Not normalizing saves a pass."""
    forced_sales: Annotated[FloatArray, MATRIX]
    """A buffer of rows (period, asset, weight), of which the first `forced_sale_count[0]` are filled."""
    forced_sale_count: Annotated[IntArray, INDICES]
    is_trade_period: Annotated[BoolArray, MASK]
    """Whether each period starts with a rebalance. If it is empty, `rebalance_every` decides."""
    rules: int
    """The address of the account's `TradeRules`, or 0 if it has none."""
    rules_kernel: int
    """The address of the `APPLY_RULES` kernel, which is compiled only if there are rules."""
    costs: int
    """The address of the account's `Costs`, which replace `FEES_ROW`, or 0 without cost models and dated fees."""


class PeriodOutputs(NamedTuple):
    """Output buffers with a row for each period of a market slice. `weights` has no rows unless weights are kept."""

    growth: Annotated[FloatArray, VECTOR]
    turnover: Annotated[FloatArray, VECTOR]
    weights: Annotated[FloatArray, MATRIX]
    trace: Annotated[BoolArray, MASK_MATRIX]


ACCOUNT = derive_tuple_type(Account)
PERIOD_OUTPUTS = derive_tuple_type(PeriodOutputs)


class TradeRequest(NamedTuple):
    """The situation of an account at the start of a period."""

    period: int
    target: Annotated[FloatArray, VECTOR]
    """The weights to trade to, up to a factor and before untradable assets are removed."""
    has_trade: bool
    is_rebalance_due: bool
    is_target_tradable: bool
    """Whether `target` sums to 1, and every asset in it or in the holdings has a price."""
    inverse_wealth: Annotated[float, types.float64]
    gap_lengths: Annotated[IntArray, INDICES]
    max_gap: int


APPLY_RULES = Convention(types.Tuple((types.float64, types.boolean))(ACCOUNT, derive_tuple_type(TradeRequest)))
"""Writes the period's weights to `TARGET_ROW`; returns the fraction of wealth after costs, and whether it traded."""
_call_apply_rules = APPLY_RULES.make_caller()


@kernel
def compute_net_budget(
    account: Account, period: int, weights: FloatArray, budget: float, holdings: FloatArray, inverse_wealth: float
) -> float:
    """Return the part of `budget` that remains after the costs of trading `holdings` to `weights`."""
    if not account.has_fees:
        return budget
    if account.costs:
        costs = load_costs(account.costs)
        return float(
            call_solve_budget(costs.solve_budget, (costs.data, period, weights, budget, holdings, inverse_wealth))
        )
    return solve_net_budget(weights, budget, holdings, inverse_wealth, account.buffers[FEES_ROW])


@kernel
def is_holding_frozen(gap_length: int, max_gap: int, period: int, series_end: float) -> bool:
    """Return whether a holding has no price at the start of `period`, and is not due for a forced sale."""
    return (gap_length > 0) & ((gap_length <= max_gap) | (period < series_end))


@kernel(inline=False)
def rebalance_tradable_assets(
    account: Account,
    period: int,
    target_weights: FloatArray,
    inverse_wealth: float,
    gap_lengths: IntArray,
    max_gap: int,
    with_costs: bool,
) -> float:
    """Trade toward `target_weights`, keeping frozen holdings and selling the others that have no price.

    Writes the new weights to `TARGET_ROW`. Returns the fraction of wealth after fees, or -1 if they cannot be paid.
    """
    holdings = account.buffers[HOLDINGS_ROW]
    new_weights = account.buffers[TARGET_ROW]
    tradable = account.buffers[TRADABLE_ROW]
    series_ends = account.buffers[SERIES_END_ROW]
    frozen_sum = weight_sum = 0.0
    for i in range(len(new_weights)):
        holding, weight = holdings[i], target_weights[i] * (gap_lengths[i] == 0)
        frozen_holding = holding * is_holding_frozen(gap_lengths[i], max_gap, period, series_ends[i])
        tradable[i], new_weights[i] = subtract_strict(holding, frozen_holding), weight
        frozen_sum, weight_sum = frozen_sum + frozen_holding, weight_sum + weight
    if not weight_sum > 1e-100:
        for i in range(len(new_weights)):
            new_weights[i] = gap_lengths[i] == 0
        weight_sum = max(sum_vector(new_weights), 1.0)  # after a total loss, no asset may have a price

    budget = 1 - frozen_sum * inverse_wealth
    if account.costs and frozen_sum:
        debt = sum_vector(holdings) * inverse_wealth - 1
        if -debt - 1e-14 < budget < debt:  # the tradable assets cannot repay the holding costs yet
            budget += debt
    if abs(budget) < 1e-14:  # all wealth is frozen, up to rounding error
        budget = 0.0
    net_budget = budget
    if account.has_fees and with_costs:
        scale_vector(new_weights, divide_strict(1.0, weight_sum))
        net_budget, weight_sum = compute_net_budget(account, period, new_weights, budget, tradable, inverse_wealth), 1.0
    net_fraction = 1 - (budget - net_budget)
    # With leverage the budget can be negative in a solvent account. -1 means that the solver found no root.
    if net_fraction <= 0 or (net_budget == -1 and budget != -1):
        return -1.0
    target_scale = divide_strict(net_budget, net_fraction * weight_sum)
    frozen_scale = divide_strict(inverse_wealth, net_fraction)
    for i in range(len(new_weights)):
        new_weights[i] = new_weights[i] * target_scale + subtract_strict(holdings[i], tradable[i]) * frozen_scale
    return net_fraction


@kernel
def _enqueue_target(account: Account, period: int, target: FloatArray, columns: IntArray, is_block_start: bool) -> int:
    """Scatter `target` to the market's `columns` in the queue, and return the buffer row of the target that is due."""
    queue_length = account.delay + 1
    queue_entry = account.buffers[QUEUE_ROW + (period % queue_length if account.delay else 0)]
    if is_block_start or account.delay:
        fill_vector(queue_entry, 0.0)
    for i in range(len(columns)):
        queue_entry[types.uint64(columns[i])] = target[i]
    return QUEUE_ROW + (max(period - account.delay, 0) % queue_length if account.delay else 0)


@kernel(inline=False)
def _mark_forced_sales(
    account: Account, period: int, inverse_wealth: float, gap_lengths: IntArray, max_gap: int
) -> tuple[bool, bool, float]:
    """Record each holding that must be sold at the start of `period`, and apply the delisting return to it.

    Returns whether there is such a holding, whether a dropped asset stays frozen, and the factor on the wealth.
    """
    holdings, has_sale, has_frozen_holding, wealth_factor = account.buffers[HOLDINGS_ROW], False, False, 1.0
    for i in range(len(holdings)):
        if gap_lengths[i] <= max_gap or holdings[i] == 0:
            continue
        if is_holding_frozen(gap_lengths[i], max_gap, period, account.buffers[SERIES_END_ROW, i]):
            has_frozen_holding = True
            continue
        has_sale, weight, row = True, holdings[i] * inverse_wealth, account.forced_sale_count[0]
        if row < len(account.forced_sales):
            account.forced_sales[row, 0], account.forced_sales[row, 1], account.forced_sales[row, 2] = period, i, weight
            account.forced_sale_count[0] += 1
        wealth_factor += weight * account.delisting_return
        holdings[i] *= 1 + account.delisting_return
    return has_sale, has_frozen_holding, wealth_factor if wealth_factor > 1e-14 else 0.0


@kernel(inline=False)
def _target_new_listings(
    account: Account, period: int, inverse_wealth: float, gap_lengths: IntArray, max_gap: int
) -> bool:
    """Write a target to `TARGET_ROW` that buys 1/N of each asset that has a price and is not held, funded pro rata.

    Returns whether there is such an asset. N counts the new assets and the holdings that remain.
    """
    holdings, target = account.buffers[HOLDINGS_ROW], account.buffers[TARGET_ROW]
    new_count, held_count, frozen_sum, priced_sum = 0, 0, 0.0, 0.0
    for i in range(len(holdings)):
        has_price = gap_lengths[i] == 0
        is_frozen = is_holding_frozen(gap_lengths[i], max_gap, period, account.buffers[SERIES_END_ROW, i])
        is_new = has_price & (holdings[i] == 0) & (account.buffers[LISTING_ROW, i] + account.delay <= period)
        target[i] = is_new
        new_count, held_count = new_count + is_new, held_count + ((has_price | is_frozen) & (holdings[i] != 0))
        frozen_sum, priced_sum = frozen_sum + holdings[i] * is_frozen, priced_sum + holdings[i] * has_price
    if new_count == 0:
        return False
    new_weight = 1 / (new_count + held_count)
    remaining_weight = max(1 - frozen_sum * inverse_wealth - new_count * new_weight, 0.0)
    for i in range(len(holdings)):
        target[i] = new_weight if target[i] else holdings[i] * remaining_weight / max(priced_sum, 1e-300)
    return True


@kernel(inline=False)
def update_account(
    account: Account,
    universe: Universe,
    columns: IntArray,
    targets: FloatArray,
    relatives: FloatArray,
    start: int,
    outputs: PeriodOutputs,
    first_row: int,
) -> int:
    """Trade and hold through a block, and return the number of periods completed before any ruin.

    After ruin, `TARGET_ROW` holds the weights that caused it.
    """
    holdings, target_buffer = account.buffers[HOLDINGS_ROW], account.buffers[TARGET_ROW]
    max_gap = universe.max_gap
    uses_queue = account.delay > 0 or len(columns) < len(holdings)
    inverse_wealth = 1 / account.holdings_sum[0]
    has_frozen_dropped_asset = False  # constant within a block, which ends where an asset is dropped or returns
    for t in range(len(relatives)):
        period, row = start + t, first_row + t
        if uses_queue:
            weights = account.buffers[_enqueue_target(account, period, targets[t], columns, t == 0)]
        else:
            weights = targets[t]
        elapsed_periods = period - account.first_period
        if elapsed_periods < 0:
            continue
        gap_lengths = universe.block_gap_lengths[t if universe.has_paused_asset[t] else len(universe.has_paused_asset)]
        has_sale, wealth_factor = False, 1.0
        if t == 0 and len(columns) < len(holdings):
            has_sale, has_frozen_dropped_asset, wealth_factor = _mark_forced_sales(
                account, period, inverse_wealth, gap_lengths, max_gap
            )
            inverse_wealth /= wealth_factor if wealth_factor else 1.0
        is_rebalance_due = account.rebalance_every == 1 or elapsed_periods % account.rebalance_every == 0
        if len(account.is_trade_period):
            is_rebalance_due = account.is_trade_period[period]
        has_trade = is_rebalance_due or has_sale
        if not is_rebalance_due:
            weights = holdings
            if account.buys_listings and _target_new_listings(account, period, inverse_wealth, gap_lengths, max_gap):
                weights, has_trade = target_buffer, True
        is_target_tradable = is_rebalance_due and not (
            universe.has_paused_asset[t] or has_frozen_dropped_asset or account.delay
        )
        if account.rules:
            request = TradeRequest(
                period, weights, has_trade, is_rebalance_due, is_target_tradable, inverse_wealth, gap_lengths, max_gap
            )
            (net_fraction, has_trade), weights = (
                _call_apply_rules(account.rules_kernel, (account, request)),
                target_buffer,
            )
        elif is_target_tradable:
            net_fraction = compute_net_budget(account, period, weights, 1.0, holdings, inverse_wealth)
        elif has_trade:
            net_fraction = rebalance_tradable_assets(
                account, period, weights, inverse_wealth, gap_lengths, max_gap, with_costs=True
            )
            weights = target_buffer
        else:
            net_fraction, weights = 1.0, target_buffer
            for i in range(len(target_buffer)):
                target_buffer[i] = holdings[i] * inverse_wealth

        cash_index = account.cash_index
        cash_turnover = (
            abs(max(net_fraction, 0.0) * weights[cash_index] - inverse_wealth * holdings[cash_index])
            if cash_index >= 0
            else 0.0
        )
        growth, turnover = step_account(weights, net_fraction, relatives[t], holdings, inverse_wealth)
        if account.costs:
            costs = load_costs(account.costs)
            arguments = costs.data, period, weights, inverse_wealth, wealth_factor, net_fraction, growth
            growth = call_settle_period(costs.settle_period, arguments)
        outputs.turnover[row] = max(turnover - cash_turnover, 0.0) if has_trade else 0.0
        if growth == 0 or wealth_factor == 0:
            copy_vector(weights, target_buffer)
            return t
        if len(outputs.weights) and outputs.weights[row].ctypes.data != weights.ctypes.data:
            copy_vector(weights, outputs.weights[row])
        outputs.growth[row] = wealth_factor * net_fraction * growth
        account.holdings_sum[0], inverse_wealth = growth, divide_strict(1.0, growth)
    return len(relatives)
