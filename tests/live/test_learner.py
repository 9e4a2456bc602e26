import copy
import pickle
import subprocess
import sys
import time
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
from klplug import backtest, load_learner
from markets import (
    NAN,
    generate_ragged_prices,
    generate_relatives,
    list_online_strategies,
    make_market_from_prices,
    make_market_from_relatives,
)

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")


@pytest.fixture
def state_path(tmp_path):
    return tmp_path / "state"


def train_learner(period_count, strategy="kl"):
    learner = klplug.strategy(strategy).start(5)
    for row in generate_relatives(period_count):
        learner.update(row)
    return learner


@pytest.mark.parametrize("spec", list_online_strategies())
def test_updates_with_save_and_load_match_backtest(spec, state_path):
    market = make_market_from_prices(generate_ragged_prices(seed=5))
    learner = klplug.strategy(spec).start(np.flatnonzero(market.listed_at == 0), max_gap=2)
    for t, row in enumerate(market.relatives):
        learner.update(dict(enumerate(row)), listed=np.flatnonzero(market.listed_at == t + 1))
        if t % 13 == 0:
            expected = backtest(spec, market.head(t + 1), max_gap=2).next_weights
            assert_allclose(learner.weights[expected.index], expected, atol=1e-9)
            learner.save(state_path)
            learner = load_learner(state_path)
    assert_allclose(learner.weights.sort_index(), backtest(spec, market, max_gap=2).next_weights, atol=1e-9)


def test_single_updates_match_blocked_backtest():
    relatives, learner = generate_relatives(100, 70), klplug.KLSimplex().start(70)
    learner.catch_up(make_market_from_relatives(relatives[:40]))
    for row in relatives[40:]:
        learner.update(row)
    assert_allclose(learner.weights, backtest("kl", make_market_from_relatives(relatives)).next_weights, atol=1e-9)


def test_new_asset_is_added_as_in_backtest():
    prices = pd.DataFrame(generate_relatives(30, 3).cumprod(axis=0), columns=["A", "B", "C"])
    prices.loc[:9, "B"] = prices.loc[15:, "C"] = NAN
    learner = klplug.KLSimplex().start(["A", "C"])
    for _, row in (prices / prices.shift()).iterrows():
        learner.update(row.astype("Float64"))
    assert (learner.assets, learner.periods) == (("A", "C", "B"), 29)
    assert_allclose(
        learner.weights.sort_index(), backtest("kl", make_market_from_prices(prices)).next_weights, atol=1e-9
    )


@pytest.mark.parametrize(
    ("relatives", "message"),
    [
        ([1, 1], "expected 3"),
        ([1, 0, 1], "B has 0"),
        ([0.01, -0.02, 0], "B has -0.02"),
        ([1, 1, np.inf], "C has inf"),
        ({"A": 1, "D": -1}, "D has -1"),
        ([1, "x", 1], "numbers"),
        ([101.5, 57.2, 33.0], "prices"),
        (pd.Series([1.0, 1.1, 1.0]), "none of the names"),
        (pd.Series([1.0, 1.1], ["A", "A"]), "twice"),
        (pd.DataFrame([[1.0, 1.1, 1.0]], columns=list("ABC")), "one period"),
    ],
)
def test_invalid_relatives_leave_state_unchanged(relatives, message):
    learner = klplug.KLSimplex().start(["A", "B", "C"])
    with pytest.raises(klplug.DataError, match=message):
        learner.update(relatives)
    assert (learner.periods, learner.weights.to_dict()) == (0, dict.fromkeys("ABC", 1 / 3))


@pytest.mark.parametrize("assets", [0, [], "ABC", ["A", "A"], [1.5], 2.5])
def test_invalid_assets_are_rejected(assets):
    with pytest.raises(klplug.ParameterError, match="asset"):
        klplug.KLSimplex().start(assets)


def test_catch_up_preserves_asset_order():
    market = klplug.Market.from_relatives(pd.DataFrame(generate_relatives(9, 2), columns=["B", "A"]))
    learner = klplug.strategy("crp:weights=[0.9;0.1]").start(["A", "B"])
    learner.catch_up(market)
    assert learner.weights.to_dict() == {"A": 0.9, "B": 0.1}
    with pytest.raises(klplug.DataError, match="no asset 'C'"):
        klplug.KLSimplex().start(["A", "C"]).catch_up(market)


def test_hindsight_strategy_is_rejected():
    with pytest.raises(klplug.ParameterError, match="hindsight"):
        klplug.strategy("bcrp").start(3)


