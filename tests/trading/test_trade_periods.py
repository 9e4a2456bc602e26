"""Calendar rebalancing, the no-trade band, and strategies that trade on their own dates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug import Market, backtest
from klplug.datasets import synthetic
from klplug.trading.trade_periods import find_calendar_starts

FULL_MARKET = synthetic(200, 4)
# Friday 2015-01-30 and Friday 2015-04-03 are holidays.
MARKET = Market.from_relatives(
    pd.DataFrame(FULL_MARKET.relatives, FULL_MARKET.dates).drop(pd.to_datetime(["2015-01-30", "2015-04-03"]))
)


def list_trade_periods(result):
    return np.flatnonzero(result.turnover).tolist()


@pytest.mark.parametrize(
    ("rule", "frequency"), [("W-FRI", "W-FRI"), ("w-wed", "W-WED"), ("ME", "M"), ("MS", "M"), ("QE", "Q")]
)
def test_calendar_rule_trades_at_the_last_close_of_each_calendar_period(rule, frequency):
    last_closes = pd.Series(range(MARKET.periods)).groupby(MARKET.dates.to_period(frequency)).max()
    assert list_trade_periods(backtest("crp", MARKET, rebalance_every=rule)) == [0, *(last_closes[:-1] + 1)]


def test_calendar_rule_follows_local_intraday_times():
    dates = pd.date_range("2024-01-31 21:00", periods=8, freq="h", tz="America/New_York")
    market = Market.from_relatives(pd.DataFrame(FULL_MARKET.relatives[:8], dates))
    assert list_trade_periods(backtest("crp", market, rebalance_every="ME")) == [0, 3]
    assert list_trade_periods(backtest("crp", market, rebalance_every="2h")) == [0, 2, 4, 6]


def test_last_close_is_a_calendar_end_if_the_next_business_day_is_not_in_its_period():
    is_due = [find_calendar_starts(FULL_MARKET.head(count), "ME")[-1] for count in range(15, 60)]
    assert is_due == find_calendar_starts(FULL_MARKET, "ME")[15:60].tolist()


def test_calendar_rule_in_a_sweep_a_walk_forward_run_and_the_command(run_cli, tmp_path):
    expected = [backtest("eg", MARKET, 0.01, rebalance_every=rule).final_wealth for rule in (5, "ME")]
    assert klplug.sweep("eg", {}, MARKET, 0.01, rebalance_every=[5, "ME"]).table["final_wealth"].tolist() == expected
    result = klplug.walk_forward("crp", {}, MARKET, train=30, rebalance_every="QE")
    assert result.weights.index[list_trade_periods(result)].strftime("%m-%d").tolist() == [
        "02-16",
        "04-01",
        "07-01",
        "10-01",
    ]
    pd.DataFrame(MARKET.relatives, MARKET.dates, list("ABCD")).to_csv(path := tmp_path / "relatives.csv")
    arguments = "--kind", "relatives", "-s", "eg", "--fee", "1%", "--rebalance-every", "ME", "--json"
    assert repr(expected[1])[:12] in run_cli("backtest", path, *arguments).out


def test_no_trade_band_matches_reference_loop():
    result, holdings, wealth = backtest("crp", MARKET, 0.002, no_trade_band=0.01), np.zeros(4), 1.0
    for relatives in MARKET.relatives:
        weights, net_fraction = np.full(4, 0.25) if abs(holdings - 0.25).max() > 0.01 else holdings, 1.0
        for _ in range(8):
            net_fraction = 1 - 0.002 * abs(net_fraction * weights - holdings).sum()
        wealth, holdings = wealth * net_fraction * weights @ relatives, weights * relatives / (weights @ relatives)
    assert result.final_wealth == pytest.approx(wealth, rel=1e-12)
    assert 3 < len(list_trade_periods(result)) < 100


def test_no_trade_band_does_not_delay_a_forced_sale():
    prices = 100 * FULL_MARKET.relatives[:40].cumprod(axis=0)
    prices[10:, 0] = np.nan
    result = backtest("crp", Market.from_prices(prices), no_trade_band=0.9)
    assert list_trade_periods(result) == [0, 20]
    assert result.weights.iloc[20, 0] == 0


@dataclass(frozen=True)
class SparseCRP(klplug.CRP):
    def get_trade_periods(self, market):
        return np.isin(np.arange(market.periods + 1), [3, 11, 12])


@pytest.mark.parametrize(
    ("terms", "expected"), [({}, [3, 11, 12]), ({"delay": 2}, [5, 13, 14]), ({"rebalance_every": 5}, [5, 15])]
)
def test_account_trades_only_after_a_new_target(terms, expected):
    result = backtest(SparseCRP(), MARKET, 0.01, **terms)
    assert list_trade_periods(result) == expected
    assert_allclose(result.wealth[: expected[0]], 1)
    assert not result.weights[: expected[0]].any(axis=None)


@pytest.mark.parametrize(
    ("market", "rule", "message"),
    [
        (MARKET, "monthly", "such as W-FRI"),
        (MARKET, "0D", "such as"),
        (MARKET, 0, "at least 1|equal to 1"),
        (Market.from_relatives(MARKET.relatives), "ME", "needs dates"),
    ],
)
def test_invalid_rule_is_rejected(market, rule, message):
    with pytest.raises(klplug.ParameterError, match=message):
        backtest("crp", market, rebalance_every=rule)
