import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
import oracles
from klplug import backtest
from markets import (
    NAN,
    generate_market,
    generate_ragged_prices,
    generate_relatives,
    make_market_from_columns,
    make_market_from_prices,
    make_market_from_relatives,
)


@pytest.mark.parametrize(
    ("columns", "terms", "wealth"),
    [
        (([1, 1.1, 1.21, 1.331], [NAN, NAN, 10, 10]), {}, 1.2705),
        (([1, 1, 1.1, 1.21], [1, 1, NAN, NAN]), {}, 1.105),
        (([1, 1, 1.1, 1.21], [1, 1, NAN, NAN]), {"max_gap": 0}, 1.155),
        (([1, 2, 4], [1, NAN, 3]), {}, 3.5),
        (([1, 2, 1], [1, 1, 1]), {"rebalance_every": 9}, 1),
        (([1, 1], [1, 1]), {"fee": 0.01}, 1 / 1.01),
    ],
)
def test_final_wealth_matches_worked_examples(columns, terms, wealth):
    assert backtest("crp", make_market_from_columns(*columns), **terms).final_wealth == pytest.approx(wealth, abs=1e-14)


@pytest.mark.parametrize("seed", range(60))
def test_account_matches_oracle(seed):
    rng = np.random.default_rng(seed)
    asset_count = int(rng.choice([2, 6, 11]))
    prices = (
        generate_ragged_prices(150, asset_count, seed)
        if seed % 3
        else generate_relatives(300, asset_count, seed).cumprod(axis=0)
    )
    terms = {
        "fee": [0, 0.002, 0.2, rng.uniform(0, 0.02, asset_count)][rng.integers(4)],
        "rebalance_every": rng.choice([1, 1, 3]),
        "delay": rng.choice([0, 0, 1, 4]),
        "max_gap": rng.choice([0, 2, 10]),
    }
    constraint = "hinge" if seed % 2 else "normal"
    result = backtest(klplug.KLSimplex(constraint), make_market_from_prices(prices), **terms)
    weights, wealth, turnover, target = oracles.run_backtest(oracles.KLSimplexOracle(constraint), prices, **terms)
    assert_allclose(result.weights, weights, atol=1e-9)
    assert_allclose(result.turnover, turnover, atol=1e-9)
    assert_allclose(result.wealth, wealth, rtol=1e-8, atol=1e-13)
    assert_allclose(result.next_weights, target, atol=1e-9)


@pytest.mark.parametrize("spec", ["kl", "ons", "olmar", "up:samples=50"])
def test_replacing_all_assets_resets_state(spec):
    prices = generate_relatives(40, 6).cumprod(axis=0)
    prices[20:, :3] = prices[:20, 3:] = NAN
    weights = backtest(spec, make_market_from_prices(prices), max_gap=0).weights.to_numpy()
    assert_allclose(weights[20], [0, 0, 0, 1 / 3, 1 / 3, 1 / 3])
    if spec in ("kl", "ons"):  # the other strategies depend on the period index or on rng samples
        assert_allclose(weights[20:, 3:], backtest(spec, make_market_from_prices(prices[20:, 3:])).weights, atol=1e-12)


def test_buy_and_hold_pays_fee_once():
    relatives = generate_relatives()
    result = backtest("bah", make_market_from_relatives(relatives), fee=0.01)
    assert result.final_wealth == pytest.approx(relatives.prod(axis=0).mean() / 1.01)
    assert not result.turnover[1:].any()


def test_cash_has_no_fee_or_turnover():
    result = backtest("crp", make_market_from_columns([1, 1]).with_cash(), fee=0.01)
    assert result.final_wealth == pytest.approx(1 / 1.005)
    assert result.turnover.iloc[0] == pytest.approx(0.5 / 1.005)


def test_fee_mapping_is_aligned_by_asset_name():
    market = klplug.Market.from_relatives(pd.DataFrame(generate_relatives(assets=2), columns=["A", "B"]))
    expected_wealth = backtest("pamr", market, fee=[0.001, 0.02]).final_wealth
    assert backtest("pamr", market, fee={"B": 0.02, "A": 0.001}).final_wealth == expected_wealth
    with pytest.raises(klplug.ParameterError, match="no value for 'B'"):
        backtest("pamr", market, fee={"A": 0.001})


