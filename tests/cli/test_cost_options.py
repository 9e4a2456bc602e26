"""`--costs`, `--capital`, the volume options, and `--fee` with a file."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import klplug
from markets import generate_relatives

DATES = pd.bdate_range("2024-01-01", periods=40, name="date")
PRICES = pd.DataFrame(50 * generate_relatives(40, 3).cumprod(axis=0), DATES, ["AAA", "BBB", "CCC"]).round(2)
SHARES = pd.DataFrame(np.random.default_rng(0).integers(1e4, 1e5, PRICES.shape), DATES, PRICES.columns)
FEES = pd.Series([0.002, 0.001], DATES[[0, 20]], name="fee")
MARKET = klplug.Market.from_prices(PRICES)


@pytest.fixture(autouse=True)
def _write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.concat({"close": PRICES, "volume": SHARES}, axis=1, names=[None, "ticker"]).stack().to_csv("long.csv")
    PRICES.to_csv("wide.csv")
    SHARES.to_csv("shares.csv")
    FEES.to_csv("fees.csv")


@pytest.mark.parametrize(
    ("arguments", "volume"),
    [
        ("long.csv --volume-unit shares", SHARES * PRICES),
        ("long.csv --volume-unit currency", SHARES),
        ("wide.csv --volume shares.csv --volume-unit shares", SHARES * PRICES),
        ("wide.csv --volume 1e7", 1e7),
    ],
    ids=["shares", "currency", "file", "number"],
)
def test_backtest_equals_library(run_cli, arguments, volume):
    options = "-s pamr --fee fees.csv --costs impact:coefficient=0.5 --costs borrow:annual_rate=5% --capital 1e6 --json"
    (record,) = json.loads(run_cli("backtest", *arguments.split(), *options.split()).out)["results"]
    expected = klplug.backtest("pamr", MARKET, FEES, costs=klplug.SquareRootImpact(volume, None, 0.5), capital=1e6)
    assert record["final_wealth"] == pytest.approx(expected.final_wealth, rel=1e-12)
    assert record["annual_costs"] == pytest.approx({**252 * expected.costs.mean(), "borrow": 0})


def test_sweep_has_axes_of_parameters_and_capital(run_cli):
    arguments = (
        "long.csv -s pamr --costs impact:coefficient=[1;2] --volume-unit shares --capital 1e6,4e6 --fee fees.csv"
    )
    records = json.loads(run_cli("sweep", *arguments.split(), "--json", "--report", "sweep.html").out)["results"]
    wealth = [record["final_wealth"] for record in records]
    assert wealth[0] > wealth[1] == pytest.approx(wealth[2])
    assert wealth[2] > wealth[3]


@pytest.mark.parametrize("command", ["backtest", "walk-forward --train 10"])
def test_text_output_has_costs_by_model(run_cli, command):
    result = run_cli(*command.split(), "wide.csv", "-s", "pamr", "--costs", "impact:volume=1e7", "--capital", "1e6")
    assert "Strategy Fee Impact Total" in " ".join(result.out.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("long.csv --costs impact --capital 1", "needs --volume-unit shares or --volume-unit currency"),
        ("long.csv --costs impact --volume-unit shares", "impact needs --capital"),
        ("wide.csv --costs impact --volume-unit currency", "no column 'volume'; pass its name as --volume-column"),
        ("wide.csv --costs impact --volume wide.csv --volume-unit currency", "no column 'volume'"),
        ("wide.csv --costs impact --volume 1e6 --volume-unit shares", "must be currency"),
        ("wide.csv --costs impact --volume absent.csv --volume-unit shares", "cannot read absent.csv"),
        ("wide.csv --costs impact:volume=shares.csv", "as --volume with --volume-unit"),
        ("wide.csv --volume 1e6", "--volume applies to a cost model"),
        ("wide.csv --costs impact:coefficient=[1;2] --volume 1e6", "only in klplug sweep"),
        ("wide.csv --costs impakt", "impact"),
    ],
)
def test_invalid_options_are_rejected(run_cli, arguments, message):
    result = run_cli("backtest", *shlex.split(arguments))
    assert result.code == 2
    assert message in result.err
