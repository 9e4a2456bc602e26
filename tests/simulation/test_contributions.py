"""`Result.contributions`."""

import math

import numpy as np
import pytest

import klplug
from klplug.datasets import synthetic
from markets import NAN, generate_ragged_prices, make_market_from_columns, make_market_from_prices


def test_contributions_match_a_worked_example():
    # The assets gain 50% and -10% of the wealth, then 0 and 25%. The first purchase leaves 1 / 1.01.
    result = klplug.backtest("crp", make_market_from_columns([1, 2, 2], [1, 0.8, 1.2]), fee=0.01)
    first, second, costs = result.contributions
    assert first == pytest.approx(math.log(1.4) * 0.5 / 0.4)
    assert second == pytest.approx(math.log(1.4) * -0.1 / 0.4 + math.log(1.25))
    assert costs == pytest.approx(np.log(1 - 0.01 * result.turnover).sum())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fee", [0, 0.01])
def test_contributions_sum_to_log_wealth_and_costs_are_the_fees(seed, fee, monkeypatch):
    monkeypatch.setattr("klplug.simulation.contributions._CHUNK_ELEMENT_COUNT", 100)
    market = make_market_from_prices(generate_ragged_prices(seed=seed)).with_cash(0.05)
    result = klplug.backtest("eg", market, fee, rebalance_every=seed + 1, max_gap=2, delisting_return=-0.3)
    assert len(result.forced_sales)
    assert result.contributions.sum() == pytest.approx(result.final_log_wealth, abs=1e-13)
    assert result.contributions["(costs)"] == pytest.approx(np.log(1 - fee * result.turnover).sum(), abs=1e-13)


def test_cost_models_count_as_costs():
    market, costs = synthetic(60, 4), [klplug.SquareRootImpact(1e8, volatility=0.02)]
    result = klplug.backtest("olmar", market, fee=0.001, costs=costs, capital=1e6)
    gross_log_wealth = klplug.backtest("olmar", market).final_log_wealth
    assert result.contributions["(costs)"] == pytest.approx(result.final_log_wealth - gross_log_wealth)
    assert result.summary(benchmark="market") == result.summary(benchmark=result.rerun("market"))


def test_delisting_loss_belongs_to_its_asset():
    result = klplug.backtest("crp", make_market_from_columns([1] * 15, [1, 1] + [NAN] * 13), delisting_return=-0.3)
    assert result.contributions.tolist() == pytest.approx([0, math.log(0.85), 0])


def test_ruin_has_its_own_row():
    result = klplug.backtest("kl:projection=none", synthetic(400, 4))
    assert result.contributions["(ruin)"] == result.final_log_wealth
    assert result.contributions[:-1].sum() == pytest.approx(result.log_wealth.iloc[result.ruined_in - 1])
