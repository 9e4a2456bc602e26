"""Cost models in the account, against a ledger in currency that has an explicit debt."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import klplug
from fixed_weights import FixedWeights
from klplug import BorrowCost, CostModel, Market, PortfolioLimits, SquareRootImpact, backtest
from markets import generate_market, generate_ragged_prices, generate_relatives, make_market_from_columns

DATES = pd.bdate_range("2024-01-01", periods=61)
ASSETS = list("ABCDEF")
LONG_SHORT = [0.9, -0.4, 0.5, -0.3, 0.2, 0.1]


def compute_ticket_cost(trades, context):
    return context.parameters[0] * np.count_nonzero(trades) / context.wealth


def compute_custody_cost(weights, context):
    return context.years * np.sum(context.inputs[0] * np.abs(weights))


MIXED = CostModel("mixed", compute_ticket_cost, compute_custody_cost, inputs={"rate": 0.4}, parameters={"ticket": 20})


def make_frame(low, high, seed):
    return pd.DataFrame(np.random.default_rng(seed).uniform(low, high, (61, 6)), DATES, ASSETS)


def make_market(prices):
    return Market.from_prices(pd.DataFrame(prices, DATES, ASSETS), kind="prices")


MARKET = make_market(50 * generate_relatives(61, 6).cumprod(axis=0))
FEES, VOLUMES, VOLATILITIES = make_frame(0, 0.003, 1), make_frame(1e6, 1e7, 2), make_frame(0.01, 0.03, 3)
RATES = make_frame(0, 0.5, 4)
YEARS = np.diff(DATES) / np.timedelta64(365, "D")
TERMS = {"fee": FEES, "costs": [SquareRootImpact(VOLUMES, VOLATILITIES, 0.7), BorrowCost(RATES), MIXED], "capital": 1e6}


def price_trade(t, trades):
    sizes = abs(trades)
    impact = 0.7 * VOLATILITIES.to_numpy()[t] @ (sizes * np.sqrt(sizes / VOLUMES.to_numpy()[t]))
    return np.array([FEES.to_numpy()[t] @ sizes, impact, 0, 20 * np.count_nonzero(sizes > 1e-6)])


def run_ledger(market, weights, is_trade_period, delisting_losses):
    """Trade to `weights` in the trade periods; return each period's wealth, weights and costs in currency."""
    positions, cash, rows = np.zeros(6), 1e6, []
    for t, relatives in enumerate(np.nan_to_num(market.relatives, nan=1.0)):
        positions = positions * delisting_losses[t]
        invested = wealth = positions.sum() + cash
        trading_costs = np.zeros(4)
        if is_trade_period[t]:
            is_frozen = (positions != 0) & (weights[t] != 0) & np.isnan(market.relatives[t - 1])
            target = np.where(is_frozen, 0, weights[t]) / weights[t][~is_frozen].sum()
            frozen, budget = positions * is_frozen, wealth - positions[is_frozen].sum()

            def compute_residual(amount, t=t, target=target, tradable=positions - frozen, budget=budget):
                return amount + price_trade(t, amount * target - tradable).sum() - budget

            new_positions = frozen + target * brentq(compute_residual, 0, budget, xtol=1e-10)
            trading_costs = price_trade(t, new_positions - positions)
            positions, cash, invested = new_positions, 0.0, new_positions.sum()
        borrow_cost = YEARS[t] * RATES.to_numpy()[t] @ np.maximum(-positions, 0)
        holding_costs = np.array([0, 0, borrow_cost, YEARS[t] * 0.4 * abs(positions).sum()])
        gross_growth = (positions @ relatives + cash) / invested
        held_weights, positions, cash = positions / invested, positions * relatives, cash - holding_costs.sum()
        rows.append((positions.sum() + cash, held_weights, trading_costs * gross_growth + holding_costs))
    return map(np.array, zip(*rows, strict=True))


def assert_matches_ledger(result, is_trade_period):
    delisting_losses = pd.DataFrame(1.0, result.market.dates, ASSETS)
    for date, asset, _, delisting_return in result.forced_sales.itertuples():
        delisting_losses.loc[date, asset] += delisting_return
    wealth, weights, costs = run_ledger(
        result.market, result.weights.to_numpy(), is_trade_period, delisting_losses.to_numpy()
    )
    assert_allclose(1e6 * result.wealth, wealth, rtol=1e-11)
    assert_allclose(result.weights, weights, atol=1e-11)
    assert list(result.costs) == ["fee", "impact", "borrow", "mixed"]
    assert_allclose(result.costs, costs / np.append(1e6, wealth[:-1])[:, None], atol=1e-11)


@pytest.mark.parametrize("interval", [1, 7, 1000])
@pytest.mark.parametrize("strategy", ["pamr", FixedWeights(LONG_SHORT)], ids=["long-only", "long-short"])
def test_account_matches_ledger(strategy, interval):
    result = backtest(strategy, MARKET, rebalance_every=interval, **TERMS)
    assert_matches_ledger(result, np.arange(60) % interval == 0)


@pytest.mark.filterwarnings("ignore:.*valued at the last known price")
@pytest.mark.parametrize("seed", range(4))
def test_account_matches_ledger_with_halts_and_delistings(seed):
    market = make_market(generate_ragged_prices(60, 6, seed))
    result = backtest("crp", market, rebalance_every=2, max_gap=3, delisting_return=-0.3, **TERMS)
    assert len(result.forced_sales)
    assert_matches_ledger(result, (np.arange(60) % 2 == 0) | market.dates.isin(result.forced_sales.index))