def test_failed_learner_does_not_overwrite_state_file(state_path):
    learner = klplug.KLSimplex(projection="none").start(2)
    learner.update([1.01, 0.99])
    learner.save(state_path)
    with pytest.raises(klplug.NumericalError, match="ruined in period 1"):
        learner.update([2, 0.5])
    with pytest.raises(klplug.StateError, match="last saved state"):
        learner.save(state_path)
    assert load_learner(state_path).periods == 1


@pytest.mark.parametrize(
    "copy_learner", [copy.copy, copy.deepcopy, lambda learner: pickle.loads(pickle.dumps(learner))]
)
def test_copied_learner_has_independent_state(copy_learner):
    learner = train_learner(9)
    copied_learner = copy_learner(learner)
    copied_learner.update(generate_relatives(10)[-1])
    assert_array_equal(copied_learner.weights, train_learner(10).weights)
    assert_array_equal(learner.weights, train_learner(9).weights)


def test_corrupted_state_file_is_rejected(state_path):
    learner = train_learner(9)
    learner.save(state_path)
    original_bytes = state_path.read_bytes()
    truncations = [original_bytes[:size] for size in (0, 10, len(original_bytes) // 2, len(original_bytes) - 1)]
    bit_flips = [
        original_bytes[:offset] + bytes([original_bytes[offset] ^ 0x41]) + original_bytes[offset + 1 :]
        for offset in range(0, len(original_bytes), 23)
    ]
    error_messages = []
    for corrupted_bytes in (*truncations, b"date,A\n", pickle.dumps(1), *bit_flips):
        state_path.write_bytes(corrupted_bytes)
        try:
            assert_array_equal(load_learner(state_path).weights, learner.weights)  # the corrupted byte is unused
        except klplug.StateError as error:
            error_messages.append(str(error))
        assert state_path.read_bytes() == corrupted_bytes
    assert len(error_messages) > len(bit_flips) / 2
    assert all("damaged" in message for message in error_messages)


def test_newer_format_error_names_version(state_path):
    with state_path.open("wb") as file:
        np.savez(file, header=np.frombuffer(b'{"format": "klplug learner", "version": 99}', np.uint8))
    with pytest.raises(klplug.StateError, match=r"version 99.*upgrade"):
        load_learner(state_path)


def test_unregistered_formula_is_stored_in_state_file(state_path):
    learner = train_learner(9, klplug.KLSimplex(klplug.Constraint.from_formula("hinge", "z + z**3", -0.3)))
    learner.save(state_path)
    loaded_learner = load_learner(state_path)
    for current_learner in (learner, loaded_learner):
        current_learner.update([1.1, 1, 1, 0.9, 1])
    assert_array_equal(loaded_learner.weights, learner.weights)


def test_load_error_names_missing_or_edited_plugin(state_path):
    def make_plugin(formula):
        constraints = [klplug.Constraint.from_formula("cubic", formula)]
        return SimpleNamespace(__name__="cubic_plugin", klplug_constraints=klplug.hookimpl(lambda: constraints))

    klplug.register(make_plugin("z + z**3"))
    try:
        train_learner(3, "kl:constraint=cubic").save(state_path)
        klplug.register(make_plugin("z + 2*z**3"))
        with pytest.raises(klplug.StateError, match="formula was"):
            load_learner(state_path)
    finally:
        klplug.unregister(make_plugin("z"))
    with pytest.raises(klplug.StateError, match="constraint 'cubic', whose plugin is missing"):
        load_learner(state_path)


def test_subclass_with_builtin_name_must_be_passed_to_load(state_path):
    @dataclass(frozen=True)
    class KLSimplexSubclass(klplug.KLSimplex):
        pass

    train_learner(3, KLSimplexSubclass()).save(state_path)
    with pytest.raises(klplug.StateError, match="pass the strategy"):
        load_learner(state_path)
    assert load_learner(state_path, KLSimplexSubclass()).periods == 3


SAVE_LOOP_SCRIPT = """
import sys, klplug
learner = klplug.load_learner(sys.argv[1])
print(flush=True)
while True:
    learner.update(1 + 0.0001 * (learner.weights.index.to_numpy() * (learner.periods + 1) % 101))
    learner.save(sys.argv[1])
"""


def test_killed_process_leaves_valid_state_file(state_path):
    klplug.KLSimplex().start(400).save(state_path)
    for delay_seconds in np.random.default_rng(0).uniform(0.02, 0.2, 5):
        with subprocess.Popen([sys.executable, "-c", SAVE_LOOP_SCRIPT, state_path], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(delay_seconds)
            process.kill()
        saved_learner = load_learner(state_path)
    replayed_learner = klplug.KLSimplex().start(400)
    for period in range(saved_learner.periods):
        replayed_learner.update(1 + 0.0001 * (np.arange(400) * (period + 1) % 101))
    assert saved_learner.periods > 0
    assert_array_equal(saved_learner.weights, replayed_learner.weights)
