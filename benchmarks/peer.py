"""Each strategy's backtest on NYSE(O), compared with universal-portfolios (the peer) in a separate environment."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import klplug
from harness import Measurement, measure_min_times
from workloads import prepare_backtest

PEER_PYTHON = os.environ.get("PEER_PYTHON", Path(__file__).parent.parent / ".venv/peer/bin/python")


class PeerAlgorithm(NamedTuple):
    class_name: str
    parameters: dict[str, float]
    min_speedup: float
    has_same_definition: bool = False
    """Whether both libraries must reach the same final wealth."""


PEER_ALGORITHMS = {
    "cwmr": PeerAlgorithm("CWMR", {}, 3000),
    "eg": PeerAlgorithm("EG", {}, 1000, has_same_definition=True),
    "pamr": PeerAlgorithm("PAMR", {}, 1000, has_same_definition=True),
    "olmar": PeerAlgorithm("OLMAR", {}, 1000),
    "ons": PeerAlgorithm("ONS", {}, 200),
    "bah": PeerAlgorithm("BAH", {}, 10, has_same_definition=True),
    "crp": PeerAlgorithm("CRP", {}, 10, has_same_definition=True),
    "bcrp": PeerAlgorithm("BCRP", {}, 10, has_same_definition=True),
    "up": PeerAlgorithm("UP", {}, 10),
    "rmr": PeerAlgorithm("RMR", {"eps": 5}, 10),
    "tco": PeerAlgorithm("TCO1", {}, 10),
    "anticor": PeerAlgorithm("Anticor", {}, 10),
    "corn": PeerAlgorithm("CORN", {}, 10),
}


def run_peer_backtest(market, class_name, parameters):
    """Return the peer's duration in seconds and its final wealth."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(relatives_path := Path(directory, "relatives.npy"), market.relatives)
        worker_path = Path(__file__).with_name("peer_worker.py")
        command = [PEER_PYTHON, worker_path, relatives_path, class_name, json.dumps(parameters)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


def run_benchmarks():
    full_market = klplug.datasets.load("nyse-o")
    for name, algorithm in PEER_ALGORITHMS.items():
        is_truncated = name == "corn"  # the peer's CORN would take most of an hour on the full market
        market = full_market.head(500) if is_truncated else full_market
        run_backtest = prepare_backtest(name, market)
        klplug_times = measure_min_times(run_backtest)
        peer_time, peer_wealth = run_peer_backtest(market, algorithm.class_name, algorithm.parameters)
        if algorithm.has_same_definition:
            np.testing.assert_allclose(run_backtest().final_wealth, peer_wealth, rtol=0.01)
        klplug_times += measure_min_times(run_backtest)
        label = f"`{name}`, first 500 periods: speed-up" if is_truncated else f"`{name}`: speed-up"
        yield Measurement(label, peer_time / min(klplug_times), min_value=algorithm.min_speedup)