def test_debt_is_no_breach_and_leaves_the_band_working():
    limits = PortfolioLimits(min_weight=-1, max_weight=2)
    result = backtest(FixedWeights(LONG_SHORT), MARKET, limits=limits, no_trade_band=0.1, **TERMS)
    assert 1 < np.count_nonzero(result.turnover) < 30
    assert result.limit_breaches.empty
    assert_matches_ledger(result, result.turnover.to_numpy() > 0)


def test_debt_is_carried_while_all_wealth_is_frozen():
    market = make_market_from_columns([1, 1, np.nan, np.nan, 2, 2], [1] * 6)
    result = backtest(klplug.CRP([1, 0]), market, costs=MIXED.with_parameters(ticket=0, rate=2.52), capital=1)
    assert result.weights.to_numpy().min() == 0
    assert_allclose(result.wealth, [0.99, 0.9801, 0.9702, 1.9503, 1.9503 * 0.99])


@pytest.mark.parametrize("strategy", ["pamr", "fed:members=[pamr;eg],fusion=wealth"])
def test_models_that_cost_nothing_change_nothing(strategy):
    fees = dict(zip(ASSETS, FEES.iloc[0], strict=True))
    expected = backtest(strategy, MARKET.with_cash(0.03), fees)
    actual = expected.rerun(costs=[SquareRootImpact(1e6, 0), BorrowCost(0.5)], capital=1e6)
    assert_allclose(actual.log_wealth, expected.log_wealth, atol=1e-13)
    assert_allclose(actual.costs["fee"], expected.costs["fee"], atol=1e-14)


def test_cash_has_no_impact_and_needs_no_volume():
    result = backtest(klplug.CRP([0] * 6 + [1]), MARKET.with_cash(0.03), **TERMS | {"costs": TERMS["costs"][0]})
    assert not result.costs.to_numpy().any()


@pytest.mark.parametrize("capital", [1e3, 1e9, 1e12, 1e16])
def test_first_purchase_is_exact_at_any_size(capital):
    result = backtest("bah", make_market_from_columns([1, 1]), costs="impact:volume=1e6,volatility=2%", capital=capital)
    expected = brentq(lambda kappa: kappa - 1 + 0.02 * kappa**1.5 * math.sqrt(capital / 1e6), 0, 1, xtol=1e-16)
    assert result.final_wealth == pytest.approx(expected, rel=1e-10)


def test_small_trade_is_paid_although_selling_everything_would_ruin():
    market = make_market_from_columns([1, 1.2, 1.2], [1, 1, 1])
    costs = SquareRootImpact(klplug.DatedTable(np.array([[1e30], [0.002]]), market.dates.to_numpy(float) - 1), 0.1)
    result = backtest("crp", market, costs=costs, capital=1)
    kappa = result.outputs.growth[1]
    trades = abs(kappa / 2 - np.array([0.6, 0.5]) / 1.1)
    assert kappa > 0.9
    assert kappa == pytest.approx(1 - 0.1 * math.sqrt(1.1 / 0.002) * (trades**1.5).sum(), abs=1e-12)


def test_cost_with_a_jump_is_never_underpaid():
    def compute_step_cost(trades, context):
        return 0.2 if trades.sum() > 0.9 else 0.0

    result = backtest("bah", make_market_from_columns([1, 1]), costs=CostModel("step", compute_step_cost), capital=1)
    assert (result.final_wealth, result.costs.iloc[0].sum()) == pytest.approx((0.9, 0.1))


@pytest.mark.parametrize("changes", [{"ticket": 1e6}, {"rate": 300}], ids=["trading", "holding"])
def test_costs_above_the_wealth_cause_ruin(changes):
    market = make_market_from_columns([1, 1, 1], [1, 1, 1])
    result = backtest("crp", market, costs=MIXED.with_parameters(**changes), capital=1e6)
    assert result.ruined_in == 0
    assert_allclose(result.returns + result.costs.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(("value", "reason"), [(-1, "negative"), (0, "not finite"), (9, "IndexError")])
def test_invalid_cost_names_model_and_period(value, reason):
    def compute_cost(trades, context):
        index = int(max(context.parameters[0], 0))
        return 0.0 if trades.min() > 0 else abs(trades[index]) / context.parameters[0]

    model = CostModel("broken", compute_cost, parameters={"value": value}, needs_capital=False)
    with pytest.raises(klplug.PluginError, match=f"cost model broken raised .*{reason}.* in period 1"):
        backtest("crp", generate_market(), costs=model)


@pytest.mark.parametrize("fee", [FEES, 0.002], ids=["dated", "constant"])
def test_fused_members_pay_the_costs_of_their_own_backtests(fee):
    members, terms = ["pamr", "eg", FixedWeights(LONG_SHORT)], TERMS | {"fee": fee}
    result = backtest(klplug.Fused(members, "wealth", dominance_order=None), MARKET, **terms)
    member_results = [backtest(member, MARKET, **terms) for member in members]
    wealth = np.array([member.final_wealth for member in member_results])
    expected = wealth @ [member.next_weights for member in member_results] / wealth.sum()
    assert_allclose(result.next_weights, expected, atol=1e-11)


def test_fused_members_use_the_columns_of_listed_assets():
    prices = 50 * generate_relatives(61, 6).cumprod(axis=0)
    prices[:20, 0] = prices[:35, 3] = np.nan
    market, members = make_market(prices), ["pamr", "eg"]
    terms = TERMS | {"costs": TERMS["costs"][0]}
    result = backtest(klplug.Fused(members, "wealth", dominance_order=None), market, **terms)
    first, second = (backtest(member, market, **terms) for member in members)
    share = first.final_wealth / (first.final_wealth + second.final_wealth)
    assert_allclose(result.next_weights, share * first.next_weights + (1 - share) * second.next_weights, atol=1e-11)
