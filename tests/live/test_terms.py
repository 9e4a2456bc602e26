"""A live learner follows the backtest under the same trading terms."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from markets import generate_ragged_prices, generate_relatives, make_market_from_prices

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")

PRICES = pd.DataFrame(
    generate_ragged_prices(seed=5), pd.bdate_range("2024-01-01", periods=81, name="date"), list("ABCDEF")
)
MARKET = make_market_from_prices(PRICES)
FIRST_PERIOD = int(MARKET.listed_at.max())
LIMITS = klplug.PortfolioLimits(0, 0.6, [klplug.LinearLimit("last", MARKET.assets[3:], upper=0.7)], max_turnover=0.3)
FEES = pd.Series([0.001, 0.003], PRICES.index[[0, 50]])
WEIGHTS = pd.DataFrame({"A": [1, 0.3, 0.6], "B": [0, 0.7, 0.4]}, PRICES.index[[0, FIRST_PERIOD + 2, 66]])


@pytest.mark.parametrize("limits", ["top-k:k=3", LIMITS], ids=["top-k", "polytope"])
def test_updates_under_limits_match_backtest(limits, tmp_path):
    assets = pd.Index(MARKET.assets)
    learner = klplug.strategy("olmar").start(assets[MARKET.listed_at == 0], max_gap=2, limits=limits, unlisted=assets)
    for t, row in enumerate(MARKET.relatives):
        learner.update(dict(zip(assets, row, strict=True)), listed=assets[MARKET.listed_at == t + 1])
        if t % 13 == 0:
            learner.save(tmp_path / "state")
            learner = klplug.load_learner(tmp_path / "state")
        if t >= FIRST_PERIOD:
            expected = klplug.backtest("olmar", MARKET.head(t + 1), max_gap=2, limits=limits).next_weights
            assert_allclose(learner.weights[expected.index], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("strategy", "terms"),
    [
        ("olmar", {"limits": LIMITS, "fee": "10bp"}),
        ("kl", {"limits": "top-k:k=3", "rebalance_every": 3}),
        ("tco", {"fee": {"default": 0.0002, "A": 0.002}, "delay": 2}),
        ("eg", {"rebalance_every": "W-FRI", "no_trade_band": 0.02, "max_gap": 2, "delisting_return": -0.3}),
        ("market", {}),
        ("fed:members=[olmar;eg]", {"fee": FEES, "costs": klplug.SquareRootImpact(1e6 * PRICES), "capital": 1e6}),
        (klplug.TargetWeights(WEIGHTS), {"rebalance_every": "W-FRI", "fee": 0.001}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value)[:6],
)
def test_trades_are_the_backtests(strategy, terms, tmp_path):
    result = klplug.backtest(strategy, MARKET, **terms)
    learner = klplug.strategy(strategy).start(MARKET.assets, **terms)
    for period in (*range(FIRST_PERIOD, FIRST_PERIOD + 12), *range(FIRST_PERIOD + 15, 80, 4)):
        learner.catch_up(MARKET.head(period))
        if period % 3 == 0:
            learner.save(tmp_path / "state")
            learner = klplug.load_learner(tmp_path / "state")
        trades = learner.trades()
        assert_allclose(trades["held"] + trades["trade"], result.weights.iloc[period], atol=1e-9)
        assert (trades["trade"].abs().sum() > 1e-9) == (result.turnover.iloc[period] > 1e-9)
        assert learner.revision is None
    assert_allclose(learner.weights, klplug.backtest(strategy, MARKET.head(period), **terms).next_weights, atol=1e-9)


def test_unregistered_feasible_set_is_passed_to_load(tmp_path):
    limits = klplug.FeasibleSet("mine", klplug.FeasibleSet.named("top-k").project, parameters={"k": 2})
    klplug.CRP().start(3, limits=limits).save(path := tmp_path / "state")
    with pytest.raises(klplug.StateError, match="pass `limits` to load_learner"):
        klplug.load_learner(path)
    with pytest.raises(klplug.StateError, match="k was 2"):
        klplug.load_learner(path, limits=limits.with_parameters(k=1))
    assert klplug.load_learner(path, limits=limits).weights.max() == 0.5


@pytest.mark.parametrize(
    ("terms", "message"),
    [({"limit": None}, "limits"), ({"fee": [0.001, 2]}, "fee"), ({"limits": {"max_weight": 0.4}}, "sums to 0.8")],
)
def test_invalid_terms_are_rejected_at_the_start(terms, message):
    with pytest.raises(klplug.ParameterError, match=message):
        klplug.CRP().start(2, **terms)


def test_market_portfolio_does_not_retry_a_listing_that_the_limits_exclude():
    prices = pd.DataFrame(100 * generate_relatives(30, 4).cumprod(axis=0), PRICES.index[:30], list("ABCD"))
    prices.iloc[:10, 3] = float("nan")
    market, limits = make_market_from_prices(prices), klplug.PortfolioLimits(max_weight={"default": 0.5, "A": 0})
    expected = klplug.backtest("market", market, limits=limits).weights
    learner = klplug.strategy("market").start(market.assets, limits=limits)
    for period in range(15, market.periods):
        learner.catch_up(market.head(period))
        trades = learner.trades()
        assert_allclose(trades["held"] + trades["trade"], expected.iloc[period], atol=1e-12)
