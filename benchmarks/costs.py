"""Cost models: their time over a plain fee's, and their speed and agreement against cvxportfolio's simulator."""

import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import klplug
from harness import CVXPORTFOLIO_PYTHON, Measurement, measure_min_times
from workloads import generate_relatives

FEE, CAPITAL, BORROW_RATE, COMPARED_PERIOD_COUNT = 0.001, 1e7, 0.05, 250
measure_cpu_times = partial(measure_min_times, round_count=60, clock=time.process_time)


def generate_inputs(market):
    """Return seeded volumes and volatilities, with a row for the start of each period and of the next."""
    generator, shape = np.random.default_rng(0), (market.periods + 1, len(market.assets))
    return 1e8 * generator.lognormal(0, 1, shape), generator.uniform(0.01, 0.03, shape)


def make_dated_table(label, values, market):
    return klplug.DatedTable.convert(label, pd.DataFrame(values, market.dates.insert(0, market.start), market.assets))


def make_dated_market(relatives):
    dates = pd.bdate_range("1990-01-01", periods=len(relatives) + 1)
    return replace(klplug.Market.from_relatives(pd.DataFrame(relatives, dates[1:])), start=dates[0])


def run_cvxportfolio(market, trades, volumes, volatilities):
    """Return the outputs of cvxportfolio's simulator for `trades`, in currency."""
    with tempfile.TemporaryDirectory() as directory:
        arrays = {"relatives": market.relatives, "trades": trades, "volumes": volumes, "volatilities": volatilities}
        rates = BORROW_RATE * np.diff(market.dates.insert(0, market.start)) / np.timedelta64(365, "D")
        np.savez(path := Path(directory, "data.npz"), **arrays, borrow_rates=rates, fee=FEE, capital=CAPITAL)
        subprocess.run([CVXPORTFOLIO_PYTHON, Path(__file__).with_name("costs_worker.py"), path], check=True)
        return dict(np.load(path))


def compare_with_cvxportfolio(label, market):
    """Replay the trades of a long-short backtest in cvxportfolio, and compare wealth, costs and time."""
    volumes, volatilities = generate_inputs(market)
    tables = make_dated_table("volume", volumes, market), make_dated_table("volatility", volatilities, market)
    costs = [klplug.SquareRootImpact(*tables), klplug.BorrowCost(BORROW_RATE)]
    run_backtest = partial(klplug.backtest, klplug.PAMR(), market, FEE, costs=costs, capital=CAPITAL)
    limits = klplug.PortfolioLimits(min_weight=-0.05, max_weight=0.1, max_gross_exposure=1.6)
    # Two periods in three have no trade, so that both sides carry the unpaid borrow cost.
    result = run_backtest(limits=limits, rebalance_every=3)
    wealth, weights = CAPITAL * result.wealth.to_numpy(), result.weights.to_numpy()
    gross_growth = 1 + (weights * (market.relatives - 1)).sum(axis=1)
    start_wealth = np.append(CAPITAL, wealth[:-1])
    trading_costs = start_wealth * (result.costs["fee"] + result.costs["impact"]).to_numpy() / gross_growth
    positions = weights * (start_wealth - trading_costs)[:, None]
    trades = positions - np.vstack([np.zeros(len(market.assets)), (positions * market.relatives)[:-1]])
    peer = run_cvxportfolio(market, trades, volumes[:-1], volatilities[:-1])

    for name, actual, expected in (
        ("wealth", wealth, peer["wealth"]),
        ("trading costs", trading_costs, peer["trading_costs"]),
        ("borrow cost", start_wealth * result.costs["borrow"].to_numpy(), peer["holding_costs"]),
    ):
        difference = abs(actual - expected).max() / abs(expected).max()
        yield Measurement(f"{label}: relative difference from cvxportfolio in {name}", difference, max_value=1e-9)
    (duration,) = measure_cpu_times(run_backtest)
    speedup = float(peer["period_time"]) * market.periods / duration
    yield Measurement(f"{label}: speed over cvxportfolio's simulator", speedup, min_value=1000)


def compare_with_fee_only(label, market, specs):
    volume = make_dated_table("volume", generate_inputs(market)[0], market)
    impact = klplug.SquareRootImpact(volume)
    for spec in specs:
        run_fee_only = partial(klplug.backtest, klplug.strategy(spec), market, FEE)
        run_impact = partial(run_fee_only, costs=[impact], capital=CAPITAL)
        result = run_impact()
        gross_returns = (result.weights * (market.relatives - 1)).sum(axis=1)
        np.testing.assert_allclose(result.returns + result.costs.sum(axis=1), gross_returns, atol=1e-12)
        assert result.costs["impact"].sum() > 0
        fee_only_time, impact_time = measure_cpu_times(run_fee_only, run_impact)
        yield Measurement(f"{label}, `{spec}`: impact over the plain fee", impact_time / fee_only_time, max_value=3)
    fee_only_time, first_time = measure_cpu_times(
        run_fee_only, lambda: run_fee_only(costs=[klplug.SquareRootImpact(volume)], capital=CAPITAL)
    )
    yield Measurement(
        f"{label}, `{spec}`: the same with a new model, which aligns its inputs", first_time / fee_only_time
    )


def run_benchmarks():
    for label, relatives, specs in (
        ("NYSE(O)", klplug.datasets.load("nyse-o").relatives, ["kl", "crp", "cwmr"]),
        ("500 assets", generate_relatives(2500, 500), ["crp", "cwmr"]),
    ):
        yield from compare_with_fee_only(label, make_dated_market(relatives), specs)
        yield from compare_with_cvxportfolio(label, make_dated_market(relatives[:COMPARED_PERIOD_COUNT]))
