"""A CWMR backtest compared with one hand-fused loop, and the overhead of fees and of a changing universe."""

from functools import partial

import numpy as np
from numba import njit

import klplug
from harness import Measurement, measure_min_times
from workloads import add_universe_changes, generate_relatives, prepare_backtest

# (asset_count, period_count)
SIZES = [(3, 500), (3, 1_000_000), (36, 500), (36, 5651), (36, 1_000_000), (500, 500), (500, 5651), (500, 50_000)]
SIZES += [(3000, 500), (3000, 10_000)]


def run_hand_fused_cwmr(relatives):
    """Return the log wealth of CWMR-Stdev at its defaults, computed without plugins, validation or accounting."""
    # NumPy's allocator requests huge pages and Numba's does not.
    return _run_cwmr_loop(relatives, np.empty_like(relatives))


@njit(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")
def _run_cwmr_loop(relatives, weights):
    period_count, n = relatives.shape
    variances = np.full(n, 1 / n**2)
    mean, variance_scale, log_wealth = np.full(n, 1 / n), 1.0, 0.0
    for t in range(period_count):
        x, output_weights = relatives[t], weights[t]
        growth = variance_sum = first_moment = second_moment = 0.0
        for i in range(n):
            variances[i] = variance = variances[i] * variance_scale
            growth += mean[i] * x[i]
            variance_sum += variance
            first_moment += variance * (x[i] - 1)
            second_moment += variance * (x[i] - 1) ** 2
        log_wealth += np.log(growth)
        centered_variance = second_moment - first_moment * first_moment / variance_sum
        k, z = 4 * (second_moment + 2 * first_moment + variance_sum), 0.5 - growth
        root = np.sqrt(z * z * k * k + 4 * k * centered_variance * (k + centered_variance))
        alpha = (root - z * (k + 2 * centered_variance)) / (2 * centered_variance * (k + centered_variance))
        precision_gain = alpha * 2 * (root - z * k) / (k * centered_variance)
        mean_relative = 1 + first_moment / variance_sum
        trace = 0.0
        for i in range(n):
            mean[i] -= alpha * variances[i] * (x[i] - mean_relative)
            variances[i] /= 1 + precision_gain * variances[i] * x[i] * x[i]
            trace += variances[i]
        variance_scale, threshold, previous_support_size = 1 / (n * trace), 0.0, n + 1
        while True:  # the weights sum to 1, so the threshold increases monotonically from 0 to its root
            support_sum, support_size = 0.0, 0
            for i in range(n):
                support_sum += mean[i] if mean[i] > threshold else 0.0
                support_size += mean[i] > threshold
            if support_size >= previous_support_size:
                break
            threshold, previous_support_size = (support_sum - 1) / support_size, support_size
        for i in range(n):
            mean[i] = output_weights[i] = max(mean[i] - threshold, 0.0)
    return log_wealth


def run_benchmarks():
    for asset_count, period_count in SIZES:
        relatives = generate_relatives(period_count, asset_count)
        market, changing_market = map(klplug.Market.from_relatives, (relatives, add_universe_changes(relatives)))
        run_backtest = prepare_backtest("cwmr", market)
        np.testing.assert_allclose(run_backtest().final_log_wealth, run_hand_fused_cwmr(relatives), atol=1e-6)
        fused_time, backtest_time, fee_time, changing_time = measure_min_times(
            partial(run_hand_fused_cwmr, relatives),
            run_backtest,
            prepare_backtest("cwmr", market, fee=0.001),
            prepare_backtest("cwmr", changing_market),
            round_count=5 if relatives.size > 1e6 else 60,
        )
        prefix = f"{asset_count:,} assets, {period_count:,} periods"
        max_ratio = 1.3 if asset_count >= 36 else None
        yield Measurement(f"{prefix}: time over the hand-fused loop", backtest_time / fused_time, max_value=max_ratio)
        yield Measurement(f"{prefix}: with fees over without", fee_time / backtest_time, max_value=1.3)
        yield Measurement(f"{prefix}: changing universe over fixed", changing_time / backtest_time, max_value=1.5)
