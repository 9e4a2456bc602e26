"""Running a strategy over a whole market."""

import math
from collections.abc import Callable

import numpy as np

from klplug.engine.accounting import HOLDINGS_ROW, PeriodOutputs
from klplug.engine.config import TradingConfig
from klplug.engine.engine import Engine
from klplug.engine.trade_rules import BREACH_CAUSE, TRADE_BREACH
from klplug.errors import PluginError
from klplug.market.dated_table import list_table_warnings
from klplug.market.market import Market
from klplug.simulation.result import Simulation
from klplug.strategies.base import Strategy
from klplug.trading.engine_setup import adapt_to_limits, build_market_slice, create_engine
from klplug.trading.terms import apply_account_fee
from klplug.utils.formatting import deduplicate_labels, format_count, format_list
from klplug.utils.typing import FloatArray


def simulate_strategy(
    strategy: Strategy,
    market: Market,
    config: TradingConfig,
    *,
    keep_weights: bool = False,
    keep_costs: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Simulation:
    """Run a backtest under a validated `config`.

    `keep_costs` logs the costs even of a constant fee.
    Warnings are stored in the result and not emitted, because warning filters are shared between threads.
    """
    online_strategy, engine_market, warm_up_periods = apply_account_fee(strategy, config, market).prepare_run(
        market, config.limits
    )
    if strategy.hindsight:
        online_strategy = apply_account_fee(online_strategy, config, market)
    online_strategy = adapt_to_limits(online_strategy, config.limits)
    recipe = online_strategy.build_root_recipe(len(engine_market.assets), engine_market.periods)
    engine = create_engine(online_strategy, recipe, engine_market, config, warm_up_periods, keep_costs=keep_costs)
    outputs = engine.allocate_outputs(engine_market.periods, keep_weights=keep_weights)
    market_slice = build_market_slice(engine, engine_market)
    for period_count in engine.run_in_chunks(market_slice, outputs, engine_market.dates.__getitem__):
        if progress:
            progress(max(period_count - warm_up_periods, 0))

    forced_sales = engine.get_forced_sales()
    limit_log = engine.rules.value.log[warm_up_periods:] if engine.rules and config.limits is not None else None
    if first_period := engine.account.first_period:
        outputs.growth[:first_period], outputs.turnover[:first_period], outputs.weights[:first_period] = 1.0, 0.0, 0.0
    if warm_up_periods:
        outputs = PeriodOutputs._make(array[warm_up_periods:] for array in outputs)
        forced_sales[:, 0] -= warm_up_periods
    ruined_in = engine.period - warm_up_periods if engine.is_ruined else None
    if ruined_in is not None:
        outputs.growth[ruined_in:] = 1.0
        outputs.growth[ruined_in] = outputs.turnover[ruined_in + 1 :] = outputs.weights[ruined_in + 1 :] = 0.0
        outputs.trace[ruined_in + 1 :] = False
    return Simulation(
        strategy=strategy,
        market=market,
        config=config,
        outputs=outputs,
        final_target=engine.compute_limited_target(),
        outcome_counts=engine.pipeline.outcome_counts[0],
        forced_sale_rows=forced_sales,
        trace_names=tuple(deduplicate_labels(engine.stages[0].trace)),
        ruined_in=ruined_in,
        strategy_warnings=engine.get_warnings()
        + list_table_warnings(engine.tables, engine_market)
        + _describe_breaches(strategy, limit_log)
        + _describe_unpriced_holdings(engine, engine_market),
        limit_log=limit_log,
        cost_log=engine.costs.state.log[warm_up_periods:] if engine.costs else None,
    )


def _describe_unpriced_holdings(engine: Engine, market: Market) -> tuple[str, ...]:
    """Name the holdings that the final wealth values at a stale price."""
    if market.availability.is_complete or engine.is_ruined:
        return ()
    weights = engine.account.buffers[HOLDINGS_ROW] / engine.account.holdings_sum
    if not len(columns := np.flatnonzero((engine.universe.gap_lengths > 0) & (weights != 0))):
        return ()
    assets = format_list([market.assets[column] for column in columns])
    return (f"{abs(weights[columns]).sum():.1%} of the final wealth is valued at the last known price of {assets}",)


def _describe_breaches(strategy: Strategy, limit_log: FloatArray | None) -> tuple[str, ...]:
    count = 0 if limit_log is None else np.count_nonzero(limit_log[:, BREACH_CAUSE] == TRADE_BREACH)
    trades_text = format_count(int(count), "trade")
    return (f"{strategy} could not meet every limit in {trades_text}; limit_breaches lists them",) if count else ()


def check_reproduced(original_log_wealth: float, result: Simulation) -> None:
    """Raise `PluginError` unless `result`, a second run of the same backtest, ends at `original_log_wealth`."""
    # The tolerance admits the rounding differences between two machines.
    if not math.isclose(result.final_log_wealth, original_log_wealth, rel_tol=1e-7, abs_tol=1e-7):
        raise PluginError(
            f"{result.strategy} now ends with a log wealth of {result.final_log_wealth:.9g} instead of "
            f"{original_log_wealth:.9g}: a plugin's code or a global that it reads has changed, or the strategy is not "
            "deterministic; restore the plugin, or repeat the original run"
        )
