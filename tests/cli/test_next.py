"""`klplug next`, on a file to which rows are appended."""

import ctypes
import json
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pandas as pd
import pytest

import klplug
from klplug.cli.live_output import discard_native_output
from klplug.live import state_file
from markets import generate_ragged_prices, make_market_from_prices

PRICES = pd.DataFrame(
    generate_ragged_prices(seed=5), pd.bdate_range("2024-01-01", periods=81, name="date"), list("ABCDEF")
)


@pytest.fixture
def state_path(tmp_path):
    return tmp_path / "learner.state"


@pytest.fixture
def run_next(run_cli, tmp_path, state_path):
    def run_with_prices(prices, *options):
        prices.to_csv(tmp_path / "prices.csv")
        return run_cli("next", tmp_path / "prices.csv", "--state", state_path, *(options or ("-s", "kl", "--json")))

    return run_with_prices


@pytest.mark.filterwarnings("ignore:.*valued at the last known price")
@pytest.mark.parametrize("max_rows", [100, 25])
def test_daily_runs_match_backtest(run_next, max_rows):
    full_result = klplug.backtest("kl", make_market_from_prices(PRICES))
    for row_count in range(2, 81):
        document = json.loads(run_next(PRICES[:row_count].tail(max_rows).iloc[:, :: (-1) ** row_count]).out)
        assert document["weights"] == pytest.approx(
            klplug.backtest("kl", make_market_from_prices(PRICES[:row_count])).next_weights.to_dict()
        )
        post_trade_weights = {
            asset: holding + document["trades"][asset] for asset, holding in document["holdings"].items()
        }
        assert post_trade_weights == pytest.approx(
            full_result.weights.iloc[row_count - 1][list(post_trade_weights)].to_dict()
        )


def test_holdings_are_labeled_as_the_backtests(run_next):
    prices = pd.DataFrame({"A": [10, 30, 30, 45], "B": [10, 10, 10, 10]}, PRICES.index[:4])
    document = json.loads(run_next(prices[:2], "-s", "crp", "--json").out)
    assert (document["holdings_source"], document["holdings"]) == ("backtest", {"A": 0.75, "B": 0.25})
    cli_result = run_next(prices, "-s", "crp")
    assert "Held and Trade are the backtest's" in cli_result.out
    assert "60.0000%" in cli_result.out
    assert "warning: the backtest made" not in cli_result.err  # no price moved in the skipped period
    assert "the backtest made 1 trade since" in run_next(pd.concat([prices, prices[2:].shift(2, "B")]), "--json").err


def test_repeated_run_is_idempotent(run_next, state_path):
    run_next(PRICES[:40])
    first_run = run_next(PRICES[:45], "-s", "kl")
    file_snapshot = state_path.stat().st_ino, state_path.read_bytes()
    second_run = run_next(PRICES[:45], "-s", "kl:phi=2")
    assert "new periods: 5" in first_run.err
    assert "new periods: 0" in second_run.err
    assert "Trade" in first_run.out
    assert (first_run.out, file_snapshot) == (second_run.out, (state_path.stat().st_ino, state_path.read_bytes()))


def test_dividend_adjustment_is_not_a_data_revision(run_next):
    run_next(PRICES[:40].round(4))
    assert run_next((PRICES * [0.987, 1, 0.5, 1, 1, 1]).round(4)).code == 0


