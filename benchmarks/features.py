"""The relative cost of the exact solver, fusion, dominance filtering and dated tables, and peak memory."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import klplug
from harness import Measurement, measure_min_times
from workloads import add_universe_changes, generate_relatives, prepare_backtest

KL_VARIANTS = klplug.Fused().members
SOFTPLUS = "log(1 + exp(50*z))/50"


def measure_solvers(market):
    ratios = []
    for variant in KL_VARIANTS:
        strategies = (variant.with_parameters(covariance="diagonal", solver=solver) for solver in ("exact", "lemma"))
        backtests = (prepare_backtest(strategy, market) for strategy in strategies)
        exact_time, lemma_time = measure_min_times(*backtests, round_count=25)
        ratios.append(exact_time / lemma_time)
    yield Measurement("NYSE(O), diagonal: exact solver over the lemmas, worst variant", max(ratios), max_value=3)
    for label, formula in (("Newton path, softplus", SOFTPLUS), ("global search, convex kink", "Max(0.1*z, z) + 0.02")):
        strategies = (klplug.KLSimplex(formula, covariance="diagonal", solver=solver) for solver in ("exact", "lemma"))
        exact_time, lemma_time = measure_min_times(*(prepare_backtest(strategy, market) for strategy in strategies))
        yield Measurement(f"NYSE(O), diagonal: exact solver over the lemmas, {label}", exact_time / lemma_time)


def measure_fusion(market, market_label):
    for fee in (0, 0.001):
        backtests = [prepare_backtest(strategy, market, fee=fee) for strategy in (klplug.Fused(fee=fee), *KL_VARIANTS)]
        fused_time, *member_times = measure_min_times(*backtests, round_count=15)
        label = f"{market_label}, fee {fee}: `Fused` over the sum of its six members"
        yield Measurement(label, fused_time / sum(member_times), max_value=1.3)


def compute_effective_set_pairwise(returns):
    cumulative_sums = np.sort(returns.T).cumsum(axis=1)
    is_weakly_dominant = np.array([(row >= cumulative_sums).all(axis=1) for row in cumulative_sums])
    return ~(is_weakly_dominant & ~is_weakly_dominant.T).any(axis=0)


def measure_dominance():
    returns = generate_relatives(5000, 1000) - 1
    np.testing.assert_array_equal(klplug.effective_set(returns), compute_effective_set_pairwise(returns))
    klplug_time, pairwise_time = measure_min_times(
        partial(klplug.effective_set, returns), partial(compute_effective_set_pairwise, returns), round_count=2
    )
    label = "Effective set of 1,000 x 5,000: speed over all pairs in NumPy"
    yield Measurement(label, pairwise_time / klplug_time, min_value=20)


def measure_dated_inputs():
    for asset_count in (36, 500):
        market = klplug.Market.from_relatives(generate_relatives(2500, asset_count))
        inverses = pd.DataFrame(1 / market.relatives)
        forecasts = klplug.Forecast.from_frame(inverses, "relatives"), "inverse"
        learners = [klplug.KLSimplex(covariance="diagonal", forecast=forecast) for forecast in forecasts]
        weights = inverses.div(inverses.sum(axis=1), axis=0).set_axis(inverses.index - 1)  # from the first period
        followers = klplug.TargetWeights(weights), "crp"
        grid = {"phi": np.linspace(1, 3, 20)}
        runs = {
            "backtest, dated forecast over `inverse`": [prepare_backtest(item, market) for item in learners],
            "sweep of 20 cells, dated forecast over `inverse`": [
                partial(klplug.sweep, item, grid, market, n_jobs=1, progress=False) for item in learners
            ],
            "backtest, daily `TargetWeights` over `crp`": [
                prepare_backtest(item, market, fee=0.001) for item in followers
            ],
        }
        for label, functions in runs.items():
            table_time, baseline_time = measure_min_times(*functions)
            yield Measurement(f"{asset_count} assets: {label}", table_time / baseline_time)


def measure_memory():
    for asset_count, period_count in ((36, 1_000_000), (500, 50_000)):
        market = klplug.Market.from_relatives(add_universe_changes(generate_relatives(period_count, asset_count)))
        klplug.backtest("cwmr", market.head(9)).summary()  # load the kernels before tracing
        tracemalloc.start()
        klplug.backtest("cwmr", market, fee=0.001, keep_weights=False).summary()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        label = f"{asset_count} assets, `keep_weights=False`: peak memory over one float per period"
        yield Measurement(label, peak_bytes / (8 * period_count))


def run_benchmarks():
    market = klplug.datasets.load("nyse-o")
    yield from measure_solvers(market)
    yield from measure_fusion(market, "NYSE(O)")
    yield from measure_fusion(klplug.Market.from_relatives(generate_relatives(500, 500)), "500 assets")
    yield from measure_dominance()
    yield from measure_dated_inputs()
    yield from measure_memory()
