"""A full-covariance backtest compared with the two level-2 BLAS calls of an unblocked update."""

from functools import partial

import numpy as np
from scipy.linalg import blas

import klplug
from harness import Measurement, measure_min_times
from klplug.engine.allocation import build_pipeline
from workloads import add_universe_changes, generate_relatives, prepare_backtest

# (asset_count, period_count, dense_period_count, min_speedup). The low-rank form is faster in its first 600 periods, so
# its runs are long. A pass over a dense matrix takes the same time in every period, so fewer periods measure it.
CASES = [
    (3, 100_000, 100_000, None),
    (36, 10_000, 10_000, 1),
    (500, 4000, 1000, 2.5),
    (1000, 4000, 1000, 2.5),
    (2000, 4000, 256, 2.5),
    (3000, 4000, 256, 2.5),
]
BLOCK_SIZE = 64


def run_level2_blas(relatives):
    covariance = np.eye(relatives.shape[1], order="F")
    for row in relatives:
        product = blas.dsymv(1.0, covariance, row)
        blas.dsyr(-1e-9, product, a=covariance, overwrite_a=True)


def run_level3_blas(relatives):
    """Run the same arithmetic as matrix products, which bounds the time of a blocked update from below."""
    covariance = np.eye(relatives.shape[1], order="F")
    for start in range(0, len(relatives), BLOCK_SIZE):
        products = blas.dsymm(1.0, covariance, relatives[start : start + BLOCK_SIZE].T)
        blas.dsyrk(-1e-9, products, 0.9, covariance, overwrite_c=True)


def run_benchmarks():
    for asset_count, period_count, dense_period_count, min_speedup in CASES:
        relatives = generate_relatives(period_count, asset_count)
        dense_relatives, length_ratio = relatives[:dense_period_count], period_count / dense_period_count
        market, changing_market = map(klplug.Market.from_relatives, (relatives, add_universe_changes(relatives)))
        level2_time, level3_time, backtest_time, correlation_time, fee_time, changing_time = measure_min_times(
            partial(run_level2_blas, dense_relatives),
            partial(run_level3_blas, dense_relatives),
            prepare_backtest("kl", market),
            prepare_backtest("kl:transform=correlation", klplug.Market.from_relatives(dense_relatives)),
            prepare_backtest("kl", market, fee=0.001),
            prepare_backtest("kl", changing_market),
            round_count=3 if asset_count > 500 else 9,
        )
        prefix = f"{asset_count:,} assets"
        speedup = length_ratio * level2_time / backtest_time
        yield Measurement(f"{prefix}: speed over dsymv + dsyr", speedup, min_value=min_speedup)
        if asset_count == 500:
            yield Measurement(f"{prefix}: the same for dsymm + dsyrk alone", level2_time / level3_time)
        yield Measurement(
            f"{prefix}: correlation transform, time over dsymv + dsyr", correlation_time / level2_time, max_value=1.5
        )
        yield Measurement(f"{prefix}: with fees over without", fee_time / backtest_time, max_value=1.3)
        yield Measurement(f"{prefix}: changing universe over fixed", changing_time / backtest_time, max_value=1.5)
    state_bytes = build_pipeline([klplug.KLSimplex().recipe(30_000)], 30_000, BLOCK_SIZE).storage.nbytes
    yield Measurement("30,000 assets: learner state in GB", state_bytes / 1e9, max_value=1)
