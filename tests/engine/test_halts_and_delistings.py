"""Long halts, forced sales, total losses and the market portfolio."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
import oracles
from klplug import backtest
from markets import NAN, generate_relatives, list_online_strategies, make_market_from_columns, make_market_from_prices

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")

HALTED_COLUMNS = [1] * 15, [1, 1, *[NAN] * 12, 0.4]
ENDED_COLUMNS = [1] * 15, [1, 1, *[NAN] * 13]


def generate_prices_with_long_gaps(seed, period_count=120, asset_count=6):
    random = np.random.default_rng(seed)
    prices = generate_relatives(period_count + 1, asset_count, seed).cumprod(axis=0)
    for asset in range(1, asset_count):
        for start in random.integers(0, period_count, 2):
            prices[start : start + random.choice([2, 10, 11, 12, 25, period_count]), asset] = NAN
        prices[random.integers(period_count // 2), asset] = 1.0
    return prices


def make_market_with_total_loss(period_count=40, loss_period=20):
    relatives = generate_relatives(period_count, 4)
    relatives[loss_period, 1], relatives[loss_period + 1 :, 1] = 0.0, NAN
    return klplug.Market(relatives, np.zeros(4, np.int64), (0, 1, 2, 3), pd.RangeIndex(period_count))


@pytest.mark.parametrize("spec", ["crp", "bah", "market"])
def test_halted_holding_takes_the_whole_move(spec):
    result = backtest(spec, make_market_from_columns(*HALTED_COLUMNS))
    assert (result.final_wealth, result.summary()["max_drawdown"]) == pytest.approx((0.7, 0.3))
    assert result.forced_sales.empty


def test_explicit_max_gap_forces_the_sale():
    result = backtest("crp", make_market_from_columns(*HALTED_COLUMNS), max_gap=10)
    assert result.final_wealth == pytest.approx(1.0)
    assert result.forced_sales.to_dict("records") == [{"asset": 1, "weight": 0.5, "delisting_return": 0.0}]


@pytest.mark.parametrize("delisting_return", [0, -0.3, -1, 0.2])
@pytest.mark.parametrize("spec", ["crp", "bah"])
def test_ended_series_is_sold_at_the_delisting_return(spec, delisting_return):
    result = backtest(spec, make_market_from_columns(*ENDED_COLUMNS), delisting_return=delisting_return)
    assert result.final_wealth == pytest.approx(1 + delisting_return / 2)
    assert result.forced_sales.index.tolist() == [result.market.dates[12]]
    assert result.weights.iloc[11:13].to_numpy().tolist() == [[0.5, 0.5], [1, 0]]


def test_worthless_delisting_of_the_only_holding_is_ruin():
    result = backtest("crp:weights=[0;1]", make_market_from_columns(*ENDED_COLUMNS), delisting_return=-1)
    assert (result.ruined_in, result.final_wealth) == (12, 0)


@pytest.mark.parametrize("seed", range(40))
def test_account_matches_oracle_through_long_gaps(seed):
    random, prices = np.random.default_rng(seed), generate_prices_with_long_gaps(seed)
    terms = {
        "fee": [0, 0.003][random.integers(2)],
        "rebalance_every": int(random.choice([1, 1, 4])),
        "delay": int(random.choice([0, 0, 2])),
        "max_gap": [None, None, None, 3][random.integers(4)],
        "delisting_return": [0, -0.4][random.integers(2)],
    }
    result = backtest("kl:phi=1,epsilon=-0.99", make_market_from_prices(prices), **terms)
    oracle = oracles.KLSimplexOracle(phi=1, epsilon=-0.99)
    weights, wealth, turnover, target = oracles.run_backtest(oracle, prices, **terms)
    assert_allclose(result.weights, weights, atol=1e-9)
    assert_allclose(result.turnover, turnover, atol=1e-9)
    assert_allclose(result.wealth, wealth, rtol=1e-8)
    assert_allclose(result.next_weights, target, atol=1e-9)


def test_every_forced_sale_is_recorded():
    prices = np.ones((41, 2))
    prices[1::2, 1] = NAN
    assert len(backtest("crp", make_market_from_prices(prices), max_gap=0).forced_sales) == 20


def test_end_of_a_series_changes_no_target():
    prices = generate_relatives(60, 3).cumprod(axis=0)
    prices[20:50, 1] = NAN
    halted_result = backtest("eg:eta=2", make_market_from_prices(prices))
    ended_result = backtest("eg:eta=2", make_market_from_prices(prices[:45]))
    tradable_weights = halted_result.weights.iloc[43, [0, 2]]
    assert_allclose(tradable_weights / tradable_weights.sum(), ended_result.weights.iloc[43, [0, 2]], atol=1e-12)


@pytest.mark.parametrize("spec", [*list_online_strategies(), "bcrp", "best-asset"])
@pytest.mark.parametrize("loss_period", [20, 39])
def test_total_loss_is_booked_and_never_bought(spec, loss_period):
    market = make_market_with_total_loss(loss_period=loss_period)
    result = backtest(spec, market)
    expected_growth = (result.weights * np.nan_to_num(market.relatives, nan=1.0)).sum(axis=1)
    assert_allclose(1 + result.returns[: result.periods], expected_growth[: result.periods], atol=1e-12)
    assert not result.weights.iloc[loss_period + 1 :, 1].any()
    assert result.ruined or result.next_weights[1] == 0


def test_live_total_loss_equals_the_backtest():
    market, learner = make_market_with_total_loss(), klplug.KLSimplex().start(4)
    for row in market.relatives:
        learner.update(row, total_losses=np.flatnonzero(row == 0).tolist())
    assert_array_equal(learner.weights, backtest("kl", market).next_weights)


def test_live_trades_hold_a_halted_asset_until_its_column_is_removed():
    prices = pd.DataFrame({"A": 1.0, "B": [1, 1, 1, *[NAN] * 17]}, pd.bdate_range("2024-01-01", periods=20))
    learner = klplug.CRP().start(["A", "B"])
    for row_count in (2, 19):
        learner.catch_up(make_market_from_prices(prices[:row_count]))
    assert learner.trades()["trade"].tolist() == [0, 0]
    learner.catch_up(make_market_from_prices(prices[["A"]]))
    assert learner.trades()["trade"].tolist() == [0.5, -0.5]


def test_market_portfolio_buys_a_later_listing():
    market = make_market_from_columns([1, 2, 4, 4], [NAN, 1, 1, 3])
    assert (backtest("market", market).final_wealth, backtest("bah", market).final_wealth) == pytest.approx((5, 4))


@pytest.mark.parametrize("seed", range(10))
def test_market_portfolio_trades_only_at_listings(seed):
    prices = generate_relatives(80, 6, seed).cumprod(axis=0)
    listing_rows = [0, 0, 7, 30, 30, 55]
    prices[np.arange(80)[:, None] < listing_rows] = NAN
    prices[20 : 25 + seed * 2, 1] = NAN
    result = backtest("market", make_market_from_prices(prices))
    assert np.flatnonzero(result.turnover > 1e-12).tolist() == [0, 7, 30, 55]
    assert [result.weights.iloc[row, asset] for asset, row in enumerate(listing_rows)] == pytest.approx(
        [1 / 2, 1 / 2, 1 / 3, 1 / 5, 1 / 5, 1 / 6]
    )


def test_market_portfolio_is_the_default_benchmark():
    prices = generate_relatives(200, 4).cumprod(axis=0)
    prices[:10, 1:] = NAN
    market = make_market_from_prices(prices)
    excess_returns = backtest("crp", market).returns - backtest("market", market).returns
    expected = excess_returns.mean() / excess_returns.std() * 252**0.5
    assert klplug.sweep("crp", {}, market).winner.excess_sharpe == pytest.approx(expected)
    result = backtest("crp", market)
    assert result.break_even_fee() == result.break_even_fee("market")
    assert result.plot().data[1].name == "market"


def test_fee_does_not_ruin_an_account_whose_frozen_holding_exceeds_its_wealth():
    dates = pd.bdate_range("2020-01-06", periods=4)
    market = klplug.Market.from_prices(pd.DataFrame({"A": [1, 1, NAN, 1], "B": 1.0}, dates), kind="prices").with_cash()
    weights = pd.DataFrame([[1.2, 0.6, -0.8]] * 3, dates[:3], market.assets)
    with pytest.warns(klplug.KlplugWarning):
        assert 0.99 < backtest(klplug.TargetWeights(weights), market, 0.001).final_wealth < 1
