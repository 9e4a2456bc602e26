"""Seeded markets for the benchmarks, and backtests that are validated before they are timed."""

from functools import partial

import numpy as np

import klplug


def generate_relatives(period_count, asset_count):
    return np.exp(np.random.default_rng([period_count, asset_count]).normal(0, 0.02, (period_count, asset_count)))


def add_universe_changes(relatives):
    """Return a copy in which one asset in five lists late, one in ten delists, and one in ten misses three prices."""
    period_count, asset_count = relatives.shape
    generator, relatives = np.random.default_rng(0), relatives.copy()
    for asset, period in enumerate(generator.integers(5, period_count - 5, asset_count)):
        if asset % 5 == 1:
            relatives[:period, asset] = np.nan
        elif asset % 10 == 2:
            relatives[period : period + 3, asset] = np.nan
        elif asset % 10 == 3:
            relatives[period:, asset] = np.nan
    return relatives


def prepare_backtest(strategy, market, **terms):
    """Return the backtest as a callable, after checking its wealth against its weights and turnover."""
    run_backtest = partial(klplug.backtest, klplug.strategy(strategy), market, **terms)
    result = run_backtest()
    gross_growth = np.einsum("ti,ti->t", result.outputs.weights, np.nan_to_num(market.relatives, nan=1.0))
    net_fraction = 1 - terms.get("fee", 0) * result.outputs.turnover
    expected_log_wealth = np.log(gross_growth * net_fraction).sum()
    np.testing.assert_allclose(result.final_log_wealth, expected_log_wealth, rtol=1e-9, atol=1e-9)
    return run_backtest
