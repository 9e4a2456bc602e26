"""`PortfolioLimits` at the trade, in each interface."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug import LinearLimit, Market, PortfolioLimits, backtest
from klplug.datasets import synthetic

MARKET = synthetic(120, 6)
PRICES = pd.DataFrame(100 * MARKET.relatives.cumprod(axis=0), MARKET.dates, MARKET.assets)
LIMITS = PortfolioLimits(
    max_weight={"default": "40%", "S01": 0.1},
    linear_limits=[
        LinearLimit("tech", ["S02", "S03"], 0.1, 0.3),
        LinearLimit("beta", {"S03": 1.5, "S04": -1}, upper=0.1),
    ],
    max_turnover=0.2,
)
LIMITS_TOML = """
Max-Weight = { default = "40%", S01 = 0.1 }
max_turnover = "20%"
[[linear_limits]]
name = "tech"
assets = ["S02", "S03"]
lower = 0.1
upper = "30%"
[[linear_limits]]
name = "beta"
assets = { S03 = 1.5, S04 = -1 }
upper = 0.1
"""


def find_violations(result):
    """Return the periods in which the weights break `LIMITS`, other than its turnover."""
    w = result.weights
    tech = w.S02 + w.S03
    excess = np.max(
        [w.max(axis=1) - 0.4, w.S01 - 0.1, -w.min(axis=1), tech - 0.3, 0.1 - tech, 1.5 * w.S03 - w.S04 - 0.1], axis=0
    )
    return w.index[excess > 1e-9]


@pytest.mark.parametrize("spec", ["kl", "anticor:window=5", "best-asset", "fed:members=[pamr;eg]"])
@pytest.mark.parametrize("terms", [{}, {"delay": 2, "rebalance_every": 7}, {"no_trade_band": 0.3}])
@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
def test_every_breach_is_reported(spec, terms, has_gaps):
    prices = PRICES.copy()
    if has_gaps:
        prices.iloc[:15, 0] = prices.iloc[30:35, 1] = prices.iloc[50:70, 3] = prices.iloc[90:, 5] = np.nan
    result = backtest(spec, Market.from_prices(prices), 0.005, limits=LIMITS, **terms)
    breaches = result.limit_breaches
    assert breaches.index[breaches["limit"] != "turnover"].unique().equals(find_violations(result))
    assert breaches.index[breaches["limit"] == "turnover"].equals(
        result.weights.index[result.exposures["turnover"] > 0.2 + 1e-9]
    )
    assert_allclose(result.weights.sum(axis=1), 1)
    assert not (result.turnover[breaches.index[breaches["cause"] == "drift"]] > 0).any()
    assert has_gaps or "untradable asset" not in set(breaches["cause"])


def test_other_limits_take_precedence_over_turnover():
    market = Market.from_relatives([[1.4, 0.6], [1.0, 1.0]])
    with pytest.warns(klplug.KlplugWarning, match="in 1 trade;"):
        result = backtest("crp", market, keep_weights=False, limits=PortfolioLimits(max_weight=0.5, max_turnover=0.1))
    assert result.limit_breaches.to_numpy().tolist() == [["turnover", None, pytest.approx(0.4), 0.1, "other limits"]]


@pytest.mark.parametrize("terms", [{}, {"delay": 1, "rebalance_every": 3}])
def test_limits_that_never_bind_change_no_result_with_gaps(terms):
    prices = PRICES.copy()
    prices.iloc[:15, 0] = prices.iloc[30:35, 1] = prices.iloc[50:70, 3] = prices.iloc[90:, 5] = np.nan
    market, limits = Market.from_prices(prices).with_cash(0.02), PortfolioLimits(max_weight=1, max_turnover=2)
    for spec in ("crp", "market", "up:samples=50"):
        expected = backtest(spec, market, 0.01, delisting_return=-0.3, **terms)
        actual = backtest(spec, market, 0.01, delisting_return=-0.3, limits=limits, **terms)
        assert_allclose(actual.returns, expected.returns, atol=1e-13)


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("limits", [PortfolioLimits(max_weight={"S02": 0, "S06": 0}), "top-k:k=3"], ids=str)
def test_market_portfolio_trades_once_for_a_listing_that_the_limits_exclude(limits, delay):
    prices = PRICES.copy()
    prices.iloc[:15, 5] = np.nan
    result = backtest("market", Market.from_prices(prices), limits=limits, delay=delay)
    assert np.flatnonzero(result.turnover).tolist() == [0, 15 + delay]


def test_linear_limit_named_turnover_is_broken_by_drift():
    limits = PortfolioLimits(linear_limits=[LinearLimit("turnover", ["S01"], 0.2, 0.2)])
    assert set(backtest("bah", MARKET, limits=limits).limit_breaches["cause"]) == {"drift"}


@pytest.mark.parametrize(
    "keywords",
    [
        {"max_weight": {"default": 10, "S01": 0.1}},
        {"max_turnover": 10},
        {"min_weight": -0.05, "max_gross_exposure": 10},
        {"linear_limits": [LinearLimit("tech", ["S01"], upper=10)]},
    ],
)
def test_percentage_without_its_sign_gives_a_warning(keywords):
    with pytest.warns(klplug.KlplugWarning, match="is 10 times the wealth; for 10%, write 0.1"):
        PortfolioLimits(**keywords)


def test_toml_key_can_be_a_ticker_with_a_dot(tmp_path):
    (path := tmp_path / "limits.toml").write_text('max_weight = { BRK.B = "10%", BRK.A = 0.2, 7203.T = 0.3 }')
    assert PortfolioLimits.from_toml(path) == PortfolioLimits(max_weight={"BRK.B": 0.1, "BRK.A": 0.2, "7203.T": 0.3})


def test_sweep_counts_periods_with_a_breach():
    expected = len(find_violations(backtest("bah", MARKET, limits=LIMITS)))
    table = klplug.sweep("bah", {}, MARKET, limits=[None, LIMITS], metrics=["all", "breach_periods"]).table
    assert table["breach_periods"].tolist() == [0, expected] != [0, 0]


def test_sweep_refuses_a_walk_forward_schedule():
    result = klplug.walk_forward("pamr", {}, MARKET, train=40)
    with pytest.raises(klplug.ParameterError, match="holds fixed selections"):
        klplug.sweep([result.strategy], {}, result.market)


def test_output_cannot_overwrite_the_limits_file(run_cli, tmp_path):
    (limits_path := tmp_path / "limits.csv").write_text(LIMITS_TOML)
    PRICES.to_csv(path := tmp_path / "prices.csv")
    error = run_cli("backtest", path, "-s", "crp", "--limits", limits_path, "--weights", limits_path).err
    assert "cannot be overwritten" in error
    assert limits_path.read_text() == LIMITS_TOML


@pytest.mark.parametrize("frozen_weight", [0.9999, 1, 1.2])
@pytest.mark.parametrize("fee", [0, 0.001])
@pytest.mark.parametrize(("max_turnover", "expected"), [(None, [0.2, 0.6]), (0.1, [0.55, 0.25])])
@pytest.mark.filterwarnings("ignore:weights has")
def test_leveraged_portfolio_trades_with_a_frozen_weight_near_one(frozen_weight, fee, max_turnover, expected):
    prices = pd.DataFrame({"A": [1, 1, np.nan, 1], "B": 1, "C": 1}, MARKET.dates[:4])
    targets = pd.DataFrame({"A": frozen_weight, "B": [0.6, 0.2], "C": [0.2, 0.6]}, prices.index[[0, 2]])
    strategy = klplug.TargetWeights(targets.assign(cash=0.2 - frozen_weight))
    limits = PortfolioLimits({"cash": -2}, max_turnover=max_turnover)
    result = backtest(strategy, Market.from_prices(prices).with_cash(0), fee, limits=limits)
    before, after, net_fraction = result.weights.iloc[1], result.weights.iloc[2], 1 + result.returns.iloc[2]
    assert_allclose(after[["B", "C"]], expected, atol=fee + 1e-12)
    assert_allclose([after.sum(), net_fraction * after["A"]], [1, frozen_weight], rtol=1e-11)
    assert net_fraction == pytest.approx(1 - fee * abs(net_fraction * after - before)[["B", "C"]].sum(), abs=1e-12)
    assert result.limit_breaches.empty


def test_cash_is_bounded_only_by_name():
    market, weights = MARKET.with_cash(), [1, 0, 0, 0, 0, 0, 0]
    assert backtest(klplug.CRP(weights), market, limits=PortfolioLimits(max_weight=0.01)).next_weights[
        "cash"
    ] == pytest.approx(0.94)
    neutral = PortfolioLimits({"default": -0.5, "cash": 1}, {"default": 0.5, "cash": 1}, max_gross_exposure=0.6)
    assert_allclose(backtest(klplug.CRP(weights), market, limits=neutral).weights.iloc[-1], [0.3, *[-0.06] * 5, 1])
    leveraged = PortfolioLimits({"default": 0.25, "cash": -1})
    assert backtest("crp", market, limits=leveraged).next_weights["cash"] == pytest.approx(-0.5)


def test_empty_set_names_its_date():
    prices = PRICES.copy()
    prices.iloc[50:, :2] = np.nan
    with pytest.raises(
        klplug.ParameterError, match=rf"4 assets listed after {prices.index[60]:%Y-%m-%d} .* max_weight=0.2"
    ):
        backtest("crp", Market.from_prices(prices), limits=PortfolioLimits(max_weight=0.2))


def test_limits_are_an_axis_and_a_part_of_checkpoint_keys(tmp_path):
    axis = [None, LIMITS, replace(LIMITS, max_weight={"default": 0.4, "S01": 0.2}), "top-k:k=2"]
    expected = [backtest("pamr", MARKET, limits=limits).final_wealth for limits in axis]
    klplug.sweep("pamr", {}, MARKET, limits=pickle.loads(pickle.dumps(LIMITS)), checkpoint=tmp_path / "cells.db")
    results = klplug.sweep("pamr", {}, MARKET, limits=axis, checkpoint=tmp_path / "cells.db")
    assert (results.table["final_wealth"].tolist(), results.resumed) == (expected, 1)
    assert results.table["limits"][3] == "top-k:k=2"


def test_walk_forward_candidates_learn_and_trade_under_the_limits():
    limits = replace(LIMITS, max_turnover=None)
    result = klplug.walk_forward("pamr", {}, MARKET, train=40, limits=limits)
    assert_allclose(result.weights, backtest("pamr", MARKET, limits=limits).weights[40:], atol=1e-12)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_toml_file_gives_the_same_limits(tmp_path, encoding):
    (path := tmp_path / "limits.toml").write_text(LIMITS_TOML, encoding)
    assert (
        PortfolioLimits.from_toml(path)
        == LIMITS
        == eval(repr(LIMITS), vars(klplug) | {"PortfolioLimits": PortfolioLimits})
    )


def test_flags_override_the_file(run_cli, tmp_path):
    (limits_path := tmp_path / "limits.toml").write_text(LIMITS_TOML)
    PRICES.to_csv(path := tmp_path / "prices.csv")
    expected = backtest("pamr", klplug.read_market(path), limits=replace(LIMITS, max_turnover=0.5)).final_wealth
    output = run_cli("backtest", path, "-s", "pamr", "--limits", limits_path, "--max-turnover", "50%", "--json").out
    assert json.loads(output)["results"][0]["final_wealth"] == expected
    run_cli(
        "sweep", path, "-s", "pamr", "--limits", limits_path, "--max-turnover", "20%,50%", "-o", tmp_path / "out.csv"
    )
    assert pd.read_csv(tmp_path / "out.csv")["final_wealth"][1] == pytest.approx(expected, rel=1e-14)
    assert "start outside a limit" in run_cli("backtest", path, "--max-weight", "17%", "--rebalance-every", "ME").err
    assert "--max-weight sums to 0.6" in run_cli("backtest", path, "--max-weight", "10%").err
    assert (
        "cannot be combined with --max-weight"
        in run_cli("backtest", path, "--limits", "top-k", "--max-weight", "1").err
    )


@pytest.mark.parametrize(
    ("build_limits", "message"),
    [
        (lambda: PortfolioLimits(max_weight={"ZZZ": 0.1}), "unknown asset in max_weight"),
        (lambda: PortfolioLimits(linear_limits=[LinearLimit("g", ["ZZZ"], upper=1)]), "unknown asset in the limit 'g'"),
        (lambda: PortfolioLimits(0.2), "sums to 1.2"),
        (lambda: PortfolioLimits({"S02": 0.3}, 0.2), "S02 needs"),
        (lambda: PortfolioLimits(-np.inf), "finite"),
        (lambda: PortfolioLimits(max_gross_exposure=0.9), "satisfy max_gross_exposure$"),
        (lambda: PortfolioLimits(max_turnover=-1), "max_turnover"),
        (lambda: PortfolioLimits(max_weight="ten"), "max_weight must be a number"),
        (
            lambda: PortfolioLimits(
                linear_limits=[
                    LinearLimit(name, [asset], lower)
                    for name, asset, lower in (("a", "S01", 0.6), ("b", "S02", 0.1), ("c", "S03", 0.6))
                ]
            ),
            "satisfy the limit 'a' and the limit 'c'$",
        ),
        (lambda: LinearLimit("g", ["S01"]), "needs lower, upper"),
        (lambda: LinearLimit("g", ["S01"], 0.5, 0.4), "above upper"),
        (lambda: LinearLimit("g", ["S01", "S01"], 0.5), "distinct names"),
        (lambda: LinearLimit("g", "S01", 0.5), "list of distinct names"),
        (lambda: LinearLimit("g", [], 0.5), "list of distinct names"),
        (lambda: {"linear_limits": LinearLimit("g", [["S01", "S02"]], 0.5)}, "unknown asset"),
        (lambda: {"max_weight": True}, "must be a number, got True"),
        (lambda: {"max_weight": {"S01": 0.5, "S02": "5 pct"}}, "a number for S02, got '5 pct'"),
        (lambda: {"max_weight": 0.3, "max-weight": 0.5}, "two spellings"),
        (lambda: {"max_wieght": 0.5}, "choose from: min_weight"),
        (lambda: "missing.toml", "missing.toml"),
        (lambda: "top-n", "choose from: top-k"),
        (lambda: 0.1, "must be a PortfolioLimits"),
    ],
)
def test_invalid_limits_are_rejected(build_limits, message):
    with pytest.raises(klplug.KlplugError, match=message):
        backtest("crp", MARKET, limits=build_limits())
