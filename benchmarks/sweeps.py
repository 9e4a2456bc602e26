"""Sweeps: the time per cell relative to `backtest`, the speed-up on two cores, and the memory of 100,000 cells."""

import subprocess
import sys
from collections.abc import Iterator
from itertools import product

import numpy as np
from pandas.testing import assert_frame_equal

import klplug
from harness import Measurement, measure_min_times

GRID = {"epsilon": np.linspace(0, 0.975, 40), "phi": np.linspace(0.5, 2.9, 25)}
PEAK_MEMORY_SCRIPT = """
import resource, sys
import numpy as np
import klplug

grid = {"epsilon": np.linspace(0.9, 1, 400), "phi": np.linspace(0.5, 3, 250)}
sweep = klplug.sweep("cwmr", grid, klplug.datasets.synthetic(100, 5), progress=False)
assert sweep.table["final_wealth"].count() == sweep.winner.trials == 100_000
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def run_benchmarks() -> Iterator[Measurement]:
    market = klplug.datasets.load("nyse-o")
    strategies = [klplug.strategy("cwmr", epsilon=epsilon, phi=phi) for epsilon, phi in product(*GRID.values())]

    def run_backtests() -> None:
        for strategy in strategies:
            klplug.backtest(strategy, market)

    def summarize_backtests() -> list[float]:
        return [klplug.backtest(strategy, market).summary()["final_wealth"] for strategy in strategies]

    def run_sweep(n_jobs: int, metrics: tuple[str, ...] = ()) -> klplug.Sweep:
        return klplug.sweep("cwmr", GRID, market, metrics=metrics, n_jobs=n_jobs, progress=False)

    assert run_sweep(1).table["final_wealth"].tolist() == summarize_backtests()
    assert_frame_equal(run_sweep(1).table, run_sweep(2).table, check_exact=True)
    backtest_time, summary_time, serial_time, parallel_time, winner_time, all_metrics_time = measure_min_times(
        run_backtests,
        summarize_backtests,
        lambda: run_sweep(1).table,
        lambda: run_sweep(2).table,
        lambda: run_sweep(1).winner,
        lambda: run_sweep(1, ("all",)).table,
        round_count=5,
    )
    label = "Sweep of 1,000 CWMR on NYSE(O), with metrics, one core / 1,000 backtests"
    yield Measurement(label, serial_time / backtest_time, max_value=1)
    yield Measurement("The same / 1,000 backtests with their summaries", serial_time / summary_time)
    yield Measurement("The same with its winner's significance tests / without", winner_time / serial_time)
    yield Measurement("The same with every optional metric / without", all_metrics_time / serial_time)
    yield Measurement("The same on one core / on two", serial_time / parallel_time, min_value=1.7)
    peak_bytes = int(subprocess.run([sys.executable, "-c", PEAK_MEMORY_SCRIPT], capture_output=True, check=True).stdout)
    yield Measurement("Peak memory of a sweep of 100,000 small cells / 1 GB", peak_bytes / 1e9, max_value=1)
