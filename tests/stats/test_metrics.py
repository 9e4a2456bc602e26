"""The metrics of `Result.summary`, against quantstats and against their definitions."""

import importlib
import math
import os

import numpy as np
import pandas as pd
import pytest

import klplug
from klplug.datasets import synthetic
from markets import make_market_from_columns

MARKET = synthetic(400, 4)
RESULT = klplug.backtest("olmar", MARKET, fee=0.0001)


@pytest.fixture(scope="module")
def quantstats():
    return importlib.import_module("quantstats") if os.environ.get("CI") else pytest.importorskip("quantstats")


@pytest.mark.parametrize("rate", [0.0, 0.04])
def test_metrics_match_quantstats(quantstats, rate):
    stats, returns, benchmark_returns = quantstats.stats, RESULT.returns, RESULT.rerun("market").returns
    period_rate = (1 + rate) ** (1 / 252) - 1
    # `drawdown_details` counts calendar days, so each period gets one.
    drawdowns = stats.to_drawdown_series(returns.set_axis(pd.date_range("2020", periods=len(returns))))
    information_ratio = stats.information_ratio(returns, benchmark_returns) * 252**0.5
    expected = {
        "final_wealth": 1 + stats.comp(returns),
        "volatility": stats.volatility(returns),
        "sharpe": stats.sharpe(returns, rate),
        "sortino": stats.sortino(returns, rate),
        "max_drawdown": -stats.max_drawdown(returns),
        "cvar": -stats.conditional_value_at_risk(returns, method="historical"),
        "max_drawdown_duration": stats.drawdown_details(drawdowns)["days"].max(),
        **stats.greeks(returns - period_rate, benchmark_returns - period_rate),
        "tracking_error": stats.volatility(returns - benchmark_returns),
        "information_ratio": information_ratio,
    }
    summary = RESULT.summary(252, benchmark="market", risk_free_rate=rate)
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_quantstats_accepts_the_returns(quantstats):
    assert len(quantstats.reports.metrics(RESULT.returns, display=False)) > 20


@pytest.mark.parametrize(
    ("prices", "expected"),
    [([1, 2, 3], 0), ([1, 0.9, 0.8], 2), ([49, 31, 49, 31, 41, 49, 48], 2), ([1, 1, 1, 0.9, 1.1], 1)],
)
def test_drawdown_duration_counts_periods_below_the_peak(prices, expected):
    assert klplug.backtest("bah", make_market_from_columns(prices)).summary()["max_drawdown_duration"] == expected


@pytest.mark.parametrize(("period_count", "tail_count"), [(1, 1), (20, 1), (21, 2), (60, 3), (61, 4)])
def test_cvar_averages_the_worst_twentieth_rounded_up(period_count, tail_count):
    result = klplug.backtest("crp", MARKET.head(period_count))
    assert result.summary()["cvar"] == pytest.approx(-np.sort(result.returns)[:tail_count].mean())


def test_degenerate_benchmarks_give_exact_values_or_nan():
    assert "alpha" not in RESULT.summary()
    summary = RESULT.summary(benchmark=RESULT, risk_free_rate=0.04)
    assert (summary["alpha"], summary["beta"], summary["tracking_error"]) == (0, 1, 0)
    assert math.isnan(summary["information_ratio"])
    summary = RESULT.summary(benchmark=klplug.Market.from_relatives(pd.Series(1.0001, MARKET.dates)))
    assert np.isnan([summary["alpha"], summary["beta"]]).all()
    assert summary["tracking_error"] == pytest.approx(summary["volatility"])
    assert math.isnan(klplug.backtest("crp", MARKET.head(1)).summary(benchmark="market")["tracking_error"])
