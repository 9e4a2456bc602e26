"""`Learner.compute_orders`: when there are orders, and where they leave an account."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from markets import NAN, generate_relatives, make_market_from_prices

DATES = pd.bdate_range("2024-01-01", periods=40, name="date")  # DATES[4] is a Friday
PRICES = pd.DataFrame(50 * generate_relatives(40, 5).cumprod(axis=0), DATES, list("ABCDE")).round(2)
GROUP = klplug.LinearLimit("group", ["A", "B"], upper=0.35)


def start_learner(prices=PRICES, strategy="crp", **terms):
    learner = klplug.strategy(strategy).start(list(prices), **terms)
    learner.catch_up(make_market_from_prices(prices))
    return learner


def fill_orders(holdings, plan):
    return pd.Series(holdings).add(plan.orders["quantity"], fill_value=0).to_dict() | {"cash": plan.cash}


@pytest.mark.parametrize(
    ("has_cash", "limits"),
    [
        (False, None),
        (False, klplug.PortfolioLimits(0, 0.3, [GROUP], max_turnover=0.25)),
        (True, klplug.PortfolioLimits({"default": -0.2, "cash": -0.3}, 0.5, [GROUP], max_gross_exposure=1.5)),
    ],
    ids=["none", "long", "leveraged"],
)
def test_account_with_tiny_lots_follows_the_backtest(has_cash, limits):
    market = make_market_from_prices(PRICES).with_cash() if has_cash else make_market_from_prices(PRICES)
    terms = {"fee": 0.002, "costs": [klplug.SquareRootImpact(5e6, 0.02)], "capital": 1e6, "limits": limits, "delay": 1}
    result = klplug.backtest("olmar", market, **terms)
    wealth = 1e6 * (1 + result.returns).cumprod()
    holdings = (result.weights.iloc[9] * wealth.iloc[9] / (result.weights.iloc[9] @ market.relatives[9])) / (
        PRICES.assign(cash=1.0).iloc[9][list(market.assets)]
    )
    holdings, learner = {"cash": 0} | holdings.to_dict(), klplug.strategy("olmar").start(market.assets, **terms)
    for period in range(10, 20):
        learner.catch_up(market.head(period))
        plan = learner.compute_orders(holdings, lot_size=1e-6)
        assert plan.wealth == pytest.approx(wealth.iloc[period - 1], rel=1e-8)
        assert_allclose(plan.trades["held"] + plan.trades["trade"], result.weights.iloc[period], atol=1e-8)
        holdings = fill_orders(holdings, plan)


@pytest.mark.parametrize("seed", range(8))
def test_orders_meet_the_limits_from_any_positions(seed):
    generator = np.random.default_rng(seed)
    learner = start_learner(PRICES[: 30 + seed], "olmar", fee=0.001, limits=klplug.PortfolioLimits(0, 0.3, [GROUP]))
    quantities, cash = pd.Series(generator.integers(0, 900, 5), list(PRICES)), generator.uniform(-500, 5000)
    plan, prices = learner.compute_orders({**quantities, "cash": cash}, 10), PRICES.iloc[29 + seed]
    assert plan.cost == pytest.approx(0.001 * plan.orders["value"].abs().sum())
    assert 0 <= plan.cash == pytest.approx(cash - plan.orders["value"].sum() - plan.cost)
    values = quantities.add(plan.orders["quantity"], fill_value=0) * prices
    weights = values / (values.sum() + plan.cash)
    assert (weights.min() >= 0, weights.max() <= 0.3, weights[["A", "B"]].sum() <= 0.35) == (True, True, True)
    assert ((weights - learner.weights).abs() * plan.wealth < 10.01 * prices).all()


def test_turnover_limit_applies_to_the_actual_positions():
    learner = start_learner(limits=klplug.PortfolioLimits(max_turnover=0.1))
    assert learner.compute_orders({"cash": 1e6}).orders["value"].sum() > 0.999e6  # the first purchase is exempt
    plan = learner.compute_orders({"A": 10_000, "cash": 1000})
    assert 0.099 < plan.orders["value"].abs().sum() / plan.wealth <= 0.1


def test_limit_that_lots_cannot_meet_is_reported():
    learner = start_learner(limits=klplug.PortfolioLimits(0.2, 0.2))
    with pytest.warns(klplug.KlplugWarning, match="cannot meet every limit.*the weight of"):
        assert learner.compute_orders({"cash": 1e4}).cash >= 0


@pytest.mark.filterwarnings("ignore:possible price error")
def test_breach_in_the_backtests_trade_is_reported():
    prices = PRICES.assign(A=[*PRICES.A[:-2], 2 * PRICES.A.iloc[-3], NAN], B=[*PRICES.B[:-1], PRICES.B.iloc[-2] / 3])
    learner = start_learner(prices, limits=klplug.PortfolioLimits(max_weight=0.21))
    with pytest.warns(klplug.KlplugWarning, match="the backtest's trade cannot meet every limit: the weight of A"):
        learner.trades()


@pytest.mark.filterwarnings("error:the backtest's trade")
def test_fee_paid_around_a_halted_asset_is_no_turnover_breach():
    limits = klplug.PortfolioLimits(max_turnover=0.05)
    trades = start_learner(PRICES.assign(A=PRICES.A[:-2]), "olmar", fee=0.01, limits=limits).trades()
    assert trades["trade"]["A"] > 0
    assert trades["trade"].abs().sum() == pytest.approx(0.05, abs=5e-4)


def test_halted_and_removed_assets_are_skipped():
    prices = PRICES.assign(A=PRICES.A[:-2], B=PRICES.B[:-1])
    learner = start_learner(prices[:30])
    with pytest.warns(klplug.KlplugWarning, match="E was removed"):
        learner.catch_up(make_market_from_prices(prices.drop(columns="E")))
    with pytest.warns(klplug.KlplugWarning) as records:
        plan = learner.compute_orders({"A": 100, "E": 7, "cash": 1e4}, 0.001)
    assert [str(record.message).rpartition(": ")[2] for record in records] == ["E", "A"]
    assert plan.wealth == pytest.approx(1e4 + 100 * PRICES.A.iloc[-3])
    assert plan.orders["value"].to_dict() == pytest.approx({"C": 5000, "D": 5000}, abs=0.1)


def test_halted_asset_that_leaves_a_short_file_keeps_its_last_price():
    prices = PRICES.assign(A=PRICES.A[:-6])
    learner = start_learner(prices[:-1])
    learner.catch_up(make_market_from_prices(prices[-4:]))
    with pytest.warns(klplug.KlplugWarning, match="count at their last price: A"):
        assert learner.compute_orders({"A": 1, "cash": 0}).wealth == PRICES.A.iloc[-7]


def test_orders_wait_for_the_calendar_unless_a_rebalance_was_missed():
    holdings, learner = {"A": 1000, "cash": 0}, start_learner(PRICES[:13], rebalance_every="W-FRI")

    def has_orders(prices, **options):
        learner.catch_up(make_market_from_prices(prices))
        return not learner.compute_orders(holdings, **options).orders.empty

    assert [has_orders(PRICES[:row_count]) for row_count in (13, 14, 15, 15, 16)] == [True, False, True, True, False]
    assert has_orders(PRICES[:16], rebalance=True)
    assert learner.compute_orders({"cash": 1e4}).is_due
    assert [has_orders(PRICES[:row_count]) for row_count in (21, 21, 22)] == [True, True, False]  # no run on Friday
    with_holiday = PRICES.drop(DATES[24])
    assert [has_orders(with_holiday[:row_count]) for row_count in (24, 25, 26)] == [False, True, False]


def test_band_applies_to_the_actual_positions():
    learner = start_learner(PRICES[:-1], no_trade_band=0.2)
    holdings = fill_orders({}, learner.compute_orders({"cash": 1e5}))
    learner.catch_up(make_market_from_prices(PRICES))
    assert not learner.compute_orders(holdings | {"A": 1.2 * holdings["A"]}).is_due
    assert learner.compute_orders(holdings | {"A": 5 * holdings["A"]}).orders.index[0] == "A"


def test_returns_need_prices():
    learner = klplug.CRP().start(["A", "B"])
    learner.catch_up(klplug.Market.from_returns(PRICES[["A", "B"]].pct_change()))
    with pytest.raises(klplug.DataError, match="pass `prices`"):
        learner.compute_orders({"cash": 1000})
    plan = learner.compute_orders({"cash": 1000}, {"default": 10, "B": 1}, prices={"A": 12, "B": 7, "Z": NAN})
    assert plan.orders["quantity"].to_dict() == {"A": 40, "B": 71}


def test_row_of_a_table_of_weights_gives_orders():
    weights = pd.DataFrame({"A": [1.0]}, DATES[[20]])
    learner = klplug.TargetWeights(weights).start(list(PRICES))
    learner.catch_up(make_market_from_prices(PRICES[:21]))
    assert learner.compute_orders({"B": 100, "cash": 0}).orders.index.tolist() == ["B", "A"]


@pytest.mark.parametrize(
    ("holdings", "lot_size", "message"),
    [({"cash": 0}, 1, "worth 0"), ({"cash": 1}, 0, "at least"), ({"cash": 1}, {"Z": 1}, "'Z'"), ([1, 2], 1, "columns")],
)
def test_invalid_arguments_are_rejected(holdings, lot_size, message):
    with pytest.raises(klplug.KlplugError, match=message):
        start_learner().compute_orders(holdings, lot_size)
