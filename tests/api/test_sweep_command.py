"""`sweep` through the command line."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import klplug
from klplug.cli.grid_options import parse_axis
from klplug.datasets import synthetic
from plugin_factories import TILT_PLUGIN_SOURCE

MARKET = synthetic(200, 4)


@pytest.fixture
def prices_path(tmp_path):
    path = tmp_path / "prices.csv"
    pd.DataFrame(100 * MARKET.relatives.cumprod(axis=0), MARKET.dates, list("ABCD")).to_csv(path, index_label="date")
    return path


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("1:8:3,none,log", [1, 4, 7, None, "log"]),
        ("3:1:-1", [3, 2, 1]),
        ("0.001:1:x10", [0.001, 0.01, 0.1, 1.0]),
        ("0:20bp:10bp", [0, 0.001, 0.002]),
        ("sma:window=3,[kl;cwmr]", ["sma:window=3", ("kl", "cwmr")]),
    ],
)
def test_parse_axis_expands_lists_and_ranges(text, expected_values):
    assert parse_axis("--grid", text) == expected_values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-g", "phi=1:3"], "a range is"),
        (["-g", "phi=1:3:0"], "never lead"),
        (["-g", "phi=3:1:1"], "never lead"),
        (["-g", "phi=0:3:x2"], "never lead"),
        (["-g", "phi=0:1:1e-30"], "1,000,000"),
        (["-g", "phi"], "NAME=VALUES"),
        (["-g", "phi=1", "-g", "phi=2"], "twice"),
        (["-g", "phi=-1,-2"], "every cell failed"),
        (["--fee", "cheap"], "--fee takes a number"),
        (["--fee", "Z=1bp"], "unknown asset"),
    ],
)
def test_invalid_options_exit_without_creating_files(run_cli, prices_path, tmp_path, arguments, message):
    cli_result = run_cli("sweep", prices_path, *arguments, "--out", tmp_path / "table.csv")
    assert cli_result.code == 2
    assert message in cli_result.err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [prices_path]


def test_command_does_not_overwrite_input(run_cli, prices_path):
    original_bytes = prices_path.read_bytes()
    for option in ("--out", "--report", "--checkpoint"):
        assert "is an input" in run_cli("sweep", prices_path, option, prices_path).err
    assert prices_path.read_bytes() == original_bytes


def test_command_matches_backtest_command(run_cli, prices_path, tmp_path):
    fees = ["0", "2bp", "1bp,B=30bp"]
    strategy_arguments = ["-s", "tco", "-s", "fed", "--member", "tco", "--member", "cwmr"]
    output_path = tmp_path / "table.parquet"
    document = json.loads(
        run_cli(
            "sweep", prices_path, *strategy_arguments, "--fee", "0,2bp", "--fee", fees[2], "--json", "-o", output_path
        ).out
    )
    backtest_rows = [
        row
        for fee in fees
        for row in json.loads(run_cli("backtest", prices_path, *strategy_arguments, "--fee", fee, "--json").out)[
            "results"
        ]
    ]
    for key in ("strategy", "final_wealth"):
        assert (
            [row[key] for row in document["results"]]
            == [row[key] for row in backtest_rows]
            == list(pd.read_parquet(output_path)[key])
        )
    assert len(document["winners"]) == 3
    assert sorted(tmp_path.iterdir()) == [prices_path, output_path]
    assert "Deflated Sharpe" in run_cli("sweep", prices_path, "-g", "phi=1,2").out


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_command_resumes_after_sigkill(prices_path, tmp_path):
    blocking_source = "import os, time\n        if self.power == 30 and 'STALL' in os.environ:\n            "
    blocking_source += (
        "open(os.environ['STALL'], 'w').close()\n            time.sleep(600)\n        if self.power == 13"
    )
    (tmp_path / "tilt.py").write_text(TILT_PLUGIN_SOURCE.replace("if self.power == 13", blocking_source))
    command = [sys.executable, "-m", "klplug", "sweep", prices_path, "--plugin", "tilt.py", "-s", "tilt"]
    command += ["-g", "power=1:40:1", "-j", "1", "-o", "table.csv"]
    killed_process = subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | {"STALL": "stalled", "PYTHONHASHSEED": "1"}
    )
    try:
        while not (tmp_path / "stalled").exists():
            assert killed_process.poll() is None
            time.sleep(0.05)
    finally:
        killed_process.kill()
    assert killed_process.wait() == -signal.SIGKILL
    assert not (tmp_path / "table.csv").exists()
    environment = os.environ | {"PYTHONHASHSEED": "2"}
    resumed_process = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert "Resumed: " in resumed_process.stderr
    assert pd.read_csv(tmp_path / "table.csv")["final_wealth"].notna().tolist() == [
        power != 13 for power in range(1, 41)
    ]
    assert not list(tmp_path.glob("*.partial*"))


def test_component_parameter_applies_when_grid_replaces_component(run_cli, load_classic_market):
    spec = "olmar:forecast={},forecast.window=10"
    document = json.loads(
        run_cli("sweep", "djia", "-s", spec.format("sma"), "-g", "forecast=sma,l1-median", "--json").out
    )
    expected = [
        klplug.backtest(spec.format(name), load_classic_market("djia")).final_wealth for name in ("sma", "l1-median")
    ]
    assert [row["final_wealth"] for row in document["results"]] == expected
