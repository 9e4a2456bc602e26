import importlib.metadata
import os
import subprocess
import sys

import pytest

import klplug


def test_version_option_prints_the_installed_version(run_cli):
    assert run_cli("--version") == (0, f"klplug {importlib.metadata.version('klplug')}\n", "")


@pytest.mark.parametrize("command", ["backtest", "sweep", "walk-forward", "next"])
def test_unknown_strategy_is_rejected_before_data_is_read(run_cli, prices_path, command):
    (line,) = run_cli(command, prices_path, "-s", "klx").err.splitlines()
    assert "choose from: kl, " in line


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], {"numba", "pandas", "numpy"}),
        (["sweep", "--help"], {"numba", "pandas", "numpy"}),
        (["backtest", "prices.csv"], {"sympy", "scipy.stats", "plotly"}),
    ],
)
def test_command_does_not_import_unneeded_slow_modules(prices_path, arguments, forbidden_modules):
    command = [sys.executable, "-X", "importtime", "-m", "klplug", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & forbidden_modules


def test_greek_output_does_not_fail_in_cp1252():
    command, environment = [sys.executable, "-m", "klplug", "derive", "z"], os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"Lemma 5" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def test_library_outputs_do_not_overwrite_input_file(prices_path, tmp_path):
    market, original_bytes = klplug.read_market(prices_path), (tmp_path / prices_path).read_bytes()
    learner = klplug.KLSimplex().start(3)
    for write in (klplug.backtest("crp", market).report, klplug.sweep("crp", {}, market).write, learner.save):
        with pytest.raises(klplug.OutputError, match="was read as a market"):
            write(tmp_path / prices_path)
    assert (tmp_path / prices_path).read_bytes() == original_bytes


@pytest.mark.parametrize("command", ["backtest", "sweep"])
def test_progress_bar_is_shown_only_on_a_terminal(run_cli, prices_path, monkeypatch, command):
    monkeypatch.setattr("klplug.utils.progress._DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (0, 1):
        monkeypatch.setenv("TTY_COMPATIBLE", str(is_terminal))
        assert ("100%" in run_cli(command, prices_path, "-s", "crp").err) == is_terminal
