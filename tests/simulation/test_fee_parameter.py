"""A strategy's `fee` parameter defaults to the account's fee in every interface."""

import json
import pickle
from dataclasses import dataclass

import pytest

import klplug
from klplug import backtest
from klplug.datasets import synthetic
from paths import FIXTURE_DIRECTORY

MARKET = synthetic(300, 5)
FORMAT_1_DIRECTORY = FIXTURE_DIRECTORY / "stored/format_1"


@dataclass(frozen=True)
class NumericDefault(klplug.Strategy):
    name = "numeric-default"
    fee: float = 0.0
    eta: float = 10.0

    def recipe(self, assets):
        return klplug.TCO(self.eta, self.fee).recipe(assets)


@pytest.mark.parametrize(("name", "expected"), [("nyse-o", "5.57e+09"), ("nyse-n", "3.81e+03"), ("msci", "1.52")])
def test_tco_uses_its_authors_threshold(load_classic_market, name, expected):
    assert f"{backtest('tco', load_classic_market(name), fee=0.0025).final_wealth:.3g}" == expected


@pytest.mark.parametrize(
    ("spec", "explicit_spec"),
    [
        ("tco", "tco:fee=0.0002,caution=100"),
        ("fed:members=[tco;eg],fusion=wealth", "fed:members=[tco:fee=0.0002;eg],fusion=wealth,fee=0.0002"),
    ],
)
def test_unset_fee_is_the_account_fee(spec, explicit_spec):
    expected = backtest(explicit_spec, MARKET, fee=0.0002)
    assert backtest(spec, MARKET, fee=0.0002).final_wealth == expected.final_wealth
    assert backtest(spec, MARKET).rerun(fee=0.0002).final_wealth == expected.final_wealth
    assert klplug.sweep(spec, {}, MARKET, fee=[0, 0.0002]).table["final_wealth"][1] == expected.final_wealth
    assert backtest(spec, MARKET, fee=[0.0, 0.0, 0.0002, 0.0004, 0.0004]).next_weights.equals(expected.next_weights)
    learner = klplug.strategy(spec).start(MARKET.assets, fee=0.0002)
    learner.catch_up(MARKET)
    assert learner.weights.tolist() == pytest.approx(expected.next_weights.tolist(), abs=1e-12)
    selections = [klplug.walk_forward(one, {}, MARKET, 0.0002, train=50) for one in (spec, explicit_spec)]
    assert selections[0].final_wealth == selections[1].final_wealth


def test_plugin_with_a_numeric_default_follows_the_same_rule(tmp_path):
    unset, explicit = pickle.loads(pickle.dumps(NumericDefault.fee)), NumericDefault(fee=0.0)
    assert NumericDefault(unset).with_parameters(eta=5).uses_account_fee
    assert str(explicit) == "numeric-default:fee=0"
    expected = [backtest(spec, MARKET, 0.0002).final_wealth for spec in ("tco", "tco:fee=0")]
    assert expected[0] != expected[1]
    for strategy, wealth in zip((NumericDefault(), explicit), expected, strict=True):
        results = klplug.sweep(strategy, {}, MARKET, 0.0002, checkpoint=tmp_path / "cells.db")
        assert results.table["final_wealth"][0] == wealth


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("tco", ["-s", "tco"]),
        ("tco_fee", ["-s", "tco:forecast=sma", "--fee", "10bp"]),
        ("fed", ["-s", "fed:window=10,refresh=3"]),
    ],
)
def test_released_command_continues_its_format_1_state(run_cli, tmp_path, name, arguments):
    state_path = (FORMAT_1_DIRECTORY / f"{name}.state").copy_into(tmp_path)
    expected = json.loads((FORMAT_1_DIRECTORY / "states.json").read_text())[name]["final_weights"]
    for _ in range(2):
        output = run_cli("next", FORMAT_1_DIRECTORY / "complete.csv", *arguments, "--state", state_path, "--json").out
        assert list(json.loads(output)["weights"].values()) == pytest.approx(expected, abs=1e-9)
