"""The optional rules of a trade: portfolio limits and the no-trade band."""

import math
from typing import Annotated, NamedTuple

from numba import types

from klplug.compiler.jit import kernel
from klplug.compiler.numba_internals.records import make_record_loader
from klplug.engine.accounting import (
    HOLDINGS_ROW,
    LISTING_ROW,
    SERIES_END_ROW,
    TARGET_ROW,
    TRADABLE_ROW,
    Account,
    TradeRequest,
    compute_net_budget,
    is_holding_frozen,
    rebalance_tradable_assets,
)
from klplug.engine.universe import MAX_PERIOD
from klplug.kernels.limits import (
    ABSENT,
    FROZEN,
    LIMIT_TOLERANCE,
    TRADABLE,
    call_contains,
    call_project_trade,
    load_limits,
)
from klplug.kernels.signatures import INDICES, MATRIX, VECTOR, derive_tuple_type
from klplug.kernels.vectors import copy_vector, scale_vector, sum_vector
from klplug.utils.typing import FloatArray, IntArray

# Column indices into `TradeRules.log`.
BREACH_CAUSE, TURNOVER_BEFORE_COSTS, LOG_COLUMN_COUNT = range(3)
# Values of the column `BREACH_CAUSE`.
NO_BREACH, DRIFT_BREACH, TRADE_BREACH = range(3)
_MAX_COST_ITERATIONS, _MAX_PROJECTED_COST_ITERATIONS = 6, 30
# Scaling the tradable weights to a budget is ill-conditioned if their sum is below this fraction of their short side.
_MIN_NET_TO_SHORT_RATIO = 0.25


class TradeRules(NamedTuple):
    """The rules of an account, and their buffers."""

    limits: int
    """The address of the account's `Limits`, or 0."""
    max_turnover: Annotated[float, types.float64]
    no_trade_band: Annotated[float, types.float64]
    holdings: Annotated[FloatArray, VECTOR]
    """A buffer for the holdings as fractions of wealth."""
    point: Annotated[FloatArray, VECTOR]
    """A buffer for a trial projection."""
    statuses: Annotated[IntArray, INDICES]
    log: Annotated[FloatArray, MATRIX]
    """A row for each period that is recorded."""


TRADE_RULES = derive_tuple_type(TradeRules)
_load_rules = make_record_loader(TRADE_RULES)


@kernel
def _classify_assets(account: Account, request: TradeRequest, rules: TradeRules) -> bool:
    """Fill `rules.holdings` and `rules.statuses`, and return whether any wealth is frozen."""
    holdings, series_ends, frozen_count = account.buffers[HOLDINGS_ROW], account.buffers[SERIES_END_ROW], 0
    for i in range(len(holdings)):
        gap_length, is_held = request.gap_lengths[i], holdings[i] != 0
        is_frozen = is_holding_frozen(gap_length, request.max_gap, request.period, series_ends[i])
        is_frozen &= is_held | (gap_length <= request.max_gap)
        rules.holdings[i] = holdings[i] * request.inverse_wealth
        rules.statuses[i] = TRADABLE if gap_length == 0 else FROZEN if is_frozen else ABSENT
        frozen_count += is_frozen & is_held
    return frozen_count > 0


@kernel
def _is_within_limits(rules: TradeRules, weights: FloatArray) -> bool:
    if not rules.limits:
        return True
    limits = load_limits(rules.limits)
    return bool(call_contains(limits.contains, (limits.data, weights, rules.statuses)))


@kernel
def _project_trade(rules: TradeRules, weights: FloatArray, max_turnover: float) -> bool:
    if not rules.limits:
        return True
    limits = load_limits(rules.limits)
    return bool(
        call_project_trade(limits.project_trade, (limits.data, weights, rules.holdings, rules.statuses, max_turnover))
    )


@kernel(inline=False)
def _can_skip_rebalance(rules: TradeRules, target: FloatArray) -> bool:
    """Return whether the holdings satisfy the limits, need no forced sale, and are within the band around `target`."""
    copy_vector(target, rules.point)
    _project_trade(rules, rules.point, math.inf)
    outside_count = 0
    for i in range(len(target)):
        band = 0.0 if rules.statuses[i] == ABSENT else rules.no_trade_band
        outside_count += abs(rules.point[i] - rules.holdings[i]) > band
    return outside_count == 0 and _is_within_limits(rules, rules.holdings)


@kernel
def _measure_turnover(account: Account, weights: FloatArray, holdings: FloatArray) -> float:
    turnover = 0.0
    for i in range(len(weights)):
        turnover += abs(weights[i] - holdings[i]) * (i != account.cash_index)
    return turnover


@kernel
def _rebalance(account: Account, request: TradeRequest, target: FloatArray, with_costs: bool) -> float:
    period, gap_lengths = request.period, request.gap_lengths
    return rebalance_tradable_assets(
        account, period, target, request.inverse_wealth, gap_lengths, request.max_gap, with_costs
    )


@kernel(inline=False)
def _can_scale_tradable_weights(rules: TradeRules, weights: FloatArray) -> bool:
    """Return whether to fit the tradable `weights` to the wealth that is not frozen by scaling, and not by projection.

    Around frozen holdings, the long and the short positions can nearly cancel, or have a negative sum.
    """
    if not (rules.limits and load_limits(rules.limits).polytope):
        return True
    budget, net_sum, short_sum = 1.0, 0.0, 0.0
    for i in range(len(weights)):
        weight = weights[i] * (rules.statuses[i] == TRADABLE)
        budget -= rules.holdings[i] * (rules.statuses[i] == FROZEN)
        net_sum, short_sum = net_sum + weight, short_sum - min(weight, 0.0)
    return short_sum <= LIMIT_TOLERANCE or min(budget, net_sum) >= _MIN_NET_TO_SHORT_RATIO * short_sum


