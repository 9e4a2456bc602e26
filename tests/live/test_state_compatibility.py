"""State files from earlier releases still load, and loading rejects a strategy that has changed."""

import json
from dataclasses import dataclass

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
from klplug.live import state_file
from klplug.registry.loader import import_file
from paths import FIXTURE_DIRECTORY

FORMAT_1_DIRECTORY = FIXTURE_DIRECTORY / "stored/format_1"
FORMAT_1_CASES = json.loads((FORMAT_1_DIRECTORY / "states.json").read_text())
PLUGIN_SOURCE = """
from dataclasses import dataclass
import numpy as np
import klplug

SCALE = 2.0

def scale_margin(z):
    return SCALE * z

def predict_inverse(relatives, memory, parameters, forecast):
    forecast[:] = 1 / relatives

def update_weights(state, period):
    state.weights[:] = period.forecast / np.sum(period.forecast)

@dataclass(frozen=True)
class Follower(klplug.Strategy):
    name = "follower"

    def recipe(self, assets):
        return klplug.Recipe(update_weights, inputs=[klplug.Forecast.named("flip").recipe()])

@klplug.hookimpl
def klplug_constraints():
    return [klplug.Constraint("scaled", lambda z: scale_margin(z), lambda z: SCALE, lambda z: 0.0, -0.5)]

@klplug.hookimpl
def klplug_forecasts():
    return [klplug.Forecast("flip", predict_inverse)]

@klplug.hookimpl
def klplug_strategies():
    return [Follower]
"""


@pytest.fixture
def state_path(tmp_path):
    return tmp_path / "learner.state"


@pytest.fixture
def register_source(tmp_path):
    def register_plugin(source):
        (tmp_path / "plugin.py").write_text(source)
        klplug.register(module := import_file(tmp_path / "plugin.py"))
        return module

    return register_plugin


def save_learner(strategy, path):
    learner = klplug.strategy(strategy).start(3)
    learner.update([1.01, 0.98, 1.0])
    learner.save(path)


@pytest.mark.parametrize("name", FORMAT_1_CASES)
def test_format_1_state_continues_as_in_the_release_that_wrote_it(name, state_path):
    expected = FORMAT_1_CASES[name]
    learner = klplug.load_learner(FORMAT_1_DIRECTORY / f"{name}.state")
    assert_array_equal(learner.weights, expected["saved_weights"])
    assert_allclose(learner.trades()["trade"], expected["saved_trades"], rtol=0, atol=1e-12)
    learner.save(state_path)
    for resumed_learner in (learner, klplug.load_learner(state_path)):
        assert resumed_learner.catch_up(klplug.read_market(FORMAT_1_DIRECTORY / expected["market"])) == 30
        assert_allclose(resumed_learner.weights, expected["final_weights"], rtol=0, atol=1e-9)


def test_format_1_state_with_all_members_continues_like_the_backtest():
    learner = klplug.load_learner(FORMAT_1_DIRECTORY / "all_members.state")
    market = klplug.read_market(FORMAT_1_DIRECTORY / "prices.csv")
    assert (learner.periods, learner.catch_up(market)) == (40, 40)
    expected = klplug.backtest(learner.strategy, market, max_gap=3).next_weights
    assert_allclose(learner.weights.sort_index(), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "old_source", "new_source"),
    [
        ("kl:constraint=scaled", "SCALE * z", "SCALE * z + 0.1"),
        ("kl:constraint=scaled", "SCALE = 2.0", "SCALE = 3.0"),
        ("kl:constraint=scaled", "lambda z: 0.0", "lambda z: 0.0 * z"),
        ("fed:members=[eg;olmar:forecast=flip]", "1 / relatives", "relatives"),
        ("follower", "period.forecast /", "period.relatives /"),
        ("follower", "1 / relatives", "relatives"),
    ],
)
def test_edited_plugin_is_rejected(register_source, state_path, spec, old_source, new_source):
    register_source(PLUGIN_SOURCE)
    save_learner(spec, state_path)
    register_source("# A comment.\n" + PLUGIN_SOURCE.replace("(z):\n", '(z):\n    """A docstring."""\n'))
    assert klplug.load_learner(state_path).periods == 1
    register_source(PLUGIN_SOURCE.replace(old_source, new_source))
    with pytest.raises(klplug.StateError, match=r"the code of the .* has changed"):
        klplug.load_learner(state_path)
    assert klplug.load_learner(state_path, allow_code_change=True).periods == 1


def test_edit_to_an_unused_component_is_accepted(register_source, state_path):
    register_source(PLUGIN_SOURCE)
    save_learner("follower", state_path)
    register_source(PLUGIN_SOURCE.replace("SCALE = 2.0", "SCALE = 3.0"))
    assert klplug.load_learner(state_path).periods == 1


def test_code_digest_describes_imported_code_not_edited_file(register_source, state_path, tmp_path):
    edited_source = PLUGIN_SOURCE.replace("SCALE * z", "SCALE * z + 0.25")
    register_source(PLUGIN_SOURCE)
    (tmp_path / "plugin.py").write_text(edited_source)
    save_learner("kl:constraint=scaled", state_path)
    register_source(edited_source)
    with pytest.raises(klplug.StateError, match="has changed"):
        klplug.load_learner(state_path)


def test_new_asset_does_not_switch_a_running_learner_to_edited_code(register_source):
    module = register_source(PLUGIN_SOURCE)
    learner = klplug.KLSimplex("scaled").start(["A", "B"])
    module.SCALE = 3.0
    with pytest.raises(klplug.StateError, match="has changed"):
        learner.update({"A": 1.0, "B": 1.01, "C": 1.02})
    assert learner.assets == ("A", "B")


def test_parameter_absent_from_the_state_must_have_its_default(state_path):
    save_learner("kl", state_path)
    header, arrays = state_file.read_state(state_path)
    del header["strategy"]["parameters"]["phi"], header["strategy"]["parameters"]["link"], arrays["header"]
    state_file.write_state(state_path, header, arrays)
    assert klplug.load_learner(state_path, "kl").periods == klplug.load_learner(state_path).periods == 1
    for spec, message in (("kl:phi=3", "phi is 3.0"), ("kl:link=log", "link is log")):
        with pytest.raises(klplug.StateError, match=message):
            klplug.load_learner(state_path, spec)


def test_mapping_parameter_is_compared_by_digest(state_path):
    @dataclass(frozen=True)
    class FixedWeights(klplug.Strategy):
        name = "fixed"
        weights: dict

        def recipe(self, assets):
            return klplug.CRP(tuple(self.weights["values"])).recipe(assets)

    save_learner(FixedWeights({"values": [0.2, 0.3, 0.5]}), state_path)
    assert klplug.load_learner(state_path, FixedWeights({"values": [0.2, 0.3, 0.5]})).periods == 1
    with pytest.raises(klplug.StateError, match="weights has changed"):
        klplug.load_learner(state_path, FixedWeights({"values": [0.5, 0.3, 0.2]}))
