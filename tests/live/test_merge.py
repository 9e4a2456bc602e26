"""`catch_up` on an input whose history was revised, or that starts later than the state."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from markets import NAN, generate_relatives, make_market_from_prices

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")

DATES = pd.bdate_range("2024-01-01", periods=60, name="date")
PRICES = pd.DataFrame(50 * generate_relatives(60, 4).cumprod(axis=0), DATES, list("ABCD")).round(2)
WITH_GAP = PRICES.assign(B=PRICES.B.mask(DATES[39] == DATES))
WITH_DIVIDEND = PRICES.assign(A=(PRICES.A * np.where(DATES[40] > DATES, 0.987, 1)).round(2))


def start_learner(prices, **terms):
    learner = klplug.KLSimplex().start(list(prices), **terms)
    learner.catch_up(make_market_from_prices(prices[:40]))
    return learner


def assert_matches_backtest(learner, prices):
    expected = klplug.backtest("kl", make_market_from_prices(prices)).next_weights
    assert learner.weights.to_dict() == pytest.approx(expected.to_dict(), abs=1e-9)


@pytest.mark.parametrize(
    ("old_prices", "prices", "message"),
    [
        (PRICES, WITH_DIVIDEND, r"returns of A from 2024-01-0. to 2024-02-2. were changed by up to 0.0\d+%"),
        (PRICES[["A", "B", "C"]], PRICES, "D was added with earlier prices"),
        (PRICES, PRICES.rename(columns={"B": "Z"}), "B was renamed to Z. The target after 2024-02-23 did not move"),
        (PRICES, PRICES.drop(columns="B"), "B was removed"),
        (PRICES.drop(columns="D"), PRICES.drop(columns="A"), "A was removed; D was added"),
        (WITH_GAP, PRICES, "1 return of B at 2024-02-23 was filled in"),
        (PRICES, WITH_GAP, "1 return of B at 2024-02-23 was deleted"),
        (PRICES, PRICES.drop(DATES[7]), "the period ending at 2024-01-10 was removed"),
        (PRICES, PRICES.drop(DATES[39]), "the period ending at 2024-02-23 was removed"),
        (PRICES[5:], PRICES, "5 periods from 2024-01-02 to 2024-01-08 were added"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_revision_is_replayed(old_prices, prices, message):
    learner = start_learner(old_prices)
    old_weights, last_date = learner.weights.rename({"B": "Z"} if "Z" in prices else {}), old_prices.index[39]
    with pytest.warns(klplug.KlplugWarning, match=message):
        assert learner.catch_up(make_market_from_prices(prices)) == (prices.index > last_date).sum()
    assert_matches_backtest(learner, prices)
    replayed_weights = klplug.backtest("kl", make_market_from_prices(prices[:last_date])).next_weights
    assert_allclose(learner.revision.target_change, replayed_weights.sub(old_weights, fill_value=0), atol=1e-9)
    assert (learner.catch_up(make_market_from_prices(prices)), learner.revision) == (0, None)


@pytest.mark.parametrize("time_zone", [None, "America/New_York", "+02:00"])
def test_later_start_keeps_the_earlier_history(time_zone, tmp_path):
    old_prices = PRICES.tz_localize(time_zone)
    start_learner(old_prices).save(tmp_path / "state")
    learner = klplug.load_learner(tmp_path / "state")
    prices = old_prices.rename(columns={"A": "Z"})
    prices.iloc[35, 1] += 1
    assert learner.catch_up(make_market_from_prices(prices[30:])) == 20
    assert learner.periods == 59
    assert_matches_backtest(learner, prices)


def test_terms_follow_a_renamed_asset_and_apply_again_to_a_restored_one(tmp_path):
    def make_terms(name):
        limits = klplug.PortfolioLimits(0, {name: 0.1}, [klplug.LinearLimit("group", ["A"], upper=0.05)])
        return {"limits": limits, "fee": {"default": 0.001, name: 0.01}}

    learner, prices = start_learner(PRICES, **make_terms("B")), PRICES.rename(columns={"B": "Z"})
    learner.catch_up(make_market_from_prices(prices[:50].drop(columns="A")))
    learner.save(tmp_path / "state")
    learner = klplug.load_learner(tmp_path / "state")
    orders = learner.compute_orders({"B": 1000, "cash": 0}, {"B": 100}).orders
    assert orders["quantity"]["Z"] in (-900, -1000)
    learner.catch_up(make_market_from_prices(prices))
    expected = klplug.backtest("kl", make_market_from_prices(prices), **make_terms("Z")).next_weights
    assert_allclose(learner.weights[expected.index], expected, atol=1e-9)


@pytest.mark.parametrize("has_both_names", [False, True])
def test_dated_tables_and_strategy_parameters_follow_a_renamed_asset(has_both_names):
    def make_inputs(name):
        fees = pd.DataFrame({"default": 0.001, name: 0.05}, DATES)
        volumes = pd.DataFrame({"default": 1e9, name: 1e5}, DATES)
        terms = {"fee": fees, "costs": [klplug.SquareRootImpact(volumes)], "capital": 1e6}
        return klplug.CRP({"A": 0.3, name: 0.7}), terms

    (strategy, terms), prices = make_inputs("B"), PRICES.rename(columns={"B": "Z"})
    if has_both_names:
        terms["fee"] = terms["fee"].assign(B=terms["fee"].B[:45], Z=terms["fee"].B[45:])
    learner, market = strategy.start(list(PRICES), **terms), make_market_from_prices(prices)
    learner.catch_up(make_market_from_prices(PRICES[:40]))
    learner.catch_up(market)
    assert learner.weights.to_dict() == pytest.approx({"A": 0.3, "Z": 0.7, "C": 0, "D": 0})
    plan, (_, terms) = learner.compute_orders({"cash": 1e4}), make_inputs("Z")
    expected = klplug.compute_trade_costs(plan.orders["value"], market, terms["fee"], costs=terms["costs"], wealth=1e4)
    assert plan.cost == pytest.approx(expected.sum())


def test_table_of_weights_follows_a_renamed_asset():
    weights, prices = PRICES.div(PRICES.sum(axis=1), axis=0), PRICES.rename(columns={"B": "Z"})
    learner = klplug.TargetWeights(weights).start(list(PRICES))
    learner.catch_up(make_market_from_prices(PRICES[:40]))
    learner.catch_up(make_market_from_prices(prices[:50]))
    assert learner.weights.tolist() == pytest.approx(weights.iloc[49].tolist())


def test_later_start_on_an_added_date_counts_each_move_once():
    learner = start_learner(PRICES.drop(DATES[30]))
    learner.catch_up(make_market_from_prices(PRICES[30:]))
    assert_matches_backtest(learner, PRICES.drop(DATES[30]))


def test_removed_asset_keeps_its_prices_before_a_later_start():
    learner = start_learner(PRICES)
    learner.catch_up(make_market_from_prices(PRICES[30:].drop(columns="B")))
    assert_matches_backtest(learner, PRICES.assign(B=PRICES.B[:31]))


def test_window_of_returns_with_cash_is_not_a_revision():
    learner = klplug.CRP().start(5)
    for rows in (slice(1, 40), slice(30, 50)):
        learner.catch_up(klplug.Market.from_returns(PRICES.pct_change()[rows]).with_cash(0.05))
    assert (learner.periods, learner.revision) == (49, None)


def test_window_of_a_dated_table_keeps_the_earlier_rows():
    signals = -PRICES.pct_change().dropna()
    learner = klplug.KLSimplex(forecast=klplug.Forecast.from_frame(signals[:39])).start(list(PRICES))
    learner.catch_up(make_market_from_prices(PRICES[:40]))
    learner.catch_up(make_market_from_prices(PRICES[30:]), forecast=signals[30:])
    result = klplug.backtest(
        klplug.KLSimplex(forecast=klplug.Forecast.from_frame(signals)), make_market_from_prices(PRICES)
    )
    assert learner.revision is None
    assert_allclose(learner.weights, result.next_weights, atol=1e-9)


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (PRICES[40:], "shares no history.*must include the period that ends at 2024-02-23"),
        (PRICES[::-1].set_axis(DATES).add_prefix("X"), "no asset in common"),
        (PRICES[::-1].set_axis(DATES), "most of their relatives differ"),
        (PRICES.reset_index(drop=True), "only one of them has dates"),
        (PRICES.assign(B=[*[NAN] * 42, *PRICES.B[42:]])[37:], "must include the last price of B"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_leaves_the_learner_unchanged(prices, message):
    learner = start_learner(PRICES)
    with pytest.raises(klplug.StateError, match=message):
        learner.catch_up(make_market_from_prices(prices))
    learner.catch_up(make_market_from_prices(PRICES))
    assert_matches_backtest(learner, PRICES)


def test_undated_input_that_drops_its_first_rows_is_rejected():
    learner = start_learner(PRICES.reset_index(drop=True))
    with pytest.raises(klplug.StateError, match="shares no history"):
        learner.catch_up(make_market_from_prices(PRICES[1:].reset_index(drop=True)))


def test_rename_is_detected_together_with_an_adjustment_rounded_to_cents():
    prices = (100 * PRICES / PRICES.iloc[0]).round(2)
    learner = start_learner(prices, limits=klplug.PortfolioLimits(max_weight={"B": 0.0}))
    prices = prices.assign(B=(0.9931 * prices.B).round(2)).rename(columns={"B": "Z"})
    learner.catch_up(make_market_from_prices(prices))
    assert ("B" in learner.assets, learner.weights["Z"]) == (False, 0)


def test_update_after_a_rename_keeps_the_weights_of_the_renamed_asset(tmp_path):
    learner = klplug.CRP({"A": 0.3, "B": 0.7}).start(list(PRICES))
    learner.catch_up(make_market_from_prices(PRICES[:40]))
    learner.catch_up(make_market_from_prices(PRICES.rename(columns={"B": "Z"})))
    learner.update({"A": 1.01, "Z": 1.0})
    learner.save(tmp_path / "state")
    learner = klplug.load_learner(tmp_path / "state")
    learner.update({"A": 1.0, "Z": 1.01, "NEW": 1.0})
    assert learner.weights["Z"] == pytest.approx(0.7)
