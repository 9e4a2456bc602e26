"""The conjecture trials, their command and their documentation page."""

import json

import pytest

import klplug
from klplug import backtest, dominates
from klplug.conjectures import iter_trials
from markets import generate_market
from paths import ROOT


def test_trials_match_independent_backtests():
    market = generate_market(30, 3)
    subperiods = {"whole": slice(None), "part 1": slice(10), "part 2": slice(10, 20), "part 3": slice(20, 30)}
    trials = list(iter_trials(market, [1, 2], 0.001, parts=3))
    assert len(trials) == 2 * 4 * 8
    assert any(trial.dominated_by for trial in trials)
    for trial in trials:
        subject, alternatives = klplug.strategy(trial.subject), klplug.Fused().members
        if trial.conjecture == "correlation":
            alternatives = [subject.with_parameters(transform=name) for name in ("trace", "none")]
        subject_returns, *alternative_returns = (
            backtest(strategy, market, fee=0.001).returns[subperiods[trial.stretch]]
            for strategy in (subject, *alternatives)
        )
        expected = [
            str(alternative)
            for alternative, returns in zip(alternatives, alternative_returns, strict=True)
            if dominates(returns, subject_returns, trial.order)
        ]
        assert trial.dominated_by == expected


def test_documented_table_matches_command_output(run_cli, data_directory):
    page = (ROOT / "docs/conjectures.md").read_text()
    assert run_cli("conjectures", "nyse-o", "nyse-n", "tse", "sp500", "msci", "djia").out in page


def test_json_output_lists_every_trial(run_cli, data_directory):
    result = run_cli("conjectures", "djia", "--order", 2, "--fee", "10bp", "--parts", 1, "--json")
    trials = json.loads(result.out)["trials"]
    assert [(trial["stretch"], trial["order"], trial["fee"]) for trial in trials] == [("whole", 2, 0.001)] * 8


@pytest.mark.parametrize(("option", "value"), [("--order", 0), ("--parts", 9999), ("--fee", 2)])
def test_invalid_option_error_names_option(run_cli, data_directory, option, value):
    result = run_cli("conjectures", "djia", option, value)
    assert result.code == 2
    assert option[2:] in result.err
