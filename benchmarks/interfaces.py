"""Live updates and the command line, compared with universal-portfolios and with `klplug.backtest`."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import klplug
from harness import Measurement, measure_min_times, time_call
from peer import PEER_PYTHON, run_peer_backtest
from workloads import generate_relatives, prepare_backtest

MAX_COMMAND_TIME_RATIOS = {"--help": 0.25, "backtest": 1, "next": None, "sweep": None}


def prepare_live_updates(spec, market):
    """Return a callable that updates a learner once per period, after checking its weights against the backtest's."""

    def run_updates():
        learner = klplug.strategy(spec).start(market.assets)
        for row in market.relatives:
            learner.update(row)
        return learner.weights

    np.testing.assert_allclose(run_updates(), klplug.backtest(spec, market).next_weights, atol=1e-9)
    return run_updates


def prepare_command(*arguments, **environment):
    command = [Path(sys.executable).with_name("klplug"), *arguments]
    return partial(subprocess.run, command, check=True, capture_output=True, env=os.environ | environment)


def measure_command_line(market, directory):
    prices_path, dates = directory / "prices.csv", pd.bdate_range("1962-07-03", periods=market.periods, name="date")
    pd.DataFrame(50 * market.relatives.cumprod(axis=0), dates).add_prefix("S").round(6).to_csv(prices_path)
    peer_import_time, *command_times = measure_min_times(
        partial(subprocess.run, [PEER_PYTHON, "-c", "import universal.algos"], check=True, capture_output=True),
        prepare_command("--help"),
        prepare_command("backtest", prices_path),
        prepare_command("next", prices_path, "-s", "kl", "--state", directory / "state"),
        prepare_command("sweep", prices_path, "-s", "cwmr", "--grid", "phi=1,2,3"),
    )
    for (name, max_ratio), command_time in zip(MAX_COMMAND_TIME_RATIOS.items(), command_times, strict=True):
        label = f"`klplug {name}`: time over `import universal.algos`"
        yield Measurement(label, command_time / peer_import_time, max_value=max_ratio)
    cold_time = time_call(prepare_command("backtest", prices_path, "-s", "kl", KLPLUG_CACHE=str(directory / "cache")))
    yield Measurement("The first `klplug backtest`, which compiles: seconds", cold_time, max_value=15)


def run_benchmarks():
    market = klplug.datasets.load("nyse-o")
    (live_time,) = measure_min_times(prepare_live_updates("cwmr", market))
    peer_time, _ = run_peer_backtest(market, "CWMR", {})
    yield Measurement("`update` of CWMR, 36 assets: speed over the peer's period", peer_time / live_time, min_value=50)
    for asset_count in (3, 36, 500, 3000):
        random_market = klplug.Market.from_relatives(generate_relatives(500, asset_count))
        for spec in ("cwmr", "kl"):
            live_time, backtest_time = measure_min_times(
                prepare_live_updates(spec, random_market), prepare_backtest(spec, random_market), round_count=3
            )
            label = f"`update` of `{spec}`, {asset_count:,} assets: time over a backtest's period"
            yield Measurement(label, live_time / backtest_time)
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_command_line(market, Path(directory))