@pytest.mark.parametrize(
    ("prices", "options", "message"),
    [
        (PRICES[:30], (), "has reached 2024-02-23"),
        (PRICES[50:], (), "must include the period that ends at 2024-02-23"),
        (PRICES[::-1].set_axis(PRICES.index), (), "shares no history"),
        (PRICES, ("--start", "2024-02"), "--start cannot remove"),
        (PRICES, ("--orders", "orders.csv"), "--orders needs --holdings"),
        (PRICES, ("--holdings", "absent.csv"), "cannot read absent.csv"),
        (PRICES, ("--delay", "-1"), "delay"),
        (PRICES, ("-s", "cwmr"), "the strategy was kl, not cwmr"),
        (PRICES, ("-s", "kl:phi=3"), "phi was 2.0, not 3.0"),
        (PRICES, ("-s", "kl:link=log"), "link was linear, not log"),
        (PRICES, ("--max-gap", "3"), "--max-gap none, not 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_cause_and_preserves_state_file(run_next, state_path, prices, options, message):
    run_next(PRICES[:40])
    original_bytes = state_path.read_bytes()
    cli_result = run_next(prices, *options)
    assert (cli_result.code, cli_result.out, state_path.read_bytes()) == (2, "", original_bytes)
    assert message in cli_result.err


def test_non_state_file_is_rejected_and_preserved(run_next, state_path):
    state_path.write_text("notes")
    assert "not a klplug state file" in run_next(PRICES).err
    assert state_path.read_text() == "notes"


def test_learner_without_updates_emits_warning(run_next):
    assert "only the uniform portfolio" in run_next(PRICES, "-s", "kl:constraint=hinge,epsilon=-0.5").err


@pytest.mark.filterwarnings("ignore:olmar could not meet")
def test_state_stores_the_options_and_the_terms(run_next, tmp_path):
    (tmp_path / "limits.toml").write_text('[[linear_limits]]\nname = "pair"\nassets = ["A", "B"]\nupper = 0.5\n')
    options = ["-s", "olmar", "--exclude", "G", "--cash", "4%", "--start", "2024-01-05", "--end", "2024-03-15"]
    options += ["--fee", "10bp,A=25bp", "--delay", 1, "--rebalance-every", "W-FRI", "--no-trade-band", "1%"]
    options += ["--costs", "impact", "--volume", "1e6", "--capital", "1e5", "--limits", tmp_path / "limits.toml"]
    run_next(PRICES.assign(G=PRICES.A), *options, "--max-weight", "40%")
    (tmp_path / "limits.toml").unlink()
    market = make_market_from_prices(PRICES).select_dates("2024-01-05").with_cash(0.04)
    terms = {"fee": {"default": 0.001, "A": 0.0025}, "delay": 1, "rebalance_every": "W-FRI", "no_trade_band": 0.01}
    terms |= {"costs": [klplug.SquareRootImpact(1e6)], "capital": 1e5}
    for max_weight, options in ((0.4, ()), (0.3, ("--max-weight", "30%")), (0.3, ())):
        cli_result = run_next(PRICES.assign(G=PRICES.A)[:80], "--json", *options)
        document = json.loads(cli_result.out)
        limits = klplug.PortfolioLimits(0, max_weight, [klplug.LinearLimit("pair", ["A", "B"], upper=0.5)])
        expected = klplug.backtest("olmar", market, limits=limits, **terms).weights.iloc[-1].to_dict()
        assert (pd.Series(document["holdings"]) + pd.Series(document["trades"])).to_dict() == pytest.approx(expected)
        assert any(document["trades"].values())
        assert ("--limits changed from" in cli_result.err) == bool(options)


def test_cash_option_is_required_for_a_state_that_does_not_store_it(run_next, state_path):
    learner = klplug.CRP().start(["A"])
    learner.catch_up(make_market_from_prices(PRICES[:40]).with_cash(0.04))
    learner.save(state_path)
    assert "the same --cash" in run_next(PRICES, "--json").err
    assert run_next(PRICES, "--cash", "4%").code == 0


def test_revision_is_reported_and_keeps_the_previous_state(run_next, state_path):
    old_weights = pd.Series(json.loads(run_next(PRICES[:40], "-s", "eg", "--json").out)["weights"])
    original_bytes, previous_path = state_path.read_bytes(), state_path.with_name("learner.state.previous")
    prices = PRICES.assign(G=PRICES.A[::-1].to_numpy())
    cli_result = run_next(prices[:40], "--json")
    document = json.loads(cli_result.out)
    distance = old_weights.sub(pd.Series(document["weights"]), fill_value=0).abs().sum() / 2
    assert document["revision"]["target_distance"] == pytest.approx(distance)
    assert f"after 2024-02-23 moved by {100 * distance:.3g}%" in cli_result.err
    assert str(previous_path) in cli_result.err
    assert json.loads(run_next(prices, "--json").out)["revision"] is None
    assert previous_path.read_bytes() == original_bytes


def test_orders_are_printed_and_written(run_next, tmp_path):
    prices = pd.DataFrame({"A": [10, 11, 12.5], "=B": [52, 51, 50]}, PRICES.index[:3])
    (positions_path := tmp_path / "positions.csv").write_text("asset,quantity\n=B,200\ncash,50\n")
    options = "-s", "crp", "--fee", "10bp", "--holdings", positions_path, "--lot-size", 10
    cli_result = run_next(prices, *options, "--orders", tmp_path / "orders.csv")
    assert (tmp_path / "orders.csv").read_text().split() == [
        "asset,quantity,price,value",
        "'=B,-100,50.0,-5000.0",
        "A,400,12.5,5000.0",
    ]
    assert "Wealth 10,050.00; estimated cost 10.00; cash afterward 40.00." in cli_result.out
    assert "is an input of this command" in run_next(prices, *options, "--orders", positions_path).err


def test_native_output_of_the_solver_is_discarded(capfd):
    with discard_native_output():
        ctypes.CDLL(None).puts(b"debug")
    os.write(1, b"{}")
    assert capfd.readouterr().out == "{}"


def test_concurrent_run_waits_for_the_lock_and_sees_the_newer_state(run_next, state_path):
    run_next(PRICES[:40])
    with ThreadPoolExecutor(1) as executor, state_file.lock_state(state_path):
        learner = klplug.load_learner(state_path)
        waiting_run = executor.submit(run_next, PRICES)
        assert not wait([waiting_run], timeout=0.5).done
        learner.catch_up(make_market_from_prices(PRICES[:70]))
        learner.save(state_path)
    assert "new periods: 11" in waiting_run.result().err


def test_lock_timeout_is_an_error(run_next, state_path, monkeypatch):
    monkeypatch.setattr(state_file, "LOCK_TIMEOUT_SECONDS", 0.05)
    with state_file.lock_state(state_path):
        assert "another process has locked" in run_next(PRICES).err
    assert not state_path.exists()
