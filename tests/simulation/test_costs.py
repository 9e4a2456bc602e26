"""The keywords `fee`, `costs` and `capital` in every interface, and the tables of costs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
from fixed_weights import FixedWeights
from klplug import BorrowCost, DataError, KlplugWarning, Market, ParameterError, SquareRootImpact, backtest
from markets import generate_relatives

DATES = pd.bdate_range("2024-01-01", periods=81)
PRICES = pd.DataFrame(50 * generate_relatives(81, 3).cumprod(axis=0), DATES, ["AAA", "BBB", "CCC"])
MARKET = Market.from_prices(PRICES)
VOLUMES = PRICES * np.random.default_rng(1).uniform(1e5, 1e6, PRICES.shape)
DATED_FEE = pd.Series([0.002, 0.0005], DATES[[0, 40]])
IMPACT = SquareRootImpact(VOLUMES)


def compute_wealth(fee=0.0, strategy="pamr", market=MARKET, **terms):
    return backtest(strategy, market, fee, **{"capital": 1e6} | terms).final_log_wealth


@pytest.mark.parametrize(
    ("fee", "expected_fee"),
    [
        ("10bp", 0.001),
        (["1bp", "0.1%", 0], [0.0001, 0.001, 0]),
        ({"default": "10bp", "BBB": "25bp"}, [0.001, 0.0025, 0.001]),
        ({"AAA": 0, "BBB": 0.01, "CCC": 0, "OTHER": 0.5}, [0, 0.01, 0]),
        (pd.DataFrame({"default": 0.001, "CCC": 0.003}, DATES[:1]), [0.001, 0.001, 0.003]),
        ({DATES[0]: "10bp", DATES[-1]: 0.5}, 0.001),
        ({"2023-12-29": "10bp"}, 0.001),
    ],
)
def test_forms_of_fee_agree(fee, expected_fee):
    assert compute_wealth(fee) == pytest.approx(compute_wealth(expected_fee), abs=1e-13)


def test_dated_fee_applies_to_the_period_that_starts_at_its_date():
    result = backtest("pamr", MARKET, DATED_FEE)
    gross_growth = (result.weights * MARKET.relatives).sum(axis=1)
    rates = np.where(np.arange(80) < 40, 0.002, 0.0005)
    assert_allclose(1 + result.returns, gross_growth * (1 - rates * result.turnover), rtol=1e-14)


def test_misspelled_column_with_a_default_gives_a_warning():
    with pytest.warns(KlplugWarning, match="columns CCX; check the names"):
        compute_wealth(pd.DataFrame({"default": 0.001, "CCX": 0.003}, DATES[:1]))


def test_fee_parameter_takes_no_later_fee():
    assert backtest("tco", MARKET, DATED_FEE).effective_strategy.fee == 0.002


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"fee": {"default": 0, "BBX": 0.1}}, "unknown asset in `fee`.*BBX"),
        ({"fee": {"AAA": 0}}, "`fee` has no value for 'BBB', 'CCC'"),
        ({"fee": DATED_FEE * 1000}, "each value of `fee` should be less than 1"),
        ({"fee": DATED_FEE[1:]}, "`fee` has no value at 2024-01-01"),
        ({"fee": "absent.csv"}, "cannot read absent.csv"),
        ({"fee": "ten"}, "fee should be a valid number"),
        ({"costs": IMPACT}, "impact needs `capital`"),
        ({"costs": "impact", "capital": 1}, "impact requires a value for volume"),
        ({"costs": "impact:volume=0"}, "impact's volume should be greater than 0"),
        ({"costs": "impact:volume=1,coeficient=2"}, "coefficient"),
        ({"costs": "borrow:annual_rate=[AAA=5%]"}, "annual_rate has no value for 'BBB', 'CCC'"),
        ({"costs": [IMPACT, IMPACT]}, "two costs named impact"),
        ({"costs": 0.001}, "`costs` must be a list of cost models"),
        ({"costs": SquareRootImpact(VOLUMES[["AAA"]]), "capital": 1}, "volume has no value for 'BBB', 'CCC'"),
        ({"costs": SquareRootImpact(VOLUMES.assign(BBB=0)), "capital": 1}, "volume has no value for 'BBB'"),
        ({"costs": SquareRootImpact(VOLUMES[1:]), "capital": 1}, "volume has no value at 2024-01-01"),
        ({"capital": 0}, "capital should be greater than 0"),
    ],
)
def test_invalid_terms_are_rejected(terms, message):
    with pytest.raises((ParameterError, DataError), match=message):
        backtest("crp", MARKET, **terms)


def test_missing_or_zero_volume_is_replaced_from_the_past_with_a_warning():
    volumes, expected_volumes = VOLUMES.copy(), VOLUMES.copy()
    volumes.iloc[10, 0], volumes.iloc[11, 0], volumes.iloc[0, 2] = 0, np.nan, 0
    expected_volumes.iloc[10:12, 0], expected_volumes.iloc[0, 2] = VOLUMES.iloc[9, 0], VOLUMES.iloc[0, :2].median()
    with pytest.warns(KlplugWarning, match="3 missing or zero values .* first for 'CCC' at 2024-01-01"):
        wealth = compute_wealth(costs=SquareRootImpact(volumes))
    assert wealth == compute_wealth(costs=SquareRootImpact(expected_volumes))


def test_volume_is_not_needed_without_a_price():
    is_priced = np.ones(PRICES.shape, bool)
    is_priced[:10, 0] = is_priced[30:33, 1] = is_priced[50:, 2] = False
    market = Market.from_prices(PRICES.where(is_priced))
    result = backtest("crp", market, costs=SquareRootImpact(VOLUMES.where(is_priced)), capital=1e6)
    assert len(result.forced_sales) == 1
    assert not result.warnings


def test_default_volatility_is_a_trailing_estimate():
    prices = PRICES.copy()
    prices.iloc[:10, 0] = prices.iloc[30:33, 1] = np.nan
    market = Market.from_prices(prices)
    squares = (prices / prices.ffill().shift() - 1) ** 2
    volatility = (squares.ewm(halflife=8, ignore_na=True, min_periods=5).mean() ** 0.5).fillna(0.3 / 252**0.5)
    expected = compute_wealth(market=market, costs=SquareRootImpact(1e7, volatility))
    assert compute_wealth(market=market, costs=SquareRootImpact(1e7, half_life=8)) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("period_count", [3, 50])
def test_later_data_changes_no_earlier_cost(period_count):
    whole, head = (
        backtest("pamr", m, DATED_FEE, costs=IMPACT, capital=1e7) for m in (MARKET, MARKET.head(period_count))
    )
    assert_allclose(head.costs, whole.costs[:period_count], rtol=1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        {"fee": 0.002, "rebalance_every": 3},
        {"fee": {"default": 0.001, "AAA": 0.01}},
        {"fee": DATED_FEE, "costs": [IMPACT, BorrowCost(0.3)], "capital": 1e7, "rebalance_every": 3, "delay": 1},
    ],
    ids=["fee", "by-asset", "models"],
)
def test_costs_reconcile_with_returns(terms):
    market = MARKET.with_cash(0.02)
    result = backtest(FixedWeights([0.8, -0.3, 0.3, 0.2]), market, **terms)
    gross_returns = (result.weights * (market.relatives - 1)).sum(axis=1)
    assert_allclose(result.returns + result.costs.sum(axis=1), gross_returns, atol=1e-15)
    assert (result.costs.sum() > 0).all()


def test_trade_costs_equal_those_of_the_next_period():
    terms = {"fee": DATED_FEE, "costs": [IMPACT, BorrowCost(0.1)]}
    result = backtest("crp", MARKET, capital=1e7, **terms)
    wealth, growth = 1e7 * result.wealth.iloc[59], result.weights.iloc[60] @ MARKET.relatives[60]
    holdings = result.weights.iloc[59] * MARKET.relatives[59]
    trades = 1e7 * result.wealth.iloc[60] / growth / 3 - wealth * holdings / holdings.sum()
    costs = klplug.compute_trade_costs(trades, MARKET.head(60), **terms, wealth=wealth)
    assert_allclose(costs, result.costs.iloc[60] * wealth / growth, rtol=1e-8)
    assert not klplug.compute_trade_costs({"cash": 5}, MARKET.with_cash(), **terms, wealth=wealth).any()


def test_capacity_repeats_the_backtest():
    result = backtest("pamr", MARKET, "1bp", costs=IMPACT, capital=1e6)
    table = result.capacity()
    assert (table.index[0], table.index[4], table.index[-1]) == (1e4, 1e6, 1e8)
    assert table["annual_return"].is_monotonic_decreasing
    assert table["annual_return"][1e8] == result.rerun(capital=1e8).summary()["annual_return"]
    assert table["impact_cost"][1e6] == pytest.approx(252 * result.costs["impact"].mean())
    assert_array_equal(result.plot_capacity([1e8, 1e4]).data[0].y, table["annual_return"][[1e4, 1e8]])
    with pytest.raises(ParameterError, match="depends on the capital"):
        result.rerun(costs=BorrowCost(0.1)).capacity()


def test_sweep_has_axes_of_costs_and_capital():
    borrow = BorrowCost(0.2)
    fees, costs, capitals = ["10bp", DATED_FEE], [None, [IMPACT], [IMPACT, borrow]], [1e5, 1e7]
    strategy = FixedWeights([0.8, -0.3, 0.5])
    table = klplug.sweep(strategy, {}, MARKET, fees, costs=costs, capital=capitals).table
    expected = [compute_wealth(f, strategy, costs=c, capital=v) for f in fees for c in costs for v in capitals]
    assert_array_equal(table["final_log_wealth"], expected)
    assert table["costs"].nunique() == 3
    table = klplug.sweep(strategy, {}, MARKET, DATED_FEE.to_frame("fee"), costs=[IMPACT, borrow], capital=1e7).table
    assert table["final_log_wealth"].tolist() == expected[-1:]


def test_checkpoint_keys_cover_the_inputs(tmp_path):
    def count_resumed(fee=DATED_FEE, volume=VOLUMES, capital=1e6, **parameters):
        costs = SquareRootImpact(volume, **parameters)
        return klplug.sweep("crp", {}, MARKET, fee, costs=costs, capital=capital, checkpoint=tmp_path / "db").resumed

    assert (count_resumed(), count_resumed(volume=VOLUMES.copy())) == (0, 1)
    for changes in ({"fee": DATED_FEE * 2}, {"volume": VOLUMES + 1}, {"capital": 2e6}, {"coefficient": 2}):
        assert count_resumed(**changes) == 0


def test_model_is_a_value():
    compute_wealth(costs=IMPACT)
    copies = [pickle.loads(pickle.dumps(IMPACT)), klplug.CostModel.named("impact").with_parameters(volume=VOLUMES)]
    assert len({IMPACT, *copies}) == 1
    assert klplug.CostModel.named(str(model := SquareRootImpact({"AAA": 1e6, "default": 1e7}, "2%"))) == model


def test_walk_forward_ranks_and_trades_after_costs():
    terms = {"fee": DATED_FEE, "costs": IMPACT, "capital": 1e8}
    result = klplug.walk_forward(["pamr", "tco"], {}, MARKET, train=50, test=15, **terms)
    scores = [backtest(name, MARKET, **terms).log_wealth.iloc[49] for name in ("pamr", "tco")]
    assert result.strategy.choices["score"][0] == pytest.approx(max(scores), abs=1e-12)
    first_cost = klplug.compute_trade_costs(
        result.weights.iloc[0] * result.turnover.iloc[0] * 1e8, MARKET.head(50), DATED_FEE, costs=IMPACT, wealth=1e8
    )
    assert first_cost.sum() / 1e8 == pytest.approx(1 - result.turnover.iloc[0], abs=1e-12)
    assert result.costs.index.equals(result.returns.index)
    alone = klplug.walk_forward("tco", {}, MARKET, train=50, **terms)
    assert_allclose(alone.weights, backtest("tco", MARKET, **terms).weights[50:], atol=1e-14)


def test_break_even_fee_is_on_top_of_the_models():
    market = Market.from_relatives(np.tile([[1.02, 0.98], [0.98, 1.02]], (20, 1)))
    result = backtest("pamr", market, costs=SquareRootImpact(1e8), capital=1e6)
    fee = result.break_even_fee()
    assert 0 < fee < result.rerun(costs=None).break_even_fee()
    assert result.rerun(fee=fee).final_wealth == pytest.approx(result.rerun("market", fee=fee).final_wealth)


def test_solver_comparison_pays_the_costs():
    comparison = klplug.compare_solvers("kl", MARKET, DATED_FEE, costs=IMPACT, capital=1e6)
    assert comparison.lemma.final_log_wealth == compute_wealth(DATED_FEE, "kl", costs=IMPACT)


def test_report_has_costs_capacity_and_record(tmp_path):
    backtest("pamr", MARKET, DATED_FEE, costs=IMPACT, capital=1e6).report(path := tmp_path / "report.html")
    page = path.read_text()
    for text in ("Capacity", "Impact", "5 to 20 bp, by date", "capital=1000000.0", IMPACT.inputs["volume"].digest[:12]):
        assert text in page
