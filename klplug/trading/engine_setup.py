"""The engine and the input for a run over a whole market."""

from dataclasses import replace

from klplug.components.trade_costs import bind_costs
from klplug.engine.allocation import NO_TRADE_PERIODS, AccountOptions
from klplug.engine.config import TradingConfig
from klplug.engine.engine import Engine, MarketSlice, pack_tables
from klplug.engine.recipe import Recipe
from klplug.engine.universe import MAX_PERIOD
from klplug.limits.binding import bind_limits
from klplug.market.market import Market
from klplug.trading.online_strategy import OnlineStrategy
from klplug.trading.trade_periods import find_trade_periods


def adapt_to_limits[S: OnlineStrategy](strategy: S, limits: object) -> S:
    """Return the strategy whose recipe an engine with `limits`, which may be None, must run."""
    return strategy if limits is None else strategy.with_limits()


def build_market_slice(engine: Engine, market: Market) -> MarketSlice:
    """Return all periods of `market`, with the tables that `engine` reads."""
    is_complete = market.availability.is_complete and not market.availability.has_total_loss
    tables = pack_tables([table.align(market) for table in engine.tables])
    return MarketSlice(0, market.relatives, market.listed_at, is_complete, tables)


def create_engine(
    strategy: OnlineStrategy,
    recipe: Recipe,
    market: Market,
    config: TradingConfig,
    first_period: int = 0,
    *,
    keep_costs: bool = False,
) -> Engine:
    """Return an engine that runs `recipe` with the account that `strategy` has on `market` from `first_period`."""
    if strategy.trades_once:
        config = replace(config, rebalance_every=MAX_PERIOD)
    if config.delay > market.periods:  # bounds the queue of targets; a longer delay gives the same result
        config = replace(config, delay=market.periods)
    is_trade_period, has_new_target = NO_TRADE_PERIODS, strategy.get_trade_periods(market)
    if has_new_target is not None or isinstance(config.rebalance_every, str):
        is_trade_period = find_trade_periods(market, config, first_period, has_new_target)
        first_period = int(is_trade_period.argmax()) if is_trade_period.any() else market.periods + 1
    availability = market.availability
    options = AccountOptions(
        cash_index=market.cash_index,
        series_ends=availability.series_ends,
        max_forced_sale_count=availability.gap_count,
        first_period=first_period,
        buys_listings=strategy.buys_listings and not availability.is_complete,
        is_trade_period=is_trade_period,
        create_limits=bind_limits(config.limits, market.assets, market.cash_index),
        logged_period_count=0 if config.limits is None else market.periods,
        costs=bind_costs(config, market, is_required=keep_costs),
    )
    engine = Engine(recipe, market.listed_at, config, options)
    engine.initialize_states(market.assets, market.listed_at)
    return engine
