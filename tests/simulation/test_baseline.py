"""The keywords `benchmark` and `risk_free_rate` of `Result.summary`."""

import numpy as np
import pandas as pd
import pytest

import klplug
from klplug.datasets import synthetic

MARKET = synthetic(120, 4)
RESULT = klplug.backtest("cwmr", MARKET, fee=0.002, delay=1)


def test_strategy_result_and_index_are_equivalent_benchmarks():
    benchmark_result = klplug.backtest("eg", MARKET, fee=0.002, delay=1)
    expected = RESULT.summary(benchmark="eg")
    for benchmark in (klplug.EG(), benchmark_result, klplug.Market.from_returns(benchmark_result.returns)):
        assert RESULT.summary(benchmark=benchmark) == pytest.approx(expected, rel=1e-12)
    short_result = klplug.backtest("cwmr", MARKET.head(50), fee=0.002, delay=1)
    assert short_result.summary(benchmark=benchmark_result) == short_result.summary(benchmark="eg")


def test_benchmark_strategy_keeps_the_fee_and_drops_the_limits():
    limits = klplug.PortfolioLimits(max_weight={"S01": 0.05})
    result, benchmark_result = RESULT.rerun(limits=limits), RESULT.rerun("market")
    expected = result.summary(benchmark=benchmark_result)
    assert result.summary(benchmark="market") == expected
    table = klplug.sweep("cwmr", {}, MARKET, fee=0.002, delay=1, limits=limits).table
    assert table["excess_sharpe"][0] == pytest.approx(expected["information_ratio"])
    result = result.rerun("olmar", delay=0)
    fee = result.break_even_fee()
    assert result.rerun(fee=fee).final_wealth == pytest.approx(klplug.backtest("market", MARKET, fee).final_wealth)


def test_ruined_result_is_compared_up_to_its_ruin():
    result = klplug.backtest("kl:projection=none", synthetic(400, 4))
    active_returns = (result.returns - result.rerun("crp").returns)[: result.ruined_in + 1]
    summary = result.summary(252, benchmark="crp", risk_free_rate=0.04)
    assert summary["tracking_error"] == pytest.approx(active_returns.std() * 252**0.5)


def test_risk_free_rate_defaults_to_cash_and_overrides_it():
    result = klplug.backtest("crp", MARKET.with_cash(0.3, periods_per_year=252))
    expected = result.summary(benchmark="eg")
    for rate in (0.3, "30%", pd.Series(0.3, MARKET.dates)):
        assert result.summary(benchmark="eg", risk_free_rate=rate) == pytest.approx(expected)
    sharpe = result.returns.mean() / result.returns.std() * 252**0.5
    assert result.summary(risk_free_rate=0)["sharpe"] == pytest.approx(sharpe)


def test_dated_rate_applies_from_the_next_period_and_holds_through_missing_values():
    rates = pd.Series([0.1, 0.9, np.nan], [pd.Timestamp("1990"), *MARKET.dates[[59, 80]]])
    excess_returns = 1 + RESULT.returns - np.repeat([1.1, 1.9], 60) ** (1 / 252)
    expected = excess_returns.mean() / excess_returns.std() * 252**0.5
    assert RESULT.summary(risk_free_rate=rates)["sharpe"] == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"benchmark": RESULT.returns}, "Market.from_returns"),
        ({"benchmark": 3}, "`benchmark` must be"),
        ({"benchmark": "unknown"}, "unknown strategy"),
        ({"risk_free_rate": 4}, "write 4% a year as 0.04"),
        ({"risk_free_rate": np.nan}, "finite"),
        ({"risk_free_rate": pd.Series(5.3, MARKET.dates)}, "got 5.3"),
        ({"risk_free_rate": pd.Series(0.04, MARKET.dates[9:])}, "no value at or before"),
        ({"risk_free_rate": pd.Series(np.nan, MARKET.dates)}, "no values"),
        ({"risk_free_rate": pd.DataFrame(0.04, MARKET.dates, ["A", "B"])}, "one column"),
    ],
)
def test_invalid_keywords_raise(keywords, message):
    with pytest.raises(klplug.KlplugError, match=message):
        RESULT.summary(**keywords)
