import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from paths import ROOT


def test_json_output_matches_library_results(run_cli, prices_path):
    terms = "--fee", "10bp,AAA=0.5%", "--delay", 1, "--rebalance-every", 2, "--cash", "3%"
    cli_result = run_cli("backtest", prices_path, "-s", "kl:link=log", "-s", "tco", "-s", "tco:fee=0", *terms, "--json")
    market = klplug.read_market(prices_path).with_cash(0.03)
    for row, spec in zip(json.loads(cli_result.out)["results"], ["kl:link=log", "tco", "tco:fee=0"], strict=True):
        result = klplug.backtest(spec, market, fee=[0.005, 0.001, 0.001, 0], delay=1, rebalance_every=2)
        assert (row["strategy"], row["final_wealth"]) == (spec, result.final_wealth)
    assert "3 assets" in cli_result.err


def test_table_marks_hindsight_strategies(run_cli, prices_path):
    assert "bcrp (hindsight)" in run_cli("backtest", prices_path, "-s", "bcrp").out


def test_members_receive_the_fee(run_cli, prices_path):
    cli_result = run_cli(
        "backtest", prices_path, "-s", "fed", "--member", "tco", "--member", "eg", "--fee", "1%", "--json"
    )
    expected = klplug.backtest("fed:members=[tco:fee=0.01;eg],fee=0.01", klplug.read_market(prices_path), fee=0.01)
    assert json.loads(cli_result.out)["results"][0]["final_wealth"] == expected.final_wealth


def test_weights_file_escapes_asset_names(run_cli, prices_path):
    run_cli("backtest", prices_path, "-s", "pamr", "--weights", "out.csv")
    weights = pd.read_csv("out.csv", index_col="date")
    assert list(weights) == ["AAA", "'=B1", "[red]C"]
    assert_allclose(weights, klplug.backtest("pamr", klplug.read_market(prices_path)).weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-s", "klx"), "choose from: kl, "),
        (("-s", "kl:link=sqrt"), "choose from: linear, log"),
        (("-s", "kl:phi=-1"), "greater than 0"),
        (("--fee", "ten"), "10bp"),
        (("--fee", "10"), "less than 1"),
        (("--fee", "ZZZ=1bp"), "choose from: AAA"),
        (("--member", "eg"), "-s fed"),
        (("--fee", "10bp", "--fee", "AAA=25bp"), "--fee is given twice"),
        (("--plugin", "missing.py"), "no plugin file"),
        (("--report", "./prices.csv"), "is an input"),
        (("--report", "missing/out.html"), "does not exist"),
        (("--exclude", "ZZZ"), "ZZZ"),
    ],
    ids=str,
)
def test_invalid_input_prints_one_line_and_preserves_existing_output(
    run_cli, prices_path, tmp_path, arguments, message
):
    (tmp_path / "out.csv").write_text("previous")
    cli_result = run_cli("backtest", prices_path, "--weights", "out.csv", *arguments)
    (error_line,) = [line for line in cli_result.err.splitlines() if not line.startswith("prices")]
    assert (cli_result.code, cli_result.out, (tmp_path / "out.csv").read_text()) == (2, "", "previous")
    assert message in error_line


def test_weights_suffix_selects_the_format(run_cli, prices_path):
    assert run_cli("backtest", prices_path, "-s", "crp", "--weights", "out.xlsx").code == 0
    assert list(pd.read_excel("out.xlsx", engine="openpyxl")) == ["date", "AAA", "=B1", "[red]C"]
    cli_result = run_cli("backtest", prices_path, "--weights", "out.xls")
    assert (cli_result.code, "3 assets" in cli_result.err) == (2, False)


def test_daily_values_at_different_times_need_drop_time(run_cli):
    path = ROOT / "tests" / "data" / "faults" / "time_of_day.csv"
    assert "pass --drop-time to" in run_cli("backtest", path).err
    assert run_cli("backtest", path, "--drop-time").code == 0


def test_demo_labels_market_as_synthetic(run_cli):
    cli_result = run_cli("demo")
    assert "synthetic" in cli_result.out
    assert cli_result.out.count("kl:constraint=") == 12
