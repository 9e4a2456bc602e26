"""Sweeps on a real Dask cluster of worker processes on this machine."""

import importlib
import os
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import klplug
from klplug.datasets import synthetic
from klplug.registry.loader import import_file
from klplug.registry.registry import REGISTRY
from paths import ROOT

distributed = importlib.import_module("distributed") if os.environ.get("CI") else pytest.importorskip("distributed")

MARKET = synthetic(300, 5)
LOOPBACK_ADDRESSES = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
CRASHING_PLUGIN_SOURCE = """
import os
from dataclasses import dataclass
import klplug

def update(state, period):
    state.weights[:] = period.relatives ** -state.parameters[0]
    state.weights[:] = state.weights / state.weights.sum()

@dataclass(frozen=True)
class CrashingStrategy(klplug.Strategy):
    name = "crashing"
    power: float = 1.0
    crash_power: float = -1.0
    marker_path: str = ""

    def recipe(self, assets):
        import distributed
        if self.power == self.crash_power and not os.path.exists(self.marker_path):
            try:
                distributed.get_worker()
            except ValueError:
                pass
            else:
                if self.marker_path:
                    open(self.marker_path, "w").close()
                os.kill(os.getpid(), 9)
        return klplug.Recipe(update, [self.power])

@klplug.hookimpl
def klplug_strategies():
    return [CrashingStrategy]
"""


