"""The backtest of a learner's history, which gives its state and the trade at the last close."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from klplug.engine.accounting import HOLDINGS_ROW, SERIES_END_ROW
from klplug.engine.config import TradingConfig
from klplug.engine.engine import Engine, MarketSlice, pack_tables
from klplug.errors import NumericalError
from klplug.live.history import History, NextTrade, TradeStatus
from klplug.market.dated_table import list_table_warnings
from klplug.market.market import Market
from klplug.trading.engine_setup import adapt_to_limits, build_market_slice, create_engine
from klplug.trading.online_strategy import OnlineStrategy
from klplug.utils.calendar import format_timestamp
from klplug.utils.typing import FloatArray

_MIN_TURNOVER = 1e-12


class Replay(NamedTuple):
    """The outcome of `replay_history`."""

    arrays: dict[str, np.ndarray]
    """The engine's state after the last period."""
    next_trade: NextTrade
    processed_target: FloatArray
    """The target after the periods that had been processed."""
    missed_trade_count: int
    """The number of the backtest's trades since then that no `catch_up` has reported."""
    warnings: tuple[str, ...]


def replay_history(
    strategy: OnlineStrategy,
    history: History,
    config: TradingConfig,
    processed_count: int = 0,
    previous_status: TradeStatus = TradeStatus.NOT_SCHEDULED,
    previous_arrays: Mapping[str, np.ndarray] | None = None,
    progress: Callable[[int], object] | None = None,
) -> Replay:
    """Run the backtest of `history`. `previous_arrays` is the state after `processed_count` periods, if valid."""
    market = history.market
    strategy = adapt_to_limits(strategy, config.limits)
    engine = create_engine(strategy, strategy.build_root_recipe(len(market.assets), market.periods + 1), market, config)
    if config.max_gap is None:  # unlike a backtest, a learner does not know whether a series has ended
        engine.account.buffers[SERIES_END_ROW] = history.ended_at
    # The state omits delayed targets and the listings that limits have excluded. Dated tables and cost inputs can
    # depend on later dates, as through the calendar.
    needs_history = config.delay or engine.tables or engine.costs or (config.limits and engine.account.buys_listings)
    if previous_arrays and not needs_history and _has_layout(engine, previous_arrays):
        engine.restore_state(previous_arrays)
    market_slice = build_market_slice(engine, market)
    outputs = engine.allocate_outputs(market.periods, keep_weights=False)
    outputs.turnover.fill(0.0)
    targets = []
    for stop in (processed_count, market.periods):
        leg = market_slice._replace(relatives=market.relatives[:stop])
        for period in engine.run_in_chunks(leg, outputs, market.dates.__getitem__):
            if progress:
                progress(max(period - processed_count, 0))
        if engine.is_ruined:
            raise NumericalError(
                f"{strategy} was ruined in the period that ends at {format_timestamp(market.dates[engine.period])}"
            )
        targets.append(_compute_replayed_target(engine))
    arrays = {name: array.copy() for name, array in engine.get_state_arrays().items()}
    warnings = engine.get_warnings() + list_table_warnings(engine.tables, market)

    first_unreported = processed_count + (previous_status == TradeStatus.DUE)
    missed_count = int(np.count_nonzero(outputs.turnover[first_unreported:] > _MIN_TURNOVER))
    next_trade = _run_next_trade(engine, market)
    if missed_count or first_unreported > market.periods:
        next_trade = next_trade._replace(status=TradeStatus.DUE)
    return Replay(arrays, next_trade, targets[0], missed_count, warnings)


def _has_layout(engine: Engine, arrays: Mapping[str, np.ndarray]) -> bool:
    """Return whether `engine` has each matrix of the state `arrays`. A recipe may drop one as the market grows."""
    return all(stage.matrix or not len(arrays[f"{index}.matrix"]) for index, stage in enumerate(engine.stages))


def compute_target(engine: Engine) -> FloatArray:
    """Return the target for the next period within the limits, or zeros if the strategy has none yet."""
    if (has_target := engine.stages[0].has_target) and not has_target(engine.get_stage_state(0)):
        return np.zeros_like(engine.next_weights)
    return engine.compute_limited_target()


def _compute_replayed_target(engine: Engine) -> FloatArray:
    # A table of weights gives the account its latest row, whereas its target is that row after the drift.
    if engine.stages[0].has_target:
        state = engine.get_stage_state(0)
        engine.next_weights[state.columns] = state.weights
    return compute_target(engine)


def _run_next_trade(engine: Engine, market: Market) -> NextTrade:
    """Run one more period, in which no price moves, and return its trade. `engine` is of no further use."""
    account, period, universe = engine.account, market.periods, engine.universe
    holdings = account.buffers[HOLDINGS_ROW] / account.holdings_sum[0]
    relatives = np.where(universe.gap_lengths <= universe.max_gap, 1.0, np.nan)[None]
    tables = pack_tables([table.align(market)[[-1, -1]] for table in engine.tables])
    outputs = engine.allocate_outputs(1, keep_weights=True)
    outputs.weights[0], outputs.turnover[0] = holdings, 0.0
    with suppress(NumericalError):  # the learner's step comes after the trade
        engine.run_periods(MarketSlice(period, relatives, market.listed_at, False, tables), outputs, period + 1)
    if outputs.turnover[0] > _MIN_TURNOVER:
        return NextTrade(holdings, outputs.weights[0], TradeStatus.DUE)
    is_scheduled = (
        account.is_trade_period[period] if len(account.is_trade_period) else period % account.rebalance_every == 0
    )
    return NextTrade(holdings, holdings, TradeStatus.WITHIN_BAND if is_scheduled else TradeStatus.NOT_SCHEDULED)
