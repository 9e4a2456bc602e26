"""The orders that move an actual account to the backtest's portfolio."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from klplug.components.trade_costs import compute_trade_costs
from klplug.engine.config import TradingConfig
from klplug.engine.engine import Engine
from klplug.errors import DataError, ParameterError, emit_warning
from klplug.kernels.limits import LIMIT_TOLERANCE
from klplug.limits.binding import build_polytope
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.live.breaches import list_breaches
from klplug.live.history import History, NextTrade, TradeStatus
from klplug.live.lots import Book, round_orders
from klplug.live.positions import CASH, read_positions, read_prices
from klplug.live.renaming import rename_assets
from klplug.market.asset_values import AssetValues
from klplug.utils.formatting import format_list
from klplug.utils.specs import parse_value
from klplug.utils.typing import BoolArray, FloatArray

_MIN_LOT_SIZE = 1e-9


@dataclass(frozen=True, eq=False)
class OrderPlan:
    """The orders for an account, and its state if they are filled at their prices.

    Attributes
    ----------
    orders
        A row for each asset to trade, sales first, with the columns `quantity`, `price` and `value`. A sale is
        negative.
    trades
        As from `Learner.trades`, for this account: `held` is before the orders, and `held + trade` after their costs.
    wealth
        The value of the positions and the cash, before the orders.
    cost
        The estimate of the fees and the trading costs, in currency.
    cash
        The cash after the orders and their cost.
    is_due
        Whether a rebalance is due. If it is not, there are no orders.
    """

    orders: pd.DataFrame
    trades: pd.DataFrame
    wealth: float
    cost: float
    cash: float
    is_due: bool


def plan_orders(
    history: History,
    next_trade: NextTrade,
    config: TradingConfig,
    engine: Engine,
    learner_weights: "pd.Series[float]",
    *,
    holdings: Any,
    lot_size: Any,
    prices: Any,
) -> OrderPlan:
    """Implement `Learner.compute_orders`. `engine` has the learner's limits, and its assets' gap lengths."""
    market, asset_count = history.market, len(history.market.assets)
    book = _build_book(history, config, engine.universe.gap_lengths == 0, holdings, lot_size, prices)
    held, is_cash = book.values / book.wealth, np.arange(len(book.values)) == book.cash_index
    is_free = (book.is_tradable | is_cash)[:asset_count]
    is_first_purchase = not held[~is_cash].any()
    is_due = is_first_purchase or next_trade.status != TradeStatus.NOT_SCHEDULED
    is_due &= bool(next_trade.weights[is_free].sum() > LIMIT_TOLERANCE)
    limits = config.limits if isinstance(config.limits, PortfolioLimits) else None
    polytope = build_polytope(limits, market.assets, market.cash_index) if limits else None
    max_turnover = math.inf if is_first_purchase or not limits or limits.max_turnover is None else limits.max_turnover

    quantities = np.zeros(len(held))
    if is_due:
        target = engine.compute_feasible_weights(held[:asset_count], next_trade.weights, is_free)
        target = np.pad(target, (0, len(held) - asset_count))
        if next_trade.status == TradeStatus.WITHIN_BAND and config.no_trade_band and not is_first_purchase:
            is_due = bool(
                abs(target - held).max() > config.no_trade_band or list_breaches(limits, market, is_free, held)
            )
        if is_due:
            quantities = round_orders(book, target, polytope, max_turnover)
    values, order_values = book.apply_orders(quantities), quantities * book.prices
    weights, cost = values / values.sum(), book.compute_cost(order_values)
    if is_due:
        # The limit is on the turnover before costs, and paying them takes further sales.
        turnover = 0.0 if is_first_purchase else (abs(order_values).sum() - 2 * cost) / book.wealth
        if breaches := list_breaches(limits, market, is_free, weights, turnover):
            emit_warning(
                f"the orders cannot meet every limit with whole lots of the tradable assets: {format_list(breaches)}"
            )

    columns = {"quantity": quantities, "price": book.prices, "value": order_values}
    orders = pd.DataFrame({name: column[:asset_count] for name, column in columns.items()}, learner_weights.index)
    orders = orders[orders["quantity"] != 0].sort_values("value", key=np.sign, kind="stable").rename_axis("asset")
    if (orders["quantity"] % 1 == 0).all() and (orders["quantity"].abs() < 2**53).all():
        orders = orders.astype({"quantity": np.int64})
    trades = pd.DataFrame(
        {"weight": learner_weights, "held": held[:asset_count], "trade": (weights - held)[:asset_count]}
    )
    cash = float(values[book.cash_index])
    return OrderPlan(orders, trades, book.wealth, cost, 0.0 if abs(cash) < 1e-12 * book.wealth else cash, is_due)


def _build_book(
    history: History, config: TradingConfig, has_price: BoolArray, holdings: Any, lot_size: Any, quotes: Any
) -> Book:
    market = history.market
    assets = market.assets if CASH in market.assets else (*market.assets, CASH)
    cash_index, asset_count = assets.index(CASH), len(market.assets)
    positions = read_positions(holdings, assets, history.former_names)
    prices = np.array([market.last_prices.get(asset, np.nan) for asset in assets])
    if quotes is not None:
        prices = np.where(np.isnan(quoted_prices := read_prices(quotes, assets)), prices, quoted_prices)
    elif not market.last_prices:
        raise DataError(f"{market.name} has no prices to count shares by; pass `prices`, with a price for each asset")
    quantities, lot_sizes = positions.quantities, _align_lot_sizes(lot_size, assets, history)
    quantities[cash_index], prices[cash_index] = positions.cash, 1.0
    is_current = np.append(has_price, False)[: len(assets)]
    is_tradable = is_current & (prices > 0) & (np.arange(len(assets)) != cash_index)

    def warn_about(is_selected: BoolArray, text: str, extra_names: list[str]) -> None:
        if names := [assets[index] for index in np.flatnonzero(is_selected) if index != cash_index] + extra_names:
            emit_warning(f"there is no {text}: {format_list(names)}")

    warn_about(
        np.isnan(prices) & (is_current | (quantities != 0)),
        "price for these assets, so they are not traded, and not counted in the wealth",
        positions.removed_names,
    )
    warn_about(
        ~is_current & (prices > 0) & (quantities != 0),
        "current price for these positions, so they are not traded, and count at their last price",
        [],
    )
    prices = np.nan_to_num(prices)
    if not 0 < (wealth := math.fsum(quantities * prices)) < math.inf:
        raise DataError(f"the positions and the cash in `holdings` are worth {wealth:g}; that must be positive")

    def compute_cost(order_values: FloatArray) -> float:
        if not order_values.any():
            return 0.0
        trades = order_values[:asset_count]
        return float(compute_trade_costs(trades, market, config.fee, costs=config.costs, wealth=wealth).sum())

    return Book(quantities, prices, lot_sizes, is_tradable, cash_index, compute_cost)


def _align_lot_sizes(lot_size: Any, assets: tuple[Any, ...], history: History) -> FloatArray:
    values = AssetValues.convert("`lot_size`", parse_value(lot_size) if isinstance(lot_size, str) else lot_size)
    if values.values.ndim and not values.names:
        raise ParameterError(f"`lot_size` must be a number, or numbers by asset name, got {lot_size!r:.80}")
    if not _MIN_LOT_SIZE <= values.values.min() <= values.values.max() < math.inf:
        raise ParameterError(f"`lot_size` must be at least {_MIN_LOT_SIZE:g}, such as 100, 1 or 0.001, got {values}")
    values = rename_assets(values, history) or AssetValues(np.array(1.0))
    return values.align_with_default("`lot_size`", assets, 1.0)
