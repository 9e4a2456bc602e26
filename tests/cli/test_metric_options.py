"""The options `--benchmark`, `--risk-free-rate`, `--by` and `--title`."""

import json
from pathlib import Path

import pandas as pd
import pytest

import klplug
from markets import generate_relatives

DATES = pd.date_range("2023-12-20", periods=120, name="date")
LEVELS = pd.Series(4000 * generate_relatives(120, 1, seed=1, deviation=0.01).cumprod(), DATES, name="close")


@pytest.fixture(autouse=True)
def _write_inputs(prices_path):
    LEVELS.to_csv("index.csv")
    LEVELS.pct_change().dropna().rename("SPX").to_csv("returns.csv")
    pd.Series(5.25, DATES, name="DGS3MO").mask(DATES.day == 15).to_csv("rates.csv")


@pytest.mark.parametrize(
    "flags",
    [
        "--benchmark index.csv --risk-free-rate 5.25%",
        "--benchmark returns.csv --benchmark-option kind=returns --risk-free-rate rates.csv "
        "--risk-free-option kind=percent",
    ],
)
def test_commands_match_the_library(run_cli, flags):
    market = klplug.read_market("prices.csv")
    keywords = {"benchmark": klplug.Market.from_prices(LEVELS), "risk_free_rate": 0.0525}
    backtest_summary = klplug.backtest("eg", market).summary(**keywords)
    for command, expected in (
        ("backtest", backtest_summary),
        ("sweep --metric cvar", backtest_summary),
        ("walk-forward --train 20 --by alpha", klplug.walk_forward("eg", {}, market, train=20, **keywords).summary()),
    ):
        output = run_cli(*f"{command} prices.csv -s eg --json {flags}".split())
        record = json.loads(output.out)["results"][0]
        for name in ("sharpe", "cvar", "alpha", "beta", "tracking_error", "information_ratio"):
            assert record[name] == pytest.approx(expected[name], rel=1e-9)


@pytest.mark.parametrize("command", ["backtest", "walk-forward -s eg --train 20"])
def test_implied_market_portfolio_has_no_limits(run_cli, command):
    Path("limits.toml").write_text("max_weight = { AAA = 0.1 }")
    unlimited, limited = (
        json.loads(run_cli(*f"{command} prices.csv --json {flags}".split()).out)["results"]
        for flags in ("", "--limits limits.toml")
    )
    assert limited[1] == unlimited[1]
    assert limited[2] != unlimited[2]


def test_tables_and_report_show_the_benchmark_and_the_ranking(run_cli):
    output = run_cli(
        *["backtest", "prices.csv", "-s", "eg", "--benchmark", "index.csv", "--report", "out.html"],
        "--title",
        "Q1 review",
    )
    assert "Against index" in output.out
    assert "Information ratio" in output.out
    assert "<h1>Q1 review</h1>" in Path("out.html").read_text("utf-8")
    assert "Alpha" not in run_cli("backtest", "prices.csv", "-s", "eg").out
    table = klplug.sweep("eg", {"eta": [20, 1, 5]}, klplug.read_market("prices.csv"), metrics="cvar").table
    lines = run_cli("sweep", "prices.csv", "-s", "eg", "-g", "eta=20,1,5", "--by", "cvar").out.splitlines()
    assert [line.split()[1] for line in lines[3:6]] == [f"{value:.2%}" for value in sorted(table["cvar"])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("backtest --benchmark missing.csv", "--benchmark: 'missing.csv' is not a file"),
        ("backtest --benchmark prices.csv", "--benchmark must have one asset"),
        ("backtest --benchmark returns.csv", "--benchmark-option kind=returns"),
        ("backtest --benchmark crp --benchmark-option kind=returns", "requires --benchmark with a file"),
        ("backtest --benchmark index.csv --benchmark-option color=red", "unknown name in --benchmark-option"),
        ("backtest --benchmark index.csv --weights index.csv", "is an input of this command"),
        ("backtest --risk-free-rate 4", "--risk-free-rate must be in (-1, 1]"),
        ("backtest --risk-free-rate rates.csv", "--risk-free-option kind=percent"),
        ("backtest --risk-free-rate missing.csv", "missing.csv"),
        ("sweep --by omega", "unknown --by 'omega'"),
        ("sweep --by alpha --benchmark none", "--by alpha requires a --benchmark"),
    ],
)
def test_invalid_options_exit_with_one_message(run_cli, arguments, message):
    output = run_cli(*arguments.split(), "prices.csv", "-s", "eg")
    assert output.code == 2
    assert message in output.err.splitlines()[-1]