@pytest.mark.parametrize(("third_row", "fee"), [([0.5, 2], 0), ([1, 1], 0.5)], ids=["loss", "fees"])
def test_ruin_stops_backtest(third_row, fee):
    relatives = [[1.01, 0.99], [0.99, 1.01], third_row, [1, 1.1], [1.1, 1]]
    result = backtest(klplug.KLSimplex(projection="none"), make_market_from_relatives(relatives), fee=fee)
    assert (result.ruined_in, result.final_wealth, result.summary()["max_drawdown"]) == (2, 0, 1)
    assert result.wealth.tolist()[2:] == [0, 0, 0]
    assert result.returns.tolist()[2:] == [-1, 0, 0]


def test_summary_matches_metric_definitions():
    dates = pd.date_range("2020-01-03", periods=90, freq="W-FRI")
    result = backtest("pamr", klplug.Market.from_relatives(pd.DataFrame(generate_relatives(90), dates)), fee=0.001)
    returns, wealth = result.returns, result.wealth
    annual_return, drawdown = wealth.iloc[-1] ** (52 / 90) - 1, (1 - wealth / wealth.cummax().clip(lower=1)).max()
    expected = {
        "final_wealth": (1 + returns).prod(),
        "annual_return": annual_return,
        "volatility": returns.std() * 52**0.5,
        "sharpe": returns.mean() / returns.std() * 52**0.5,
        "sortino": returns.mean() / (returns.clip(upper=0) ** 2).mean() ** 0.5 * 52**0.5,
        "max_drawdown": drawdown,
        "calmar": annual_return / drawdown,
        "turnover": result.turnover.mean(),
    }
    assert {key: result.summary()[key] for key in expected} == pytest.approx(expected)
    assert result.summary(13)["volatility"] == pytest.approx(expected["volatility"] / 2)
    assert result.returns.index.equals(dates)


@pytest.mark.parametrize("trend", [-0.9, 0, 0.9])
def test_log_wealth_and_drawdown_are_accurate_beyond_float_range(trend):
    log_relatives = np.random.default_rng(0).normal(trend, 1, 3000)
    summary = backtest("crp", make_market_from_relatives(np.exp(log_relatives)[:, None])).summary()
    log_wealth = np.append(0, log_relatives.cumsum())
    assert summary["final_log_wealth"] == pytest.approx(log_wealth[-1])
    assert summary["max_drawdown"] == pytest.approx(
        1 - np.exp(log_wealth - np.maximum.accumulate(log_wealth)).min(), abs=1e-12
    )


def test_keep_weights_false_preserves_final_wealth():
    market = make_market_from_prices(generate_ragged_prices())
    result_without_weights = backtest("kl", market, fee=0.001, keep_weights=False)
    assert result_without_weights.final_wealth == backtest("kl", market, fee=0.001).final_wealth
    with pytest.raises(klplug.ParameterError, match="keep_weights"):
        _ = result_without_weights.weights


@pytest.mark.parametrize(
    "terms",
    [{"fee": -0.1}, {"fee": 1}, {"fee": NAN}, {"fee": [0.1]}, {"rebalance_every": 0}, {"delay": -1}, {"max_gap": 0.5}],
    ids=str,
)
def test_invalid_term_error_names_parameter(terms):
    with pytest.raises(klplug.ParameterError, match=next(iter(terms))):
        backtest("crp", generate_market(), **terms)


def test_array_instead_of_market_is_rejected():
    with pytest.raises(klplug.DataError, match="from_prices"):
        backtest("crp", generate_relatives())


def test_limit_errors_suggest_remedy():
    with pytest.raises(klplug.LimitError, match="covariance=diagonal"):
        backtest("kl:transform=correlation", generate_market(2, 10_001))
    with pytest.raises(klplug.LimitError, match="shorter window"):
        backtest("olmar:window=1000000000", generate_market())
