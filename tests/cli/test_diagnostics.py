"""Translation of the library's keywords to flags in errors and warnings."""

import pytest

from klplug.api.sweep import sweep
from klplug.errors import DataError, emit_warning, make_unknown_name_error

pytestmark = pytest.mark.filterwarnings("always::klplug.KlplugWarning")


@pytest.fixture
def run_with_error(run_cli, prices_path, monkeypatch):
    """Run a command whose reader raises `error`, and return its standard error."""

    def run_command(command, error):
        def raise_error(*_, **__):
            raise error

        monkeypatch.setattr("klplug.cli.data_source.open_market", raise_error)
        cli_result = run_cli(command, prices_path, "-s", "crp")
        assert (cli_result.code, cli_result.out) == (2, "")
        return cli_result.err

    return run_command


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("backtest", 'pass kind="relatives", or kind="prices"', "pass --kind relatives, or --kind prices"),
        ("backtest", 'pass value_column="Adj Close"', "pass --value-column 'Adj Close'"),
        ("backtest", "pass `date_column` or `date_order`", "pass --date-column or --date-order"),
        ("backtest", "`rebalance_every` must be positive", "--rebalance-every must be positive"),
        ("sweep", "`n_jobs` must not be 0", "--jobs must not be 0"),
        ("walk-forward", "lower `top`, or pass expanding=True.", "lower --top, or pass --expanding."),
        ("next", "pass allow_code_change=True", "pass --allow-code-change"),
    ],
)
def test_keywords_of_the_running_command_become_flags(run_with_error, command, message, expected):
    assert run_with_error(command, DataError(message)) == f"error: {expected}\n"


@pytest.mark.parametrize(
    "message",
    [
        "`n_jobs` and allow_code_change=True belong to other commands",
        "pass keep_weights=True",
        "`weights` is a parameter of crp, unrelated to the output file",
        "`data_source` is an argument, not an option",
        'forecast.kind="sma" and subkind="x" only end with a keyword',
        "kind, kind=prices, delay=3 and kind=True are in none of the three forms",
    ],
)
def test_other_text_is_unchanged(run_with_error, message):
    assert run_with_error("backtest", DataError(message)) == f"error: {message}\n"


def test_unknown_name_error_names_the_flag(run_with_error):
    error = make_unknown_name_error("`date_order`", "dym", ["dmy", "mdy"])
    assert run_with_error("backtest", error).startswith("error: unknown --date-order 'dym'")


def test_keywords_in_warnings_become_flags(run_cli, prices_path, monkeypatch):
    def describe_with_warning(market):
        emit_warning('pass kind="returns"')
        return ""

    monkeypatch.setattr("klplug.Market.describe", describe_with_warning)
    cli_result = run_cli("backtest", prices_path, "-s", "crp")
    assert cli_result.code == 0
    assert "warning: pass --kind returns" in cli_result.err.splitlines()


def test_keywords_in_cell_errors_become_flags(run_cli, prices_path, monkeypatch):
    def run_sweep_with_error(*arguments, **keywords):
        results = sweep(*arguments, **keywords)
        results.errors[1] = "lower `delay`"
        return results

    monkeypatch.setattr("klplug.api.sweep.sweep", run_sweep_with_error)
    assert "row 1: lower --delay" in run_cli("sweep", prices_path, "-s", "crp", "--delay", "0,1").err