@kernel(inline=False)
def _fix_untradable_weights(rules: TradeRules, target: FloatArray, net_fraction: float, weights: FloatArray) -> None:
    """Copy the tradable elements of `target`, and set the others to the frozen holdings over `net_fraction`."""
    for i in range(len(weights)):
        frozen_weight = rules.holdings[i] / net_fraction * (rules.statuses[i] == FROZEN)
        weights[i] = target[i] if rules.statuses[i] == TRADABLE else frozen_weight


@kernel(inline=False)
def _pay_costs_by_projection(account: Account, request: TradeRequest, rules: TradeRules, max_turnover: float) -> float:
    """Pay the costs without scaling. They raise the frozen weights, so project again until they converge."""
    weights, tradable_holdings, net_fraction = account.buffers[TARGET_ROW], account.buffers[TRADABLE_ROW], 1.0
    for _ in range(_MAX_PROJECTED_COST_ITERATIONS):
        for i in range(len(weights)):
            is_sold_or_traded = rules.statuses[i] != FROZEN
            rules.point[i] = weights[i] * is_sold_or_traded
            tradable_holdings[i] = account.buffers[HOLDINGS_ROW, i] * is_sold_or_traded
        previous_fraction = net_fraction
        net_fraction = compute_net_budget(
            account, request.period, rules.point, 1.0, tradable_holdings, request.inverse_wealth
        )
        if not net_fraction > 0 or abs(net_fraction - previous_fraction) < 1e-14:
            break
        _fix_untradable_weights(rules, weights, net_fraction, weights)
        _project_trade(rules, weights, max_turnover)
    return net_fraction


@kernel(inline=False)
def _pay_costs_around_frozen_assets(
    account: Account, request: TradeRequest, rules: TradeRules, max_turnover: float
) -> float:
    """Pay the costs from the tradable assets. That shrinks their weights, so project again until the limits hold."""
    weights = account.buffers[TARGET_ROW]
    if not _can_scale_tradable_weights(rules, weights):
        return _pay_costs_by_projection(account, request, rules, max_turnover)
    net_fraction = _rebalance(account, request, weights, with_costs=True)
    for _ in range(_MAX_COST_ITERATIONS):
        if not net_fraction > 0 or _is_within_limits(rules, weights):
            break
        _project_trade(rules, weights, max_turnover)
        net_fraction = _rebalance(account, request, weights, with_costs=True)
    return net_fraction


@kernel(inline=False)
def _dismiss_excluded_listings(account: Account, period: int, rules: TradeRules, weights: FloatArray) -> None:
    """Stop treating an asset that the limits left at 0 as a new listing, which would cause a trade in every period."""
    listing_periods, delay = account.buffers[LISTING_ROW], 0 if period == account.first_period else account.delay
    for i in range(len(weights)):
        if weights[i] == 0 and rules.statuses[i] == TRADABLE and listing_periods[i] + delay <= period:
            listing_periods[i] = MAX_PERIOD


@kernel
def apply_rules(account: Account, request: TradeRequest) -> tuple[float, bool]:
    """Determine the period's weights and trading costs. This is the `APPLY_RULES` kernel."""
    rules, weights, has_trade = _load_rules(account.rules), account.buffers[TARGET_ROW], request.has_trade
    has_frozen_wealth, is_first = _classify_assets(account, request, rules), request.period == account.first_period
    if request.is_target_tradable:
        copy_vector(request.target, weights)
    elif has_trade:
        copy_vector(request.target, rules.point)
        scale_vector(rules.point, 1 / max(sum_vector(rules.point), 1e-100))
        if _can_scale_tradable_weights(rules, rules.point):
            _rebalance(account, request, request.target, with_costs=False)
        else:
            _fix_untradable_weights(rules, rules.point, 1.0, weights)
    if request.is_rebalance_due and rules.no_trade_band > 0 and not is_first:
        has_trade = not _can_skip_rebalance(rules, weights)

    net_fraction, turnover = 1.0, 0.0
    if has_trade:
        max_turnover = math.inf if is_first else rules.max_turnover
        is_compliant = _project_trade(rules, weights, max_turnover)
        turnover = _measure_turnover(account, weights, rules.holdings)
        if account.buys_listings and rules.limits:
            _dismiss_excluded_listings(account, request.period, rules, weights)
        if has_frozen_wealth and account.has_fees:
            net_fraction = _pay_costs_around_frozen_assets(account, request, rules, max_turnover)
            is_compliant = _is_within_limits(rules, weights) and turnover <= max_turnover + LIMIT_TOLERANCE
        else:
            net_fraction = compute_net_budget(
                account, request.period, weights, 1.0, account.buffers[HOLDINGS_ROW], request.inverse_wealth
            )
    else:
        copy_vector(rules.holdings, weights)
        is_compliant = _is_within_limits(rules, weights)
    if request.period < len(rules.log):
        rules.log[request.period, BREACH_CAUSE] = (
            NO_BREACH if is_compliant else TRADE_BREACH if has_trade else DRIFT_BREACH
        )
        rules.log[request.period, TURNOVER_BEFORE_COSTS] = turnover
    return net_fraction, has_trade