@pytest.fixture(scope="module")
def client():
    with (
        distributed.client.dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, silence_logs=50, **LOOPBACK_ADDRESSES
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def crashing_plugin(tmp_path):
    (tmp_path / "crashing.py").write_text(CRASHING_PLUGIN_SOURCE)
    module = import_file(tmp_path / "crashing.py")
    klplug.register(module)
    yield
    klplug.unregister(module)


def assert_table_matches_serial(scheduler, *args, **kwargs):
    serial_table = klplug.sweep(*args, **kwargs, n_jobs=1).table
    assert_frame_equal(klplug.sweep(*args, **kwargs, scheduler=scheduler).table, serial_table, check_exact=True)
    return serial_table


def test_sweep_completes_after_worker_crash(client, crashing_plugin, tmp_path):
    initial_pids = set(client.run(os.getpid).values())
    strategy = klplug.strategy("crashing", crash_power=150, marker_path=str(tmp_path / "crashed"))
    table = assert_table_matches_serial(
        client.scheduler.address, strategy, {"power": range(300)}, MARKET, fee=[0, 0.001]
    )
    assert table["error"].isna().all()
    client.wait_for_workers(2, 60)
    assert len(initial_pids - set(client.run(os.getpid).values())) == 1


def test_cost_models_and_their_tables_serialize_to_workers(client):
    prices = pd.DataFrame(50 * MARKET.relatives.cumprod(axis=0), pd.bdate_range("2020-01-01", periods=300))
    market, costs = klplug.Market.from_prices(prices), [[], [klplug.SquareRootImpact(1e6 * prices, 0.02)]]
    table = assert_table_matches_serial(client, "pamr", {}, market, costs=costs, capital=1e6)
    assert table["final_wealth"][0] > table["final_wealth"][1]


def test_formulas_and_notebook_plugins_serialize_to_workers(client):
    namespace = {"__name__": "__main__"}
    exec("def value(z): return 2 * z\ndef slope(z): return 2.0\ndef curvature(z): return 0.0", namespace)
    double = klplug.Constraint("double", namespace["value"], namespace["slope"], namespace["curvature"], -0.5)
    softplus = klplug.Constraint.from_formula("softplus", "log(1 + exp(50*z))/50")

    class Plugin:
        @klplug.hookimpl
        def klplug_constraints(self):
            return [double]

    klplug.register(plugin := Plugin())
    try:
        table = assert_table_matches_serial(
            client, "kl", {"constraint": ["double", softplus, "absent"], "phi": [1, 2]}, MARKET
        )
        members_table = assert_table_matches_serial(
            client, "fed", {"members": [["kl:constraint=double", "cwmr"]]}, MARKET
        )
    finally:
        klplug.unregister(plugin)
    assert table["error"].isna().tolist() == [True] * 4 + [False] * 2
    assert members_table["error"].isna().all()


def test_client_only_module_serializes_to_workers_once_registered(client, tmp_path, monkeypatch):
    (tmp_path / "client_only.py").write_text(CRASHING_PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("client_only")
    try:
        with pytest.raises(klplug.PluginError, match="a worker cannot import a plugin"):
            klplug.sweep(module.CrashingStrategy, {}, MARKET, scheduler=client)
        klplug.register(module)
        assert assert_table_matches_serial(client, "crashing", {}, MARKET)["error"].isna().all()
    finally:
        klplug.unregister(module)
        del sys.modules["client_only"]


def test_builtin_strategies_serialize_to_workers(client):
    market = synthetic(40, 3)
    signals = pd.DataFrame(market.relatives - 1, market.dates, market.assets)
    names = [
        *(name for name in REGISTRY.list_names("strategy") if name != "target-weights"),
        klplug.TargetWeights(signals.head(1).abs() / signals.head(1).abs().sum(axis=1).item()),
        klplug.KLSimplex(forecast=klplug.Forecast.from_frame(signals)),
        *(f"mirror:regularizer={name}" for name in REGISTRY.list_names("regularizer")),
    ]
    assert assert_table_matches_serial(client, names, {}, market)["error"].isna().all()


def test_market_is_not_sent_with_each_batch(client, monkeypatch):
    market, payload_sizes = synthetic(20_000, 20), []
    submit = client.submit
    monkeypatch.setattr(
        client,
        "submit",
        lambda function, data, *args, **kwargs: (
            payload_sizes.append(len(data)) or submit(function, data, *args, **kwargs)
        ),
    )
    klplug.sweep("cwmr", {"phi": np.linspace(1, 2, 30)}, market, scheduler=client)
    assert len(payload_sizes) > 2
    assert sum(payload_sizes) < market.relatives.nbytes / 10
    remaining_plugins = client.run(
        lambda dask_worker: [name for name in dask_worker.plugins if name.startswith("klplug")]
    )
    assert not any(remaining_plugins.values())


def test_walk_forward_and_sweep_command_match_local_results(client, run_cli, tmp_path):
    arguments = "cwmr", {"epsilon": [0.5, 0.99, 1]}, MARKET
    cluster_result, local_result = (
        klplug.walk_forward(*arguments, train=50, test=20, scheduler=scheduler) for scheduler in (client, None)
    )
    assert_frame_equal(cluster_result.strategy.choices, local_result.strategy.choices, check_exact=True)
    pd.DataFrame(MARKET.relatives.cumprod(axis=0) * 100, MARKET.dates).add_prefix("S").to_csv(tmp_path / "prices.csv")
    command = "sweep", tmp_path / "prices.csv", "-g", "phi=1,2", "--json"
    cli_result = run_cli(*command, "--scheduler", client.scheduler.address)
    assert (cli_result.code, cli_result.out) == (0, run_cli(*command).out)


def test_cell_that_crashes_every_worker_raises_cluster_error(client, crashing_plugin):
    with pytest.raises(klplug.ClusterError, match="could not finish"):
        klplug.sweep("crashing:crash_power=1", {}, MARKET, scheduler=client)


def test_malformed_address_raises_cluster_error():
    with pytest.raises(klplug.ClusterError, match="cannot use the cluster"):
        klplug.sweep("crp", {}, MARKET, scheduler="nonsense://")


@contextmanager
def start_single_worker_cluster(**options):
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, silence_logs=50, **LOOPBACK_ADDRESSES, **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_worker_with_edited_builtin_is_rejected(tmp_path):
    package = shutil.copytree(ROOT / "plugins/klplug_builtin", tmp_path / "klplug_builtin")
    with (package / "strategies/passive_aggressive.py").open("a") as file:
        file.write("OLMAR.epsilon = 3.0\n")
    with start_single_worker_cluster() as client:
        client.run(lambda directory: sys.path.insert(0, directory), str(tmp_path))
        with pytest.raises(klplug.ClusterError, match="source of klplug_builtin on a worker differs"):
            klplug.sweep("olmar", {}, MARKET, scheduler=client)


def test_worker_with_different_plugin_version_is_rejected(client, tmp_path, monkeypatch):
    for name, source in (("client", CRASHING_PLUGIN_SOURCE), ("worker", CRASHING_PLUGIN_SOURCE.replace("** -", "** "))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "versioned_plugin.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "client")
    client.wait_for_workers(2, 60)
    client.run(lambda directory: sys.path.insert(0, directory), str(tmp_path / "worker"))
    with pytest.raises(klplug.ClusterError, match="source of versioned_plugin on a worker differs"):
        klplug.sweep(importlib.import_module("versioned_plugin").CrashingStrategy, {}, MARKET, scheduler=client)


def test_loss_of_all_workers_raises_and_preserves_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("klplug.sweeps.dask_backend.WORKER_TIMEOUT_SECONDS", 1)
    with start_single_worker_cluster() as client, pytest.raises(klplug.ClusterError, match="no worker for 1 seconds"):
        klplug.sweep(
            "cwmr",
            {"phi": np.linspace(1, 2, 5000)},
            MARKET,
            scheduler=client,
            checkpoint=tmp_path / "cells.db",
            progress=lambda _: client.cluster.scale(0),
        )
    assert 0 < len(klplug.read_checkpoint(tmp_path / "cells.db")) < 5000
